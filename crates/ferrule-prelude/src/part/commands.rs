//! Makes one part of a prelude.

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;

use bstr::ByteSlice;
use ferrule_cache::{Digest, record};
use ferrule_cxx::directives::{Item, Items, with_system_headers};
use ferrule_sys::{Error, Outcome, argv, schedule};
use ferrule_toolchain::{Compiled, CompilerRun, Precompiled, depfile};

use crate::cut::library::Library;
use crate::cut::library::in_place::common::{self, Names};
use crate::cut::library::in_place::markers;
use crate::cut::macros::name_index::{self, NameIndex};
use crate::cut::macros::{Macros, macro_name, order};
use crate::cut::{columns, host_headers, inline_bodies};
use crate::part::extent::{self, Extent};
use crate::part::source::{LIBRARY_MARK, with_last_line_first};
use crate::part::{BodyList, Contents, Part};

/// What gcc reads before every source. It compares a source's macros with those that were defined
/// at the end of `-imacros`, which comes earlier.
const PREINCLUDE: &[u8] = b"#if __has_include(<stdc-predef.h>)\n#include <stdc-predef.h>\n#endif\n";

const REVERSED_LISTING: &str = "other";

const PREPROCESS: &[&str] = &["-x", "c++", "-E", "-fno-working-directory"];

/// Each method makes one kind of part from the source's listing, and gives how its last tool ended.
struct Maker<'a> {
    compiler: &'a CompilerRun<'a>,
    contents: &'a Contents,
    /// The file that has the listing at first.
    input: PathBuf,
}

/// Ends a maker whose tool has failed.
macro_rules! succeed {
    ($outcome:expr) => {
        match $outcome {
            outcome if outcome.status.success() => {}
            outcome => return Ok(outcome),
        }
    };
}

pub(crate) fn make(compiler: &CompilerRun, contents: &Contents) -> Result<Compiled, Error> {
    let temporary =
        |suffix| compiler.runner.scratch.join(Precompiled::TEMPORARY).with_extension(suffix);
    let (maker, list) = (Maker { compiler, contents, input: temporary("input") }, temporary("d"));
    if contents.part == Part::Whole {
        return maker.whole();
    }
    if contents.part == Part::CutHeader {
        return Ok(Compiled::new(maker.cut_header()?, Some(vec![compiler.source()])));
    }
    if let Some(listing) = contents.listing.get().filter(|_| contents.part == Part::Support) {
        return Ok(Compiled::new(maker.bodies(listing)?, Some(vec![compiler.source()])));
    }
    let mut more = depfile::flags(&list);
    more.extend(argv::list(match contents.part {
        Part::Names => &["-dD", "-dI"],
        Part::Text => &[],
        _ => &["-dD"],
    }));
    if matches!(contents.part, Part::Bodies | Part::Support)
        && compiler.features().preprocesses_with_header
    {
        more.extend(columns::flags_to_drop(&temporary("blank"))?);
    }
    let (outcome, reversed) = schedule::beside(
        || maker.run(PREPROCESS, &compiler.source(), &maker.input, &more),
        || (contents.part == Part::Order).then(|| maker.list_reversed()).transpose(),
    );
    let outcome = outcome?;
    let outcome =
        reversed?.filter(|it| outcome.status.success() && !it.status.success()).unwrap_or(outcome);
    if !outcome.status.success() {
        return Ok(Compiled::new(outcome, None));
    }
    let (read, listing) = (depfile::parse(&fs_err::read(list)?), fs_err::read(&maker.input)?);
    let outcome = match contents.part {
        Part::Names => maker.names(&listing, read.as_deref().unwrap_or_default()),
        Part::Order => maker.order(&listing),
        Part::Text => maker.write(rewritten(&listing, contents)?),
        Part::Bodies => maker.bodies(&listing).inspect(|_| drop(contents.listing.set(listing))),
        Part::Support => maker.bodies(&listing),
        _ => maker.header(listing, &temporary("reader")),
    };
    Ok(Compiled::new(outcome?, read))
}

