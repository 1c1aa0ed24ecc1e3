//! Carries events, signals and questions between the engine and the interpreter.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use ferrule_cli::{Interpreter, Progress};
use ferrule_engine::framework::torch;
use ferrule_engine::{Dependency, Error, Event, Host, Observer, Process};
use pyo3::exceptions::PyKeyboardInterrupt;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;

use crate::convert::HostData;
use crate::errors::{self, OrRaise};
use crate::text::FsText;

/// A Python function that called the engine.
pub(crate) struct Caller<'a> {
    host: &'a HostData,
    progress: Progress,
    verbose: bool,
    /// Commands and their output then go to standard output, and an error has torch's form.
    pub follows_torch: bool,
    /// Raised by a signal handler or a callback. It stops the build, and then takes its place.
    raised: Option<PyErr>,
}

impl<'a> Caller<'a> {
    /// Runs `work` with the GIL released.
    pub fn run<T: Send>(
        py: Python<'_>,
        name: &str,
        host: &'a HostData,
        verbose: bool,
        work: impl FnOnce(&Host, &mut Self) -> Result<T, Error> + Send,
    ) -> PyResult<T> {
        let mut caller = Self {
            host,
            progress: Progress::new(name, host.is_notebook),
            verbose,
            follows_torch: false,
            raised: None,
        };
        let result = py.detach(|| work(&host.to_host(), &mut caller));
        caller.erase_progress();
        match caller.raised {
            Some(raised) => Err(raised),
            None if caller.follows_torch => result.map_err(|error| {
                errors::with_message(&error, name, torch::error_text(&error, name, verbose))
            }),
            None => result.or_raise(name),
        }
    }

    fn print(&mut self, function: &str, text: String) {
        self.call(|py, progress| {
            progress.suspend(|| {
                py.import("ferrule._messages")?.call_method1(function, (text,)).map(drop)
            })
        });
    }

    fn erase_progress(&mut self) {
        self.progress.erase().into_iter().for_each(|text| self.print("overwrite", text));
    }

    fn call<T>(
        &mut self,
        callback: impl FnOnce(Python<'_>, &Progress) -> PyResult<T>,
    ) -> Option<T> {
        if self.raised.is_some() {
            return None;
        }
        Python::attach(|py| callback(py, &self.progress))
            .map_err(|raised| self.raised = Some(raised))
            .ok()
    }
}

impl Observer for Caller<'_> {
    fn event(&mut self, event: Event) {
        let (function, text) = match self.progress.update(event) {
            Some(Event::Warning(text)) => ("warn", text),
            Some(Event::Output(text)) if self.verbose && self.follows_torch => ("show", text),
            Some(Event::Output(text) | Event::Detail(text)) if self.verbose => ("tell", text),
            Some(Event::Notice(text)) => ("tell", text),
            _ => return,
        };
        self.erase_progress();
        self.print(function, text);
    }

    fn is_interrupted(&mut self) -> bool {
        self.progress.tick().into_iter().for_each(|text| self.print("overwrite", text));
        let host = self.host;
        self.call(|py, _| py.check_signals().and_then(|()| host.check_stop.call0(py))).is_none()
    }

    fn shows_output(&self) -> bool {
        self.verbose
    }

    fn program_files(&mut self) -> Vec<(String, String)> {
        let ask =
            |py: Python| py.import("ferrule._messages")?.call_method0("program_files")?.extract();
        // Without them the messages are still right, so a failure here must not replace the build's.
        Python::attach(ask).unwrap_or_default()
    }

    fn framework_gpus(&mut self) -> Option<Vec<(u32, u32)>> {
        let (ask, _) = self.host.torch_gpus()?;
        self.call(|py, _| ask.bind(py).call0()?.extract())
    }

    fn framework_amd_gpus(&mut self) -> Option<Vec<String>> {
        let ask = self.host.torch_gpus()?.1?;
        self.call(|py, _| ask.bind(py).call0()?.extract())
    }
}

impl Process for Caller<'_> {
    fn version(&mut self, subject: &OsStr, library: &Path) -> usize {
        let version = self.call(|py, _| {
            static VERSION: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
            let version = VERSION.import(py, "ferrule._loader", "version")?;
            version.call1((FsText::of(subject), FsText::of(library)))?.extract()
        });
        version.unwrap_or_default()
    }
}

/// The interpreter behind the `ferrule` command.
pub(crate) struct Console<'py> {
    pub describe: Bound<'py, PyAny>,
}

impl<'py> Console<'py> {
    fn module(&self, name: &str) -> PyResult<Bound<'py, PyModule>> {
        self.describe.py().import(name)
    }

    fn import(&self, name: &str, library: &Path) -> PyResult<Bound<'py, PyAny>> {
        self.module("ferrule._loader")?.call_method1("import_module", (name, FsText::of(library)))
    }
}

impl Interpreter for Console<'_> {
    fn describe(&mut self, deps: &[Dependency]) -> Result<Host, Error> {
        let names: Vec<_> = deps.iter().map(|dependency| dependency.name()).collect();
        match self.describe.call1((names,)).and_then(|host| host.extract::<HostData>()) {
            Ok(host) => Ok(host.to_host()),
            Err(raised) if raised.is_instance_of::<PyKeyboardInterrupt>(self.describe.py()) => {
                Err(Error::Interrupted)
            }
            Err(raised) => Err(Error::Setup {
                problem: format!("a dependency does not import: {raised}"),
                hint: "repair it in this Python environment".into(),
            }),
        }
    }

    fn startup_folder(&self) -> PathBuf {
        let file = self
            .module("ferrule._startup")
            .and_then(|it| it.getattr("__file__")?.extract::<PathBuf>());
        file.ok().and_then(|file| Some(file.parent()?.into())).unwrap_or_default()
    }

    fn launcher(&self) -> Option<PathBuf> {
        self.module("ferrule._host").ok()?.call_method0("launcher").ok()?.extract().ok()?
    }

    fn call(&mut self, name: &str, library: &Path, dll_folders: &[PathBuf]) -> Result<i64, String> {
        let call = || {
            let loader = self.module("ferrule._loader")?;
            loader.call_method1("add_dll_folders", (FsText::list(dll_folders),))?;
            self.import(name, library)?.call_method0("value")?.extract()
        };
        call().map_err(|raised: PyErr| raised.value(self.describe.py()).to_string())
    }

    fn stub(&mut self, name: &str, library: &Path) -> Result<String, String> {
        let stub = || {
            self.module("ferrule")?.call_method1("stub", (self.import(name, library)?,))?.extract()
        };
        stub().map_err(|raised: PyErr| raised.value(self.describe.py()).to_string())
    }

    fn is_interrupted(&mut self) -> bool {
        self.describe.py().check_signals().is_err()
    }
}
