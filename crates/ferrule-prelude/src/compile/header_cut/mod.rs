//! Compiles a source that has no prelude, with its headers cut down to what it reaches.
//!
//! The source is preprocessed, `cut/library/in_place/` edits the result, and the compiler goes on from
//! there. For CUDA that is done in each chain of nvcc's steps. As in the split, `cudafe++` gets a smaller cut
//! than gcc, which has its own copy of the headers. Where that cannot be, it gets gcc's.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use bstr::ByteSlice;
use ferrule_cxx::lexer::words;
use ferrule_cxx::unit::unpaired;
use ferrule_sys::{Error, Outcome, argv, streaming_io};
use ferrule_toolchain::nvcc_plan::{Chain, has};
use ferrule_toolchain::{Compiled, CompilerRun, Pipeline, Stop, depfile};

use crate::compile::outcome::{Ending, Halt};
use crate::compile::{blame, host_code};
use crate::cut::generated;
use crate::cut::host_headers::Stubs;
use crate::cut::library::in_place::origins::Headers;
use crate::cut::library::in_place::{self, Cut};
use crate::header_library::HeaderLibrary;
use crate::make::support::Support;
use crate::recipe::opening::is_independent;
use crate::recipe::requirements::check_splittable;
use crate::skip::Skip;

/// Makes the preprocessor show each macro where it is defined.
const LIST_MACROS: &str = "-dD";

/// The starts of the warnings that clang withholds from a macro's text.
const MACRO_WARNINGS: &[&str] = &[
    "[-Wparentheses",
    "[-Wself-",
    "[-Wunused-",
    "[-Wtautological-",
    "[-Wconstant-logical",
    "[-Wunreachable-",
    "[-Wnull-",
    "[-Wpointer-bool",
    "[-Wempty-body",
    "[-Wstring-",
    "[-Wlogical-op",
    "[-Wbitwise-",
];

/// What the cut knows of a compile's headers.
struct HeaderCut<'a> {
    libraries: &'a [&'a HeaderLibrary],
    installed: &'a [PathBuf],
    search_path: Vec<PathBuf>,
    workdir: &'a Path,
    is_cuda: bool,
    support: Option<&'a Support>,
    /// The cut for gcc, once it is made.
    for_compiler: OnceLock<Cut>,
}

pub(super) fn run(
    run: &CompilerRun,
    is_cuda: bool,
    (libraries, installed): (&[&HeaderLibrary], &[PathBuf]),
    support: Option<&Support>,
) -> Result<(Compiled, Ending), Error> {
    let (search_path, workdir) = (run.search_path()?, run.runner.workdir);
    let for_compiler = OnceLock::new();
    let this =
        HeaderCut { libraries, installed, search_path, workdir, is_cuda, support, for_compiler };
    let (compiled, ending) =
        if is_cuda { Halt::run_steps(run, |it| this.run_nvcc(it)) } else { this.run_cpp(run) }?;
    let has_object = matches!(ending, Ending::Ordinary)
        && compiled.outcome.status.success()
        && run.product().is_file();
    let Some(cut) = this.for_compiler.get().filter(|_| has_object) else {
        return Ok((compiled, ending));
    };
    let support = support.filter(|_| cut.lacks_bodies).map(|it| it.supply(false));
    let needs_merge = support.is_some() || cut.headers.is_some();
    Ok((compiled, if needs_merge { Ending::of_merge(&run.product(), support)? } else { ending }))
}

