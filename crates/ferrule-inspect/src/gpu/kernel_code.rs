//! Finds the PTX or the machine code of one kernel.

use std::collections::BTreeSet;
use std::io;
use std::path::Path;

use object::{Object, ObjectSymbol};

use super::{fat_binary, resources};
use crate::symbol;

pub enum KernelCode {
    Ptx(String),
    /// A whole source's machine code, and the index of the kernel's symbol in it.
    Cubin(Vec<u8>, usize),
}

/// The kernel's code for each architecture. `wanted` is its symbol, its signature, or its name with
/// or without template arguments. No code is found if the file has none of the kind that is asked for.
pub fn kernel_code(
    file: &Path,
    wanted: &str,
    as_ptx: bool,
) -> io::Result<Vec<(String, KernelCode)>> {
    let is_wanted = |name: &str| {
        let bare = symbol::bare_name(name);
        let plain = bare.split('<').next().unwrap_or_default();
        let unqualified = plain.rsplit("::").next().unwrap_or_default();
        [name, &symbol::signature(name), &bare, plain, unqualified].contains(&wanted)
    };
    let (mut found, mut all, mut matching) = (Vec::new(), BTreeSet::new(), BTreeSet::new());
    fat_binary::for_each_image(
        file,
        |it| fat_binary::is_ptx(it) == as_ptx,
        |architecture, image| {
            let mut add = |name: &str, code: &dyn Fn() -> KernelCode| {
                all.insert(symbol::signature(name));
                if is_wanted(name) {
                    matching.insert(symbol::signature(name));
                    found.push((architecture.to_string(), code()));
                }
            };
            if as_ptx {
                let text = String::from_utf8_lossy(image);
                entries(&text).for_each(|(name, code)| add(name, &|| KernelCode::Ptx(code.into())));
            } else {
                let cubin = object::File::parse(image).map_err(io::Error::other)?;
                for kernel in cubin.symbols().filter(resources::is_kernel) {
                    let name = kernel.name().map_err(io::Error::other)?;
                    add(name, &|| KernelCode::Cubin(image.into(), kernel.index().0));
                }
            }
            Ok(())
        },
    )?;
    let (problem, choices) = match matching.len() {
        0 if !all.is_empty() => ("no kernel is named", all),
        0 | 1 => return Ok(found),
        _ => ("several kernels are named", matching),
    };
    let choices = Vec::from_iter(choices).join("\n  ");
    Err(io::Error::other(format!("{problem} `{wanted}`; choose one of these:\n  {choices}")))
}

/// Each kernel's symbol and text.
fn entries(ptx: &str) -> impl Iterator<Item = (&str, &str)> {
    ptx.match_indices(".entry ").filter_map(|(at, mark)| {
        let start = ptx[..at].rfind('\n').map_or(0, |it| it + 1);
        let name = ptx[at + mark.len()..].split(['(', '\n']).next()?;
        let end = at + ptx[at..].find("\n}\n")? + 2;
        ptx[start..].starts_with('.').then(|| (name, &ptx[start..end]))
    })
}
