"""After each step of a random history, Ferrule's result must be that of a clean build.

The clean build is one plain call of the compiler. `--steps` and `--seed` choose the history.
"""

import _ctypes
import ctypes
import os
import random
import shutil
import signal
import subprocess
import time
from collections import Counter
from pathlib import Path

import pytest

import ferrule
from support import files_in, need_program, start_python, write

FOLDERS = ["src", "src/sub", "first", "first/sub", "second", "second/sub", "system", "path"]
HEADERS = ["a.h", "b.h", "c.h"]
FAILED = "does not build"


class World:
    """A project whose `value()` sums up every header that it reads, in order."""

    def __init__(self, root, cache, monkeypatch, seed):
        self.root, self.cache, self.monkeypatch = root / "project", cache, monkeypatch
        self.random, self.copies = random.Random(seed), 0
        self.snapshots = []
        for name in HEADERS:
            self.write_header(self.root / "base" / name)
            self.write_header(self.root / "base/sub" / name)
        for name in "main", "other":
            self.write_source(name)
        self.write_archive("late")
        write(self.root / "flags.txt", "-DFILE_FLAG=0")
        self.change_flags()

    def choose(self, *choices):
        return self.random.choice(choices)

    def number(self):
        # Few values, so that old states come back, and all of one length, so that sizes agree.
        return self.random.randint(1, 4)

    def inclusion(self):
        name = self.choose("", "", "sub/") + self.choose(*HEADERS)
        return self.choose(
            f'#include "{name}"',
            f"#include <{name}>",
            f'#undef NAME\n#define NAME "{name}"\n#include NAME',
            f'#if __has_include("{name}.new")\nMIX(9)\n#endif',
            f"#if __has_include(<{name}.new>)\n#include <{name}.new>\n#endif",
            f"#if __has_include_next(<{name}>)\n#include_next <{name}>\n#endif",
            f"#if FLAG > 2\n#include <{name}>\n#endif",
        )

    def write_header(self, path):
        deeper = f"#if __INCLUDE_LEVEL__ < 3\n{self.inclusion()}\n#endif\n"
        path.unlink(missing_ok=True) if path.parent.is_dir() else None
        write(path, f"MIX({self.number()})\n{self.choose(deeper, '')}")

    def write_source(self, name):
        body = "\n".join(self.inclusion() for _ in range(2))
        start = "other() + archived + FLAG + 10 * FILE_FLAG" if name == "main" else self.number()
        text = f"""
            #define MIX(number) sum = sum * 31 + number;
            extern int archived;
            unsigned other(void);
            unsigned {"value" if name == "main" else name}(void) {{ unsigned sum = {start};
            {body}
            return sum; }}
        """
        write(self.root / f"src/{name}.c", text)

    def write_archive(self, folder):
        source = write(self.root / folder / "part.c", f"int archived = {self.number()};")
        subprocess.run(["cc", "-fPIC", "-c", "part.c"], cwd=source.parent, check=True)
        subprocess.run(["ar", "rcs", "libpart.a", "part.o"], cwd=source.parent, check=True)

    def somewhere(self):
        name = self.choose(*HEADERS) + self.choose("", "", ".new")
        return self.root / self.choose(*FOLDERS) / name

    def some_header(self):
        headers = [path for path in files_in(self.root) if ".h" in path.suffixes]
        # Those in `base` stay, so that most states build.
        return self.choose(*[path for path in headers if "base" not in path.parts] or [None])

    # The steps.

    def add_header(self):
        self.write_header(self.somewhere())

    def edit_keeping_size_and_time(self):
        path = self.choose(self.some_header(), None) or self.root / "base" / self.choose(*HEADERS)
        old, text = path.stat(), path.read_text()
        path.write_text(f"MIX({self.number()}{text[5:]}" if text.startswith("MIX") else text)
        os.utime(path, ns=(old.st_atime_ns, old.st_mtime_ns))

    def edit_source(self):
        self.write_source(self.choose("main", "other"))

    def remove_header(self):
        if path := self.some_header():
            path.unlink()

    def rename_header(self):
        if path := self.some_header():
            target = self.somewhere()
            target.parent.mkdir(parents=True, exist_ok=True)
            path.rename(target)

    def link_header(self):
        link = self.somewhere()
        link.parent.mkdir(parents=True, exist_ok=True)
        link.unlink(missing_ok=True)
        link.symlink_to(os.path.relpath(self.root / "base" / self.choose(*HEADERS), link.parent))

    def swap_folders(self):
        one, other = (
            self.root / name for name in self.random.sample(["first", "second", "system"], 2)
        )
        for old, new in (one, self.root / "held"), (other, one), (self.root / "held", other):
            if old.exists():
                old.rename(new)

    def relink_folder(self):
        (self.root / "current").unlink(missing_ok=True)
        (self.root / "current").symlink_to(self.choose("first", "second", "base/sub", "nowhere"))

    def remove_folder(self):
        shutil.rmtree(self.root / self.choose(*FOLDERS[1:], "early"), ignore_errors=True)

    def change_archive(self):
        self.write_archive(self.choose("early", "late"))

    def change_flags(self):
        folders = self.random.sample(["first", "second", "current"], self.random.randint(1, 3))
        self.cflags = [
            *(self.choose("-I", "-I", "-iquote", "-isystem") + folder for folder in folders),
            *["-isystem", "system", "-idirafter", "base", "-w", "@flags.txt"],
            f"-DFLAG={self.number()}",
            self.choose("-O0", "-O1", "-g"),
        ]

    def change_response_file(self):
        write(self.root / "flags.txt", f"-DFILE_FLAG={self.number()}")

    def change_environment(self):
        self.monkeypatch.setenv("CPATH", self.choose("path", "first", "nowhere"))
        self.monkeypatch.setenv("CC", self.choose("cc", "gcc", need_program("clang-19", "clang")))

    def move_project(self):
        self.snapshots.append(self.root)
        self.root = self.root.with_name(f"project {len(self.snapshots)}")
        shutil.copytree(self.choose(*self.snapshots[-3:]), self.root, symlinks=True)

    def damage(self):
        files = files_in(self.cache)
        recent = sorted(files, key=lambda path: path.stat().st_mtime)[-12:]
        for path in {self.choose(*recent) for _ in range(3) if recent}:
            data = bytearray(path.read_bytes() or b"!")
            place = self.random.randrange(len(data))
            data[place] ^= 1 << self.random.randrange(8)
            path.unlink()
            if (damaged := self.choose(data, data[:place], None)) is not None:
                path.write_bytes(damaged)

    def trim(self):
        self.monkeypatch.setenv("FERRULE_CACHE_MAX_SIZE", self.choose("300KB", "5MB", "0"))

    def kill_a_build(self):
        self.edit_source()
        code = f"import ferrule; print(flush=True); ferrule.build(**{self.request()})"
        with start_python(code, cwd=self.root, start_new_session=True) as builder:
            builder.stdout.readline()
            time.sleep(self.random.uniform(0, 0.12))
            # Without its group, the compilers run on.
            self.choose(os.kill, os.killpg)(builder.pid, signal.SIGKILL)

    def edit_during_a_build(self):
        self.edit_source()
        code = f"import ferrule; print(flush=True); ferrule.build(**{self.request()})"
        with start_python(code, cwd=self.root) as builder:
            builder.stdout.readline()
            time.sleep(self.random.uniform(0, 0.08))
            self.choose(
                self.edit_keeping_size_and_time,
                self.add_header,
                self.remove_header,
                self.swap_folders,
            )()
            builder.communicate()

    STEPS = (
        *[add_header, edit_keeping_size_and_time] * 3,
        *[remove_header, rename_header, damage] * 2,
        *[edit_source, link_header, swap_folders, relink_folder, remove_folder, change_archive],
        *[change_flags, change_response_file, change_environment, move_project, trim],
        *[kill_a_build, edit_during_a_build],
    )

    # The two results.

    def request(self):
        sources, ldflags = ["src/main.c", "src/other.c"], ["-Learly", "-Llate", "-lpart"]
        return {"name": "random", "sources": sources, "cflags": self.cflags, "ldflags": ldflags}

    def call(self, library):
        """A copy is loaded, since the original may be damaged later."""
        self.copies += 1
        copy = Path(shutil.copy(library, self.root.with_name(f"copy-{self.copies}.so")))
        handle = ctypes.CDLL(copy)
        value = handle.value()
        _ctypes.dlclose(handle._handle)
        copy.unlink()
        return value

    def clean_result(self):
        request, library = self.request(), self.root.with_name("clean.so")
        words = [*request["cflags"], *request["sources"], *request["ldflags"], "-o", library]
        command = [os.environ.get("CC", "cc"), "-shared", "-fPIC", *words]
        done = subprocess.run(command, cwd=self.root, capture_output=True, check=False)
        return FAILED if done.returncode else self.call(library)

    def ferrules_result(self):
        self.monkeypatch.chdir(self.root)
        try:
            built = ferrule.build(**self.request())
        except ferrule.BuildError:
            return FAILED, FAILED
        assert ferrule.build(**self.request()).cached
        return self.call(built.path), "hit" if built.cached else "miss"


@pytest.mark.parametrize("no_fast_paths", ["", "1"], ids=["fast", "plain"])
def test_every_result_is_that_of_a_clean_build(
    no_fast_paths, tmp_path, cache, monkeypatch, pytestconfig
):
    monkeypatch.setenv("FERRULE_NO_FAST_PATHS", no_fast_paths)
    steps, seed = pytestconfig.getoption("steps"), pytestconfig.getoption("seed")
    world, taken, tally, values = World(tmp_path, cache, monkeypatch, seed), [], Counter(), set()
    for number in range(steps):
        step = world.choose(*World.STEPS)
        step(world)
        taken.append(step.__name__)
        value, kind = world.ferrules_result()
        assert value == world.clean_result(), f"seed {seed}, step {number}, after {taken[-5:]}"
        tally[kind] += 1
        values.add(value)
    print(f"{dict(tally)}, {len(values)} different values, steps: {dict(Counter(taken))}")
    assert min(tally["hit"], tally["miss"], len(values)) > steps / 10
