//! Guesses how much of `<torch/extension.h>` a source needs, from the words in it.

use ferrule_cxx::mentions;
use ferrule_prelude::Omitted;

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

impl Tier {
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

    /// What a support object for `header` may leave out and still serve this tier, the least first.
    pub fn omissions(self, header: &str) -> Vec<Omitted> {
        let is_rarely_used = self < Self::Whole && FRAMEWORK.headers.has(header.as_ref());
        let rarely_used: Omitted = &["torch::nn", "torch::optim", "torch::data"];
        [&[][..]].into_iter().chain(is_rarely_used.then_some(rarely_used)).collect()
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
