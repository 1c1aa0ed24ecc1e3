//! The bodies that a compiler's cut may go without, since a support object has them or nothing is expected to call them.
//!
//! What each one uses is a piece of its own. So a head is analysed once, whichever of them go.

use std::path::Path;

use ferrule_cache::Digest;
use ferrule_cxx::unit::edits::{Edit, Edits};
use ferrule_cxx::unit::outline::Declaration;
use ferrule_cxx::unit::tokens::Tokens;
use serde::{Deserialize, Serialize};

use crate::cut::complex;
use crate::cut::inline_bodies::{self, Bodies, Files, Shared};
use crate::cut::library::graph::Graph;
use crate::cut::library::in_place::files::is_standard;
use crate::cut::library::pieces::{self, Division};
use crate::cut::library::rules::Reader;

/// A `u32` is a piece's number.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct OptionalBodies {
    bodies: Vec<OptionalBody>,
    /// `None` if the source has changed the headers, so that no support object serves it.
    pub files: Option<Files>,
    /// The edits that share each private variable with a support object.
    variables: Vec<(u32, Vec<Edit>)>,
}

#[derive(Serialize, Deserialize)]
struct OptionalBody {
    function: u32,
    uses: u32,
    /// Its digest, and the edits that leave it to a support object.
    removal: Option<(Digest, Vec<Edit>)>,
    disabling: Option<Vec<Edit>>,
}

impl OptionalBodies {
    /// Those in the declarations that are `is_library`, and the text's pieces.
    pub fn of(
        (tokens, declarations, reader): (&Tokens, &[Declaration], Reader),
        is_library: impl Fn(&Declaration) -> bool,
        is_rare: impl Fn(&Path) -> bool,
    ) -> (Self, Division) {
        let Shared { mut bodies, private_variables } = Shared::of(tokens, declarations);
        bodies.retain(|it| is_library(it.function));
        let is_complex = |it: &&Declaration| complex::can_be_disabled(it, tokens) && is_library(it);
        let templates = Vec::from_iter(declarations.iter().filter(is_complex));
        let functions = bodies.iter().map(|it| it.function).chain(templates.iter().copied());
        let ranges = Vec::from_iter(functions.filter_map(Declaration::function_body));
        let division = pieces::of(tokens, declarations, reader, &ranges);

        let piece = |it: &Declaration| division.owners[it.tokens.start];
        let edits_of = |edit: &dyn Fn(&mut Edits)| {
            let mut edits = Edits::new(tokens);
            edit(&mut edits);
            edits.take()
        };
        let ordinary = bodies.iter().map(|it| {
            let is_rare = it.can_be_disabled(tokens, &is_rare);
            let removal = (it.digest, edits_of(&|edits| it.remove(edits)));
            (it.function, Some(removal), is_rare.then(|| edits_of(&|edits| it.disable(edits))))
        });
        let templates = templates
            .into_iter()
            .map(|it| (it, None, Some(edits_of(&|edits| complex::disable(it, tokens, edits)))));
        let bodies = ordinary.chain(templates).zip(&division.bodies);
        let bodies = bodies.map(|((function, removal, disabling), &uses)| OptionalBody {
            function: piece(function),
            uses,
            removal,
            disabling,
        });
        let variables = private_variables.into_iter().filter(|it| is_library(it));
        let variables = variables
            .map(|it| (piece(it), edits_of(&|edits| inline_bodies::share_variable(it, edits))));
        let files = Some(inline_bodies::files_of(tokens, declarations, |it| !is_standard(it)));
        (Self { bodies: bodies.collect(), files, variables: variables.collect() }, division)
    }

    /// Rules out what the bodies that go would use. Gives each piece's edits, and the functions that are left to the `support`.
    pub fn remove(
        self,
        support: Option<&Bodies>,
        disables: bool,
        pieces: &mut Graph,
    ) -> (Vec<(u32, Vec<Edit>)>, Vec<u32>) {
        let support = support.filter(|it| self.files.is_some_and(|files| it.serve(&files)));
        let mut changes = if support.is_some() { self.variables } else { Vec::new() };
        let mut supported = Vec::new();
        for OptionalBody { function, uses, removal, disabling } in self.bodies {
            let removal =
                removal.filter(|it| support.is_some_and(|all| all.digests.contains(&it.0)));
            supported.extend(removal.as_ref().map(|_| function));
            if let Some(edits) = removal.map(|it| it.1).or(disabling.filter(|_| disables)) {
                pieces.rule_out(uses);
                changes.push((function, edits));
            }
        }
        (changes, supported)
    }
}
