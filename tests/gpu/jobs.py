"""Runs each build, with its launches, in a process of its own, and gathers what they saved."""

import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

# A kernel's ways. Triton's are "ferrule" and "own".
FAST_WAYS = "first", "edit", "prelude"
WAYS = *FAST_WAYS, "plain", "torch"
WARM = "headers", "prelude"
WARM_COMMAND = "ferrule", "warm", "--cflags=", "--dep", "cuda"
TRITON = "triton"


class Outcome(NamedTuple):
    """`saved` has what the process got to, even if it failed later."""

    failure: str
    seconds: float
    cpu_seconds: float
    saved: dict


def environment(machine, folder, name, way):
    # Ferrule's settings could name a remote cache, or change what is built.
    variables = {key: it for key, it in os.environ.items() if not key.startswith("FERRULE_")}
    import_path = [str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH")]
    # A kernel's edits follow its own first build.
    cache = folder / "caches" / (name if way in ("first", "edit") else way)
    variables.update(
        PYTHONPATH=os.pathsep.join(filter(None, import_path)),
        FERRULE_CACHE_DIR=str(cache),
        TORCH_EXTENSIONS_DIR=str(folder / way / "torch_extensions"),
        TRITON_CACHE_DIR=str(folder / way / "triton_cache"),
        TORCH_CUDA_ARCH_LIST=machine.arch,
        TORCH_NO_COMPILER_WRAPPER="1",
        USE_PYTORCH_KERNEL_CACHE="0",
        NVIDIA_TF32_OVERRIDE="0",
    )
    if machine.device == "cpu":
        variables.update(CUDA_VISIBLE_DEVICES="")
    if way == "plain":
        variables.update(FERRULE_NO_FAST_PATHS="1")
    if way == "torch":
        variables.update(CUDA_HOME=str(machine.toolkit))
    return variables


def arguments(name, way, device):
    if (name, way) == WARM:
        return WARM_COMMAND
    if name == TRITON:
        return ["gpu.launch_triton", way, device]
    return ["gpu.launch_kernel", name, way, device]


def execute(command, folder, variables, deadline):
    import torch

    start, log, saved = time.monotonic(), folder / "log", folder / "saved.pt"
    if start >= deadline:
        return Outcome("it was not started within --time-limit", 0, 0, {})
    folder.mkdir(parents=True)
    with log.open("wb") as file:
        process = subprocess.Popen(command, cwd=folder, env=variables, stdout=file, stderr=file)
    timer = threading.Timer(deadline - start, process.kill)
    timer.start()
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    timer.cancel()
    end, failure = time.monotonic(), ""
    if process.returncode:
        why = "passed --time-limit" if end >= deadline else f"ended with {process.returncode}"
        failure = f"it {why}\n{log.read_text(errors='replace')[-3000:]}".strip()
    cpu_seconds = usage.ru_utime + usage.ru_stime
    return Outcome(failure, end - start, cpu_seconds, torch.load(saved) if saved.exists() else {})


def run_all(wanted, machine, folder, at_once, time_limit):
    """Gives the outcome of `WARM`, and of each wanted name and way."""
    deadline, futures = time.monotonic() + time_limit, {}

    def run(name, way):
        if way == "edit":
            futures[name, "first"].result()
        if way == "prelude" and (name, way) != WARM:
            futures[WARM].result()
        command = [sys.executable, "-m", *arguments(name, way, machine.device)]
        variables = environment(machine, folder, name, way)
        outcome = execute(command, folder / way / name, variables, deadline)
        state = "FAILED" if outcome.failure else "done"
        times = f"{outcome.seconds:.0f} s ({outcome.cpu_seconds:.0f} s of CPU)"
        print(f"{name}, {way}: {state} in {times}\n", end="", flush=True)
        return outcome

    pool = ThreadPoolExecutor(at_once)
    try:
        # The builds that wait for another come last.
        for job in [WARM, *sorted(wanted, key=lambda job: job[1] in ("edit", "prelude"))]:
            futures[job] = pool.submit(run, *job)
        return {job: future.result() for job, future in futures.items()}
    finally:
        pool.shutdown(cancel_futures=True)
