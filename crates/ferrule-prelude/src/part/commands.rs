//! Makes one part of a prelude.

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use ferrule_cache::{Digest, record};
use ferrule_cxx::directives::{Item, Items, with_system_headers};
use ferrule_sys::{Error, Outcome, argv};
use ferrule_toolchain::{Compiled, CompilerRun, Precompiled, depfile};

use crate::cut::host_headers::Stubs;
use crate::cut::library::Library;
use crate::cut::macros::name_index::{self, NameIndex};
use crate::cut::macros::{Macros, macro_name, order};
use crate::cut::{host_headers, inline_bodies};
use crate::part::source::{LIBRARY_MARK, with_last_line_first};
use crate::part::{BodyList, Contents, Part};

/// What gcc reads before every source. It compares a source's macros with those that were defined
/// at the end of `-imacros`, which comes earlier.
const PREINCLUDE: &[u8] = b"#if __has_include(<stdc-predef.h>)\n#include <stdc-predef.h>\n#endif\n";

/// gcc before 15 stops tracking columns after this many lines, which it would reach anyway. On the
/// way there it would keep a table of 100 MB, and every compile would have to load that.
const BLANK_LINES: usize = 2_500_000;

pub(crate) fn make(compiler: &CompilerRun, contents: &Contents) -> Result<Compiled, Error> {
    if contents.part == Part::Whole {
        return compiler.compile();
    }
    let (runner, source, product) = (compiler.runner, compiler.source(), compiler.product());
    let scratch = runner.scratch;
    let temporary = |suffix| scratch.join(Precompiled::TEMPORARY).with_extension(suffix);
    let (input, list) = (temporary("input"), temporary("d"));
    let run = |flags: &[&str], input: &Path, output: &Path, more: &[OsString]| {
        let files = [input.into(), "-o".into(), output.into()];
        compiler.with_ending(&[&["-w".into()], &argv::list(flags)[..], more, &files].concat())
    };

    let mut more = depfile::flags(&list);
    more.extend(argv::list(match contents.part {
        Part::Header | Part::Macros | Part::Order | Part::Bodies | Part::Support => &["-dD"],
        Part::Names => &["-dD", "-dI"],
        Part::Whole | Part::Text => &[],
    }));
    let outcome = run(&["-x", "c++", "-E", "-fno-working-directory"], &source, &input, &more)?;
    if !outcome.status.success() {
        return Ok(Compiled::new(outcome, None));
    }
    let read = depfile::parse(&fs_err::read(list)?);
    if contents.part == Part::Names {
        let texts = read.iter().flatten().map(|file| fs_err::read(runner.workdir.join(file)));
        let texts = texts.collect::<io::Result<Vec<_>>>()?;
        let is_file = |file| runner.workdir.join(file).is_file();
        let listing = fs_err::read(&input)?;
        if !compiler.features().preprocesses_with_header {
            fs_err::write(&product, NameIndex::of(&listing, &texts, None, is_file).0)?;
            return Ok(Compiled::new(outcome, read));
        }
        let (empty, precompiled) = (scratch.join("empty"), scratch.join("names.gch"));
        fs_err::write(&empty, "")?;
        let outcome =
            run(&["-x", "c++-header"], &empty, &precompiled, &["-imacros".into(), source.into()])?;
        if outcome.status.success() {
            let precompiled = fs_err::read(precompiled)?;
            let seen = name_index::identifiers_in(&precompiled);
            fs_err::write(&product, NameIndex::of(&listing, &texts, Some(&seen), is_file).0)?;
        }
        return Ok(Compiled::new(outcome, read));
    }
    if contents.part == Part::Order {
        let (reversed, other) = (scratch.join("reversed"), scratch.join("other"));
        let flags = ["-x", "c++", "-E", "-fno-working-directory", "-dD"];
        fs_err::write(&reversed, with_last_line_first(&fs_err::read(&source)?))?;
        let outcome = run(&flags, &reversed, &other, &[])?;
        if outcome.status.success() {
            let listings = [&fs_err::read(&input)?[..], &fs_err::read(other)?];
            let is_standard = |file: &Path| {
                !contents.libraries.iter().any(|it| runner.workdir.join(file).starts_with(it))
            };
            fs_err::write(
                &product,
                order::first_difference(listings, is_standard).unwrap_or_default(),
            )?;
        }
        return Ok(Compiled::new(outcome, read));
    }
    if contents.part == Part::Text {
        fs_err::write(&product, rewritten(&fs_err::read(&input)?, contents)?)?;
        return Ok(Compiled::new(outcome, read));
    }
    if matches!(contents.part, Part::Bodies | Part::Support) {
        // The assembly of nothing has the compiler's full version.
        let (empty, version) = (scratch.join("empty"), scratch.join("version"));
        fs_err::write(&empty, "")?;
        let outcome = run(&["-x", "c++", "-S"], &empty, &version, &[])?;
        if !outcome.status.success() {
            return Ok(Compiled::new(outcome, None));
        }
        let listing = fs_err::read(&input)?;
        let (digest, text) =
            (digest_of(&listing, &fs_err::read(version)?), Macros::separate(&listing, b"").1);
        if contents.part == Part::Bodies {
            let is_cut =
                |file: &Path| is_in(&contents.cut, file) && !is_in(&contents.inlined, file);
            let list = BodyList {
                text: digest,
                bodies: inline_bodies::list(&text, is_cut, |it| {
                    is_in(&contents.cut, it) && !is_in(&contents.varying, it)
                })
                .ok_or_else(unpaired)?,
            };
            fs_err::write(&product, record::encode(&list)?.1)?;
            return Ok(Compiled::new(outcome, read));
        }
        let list = BodyList::read(&contents.bodies)?;
        if list.text != digest {
            return Ok(Compiled::new(
                Outcome::failure("error: a header has just changed".into()),
                None,
            ));
        }
        let text = inline_bodies::mark_used(
            &with_system_headers(&text, |_| true),
            &list.bodies,
            contents.omitted,
        );
        fs_err::write(&input, text.ok_or_else(unpaired)?)?;
        let flags = [
            compiler.support_flags(),
            &["-x", "c++-cpp-output", "-c", "-ffunction-sections", "-fdata-sections"],
        ]
        .concat();
        return Ok(Compiled::new(run(&flags, &input, &product, &[])?, read));
    }

    let (last, reader) = (scratch.join("macros"), temporary("reader"));
    let outcome = run(&["-x", "c++", "-E", "-dM"], &source, &last, &[])?;
    if !outcome.status.success() {
        return Ok(Compiled::new(outcome, None));
    }
    {
        let (listing, last) = (fs_err::read(&input)?, fs_err::read(last)?);
        let (macros, text) = Macros::separate(&listing, &last);
        fs_err::write(
            &reader,
            [
                &vec![b'\n'; BLANK_LINES],
                &macros.restored_after(&fs_err::read(&source)?),
                PREINCLUDE,
            ]
            .concat(),
        )?;
        fs_err::write(&input, macros.defined_after(&rewritten(&text, contents)?))?;
    }
    Ok(Compiled::new(
        run(
            &[&["-x", "c++-header"], compiler.prelude_flags()].concat(),
            &input,
            &product,
            &["-imacros".into(), reader.into()],
        )?,
        read,
    ))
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
    let stubs = if contents.shares_stubs { Stubs::Shared } else { Stubs::Private };
    let text = inline_bodies::remove(preprocessed, &BodyList::read(&contents.bodies)?.bodies);
    text.and_then(|it| if contents.is_cuda { host_headers::of(&it, stubs) } else { Some(it) })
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
