"""The kernels in `kernels/`, and a stand-in CUDA runtime that records what their host code does.

Each file defines the function that it is named after. Its `// run:` line is Python that calls the
function, and sets `got` and `want`. Each `// launch:` line is a launch that the call must make: a
pattern for the kernel's symbol, the grid, the block, the shared memory, a `struct` code for the
start of each argument, and the arguments.
"""

import ctypes
import re
import struct
from ctypes import CFUNCTYPE, POINTER, c_char_p, c_size_t, c_uint, c_void_p
from pathlib import Path

from support import run, write

FOLDER = Path(__file__).parent / "kernels"
NAMES = sorted(path.stem for path in FOLDER.glob("*.cu"))


def with_bindings(names, folder):
    """One source with these kernels and their bindings, beside the headers that they include."""
    for header in FOLDER.glob("*.cuh"):
        write(folder / header.name, header.read_text())
    texts = "".join((FOLDER / f"{name}.cu").read_text() for name in names)
    bindings = " ".join(f'm.def("{name}", &{name});' for name in names)
    module = f"PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {{ {bindings} }}\n"
    return write(folder / "kernels.cu", texts + module)


def notes(name, label):
    return re.findall(rf"^// {label}: (.*)", (FOLDER / f"{name}.cu").read_text(), re.MULTILINE)


def prepare(name, module, device):
    """The variables that the kernel's notes use."""
    import torch

    return {
        name: getattr(module, name),
        "rand": lambda *shape: torch.rand(*shape, device=device),
        "at": torch.Tensor.data_ptr,
        "struct": struct,
    }


class Runtime:
    """Make it before torch is imported, so that it comes before the real runtime."""

    def __init__(self, folder):
        path = Path(folder, "stand_in_runtime.so").absolute()
        run("cc", "-shared", "-fPIC", FOLDER.with_name("stand_in_runtime.c"), "-o", path)
        self.names, self.calls, self.codes = {}, [], []
        library = ctypes.CDLL(str(path), ctypes.RTLD_GLOBAL)
        launch = CFUNCTYPE(None, c_void_p, POINTER(c_uint), c_size_t, POINTER(c_void_p))
        self.callbacks = {
            "on_register": CFUNCTYPE(None, c_void_p, c_char_p)(self.names.__setitem__),
            "on_launch": launch(self.launch),
            "on_copy": CFUNCTYPE(None, c_void_p, c_void_p, c_size_t)(self.copy),
        }
        for name, callback in self.callbacks.items():
            c_void_p.in_dll(library, name).value = ctypes.cast(callback, c_void_p).value

    def launch(self, kernel, shape, shared, arguments):
        codes = self.codes.pop(0)
        read = lambda code, at: struct.unpack(code, ctypes.string_at(at, struct.calcsize(code)))[0]  # noqa: E731
        values = tuple(read(code, arguments[index]) for index, code in enumerate(codes))
        grid, block = tuple(shape[:3]), tuple(shape[3:6])
        self.calls.append((self.names[kernel].decode(), grid, block, shared, codes, values))

    def copy(self, variable, data, size):
        self.calls.append(
            (f"copy to {self.names[variable].decode()}", ctypes.string_at(data, size))
        )

    def check(self, name, module):
        """Runs a kernel's host code on the processor's tensors, and compares its launches."""
        variables, launches = prepare(name, module, "cpu"), notes(name, "launch")
        self.calls, self.codes = [], re.findall(r'\d, "(\w+)"', "\n".join(launches))
        exec(notes(name, "run")[0], variables)
        assert variables["got"].shape == variables["want"].shape
        assert len(self.calls) == len(launches), self.calls
        for (symbol, *seen), launch in zip(self.calls, launches):
            pattern, *wanted = eval(launch, variables)
            assert re.search(pattern, symbol) and seen == wanted, (symbol, seen, wanted)
