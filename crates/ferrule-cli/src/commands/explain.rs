//! `ferrule explain`

use ferrule_engine::{
    Env, Error, FastPathReport, FastPathStatus, Outcome, Report, Stage, StepOutcome, StepReport,
};
use serde_json::json;

use crate::answer::{Answer, ago, timestamp};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// The extension's name
    name: String,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub(crate) fn run(
    Arguments { name, json }: &Arguments,
    is_verbose: bool,
    env: &Env,
) -> Result<Answer, Error> {
    let (build, report, stages) =
        ferrule_engine::last_build(name, env).ok_or_else(|| Error::Setup {
            problem: format!("the cache has no record of a build of '{name}'"),
            hint: "`ferrule cache list` shows the names that it has".into(),
        })?;
    let (outcome, ending) = match &build.outcome {
        Outcome::Built => ("built", String::new()),
        Outcome::Fetched => ("fetched", String::new()),
        Outcome::Unfinished => ("unfinished", " That build has not finished.".into()),
        Outcome::Failed => ("failed", " That build failed.".into()),
        Outcome::NotCached(uncacheable) => {
            ("not_cached", format!(" The result was not cached: {uncacheable}."))
        }
    };
    let verb = match build.outcome {
        Outcome::Fetched => "fetched from the shared cache",
        _ => "last built",
    };
    let mut text =
        format!("'{name}' was {verb} {}, because {}.{ending}", ago(build.started), build.reason);
    let mut value =
        json!({"name": name, "reason": build.reason, "seconds": null, "sources": [], "links": []});
    if let Some(report) = &report {
        text += &describe(report, is_verbose);
        value = report.to_json();
    }
    text += &describe_stages(&stages);
    value["stages"] = stages.iter().map(Stage::to_json).collect();
    let changes = ferrule_engine::kernel_changes(name, &build, env);
    if !changes.is_empty() {
        text += &format!(
            "\n\nKernels that changed since the build before:\n  {}",
            changes.join("\n  ")
        );
    }
    value["kernel_changes"] = changes.into();
    (value["time"], value["outcome"]) = (timestamp(build.started).into(), outcome.into());
    Ok(Answer::choose(*json, text, &value))
}

/// Unless `is_verbose`, it leaves out the fast paths that are for other kinds of source.
fn describe(report: &Report, is_verbose: bool) -> String {
    let steps = report
        .sources
        .iter()
        .map(|it| (it, "compiled"))
        .chain(report.links.iter().map(|it| (it, "linked")));
    let mut lines = vec![String::new(), format!("It took {:.2} s.", report.seconds), String::new()];
    for (step, verb) in steps {
        lines.push(describe_step(step, verb));
        let is_shown = |path: &&FastPathReport| {
            is_verbose
                || !matches!(&path.status, FastPathStatus::Skipped(skip) if !skip.is_relevant)
        };
        lines.extend(step.fast_paths.iter().filter(is_shown).map(describe_fast_path));
    }
    lines.join("\n")
}

fn describe_stages(stages: &[Stage]) -> String {
    let mut by_file = Vec::from_iter(stages);
    by_file.sort_by_key(|it| &it.file);
    let line = |stage: &&Stage| match stage.seconds {
        Some(_) if stage.was_cached => format!("\n  {}: hit", stage.name),
        Some(seconds) => format!("\n  {}: {seconds:.2} s", stage.name),
        None => format!("\n  {}: started {}, and has not ended", stage.name, ago(stage.started)),
    };
    let of_file = |all: &[&Stage]| {
        format!("\n\nStages of {}:{}", all[0].file, String::from_iter(all.iter().map(line)))
    };
    by_file.chunk_by(|one, other| one.file == other.file).map(of_file).collect()
}

fn describe_step(step: &StepReport, verb: &str) -> String {
    let what = match step.outcome {
        StepOutcome::Hit => "hit".into(),
        StepOutcome::RemoteHit if step.seconds == 0.0 => "fetched from the shared cache".into(),
        StepOutcome::RemoteHit => format!("fetched from the shared cache in {:.2} s", step.seconds),
        StepOutcome::Built => format!("{verb} in {:.2} s", step.seconds),
        StepOutcome::Failed => format!("failed after {:.2} s", step.seconds),
        StepOutcome::NotRun => format!("not {verb}"),
    };
    let reason = step.reason.as_ref().map(|reason| format!("; it missed because {reason}"));
    format!("{}: {what}{}", step.file, reason.unwrap_or_default())
}

fn describe_fast_path(FastPathReport { name, status }: &FastPathReport) -> String {
    match status {
        FastPathStatus::Applied => format!("  applied    {name}"),
        FastPathStatus::FellBack(reason) => format!("  fell back  {name}: {reason}"),
        FastPathStatus::Skipped(skip) => {
            let advice =
                skip.advice.as_ref().map(|advice| format!("\n             hint: {advice}"));
            format!("  skipped    {name}: {}{}", skip.reason, advice.unwrap_or_default())
        }
    }
}
