//! How the engine reports to its caller and asks it questions. All calls are on the caller's
//! thread.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use ferrule_sys::Cancel;
use ferrule_toolchain::Capability;

use crate::error::Error;

const POLL_INTERVAL: Duration = Duration::from_millis(20);

#[derive(Clone, Debug)]
pub enum Event {
    /// The build is waiting for memory, or for another build of the same thing.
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
    /// For verbose output, and for someone at a terminal or a notebook.
    Notice(String),
    /// For everyone: what the build is about to spend long on, and about how long.
    Delay(String),
    /// For everyone: how a long build is getting on.
    Progress(String),
    Warning(String),
}

pub trait Observer {
    fn event(&mut self, event: Event);

    /// Polled many times a second while tools run. Returning `true` stops the tools.
    fn is_interrupted(&mut self) -> bool;

    /// Whether [`Event::Output`] is shown to anyone. If not, a hit skips formatting the commands.
    fn shows_output(&self) -> bool {
        true
    }

    /// The name and the text of each Python file on the caller's stack, the innermost first.
    fn program_files(&mut self) -> Vec<(String, String)> {
        Vec::new()
    }

    /// The visible NVIDIA GPUs according to the framework, if there is a framework to ask.
    fn framework_gpus(&mut self) -> Option<Vec<Capability>> {
        None
    }

    /// The visible AMD GPUs, such as `gfx942`, according to a ROCm build of the framework.
    fn framework_amd_gpus(&mut self) -> Option<Vec<String>> {
        None
    }
}

/// Sends an event to the observer, from any thread.
pub type Emit<'a> = &'a (dyn Fn(Event) + Sync);

/// Runs `work` on a thread of its own, so that the caller's stays free to notice Ctrl-C.
pub fn supervise<T: Send>(
    observer: &mut dyn Observer,
    work: impl FnOnce(Emit, &Cancel) -> Result<T, Error> + Send,
) -> Result<T, Error> {
    let cancel = &Cancel::default();
    let (sender, events) = mpsc::channel();
    std::thread::scope(|scope| {
        let worker = scope.spawn(move || work(&|event| drop(sender.send(event)), cancel));
        loop {
            let event = events.recv_timeout(POLL_INTERVAL);
            let is_over = matches!(event, Err(RecvTimeoutError::Disconnected));
            event.into_iter().for_each(|event| observer.event(event));
            // Check even after the work has ended: a terminal's Ctrl-C reaches the tools first, and
            // their failure must be reported as an interruption.
            if observer.is_interrupted() {
                cancel.request();
            }
            if is_over {
                let result = worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
                return cancel.check().map_err(Error::from).and(result);
            }
        }
    })
}
