//! distcc and sccache, which compile on other machines. Both preprocess here, so inputs are tracked as ever.

use std::ffi::OsString;
use std::path::Path;

use bstr::ByteSlice;
use object::{Object, ObjectSection};

use crate::{Compilation, Env, Error, Family, Language, Toolbox, discover, flags, probe, words};

pub const LAUNCHER: &str = "FERRULE_LAUNCHER";
/// sccache sends a compile's variables to its worker.
const SECRETS: &[&str] = &["AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"];

#[derive(Clone, Copy, PartialEq, Eq)]
enum Engine {
    Distcc,
    Sccache,
}

pub struct Launcher {
    engine: Engine,
    pub(crate) program: OsString,
}

impl Launcher {
    /// `None` if the user has named none.
    pub fn from_env(env: &Env) -> Result<Option<Self>, Error> {
        let Some(name) = env.get(LAUNCHER) else { return Ok(None) };
        let engine = match Path::new(name).file_stem().and_then(|it| it.to_str()) {
            Some("distcc") => Engine::Distcc,
            Some("sccache") => Engine::Sccache,
            _ => {
                return Err(Error::Invalid(format!(
                    "{LAUNCHER} is `{}`: it must be distcc or sccache, or the path of one",
                    name.display()
                )));
            }
        };
        let program = discover::locate(env, name).ok_or_else(|| {
            Error::setup(
                format!("{LAUNCHER} names `{}`, which was not found", name.display()),
                format!("install it, or unset {LAUNCHER}"),
            )
        })?;
        Ok(Some(Self { engine, program: program.into() }))
    }

    /// How many compiles its workers take at once, or else what it said instead.
    pub fn capacity(
        &self,
        toolbox: &Toolbox,
        scratch: &Path,
    ) -> Result<Result<usize, String>, Error> {
        let question = if self.engine == Engine::Distcc { "-j" } else { "--dist-status" };
        let mut variables = self.variables(toolbox.env);
        // This starts sccache's server, which may have storage of its own.
        variables.retain(|(name, _)| !SECRETS.contains(name));
        let variables: Vec<_> = variables.iter().map(|(name, value)| (*name, &**value)).collect();
        let runner = toolbox.runner(toolbox.env.cwd(), scratch);
        let output = runner.run_with(&[self.program.clone(), question.into()], &variables)?.output;
        let answer = output.lines().next_back().unwrap_or_default();
        let value = serde_json::from_slice::<serde_json::Value>(answer).unwrap_or_default();
        let count = value.as_u64().or(value["SchedulerStatus"][1]["num_cpus"].as_u64());
        Ok(count.filter(|count| *count > 0).map(|count| count as usize).ok_or_else(|| {
            format!("it has no workers (see `{} {question}`)", self.program.display())
        }))
    }

    pub fn takes(&self, compilation: &Compilation) -> bool {
        let compiler = compilation.compiler();
        let is_known = match compilation.language() {
            Language::C | Language::Cpp => {
                compiler.is_bare_driver()
                    && matches!(compilation.input_language(), "c" | "c++")
                    && matches!(compiler.kind().family, Family::Gcc | Family::Clang)
            }
            Language::Cuda => self.engine == Engine::Sccache && compiler.is_bare_nvcc(),
            Language::Hip => false,
        };
        // A worker would not have the files of options.
        is_known
            && compiler.indirect.files.is_empty()
            && !flags::needs_this_machine(&compilation.literal_flags())
    }

    pub(crate) fn variables(&self, env: &Env) -> Vec<(&'static str, OsString)> {
        let (own, names): (&[_], &[_]) = match self.engine {
            // A compile that falls back must wait its turn here. The include server is never asked.
            Engine::Distcc => (&[("DISTCC_FALLBACK", "0"), ("INCLUDE_SERVER_PORT", "")], &[]),
            // Its own hits could be stale. Its server outlives the scratch folder.
            Engine::Sccache => (
                &[("SCCACHE_RECACHE", "1"), ("SCCACHE_DIRECT", "false")],
                &["TMPDIR", "TMP", "TEMP"],
            ),
        };
        let lasting =
            env.temporary_folders().into_iter().find(|it| it.is_dir()).unwrap_or_default();
        let temporary = names.iter().map(|name| (*name, lasting.clone().into()));
        let secrets = SECRETS.iter().map(|name| (*name, OsString::new()));
        own.iter()
            .map(|(name, value)| (*name, value.into()))
            .chain(temporary)
            .chain(secrets)
            .collect()
    }

    /// sccache sends the compiler along. A worker of distcc runs its own, which signs its objects.
    pub fn objection_to(
        &self,
        object: &Path,
        compilation: &Compilation,
        toolbox: &Toolbox,
        scratch: &Path,
    ) -> Result<Option<String>, Error> {
        if self.engine == Engine::Sccache {
            return Ok(None);
        }
        let sample = scratch.join("sample.o");
        let files = vec![probe::empty_file(scratch)?.into(), "-o".into(), sample.clone().into()];
        let command = [compilation.compiler().words(), &words::list(&["-c", "-x", "c"]), &files];
        toolbox.runner(scratch, scratch).run(&command.concat())?;
        let [theirs, ours] = [object, &sample].map(signature);
        Ok((theirs.is_none() || theirs != ours).then(|| {
            let [theirs, ours] = [theirs, ours].map(|it| it.unwrap_or("unknown".into()));
            format!("a worker's compiler is `{theirs}`, and this machine's is `{ours}`")
        }))
    }
}

fn signature(object: &Path) -> Option<String> {
    let data = object::ReadCache::new(ferrule_cache::open_regular(object).ok()?);
    let text = object::File::parse(&data).ok()?.section_by_name(".comment")?.data().ok()?;
    Some(text.split_str("\0").find(|it| !it.is_empty())?.to_str_lossy().into())
}
