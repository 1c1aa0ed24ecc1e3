//! A list of wheels with their digests, which a release serves beside them.

use std::io::{self, Read};
use std::path::Path;

use ferrule_engine::Error;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::name::WheelName;

pub const INDEX_FILE: &str = "ferrule-wheels.json";
const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Index {
    version: u32,
    wheels: Vec<Listed>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Listed {
    /// The wheel's path relative to the index, with `/` between its parts.
    pub file: String,
    pub sha256: String,
    pub size: u64,
}

/// Lists the wheels in `folder` and in the folders directly below it, and gives their number.
pub fn write_index(folder: &Path) -> Result<usize, Error> {
    let unfit = |error: io::Error| Error::Invalid(error.to_string());
    let mut wheels = Vec::new();
    for file in wheels_in(folder).map_err(unfit)? {
        let path = folder.join(&file);
        let open = || ferrule_cache::open_regular(&path).map_err(unfit);
        if WheelName::parse(&file).is_none() || zip::ZipArchive::new(open()?).is_err() {
            return Err(Error::Invalid(format!(
                "`{}` is not a whole wheel with a wheel's name",
                path.display()
            )));
        }
        let (sha256, size) = sha256(open()?).map_err(unfit)?;
        wheels.push(Listed { file, sha256, size });
    }
    if wheels.is_empty() {
        return Err(Error::Invalid(format!("`{}` has no wheels", folder.display())));
    }
    let count = wheels.len();
    let text = serde_json::to_string_pretty(&Index { version: VERSION, wheels })
        .map_err(io::Error::other)
        .map_err(unfit)?;
    ferrule_cache::write_atomically(&folder.join(INDEX_FILE), format!("{text}\n").as_bytes())
        .map_err(unfit)?;
    Ok(count)
}

pub(crate) fn wheels_in(folder: &Path) -> io::Result<Vec<String>> {
    let names = |folder: &Path| -> io::Result<Vec<String>> {
        Ok(fs_err::read_dir(folder)?
            .flatten()
            .filter_map(|entry| entry.file_name().into_string().ok())
            .collect())
    };
    let mut files = names(folder)?;
    for name in files.clone() {
        files.extend(
            names(&folder.join(&name)).into_iter().flatten().map(|inner| format!("{name}/{inner}")),
        );
    }
    files.retain(|file| file.ends_with(".whl") && folder.join(file).is_file());
    files.sort();
    Ok(files)
}

pub(crate) fn parse(text: &[u8]) -> Result<Vec<Listed>, String> {
    let value: serde_json::Value = serde_json::from_slice(ferrule_sys::text::without_bom(text))
        .map_err(|_| "it is not JSON")?;
    if value["version"].as_u64().is_some_and(|version| version > VERSION.into()) {
        return Err(format!(
            "its format is version {}, which needs a newer Ferrule",
            value["version"]
        ));
    }
    let Index { wheels, .. } =
        serde_json::from_value(value).map_err(|error| format!("it is not an index: {error}"))?;
    let leaves = |wheel: &&Listed| {
        wheel.file.split('/').any(|part| ["", ".."].contains(&part) || part.contains([':', '\\']))
    };
    match wheels.iter().find(leaves) {
        Some(wheel) => Err(format!("it lists `{}`, which is outside its folder", wheel.file)),
        None => Ok(wheels),
    }
}

/// The SHA-256 of `source` in hexadecimal, and its size.
pub(crate) fn sha256(mut source: impl Read) -> io::Result<(String, u64)> {
    let (mut hasher, mut size, mut buffer) = (Sha256::new(), 0, vec![0; 1 << 16]);
    while let count @ 1.. = source.read(&mut buffer)? {
        hasher.update(&buffer[..count]);
        size += count as u64;
    }
    Ok((hex::encode(hasher.finalize()), size))
}