impl HeaderCut<'_> {
    fn run_cpp(&self, run: &CompilerRun) -> Result<(Compiled, Ending), Error> {
        let [whole, cut, list] =
            ["whole.ii", "cut.ii", "cut.d"].map(|it| run.runner.scratch.join(it));
        let ending = |flags: &[&str], input: &Path, output: &Path| {
            [argv::list(flags), vec![input.into(), "-o".into(), output.into()]].concat()
        };
        let listing =
            [depfile::flags(&list), ending(&["-E", LIST_MACROS], &run.source_as_named(), &whole)];
        let preprocessed = run.with_ending(&listing.concat())?;
        if !preprocessed.status.success() {
            return blame_preprocessor(preprocessed).end();
        }
        match self.cut_for_compiler(&streaming_io::read(&whole)?, false) {
            Ok(it) => fs_err::write(&cut, &it.text)?,
            Err(halt) => return halt.end(),
        }
        let flags = [run.flags_for_one_step(), &["-c", "-x", "c++-cpp-output"]].concat();
        let mut outcome = run.with_ending(&ending(&flags, &cut, &run.product()))?;
        let is_users_error = blame::is_gccs_verdict(&outcome.output, self.installed, |name| {
            has_lost(name, &whole, &cut)
        });
        let may_be_false = MACRO_WARNINGS.iter().any(|it| outcome.output.contains_str(it));
        if outcome.status.success() && may_be_false && run.features().warns_of_expanded_macros {
            return Halt::Declined(Skip::Warnings).end();
        }
        outcome.output.splice(..0, preprocessed.output);
        let compiled = Compiled::new(outcome, depfile::parse(&fs_err::read(list)?));
        Ok((compiled, if is_users_error { Ending::UsersError } else { Ending::Ordinary }))
    }

    fn run_nvcc(&self, pipeline: &Pipeline) -> Result<(), Halt> {
        let chains = &pipeline.plan.chains;
        if chains.iter().any(Chain::is_strict) {
            return Err(Halt::Declined(Skip::WarningsAreErrors));
        }
        let may_part = pipeline.host.features().preprocesses_with_header
            && check_splittable(&pipeline.plan).is_ok();
        let whole_of = |input: &Path| input.with_added_extension("whole");
        let made = pipeline.make_fat_binary(|index, chain| {
            let input = chain.input().ok_or(Stop::NotUnderstood)?;
            let command = [&chain.preprocess[..], &[OsString::from(LIST_MACROS)]].concat();
            pipeline.preprocess(&command, index).map_err(|stop| match stop {
                Stop::Failed(outcome) => blame_preprocessor(outcome),
                stop => stop.into(),
            })?;
            fs_err::rename(input, whole_of(input))?;
            let _span = pipeline.toolbox.env.span("cut");
            fs_err::write(
                input,
                self.input_of(chain, &streaming_io::read(&whole_of(input))?, may_part)?,
            )?;
            Ok(pipeline.rename_source(chain)?)
        });
        let is_cut = |name: &str| {
            chains.iter().filter_map(Chain::input).any(|it| has_lost(name, &whole_of(it), it))
        };
        made.map_err(|it: Halt| it.blamed(self.installed, is_cut))?;
        let Cut { text, headers, .. } = self.for_compiler.get().ok_or(Stop::NotUnderstood)?;
        if let Some(runs) = headers {
            let stubs =
                if chains.iter().any(Chain::shares_stubs) { Stubs::Shared } else { Stubs::Private };
            let start = text.lines().next().unwrap_or_default();
            match host_code::compile(pipeline, start, |code| {
                generated::with_runs(code, text, runs, stubs)
            }) {
                // gcc refuses some code that it takes once `cudafe++` has written it anew.
                Err(Stop::Failed(outcome)) if !outcome.was_killed() => {}
                Err(Stop::NotUnderstood) => {}
                result => return Ok(result?),
            }
            let (index, chain) = chains
                .iter()
                .enumerate()
                .find(|it| it.1.is_for_host())
                .ok_or(Stop::NotUnderstood)?;
            fs_err::write(chain.input().ok_or(Stop::NotUnderstood)?, text)?;
            pipeline.front_end(chain, index)?;
        }
        streaming_io::change_lines(pipeline.plan.host_source(), generated::with_guarded_stubs)?;
        Ok(pipeline.compile_host()?)
    }

    /// What the chain's front end gets in place of the `listing`.
    fn input_of(&self, chain: &Chain, listing: &[u8], may_part: bool) -> Result<Vec<u8>, Halt> {
        let for_front_end = || blamed(in_place::for_front_end(listing, self), listing);
        // Other sources may call relocatable device code, so it loses no more than host code does.
        let is_relocatable = has(&chain.front_end, "--device-c");
        if !chain.is_for_host() {
            return Ok(match is_relocatable {
                true => blamed(in_place::for_compiler(listing, self, None), listing)?.text,
                false => for_front_end()?.text,
            });
        }
        let for_compiler = self.cut_for_compiler(listing, may_part)?;
        if for_compiler.headers.is_none() {
            return Ok(for_compiler.text.clone());
        }
        let Cut { text, headers, .. } = for_front_end()?;
        Ok(generated::input_with_runs(&text, &headers.ok_or(Stop::NotUnderstood)?))
    }

    /// The names under which an installed file may be included.
    fn names_of<'f>(&self, file: &'f Path) -> impl Iterator<Item = &'f Path> {
        let folders = if self.is_installed(file) { &self.search_path[..] } else { &[] };
        folders.iter().filter_map(|it| file.strip_prefix(it).ok())
    }

    /// `may_part` lets gcc have its own copy of the headers, if they allow that.
    fn cut_for_compiler(&self, listing: &[u8], may_part: bool) -> Result<&Cut, Halt> {
        let bodies =
            self.support.map(|it| it.bodies().map(|bodies| (bodies, it.omitted))).transpose()?;
        let support = bodies.as_ref().map(|(bodies, omitted)| (bodies, *omitted));
        let mut cut = blamed(in_place::for_compiler(listing, self, support), listing)?;
        cut.headers.take_if(|_| !may_part);
        Ok(self.for_compiler.get_or_init(|| cut))
    }
}

