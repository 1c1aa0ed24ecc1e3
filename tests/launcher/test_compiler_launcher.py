"""The compiler launcher, beside the plain compiler."""

import ctypes
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from reports import applied, last_report
from support import (
    Spy,
    ask_ferrule,
    counts,
    device_code,
    is_running,
    launcher,
    need_program,
    run,
    run_ferrule,
    script,
    wait_until,
    wheel_toolkit,
    write,
)

SOURCE = """#include <stdio.h>
#include "near.h"
#include <far $#.h>
#warning caf\xe9
const char *file(void) { return __FILE__; }
int value(void) { return NEAR + FAR; }
""".encode("latin-1")
OMIT = {"FERRULE_OMIT_PATHS": "1"}


def call(*command, cwd=None, **variables):
    options = {"env": {**os.environ, "LC_ALL": "C", **variables}, "cwd": cwd, "timeout": 600}
    return subprocess.run(command, capture_output=True, check=False, **options)


def cc(*command, **options):
    """Gives what a compile that succeeds printed."""
    done = call(launcher(), *command, **options)
    assert (done.returncode, done.stdout) == (0, b""), done.stderr
    return done.stderr


def make_project(root, source=SOURCE):
    write(root / "src/a b.c", source)
    write(root / "src/near.h", "#define NEAR 1\r\n")
    write(root / "include/far $#.h", "\ufeff#define FAR 10\n")
    return root


def value_in(object_file):
    library = Path(f"{len(list(Path().glob('*.so')))}.so").absolute()
    run("c++", "-shared", object_file, "-o", library)
    return ctypes.CDLL(library).value()


def rules_in(file):
    """Each rule's targets, with its first prerequisite and the set of all."""
    lines = Path(file).read_text().replace("\\\n", "").splitlines()
    rules = [[shlex.split(side) for side in line.split(":")] for line in lines if line]
    return {tuple(targets): (inputs[:1], set(inputs)) for targets, inputs in rules}


# gcc would list its flags in debugging information, and Ferrule adds some.
@pytest.mark.parametrize(
    "flags", ["-MD", "-g -gno-record-gcc-switches -MMD -MP -MT one -MQ $two -MF out.d"]
)
def test_a_miss_and_a_hit_give_what_the_compiler_gives(compiler, flags, tmp_path):
    make_project(tmp_path)
    command = os.environ["CC"], *flags.split(), "-Iinclude", "-c", "src/a b.c", "-o", "out.o"
    plain = call(*command).stderr, Path("out.o").read_bytes(), rules_in("out.d")
    assert b"warning" in plain[0]
    for expected in (0, 1, {}), (1, 1, {}):
        os.remove("out.o"), os.remove("out.d")
        assert cc(*command) == plain[0] and rules_in("out.d") == plain[2]
        assert Path("out.o").read_bytes() == plain[1]
        assert counts() == expected


def test_edits_and_new_headers_are_seen(tmp_path):
    make_project(tmp_path)
    for file, text, expected in [
        ("unused.h", "", 11),
        ("src/near.h", "#define NEAR 2", 12),
        ("first/far $#.h", "#define FAR 20", 22),
        ("src/near.h", "#define NEAR 1", 21),
    ]:
        write(Path(file), text)
        cc("cc", "-Ifirst", "-I", tmp_path / "include", "-fPIC", "-c", "src/a b.c")
        assert value_in("a b.o") == expected
    assert last_report("a b.c")["reason"] == f"`{tmp_path}/src/near.h` changed"
    assert ask_ferrule("cache", "stats")["counts"]["builds"] == {
        "the source, the flags or the compiler were new": 1,
        "a header or a library changed": 3,
    }


