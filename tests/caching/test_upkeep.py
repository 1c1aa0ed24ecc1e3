"""`ferrule cache`, and the size limit."""

import os
import signal
import subprocess
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import ferrule
from support import ask_ferrule, files_in, module_text, run_ferrule, start_python, write


def build(name, kilobytes=1):
    source = f'char {name}[{kilobytes * 1024}] = "{name}";'
    return ferrule.build(name, write(Path(f"{name}.c"), source))


def age(cache, days):
    """Makes all that is there now so much older."""
    for path in cache.rglob("*"):
        then = path.stat().st_mtime - days * 86400
        os.utime(path, (then, then))


def names():
    return [entry["name"] for entry in ask_ferrule("cache", "list")["extensions"]]


def size_on_disk(cache):
    return sum(path.stat().st_blocks * 512 for path in files_in(cache))


def test_an_absent_cache_is_empty_and_is_not_made(cache):
    assert names() == [] and ask_ferrule("cache", "stats")["size"] == 0
    assert ask_ferrule("cache", "verify") == {"checked": 0, "damaged": []}
    for command in "prune", "clean":
        assert ask_ferrule("cache", command) == {"removed": 0, "freed": 0, "size": 0}
    assert not cache.exists()


def test_list_and_stats(cache):
    first = build("first", 500)
    age(cache, 2)
    build("second")
    newest, oldest = ask_ferrule("cache", "list")["extensions"]
    assert (newest["name"], oldest["name"]) == ("second", "first")
    assert (oldest["path"], oldest["size"]) == (str(first.path), first.path.stat().st_size)
    assert oldest["last_used"][:10] == time.strftime("%F", time.gmtime(time.time() - 2 * 86400))
    assert "2 days ago" in run_ferrule("cache", "list").stdout.splitlines()[1]

    stats = ask_ferrule("cache", "stats")
    assert (stats["folder"], stats["extensions"], stats["objects"]) == (str(cache), 2, 2)
    assert stats["limit"] == 10 * 2**30 and stats["size"] == sum(stats["sizes"].values())
    assert stats["size"] == pytest.approx(size_on_disk(cache), rel=0.1)
    assert "Limit:      10.0 GiB" in run_ferrule("cache", "stats").stdout


def test_verify_finds_damage_in_every_kind_of_entry(project, cache):
    project.build()
    assert ask_ferrule("cache", "verify")["damaged"] == []
    without_digest = "CACHEDIR.TAG", "ledger", "counts"
    entries = [path for path in files_in(cache) if path.name not in without_digest]
    for path in entries:
        path.write_bytes(path.read_bytes() + b"!")
    assert sorted(ask_ferrule("cache", "verify", status=1)["damaged"]) == sorted(map(str, entries))
    assert "found no damage" in run_ferrule("cache", "verify").stdout
    project.expect(1)


def test_prune_takes_the_least_recently_used(cache):
    for name in "used", "unused", "recent":
        build(name, 1000)
        age(cache, 10)
    assert build("used", 1000).cached
    assert ask_ferrule("cache", "prune")["removed"] == 0
    assert ask_ferrule("cache", "prune", "--older-than", "15d")["freed"] > 3_000_000
    assert names() == ["used", "recent"]
    assert ask_ferrule("cache", "prune", "--max-size", "1.5MB")["size"] <= 1_500_000
    assert names() == ["used"] and build("used", 1000).cached


def test_the_limit_is_kept_by_builds(cache, monkeypatch):
    monkeypatch.setenv("FERRULE_CACHE_MAX_SIZE", "2MB")
    for number in range(12):
        build(f"n{number}", 200)
        assert size_on_disk(cache) <= 2_000_000
    assert names()[:2] == ["n11", "n10"] and "n0" not in names()
    monkeypatch.setenv("FERRULE_CACHE_MAX_SIZE", "1KB")
    assert [build("larger").cached, build("larger").cached, names()] == [False, True, ["larger"]]
    monkeypatch.setenv("FERRULE_CACHE_MAX_SIZE", "0")
    build("unlimited")
    assert len(names()) == 2 and ask_ferrule("cache", "stats")["limit"] is None


@pytest.mark.parametrize("size", ["10", "lots", "-1GB"])
def test_a_senseless_limit_is_refused(monkeypatch, size):
    assert run_ferrule("cache", "prune", f"--max-size={size}").returncode == 2
    monkeypatch.setenv("FERRULE_CACHE_MAX_SIZE", size)
    with pytest.raises(ValueError, match=f"FERRULE_CACHE_MAX_SIZE: `{size}` is not a size"):
        build("name")


def test_clean_removes_all_of_its_own_and_leaves_loaded_code_working(project, cache, spy):
    module = ferrule.load("tiny", project.sources, **project.options)
    with pytest.raises(ferrule.BuildError):
        project.build(ldflags="-lnowhere")
    project.header(2)
    spy.hold("after")
    killed = project.start(start_new_session=True)
    spy.wait_until_held()
    os.killpg(killed.pid, signal.SIGKILL)
    killed.communicate()
    assert ask_ferrule("cache", "clean")["size"] == 0
    assert list(cache.iterdir()) == [] and module.value() == 1


def test_clean_leaves_what_is_not_its_own(project, cache, tmp_path):
    project.build()
    outside = write(tmp_path / "outside" / ("0" * 62) / "file").parent
    shard = next(
        cache / f"files-v1/{n:02x}"
        for n in range(256)
        if not (cache / f"files-v1/{n:02x}").exists()
    )
    shard.symlink_to(outside.parent)
    places = ["notes.txt", "src/a.c", "files-v1/keep.so", "logs-v1/my.log", "scratch-v1/work/a"]
    foreign = [write(cache / place) for place in [*places, "files-v2/00/later"]]
    ask_ferrule("cache", "clean")
    assert files_in(cache) == sorted([*foreign, cache / "CACHEDIR.TAG"])
    assert (outside / "file").exists()


def test_clean_spares_what_a_running_build_needs(project, spy, monkeypatch):
    monkeypatch.setenv("MAX_JOBS", "1")
    project.add_sources(2)
    project.build()
    project.header(2)
    gate = spy.hold("after")
    with ThreadPoolExecutor() as pool:
        loading = pool.submit(project.value)
        spy.wait_until_held()
        assert ask_ferrule("cache", "clean")["removed"] > 0
        gate.unlink()
        assert loading.result() == 2
    assert len(spy.started()) == 4


def test_loads_beside_constant_trimming(cache):
    trim = """
        import time
        from ferrule import _native
        while True:
            for command in ["prune", "--max-size=0"], ["clean"]:
                _native.main(["ferrule", "cache", *command], None)
                time.sleep(0.02)
    """
    with start_python(trim, stdout=subprocess.DEVNULL) as trimmer, warnings.catch_warnings():
        # A step whose files come and go may rightly be left uncached.
        warnings.simplefilter("ignore")
        try:
            for value in range(60):
                text = module_text(value % 7)
                assert ferrule.load_inline("tiny", c_source=text).value() == value % 7
            assert trimmer.poll() is None
        finally:
            trimmer.kill()


def test_trimming_spares_the_reused_parts_of_the_newest_result(project, monkeypatch):
    project.add_sources(1)
    project.expect(1)
    monkeypatch.setenv("FERRULE_CACHE_MAX_SIZE", "1KB")
    write(project.sources[1], "int edited;")
    project.expect(1)
