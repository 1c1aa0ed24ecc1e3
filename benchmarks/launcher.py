"""Times the compiles of two real projects, plainly and behind each launcher, as a Markdown table.

The projects are the CMake library c-blosc, from the sources of the `blosc` package, and the Cython
package cytoolz. Each build is of a clean tree in the same folder, and only its compile step is
timed: configuring, and Cython's translation, are not. A miss has an empty cache.
"""

from __future__ import annotations

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tarfile
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

PLAIN, OURS = "Plain", "ferrule-cc"
LAUNCHERS = PLAIN, "ccache", "sccache", OURS
HITS = 7
Variables = dict[str, str]


def run(*command: str | Path, folder: Path, variables: Variables | None = None) -> float:
    start = time.perf_counter()
    subprocess.run(command, cwd=folder, env=variables, check=True, capture_output=True)
    return time.perf_counter() - start


def download(package: str, folder: Path) -> Path:
    folder.mkdir()
    pip = sys.executable, "-m", "pip", "download", "--no-deps"
    run(*pip, "--no-binary", package.partition("=")[0], package, folder=folder)
    with tarfile.open(next(folder.glob("*.tar.gz"))) as archive:
        archive.extractall(folder, filter="data")
    return next(filter(Path.is_dir, folder.iterdir()))


def build_with_cmake(project: Path, launcher: str, variables: Variables) -> float:
    folder = project / f"build-{launcher}"
    if not folder.exists():
        options = [f"-DBUILD_{it}=OFF" for it in ("SHARED", "TESTS", "FUZZERS", "BENCHMARKS")]
        options += [f"-DCMAKE_C_COMPILER_LAUNCHER={launcher}", "-DCMAKE_BUILD_TYPE=Release"]
        run("cmake", "-GNinja", "-S", "blosc/c-blosc", "-B", folder, *options, folder=project)
    run("ninja", "clean", folder=folder)
    return run("ninja", f"-j{os.cpu_count()}", folder=folder, variables=variables)


def build_with_setuptools(project: Path, launcher: str, variables: Variables) -> float:
    shutil.rmtree(project / "build", ignore_errors=True)
    variables = {**variables, "CC": f"{launcher} gcc".strip(), "LDSHARED": "gcc -shared"}
    return run(
        sys.executable, "setup.py", "build", "--no-cython", folder=project, variables=variables
    )


def measure(
    build: Callable[[str, Variables], float], scratch: Path, rounds: int
) -> dict[str, list[float]]:
    """The median miss and hit of each launcher. They take turns, so that noise falls on all."""
    caches = {it: scratch / it for it in LAUNCHERS}
    variables = {
        **os.environ,
        "CCACHE_DIR": str(caches["ccache"]),
        "SCCACHE_DIR": str(caches["sccache"]),
        "SCCACHE_SERVER_UDS": str(scratch / "sccache.socket"),
        "FERRULE_CACHE_DIR": str(caches[OURS]),
    }
    times: dict[str, tuple[list[float], list[float]]] = {it: ([], []) for it in LAUNCHERS}
    for _ in range(rounds):
        for cache in caches.values():
            shutil.rmtree(cache, ignore_errors=True)
        run("sccache", "--start-server", folder=scratch, variables=variables)
        try:
            for name, (misses, hits) in times.items():
                launcher = "" if name == PLAIN else name
                misses.append(build(launcher, variables))
                hits += [build(launcher, variables) for _ in range(HITS) if launcher]
        finally:
            run("sccache", "--stop-server", folder=scratch, variables=variables)
    return {name: [statistics.median(it) for it in both if it] for name, both in times.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3, help="how often to empty the caches")
    rounds = parser.parse_args().rounds
    if missing := [it for it in ("cmake", "ninja", *LAUNCHERS[1:]) if not shutil.which(it)]:
        sys.exit(f"this needs {', '.join(missing)}")
    print("| Project | Build |", " | ".join(LAUNCHERS), "|\n|---|---|" + "---:|" * len(LAUNCHERS))
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        blosc = download("blosc==1.11.3", scratch / "blosc")
        cytoolz = download("cytoolz==1.0.1", scratch / "cytoolz")
        for title, build in [
            ("c-blosc, CMake", lambda *it: build_with_cmake(blosc, *it)),
            ("cytoolz, Cython", lambda *it: build_with_setuptools(cytoolz, *it)),
        ]:
            times = measure(build, scratch, rounds)
            for index, kind in enumerate(["Miss", "Hit"]):
                cells = [f"{it[index]:.3g} s" if it[index:] else "" for it in times.values()]
                print("|", " | ".join([title, kind, *cells]), "|", flush=True)


if __name__ == "__main__":
    main()