impl Maker<'_> {
    fn run(
        &self,
        flags: &[&str],
        input: &Path,
        output: &Path,
        more: &[OsString],
    ) -> Result<Outcome, Error> {
        let files = [input.into(), "-o".into(), output.into()];
        self.compiler.with_ending(&[&["-w".into()], &argv::list(flags)[..], more, &files].concat())
    }

    fn write(&self, part: impl AsRef<[u8]>) -> Result<Outcome, Error> {
        fs_err::write(self.compiler.product(), part)?;
        Ok(Outcome { status: ExitStatus::default(), output: Vec::new() })
    }

    fn scratch(&self, name: &str) -> PathBuf {
        self.compiler.runner.scratch.join(name)
    }

    fn empty_file(&self) -> io::Result<PathBuf> {
        fs_err::write(self.scratch("empty"), "").map(|()| self.scratch("empty"))
    }

    fn names(&self, listing: &[u8], read: &[PathBuf]) -> Result<Outcome, Error> {
        let workdir = self.compiler.runner.workdir;
        let texts =
            read.iter().map(|it| fs_err::read(workdir.join(it))).collect::<io::Result<Vec<_>>>()?;
        let mut precompiled = None;
        if self.compiler.features().preprocesses_with_header {
            let (file, macros) =
                (self.scratch("names.gch"), ["-imacros".into(), self.compiler.source().into()]);
            succeed!(self.run(&["-x", "c++-header"], &self.empty_file()?, &file, &macros)?);
            precompiled = Some(fs_err::read(file)?);
        }
        let seen = precompiled.as_deref().map(name_index::identifiers_in);
        self.write(
            NameIndex::of(listing, &texts, seen.as_deref(), |it| workdir.join(it).is_file()).0,
        )
    }

    /// Preprocesses the headers in the other order.
    fn list_reversed(&self) -> Result<Outcome, Error> {
        let reversed = self.scratch("reversed");
        fs_err::write(&reversed, with_last_line_first(&fs_err::read(self.compiler.source())?))?;
        self.run(PREPROCESS, &reversed, &self.scratch(REVERSED_LISTING), &["-dD".into()])
    }

    fn order(&self, listing: &[u8]) -> Result<Outcome, Error> {
        let other = self.scratch(REVERSED_LISTING);
        let is_standard = |file: &Path| {
            !is_in(&self.contents.libraries, &self.compiler.runner.workdir.join(file))
        };
        self.write(
            order::first_difference([listing, &fs_err::read(other)?], is_standard)
                .unwrap_or_default(),
        )
    }

    /// Lists the bodies, or compiles them.
    fn bodies(&self, listing: &[u8]) -> Result<Outcome, Error> {
        let (contents, version) = (self.contents, self.scratch("version"));
        // The assembly of nothing has the compiler's full version.
        succeed!(self.run(&["-x", "c++", "-S"], &self.empty_file()?, &version, &[])?);
        let (digest, text) =
            (digest_of(listing, &fs_err::read(version)?), Macros::separate(listing, b"").1);
        if contents.part == Part::Bodies {
            let is_cut = |it: &Path| is_in(&contents.cut, it) && !is_in(&contents.inlined, it);
            let is_fixed = |it: &Path| is_in(&contents.cut, it) && !is_in(&contents.varying, it);
            let bodies = inline_bodies::list(&text, is_cut, is_fixed, contents.keeps_floats)
                .ok_or_else(unpaired)?;
            let is_large = text.len() >= common::LARGE_HEADERS;
            return self.write(record::encode(&BodyList { text: digest, bodies, is_large })?.1);
        }
        let list = BodyList::read(&contents.bodies)?;
        if list.text != digest {
            return Ok(Outcome::failure("error: a header has just changed".into()));
        }
        let text = with_system_headers(&text, |_| true);
        let source = match contents.extent {
            Extent::Without(omitted) => inline_bodies::mark_used(&text, &list.bodies, omitted),
            Extent::Common => contents.library.as_ref().and_then(|(library, folder)| {
                let names = Names::of(library.common_names, listing.lines()).all();
                let is_rare =
                    |it: &Path| it.strip_prefix(folder).is_ok_and(|it| library.is_rare(it));
                common::for_support(&text, &list.bodies, &names, is_rare)
            }),
        };
        let (text, present) = source.ok_or_else(unpaired)?;
        let list = extent::listing_code(&list.bodies, &present);
        fs_err::write(&self.input, [text, list.into()].concat())?;
        let flags = ["-x", "c++-cpp-output", "-c", "-ffunction-sections", "-fdata-sections"];
        let for_cut =
            if contents.extent == Extent::Common { self.compiler.flags_for_a_cut() } else { &[] };
        self.run(
            &[self.compiler.support_flags(), for_cut, &flags].concat(),
            &self.input,
            &self.compiler.product(),
            &[],
        )
    }

    fn whole(&self) -> Result<Compiled, Error> {
        let list = || self.run(PREPROCESS, &self.compiler.source(), &self.input, &[]);
        let (compiled, listed) = schedule::beside(|| self.compiler.compile(), list);
        let (compiled, listed) = (compiled?, listed?);
        let failure = match listed.status.success() {
            true => refusal_of_open_pragma(&fs_err::read(&self.input)?),
            false => compiled.outcome.status.success().then_some(listed),
        };
        Ok(failure.map_or(compiled, |it| Compiled::new(it, None)))
    }

    fn cut_header(&self) -> Result<Outcome, Error> {
        let mut text = self.contents.cut_text.clone();
        if self.contents.is_cuda {
            text = host_headers::of(&text, self.contents.stubs()).ok_or_else(unpaired)?;
        }
        fs_err::write(&self.input, [b"# 1 \"<headers>\"\n", &text[..]].concat())?;
        let flags = [self.compiler.preprocessed_header_flags(), self.compiler.prelude_flags()];
        self.run(&flags.concat(), &self.input, &self.compiler.product(), &[])
    }

    /// `reader` is a file for the text that makes gcc note which headers it has read.
    fn header(&self, listing: Vec<u8>, reader: &Path) -> Result<Outcome, Error> {
        if let Some(refusal) = refusal_of_open_pragma(&listing) {
            return Ok(refusal);
        }
        let (source, last) = (self.compiler.source(), self.scratch("macros"));
        succeed!(self.run(&["-x", "c++", "-E", "-dM"], &source, &last, &[])?);
        {
            let (listing, last) = (listing, fs_err::read(last)?);
            let (macros, text) = Macros::separate(&listing, &last);
            let restored = macros.restored_after(&fs_err::read(&source)?);
            fs_err::write(reader, [&columns::blank_lines(), &restored, PREINCLUDE].concat())?;
            fs_err::write(&self.input, macros.defined_after(&rewritten(&text, self.contents)?))?;
        }
        let flags = [&["-x", "c++-header"], self.compiler.prelude_flags()].concat();
        self.run(&flags, &self.input, &self.compiler.product(), &["-imacros".into(), reader.into()])
    }
}

