//! Runs a step with its fast paths, and falls back until it has the result that a plain run would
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

    /// Predicts the first attempt, without preparing or running it.
    pub fn preview(&self) -> S::Attempt {
        self.select(&mut vec![FastPathStatus::Applied; self.paths.len()], |_, _| Ok(()))
    }

    /// Runs the step until an outcome stands. The `run` callback makes one attempt.
    pub fn run(
        &self,
        mut run: impl FnMut(&S::Attempt) -> Result<S::Outcome, Error>,
    ) -> Result<Finished<S>, Error> {
        let mut statuses = vec![FastPathStatus::Applied; self.paths.len()];
        let mut suspicion = None::<Suspicion<S>>;
        let mut attempt = self.select_and_prepare(&mut statuses);
        loop {
            let outcome = run(&attempt)?;
            if let Some((index, objection)) =
                self.first_objection(&attempt, &outcome, &mut statuses)?
            {
                suspicion = match objection {
                    Objection::Suspected(reason) => Some((index, attempt, reason)),
                    Objection::Refused(reason) | Objection::Bypassed(reason) => {
                        self.remember(index, &reason);
                        None
                    }
                };
                attempt = self.select_and_prepare(&mut statuses);
                continue;
            }
            match (self.step.judge(&outcome), self.applied(&statuses).as_slice()) {
                (Verdict::Failed(error), applied @ &[first, ..]) => {
                    // A fast path may have caused the error, so run again without any, and give the
                    // user that result.
                    let reason =
                        format!("the step failed with it, and was run again plainly: {error}");
                    applied.iter().for_each(|&index| {
                        statuses[index] = FastPathStatus::FellBack(reason.clone())
                    });
                    suspicion = Some((first, attempt, error));
                    attempt = self.step.plain(true);
                }
                (verdict, _) => {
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

    /// Tries each fast path that has not fallen back, and sets its status. `prepare` runs for each one that is selected, before the next is asked.
    fn select(
        &self,
        statuses: &mut [FastPathStatus],
        prepare: impl Fn(usize, &mut S::Attempt) -> Result<(), Reason>,
    ) -> S::Attempt {
        let mut attempt = self.step.plain(false);
        for (index, status) in statuses.iter_mut().enumerate() {
            if !matches!(status, FastPathStatus::FellBack(_)) {
                *status = self
                    .add(index, &mut attempt)
                    .and_then(|()| prepare(index, &mut attempt))
                    .map_or_else(FastPathStatus::Skipped, |()| FastPathStatus::Applied);
            }
        }
        attempt
    }

    fn add(&self, index: usize, attempt: &mut S::Attempt) -> Result<(), Reason> {
        let path = self.paths[index];
        if let Some(switch) = self.switch.as_ref().filter(|_| !path.is_opt_in()) {
            return Err(switch.clone());
        }
        let mut changed = attempt.clone();
        path.select(&self.step, &mut changed)?;
        if let Some(reason) = self.note_key(index).and_then(|key| self.store.note::<String>(key)) {
            let skip = Reason::because(format!(
                "it fell back in an earlier build of the same text: {reason}"
            ));
            return Err(skip.advise("it is tried again after any edit"));
        }
        *attempt = changed;
        Ok(())
    }

    fn select_and_prepare(&self, statuses: &mut [FastPathStatus]) -> S::Attempt {
        self.select(statuses, |index, attempt| self.paths[index].prepare(&self.step, attempt))
    }

    /// The first objection that calls for another attempt. Each fast path that objects is marked as
    /// fallen back.
    fn first_objection(
        &self,
        attempt: &S::Attempt,
        outcome: &S::Outcome,
        statuses: &mut [FastPathStatus],
    ) -> Result<Option<(usize, Objection)>, Error> {
        for index in self.applied(statuses) {
            let Some(objection) = self.paths[index].check(&self.step, attempt, outcome)? else {
                continue;
            };
            let (Objection::Bypassed(reason)
            | Objection::Refused(reason)
            | Objection::Suspected(reason)) = &objection;
            statuses[index] = FastPathStatus::FellBack(reason.clone());
            if !matches!(objection, Objection::Bypassed(_)) {
                return Ok(Some((index, objection)));
            }
        }
        Ok(None)
    }

    fn applied(&self, statuses: &[FastPathStatus]) -> Vec<usize> {
        (0..statuses.len()).filter(|&index| statuses[index] == FastPathStatus::Applied).collect()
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

    /// A fake step. Its attempt is the names of the fast paths in use, and words in its text say
    /// what goes wrong.
    struct Text {
        text: &'static str,
        blamed: Mutex<Vec<&'static str>>,
    }

    impl Step for Text {
        type Attempt = String;
        type Outcome = bool;

        fn plain(&self, _: bool) -> String {
            String::new()
        }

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

        fn select(&self, step: &Text, attempt: &mut String) -> Result<(), Reason> {
            attempt.push_str(self.0);
            if self.is(step, "skips") { Err(Reason::because("it is unfit")) } else { Ok(()) }
        }

        fn check(&self, step: &Text, _: &String, _: &bool) -> Result<Option<Objection>, Error> {
            let refusal = self.is(step, "refuses").then(|| Objection::Refused("no".into()));
            let suspicion = self.is(step, "doubts").then(|| Objection::Suspected("maybe".into()));
            Ok(refusal
                .or(suspicion)
                .or(self.is(step, "is bypassed").then(|| Objection::Bypassed("unused".into()))))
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
    fn a_skipped_fast_path_leaves_no_trace_in_the_attempt() {
        assert_eq!(Bench::new(&["A", "B"]).run("A skips"), "[B]; skipped, applied; ");
    }

    #[test]
    fn a_refusal_costs_only_that_fast_path_and_only_for_that_text() {
        let bench = Bench::new(&["A", "B"]);
        assert_eq!(bench.run("A refuses"), "[AB][B]; fell back, applied; ");
        assert_eq!(bench.run("A refuses"), "[B]; skipped, applied; ");
        assert_eq!(bench.run("edited"), "[AB]; applied, applied; ");
    }

    #[test]
    fn a_failure_that_the_plain_way_lacks_is_blamed_on_the_first_fast_path() {
        let bench = Bench::new(&["A", "B"]);
        assert_eq!(bench.run("A breaks"), "[AB][]; fell back, fell back; A");
        assert_eq!(bench.run("A breaks"), "[B]; skipped, applied; ");
    }

    #[test]
    fn the_users_own_mistake_is_blamed_on_nothing() {
        let bench = Bench::new(&["A", "B"]);
        for _ in 0..2 {
            assert_eq!(bench.run("typo"), "[AB][]; fell back, fell back; ");
        }
        assert_eq!(bench.run("A skips, B skips, typo"), "[]; skipped, skipped; ");
    }

    #[test]
    fn a_final_failure_and_a_bypass_cost_no_second_attempt() {
        let bench = Bench::new(&["A"]);
        assert_eq!(bench.run("killed"), "[A]; applied; ");
        assert_eq!(bench.run("A is bypassed"), "[A]; fell back; ");
    }

    #[test]
    fn a_suspected_fast_path_is_blamed_only_if_the_next_attempt_works() {
        let bench = Bench::new(&["W", "A"]);
        for _ in 0..2 {
            assert_eq!(bench.run("W doubts"), "[WA][A]; fell back, applied; W");
        }
        assert_eq!(bench.run("W doubts, A breaks"), "[WA][A][]; fell back, fell back; A");
    }

    #[test]
    fn the_switch_spares_what_the_user_asked_for() {
        let policy = Policy::read(&Env::of(&[(NO_FAST_PATHS, "1".as_ref())])).unwrap();
        let bench = Bench { switch: switch(&policy), ..Bench::new(&["W", "A"]) };
        assert_eq!(bench.run("text"), "[W]; applied, skipped; ");
    }
}
