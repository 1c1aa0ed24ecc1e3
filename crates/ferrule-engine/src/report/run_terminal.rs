//! Shows a build's messages on the terminal of `ferrule run`, since an installer hides what a build prints.

use std::io::{IsTerminal, Write};

use ferrule_cache::Counts;
use ferrule_sys::Env;

use crate::observer::{Emit, Event};
use crate::report::counts::RUN_COUNTS;

/// A path of the terminal that `ferrule run` prints on.
pub const RUN_TERMINAL: &str = "FERRULE_RUN_TERMINAL";

/// Shows a line on that terminal if the build's own output goes elsewhere, and otherwise sends it as an `event`.
pub(crate) fn show(line: String, event: fn(String) -> Event, env: &Env, emit: Emit) {
    // The file of counts goes when `ferrule run` ends, and the terminal may then be another program's.
    let is_running = env.path(RUN_COUNTS).is_some_and(|it| it.exists());
    let path = env.path(RUN_TERMINAL).filter(|_| is_running && !std::io::stderr().is_terminal());
    let terminal = path.and_then(|it| fs_err::File::options().append(true).open(it).ok());
    match terminal.filter(|it| it.file().is_terminal()) {
        // The line takes the place of an installer's spinner.
        Some(mut terminal) => {
            drop(terminal.write_all(format!("\r\x1b[Kferrule: {line}\n").as_bytes()))
        }
        None => emit(event(line)),
    }
}

/// Like [`show`], unless another build under the same `ferrule run` has shown the line.
pub(crate) fn show_once(line: String, event: fn(String) -> Event, env: &Env, emit: Emit) {
    let shown = Counts::one("shown", &line, 0);
    if let Some(file) = env.path(RUN_COUNTS) {
        if Counts::read(&file).0.keys().any(|it| shown.0.contains_key(it)) {
            return;
        }
        let _ = shown.append_to(&file);
    }
    show(line, event, env, emit);
}
