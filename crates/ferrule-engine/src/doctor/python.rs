//! Checks of the interpreter, the cache and the framework.

use bstr::ByteSlice;
use ferrule_cache::{Store, os};
use ferrule_sys::{Env, Platform};

use crate::doctor::checks::{Doctor, Status};
use crate::error::Error;
use crate::framework::FRAMEWORK;
use crate::request::dependency::Dependency;

impl Doctor<'_> {
    pub fn python(&mut self) {
        let tag = &self.host.python_tag;
        let version = format!("{}.{}", &tag[..1], &tag[1..]);
        let detail = format!("{version} in `{}`", self.host.prefix.display());
        let folders = &self.host.include_dirs;
        if let Some(folder) = folders.iter().find(|folder| folder.join("Python.h").exists()) {
            let detail = format!("{detail}, with headers in `{}`", folder.display());
            self.add("Python", Status::Ok, detail);
            return;
        }
        let place = folders.first().map(|folder| folder.display().to_string()).unwrap_or_default();
        let detail = format!("{detail}, but `{place}` has no Python.h");
        let fix = how_to_get_headers(&version, self.host.platform);
        self.add("Python", Status::Problem, detail).fix = Some(fix);
    }

    /// Checks the user's real cache. `env` is the user's environment, and not the one for trial
    /// builds.
    pub fn cache(&mut self, env: &Env) {
        let open = || -> Result<_, Error> {
            env.cache_size_limit()?;
            let store = Store::open(env.cache_dir()?);
            store.workspace()?;
            Ok(store)
        };
        match open() {
            Ok(store) if os::allows_execution(store.root()) => {
                self.add("Cache", Status::Ok, format!("`{}`", store.root().display()));
            }
            Ok(store) => {
                let detail = format!(
                    "`{}` is mounted noexec, so libraries are loaded from copies",
                    store.root().display()
                );
                self.add("Cache", Status::Note, detail).fix =
                    Some("set FERRULE_CACHE_DIR to a folder on another disk".into());
            }
            Err(error) => {
                self.add_error("Cache", Status::Problem, &error);
            }
        }
    }

    pub fn framework(&mut self) -> Result<(), Error> {
        if self.host.package(FRAMEWORK.name).is_empty() {
            return Ok(());
        }
        match self.interpreter.describe(&[Dependency::Framework]) {
            Ok(host) => self.host = host,
            Err(Error::Interrupted) => return Err(Error::Interrupted),
            Err(error) => {
                self.add_error(FRAMEWORK.name, Status::Problem, &error);
            }
        }
        if let Some(framework) = &self.host.framework {
            let made_for = match (&framework.cuda, &framework.hip) {
                (_, Some(hip)) => format!("ROCm {hip}"),
                (Some(cuda), _) => format!("CUDA {cuda}"),
                _ => "the CPU".into(),
            };
            let detail =
                format!("{} for {made_for}, in `{}`", framework.version, framework.root.display());
            self.add(FRAMEWORK.name, Status::Ok, detail);
        }
        Ok(())
    }
}

fn how_to_get_headers(version: &str, platform: Platform) -> String {
    let release = fs_err::read("/etc/os-release").unwrap_or_default();
    let is_like =
        |name: &str| release.lines().any(|line| line.starts_with(b"ID") && line.contains_str(name));
    let command = match platform {
        Platform::Linux if is_like("debian") => format!("apt install python{version}-dev"),
        Platform::Linux if is_like("fedora") || is_like("rhel") => {
            format!("dnf install python{version}-devel")
        }
        Platform::Linux if is_like("suse") => {
            format!("zypper install python{}-devel", version.replace('.', ""))
        }
        Platform::Linux if is_like("alpine") => "apk add python3-dev".into(),
        _ => {
            return "install a Python that comes with its headers, such as python.org's or conda's"
                .into();
        }
    };
    format!("run `{command}`")
}
