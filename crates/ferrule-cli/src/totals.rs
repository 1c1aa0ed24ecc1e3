//! The counts of hits and builds, in words and as JSON.

use std::collections::BTreeMap;
use std::time::Duration;

use ferrule_engine::Totals;
use serde_json::{Value, json};

use crate::answer::count;

/// The one line with which `ferrule run` ends.
pub(crate) fn summary(totals: &Totals) -> String {
    let [hits, builds, passed] =
        [totals.local_hits + totals.remote_hits, sum(&totals.builds), sum(&totals.passed_through)];
    let Totals { planned_compiles: planned, finished_compiles: finished, .. } = totals;
    if !has_any(totals) {
        return "the command started no build that Ferrule reaches".into();
    }
    let remote = (totals.remote_hits > 0)
        .then(|| format!(" ({} from the shared cache)", totals.remote_hits));
    let failed = (totals.failures > 0).then(|| format!(", {} failed", totals.failures));
    let unfinished = (finished < planned).then(|| {
        format!("; {finished} of {} finished", count(*planned as usize, "compile", "compiles"))
    });
    format!(
        "{}{}, {}, {} saved, {} passed through{}{}",
        count(hits as usize, "hit", "hits"),
        remote.unwrap_or_default(),
        count(builds as usize, "build", "builds"),
        time(totals.saved),
        count(passed as usize, "compile", "compiles"),
        failed.unwrap_or_default(),
        unfinished.unwrap_or_default()
    )
}

/// Whether any build was reached.
pub(crate) fn has_any(totals: &Totals) -> bool {
    let Totals {
        local_hits, remote_hits, failures, planned_compiles, builds, passed_through, ..
    } = totals;
    [local_hits, remote_hits, failures, planned_compiles, &sum(builds), &sum(passed_through)]
        .iter()
        .any(|it| **it > 0)
}

pub(crate) fn lines(totals: &Totals) -> Vec<String> {
    let by_reason = |title: &str, counts: &BTreeMap<String, u64>| {
        let reasons = counts.iter().map(|(reason, count)| format!("  {count}: {reason}"));
        Vec::from_iter([format!("{title} {}", sum(counts))].into_iter().chain(reasons))
    };
    let Totals {
        local_hits,
        remote_hits,
        failures,
        remote_failures,
        saved,
        builds,
        passed_through,
        without_prelude,
        ..
    } = totals;
    let first = vec![
        format!("Hits:       {local_hits} local, {remote_hits} from the shared cache"),
        format!("Time saved: {}", time(*saved)),
        format!(
            "Failures:   {failures} of compilers and linkers, {remote_failures} of the shared cache"
        ),
    ];
    [
        first,
        by_reason("Builds:    ", builds),
        by_reason("Passed through:", passed_through),
        by_reason("Sources without a prelude:", without_prelude),
    ]
    .concat()
}

pub(crate) fn to_json(totals: &Totals) -> Value {
    json!({
        "local_hits": totals.local_hits,
        "remote_hits": totals.remote_hits,
        "failures": totals.failures,
        "remote_failures": totals.remote_failures,
        "seconds_saved": totals.saved.as_secs_f64(),
        "builds": totals.builds,
        "passed_through": totals.passed_through,
        "without_prelude": totals.without_prelude,
    })
}

fn sum(counts: &BTreeMap<String, u64>) -> u64 {
    counts.values().copied().fold(0, u64::saturating_add)
}

fn time(time: Duration) -> String {
    match time.as_secs() {
        0..60 => format!("{:.1} s", time.as_secs_f64()),
        seconds => humantime::format_duration(Duration::from_secs(seconds)).to_string(),
    }
}
