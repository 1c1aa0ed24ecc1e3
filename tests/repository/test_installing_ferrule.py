"""Ferrule installs outside the checkout, and then runs the README's example."""

import os
import re
import shutil
import subprocess
import sys
import time
import zipfile

import pytest

from support import (
    REPOSITORY,
    device_code,
    module_text,
    need_old_torch,
    need_program,
    need_tool,
    run,
    start_python,
    write,
)

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def quick_builds(wheel, monkeypatch):
    """A build from source compiles only Ferrule's crates, with `cargo test`'s dependencies.

    The wheel comes first, because these settings are not for it.
    """
    monkeypatch.setenv("CARGO_TARGET_DIR", str(REPOSITORY / "target"))
    monkeypatch.setenv("MATURIN_PEP517_ARGS", "--profile dev")
    # These settings differ from any other build's, so cargo keeps the results apart.
    for name in "CARGO_PROFILE_DEV_OPT_LEVEL", "CARGO_PROFILE_DEV_DEBUG", "CARGO_INCREMENTAL":
        monkeypatch.setenv(name, "0")
    monkeypatch.delenv("PYTHONPATH", raising=False)


def maturin(*arguments, into):
    run(sys.executable, "-m", "maturin", *arguments, "--out", into, cwd=REPOSITORY)
    (archive,) = into.iterdir()
    return archive


def new_environment(python, folder, *packages):
    """Gives its programs' folder. It borrows `python`'s pip, which takes seconds to install."""
    programs = folder / "bin"
    run(python, "-m", "venv", "--without-pip", folder)
    run(python, "-m", "pip", "--python", programs / "python", "install", *packages)
    return programs


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """It has the profile of `make develop`, so cargo has it compiled already."""
    folder, profile = tmp_path_factory.mktemp("wheel"), os.environ.get("RUST_PROFILE", "release")
    options = "--no-build-isolation", "--no-deps", "--wheel-dir", folder
    variables = {**os.environ, "MATURIN_PEP517_ARGS": f"--locked --profile {profile}"}
    run(sys.executable, "-m", "pip", "wheel", *options, REPOSITORY, env=variables)
    (archive,) = folder.iterdir()
    assert "-cp39-abi3-" in archive.name
    return archive


@pytest.fixture
def sdist(tmp_path, monkeypatch):
    # With maturin's fixed date on the sources, cargo would take its earlier results to be current.
    monkeypatch.setenv("SOURCE_DATE_EPOCH", str(int(time.time())))
    return maturin("sdist", into=tmp_path / "package")


def test_the_source_archive_has_the_backend_and_no_built_program(sdist):
    names = {it.partition("/")[2] for it in run("tar", "--list", "--file", sdist).splitlines()}
    assert {"tools/build_backend.py", "crates/ferrule-cli/src/bin/ferrule-cc.rs"} <= names
    assert not [it for it in names if it.endswith("/ferrule-cc")]


@pytest.fixture
def git_url(tmp_path):
    """A repository of the working tree, which may be ahead of the last commit."""
    git, folder = need_program("git"), tmp_path / "package"
    listed = run(
        git, "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=REPOSITORY
    )
    for name in filter(lambda name: (REPOSITORY / name).is_file(), listed.split("\0")):
        shutil.copy(REPOSITORY / name, write(folder / name))
    identity = "-c", "user.name=test", "-c", "user.email=test@example.invalid"
    for arguments in ["init"], ["add", "."], [*identity, "commit", "--no-gpg-sign", "-m", "Copy"]:
        run(git, *arguments, cwd=folder)
    return f"git+{folder.as_uri()}"


@pytest.mark.parametrize(
    "form",
    ["wheel", *(pytest.param(it, marks=pytest.mark.exhaustive) for it in ("sdist", "git_url"))],
)
def test_the_readme_example_runs(form, tmp_path, request):
    package = request.getfixturevalue(form)
    programs = new_environment(sys.executable, tmp_path / "venv", package, "pybind11")

    readme = (REPOSITORY / "README.md").read_text()
    example = re.search(r"```python\n(import ferrule\n.*?)```", readme, re.DOTALL)[1]
    code = f"{example}print(ferrule.__file__)"
    printed, location = run(programs / "python", "-c", code).splitlines()
    assert f"# {printed}\n" in example
    assert location.startswith(str(programs.parent))
    assert run(programs / "ferrule", "--version").startswith("ferrule ")
    assert run(programs / "ferrule-cc", "--version").startswith("ferrule-cc ")


