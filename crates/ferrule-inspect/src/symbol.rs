//! Guesses why a symbol is undefined, from its name and from those that come close.

use cpp_demangle::{DemangleOptions, Symbol};

use crate::elf::{Library, is_torch_library};

const TORCH_NAMESPACES: &[&str] = &["at::", "c10::", "torch::", "caffe2::", "c10d::"];
/// The starts of C names, and the linker flag that brings them.
const LIBRARIES: &[(&str, &str)] = &[
    ("GOMP_", "-fopenmp"),
    ("omp_", "-fopenmp"),
    ("__kmpc_", "-fopenmp"),
    ("cublasLt", "-lcublasLt"),
    ("cublas", "-lcublas"),
    ("cudnn", "-lcudnn"),
    ("cufft", "-lcufft"),
    ("curand", "-lcurand"),
    ("cusolver", "-lcusolver"),
    ("cusparse", "-lcusparse"),
    ("nccl", "-lnccl"),
    ("nvrtc", "-lnvrtc"),
];
const WITH_CUDA: &str = "add \"cuda\" to the dependencies (`with_cuda=True` in ferrule.torch)";

/// A symbol for a message: its demangled name, followed by the mangled one.
pub(crate) fn spell_out(name: &str) -> String {
    demangle(name, &DemangleOptions::new()).map_or(name.into(), |full| format!("{full} [{name}]"))
}

fn demangle(name: &str, options: &DemangleOptions) -> Option<String> {
    // Demangle only C++ names: a C name such as `f` would be read as a type.
    name.strip_prefix("_Z")?;
    Symbol::new(name).ok()?.demangle_with_options(options).ok()
}

pub(crate) fn signature(name: &str) -> String {
    demangle(name, &DemangleOptions::new()).unwrap_or(name.into())
}

/// A signature without the id that nvcc gives each module, and puts into its private names.
pub(crate) fn without_module_id(name: &str) -> String {
    // Relocatable code has the id in these names too.
    if let Some(start) =
        ["__fatbinwrap", "__cudaRegisterLinkedBinary"].iter().find(|it| name.starts_with(*it))
    {
        return start.to_string();
    }
    let after_id = || {
        let (length, rest) = name.strip_prefix("__nv_static_")?.split_once('_')?;
        rest.get(length.parse::<usize>().ok()? + 1..)
    };
    let mut text = signature(after_id().unwrap_or(name));
    for mark in ["_INTERNAL_", "_GLOBAL__N_"] {
        while let Some(at) = text.find(mark) {
            let is_word = |it: char| it.is_ascii_alphanumeric() || it == '_';
            let word = text[at..].find(|it| !is_word(it)).unwrap_or(text.len() - at);
            // Where the name is still mangled, its length stands before it.
            let digits = (2..=3).find_map(|count| {
                let length = text.get(at.checked_sub(count)?..at)?.parse::<usize>().ok()?;
                (length > mark.len() + 10 && length <= word).then_some((count, length))
            });
            let (count, length) = digits.unwrap_or((0, word));
            text.replace_range(at - count..at + length, "(private)");
        }
    }
    text.replace("(private)::", "").replace("(anonymous namespace)", "{anonymous}")
}

/// A symbol's bare name, such as `at::add`, without its parameters or the string ABI's tag.
pub(crate) fn bare_name(name: &str) -> String {
    let options = DemangleOptions::new().no_params().no_return_type();
    without_abi(&demangle(name, &options).unwrap_or(name.into()))
}

fn without_abi(signature: &str) -> String {
    const STRING: &str = "std::basic_string<char, std::char_traits<char>, std::allocator<char> >";
    let plain = signature.replace("[abi:cxx11]", "").replace("__cxx11::", "");
    plain.replace(STRING, "std::string").replace(" >", ">")
}

pub(crate) fn is_of_torch_or_python(name: &str) -> bool {
    is_pythons(name) || is_torchs(&bare_name(name))
}

fn is_torchs(bare: &str) -> bool {
    TORCH_NAMESPACES.iter().any(|namespace| {
        bare.starts_with(namespace)
            || bare.contains(&format!(" {namespace}")) && !bare.contains('<')
    })
}

