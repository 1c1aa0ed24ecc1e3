//! Tries the wheels of a release until one passes every check.

use std::io::Seek;
use std::path::{Path, PathBuf};
use std::time::Duration;

use ferrule_engine::{Env, Error, Host, Observer, supervise};
use ferrule_remote::{Address, Client, Failure, Retries, Timeouts};

use crate::Wanted;
use crate::check::gpus::WantedGpus;
use crate::check::{self, requirements};
use crate::index::{self, INDEX_FILE, Listed};
use crate::label::{Label, local_version};
use crate::name::WheelName;
use crate::rewrite::{self, Changes};

const MIRROR: &str = "FERRULE_WHEEL_MIRROR";
const TIMEOUT: &str = "FERRULE_DOWNLOAD_TIMEOUT";
/// The least time allowed for a server's `Retry-After`, even under a shorter timeout. The
/// alternative is a build, which takes minutes.
const LEAST_RETRY_BUDGET: Duration = Duration::from_secs(10);
const LARGEST_WHEEL: u64 = 8 << 30;
const LARGEST_INDEX: u64 = 16 << 20;

pub struct Outcome {
    /// The wheel that fits, if any. It is in `Wanted::folder`, named as a build would have named
    /// it.
    pub wheel: Option<PathBuf>,
    /// What was tried, and what came of each.
    pub log: Vec<String>,
    pub may_build: bool,
}

struct Candidate {
    address: Address,
    name: WheelName,
    listed: Option<Listed>,
}

struct Search<'a> {
    wanted: &'a Wanted,
    host: &'a Host,
    env: &'a Env,
    client: Client<'a>,
    retries: Retries<'a>,
    label: Label,
    may_build: bool,
    gpus: &'a WantedGpus,
    log: Vec<String>,
}

pub fn fetch(
    wanted: &Wanted,
    host: &Host,
    env: &Env,
    observer: &mut dyn Observer,
) -> Result<Outcome, Error> {
    let (is_forced, may_build) =
        (env.is_on("FERRULE_FORCE_BUILD"), !env.is_on("FERRULE_PREBUILT_ONLY"));
    if is_forced && !may_build {
        return Err(Error::Invalid(
            "FERRULE_FORCE_BUILD and FERRULE_PREBUILT_ONLY are both set".into(),
        ));
    }
    let label = wanted.version.split_once('+').map(|(_, label)| label);
    let is_release = label.is_some_and(|it| it.eq_ignore_ascii_case(&local_version(host, env)));
    if is_forced || is_release {
        let reason = match is_forced {
            true => "FERRULE_FORCE_BUILD is set",
            false => "the version has a label, so this is the build of a release",
        };
        return Ok(Outcome { wheel: None, log: vec![reason.into()], may_build });
    }
    let mirror = env.get(MIRROR).map(|value| value.to_string_lossy());
    let (subject, text) =
        mirror.as_deref().map_or(("the base URL", wanted.base_url.as_str()), |it| (MIRROR, it));
    // Projects give their URL as a template, so strip its placeholders.
    let base = Address::parse(
        text.trim_end_matches("/{wheel_name}").trim_end_matches("/{tag_name}"),
        subject,
        env,
    )?;
    let wait = env.seconds(TIMEOUT)?.unwrap_or(Duration::from_secs(20));
    let timeouts = Timeouts { wait, min_speed: 20_000.0 };
    let gpus = &WantedGpus::of(host, env, observer)?;
    supervise(observer, |_, cancel| {
        let mut search = Search {
            wanted,
            host,
            env,
            client: Client::new(timeouts, env, cancel),
            retries: Retries::new(wait.max(LEAST_RETRY_BUDGET), cancel),
            label: match wanted.may_use_torch {
                true => Label::of(host, env),
                false => Label::without_torch(host, env),
            },
            may_build,
            gpus,
            log: Vec::new(),
        };
        Ok(Outcome { wheel: search.run(&base), log: search.log, may_build })
    })
}

