//! Provides what shortens a header cut, and decides when that is made: a support object, and then a cut header.

use std::time::Instant;

use ferrule_prelude::{Command, Extent, Miss, Recipe, Support};
use ferrule_toolchain::Language;

use crate::fastpath::prelude::provider::{MISSES, PreludeProvider};
use crate::framework::{FRAMEWORK, Tier};
use crate::plan::steps::Compile;

/// The miss at which a cut header is ordered at the latest. It costs about as much as that many compiles lose without it.
const MISSES_OF_A_CUT_HEADER: u32 = 4;

impl<'a> PreludeProvider<'a> {
    pub fn can_order(&self) -> bool {
        self.background.is_some()
    }

    /// The fullest support object that there is. The cut keeps any body that it leaves out. With `may_order`, the
    /// cache's first is ordered at once, and any other at its second miss.
    pub fn support(&self, command: Command, tier: Tier, may_order: bool) -> Option<Support> {
        let recipe = Recipe::for_support(&FRAMEWORK.headers, command, self.context)?;
        let extents = Tier::Common.extents(&recipe.header);
        let found = recipe.look_up_support(&extents, true, command.installed, self.context);
        let serves = |it: &Support| tier == Tier::Common || it.extent != Extent::Common;
        if !found.as_ref().is_some_and(serves) && may_order && self.check_room(&recipe).is_ok() {
            self.miss(&recipe, tier, || {
                self.notes(&recipe).add_miss() > 1
                    || self.context.store.support_objects().is_empty()
            });
        }
        found
    }

    /// For C++ that has no support object: a test for one that comes while it pays to start again. A compile with it takes
    /// about a third of the time. `prelude` is the one that the source has missed.
    pub fn watch_for_support(
        &self,
        command: Command,
        compile: &Compile,
        prelude: Option<&Recipe>,
    ) -> Option<Box<dyn Fn() -> Option<Support> + Sync + 'a>> {
        let (context, installed) = (self.context, command.installed.to_vec());
        let end = Instant::now() + self.time_without(prelude, compile.demand) * 3 / 5;
        let recipe = Recipe::for_support(&FRAMEWORK.headers, command, context)?;
        let count = move || context.store.support_objects().len();
        let (known, extents) = (count(), Tier::Common.extents(&recipe.header));
        Some(Box::new(move || {
            (Instant::now() < end && count() != known).then_some(())?;
            recipe.look_up_support(&extents, false, &installed, context)
        }))
    }

    /// Orders the next cut header for a file that is being edited. A head's first is ordered for two builds in a row, and
    /// at once for inline C++, since that begins alike in every extension.
    /// `prelude` is the one that the source has missed.
    pub fn miss_cut_header(
        &self,
        Miss { head, is_new, last, next }: Miss,
        compile: &Compile,
        prelude: Option<&Recipe>,
    ) {
        let is_bindings = compile.unit.is_inline && compile.unit.language == Language::Cpp;
        // Any other head that has come only once may never come again.
        if is_new && !is_bindings
            || last.is_some_and(|it| self.is_being_made(it))
            || self.check_room(head).is_err()
        {
            return;
        }
        let notes = self.notes(head);
        let count = notes.add_miss();
        let repeats_prelude =
            prelude.is_some_and(|it| ferrule_sys::lock(&self.repeated).contains(&it.key));
        let is_repeated = notes.set_missed_last() || repeats_prelude;
        let is_edited =
            !compile.unit.is_inline && compile.demand.last_time(self.context.store).is_some();
        let is_due = match last.and_then(|it| self.notes(it).last_failure()) {
            Some(_) => count >= MISSES,
            None => {
                is_edited
                    || (is_repeated || is_bindings) && last.is_none()
                    || count >= MISSES_OF_A_CUT_HEADER
            }
        };
        if let Some(recipe) = is_due.then(next).flatten() {
            notes.forget_misses();
            // nvcc's front ends have ended, so each source now needs only one job.
            self.leave_spare_jobs();
            self.miss(&recipe, Tier::Common, || true);
        }
    }
}
