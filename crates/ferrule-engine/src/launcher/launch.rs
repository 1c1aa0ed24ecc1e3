//! Serves one compiler command: from the cache, by compiling it, or by leaving it to the compiler.

use std::ffi::OsString;
use std::path::Path;
use std::time::{Duration, Instant, SystemTime};

use ferrule_cache::{Checker, Index, Miss, Store};
use ferrule_sys::{Env, jobserver, wrappers};
use ferrule_toolchain::{CompileCommand, Declined, compilers};

use crate::context::build_context::{BuildContext, Made, NOT_CACHED};
use crate::error::{Cause, Error};
use crate::exec::execution::{Execution, Object};
use crate::exec::objects;
use crate::launcher::call::Call;
use crate::launcher::outputs;
use crate::lookup::sharing::Sharing;
use crate::observer::{Event, Observer, supervise};
use crate::report::counts::Counted;
use crate::report::history::{LastBuild, Outcome};
use crate::report::reasons;
use crate::report::replay::Replay;
use crate::report::reporter::Reporter;
use crate::request::Request;
use crate::request::policy::Policy;

/// A compile that fails sooner than this is run again as it was given. Such failures are those that
/// Ferrule's added flags could cause, and those by which configure scripts learn of a compiler.
const QUICK_FAILURE: Duration = Duration::from_secs(1);
/// Variables that make gcc write a dependency file.
const DEPENDENCY_VARIABLES: [&str; 2] = ["DEPENDENCIES_OUTPUT", "SUNPRO_DEPENDENCIES"];

pub enum Launched {
    /// The compile has ended with this exit status, and this is what it printed.
    Done(i32, Vec<u8>),
    /// The caller must run this command itself.
    PassedThrough(Vec<OsString>),
}

/// `command` is a compiler and its arguments. The only error is an interruption.
pub fn launch(
    command: &[OsString],
    env: &Env,
    observer: &mut dyn Observer,
) -> Result<Launched, Error> {
    let command = Vec::from_iter(command.iter().map(|word| wrappers::unwrapped(word)));
    let Ok(store) = env.cache_dir().map(Store::open) else {
        return Ok(Launched::PassedThrough(command));
    };
    let launch = Launch { store: &store, env, started: Instant::now() };
    let reason = match launch.serve(&command, observer) {
        Ok(Ok(output)) => return Ok(Launched::Done(0, output)),
        Ok(Err(Declined::NotACompile)) | Err(Error::Source(_)) => {
            return Ok(Launched::PassedThrough(command));
        }
        Ok(Err(Declined::Because(reason))) => reason,
        Err(Error::Interrupted) => return Err(Error::Interrupted),
        // No tool failed, but a check that the user asked for did.
        Err(Error::Failed(failure)) if failure.command.is_empty() => {
            return Ok(Launched::Done(1, format!("{}\n", failure.diagnostic).into()));
        }
        Err(Error::Failed(failure)) if failure.cause == Cause::Tool => {
            Counted::Failure.record(&store, env);
            let ending = failure.ending.filter(|_| launch.started.elapsed() >= QUICK_FAILURE);
            return Ok(ending.map_or(Launched::PassedThrough(command), |(status, output)| {
                Launched::Done(status, output)
            }));
        }
        Err(error) => {
            observer.event(Event::Warning(format!(
                "compiling without the cache: {}",
                error.report("")
            )));
            "Ferrule could not use its cache, its settings or the compiler".into()
        }
    };
    Counted::PassedThrough(&reason).record(&store, env);
    Ok(Launched::PassedThrough(command))
}

/// What the compiler printed, once the outputs are written.
type Served = Result<Vec<u8>, Declined>;

struct Launch<'a> {
    store: &'a Store,
    env: &'a Env,
    started: Instant,
}