impl Search<'_> {
    fn run(&mut self, base: &Address) -> Option<PathBuf> {
        let mut absent = Vec::new();
        let wheel = self.candidates(base)?.into_iter().find_map(|candidate| {
            let (result, is_last) = match self.download(&candidate) {
                Err(failure) if is_absent(&failure) && candidate.listed.is_none() => {
                    absent.push(candidate.name.local);
                    return None;
                }
                Err(failure) => (Err(failure.to_string()), failure.is_transient()),
                Ok(file) => (self.accept(&candidate, file.path()), false),
            };
            let verdict = result.as_ref().map_or_else(String::clone, |_| "it fits".into());
            self.log.push(format!("{}: {verdict}", candidate.address));
            (result.is_ok() || is_last).then(|| result.ok())
        });
        if wheel.is_none() && !absent.is_empty() {
            let Wanted { project, own_tag, .. } = self.wanted;
            let file =
                format!("v{0}/{project}-{0}+LOCAL-{own_tag}.whl", self.wanted.public_version());
            self.log.push(format!(
                "{}: it is not there, for LOCAL in {}",
                base.join(&file),
                absent.join(", ")
            ));
        }
        wheel.flatten()
    }

    /// The wheels to try, or `None` if the server or folder fails. An index that may exist but cannot
    /// be read is such a failure: going on without it would skip the check of digests.
    fn candidates(&mut self, base: &Address) -> Option<Vec<Candidate>> {
        let version = self.wanted.public_version();
        let release = base.join(&format!("v{version}"));
        let mut doubt = None;
        for folder in [&release, base] {
            let address = folder.join(INDEX_FILE);
            let mut text = Vec::new();
            let fetched = self.retries.run(pause, || {
                text.clear();
                self.client.get(&address, LARGEST_INDEX, &mut text)
            });
            match fetched.map(|()| index::parse(&text)) {
                Ok(Ok(wheels)) => {
                    return Some(
                        self.choose(
                            folder,
                            wheels.into_iter().map(|it| (it.file.clone(), Some(it))),
                        ),
                    );
                }
                Err(Failure::Absent) => {}
                // Either may mean that there is no such file, so the next place may have the index.
                Err(failure) if is_absent(&failure) => doubt = Some((address, failure.to_string())),
                Ok(Err(_)) if text.trim_ascii_start().starts_with(b"<") => {
                    doubt = Some((address, "it is a web page".into()));
                }
                Ok(Err(problem)) => return self.give_up(&address, &problem),
                Err(failure) => return self.give_up(&address, &failure),
            }
        }
        if let Some((address, answer)) = doubt {
            let problem = format!("{answer}, so the release may have an index that cannot be read");
            return self.give_up(&address, &problem);
        }
        if let Address::Local(folder) = base {
            return match index::wheels_in(folder) {
                Ok(files) => Some(self.choose(base, files.into_iter().map(|file| (file, None)))),
                Err(error) => self.give_up(base, &error),
            };
        }
        let guess = |local: String| {
            let (Wanted { project, own_tag, .. }, plus) =
                (self.wanted, if local.is_empty() { "" } else { "+" });
            let file = format!("{project}-{version}{plus}{local}-{own_tag}.whl");
            Some(Candidate {
                address: release.join(&file),
                name: WheelName::parse(&file)?,
                listed: None,
            })
        };
        let mut guesses = self.label.guesses();
        if !self.wanted.may_use_torch && self.host.framework.is_some() {
            guesses.extend(Label::of(self.host, self.env).guesses());
        }
        Some(guesses.into_iter().filter_map(guess).collect())
    }

    fn give_up<T>(&mut self, address: &Address, problem: &dyn std::fmt::Display) -> Option<T> {
        self.log.push(format!("{address}: {problem}"));
        None
    }

    /// The files whose names fit this machine, the closest match first.
    fn choose(
        &mut self,
        folder: &Address,
        files: impl Iterator<Item = (String, Option<Listed>)>,
    ) -> Vec<Candidate> {
        let (mut fitting, mut has_release) = (Vec::new(), false);
        for (file, listed) in files {
            let Some(name) = WheelName::parse(&file).filter(|name| name.is_release_of(self.wanted))
            else {
                continue;
            };
            has_release = true;
            let address = folder.join(&file);
            let offered = Label::parse(&name.local);
            // A label names the builder's torch even if the package makes no use of it.
            let is_incidental = offered.names_torch() && !self.wanted.may_use_torch;
            let distance = if is_incidental { Ok(u32::MAX) } else { self.label.distance(&offered) };
            match distance {
                _ if !name.suits(self.wanted) => {
                    self.log.push(format!("{address}: it is for another Python or platform"))
                }
                Ok(distance) => fitting.push((distance, Candidate { address, name, listed })),
                Err(reason) => self.log.push(format!("{address}: {reason}")),
            }
        }
        if !has_release {
            self.log.push(format!(
                "{folder}: it has no wheel of {} {}",
                self.wanted.project,
                self.wanted.public_version()
            ));
        }
        fitting.sort_by_key(|(distance, _)| *distance);
        fitting.into_iter().map(|(_, candidate)| candidate).collect()
    }

    /// Downloads a wheel into its destination folder, since the temporary folder may be too small.
    fn download(&self, candidate: &Candidate) -> Result<tempfile::NamedTempFile, Failure> {
        let create = || {
            fs_err::create_dir_all(&self.wanted.folder)
                .and_then(|()| tempfile::NamedTempFile::new_in(&self.wanted.folder))
        };
        let mut file = create().map_err(Failure::Local)?;
        let limit = candidate
            .listed
            .as_ref()
            .map_or(LARGEST_WHEEL, |listed| listed.size.min(LARGEST_WHEEL));
        self.retries.run(pause, || {
            file.as_file().set_len(0).and_then(|()| file.rewind()).map_err(Failure::Local)?;
            self.client.get(&candidate.address, limit, &mut file)
        })?;
        Ok(file)
    }

    fn accept(&self, candidate: &Candidate, file: &Path) -> Result<PathBuf, String> {
        if let Some(listed) = &candidate.listed {
            let (found, _) = ferrule_cache::open_regular(file)
                .and_then(index::sha256)
                .map_err(|it| it.to_string())?;
            if !found.eq_ignore_ascii_case(&listed.sha256) {
                return Err(format!(
                    "its SHA-256 is {found}, but the index says {}",
                    listed.sha256
                ));
            }
        }
        let metadata = check::archive(file, self.wanted)?;
        self.wanted.sources.check(file, !self.may_build)?;
        let pending = requirements::pending(&metadata, self.wanted, self.host);
        check::binaries(file, self.wanted, &pending, self.gpus, self.host, self.env)?;
        let Wanted { project, version, folder, .. } = self.wanted;
        let target =
            folder.join(format!("{project}-{version}-{}.whl", candidate.name.tags.join("-")));
        let is_for_torch = self.wanted.needs_torch
            || self.wanted.may_use_torch && Label::parse(&candidate.name.local).names_torch();
        let requirement = rewrite::torch_requirement(self.host).filter(|_| is_for_torch);
        let changes = Changes { version: Some(version), requirement, sources: None };
        let placed = rewrite::rewrite(file, &changes, &target);
        placed.map(|()| target).map_err(|error| format!("it cannot be put in place: {error}"))
    }
}

/// Whether a failure means that there is no such file. S3 answers 403 for a missing one.
fn is_absent(failure: &Failure) -> bool {
    matches!(failure, Failure::Absent) || failure.status() == Some(403)
}

fn pause(attempts: u32, _took: Duration) -> Option<Duration> {
    Some(Duration::from_millis(250) * attempts)
}
