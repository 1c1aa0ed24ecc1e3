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
from stand_in import make_library, padding, wait_for_makers
from support import run, run_ferrule, wheel_toolkit, write

HERE = Path(__file__).parent
FLAGS = ["--extended-lambda", "--no-compress", "-w"]
# nvcc before 12.8 lacks this flag, and always has its behaviour.
SHARED_STUBS = "-static-global-template-stub=false"
# No prelude can stand before a forced header, so the source gets the header cut.
NO_PRELUDE = "--pre-include=cstddef"
MORE_FLAGS = [[], [], [SHARED_STUBS], ["--use_fast_math"]]
# Each needs another prelude, so only the header cut gets these.
LEVELS = [[], ["-O3"], ["-O1", "-g"]]
# A source has a cut header by this build, even if it first needs a fuller support object.
MOST_BUILDS = 4
# A library's constant is left out of a source that does not reach it. CUDA's own are empty tags.
UNUSED = re.compile(r"registers (.*3c105tableE |\d _ZN<id>(4cuda|6thrust).*E 1$)")


class Outcome(NamedTuple):
    # "split", "cut header", "refused", or "declined: " and the reason
    way: str
    difference: str = ""


def set_up(folder, cuda="13.2", is_large=False):
    """Makes the stand-in for torch and its prelude. Gives the variables that select them.

    One that `is_large` gets no prelude, and has enough text for a cut header.
    """
    header = (HERE / "library.h").read_text() + padding(is_large * (7 << 20))
    site = make_library(folder / "site", header, cuda)
    write(site / "torch/include/ATen/core/ivalue.h", (HERE / "rare.h").read_text())
    paths = os.pathsep.join(filter(None, [str(site), os.environ.get("PYTHONPATH")]))
    variables = {
        "PYTHONPATH": paths,
        "FERRULE_CACHE_DIR": str(folder / "cache"),
        "TORCH_CUDA_ARCH_LIST": "9.0+PTX",
    }
    runtime = f"-Wl,--disable-new-dtags,-rpath,{os.environ.get('CUDA_HOME', wheel_toolkit())}/lib"
    run("cc", "-rdynamic", HERE / "runner.c", "-o", folder / "runner", "-ldl", runtime)
    if is_large:
        return variables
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


def write_program(parts, folder):
    """Gives its sources."""
    paths = [write(Path(folder, name), text) for name, text in programs.files(parts).items()]
    return [it for it in paths if it.suffix == ".cu"]


def outcome_of(plain, ours, report, fast_path):
    paths = [it["fast_paths"] for it in report["sources"]]
    reasons = [it[fast_path]["reason"] for it in paths if it.get(fast_path, {}).get("reason")]
    if plain == ["is refused"]:
        way = "refused"
    elif reasons:
        way = "declined: " + re.sub(r"\S*/", "", reasons[0])
    elif any(it.get("cut_header", {}).get("status") == "applied" for it in paths):
        way = "cut header"
    else:
        way = "split"
    return Outcome(
        way, "\n".join(difflib.unified_diff(plain, ours, "plain", "split", lineterm="", n=1))
    )


def compare(parts, flags, root):
    with tempfile.TemporaryDirectory(dir=root) as scratch:
        arguments = scratch, write_program(parts, scratch), flags, root / "runner"
        ours = behaviour(*arguments)
        plain, _ = behaviour(*arguments, FERRULE_NO_FAST_PATHS="1")
    return outcome_of(plain, *ours, "header_cut" if NO_PRELUDE in flags else "cuda_split")


def compare_edits(parts, flags, root):
    """Compares each build of an edit loop in a new cache, up to one that has a cut header."""
    with (
        tempfile.TemporaryDirectory(dir=root) as scratch,
        mock.patch.dict(os.environ, FERRULE_CACHE_DIR=f"{scratch}/cache"),
    ):
        # A first build makes the support object, so that a program with a mistake has one too.
        first = f"{programs.LIBRARY_HEADER}\n__global__ void first() {{}}\n"
        behaviour(scratch, [write(Path(scratch, "source0.cu"), first)], flags, root / "runner")
        wait_for_makers()
        sources = write_program(parts, scratch)
        arguments = scratch, sources, flags, root / "runner"
        plain, _ = behaviour(*arguments, FERRULE_NO_FAST_PATHS="1")
        for edit in range(2 if plain == ["is refused"] else MOST_BUILDS):
            for source in sources:
                write(source, f"{source.read_text()}struct Edit{edit};\n")
            outcome = outcome_of(plain, *behaviour(*arguments), "header_cut")
            wait_for_makers()
            if outcome.difference or outcome.way == "cut header":
                break
    return outcome


def judge(seed, root, more_flags=MORE_FLAGS, shrinks=True, edits=False, has_cub=False):
    """A difference comes with the smallest program that has one."""
    parts, flags = programs.program(seed, has_cub), more_flags[seed % len(more_flags)]
    # Earlier code rules out a cut header, so fewer of the edited programs have it.
    if (NO_PRELUDE in flags and seed % 5 > 1) or (edits and seed % 5 == 0):
        parts.append(programs.earlier_code(seed))
    comparison = compare_edits if edits else compare
    outcome = comparison(parts, flags, root)
    if not outcome.difference:
        return outcome
    if shrinks:
        parts = programs.shrink(parts, lambda it: comparison(it, flags, root).difference)
        outcome = outcome._replace(difference=comparison(parts, flags, root).difference)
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
    parser.add_argument("--cub", action="store_true", help="use CUB in each program")
    modes = parser.add_mutually_exclusive_group()
    modes.add_argument("--no-prelude", action="store_true", help="judge the header cut")
    modes.add_argument("--edits", action="store_true", help="judge what later header cuts reuse")
    options = parser.parse_args()
    seeds, ways = range(options.seed, options.seed + options.programs), Counter()
    flags = [it for it in MORE_FLAGS if options.cuda >= "12.8" or SHARED_STUBS not in it]
    if options.no_prelude or options.edits:
        flags = [it + level + [NO_PRELUDE] * options.no_prelude for level in LEVELS for it in flags]
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        os.environ.update(set_up(root, options.cuda, is_large=options.edits))
        sys.path.insert(0, str(root / "site"))
        work = functools.partial(
            judge,
            root=root,
            more_flags=flags,
            shrinks=not options.no_shrink,
            edits=options.edits,
            has_cub=options.cub,
        )
        with ProcessPoolExecutor(options.jobs) as pool:
            for count, outcome in enumerate(pool.map(work, seeds), 1):
                ways.update([outcome.way] + ["different"] * bool(outcome.difference))
                if outcome.difference or count % 50 == 0 or count == len(seeds):
                    print(outcome.difference or f"{count} programs: {dict(ways)}", flush=True)
    return int("different" in ways)


if __name__ == "__main__":
    sys.exit(main())
