"""Damage is set aside and built again, in the process that meets it."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

import ferrule
from support import ask_ferrule, files_in, module_text, wait_until, write


def remove(path):
    shutil.rmtree(path) if path.is_dir() else path.unlink()


def flip(data):
    middle = len(data) // 2
    return data[:middle] + bytes([data[middle] ^ 1]) + data[middle + 1 :]


# Each puts something in the place of a file that held `data`.
DAMAGE = {
    "cut": lambda path, data: path.write_bytes(data[: len(data) // 2]),
    "empty": lambda path, data: path.touch(),
    "flipped": lambda path, data: path.write_bytes(flip(data)),
    "missing": lambda path, data: None,
    "folder": lambda path, data: write(path / "inside"),
    "pipe": lambda path, data: os.mkfifo(path),
    "device": lambda path, data: path.symlink_to("/dev/zero"),
    "link-loop": lambda path, data: path.symlink_to(path),
}


def spoil(path, how):
    data = path.read_bytes() if path.is_file() else b"in the way"
    remove(path)
    DAMAGE[how](path, data)


def load_inline(project):
    return ferrule.load_inline("tiny", c_source=module_text(), **project.options).value()


@pytest.mark.parametrize("how", DAMAGE)
def test_every_file_of_the_store(project, cache, how):
    assert load_inline(project) == 1
    library = project.build().path
    whole = library.read_bytes()
    for is_all in False, True:
        for path in files_in(cache) if is_all else [library]:
            spoil(path, how)
        assert not project.build().cached
        assert library.read_bytes() == whole
        project.expect(1)
        assert load_inline(project) == 1


@pytest.mark.parametrize("how", ["cut", "link-loop"])
@pytest.mark.parametrize("pattern", ["*-v1", "*-v1/*", "*-v1/*/*"])
def test_every_folder_of_the_store(project, cache, pattern, how):
    project.expect(1)
    for folder in [path for path in cache.glob(pattern) if path.is_dir()]:
        spoil(folder, how)
    assert not project.build().cached
    project.expect(1)


def test_damage_is_kept_aside_and_explained(project, cache):
    library = project.build().path
    spoil(library, "cut")
    damaged = library.read_bytes()
    project.expect(1)
    assert [path.read_bytes() for path in files_in(cache / "damaged-v1")] == [damaged]
    assert ask_ferrule("explain", "tiny")["reason"] == f"`{library}` in the cache was damaged"


@pytest.mark.parametrize("point", ["before", "after"])
def test_a_cache_that_is_deleted_in_the_middle_of_a_build(project, cache, spy, point):
    gate = spy.hold(point)
    with ThreadPoolExecutor() as pool:
        loading = pool.submit(load_inline, project)
        spy.wait_until_held()
        # The build's probe of the linker may be adding and removing files meanwhile.
        wait_until(lambda: shutil.rmtree(cache, ignore_errors=True) or not cache.exists())
        gate.unlink()
        assert loading.result() == 1


class TestALibraryThatDoesNotLoad:
    @pytest.fixture
    def hidden_flags(self, project, spy, tmp_path):
        """The compiler reads these behind Ferrule's back."""
        project.source("long absent(void);")
        flags = write(tmp_path / "flags", "-DVALUE=absent()")
        # Only the compile gets them, so asking the wrapper for its command does not show them.
        asked, _, rest = spy.path.read_text().rpartition('cc "$@"')
        spy.path.write_text(f'{asked}cc $(cat {flags}) "$@"{rest}')
        return flags

    def test_is_built_again_once(self, project, spy, hidden_flags):
        project.build()
        write(hidden_flags, "-DVALUE=2")
        with pytest.warns(UserWarning, match="again, because the cached library did not load"):
            assert project.value() == 2
        project.expect(2)
        assert len(spy.started()) == 2

    def test_is_not_built_a_third_time(self, project, spy, hidden_flags):
        project.build()
        with pytest.warns(UserWarning, match="did not load"), pytest.raises(ferrule.LoadError):
            project.value()
        assert "undefined symbol: absent" in project.start().communicate()[1]
        assert len(spy.started()) == 2

    def test_is_not_built_again_if_it_was_just_built(self, project, spy, hidden_flags):
        for _ in range(2):
            with pytest.raises(ferrule.LoadError, match="undefined symbol"):
                project.value()
        assert len(spy.started()) == 1

    def test_is_fetched_again_if_it_vanished_after_its_check(self, project, monkeypatch):
        real, removed = ferrule._loader._import, []

        def trim_and_import(name, path):
            if not removed:
                removed.append(os.unlink(path))
            return real(name, path)

        monkeypatch.setattr(ferrule._loader, "_import", trim_and_import)
        assert project.value() == 1 and removed
