//! Tells a person how a build's compiles are getting on: each source as it ends, and the time left.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use ferrule_sys::lock;
use ferrule_toolchain::Language;

use crate::exec::execution::Execution;
use crate::observer::Event;
use crate::plan::gpu::targets;
use crate::plan::steps::Compile;
use crate::report::counts::Counted;
use crate::report::run_terminal;

/// Outside a wheel's build, sources are named only once the build has taken this long.
const NOTABLE: Duration = Duration::from_secs(10);

pub(super) struct Progress<'a> {
    execution: &'a Execution<'a>,
    started: Instant,
    jobs: usize,
    /// The milliseconds that each source is expected to take, by its index in the plan.
    expected: Vec<(usize, u64)>,
    /// The same for those that have ended, with the seconds that they took.
    ended: Mutex<Vec<(u64, f64)>>,
}

impl<'a> Progress<'a> {
    /// `missing` are the indices of the sources to compile, `jobs` at a time.
    pub fn start(execution: &'a Execution<'a>, missing: &[usize], jobs: usize) -> Self {
        let Execution { request, compiles, context, .. } = *execution;
        Counted::count_for_run(Counted::PLANNED, missing.len(), request.env);
        let mut all = missing.iter().map(|&index| &compiles[index]);
        if let Some(Compile { tool, .. }) = all.find(|it| it.unit.language == Language::Cuda) {
            let show =
                |line, event| run_terminal::show_once(line, event, request.env, context.emit);
            tool.retired_targets.iter().for_each(|it| show(it.clone(), Event::Warning));
            targets::possible_saving(&tool.flags, request.env)
                .into_iter()
                .for_each(|it| show(it, Event::Progress));
        }
        let expected =
            missing.iter().map(|&it| (it, compiles[it].demand.expected_time(context.store).max(1)));
        Self {
            execution,
            started: Instant::now(),
            jobs,
            expected: expected.collect(),
            ended: Mutex::default(),
        }
    }

    /// Notes that a source has been compiled.
    pub fn add(&self, index: usize, seconds: f64) {
        let Execution { request, compiles, context, .. } = *self.execution;
        Counted::count_for_run(Counted::FINISHED, 1, request.env);
        let mut ended = lock(&self.ended);
        ended.extend(self.expected.iter().find(|it| it.0 == index).map(|it| (it.1, seconds)));
        let (file, left) = (compiles[index].unit.file_name(), self.expected.len() - ended.len());
        let line = if request.spec.conventions.is_launcher {
            format!("compiled {file} in {seconds:.0} s")
        } else {
            let rest =
                (left > 0).then(|| format!("; about {} left", rounded(self.time_left(&ended))));
            let (count, all) = (compiles.len() - left, compiles.len());
            format!("[{count}/{all}] compiled {file} in {seconds:.0} s{}", rest.unwrap_or_default())
        };
        // An inline extension has two sources, and its build says enough of them.
        let (spec, is_long) = (request.spec, self.started.elapsed() >= NOTABLE);
        let is_wanted =
            compiles.len() > 2 || spec.conventions.is_launcher || spec.package.is_some();
        // An editable package is built in place when it is imported, and a quick rebuild stays silent.
        if spec.package.as_ref().is_some_and(|it| !it.is_in_place) || is_long && is_wanted {
            run_terminal::show(line, Event::Progress, request.env, context.emit);
        }
    }

    /// The sources that have ended show how far off the expectations are.
    fn time_left(&self, ended: &[(u64, f64)]) -> f64 {
        let (expected, taken) = ended.iter().fold((0, 0.0), |sum, it| (sum.0 + it.0, sum.1 + it.1));
        let all = taken * self.expected.iter().map(|it| it.1).sum::<u64>() as f64 / expected as f64;
        // Memory may allow fewer jobs than the limit does. Compiles on other machines take none.
        let jobs =
            Some(self.execution.context.budget.running()).filter(|it| *it > 0).unwrap_or(self.jobs);
        let spent = self.started.elapsed().as_secs_f64() * jobs.min(self.expected.len()) as f64;
        let left = self.expected.len() - ended.len();
        // A source that has outlasted its expectation still needs some time.
        (all - spent).max((all - taken) / 4.0) / jobs.min(left) as f64
    }
}

fn rounded(seconds: f64) -> String {
    match seconds.ceil() as u64 {
        seconds @ ..90 => format!("{} s", seconds.max(1).next_multiple_of(5)),
        seconds @ ..5400 => format!("{} min", (seconds + 30) / 60),
        _ => format!("{:.1} h", seconds / 3600.0),
    }
}
