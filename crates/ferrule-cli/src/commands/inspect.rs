//! `ferrule inspect`

use std::path::PathBuf;

use ferrule_engine::{Env, Error};
use ferrule_inspect::{Report, gpu};
use serde_json::json;

use crate::answer::Answer;
use crate::terminal::Terminal;

/// Listing kernels decompresses all GPU code, which takes minutes in a library such as torch's.
const LARGEST_TO_LIST: u64 = 64 << 20;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// A shared library or a wheel
    file: PathBuf,
    /// List the resources of a library's CUDA kernels, even if it is larger than 64 MiB
    #[arg(long)]
    kernels: bool,
    /// Print only the PTX of this kernel
    #[arg(long, value_name = "KERNEL", conflicts_with_all = ["sass", "json", "kernels"])]
    ptx: Option<String>,
    /// Print only the machine code of this kernel. It needs nvdisasm
    #[arg(long, value_name = "KERNEL", conflicts_with_all = ["json", "kernels"])]
    sass: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub(crate) fn run(
    arguments: &Arguments,
    env: &Env,
    terminal: &mut Terminal,
) -> Result<Answer, Error> {
    let (host, file) = (&terminal.interpreter.describe(&[])?, &env.absolute(&arguments.file));
    if let Some(kernel) = arguments.ptx.as_ref().or(arguments.sass.as_ref()) {
        let as_ptx = arguments.ptx.is_some();
        return ferrule_engine::disassemble(file, kernel, as_ptx, host, env).map(Answer::plain);
    }
    let surroundings = ferrule_engine::surroundings(host, env);
    let kernels_up_to = if arguments.kernels { u64::MAX } else { LARGEST_TO_LIST };
    let reports = ferrule_inspect::inspect(file, &surroundings, kernels_up_to)
        .map_err(|error| Error::Invalid(error.to_string()))?;
    let text = match reports.as_slice() {
        [] => "The wheel has no native libraries.".into(),
        _ => reports.iter().map(describe).collect::<Vec<_>>().join("\n\n"),
    };
    let is_sound = reports.iter().all(|report| report.problems.is_empty());
    Ok(Answer::choose(arguments.json, text, &json!({"libraries": reports})).with_success(is_sound))
}

fn describe(report: &Report) -> String {
    let needs: Vec<_> = report.needs.iter().map(|need| need.name.as_str()).collect();
    let facts = [
        ("machine", report.machine.clone()),
        ("modules", report.modules.join(", ")),
        ("needs", needs.join(", ")),
        ("versions", report.versions.join(", ")),
        ("GPU code", report.gpu_architectures.join(", ")),
    ];
    let facts = facts.iter().filter(|(_, value)| !value.is_empty());
    let mut lines = vec![report.file.clone()];
    lines.extend(facts.map(|(label, value)| format!("  {label}: {value}")));
    lines.extend(gpu::table(&report.kernels).iter().map(|it| format!("    {it}")));
    lines.extend(gpu::spill_warning(&report.kernels).map(|it| format!("  warning: {it}")));
    for (index, problem) in report.problems.iter().enumerate() {
        lines.push(format!("  problem: {}", problem.message));
        if report.problems.get(index + 1).is_none_or(|next| next.hint != problem.hint) {
            lines.push(format!("    hint: {}", problem.hint));
        }
    }
    if report.problems.is_empty() {
        lines.push("  Every library, version and symbol that it needs is here.".into());
    }
    lines.join("\n")
}
