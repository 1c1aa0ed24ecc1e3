"""Checks that this machine can run the tests, and describes it."""

import importlib.util
import os
import platform
import shutil
from pathlib import Path
from typing import NamedTuple

import pytest

import ferrule

BYTES_PER_BUILD = 4 << 30


class Machine(NamedTuple):
    device: str
    arch: str
    toolkit: Path
    description: str


def default_jobs():
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max(1, min(cores, memory // BYTES_PER_BUILD))


def stop(reason):
    pytest.exit(f"{reason} No kernel was launched.", returncode=1)


def examine(is_rehearsal):
    """Ends the run if something is missing."""
    if not importlib.util.find_spec("torch"):
        stop("this Python has no torch. Set PYTHON to one that does.")
    import torch

    if is_rehearsal:
        device, arch, gpu = "cpu", "9.0", "no GPU (a rehearsal)"
    elif torch.cuda.is_available():
        device, gpu = "cuda", torch.cuda.get_device_name()
        arch = "{}.{}".format(*torch.cuda.get_device_capability())
    else:
        stop(
            f"there is no GPU that torch {torch.__version__} can use. Check `nvidia-smi` and "
            "CUDA_VISIBLE_DEVICES, or pass --rehearse to do everything but the launches."
        )
    toolkit = importlib.import_module("ferrule.torch").CUDA_HOME
    if not toolkit or not shutil.which("nvcc", path=Path(toolkit, "bin")):
        stop(f"found no nvcc for CUDA {torch.version.cuda}. Set CUDA_HOME to its toolkit.")
    description = (
        f"{gpu}, architecture {arch}, Python {platform.python_version()}, "
        f"torch {torch.__version__}\nCUDA in {toolkit}\nFerrule in {Path(ferrule.__file__).parent}"
    )
    return Machine(device, arch, Path(toolkit), description)
