//! One source's compile, by the fastest way that gives the same as the plain one.

use std::path::Path;

use bstr::ByteSlice;
use ferrule_cache::{Index, Key};
use ferrule_toolchain::{Compilation, Mode, Overlay, Ran, Shortcuts, own_sources, words};

use crate::lean::{self, Tier};
use crate::make::Maker;
use crate::objects::Object;
use crate::pch::{Prelude, Supply};
use crate::plan::Compile;
use crate::workers::Workers;
use crate::{Dependency, Error, Event, Failure, nameless};

/// The purposes of the notes that a source cannot have the lean headers, or go without its name.
const NEEDS_ALL: &str = "needs all of torch";
const NEEDS_NAME: &str = "needs its name";

/// A compile that has to run, with the shortcuts that are open to it.
pub(crate) struct Job<'a> {
    pub index: usize,
    pub task: &'a Compile,
    nameless: Option<Compilation>,
    overlay: Option<Overlay>,
    pub prelude: Option<Prelude>,
}

impl<'a> Job<'a> {
    pub fn plain(index: usize, task: &'a Compile) -> Self {
        Self { index, task, nameless: None, overlay: None, prelude: None }
    }

    fn file_name(&self) -> String {
        self.task.compilation.source().file_name().unwrap_or_default().display().to_string()
    }

    fn step(&self) -> String {
        format!("compiling {}", self.file_name())
    }
}

