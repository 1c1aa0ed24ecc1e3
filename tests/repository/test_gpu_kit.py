"""The GPU kit is whole, and says when there is no GPU. docs/gpu-kit.md has the full rehearsal."""

import os
import shutil
import subprocess
import sys
import time
import zipfile
from pathlib import Path

import pytest

import corpus
import ferrule
from gpu import jobs
from gpu.compare import assert_close, assert_same_bits
from support import REPOSITORY, need_package, need_program, run, script

TOOL = REPOSITORY / "tools/gpu_kit.py"


@pytest.fixture(scope="module")
def kit(tmp_path_factory):
    """Its wheel has the Ferrule that is under test, so nothing is compiled."""
    folder = tmp_path_factory.mktemp("gpu kit")
    package = folder / "wheel/ferrule"
    ignore = shutil.ignore_patterns("__pycache__", "*.so")
    shutil.copytree(Path(ferrule.__file__).parent, package, ignore=ignore)
    native = Path(ferrule._native.__file__)
    run(need_program("strip"), native, "-o", package / native.name)
    script(folder / "wheel/tool-1.data/scripts/tool", "echo ran")
    with zipfile.ZipFile(folder / "some.whl", "w") as archive:
        for path in package.parent.rglob("*"):
            archive.write(path, path.relative_to(package.parent))
    run(sys.executable, TOOL, folder / "made", folder / "some.whl")
    return (folder / "made").rename(folder / "moved")


def start(kit, *arguments):
    variables = {**os.environ, "PYTHON": sys.executable}
    options = {"capture_output": True, "text": True, "timeout": 300}
    return subprocess.run([kit / "run", *arguments], env=variables, check=False, **options)


def test_the_kit_is_small_and_has_every_kernel(kit):
    assert sum(path.stat().st_size for path in kit.rglob("*")) < 60e6
    assert run(kit / "site/bin/tool") == "ran\n"
    listed = start(kit, "--collect-only")
    assert listed.returncode == 0, listed.stdout
    only_for_gpus = [it.stem for it in REPOSITORY.glob("tests/gpu/kernels/*.cu")]
    assert only_for_gpus
    for name in [*corpus.NAMES, *only_for_gpus]:
        assert f"test_every_way_gives_the_same_result[{name}-plain]" in listed.stdout


def test_the_kits_processes_need_nothing_from_the_checkout(kit):
    code = "from gpu import launch_kernel; import ferrule; launch_kernel.StandIn('.')"
    variables = {**os.environ, "PYTHONPATH": f"{kit}/site:{kit}/tests"}
    printed = run(sys.executable, "-c", f"{code}; print(ferrule._native.__file__)", env=variables)
    assert printed.startswith(str(kit))


def test_with_no_gpu_it_fails_and_says_so(kit):
    need_package("torch")
    done = start(kit)
    assert done.returncode == 1 and "there is no GPU" in done.stdout, done.stdout + done.stderr


def test_an_unknown_kernel_is_named(kit):
    done = start(kit, "--kernels", "axpy,absent")
    assert done.returncode != 0 and "there is no kernel 'absent'" in done.stdout


def test_a_kit_that_is_too_large_is_refused(tmp_path):
    with zipfile.ZipFile("large.whl", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("large", bytes(60_000_000))
    command = [sys.executable, TOOL, "kit", "large.whl"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 1 and "the limit is 60 MB" in done.stderr
    assert not (tmp_path / "kit").exists()


def test_the_comparisons_notice_a_wrong_result():
    torch = need_package("torch")
    right = torch.tensor([[0.0, 65512.0], [1.0, 2.0]])
    for compare in assert_close, assert_same_bits:
        compare(right.t(), right.t().contiguous())
        compare(right.sum(), right.sum())
        for wrong in right + torch.tensor([[0, 1], [0, 0]]), right.double(), right.flatten():
            with pytest.raises(AssertionError):
                compare(wrong, right)
    with pytest.raises(AssertionError, match="1 of 4 bytes differ"):
        assert_same_bits(torch.tensor(0.0), torch.tensor(-0.0))


@pytest.mark.parametrize(
    ("command", "seconds", "failure"),
    [
        ("echo broken; exit 3", 300, "it ended with 3\nbroken"),
        ("exec sleep 300", 0.5, "--time-limit"),
    ],
)
def test_a_process_that_fails_or_hangs_is_reported(command, seconds, failure, tmp_path):
    need_package("torch")
    deadline = time.monotonic() + seconds
    assert failure in jobs.execute(["sh", "-c", command], tmp_path / "job", None, deadline).failure
