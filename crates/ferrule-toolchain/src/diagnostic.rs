//! Picks the first real error out of a tool's output.

use std::fmt;
use std::path::Path;

use serde::{Deserialize, Serialize};

const CONTEXT_LINES: usize = 12;
const LINE_LENGTH: usize = 600;

/// Text that marks a line as an error. GNU ld's errors lack the word "error", so their phrases are
/// listed.
const ERRORS: &[&str] = &[
    "error:",
    "error #",
    "error C",
    "error D",
    "error LNK",
    "error   :",
    "Error:",
    "fatal   :",
    "undefined reference",
    "multiple definition",
    "cannot find",
];
const NOT_ERRORS: &[&str] = &[
    "warning:",
    "warning #",
    "warning C",
    "warning D",
    "warning LNK",
    "warning :",
    "note:",
    "remark",
    "info    :",
    "in function",
];
/// Text of the errors in a user's code or flags that have no line number.
const UNPLACED_MISTAKES: &[&str] = &[
    "undefined reference",
    "multiple definition",
    "cannot find -l",
    "unrecognized",
    "unknown argument",
];
/// Text of lines that only repeat that an earlier error happened.
const FOLLOW_UP_ERRORS: &[&str] = &["ld returned", "linker command failed"];
/// What gcc says after a name that it cannot find.
const UNKNOWN_NAME: &[&str] = &[" was not declared in this scope", " is not a member of"];
/// Text of the lines after an error that say where a template or a macro was used.
const USES: &[&str] = &["requested here", "in expansion of macro", " at line "];

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Diagnostic {
    /// The error's own line, then the source excerpt and the notes that belong to it.
    lines: Vec<String>,
    later_errors: usize,
}

impl Diagnostic {
    pub fn first_in(output: &[u8]) -> Option<Self> {
        let text = anstream::adapter::strip_str(&String::from_utf8_lossy(output)).to_string();
        let lines: Vec<_> = text.lines().filter(|line| !line.trim().is_empty()).collect();
        let errors: Vec<_> = (0..lines.len()).filter(|&index| is_error(lines[index])).collect();
        let (first, end) = match errors[..] {
            [] => (lines.len().checked_sub(1)?, lines.len()),
            [only] => (only, lines.len()),
            [first, second, ..] => (first, second),
        };
        let belongs = |line: &&&str| line.starts_with([' ', '\t', '>']) || line.contains("note:");
        let mut chosen = vec![lines[first]];
        chosen.extend(lines[first + 1..end].iter().take_while(belongs).take(CONTEXT_LINES));
        // gcc names the user's line before an error deep in a template.
        let preamble = lines[..first].iter().rev().take_while(|line| !line.contains("warning:"));
        chosen.extend(preamble.into_iter().find(|line| line.ends_with("required from here")));
        Some(Self {
            lines: chosen.into_iter().map(shorten).collect(),
            later_errors: errors.len().saturating_sub(1),
        })
    }

    /// Puts the user's own line first, if the error is in a library's template or macro that this
    /// line used. `output` is what the diagnostic was picked from.
    pub fn lead_with_own_line(&mut self, output: &str, is_own: impl Fn(&Path) -> bool) {
        let Some((file, place, message)) = split_place(self.headline()) else { return };
        if is_own(file.as_ref()) {
            return;
        }
        let text = anstream::adapter::strip_str(output).to_string();
        let lines = Vec::from_iter(text.lines());
        let Some(first) = lines.iter().position(|it| is_error(it) && it.starts_with(place)) else {
            return;
        };
        // gcc lists the uses before the error, and the others after it, each from the inside out.
        let start = lines[..first].iter().rposition(|it| it.contains("warning:")).unwrap_or(0);
        let before = lines[start..first].iter().filter(|it| it.contains(" required "));
        let after = lines[first + 1..].iter().take_while(|it| !is_error(it));
        let after = after.filter(|it| USES.iter().any(|mark| it.contains(mark)));
        let own = before
            .chain(after)
            .filter_map(|it| place_of_use(it))
            .find(|(file, _)| is_own(file.as_ref()));
        if let Some((_, place)) = own {
            let lead = format!("{place}:{message}");
            self.lines.retain(|it| !it.starts_with(&place) || !it.ends_with("required from here"));
            self.lines.insert(0, lead);
        }
    }

    /// Whether this is an error in the code, and not in writing a file or in one under `scratch`.
    pub(crate) fn is_in_source(&self, scratch: &Path) -> bool {
        let headline = self.headline();
        let is_placed = split_place(headline).is_some_and(|(file, _, message)| {
            let is_fatal =
                ["fatal", "catastrophic", "internal"].iter().any(|it| message.contains(it));
            let lacks_header = ["No such file", "not found"].iter().any(|it| message.contains(it));
            !Path::new(file).starts_with(scratch) && (!is_fatal || lacks_header)
        });
        is_placed || UNPLACED_MISTAKES.iter().any(|it| headline.contains(it))
    }

