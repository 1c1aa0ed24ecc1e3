//! Stands between a build and its observer. It ends the build at its time limit, and gives the
//! caller's own lines in messages about inline sources.

use ferrule_sys::Env;
use ferrule_toolchain::Capability;

use crate::error::Error;
use crate::observer::{Event, Observer};
use crate::report::inline_lines::InlineLines;
use crate::report::time_limit::TimeLimit;
use crate::request::spec::Spec;

pub(crate) struct Relay<'a> {
    observer: &'a mut dyn Observer,
    limit: Option<TimeLimit>,
    lines: InlineLines<'a>,
    /// Whether the observer itself stopped the build.
    was_interrupted: bool,
}

impl<'a> Relay<'a> {
    pub fn new(observer: &'a mut dyn Observer, spec: &'a Spec, env: &Env) -> Result<Self, Error> {
        let limit = env.timeout()?.map(|it| TimeLimit::new(it, !spec.is_in_batch));
        Ok(Self { observer, limit, lines: InlineLines::new(spec), was_interrupted: false })
    }

    /// The error as the caller is to see it.
    pub fn present(&mut self, error: Error) -> Error {
        match (error, &self.limit) {
            (Error::Interrupted, Some(limit)) if !self.was_interrupted => limit.error(),
            (Error::Failed(mut failure), _) => {
                failure.rewrite(|text| self.lines.rewrite(text, self.observer));
                Error::Failed(failure)
            }
            (error, _) => error,
        }
    }
}

impl Observer for Relay<'_> {
    fn event(&mut self, event: Event) {
        self.limit.iter_mut().for_each(|limit| limit.note(&event));
        let event = match event {
            Event::Output(text) if self.shows_output() => {
                Event::Output(self.lines.rewrite(&text, self.observer))
            }
            event => event,
        };
        self.observer.event(event);
    }

    fn is_interrupted(&mut self) -> bool {
        self.was_interrupted |= self.observer.is_interrupted();
        self.was_interrupted || self.limit.as_mut().is_some_and(TimeLimit::has_expired)
    }

    fn shows_output(&self) -> bool {
        self.observer.shows_output()
    }

    fn framework_gpus(&mut self) -> Option<Vec<Capability>> {
        self.observer.framework_gpus()
    }

    fn framework_amd_gpus(&mut self) -> Option<Vec<String>> {
        self.observer.framework_amd_gpus()
    }
}
