//! Compiles a source that has no prelude, with its headers cut down to what it reaches.
//!
//! The source is preprocessed, `cut/library/in_place/` edits the result, and the compiler goes on from
//! there. For CUDA that is done in each chain of nvcc's steps. As in the split, `cudafe++` gets less header text
//! than gcc, which has its own copy. If the two cannot differ, both get gcc's.
//!
//! The headers' *runs* are their ranges in the text, between which the source's own code stands. A source's
//! *start* is its text up to its last library header. `start.rs` caches what the preprocessor made of that,
//! and a *draft* is a start that is not yet saved.

mod cutter;
mod headers;
mod macro_state;
mod source_text;
pub mod start;
mod stored;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};

use bstr::ByteSlice;
use ferrule_sys::{Error, Outcome, argv, schedule, streaming_io};
use ferrule_toolchain::nvcc_plan::{Chain, has};
use ferrule_toolchain::{
    Compilation, Compiled, CompilerRun, Language, Pipeline, Preprocessing, Stop, depfile,
};

use crate::build::Build;
use crate::compile::header_cut::cutter::Cutter;
use crate::compile::header_cut::headers::KnownHeaders;
use crate::compile::header_cut::start::{Draft, Starts};
use crate::compile::outcome::{Ending, Halt};
use crate::compile::{blame, host_code};
use crate::cut::generated;
use crate::cut::host_headers::Stubs;
use crate::cut::library::in_place::Cut;
use crate::cut::library::in_place::listing::Listing;
use crate::make::support::Support;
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

struct HeaderCut<'a> {
    cutter: Cutter<'a>,
    /// The cut for gcc, once it is made.
    for_compiler: OnceLock<Arc<Cut>>,
    draft: OnceLock<Draft>,
}

/// `installed` are the folders of headers that only a package manager changes.
pub(super) fn run(
    (run, compilation): (&CompilerRun, &Compilation),
    installed: &[PathBuf],
    support: Option<&Support>,
    build: &dyn Build,
) -> Result<(Compiled, Ending, Option<Draft>), Error> {
    let (is_cuda, libraries) = (compilation.language() == Language::Cuda, build.libraries());
    let (search_path, workdir) = (run.search_path()?, run.runner.workdir);
    let headers = &KnownHeaders { libraries, installed, search_path, workdir, is_cuda };
    let key = run.key_for_headers(build.name_macro())?;
    let is_worth_saving = key.is_some();
    let starts = key.filter(|_| {
        run.features().preprocesses_with_header && !compilation.has_flag_before_source()
    });
    let starts = starts.and_then(|key| {
        let key = key.text("revision", build.revision()).texts("installed", installed);
        Starts::of(
            run,
            key.texts("support", support.map(|_| "")),
            compilation.roots(),
            headers,
            build,
        )
    });
    let (scratch, new_starts, cuts) = (run.runner.scratch, Mutex::default(), Mutex::default());
    let cutter =
        Cutter { build, headers, support, starts, scratch, is_worth_saving, new_starts, cuts };
    let this = HeaderCut { cutter, for_compiler: OnceLock::new(), draft: OnceLock::new() };
    let (compiled, ending) = match is_cuda {
        true => Halt::run_steps(run, |it| this.run_nvcc(it)),
        false => this.run_cpp(run).or_else(Halt::end),
    }?;
    let has_object = matches!(ending, Ending::Ordinary)
        && compiled.outcome.status.success()
        && run.product().is_file();
    let Some((lacks_bodies, has_own_headers)) = this
        .for_compiler
        .get()
        .filter(|_| has_object)
        .map(|it| (it.lacks_bodies, it.headers.is_some()))
    else {
        return Ok((compiled, ending, None));
    };
    let supply = support.filter(|_| lacks_bodies).map(|it| it.supply(false));
    let ending = if lacks_bodies || has_own_headers {
        Ending::of_merge(&run.product(), supply)?
    } else {
        ending
    };
    let draft = this.draft.into_inner();
    match ending {
        Ending::Declined(Skip::DeviceFunctionOnHost | Skip::KernelWithoutDeviceCode) => {}
        // The support object lacks something that the source's own bodies have.
        Ending::Declined(_) if lacks_bodies => {
            return self::run((run, compilation), installed, None, build);
        }
        _ => {}
    }
    Ok((compiled, ending, draft))
}

