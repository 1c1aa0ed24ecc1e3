//! Probes the compiler that nvcc runs for the host's code.

use std::ffi::OsString;
use std::path::Path;

use bstr::ByteSlice;
use ferrule_sys::{Env, Error, Runner, argv};

use crate::args::flags;
use crate::discover::compilers;
use crate::family::nvcc::options::{self, HOST_COMPILER};
use crate::family::nvcc::steps::Steps;
use crate::probe::search_path::{self, Probe};

/// Lists nvcc's steps, then probes the host compiler just as nvcc would call it to preprocess.
pub(crate) fn probe(runner: &Runner, mut argv: Vec<OsString>) -> Result<Option<Probe>, Error> {
    let source = runner.scratch.join("probe.cu");
    fs_err::write(&source, "")?;
    argv.extend(["-c".into(), source.clone().into()]);
    let steps = Steps::list(runner, &argv)?;
    let Some(preprocess) =
        steps.commands.iter().find(|command| command.iter().any(|word| word == "-E"))
    else {
        return Ok(None);
    };
    let before_source = preprocess.iter().take_while(|word| Path::new(word) != source);
    let host: Vec<_> = before_source.filter(|word| *word != "-E").cloned().collect();
    let (host, search_path) =
        (flags::split_forced_includes(&host).1, argv::from_bytes(steps.variable("PATH")));
    let variables = [("PATH", &*search_path)];
    let Some(mut probe) = Probe::of_gnu(runner, host.clone(), "c++", &variables)? else {
        return Ok(None);
    };
    // Find out whether the user passed `-ccbin`. It overrides `CC`, so the hint must mention it.
    let from_cc = options::host_compiler_flags(runner.env, &[])?;
    let [_, appended] = options::options_from_variables(runner.env, runner.workdir)?;
    let is_named = flags::has_option(&appended, HOST_COMPILER)
        || flags::has_option(&argv, HOST_COMPILER)
            && !from_cc.get(1).is_some_and(|cc| argv.contains(cc));
    let check = argv::list(&["-include", "crt/host_config.h", "-fsyntax-only", "-x", "c++"]);
    let check = [host, check, vec![search_path::empty_file(runner.scratch)?.into()]].concat();
    refuse_unsupported_host(&runner.run_with(&check, &variables)?.output, is_named, runner.env)?;
    steps.add_parts(&mut probe.parts, runner.env);
    Ok(Some(probe))
}

/// Fails if `output` shows that the toolkit's `host_config.h` rejected the host compiler.
fn refuse_unsupported_host(output: &[u8], is_named: bool, env: &Env) -> Result<(), Error> {
    let is_refusal = |line: &&[u8]| line.contains_str("error") && line.contains_str("unsupported ");
    let refusal =
        output.lines().find(is_refusal).and_then(|line| line.split_once_str("unsupported "));
    let Some((_, refusal)) = refusal else { return Ok(()) };
    let refusal = refusal.split_str(" The nvcc flag").next().unwrap_or_default().to_str_lossy();
    let newest =
        refusal.split_once("later than ").and_then(|(_, it)| it.split(' ').next()?.parse().ok());
    let mut installed = compilers::versions_on_path(env, "gcc").into_iter();
    let hint = match (newest, installed.find(|(major, _)| *major > 0 && Some(*major) <= newest)) {
        (_, Some((_, gcc))) => format!("set CC={}, which this nvcc supports", gcc.display()),
        (Some(newest), _) => format!(
            "run `apt install g++-{newest}` and set CC=gcc-{newest}, or use a newer toolkit"
        ),
        _ => "set CC to a compiler that this nvcc supports".into(),
    };
    let hint = if is_named { format!("remove the `-ccbin` option, and {hint}") } else { hint };
    Err(Error::setup(format!("nvcc refuses its host compiler: unsupported {refusal}"), hint))
}
