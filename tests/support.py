"""Tiny extensions, and tools for watching how they get built."""

import contextlib
import importlib.util
import itertools
import json
import os
import shlex
import shutil
import struct
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pytest

import ferrule

REPOSITORY = Path(__file__).parents[1]
GET_PACKAGES = "run `make test` with a .venv of Python 3.11 or later"

# Valid as C, C++ and CUDA. `value()` gives the macro VALUE.
MODULE = """#include <Python.h>
%(prelude)s
static PyObject *value(PyObject *self, PyObject *args) { return PyLong_FromLong(VALUE); }
static PyMethodDef methods[] = {{"value", value, METH_NOARGS, 0}, {0, 0, 0, 0}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "%(name)s", 0, 0, methods};
PyMODINIT_FUNC PyInit_%(name)s(void) { return PyModuleDef_Init(&definition); }
"""

# Two GPUs, of compute capability 8.6 and 9.0.
FAKE_NVML = """
#include <stdio.h>
int nvmlInit_v2(void) { return 0; }
int nvmlShutdown(void) { return 0; }
int nvmlSystemGetDriverVersion(char *text, unsigned size) { return !snprintf(text, size, "580.1"); }
int nvmlDeviceGetCount_v2(unsigned *count) { *count = 2; return 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, long *device) { *device = index + 1; return 0; }
int nvmlDeviceGetUUID(long device, char *text, unsigned size) {
  return !snprintf(text, size, "GPU-%ld", device);
}
int nvmlDeviceGetCudaComputeCapability(long device, int *major, int *minor) {
  *major = 7 + device, *minor = device == 1 ? 6 : 0;
  return 0;
}
"""


def module_text(prelude='#include "value.h"', name="tiny"):
    prelude = prelude if isinstance(prelude, str) else f"#define VALUE {prelude}"
    return MODULE % {"prelude": prelude, "name": name}


def write(path, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


def script(path, body):
    write(path, f"#!/bin/sh\n{body}\n").chmod(0o755)
    return path


def missing(what, remedy="run `.ci/tools`"):
    """CI installs everything, so there a missing tool is a failure."""
    reason = f"{what} is not installed; {remedy}"
    if os.environ.get("CI"):
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason, allow_module_level=True)


def need_program(*names):
    return next(filter(None, map(shutil.which, names)), None) or missing(names[0])


def need_package(name):
    if not importlib.util.find_spec(name):
        missing(name, GET_PACKAGES)
    return importlib.import_module(name)


def need_tool(path):
    """One that `.ci/tools` installs."""
    found = REPOSITORY / ".tools" / path
    is_extra = path.startswith(("torch-", "python-3.1", "sdists", "jit-builders", "rust-arm"))
    is_extra = is_extra or path.endswith("/torch")
    command = ".ci/tools --exhaustive" if is_extra else ".ci/tools"
    return found if found.exists() else missing(f".tools/{path}", f"run `{command}`")


def need_old_torch():
    """Gives a Python 3.9 that has torch 2.6."""
    need_tool("python-3.9/lib/python3.9/site-packages/torch")
    return need_tool("python-3.9/bin/python")


def driver_stub(folder):
    """A folder like one with NVIDIA's driver in it: there is no `libcuda.so`."""
    stub = need_tool("cuda/targets/x86_64-linux/lib/stubs/libcuda.so")
    return write(folder / "libcuda.so.1", stub.read_bytes()).parent


def fake_gpus(folder, monkeypatch, visible):
    """Later processes see those GPUs of `FAKE_NVML` that are `visible`."""
    source = write(folder / "nvml.c", FAKE_NVML)
    run("cc", "-shared", "-fPIC", source, "-o", folder / "libnvidia-ml.so.1")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(folder))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)


def only_on_path(monkeypatch, folder, *programs):
    folder.mkdir()
    for program in programs:
        (folder / program).symlink_to(need_program(program))
    monkeypatch.setenv("PATH", str(folder))


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def wheel_toolkit():
    homes = [Path(folder, "cu13") for folder in need_package("nvidia").__path__]
    found = next((home for home in homes if (home / "bin/nvcc").exists()), None)
    return found or missing("nvcc", GET_PACKAGES)


def second_torch(site):
    """For PYTHONPATH: the same torch at another path, with its own copy of the headers."""
    (site / "torch").mkdir(parents=True)
    for entry in Path(need_package("torch").__file__).parent.iterdir():
        if entry.name == "include":
            shutil.copytree(entry, site / "torch/include")
        else:
            (site / "torch" / entry.name).symlink_to(entry)
    return site


def start_python(code, mounts=None, **options):
    """`mounts` are shell commands, which run first and change this process's view alone."""
    command = [sys.executable, "-c", textwrap.dedent(code)]
    if mounts:
        unshare = [need_program("unshare"), "--map-root-user", "--mount"]
        if subprocess.run([*unshare, "true"], check=False).returncode:
            missing("a kernel that allows user namespaces", "allow `unshare --map-root-user`")
        command = [*unshare, "sh", "-ec", f'{mounts}\nexec "$@"', "sh", *command]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(command, text=True, **{**pipes, **options})


def run_python(code, **options):
    process = start_python(code, **options)
    output, errors = process.communicate(timeout=600)
    assert process.returncode == 0, errors or output
    return output.strip()


