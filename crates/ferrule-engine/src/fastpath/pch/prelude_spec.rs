//! What a prelude is made from, how it is made, and how it is found in the cache.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use ferrule_cache::{Checker, Hit, Index, Key, Moment, Store};
use ferrule_prelude::cut::macros::name_index::NameIndex;
use ferrule_sys::schedule;
use ferrule_toolchain::{
    Compilation, Language, Mode, Overlay, Part, PartRecipe, Pass, PassFiles, Precompiled, Prelude,
    Setting, Support, order_source, prelude_source, settings,
};
use serde::{Deserialize, Serialize};

use crate::context::build_context::BuildContext;
use crate::error::{self, Error};
use crate::fastpath::pch::pch_spec::{self, PchSpec};
use crate::fastpath::pch::shared_flags::{self, Known};
use crate::framework::Tier;
use crate::framework::header_library::HeaderLibrary;
use crate::plan::recipe::SYSTEM_FOLDERS;
use crate::plan::revision::Revision;
use crate::plan::tool::Tool;
use crate::report::data::Skip;

/// How long after a failure no build orders the same header again.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(24 * 60 * 60);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct PreludeSpec {
    pub header: String,
    /// The prelude's source and command for each pass, and the parts that the pass needs.
    pub passes: Vec<(PchSpec, Vec<Part>)>,
    is_cuda: bool,
    /// Whether sources share the stub of a kernel template. Only the precompiled header depends on it.
    shares_stubs: bool,
    /// The folder that holds the library's headers.
    folder: OsString,
    /// Covers the keys of all parts. Whoever makes them holds its lock.
    pub key: Key,
}

/// The compiles that a prelude is to serve.
#[derive(Clone, Copy)]
pub(crate) struct Users<'a> {
    pub language: Language,
    pub tool: &'a Tool,
    pub workdir: &'a Path,
    pub is_for_wheel: bool,
    pub python_folders: &'a [PathBuf],
    /// The folders of headers that only a package manager changes.
    pub installed: &'a [PathBuf],
}

impl Users<'_> {
    /// The include folders that the flags name.
    pub fn folders(&self) -> Vec<PathBuf> {
        let folder = |(setting, _)| match setting {
            Setting::Folder { path, .. } => Some(self.workdir.join(path).components().collect()),
            _ => None,
        };
        settings(&self.tool.flags).filter_map(folder).collect()
    }

    /// The folder that holds the library's headers.
    fn folder_of(&self, library: &HeaderLibrary) -> PathBuf {
        let mut all = self.folders().into_iter().chain(SYSTEM_FOLDERS.iter().map(PathBuf::from));
        all.find(|it| it.join(library.main_header()).is_file()).unwrap_or_default()
    }

    fn passes(
        &self,
        text: &str,
        context: &BuildContext,
    ) -> Result<Result<Vec<Pass>, String>, Error> {
        let name = if self.language == Language::Cuda { "prelude.cu" } else { "prelude.cpp" };
        let source = context.store.path(&context.store.add_text(name, text.as_bytes())?);
        let (flags, env) = (self.tool.flags_without_name().cloned().collect(), context.tools.env);
        let compilation =
            Compilation::new(&self.tool.compiler, self.language, flags, &source, self.workdir, env);
        if compilation.has_flag_before_source() {
            return Ok(Err(pch_spec::flag_before_source().reason));
        }
        Ok(compilation.passes(&context.tools, context.workspace.scratch()?.path())?)
    }
}

