//! How much of the framework's headers a source needs.

/// How much of the framework's headers a source seems to need, as guessed from the words in it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Tier {
    Tensors,
    /// Adds pybind11 and all of the framework's casters. None is omitted, since a missing caster
    /// would fail only when the function is called.
    Bindings,
    Whole,
}

impl Tier {
    pub const ALL: [Self; 3] = [Self::Tensors, Self::Bindings, Self::Whole];
}
