"""Fixed requests, whose keys and stored files are the same on every x86-64 Linux machine.

A key has the compiler's path, and a manifest has the digest of each file that was read. So these
requests run with an empty `/srv`, where real compilers stand behind scripts.

`python tests/golden.py FOLDER` writes the golden files with whichever Ferrule is installed.
"""

import ctypes
import json
import os
import shutil
import sys
import sysconfig
import tempfile
import time
from pathlib import Path

import ferrule
from ferrule import _host
from support import (
    REPOSITORY,
    module_text,
    need_package,
    need_program,
    run,
    run_python,
    script,
    wheel_toolkit,
    write,
)

ROOT = Path("/srv")
SECRET = "golden"
PLAIN_C = {
    "name": "golden",
    "sources": ["src/main.c", "src/other.c"],
    "include_dirs": ["include"],
    "cflags": ["-DFACTOR=2", "@flags.txt"],
    "ldflags": ["-nostdlib"],
}


def isolated(code):
    """Runs `code`, which has this module's names, in the fixed place. Gives what it printed."""
    start = f"import sys; sys.path.insert(0, {str(REPOSITORY / 'tests')!r})\nfrom golden import *\n"
    return run_python(f"{start}set_up()\n{code}", mounts=f"mount -t tmpfs tmpfs {ROOT}")


def set_up():
    compilers = {"cc": "tcc", "gcc": "gcc", "c++": "g++", "clang++": "clang++-19"}
    for name, real in {**compilers, "as": "as", "ld": "ld"}.items():
        need_program(real)
        script(ROOT / "bin" / name, f'PATH=/usr/bin:/bin exec /usr/bin/{real} "$@"')
    project = ROOT / "project"
    parts = [write(project / f"include/part{n}.h").name for n in range(50)]
    includes = "".join(f"#include <{part}>\n" for part in parts)
    # A folder's stamps are stored only if its files are large enough.
    write(project / "include/value.h", f"{includes}#define VALUE 20\n{' ' * 70_000}")
    body = "int other(void);\nint value(void) { return VALUE * FACTOR + other(); }\n"
    write(project / "src/main.c", f'#include "value.h"\n{body}')
    write(project / "src/other.c", "int other(void) { return MORE; }\n")
    write(project / "flags.txt", "-DMORE=2\n")
    os.chdir(project)
    os.environ.clear()
    os.environ.update(PATH=str(ROOT / "bin"), HOME=str(ROOT), FERRULE_CACHE_DIR=str(ROOT / "cache"))
    describe = _host.describe
    fixed = {"python_tag": "311", "include_dirs": [str(ROOT / "python")], "background_command": []}
    _host.describe = lambda deps: {**describe(deps), **fixed}


def command(*arguments):
    status = ferrule._native.main(["ferrule", *map(str, arguments)], _host.describe)
    assert status == 0, arguments


def show_plain_c():
    built = ferrule.build(**PLAIN_C)
    print(ctypes.CDLL(built.path).value(), "cached" if built.cached else "built")


def build_inline_cpp():
    request = {"name": "golden", "cpp_source": "int v;", "cflags": "-O1", "ldflags": "-lm"}
    (built,) = ferrule.build_many([request])
    assert isinstance(built, ferrule.Build), built


def build_triton():
    need_package("ferrule.triton").compile_so_from_src("int v;", "golden", libraries=["m"])


def build_torch():
    options = {"is_python_module": False, "no_implicit_headers": True}
    need_package("ferrule.torch").load_inline("golden", "int v;", **options)


def build_cuda():
    home = ROOT / "cuda"
    script(home / "bin/nvcc", 'PATH=/usr/bin:/bin exec /srv/wheel/bin/nvcc "$@"')
    (ROOT / "wheel").symlink_to(wheel_toolkit())
    for part in "include", "lib":
        (home / part).symlink_to(ROOT / "wheel" / part)
    os.environ["CUDA_HOME"] = str(home)
    source = write(Path("kernel.cu"), "__global__ void kernel() {}")
    ferrule.build("golden", source, cuda_archs="8.0+PTX", cuda_flags="-rdc=true")


