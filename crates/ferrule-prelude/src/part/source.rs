//! The few lines that a prelude's parts are made from.

use std::path::Path;

use bstr::ByteSlice;
use ferrule_toolchain::nvcc_plan::RUNTIME_HEADER;

/// In a prelude's source for CUDA, this line parts the runtime's headers from the library's.
pub(crate) const LIBRARY_MARK: &str = "#pragma ferrule_library";

/// The source of a prelude for `header`.
pub(crate) fn of(header: &str, is_cuda: bool) -> String {
    let runtime = format!("#include <{RUNTIME_HEADER}>\n{LIBRARY_MARK}\n");
    format!("{}#include <{header}>\n", if is_cuda { &runtime } else { "" })
}

/// The source from which `Part::Order` learns whether `header` may be read before `earlier`.
pub(crate) fn for_order(earlier: &[&Path], header: &str, is_cuda: bool) -> String {
    // A header may be named only in a branch for another machine.
    let include = |it| format!("#if __has_include(<{it}>)\n#include <{it}>\n#endif\n");
    let includes = earlier.iter().map(|it| include(it.display()));
    let text = of(header, is_cuda);
    let (start, last) = text.split_at(text.rfind("#include").unwrap_or_default());
    format!("{start}\n{}{last}", String::from_iter(includes))
}

/// Moves the last `#include` of a source from [`for_order`] before the earlier ones.
pub(crate) fn with_last_line_first(source: &[u8]) -> Vec<u8> {
    let mut lines = Vec::from_iter(source.lines());
    let first = lines.iter().position(|it| it.is_empty()).unwrap_or_default();
    lines[first..].rotate_right(1);
    bstr::join("\n", lines)
}