fn is_pythons(name: &str) -> bool {
    has_prefix(name, "Py") || has_prefix(name, "_Py")
}

/// Whether `prefix` is the first word of a C name, as `cu` is of `cuInit` but not of `cube`.
fn has_prefix(name: &str, prefix: &str) -> bool {
    name.strip_prefix(prefix)
        .is_some_and(|rest| rest.starts_with(|it: char| it.is_ascii_uppercase() || it == '_'))
}

pub(crate) fn likely_cause(name: &str, library: &Library, providers: &[&Library]) -> String {
    let (full, bare) = (signature(name), bare_name(name));
    let near = namesakes(&bare, std::iter::once(library).chain(providers.iter().copied()));
    let has_other_abi =
        |(other, _): &&(&str, _)| without_abi(&signature(other)) == without_abi(&full);
    if let Some((other, owner)) = near.iter().find(has_other_abi) {
        let value = u8::from(other.contains("cxx11"));
        return format!(
            "`{}` has it with the other C++ string ABI: compile with -D_GLIBCXX_USE_CXX11_ABI={value}",
            owner.path.display()
        );
    }
    match near.first() {
        Some((other, owner)) if is_torch_library(&owner.file_name()) => format!(
            "it was built against another version of torch: this one has `{}`; build it again with this torch",
            signature(other)
        ),
        Some((other, owner)) if name.starts_with("_Z") != other.starts_with("_Z") => format!(
            "`{}` has `{}` with another linkage: declare it `extern \"C\"` on both sides, or on neither",
            owner.path.display(),
            signature(other)
        ),
        Some((other, owner)) => format!(
            "`{}` has `{}`: make the declaration and the definition agree",
            owner.path.display(),
            signature(other)
        ),
        None if is_torchs(&bare) => torch_cause(&bare, library, providers),
        None => c_cause(name),
    }
}

/// The defined symbols with the same name, whatever their parameters.
fn namesakes<'a>(
    bare: &str,
    libraries: impl Iterator<Item = &'a Library>,
) -> Vec<(&'a str, &'a Library)> {
    let path = bare.split('<').next().unwrap_or_default();
    let is_word = |part: &&str| !part.is_empty() && !part.starts_with("operator");
    let last = path.rsplit([':', ' ', '~']).find(is_word).unwrap_or(bare);
    // Filter by the mangled text first, since demangling all of torch's symbols would take seconds.
    let mangled = format!("{}{last}", last.len());
    let in_library = |library: &'a Library| {
        let similar =
            library.exports.iter().filter(|name| name.contains(&mangled) || *name == last);
        let mut found: Vec<_> = similar.filter(|name| bare_name(name) == bare).collect();
        found.sort();
        found.into_iter().map(move |name| (name.as_str(), library))
    };
    libraries.flat_map(in_library).collect()
}

fn torch_cause(bare: &str, library: &Library, providers: &[&Library]) -> String {
    let has_cuda = providers.iter().any(|provider| provider.file_name().starts_with("libc10_cuda"));
    if bare.contains("::cuda::") && !has_cuda {
        return format!("it is in torch's CUDA libraries: {WITH_CUDA}");
    }
    if !library.uses_torch() {
        return "it is torch's: add \"torch\" to the dependencies".into();
    }
    "it was most likely built against another version of torch: build it again with this one; \
     if it just was, this torch does not export that symbol"
        .into()
}

fn c_cause(name: &str) -> String {
    if is_pythons(name) {
        return "it was built for another version of Python: build it again with this one".into();
    }
    if has_prefix(name, "cuda") || has_prefix(name, "__cuda") {
        return format!("it is in CUDA's runtime: {WITH_CUDA}");
    }
    let known = LIBRARIES.iter().find(|(start, _)| name.starts_with(start)).map(|(_, flag)| *flag);
    match known.or(has_prefix(name, "cu").then_some("-lcuda")) {
        Some(flag) => format!("add {flag} to the linker flags"),
        None => "add the source or library that defines it".into(),
    }
}
