//! Changes a wheel's metadata: its version, its requirements and its record of sources.

use std::io::{self, Read, Write};
use std::path::Path;

use base64::Engine;
use ferrule_engine::{Error, Host};
use ferrule_toolchain::parse_version;
use sha2::{Digest, Sha256};
use zip::write::SimpleFileOptions;
use zip::{ZipArchive, ZipWriter};

use crate::sources::record::RECORD_FILE;

pub(crate) struct Changes<'a> {
    /// pip refuses a wheel with any version but the one that it asked for.
    pub version: Option<&'a str>,
    pub requirement: Option<String>,
    pub sources: Option<&'a str>,
}

/// Writes the changed `wheel` to `target`, which may be the same file.
pub(crate) fn rewrite(wheel: &Path, changes: &Changes, target: &Path) -> io::Result<()> {
    let mut draft = ferrule_cache::os::temporary_file_in(target.parent().unwrap_or(target))?;
    copy_with(wheel, changes, draft.as_file_mut())?;
    fs_err::rename(draft.into_temp_path().as_ref() as &Path, target)
}

fn copy_with(wheel: &Path, changes: &Changes, target: &mut std::fs::File) -> io::Result<()> {
    let mut archive = ZipArchive::new(ferrule_cache::open_regular(wheel)?)?;
    let names = (0..archive.len()).map(|index| {
        let name = archive.by_index_raw(index)?.enclosed_name().unwrap_or_default();
        Ok(name.to_string_lossy().replace('\\', "/"))
    });
    let names = names.collect::<io::Result<Vec<_>>>()?;
    let mut stems = names.iter().filter_map(|name| name.strip_suffix(".dist-info/METADATA"));
    let old = stems.find(|stem| !stem.contains('/')).ok_or(io::ErrorKind::InvalidData)?;
    let project = old.split('-').next().unwrap_or(old);
    let new = changes.version.map_or(old.into(), |version| format!("{project}-{version}"));
    let rename = |name: &str| match name.strip_prefix(old) {
        Some(rest) if rest.starts_with(".dist-info") || rest.starts_with(".data") => {
            format!("{new}{rest}")
        }
        _ => name.into(),
    };
    let [metadata_name, record_name] =
        ["METADATA", "RECORD"].map(|file| format!("{old}.dist-info/{file}"));
    let mut read = |name: &str| {
        let mut text = String::new();
        archive.by_name(name)?.read_to_string(&mut text).map(|_| text)
    };
    let metadata = read(&metadata_name)?;
    let old_line = metadata.lines().find(|line| line.starts_with("Version:")).unwrap_or_default();
    let mut new_lines = changes.version.map_or(old_line.into(), |it| format!("Version: {it}"));
    let requirement = changes.requirement.iter().map(|it| format!("\nRequires-Dist: {it}"));
    new_lines.extend(requirement.filter(|it| !metadata.contains(it)));
    let metadata = metadata.replacen(&format!("\n{old_line}"), &format!("\n{new_lines}"), 1);

    let mut written = vec![(rename(&metadata_name), metadata)];
    written.extend(changes.sources.map(|it| (format!("{new}.dist-info/{RECORD_FILE}"), it.into())));
    let entry = |(name, text): &(String, String)| {
        let digest = base64::prelude::BASE64_URL_SAFE_NO_PAD.encode(Sha256::digest(text));
        format!("{name},sha256={digest},{}\n", text.len())
    };
    let old_record = read(&record_name)?;
    let kept = old_record.lines().filter(|line| !line.starts_with(&format!("{metadata_name},")));
    let record = kept.map(|line| rename(line) + "\n").chain(written.iter().map(entry)).collect();
    written.push((rename(&record_name), record));

    let mut writer = ZipWriter::new(target);
    for (index, name) in names.iter().enumerate() {
        let member = archive.by_index_raw(index)?;
        if member.is_file() && *name != metadata_name && *name != record_name {
            writer.raw_copy_file_rename(member, rename(name))?;
        }
    }
    for (name, text) in written {
        writer.start_file(name, SimpleFileOptions::default())?;
        writer.write_all(text.as_bytes())?;
    }
    Ok(writer.finish().map(drop)?)
}

/// Completes a wheel that has just been built. `sources` is its [`crate::Sources::record`].
pub fn finish(wheel: &Path, sources: &str, needs_torch: bool, host: &Host) -> Result<(), Error> {
    let requirement = torch_requirement(host).filter(|_| needs_torch);
    rewrite(wheel, &Changes { version: None, requirement, sources: Some(sources) }, wheel)
        .map_err(|error| Error::Invalid(format!("cannot complete `{}`: {error}", wheel.display())))
}

/// The torch that a wheel for this machine works with. pip's cache offers a wheel to every environment
/// with the same Python, so the wheel itself must say.
pub(crate) fn torch_requirement(host: &Host) -> Option<String> {
    let (major, minor) = parse_version(&host.framework.as_ref()?.version)?;
    Some(format!("torch=={major}.{minor}.*"))
}
