//! One line that shows what a long build is doing. It appears only on a terminal or in a notebook.

use std::io::IsTerminal;
use std::time::{Duration, Instant};

use ferrule_engine::Event;
use indicatif::{ProgressBar, ProgressStyle};

/// The line appears only after this long, so that quick builds stay silent.
const SHOW_AFTER: Duration = Duration::from_secs(1);

pub struct Progress {
    name: String,
    started: Instant,
    waiting_for: Option<String>,
    running: Vec<String>,
    finished: usize,
    planned: usize,
    line: Option<ProgressBar>,
    is_in_notebook: bool,
    /// The text that is shown now.
    shown: String,
}

impl Progress {
    /// A notebook has no terminal, so there the caller prints what [`Self::tick`] returns.
    pub fn new(name: &str, is_in_notebook: bool) -> Self {
        Self {
            name: name.into(),
            started: Instant::now(),
            waiting_for: None,
            running: Vec::new(),
            finished: 0,
            planned: 0,
            line: None,
            is_in_notebook,
            shown: String::new(),
        }
    }

    fn is_watched(&self) -> bool {
        self.is_in_notebook || std::io::stderr().is_terminal()
    }

    /// Takes an event into account, and returns it if the caller should print it.
    pub fn update(&mut self, event: Event) -> Option<Event> {
        match event {
            Event::Waiting { subject } => {
                let detail = format!("'{}' is waiting for {subject}", self.name);
                self.waiting_for = Some(subject);
                return Some(Event::Detail(detail));
            }
            Event::Planned { steps } => {
                (self.waiting_for, self.planned) = (None, self.planned + steps)
            }
            Event::Started { step } => {
                self.waiting_for = None;
                self.running.push(step);
            }
            Event::Finished { step } => {
                let index = self.running.iter().position(|running| *running == step)?;
                self.running.remove(index);
                self.finished += 1;
            }
            Event::Delay(text) => return Some(Event::Notice(format!("'{}' {text}", self.name))),
            Event::Progress(text) => return Some(Event::Notice(format!("ferrule: {text}"))),
            Event::Notice(text) if !self.is_watched() => return Some(Event::Detail(text)),
            Event::Output(_) | Event::Detail(_) | Event::Notice(_) | Event::Warning(_) => {
                return Some(event);
            }
        }
        None
    }

    /// Brings the line up to date. In a notebook, it returns the text that does so.
    pub fn tick(&mut self) -> Option<String> {
        let elapsed = self.started.elapsed();
        if elapsed < SHOW_AFTER || !self.is_watched() {
            return None;
        }
        let activity = match &self.waiting_for {
            Some(subject) if self.running.is_empty() => format!("waiting for {subject}"),
            _ => format!("[{}/{}] {}", self.finished, self.planned, self.running.join(", ")),
        };
        let message = format!("Building {} ({} s): {activity}", self.name, elapsed.as_secs());
        if message == self.shown {
            return None;
        }
        if self.is_in_notebook {
            return Some(self.overwrite(message));
        }
        self.shown.clone_from(&message);
        let line = self.line.get_or_insert_with(|| {
            let style = ProgressStyle::with_template("{wide_msg}")
                .unwrap_or_else(|_| ProgressStyle::default_spinner());
            ProgressBar::new_spinner().with_style(style)
        });
        line.set_message(message);
        None
    }

    /// The text that erases a notebook's line, if there is one.
    pub fn erase(&mut self) -> Option<String> {
        (self.is_in_notebook && !self.shown.is_empty())
            .then(|| self.overwrite(String::new()) + "\r")
    }

    fn overwrite(&mut self, message: String) -> String {
        let width = std::mem::replace(&mut self.shown, message).chars().count();
        format!("\r{:width$}", self.shown)
    }

    /// Clears the line while `print` runs.
    pub fn suspend<T>(&self, print: impl FnOnce() -> T) -> T {
        match &self.line {
            Some(line) => line.suspend(print),
            None => print(),
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if let Some(line) = &self.line {
            line.finish_and_clear();
        }
    }
}
