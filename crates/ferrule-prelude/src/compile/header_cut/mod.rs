//! Compiles a source that has no prelude, with its headers cut down to what it reaches.
//!
//! The source is preprocessed, `cut/library/in_place/` edits the result, and the compiler goes on from
//! there. For CUDA that is done in each chain of nvcc's steps. As in the split, `cudafe++` gets less header text
//! than gcc, which has its own copy. If the two cannot differ, both get gcc's.
//!
//! The headers' *runs* are their ranges in the text, between which the source's own code stands. A source's
//! *start* is its text up to the last header that is cut. `start.rs` caches what the preprocessor made of that,
//! and a *draft* is a start that is not yet saved.

mod cutter;
pub mod given;
mod headers;
mod macro_state;
mod precompiled;
mod rest;
mod source_text;
pub mod start;
mod stored;

use std::ffi::OsString;
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, OnceLock};

use bstr::ByteSlice;
use ferrule_cache::Key;
use ferrule_sys::{Error, Outcome, argv, lock, schedule, streaming_io};
use ferrule_toolchain::nvcc_plan::{Chain, has};
use ferrule_toolchain::{
    Compilation, Compiled, CompilerRun, Language, Pipeline, Preprocessing, Stop, depfile,
};

use crate::build::Build;
use crate::compile::header_cut::cutter::{Cutter, Uncut};
use crate::compile::header_cut::given::CutWith;
use crate::compile::header_cut::headers::KnownHeaders;
use crate::compile::header_cut::precompiled::ForCompiler;
use crate::compile::header_cut::start::{Draft, Preprocessed};
use crate::compile::outcome::{CutHeader, CutOutcome, Ending, Halt};
use crate::compile::{blame, host_code};
use crate::cut::generated;
use crate::cut::host_headers::Stubs;
use crate::cut::inline_bodies::DISABLED_MARK;
use crate::cut::library::in_place::listing::Listing;
use crate::make::support::Support;
use crate::part::extent::Extent;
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
    run: &'a CompilerRun<'a>,
    /// What gcc was last given.
    for_compiler: Mutex<Option<ForCompiler>>,
    draft: OnceLock<Draft>,
    /// C++ as preprocessed with no shortcut. It serves again if the compile starts over with other bodies.
    preprocessed: OnceLock<Preprocessed>,
    /// The support object for which the compiler was interrupted.
    new_support: OnceLock<Support>,
}

/// The host's pass of a CUDA source.
struct HostPass {
    listing: Listing,
    /// A head from the cache is prepared for gcc while the front ends run.
    for_compiler: OnceLock<Result<Uncut, Skip>>,
    /// Whether `cudafe++` has got a smaller cut than gcc will.
    is_cut_twice: bool,
}

impl HostPass {
    fn for_compiler(&self, cutter: &Cutter) -> Result<&Uncut, Skip> {
        self.for_compiler
            .get_or_init(|| cutter.for_compiler(&self.listing))
            .as_ref()
            .map_err(Skip::clone)
    }
}

/// What a compile leaves for later ones.
#[derive(Default)]
pub(super) struct Learnt {
    pub start: Option<Draft>,
    pub cut: CutOutcome,
    pub doubted_heads: Vec<Key>,
}

