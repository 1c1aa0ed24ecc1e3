"""`ferrule run`."""

import os
import re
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
    need_old_torch,
    need_package,
    need_tool,
    on_a_terminal,
    run,
    run_ferrule,
    script,
    wait_until,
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


def test_torchs_builder_imports_cython_only_when_it_would(tmp_path, monkeypatch):
    need_package("torch")
    monkeypatch.setenv(
        "PYTHONPATH", str(write(tmp_path / "site/Cython/__init__.py").parents[1]), ":"
    )
    code = """import sys, torch.utils.cpp_extension as it
print("Cython" in sys.modules, it.BuildExtension.__module__, it.BuildExtension.__name__)"""
    assert python(code) == "False ferrule._setuptools.build_ext TorchBuildExtension"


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


@pytest.mark.exhaustive
def test_a_grandchild_in_an_environment_without_ferrule(tmp_path, cache, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    write(tmp_path / "main.cpp", module_text(3))
    write(
        tmp_path / "job.py",
        "from torch.utils.cpp_extension import load\nprint(load('tiny', 'main.cpp').__file__)",
    )
    other = need_old_torch()
    assert python(f"import os; os.system('{other} job.py')").startswith(str(cache))


def test_it_ends_with_a_summary_on_a_terminal(project):
    write(Path("a.c"), "int main() {}")
    load = f"import ferrule; {project.load_code()}"
    command = "sh", "-c", 'cc -c a.c; cc -c a.c; cc a.o; cc a.c; "$0" -c "$1"; exit 7'
    for expected in "1 hit, 2 builds", "3 hits, 0 builds":
        status, printed = on_a_terminal(*command, sys.executable, load)
        assert status == 7
        assert re.fullmatch(
            rf"ferrule: {expected}, [\d.]+ s saved, 1 compile passed through", printed
        )
    assert on_a_terminal("true") == (
        0,
        "ferrule: the command started no build that Ferrule reaches",
    )
    assert run_ferrule("run", "true").stderr == ""


@pytest.mark.parametrize("key", [True, False], ids=["Ctrl-C", "kill"])
def test_on_a_terminal_a_signal_reaches_the_command_once(key):
    code = """if True:
        import signal, sys
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        open("ready", "w").close()
        signal.sigwait([signal.SIGINT])
        sys.exit(4 if signal.sigtimedwait([signal.SIGINT], 0.3) else 3)"""

    def interrupt(process, terminal):
        wait_until(Path("ready").exists)
        os.write(terminal, b"\x03") if key else process.send_signal(signal.SIGINT)

    status, printed = on_a_terminal(sys.executable, "-c", code, then=interrupt)
    assert status == 3 and "KeyboardInterrupt" not in printed
    assert on_a_terminal("sh", "-c", "kill -TERM $$")[0] == -signal.SIGTERM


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


@pytest.fixture
def package():
    for name in "first", "second":
        write(Path(f"{name}.c"), f"int {name};")
    code = """if True:
        from setuptools import Extension, setup
        from ferrule.wheels import BuildExtension
        modules = [Extension("two", ["first.c", "second.c"])]
        commands = {"build_ext": BuildExtension}
        setup(name="two", py_modules=[], ext_modules=modules, cmdclass=commands)
    """
    write(Path("setup.py"), code)
    return sys.executable, "setup.py", "build_ext"


PROGRESS = r"ferrule: \[1/2\] compiled \w+\.c in \d+ s; about \d+ s left\s.*\[2/2\] compiled \w+\.c"


def test_a_package_names_each_source_in_a_pipe(package):
    assert re.search(PROGRESS, run_ferrule("run", *package).stderr, re.DOTALL)
    assert "compiled" not in run_ferrule("run", *package).stderr


def test_and_on_the_terminal_if_an_installer_hides_its_output(package):
    status, printed = on_a_terminal("sh", "-c", '"$@" >log 2>&1', "sh", *package)
    assert status == 0 and re.search(PROGRESS, printed, re.DOTALL)
    assert "compiled" not in Path("log").read_text()


def test_the_summary_is_true_after_ctrl_c(package, spy, monkeypatch):
    monkeypatch.setenv("MAX_JOBS", "1")
    spy.hold("before")

    def interrupt(_, terminal):
        spy.wait_until_held()
        os.write(terminal, b"\x03")

    _, printed = on_a_terminal("sh", "-c", 'exec "$@" >log 2>&1', "sh", *package, then=interrupt)
    assert "0 builds" in printed and printed.endswith("; 0 of 2 compiles finished")


def test_a_failed_isolated_build_gets_a_hint():
    pip = str(script(Path("pip").absolute(), "exit 1"))
    assert "add `--no-build-isolation`" in on_a_terminal(pip, "install", ".")[1]
    assert "hint" not in on_a_terminal(pip, "install", "--no-build-isolation", ".")[1]
