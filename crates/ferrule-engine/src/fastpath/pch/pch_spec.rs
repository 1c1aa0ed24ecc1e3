//! What a precompiled header is made from, and how it is made.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use bstr::ByteSlice;
use ferrule_cache::{Index, Key, Shelf, State, Uncacheable};
use ferrule_toolchain::{Compilation, Compiler, Language, Mode, Overlay, Ran, Shortcuts};
use serde::{Deserialize, Serialize};

use crate::context::build_context::BuildContext;
use crate::context::job::Job;
use crate::error::Error;
use crate::framework::FRAMEWORK;
use crate::observer::Event;
use crate::plan::demand::Demand;
use crate::plan::revision::Revision;
use crate::report::data::Skip;

/// The disk quota for precompiled headers. It fits five of the framework's, as gcc makes them.
const QUOTA: u64 = 4 << 30;

/// A header that sources start with, and the command that they are compiled by.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct PchSpec {
    pub header: String,
    /// The text that is precompiled, if it is not just an `#include` of `header`.
    text: Option<Vec<u8>>,
    compiler: Compiler,
    flags: Vec<OsString>,
    workdir: OsString,
    is_for_wheel: bool,
}

/// Whether a precompiled header can stand in for the first line of this compile's source.
pub(crate) fn check_usable(compilation: &Compilation) -> Result<(), Skip> {
    let compiler = compilation.compiler();
    if !compiler.features().precompiles_headers {
        return Err(Skip::because(format!(
            "Ferrule does not precompile headers with {}",
            compiler.kind()
        ))
        .advise("set CXX to g++ or clang++"));
    }
    if compilation.has_flag_before_source() {
        return Err(flag_before_source());
    }
    Ok(())
}

pub(crate) fn flag_before_source() -> Skip {
    Skip::because("`-include`, `-imacros` or `-x` comes before the source's first line")
        .advise("remove that flag")
}

impl PchSpec {
    pub fn new(header: &str, compiler: &Compiler, flags: &[OsString], workdir: &Path) -> Self {
        Self {
            header: header.into(),
            text: None,
            compiler: compiler.clone(),
            flags: flags.into(),
            workdir: workdir.into(),
            is_for_wheel: false,
        }
    }

    /// This spec, adapted for sources that are compiled with `overlay`.
    #[must_use]
    pub fn under(self, overlay: Option<&Overlay>) -> Self {
        let (alias, alias_flag) = FRAMEWORK.main_header_alias;
        let is_main = self.header == FRAMEWORK.main_header
            || self.header == alias && self.flags.iter().any(|flag| flag == alias_flag);
        let text = overlay
            .filter(|_| is_main)
            .map(|it| it.headers.iter().flat_map(|(_, text)| text.clone()).collect());
        Self { text, ..self }
    }

    #[must_use]
    pub fn with_text(self, text: Vec<u8>) -> Self {
        Self { text: Some(text), ..self }
    }

    /// This spec, with its folders' paths left out as a wheel's compiles leave them out.
    #[must_use]
    pub fn for_wheel(self, is_for_wheel: bool) -> Self {
        Self { is_for_wheel, ..self }
    }

    pub fn text(&self) -> Vec<u8> {
        self.text.clone().unwrap_or_else(|| format!("#include <{}>\n", self.header).into())
    }

    pub fn compilation(&self, context: &BuildContext) -> Result<(Compilation, Key), Error> {
        let (store, env) = (context.store, context.tools.env);
        let text = store.add_text("prelude.h", &self.text())?;
        context.workspace.hold(&text);
        let compilation = Compilation::new(
            &self.compiler,
            Language::Cpp,
            self.flags.clone(),
            &store.path(&text),
            self.workdir.as_ref(),
            env,
        )
        .for_wheel(self.is_for_wheel);
        // Put the folders' paths in the key. Unlike an object, a precompiled header holds absolute
        // paths, and so cannot move.
        let key = compilation
            .key(env)
            .text("revision", Revision::First.text())
            .texts(
                "folder",
                compilation.roots().anchors.iter().chain(&compilation.roots().compiler),
            )
            .finish();
        Ok((compilation, key))
    }

    /// Makes the precompiled header, or the file that `mode` asks for, unless it is cached under `key`. Call this while holding a lock for it.
    pub fn make(
        &self,
        context: &BuildContext,
        compilation: &Compilation,
        (key, mode): (Key, Mode),
        is_background: bool,
    ) -> Result<PathBuf, Error> {
        let (store, started) = (context.store, SystemTime::now());
        if let Ok(hit) = context.look_up(Index::Precompiled, key, compilation.roots()) {
            return Ok(hit.path);
        }
        (context.emit)(Event::Planned { steps: 1 });
        let is_frameworks = FRAMEWORK.headers.has(self.header.as_ref());
        let demand =
            Demand::of_compile(key, Language::Cpp, is_frameworks).in_background(is_background);
        let mut job = Job::new(context, format!("precompiling <{}>", self.header), demand);
        let ran = job.run(|scratch, earlier| {
            let shortcuts = Shortcuts { mode, ..Shortcuts::default() };
            Ok(compilation.run(&context.tools, scratch, shortcuts, earlier)?)
        })?;
        if !ran.succeeded() {
            // The build may go on without the header, so this stays out of its transcript.
            return Err(context.failure(&ran, &compilation.plain_command()));
        }
        let made = context.keep(
            refuse_named(ran, compilation),
            Index::Precompiled,
            key,
            &compilation.plain_command(),
        )?;
        if made.inputs.is_err() {
            store.discard(&made.artifact);
            return Err(Error::setup(
                format!("<{}> cannot be precompiled", self.header),
                "the warning above says why",
            ));
        }
        store.trim(Shelf::Precompiled, QUOTA);
        store.save_stamps();
        context.policy.size_limit.into_iter().for_each(|limit| store.keep_within(limit, started));
        Ok(store.path(&made.artifact))
    }
}

/// Marks the result uncacheable if any header in it mentions the extension's name macro. It is
/// compiled without that macro, so that extensions can share it.
fn refuse_named(mut ran: Ran, compilation: &Compilation) -> Ran {
    ran.facts = ran.facts.and_then(|facts| {
        for fact in facts.iter().filter(|fact| matches!(fact.state, State::Content(_))) {
            let path = compilation.roots().path(&fact.location);
            if fs_err::read(&path)?.contains_str(FRAMEWORK.name_macro) {
                return Err(Uncacheable::new(format!(
                    "`{}` uses {}",
                    path.display(),
                    FRAMEWORK.name_macro
                )));
            }
        }
        Ok(facts)
    });
    ran
}
