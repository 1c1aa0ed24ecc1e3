//! The dependency file that a build system asks its compiler for.

use std::path::{Path, PathBuf};

use bstr::ByteSlice;

#[derive(Debug, Default, PartialEq, Eq)]
pub struct DependencyFile {
    pub file: PathBuf,
    /// The targets of its rule, in make's syntax.
    pub(crate) targets: Vec<Vec<u8>>,
    pub lists_system_headers: bool,
    /// Whether each header gets an empty rule, so that make goes on once the header is gone.
    pub(crate) has_empty_rules: bool,
}

impl DependencyFile {
    pub(crate) fn add_escaped_target(&mut self, target: &Path) {
        self.targets.push(escaped(target));
    }

    pub(crate) fn with_defaults_for(mut self, object: &Path) -> Self {
        if self.targets.is_empty() {
            self.add_escaped_target(object);
        }
        if self.file.as_os_str().is_empty() {
            self.file = object.with_extension("d");
        }
        self
    }

    pub fn text(&self, source: &Path, headers: &[PathBuf]) -> Vec<u8> {
        let headers = Vec::from_iter(headers.iter().map(|it| escaped(it)));
        let inputs = bstr::join(" \\\n ", [&escaped(source)].into_iter().chain(&headers));
        let mut text = [&bstr::join(" ", &self.targets)[..], b": ", &inputs, b"\n"].concat();
        for header in headers.iter().filter(|_| self.has_empty_rules) {
            text.extend(header.iter().chain(b":\n"));
        }
        text
    }
}

/// A path in make's syntax, where backslashes are special only before a space.
fn escaped(path: &Path) -> Vec<u8> {
    let mut text = Vec::new();
    for &byte in path.as_os_str().as_encoded_bytes() {
        match byte {
            b' ' | b'\t' => {
                let before = text.len() - text.trim_end_with(|it| it == '\\').len();
                text.extend(std::iter::repeat_n(b'\\', before + 1));
            }
            b'#' => text.push(b'\\'),
            b'$' => text.push(b'$'),
            _ => {}
        }
        text.push(byte);
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::deps::depfile;

    proptest::proptest! {
        #[test]
        fn every_name_is_read_back(name in r"[a #$\\é\t]{0,8}h") {
            let rule = DependencyFile::default().with_defaults_for(depfile::TARGET.as_ref());
            let text = rule.text("a.c".as_ref(), &[name.clone().into()]);
            assert_eq!(depfile::parse(&text).unwrap(), ["a.c", &name].map(PathBuf::from));
        }
    }
}
