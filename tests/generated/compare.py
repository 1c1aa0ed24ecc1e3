"""Builds programs with the split and with plain nvcc, and compares all that they do.

    python -m generated.compare --programs 1000 --seed 1    # in tests/

It does not rely on FERRULE_VERIFY, so it can judge any version of Ferrule.
"""

import argparse
import difflib
import functools
import os
import re
import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import ferrule
from generated import programs
from stand_in import make_library
from support import run, run_ferrule, wheel_toolkit, write

HERE = Path(__file__).parent
FLAGS = ["--extended-lambda", "--no-compress", "-w"]
# nvcc before 12.8 lacks this flag, and always has its behaviour.
SHARED_STUBS = "-static-global-template-stub=false"
# No prelude can stand before a forced header, so the source gets the header cut.
NO_PRELUDE = "--pre-include=cstddef"
MORE_FLAGS = [[], [], [SHARED_STUBS], ["--use_fast_math"]]
# The library's constant is left out of a source that does not name it.
UNUSED = re.compile(r"registers .*3c105tableE ")


class Outcome(NamedTuple):
    # "split", "refused", or "declined: " and the reason
    way: str
    difference: str = ""


def set_up(folder, cuda="13.2"):
    """Makes the stand-in for torch and its prelude. Gives the variables that select them."""
    site = make_library(folder / "site", (HERE / "library.h").read_text(), cuda)
    paths = os.pathsep.join(filter(None, [str(site), os.environ.get("PYTHONPATH")]))
    variables = {
        "PYTHONPATH": paths,
        "FERRULE_CACHE_DIR": str(folder / "cache"),
        "TORCH_CUDA_ARCH_LIST": "9.0+PTX",
    }
    runtime = f"-Wl,--disable-new-dtags,-rpath,{os.environ.get('CUDA_HOME', wheel_toolkit())}/lib"
    run("cc", "-rdynamic", HERE / "runner.c", "-o", folder / "runner", "-ldl", runtime)
    for flags in FLAGS, [*FLAGS, SHARED_STUBS] if cuda >= "12.8" else FLAGS:
        done = run_ferrule("warm", "--dep", "cuda", f"--cuda-flags={' '.join(flags)}", **variables)
        assert done.returncode == 0, done.stderr
    return variables


def without_ids(text):
    """nvcc names what is private after the module's id, which may be any unique word."""
    while found := re.search(r"(\d\d)(_GLOBAL__N_|_INTERNAL_)", text):
        text = text[: found.start()] + "<id>" + text[found.end(1) + int(found[1]) :]
    return text


def device_code(library):
    """The PTX of each function, without the numbers that depend on the rest of its module."""
    text = without_ids(Path(library).read_bytes().decode("latin-1"))
    functions = re.findall(
        r"^\.[^\n;]*(?:entry|func) [^;{]*\{.*?^\}", text, re.DOTALL | re.MULTILINE
    )
    return sorted(
        re.sub(r"(BB|depot|__unnamed_|prototype_|callseq |\$str\$?)\d*", r"\1", it)
        for it in functions
    )


def behaviour(folder, sources, flags, runner, **variables):
    """The lines that say what a build does, and its report if there is a library."""
    flags = [*FLAGS, *flags, f"-I{folder}/own", "-isystem", f"{folder}/system"]
    try:
        with mock.patch.dict(os.environ, variables):
            built = ferrule.build("program", sources, deps=["torch"], cuda_flags=flags)
    except ferrule.BuildError:
        return ["is refused"], {"sources": []}
    ran = subprocess.run([runner, built.path], capture_output=True, text=True, check=False)
    printed = without_ids(ran.stdout.replace(str(built.path), "library"))
    assert "registers" in printed or "undefined symbol" in printed, printed
    lines = [*printed.splitlines(), f"ends with {ran.returncode}"]
    registered = sorted(it for it in lines if it.startswith("registers") and not UNUSED.match(it))
    others = [it for it in lines if not it.startswith("registers")]
    return [*registered, *others, *"\n".join(device_code(built.path)).splitlines()], built.report


def compare(parts, flags, root):
    with tempfile.TemporaryDirectory(dir=root) as scratch:
        paths = [write(Path(scratch, name), text) for name, text in programs.files(parts).items()]
        arguments = scratch, [it for it in paths if it.suffix == ".cu"], flags, root / "runner"
        ours, report = behaviour(*arguments)
        plain, _ = behaviour(*arguments, FERRULE_NO_FAST_PATHS="1")
    name = "header_cut" if NO_PRELUDE in flags else "cuda_split"
    paths = [it["fast_paths"].get(name, {}) for it in report["sources"]]
    reasons = [re.sub(r"\S*/", "", it["reason"]) for it in paths if it.get("reason")]
    way = (
        "refused" if plain == ["is refused"] else f"declined: {reasons[0]}" if reasons else "split"
    )
    return Outcome(
        way, "\n".join(difflib.unified_diff(plain, ours, "plain", "split", lineterm="", n=1))
    )


def judge(seed, root, more_flags=MORE_FLAGS, shrinks=True):
    """A difference comes with the smallest program that has one."""
    parts, flags = programs.program(seed), more_flags[seed % len(more_flags)]
    if NO_PRELUDE in flags and seed % 3:
        parts.append(programs.earlier_code(seed))
    outcome = compare(parts, flags, root)
    if not outcome.difference:
        return outcome
    if shrinks:
        parts = programs.shrink(parts, lambda it: compare(it, flags, root).difference)
        outcome = outcome._replace(difference=compare(parts, flags, root).difference)
    texts = "".join(f"// {name}\n{text}" for name, text in programs.files(parts).items() if shrinks)
    kinds = ", ".join(sorted({it.kind for it in parts}))
    return outcome._replace(
        difference=f"seed {seed} {flags}: {kinds}\n{texts}{outcome.difference[:2000]}"
    )


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--programs", type=int, default=100)
    parser.add_argument("--seed", type=int, default=1, help="the first program's seed")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--cuda", default="13.2", help="the version of the toolkit in CUDA_HOME")
    parser.add_argument("--no-shrink", action="store_true")
    parser.add_argument("--no-prelude", action="store_true", help="judge the header cut")
    options = parser.parse_args()
    seeds, ways = range(options.seed, options.seed + options.programs), Counter()
    flags = [it for it in MORE_FLAGS if options.cuda >= "12.8" or SHARED_STUBS not in it]
    flags = [[*it, NO_PRELUDE] if options.no_prelude else it for it in flags]
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        os.environ.update(set_up(root, cuda=options.cuda))
        sys.path.insert(0, str(root / "site"))
        work = functools.partial(judge, root=root, more_flags=flags, shrinks=not options.no_shrink)
        with ProcessPoolExecutor(options.jobs) as pool:
            for count, outcome in enumerate(pool.map(work, seeds), 1):
                ways.update([outcome.way] + ["different"] * bool(outcome.difference))
                if outcome.difference or count % 50 == 0 or count == len(seeds):
                    print(outcome.difference or f"{count} programs: {dict(ways)}", flush=True)
    return int("different" in ways)


if __name__ == "__main__":
    sys.exit(main())
