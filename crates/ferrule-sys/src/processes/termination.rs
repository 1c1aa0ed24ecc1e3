//! Ends a process's tools together with it, when a signal is sent to that process alone.

use std::sync::atomic::{AtomicBool, Ordering};

static IS_ENDING: AtomicBool = AtomicBool::new(false);

/// From now on, a signal that ends this process first kills all that it has started. This takes a
/// thread for good, so it is only for a process that exits once its command is done.
#[cfg(target_os = "linux")]
pub fn end_tools_on_signals() {
    use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

    use crate::processes;

    let watched = [SIGHUP, SIGINT, SIGTERM].into_iter().filter(|it| !processes::is_ignored(*it));
    let Ok(mut signals) = signal_hook::iterator::Signals::new(watched) else { return };
    std::thread::spawn(move || {
        for signal in &mut signals {
            IS_ENDING.store(true, Ordering::SeqCst);
            // The second round is for a tool that was being started during the first.
            (0..2).for_each(|_| processes::kill_children());
            let _ = signal_hook::low_level::emulate_default_handler(signal);
        }
    });
}

#[cfg(not(target_os = "linux"))]
pub fn end_tools_on_signals() {}

/// Keeps a thread from starting a tool, or from reporting a killed one, while the process ends.
pub(crate) fn wait_if_ending() {
    while IS_ENDING.load(Ordering::SeqCst) {
        std::thread::park();
    }
}