impl HeaderCut<'_> {
    fn run_cpp(&self, run: &CompilerRun) -> Result<(Compiled, Ending), Halt> {
        let [whole, cut, list] =
            ["whole.ii", "cut.ii", "cut.d"].map(|it| run.runner.scratch.join(it));
        let ending = |flags: &[&str], input: &Path, output: &Path| {
            [argv::list(flags), vec![input.into(), "-o".into(), output.into()]].concat()
        };
        let (cutter, source) = (&self.cutter, run.source_as_named());
        let preprocess = |copy: Option<&Path>| {
            let listing = ending(&["-E", LIST_MACROS], copy.unwrap_or(&source), &whole);
            let outcome = run.with_ending(&[depfile::flags(&list), listing].concat())?;
            if !outcome.status.success() {
                return Err(blame_preprocessor(outcome));
            }
            let read = depfile::parse(&fs_err::read(&list)?).ok_or(Stop::NotUnderstood)?;
            Ok((streaming_io::read(&whole)?, Preprocessing { printed: outcome.output, read }))
        };
        let (text, Preprocessing { printed, read }) =
            cutter.pass(0, preprocess, |it| cutter.for_compiler(it, cutter.support))?;
        fs_err::write(&cut, &self.for_compiler.get_or_init(|| text).text)?;
        let flags = [run.flags_for_one_step(), &["-c", "-x", "c++-cpp-output"]].concat();
        let mut outcome =
            self.while_drafting(1, || run.with_ending(&ending(&flags, &cut, &run.product())))?;
        let is_users_error =
            blame::is_gccs_verdict(&outcome.output, cutter.headers.installed, |it| {
                cutter.has_lost(it)
            });
        let may_be_false = MACRO_WARNINGS.iter().any(|it| outcome.output.contains_str(it));
        if outcome.status.success() && may_be_false && run.features().warns_of_expanded_macros {
            return Err(Halt::Declined(Skip::Warnings));
        }
        outcome.output.splice(..0, printed);
        Ok((
            Compiled::new(outcome, Some(read)),
            if is_users_error { Ending::UsersError } else { Ending::Ordinary },
        ))
    }

    fn run_nvcc(&self, pipeline: &Pipeline) -> Result<(), Halt> {
        let (chains, cutter) = (&pipeline.plan.chains, &self.cutter);
        if chains.iter().any(Chain::is_strict) {
            return Err(Halt::Declined(Skip::WarningsAreErrors));
        }
        let may_cut_twice = pipeline.host.features().preprocesses_with_header
            && check_splittable(&pipeline.plan).is_ok();
        let made = pipeline.make_fat_binary(|index, chain| {
            let input = chain.input().ok_or(Stop::NotUnderstood)?;
            let preprocess = |copy: Option<&Path>| {
                let command =
                    copy.map_or_else(|| chain.preprocess.clone(), |it| chain.preprocess_only(it));
                let run = pipeline
                    .try_preprocess(&[command, vec![OsString::from(LIST_MACROS)]].concat(), index);
                let run = run.map_err(|stop| match stop {
                    Stop::Failed(outcome) => blame_preprocessor(outcome),
                    stop => stop.into(),
                })?;
                Ok((streaming_io::read(input)?, run))
            };
            let ((text, for_compiler), run) =
                cutter.pass(index, preprocess, |it| self.input_of(chain, it, may_cut_twice))?;
            pipeline.count(run);
            for_compiler.into_iter().for_each(|it| _ = self.for_compiler.set(it));
            fs_err::write(input, text)?;
            Ok(pipeline.rename_source(chain)?)
        });
        made.map_err(|it: Halt| it.blamed(cutter.headers.installed, |name| cutter.has_lost(name)))?;
        Ok(self.while_drafting(chains.len(), || self.compile_host(pipeline, may_cut_twice))?)
    }

    fn compile_host(&self, pipeline: &Pipeline, may_cut_twice: bool) -> Result<(), Stop> {
        let (chains, cut) =
            (&pipeline.plan.chains, self.for_compiler.get().ok_or(Stop::NotUnderstood)?);
        if let Some(runs) = cut.headers.as_ref().filter(|_| may_cut_twice) {
            let stubs =
                if chains.iter().any(Chain::shares_stubs) { Stubs::Shared } else { Stubs::Private };
            let start = cut.text.lines().next().unwrap_or_default();
            match host_code::compile(pipeline, start, |code| {
                generated::with_runs(code, &cut.text, runs, stubs)
            }) {
                // gcc refuses some code that it takes once `cudafe++` has written it anew.
                Err(Stop::Failed(outcome)) if !outcome.was_killed() => {}
                Err(Stop::NotUnderstood) => {}
                result => return result,
            }
            fs_err::write(chains[0].input().ok_or(Stop::NotUnderstood)?, &cut.text)?;
            pipeline.front_end(&chains[0])?;
        }
        streaming_io::change_lines(pipeline.plan.host_source(), generated::with_guarded_stubs)?;
        pipeline.compile_host()
    }

    /// What the chain's front end gets in place of the `listing`, and for the host's chain what gcc gets.
    /// `may_cut_twice` lets gcc have its own copy of the headers, if they allow that.
    fn input_of(
        &self,
        chain: &Chain,
        listing: &Listing,
        may_cut_twice: bool,
    ) -> Result<(Vec<u8>, Option<Arc<Cut>>), Skip> {
        let cutter = &self.cutter;
        if !chain.is_for_host() {
            // Other sources may call relocatable device code, so it loses no more than host code does.
            let cut = match has(&chain.front_end, "--device-c") {
                true => cutter.for_compiler(listing, None),
                false => cutter.for_front_end(listing),
            };
            return Ok((cut?.text.clone(), None));
        }
        let (for_compiler, for_front_end) = schedule::beside(
            || cutter.for_compiler(listing, cutter.support),
            || {
                (may_cut_twice && listing.outline.may_cut_twice)
                    .then(|| cutter.for_front_end(listing))
            },
        );
        let for_compiler = for_compiler?;
        let input = match for_front_end.filter(|_| for_compiler.headers.is_some()).transpose()? {
            Some(cut) => {
                let unusual =
                    || Skip::UnusualSteps("the two cuts of the host's pass differ".into());
                generated::input_with_runs(&cut.text, cut.headers.as_ref().ok_or_else(unusual)?)
            }
            None => for_compiler.text.clone(),
        };
        Ok((input, Some(for_compiler)))
    }

    /// Does the `work`, and meanwhile checks whether the start of these `passes` may be cached.
    fn while_drafting<T>(&self, passes: usize, work: impl FnOnce() -> T) -> T {
        schedule::beside(work, || self.cutter.draft(passes).map(|it| self.draft.set(it))).0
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
