//! Chooses the id after which nvcc names a source's anonymous namespace and its private device symbols.
//!
//! nvcc's own id is known only once a front end has run. For a source that has only templates it comes from the
//! clock, so no two runs of a stage would agree.
//!
//! The linker merges two sources' symbols if they share an id. So the id covers the source's path and text, the
//! host's preprocessed code, and the flags of the preprocessor and of the device's tools.

use std::ffi::OsString;
use std::io;
use std::path::Path;

use bstr::ByteSlice;
use ferrule_sys::{argv, streaming_io};

use crate::family::nvcc::plan::{ID_FILE, Plan, has, value};
use crate::step::compile::nvcc_steps::step_cache::StepCache;

/// The starts of the words that name the architectures. Builds for other lists of them are to share stages.
const ARCHITECTURES: [&str; 3] = ["-D__CUDA_ARCH_LIST__=", "-arch=", "compute_"];

/// Writes the id for all front ends, once the host's has its input. `name_macro` counts only through the code.
pub(super) fn write(plan: &Plan, cache: &StepCache, name_macro: &str) -> io::Result<()> {
    let host = &plan.chains[0];
    let path_after =
        |flag| value(&host.front_end, flag).map(Path::new).ok_or(io::ErrorKind::InvalidInput);
    let device = plan
        .chains
        .get(1)
        .into_iter()
        .flat_map(|it| it.front_end.iter().chain(it.assemblers.iter().take(1).flatten()));
    // Relocatable code has global symbols with the id, and one source may be linked once for each architecture.
    let is_relocatable = has(&host.front_end, "--device-c");
    let matters = |word: &&OsString| {
        let starts = |start: &str| argv::starts_with(word, start);
        let has = |text: &str| word.as_encoded_bytes().contains_str(text);
        let is_ignored = starts("-W") && !starts("-Wp,")
            || has("-prefix-map=")
            || has(&format!("{name_macro}="));
        !is_ignored
            && !Path::new(word).starts_with(cache.scratch)
            && (is_relocatable || !ARCHITECTURES.into_iter().any(starts))
    };
    let mut hasher = blake3::Hasher::new();
    for word in host.preprocess.iter().chain(device).filter(matters) {
        hasher.update(&cache.without_temporary_folders(word)).update(b"\0");
    }
    hasher.update(&fs_err::read(path_after("--orig_src_path_name")?)?);
    streaming_io::copy_lines(
        host.input().ok_or(io::ErrorKind::InvalidInput)?,
        &mut hasher,
        |text| {
            let is_code = |line: &&[u8]| !line.starts_with(b"#") && !line.trim_ascii().is_empty();
            bstr::concat(text.lines_with_terminator().filter(is_code))
        },
    )?;
    fs_err::write(path_after(ID_FILE)?, format!("_{:.16}", hasher.finalize().to_hex()))
}
