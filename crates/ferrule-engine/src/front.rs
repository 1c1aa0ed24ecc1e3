//! How the engine talks to whoever called it. All of it happens on the caller's thread.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use ferrule_toolchain::Cancel;
use ferrule_toolchain::arch::Capability;

use crate::Error;

const POLL_INTERVAL: Duration = Duration::from_millis(20);

#[derive(Clone, Debug)]
pub enum Event {
    /// For memory, or for someone who is building the same thing.
    Waiting {
        subject: String,
    },
    Planned {
        steps: usize,
    },
    Started {
        step: String,
    },
    Finished {
        step: String,
    },
    /// For verbose output: a command, or what it printed.
    Output(String),
    /// For verbose output: a decision.
    Detail(String),
    Warning(String),
}

pub trait Front {
    fn event(&mut self, event: Event);

    /// Called many times a second while tools run. `true` stops them.
    fn is_interrupted(&mut self) -> bool;

    /// The visible GPUs as torch sees them, if torch is the one to ask.
    fn torch_gpus(&mut self) -> Option<Vec<Capability>> {
        None
    }

    /// The same for a ROCm build of torch, such as `gfx942`.
    fn torch_amd_gpus(&mut self) -> Option<Vec<String>> {
        None
    }
}

pub type Report<'a> = &'a (dyn Fn(Event) + Sync);

/// Runs `work` on a thread of its own, so that the caller's stays free to notice Ctrl-C.
pub fn supervise<T: Send>(
    front: &mut dyn Front,
    work: impl FnOnce(Report, &Cancel) -> Result<T, Error> + Send,
) -> Result<T, Error> {
    let cancel = &Cancel::default();
    let (sender, events) = mpsc::channel();
    std::thread::scope(|scope| {
        let worker = scope.spawn(move || work(&|event| drop(sender.send(event)), cancel));
        loop {
            let event = events.recv_timeout(POLL_INTERVAL);
            let is_over = matches!(event, Err(RecvTimeoutError::Disconnected));
            event.into_iter().for_each(|event| front.event(event));
            // Also after the end: a terminal's Ctrl-C reaches the tools first, and they fail.
            if front.is_interrupted() {
                cancel.request();
            }
            if is_over {
                let result = worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
                return cancel.check().map_err(Error::from).and(result);
            }
        }
    })
}
