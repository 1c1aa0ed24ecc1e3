"""Time limits end a build and its compilers."""

import sys

import pytest

import ferrule
from support import (
    REPOSITORY,
    is_running,
    module_text,
    run,
    run_python,
    script,
    wait_until,
    wheel_toolkit,
    write,
)


def test_a_build_and_its_compiler_end_at_the_limit(project, spy):
    project.build()
    project.header(2)
    gate = spy.hold("before")
    with pytest.raises(
        ferrule.BuildTimeoutError, match=r"limit of 3 s ran out while compiling main\.c"
    ) as caught:
        project.value(timeout=3)
    assert isinstance(caught.value, ferrule.BuildError) and isinstance(caught.value, TimeoutError)
    assert not any(map(is_running, spy.started()))
    gate.unlink()
    assert project.value(timeout=600) == 2


def test_the_variable_limits_a_drop_in_front_even_while_a_compiler_is_examined(
    tmp_path, monkeypatch
):
    import ferrule.triton

    monkeypatch.setenv("CC", str(script(tmp_path / "stuck", "exec sleep 1000")))
    monkeypatch.setenv("FERRULE_TIMEOUT", "0.2")
    with pytest.raises(ferrule.BuildTimeoutError, match="hint: raise `timeout` or FERRULE_TIMEOUT"):
        ferrule.triton.compile_module_from_src(module_text(1), "tiny")
    with pytest.raises(ferrule.BuildTimeoutError, match=r"while examining `.*/stuck`"):
        ferrule.compile_commands("tiny", write(tmp_path / "a.c"))


def test_bad_limits_are_named(project, monkeypatch):
    for bad, error in (0, ValueError), (float("nan"), ValueError), ("5", TypeError):
        with pytest.raises(error, match="`timeout` must be"):
            project.build(timeout=bad)
    monkeypatch.setenv("FERRULE_TIMEOUT", "1m")
    with pytest.raises(ValueError, match="FERRULE_TIMEOUT is `1m`"):
        project.build()


@pytest.fixture
def stuck_on_one(tmp_path, monkeypatch):
    """A compiler that never ends for `stuck.c`. Gives that request, and the file with its id."""
    body = f'case "$*" in *stuck.c*) echo $$ >{tmp_path}/pid; exec sleep 1000;; esac; exec cc "$@"'
    monkeypatch.setenv("CC", str(script(tmp_path / "my-cc", body)))
    return {"name": "stuck", "sources": write(tmp_path / "stuck.c")}, tmp_path / "pid"


def test_results_come_as_they_finish_and_closing_stops_the_rest(stuck_on_one, monkeypatch):
    monkeypatch.setenv("MAX_JOBS", "2")
    stuck, pid = stuck_on_one
    requests = [stuck, {"name": "tiny", "c_source": module_text(1)}]
    results = ferrule.build_many(requests, as_completed=True)
    index, built = next(results)
    assert (index, built.path.name) == (1, "tiny.so")
    wait_until(lambda: pid.exists() and pid.read_text())
    results.close()
    assert not is_running(int(pid.read_text()))


def test_a_program_that_ends_with_its_iterator_open_stops_its_builds(stuck_on_one, monkeypatch):
    monkeypatch.setenv("MAX_JOBS", "2")
    stuck, pid = stuck_on_one
    run_python(f"""
        import ferrule, os, time
        requests = [{{"name": "stuck", "sources": "{stuck["sources"]}"}}, {{}}]
        results = ferrule.build_many(requests, as_completed=True)
        next(results)
        while not os.path.exists("{pid}") or not os.path.getsize("{pid}"):
            time.sleep(0.02)
    """)
    assert not is_running(int(pid.read_text()))


def test_a_batch_does_not_charge_a_build_for_its_wait(stuck_on_one, monkeypatch):
    monkeypatch.setenv("MAX_JOBS", "1")
    stuck, pid = stuck_on_one

    class OnceTheOtherRuns(list):
        def __iter__(self):
            wait_until(pid.exists)
            return super().__iter__()

    quick = {"name": "tiny", "c_source": "int a;", "cflags": OnceTheOtherRuns(), "timeout": 3}
    slow, built = ferrule.build_many([{**stuck, "timeout": 4}, quick])
    assert isinstance(slow, ferrule.BuildTimeoutError) and isinstance(built, ferrule.Build)


def test_the_grader():
    wheel_toolkit()
    folder = REPOSITORY / "examples/grader"
    good, spilling, typo = sorted(
        run(sys.executable, folder / "grade.py", folder / "submissions").splitlines()
    )
    assert (
        good.startswith("good.cu: passes, with ")
        and spilling == "spilling.cu: spills, with 64 registers"
    )
    assert typo.endswith('typo.cu(1): error: identifier "facter" is undefined')
