"""The `ferrule` command."""

import json
import subprocess
import zipfile
from pathlib import Path

import pytest

import ferrule
from messages import messages_fixture  # noqa: F401
from support import need_package, run_ferrule, run_python, script, write


def test_build_shares_its_cache_with_the_api(project, messages):
    project.source("")
    command = "build", "tiny", project.main, "--cflags", "-Wall -DVALUE=5"
    first = json.loads(messages.process(run_ferrule(*command, "--json")).stdout)
    built = ferrule.build("tiny", project.main, cflags=["-Wall", "-DVALUE=5"])
    assert first == {"path": str(built.path), "cached": False} and built.cached
    assert messages.process(run_ferrule(*command)).stdout == f"{built.path}\n"
    messages.command(*command, "--json")


def test_a_copied_library_imports_without_ferrule(project, messages):
    done = run_ferrule("build", "tiny", project.main, "-I", project.root / "include", "-o", "out")
    messages.process(done)
    assert run_python("import tiny; print(tiny.value())", cwd="out") == "1"


def test_compile_commands_are_written_even_for_a_failure(project, tmp_path, messages):
    project.header("oops")
    include = project.root / "include"
    done = run_ferrule("build", "tiny", project.main, "-I", include, "--compile-commands")
    assert "oops" in messages.process(done).stderr
    (entry,) = json.loads((tmp_path / "compile_commands.json").read_text())
    assert entry["file"] == str(project.main)
    project.header(1)
    subprocess.run(entry["arguments"], cwd=entry["directory"], check=True)


def test_a_verbose_build(messages):
    write(Path("a.c"), "#warning mild\n")
    for _ in range(2):
        messages.command("build", "tiny", "a.c", "--verbose")


def test_a_warning(monkeypatch, messages):
    monkeypatch.setenv("FERRULE_CACHE_LAYERS", "absent")
    messages.command("build", "tiny", write(Path("a.c")))


BAD_USAGE = [
    "",
    "bild",
    "build",
    "build tiny absent.c",
    "build tiny a.c --dep boost",
    "build tiny a.c --fast",
    "build tiny a.c --trace absent/trace.json",
    "build tiny absent.c --json",
    "warm --dep numpy",
    "run",
    "inspect absent.so",
    "cache",
    "cache prune --max-size lots",
    "cache prune --older-than ages",
    "cache export out.ferrule",
    "cache import absent.ferrule",
    "cache import a.c",
    "wheels",
    "wheels index absent",
    "wheels index tmp",
]


@pytest.mark.parametrize("line", BAD_USAGE)
def test_bad_usage_has_its_own_status(line, messages):
    write(Path("a.c"))
    assert messages.command(*line.split()).returncode == 2


def test_a_missing_tool_or_cache_has_status_1(tmp_path, monkeypatch, messages):
    monkeypatch.setenv("CC", "no-such-cc")
    messages.command("build", "tiny", write(Path("a.c")), "--json")
    monkeypatch.setenv("FERRULE_CACHE_DIR", str(tmp_path / "a.c"))
    messages.command("cache", "list")


def test_version(messages):
    done = messages.process(run_ferrule("--version"))
    assert done.stdout == f"ferrule {ferrule.__version__}\n"


CACHE_ACTIONS = ["list", "stats", "verify", "prune", "clean", "export", "import"]
COMMANDS = ["", "build", "run", "warm", "doctor", "inspect", "cache", "wheels", "wheels index"]


@pytest.mark.parametrize("command", [*COMMANDS, *(f"cache {it}" for it in CACHE_ACTIONS)])
def test_help(command, messages):
    messages.command(*command.split(), "--help")


def test_run(messages):
    script(Path("pip"), 'echo "out: $*"; echo "err: $*" >&2; exit 3')
    for line in "./pip list", "no-such-program", "./tmp":
        messages.process(run_ferrule("run", *line.split()))


def test_warm(tmp_path, messages):
    need_package("pybind11")
    # An empty header takes the place of pybind11's, which takes seconds to precompile.
    write(tmp_path / "include/pybind11/pybind11.h")
    options = "--dep", "pybind11", "-I", "include"
    messages.command("warm", *options)
    messages.command("warm", *options, "--cflags", "-include stddef.h")


@pytest.fixture(params=[[], ["--json"]], ids=["text", "json"])
def form(request):
    return request.param


def test_an_empty_cache(form, messages):
    for action in "list", "stats", "verify", "prune", "clean":
        messages.command("cache", action, *form)


def test_a_cache_with_one_extension(form, messages):
    library = ferrule.build("tiny", write(Path("a.c"), "int a;")).path
    for line in "list", "stats", "verify", "prune --older-than 30d", "export out.ferrule":
        messages.command("cache", *line.split(), *form)
    library.chmod(0o644)
    write(library, "damaged")
    for action in "verify", "clean":
        messages.command("cache", action, *form)
    messages.command("cache", "import", "out.ferrule", *form)


def test_inspect(form, messages):
    text = "extern int MORE; int *PyInit_tiny(void) { return &MORE; }"
    for name in "environ", "absent":
        library = ferrule.build("tiny", write(Path("a.c"), text), cflags=f"-DMORE={name}").path
        messages.command("inspect", library, *form)
    messages.command("inspect", write(Path("text.so"), "text"), *form)
    messages.command("inspect", pure_wheel(Path("tiny-1.0-py3-none-any.whl")), *form)


def pure_wheel(path):
    with zipfile.ZipFile(write(path), "w") as archive:
        archive.writestr("tiny.py", "")
    return path


def test_wheels_index(messages):
    pure_wheel(Path("dist/tiny-1.0-py3-none-any.whl"))
    messages.command("wheels", "index", "dist")
    write(Path("dist/tiny-2.0-py3-none-any.whl"), "text")
    messages.command("wheels", "index", "dist")