@pytest.mark.parametrize(
    ("source", "flags", "is_absolute", "variables", "is_shared"),
    [
        (SOURCE, "-O2", False, {}, True),
        (SOURCE, "-O2 -g", False, {}, False),
        (SOURCE, "-O2", True, {}, False),
        (SOURCE, "-O2 -g", False, OMIT, True),
        (SOURCE, "-O0 -g", False, OMIT, False),
        (SOURCE, "-O2", True, OMIT, False),
        (SOURCE.replace(b"__FILE__", b"0"), "-O2 -g", True, OMIT, True),
    ],
    ids=["relative", "debug", "absolute", "omitted", "unoptimised", "__FILE__", "all omitted"],
)
def test_a_copy_shares_an_object_only_if_that_has_no_path(
    source, flags, is_absolute, variables, is_shared, tmp_path
):
    for name in "one", "two":
        root = make_project(tmp_path / name, source)
        start = f"{root}/" if is_absolute else ""
        command = "cc", *flags.split(), f"-I{start}include", "-MMD", "-c", f"{start}src/a b.c"
        printed = cc(*command, cwd=root, **variables)
        assert printed.startswith(f"{start}src/a b.c:4".encode())
        assert f"{start}src/near.h" in rules_in(root / "a b.d")["a b.o",][1]
        built = (root / "a b.o").read_bytes()
        assert (bytes(root) in built) != is_shared
        assert b"__FILE__" not in source or f"{start}src/a b.c".encode() in built
    assert counts() == ((1, 1, {}) if is_shared else (0, 2, {}))


def test_a_library_from_one_source_is_cached_with_its_link(compiler):
    write(Path("a.c"), '#include "a.h"\nint other(); int value() { return OWN + other(); }')
    command = (
        os.environ["CC"],
        "a.c",
        "-shared",
        "-fPIC",
        "-Werror",
        "-s",
        "-L",
        ".",
        "-lother",
        "-o",
        "a.so",
    )
    for own, other, expected in (1, 10, (0, 1)), (1, 10, (1, 1)), (1, 20, (2, 1)), (2, 20, (2, 2)):
        write(Path("a.h"), f"#define OWN {own}")
        run("cc", "-fPIC", "-c", write(Path("other.c"), f"int other() {{ return {other}; }}"))
        run("ar", "rD", "libother.a", "other.o")
        run(*command)
        plain = Path("a.so").read_bytes(), os.stat("a.so").st_mode
        os.remove("a.so")
        assert cc(*command) == b"" and counts() == (*expected, {})
        assert (Path("a.so").read_bytes(), os.stat("a.so").st_mode) == plain
    os.remove("libother.a")
    failed = call(launcher(), *command)
    assert (failed.returncode, failed.stderr) == (1, call(*command).stderr)


def test_inline_functions_keep_one_state_across_libraries():
    write(
        Path("a.cpp"),
        "inline int& state() { static int it; return it; }\nint f() { return state(); }",
    )
    cc("g++", "-c", "a.cpp")
    assert re.search(r" u _ZZ5statevE2it", run("nm", "a.o"))


@pytest.mark.parametrize(
    ("arguments", "product", "reason"),
    [
        ("a.c -o a", "a", "it compiles and links in one command"),
        (
            "a.c -shared -Wl,-Map,map",
            "map",
            "it also links, with an option that Ferrule does not know",
        ),
        ("-c a.c b.c", "b.o", "it has several inputs, or an option that Ferrule does not know"),
        ("-c a.c -g -gsplit-dwarf", "a.dwo", "it has `-gsplit-dwarf`"),
        ("-c a.c --coverage", "a.gcno", "it has `--coverage`"),
        ("-c a.c -Wp,-MMD,other.d", "other.d", "it has `-M`"),
        ("-c a.c -Wa,-al=listing", "listing", "it has `-Wa,-a`"),
        ("-c a.c -o link.o", "target.o", "an output is not an ordinary file"),
        ("-c a.c -include only.h", "a.o", "it uses a precompiled header of its own"),
        ("-E a.c -o a.i", "a.i", None),
    ],
)
def test_what_cannot_be_cached_is_passed_through(arguments, product, reason, cache):
    cache.mkdir()
    write(Path("a.c"), "int main() {}"), write(Path("b.c"))
    Path("link.o").symlink_to("target.o")
    run("gcc", write(Path("gone.h"), "int x;"), "-o", "only.h.gch")
    assert cc("gcc", *arguments.split()) == b"" and Path(product).exists()
    assert counts() == (0, 0, {reason: 1} if reason else {})


