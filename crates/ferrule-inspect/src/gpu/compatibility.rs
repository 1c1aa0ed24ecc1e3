//! Which code runs on which GPU.

/// AMD's generic targets, each with the starts of the names of its GPUs.
const GENERIC_TARGETS: &[(&str, &[&str])] = &[
    ("gfx9-generic", &["gfx900", "gfx902", "gfx904", "gfx906", "gfx909", "gfx90c"]),
    ("gfx9-4-generic", &["gfx94", "gfx950"]),
    ("gfx10-1-generic", &["gfx101"]),
    ("gfx10-3-generic", &["gfx103"]),
    ("gfx11-generic", &["gfx110", "gfx115"]),
    ("gfx12-generic", &["gfx120"]),
];

/// NVIDIA's embedded GPUs, which share machine code with no other.
const TEGRA: [u32; 7] = [32, 53, 62, 72, 87, 88, 101];

/// Whether code for one architecture runs on a GPU. Both are named as `ferrule inspect` prints
/// them.
pub fn runs_on(code: &str, gpu: &str) -> bool {
    let number =
        |name: &str| name.rsplit('_').next()?.trim_end_matches(['a', 'f']).parse::<u32>().ok();
    let Some((ours, theirs)) = number(gpu).zip(number(code)) else {
        return runs_on_amd(code, gpu);
    };
    match (code.ends_with('a'), code.starts_with("compute") && !code.ends_with('f')) {
        (true, _) => theirs == ours,
        (_, true) => theirs <= ours,
        _ if TEGRA.contains(&ours) || TEGRA.contains(&theirs) => theirs == ours,
        _ => theirs <= ours && theirs / 10 == ours / 10,
    }
}

/// `runs_on` for AMD. A name may end in features, as `gfx90a:xnack+` does. A feature that is not
/// given matches both on and off.
fn runs_on_amd(code: &str, gpu: &str) -> bool {
    let [(target, needed), (processor, present)] =
        [code, gpu].map(|name| name.split_once(':').unwrap_or((name, "")));
    let is_member = GENERIC_TARGETS.iter().any(|(generic, members)| {
        *generic == target && members.iter().any(|start| processor.starts_with(start))
    });
    let conflicts = |one: &str, other: &str| {
        one != other && one.trim_end_matches(['+', '-']) == other.trim_end_matches(['+', '-'])
    };
    (target == processor || is_member)
        && !needed.split(':').any(|one| present.split(':').any(|other| conflicts(one, other)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn code_runs_on_its_own_generation_and_ptx_on_later_ones() {
        for (code, gpu) in [
            ("sm_80", "sm_86"),
            ("compute_80", "sm_120"),
            ("sm_90a", "sm_90"),
            ("sm_100f", "sm_103"),
            ("gfx90a:xnack-", "gfx90a"),
            ("gfx90a:xnack-", "gfx90a:sramecc+:xnack-"),
            ("gfx11-generic", "gfx1101"),
        ] {
            assert!(runs_on(code, gpu), "{code} {gpu}");
        }
        for (code, gpu) in [
            ("sm_86", "sm_80"),
            ("sm_80", "sm_90"),
            ("sm_87", "sm_89"),
            ("compute_90a", "sm_100"),
            ("compute_90", "sm_89"),
            ("gfx90a", "gfx942"),
            ("gfx90a:xnack+", "gfx90a:xnack-"),
            ("gfx9-generic", "gfx942"),
            ("gfx11-generic", "sm_90"),
            ("AMD (compressed)", "gfx942"),
        ] {
            assert!(!runs_on(code, gpu), "{code} {gpu}");
        }
    }
}
