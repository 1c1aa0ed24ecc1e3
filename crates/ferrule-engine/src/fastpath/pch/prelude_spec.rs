//! What a prelude is made from, how it is made, and how it is found in the cache.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use ferrule_cache::{Checker, Hit, Index, Key, Moment, Store};
use ferrule_sys::schedule;
use ferrule_toolchain::{
    Compilation, Language, Mode, Part, PartRecipe, PassFiles, Precompiled, Prelude, prelude_source,
};
use serde::{Deserialize, Serialize};

use crate::context::build_context::BuildContext;
use crate::error::{self, Error};
use crate::fastpath::pch::pch_spec::PchSpec;
use crate::framework::FRAMEWORK;
use crate::plan::tool::Tool;
use crate::report::data::Skip;
use crate::request::host::Framework;

/// Goes into each part's key. Change it whenever the same headers would give different parts.
const FORMAT: &str = "1";
/// How long after a failure no build orders the same prelude again.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(24 * 60 * 60);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct PreludeSpec {
    pub header: String,
    /// The prelude's source and command for each pass, and the parts that the pass needs.
    passes: Vec<(PchSpec, Vec<Part>)>,
    is_cuda: bool,
    /// The folder of the framework's headers.
    library: OsString,
    /// Covers the keys of all parts. Whoever makes them holds its lock.
    pub key: Key,
}

impl PreludeSpec {
    pub fn new(
        header: &str,
        language: Language,
        tool: &Tool,
        framework: &Framework,
        workdir: &Path,
        context: &BuildContext,
    ) -> Result<Self, Skip> {
        let _span = context.tools.env.span("find the passes");
        let is_cuda = language == Language::Cuda;
        let text = prelude_source(header, is_cuda);
        let new = || -> Result<_, Error> {
            let source = context
                .store
                .add_text(if is_cuda { "prelude.cu" } else { "prelude.cpp" }, text.as_bytes())?;
            let (flags, env) = (tool.flags_without_name().cloned().collect(), context.tools.env);
            let compilation = Compilation::new(
                &tool.compiler,
                language,
                flags,
                &context.store.path(&source),
                workdir,
                env,
            );
            let passes =
                match compilation.passes(&context.tools, context.workspace.scratch()?.path())? {
                    Ok(passes) => passes,
                    Err(refusal) => return Ok(Err(refusal)),
                };
            let passes = Vec::from_iter(passes.into_iter().map(|pass| {
                (
                    PchSpec::new(header, &pass.compiler, &pass.flags, workdir)
                        .with_text(text.clone().into()),
                    pass.parts.to_vec(),
                )
            }));
            let keys = passes.iter().map(|(spec, _)| Ok(spec.compilation(context)?.1.digest()));
            let key = Key::builder("prelude")
                .digests("pass", keys.collect::<Result<Vec<_>, Error>>()?)
                .finish();
            Ok(Ok(Self {
                header: header.into(),
                passes,
                is_cuda,
                library: framework.include_folder().into(),
                key,
            }))
        };
        new().unwrap_or_else(|error| Err(error.to_string())).map_err(Skip::because)
    }

    /// The prelude, if all its parts are in the cache and up to date.
    pub fn look_up(&self, context: &BuildContext, installed: &[PathBuf]) -> Option<Prelude> {
        let _span = context.tools.env.span("look up the prelude");
        let (checked_from, mut headers) = (Moment::mark(), Vec::new());
        let (mut passes, mut header, mut support) = (Vec::new(), None, None);
        let mut checker = Checker::with_snapshots(context.store, installed);
        for (spec, parts) in &self.passes {
            let (compilation, key) = spec.compilation(context).ok()?;
            let look_up = |part: &Part| {
                let hit = checker.look_up(
                    Index::Precompiled,
                    part_key(key, *part),
                    &[compilation.roots()],
                );
                hit.and_then(|hit| context.hold(hit)).ok()
            };
            let hits: Vec<Hit> = parts.iter().map(look_up).collect::<Option<_>>()?;
            let path = |part| Some(hits[parts.iter().position(|it| *it == part)?].path.clone());
            headers.extend(
                context
                    .store
                    .files_read(hits.first()?.manifest.inputs.first()?, compilation.roots())?,
            );
            header = header.or(path(Part::Header).zip(Some(compilation.source())));
            support = support.or(path(Part::Support));
            let files = path(Part::Header).or(path(Part::Macros)).zip(path(Part::Text));
            passes.extend(files.map(|(macros, text)| PassFiles { macros, text }));
        }
        let (file, prelude) = header?;
        Some(Prelude {
            header: Precompiled { file, headers, prelude, checked_from },
            support: support?,
            passes,
            installed: installed.into(),
        })
    }

    /// Makes the missing parts, and gives the paths of all. Call this while holding the lock for `key`.
    pub fn make(&self, context: &BuildContext, is_background: bool) -> Result<Vec<PathBuf>, Error> {
        let mut parts = Vec::from_iter(
            self.passes
                .iter()
                .flat_map(|(spec, parts)| parts.iter().map(move |part| (spec, *part))),
        );
        parts.sort_by_key(|(_, part)| *part);
        let library = Path::new(&self.library);
        context.budget.allow(context.budget.jobs);
        let made = schedule::run_all(&parts, context.budget.jobs, |&(spec, part)| {
            let (compilation, key) = spec.compilation(context)?;
            let inlined = FRAMEWORK.inlined_headers.iter().filter(|_| compilation.is_optimised());
            let inlined = &Vec::from_iter(inlined.map(|it| library.join(it)));
            let recipe = PartRecipe { part, is_cuda: self.is_cuda, library, inlined };
            spec.make(
                context,
                &compilation,
                (part_key(key, part), Mode::MakingPart(&recipe)),
                is_background,
            )
        });
        let made = error::all_or_first_error(made);
        match &made {
            Err(Error::Interrupted) => {}
            made => {
                let failure =
                    made.as_ref().err().map(|error| (SystemTime::now(), error.to_string()));
                context.store.set_note(self.failure_key(), &failure);
            }
        }
        made
    }

    /// Notes a miss, and says whether the prelude should now be made. The cache's first prelude for
    /// a language is made at its first miss. Any other waits for a second miss, since some callers
    /// have new flags in every build.
    pub fn is_due(&self, store: &Store) -> bool {
        let first =
            Key::builder("first prelude").texts("cuda", self.is_cuda.then_some("")).finish();
        let is_first = store.note::<Key>(first).is_none_or(|key| key == self.key);
        if is_first {
            store.set_note(first, &self.key);
        }
        self.last_failure(store).is_none() && (is_first || store.toggle_note(self.key))
    }

    /// Why the last try at making it failed, if that was recent.
    pub fn last_failure(&self, store: &Store) -> Option<String> {
        let (time, error) = store.note::<Option<(SystemTime, String)>>(self.failure_key())??;
        time.elapsed().is_ok_and(|age| age < PAUSE_AFTER_FAILURE).then_some(error)
    }

    fn failure_key(&self) -> Key {
        Key::builder("prelude failed").digest("prelude", self.key.digest()).finish()
    }
}

fn part_key(pass: Key, part: Part) -> Key {
    Key::builder("prelude part")
        .text("format", FORMAT)
        .digest("pass", pass.digest())
        .text("part", part.file_name())
        .finish()
}
