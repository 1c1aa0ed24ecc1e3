//! The tokens of a preprocessed text, with its brackets paired and its directives set apart.

pub mod unpaired;

use std::ops::Range;
use std::sync::OnceLock;

use foldhash::HashSet;

use crate::directives::{Directive, Item, Items, LineMarker};
use crate::lexer::Kind;

/// Tokens are known by their indices. `::` and `->` are one token each.
pub struct Tokens<'a> {
    pub text: &'a [u8],
    spans: Vec<Span>,
    pub directives: Vec<Directive<'a>>,
    alias_templates: OnceLock<HashSet<&'a [u8]>>,
}

#[derive(Clone, Copy)]
struct Span {
    start: u32,
    end: u32,
    /// The index of the matching bracket, or the token's own index if it is no bracket.
    partner: u32,
    is_identifier: bool,
}

/// Where a token stood before preprocessing.
#[derive(Clone, Copy, Default)]
pub struct Place<'a> {
    /// As the preprocessor spells it, without the quotes.
    pub file: &'a [u8],
    pub line: usize,
}

/// The first token that lacks its partner.
#[derive(Clone, Copy)]
pub enum Unpaired {
    Literal(usize),
    /// A bracket that is still open at the end of the text.
    Opener(usize),
    /// A closing bracket, and the bracket of another kind that is open there, if any.
    Closer(usize, Option<usize>),
}

impl<'a> Tokens<'a> {
    /// `None` if a bracket has no partner, a literal has no end, or the text passes 4 GiB.
    pub fn of(text: &'a [u8]) -> Option<Self> {
        let (tokens, unpaired) = Self::until_unpaired(text)?;
        unpaired.is_none().then_some(tokens)
    }

    /// The tokens as far as they pair up, and the one that does not. `None` past 4 GiB.
    pub fn until_unpaired(text: &'a [u8]) -> Option<(Self, Option<Unpaired>)> {
        u32::try_from(text.len()).ok()?;
        let mut spans = Vec::<Span>::with_capacity(text.len() / 3);
        let (mut directives, mut open, mut unpaired) = (Vec::new(), Vec::new(), None);
        for item in Items::new(text) {
            let token = match item {
                Item::Code(token) => token,
                Item::Directive(directive) => {
                    directives.push(directive);
                    continue;
                }
            };
            let (start, end) = (token.start as u32, token.end() as u32);
            let (index, mut partner) = (spans.len() as u32, spans.len() as u32);
            match *token.text {
                _ if token.kind == Kind::Unterminated => {
                    unpaired = Some(Unpaired::Literal(spans.len()));
                }
                [b'('] => open.push((index, b')')),
                [b'['] => open.push((index, b']')),
                [b'{'] => open.push((index, b'}')),
                [byte @ (b')' | b']' | b'}')] => match open.pop() {
                    Some((opener, closer)) if closer == byte => {
                        partner = opener;
                        spans[partner as usize].partner = index;
                    }
                    other => {
                        let opener = other.map(|(at, _)| at as usize);
                        unpaired = Some(Unpaired::Closer(spans.len(), opener));
                    }
                },
                [b':' | b'>'] => {
                    let whole = |last: &Span| &text[last.start as usize..token.end()];
                    if let Some(last) = spans.last_mut()
                        && matches!(whole(last), b"::" | b"->")
                    {
                        last.end = end;
                        continue;
                    }
                }
                _ => {}
            }
            spans.push(Span { start, end, partner, is_identifier: token.kind == Kind::Identifier });
            if unpaired.is_some() {
                break;
            }
        }
        let unpaired = unpaired.or(open.last().map(|&(at, _)| Unpaired::Opener(at as usize)));
        Some((Self { text, spans, directives, alias_templates: OnceLock::new() }, unpaired))
    }

    #[expect(clippy::len_without_is_empty)]
    pub fn len(&self) -> usize {
        self.spans.len()
    }

