//! The flags with which a compile makes more than an object file and its messages.

use std::ffi::{OsStr, OsString};
use std::fmt;

use bstr::ByteSlice;
use ferrule_sys::argv;

use crate::args::flags::{self, KEEP_FILES, UNTRACKABLE};

/// The starts of the flags that write other files, or put the object's path into it.
const WRITING: &str = "-gsplit-dwarf --coverage -coverage -ftest-coverage -fprofile-arcs \
    -fprofile-generate -fprofile-note -fcondition-coverage -fpath-coverage -ftime-trace -fproc-stat \
    -fstack-usage -fdump -fcallgraph-info -fsave-optimization-record -foptimization-record \
    -fdiagnostics-format=json-file -fdiagnostics-format=sarif-file -fdiagnostics-add-output \
    -fdiagnostics-set-output --serialize-diagnostics -serialize-diagnostic -fdeps- -aux-info \
    -dumpbase -dumpdir -MJ -gen-cdb-fragment-path -save-stats --save-stats -fthin-link-bitcode \
    -fcompare-debug -fdevice-time-trace --fdevice-time-trace";
/// The starts of more flags whose effect the launcher could not repeat on a hit.
const UNREPEATABLE: &str = "-save-temps --save-temps -keep --keep -fprofile -fcoverage -ftime- \
    -time --time -fmem-report -fopt-info -fplugin -fdiagnostics-format -frecord -dump -M --MD \
    -emit- --analyze";
/// The starts of the other flags of gcc and clang that are known. gcc takes any `--NAME` for
/// `-fNAME`, so long flags are listed one by one. The last are the assembler's, for its `@file`.
const KNOWN: &str = "-D -U -I -i -W -w -O -g -f -m -std -x -X -B -F -L -l -M -Q -R -H -C -P -c -v \
    -p -no -ansi -arch -target -s -rdynamic -rtlib -unwindlib -trigraphs -traditional -undef \
    -resource-dir -cxx-isystem -ObjC -dynamic -bundle -Z -z -time --time --std --sysroot --target \
    --param --include --imacros --define-macro --undefine-macro --embed-dir --optimize --pedantic \
    --ansi --all-warnings --extra-warnings --warn- --no- --pipe --verbose --language --specs --gcc- \
    --config --driver-mode --rtlib --unwindlib --system-header-prefix --offload --rocm- --hip- \
    --cuda- --gpu- --amdgpu- --ld-path --start-no-unused --end-no-unused --static --shared \
    --defsym --noexecstack --execstack --32 --64 --gdwarf --compress-debug --fatal-warnings";

/// A flag for which a compile must run every time, since only a run makes all its files.
#[derive(Clone, Debug)]
pub enum OutputFlag {
    /// It keeps the compiler's intermediate files.
    Keeping(&'static str),
    /// It writes files beside the object.
    Writing(&'static str),
    Unknown(String),
}

impl OutputFlag {
    /// Only the flags of gcc and clang are known well enough for `seeks_unknown`.
    pub(crate) fn among(flags: &[OsString], seeks_unknown: bool) -> Option<Self> {
        let keeping = KEEP_FILES.into_iter().find(|name| flags::has_option(flags, &[name]));
        let unknown = || first_unknown(flags).filter(|_| seeks_unknown).map(Self::Unknown);
        first_of(WRITING.split(' '), flags)
            .or_else(|| lists_assembly(flags).then_some("-Wa,-a"))
            .or_else(|| flags.iter().any(names_report).then_some("-fopt-info"))
            .map(Self::Writing)
            .or(keeping.map(Self::Keeping))
            .or_else(unknown)
    }
}

impl fmt::Display for OutputFlag {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Keeping(flag) | Self::Writing(flag) => flag,
            Self::Unknown(flag) => flag,
        })
    }
}

/// The start of the first flag that keeps the launcher from caching a compile, though not a load.
pub(crate) fn unrepeatable(flags: &[OsString]) -> Option<&'static str> {
    first_of(UNREPEATABLE.split(' ').chain(UNTRACKABLE.iter().copied()), flags)
}

fn first_of(
    starts: impl Iterator<Item = &'static str> + Clone,
    flags: &[OsString],
) -> Option<&'static str> {
    let mut options = flags::pieces(flags).filter(|piece| piece.starts_with(b"-"));
    options.find_map(|piece| starts.clone().find(|it| piece.starts_with_str(it)))
}

/// Without a file's name, the report goes among the compiler's messages.
fn names_report(flag: &OsString) -> bool {
    argv::starts_with(flag, "-fopt-info") && flag.as_encoded_bytes().contains(&b'=')
}

fn lists_assembly(flags: &[OsString]) -> bool {
    let is_listing = |word: &[u8]| word.starts_with(b"-a") && !word.starts_with(b"-arch");
    let in_list = |flag: &OsString| {
        argv::starts_with(flag, "-Wa,") && flag.as_encoded_bytes().split_str(",").any(is_listing)
    };
    flags.iter().any(in_list)
        || flags.windows(2).any(|it| it[0] == "-Xassembler" && is_listing(it[1].as_encoded_bytes()))
}

fn first_unknown(flags: &[OsString]) -> Option<String> {
    let takes_value = |flag: &OsStr| flags::forwards_next(flag) || flag == "-mllvm";
    let is_known = |flag: &OsStr| {
        !argv::starts_with(flag, "-") || KNOWN.split(' ').any(|it| argv::starts_with(flag, it))
    };
    let (_, flag) = flags::with_previous(flags)
        .find(|(previous, it)| !takes_value(previous) && !is_known(it))?;
    flag.to_string_lossy().split('=').next().map(Into::into)
}
