"""Compiles on real workers: distccd always, and sccache-dist with `--sccache FOLDER`."""

import contextlib
import json
import os
import tempfile
from pathlib import Path

import pytest

import daemons
import ferrule
from reports import applied, last_report
from support import (
    Project,
    commands_in,
    device_code,
    need_program,
    run,
    script,
    wait_until,
    wheel_toolkit,
    write,
)


@pytest.fixture
def worker(tmp_path, monkeypatch):
    """Starts distccd with some variables, and gives a function that counts its compiles."""
    monkeypatch.setenv("FERRULE_LAUNCHER", need_program("distcc"))
    monkeypatch.setenv("DISTCC_DIR", str(tmp_path))
    with contextlib.ExitStack() as stack:

        def start(**variables):
            host, count = stack.enter_context(daemons.distccd(tmp_path / "worker", **variables))
            monkeypatch.setenv("DISTCC_HOSTS", host)
            return count

        yield start


@pytest.fixture
def stand_in():
    """Makes a worker run a script in place of `cc`. Its user must be able to reach that."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        os.chmod(folder, 0o777)

        def variables(body):
            program = script(Path(folder, "cc"), body.replace("FOLDER", folder))
            return {"DISTCC_CMDLIST": str(write(Path(folder, "list"), f"{program}\n"))}

        yield variables


def launched(printed):
    return sorted(Path(it[-3]).name for it in commands_in(printed) if it[0].endswith("distcc"))


def test_c_and_cpp_go_to_the_worker_and_are_never_stale(compiler, worker, project, capsys):
    count = worker()
    project.sources.append(write(project.root / "other.cpp", "#include <string>\nstd::string s;"))
    assert project.value(verbose=True) == 1
    assert launched(capsys.readouterr().err) == ["main.c", "other.cpp"]
    paths = applied(last_report("tiny"))
    assert "remote_workers" in paths["main.c"] & paths["other.cpp"]
    project.header(2)
    project.expect(2)
    project.header(3, "first")
    project.expect(3)
    wait_until(lambda: count() == 4)


def test_jobs_rise_to_what_the_workers_take(worker, stand_in, project):
    """Each compile waits until six have started, which two processors alone would never do."""
    wait = "until [ $(ls FOLDER/*.started | wc -l) -ge 6 ]; do sleep 0.05; done"
    count = worker(**stand_in(f"touch FOLDER/$$.started; timeout 20 sh -c '{wait}' && cc \"$@\""))
    project.add_sources(5)
    project.expect(1)
    wait_until(lambda: count() == 6)


def test_a_worker_with_another_compiler_is_refused(worker, stand_in, project):
    worker(**stand_in(f'exec {need_program("clang-19")} $(echo "$@" | sed s/-fno-[cg][a-z-]*//g)'))
    write(project.main, "int a;")
    with pytest.warns(UserWarning, match="a worker's compiler is `.*clang.*`, and this machine's"):
        library = project.build().path
    assert b"clang" not in library.read_bytes()


def test_a_worker_that_is_down_costs_one_warning(worker, project, monkeypatch):
    monkeypatch.setenv("DISTCC_HOSTS", f"127.0.0.1:{daemons.free_port()}")
    project.add_sources(3)
    with pytest.warns(UserWarning, match="compiling here instead") as caught:
        project.expect(1)
    assert len(caught) == 1


def test_an_error_is_this_machines_own(worker, project):
    worker()
    project.source("#define VALUE missing")
    with pytest.raises(ferrule.BuildError, match="undeclared") as caught:
        project.build()
    assert "distcc " not in caught.value.log_path.read_text()


def test_what_must_be_local_stays_here(worker, project, capsys, monkeypatch):
    wheel_toolkit()
    need_program("hipcc")
    worker()
    for suffix, architecture in ("cu", "9.0"), ("hip", "gfx90a"):
        kernel = write(project.root / f"kernel.{suffix}", "int a;")
        project.sources = [project.main, kernel]
        assert project.value(cuda_archs=architecture, verbose=True) == 1
        assert launched(capsys.readouterr().err) == ["main.c"]
    project.sources = [project.main]
    assert project.value(cflags="-march=native", verbose=True) == 1
    assert not launched(capsys.readouterr().err)

    monkeypatch.setenv("MAX_JOBS", "1")
    write(project.root / "include/pybind11/pybind11.h", "#pragma once\n")
    text = "#include <pybind11/pybind11.h>\n"
    project.sources += [write(project.root / f"{n}.cpp", text) for n in range(4)]
    project.build(verbose=True)
    printed = capsys.readouterr().err
    assert len(launched(printed)) == 5 and ".gch" not in printed


def test_a_compile_is_given_no_secret(worker, project, tmp_path, monkeypatch):
    count = worker()
    body = f'[ "$1" = -j ] || env >{tmp_path}/seen; exec distcc "$@"'
    monkeypatch.setenv("FERRULE_LAUNCHER", str(script(tmp_path / "spy/distcc", body)))
    monkeypatch.setenv("FERRULE_REMOTE_CACHE", str(tmp_path / "hidden-folder"))
    for name in "FERRULE_REMOTE_SECRET", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN":
        monkeypatch.setenv(name, "hidden-value")
    project.expect(1)
    wait_until(lambda: count() == 1)
    assert "hidden-" not in (tmp_path / "seen").read_text()


@pytest.mark.parametrize(
    "value, kind, pattern",
    [("ccache", ValueError, "distcc or sccache"), ("/absent/distcc", OSError, "was not found")],
)
def test_a_bad_launcher_is_named(value, kind, pattern, project, monkeypatch):
    monkeypatch.setenv("FERRULE_LAUNCHER", value)
    with pytest.raises(kind, match=f"FERRULE_LAUNCHER.*{pattern}"):
        project.build()


@pytest.fixture
def sccache(request, tmp_path, monkeypatch):
    """Gives a function that counts the worker's compiles. It needs root and bubblewrap."""
    if not request.config.getoption("--sccache"):
        pytest.skip("no sccache-dist was given; run `make test PYTEST_ARGS='--sccache FOLDER'`")
    folder = Path(request.config.getoption("--sccache"))
    scheduler, server, client = (daemons.free_port() for _ in range(3))
    token, url = '{ type = "token", token = "test" }', f'"http://127.0.0.1:{scheduler}"'
    settings = {
        "scheduler": f"""public_addr = "127.0.0.1:{scheduler}"
            client_auth = {token}
            server_auth = {token}""",
        "server": f"""cache_dir = "{tmp_path}/toolchains"
            public_addr = "127.0.0.1:{server}"
            bind_address = "127.0.0.1:{server}"
            scheduler_url = {url}
            scheduler_auth = {token}
            [builder]
            type = "overlay"
            build_dir = "{tmp_path}/build"
            bwrap_path = "{need_program("bwrap")}"
        """,
        "client": f"""[dist]
            scheduler_url = {url}
            cache_dir = "{tmp_path}/client"
            auth = {token}""",
    }
    files = {role: write(tmp_path / f"{role}.toml", text) for role, text in settings.items()}
    monkeypatch.setenv("SCCACHE_CONF", str(files["client"]))
    monkeypatch.setenv("SCCACHE_DIR", str(tmp_path / "sccache"))
    monkeypatch.setenv("SCCACHE_SERVER_PORT", str(client))
    monkeypatch.setenv("FERRULE_LAUNCHER", str(folder / "sccache"))

    def count():
        stats = json.loads(run(folder / "sccache", "-s", "--stats-format=json"))["stats"]
        assert stats["dist_errors"] == 0 and not stats["cache_hits"]["counts"]
        return sum(stats["dist_compiles"].values())

    with contextlib.ExitStack() as stack:
        for role, port in ("scheduler", scheduler), ("server", server):
            command = [folder / "sccache-dist", role, "--config", files[role]]
            log = tmp_path / f"{role}.log"
            stack.enter_context(daemons.daemon(command, port, log, SCCACHE_NO_DAEMON="1"))
        stack.callback(run, folder / "sccache", "--stop-server")
        wait_until(lambda: '"num_servers":1' in run(folder / "sccache", "--dist-status"))
        yield count


def test_cpp_and_cuda_on_sccache_dist(sccache, tmp_path):
    cpp = Project(tmp_path / "cpp", ".cpp")
    cpp.expect(1)
    cpp.header(2, "first")
    cpp.expect(2)
    assert sccache() == 2

    wheel_toolkit()
    cuda = Project(tmp_path / "cuda", ".cu")
    cuda.source('#include "value.h"\n__global__ void kernel(int *out) { *out = VALUE; }')
    cuda.options["cuda_archs"] = "9.0"
    cuda.expect(1)
    after_one = sccache()
    cuda.header(2, "first")
    cuda.expect(2)
    print(f"the worker ran 2 C++ compiles, and {sccache() - 2} steps of 2 CUDA compiles")
    assert 2 < after_one < sccache() and device_code(cuda.build().path) == {"sm_90"}