def test_a_source_whose_inputs_cannot_be_tracked_is_compiled_each_time():
    write(Path("a.c"), '#include "a.h"\nextern char data; int value() { return data; }')
    write(Path("a.h"), '__asm__(".data\\ndata: .incbin \\"data\\"\\n.text");')
    for byte in 1, 2:
        write(Path("data"), bytes([byte]))
        assert cc("cc", "-fPIC", "-MMD", "-c", "a.c") == b"" and value_in("a.o") == byte
        assert rules_in("a.d") == {("a.o",): (["a.c"], {"a.c", "a.h"})}


@pytest.mark.parametrize("delay", [0, 1])
def test_a_failure_keeps_its_output_and_status(delay, tmp_path):
    write(Path("a.c"), b"int a = ; // caf\xe9\n")
    body = f"""case "$*" in *"-c a.c"*) echo >>runs; sleep {delay}; gcc "$@"; exit 3;; esac
        exec gcc "$@" """
    command = script(tmp_path / "my-gcc", body), "-c", "a.c"
    plain, ours = call(*command), call(launcher(), *command)
    assert (ours.returncode, ours.stderr) == (3, plain.stderr) and b"error" in plain.stderr
    # After a slow failure, the compiler does not run a second time.
    assert not delay or Path("runs").read_text() == "\n\n"
    assert not Path("a.o").exists()


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ([], 2, "the first argument must be a compiler\n"),
        (["-c", "a.c"], 2, "must be a compiler, and `-c` is not one"),
        (["a.c", "-c"], 2, "must be a compiler, and `a.c` is not one"),
        (["no-such-gcc", "-c", "a.c"], 127, "cannot run `no-such-gcc`"),
        (["gcc", "-c", "absent.c"], 1, "absent.c: No such file"),
        (["gcc", "-shared", "a.c", "-o", "./a.c"], 1, "is the same as output file"),
    ],
)
def test_mistakes_are_named(arguments, status, message):
    write(Path("a.c"))
    done = call(launcher(), *arguments)
    assert done.returncode == status and message in done.stderr.decode()


@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP", "SIGINT"])
def test_a_signal_to_the_launcher_alone_ends_its_compiler(name, spy):
    number = getattr(signal, name)
    spy.hold("before")
    command = launcher(), spy.path, "-c", write(Path("a.c"))
    process = subprocess.Popen(command, preexec_fn=lambda: signal.signal(number, signal.SIG_DFL))
    spy.wait_until_held()
    process.send_signal(number)
    assert process.wait(60) == -number
    (compiler,) = spy.started()
    wait_until(lambda: not is_running(compiler), seconds=10)


def test_a_signal_that_is_ignored_stays_so(spy):
    gate = spy.hold("before")
    process = subprocess.Popen(["nohup", launcher(), spy.path, "-c", write(Path("a.c"))])
    spy.wait_until_held()
    process.send_signal(signal.SIGHUP)
    gate.unlink()
    assert process.wait(60) == 0 and Path("a.o").exists()


def test_a_cache_that_cannot_be_used_does_not_stop_the_compile():
    write(Path("a.c"))
    printed = cc("cc", "-c", "a.c", FERRULE_CACHE_DIR="/dev/null/cache")
    assert b"warning: compiling without the cache" in printed and Path("a.o").exists()


def test_the_subcommand_and_response_files_share_the_cache():
    write(Path("a.c"), "int value() { return VALUE; }")
    write(Path("flags"), "-DVALUE=5 -c\r\na.c")
    assert run_ferrule("cc", "cc", "-v", "--version").stdout == run("cc", "-v", "--version")
    assert run_ferrule("cc", "cc", "-DVALUE=5", "-c", "a.c").returncode == 0
    cc("cc", "@flags", "-o", "b.o")
    assert value_in("b.o") == 5 and counts() == (1, 1, {})