impl PreludeSpec {
    /// The prelude of a heavy header, under those of its users' flags that can change it. With
    /// `needs_names`, this also gives the header's names in each pass.
    pub fn new(
        header: &str,
        users: Users,
        needs_names: bool,
        context: &BuildContext,
    ) -> Result<(Self, Vec<NameIndex>), Skip> {
        let _span = context.tools.env.span("find the passes");
        let library = HeaderLibrary::of(header).ok_or(Skip::because("the header is not known"))?;
        let (is_cuda, folder) = (users.language == Language::Cuda, users.folder_of(library));
        let text = prelude_source(header, is_cuda);
        let as_skip = |error: Error| Skip::because(headline(&error));
        let passes = users.passes(&text, context).map_err(as_skip)?.map_err(Skip::because)?;

        let shares_stubs = passes.iter().any(|it| it.shares_stubs);
        let is_usual_folder = |path: &Path| {
            let toolkit = users.installed.iter().filter(|_| is_cuda);
            toolkit.chain(users.python_folders).chain([&folder]).any(|it| path.starts_with(it))
        };
        let reduce = |pass: &Pass| {
            let spec = |flags: &[OsString]| {
                let spec = PchSpec::new(header, &pass.compiler, flags, users.workdir);
                spec.with_text(text.clone().into()).for_wheel(users.is_for_wheel)
            };
            let reduce = |is_needed_folder: &dyn Fn(&Path) -> bool| {
                let known = Known {
                    macros: library.usual_macros,
                    is_needed_folder,
                    workdir: users.workdir,
                };
                let index = |flags: &[OsString]| {
                    quick_part(&spec(flags), (Part::Names, &[]), users.installed, context)
                        .map(NameIndex)
                };
                shared_flags::reduce(&pass.flags, &known, needs_names, index)
            };
            // The header may not preprocess without one of the project's folders.
            let (flags, names) = reduce(&is_usual_folder).or_else(|_| reduce(&|_| true))?;
            let spec = spec(&flags);
            Ok((spec.compilation(context)?.1.digest(), (spec, pass.parts.to_vec()), names))
        };
        let reduced = error::all_or_first_error(passes.iter().map(reduce).collect());
        let (keys, passes, names): (Vec<_>, _, Vec<_>) =
            reduced.map_err(as_skip)?.into_iter().collect();
        let key = Key::builder("prelude")
            .text("revision", Revision::Cut.text())
            .digests("pass", keys)
            .texts("stubs", shares_stubs.then_some("shared"))
            .finish();
        let this = Self {
            header: header.into(),
            passes,
            is_cuda,
            shares_stubs,
            folder: folder.into(),
            key,
        };
        Ok((this, names.into_iter().flatten().collect()))
    }

    /// An ordinary precompiled header, for a compiler or flags that take no cut.
    pub fn uncut(
        header: &str,
        users: Users,
        overlay: Option<&Overlay>,
        context: &BuildContext,
    ) -> Result<Self, Error> {
        let flags = Vec::from_iter(users.tool.flags_without_name().cloned());
        let spec = PchSpec::new(header, &users.tool.compiler, &flags, users.workdir);
        let spec = spec.for_wheel(users.is_for_wheel).under(overlay);
        Ok(Self {
            header: header.into(),
            key: spec.compilation(context)?.1,
            passes: vec![(spec, vec![Part::Whole])],
            is_cuda: false,
            shares_stubs: false,
            folder: HeaderLibrary::of(header)
                .map(|it| users.folder_of(it))
                .unwrap_or_default()
                .into(),
        })
    }

    pub fn is_cut(&self) -> bool {
        self.passes.iter().all(|(_, parts)| parts != &[Part::Whole])
    }

    /// Whether the header may be read before the `earlier` ones, which the source includes first.
    pub fn check_order(
        &self,
        earlier: &[&Path],
        users: Users,
        context: &BuildContext,
    ) -> Result<(), Skip> {
        let _span = context.tools.env.span("check the order");
        let folders =
            [&users.folders()[..], users.installed, &[self.folder.clone().into()]].concat();
        // The system's folders hold the standard headers, but may hold the library too.
        let is_systems = |it: &PathBuf| SYSTEM_FOLDERS.iter().any(|system| it == Path::new(system));
        let own = HeaderLibrary::of(&self.header).into_iter().flat_map(|it| it.header_prefixes);
        let own = own.map(|it| Path::new(&self.folder).join(it));
        let folders = Vec::from_iter(folders.into_iter().filter(|it| !is_systems(it)).chain(own));
        let text = order_source(earlier, &self.header, self.is_cuda);
        let passes = Vec::from_iter(self.passes.iter().filter(|_| !earlier.is_empty()));
        let found = schedule::run_all(&passes, context.budget.jobs, |(spec, _)| {
            let spec = spec.clone().with_text(text.clone().into());
            quick_part(&spec, (Part::Order, &folders), users.installed, context)
        });
        let found = error::all_or_first_error(found).map_err(|it| Skip::because(headline(&it)))?;
        found.iter().find(|it| !it.is_empty()).map_or(Ok(()), |file| {
            let (file, header) = (String::from_utf8_lossy(file), &self.header);
            let reason = format!(
                "`{file}` changes if <{header}> is read before the headers that come first"
            );
            Err(Skip::because(reason).advise(format!("include <{header}> first")))
        })
    }

