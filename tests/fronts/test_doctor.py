"""`ferrule doctor`."""

import json
import re
import sys
from pathlib import Path

import pytest

import ferrule
from messages import messages_fixture  # noqa: F401
from support import (
    need_package,
    need_program,
    need_tool,
    only_on_path,
    run_ferrule,
    run_python,
    script,
    wheel_toolkit,
    write,
)

# The snapshots leave out these checks, since a machine may or may not have what they look for.
OPTIONAL = "CUDA driver", "MIOpen"
# Of the tools that are passed over, the snapshots keep those that the tests install.
INSTALLED = "`<(site-packages|tools)>"


def need_no_system_toolkit():
    patterns = "usr/local/cuda*", "opt/cuda", "opt/rocm", "usr/bin/nvcc", "usr/lib/*/libcuda.so.1"
    if any(any(Path("/").glob(pattern)) for pattern in patterns):
        pytest.skip("this machine has a GPU driver or toolkit of its own")


def examine(messages, status):
    done = run_ferrule("doctor", "--json")
    report = json.loads(done.stdout)
    assert done.returncode == status and report["ok"] == (status == 0)
    checks = {check["subject"]: check for check in report["checks"]}
    report["checks"] = [check for check in report["checks"] if check["subject"] not in OPTIONAL]
    for check in report["checks"]:
        others = check["passed_over"]
        check["passed_over"] = [it for it in others if re.match(INSTALLED, messages.normalise(it))]
    done.stdout = f"{json.dumps(report)}\n"
    messages.process(done)
    return checks


def test_a_sound_machine(monkeypatch, messages):
    need_package("torch"), need_program("hipcc"), need_program("clang++-19"), wheel_toolkit()
    monkeypatch.setenv("CONDA_PREFIX", str(need_tool("cuda-12")))
    examine(messages, 0)


def test_a_machine_with_only_c_and_cpp(tmp_path, monkeypatch, messages):
    need_no_system_toolkit()
    host = ferrule._host.describe([])
    host["packages"] = {"nvidia": [], "torch": [], "ziglang": []}
    monkeypatch.setattr(ferrule._host, "describe", lambda _: host)
    only_on_path(monkeypatch, tmp_path / "bin", "cc", "c++", "as", "ld")
    messages.command("doctor")


def test_each_problem_has_its_fix(tmp_path, monkeypatch, messages):
    need_package("torch")
    monkeypatch.setenv("CC", "")
    monkeypatch.setenv(
        "CXX", str(script(tmp_path / "c++", 'exec g++ -D_GLIBCXX_USE_CXX11_ABI=0 "$@"'))
    )
    monkeypatch.setenv("CUDA_HOME", str(need_tool("cuda-12")))
    monkeypatch.setenv("ROCM_HOME", str(tmp_path))
    monkeypatch.setenv("FERRULE_CACHE_DIR", str(write(tmp_path / "file") / "cache"))
    checks = examine(messages, 1)
    assert all(checks[it]["status"] != "problem" for it in OPTIONAL if it in checks)


def test_missing_headers_and_nvcc_name_their_packages(tmp_path, monkeypatch, messages):
    need_package("torch")
    monkeypatch.setenv("ROCM_HOME", str(tmp_path))
    only_on_path(monkeypatch, tmp_path / "bin", "cc", "c++", "as", "ld")
    script(tmp_path / "bin/clang++-19", "exit 1")
    code = """
        from ferrule import _host, _native
        def describe(deps):
            lacking = {"include_dirs": ["/nowhere"], "packages": {"nvidia": []}}
            return {**_host.describe(deps), **lacking}
        _native.main(["ferrule", "doctor"], describe)
    """
    printed = run_python(code)
    assert f"fix: run `apt install python3.{sys.version_info.minor}-dev`" in printed
    assert "fix: run `pip install 'cuda-toolkit[nvcc,cccl,crt,nvvm,cudart]==13.2.*'`" in printed
    need_no_system_toolkit()
    messages.text(printed)