pub(super) fn run(
    (run, compilation): (&CompilerRun, &Compilation),
    with: CutWith,
    build: &dyn Build,
    preprocessed: OnceLock<Preprocessed>,
) -> Result<(Compiled, Ending, Learnt), Error> {
    let (is_cuda, libraries) = (compilation.language() == Language::Cuda, build.libraries());
    let (search_path, workdir) = (run.search_path()?, run.runner.workdir);
    let installed = &[with.installed, &run.folders_of_gccs_headers()?].concat();
    let headers = &KnownHeaders { libraries, installed, search_path, workdir, is_cuda };
    let pipeline = is_cuda.then(|| run.pipeline()).transpose()?;
    let plan = pipeline.iter().flatten().next().map(|it| &it.plan);
    let cutter = Cutter::new((run, compilation, plan), headers, with, build)?;
    let (for_compiler, draft, new_support) = Default::default();
    let this = HeaderCut { cutter, run, for_compiler, draft, preprocessed, new_support };
    let result = match pipeline {
        Some(pipeline) => Halt::run_steps(pipeline, |it| this.run_nvcc(it)),
        None => this.run_cpp().or_else(Halt::end),
    };
    let with = CutWith { new_support: None, ..with };
    if let (Err(Error::Interrupted), Some(support)) = (&result, this.new_support.get()) {
        let disables_rare_bodies = with.disables_rare_bodies && support.extent == Extent::Common;
        let with = CutWith { support: Some(support), disables_rare_bodies, ..with };
        return self::run((run, compilation), with, build, this.preprocessed);
    }
    let (compiled, ending) = result?;
    let is_made = compiled.outcome.status.success() && run.product().is_file();
    let given = lock(&this.for_compiler).take().filter(|_| matches!(ending, Ending::Ordinary));
    let is_disabled =
        with.disables_rare_bodies && compiled.outcome.output.contains_str(DISABLED_MARK);
    let Some(ForCompiler { cut, state, .. }) = given.filter(|_| is_made || is_disabled) else {
        let doubted_heads = std::mem::take(&mut *lock(&this.cutter.doubted_heads));
        return Ok((compiled, ending, Learnt { doubted_heads, ..Learnt::default() }));
    };
    let supply = with.support.filter(|_| cut.lacks_bodies).map(|it| it.supply(false));
    let ending = match is_made {
        true => Ending::of_merge(&run.product(), supply)?,
        false => Ending::Declined(Skip::DisabledBody),
    };
    let slow_steps = this.cutter.slow_steps.load(Relaxed) + u32::from(state == CutHeader::Missing);
    let needs_rare_bodies = matches!(ending, Ending::Declined(Skip::DisabledBody));
    let Some(with) = with_more_bodies(with, &ending, cut.lacks_bodies) else {
        let cut = CutOutcome { header: state, slow_steps, needs_rare_bodies };
        return Ok((
            compiled,
            ending,
            Learnt { start: this.draft.into_inner(), cut, doubted_heads: Vec::new() },
        ));
    };
    let (compiled, ending, mut learnt) =
        self::run((run, compilation), with, build, this.preprocessed)?;
    learnt.cut.slow_steps += slow_steps;
    learnt.cut.needs_rare_bodies |= needs_rare_bodies;
    Ok((compiled, ending, learnt))
}

/// How to compile again, if a missing body may have caused the `ending`.
fn with_more_bodies<'a>(
    with: CutWith<'a>,
    ending: &Ending,
    lacks_bodies: bool,
) -> Option<CutWith<'a>> {
    match ending {
        Ending::Declined(Skip::DeviceFunctionOnHost | Skip::KernelWithoutDeviceCode) => None,
        Ending::Declined(Skip::DisabledBody) if with.disables_rare_bodies => {
            Some(CutWith { disables_rare_bodies: false, ..with })
        }
        // The support object lacks something that the source's own bodies have.
        Ending::Declined(_) if lacks_bodies => Some(CutWith { support: None, ..with }),
        _ => None,
    }
}

