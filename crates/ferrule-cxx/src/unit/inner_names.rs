//! The names that a declaration declares for itself, and that hide those at namespace scope.

use std::ops::Range;

use foldhash::HashMap;

use crate::unit::outline::{Declaration, Kind};
use crate::unit::tokens::Tokens;

/// The members, parameters and template parameters in a declaration, each with the tokens in which
/// it is visible. Local variables are not listed.
pub(crate) struct InnerNames<'t, 'a> {
    tokens: &'t Tokens<'a>,
    visible: HashMap<&'a [u8], Vec<Range<usize>>>,
}

impl<'t, 'a> InnerNames<'t, 'a> {
    pub fn of(declaration: &Declaration, tokens: &'t Tokens<'a>) -> Self {
        let mut this = Self { tokens, visible: HashMap::default() };
        declaration.visit(&mut |it, _| {
            let header = Some(it.tokens.start + 1)
                .filter(|&at| tokens.before(at) == b"template" && tokens.get(at) == b"<");
            let header = header.and_then(|at| Some(at + 1..tokens.after_angles(at)? - 1));
            let parameters = it
                .parameters
                .filter(|_| it.kind == Kind::Function)
                .map(|at| at + 1..tokens.partner(at));
            for item in header.into_iter().chain(parameters).flat_map(|list| tokens.items(list)) {
                this.add_parameter(item, it.tokens.end);
            }
            if let Some(open) = it.body.filter(|_| it.kind == Kind::Class) {
                this.add_members(it, open..tokens.partner(open));
            }
        });
        this
    }

    /// Whether the identifier at `at` surely means none of the declarations at namespace scope.
    pub fn hides(&self, at: usize) -> bool {
        let tokens = self.tokens;
        // These look only for types and namespaces, or only at namespace scope.
        let looks_past = tokens.get(at + 1) == b"::"
            || matches!(tokens.before(at), b"::" | b"struct" | b"union" | b"enum");
        self.visible.get(tokens.get(at)).is_some_and(|all| {
            all.iter().any(|it| it.start == at || !looks_past && it.contains(&at))
        })
    }

    fn add(&mut self, name: usize, visible: Range<usize>) {
        self.visible.entry(self.tokens.get(name)).or_default().push(visible);
    }

    fn add_parameter(&mut self, item: Range<usize>, end: usize) {
        let tokens = self.tokens;
        let name = tokens
            .outermost(item.clone())
            .take_while(|&at| tokens.get(at) != b"=")
            .last()
            .filter(|&at| at > item.start);
        let follows_type = |&at: &usize| {
            !matches!(tokens.before(at), b"::" | b"const" | b"volatile" | b"struct" | b"enum")
        };
        if let Some(name) = name.filter(|&at| tokens.is_identifier(at)).filter(follows_type) {
            self.add(name, name..end);
        }
    }

    fn add_members(&mut self, class: &Declaration, body: Range<usize>) {
        let tokens = self.tokens;
        if class.has(tokens, &["enum"]) {
            for value in tokens.items(body.start + 1..body.end) {
                self.add(value.start, value.start..body.end);
            }
        }
        for member in &class.members {
            let Some(name) =
                member.names.first().filter(|it| it.first == it.last).map(|it| it.last)
            else {
                continue;
            };
            if member.has(tokens, &["friend"]) {
                // A friend class needs no earlier declaration, unless it has template arguments.
                if member.kind == Kind::Class && tokens.get(name + 1) == b";" {
                    self.add(name, name..name);
                }
            } else if matches!(
                member.kind,
                Kind::Function | Kind::Variable | Kind::Alias | Kind::Class
            ) {
                // Before its own declaration ends, an alias's name may still mean an outer type.
                self.add(name, name..name);
                match member.kind {
                    Kind::Function => self.add(name, body.clone()),
                    _ => self.add(name, member.tokens.end..body.end),
                }
            }
        }
    }
}
