"""`ferrule run`."""

import os
import signal
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from support import (
    ask_ferrule,
    device_code,
    module_text,
    need_package,
    need_tool,
    run,
    run_ferrule,
    script,
    wheel_toolkit,
    write,
)

FERRULE_RUN = sys.executable, "-m", "ferrule", "run", "--"
PIP = sys.executable, "-m", "pip"


def python(code, executable=sys.executable):
    return run(*FERRULE_RUN, executable, "-c", code).strip()


def test_a_process_that_never_builds_imports_nothing_more():
    code = "import sys; print(*sys.modules); print(sys.path)"
    plain, ours = run(sys.executable, "-c", code).splitlines(), python(code).splitlines()
    assert set(ours[0].split()) - set(plain[0].split()) <= {
        "sitecustomize",
        "_ferrule_hook",
        "__future__",
    }
    assert ours[1] == plain[1]


def test_the_users_sitecustomize_still_runs(tmp_path, monkeypatch):
    write(tmp_path / "mine/sitecustomize.py", "mark = 5")
    monkeypatch.setenv("PYTHONPATH", f"{tmp_path / 'mine'}:{os.environ.get('PYTHONPATH', '')}")
    nested = run(
        *FERRULE_RUN, *FERRULE_RUN, sys.executable, "-c", "from sitecustomize import *; print(mark)"
    )
    assert nested == "5\n"


def test_the_status_and_signals_pass():
    assert run_ferrule("run", "sh", "-c", "exit 7").returncode == 7
    missing = run_ferrule("run", "--", "no-such-command")
    assert missing.returncode == 127 and "cannot run `no-such-command`" in missing.stderr
    command = [*FERRULE_RUN, "sh", "-c", "trap 'exit 3' TERM; echo; while :; do sleep 0.1; done"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGTERM)
    assert process.returncode == 3
    assert run_ferrule("run", "sh", "-c", "kill -PIPE $$").returncode == -signal.SIGPIPE


def test_a_grandchild_in_an_environment_without_ferrule(tmp_path, cache, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    write(tmp_path / "main.cpp", module_text(3))
    write(
        tmp_path / "job.py",
        "from torch.utils.cpp_extension import load\nprint(load('tiny', 'main.cpp').__file__)",
    )
    other = need_tool("python-3.9/bin/python")
    assert python(f"import os; os.system('{other} job.py')").startswith(str(cache))


def test_build_isolation_is_pointed_out():
    def note(*more):
        return run_ferrule("run", *PIP, "install", "--no-index", *more, "./nothing").stderr

    assert "Add --no-build-isolation" in note()
    assert "Add --no-build-isolation" not in note("--no-build-isolation")


@pytest.mark.parametrize(
    "variable, config, is_isolated",
    [
        ("1", "", True),
        ("yes", "[global]\nno-build-isolation = 0", True),
        ("False", "", False),
        ("", "[global]\nno_build_isolation = 1\n[install]\nno-build-isolation = off", False),
        ("", "[wheel]\nno-build-isolation = 0", True),
    ],
)
def test_the_note_reads_settings_as_pip_does(tmp_path, monkeypatch, variable, config, is_isolated):
    monkeypatch.setenv("PIP_NO_BUILD_ISOLATION", variable)
    monkeypatch.setenv("PIP_CONFIG_FILE", str(write(tmp_path / "pip.conf", config)))
    code = """from pip._internal.commands import create_command
print(create_command("install").parse_args([])[0].build_isolation)"""
    assert run(sys.executable, "-c", code).strip() in (str(is_isolated), str(int(is_isolated)))
    note = run_ferrule("run", script(tmp_path / "bin/pip3", ""), "install", ".").stderr
    assert ("Add --no-build-isolation" in note) == is_isolated


@pytest.mark.slow
def test_torchac(warm_shared_cache, monkeypatch):
    need_package("torch")
    warm_shared_cache()
    monkeypatch.setenv("PYTHONPATH", str(need_tool("packages")), prepend=":")
    code = """import torch, torchac
symbols = (torch.arange(64) * 7 % 16).to(torch.int16)
cdf = torch.linspace(0, 1, 17).expand(64, 17)
print(torchac.decode_float_cdf(cdf, torchac.encode_float_cdf(cdf, symbols)).tolist())"""
    assert python(code).splitlines()[-1] == str([number * 7 % 16 for number in range(64)])
    assert "torchac_backend" in [it["name"] for it in ask_ferrule("cache", "list")["extensions"]]


@pytest.mark.slow
@pytest.mark.exhaustive
def test_torchsort(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(wheel_toolkit() / "bin"), prepend=":")
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", "9.0")
    # Python's own `-O3 -g` would double the time of the compiles.
    for name in "CFLAGS", "CXXFLAGS":
        monkeypatch.setenv(name, "-O0 -g0")
    sdist, options = (
        need_tool("sdists/torchsort-0.1.10.tar.gz"),
        ["--no-build-isolation", "--no-deps", "--no-index"],
    )
    run(*FERRULE_RUN, *PIP, "install", *options, "--no-cache-dir", "--target", "site", sdist)
    code = """import sys; sys.modules["ferrule"] = None; sys.path.insert(0, "site")
import torch, torchsort, torchsort.isotonic_cuda
x = torch.tensor([[8., 0, 5, 3, 2, 1, 6, 7, 9]])
print(torchsort.soft_rank(x, regularization_strength=0.1).int().tolist())"""
    assert run(sys.executable, "-c", code) == "[[8, 1, 5, 4, 3, 2, 6, 7, 9]]\n"
    assert device_code(next(Path("site").glob("torchsort/isotonic_cuda*.so"))) == {"sm_90"}

    with tarfile.open(sdist) as archive:
        archive.extractall(tmp_path / "fresh", filter="data")
    monkeypatch.setenv("FERRULE_TRACE", str(tmp_path / "trace"))
    run(*FERRULE_RUN, *PIP, "wheel", *options, "fresh/torchsort-0.1.10")
    trace = (tmp_path / "trace").read_text()
    assert trace.count("look up") == 2 and "compiling" not in trace and "linking" not in trace
