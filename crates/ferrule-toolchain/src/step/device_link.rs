//! nvcc's link of relocatable device code, which gives one more object for the host's link.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use ferrule_cache::{Fact, KeyBuilder, Location, Moment, Recorder, Roots, Uncacheable, os};
use ferrule_sys::{Env, Error, Outcome, Runner, argv};

use crate::args::anchored::{Anchored, key_location};
use crate::args::flags;
use crate::compiler::Compiler;
use crate::deps::depfile;
use crate::family::interface::driver::Commands;
use crate::family::nvcc::device_lto::Optimiser;
use crate::family::nvcc::options;
use crate::family::nvcc::steps::Steps;
use crate::probe::parts::Parts;
use crate::probe::search_path::Probe;
use crate::step::aliases::Aliases;
use crate::step::ran::Ran;
use crate::step::toolbox::Toolbox;

const PRODUCT: &str = "device_link.o";

#[derive(Clone, Debug)]
pub struct DeviceLink {
    compiler: Compiler,
    flags: Anchored,
    nvcc: Location,
}

impl DeviceLink {
    pub fn new(compiler: &Compiler, flags: Vec<OsString>, workdir: &Path, env: &Env) -> Self {
        let mut flags = Anchored::new(flags, workdir, env);
        let nvcc = flags.add_file(compiler.program());
        Self { compiler: compiler.clone(), flags, nvcc }
    }

    /// The key, which covers the command but not the objects.
    pub fn key(&self, env: &Env) -> KeyBuilder {
        key_location(self.flags.key(self.compiler.key("device link", env)), &self.nvcc)
    }

    pub fn roots(&self) -> &Roots {
        &self.flags.roots
    }

    pub fn object_name(&self) -> PathBuf {
        PRODUCT.into()
    }

    pub fn plain_command(&self, objects: &[PathBuf]) -> Vec<OsString> {
        self.command(self.roots(), objects, PRODUCT.as_ref())
    }

    fn command(&self, roots: &Roots, objects: &[PathBuf], product: &Path) -> Vec<OsString> {
        let mut argv = self.compiler.words().to_vec();
        argv[0] = roots.path(&self.nvcc).into();
        argv.extend(["-dlink".into()].into_iter().chain(objects.iter().map(OsString::from)));
        [argv, self.flags.render(roots), vec!["-o".into(), product.into()]].concat()
    }

    pub fn run(
        &self,
        toolbox: &Toolbox,
        scratch: &Path,
        objects: &[PathBuf],
    ) -> Result<Ran, Error> {
        let started = Moment::mark();
        let aliases = Aliases::new(&self.compiler, self.roots(), scratch, &self.nvcc)?;
        let (roots, scratch) = (&aliases.roots, aliases.scratch.as_path());
        // Run in the scratch folder, which keeps that folder's path out of the product. A file of
        // options with a relative path needs the working folder instead.
        let needs_workdir =
            self.compiler.indirect.files.iter().any(|it| Path::new(it).is_relative());
        let (workdir, folder) =
            if needs_workdir { (&*roots.workdir, scratch) } else { (scratch, Path::new("")) };
        // Give the objects plain names, since nvcc cannot accept every path that a store may have.
        let names: Vec<PathBuf> =
            (0..objects.len()).map(|index| folder.join(format!("{index}.o"))).collect();
        for (object, name) in objects.iter().zip(&names) {
            let copy = scratch.join(name);
            fs_err::hard_link(object, &copy).or_else(|_| fs_err::copy(object, &copy).map(drop))?;
        }
        let runner = toolbox.runner_for(&self.compiler, workdir, scratch);
        let mut argv = self.command(roots, &names, &folder.join(PRODUCT));
        let steps = Steps::list(&runner, &argv)?;
        // The last step compiles a stub with the host's compiler.
        let host = steps.commands.last().map(|command| command[..1].to_vec()).unwrap_or_default();
        let search_path = argv::from_bytes(steps.variable("PATH"));
        let probe = match host.is_empty() {
            true => None,
            false => Probe::of_gnu(&runner, host, "c++", &[("PATH", &search_path)])?,
        };
        let list = scratch.join("stub.d");
        if probe.is_some() {
            argv.extend(depfile::flags(&list).iter().flat_map(|flag| options::for_host(flag)));
        }
        let optimiser = steps.commands.first().and_then(|nvlink| Optimiser::of(nvlink));
        let outcome = match &optimiser {
            Some(Optimiser::Elsewhere(library)) => {
                run_with_optimiser(toolbox, runner, &argv, library)?
            }
            _ => None,
        };
        let by_nvcc =
            || toolbox.make(&self.compiler, &runner, (&argv, self.compiler.words().len()), &[]);
        let outcome = outcome.map_or_else(by_nvcc, Ok)?;
        let headers = fs_err::read(list).ok().and_then(|text| depfile::parse(&text));
        let facts = match probe.zip(headers) {
            Some((Probe { mut parts, .. }, mut headers)) => {
                steps.add_parts(&mut parts, toolbox.env);
                parts.files.extend(
                    optimiser.map(|(Optimiser::InPlace(it) | Optimiser::Elsewhere(it))| it),
                );
                headers.retain(|path| path.is_absolute() && !path.starts_with(scratch));
                self.record(
                    toolbox,
                    Recorder::new(toolbox.files, roots, started),
                    &steps,
                    &parts,
                    &headers,
                )
            }
            None => Err(Uncacheable::new("nvcc does not say what its device link reads".into())),
        };
        let ran = Ran::new(argv, outcome, scratch.join(PRODUCT), facts);
        Ok(aliases.undo(ran))
    }

