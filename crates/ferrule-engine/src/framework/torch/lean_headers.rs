//! Lean forms of `<torch/extension.h>`, without the parts that most sources have no use for.

use std::path::Path;

use bstr::ByteSlice;
use ferrule_cxx::mentions;
use ferrule_toolchain::Overlay;

use crate::framework::tier::Tier;
use crate::framework::torch::profile::FRAMEWORK;
use crate::request::host::Framework;

const ALL: &str = "torch/all.h";
const PYTHON: &str = "torch/python.h";
const LEFT_OUT: &[&str] =
    &["torch/nn", "torch/optim", "torch/data", "torch/serialize", "torch/jit"];
/// Declarations from the omitted headers that the lean form repeats, since any source may use their
/// names. `load` and `save` are deleted, so that a call to torch's fails to compile, while a call
/// to the user's own still works.
const REPEATED: &[u8] = b"#ifndef FERRULE_LEAN_HEADERS
#define FERRULE_LEAN_HEADERS
#include <queue>
#include <valarray>
namespace at { void launch(std::function<void()>); }
namespace torch {
using at::Tensor;
template <class... A> void load(A&&...) = delete;
template <class... A> void save(A&&...) = delete;
}
#endif
";
/// Strings which show that a source uses the omitted headers.
const MARKS_OF_THE_REST: &[&str] = &[
    "nn::",
    "::nn",
    "optim::",
    "::optim",
    "torch::data",
    "serialize::",
    "jit::",
    "::jit",
    "torch::python",
    "torch::save",
    "torch::load",
    "pickle_",
    "OrderedDict",
    "ExpandingArray",
    "TORCH_ARG",
    "TORCH_MODULE",
];
/// Word prefixes which show that a source uses the Python bindings.
const MARKS_OF_BINDINGS: &[&str] =
    &["py::", "pybind", "PYBIND", "THP", "HANDLE_TH", "python_", "wrap_pybind"];

/// A word in `text` which shows that it needs a part that the lean headers omit.
pub(crate) fn mark_of_whole_headers(text: &[u8]) -> Option<&'static str> {
    mentions::first_of(text, MARKS_OF_THE_REST).or_else(|| mentions::first_of(text, LEFT_OUT))
}

/// The text to precompile in place of `header`, for sources that are compiled with `overlay`.
pub(crate) fn lean_text(header: &str, overlay: Option<&Overlay>) -> Option<Vec<u8>> {
    let headers = &overlay.filter(|_| header == FRAMEWORK.main_header)?.headers;
    Some(headers.iter().flat_map(|(_, text)| text.clone()).collect())
}

impl Tier {
    pub fn needed_by_all(texts: &[Vec<u8>]) -> Self {
        texts.iter().map(|text| Self::needed_by(text)).max().unwrap_or(Self::Tensors)
    }

    pub fn needed_by(text: &[u8]) -> Self {
        if mark_of_whole_headers(text).is_some() {
            Self::Whole
        } else if mentions::first_of(text, MARKS_OF_BINDINGS).is_some() {
            Self::Bindings
        } else {
            Self::Tensors
        }
    }

    /// The namespaces of `header` that a source of this tier is not expected to use.
    pub fn unused_namespaces(self, header: &str) -> &'static [&'static str] {
        match self < Self::Whole && FRAMEWORK.headers.has(header.as_ref()) {
            true => &["torch::nn", "torch::optim", "torch::data"],
            false => &[],
        }
    }

    /// The lean replacements for `torch/all.h` and `torch/python.h`. `None` if the whole headers
    /// are needed, are shadowed by the user's, or are not laid out as expected.
    pub fn overlay(self, torch: &Framework, users_folders: &[impl AsRef<Path>]) -> Option<Overlay> {
        let folder = torch.root.join("include/torch/csrc/api/include");
        let is_shadowed =
            |it: &Path| it != folder && [ALL, PYTHON].iter().any(|name| it.join(name).exists());
        if self == Self::Whole || users_folders.iter().any(|it| is_shadowed(it.as_ref())) {
            return None;
        }
        let [all, python] = [ALL, PYTHON].map(|name| fs_err::read(folder.join(name)).ok());
        let is_kept = |line: &&[u8]| {
            !LEFT_OUT.iter().any(|it| line.contains_str(it)) && !line.contains_str("#pragma once")
        };
        // Replace each omitted header with `torch/types.h`: in torch 2.4, later headers rely on an
        // omitted one to have included it.
        let all = all?;
        let lines = all.lines().filter(|line| !line.contains_str("#pragma once"));
        let lines =
            lines.map(|line| if is_kept(&line) { line } else { b"#include <torch/types.h>" });
        let all = [&bstr::join("\n", lines)[..], b"\n"].concat();
        let is_wanted = |line: &&[u8]| {
            // Always keep Python.h. It brings the C library's overloads of `abs` and the like,
            // which change what code means.
            let is_basic = line.contains_str("python_headers.h")
                || line.contains_str("torch/types.h")
                || !line.contains(&b'/');
            line.starts_with(b"#include <") && (is_basic || self == Self::Bindings)
        };
        let python = [
            python?.lines().filter(is_kept).filter(is_wanted).collect::<Vec<_>>().join(&b'\n'),
            b"\n".into(),
        ]
        .concat();
        let is_umbrella = all.lines().all(|line| {
            line.trim_ascii().is_empty()
                || line.starts_with(b"#")
                || line.starts_with(b" ")
                || line.starts_with(b"//")
        });
        (is_umbrella && python.contains_str("python_headers.h")).then(|| Overlay {
            headers: vec![(ALL.into(), [&all, REPEATED].concat()), (PYTHON.into(), python)],
            library: torch.root.join("include"),
            open_namespaces: &["std", "torch", "at", "c10"],
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_words_raise_the_tier() {
        let tier = |text: &str| Tier::needed_by(text.as_bytes());
        assert_eq!(tier("cudnn::a(); copy::b(); x.data_ptr<int>(); PyObject *p;"), Tier::Tensors);
        assert_eq!(tier("py::dict d; PYBIND11_MODULE(a, m) {}"), Tier::Bindings);
        assert_eq!(tier("namespace F = torch::nn::functional;"), Tier::Whole);
        assert_eq!(tier("using namespace torch; nn::Linear l;"), Tier::Whole);
    }
}
