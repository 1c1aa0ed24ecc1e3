//! Compiles the host code that `cudafe++` wrote for a source, with gcc's own copy of the headers.

use bstr::ByteSlice;
use ferrule_sys::streaming_io;
use ferrule_toolchain::nvcc_plan::with_value;
use ferrule_toolchain::{CompilerRun, Pipeline, Stop};

use crate::cut::generated;

/// Runs nvcc's last step in two. Between them, `with_headers` gets the source's code and gives the
/// line that names the source, and the code with the headers.
pub(super) fn compile(
    (run, pipeline): (&CompilerRun, &Pipeline),
    with_headers: impl FnOnce(&[u8]) -> Option<(Vec<u8>, Vec<u8>)>,
) -> Result<(), Stop> {
    let (plan, _span) = (&pipeline.plan, pipeline.toolbox.env.span("host code"));
    // Tell gcc's headers which of the source's lambdas are for the device.
    let code = generated::with_lambda_traits(&streaming_io::read(plan.host_source())?);
    fs_err::write(plan.host_source(), code.ok_or(Stop::NotUnderstood)?)?;
    let expanded = pipeline.scratch.join("host.ii");
    pipeline.preprocess(&plan.host_until("-E", &expanded), plan.chains.len())?;
    // `cudafe++` has copied its own cut of the headers into its output.
    let code = generated::without_headers(&streaming_io::read(&expanded)?);
    // Mark the misuses of device code that a cut template could hide, so that the merge finds them.
    let code = code.and_then(|it| generated::with_guards(&it)).ok_or(Stop::NotUnderstood)?;
    // With `-g`, the second line names the working folder, and must stay the second.
    let mut lines = code.lines_with_terminator().skip(1).peekable();
    let folder = lines.next_if(|it| it.ends_with(b"//\"\n")).unwrap_or_default();
    let (start, code) = with_headers(&bstr::concat(lines)).ok_or(Stop::NotUnderstood)?;
    fs_err::write(&expanded, [&start[..], b"\n", folder, &code].concat())?;

    let mut command = plan.host.clone();
    command[plan.host.len() - 3] = expanded.into();
    run.while_recording(pipeline.files_read(), || {
        pipeline.run_and_print(&with_value(&command, "-x", "c++-cpp-output"))
    })
}
