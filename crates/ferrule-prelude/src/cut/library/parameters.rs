//! Finds the classes without which no argument can match a function's parameters.

use std::ops::Range;

use ferrule_cxx::unit::outline::{Declaration, Kind};
use ferrule_cxx::unit::tokens::Tokens;

use crate::cut::library::classes::{Class, Classes, Position, parameter};
use crate::cut::library::facts::{Fact, Need, OPERATOR, Use};

impl<'a> Classes<'_, 'a> {
    /// The class of each parameter that needs an argument, and whether only an lvalue of that class
    /// binds to it.
    fn of_parameters(&self, function: usize) -> impl Iterator<Item = (Class<'a>, bool)> {
        let (tokens, it) = (self.tokens, &self.declarations[function]);
        let list = it.parameters.map(|at| at + 1..tokens.partner(at));
        let items = list.into_iter().flat_map(|list| tokens.items(list));
        items.filter_map(move |item| self.of_parameter(item, function))
    }

    /// What the types of the parameters need, for those that need an argument.
    pub fn in_parameter_types(&self, function: usize) -> Vec<Need<'a>> {
        let tokens = self.tokens;
        let list = self.declarations[function].parameters.map(|at| at + 1..tokens.partner(at));
        let items = list.into_iter().flat_map(|list| tokens.items(list));
        let types = items.filter_map(|item| {
            let end = self.name_in(item.clone())?.1;
            self.needs_argument(end..item.end).then_some(item.start..end)
        });
        types.flat_map(|item| self.in_type(item, function, 0)).collect()
    }

    /// `rest` follows a parameter's class. A null pointer converts to any pointer, and a default or a
    /// pack needs no argument.
    fn needs_argument(&self, rest: Range<usize>) -> bool {
        let tokens = self.tokens;
        tokens.outermost(rest).all(|at| tokens.is_identifier(at) || tokens.get(at) == b"&")
    }

    fn of_parameter(&self, item: Range<usize>, holder: usize) -> Option<(Class<'a>, bool)> {
        let (tokens, (class, after)) = (self.tokens, self.class_in(item.clone(), holder)?);
        let rest = || tokens.outermost(after..item.end);
        self.needs_argument(after..item.end).then_some(())?;
        let is_const = tokens.outermost(item.clone()).any(|at| tokens.get(at) == b"const");
        Some((class, !is_const && rest().filter(|&at| tokens.get(at) == b"&").count() == 1))
    }

    /// The class in `item`, if the template `member` deduces a parameter straight from its arguments.
    pub fn deducing(
        &self,
        item: Range<usize>,
        member: &Declaration,
        outer: usize,
    ) -> Option<Need<'a>> {
        let (tokens, (class, _)) = (self.tokens, self.of_parameter(item, outer)?);
        let is_own = |at| parameter(tokens.get(at), member, tokens).is_some();
        let arguments = self.arguments(class.name, 0);
        let is_deduced = arguments.iter().any(|it| it.len() == 1 && is_own(it.start));
        (is_deduced && !is_own(class.name)).then_some(class.facts)
    }

    /// What the arguments of a call need.
    pub fn in_parameters(&self, function: usize) -> Vec<Need<'a>> {
        let (tokens, it, mut needs) = (self.tokens, &self.declarations[function], Vec::new());
        let name = it.name(tokens);
        // An operator's own syntax has no template arguments, and only an assignment's has braces.
        let in_call = |how| Vec::from_iter((name != OPERATOR).then_some(Fact::Word(name, how)));
        let symbol = it.operator_symbol(tokens);
        let takes_braces =
            symbol.ends_with(b"=") && !matches!(symbol[..], [b'=' | b'!' | b'<' | b'>', b'=']);
        for (class, binds_exactly) in
            self.of_parameters(function).filter(|it| it.1 || !takes_braces)
        {
            let sources = self.converting_to(&class);
            let mut need = match self.deduced_from(class.name, function, 0) {
                _ if binds_exactly => Vec::new(),
                // With explicit template arguments, another type may convert to the class.
                Some(position) if sources.as_ref().is_none_or(|it| !it.is_empty()) => {
                    let is_first = position == Position::First;
                    in_call(if is_first { Use::WithArgument } else { Use::WithArguments })
                }
                Some(_) => Vec::new(),
                None => {
                    let Some(sources) = sources else { continue };
                    [sources, vec![Fact::Word(OPERATOR, Use::ConvertsToAny)]].concat()
                }
            };
            need.extend(in_call(Use::Braced).into_iter().filter(|_| !binds_exactly));
            needs.push([class.facts, need].concat());
        }
        needs
    }

    /// The classes from which this one has converting constructors. `None` if some other type
    /// may convert too.
    fn converting_to(&self, class: &Class<'a>) -> Option<Need<'a>> {
        let (word, mut sources) = (self.tokens.get(class.name), Vec::new());
        for index in self.definitions(class) {
            for member in &self.declarations[index].members {
                // A using-declaration may inherit constructors.
                if matches!(member.kind, Kind::UsingDeclaration | Kind::Unknown) {
                    return None;
                }
                if let Some(item) = converted_parameter(member, word, self.tokens) {
                    let source = self.of_parameter(item, index).filter(|_| !member.is_template)?;
                    sources.extend(source.0.facts);
                }
            }
        }
        Some(sources)
    }

    /// The last template parameter that is deduced from the arguments of the class named at `at`.
    fn deduced_from(&self, at: usize, holder: usize, depth: usize) -> Option<Position> {
        let tokens = self.tokens;
        let position = |item: Range<usize>| {
            let is_alone = (item.start + 1..item.end).all(|at| tokens.get(at) == b".");
            let own = parameter(tokens.get(item.start), &self.declarations[holder], tokens);
            let inner =
                || self.deduced_from(self.class_in(item, holder)?.0.name, holder, depth + 1);
            own.filter(|_| is_alone).or_else(inner)
        };
        self.arguments(at, depth).into_iter().filter_map(position).max()
    }
}

/// The parameter from which a member of `class` converts, if it is a converting constructor.
fn converted_parameter(
    member: &Declaration,
    class: &[u8],
    tokens: &Tokens,
) -> Option<Range<usize>> {
    let open = member.parameters.filter(|_| member.name(tokens) == class)?;
    let items = tokens.items(open + 1..tokens.partner(open));
    let has = |item: &Range<usize>, words: &[&[u8]]| {
        tokens.outermost(item.clone()).any(|at| words.contains(&tokens.get(at)))
    };
    let is_own = |at| tokens.get(at) == class && tokens.get(at + 1) == b"&";
    let is_copy =
        is_own(items[0].start) || is_own(items[0].start + 1) && has(&items[0], &[b"const"]);
    let is_explicit = (member.specifiers..open)
        .any(|at| tokens.get(at) == b"explicit" && tokens.get(at + 1) != b"(");
    let takes_one = items[1..].iter().all(|item| has(item, &[b"=", b"."]));
    (!items[0].is_empty() && !is_copy && !is_explicit && takes_one).then(|| items[0].clone())
}