impl Launch<'_> {
    fn serve(&self, words: &[OsString], observer: &mut dyn Observer) -> Result<Served, Error> {
        let Self { store, env, .. } = *self;
        let Some(program) = words.first().and_then(|name| compilers::locate(env, name)) else {
            return Ok(Err(Declined::NotACompile));
        };
        let command = match self.read_command(&program, &words[1..]) {
            Ok(command) => command,
            Err(declined) => return Ok(Err(declined)),
        };
        let policy = Policy::read(env)?;
        let mut call = Call::new(&program, command, store, env, &policy)?;
        let compilation = &call.compile.compilation;
        if let Some(reason) = compilation.obstacle_to_caching() {
            return Ok(Err(Declined::Because(reason)));
        }
        let key = call.compile.key.finish();
        let mut checker =
            Checker::with_snapshots(store, &call.installed).with_folders(&compilation.folders());
        let found = checker.look_up(Index::Objects, key, &[compilation.roots()]).and_then(|hit| {
            let object = Object::from(Made::from(hit));
            let library = call
                .link
                .as_ref()
                .map(|it| it.look_up(&object.made, &mut checker).ok_or(Miss::Unknown));
            Ok((library.transpose()?, object))
        });
        let output = match found {
            Ok((library, object)) => Ok(self.deliver(&call, (&object, library), None, false)),
            Err(_) if compilation.compiler().has_changed_kind(env, store)? => {
                Ok(Err(Declined::because("its wrapper now runs another kind of compiler")))
            }
            Err(miss) => {
                call.prepare_to_compile();
                self.compile(&call, &policy, &miss, observer)
            }
        };
        store.save_stamps();
        output
    }

    fn read_command(
        &self,
        program: &Path,
        arguments: &[OsString],
    ) -> Result<CompileCommand, Declined> {
        let command = CompileCommand::parse(program, arguments, self.env.cwd())?;
        if let Some(name) = DEPENDENCY_VARIABLES.iter().find(|it| self.env.get(it).is_some()) {
            return Err(Declined::because(format!("{name} is set")));
        }
        if !outputs::are_plain_files(&command, self.env.cwd()) {
            return Err(Declined::because("an output is not an ordinary file"));
        }
        Ok(command)
    }

    fn compile(
        &self,
        call: &Call,
        policy: &Policy,
        miss: &Miss,
        observer: &mut dyn Observer,
    ) -> Result<Served, Error> {
        let (Self { store, env, .. }, Call { spec, host, compile, installed, .. }) = (self, call);
        let (reporter, since) = (&Reporter::new(&spec.name), SystemTime::now());
        jobserver::join();
        let result = supervise(&mut Quiet(observer), |emit, cancel| {
            BuildContext::open(&spec.name, store, (env, policy), emit, cancel, |context| {
                let (sharing, _lock) =
                    (&Sharing::open(context)?, context.lock(compile.key.finish())?);
                store.sweep();
                reporter.list_sources([compile.unit.path.display().to_string()].into_iter());
                let reason = reasons::for_source(miss, compile, reporter.previous(store));
                reporter.begin(LastBuild::of_compile(compile, reason), store);
                let (mut objects, was_cached) = objects::get_all(&Execution {
                    request: Request { spec, host, env, policy },
                    compiles: std::slice::from_ref(compile),
                    installed,
                    links: 0,
                    context,
                    sharing,
                    reporter,
                    may_reuse: true,
                })?;
                let (object, is_remote) =
                    (objects.remove(0), reporter.finish(None).has_remote_hit());
                let (outcome, reason) = match &object.made.inputs {
                    Err(why) => {
                        (Outcome::NotCached(why.to_string()), Some("its inputs cannot be tracked"))
                    }
                    Ok(_) if is_remote => (Outcome::Fetched, None),
                    Ok(_) => (Outcome::Built, (!was_cached).then(|| reasons::kind_of(miss))),
                };
                reporter.end(outcome, store);
                let output =
                    match call.link.as_ref().map(|it| it.get(&object.made, context)).transpose() {
                        _ if object.has_other_files => {
                            Err(Declined::because("a flag makes the compiler write other files"))
                        }
                        // The compiler's own run names the user's files in its messages.
                        Err(Error::Failed(_)) => Err(Declined::because("its link failed")),
                        library => self.deliver(call, (&object, library?), reason, is_remote),
                    };
                policy.size_limit.into_iter().for_each(|limit| store.keep_within(limit, since));
                Ok(output)
            })
        });
        if matches!(result, Err(Error::Failed(_))) {
            reporter.end(Outcome::Failed, store);
        }
        reporter.finish(Some(store));
        result
    }

    /// `miss` is the reason to count it under, if the object had to be compiled.
    fn deliver(
        &self,
        call: &Call,
        (object, library): (&Object, Option<Made>),
        miss: Option<&str>,
        is_remote: bool,
    ) -> Served {
        if outputs::write(call, object, library.as_ref(), self.store).is_err() {
            return Err(Declined::because("an output could not be written"));
        }
        let replay = Replay::decode(&object.made.attachment);
        let saved = replay.time.saturating_sub(self.started.elapsed());
        miss.map_or(Counted::Hit { is_remote, saved }, Counted::Build).record(self.store, self.env);
        let mut output = replay.output(call.compile.compilation.roots());
        output.extend(call.link.iter().zip(&library).flat_map(|(link, made)| link.output(made)));
        Ok(output)
    }
}

/// Passes on only the warnings that a user can act on, since build systems take any output for the
/// compiler's. An uncached result is counted instead.
struct Quiet<'a>(&'a mut dyn Observer);

impl Observer for Quiet<'_> {
    fn event(&mut self, event: Event) {
        if matches!(&event, Event::Warning(text) if !text.contains(NOT_CACHED)) {
            self.0.event(event);
        }
    }

    fn is_interrupted(&mut self) -> bool {
        self.0.is_interrupted()
    }
}