@pytest.mark.parametrize(
    "version",
    ["3.9", *(pytest.param(it, marks=pytest.mark.exhaustive) for it in ("3.13", "3.14t"))],
)
def test_other_pythons(version, wheel, tmp_path):
    python = need_tool(f"python-{version}/bin/python")
    if version.endswith("t"):
        wheel = maturin("build", "--locked", "-i", python, into=tmp_path / "wheel")
    programs = new_environment(python, tmp_path / "venv", wheel)
    source = module_text("#ifdef Py_GIL_DISABLED\n#define VALUE 1\n#else\n#define VALUE 0\n#endif")
    code = f"""if True:
        import sys, ferrule.triton
        print(getattr(sys, "_is_gil_enabled", lambda: True)())
        print(ferrule.triton.compile_module_from_src({source!r}, "tiny").value())"""
    expected = ["False", "1"] if version.endswith("t") else ["True", "0"]
    assert run(programs / "python", "-c", code).split() == expected
    assert "No problems" in run(programs / "ferrule", "doctor")


@pytest.mark.exhaustive
def test_torch_2_6_with_cuda_12_from_wheels_and_condas_nvcc(wheel, tmp_path, monkeypatch):
    python = need_old_torch()
    run(python, "-m", "pip", "install", "--target", tmp_path / "site", wheel)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    monkeypatch.setenv("CONDA_PREFIX", str(need_tool("cuda-12")))
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", "9.0")
    write(
        tmp_path / "kernel.cu", "#include <c10/util/Half.h>\n__global__ void kernel(c10::Half) {}"
    )
    bindings = """#include <torch/extension.h>
        #include <ATen/cuda/CUDAContext.h>
        PYBIND11_MODULE(old, m) { m.def("twice", [](at::Tensor x) { return 2 * x; }); }"""
    write(tmp_path / "bindings.cpp", bindings)
    code = """if True:
        import ferrule, torch
        ferrule.install()
        from torch.utils.cpp_extension import load
        module = load("old", ["bindings.cpp", "kernel.cu"])
        print(torch.__version__[:3], module.twice(torch.tensor(21)).item(), module.__file__)"""
    version, value, library = run(python, "-c", code).split()
    assert (version, value) == ("2.6", "42")
    assert library.startswith(str(tmp_path / "cache")) and device_code(library) == {"sm_90"}


def test_the_tutorial(wheel, tmp_path, monkeypatch):
    """Runs each `sh` block. A `text` block after it has lines that it must print."""
    programs = new_environment(sys.executable, tmp_path / "venv", "pip")
    monkeypatch.setenv("PATH", f"{programs}:/usr/bin:/bin")
    monkeypatch.setenv("PIP_CONSTRAINT", str(REPOSITORY / "requirements/test.txt"))
    monkeypatch.setenv("PIP_NO_COMPILE", "0")
    shutil.copy(wheel, write(tmp_path / "work" / wheel.name))
    page = (REPOSITORY / "docs/tutorial.md").read_text()
    steps = re.findall(r"```sh\n(.*?)```(?:\n\n```text\n(.*?)```)?", page, re.DOTALL)
    assert len(steps) == page.count("```sh") and sum(bool(it) for _, it in steps) == page.count(
        "```text"
    )
    for commands, expected in steps:
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "cwd": "work"}
        done = subprocess.run(["sh", "-ec", commands], text=True, check=False, **options)
        assert bool(done.returncode) == ("error" in expected), done.stdout
        for line in expected.splitlines():
            assert re.search(".*".join(map(re.escape, line.split("..."))), done.stdout), done.stdout
    (repaired,) = (tmp_path / "work/wheelhouse").iterdir()
    assert "manylinux" in repaired.name
    assert not [it for it in zipfile.ZipFile(repaired).namelist() if "cudart" in it]


