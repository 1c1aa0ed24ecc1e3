//! Checks of CUDA and ROCm.

use ferrule_sys::{Platform, argv};
use ferrule_toolchain::compilers::Candidate;
use ferrule_toolchain::cuda::{Toolkit, has_runtime};
use ferrule_toolchain::{Compiler, Language, Role, cuda_driver, gpus, rocm};

use crate::doctor::checks::{Doctor, Status};
use crate::error::Error;
use crate::framework::FRAMEWORK;
use crate::plan::gpu::toolkit::Gpu;
use crate::plan::gpu::{cuda, hip};
use crate::request::dependency::Dependency;
use crate::request::library::Library;

impl Doctor<'_> {
    pub fn cuda(&mut self) -> Result<(), Error> {
        let framework = self.host.framework.as_ref();
        if framework.is_some_and(|framework| framework.cuda.is_none()) {
            self.add(
                "CUDA",
                Status::Note,
                format!("this {} was built without CUDA, so it is not checked", FRAMEWORK.name),
            );
            return Ok(());
        }
        let if_missing = self.status_if_missing(framework.is_some(), ["CUDA_HOME", "CUDA_PATH"]);
        let (found, survey) =
            cuda::with_search(&self.host, &self.env, None, true, |it| (it.run(), it.survey()));
        let home = found.as_ref().ok().map(|toolkit| toolkit.home.clone());
        let others = survey.into_iter().filter(|(other, _)| Some(&other.home) != home.as_ref());
        let passed_over = others.map(|(other, problem)| {
            format!(
                "`{}`, which {}",
                other.home.display(),
                problem.unwrap_or("would do too, but is not preferred".into())
            )
        });
        let passed_over = passed_over.collect();
        match found {
            Ok(toolkit) => {
                let version = toolkit
                    .version
                    .map_or("CUDA".into(), |(major, minor)| format!("CUDA {major}.{minor}"));
                self.add(
                    "CUDA headers",
                    Status::Ok,
                    format!("{version}, in `{}`", toolkit.include.display()),
                )
                .passed_over = passed_over;
                self.toolkit(toolkit)?;
            }
            Err(error) => {
                self.add_error("CUDA", if_missing, &error.into()).passed_over = passed_over;
            }
        }
        self.driver();
        Ok(())
    }

    /// A missing toolkit is a problem only if the framework or a variable calls for it.
    fn status_if_missing(&self, has_framework: bool, variables: [&str; 2]) -> Status {
        let is_expected = has_framework || variables.iter().any(|it| self.env.get(it).is_some());
        if is_expected { Status::Problem } else { Status::Note }
    }

    fn toolkit(&mut self, toolkit: Toolkit) -> Result<(), Error> {
        let how_to_install =
            cuda::with_search(&self.host, &self.env, None, true, |it| it.how_to_install());
        if let Some(warning) = cuda::version_warning(&self.host, &toolkit) {
            self.add("CUDA version", Status::Note, warning).fix = Some(how_to_install.clone());
        }
        match toolkit.library_folders().find(|folder| has_runtime(folder)) {
            Some(folder) => {
                self.add("CUDA runtime", Status::Ok, format!("in `{}`", folder.display()));
            }
            None => {
                let detail = format!("`{}` has no libcudart", toolkit.lib.display());
                self.add("CUDA runtime", Status::Problem, detail).fix = Some(how_to_install);
            }
        }
        let words = Vec::from_iter(toolkit.nvcc.clone().map(Into::into));
        let found = Candidate { words, ..Candidate::default() };
        let nvcc = Compiler::new(found, Role::Nvcc, &self.env, &self.store);
        let checked = nvcc
            .map_err(Error::from)
            .and_then(|nvcc| Ok((cuda::check_nvcc(&nvcc, &toolkit, &self.host, &self.env)?, nvcc)));
        match checked {
            Ok((None, nvcc)) => {
                self.add(
                    "CUDA compiler",
                    Status::Ok,
                    format!("`{}` is {}", nvcc.program().display(), nvcc.kind()),
                );
            }
            Ok((Some(warning), _)) => {
                self.add("CUDA compiler", Status::Note, warning);
            }
            Err(error) => {
                self.add_error("CUDA compiler", Status::Problem, &error);
                return Ok(());
            }
        }
        self.library("cuDNN", Gpu::Cuda(toolkit))?;
        let deps = Vec::from_iter(self.host.framework.as_ref().map(|_| Dependency::Framework));
        self.try_build("CUDA build", Language::Cuda, &deps).map(drop)
    }

    fn library(&mut self, name: &'static str, gpu: Gpu) -> Result<(), Error> {
        let library = Library::parse(name)?.unwrap_or_default();
        match library.locate(&self.host, &self.env, Some(&gpu)) {
            Ok(found) => self.add(
                name,
                Status::Ok,
                found.map(|it| format!("in `{}`", it.home.display())).unwrap_or_default(),
            ),
            Err(error) => self.add_error(name, Status::Note, &error),
        };
        Ok(())
    }

    fn driver(&mut self) {
        if self.host.platform != Platform::Linux {
            return;
        }
        let Some(found) = cuda_driver::find(&self.env) else {
            if let Err(error) = cuda_driver::folders(&self.env) {
                self.add_error("CUDA driver", Status::Note, &error.into());
            }
            return;
        };
        let folder = found.folder.display();
        if found.is_stub() {
            let detail =
                format!("the one in `{folder}` is the toolkit's stub, which runs no kernel");
            self.add("CUDA driver", Status::Note, detail).fix =
                Some("take that folder out of LD_LIBRARY_PATH".into());
            return;
        }
        let gpus: Vec<_> = gpus::visible(&self.env)
            .iter()
            .map(|(major, minor)| format!("{major}.{minor}"))
            .collect();
        let gpus = if gpus.is_empty() {
            "no GPU visible".into()
        } else {
            format!("GPUs of capability {}", gpus.join(", "))
        };
        self.add("CUDA driver", Status::Ok, format!("in `{folder}`, with {gpus}"));
    }

    pub fn rocm(&mut self) -> Result<(), Error> {
        let has_framework = self.host.has_rocm_framework();
        let if_missing = self.status_if_missing(has_framework, ["ROCM_HOME", "ROCM_PATH"]);
        let found = hip::find(&self.host, &self.env, None)
            .and_then(|it| Ok((it.compiler(&self.env)?.0, it)));
        let (compiler, found) = match found {
            Ok(found) => found,
            Err(error) => {
                self.add_error("ROCm", if_missing, &error);
                return Ok(());
            }
        };
        let gpus = Vec::from_iter(rocm::visible_gpus(&self.env));
        let detail = format!(
            "HIP {} in `{}`, compiled by `{}`, with {}",
            found.version.as_deref().unwrap_or("of no known version"),
            found.home.display(),
            argv::quote(&compiler.words),
            if gpus.is_empty() { "no GPU visible".into() } else { gpus.join(", ") }
        );
        self.add("ROCm", Status::Ok, detail);
        self.library("MIOpen", Gpu::Rocm(found))?;
        let deps = Vec::from_iter(has_framework.then_some(Dependency::Framework));
        self.try_build("HIP build", Language::Hip, &deps).map(drop)
    }
}
