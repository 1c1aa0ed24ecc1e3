//! Finds the kernel launches in a library's headers, and writes them as the plain C++ that nvcc's front end would.

use std::ops::Range;

use ferrule_cxx::unit::edits::Edits;
use ferrule_cxx::unit::parser::is_keyword;
use ferrule_cxx::unit::tokens::Tokens;

/// `callee<<<configuration>>>(arguments)`, by token indices.
pub(crate) struct Launch {
    callee: Range<usize>,
    /// The `(` of the arguments.
    arguments: usize,
}

/// Whether the `<<<` of a launch is at `at`. Some editors write it as `<< <`.
pub(crate) fn starts_at(tokens: &Tokens, at: usize) -> bool {
    (at..at + 3).all(|at| tokens.get(at) == b"<") && tokens.before(at) != b"operator"
}

impl Launch {
    /// Reads the launch whose `<<<` is at `open`. `None` if it is malformed.
    pub fn read(tokens: &Tokens, open: usize) -> Option<Self> {
        let ends = |&at: &usize| {
            tokens.get(at) == b"(" && at > open + 6 && (at - 3..at).all(|at| tokens.get(at) == b">")
        };
        let in_statement = |&at: &usize| !matches!(tokens.get(at), b";" | b")" | b"]" | b"}");
        let arguments = tokens.outermost(open..tokens.len()).take_while(in_statement).find(ends)?;
        let mut start = open;
        loop {
            if tokens.before(start) == b">" {
                start = opening_angle(tokens, start - 1)?;
            }
            let is_name = |at| tokens.is_identifier(at) && !is_keyword(tokens.get(at));
            start = tokens.partner(start.checked_sub(1)?);
            match tokens.get(start) {
                b"[" => continue,
                b"(" if is_name(start.wrapping_sub(1)) && !is_statement(tokens.before(start)) => {
                    continue;
                }
                b"(" => break,
                _ if is_name(start) => {}
                _ => return None,
            }
            start -= usize::from(tokens.before(start) == b"template");
            if !matches!(tokens.before(start), b"::" | b"." | b"->") {
                break;
            }
            start -= 1;
            let has_scope = is_name(start.wrapping_sub(1)) || tokens.before(start) == b">";
            if tokens.get(start) == b"::" && !has_scope {
                break;
            }
        }
        Some(Self { callee: start..open, arguments })
    }

    pub fn rewrite(&self, tokens: &Tokens, edits: &mut Edits) {
        let mut call = b")) ? (void)0 : ".to_vec();
        for at in self.callee.clone() {
            call.extend_from_slice(tokens.get(at));
            call.extend((!tokens.touches_next(at)).then_some(b' '));
        }
        edits.replace(self.callee.start..self.callee.end + 3, "((__cudaPushCallConfiguration(");
        edits.replace(self.arguments - 3..self.arguments, call);
        edits.replace(tokens.partner(self.arguments)..tokens.after(self.arguments), "))");
    }
}

fn is_statement(word: &[u8]) -> bool {
    matches!(word, b"if" | b"for" | b"while" | b"do")
}

/// The `<` of the template arguments that close at `close`.
fn opening_angle(tokens: &Tokens, close: usize) -> Option<usize> {
    let earlier =
        std::iter::successors(Some(close), |&at| tokens.partner(at).min(at).checked_sub(1));
    earlier
        .take_while(|&at| !matches!(tokens.get(at), b";" | b"{" | b"("))
        .find(|&at| tokens.get(at) == b"<" && tokens.after_angles(at) == Some(close + 1))
}
