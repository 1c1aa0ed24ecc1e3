//! Unpacks a wheel's libraries into a temporary folder, so that they can find each other.

use std::collections::BTreeSet;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use zip::ZipArchive;

use crate::Surroundings;
use crate::report::{Report, report};
use crate::search::Resolver;

/// The size limit for a wheel's unpacked libraries: several times what torch's take.
const LARGEST_UNPACKED: u64 = 16 << 30;

/// A report on each library. `pending` names the packages that will be installed with the wheel,
/// and a library that one of them is likely to bring is no problem.
pub fn inspect_wheel(
    wheel: &Path,
    surroundings: &Surroundings,
    pending: &[String],
    kernels_up_to: u64,
) -> io::Result<Vec<Report>> {
    let folder = tempfile::tempdir()?;
    let files = unpack(wheel, folder.path()).map_err(|error| {
        io::Error::other(format!("cannot unpack `{}`: {error}", wheel.display()))
    })?;
    let folders: BTreeSet<_> =
        files.iter().filter_map(|file| file.parent()).map(PathBuf::from).collect();
    let mut resolver = Resolver::new(surroundings);
    resolver.wheel = Some((folder.path().into(), folders.into_iter().collect()));
    resolver.pending = pending;

    let prefix = format!("{}/", folder.path().display());
    let mut reports: Vec<_> =
        files.iter().map(|file| report(file, &mut resolver, kernels_up_to)).collect();
    for report in &mut reports {
        let paths = report.needs.iter_mut().filter_map(|need| need.path.as_mut());
        let problems = report.problems.iter_mut().flat_map(|it| [&mut it.message, &mut it.hint]);
        for text in paths.chain(problems).chain([&mut report.file]) {
            *text = text.replace(&prefix, "");
        }
    }
    Ok(reports)
}

fn unpack(wheel: &Path, folder: &Path) -> io::Result<BTreeSet<PathBuf>> {
    let mut archive = ZipArchive::new(ferrule_cache::open_regular(wheel)?)?;
    let (mut libraries, mut total) = (Vec::new(), 0_u64);
    for index in 0..archive.len() {
        let member = archive.by_index_raw(index)?;
        // Skip a member whose name leads out of the folder.
        if let Some(name) =
            member.enclosed_name().filter(|name| member.is_file() && is_library(name))
        {
            total = total.saturating_add(member.size());
            libraries.push((index, folder.join(name), member.size()));
        }
    }
    if total > LARGEST_UNPACKED {
        return Err(io::Error::other(format!(
            "its libraries take more than {} GiB",
            LARGEST_UNPACKED >> 30
        )));
    }
    for (index, path, size) in &libraries {
        fs_err::create_dir_all(path.parent().unwrap_or(folder))?;
        // Ask for one byte more than the size, so that the zip reader reaches the end and tests the
        // checksum.
        io::copy(&mut archive.by_index(*index)?.take(size + 1), &mut fs_err::File::create(path)?)?;
    }
    Ok(libraries.into_iter().map(|(_, path, _)| path).collect())
}

/// Whether a file is named like a shared library, such as `a.so` or `liba.so.1.2`.
fn is_library(name: &Path) -> bool {
    let name = name.to_string_lossy();
    name.trim_end_matches(|letter: char| letter.is_ascii_digit() || letter == '.').ends_with(".so")
}
