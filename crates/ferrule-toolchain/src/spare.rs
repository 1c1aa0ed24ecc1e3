//! Lets one step spread over jobs that the build is not using.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

/// Runs its argument as one more job if there is room for that now, and tells whether there was.
pub type SpareJobs<'a> = &'a (dyn Fn(&mut dyn FnMut()) -> bool + Sync);

/// Starts the tasks in order, and none after a failure. The caller's own job always takes part.
pub(crate) fn share_out<T: Sync, R: Send, E: Send>(
    tasks: &[T],
    spare_jobs: SpareJobs,
    run: impl Fn(&T) -> Result<R, E> + Sync,
) -> Vec<Result<R, E>> {
    let (next, has_failed) = (AtomicUsize::new(0), AtomicBool::new(false));
    let is_over = || next.load(Relaxed) >= tasks.len() || has_failed.load(Relaxed);
    let work = |results: &mut Vec<_>| {
        while !is_over() {
            let index = next.fetch_add(1, Relaxed);
            let result = tasks.get(index).map(&run);
            has_failed.fetch_or(matches!(result, Some(Err(_))), Relaxed);
            results.extend(result.map(|result| (index, result)));
        }
    };
    let help = || {
        let mut results = Vec::new();
        while !is_over() && !spare_jobs(&mut || work(&mut results)) {
            std::thread::sleep(Duration::from_millis(20));
        }
        results
    };
    let mut results = std::thread::scope(|scope| {
        let helpers: Vec<_> = tasks.iter().skip(1).map(|_| scope.spawn(help)).collect();
        let mut results = Vec::new();
        work(&mut results);
        for helper in helpers {
            results.extend(helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        }
        results
    });
    results.sort_by_key(|(index, _)| *index);
    results.into_iter().map(|(_, result)| result).collect()
}

/// Runs `work` so that its tools give way to others. Only on Linux has each thread its own priority.
pub fn giving_way<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    // A priority cannot be raised again, so this takes a thread that then ends.
    let lowered = || {
        #[cfg(target_os = "linux")]
        let _ = rustix::process::nice(7);
        work()
    };
    crate::beside(|| (), lowered).1
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    #[test]
    fn only_that_work_gives_way() {
        let niceness = || rustix::process::getpriority_process(None).unwrap();
        let before = niceness();
        assert_eq!(super::giving_way(niceness), (before + 7).min(19));
        assert_eq!(niceness(), before);
    }
}
