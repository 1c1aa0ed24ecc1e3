//! The folders that torch would build in.

use std::path::PathBuf;

use bstr::ByteSlice;
use ferrule_cache::os;
use ferrule_sys::Env;

use crate::error::Error;
use crate::fallback_store;
use crate::framework::torch::loader_code::LoaderCode;
use crate::request::host::{Framework, Host};
use crate::request::spec::{Product, check_name};

pub fn default_build_root(env: &Env) -> Result<PathBuf, Error> {
    let stand_in = || Some(fallback_store::all_stores(env).next()?.root().into());
    let cache = env.user_cache().or_else(stand_in).map_or_else(|| env.cache_dir(), Ok)?;
    Ok(os::canonical(&cache).unwrap_or(cache).join("torch_extensions"))
}

/// The folder that torch would build `name` in. It may not exist yet.
pub fn default_build_folder(name: &str, host: &Host, env: &Env) -> Result<PathBuf, Error> {
    check_name(name, Product::Module)
        .or_else(|error| check_name(name, Product::Library).map_err(|_| error))?;
    if let Some(root) = env.path("TORCH_EXTENSIONS_DIR") {
        return Ok(root.join(name));
    }
    let accelerator = host.framework.as_ref().map_or("cpu".into(), Framework::accelerator);
    Ok(default_build_root(env)?.join(format!("py{}_{accelerator}", host.python_tag)).join(name))
}

impl Framework {
    /// The suffix of torch's build folder, such as `cu132`.
    fn accelerator(&self) -> String {
        let loader = LoaderCode::read(&self.loader);
        let has = |text: &str| loader.function("_get_build_directory").contains_str(text);
        let digits = |version: &str| {
            let release = version.split('-').next().filter(|_| has(".split("));
            release.unwrap_or(version).replace('.', "")
        };
        match (&self.hip, &self.rocm, &self.cuda) {
            (Some(hip), Some(rocm), _) if has("_hip{") => {
                format!("rocm{}_hip{}", digits(rocm), digits(hip))
            }
            (Some(hip), ..) if has("rocm{") => format!("rocm{}", digits(hip)),
            (.., Some(cuda)) => format!("cu{}", digits(cuda)),
            _ => "cpu".into(),
        }
    }
}
