"""Lists Ferrule's public surface, a fact to a line, so that a release's list can be a subset of it.

`python tests/surface.py > FILE` writes the list of whichever Ferrule is installed.
"""

import importlib
import inspect
import os
import re
import tempfile
from pathlib import Path

import ferrule
from support import ask_ferrule, files_in, module_text, run_ferrule, write

# Names outside `__all__` that the manual promises.
MORE_NAMES = {
    "ferrule": "",
    "ferrule.torch": """
        check_compiler_abi_compatibility _get_build_directory _jit_compile _get_cuda_arch_flags
        _import_module_from_library CUDA_HOME CUDNN_HOME ROCM_HOME HIP_HOME MIOPEN_HOME
        IS_HIP_EXTENSION
    """,
    "ferrule.triton": "_build",
    "ferrule.wheels": "",
}
# The manual writes these as it writes variables.
OTHER_CAPITALS = """
    CI COMMON_NVCC_FLAGS CONNECT DIR GLIBC GLIBCXX HIP_HOME IS_HIP_EXTENSION PYBIND11_MODULE
    TORCH_EXTENSION_NAME TORCH_LIBRARY TORCH_LIBRARY_IMPL
"""


def parameters(name, function):
    for index, it in enumerate(inspect.signature(function).parameters.values()):
        if it.kind in (it.VAR_POSITIONAL, it.VAR_KEYWORD):
            yield f"{name}({'*' if it.kind == it.VAR_POSITIONAL else '**'})"
            continue
        yield f"{name}({it.name})"
        if it.kind != it.KEYWORD_ONLY:
            yield f"{name}({it.name}) is argument {index}"
        if it.default is not it.empty:
            yield f"{name}({it.name}={it.default!r})"


def members(name, cls):
    is_ours = [it for it in cls.__mro__ if it.__module__.startswith("ferrule")]
    for member in {it for owner in is_ours for it in vars(owner) if not it.startswith("_")}:
        yield f"{name}.{member}"
    if issubclass(cls, Exception):
        yield from (f"{name} is a {it.__name__}" for it in cls.__mro__[1:])
    else:
        yield from parameters(name, cls)


def python_names():
    for module_name, more in MORE_NAMES.items():
        module = importlib.import_module(module_name)
        for attribute in [*module.__all__, *more.split()]:
            name, value = f"{module_name}.{attribute}", getattr(module, attribute)
            yield name
            if (getattr(value, "__module__", None) or "").startswith("ferrule"):
                yield from (members if inspect.isclass(value) else parameters)(name, value)
    yield from (f"ferrule.Build().{it}" for it in vars(ferrule.Build(Path(), True)))


def commands(*words):
    name, text = " ".join(["ferrule", *words]), run_ferrule(*words, "--help").stdout
    yield name
    for short, long in re.findall(r"^ +(?:(-\w), )?(--[\w-]+)", text, re.MULTILINE):
        yield from (f"{name} {flag}" for flag in (short, long) if flag)
    listed = text.partition("Commands:\n")[2].partition("\n\n")[0]
    for word in set(re.findall(r"^  (\w+)", listed, re.MULTILINE)) - {"help"}:
        yield from commands(*words, word)


def fields(name, value):
    if isinstance(value, dict):
        for key, inner in value.items():
            yield f"{name}.{key}"
            yield from fields(f"{name}.{key}", inner)
    for item in value if isinstance(value, list) else ():
        yield from fields(f"{name}[]", item)


def json_fields():
    source = write(Path("tiny.c"), module_text(1))
    library = ferrule.build("tiny", source).path
    missing = write(Path("missing.c"), "int absent(void); int v(void) { return absent(); }")
    for words, arguments, status in [
        ("build", ["tiny", source], 0),
        ("explain", ["tiny"], 0),
        ("inspect", [library], 0),
        ("inspect", [ferrule.build("missing", missing).path], 1),
        *((f"cache {it}", [], 0) for it in ["list", "stats", "verify"]),
        *((f"cache {it}", ["bundle"], 0) for it in ["export", "import"]),
        *((f"cache {it}", [], 0) for it in ["prune", "clean"]),
    ]:
        answer = ask_ferrule(*words.split(), *arguments, status=status)
        yield from fields(f"ferrule {words} --json ", answer)
    # With no compiler, the doctor has no builds to try.
    nothing = dict.fromkeys(["CC", "CXX", "CUDA_HOME", "ROCM_HOME"], "/nowhere")
    yield from fields("ferrule doctor --json ", ask_ferrule("doctor", status=1, **nothing))


def variables():
    """Those that the manual names, and whose names the installed package holds."""
    package = Path(ferrule.__file__).parent
    code = b"".join(it.read_bytes() for it in files_in(package) if it.suffix in (".py", ".so"))
    manual = "".join(it.read_text() for it in Path(__file__).parents[1].glob("docs/*.md"))
    names = set(re.findall(r"`([A-Z][A-Z0-9_]+)(?:=\w+)?`", manual))
    return (f"${it}" for it in names - {*OTHER_CAPITALS.split()} if it.encode() in code)


def surface():
    return {*python_names(), *commands(), *json_fields(), *variables()}


if __name__ == "__main__":
    os.chdir(tempfile.mkdtemp())
    os.environ["FERRULE_CACHE_DIR"] = "cache"
    print("\n".join(sorted(surface())))
