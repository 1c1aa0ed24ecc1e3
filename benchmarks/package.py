"""Times `pip wheel` of the unmodified torch-scatter, and prints a Markdown table.

Each build is of a freshly unpacked folder. The first starts with an empty cache. The next has one
edited source. The last starts with a cache in which only torch-sparse has been built.
"""

from __future__ import annotations

import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from edit_loop import FERRULE, TORCH, environment, print_table

PACKAGE, OTHER_PACKAGE = "torch-scatter==2.1.2", "torch-sparse==0.6.18"
EDITED = "csrc/cpu/scatter_cpu.cpp"
PIP = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
OPTIONS = ["--no-deps", "--no-build-isolation"]
FOR_CPU = {"FORCE_ONLY_CPU": "1"}
FOR_CUDA = {"FORCE_CUDA": "1", "TORCH_CUDA_ARCH_LIST": "8.0;9.0"}


def download(package: str, folder: Path) -> Path:
    command = [*PIP, "download", *OPTIONS, "--no-binary", ":all:", "--dest", folder, package]
    subprocess.run(command, env={**environment(TORCH, "gcc", folder), **FOR_CPU}, check=True)
    (archive,) = folder.glob("*.tar.gz")
    return archive


class Session:
    """One side's builds, with a cache of their own."""

    def __init__(self, side: str, settings: dict[str, str], scratch: Path) -> None:
        self.folder = Path(tempfile.mkdtemp(dir=scratch))
        self.variables = {**environment(side, "cuda", self.folder), **settings}
        self.prefix = [sys.executable, "-m", "ferrule", "run", "--"] if side == FERRULE else []

    def build(self, archive: Path, addition: str = "") -> float:
        unpacked = Path(tempfile.mkdtemp(prefix="pip-install-", dir=self.folder))
        shutil.unpack_archive(archive, unpacked)
        (project,) = unpacked.iterdir()
        if addition:
            (project / EDITED).write_text((project / EDITED).read_text() + addition)
        command = [*PIP, "wheel", *OPTIONS, "--no-cache-dir", "--wheel-dir", project, project]
        start = time.perf_counter()
        subprocess.run([*self.prefix, *command], env=self.variables, check=True)
        return time.perf_counter() - start


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        archive, other = (download(it, scratch / it) for it in (PACKAGE, OTHER_PACKAGE))
        cold, warmed = Session(FERRULE, FOR_CPU, scratch), Session(FERRULE, FOR_CPU, scratch)
        warmed.build(other)
        ours = {
            "First build": cold.build(archive),
            "Edit, in a new folder": cold.build(archive, "int edit;\n"),
            "After another package": warmed.build(archive),
        }
        # torch keeps nothing from one folder to the next, so its one time stands for all three.
        theirs = dict.fromkeys(ours, Session(TORCH, FOR_CPU, scratch).build(archive))
        with_cuda = {
            side: {"First build": Session(side, FOR_CUDA, scratch).build(archive)}
            for side in (TORCH, FERRULE)
        }
    figures = {TORCH: theirs, FERRULE: ours}
    print_table({"torch-scatter": figures, "torch-scatter, CUDA": with_cuda})


if __name__ == "__main__":
    main()
