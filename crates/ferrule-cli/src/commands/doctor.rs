//! `ferrule doctor`

use std::path::{Path, PathBuf};

use ferrule_engine::{Check, Dependency, Env, Error, Host, Status};
use serde_json::json;

use crate::answer::{Answer, count};
use crate::terminal::Terminal;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl ferrule_engine::Interpreter for Terminal<'_> {
    fn describe(&mut self, deps: &[Dependency]) -> Result<Host, Error> {
        self.interpreter.describe(deps)
    }

    fn call(&mut self, name: &str, library: &Path, dll_folders: &[PathBuf]) -> Result<i64, String> {
        self.interpreter.call(name, library, dll_folders)
    }
}

pub(crate) fn run(
    arguments: &Arguments,
    env: &Env,
    terminal: &mut Terminal,
) -> Result<Answer, Error> {
    let checks = ferrule_engine::examine(env, terminal)?;
    let problems = checks.iter().filter(|check| check.status == Status::Problem).count();
    let mut lines: Vec<_> = checks.iter().flat_map(describe).collect();
    lines.push(match problems {
        0 => "\nNo problems.".into(),
        _ => format!("\n{}.", count(problems, "problem", "problems")),
    });
    let value = json!({"ok": problems == 0, "checks": checks});
    Ok(Answer::choose(arguments.json, lines.join("\n"), &value).with_success(problems == 0))
}

fn describe(check: &Check) -> Vec<String> {
    let status = match check.status {
        Status::Ok => "ok",
        Status::Note => "note",
        Status::Problem => "PROBLEM",
    };
    let passed_over = check.passed_over.iter().map(|other| format!("passed over {other}"));
    let fix = check.fix.iter().map(|fix| format!("fix: {fix}"));
    let mut texts = check.detail.lines().map(String::from).chain(passed_over).chain(fix);
    let first = format!("{status:<8} {:<14} {}", check.subject, texts.next().unwrap_or_default());
    [first].into_iter().chain(texts.map(|text| format!("{:<24}{text}", ""))).collect()
}
