"""Assembles the GPU kit. Usage: python tools/gpu_kit.py FOLDER WHEEL...

The wheels, Ferrule's among them, are unpacked into the kit's `site` folder.
"""

from __future__ import annotations

import re
import shutil
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
MAX_BYTES = 60_000_000
TEST_FOLDERS = ["gpu", "kernels"]
TEST_FILES = ["corpus.py", "reports.py", "stand_in_runtime.c", "support.py"]


def unpack(wheel: Path, site: Path) -> None:
    with zipfile.ZipFile(wheel) as archive:
        for member in archive.infolist():
            member.filename, is_program = re.subn(r"^[^/]+\.data/scripts/", "bin/", member.filename)
            path = Path(archive.extract(member, site))
            if is_program:
                path.chmod(0o755)


def assemble(kit: Path, wheels: list[Path]) -> None:
    for wheel in wheels:
        unpack(wheel, kit / "site")
    for name in TEST_FOLDERS:
        ignore = shutil.ignore_patterns("__pycache__", "run")
        shutil.copytree(ROOT / "tests" / name, kit / "tests" / name, ignore=ignore)
    for name in TEST_FILES:
        shutil.copy(ROOT / "tests" / name, kit / "tests")
    shutil.copy(ROOT / "tests/gpu/run", kit)
    shutil.copy(ROOT / "docs/gpu-kit.md", kit / "README.md")


def main() -> int | str:
    if len(sys.argv) < 3:
        return __doc__
    kit, *wheels = map(Path, sys.argv[1:])
    if kit.exists():
        return f"error: {kit} already exists"
    assemble(kit, wheels)
    size = sum(path.stat().st_size for path in kit.rglob("*") if path.is_file())
    if size > MAX_BYTES:
        shutil.rmtree(kit)
        return f"error: the kit has {size / 1e6:.1f} MB, and the limit is {MAX_BYTES / 1e6:.0f} MB"
    print(f"{kit}: {size / 1e6:.1f} MB")
    return 0


if __name__ == "__main__":
    sys.exit(main())
