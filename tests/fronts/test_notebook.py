"""`%%ferrule`, in a real IPython kernel."""

import os
import re
import sys

import pytest

from support import is_running, need_package, wait_until, wheel_toolkit


class Notebook:
    def __init__(self, manager, client):
        self.manager, self.client = manager, client

    def run(self, cell, meanwhile=lambda: None):
        """Gives all that the cell showed."""
        sent, shown = self.client.execute(cell, stop_on_error=False), ""
        meanwhile()
        while True:
            message = self.client.get_iopub_msg(timeout=300)
            content = message["content"]
            if message["parent_header"].get("msg_id") != sent:
                continue
            if content.get("execution_state") == "idle":
                return re.sub(r"\x1b\[[\d;]*m", "", shown)
            shown += content.get("text", "") + content.get("data", {}).get("text/plain", "")
            shown += "\n".join(content.get("traceback", []))


@pytest.fixture
def notebook(tmp_path, monkeypatch):
    need_package("ipykernel"), need_package("pybind11")
    for name in "IPYTHONDIR", "JUPYTER_RUNTIME_DIR", "JUPYTER_DATA_DIR":
        monkeypatch.setenv(name, str(tmp_path / "jupyter"))
    monkeypatch.setenv("PATH", os.path.dirname(sys.executable), prepend=":")
    manager, client = need_package("jupyter_client.manager").start_new_kernel()
    opened = Notebook(manager, client)
    assert opened.run("%load_ext ferrule") == ""
    yield opened
    client.stop_channels()
    manager.shutdown_kernel(now=True)


@pytest.fixture
def warm(warm_shared_cache):
    warm_shared_cache("--dep", "pybind11", "--cflags=-O0")


CELL = """%%ferrule --cflags=-O0
static int base() { return BASE; }
int add(int a, int b) { return base() + a + b; }
"""


@pytest.mark.slow
def test_cells_define_functions_and_redefine_them(warm, notebook, spy):
    for base in 10, 20:
        notebook.run(CELL.replace("BASE", str(base)))
        assert notebook.run("add(1, 2), 'base' in dir()") == f"({base + 3}, False)"
    shown = notebook.run(CELL)
    assert re.search(r"BuildError: Error building extension 'cell_add': cell:2(:28)?: error", shown)
    assert "Traceback" not in shown and notebook.run("add(1, 2)") == "23"
    assert "unrecognized arguments: --fast" in notebook.run("%%ferrule --fast\nint f() {}")
    assert "defined more than once" in notebook.run("%%ferrule\nint f() {}\nint f(int) {}")
    inline = "import ferrule\nferrule.load_inline('a', c_source='int wrong = missing;')"
    assert re.search(r"'a': Cell In\[\d+\]:2:\d+: error", notebook.run(inline))

    notebook.run(f"import os; os.environ['CXX'] = {str(spy.path)!r}")
    spy.hold("before")

    def interrupt():
        spy.wait_until_held()
        while "Building" not in (
            text := notebook.client.get_iopub_msg(timeout=60)["content"].get("text", "")
        ):
            pass
        assert re.match(r"\rBuilding cell_add \(\d+ s\): \[0/2\] compiling main.cpp", text)
        notebook.manager.interrupt_kernel()

    assert "KeyboardInterrupt" in notebook.run(CELL.replace("BASE", "30"), interrupt)
    wait_until(lambda: not any(map(is_running, spy.started())))
    assert notebook.run("add(1, 2)") == "23"


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_cuda_cell_shows_its_kernels(notebook):
    wheel_toolkit()
    cell = """%%ferrule --cuda-archs 9.0
        __global__ void fill(int *out) { *out = 1; }
        bool has_kernel() { return sizeof(&fill); }"""
    assert re.search(r"sm_90 +\d+ .* fill\(int\*\)", notebook.run(cell))
    assert notebook.run("has_kernel(), 'fill' in dir()") == "(True, False)"