def keys():
    """For each request, the keys that it is stored under, in the cache and after an import."""
    sysconfig.get_config_vars()["EXT_SUFFIX"] = ".cpython-311-x86_64-linux-gnu.so"
    requests = {
        "c": lambda: ferrule.build(**PLAIN_C),
        "inline c++": build_inline_cpp,
        "triton": build_triton,
        "torch": build_torch,
        "cuda": build_cuda,
    }
    found = {}
    for name, build in requests.items():
        os.environ["FERRULE_CACHE_DIR"] = str(cache := ROOT / "caches" / name)
        build()
        command("cache", "export", ROOT / "bundle")
        command("cache", "import", ROOT / "bundle")
        for bucket in "extensions-v1", "objects-v1", "imported-v1":
            entries = cache.glob(f"{bucket}/*/*")
            found[f"{name}, {bucket}"] = sorted(it.parent.name + it.name for it in entries)
    return found


def current_keys():
    return json.loads(isolated("print(json.dumps(keys()))").splitlines()[-1])


def make_wheel(source, commands, *arguments):
    setuptools, wheels = need_package("setuptools"), need_package("ferrule.wheels")
    file = write(Path("golden.c"), source)
    extension = wheels.Extension("golden", file, py_limited_api=True, extra_link_args=["-s"])
    setuptools.setup(
        name="golden",
        version="1.0",
        py_modules=[],
        ext_modules=[extension],
        cmdclass={"build_ext": wheels.BuildExtension, **commands},
        script_name="setup.py",
        script_args=["bdist_wheel", "--py-limited-api=cp39", *map(str, arguments)],
    )


def write_plain_c(folder):
    """A cache with damage and a failure in its past, its bundle, and its remote entries."""
    os.environ.update(FERRULE_REMOTE_CACHE=f"{folder}/remote", FERRULE_REMOTE_SECRET=SECRET)
    os.environ["FERRULE_REMOTE_WRITE"] = "1"
    os.makedirs(f"{folder}/remote")
    time.sleep(2.1)
    write(ferrule.build(**PLAIN_C).path, "damage")
    ferrule.build(**PLAIN_C)
    ferrule.build_many([{"name": "broken", "c_source": "#error broken"}])
    command("cache", "export", f"{folder}/bundle.ferrule")
    command("cache", "import", f"{folder}/bundle.ferrule")
    shutil.copytree(ROOT / "cache", f"{folder}/cache")


def write_signed(folder):
    """A signed bundle and signed remote entries. The private key is thrown away."""
    for arguments in (
        "genpkey -algorithm ed25519 -out key",
        f"pkey -in key -pubout -out {folder}/key",
    ):
        run("/usr/bin/openssl", *arguments.split())
    os.environ.update(FERRULE_REMOTE_CACHE=f"{folder}/signed", FERRULE_SIGNING_KEY="key")
    os.makedirs(f"{folder}/signed")
    os.environ["FERRULE_REMOTE_WRITE"] = "1"
    ferrule.build(**PLAIN_C)
    command("cache", "export", f"{folder}/signed.ferrule")


def write_editable_hook(folder):
    request = need_package("ferrule._support.arguments").request("golden")
    flags = {"python_flags": [], "common_flags": ["-Iinclude"], "device_link_flags": None}
    call = {"file_name": "golden.so", "is_in_place": True, "bundle": [], "all_sources": []}
    call.update(flags, names_its_libraries=False, has_limited_api=False)
    request.update(PLAIN_C, include_dirs=[], package_call=call)
    extensions = {"golden": ("golden.so", request)}
    need_package("ferrule._setuptools.editable").write_hook("site", "golden", extensions)
    shutil.copy("site/_ferrule_editable_golden.py", f"{folder}/editable_hook.txt")


def write_fast_paths(folder):
    """The buckets that only fast paths fill. Their large files are left out."""
    os.environ.update(CXX="clang++", CC="/usr/bin/gcc", PATH=f"{ROOT}/bin:/usr/bin")
    write(Path("light/pybind11/pybind11.h"), "int light();\n")
    command("warm", "--dep", "pybind11", "-I", "light")
    ferrule.build("golden", write(Path("k.cu"), "__global__ void k() {}"), cuda_archs="8.0")
    for bucket in "pch-v1", "steps-v1":
        shutil.copytree(ROOT / "cache" / bucket, f"{folder}/cache/{bucket}")


if __name__ == "__main__":
    folder = Path(sys.argv[1]).resolve()
    for part in "plain_c", "signed", "editable_hook", "fast_paths":
        isolated(f"write_{part}({str(folder)!r})")
    write(folder / "keys.json", json.dumps(current_keys(), indent=2) + "\n")
    os.chdir(tempfile.mkdtemp())
    make_wheel(module_text(7, "golden"), {}, "--dist-dir", folder / "wheels/builds")
    command("wheels", "index", folder / "wheels")
