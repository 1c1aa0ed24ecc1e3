import contextlib
import functools
import os
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

import pytest

from support import Project, Spy, need_program, run_ferrule

INHERITED_SETTINGS = """
    CC CXX CPATH LIBRARY_PATH MAX_JOBS CUDA_HOME CUDA_PATH CUDNN_HOME CUDNN_PATH CONDA_PREFIX
    PYTORCH_NVCC TORCH_CUDA_ARCH_LIST NVCC_PREPEND_FLAGS NVCC_APPEND_FLAGS FERRULE_CACHE_MAX_SIZE
    ROCM_HOME ROCM_PATH PYTORCH_ROCM_ARCH MIOPEN_HOME TRITON_LIBCUDA_PATH NCCL_ROOT NCCL_HOME
    FERRULE_REMOTE_CACHE FERRULE_REMOTE_WRITE FERRULE_REMOTE_SECRET FERRULE_CACHE_LAYERS
    FERRULE_VERIFY FERRULE_SIGNING_KEY FERRULE_TRUSTED_KEYS FERRULE_OMIT_PATHS MAKEFLAGS
    FERRULE_REMOTE_TRUST_NETWORK SOURCE_DATE_EPOCH FERRULE_STRICT FERRULE_CUDA_ARCHS
    FERRULE_TIMEOUT FERRULE_NO_CC FLASHINFER_CXX_LAUNCHER FLASHINFER_NVCC_LAUNCHER
    CMAKE_C_COMPILER_LAUNCHER CMAKE_CXX_COMPILER_LAUNCHER CMAKE_CUDA_COMPILER_LAUNCHER
    FERRULE_NO_BUILD FERRULE_NO_FAST_PATHS FERRULE_LAUNCHER NVIDIA_PYTORCH_VERSION PYTORCH_VERSION
    HIP_VISIBLE_DEVICES ROCR_VISIBLE_DEVICES HSA_OVERRIDE_GFX_VERSION
"""


def pytest_addoption(parser):
    parser.addoption("--steps", type=int, default=120, help="how many random steps to take")
    parser.addoption("--programs", type=int, default=12, help="how many programs to generate")
    parser.addoption("--seed", type=int, default=1, help="which random steps or programs to take")
    parser.addoption("--sccache", help="the folder with sccache and sccache-dist, to test them")
    parser.addoption("--exhaustive", action="store_true", help="also run the slowest variants")
    parser.addoption("--gpu", action="store_true", help="also run the tests that need a GPU")


def pytest_collection_modifyitems(config, items):
    reason = "a slow variant of other tests; run `make test PYTEST_ARGS=--exhaustive`"
    for item in items:
        if item.get_closest_marker("exhaustive") and not config.option.exhaustive:
            item.add_marker(pytest.mark.skip(reason=reason))
        if item.get_closest_marker("gpu") and not config.option.gpu:
            item.add_marker(pytest.mark.skip(reason="it needs a GPU; run `make test-gpu` with one"))
    # Files with slow tests start first, so that no worker is left with one at the end.
    slow_files = {item.path for item in items if item.get_closest_marker("slow")}
    items.sort(key=lambda item: item.path not in slow_files)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_terminal_summary(terminalreporter):
    """Ends the run with what was skipped. A skip's message has the form "reason; remedy"."""
    yield
    by_remedy = defaultdict(Counter)
    for report in terminalreporter.stats.get("skipped", []):
        reason, _, remedy = report.longrepr[2].removeprefix("Skipped: ").partition("; ")
        by_remedy[remedy][reason, "file" if report.when == "collect" else "test"] += 1
    if by_remedy:
        terminalreporter.section("skipped")
    for remedy, counts in sorted(by_remedy.items()):
        terminalreporter.line(f"To get these, {remedy}:" if remedy else "With no remedy:")
        for (reason, unit), count in sorted(counts.items()):
            terminalreporter.line(f"  {count} {unit}{'s' * (count > 1)}: {reason}")


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    """Each test has an empty cache and no GPU, and the fast paths are on, as for users."""
    for name in [*INHERITED_SETTINGS.split(), *(it for it in os.environ if it.startswith("AWS_"))]:
        monkeypatch.delenv(name, raising=False)
    for name in "AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE":
        monkeypatch.setenv(name, str(tmp_path / "absent"))
    monkeypatch.setenv("FERRULE_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("TORCH_EXTENSIONS_DIR", str(tmp_path / "torch_extensions"))
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "triton"))
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    monkeypatch.setenv("TORCH_NO_COMPILER_WRAPPER", "1")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    (tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "tmp"))
    monkeypatch.chdir(tmp_path)
    yield tmp_path / "cache"
    # A precompile in the background ends once its cache is gone.
    with contextlib.suppress(OSError):
        (tmp_path / "cache").rename(tmp_path / "used cache")


@functools.cache
def _warm(*options, compiler):
    done = run_ferrule("warm", "--cflags=", *options)
    assert done.returncode == 0 and "warning" not in done.stderr, done.stderr
    return done.stdout.splitlines()


@pytest.fixture
def warm_shared_cache(cache, tmp_path_factory, monkeypatch):
    """Gives `ferrule warm` for one cache that serves the whole run, since preludes take minutes."""
    folder = tmp_path_factory.getbasetemp()
    folder = folder.parent if "PYTEST_XDIST_WORKER" in os.environ else folder
    monkeypatch.setenv("FERRULE_CACHE_DIR", str(folder / "warm"))
    return lambda *options: _warm(*options, compiler=os.environ.get("CXX"))


@pytest.fixture(params=["gcc", "clang"])
def compiler(request, monkeypatch):
    names = {
        "gcc": (["gcc"], ["g++"]),
        "clang": (["clang-19", "clang"], ["clang++-19", "clang++"]),
    }
    for variable, choices in zip(["CC", "CXX"], names[request.param]):
        monkeypatch.setenv(variable, need_program(*choices))
    return request.param


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "project")


@pytest.fixture
def elsewhere(tmp_path, monkeypatch):
    """Each call moves to a new home, with an empty cache and a new copy of the project."""

    def move():
        home = Path(tempfile.mkdtemp(prefix="home-", dir=tmp_path))
        monkeypatch.setenv("HOME", str(home))
        monkeypatch.setenv("FERRULE_CACHE_DIR", str(home / "cache"))
        project = Project(home / "project")
        monkeypatch.chdir(project.root)
        return project

    return move


@pytest.fixture
def spy(tmp_path, monkeypatch):
    spy = Spy(tmp_path / "spy")
    monkeypatch.setenv("CC", str(spy.path))
    return spy
