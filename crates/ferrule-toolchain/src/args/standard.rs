//! The C++ standard that a command's flags choose.

use std::ffi::{OsStr, OsString};

use ferrule_sys::argv;

use crate::args::flags;

/// Whether the last flag that names a standard names one from before the year `20{least}`.
pub fn is_older(flags: &[OsString], least: u32) -> bool {
    let named = flags::with_previous(flags).filter_map(|(previous, flag)| year_of(previous, flag));
    named.last().is_some_and(|year| year < 2000 + least)
}

/// The `flag` with the standard `least`, if it names an older one. GNU's extensions stay on or off.
pub(crate) fn raised(previous: &OsStr, flag: &OsStr, least: u32) -> Option<OsString> {
    year_of(previous, flag).filter(|year| *year < 2000 + least)?;
    Some(format!("{}++{least}", flag.to_str()?.rsplit_once("++")?.0).into())
}

/// Like [`raised`], for each of the flags.
pub fn all_raised(flags: &[OsString], least: u32) -> Vec<OsString> {
    flags::with_previous(flags)
        .map(|(previous, it)| raised(previous, it, least).unwrap_or(it.into()))
        .collect()
}

fn year_of(previous: &OsStr, flag: &OsStr) -> Option<u32> {
    let is_standard = ["-std", "--std"].iter().any(|it| previous == *it)
        || ["-std=", "--std=", "-std:", "/std:", "-Xcompiler=-std="]
            .iter()
            .any(|it| argv::starts_with(flag, it));
    Some(match flag.to_str().filter(|_| is_standard)?.rsplit_once("++")?.1 {
        "98" => 1998,
        "0x" => 2011,
        "1y" => 2014,
        "1z" => 2017,
        "2a" => 2020,
        "2b" => 2023,
        "2c" | "latest" => 2026,
        digits => 2000 + u32::from(digits.parse::<u8>().ok()?),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_old_standard_of_cpp_is_raised() {
        let list = |flags: &str| argv::list(&Vec::from_iter(flags.split(' ')));
        let old = list("-std=gnu++1z --std c++14 /std:c++17 -std=c11 -DA=-std=c++17 -std=c++98");
        let new = list("-std=gnu++20 --std c++20 /std:c++20 -std=c11 -DA=-std=c++17 -std=c++20");
        assert_eq!(all_raised(&old, 20), new);
        assert!(is_older(&old, 20) && !is_older(&new, 20));
        assert!(!is_older(&list("-std=c++17 -std=c++2a"), 20) && !is_older(&list("-O2"), 20));
    }
}
