//! A tiny extension in each language, built, loaded and called.

use std::time::Instant;

use ferrule_toolchain::Language;

use crate::build;
use crate::context::build_context::NOT_CACHED;
use crate::doctor::checks::{Doctor, Status};
use crate::error::Error;
use crate::framework::FRAMEWORK;
use crate::load::diagnosis;
use crate::observer::{Event, Observer};
use crate::request::dependency::Dependency;
use crate::request::host::Host;
use crate::request::spec::{Source, Spec};

const EXPECTED: i64 = 3;
const MODULE: &str = r#"
static PyObject *value(PyObject *self, PyObject *args) { return PyLong_FromLong(answer()); }
static PyMethodDef methods[] = {{"value", value, METH_NOARGS, 0}, {0, 0, 0, 0}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "NAME", 0, 0, methods};
PyMODINIT_FUNC PyInit_NAME(void) { return PyModuleDef_Init(&definition); }
"#;
const PLAIN_C: &str = "static long answer(void) { return strlen(\"cpu\"); }";
const PLAIN_CPP: &str =
    "#include <string>\nstatic long answer() { return std::string(\"cpu\").size(); }";
const KERNEL: &str = "__global__ void kernel(int *out) { *out = 1; }";

/// An observer that collects the warnings about results that would not be cached.
struct Listener<'a>(&'a mut dyn Observer, Vec<String>);

impl Observer for Listener<'_> {
    fn event(&mut self, event: Event) {
        match event {
            Event::Warning(text) => self.1.extend(text.contains(NOT_CACHED).then_some(text)),
            _ => self.0.event(event),
        }
    }

    fn is_interrupted(&mut self) -> bool {
        self.0.is_interrupted()
    }
}

impl Doctor<'_> {
    /// Builds, loads and calls a tiny extension. Returns whether that worked.
    pub fn try_build(
        &mut self,
        subject: impl Into<String>,
        language: Language,
        deps: &[Dependency],
    ) -> Result<bool, Error> {
        let name = format!("ferrule_trial_{}", self.checks.len());
        let (file, runtime) = match language {
            Language::C => ("trial.c", String::new()),
            Language::Cpp => ("trial.cpp", String::new()),
            Language::Cuda => ("trial.cu", KERNEL.into()),
            Language::Hip => ("trial.hip", format!("#include <hip/hip_runtime.h>\n{KERNEL}")),
        };
        let answer = match (language, deps) {
            (Language::C, _) => PLAIN_C,
            (_, []) => PLAIN_CPP,
            _ => FRAMEWORK.trial_source,
        };
        let text =
            format!("#include <Python.h>\n{answer}\n{runtime}{}", MODULE.replace("NAME", &name));
        let sources = vec![Source::Text { name: file.into(), text: text.into() }];
        let spec = Spec { name, sources, deps: deps.into(), ..Spec::default() };
        let host = Host {
            framework: self.host.framework.clone().filter(|_| !deps.is_empty()),
            ..self.host.clone()
        };

        let (started, mut listener) = (Instant::now(), Listener(self.interpreter, Vec::new()));
        let built = build::build(&spec, &host, &self.env, &mut listener);
        let uncacheable = listener.1.pop();
        let value = built.and_then(|built| {
            let value = self.interpreter.call(&spec.name, &built.path, &built.dll_folders);
            value.map_err(|complaint| diagnosis::explain(built.path, complaint, &host, &self.env))
        });
        let is_working = matches!(value, Ok(EXPECTED));
        match (value, uncacheable) {
            (Err(Error::Interrupted), _) => return Err(Error::Interrupted),
            (Err(error), _) => self.add_error(subject, Status::Problem, &error),
            (Ok(EXPECTED), Some(uncacheable)) => {
                self.add(subject, Status::Note, format!("it works, but {uncacheable}"))
            }
            (Ok(EXPECTED), None) => self.add(
                subject,
                Status::Ok,
                format!("built, loaded and called in {:.1} s", started.elapsed().as_secs_f32()),
            ),
            (Ok(wrong), _) => {
                self.add(subject, Status::Problem, format!("it gave {wrong} instead of {EXPECTED}"))
            }
        };
        Ok(is_working)
    }
}
