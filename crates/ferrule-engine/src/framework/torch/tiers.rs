//! Guesses how much of `<torch/extension.h>` a source needs, from the words in it.

use ferrule_cxx::mentions;
use ferrule_prelude::Extent;

use crate::framework::tier::Tier;
use crate::framework::torch::profile::FRAMEWORK;

/// The headers that most sources have no use for.
const RARELY_USED: &[&str] =
    &["torch/nn", "torch/optim", "torch/data", "torch/serialize", "torch/jit"];
/// Strings which show that a source uses those.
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

/// Strings which show that a source calls into torch's rare headers, or computes with complex numbers.
const MARKS_OF_RARE_HEADERS: &[&str] = &[
    "TORCH_LIBRARY",
    "TORCH_LIBRARY_FRAGMENT",
    "TORCH_LIBRARY_IMPL",
    "RECORD_FUNCTION",
    "RegisterOperators",
    "autograd",
    "c10::Dict",
    "c10::List",
    "CustomClassHolder",
    "Dispatcher",
    "Event",
    "IValue",
    "TensorGeometry",
    ".index(",
    "index_put_",
    "indexing",
    "torch::tensor",
    "complex",
];

impl Tier {
    /// Like [`Self::needed_by_all`], for a source that gets the header cut.
    pub fn needed_by_cut(texts: &[Vec<u8>]) -> Self {
        let is_common =
            texts.iter().all(|it| mentions::first_of(it, MARKS_OF_RARE_HEADERS).is_none());
        Some(Self::needed_by_all(texts))
            .filter(|it| *it == Self::Whole || !is_common)
            .unwrap_or(Self::Common)
    }

    pub fn needed_by_all(texts: &[Vec<u8>]) -> Self {
        texts.iter().map(|text| Self::needed_by(text)).max().unwrap_or(Self::Tensors)
    }

    pub fn needed_by(text: &[u8]) -> Self {
        if [MARKS_OF_THE_REST, RARELY_USED].iter().any(|it| mentions::first_of(text, it).is_some())
        {
            Self::Whole
        } else {
            Self::Tensors
        }
    }

    /// The support objects for `header` that serve this tier, the fullest first.
    pub fn extents(self, header: &str) -> Vec<Extent> {
        let rarely_used = Extent::Without(&["torch::nn", "torch::optim", "torch::data"]);
        match self {
            _ if !FRAMEWORK.headers.has(header.as_ref()) => vec![Extent::WHOLE],
            Self::Whole => vec![Extent::WHOLE],
            Self::Tensors => vec![Extent::WHOLE, rarely_used],
            Self::Common => vec![Extent::WHOLE, rarely_used, Extent::Common],
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_words_raise_the_tier() {
        let tier = |text: &str| Tier::needed_by(text.as_bytes());
        assert_eq!(tier("cudnn::a(); copy::b(); x.data_ptr<int>(); PyObject *p;"), Tier::Tensors);
        assert_eq!(tier("namespace F = torch::nn::functional;"), Tier::Whole);
        assert_eq!(tier("using namespace torch; nn::Linear l;"), Tier::Whole);
    }
}
