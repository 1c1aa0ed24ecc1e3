//! Edits the host code that nvcc generates, so that it stays the same when only a kernel changes.

use bstr::ByteSlice;

pub(crate) const DATA_LABEL: &str = "fatbinData";

/// Drops the number from the parameter of the function that registers the kernels. That number
/// depends on how many temporary variables the kernels have.
pub(crate) fn without_temporary_number(text: &[u8]) -> Vec<u8> {
    const START: &str = "__nv_cudaEntityRegisterCallback( void **__T";
    let Some((before, rest)) = text.rsplit_once_str(START) else { return text.into() };
    let (number, rest) = rest.split_at(rest.iter().take_while(|it| it.is_ascii_digit()).count());
    let steady = |text: &[u8], end: &[u8]| {
        text.replace([b"__T", number, end].concat(), [b"__T", end].concat())
    };
    [before, START.as_bytes(), &steady(&steady(rest, b","), b")")].concat()
}

/// Splits the C file that holds the fat binary into C without the data, and the data as assembly.
pub(crate) fn split_fat_binary(text: &[u8]) -> Option<(Vec<u8>, Vec<u8>)> {
    let label = text.find(format!("\"{DATA_LABEL}:"))?;
    let (start, end) = (text[..label].rfind("asm(")?, label + text[label..].find("\");")?);
    let strings = text[start..=end].lines().skip(1);
    let lines = strings
        .map(|line| Some(line.strip_prefix(b"\"")?.strip_suffix(b"\\n\"")?.replace("\\\"", "\"")));
    let data =
        [b"\n".to_vec(), lines.collect::<Option<Vec<_>>>()?.join(&b'\n'), b"\n".to_vec()].concat();
    let (before_size, rest) = text[end + 3..].split_once_str(&format!("{DATA_LABEL}["))?;
    let after_size = &rest[rest.find("]")?..];
    Some(([&text[..start], before_size, DATA_LABEL.as_bytes(), b"[", after_size].concat(), data))
}
