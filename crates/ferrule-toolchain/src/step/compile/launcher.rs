//! distcc and sccache, which compile on other machines. Both preprocess locally, so inputs are
//! tracked as usual.

use std::ffi::{OsStr, OsString};
use std::path::Path;

use bstr::ByteSlice;
use ferrule_sys::{Env, Error, argv};
use object::{Object, ObjectSection};

use crate::args::flags;
use crate::discover::compilers;
use crate::language::Language;
use crate::probe::search_path;
use crate::step::compile::compilation::Compilation;
use crate::step::toolbox::Toolbox;

pub const LAUNCHER: &str = "FERRULE_LAUNCHER";
/// Variables to hide from a compile, because sccache sends a compile's variables to its worker.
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
    /// `name` is the value of [`LAUNCHER`].
    pub fn named(name: &OsStr, env: &Env) -> Result<Self, Error> {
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
        let program = compilers::locate(env, name).ok_or_else(|| {
            Error::setup(
                format!("{LAUNCHER} names `{}`, which was not found", name.display()),
                format!("install it, or unset {LAUNCHER}"),
            )
        })?;
        Ok(Self { engine, program: program.into() })
    }

    /// How many compiles the launcher's workers take at once. The inner error says that it has
    /// none.
    pub fn capacity(
        &self,
        toolbox: &Toolbox,
        scratch: &Path,
    ) -> Result<Result<usize, String>, Error> {
        let question = if self.engine == Engine::Distcc { "-j" } else { "--dist-status" };
        let mut variables = self.variables(toolbox.env);
        // Leave the secrets set: this starts sccache's server, which may need them for its storage.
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
                compiler.is_bare()
                    && matches!(compilation.input_language(), "c" | "c++")
                    && compiler.features().can_be_distributed
            }
            Language::Cuda => self.engine == Engine::Sccache && compiler.is_bare(),
            Language::Hip => false,
        };
        // A compile with files of options stays local, since a worker would not have them.
        is_known
            && compiler.indirect.files.is_empty()
            && !flags::needs_this_machine(&compilation.literal_flags())
    }

    pub(crate) fn variables(&self, env: &Env) -> Vec<(&'static str, OsString)> {
        let (own, names): (&[_], &[_]) = match self.engine {
            // Turn off distcc's local fallback, since a local compile must wait for one of
            // Ferrule's jobs. Turn off its include server too.
            Engine::Distcc => (&[("DISTCC_FALLBACK", "0"), ("INCLUDE_SERVER_PORT", "")], &[]),
            // Bypass sccache's own cache, whose hits could be stale. Give it a lasting temporary
            // folder, since its server outlives the scratch folder.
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

    /// Why `object` must not be used, if another compiler made it. A distcc worker runs its own
    /// compiler, which names itself in the object. sccache sends the local compiler along.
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
        let files =
            vec![search_path::empty_file(scratch)?.into(), "-o".into(), sample.clone().into()];
        let command = [compilation.compiler().words(), &argv::list(&["-c", "-x", "c"]), &files];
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