impl<'a> Maker<'a> {
    pub fn with_shortcuts(&self, index: usize, task: &'a Compile) -> Job<'a> {
        let (nameless, prelude) = (task.nameless(), task.prelude.clone());
        let mut job = Job { nameless, prelude, ..Job::plain(index, task) };
        let Some(torch) =
            self.request.host.torch.as_ref().filter(|_| self.request.spec.uses(Dependency::Torch))
        else {
            return job;
        };
        let folders = &task.compilation.roots().anchors;
        let mut texts = own_sources(&task.compilation.source(), folders, &self.plan.installed);
        job.nameless.take_if(|_| {
            texts.iter().any(|text| nameless::uses_name(text))
                || nameless::may_show_in_module(&texts)
                || self.is_noted(NEEDS_NAME, task)
        });
        texts.push(task.compilation.plain_command().join(" ".as_ref()).into_encoded_bytes());
        let asks_for_umbrella = |text: &Vec<u8>| {
            ["extension.h>", "extension.h\"", "torch/torch.h", "torch/all.h"]
                .iter()
                .any(|it| text.contains_str(it))
        };
        let is_unusual = texts.iter().any(|text| text.contains_str("TORCH_INDUCTOR_CPP_WRAPPER"));
        texts.pop();
        if texts.iter().any(asks_for_umbrella)
            && !is_unusual
            && task.compilation.can_take_overlay()
            && (self.is_half(task) || !self.is_noted(NEEDS_ALL, task))
        {
            job.overlay = texts
                .iter()
                .map(|text| Tier::needed_by(text))
                .max()
                .and_then(|tier| tier.overlay(torch, folders));
        }
        job.prelude = job.prelude.map(|prelude| prelude.under(job.overlay.as_ref()));
        job
    }

    fn is_noted(&self, purpose: &str, task: &Compile) -> bool {
        self.workshop.store.note::<()>(self.note_key(purpose, task)).is_some()
    }

    /// Whether it is a part of a split source. If that fails, the source is tried again whole.
    fn is_half(&self, task: &Compile) -> bool {
        self.plan.split.is_some() && task.is_inline && !task.compilation.language().is_for_gpus()
    }

    fn note_key(&self, purpose: &str, task: &Compile) -> Key {
        let source = task.compilation.source();
        let place =
            if task.is_inline { self.request.spec.name.as_ref() } else { source.as_os_str() };
        Key::builder(purpose).text("place", place).texts("file", source.file_name()).finish()
    }

    /// Workers get one try. The user is owed this machine's verdict.
    pub fn compile(
        &self,
        job: &Job,
        supply: &Supply,
        workers: Option<&Workers>,
        is_fast: bool,
    ) -> Result<Object, Error> {
        let task = job.task;
        let Some(workers) = workers.filter(|it| it.take(&task.compilation) && !task.is_plain)
        else {
            return self.compile_here(job, supply, is_fast);
        };
        let keep = |ran: Ran| {
            let is_nameless = job.nameless.is_some();
            let is_sound = ran.facts.is_ok() && !(is_nameless && self.saw_name(&ran, task));
            is_sound.then(|| self.keep_object(job, ran, is_nameless)).transpose()
        };
        let compilation = job.nameless.as_ref().unwrap_or(&task.compilation);
        let problem = match workers.compile(&job.step(), compilation, job.overlay.as_ref(), keep)? {
            Ok(Some(object)) => return Ok(object),
            result => result.err(),
        };
        (self.workshop.report)(Event::Planned { steps: 1 });
        let object = self.compile_here(job, supply, is_fast)?;
        let was_too_lean = job.overlay.is_some() && self.is_noted(NEEDS_ALL, task);
        problem.filter(|_| !was_too_lean).inspect(|problem| workers.give_up(problem));
        Ok(object)
    }

    fn compile_here(&self, job: &Job, supply: &Supply, is_fast: bool) -> Result<Object, Error> {
        let (task, workshop) = (job.task, self.workshop);
        if is_fast && job.overlay.is_none() && self.is_half(task) && job.index == 0 {
            // Only the overlay's check shows that the code has no casters for its bindings.
            return Err(Error::Failed(Failure::plain("the source cannot be split").into()));
        }
        let is_nameless = std::cell::Cell::new(false);
        let host_only_folders = self.request.host.torch.as_ref().map(lean::host_only_folders);
        let host_only_folders = host_only_folders.unwrap_or_default();
        let run = |scratch: &Path| {
            let header = job.prelude.as_ref().and_then(|prelude| supply.get(prelude));
            let spare_jobs =
                |work: &mut dyn FnMut()| workshop.governor.run_if_spare(task.demand, scratch, work);
            let by_steps = is_fast && task.compilation.can_run_by_steps();
            let plain = || {
                task.compilation.run(&workshop.tools, scratch, Mode::Plain, Shortcuts::default())
            };
            is_nameless.set(false);
            if task.is_plain
                || header.is_none() && job.overlay.is_none() && job.nameless.is_none() && !by_steps
            {
                return Ok(plain()?);
            }
            if by_steps && self.request.spec.follows_torch() {
                // Programs that read torch's output look for nvcc's command.
                (workshop.report)(Event::Output(words::quote(&task.compilation.plain_command())));
            }
            let mode = header.as_ref().map_or(Mode::Plain, |(header, _)| Mode::Using(header));
            let shortcuts = Shortcuts {
                overlay: job.overlay.as_ref(),
                by_steps,
                spare_jobs: Some(&spare_jobs),
                host_only_folders: &host_only_folders,
                launcher: None,
                is_trial: true,
            };
            let fast = job.nameless.as_ref().unwrap_or(&task.compilation).run(
                &workshop.tools,
                scratch,
                mode,
                shortcuts,
            )?;
            if fast.outcome.status.success() && !fast.succeeded() {
                let (file, loss) = (job.file_name(), fast.outcome.output.as_bstr());
                (workshop.report)(Event::Detail(format!(
                    "{file} cannot have the lean headers: {loss}"
                )));
            }
            let is_final = fast.outcome.was_killed() || self.is_half(task);
            if fast.succeeded() && (job.nameless.is_none() || !self.saw_name(&fast, task))
                || !fast.succeeded() && is_final
            {
                is_nameless.set(job.nameless.is_some());
                return Ok(fast);
            }
            // The user is owed the plain compile's verdict.
            let had_failed = !fast.succeeded();
            let plain = plain()?;
            match (&job.overlay, header) {
                _ if !had_failed || !plain.succeeded() => {}
                (Some(_), _) => workshop.store.set_note(self.note_key(NEEDS_ALL, task), &()),
                (None, Some((_, artifact))) => workshop.store.discard(&artifact),
                (None, None) => {}
            }
            Ok(plain)
        };
        workshop
            .step(job.step(), task.demand, run, |ran| self.keep_object(job, ran, is_nameless.get()))
    }

    fn keep_object(&self, job: &Job, mut ran: Ran, is_nameless: bool) -> Result<Object, Error> {
        let task = job.task;
        if task.is_inline {
            // Its place in the store means nothing to the reader.
            let source = task.compilation.source();
            ran.outcome.output =
                ran.outcome.output.replace(source.as_os_str().as_encoded_bytes(), job.file_name());
        }
        let key = task.object_key(is_nameless, self.request.env);
        let made =
            self.workshop.keep(ran, Index::Objects, key, &task.compilation.plain_command())?;
        Ok(Object { made, is_nameless })
    }

    /// Whether the name went further than was foreseen: into a header, or into the object.
    fn saw_name(&self, ran: &Ran, task: &Compile) -> bool {
        let torch = self.request.host.torch.as_ref().map(|torch| torch.root.join("include"));
        let mut others = ran
            .files_read
            .iter()
            .filter(|path| torch.as_ref().is_none_or(|it| !path.starts_with(it)));
        let saw_name = ran.files_read.is_empty()
            || others
                .any(|path| fs_err::read(path).map_or(true, |text| nameless::uses_name(&text)))
            || nameless::shows_in(&ran.product).unwrap_or(true);
        if saw_name {
            self.workshop.store.set_note(self.note_key(NEEDS_NAME, task), &());
        }
        saw_name
    }
}
