//! Splits a `#define` as the preprocessor lists it, which is on one line and with single spaces.

use bstr::ByteSlice;
use ferrule_cxx::lexer::words;

pub(crate) struct Define<'a> {
    pub name: &'a [u8],
    /// With their parentheses.
    pub parameters: &'a [u8],
    pub body: &'a [u8],
}

impl<'a> Define<'a> {
    pub fn of(line: &'a [u8]) -> Option<Self> {
        let rest = line.strip_prefix(b"#define ")?;
        let name = words::all(rest).next()?;
        let rest = rest.strip_prefix(name)?;
        let length = if rest.starts_with(b"(") { rest.find_byte(b')')? + 1 } else { 0 };
        let (parameters, body) = rest.split_at(length);
        Some(Self { name, parameters, body })
    }
}
