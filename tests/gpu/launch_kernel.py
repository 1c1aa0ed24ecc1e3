"""Builds one kernel in one way, and launches it. Usage: NAME WAY cuda|cpu

With `cpu`, a stand-in runtime takes the launches.
"""

import importlib
import os
import sys
import time
from pathlib import Path

import corpus
from gpu.jobs import WARM_COMMAND
from gpu.saving import save
from gpu.sources import FOLDERS
from reports import applied, last_report
from support import run

CALLS = 50
EDITS, SECONDS_BETWEEN_EDITS = 20, 5


class StandIn(corpus.Runtime):
    """Records launches only while it checks them."""

    is_checking = False

    def launch(self, *launch):
        if self.is_checking:
            super().launch(*launch)

    def check(self, name, module):
        self.is_checking = True
        super().check(name, module)
        self.is_checking = False


def link_options_for_torch():
    """torch's loader links `libcudart.so`, a name that NVIDIA's wheels do not have."""
    for runtime in sorted(Path(os.environ["CUDA_HOME"]).glob("lib/libcudart.so.*"))[:1]:
        Path("libcudart.so").symlink_to(runtime)
    return {"extra_ldflags": [f"-L{Path.cwd()}"]}


def build(name, way, ending=""):
    source = corpus.with_bindings([name], Path.cwd())
    source.write_text(source.read_text() + ending)
    is_torchs = way == "torch"
    options = link_options_for_torch() if is_torchs else {}
    start = time.perf_counter()
    loader = importlib.import_module("torch.utils.cpp_extension" if is_torchs else "ferrule.torch")
    flags = corpus.notes(name, "flags")
    module = loader.load(name, [str(source)], extra_cuda_cflags=flags, **options)
    save(build_seconds=time.perf_counter() - start, report=None if is_torchs else last_report(name))
    return module


def edit_until_a_cut_header_serves(name):
    for edit in range(EDITS):
        module = build(name, "edit", f"int edit() {{ return {edit}; }}\n")
        if "cut_header" in applied(last_report(name)).get("kernels.cu", ()):
            break
        time.sleep(SECONDS_BETWEEN_EDITS)
    return module


def launch(name, module, device):
    import torch

    function, synchronize, calls = getattr(module, name), getattr(torch, device).synchronize, []

    def remember(*arguments):
        calls.append(arguments)
        return function(*arguments)

    def seconds_per_call():
        start = time.perf_counter()
        for _ in range(CALLS):
            function(*calls[0])
        synchronize()
        return (time.perf_counter() - start) / CALLS

    torch.manual_seed(0)
    variables = {**corpus.prepare(name, module, device), name: remember}
    exec(corpus.notes(name, "run")[0], variables)
    synchronize()
    save(**{key: variables[key].to("cpu", copy=True) for key in ("got", "want")})
    save(call_seconds=min(seconds_per_call() for _ in range(5)))


def main(name, way, device):
    stand_in = StandIn(".") if device == "cpu" else None
    # It comes after the stand-in, and is not part of the build's time.
    importlib.import_module("torch")
    corpus.FOLDER = FOLDERS[name]
    if way == "prelude" and (flags := corpus.notes(name, "flags")):
        run(sys.executable, "-m", *WARM_COMMAND, f"--cuda-flags={' '.join(flags)}")
    module = edit_until_a_cut_header_serves(name) if way == "edit" else build(name, way)
    if stand_in:
        stand_in.check(name, module)
    launch(name, module, device)


if __name__ == "__main__":
    main(*sys.argv[1:])
