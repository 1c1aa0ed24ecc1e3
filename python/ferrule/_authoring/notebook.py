"""The cell magic `%%ferrule`."""

from __future__ import annotations

import argparse
import importlib
import shlex
from typing import Any, NoReturn

from ferrule import _api, _native
from ferrule._errors import Error


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        usage_error = importlib.import_module("IPython.core.error").UsageError
        raise usage_error(f"{message}\n{self.format_usage()}")


def _parser() -> _Parser:
    parser = _Parser(
        "%%ferrule",
        description="Build the cell as C++ or CUDA, and put its functions in the namespace.",
        add_help=False,
    )
    parser.add_argument("--cuda", action="store_true", help="the default if the cell has a kernel")
    parser.add_argument("-d", "--dep", action="append", dest="deps", default=[])
    parser.add_argument("-I", "--include-dir", action="append", dest="include_dirs", default=[])
    for flags in "--cflags", "--cuda-flags", "--ldflags":
        parser.add_argument(flags, default="", help=f'as in {flags}="-O3"')
    parser.add_argument("--cuda-archs")
    parser.add_argument("--timeout", type=float)
    parser.add_argument("--force", action="store_true")
    parser.add_argument("-v", "--verbose", action="store_true")
    return parser


def register(shell: Any) -> None:
    def ferrule(line: str, cell: str) -> None:
        options = vars(_parser().parse_args(shlex.split(line)))
        asks_for_cuda, verbose = options.pop("cuda"), options.pop("verbose")
        # The empty line stands for the magic's own, so that line numbers are those of the cell.
        text = f"\n{cell}"
        name, is_cuda, library, functions = _native.read_cell(text.encode())
        if not {"torch", "pybind11", "nanobind"}.intersection(options["deps"]):
            options["deps"] = [library, *options["deps"]]
        options["cuda_source" if is_cuda or asks_for_cuda else "cpp_source"] = text
        request = _api._inline_request(name, functions=functions, **options)
        assert request["inline"]
        request["inline"]["is_cell"] = True
        try:
            module = _api._load(request, verbose)
        except Error as error:
            # IPython shows these lines, in place of a traceback through itself and Ferrule.
            lines = [f"{type(error).__name__}: {error}"]
            vars(error)["_render_traceback_"] = lambda: lines
            raise
        shell.push(
            {
                key: getattr(module, key)
                for key in functions or dir(module)
                if not key.startswith("__")
            }
        )
        if functions == []:
            print("The cell has no function that Python can call.")
        for row in _native.kernels(str(module.__file__))[1] if "cuda_source" in options else ():
            print(row)

    ferrule.__doc__ = _parser().format_help()
    shell.register_magic_function(ferrule, "cell")
