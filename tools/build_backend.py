"""maturin's build backend, with `ferrule-cc` added, since maturin builds a module or programs.

`python tools/build_backend.py [--profile NAME] [--target TRIPLE [--glibc VERSION]]` builds that
program for the next maturin command.
"""

from __future__ import annotations

import argparse
import contextlib
import json
import shutil
import subprocess
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import maturin
from filelock import FileLock
from maturin import (  # noqa: F401
    build_sdist,
    get_requires_for_build_editable,
    get_requires_for_build_sdist,
    get_requires_for_build_wheel,
    prepare_metadata_for_build_editable,
    prepare_metadata_for_build_wheel,
)

ROOT = Path(__file__).resolve().parent.parent
# maturin puts the files in this folder among a wheel's scripts.
SCRIPTS = ROOT / "ferrule._native.data" / "scripts"


def build_launcher(maturin_arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("--profile", default="release")
    parser.add_argument("--target")
    parser.add_argument("--glibc")
    options, _ = parser.parse_known_args(maturin_arguments)
    shutil.rmtree(SCRIPTS.parent, ignore_errors=True)
    if not shutil.which("cargo"):
        print("warning: cargo is not on PATH, so ferrule-cc is not built", file=sys.stderr)
        return
    # Naming ferrule-py too gives the crates its features, so maturin need not build them again.
    command = ["cargo", "zigbuild" if options.glibc else "build", "--quiet"]
    command += ["--package", "ferrule-cli", "--package", "ferrule-py"]
    command += ["--bin", "ferrule-cc", "--profile", options.profile]
    command += ["--message-format", "json-render-diagnostics"]
    target = f"{options.target}.{options.glibc}" if options.glibc else options.target
    command += ["--target", target] if target else []
    messages = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, check=True).stdout
    (program,) = filter(None, (json.loads(it).get("executable") for it in messages.splitlines()))
    SCRIPTS.mkdir(parents=True)
    shutil.copy(program, SCRIPTS)


@contextlib.contextmanager
def launcher_built(config_settings: Mapping[str, Any] | None) -> Iterator[None]:
    """Every build in a checkout puts its launcher in the same folder, so they take turns."""
    with FileLock(SCRIPTS.parent.with_suffix(".lock")):
        build_launcher(maturin.get_maturin_pep517_args(config_settings))
        yield


def build_wheel(
    wheel_directory: str,
    config_settings: Mapping[str, Any] | None = None,
    metadata_directory: str | None = None,
) -> str:
    with launcher_built(config_settings):
        return maturin.build_wheel(wheel_directory, config_settings, metadata_directory)


def build_editable(
    wheel_directory: str,
    config_settings: Mapping[str, Any] | None = None,
    metadata_directory: str | None = None,
) -> str:
    with launcher_built(config_settings):
        return maturin.build_editable(wheel_directory, config_settings, metadata_directory)


if __name__ == "__main__":
    build_launcher(sys.argv[1:])
