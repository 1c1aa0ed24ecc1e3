//! `ferrule inspect`

use std::path::PathBuf;

use ferrule_engine::{Env, Error};
use ferrule_inspect::Report;
use serde_json::json;

use crate::answer::Answer;
use crate::terminal::Terminal;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// A shared library or a wheel
    file: PathBuf,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub(crate) fn run(
    arguments: &Arguments,
    env: &Env,
    terminal: &mut Terminal,
) -> Result<Answer, Error> {
    let surroundings = ferrule_engine::surroundings(&terminal.interpreter.describe(&[])?, env);
    let reports = ferrule_inspect::inspect(&env.absolute(&arguments.file), &surroundings)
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