    /// The prelude, if all its parts are in the cache and up to date, and it suits a source of `tier`.
    /// `checked_from` is a moment from before anything was read to choose it.
    pub fn look_up(
        &self,
        context: &BuildContext,
        installed: &[PathBuf],
        (tier, checked_from): (Tier, Moment),
    ) -> Option<Prelude> {
        let tiers = Tier::ALL.into_iter().rev().take_while(|it| *it >= tier);
        let mut omissions = Vec::from_iter(tiers.map(|it| self.omitted_for(it)));
        omissions.dedup();
        omissions
            .into_iter()
            .find_map(|it| self.look_up_parts(Some(it), context, installed, checked_from))
    }

    /// Whether the cache has this prelude for nvcc's other kind of stubs. Only the precompiled header
    /// is then missing, which takes less time to make than a plain compile.
    pub fn has_twin(
        &self,
        context: &BuildContext,
        installed: &[PathBuf],
        need: (Tier, Moment),
    ) -> bool {
        let twin = Self { shares_stubs: !self.shares_stubs, ..self.clone() };
        self.is_cuda && twin.look_up(context, installed, need).is_some()
    }

    /// The prelude without its support object, which takes twice as long to make as the rest.
    pub fn look_up_header(
        &self,
        context: &BuildContext,
        installed: &[PathBuf],
        checked_from: Moment,
    ) -> Option<Prelude> {
        self.look_up_parts(None, context, installed, checked_from)
    }

