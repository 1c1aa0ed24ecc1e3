//! Runs a step with the first fast path that suits it, and falls back until it has the result that a plain run would
//! give.

use ferrule_cache::{Key, Store};

use crate::error::Error;
use crate::fastpath::interface::{FastPath, Objection, Step, Verdict};
use crate::report::data::{FastPathReport, FastPathStatus, Reason};
use crate::request::policy::{NO_FAST_PATHS, Policy};

pub(crate) struct Runner<'a, S: Step> {
    pub step: S,
    paths: Vec<&'a dyn FastPath<S>>,
    /// Why the fast paths are off, if they are.
    switch: Option<Reason>,
    /// The store in which earlier fallbacks are recorded.
    store: &'a Store,
}

pub(crate) struct Finished<S: Step> {
    /// The attempt that gave the outcome.
    pub attempt: S::Attempt,
    pub outcome: S::Outcome,
    pub fast_paths: Vec<FastPathReport>,
}

/// A fast path that is to blame if the next attempt works: its index in the list, the attempt that
/// failed, and why.
type Suspicion<S> = (usize, <S as Step>::Attempt, String);

/// Why the policy turns the fast paths off, if it does.
pub(crate) fn switch(policy: &Policy) -> Option<Reason> {
    (!policy.has_fast_paths)
        .then(|| Reason::because(format!("{NO_FAST_PATHS} is set")).advise("unset it"))
}

impl<'a, S: Step> Runner<'a, S> {
    pub fn new(
        step: S,
        paths: Vec<&'a dyn FastPath<S>>,
        switch: Option<Reason>,
        store: &'a Store,
    ) -> Self {
        Self { step, paths, switch, store }
    }

    /// The attempt that [`Self::run`] would make first.
    pub fn preview(&self) -> S::Attempt {
        self.choose(0, &mut vec![FastPathStatus::Applied; self.paths.len()]).1
    }

    /// Runs the step until an outcome stands. The `run` callback makes one attempt.
    pub fn run(
        &self,
        mut run: impl FnMut(&S::Attempt) -> Result<S::Outcome, Error>,
    ) -> Result<Finished<S>, Error> {
        let mut statuses = vec![FastPathStatus::Applied; self.paths.len()];
        let mut suspicion = None::<Suspicion<S>>;
        let (mut chosen, mut attempt) = self.choose(0, &mut statuses);
        loop {
            let outcome = run(&attempt)?;
            let objection = chosen.map(|it| self.paths[it].check(&self.step, &outcome));
            match (chosen, objection.transpose()?.flatten(), self.step.judge(&outcome)) {
                (Some(index), Some(Objection::Refused(reason)), _) => {
                    self.remember(index, &reason);
                    (statuses[index], suspicion) = (FastPathStatus::FellBack(reason), None);
                    (chosen, attempt) = self.choose(index + 1, &mut statuses);
                }
                (Some(index), Some(Objection::Suspected(reason)), _) => {
                    statuses[index] = FastPathStatus::FellBack(reason.clone());
                    suspicion = Some((index, attempt, reason));
                    (chosen, attempt) = self.choose(index + 1, &mut statuses);
                }
                // The fast path may have caused the error, so the user gets that of a plain run.
                (Some(index), None, Verdict::Failed(error)) => {
                    let reason =
                        format!("the step failed with it, and was run again plainly: {error}");
                    statuses[index] = FastPathStatus::FellBack(reason);
                    suspicion = Some((index, attempt, error));
                    (chosen, attempt) = Default::default();
                }
                (.., verdict) => {
                    if let (Verdict::Succeeded, Some((index, failed, reason))) =
                        (verdict, suspicion)
                    {
                        self.remember(index, &reason);
                        self.paths[index].on_blame(&self.step, &failed, &reason);
                    }
                    return Ok(Finished { attempt, outcome, fast_paths: self.reports(&statuses) });
                }
            }
        }
    }

