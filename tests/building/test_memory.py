"""Jobs are limited by memory. Each process is shown a /proc/meminfo or a cgroup of the test's."""

import os
import signal
import sys

import pytest

import ferrule
from support import Project, script, wait_until, write


@pytest.fixture(autouse=True)
def many_jobs(monkeypatch):
    monkeypatch.setenv("MAX_JOBS", "8")


def machine_with(tmp_path, megabytes):
    figures = write(tmp_path / f"meminfo-{megabytes}", f"MemAvailable: {megabytes * 1024} kB\n")
    return f"mount --bind {figures} /proc/meminfo"


def cgroup_with(tmp_path, megabytes):
    top = tmp_path / "cgroup"
    for limit, usage in (
        ("memory.max", "memory.current"),
        (
            "memory/memory.limit_in_bytes",
            "memory/memory.usage_in_bytes",
        ),
    ):
        write(top / limit, f"{(megabytes + 100) << 20}\n")
        write(top / usage, f"{100 << 20}\n")
    return f"mount --bind {top} /sys/fs/cgroup"


def wait_until_short(process):
    line = next(line for line in process.stderr if "is waiting for" in line)
    assert line.endswith("MiB of memory\n")


# A C file that has never been compiled is taken to need 128 MiB.
@pytest.mark.parametrize("limited", [machine_with, cgroup_with])
@pytest.mark.parametrize("megabytes, jobs", [(10, 1), (300, 2)])
def test_only_as_many_start_as_fit(project, spy, tmp_path, limited, megabytes, jobs):
    project.add_sources(4)
    gate = spy.hold("before")
    builder = project.start("verbose=True", mounts=limited(tmp_path, megabytes))
    wait_until_short(builder)
    wait_until(lambda: len(spy.started()) == jobs)
    gate.unlink()
    assert builder.communicate()[0] == "1\n" and spy.most_at_once() == jobs


@pytest.mark.parametrize("number", [None, signal.SIGKILL, signal.SIGSTOP])
def test_processes_with_other_caches_share_the_memory(project, spy, tmp_path, monkeypatch, number):
    mounts, gate = machine_with(tmp_path, 200), spy.hold("before")
    first = project.start(mounts=mounts, start_new_session=True)
    spy.wait_until_held()
    monkeypatch.setenv("FERRULE_CACHE_DIR", str(tmp_path / "other cache"))
    second = Project(tmp_path / "other").start("verbose=True", mounts=mounts)
    wait_until_short(second)
    assert len(spy.started()) == 1
    if number:
        os.killpg(first.pid, number)
    gate.unlink()
    assert second.communicate(timeout=120)[0] == "1\n"
    if number == signal.SIGSTOP:
        os.killpg(first.pid, signal.SIGCONT)
    assert first.communicate(timeout=120)[0] == ("" if number == signal.SIGKILL else "1\n")


def test_each_steps_peak_is_remembered_across_edits(project, tmp_path, monkeypatch):
    hog = f"{sys.executable} -c 'import time; held = b\"x\" * (400 << 20); time.sleep(1.5)'"
    body = f'case "$*" in -MD*) {hog} "$@";; esac; exec cc "$@"'
    monkeypatch.setenv("CC", str(script(tmp_path / "cc", body)))
    project.add_sources(1)
    mounts = machine_with(tmp_path, 300)
    assert "is waiting" not in project.start("verbose=True", mounts=mounts).communicate()[1]
    project.source(2)
    write(project.sources[1], "int edited;")
    output, printed = project.start("verbose=True", mounts=mounts).communicate()
    wanted = int(printed.partition("is waiting for ")[2].split()[0])
    assert output == "2\n" and 400 < wanted < 550


@pytest.mark.parametrize("victim", ["driver", "cc1"])
def test_a_killed_compiler_runs_again_with_fewer_beside_it(project, tmp_path, monkeypatch, victim):
    running = tmp_path / "running"
    running.mkdir()
    body = f"""
        case "$*" in *" /dev/null -o "*|*-###*) exec "$REAL" "$@";; esac
        touch {running}/$$; sleep 0.3; count=$(ls {running} | wc -l); sleep 0.3; rm {running}/$$
        [ $count -gt 1 ] && echo >>{tmp_path}/kills && kill -9 $$
        exec "$REAL" "$@"
    """
    if victim == "driver":
        monkeypatch.setenv("REAL", "cc")
        monkeypatch.setenv("CC", str(script(tmp_path / "cc", body)))
    else:
        monkeypatch.setenv("REAL", os.popen("cc -print-prog-name=cc1").read().strip())
        probe = 'case "$*" in *" -v "*) exec "$REAL" "$@";; esac'
        project.options["cflags"] = f"-B{script(tmp_path / 'parts/cc1', probe + body).parent}"
    project.add_sources(3)
    project.expect(1)
    assert len((tmp_path / "kills").read_text()) >= 2


def test_one_that_is_killed_even_alone_is_an_error(project, tmp_path, monkeypatch):
    body = f'case "$*" in -MD*) echo >>{tmp_path}/kills; kill -9 $$;; esac; exec cc "$@"'
    monkeypatch.setenv("CC", str(script(tmp_path / "cc", body)))
    with pytest.raises(ferrule.BuildError, match="killed even with no other job beside it"):
        project.build()
    assert len((tmp_path / "kills").read_text()) == 2