/// A bracket with no partner is the user's error. Any other obstacle to the cut declines it.
fn blamed(cut: Result<Cut, Skip>, listing: &[u8]) -> Result<Cut, Halt> {
    cut.map_err(|skip| match unpaired::error_in(listing) {
        Some(error) => Halt::UsersError(Outcome::failure(error.into())),
        None => Halt::Declined(skip),
    })
}

impl Headers for HeaderCut<'_> {
    fn is_well_known(&self, file: &Path) -> bool {
        (self.is_librarys(file) || self.names_of(file).any(is_independent))
            && (self.is_cuda || !self.needs_nvcc(file))
    }

    fn needs_nvcc(&self, file: &Path) -> bool {
        self.names_of(file)
            .any(|it| it.extension().is_some_and(|it| it == "cuh") || it.starts_with("thrust"))
    }

    fn is_librarys(&self, file: &Path) -> bool {
        self.names_of(file).any(|name| self.libraries.iter().any(|it| it.has(name)))
    }

    fn is_installed(&self, file: &Path) -> bool {
        self.installed.iter().any(|it| file.starts_with(it))
    }

    fn is_usual_macro(&self, name: &[u8]) -> bool {
        self.libraries.iter().flat_map(|it| it.usual_macros).any(|it| it.as_bytes() == name)
    }

    fn text(&self, file: &Path) -> Vec<u8> {
        fs_err::read(self.workdir.join(file)).unwrap_or_default()
    }
}

/// The preprocessor has read the whole source, so its error stands. Only `#include __FILE__` fails for
/// another reason: a plain compile is given the real path for it.
fn blame_preprocessor(outcome: Outcome) -> Halt {
    match outcome.was_killed() || outcome.output.contains_str("__FILE__") {
        true => Stop::Failed(outcome).into(),
        false => Halt::UsersError(outcome),
    }
}

/// Whether the cut may have removed a declaration of this name.
fn has_lost(name: &str, whole: &Path, cut: &Path) -> bool {
    let count = |file| Some(words::find(&streaming_io::read(file).ok()?, name.as_bytes()).count());
    count(whole) != count(cut)
}