impl HeaderCut<'_> {
    fn run_cpp(&self) -> Result<(Compiled, Ending), Halt> {
        let run = self.run;
        let [whole, cut, list] =
            ["whole.ii", "cut.ii", "cut.d"].map(|it| run.runner.scratch.join(it));
        let ending = |flags: &[&str], input: &Path, output: &Path| {
            [argv::list(flags), vec![input.into(), "-o".into(), output.into()]].concat()
        };
        let (cutter, source, yields) =
            (&self.cutter, run.source_as_named(), self.cutter.with.yields);
        let preprocess = |first: &[OsString], rest: Option<&Path>| {
            let kept = (first.is_empty() && rest.is_none()).then_some(&self.preprocessed);
            if let Some(earlier) = kept.and_then(OnceLock::get) {
                return Ok(earlier.clone());
            }
            let listing = ending(&["-E", LIST_MACROS], rest.unwrap_or(&source), &whole);
            let outcome = run.between(first, &[depfile::flags(&list), listing].concat())?;
            if !outcome.status.success() {
                return Err(blame_preprocessor(outcome));
            }
            let read = depfile::parse(&fs_err::read(&list)?).ok_or(Stop::NotUnderstood)?;
            let result: Preprocessed = (
                streaming_io::read(&whole)?.into(),
                Preprocessing { printed: outcome.output, read },
            );
            kept.into_iter().for_each(|it| _ = it.set(result.clone()));
            Ok(result)
        };
        let (pass, Preprocessing { printed, read }) = schedule::yielding_if(yields, || {
            cutter.pass(0, preprocess, |it| cutter.for_compiler(it))
        })?;
        let compile = |given: ForCompiler| {
            let (flags, first_line) = self.behind_header(&given);
            fs_err::write(&cut, given.text(&first_line))?;
            *lock(&self.for_compiler) = Some(given);
            let language =
                [run.flags_for_one_step(), run.flags_for_a_cut(), &["-c", "-x", "c++-cpp-output"]]
                    .concat();
            let ending = [flags, ending(&language, &cut, &run.product())].concat();
            let outcome = match cutter.with.new_support {
                Some(find) => run.with_ending_unless(&ending, || {
                    find().is_some_and(|it| self.new_support.set(it).is_ok())
                }),
                None => run.with_ending(&ending),
            }?;
            let is_lost = |name: &str| cutter.has_lost(name);
            let is_users_error =
                blame::is_gccs_verdict(&outcome.output, cutter.headers.installed, is_lost);
            Ok::<_, Halt>((outcome, is_users_error))
        };
        // This does not yield, since a maker that it orders would inherit the priority.
        let given =
            ForCompiler::of(cutter, &pass, &pass.listing.outline.tail).map_err(Halt::Declined)?;
        let (mut outcome, is_users_error) = schedule::yielding_if(yields, || {
            self.while_drafting(1, || match yields {
                // Recording beside it would take a second processor's share from nvcc's front ends.
                true => compile(given),
                false => run.while_recording(read.clone(), || compile(given)),
            })
        })?;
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
        let host = OnceLock::new();
        let run_front_ends = || {
            let made = pipeline.make_fat_binary(|index, chain| {
                let pass = self.write_input(pipeline, (index, chain), may_cut_twice)?;
                pass.into_iter().for_each(|it| _ = host.set(Some(it)));
                Ok(())
            });
            host.get_or_init(|| None);
            made
        };
        let prepare = || host.wait().iter().for_each(|it: &HostPass| _ = it.for_compiler(cutter));
        let made = schedule::beside(run_front_ends, prepare).0;
        made.map_err(|it: Halt| it.blamed(cutter.headers.installed, |name| cutter.has_lost(name)))?;
        let host = host.wait().as_ref().ok_or(Stop::NotUnderstood)?;
        self.while_drafting(chains.len(), || self.compile_host(pipeline, host))
    }

    fn write_input(
        &self,
        pipeline: &Pipeline,
        (index, chain): (usize, &Chain),
        may_cut_twice: bool,
    ) -> Result<Option<HostPass>, Halt> {
        let input = chain.input().ok_or(Stop::NotUnderstood)?;
        let preprocess = |first: &[OsString], rest: Option<&Path>| {
            let command = chain.preprocess_with(first, rest);
            let run = pipeline
                .try_preprocess(&[command, vec![OsString::from(LIST_MACROS)]].concat(), index);
            let run = run.map_err(|stop| match stop {
                Stop::Failed(outcome) => blame_preprocessor(outcome),
                stop => stop.into(),
            })?;
            Ok((streaming_io::read(input)?.into(), run))
        };
        let ((text, pass), run) =
            self.cutter.pass(index, preprocess, |it| self.input_of(chain, it, may_cut_twice))?;
        pipeline.count(run);
        fs_err::write(input, text)?;
        pipeline.rename_source(chain)?;
        Ok(pass)
    }

    fn compile_host(&self, pipeline: &Pipeline, host: &HostPass) -> Result<(), Halt> {
        let (chain, pass) =
            (&pipeline.plan.chains[0], host.for_compiler(&self.cutter).map_err(Halt::Declined)?);
        if host.is_cut_twice {
            match self.compile_with_own_headers(pipeline, pass) {
                // gcc refuses some code that it takes once `cudafe++` has written it anew.
                Err(Stop::Failed(outcome)) if !outcome.was_killed() => {}
                Err(Stop::NotUnderstood) => {}
                result => return Ok(result?),
            }
            let text = self.whole_cut(pass).map_err(Halt::Declined)?;
            fs_err::write(chain.input().ok_or(Stop::NotUnderstood)?, text)?;
            pipeline.front_end(chain)?;
        }
        streaming_io::change_lines(pipeline.plan.host_source(), generated::with_guarded_stubs)?;
        Ok(pipeline.compile_host()?)
    }

    /// gcc's cut is for the host code that `cudafe++` wrote, and so lacks what only device code uses.
    fn compile_with_own_headers(&self, pipeline: &Pipeline, pass: &Uncut) -> Result<(), Stop> {
        let shares_stubs = pipeline.plan.chains.iter().any(Chain::shares_stubs);
        let stubs = if shares_stubs { Stubs::Shared } else { Stubs::Private };
        host_code::compile((self.run, pipeline), |code| {
            let given = ForCompiler::of(
                &self.cutter,
                pass,
                &[&pass.listing.outline.text_of_runs_in_tail(), code].concat(),
            )
            .ok()?;
            let (cut, precompiled) =
                (given.cut.clone(), given.header.as_ref().map_or(0, |it| it.1));
            let code =
                generated::with_runs(code, (&cut.text, cut.headers.as_ref()?), precompiled, stubs)?;
            let code = [self.behind_header(&given).1, code].concat();
            *lock(&self.for_compiler) = Some(given);
            Some((cut.text.lines().next()?.into(), code))
        })
    }

    /// The text for a `cudafe++` whose whole output gcc gets.
    fn whole_cut(&self, pass: &Uncut) -> Result<Vec<u8>, Skip> {
        let cut = self.cutter.cut_for_stub(pass)?;
        *lock(&self.for_compiler) = Some(ForCompiler::without_header(cut.clone()));
        Ok(cut.text.clone())
    }

    fn behind_header(&self, given: &ForCompiler) -> (Vec<OsString>, Vec<u8>) {
        given.header.as_ref().map(|it| self.run.behind_header(&it.0)).unwrap_or_default()
    }

    /// What the chain's front end gets in place of the `listing`. `may_cut_twice` lets gcc have its own copy of the
    /// headers, if they allow that.
    fn input_of(
        &self,
        chain: &Chain,
        listing: &Listing,
        may_cut_twice: bool,
    ) -> Result<(Vec<u8>, Option<HostPass>), Skip> {
        let cutter = &self.cutter;
        if !chain.is_for_host() {
            // Other sources may call relocatable device code, so it loses no more than host code does.
            let pass = match has(&chain.front_end, "--device-c") {
                true => cutter.for_relocatable(listing),
                false => cutter.for_front_end(listing),
            };
            return Ok((cutter.cut(&pass?)?.text.clone(), None));
        }
        let is_cached = listing.head.is_none() && cutter.has_for_compiler(listing);
        let (for_compiler, for_front_end) = schedule::beside(
            || (!is_cached).then(|| cutter.for_compiler(listing)),
            || may_cut_twice.then(|| cutter.cut(&cutter.for_front_end(listing)?)),
        );
        let for_compiler = for_compiler.transpose()?.map_or_else(OnceLock::new, |it| Ok(it).into());
        let smaller = for_front_end.transpose()?;
        let smaller =
            smaller.and_then(|it| Some(generated::input_with_runs(&it.text, it.headers.as_ref()?)));
        let host = HostPass {
            listing: listing.without_head(),
            for_compiler,
            is_cut_twice: smaller.is_some(),
        };
        let input = smaller.map_or_else(|| self.whole_cut(host.for_compiler(cutter)?), Ok)?;
        Ok((input, Some(host)))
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
