"""Jobs, Ctrl-C and progress."""

import os
import pty
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import commands_in, is_running, script, start_python, wait_until, write


@pytest.mark.parametrize("jobs", [1, 3])
def test_max_jobs_sets_how_many_compile_at_once(project, spy, monkeypatch, jobs):
    monkeypatch.setenv("MAX_JOBS", str(jobs))
    project.add_sources(5)
    gate = spy.hold("before")
    with ThreadPoolExecutor() as pool:
        building = pool.submit(project.value)
        try:
            wait_until(lambda: len(spy.started()) >= jobs)
        finally:
            gate.unlink()
        assert building.result() == 1
    assert spy.most_at_once() == jobs


def test_a_senseless_max_jobs_is_named(project, monkeypatch):
    monkeypatch.setenv("MAX_JOBS", "many")
    with pytest.warns(UserWarning, match='MAX_JOBS is "many"'):
        assert project.value() == 1


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_an_interrupted_build_resumes_from_its_finished_objects(
    project, tmp_path, monkeypatch, capsys, number
):
    project.add_sources(3)
    stall = write(tmp_path / "stall")
    body = f'case "$*" in *2.c*) [ -e {stall} ] && rm {stall} && sleep 600;; esac; exec cc "$@"'
    monkeypatch.setenv("CC", str(script(tmp_path / "cc", body)))
    monkeypatch.setenv("MAX_JOBS", "1")
    builder = project.start(start_new_session=True)
    wait_until(lambda: not stall.exists())
    os.killpg(builder.pid, number)
    builder.communicate()
    assert project.value(verbose=True) == 1
    printed = capsys.readouterr().err
    compile_command, _ = commands_in(printed)
    assert str(project.sources[-1]) in compile_command
    assert "the build before it did not finish" in printed


@pytest.mark.parametrize("send", [os.kill, os.killpg], ids=["to-python", "to-the-job"])
def test_ctrl_c_stops_the_build_and_all_that_it_started(
    project, cache, tmp_path, monkeypatch, send
):
    pids = tmp_path / "pids"
    # A shell's background job ignores SIGINT, so only a kill of the whole tree ends it.
    stall = f"sleep 600 & echo $$ $! >{pids}.new; mv {pids}.new {pids}; wait"
    stalling = script(tmp_path / "cc", f'case "$*" in -MD*) trap "" INT; {stall};; esac; cc "$@"')
    monkeypatch.setenv("CC", str(stalling))
    builder = start_python(
        "import signal, ferrule; signal.signal(signal.SIGINT, signal.default_int_handler); "
        + project.load_code(),
        start_new_session=True,
    )
    wait_until(pids.exists)
    send(builder.pid, signal.SIGINT)
    assert builder.communicate(timeout=60)[1].rstrip().endswith("KeyboardInterrupt")
    wait_until(lambda: not any(map(is_running, pids.read_text().split())), seconds=30)
    assert list((cache / "scratch-v1").iterdir()) == []


def test_a_terminal_shows_progress_and_who_is_being_waited_for(project, spy, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    gate = spy.hold("before")
    started = []

    def watch(expected):
        screen, terminal = pty.openpty()
        process = start_python(f"import ferrule; print({project.load_code()})", stderr=terminal)
        started.append((process, screen))
        os.close(terminal)
        shown = b""
        while b"(2 s)" not in shown:
            shown += os.read(screen, 4096)
        assert expected.encode() in shown

    try:
        watch("[0/2] compiling main.c")
        watch(f"waiting for process {started[0][0].pid}")
    finally:
        gate.unlink()
    for process, screen in started:
        assert process.communicate(timeout=120)[0] == "1\n"
        os.close(screen)
