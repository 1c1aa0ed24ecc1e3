//! Makes one part of a prelude, with gcc.

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use ferrule_cache::record;
use ferrule_cxx::directives::with_system_headers;
use ferrule_sys::{Error, argv};
use ferrule_toolchain::{Compiled, CompilerRun, depfile};

use crate::cut::host_headers::Stubs;
use crate::cut::library::Library;
use crate::cut::macros::name_index::{self, NameIndex};
use crate::cut::macros::{Macros, order};
use crate::cut::{host_headers, inline_bodies};
use crate::part::source::{LIBRARY_MARK, with_last_line_first};
use crate::part::{Contents, Part};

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
    let (input, list) = (scratch.join("input"), scratch.join("input.d"));
    let run = |flags: &[&str], input: &Path, output: &Path, more: &[OsString]| {
        let files = [input.into(), "-o".into(), output.into()];
        compiler.with_ending(&[&["-w".into()], &argv::list(flags)[..], more, &files].concat())
    };

    let is_precompiled = matches!(contents.part, Part::Header | Part::Macros);

    let mut more = depfile::flags(&list);
    more.extend(argv::list(match contents.part {
        Part::Header | Part::Macros | Part::Order => &["-dD"],
        Part::Names => &["-dD", "-dI"],
        Part::Whole | Part::Support | Part::Text => &[],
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
        let (empty, precompiled) = (scratch.join("empty"), scratch.join("names.gch"));
        fs_err::write(&empty, "")?;
        let outcome =
            run(&["-x", "c++-header"], &empty, &precompiled, &["-imacros".into(), source.into()])?;
        if outcome.status.success() {
            let precompiled = fs_err::read(precompiled)?;
            let seen = name_index::identifiers_in(&precompiled);
            fs_err::write(
                &product,
                NameIndex::of(&fs_err::read(&input)?, &texts, &seen, is_file).0,
            )?;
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
    if !is_precompiled {
        fs_err::write(&input, rewritten(&fs_err::read(&input)?, contents)?)?;
        let flags = ["-x", "c++-cpp-output", "-c", "-g0", "-ffunction-sections", "-fdata-sections"];
        return Ok(Compiled::new(run(&flags, &input, &product, &[])?, read));
    }

    let (last, reader) = (scratch.join("macros"), scratch.join("reader"));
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
    // Without the second flag, gcc would save the history of each macro expansion that it reads.
    Ok(Compiled::new(
        run(
            &["-x", "c++-header", "-ftrack-macro-expansion=0"],
            &input,
            &product,
            &["-imacros".into(), reader.into()],
        )?,
        read,
    ))
}

/// The code that a part is compiled from.
fn rewritten(preprocessed: &[u8], contents: &Contents) -> io::Result<Vec<u8>> {
    let unpaired = || io::Error::other("a bracket in the preprocessed headers has no partner");
    if contents.part == Part::Macros {
        return Ok(Vec::new());
    }
    // A `setup.py` names the library's folders with `-I`. The cuts would then take its code for the
    // user's, and gcc would warn of each inline function that has no body.
    let preprocessed = &with_system_headers(preprocessed, |_| true);
    let is_in = |paths: &[PathBuf], file: &Path| paths.iter().any(|it| file.starts_with(it));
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
    let stubs = match (contents.part, contents.shares_stubs) {
        (Part::Header, true) => Stubs::Shared,
        (Part::Header, false) => Stubs::Private,
        _ => Stubs::None,
    };
    let whole = match contents.is_cuda {
        true => host_headers::of(preprocessed, stubs).ok_or_else(unpaired)?,
        false => preprocessed.to_vec(),
    };
    let is_cut = |file: &Path| is_in(&contents.cut, file) && !is_in(&contents.inlined, file);
    let edited = match contents.part {
        Part::Support => inline_bodies::mark_used(&whole, is_cut, contents.omitted),
        _ => inline_bodies::remove(&whole, is_cut),
    };
    edited.ok_or_else(unpaired)
}
