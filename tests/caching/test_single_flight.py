"""Many processes and threads that want the same extension."""

import pytest

import ferrule
from support import run_python, start_python, wait_until, write


def start_waiter(project):
    """Another process, once it is waiting for the lock."""
    waiter = project.start("verbose=True")
    assert "is waiting for process" in waiter.stderr.readline()
    return waiter


def finish(process):
    return process.stdout.read(), process.stderr.read(), process.wait()


def test_processes_and_threads_share_one_compile(project, spy):
    code = f"""if True:
        import concurrent.futures, ferrule
        print(flush=True)
        with concurrent.futures.ThreadPoolExecutor(3) as pool:
            print(*pool.map(lambda _: {project.load_code()}, range(3)))
    """
    gate = spy.hold("after")
    crowd = [start_python(code) for _ in range(4)]
    for process in crowd:
        process.stdout.readline()
    spy.wait_until_held()
    gate.unlink()
    assert [process.communicate(timeout=120)[0] for process in crowd] == ["1 1 1\n"] * 4
    assert len(spy.started()) == 1


def test_a_killed_builder_leaves_no_lock_even_if_it_forked(project, spy):
    code = f"""if True:
        import os, sys, threading, ferrule
        threading.Thread(target=lambda: {project.load_code()}).start()
        input()
        if os.fork():
            print(flush=True)
        sys.stdin.read()
        os._exit(0)
    """
    gate = spy.hold("after")
    with start_python(code, stdin=-1) as builder:
        spy.wait_until_held()
        print(file=builder.stdin, flush=True)
        builder.stdout.readline()
        builder.kill()
        gate.unlink()
        rival = start_python(f"import ferrule; print({project.load_code()})")
        assert rival.communicate(timeout=120)[0] == "1\n"


@pytest.mark.parametrize(
    "prelude, error, compiles",
    [
        ("#error deliberate", "#error deliberate", 1),
        # The compiler lists no inputs, so a build that began after all had arrived must confirm it.
        ('#include "absent.h"', "absent.h: No such file", 2),
    ],
)
def test_all_who_wait_get_the_compilers_error(project, spy, prelude, error, compiles):
    project.source(prelude)
    gate = spy.hold("after")
    crowd = [project.start()]
    spy.wait_until_held()
    crowd += [start_waiter(project) for _ in range(4)]
    gate.unlink()
    for _, errors, status in map(finish, crowd):
        assert status == 1 and "BuildError" in errors and error in errors
    assert len(spy.started()) == compiles
    with pytest.raises(ferrule.BuildError, match=error):
        project.build()
    assert len(spy.started()) == compiles + 1


@pytest.mark.parametrize("broken", ["#error deliberate", '#include "absent.h"'])
def test_one_who_comes_after_the_fix_does_not_get_the_old_error(project, spy, broken):
    write(project.root / "include/value.h", broken)
    gate = spy.hold("after")
    first = project.start()
    spy.wait_until_held()
    project.header(2)
    second = start_waiter(project)
    gate.unlink()
    assert (finish(first)[2], finish(second)[0]) == (1, "2\n")


def test_results_are_right_when_locks_exclude_nobody(project, spy, cache):
    (cache / "locks-v1").mkdir(parents=True)
    # Each process sees locks of its own, as on NFS with local locks.
    mounts = f"mount -t tmpfs locks {cache}/locks-v1"
    for value in 1, 2:
        project.header(value)
        gate = spy.hold("after")
        crowd = [project.start(mounts=mounts) for _ in range(6)]
        wait_until(lambda value=value: len(spy.started()) == 6 * value)
        gate.unlink()
        assert list(map(finish, crowd)) == [(f"{value}\n", "", 0)] * 6
        assert project.build().cached and project.value() == value


def test_a_child_forked_in_the_middle_of_a_build_gets_its_result(project, spy):
    gate = spy.hold("after")
    code = f"""
        import os, threading, time, ferrule
        threading.Thread(target=lambda: {project.load_code()}).start()
        while not os.path.exists("{spy.gate}.held"):
            time.sleep(0.01)
        if (child := os.fork()) == 0:
            os.unlink("{gate}")
            os._exit(40 + {project.load_code()})
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    """
    assert run_python(code) == "41" and len(spy.started()) == 1