def test_the_shared_cache_keeps_the_warnings(tmp_path, cache, monkeypatch):
    monkeypatch.setenv("FERRULE_REMOTE_CACHE", str(tmp_path / "shared"))
    command = "cc", "-Iinclude", "-MMD", "-c", "src/a b.c"
    printed = cc(*command, cwd=make_project(tmp_path / "one"), FERRULE_REMOTE_WRITE="1")
    shutil.rmtree(cache)
    assert cc(*command, cwd=make_project(tmp_path / "two")) == printed != b""
    assert rules_in("two/a b.d") == rules_in("one/a b.d")
    found = ask_ferrule("cache", "stats")["counts"]
    assert (found["remote_hits"], found["builds"]) == (1, {})


LIBRARY = "#pragma once\nnamespace lib { inline int get() { return 4; } }\n"


@pytest.mark.parametrize(("make_jobs", "most"), [(2, 1), (4, 2)])
def test_a_prelude_is_made_within_makes_job_limit_and_its_objects_link_alone(
    make_jobs, most, tmp_path, cache, monkeypatch
):
    """Another job holds one of make's slots throughout."""
    # Each part's preprocessor is slow, so that parts which may overlap do.
    slow = 'case "$*" in */ferrule-precompiled.d*) sleep 0.5;; esac; exec cc "$@"'
    spy = Spy(tmp_path / "spy", script(tmp_path / "slow-cc", slow))
    write(Path("site-packages/pybind11/pybind11.h"), LIBRARY)
    source = '#include <pybind11/pybind11.h>\nextern "C" int value() { return lib::get() + N; }'
    write(Path("a.cpp"), source)
    monkeypatch.setenv("MAX_JOBS", "2")
    command = f"{launcher()} {spy.path} -fPIC -Isite-packages -c a.cpp"
    loop = f"for n in 1 2 3 4 5 6 7; do {command} -DN=$$n || break; done"
    busy = "until [ -e done ]; do sleep 0.1; done"
    write(Path("Makefile"), f"all: busy work\nbusy:\n\t{busy}\nwork:\n\t+{loop}; touch done\n")
    run(need_program("make"), f"-j{make_jobs}")
    assert applied(last_report("a.cpp")) == {"a.cpp": {"prelude"}}
    shutil.rmtree(cache)
    assert value_in("a.o") == 11 and spy.most_at_once() == most


def test_nvcc(tmp_path):
    nvcc = wheel_toolkit() / "bin/nvcc"
    flags = "-arch=sm_90", "-Xptxas", "-v", "-Xcompiler", "-fPIC", "-x", "cu", "-c", "src/k.cu"
    flags += "--generate-dependencies-with-compile", "--dependency-output", "k.o.d", "-o", "k.o"
    for name, mark in ("one", 1), ("two", 1), ("three", 2):
        root = tmp_path / name
        write(root / "src/k.cu", '#include "k.cuh"\n__global__ void k(int* out) { *out = MARK; }')
        write(root / "src/k.cuh", f"#define MARK 0x5EED100{mark}\n")
        assert b"registers" in cc(nvcc, "--no-compress", *flags, cwd=root)
        assert (0x5EED1000 + mark).to_bytes(4, "little") in (root / "k.o").read_bytes()
        assert "src/k.cuh" in rules_in(root / "k.o.d")["k.o",][1]
    assert device_code(root / "k.o") == {"sm_90", "compute_90"} and counts() == (1, 2, {})
    assert applied(last_report("k.cu")) == {"k.cu": {"nvcc_steps"}}


@pytest.mark.parametrize("flag", ["-ffile-prefix-map", "-fdebug-prefix-map"])
def test_a_projects_own_prefix_map_costs_no_hit(flag, tmp_path):
    def compile(root, within):
        source = write(tmp_path / root / within / "part.c", "int part(void) { return 1; }")
        command = "gcc", "-O2", "-g", f"{flag}={tmp_path / root}=/project", "-c", "part.c"
        run(sys.executable, "-m", "ferrule", "run", *command, cwd=source.parent)
        return source.with_suffix(".o").read_bytes()

    assert compile("first", "src") == compile("second", "src") and counts()[:2] == (1, 1)
    assert b"/project/lib" in compile("third", "lib") and counts()[:2] == (1, 2)
