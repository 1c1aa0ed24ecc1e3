//! The ways in which tools can be made to list the files that they read.

use std::ffi::{OsStr, OsString};
use std::io;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use ferrule_cache::os;
use ferrule_sys::argv;
use serde::{Deserialize, Serialize};

use crate::deps::depfile;

const FILE: &str = "inputs.d";
const DEVICE_FILE: &str = "device-inputs";
const MARKER: &str = "ferrule-marker.h";
/// The byte that starts an input file's entry in the `-dependency_info` file of Apple's linker.
const APPLE_INPUT: u8 = 0x10;

/// How a tool lists its inputs. Variants are stored by position, so add new ones only at the end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum DepFormat {
    Depfile,
    /// For HIP. clang's depfile covers only the host pass, but every pass adds to its header log.
    DepfileAndDevicePasses,
    ShowIncludes,
    /// The `-> FILE` lines of TinyCC's `-vv`. Its depfile leaves out system headers.
    Arrows,
    LinkerDepfile,
    /// For GNU linkers from before `--dependency-file`.
    LinkerTrace,
    AppleLinker,
    MicrosoftLinker,
    /// lld-link, whose `/verbose` takes no argument.
    LlvmLinker,
    /// zig finds the libraries itself, and names each on its linker's command.
    ZigCommand,
}

impl DepFormat {
    /// The flags that make the tool list its inputs. Also deletes an earlier attempt's list, so
    /// that it is not mistaken for this one's.
    pub fn prepare(self, scratch: &Path) -> io::Result<Vec<OsString>> {
        let file = scratch.join(FILE);
        let _ = (fs_err::remove_file(&file), fs_err::remove_file(scratch.join(DEVICE_FILE)));
        Ok(match self {
            Self::Depfile | Self::DepfileAndDevicePasses => depfile::flags(&file),
            Self::ShowIncludes => {
                fs_err::write(scratch.join(MARKER), "\n")?;
                vec!["/showIncludes".into(), argv::joined("/FI", scratch.join(MARKER))]
            }
            Self::Arrows => argv::list(&["-vv"]),
            Self::LinkerDepfile => {
                vec!["-Xlinker".into(), argv::joined("--dependency-file=", file)]
            }
            Self::LinkerTrace => argv::list(&["-Wl,--verbose"]),
            Self::AppleLinker => {
                [argv::list(&["-Xlinker", "-dependency_info", "-Xlinker"]), vec![file.into()]]
                    .concat()
            }
            Self::MicrosoftLinker => argv::list(&["/VERBOSE:LIB"]),
            Self::LlvmLinker => argv::list(&["/verbose"]),
            Self::ZigCommand => argv::list(&["-v"]),
        })
    }

    pub fn variables(self, scratch: &Path) -> Vec<(&'static str, OsString)> {
        if self != Self::DepfileAndDevicePasses {
            return Vec::new();
        }
        vec![
            ("CC_PRINT_HEADERS", "1".into()),
            ("CC_PRINT_HEADERS_FILE", scratch.join(DEVICE_FILE).into()),
        ]
    }

    /// The files that the tool read, or `None` if its list is incomplete. The list's lines are
    /// removed from `output`.
    pub fn take(
        self,
        scratch: &Path,
        workdir: &Path,
        output: &mut Vec<u8>,
    ) -> Option<Vec<PathBuf>> {
        let file = || fs_err::read(scratch.join(FILE)).ok();
        let mut read = match self {
            Self::Depfile => depfile::parse(&file()?)?,
            Self::DepfileAndDevicePasses => {
                let log = fs_err::read(scratch.join(DEVICE_FILE)).ok()?;
                let unescape =
                    |line: &[u8]| argv::path(&line.replace(r"\\", r"\").replace("\\\"", "\""));
                depfile::parse(&file()?)?.into_iter().chain(log.lines().map(unescape)).collect()
            }
            Self::ShowIncludes => take_includes(output, scratch.join(MARKER).as_os_str())?,
            Self::Arrows => {
                take_lines(output, |line| line.starts_with(b"tcc version").then_some(line));
                take_lines(output, |line| line.strip_prefix(b"<- "));
                take_lines(output, |line| line.strip_prefix(b"=> "));
                take_lines(output, |line| line.strip_prefix(b"-> "))
            }
            Self::LinkerDepfile => depfile::parse_linker(&file()?, workdir)?,
            Self::LinkerTrace => take_trace(output),
            Self::AppleLinker => {
                let text = file()?;
                let entries = text.strip_suffix(b"\0")?.split_str("\0");
                entries
                    .filter_map(|entry| entry.strip_prefix(&[APPLE_INPUT]))
                    .map(argv::path)
                    .collect()
            }
            Self::MicrosoftLinker => {
                // The words around each path are localised, so match only the line's shape.
                take_lines(output, |line| {
                    let path = line.strip_prefix(b"    ")?.strip_suffix(b":")?;
                    let is_file = |path: &&[u8]| workdir.join(argv::path(path)).is_file();
                    let mut endings = path.find_iter(" ").map(|space| &path[space + 1..]);
                    Some(endings.find(is_file).unwrap_or(path))
                })
            }
            Self::LlvmLinker => {
                let mut read =
                    take_lines(output, |line| Some(line.split_once_str(": Reading ")?.1));
                // Members of archives come as `archive(member)`, and imports as their DLL's name.
                let is_member = |path: &Path| {
                    [")", ".dll"]
                        .iter()
                        .any(|end| path.to_string_lossy().to_lowercase().ends_with(end))
                };
                read.retain(|path| !is_member(path) || workdir.join(path).exists());
                take_lines(output, |line| {
                    let text = line.strip_prefix(b"lld-link")?.split_once_str(": ")?.1;
                    (!text.starts_with(b"error") && !text.starts_with(b"warning")).then_some(text)
                });
                read
            }
            Self::ZigCommand => {
                let is_command = |line: &[u8]| {
                    ["ld.lld ", "lld-link ", "zig ld ", "ar "]
                        .iter()
                        .any(|it| line.starts_with(it.as_bytes()))
                };
                let commands = take_lines(output, |line| is_command(line).then_some(line));
                let named =
                    files_named_in(commands.last()?.as_os_str().as_encoded_bytes(), workdir);
                // Skip the files in zig's `o/HASH`. They are its runtime, built on first use.
                let is_own = |path: &PathBuf| {
                    let mut folders = path.iter().rev().skip(1);
                    folders.next().is_some_and(|hash| hash.len() == 32)
                        && folders.next() == Some("o".as_ref())
                };
                named.into_iter().filter(|path| !is_own(path)).collect()
            }
        };
        read.retain(|path| path != Path::new(os::NULL_DEVICE));
        Some(read).filter(|read| !read.is_empty() || self == Self::ShowIncludes)
    }
}

