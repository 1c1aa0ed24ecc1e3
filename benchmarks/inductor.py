"""Times `torch.compile` of a small model on the processor, as a Markdown table.

Each run is a new process with an empty Inductor cache. The time in compilers is the sum of the wall
times of all commands that name the C++ compiler, so commands that overlap each count in full.
"""

from __future__ import annotations

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from typing import Any


def compile_model() -> None:
    import torch

    run, spent = subprocess.run, []

    def run_timed(command: Any, **options: Any) -> Any:
        start = time.perf_counter()
        try:
            return run(command, **options)
        finally:
            if os.environ.get("CXX", "g++") in command:
                spent.append(time.perf_counter() - start)

    vars(subprocess)["run"] = run_timed
    torch.manual_seed(0)
    layer = torch.nn.TransformerEncoderLayer(64, 4, 128, 0.0, "gelu", batch_first=True)
    tokens, start = torch.randn(8, 16, 64), time.perf_counter()
    result = torch.compile(layer)(tokens)
    result.sum().backward()
    print(sum(spent), time.perf_counter() - start)
    torch.testing.assert_close(result, layer(tokens), atol=1e-4, rtol=1e-4)


def measure(launcher: list[str], cache: str) -> list[float]:
    with tempfile.TemporaryDirectory() as folder:
        # Inductor keeps its precompiled headers under TMPDIR, wherever its cache is.
        variables = {
            "TMPDIR": folder,
            "TORCHINDUCTOR_CACHE_DIR": folder,
            "FERRULE_CACHE_DIR": cache,
        }
        command = [*launcher, sys.executable, __file__, "--once"]
        printed = subprocess.check_output(command, env={**os.environ, **variables})
    return [float(it) for it in printed.split()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3, help="how often to run each case")
    parser.add_argument("--once", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.once:
        return compile_model()
    ours, rounds = [sys.executable, "-m", "ferrule", "run", "--"], []
    for _ in range(options.rounds):
        with tempfile.TemporaryDirectory() as cache:
            rounds.append([measure(launcher, cache) for launcher in ([], ours, ours)])
    print("| Case | In compilers | Whole first call |\n|---|---:|---:|")
    for title, times in zip(["torch", "Ferrule, empty cache", "Ferrule, warm"], zip(*rounds)):
        print(
            "|", " | ".join([title, *(f"{statistics.median(it):.3g} s" for it in zip(*times))]), "|"
        )


if __name__ == "__main__":
    main()
