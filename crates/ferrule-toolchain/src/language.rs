use std::path::Path;

use ferrule_sys::Error;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Language {
    C,
    Cpp,
    Cuda,
    Hip,
}

impl Language {
    /// The language's name for gcc's and clang's `-x`.
    pub fn name(self) -> &'static str {
        match self {
            Self::C => "c",
            Self::Cpp => "c++",
            Self::Cuda => "cuda",
            Self::Hip => "hip",
        }
    }

    pub fn is_for_gpus(self) -> bool {
        matches!(self, Self::Cuda | Self::Hip)
    }

    pub fn of(source: &Path) -> Result<Self, Error> {
        let advice = match source.extension().and_then(|suffix| suffix.to_str()).unwrap_or_default()
        {
            // The C driver also assembles.
            "c" | "S" | "s" => return Ok(Self::C),
            "cc" | "cpp" | "cxx" | "c++" | "cp" | "C" | "CPP" | "m" | "mm" | "M" => {
                return Ok(Self::Cpp);
            }
            "cu" => return Ok(Self::Cuda),
            "hip" => return Ok(Self::Hip),
            "h" | "hh" | "hpp" | "hxx" | "cuh" => {
                "leave headers out, since they are tracked anyway"
            }
            "o" | "a" | "so" | "obj" | "lib" => "pass it among the linker flags",
            _ => "sources end in .c, .cc, .cpp, .cxx, .mm, .cu or .hip",
        };
        Err(Error::Invalid(format!("cannot compile `{}`: {advice}", source.display())))
    }
}