    /// The index of the next fast path from `first` on that suits the step, and its attempt.
    fn choose(&self, first: usize, statuses: &mut [FastPathStatus]) -> (Option<usize>, S::Attempt) {
        let (mut chosen, mut attempt) = (None::<usize>, S::Attempt::default());
        for (index, status) in statuses.iter_mut().enumerate().skip(first) {
            let replaced = |it: usize| {
                Reason::irrelevant(format!("`{}` takes its place", self.paths[it].name()))
            };
            *status = match chosen {
                Some(other) => FastPathStatus::Skipped(replaced(other)),
                None => self.attempt(index).map_or_else(FastPathStatus::Skipped, |it| {
                    (chosen, attempt) = (Some(index), it);
                    FastPathStatus::Applied
                }),
            };
        }
        (chosen, attempt)
    }

    fn attempt(&self, index: usize) -> Result<S::Attempt, Reason> {
        let path = self.paths[index];
        if let Some(switch) = self.switch.as_ref().filter(|_| !path.is_opt_in()) {
            return Err(switch.clone());
        }
        let Some(reason) = self.note_key(index).and_then(|key| self.store.note::<String>(key))
        else {
            return path.attempt(&self.step);
        };
        let reason = format!("it fell back in an earlier build of the same text: {reason}");
        Err(Reason::because(reason).advise("it is tried again after any edit"))
    }

    fn reports(&self, statuses: &[FastPathStatus]) -> Vec<FastPathReport> {
        let named = self.paths.iter().zip(statuses);
        named
            .map(|(path, status)| FastPathReport {
                name: path.name().into(),
                status: status.clone(),
            })
            .collect()
    }

    fn remember(&self, index: usize, reason: &str) {
        if let Some(key) = self.note_key(index) {
            self.store.set_note(key, &reason);
        }
    }

