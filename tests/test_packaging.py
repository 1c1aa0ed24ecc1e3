"""Ferrule installs outside the checkout, and then runs the README's example."""

import re
import shutil
import sys

import pytest

from support import REPOSITORY, device_code, module_text, need_program, need_tool, run, write

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def quick_builds(monkeypatch):
    """A shared target folder spares each install the compile of every dependency."""
    monkeypatch.setenv("CARGO_TARGET_DIR", str(REPOSITORY / "target/packaging"))
    monkeypatch.setenv("CARGO_PROFILE_RELEASE_OPT_LEVEL", "0")
    monkeypatch.setenv("CARGO_PROFILE_RELEASE_LTO", "off")
    monkeypatch.delenv("PYTHONPATH", raising=False)


def maturin(*arguments, into):
    run(sys.executable, "-m", "maturin", *arguments, "--out", into, cwd=REPOSITORY)
    (archive,) = into.iterdir()
    return archive


def wheel(folder):
    archive = maturin("build", "--release", "--locked", into=folder)
    assert "-cp39-abi3-" in archive.name
    return archive


def sdist(folder):
    return maturin("sdist", into=folder)


def git_url(folder):
    """A repository of the working tree, which may be ahead of the last commit."""
    git = need_program("git")
    listed = run(
        git, "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=REPOSITORY
    )
    for name in filter(lambda name: (REPOSITORY / name).is_file(), listed.split("\0")):
        shutil.copy(REPOSITORY / name, write(folder / name))
    identity = "-c", "user.name=test", "-c", "user.email=test@example.invalid"
    for arguments in ["init"], ["add", "."], [*identity, "commit", "--no-gpg-sign", "-m", "Copy"]:
        run(git, *arguments, cwd=folder)
    return f"git+{folder.as_uri()}"


@pytest.mark.parametrize("package", [wheel, sdist, git_url])
def test_the_readme_example_runs(package, tmp_path):
    programs = tmp_path / "venv/bin"
    run(sys.executable, "-m", "venv", programs.parent)
    run(programs / "pip", "install", package(tmp_path / "package"), "pybind11")

    readme = (REPOSITORY / "README.md").read_text()
    example = re.search(r"```python\n(import ferrule\n.*?)```", readme, re.DOTALL)[1]
    code = f"{example}print(ferrule.__file__)"
    printed, location = run(programs / "python", "-c", code).splitlines()
    assert f"# {printed}\n" in example
    assert location.startswith(str(programs.parent))
    assert run(programs / "ferrule", "--version").startswith("ferrule ")


@pytest.mark.parametrize("version", ["3.9", "3.13", "3.14t"])
def test_other_pythons(version, tmp_path):
    python, programs = need_tool(f"python-{version}/bin/python"), tmp_path / "venv/bin"
    run(python, "-m", "venv", programs.parent)
    if version.endswith("t"):
        archive = maturin("build", "--release", "--locked", "-i", python, into=tmp_path / "wheel")
    else:
        archive = wheel(tmp_path / "wheel")
    run(programs / "pip", "install", archive)
    source = module_text("#ifdef Py_GIL_DISABLED\n#define VALUE 1\n#else\n#define VALUE 0\n#endif")
    code = f"""if True:
        import sys, ferrule.triton
        print(getattr(sys, "_is_gil_enabled", lambda: True)())
        print(ferrule.triton.compile_module_from_src({source!r}, "tiny").value())"""
    expected = ["False", "1"] if version.endswith("t") else ["True", "0"]
    assert run(programs / "python", "-c", code).split() == expected
    assert "No problems" in run(programs / "ferrule", "doctor")


def test_torch_2_6_with_cuda_12_from_wheels_and_condas_nvcc(tmp_path, monkeypatch):
    python = need_tool("python-3.9/bin/python")
    run(python, "-m", "pip", "install", "--target", tmp_path / "site", wheel(tmp_path / "wheel"))
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    monkeypatch.setenv("CONDA_PREFIX", str(need_tool("cuda-12")))
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", "9.0")
    code = """if True:
        import ferrule, torch
        ferrule.install()
        from torch.utils.cpp_extension import load_inline
        cpp = ["#include <ATen/cuda/CUDAContext.h>", "auto twice(at::Tensor x) { return 2 * x; }"]
        module = load_inline("old", cpp, "__global__ void kernel() {}", functions="twice")
        print(torch.__version__[:3], module.twice(torch.tensor(21)).item(), module.__file__)"""
    version, value, library = run(python, "-c", code).split()
    assert (version, value) == ("2.6", "42")
    assert library.startswith(str(tmp_path / "cache")) and device_code(library) == {"sm_90"}


def test_the_demo():
    cold, cached = run(sys.executable, REPOSITORY / "examples/pybind11/run.py").splitlines()
    assert re.fullmatch(r"cold: +[\d.]+ s +78498 primes below a million", cold)
    assert re.fullmatch(r"cached: +[\d.]+ s +78498 primes below a million", cached)
