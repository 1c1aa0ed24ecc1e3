//! One kernel's code as text.

use std::path::{Path, PathBuf};

use ferrule_inspect::gpu::{KernelCode, kernel_code};
use ferrule_sys::{Cancel, Env, Runner, argv, find_program};

use crate::error::Error;
use crate::plan::gpu::cuda;
use crate::request::host::Host;

/// The PTX or the machine code of `kernel`, for each architecture in the library.
pub fn disassemble(
    library: &Path,
    kernel: &str,
    as_ptx: bool,
    host: &Host,
    env: &Env,
) -> Result<String, Error> {
    let found = kernel_code(&env.absolute(library), kernel, as_ptx)
        .map_err(|it| Error::Invalid(it.to_string()))?;
    if found.is_empty() {
        let (kind, example) = if as_ptx { ("PTX", "9.0+PTX") } else { ("machine code", "9.0") };
        return Err(Error::Invalid(format!(
            "`{}` has no CUDA kernel as {kind}: build one for an architecture such as `{example}`",
            library.display()
        )));
    }
    let texts = found.into_iter().map(|(architecture, code)| {
        let text = match code {
            KernelCode::Ptx(text) => text,
            KernelCode::Cubin(cubin, symbol) => run_disassembler(&cubin, symbol, host, env)?,
        };
        Ok(format!("// {architecture}\n{}", text.trim()))
    });
    Ok(texts.collect::<Result<Vec<_>, Error>>()?.join("\n\n"))
}

fn run_disassembler(cubin: &[u8], symbol: usize, host: &Host, env: &Env) -> Result<String, Error> {
    const INSTALL: &str = "run `pip install nvidia-cuda-nvdisasm`, or add nvdisasm to PATH";
    let toolkit = cuda::toolkit_for_paths(host, env, None).map(|it| it.home.join("bin"));
    let in_package = |name, folder| host.package(name).into_iter().map(move |it| it.join(folder));
    let folders: Vec<PathBuf> = (toolkit.into_iter().chain(env.programs()))
        .chain(in_package("nvidia", "cu13/bin"))
        .chain(in_package("triton", "backends/nvidia/bin"))
        .collect();
    let program = find_program(&folders, "nvdisasm".as_ref())
        .ok_or_else(|| Error::setup("machine code needs NVIDIA's disassembler", INSTALL))?;
    let folder = tempfile::tempdir()?;
    let (scratch, cancel) = (folder.path(), &Cancel::default());
    fs_err::write(scratch.join("code.cubin"), cubin)?;
    let arguments = argv::list(&["-c", "-fun", &symbol.to_string(), "code.cubin"]);
    let runner = Runner { env, cancel, workdir: scratch, scratch, variables: &[] };
    let outcome = runner.run(&[vec![program.clone().into()], arguments].concat())?;
    let text = String::from_utf8_lossy(&outcome.output).into_owned();
    match outcome.status.success() {
        true => Ok(text),
        false => {
            Err(Error::setup(format!("`{}` failed: {}", program.display(), text.trim()), INSTALL))
        }
    }
}