    fn note_key(&self, index: usize) -> Option<Key> {
        let path = Some(self.paths[index]).filter(|path| !path.is_opt_in())?;
        Some(
            Key::builder("fell back")
                .text("fast path", path.name())
                .digest("content", self.step.content()?.digest())
                .finish(),
        )
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Mutex;

    use ferrule_sys::Env;
    use tempfile::TempDir;

    use super::*;

    /// A fake step. Its attempt is the name of the fast path in use, and words in its text say
    /// what goes wrong.
    struct Text {
        text: &'static str,
        blamed: Mutex<Vec<&'static str>>,
    }

    impl Step for Text {
        type Attempt = String;
        type Outcome = bool;

        fn judge(&self, has_worked: &bool) -> Verdict {
            match has_worked {
                true => Verdict::Succeeded,
                false if self.text.contains("killed") => Verdict::Final,
                false => Verdict::Failed("an error".into()),
            }
        }

        fn content(&self) -> Option<Key> {
            Some(Key::builder(self.text).finish())
        }
    }

    struct Named(&'static str);

    impl Named {
        fn is(&self, step: &Text, what: &str) -> bool {
            step.text.contains(&format!("{} {what}", self.0))
        }
    }

    impl FastPath<Text> for Named {
        fn name(&self) -> &'static str {
            self.0
        }

        fn attempt(&self, step: &Text) -> Result<String, Reason> {
            if self.is(step, "skips") {
                Err(Reason::because("it is unfit"))
            } else {
                Ok(self.0.into())
            }
        }

        fn check(&self, step: &Text, _: &bool) -> Result<Option<Objection>, Error> {
            let refusal = self.is(step, "refuses").then(|| Objection::Refused("no".into()));
            let suspicion = self.is(step, "doubts").then(|| Objection::Suspected("maybe".into()));
            Ok(refusal.or(suspicion))
        }

        fn on_blame(&self, step: &Text, _: &String, _: &str) {
            step.blamed.lock().unwrap().push(self.0);
        }

        fn is_opt_in(&self) -> bool {
            self.0 == "W"
        }
    }

    struct Bench {
        store: Store,
        paths: Vec<Named>,
        switch: Option<Reason>,
        _folder: TempDir,
    }

    impl Bench {
        fn new(names: &[&'static str]) -> Self {
            let _folder = tempfile::tempdir().unwrap();
            Self {
                store: Store::open(_folder.path().into()),
                paths: names.iter().copied().map(Named).collect(),
                switch: None,
                _folder,
            }
        }

        /// Runs a step, and lists the attempts, each fast path's status, and the fast paths that
        /// were blamed.
        fn run(&self, text: &'static str) -> String {
            let paths = self.paths.iter().map(|it| it as &dyn FastPath<Text>).collect();
            let runner = Runner::new(
                Text { text, blamed: Mutex::default() },
                paths,
                self.switch.clone(),
                &self.store,
            );
            let mut attempts = Vec::new();
            let finished = runner.run(|attempt| {
                attempts.push(format!("[{attempt}]"));
                let breaks = attempt.chars().any(|name| text.contains(&format!("{name} breaks")));
                Ok(!breaks && !text.contains("typo") && !text.contains("killed"))
            });
            let statuses = finished.unwrap().fast_paths.into_iter().map(|it| match it.status {
                FastPathStatus::Applied => "applied",
                FastPathStatus::Skipped(_) => "skipped",
                FastPathStatus::FellBack(_) => "fell back",
            });
            let blamed = runner.step.blamed.lock().unwrap().concat();
            format!("{}; {}; {blamed}", attempts.concat(), Vec::from_iter(statuses).join(", "))
        }
    }

    #[test]
    fn a_skipped_fast_path_leaves_its_place_to_the_next() {
        assert_eq!(Bench::new(&["A", "B"]).run("A skips"), "[B]; skipped, applied; ");
    }

    #[test]
    fn a_refusal_costs_only_that_fast_path_and_only_for_that_text() {
        let bench = Bench::new(&["A", "B"]);
        assert_eq!(bench.run("A refuses"), "[A][B]; fell back, applied; ");
        assert_eq!(bench.run("A refuses"), "[B]; skipped, applied; ");
        assert_eq!(bench.run("edited"), "[A]; applied, skipped; ");
    }

    #[test]
    fn a_failure_that_the_plain_way_lacks_is_blamed_on_the_fast_path() {
        let bench = Bench::new(&["A", "B"]);
        assert_eq!(bench.run("A breaks"), "[A][]; fell back, skipped; A");
        assert_eq!(bench.run("A breaks"), "[B]; skipped, applied; ");
    }

    #[test]
    fn the_users_own_mistake_is_blamed_on_nothing() {
        let bench = Bench::new(&["A", "B"]);
        for _ in 0..2 {
            assert_eq!(bench.run("typo"), "[A][]; fell back, skipped; ");
        }
        assert_eq!(bench.run("A skips, B skips, typo"), "[]; skipped, skipped; ");
    }

    #[test]
    fn a_final_failure_costs_no_second_attempt() {
        let bench = Bench::new(&["A"]);
        assert_eq!(bench.run("killed"), "[A]; applied; ");
    }

    #[test]
    fn a_suspected_fast_path_is_blamed_only_if_the_next_attempt_works() {
        let bench = Bench::new(&["W", "A"]);
        for _ in 0..2 {
            assert_eq!(bench.run("W doubts"), "[W][A]; fell back, applied; W");
        }
        assert_eq!(bench.run("W doubts, A breaks"), "[W][A][]; fell back, fell back; A");
    }

    #[test]
    fn the_switch_spares_what_the_user_asked_for() {
        let policy = Policy::read(&Env::of(&[(NO_FAST_PATHS, "1".as_ref())])).unwrap();
        let bench = Bench { switch: switch(&policy), ..Bench::new(&["W", "A"]) };
        assert_eq!(bench.run("text"), "[W]; applied, skipped; ");
    }
}
