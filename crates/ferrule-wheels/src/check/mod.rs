//! Whether a downloaded wheel is whole, is the right package, and would work on this machine.

pub(crate) mod gpus;
pub(crate) mod requirements;

use std::io::{self, Read};
use std::path::Path;

use ferrule_engine::{Env, Host};
use ferrule_inspect::{ProblemKind, Report, Surroundings};
use zip::ZipArchive;

use crate::Wanted;
use crate::name::is_same_project;
use gpus::WantedGpus;

const LARGEST_UNPACKED: u64 = 32 << 30;
const LARGEST_METADATA: u64 = 16 << 20;

/// Checks that the file is an intact wheel of the wanted release, and gives the text of its
/// `METADATA`.
pub(crate) fn archive(file: &Path, wanted: &Wanted) -> Result<String, String> {
    let open = || ferrule_cache::open_regular(file).map_err(|error| error.to_string());
    let mut start = Vec::new();
    let _ = open()?.take(200).read_to_end(&mut start);
    if start.trim_ascii_start().starts_with(b"<") {
        return Err("it is a web page, not a wheel".into());
    }
    let damaged = |error: &dyn std::fmt::Display| format!("it is not a whole zip file ({error})");
    let mut archive = ZipArchive::new(open()?).map_err(|error| damaged(&error))?;
    let (mut metadata, mut total) = (None, 0_u64);
    for index in 0..archive.len() {
        let member = archive.by_index(index).map_err(|error| damaged(&error))?;
        let name = member.enclosed_name().ok_or("it has a file outside its folder")?;
        total = total.saturating_add(member.size());
        if total > LARGEST_UNPACKED {
            return Err(format!("it unpacks to more than {} GiB", LARGEST_UNPACKED >> 30));
        }
        let is_metadata = name.iter().count() == 2
            && name.to_string_lossy().replace('\\', "/").ends_with(".dist-info/METADATA");
        let size = member.size();
        // Ask for one byte more than the size, so that the zip reader reaches the end and tests the
        // checksum.
        let mut member = member.take(size + 1);
        let copied = match is_metadata && size <= LARGEST_METADATA {
            true => io::copy(&mut member, metadata.insert(Vec::new())),
            false => io::copy(&mut member, &mut io::sink()),
        };
        copied.map_err(|error| damaged(&error))?;
    }
    let metadata = String::from_utf8_lossy(&metadata.ok_or("it has no METADATA")?).into_owned();
    let field = |name: &str| {
        metadata.lines().find_map(|line| line.strip_prefix(name)).unwrap_or_default().trim()
    };
    let (project, version) = (field("Name:"), field("Version:"));
    let is_right = is_same_project(project, &wanted.project)
        && version.split('+').next() == Some(wanted.public_version());
    if is_right { Ok(metadata) } else { Err(format!("it holds {project} {version}")) }
}

/// Checks that the wheel's libraries would load here, and have code for the wanted GPUs. `pending`
/// names the packages that will be installed with the wheel.
pub(crate) fn binaries(
    file: &Path,
    wanted: &Wanted,
    pending: &[String],
    gpus: &WantedGpus,
    host: &Host,
    env: &Env,
) -> Result<(), String> {
    // Assume NVIDIA's driver, since container images are built on machines without one.
    let surroundings =
        Surroundings { assumes_driver: true, ..ferrule_engine::surroundings(host, env) };
    let reports = ferrule_inspect::inspect_wheel(file, &surroundings, pending, 0)
        .map_err(|error| error.to_string())?;
    let extensions = extensions(&reports, wanted);
    let dependencies = dependencies(&extensions, &reports);
    let (mut modules, mut others) = (Vec::new(), Vec::new());
    for report in &reports {
        let is_in = |group: &[&Report]| group.iter().any(|it| it.file == report.file);
        let (is_extension, is_module) = (is_in(&extensions), !report.modules.is_empty());
        // Any problem is fatal in an extension or its dependencies. Another module is optional, and
        // may lack a library such as MPI. Any other library is a plugin, whose problems are
        // ignored.
        let fatal = report.problems.iter().find(|problem| {
            is_extension
                || is_in(&dependencies)
                || is_module && problem.kind != ProblemKind::MissingLibrary
        });
        match fatal {
            Some(it) => return Err(format!("`{}` would not load: {}", report.file, it.message)),
            None if !report.problems.is_empty() => {}
            None if is_extension || is_module => modules.push(report),
            None => others.push(report),
        }
    }
    // Check the modules and their bundled libraries separately: each group needs its own code for
    // the GPU.
    gpus.check(&modules)?;
    gpus.check(&dependencies)?;
    let has_code = |report: &&Report| !report.gpu_architectures.is_empty();
    match modules.iter().chain(&dependencies).any(has_code) {
        true => Ok(()),
        false => gpus.check(&others),
    }
}

/// The libraries that the package declares, or failing those its modules, or failing those all.
fn extensions<'a>(reports: &'a [Report], wanted: &Wanted) -> Vec<&'a Report> {
    let is_declared = |report: &&Report| {
        let (folder, file) = report.file.rsplit_once('/').unwrap_or(("", &report.file));
        let name =
            format!(".{}.{}", folder.replace('/', "."), file.split('.').next().unwrap_or(file));
        // `ext_package` and a wheel's `.data` folder put more before a name.
        wanted.extensions.iter().any(|it| name.ends_with(&format!(".{}", it.replace('/', "."))))
    };
    let groups = [
        reports.iter().filter(is_declared).collect(),
        reports.iter().filter(|report| !report.modules.is_empty()).collect(),
    ];
    groups.into_iter().find(|it: &Vec<_>| !it.is_empty()).unwrap_or(reports.iter().collect())
}

/// The wheel's other libraries that are loaded with `roots`.
fn dependencies<'a>(roots: &[&'a Report], reports: &'a [Report]) -> Vec<&'a Report> {
    let (mut loaded, mut next) = (roots.to_vec(), 0);
    while let Some(&dependent) = loaded.get(next) {
        for report in reports {
            let name = report.file.rsplit('/').next();
            let is_needed = dependent.needs.iter().any(|need| {
                // Paths inside the wheel are relative.
                need.path.as_ref().is_some_and(|it| !it.starts_with('/'))
                    && Some(&*need.name) == name
            });
            if is_needed && loaded.iter().all(|it| it.file != report.file) {
                loaded.push(report);
            }
        }
        next += 1;
    }
    loaded.split_off(roots.len())
}