    fn record(
        &self,
        toolbox: &Toolbox,
        mut recorder: Recorder,
        steps: &Steps,
        parts: &Parts,
        headers: &[PathBuf],
    ) -> Result<BTreeSet<Fact>, Uncacheable> {
        self.compiler.check_unchanged(toolbox.env, toolbox.files)?;
        let (roots, folder) = (recorder.roots, self.nvcc.folder());
        let locate = |path: &Path| match path.strip_prefix(roots.path(&folder)) {
            Ok(inside) => folder.join(inside),
            Err(_) => self.flags.searched(path, roots),
        };
        parts.record(&mut recorder, &locate)?;
        self.compiler.record_named_files(&mut recorder, self.flags.texts())?;
        for file in headers.iter().map(|header| locate(header)).chain(self.flags.files().cloned()) {
            recorder.content(file)?;
        }
        // nvlink does not list its inputs, and reads only archives. So record every archive that a
        // `-l` flag could mean.
        let nvlink =
            &[steps.commands.first().map_or(&[][..], Vec::as_slice), &self.compiler.indirect.words]
                .concat();
        for name in nvlink.iter().filter_map(|word| word.to_str()?.strip_prefix("-l")) {
            for folder in flags::library_folders(nvlink) {
                if let Some(found) =
                    recorder.find(&locate(&folder), format!("lib{name}.a").as_ref())
                {
                    recorder.content(found.location)?;
                }
            }
        }
        recorder.finish()
    }
}

/// Runs the steps of nvcc's command `argv` directly, so that nvlink uses the optimiser `library`.
/// No flag can do that, since nvcc's own `-nvvmpath` comes last. `None` if the steps need nvcc.
fn run_with_optimiser(
    toolbox: &Toolbox,
    runner: Runner,
    argv: &[OsString],
    library: &Path,
) -> Result<Option<Outcome>, Error> {
    let Some(Commands { commands, variables }) = Steps::list(&runner, argv)?.runnable(|_| true)
    else {
        return Ok(None);
    };
    let home = runner.scratch.join("nvvm");
    let link = Optimiser::place_under(&home);
    fs_err::create_dir_all(link.parent().unwrap_or(&home))?;
    os::link_folder(library, &link)?;

    let runner = Runner { variables: &variables, ..runner };
    let mut whole = Outcome { status: Default::default(), output: Vec::new() };
    for mut command in commands {
        for word in command.iter_mut().filter(|word| argv::starts_with(word, "-nvvmpath=")) {
            *word = argv::joined("-nvvmpath=", &home);
        }
        toolbox.announce(&command);
        let outcome = runner.run(&command)?;
        whole = Outcome { status: outcome.status, output: [whole.output, outcome.output].concat() };
        if !whole.status.success() {
            break;
        }
    }
    Ok(Some(whole))
}