    pub fn rewrite(&mut self, change: impl FnOnce(&str) -> String) {
        self.lines = change(&self.lines.join("\n")).split('\n').map(Into::into).collect();
    }

    pub fn plain(text: String) -> Self {
        Self { lines: vec![text], later_errors: 0 }
    }

    pub fn headline(&self) -> &str {
        &self.lines[0]
    }

    /// The file that the error is in.
    pub fn file(&self) -> Option<&Path> {
        split_place(self.headline()).map(|(file, ..)| file.as_ref())
    }

    /// The name that gcc, clang or nvcc could not find, if that is the error.
    pub fn unknown_name(&self) -> Option<&str> {
        let message = self.headline().split_once(": error: ")?.1;
        let is_gccs = |rest: &str| UNKNOWN_NAME.iter().any(|it| rest.starts_with(it));
        match Vec::from_iter(message.split(['‘', '’', '\'', '"']))[..] {
            ["", name, rest, ..] if is_gccs(rest) => Some(name),
            [_, _, " has no member named ", name, ..]
            | ["use of undeclared identifier " | "no member named ", name, ..]
            | ["identifier ", name, " is undefined"]
            | [_, _, " has no member ", name, ""] => Some(name),
            _ => None,
        }
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.lines.join("\n"))?;
        match self.later_errors {
            0 => Ok(()),
            1 => formatter.write_str("\n(1 more error in the log)"),
            count => write!(formatter, "\n({count} more errors in the log)"),
        }
    }
}

/// Splits a line that starts like `a.h:5:1:` or `a.h(5):` into the file, that whole place without its
/// last colon, and the rest.
fn split_place(line: &str) -> Option<(&str, &str, &str)> {
    let end = line.find(": ")?;
    let place = &line[..end];
    let file = place.trim_end_matches(|it: char| it.is_ascii_digit() || ":(),".contains(it));
    (file.len() < place.len()).then(|| (file, place, &line[end + 1..]))
}

/// The file and the place in a line of a backtrace. nvcc's end in `at line 5 of a.h`.
fn place_of_use(line: &str) -> Option<(&str, String)> {
    match line.rsplit_once(" at line ") {
        Some((_, end)) => {
            end.split_once(" of ").map(|(number, file)| (file, format!("{file}({number})")))
        }
        None => split_place(line).map(|(file, place, _)| (file, place.into())),
    }
}

fn is_error(line: &str) -> bool {
    // `ld: ` also starts the linker's warnings, so it marks an error only if no other mark is
    // there.
    let first_of = |marks: &[&str]| marks.iter().filter_map(|mark| line.find(mark)).min();
    let is_marked = match (first_of(ERRORS), first_of(NOT_ERRORS)) {
        (Some(error), Some(other)) => error < other,
        (None, None) => line.contains("ld: "),
        (error, _) => error.is_some(),
    };
    is_marked && !line.starts_with([' ', '\t']) && first_of(FOLLOW_UP_ERRORS).is_none()
}

fn shorten(line: &str) -> String {
    match line.char_indices().nth(LINE_LENGTH) {
        Some((end, _)) => format!("{}...", &line[..end]),
        None => line.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn first(output: &str) -> String {
        Diagnostic::first_in(output.as_bytes()).unwrap().to_string()
    }

    #[test]
    fn warnings_and_echoes_are_passed_over() {
        let compile = "a.c:1:1: warning: no error: here\n    1 | puts(\"error: x\");\na.c: In function 'f':\n\
                       a.c:2:1: \x1b[01;31m\x1b[Kerror: \x1b[m\x1b[Kreal\n    2 | x\na.c:3:1: error: later\n";
        assert_eq!(first(compile), "a.c:2:1: error: real\n    2 | x\n(1 more error in the log)");
        let link = "/usr/bin/ld: warning: odd\n/usr/bin/ld: a.o: in function `f':\n\
                    a.c:(.text+0x5): undefined reference to `g'\ncollect2: error: ld returned 1 exit status\n";
        assert_eq!(first(link), "a.c:(.text+0x5): undefined reference to `g'");
    }

    #[test]
    fn a_template_error_names_the_line_that_caused_it() {
        let output = "v.h: In instantiation of 'f':\na.cpp:9:2:   required from here\nv.h:5:1: error: deep\n";
        assert_eq!(first(output), "v.h:5:1: error: deep\na.cpp:9:2:   required from here");
    }

    #[test]
    fn unmarked_output_gives_its_last_line() {
        assert_eq!(first("starting\nno licence\n\n"), "no licence");
        assert_eq!(Diagnostic::first_in(b"\n"), None);
    }
}
