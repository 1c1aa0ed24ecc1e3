//! Finds signs of the inputs that a compiler does not list: the assembler's files, and the clock.
//!
//! These search the bytes, since in C the assembler's directives stand inside string literals.

use bstr::ByteSlice;
use memchr::memmem;

use crate::lexer::words;

pub const CLOCK_MACROS: [&str; 3] = ["__DATE__", "__TIME__", "__TIMESTAMP__"];

pub fn names_clock(text: &[u8]) -> bool {
    CLOCK_MACROS.iter().any(|name| words::find(text, name.as_bytes()).next().is_some())
}

/// Whether the text may have `.include` or `.incbin`, which the assembler takes in any case.
pub fn assembler_reads(text: &[u8]) -> bool {
    let is_directive = |dot: usize| {
        let (name, rest) = words::split_first(&text[dot + 1..]);
        name.eq_ignore_ascii_case(b"incbin")
            || name.eq_ignore_ascii_case(b"include") && is_include(&text[..dot], rest)
    };
    [".i", ".I"].iter().any(|start| memmem::find_iter(text, start).any(is_directive))
}

/// Tells the directive from a member of that name, by the text on either side.
fn is_include(before: &[u8], after: &[u8]) -> bool {
    let is_escape = |end| before.ends_with_str(end);
    let starts_statement = before.last().is_none_or(|it| b" \t\n\r\x0c\";:/".contains(it))
        || ["\\n", "\\t", "\\r"].into_iter().any(is_escape);
    let operand = after.trim_ascii_start().first();
    starts_statement && operand.is_some_and(|it| !b"=(;,).[-".contains(it))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_directive_is_found_in_any_spelling_and_a_member_is_not() {
        for text in [
            ".include\t\"a\"",
            "x: .INCLUDE\"a\"",
            ".Include /* b */ FILE",
            r#"asm("nop\n\t.include\t\"a\"")"#,
            r#"asm(".include " #file)"#,
            ".INCBIN \"a\"",
        ] {
            assert!(assembler_reads(text.as_bytes()), "{text}");
        }
        for text in ["a.include && b", "{ .include = 1 }", "f()\n  .include(a)", " .includes x"] {
            assert!(!assembler_reads(text.as_bytes()), "{text}");
        }
    }
}