    /// The token's text, which is empty past the last token.
    #[inline]
    pub fn get(&self, at: usize) -> &'a [u8] {
        self.spans.get(at).map_or(&[], |it| &self.text[it.start as usize..it.end as usize])
    }

    /// The text of the token before `at`, which is empty for the first.
    pub fn before(&self, at: usize) -> &'a [u8] {
        self.get(at.wrapping_sub(1))
    }

    #[inline]
    pub fn is_identifier(&self, at: usize) -> bool {
        self.spans.get(at).is_some_and(|it| it.is_identifier)
    }

    /// The offset of the token's first byte, or the text's length past the last token.
    pub fn start(&self, at: usize) -> usize {
        self.spans.get(at).map_or(self.text.len(), |it| it.start as usize)
    }

    /// The bytes from the first of these tokens to the last.
    pub fn bytes(&self, tokens: Range<usize>) -> Range<usize> {
        let start = self.start(tokens.start);
        start..tokens.last().map_or(start, |last| self.start(last) + self.get(last).len())
    }

    /// The bracket that matches the one at `at`. Any other token is its own partner.
    pub fn partner(&self, at: usize) -> usize {
        self.spans.get(at).map_or(at, |it| it.partner as usize)
    }

    /// The token after the one at `at`, or after its partner if it opens a bracket.
    #[inline]
    pub fn after(&self, at: usize) -> usize {
        self.partner(at).max(at) + 1
    }

    /// The tokens in `range` that are outside its brackets, with each opening bracket.
    pub fn outermost(&self, range: Range<usize>) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(range.start), |&at| Some(self.after(at)))
            .take_while(move |&at| at < range.end)
    }

    /// Whether nothing stands between the token at `at` and the next.
    pub fn touches_next(&self, at: usize) -> bool {
        self.start(at) + self.get(at).len() == self.start(at + 1)
    }

    /// The name in the `__attribute__((name ...))` that starts at `at`, if one does.
    pub fn attribute(&self, at: usize) -> Option<&'a [u8]> {
        (self.get(at) == b"__attribute__" && self.get(at + 2) == b"(").then(|| self.get(at + 3))
    }

    /// Whether the namespace whose name is at `at` is declared `inline` there.
    pub fn opens_inline_namespace(&self, at: usize) -> bool {
        let earlier = (0..at).rev().map(|at| self.get(at));
        let mut own = earlier.take_while(|it| !matches!(*it, b"::" | b";" | b"{" | b"}"));
        own.any(|it| it == b"inline")
    }

    /// The token after the `>` that closes the template arguments which open at `at`.
    ///
    /// Only a compiler can be sure that a `<` among them compares. This takes one with a space on
    /// each side to do so, unless it follows an alias template such as `enable_if_t`.
    pub fn after_angles(&self, at: usize) -> Option<usize> {
        let (mut depth, mut at) = (1, at + 1);
        while depth > 0 {
            let is_spaced = || !self.touches_next(at - 1);
            let joins = |next: &[u8]| self.touches_next(at) && self.get(at + 1) == next;
            match self.get(at) {
                b"" | b";" | b")" | b"]" | b"}" => return None,
                b"<" if joins(b"<") || joins(b"=") => at += 1,
                b"<" if self.before(at) == b"template" => depth += 1,
                b"<" if self.is_identifier(at - 1) && (!is_spaced() || self.touches_next(at)) => {
                    depth += 1;
                }
                b"<" if self.text.get(self.start(at) + 1) == Some(&b'\n') => depth += 1,
                b"<" if self.is_alias_template(at - 1) => depth += 1,
                b">" if joins(b"=") && is_spaced() => {}
                b">" => depth -= 1,
                _ => {}
            }
            at = self.after(at);
        }
        Some(at)
    }

    /// Whether the name ends in `_t`, and the text declares an alias template of it in any scope. Other aliases have
    /// names such as `type` and `size`, which values have too.
    fn is_alias_template(&self, at: usize) -> bool {
        let all = || {
            let is_start = |at: &usize| self.get(*at) == b"using" && self.before(*at) == b">";
            (0..self.len()).filter(is_start).map(|at| self.get(at + 1)).collect()
        };
        self.get(at).ends_with(b"_t")
            && self.alias_templates.get_or_init(all).contains(self.get(at))
    }

    /// Splits a list of parameters or of template arguments at its commas.
    pub fn items(&self, list: Range<usize>) -> Vec<Range<usize>> {
        let (mut items, mut start, mut at) = (Vec::new(), list.start, list.start);
        while at < list.end {
            if self.get(at) == b"," {
                items.push(start..at);
                start = at + 1;
            }
            let angles = (self.get(at) == b"<").then(|| self.after_angles(at)).flatten();
            at = angles.unwrap_or_else(|| self.after(at));
        }
        items.push(start..list.end);
        items
    }

    /// The directives that start within these bytes.
    pub fn directives_in(&self, bytes: Range<usize>) -> &[Directive<'a>] {
        let first_from = |offset| self.directives.partition_point(|it| it.start < offset);
        &self.directives[first_from(bytes.start)..first_from(bytes.end)]
    }

    pub fn place(&self, at: usize) -> Place<'a> {
        let place = |(marker, end): (LineMarker<'a>, usize)| {
            let newlines = memchr::memchr_iter(b'\n', &self.text[end..self.start(at)]).count();
            Place { file: marker.file, line: (marker.line + newlines).saturating_sub(1) }
        };
        self.marker_before(at).map(place).unwrap_or_default()
    }

    /// The file of its [`Self::place`], which takes far less time to find.
    pub fn file(&self, at: usize) -> &'a [u8] {
        self.marker_before(at).map_or(&[], |it| it.0.file)
    }

    /// The last line marker before the token, and the offset of its end.
    fn marker_before(&self, at: usize) -> Option<(LineMarker<'a>, usize)> {
        let earlier = self.directives_in(0..self.start(at));
        earlier.iter().rev().find_map(|it| Some((it.line_marker()?, it.end())))
    }

    /// Whether the token at `at` is in the text of a file that is no system header. A token from a
    /// system header's macro counts as part of the file that uses the macro.
    pub fn is_users(&self, at: usize) -> bool {
        let markers = self.directives_in(0..self.start(at)).iter().rev();
        let mut markers = markers.filter_map(Directive::line_marker).peekable();
        let file = markers.peek().map(|it| it.file);
        // A file becomes a system header by a pragma, or is one from its first marker on.
        let mut own = markers.take_while(|it| Some(it.file) == file).peekable();
        own.peek().is_none() || own.filter(|it| !it.enters_file).any(|it| !it.is_system)
    }
}
