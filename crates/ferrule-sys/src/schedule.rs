//! The only scheduler. Its threads end with their tasks, so a forked child never waits for a thread
//! that it lacks.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

/// Runs its argument as one more job if a job token is free now, and returns whether it ran.
pub type JobTokens<'a> = &'a (dyn Fn(&mut dyn FnMut()) -> bool + Sync);

/// Runs up to `jobs` of the tasks at once.
pub fn run_all<T: Sync, R: Send, E: Send>(
    tasks: &[T],
    jobs: usize,
    run: impl Fn(&T) -> Result<R, E> + Sync,
) -> Vec<Result<R, E>> {
    let always: JobTokens = &|work| {
        work();
        true
    };
    run_on_tokens(tasks, jobs, always, run)
}

/// Runs the tasks on the caller's own job, and on as many more as `job_tokens` grants, up to `jobs`
/// in all.
///
/// Tasks start in order. After a failure no more start, but those under way finish, so that their
/// work is kept.
pub fn run_on_tokens<T: Sync, R: Send, E: Send>(
    tasks: &[T],
    jobs: usize,
    job_tokens: JobTokens,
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
        while !is_over() && !job_tokens(&mut || work(&mut results)) {
            std::thread::sleep(Duration::from_millis(20));
        }
        results
    };
    let mut results = std::thread::scope(|scope| {
        let helpers: Vec<_> = (1..jobs.min(tasks.len())).map(|_| scope.spawn(help)).collect();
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

/// Runs `work` at a much lower priority if it `yields`.
pub fn yielding_if<T: Send>(yields: bool, work: impl FnOnce() -> T + Send) -> T {
    nicer_by(if yields { 7 } else { 0 }, work)
}

/// Runs `work`, and the tools that it starts, at a priority that is this many steps lower. This has an effect only on
/// Linux, where each thread has its own priority.
pub fn nicer_by<T: Send>(steps: i32, work: impl FnOnce() -> T + Send) -> T {
    if steps == 0 {
        return work();
    }
    // Use a temporary thread, because a lowered priority cannot be raised again.
    let lowered = || {
        #[cfg(target_os = "linux")]
        let _ = rustix::process::nice(steps);
        work()
    };
    beside(|| (), lowered).1
}

/// Runs `second` on a thread of its own while `first` runs.
pub fn beside<A, B: Send>(first: impl FnOnce() -> A, second: impl FnOnce() -> B + Send) -> (A, B) {
    std::thread::scope(|scope| {
        let second = scope.spawn(second);
        (first(), second.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    })
}

/// Locks `mutex`, even if a thread has panicked while holding it.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn results_keep_their_order_and_nothing_starts_after_a_failure() {
        assert_eq!(run_all(&[1, 2, 3, 4], 3, |it| Ok::<_, ()>(it * 2)), [2, 4, 6, 8].map(Ok));
        let odd = |it: &u32| if it % 2 == 1 { Ok(*it) } else { Err(*it) };
        assert_eq!(run_on_tokens(&[1, 2, 3], 3, &|_| false, odd), [Ok(1), Err(2)]);
    }

    #[cfg(target_os = "linux")]
    #[test]
    fn only_that_work_gives_way() {
        let niceness = || rustix::process::getpriority_process(None).unwrap();
        let before = niceness();
        assert_eq!(yielding_if(true, niceness), (before + 7).min(19));
        assert_eq!(niceness(), before);
    }
}
