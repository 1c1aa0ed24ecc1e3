//! Leaves out the parts of `<torch/extension.h>` that a source has no use for.
//!
//! Most of a compile goes on templates that those parts instantiate, precompiled or not. The
//! words in a source only suggest a tier. Each compile checks its overlay against the whole headers,
//! and a source that could tell the difference is compiled with those.

use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use ferrule_toolchain::Overlay;

use crate::Torch;

const ALL: &str = "torch/all.h";
const PYTHON: &str = "torch/python.h";
const LEFT_OUT: &[&str] =
    &["torch/nn", "torch/optim", "torch/data", "torch/serialize", "torch/jit"];
/// Only those parts have these, but any source may use their names. The compiler tells whether a
/// call of `load` or `save` is one of torch's.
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
/// Signs that a source uses those parts.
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
/// As the starts of words.
const MARKS_OF_BINDINGS: &[&str] =
    &["py::", "pybind", "PYBIND", "THP", "HANDLE_TH", "python_", "wrap_pybind"];

/// torch compiles these for processors alone too, so nothing in them launches a kernel.
pub(crate) fn host_only_folders(torch: &Torch) -> Vec<PathBuf> {
    let folders = ["ATen/core", "ATen/ops", "c10/core", "c10/util", "torch/csrc"];
    folders.map(|folder| torch.root.join("include").join(folder)).into()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Tier {
    Tensors,
    /// With pybind11, and every one of torch's casters: a missing one would fail only when called.
    Bindings,
    Whole,
}

impl Tier {
    pub fn needed_by(text: &[u8]) -> Self {
        let starts_word = |mark: &&str| {
            let is_letter = |byte: &u8| byte.is_ascii_alphanumeric() || *byte == b'_';
            text.find_iter(mark).any(|at| {
                !mark.starts_with(char::is_alphabetic) || !text[..at].last().is_some_and(is_letter)
            })
        };
        if MARKS_OF_THE_REST.iter().any(starts_word) || LEFT_OUT.iter().any(starts_word) {
            Self::Whole
        } else if MARKS_OF_BINDINGS.iter().any(starts_word) {
            Self::Bindings
        } else {
            Self::Tensors
        }
    }

    /// The headers that stand in for torch's two umbrellas. `None` if they are not as expected.
    pub fn overlay(self, torch: &Torch, users_folders: &[impl AsRef<Path>]) -> Option<Overlay> {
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
        // In torch 2.4, later parts count on one that is left out to have included the types.
        let all = all?;
        let lines = all.lines().filter(|line| !line.contains_str("#pragma once"));
        let lines =
            lines.map(|line| if is_kept(&line) { line } else { b"#include <torch/types.h>" });
        let all = [&bstr::join("\n", lines)[..], b"\n"].concat();
        let is_wanted = |line: &&[u8]| {
            // Python.h brings the C library's overloads of `abs` and the like, which change meanings.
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