    fn omitted_for(&self, tier: Tier) -> &'static [&'static str] {
        HeaderLibrary::of(&self.header).map_or(&[], |it| (it.unused_namespaces)(tier))
    }

    /// `omitted` names the support object by what it leaves out. With `None`, none is sought.
    fn look_up_parts(
        &self,
        omitted: Option<&'static [&'static str]>,
        context: &BuildContext,
        installed: &[PathBuf],
        checked_from: Moment,
    ) -> Option<Prelude> {
        let _span = context.tools.env.span("look up the prelude");
        let (mut headers, mut passes, mut header, mut support) =
            (Vec::new(), Vec::new(), None, None);
        let mut checker = Checker::with_snapshots(context.store, installed);
        for (spec, parts) in &self.passes {
            let (compilation, key) = spec.compilation(context).ok()?;
            let mut parts = parts.clone();
            parts.retain(|it| *it != Part::Support || omitted.is_some());
            let look_up = |part: &Part| {
                let hit = checker.look_up(
                    Index::Precompiled,
                    part_key(key, *part, omitted.unwrap_or_default(), self.shares_stubs),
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
            let index = parts.iter().position(|it| matches!(it, Part::Header | Part::Whole));
            header = header
                .or(index.map(|it| (hits[it].manifest.artifact.clone(), compilation.source())));
            support = support.or(path(Part::Support));
            let files = path(Part::Header).or(path(Part::Macros)).zip(path(Part::Text));
            passes.extend(files.map(|(macros, text)| PassFiles { macros, text }));
        }
        let (artifact, prelude) = header?;
        let file = context.store.path(&artifact);
        Some(Prelude {
            header: Precompiled { file, headers, prelude, checked_from },
            support: support.zip(omitted).map(|(object, omitted)| Support { object, omitted }),
            passes,
            artifact,
            installed: installed.into(),
        })
    }

    /// Makes the missing parts for sources of `tier`, and gives the paths of all. Call this while
    /// holding the lock for `key`.
    pub fn make(
        &self,
        context: &BuildContext,
        tier: Tier,
        is_background: bool,
    ) -> Result<Vec<PathBuf>, Error> {
        let mut parts = Vec::from_iter(
            self.passes
                .iter()
                .flat_map(|(spec, parts)| parts.iter().map(move |part| (spec, *part))),
        );
        parts.sort_by_key(|(_, part)| *part);
        let (library, omitted) = (HeaderLibrary::of(&self.header), self.omitted_for(tier));
        let in_folder = |names: &[&str]| {
            Vec::from_iter(names.iter().map(|it| Path::new(&self.folder).join(it)))
        };
        let cut =
            &in_folder(&library.map_or(Vec::new(), |it| [it.header_prefixes, it.bundled].concat()));
        context.budget.allow(context.budget.jobs);
        let made = schedule::run_all(&parts, context.budget.jobs, |&(spec, part)| {
            let (compilation, key) = spec.compilation(context)?;
            let library = library.filter(|_| compilation.is_optimised());
            let inlined = &in_folder(library.map_or(&[], |it| it.inlined_headers));
            let Self { is_cuda, shares_stubs, .. } = *self;
            let recipe = PartRecipe { part, is_cuda, shares_stubs, cut, inlined, omitted };
            let mode =
                if part == Part::Whole { Mode::Precompile } else { Mode::MakingPart(&recipe) };
            spec.make(
                context,
                &compilation,
                (part_key(key, part, omitted, shares_stubs), mode),
                is_background,
            )
        });
        let made = error::all_or_first_error(made);
        match &made {
            Err(Error::Interrupted) => {}
            made => {
                let failure = made.as_ref().err().map(|error| (SystemTime::now(), headline(error)));
                context.store.set_note(self.failure_key(), &failure);
                context.store.set_note(self.rounds_key(), &0_f32);
            }
        }
        made
    }

    /// Whether this is the first prelude for its language that the cache has been asked for.
    pub fn is_first(&self, store: &Store) -> bool {
        let first =
            Key::builder("first prelude").texts("cuda", self.is_cuda.then_some("")).finish();
        let is_first = store.note::<Key>(first).is_none_or(|key| key == self.key);
        if is_first {
            store.set_note(first, &self.key);
        }
        is_first
    }

    /// Why the last try at making it failed, if that was recent.
    pub fn last_failure(&self, store: &Store) -> Option<String> {
        let (time, error) = store.note::<Option<(SystemTime, String)>>(self.failure_key())??;
        time.elapsed().is_ok_and(|age| age < PAUSE_AFTER_FAILURE).then_some(error)
    }

    /// How many rounds of parallel compiles have gone without it, in builds that cannot have it made
    /// in the background.
    pub fn rounds_without(&self, store: &Store) -> f32 {
        store.note(self.rounds_key()).unwrap_or_default()
    }

    pub fn add_rounds_without(&self, store: &Store, rounds: f32) {
        store.set_note(self.rounds_key(), &(self.rounds_without(store) + rounds));
    }

    /// Has the library's folder, since a prelude does not serve the next temporary environment.
    fn rounds_key(&self) -> Key {
        Key::builder("rounds without a prelude")
            .digest("prelude", self.key.digest())
            .bytes("folder", self.folder.as_encoded_bytes())
            .finish()
    }

    fn failure_key(&self) -> Key {
        Key::builder("prelude failed").digest("prelude", self.key.digest()).finish()
    }
}

/// The content of a part that takes about as long to make as preprocessing the header does.
fn quick_part(
    spec: &PchSpec,
    (part, cut): (Part, &[PathBuf]),
    installed: &[PathBuf],
    context: &BuildContext,
) -> Result<Vec<u8>, Error> {
    let (compilation, key) = spec.compilation(context)?;
    let key =
        Key::builder("quick part").digest("pass", key.digest()).texts("folders", cut).finish();
    let key = part_key(key, part, &[], false);
    let mut checker = Checker::with_snapshots(context.store, installed);
    let hit = checker.look_up(Index::Precompiled, key, &[compilation.roots()]);
    let path = match hit.and_then(|hit| context.hold(hit)) {
        Ok(hit) => hit.path,
        Err(_) => {
            let _lock = context.lock(key)?;
            let recipe = PartRecipe {
                part,
                is_cuda: false,
                shares_stubs: false,
                cut,
                inlined: &[],
                omitted: &[],
            };
            spec.make(context, &compilation, (key, Mode::MakingPart(&recipe)), false)?
        }
    };
    Ok(fs_err::read(path)?)
}

fn headline(error: &Error) -> String {
    match error {
        Error::Failed(failure) => failure.diagnostic.headline().into(),
        error => error.to_string().lines().next().unwrap_or_default().into(),
    }
}

fn part_key(pass: Key, part: Part, omitted: &[&str], shares_stubs: bool) -> Key {
    Key::builder("prelude part")
        .text("revision", Revision::Cut.text())
        .digest("pass", pass.digest())
        .text("part", part.file_name())
        .texts("without", omitted.iter().filter(|_| part == Part::Support))
        .texts("stubs", (shares_stubs && part == Part::Header).then_some("shared"))
        .finish()
}
