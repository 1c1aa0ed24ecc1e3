//! A folder that stands for the CUDA toolkit under `ferrule run`, laid out as other builders expect.
//!
//! They find the toolkit by `CUDA_HOME` or by the nvcc on `PATH`, and link with its `lib64/libcudart.so`. NVIDIA's wheels have neither that
//! folder nor that library's name. The folder is made of links, and its nvcc goes through the launcher.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};

use ferrule_cache::{Key, os, write_atomically};
use ferrule_sys::{Env, argv, find_program, wrappers};
use ferrule_toolchain::cuda::Toolkit;
use ferrule_toolchain::{cuda_driver, newest_first};

use crate::plan::gpu::cuda;
use crate::plan::gpu::targets::RUN_GPUS;
use crate::request::host::Host;

const VARIABLES: [&str; 2] = ["CUDA_HOME", "CUDA_PATH"];
/// The toolkit's programs besides nvcc. Its `bin` may have others, as `/usr/bin` does.
const PROGRAMS: &str =
    "bin2c compute-sanitizer cu++filt cuda-gdb cuobjdump fatbinary nvdisasm nvlink nvprune ptxas";

/// Each link's path within the folder, and what it leads to.
type Links = BTreeMap<PathBuf, PathBuf>;

pub(super) struct ToolkitFolder {
    pub path: PathBuf,
    pub nvcc: PathBuf,
    /// The variable by which the user has named the toolkit.
    pub variable: Option<&'static str>,
    pub is_on_path: bool,
}

impl ToolkitFolder {
    /// Writes all of it under `root`, except `bin/nvcc`. `None` if there is no toolkit with an nvcc.
    pub fn write(root: &Path, launcher: &Path, host: &Host, env: &Env) -> io::Result<Option<Self>> {
        // A toolkit that other builders find by themselves must stay their choice.
        let variable = VARIABLES.into_iter().find(|it| env.get(it).is_some());
        let nvcc_on_path = find_program(&env.programs(), "nvcc".as_ref());
        let beside_nvcc = || Some(nvcc_on_path.as_ref()?.parent()?.parent()?.into());
        let usual = || Some(PathBuf::from("/usr/local/cuda")).filter(|it| it.exists());
        let theirs = variable.and_then(|it| env.path(it)).or_else(beside_nvcc).or_else(usual);
        let found = cuda::with_search(host, env, theirs.as_deref(), true, |it| it.run());
        let Ok(toolkit @ Toolkit { nvcc: Some(_), .. }) = found else { return Ok(None) };
        let (links, given) =
            (links_for(&toolkit, env), variable.and_then(|it| env.get(it)).unwrap_or_default());
        // With other GPUs the folder is another, so that ninja sees new commands and compiles again.
        let key = Key::builder("toolkit folder")
            .text("launcher", launcher)
            .text("given", given)
            .texts("gpus", env.get(RUN_GPUS));
        let key = key
            .texts("nvcc", &toolkit.nvcc)
            .texts("link", links.iter().flat_map(|(link, target)| [link, target]));
        let path = root.join(&key.finish().to_string()[..16]);
        let record = wrappers::record_of_toolkit(&path);
        if !record.exists() {
            for (link, target) in links {
                fs_err::create_dir_all(path.join(&link).parent().unwrap_or(&path))?;
                match os::link_folder(target, path.join(link)) {
                    Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
                    result => result?,
                }
            }
            write_atomically(&record, given.as_encoded_bytes())?;
        }
        Ok(Some(Self {
            path,
            nvcc: toolkit.nvcc.unwrap_or_default(),
            variable,
            is_on_path: nvcc_on_path.is_some(),
        }))
    }
}

fn links_for(toolkit: &Toolkit, env: &Env) -> Links {
    let entries = |folder: &Path, within: &'static str| {
        let link = move |it: PathBuf| Some((Path::new(within).join(it.file_name()?), it));
        newest_first(folder, "").into_iter().filter_map(link)
    };
    let programs = entries(&toolkit.home.join("bin"), "bin");
    let programs = programs.filter(|(link, _)| PROGRAMS.split(' ').any(|it| link.ends_with(it)));
    let mut links = Links::from_iter(entries(&toolkit.home, "").chain(programs));
    links.retain(|link, _| link != Path::new("bin") && link != Path::new("lib64"));
    links.insert("include".into(), toolkit.include.clone());
    if toolkit.lib.join("libcudart.so").exists() {
        links.insert("lib64".into(), toolkit.lib.clone());
        return links;
    }
    links.extend(entries(&toolkit.lib, "lib64"));
    let driver = cuda_driver::find(env).map(|it| it.folder.join(cuda_driver::LIBRARY));
    for library in newest_first(&toolkit.lib, "lib").into_iter().chain(driver) {
        let name = library.file_name().unwrap_or_default().to_string_lossy().into_owned();
        if let Some((stem, _)) = name.split_once(".so.") {
            links.entry(format!("lib64/{stem}.so").into()).or_insert(library);
        }
    }
    links
}

/// The flag, as a ninja file has it, that lets a library find the runtime if `cuda_home` is such a folder.
pub fn run_path_flag(cuda_home: &Path) -> Option<String> {
    let flag = OsString::from_iter(["-Wl,-rpath,".as_ref(), cuda_home.join("lib64").as_os_str()]);
    wrappers::is_named_in(cuda_home).then(|| argv::quote(&[flag]).replace('$', "$$"))
}
