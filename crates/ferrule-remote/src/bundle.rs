//! A cache's extensions in one zip file: a record of their manifests, and each blob by its digest.
//!
//! No name in the file is ever used as a path.

use std::collections::HashSet;
use std::io::{self, BufReader, Read, Write};
use std::path::Path;

use ferrule_cache::{Blob, Index, Key, Manifest, Store, open_regular, os, record};
use zip::write::SimpleFileOptions;
use zip::{ZipArchive, ZipWriter};

use crate::Keys;

/// The archive member that lists the manifests. A new format must get another name.
const CONTENTS: &str = "ferrule-bundle-v1";
/// The member with the signature of that list. It covers the blobs, which the list names by digest.
const SIGNATURE: &str = "signature-v1";
const LARGEST_SIGNATURE: u64 = 1 << 10;
const LARGEST_CONTENTS: u64 = 256 << 20;

/// A bundle's manifests, the oldest first.
type Contents = Vec<(Key, Manifest)>;

pub struct Counts {
    pub extensions: usize,
    pub support_objects: usize,
}

impl Counts {
    fn of(contents: &Contents) -> Self {
        let support_objects = contents.iter().filter(|it| it.1.is_support_object()).count();
        Self { extensions: contents.len() - support_objects, support_objects }
    }
}

/// Writes the store's extensions and support objects to `file`, and gives the number of each. If there are none, `file` is
/// left as it was.
pub fn export(
    store: &Store,
    file: &Path,
    keys: &Keys,
    check_stop: &mut dyn FnMut() -> io::Result<()>,
) -> io::Result<Counts> {
    let folder = file.parent().unwrap_or(file);
    fs_err::create_dir_all(folder)?;
    let mut archive = ZipWriter::new(os::temporary_file_in(folder)?);
    let (mut contents, mut written) = (Contents::new(), HashSet::new());
    for (key, manifest) in [store.manifests(Index::Extensions), store.support_objects()].concat() {
        let blobs = manifest.blobs().into_iter().filter(|blob| !written.contains(&blob.name()));
        let found = blobs.map(|blob| Some((blob.name(), store.find_blob(&blob)?)));
        // Skip an extension if trimming has removed one of its blobs.
        let Some(found) = found.collect::<Option<Vec<_>>>() else { continue };
        for (name, path) in found {
            check_stop()?;
            let mut source = open_regular(&path)?;
            let is_large = source.metadata()?.len() >= 1 << 31;
            archive.start_file(&name, SimpleFileOptions::default().large_file(is_large))?;
            io::copy(&mut source, &mut archive)?;
            written.insert(name);
        }
        contents.push((key, manifest));
    }
    archive.start_file(CONTENTS, SimpleFileOptions::default())?;
    let bytes = record::encode(&contents)?.1;
    archive.write_all(&bytes)?;
    if let Some(signature) = keys.sign(CONTENTS, &bytes) {
        archive.start_file(SIGNATURE, SimpleFileOptions::default())?;
        archive.write_all(&signature)?;
    }
    let draft = archive.finish()?;
    if !contents.is_empty() {
        fs_err::rename(draft.into_temp_path().as_ref() as &Path, file)?;
    }
    Ok(Counts::of(&contents))
}

/// Adds a bundle's extensions and support objects to the store, and gives the number of each. If any is damaged, none is
/// published.
pub fn import(
    store: &Store,
    file: &Path,
    keys: &Keys,
    limit: u64,
    check_stop: &mut dyn FnMut() -> io::Result<()>,
) -> io::Result<Counts> {
    let invalid = |problem: &str| io::Error::new(io::ErrorKind::InvalidData, problem);
    let mut archive = ZipArchive::new(BufReader::new(open_regular(file)?))
        .map_err(|_| invalid("it is not a bundle, or not a whole one"))?;
    let is_later = archive.file_names().flatten().any(|name| name.starts_with("ferrule-bundle-"));
    let mut bytes = Vec::new();
    match archive.by_name(CONTENTS) {
        Ok(member) => member.take(LARGEST_CONTENTS).read_to_end(&mut bytes)?,
        Err(_) if is_later => return Err(invalid("a later Ferrule wrote it: upgrade this one")),
        Err(_) => return Err(invalid("it is not a bundle")),
    };
    let mut signature = Vec::new();
    let member = archive.by_name(SIGNATURE).ok();
    let length = member.map(|it| it.take(LARGEST_SIGNATURE).read_to_end(&mut signature));
    keys.check(CONTENTS, &bytes, length.map(|_| &signature[..]))
        .map_err(|problem| invalid(&format!("it is {problem}")))?;
    let (_, contents) =
        record::decode::<Contents>(&bytes).ok_or_else(|| invalid("it is damaged"))?;

    // Count a blob once for each file name that it is stored under, since each is a separate copy.
    let (mut blobs, mut seen, mut total) = (Vec::new(), HashSet::new(), bytes.len() as u64);
    for (_, manifest) in &contents {
        for blob in manifest.blobs() {
            let name = matches!(blob, Blob::File(_)).then_some(&manifest.artifact.name);
            if seen.insert((blob.name(), name)) {
                let size = archive
                    .by_name(&blob.name())
                    .map_err(|_| invalid("a file is missing from it"))?
                    .size();
                total = total.saturating_add(size);
                blobs.push((blob, size));
            }
        }
    }
    if total > limit {
        let problem =
            format!("it unpacks to {total} bytes, and the limit is {limit}: raise --max-size");
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, problem));
    }
    let workspace = store.workspace()?;
    for (blob, size) in blobs {
        check_stop()?;
        workspace.receive(&blob, archive.by_name(&blob.name())?, size)?;
    }
    contents.iter().try_for_each(|(key, manifest)| store.import(*key, manifest))?;
    Ok(Counts::of(&contents))
}
