//! The lists of files that compilers and linkers say they read.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use ferrule_sys::argv;

/// The target that compilers are told to name, so that no path stands before the colon.
pub const TARGET: &str = "out";

/// The flags that make gcc or clang write such a rule to `file`.
pub fn flags(file: &Path) -> Vec<OsString> {
    vec!["-MD".into(), "-MT".into(), TARGET.into(), "-MF".into(), file.into()]
}

/// The prerequisites of a compiler's one rule.
pub fn parse(text: &[u8]) -> Option<Vec<PathBuf>> {
    let mut rest = text.strip_prefix(TARGET.as_bytes())?.trim_ascii_start().strip_prefix(b":")?;
    let mut paths = Vec::new();
    loop {
        match rest {
            [] | [b'\n', ..] => return Some(paths),
            [b'\\', b'\n', tail @ ..]
            | [b'\\', b'\r', b'\n', tail @ ..]
            | [b' ' | b'\t' | b'\r', tail @ ..] => rest = tail,
            _ => paths.push(take_path(&mut rest)),
        }
    }
}

/// Parses a linker's depfile. Paths come from its empty rules, since only there does each have a
/// line of its own.
pub fn parse_linker(text: &[u8], workdir: &Path) -> Option<Vec<PathBuf>> {
    let (first_rule, rest) = text.split_once_str("\n\n")?;
    let rules: Vec<_> = rest.lines().filter_map(|line| line.strip_suffix(b":")).collect();
    // Check the empty rules against the first rule. Linkers do not notice a full disk while they
    // write the file, so it may be truncated.
    let unmatched = rules.iter().fold(first_rule.split_once_str(": ")?.1, |mut rest, rule| {
        rest = rest.trim_start_with(|letter| letter == ' ' || letter == '\n');
        rest = rest.strip_prefix(b"\\\n").map_or(rest, |rest| rest.trim_ascii_start());
        rest.strip_prefix(*rule).unwrap_or(rest)
    });
    if rules.is_empty() || !unmatched.trim_ascii().is_empty() {
        return None;
    }
    // lld escapes paths, while GNU ld and mold do not.
    let read = |mut rule: &[u8]| {
        Some(argv::path(rule))
            .filter(|raw| workdir.join(raw).exists())
            .unwrap_or_else(|| take_path(&mut rule))
    };
    Some(rules.into_iter().map(read).collect())
}

fn take_path(rest: &mut &[u8]) -> PathBuf {
    let mut path = Vec::new();
    loop {
        let backslashes = rest.iter().take_while(|&&byte| byte == b'\\').count();
        let (kept, letter, used) = match rest[backslashes..] {
            // Backslashes are doubled only before a space. With an odd count, the last escapes it.
            [space @ (b' ' | b'\t'), ..] if backslashes % 2 == 1 => {
                (backslashes / 2, Some(space), backslashes + 1)
            }
            [b' ' | b'\t', ..] => (backslashes / 2, None, backslashes),
            [b'#', ..] => (backslashes.saturating_sub(1), Some(b'#'), backslashes + 1),
            [b'$', b'$', ..] => (backslashes, Some(b'$'), backslashes + 2),
            [b'\n', ..] | [b'\r', b'\n', ..] => {
                (backslashes.saturating_sub(1), None, backslashes.saturating_sub(1))
            }
            [] => (backslashes, None, backslashes),
            [letter, ..] => (backslashes, Some(letter), backslashes + 1),
        };
        path.extend(std::iter::repeat_n(b'\\', kept).chain(letter));
        *rest = &rest[used..];
        if letter.is_none() {
            return argv::path(&path);
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn escapes_and_continuations_are_undone() {
        let text = b"out : a\\ b$$c\\#d/v.h \\\n  e\\f g\\\\\\ h i:j\\\r\n k\n\nignored:\n";
        let expected = ["a b$c#d/v.h", "e\\f", "g\\ h", "i:j", "k"].map(PathBuf::from);
        assert_eq!(parse(text).unwrap(), expected);
        assert_eq!(parse(b"something else"), None);
    }

    #[test]
    fn linkers_may_escape_or_not() {
        let folder = tempfile::tempdir().unwrap();
        fs_err::write(folder.path().join("a b.o"), "").unwrap();
        let paths = parse_linker(b"x.so: a b.o a\\ b.o\n\na b.o:\n\na\\ b.o:\n", folder.path());
        assert_eq!(paths.unwrap(), ["a b.o", "a b.o"].map(PathBuf::from));
    }

    /// Escapes a name as gcc does in a depfile.
    fn escape(name: &str) -> String {
        let mut escaped = String::new();
        for (index, letter) in name.char_indices() {
            let backslashes = index - name[..index].trim_end_matches('\\').len();
            match letter {
                ' ' | '\t' => escaped += &"\\".repeat(backslashes + 1),
                '#' => escaped.push('\\'),
                '$' => escaped.push('$'),
                _ => {}
            }
            escaped.push(letter);
        }
        escaped
    }

    proptest! {
        #[test]
        fn any_names_come_back(
            names in prop::collection::vec((r"[a-c/.:$#é \t\\]{0,8}[a-c]", any::<bool>()), 0..6),
        ) {
            let word = |(name, wraps): &(String, bool)| {
                format!("{}{}", if *wraps { " \\\n " } else { " " }, escape(name))
            };
            let text = format!("out:{}\n", names.iter().map(word).collect::<String>());
            let expected: Vec<_> = names.iter().map(|(name, _)| PathBuf::from(name)).collect();
            prop_assert_eq!(parse(text.as_bytes()), Some(expected));
        }

        #[test]
        fn a_linkers_list_is_whole_or_refused(
            names in prop::collection::vec("/[ab$]{1,3}", 1..6),
            separator in prop::sample::select(&[" ", " \\\n  "][..]),
            cut: prop::sample::Index,
        ) {
            let first_rule: String = names.iter().map(|it| format!("{separator}{}", escape(it))).collect();
            let rules: String = names.iter().map(|it| format!("\n{}:\n", escape(it))).collect();
            let text = format!("x.so:{first_rule}\n{rules}").into_bytes();
            let nowhere = Path::new("/nowhere");
            prop_assert_eq!(parse_linker(&text, nowhere), Some(names.iter().map(PathBuf::from).collect()));
            prop_assert_eq!(parse_linker(&text[..cut.index(text.len() - 1)], nowhere), None);
        }
    }
}
