"""Ferrule's commands are the installed torch's, apart from flags that serve each one's cache."""

import contextlib
import os
import re
import shlex
import subprocess
import sys

import pytest

from support import commands_in, module_text, need_package, wheel_toolkit, write

original = need_package("torch.utils.cpp_extension")
drop_in = need_package("ferrule.torch")

BOOKKEEPING = re.compile(
    r"""
    (-Xcompiler\0)? (-fno-gnu-unique | -fno-canonical-system-headers | -ffile-prefix-map=[^\0]*) \0
    | -MM?D\0 | -M[FT]\0[^\0]*\0 | -include\0/dev/null\0 | -Xlinker\0--dependency-file=[^\0]*\0
    """,
    re.VERBOSE,
)


def comparable(command):
    """Without bookkeeping, and with only the names of the files that each side makes."""
    words = BOOKKEEPING.sub("", "\0".join(command) + "\0").split("\0")[:-1]
    for index, word in enumerate(words):
        is_program = index == 0 or words[index - 1] == "-ccbin"
        if is_program or words[index - 1] == "-o" or word.endswith(".o"):
            words[index] = os.path.basename(word).replace(".cuda.o", ".o")
    # NVIDIA's wheels have no `libcudart.so`, which is why torch's own link fails.
    return [word.replace("-l:libcudart.so.13", "-lcudart") for word in words]


def torchs_commands(folder, monkeypatch, **arguments):
    class Written(Exception):
        pass

    def stop(*_, **__):
        raise Written

    with monkeypatch.context() as patch, contextlib.suppress(Written):
        patch.setenv("PATH", f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}")
        patch.setenv("TORCH_NO_COMPILER_WRAPPER", "1")
        patch.setattr(original, "CUDA_HOME", str(wheel_toolkit()))
        patch.setattr(original, "_run_ninja_build", stop)
        folder.mkdir()
        original.load(build_directory=str(folder), **arguments)
    ninja = os.path.join(os.path.dirname(sys.executable), "ninja")
    listed = subprocess.check_output([ninja, "-t", "commands"], cwd=folder, text=True)
    return [shlex.split(line) for line in listed.splitlines()]


EXTRAS = {
    "extra_cflags": ["-O1 -Wall", "-std=c++17"],
    "extra_ldflags": ["-lm"],
    "extra_include_paths": ["some folder"],
}
CASES = {
    "cpp": (["main.cpp"], {}, {}),
    "cpp_extras": (["main.cpp"], EXTRAS, {}),
    "cpp_with_cuda": (["main.cpp"], {"with_cuda": True}, {}),
    "standalone": (["program.cpp"], {"is_standalone": True, "is_python_module": False}, {}),
    "cuda": (["main.cpp", "kernel.cu"], {}, {}),
    "cuda_extras": (
        ["main.cpp", "kernel.cu"],
        {**EXTRAS, "extra_cuda_cflags": ["-O3", "-std=c++17", "-arch=sm_86"]},
        {"CC": "gcc"},
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_commands_agree(name, tmp_path, monkeypatch, capsys):
    files, options, variables = CASES[name]
    monkeypatch.setenv("FERRULE_NO_FAST_PATHS", "1")
    for variable, value in {"TORCH_CUDA_ARCH_LIST": "8.0;9.0+PTX", **variables}.items():
        monkeypatch.setenv(variable, value)
    write(tmp_path / "main.cpp", module_text(1, name))
    write(tmp_path / "program.cpp", "int main() {}")
    write(tmp_path / "kernel.cu", "__global__ void kernel() {}")
    arguments = {"name": name, "sources": [str(tmp_path / file) for file in files], **options}

    drop_in.load(**arguments, verbose=True)
    ours = commands_in(capsys.readouterr().out)
    # torch appends to the caller's list.
    arguments["extra_ldflags"] = list(options.get("extra_ldflags", []))
    theirs = torchs_commands(tmp_path / "build", monkeypatch, **arguments)
    assert len(ours) == len(files) + 1
    assert sorted(map(comparable, ours)) == sorted(map(comparable, theirs))


def test_edits_to_the_common_nvcc_flags_are_obeyed(monkeypatch):
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", "9.0")
    monkeypatch.setattr(original, "COMMON_NVCC_FLAGS", ["-DVALUE=3"])
    text = module_text("#ifdef __CUDA_NO_HALF_OPERATORS__\n#error still set\n#endif")
    assert drop_in.load_inline("tiny", [], text, no_implicit_headers=True).value() == 3
