//! Translates between gcc's flags and those of Microsoft's compiler and linker.

use std::ffi::OsString;

use ferrule_sys::argv;

use crate::family::interface::driver;

/// gcc's flags that mean nothing to Microsoft's compiler, or are its default.
const NOT_FOR_MSVC: &[&str] =
    &["-fPIC", "-fvisibility=hidden", "-fno-strict-aliasing", "-Wno-psabi", "-pthread"];

/// Puts Microsoft's flags for folders into gcc's spelling, so that the folders become anchors.
pub(super) fn adopt(flags: Vec<OsString>) -> Vec<OsString> {
    let respell = |flag: OsString| {
        let Some(text) = flag.to_str().and_then(|text| text.strip_prefix(['/', '-'])) else {
            return flag;
        };
        match text.split_at_checked("libpath:".len()) {
            Some((name, folder)) if name.eq_ignore_ascii_case("libpath:") => {
                argv::joined("-L", folder)
            }
            _ => text
                .strip_prefix('I')
                .filter(|_| !is_linker_option(text))
                .map_or(flag.clone(), |it| argv::joined("-I", it)),
        }
    };
    flags.into_iter().map(respell).collect()
}

/// Whether `text` is a linker option such as `/INCLUDE:symbol`, and not a folder as in
/// `/IC:\folder`.
fn is_linker_option(text: &str) -> bool {
    let name = text.split(':').next().unwrap_or_default().to_ascii_uppercase();
    ["INCLUDE", "INCREMENTAL", "IGNORE", "IMPLIB", "INTEGRITYCHECK"].contains(&name.as_str())
}

pub(super) fn for_compiler(flag: OsString) -> Option<OsString> {
    if let Some(plain) = driver::as_plain_folder(&flag, &["-isystem", "-iquote", "-idirafter"]) {
        return Some(plain);
    }
    if let Some(standard) = flag.to_str().and_then(|flag| flag.strip_prefix("-std=")) {
        return Some(format!("/std:{}", standard.replace("gnu", "c")).into());
    }
    Some(match flag.to_str().unwrap_or_default() {
        text if NOT_FOR_MSVC.contains(&text) => return None,
        "-O2" | "-O3" => "/O2".into(),
        "-O0" => "/Od".into(),
        // `/Zi` and `/ZI` put debugging information in a separate file, which is not cached.
        "-g" | "/Zi" | "-Zi" | "/ZI" | "-ZI" => "/Z7".into(),
        _ => flag,
    })
}

pub(super) fn for_linker(flag: OsString) -> Option<OsString> {
    if let Some(folder) = argv::strip(&flag, "-L") {
        return Some(argv::joined("/LIBPATH:", folder));
    }
    if let Some(name) = argv::strip(&flag, "-l:") {
        return Some(name.into());
    }
    if let Some(name) = argv::strip(&flag, "-l") {
        return Some([name, ".lib".as_ref()].into_iter().collect());
    }
    match flag.to_str().unwrap_or_default() {
        "-shared" => Some("/DLL".into()),
        text if NOT_FOR_MSVC.contains(&text) => None,
        _ => Some(flag),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn microsofts_tools_get_their_own_spelling() {
        let given = |text: &str| adopt(text.split(' ').map(Into::into).collect());
        let text = |flags: Vec<OsString>| flags.join(" ".as_ref());
        let compile = given(r"/IC:\a -isystem b -fPIC -O3 -std=gnu11 -std=c++17 /Zi /MD");
        assert_eq!(
            text(compile.into_iter().filter_map(for_compiler).collect()),
            r"-IC:\a -I b /O2 /std:c11 /std:c++17 /Z7 /MD"
        );
        let link = given("-shared /libpath:a -Lb -lcuda -l:x.lib y.lib -INCLUDE:z");
        assert_eq!(
            text(link.into_iter().filter_map(for_linker).collect()),
            "/DLL /LIBPATH:a /LIBPATH:b cuda.lib x.lib y.lib -INCLUDE:z"
        );
    }
}
