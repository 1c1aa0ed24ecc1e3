"""The options of a run, and the fixture that builds and launches everything once."""

import importlib.util
import shutil
import tempfile
import time
from pathlib import Path

import pytest

from gpu import jobs, machine, times
from gpu.sources import FOLDERS, WITHOUT_CUT_HEADER

SUMMARY = pytest.StashKey[list]()


def pytest_addoption(parser):
    add = parser.getgroup("gpu", "the GPU tests").addoption
    add("--rehearse", action="store_true", help="do everything but the launches, with no GPU")
    add("--kernels", metavar="A,B", help="only these kernels, in this order")
    add("--plain", type=int, metavar="N", help="build only the first N kernels plainly")
    add("--torch", type=int, metavar="N", default=4, help="build the first N with torch (4)")
    add("--jobs", type=int, metavar="N", help="processes at once (one for each core and 4 GiB)")
    add("--time-limit", type=float, metavar="SECONDS", help="510, or more with under 16 jobs")


def kernels(config):
    names = config.option.kernels.split(",") if config.option.kernels else list(FOLDERS)
    if unknown := [name for name in names if name not in FOLDERS]:
        machine.stop(f"there is no kernel {unknown[0]!r}. The kernels are {', '.join(FOLDERS)}.")
    return list(dict.fromkeys(names))


def builds(config):
    names = kernels(config)
    chosen = {
        "first": names,
        "edit": [name for name in names if name not in WITHOUT_CUT_HEADER],
        "prelude": names,
        "plain": names[: config.option.plain],
        "torch": names[: config.option.torch],
    }
    return [(name, way) for way, names in chosen.items() for name in names]


def pytest_generate_tests(metafunc):
    """A test takes `build`, `fast` for one with fast paths, or `rival` for all but the first."""
    every = builds(metafunc.config)
    fast = [it for it in every if it[1] in jobs.FAST_WAYS]
    rivals = [it for it in every if it[1] != "first"]
    for key, values in ("build", every), ("fast", fast), ("rival", rivals):
        if key in metafunc.fixturenames:
            metafunc.parametrize(key, values, ids="-".join)


@pytest.fixture(scope="session")
def outcomes(pytestconfig):
    """As a session's fixture it runs before `cache`, which hides the GPUs from each test."""
    start, options = time.monotonic(), pytestconfig.option
    found, wanted = machine.examine(options.rehearse), builds(pytestconfig)
    if not shutil.which("ninja"):
        wanted = [job for job in wanted if job[1] != "torch"]
    if importlib.util.find_spec("triton"):
        wanted += [(jobs.TRITON, "ferrule"), (jobs.TRITON, "own")]
    at_once = options.jobs or machine.default_jobs()
    limit = options.time_limit or 510 * max(1, 16 / at_once)
    capture = pytestconfig.pluginmanager.getplugin("capturemanager")
    # Ferrule's background processes may still write to the caches.
    temporary = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
    with capture.global_and_fixture_disabled(), temporary as folder:
        print(f"\n{found.description}", flush=True)
        done = jobs.run_all(wanted, found, Path(folder), at_once, limit)
    pytestconfig.stash[SUMMARY] = [
        found.description,
        *times.table(done, kernels(pytestconfig), not options.rehearse),
        f"In all: {time.monotonic() - start:.0f} s, with {at_once} processes at once, "
        f"and {sum(it.cpu_seconds for it in done.values()):.0f} s of CPU.",
    ]
    return done


def pytest_terminal_summary(terminalreporter, config):
    if SUMMARY in config.stash:
        terminalreporter.section("times")
        terminalreporter.line("\n".join(config.stash[SUMMARY]))
