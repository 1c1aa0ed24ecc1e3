"""A prebuilt wheel is taken only for the sources that it was built from."""

import os
import shutil
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest

from support import module_text, need_package, run, write

SETUP = """import glob, sys
from setuptools import setup
sys.modules["torch"] = None
from ferrule import wheels
setup(name="demo", version="1.0", packages=["demo"], package_data={"demo": ["*.txt"]},
      ext_modules=[wheels.Extension("demo.tiny", sorted(glob.glob("csrc/*.c")),
                                    include_dirs=["../outside"])],
      cmdclass={"bdist_wheel": wheels.prebuilt_or_build("../release")})
"""
FILES = {
    "setup.py": SETUP,
    "MANIFEST.in": "graft csrc\n",
    "csrc/tiny.c": module_text(),
    "csrc/value.h": "#define VALUE 1\n",
    "demo/__init__.py": "STATE = 1\n",
    "csrc/extra.c": "",
    "demo/extra.py": "",
    "demo/inner/version.py": "1\n",
    "private.py": "",
    "../outside/far.h": "",
    "demo/table.txt": "1\n",
    "tests/test_it.py": "",
}


def set_up(folder, command, **variables):
    environment = {**os.environ, **variables}
    return run(sys.executable, "setup.py", *command.split(), cwd=folder, env=environment)


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    need_package("setuptools")
    root = tmp_path_factory.mktemp("released")
    for name, text in FILES.items():
        write(root / "project" / name, text)
    variables = {"FERRULE_FORCE_BUILD": "1", "FERRULE_CACHE_DIR": str(root / "cache")}
    set_up(root / "project", "bdist_wheel -d ../release sdist -d ../sdist", **variables)
    shutil.rmtree(root / "project/build")
    return root


@pytest.fixture(autouse=True)
def copies(released):
    for name in "project", "release", "outside":
        shutil.copytree(released / name, name)
    with tarfile.open(released / "sdist/demo-1.0.tar.gz") as archive:
        archive.extractall(filter="data")


def verdict(folder, **variables):
    """What Ferrule says of the released wheel. A failed build shows that too."""
    command, environment = [sys.executable, "setup.py", "bdist_wheel"], {**os.environ, **variables}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, check=False)
    assert b".whl: " in done.stdout, done.stderr
    return done.stdout.decode().split(".whl: ")[1].splitlines()[0]


def test_the_same_sources_get_the_wheel():
    write(Path("project/tests/test_it.py"), "edited")
    write(Path("project/csrc/value.h"), "#define VALUE 1\r\n")
    write(Path("project/demo/_version.py"), "generated")
    assert verdict("project") == verdict("demo-1.0") == "it fits"


@pytest.mark.parametrize("folder", ["project", "demo-1.0"])
@pytest.mark.parametrize("name", ["csrc/value.h", "demo/__init__.py", "demo/table.txt", "setup.py"])
def test_an_edit_gets_a_build(folder, name):
    edited = FILES[name].replace("1\n", "2\n") + "\n"
    write(Path(folder, name), edited)
    assert verdict(folder) == f"it was built from another `{name}`"
    (wheel,) = Path(folder, "dist").iterdir()
    assert not name.startswith("demo") or zipfile.ZipFile(wheel).read(name).decode() == edited


def test_so_does_a_new_or_a_deleted_file():
    for name in "csrc/more.c", "demo/more.py", "demo/more.txt":
        added = write(Path("project", name))
        assert verdict("project") == f"it was built without `{name}`"
        added.unlink()
    for name in "demo/extra.py", "csrc/extra.c":
        os.remove(f"project/{name}")
        assert verdict("project") == f"it has `{name}`, which is gone here"


@pytest.mark.parametrize("name", ["../outside/far.h", "demo/inner/version.py"])
def test_files_that_are_easily_missed(name):
    write(Path("project", name), "\n")
    assert verdict("project") == f"it was built from another `{name}`"


def test_the_record_names_no_file_that_is_not_shipped():
    (wheel,) = Path("release").iterdir()
    record = zipfile.ZipFile(wheel).read("demo-1.0.dist-info/ferrule-sources.json")
    assert b"csrc/tiny.c" in record and b"private" not in record


def test_a_wheel_with_no_record_serves_only_an_unedited_sdist():
    (wheel,) = Path("release").iterdir()
    with zipfile.ZipFile(wheel) as archive:
        members = {it: archive.read(it) for it in archive.namelist() if "ferrule-" not in it}
    with zipfile.ZipFile(wheel, "w") as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    assert verdict("demo-1.0") == verdict("project", FERRULE_PREBUILT_ONLY="1") == "it fits"
    write(Path("demo-1.0/csrc/value.h"), "#define VALUE 2")
    for folder in "project", "demo-1.0":
        assert verdict(folder).startswith("it does not say what it was built from")
    write(Path("project/demo/__init__.py"))
    assert "another `demo/__init__.py`" in verdict("project", FERRULE_PREBUILT_ONLY="1")
