//! The packages that a wheel requires. pip installs them only after it has the wheel.

use ferrule_engine::Host;
use pep508_rs::Requirement;

use crate::Wanted;
use crate::name::is_same_project;

/// The required packages that are not installed yet, from both `setup.py` and the wheel's metadata.
pub(crate) fn pending(metadata: &str, wanted: &Wanted, host: &Host) -> Vec<String> {
    let installed: Vec<_> = (host.import_path.iter())
        .flat_map(|folder| fs_err::read_dir(folder).into_iter().flatten().flatten())
        .filter_map(|entry| {
            let name = entry.file_name().into_string().ok()?;
            let stem = name.strip_suffix(".dist-info").or(name.strip_suffix(".egg-info"))?;
            stem.split('-').next().map(String::from)
        })
        .collect();
    let headers = metadata.lines().take_while(|line| !line.is_empty());
    let own = headers.filter_map(|line| line.strip_prefix("Requires-Dist:"));
    let mut names: Vec<_> =
        own.chain(wanted.requirements.iter().map(String::as_str)).flat_map(names_in).collect();
    names.retain(|name| !installed.iter().any(|it| is_same_project(it, name)));
    names
}

/// The names in a requirement: its package, and `package-extra` for each extra. Empty if the
/// requirement applies only with one of the wheel's own extras.
fn names_in(requirement: &str) -> Vec<String> {
    let parsed = requirement.trim().parse::<Requirement>().ok();
    let Some(Requirement { name, extras, .. }) = parsed.filter(|it| it.marker.evaluate_extras(&[]))
    else {
        return Vec::new();
    };
    extras.iter().map(|extra| format!("{name}-{extra}")).chain([name.to_string()]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_requirement_gives_its_package_and_extras() {
        for (requirement, expected) in [
            (" nvidia-nccl-cu13>=2.27; sys_platform == 'linux'", &["nvidia-nccl-cu13"][..]),
            ("kit [blas, fft] (==13.2)", &["kit-blas", "kit-fft", "kit"]),
            ("mpi4py; extra == 'mpi'", &[]),
        ] {
            assert_eq!(names_in(requirement), expected);
        }
    }
}
