//! Guesses whether a missing library will come with a package that is not installed yet.

/// Words in packages' names that say nothing of their libraries.
const COMMON_WORDS: &[&str] = &["core", "cuda", "lib", "libs", "nvidia", "python", "torch"];

/// Whether a package's name points to the library: `nvidia-nccl-cu13` does to `libnccl.so.2`.
pub(crate) fn is_named_after(package: &str, library: &str) -> bool {
    let plain = |name: &str| {
        let name = name.to_lowercase().replace(['-', '_', '.'], "");
        name.strip_prefix("lib").unwrap_or(&name).to_string()
    };
    let stem = plain(library.split(".so").next().unwrap_or(library));
    let package = package.to_lowercase().replace(['_', '.'], "-").replace("cuda-runtime", "cudart");
    let words = package.split('-').filter(|word| !COMMON_WORDS.contains(word));
    words.chain([package.as_str()]).map(plain).any(|it| it.len() >= 3 && stem.starts_with(&it))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_telling_word_counts() {
        for (package, library, expected) in [
            ("nvidia-cublas-cu12", "libcublasLt.so.12", true),
            ("nvidia_cuda_runtime_cu12", "libcudart.so.12", true),
            ("apache-tvm-ffi", "libtvm_ffi.so", true),
            ("libucx-cu12", "libucx.so", true),
            ("nvidia-cuda-nvrtc", "libcudart.so.11.0", false),
            ("torch-scatter", "libtorch_cuda.so", false),
            ("einops", "libnccl.so.2", false),
        ] {
            assert_eq!(is_named_after(package, library), expected, "{package} {library}");
        }
    }
}
