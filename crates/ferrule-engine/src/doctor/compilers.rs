//! Checks of the C and C++ compilers.

use ferrule_cache::os;
use ferrule_sys::argv;
use ferrule_toolchain::{Compiler, Language, Role};

use crate::doctor::checks::{Doctor, Status};
use crate::error::Error;
use crate::framework::FRAMEWORK;
use crate::plan::tool::with_search;
use crate::request::dependency::Dependency;
use crate::request::spec::Spec;

impl Doctor<'_> {
    pub fn compilers(&mut self) -> Result<(), Error> {
        if self.compiler("C compiler", Language::C).is_some() {
            self.try_build("C build", Language::C, &[])?;
        }
        let Some(compiler) = self.compiler("C++ compiler", Language::Cpp) else { return Ok(()) };
        let is_working = self.try_build("C++ build", Language::Cpp, &[])?;
        if is_working && let Some(framework) = &self.host.framework {
            let subject = format!("{} build", FRAMEWORK.name);
            match framework.objection_to(compiler.kind(), &self.env) {
                Some(objection) => {
                    let (problem, fix) = objection.split_once("; ").unwrap_or((&objection, ""));
                    self.add(subject, Status::Problem, problem).fix = Some(fix.into());
                }
                None => drop(self.try_build(subject, Language::Cpp, &[Dependency::Framework])?),
            }
        }
        Ok(())
    }

    fn compiler(&mut self, subject: &'static str, language: Language) -> Option<Compiler> {
        let (chosen, others) =
            with_search(language, &Spec::default(), &self.host, &self.env, |search| {
                (search.run(), search.candidates().collect::<Vec<_>>())
            });
        let identify = |found: ferrule_toolchain::compilers::Candidate| {
            let origin = found.origin.clone();
            Compiler::new(found, Role::Host, &self.env, &self.store)
                .map(|compiler| (compiler, origin))
        };
        let (compiler, origin) = match chosen.and_then(identify) {
            Ok(found) => found,
            Err(error) => {
                self.add_error(subject, Status::Problem, &error.into());
                return None;
            }
        };
        let real = |words: &[std::ffi::OsString]| os::canonical(words[0].as_ref()).ok();
        let command = argv::quote(compiler.words());
        let reason = if origin.starts_with('C') {
            format!("{origin} is set")
        } else {
            format!("`{command}` comes first")
        };
        let others = others.iter().filter(|other| real(&other.words) != real(compiler.words()));
        let passed_over = others
            .map(|other| format!("`{}`, since {reason}", argv::quote(&other.words)))
            .collect();
        let is_tracked = compiler.features().is_tracked;
        let check = self.add(
            subject,
            Status::Ok,
            format!("`{command}`, from {origin}, is {}", compiler.kind()),
        );
        check.passed_over = passed_over;
        if !is_tracked {
            check.status = Status::Note;
            check.fix = Some("its results cannot be cached: set CC and CXX to gcc or clang".into());
        }
        Some(compiler)
    }
}
