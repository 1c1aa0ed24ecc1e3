//! Reads a package's version without running its code.

use std::path::Path;

use ferrule_engine::Error;

const LARGEST_FILE: u64 = 16 << 20;

/// Reads the last unindented assignment to `__version__`, or a file that holds only a version.
pub fn version_in(file: &Path) -> Result<String, Error> {
    let bytes = ferrule_cache::read_at_most(file, LARGEST_FILE).map_err(Error::Source)?;
    parse(&ferrule_sys::text::decode(&bytes)).map(String::from).ok_or_else(|| {
        Error::Invalid(format!("`{}` has no line like `__version__ = \"1.0\"`", file.display()))
    })
}

fn parse(text: &str) -> Option<&str> {
    let is_version = |text: &&str| {
        text.trim_start_matches('v').starts_with(|first: char| first.is_ascii_digit())
            && text.chars().all(|letter| letter.is_ascii_alphanumeric() || ".+!-_".contains(letter))
    };
    let assigns = |line: &&str| {
        line.strip_prefix("__version__")
            .is_some_and(|rest| rest.trim_start().starts_with(['=', ':']) && rest.contains('='))
    };
    let Some(line) = text.split(['\n', '\r']).rfind(assigns) else {
        return Some(text.trim()).filter(is_version);
    };
    let value = line.split('#').next()?.rsplit('=').next()?.trim();
    ['"', '\'']
        .iter()
        .find_map(|quote| value.strip_prefix(*quote)?.strip_suffix(*quote))
        .filter(is_version)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_literal_counts() {
        for text in [
            "1.2\n",
            "\u{feff}__version__='1.2'\r\n",
            "import x\n__version__: str = \"1.2\"  # a = b",
            "__version__ = version = '1.2'\n__version_info__ = (1, 2)",
        ] {
            assert_eq!(parse(&ferrule_sys::text::decode(text.as_bytes())), Some("1.2"), "{text}");
        }
        for text in ["", "__version__ = get()", "__version__ = '1' + x", "# __version__ = '1.2'"] {
            assert_eq!(parse(text), None, "{text}");
        }
    }
}