/// Removes from `output` each line in which `pick` finds a path, and returns those paths.
fn take_lines(output: &mut Vec<u8>, pick: impl Fn(&[u8]) -> Option<&[u8]>) -> Vec<PathBuf> {
    let (mut kept, mut paths) = (Vec::new(), Vec::new());
    for line in output.lines_with_terminator() {
        match pick(line.strip_suffix(b"\n").unwrap_or(line)) {
            Some(path) => paths.push(argv::path(path.trim_ascii_start())),
            None => kept.extend_from_slice(line),
        }
    }
    *output = kept;
    paths
}

/// Takes the headers out of `/showIncludes` output. The label before each one is localised, so it
/// is learnt from the line for `marker`.
fn take_includes(output: &mut Vec<u8>, marker: &OsStr) -> Option<Vec<PathBuf>> {
    let plain = |text: &[u8]| text.replace("\\", "/").to_ascii_lowercase();
    let marker = plain(marker.as_encoded_bytes());
    let line = output.lines().find(|line| plain(line).ends_with(&marker))?;
    let label = line[..line.len() - marker.len()].trim_ascii_end().to_vec();
    let mut read = take_lines(output, |line| line.strip_prefix(label.as_slice()));
    read.retain(|path| !path.ends_with(MARKER));
    Some(read)
}

fn take_trace(output: &mut Vec<u8>) -> Vec<PathBuf> {
    let mut read = take_lines(output, |line| {
        line.split_once_str("ttempt to open ")?.1.strip_suffix(b" succeeded")
    });
    read.extend(take_lines(output, |line| line.strip_prefix(b"opened script file ")));
    // The rest of the trace is a copy of the linker's script, and names of files.
    take_lines(output, |line| (!line.contains_str(": ") || line.starts_with(b" ")).then_some(line));
    read
}

/// The existing files that `command` names. It is not quoted, so a path may span several words.
fn files_named_in(command: &[u8], workdir: &Path) -> Vec<PathBuf> {
    const MOST_SPACES: usize = 8;
    let words: Vec<_> = command.split_str(" ").collect();
    let spans = (1..=MOST_SPACES).flat_map(|length| words.windows(length));
    let paths = spans.map(|span| argv::path(&span.join(&b' ')));
    paths.filter(|path| workdir.join(path).is_file()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn includes_are_found_in_any_language() {
        let mut output = b"a.c\nHinweis: Einlesen der Datei: c:\\s\\ferrule-marker.h\n\
            Hinweis: Einlesen der Datei:   C:\\a b\\c.h\na.c(1): warning C4996: old\n"
            .to_vec();
        let read = take_includes(&mut output, r"C:\s/ferrule-marker.h".as_ref()).unwrap();
        assert_eq!(read.last().unwrap(), Path::new(r"C:\a b\c.h"));
        assert_eq!(output, b"a.c\na.c(1): warning C4996: old\n");
        assert_eq!(take_includes(&mut output, MARKER.as_ref()), None);
    }

    #[test]
    fn microsofts_linker_names_the_libraries_that_it_searches() {
        let folder = tempfile::tempdir().unwrap();
        let library = folder.path().join("a b.lib");
        fs_err::write(&library, "").unwrap();
        let mut output =
            format!("Searching libraries\n    Searching {}:\n", library.display()).into_bytes();
        assert_eq!(
            DepFormat::MicrosoftLinker.take(folder.path(), folder.path(), &mut output),
            Some(vec![library])
        );
    }
}
