//! Learns whether a compile expands `__TIME__` or one of its kin, once some input names one.

use bstr::ByteSlice;
use ferrule_cache::Uncacheable;
use ferrule_cxx::includes::unlisted::CLOCK_MACROS;
use ferrule_sys::{Error, Runner, streaming_io};

use crate::args::settings::{Setting, settings};
use crate::family::interface::driver::Commands;
use crate::step::compile::invocation::Invocation;
use crate::step::compile::shortcuts::Shortcuts;

const SOURCE_DATE: &str = "SOURCE_DATE_EPOCH";
const TIMESTAMP: &str = "__TIMESTAMP__";

/// Fails if the code depends on the clock, or if that cannot be ruled out.
pub(crate) fn check_unused(invocation: Invocation, runner: &Runner) -> Result<(), Uncacheable> {
    let takes_date = invocation.kind.features().takes_source_date;
    let is_fixed = takes_date && runner.env.get(SOURCE_DATE).is_some();
    // gcc takes `__TIMESTAMP__` from the file's own time, whatever the variable says.
    let mut macros =
        Vec::from_iter(CLOCK_MACROS.into_iter().filter(|it| !is_fixed || *it == TIMESTAMP));
    let flags = invocation.compilation.literal_flags();
    let is_replaced = |name: &str| {
        settings(&flags)
            .any(|(it, _)| matches!(it, Setting::Macro { name: set, .. } if set == name.as_bytes()))
    };
    macros.retain(|it| !is_replaced(it));
    let reason = match first_expanded(invocation, runner, &macros) {
        Ok(None) => return Ok(()),
        Ok(Some(name)) if takes_date && name != TIMESTAMP => {
            format!("its code has `{name}`; set {SOURCE_DATE} to give that a lasting value")
        }
        Ok(Some(name)) => format!("its code has `{name}`"),
        Err(_) => "its code may have `__DATE__` or the like".into(),
    };
    Err(Uncacheable::new(reason))
}

/// Preprocesses the source with a mark for each of the `macros`, and seeks those in the result.
fn first_expanded<'m>(
    invocation: Invocation,
    runner: &Runner,
    macros: &[&'m str],
) -> Result<Option<&'m str>, Error> {
    let unknown = || Error::Invalid("the source does not preprocess".into());
    let mark = |name: &str| format!("ferrule{name}");
    let plain = Invocation { shortcuts: Shortcuts::default(), ..invocation };
    let command = [plain.compilation.program_words(plain.roots), plain.arguments()?].concat();
    let runs = plain.compilation.compiler.driver().preprocessor_runs(runner, &command)?;
    let runs = runs.filter(|_| plain.kind.features().has_known_flags);
    let Commands { commands, variables } = runs.ok_or_else(unknown)?;
    let output = runner.scratch.join("clock.ii");
    for mut command in commands {
        command.pop();
        command.extend([output.clone().into(), "-w".into()]);
        command.extend(macros.iter().map(|it| format!("-D{it}=\"{}\"", mark(it)).into()));
        if !(Runner { variables: &variables, ..*runner }).run(&command)?.status.success() {
            return Err(unknown());
        }
        let text = streaming_io::read(&output)?;
        if let Some(name) = macros.iter().find(|it| text.contains_str(mark(it))) {
            return Ok(Some(name));
        }
    }
    Ok(None)
}