def run_ferrule(*arguments, **variables):
    command = [sys.executable, "-m", "ferrule", *map(str, arguments)]
    options = {"env": {**os.environ, **variables}, "timeout": 600}
    return subprocess.run(command, capture_output=True, text=True, check=False, **options)


def on_a_terminal(*command, then=lambda process, terminal: None):
    """Gives the exit status of `ferrule run`, and what it wrote to its terminal."""
    terminal, other_end = os.openpty()
    streams = dict.fromkeys(["stdin", "stdout", "stderr"], other_end)
    command = "setsid", "--ctty", sys.executable, "-m", "ferrule", "run", *command
    with subprocess.Popen(command, **streams) as process:
        os.close(other_end)
        then(process, terminal)
    printed = b""
    # One read may miss the last write. A terminal tells its end with an error.
    with open(terminal, "rb", buffering=0) as stream, contextlib.suppress(OSError):
        while chunk := stream.read(4096):
            printed += chunk
    return process.returncode, printed.decode().strip()


def ask_ferrule(*arguments, status=0, **variables):
    done = run_ferrule(*arguments, "--json", **variables)
    assert done.returncode == status, done.stdout + done.stderr
    return json.loads(done.stdout)


def launcher():
    return ferrule._host.launcher() or missing("ferrule-cc", "run `make develop`")


def counts():
    """The cache's hits and builds so far, and why compiles were passed through."""
    found = ask_ferrule("cache", "stats")["counts"]
    hits = found["local_hits"] + found["remote_hits"]
    return hits, sum(found["builds"].values()), found["passed_through"]


def files_in(folder):
    return sorted(path for path in folder.rglob("*") if path.is_file())


def wait_until(condition, seconds=600):
    """Other tests can hold up a background precompile for minutes."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)
    return result


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def commands_in(verbose_output):
    """The compiles and links that a verbose build printed."""
    lines = verbose_output.splitlines()
    return [shlex.split(line) for line in lines if line.startswith(("/", "'/")) and " -o " in line]


def device_code(library):
    """What the fat binaries in a library hold, such as {"sm_90", "compute_90"}."""
    data, found = Path(library).read_bytes(), set()
    magic, start = struct.pack("<IHH", 0xBA55ED50, 1, 16), 0
    while (start := data.find(magic, start)) >= 0:
        end = start + 16 + struct.unpack_from("<Q", data, start + 8)[0]
        start += 16
        while start < end:
            kind, _, header_size, size = struct.unpack_from("<HHIQ", data, start)
            (number,) = struct.unpack_from("<I", data, start + 28)
            found.add(f"{'compute' if kind == 1 else 'sm'}_{number}")
            start += header_size + size
    return found


class Project:
    """A source that includes value.h, which says 1."""

    def __init__(self, root, suffix=".c"):
        self.root = root
        self.main = root / "src" / f"main{suffix}"
        self.sources = [self.main]
        self.options = {"include_dirs": [root / "first", root / "include"]}
        self.source()
        self.header(1)

    def source(self, prelude='#include "value.h"'):
        write(self.main, module_text(prelude))

    def header(self, value, folder="include"):
        return write(self.root / folder / "value.h", f"#define VALUE {value}\n")

    def build(self, **options):
        return ferrule.build("tiny", self.sources, **{**self.options, **options})

    def value(self, **options):
        return ferrule.load("tiny", self.sources, **{**self.options, **options}).value()

    def expect(self, value):
        """It has this value, and that result is cached."""
        assert self.value() == value
        assert self.build().cached

    def load_code(self, more=""):
        """For another process."""
        sources = list(map(str, self.sources))
        includes = list(map(str, self.options["include_dirs"]))
        return f"ferrule.load('tiny', {sources!a}, include_dirs={includes!a}, {more}).value()"

    def start(self, more="", **options):
        """Loads in another process, which prints the value."""
        return start_python(f"import ferrule; print({self.load_code(more)})", **options)

    def add_sources(self, count):
        self.sources += [write(self.root / f"{n}.c", f"int v{n};") for n in range(count)]


class Spy:
    """A real compiler behind a script that logs each compile, and can hold it up."""

    def __init__(self, folder, real="cc"):
        self.log, self.gate = write(folder / "log"), folder / "gate"
        self.path = script(
            folder / "spy",
            f"""
            case "$*" in *" -MD "*|"-MD "*|*/support.o) ;; *) exec {real} "$@";; esac
            # A hold ends by itself, so that a test that fails before it lets go cannot hang.
            hold() {{
                turns=0
                while [ -e {self.gate}.$1 ] && [ $((turns += 1)) -lt 5000 ]; do
                    touch {self.gate}.held; sleep 0.02
                done
            }}
            echo start $$ >>{self.log}
            hold before
            {real} "$@"
            status=$?
            hold after
            echo end $$ >>{self.log}
            exit $status
            """,
        )

    def events(self):
        return [line.split() for line in self.log.read_text().splitlines()]

    def most_at_once(self):
        return max(
            itertools.accumulate(1 if event == "start" else -1 for event, _ in self.events())
        )

    def started(self):
        return [int(pid) for event, pid in self.events() if event == "start"]

    def hold(self, point):
        return write(self.gate.with_suffix(f".{point}"))

    def wait_until_held(self):
        wait_until(self.gate.with_suffix(".held").exists)