fn refusal_of_open_pragma(listing: &[u8]) -> Option<Outcome> {
    let error = "error: a pragma is still in force at the header's end";
    markers::leaves_a_setting(listing).then(|| Outcome::failure(error.into()))
}

/// The code that a part is compiled from.
fn rewritten(preprocessed: &[u8], contents: &Contents) -> io::Result<Vec<u8>> {
    if contents.part == Part::Macros {
        return Ok(Vec::new());
    }
    // A `setup.py` names the library's folders with `-I`. The cuts would then take its code for the
    // user's, and gcc would warn of each inline function that has no body.
    let preprocessed = &with_system_headers(preprocessed, |_| true);
    if contents.part == Part::Text {
        let (runtime, headers) = preprocessed.split_once_str(LIBRARY_MARK).ok_or_else(unpaired)?;
        let encoded = |keeps_templates| {
            let library =
                Library::of(runtime, headers, |it| is_in(&contents.cut, it), keeps_templates);
            Ok::<_, io::Error>(record::encode(&library.ok_or_else(unpaired)?)?.1)
        };
        let (without, with) = (encoded(false)?, encoded(true)?);
        return Ok([&(without.len() as u64).to_le_bytes()[..], &without, &with].concat());
    }
    let text = inline_bodies::remove(preprocessed, &BodyList::read(&contents.bodies)?.bodies);
    text.and_then(
        |it| if contents.is_cuda { host_headers::of(&it, contents.stubs()) } else { Some(it) },
    )
    .ok_or_else(unpaired)
}

/// Covers the code and the pragmas in the output of `-E -dD`, the compiler's own macros, and its `.ident` in
/// the `assembly`. So it is the same for other folders, and for macros that the headers do not use.
fn digest_of(listing: &[u8], assembly: &[u8]) -> Digest {
    let mut words = Vec::from_iter(assembly.lines().filter(|it| it.contains_str(".ident")));
    let mut is_built_in = false;
    for item in Items::new(listing) {
        match item {
            Item::Code(token) => words.push(token.text),
            Item::Directive(directive) => match directive.line_marker() {
                Some(marker) => is_built_in = marker.file == b"<built-in>",
                None if is_built_in || macro_name(&directive).is_none() => {
                    words.push(directive.text)
                }
                None => {}
            },
        }
    }
    Digest::of(&bstr::join("\n", words))
}

fn is_in(paths: &[PathBuf], file: &Path) -> bool {
    paths.iter().any(|it| file.starts_with(it))
}

fn unpaired() -> io::Error {
    io::Error::other("a bracket in the preprocessed headers has no partner")
}
