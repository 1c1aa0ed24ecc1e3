//! Leaves the extension's name out of its objects, so that a new name costs only a link.
//!
//! The sources are compiled with a long placeholder, which is overwritten before the link. The
//! result equals that of compiling with the name, as long as only `PYBIND11_MODULE` sees the name,
//! and nothing in that macro's body is named after the enclosing function. Each object is checked
//! for that.

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use ferrule_cxx::mentions;
use ferrule_prelude::Outcome;
use ferrule_sys::Platform;
use ferrule_toolchain::Compilation;
use object::{Object, ObjectSection, ObjectSymbol, SectionKind};

use crate::error::Error;
use crate::fastpath::interface::{FastPath, Objection};
use crate::fastpath::steps::{CompileAttempt, CompileStep};
use crate::framework::FRAMEWORK;
use crate::plan::steps::Compile;
use crate::report::data::Reason;
use crate::request::host::Framework;
use crate::request::spec::{LONGEST_NAME, Spec};

pub(crate) const NAME: &str = "late_naming";
const MARK: &str = "ferrule_extension_";

pub(crate) struct LateNaming;

impl FastPath<CompileStep<'_>> for LateNaming {
    fn name(&self) -> &'static str {
        NAME
    }

    fn select(&self, step: &CompileStep, attempt: &mut CompileAttempt) -> Result<(), Reason> {
        let (unnamed, name_macro) =
            (unnamed(step.compile, step.request.spec)?, FRAMEWORK.name_macro);
        if step.own_texts().iter().any(|text| uses_name(text)) {
            return Err(Reason::because(format!(
                "the code uses {name_macro} for more than the name of PYBIND11_MODULE"
            )));
        }
        if mentions::may_name_own_function(step.own_texts(), name_macro) {
            let skip = Reason::because(
                "the module's definition has a local type, or the code has `__func__` or the like, and either may hold the name",
            );
            return Err(skip.advise("move the bindings to a source of their own"));
        }
        attempt.unnamed = Some(unnamed);
        Ok(())
    }

    fn check(
        &self,
        step: &CompileStep,
        _: &CompileAttempt,
        Outcome { ran, .. }: &Outcome,
    ) -> Result<Option<Objection>, Error> {
        if !ran.succeeded() {
            return Ok(None);
        }
        let own_headers = step.framework().map(Framework::include_folder);
        let mut others = ran
            .files_read
            .iter()
            .map(|path| step.compile.compilation.roots().workdir.join(path))
            .filter(|path| own_headers.as_ref().is_none_or(|it| !path.starts_with(it)));
        let reason = if ran.files_read.is_empty() {
            "the compiler did not list its headers".into()
        } else if let Some(header) =
            others.find(|path| fs_err::read(path).map_or(true, |text| uses_name(&text)))
        {
            format!("`{}` uses {}", header.display(), FRAMEWORK.name_macro)
        } else if shows_in(&ran.product).unwrap_or(true) {
            "the object has the name where it cannot be replaced".into()
        } else {
            return Ok(None);
        };
        Ok(Some(Objection::Refused(reason)))
    }
}

/// The compilation with a placeholder for the name, if its compiler and its flags allow that.
pub(crate) fn unnamed(
    Compile { compilation, tool, .. }: &Compile,
    spec: &Spec,
) -> Result<Compilation, Reason> {
    let has_none = || Reason::irrelevant("the extension's name is not on this source's command");
    let name_macro = tool.name_macro.as_ref().ok_or_else(has_none)?;
    if spec.package.is_some() {
        return Err(Reason::irrelevant("a package's extensions keep their names"));
    }
    let kind = tool.compiler.kind();
    if !tool.compiler.features().has_patchable_objects || kind.platform != Platform::Linux {
        return Err(Reason::because(format!(
            "a name cannot be replaced in the objects of {kind} for {}",
            kind.platform
        )));
    }
    if !ferrule_cxx::is_identifier(&spec.name) {
        return Err(Reason::because("the extension's name is not a C identifier"));
    }
    let hides_name = |flag: &&OsString| {
        [FRAMEWORK.name_macro, "-flto"].iter().any(|it| flag.as_encoded_bytes().contains_str(it))
    };
    if let Some(flag) =
        tool.flags_without_name().chain(tool.compiler.other_options()).find(hides_name)
    {
        return Err(Reason::because(format!(
            "`{}` may put the name where it cannot be replaced",
            flag.display()
        ))
        .advise("remove that flag"));
    }
    let flag = format!("-D{}={}", FRAMEWORK.name_macro, placeholder());
    compilation.with_flag_replaced(name_macro, flag.into()).ok_or_else(has_none)
}

fn placeholder() -> String {
    format!("{MARK:_<LONGEST_NAME$}x")
}

/// Whether the object has the placeholder in a place where `with_name` does not replace it. Local
/// symbols are ignored.
fn shows_in(object: &Path) -> io::Result<bool> {
    let (bytes, placeholder) = (fs_err::read(object)?, placeholder());
    let file = object::File::parse(bytes.as_slice()).map_err(io::Error::other)?;
    let is_in_symbol = file.symbols().filter(|symbol| !symbol.is_local()).any(|symbol| {
        let name = symbol.name_bytes().unwrap_or_default();
        name.contains_str(MARK) && name != format!("PyInit_{placeholder}").as_bytes()
    });
    let whole = format!("{placeholder}\0");
    let is_in_data =
        file.sections().filter(|it| it.kind() != SectionKind::Metadata).any(|section| {
            let (name, data) =
                (section.name().unwrap_or_default(), section.data().unwrap_or_default());
            let is_whole_string = |at: usize| {
                let is_continued =
                    data[..at].last().is_some_and(|it| it.is_ascii_graphic() || *it == b' ');
                name.starts_with(".rodata")
                    && !is_continued
                    && data[at..].starts_with(whole.as_bytes())
            };
            // Debugging sections may be compressed, so assume that they have the placeholder if the
            // object has it anywhere.
            name.starts_with(".debug") && bytes.contains_str(&whole)
                || !data.find_iter(MARK).all(is_whole_string)
        });
    Ok(is_in_symbol || is_in_data)
}

/// Writes the object to `copy` with `name` in place of the placeholder, and returns that path.
/// Returns `object` itself if it has no placeholder.
pub(crate) fn with_name(object: &Path, name: &str, copy: PathBuf) -> io::Result<PathBuf> {
    let mut bytes = fs_err::read(object)?;
    let (placeholder, mut places) = (placeholder(), Vec::new());
    for section in object::File::parse(bytes.as_slice()).map_err(io::Error::other)?.sections() {
        let prefix = match section.name().unwrap_or_default() {
            ".strtab" => "PyInit_",
            name if name.starts_with(".rodata") => "",
            _ => continue,
        };
        let (start, _) = section.file_range().unwrap_or_default();
        let whole = format!("{prefix}{placeholder}\0");
        places.extend(
            section
                .data()
                .unwrap_or_default()
                .find_iter(&whole)
                .map(|at| start as usize + at + prefix.len()),
        );
    }
    for place in &places {
        bytes[*place..][..placeholder.len()].fill(0);
        bytes[*place..][..name.len()].copy_from_slice(name.as_bytes());
    }
    if places.is_empty() { Ok(object.into()) } else { fs_err::write(&copy, bytes).map(|()| copy) }
}

/// Whether `text` uses the name macro other than as the first argument of `PYBIND11_MODULE`.
pub(crate) fn uses_name(text: &[u8]) -> bool {
    mentions::outside_first_argument(text, FRAMEWORK.name_macro, "PYBIND11_MODULE")
}
