#!/usr/bin/env bash
# Builds Ferrule for Windows into target/windows, without Microsoft's SDK, to be run under Wine.
# The compiler is clippy, whose warnings fail the build in CI. With `clippy` as its
# argument, it only checks the code.
set -euo pipefail
cd "$(dirname "$0")/../.."

target=x86_64-pc-windows-msvc
out=$PWD/target/windows
libs=$out/libs
flags="--sysroot $PWD/.tools/rust-windows -C linker=lld-link-19 -C debuginfo=0 -L native=$libs"
export CARGO_TARGET_X86_64_PC_WINDOWS_MSVC_RUSTFLAGS="$flags${CI:+ --deny warnings}"
# The tests under Wine are too few to repay optimisation.
export CARGO_PROFILE_DEV_OPT_LEVEL=0
cargo=(--locked --quiet --target $target --package ferrule-py)
cargo+=(--no-default-features --features ferrule-py/pure-rust)
if [[ ${1-} == clippy ]]; then
    exec cargo clippy "${cargo[@]}" -- --deny warnings
fi

mkdir -p "$libs"
# mingw's import libraries describe the same DLLs as the SDK's.
for library in /usr/x86_64-w64-mingw32/lib/lib*.a; do
    name=${library##*/lib}
    [[ $libs/${name%.a}.lib -ef $library ]] || ln -sf "$library" "$libs/${name%.a}.lib"
done
import_library() {
    printf '%s\n' "LIBRARY $1.dll" EXPORTS "${@:2}" >"$libs/$1.def"
    llvm-dlltool-19 -m i386:x86-64 -d "$libs/$1.def" -l "$libs/$1.imports"
}
import_library vcruntime140 __CxxFrameHandler3 _CxxThrowException memcmp memcpy memmove memset
import_library ucrtbase ceil ceilf floor log pow powf round roundf strlen trunc truncf wcslen
import_library ntdll __chkstk
clang-19 --target=$target -c tests/windows/runtime.c -o "$libs/runtime.obj"
rm "$libs/msvcrt.lib"
cp "$libs/ntdll.imports" "$libs/legacy_stdio_definitions.lib"
llvm-lib-19 "/out:$libs/msvcrt.lib" "$libs/runtime.obj" "$libs"/*.imports

RUSTC_WORKSPACE_WRAPPER=clippy-driver cargo build "${cargo[@]}"
rm -rf "$out/ferrule"
cp -r python/ferrule "$out"
cp target/$target/debug/_native.dll "$out/ferrule/_native.pyd"
x86_64-w64-mingw32-gcc -shared tests/windows/random.c -ladvapi32 -o "$out/ferrule/bcryptprimitives.dll"