def test_no_documented_step_asks_an_index_for_ferrule():
    files = [REPOSITORY / "README.md", *REPOSITORY.glob("docs/*.md")]
    files += [
        it for it in REPOSITORY.glob("examples/**/*") if it.suffix in (".toml", ".yml", ".py")
    ]
    by_name = r"""requires = \[.*"ferrule[^ ]*"|pip install[^`\n]* ['"]?ferrule(?![-\w]| @)"""
    found = [it[0] for file in files for it in re.finditer(by_name, file.read_text())]
    # The README warns against this.
    assert found == ["pip install ferrule"]


def test_an_isolated_build_gets_ferrule_from_its_url(wheel, tmp_path):
    page = (REPOSITORY / "docs/packaging.md").read_text()
    (requires,) = re.findall(r'^requires = .*"ferrule @ .*', page, re.MULTILINE)
    requires = re.sub(r'(?<=@ )[^"]*', wheel.as_uri(), requires)
    write(tmp_path / "project/pyproject.toml", f"[build-system]\n{requires}")
    write(tmp_path / "project/tiny.c", module_text(7))
    setup = """from setuptools import setup; from ferrule import wheels
assert "pip-build-env-" in wheels.__file__
setup(name="tiny", py_modules=[], ext_modules=[wheels.Extension("tiny", ["tiny.c"])],
      cmdclass={"build_ext": wheels.BuildExtension})"""
    write(tmp_path / "project/setup.py", setup)
    programs = new_environment(sys.executable, tmp_path / "venv", tmp_path / "project")
    assert run(programs / "python", "-c", "import tiny; print(tiny.value())") == "7\n"


def test_two_builds_in_one_checkout_take_turns(tmp_path):
    """maturin and cargo are replaced, since only the backend's own steps are at stake."""
    shutil.copy(REPOSITORY / "tools/build_backend.py", write(tmp_path / "tools/build_backend.py"))
    code = """
        import sys, time, build_backend as it
        def build_launcher(_):
            it.SCRIPTS.mkdir(parents=True, exist_ok=True)
            (it.SCRIPTS / "ferrule-cc").write_text(NAME)
        it.build_launcher = build_launcher
        it.maturin.build_wheel = lambda *_: time.sleep(1) or (it.SCRIPTS / "ferrule-cc").read_text()
        print(it.build_wheel("."), end="")
    """
    builds = [start_python(code.replace("NAME", repr(name)), cwd="tools") for name in "ab"]
    assert [it.communicate() for it in builds] == [("a", ""), ("b", "")]


def test_the_release_workflows_pass_actionlint():
    workflows = [
        REPOSITORY / it / ".github/workflows/release.yml" for it in ("", "examples/package")
    ]
    assert run(need_tool("actionlint/bin/actionlint"), *workflows) == ""


@pytest.mark.exhaustive
def test_make_dist(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(need_tool("rust-arm/bin")), prepend=":")
    monkeypatch.setenv("CARGO_TARGET_DIR", str(REPOSITORY / "target/dist"))
    run("make", "dist", "RUST_PROFILE=dev", cwd=REPOSITORY)
    arm, intel, sdist = sorted((REPOSITORY / "dist").iterdir())
    assert sdist.name.endswith(".tar.gz")
    for archive, machine, number in (arm, "aarch64", 183), (intel, "x86_64", 62):
        tag = f"manylinux_2_17_{machine}"
        assert "-cp39-abi3-" in archive.name
        assert f'"{tag}"' in run(sys.executable, "-m", "auditwheel", "show", archive)
        files = zipfile.ZipFile(archive)
        built = [it for it in files.namelist() if it.endswith((".so", "/ferrule-cc"))]
        assert [files.read(it)[18] for it in built] == [number, number]
    programs = new_environment(sys.executable, tmp_path / "venv", intel)
    assert "No problems" in run(programs / "ferrule", "doctor")
    run(programs / "ferrule-cc", "cc", "-c", write(tmp_path / "a.c"))


@pytest.mark.exhaustive
def test_the_demo():
    cold, cached = run(sys.executable, REPOSITORY / "examples/pybind11/run.py").splitlines()
    assert re.fullmatch(r"cold: +[\d.]+ s +78498 primes below a million", cold)
    assert re.fullmatch(r"cached: +[\d.]+ s +78498 primes below a million", cached)
