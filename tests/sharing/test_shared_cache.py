"""One machine's build serves another's, through real nginx and MinIO and through a folder."""

import itertools
import os
import re
import shutil
import zlib

import pytest

import daemons
import ferrule
from remotes import builds_with_one_warning
from reports import last_report
from server import Server, busy
from support import (
    ask_ferrule,
    commands_in,
    files_in,
    module_text,
    need_package,
    run_ferrule,
    run_python,
    second_torch,
    wheel_toolkit,
    write,
)

NUMBERS = itertools.count()


@pytest.fixture(scope="module")
def nginx(tmp_path_factory):
    folder = tmp_path_factory.mktemp("nginx")
    with daemons.nginx(folder) as url:
        yield url, folder


@pytest.fixture(scope="module")
def minio(tmp_path_factory):
    with daemons.minio(tmp_path_factory.mktemp("minio")) as variables:
        yield variables


@pytest.fixture
def http(nginx, monkeypatch):
    """The folder in which nginx keeps this test's entries."""
    name = f"test-{next(NUMBERS)}"
    monkeypatch.setenv("FERRULE_REMOTE_CACHE", f"{nginx[0]}/{name}")
    monkeypatch.setenv("FERRULE_REMOTE_WRITE", "1")
    return nginx[1] / "files" / name / "v1"


@pytest.fixture
def s3(minio, monkeypatch):
    for name, value in minio.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("FERRULE_REMOTE_CACHE", f"s3://builds/a team+/{next(NUMBERS)}")
    monkeypatch.setenv("FERRULE_REMOTE_WRITE", "1")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("FERRULE_REMOTE_CACHE", str(tmp_path / "shared"))
    monkeypatch.setenv("FERRULE_REMOTE_WRITE", "1")
    return tmp_path / "shared/v1"


@pytest.fixture
def mock(tmp_path, monkeypatch):
    with Server(tmp_path / "served") as server:
        server.target = "/v1/"
        monkeypatch.setenv("FERRULE_REMOTE_CACHE", server.url)
        monkeypatch.setenv("FERRULE_REMOTE_WRITE", "1")
        yield server


@pytest.mark.parametrize("kind", ["http", "s3", "folder"])
def test_a_build_serves_another_home_and_is_never_stale(kind, request, elsewhere, capsys):
    request.getfixturevalue(kind)
    first = elsewhere()
    first.add_sources(2)
    assert not first.build().cached

    for change, compiles, value in [
        (lambda _: None, 0, 1),
        (lambda project: project.header(2), 1, 2),
        (lambda project: project.header(3, "first"), 1, 3),
        (lambda project: project.header(2), 0, 2),
        (lambda _: None, 0, 1),
    ]:
        project = elsewhere()
        project.add_sources(2)
        change(project)
        assert project.value(verbose=True) == value
        assert len(commands_in(capsys.readouterr().err)) == 2 * compiles


def test_a_second_environment_loads_a_torch_extension_with_no_compile(s3, elsewhere, tmp_path):
    need_package("torch")
    prelude = "#include <c10/core/DeviceType.h>\n#define VALUE int(c10::kCUDA)"
    code = f"""
        import sys, torch, ferrule.torch
        sys.stderr, text = sys.stdout, {module_text(prelude)!r}
        module = ferrule.torch.load_inline("tiny", text, no_implicit_headers=True, verbose=True)
        print(torch._C.__file__, module.value())
    """
    assert "is built" in run_python(code)
    home, site = elsewhere().root.parent, second_torch(tmp_path / "site")
    variables = {**os.environ, "PYTHONPATH": str(site)}
    printed = run_python(code, env={**variables, "TORCH_EXTENSIONS_DIR": str(home)})
    assert "is cached" in printed and re.search(f"{site}/torch/.* 1$", printed)


def test_a_cuda_build_is_shared_only_for_its_architectures(folder, elsewhere):
    wheel_toolkit()

    def is_hit(architectures):
        elsewhere()
        text = module_text(1) + "__global__ void kernel() {}"
        request = {"name": "tiny", "cuda_source": text, "cuda_archs": architectures}
        return ferrule.build_many([request])[0].cached

    assert [is_hit(it) for it in ("9.0", "8.0", "9.0")] == [False, False, True]


def test_it_is_read_only_unless_asked_and_a_local_hit_asks_nothing(mock, project, monkeypatch):
    monkeypatch.delenv("FERRULE_REMOTE_WRITE")
    project.expect(1)
    assert len(mock.requests) == 3 and not mock.uploads
    monkeypatch.delenv("FERRULE_REMOTE_CACHE")
    project.header(2)
    project.expect(2)
    assert len(mock.requests) == 3


def test_earlier_builds_can_be_pushed(http, elsewhere, monkeypatch):
    monkeypatch.delenv("FERRULE_REMOTE_WRITE")
    first = elsewhere()
    first.add_sources(1)
    first.build()
    assert not http.exists()
    assert ask_ferrule("cache", "push") == {"extensions": 1, "objects": 2}
    second = elsewhere()
    second.add_sources(1)
    assert second.build().cached
    write(second.sources[1], "int edited;")
    shutil.rmtree(os.environ["FERRULE_CACHE_DIR"])
    assert [it["outcome"] for it in second.build().report["sources"]] == ["remote_hit", "built"]


@pytest.mark.parametrize(
    ("address", "status", "message"),
    [("", 2, "set FERRULE_REMOTE_CACHE"), ("/dev/null/shared", 1, "cannot write to the shared")],
)
def test_a_push_that_cannot_work_says_why(address, status, message, project):
    project.build()
    done = run_ferrule("cache", "push", FERRULE_REMOTE_CACHE=address)
    assert done.returncode == status and message in done.stderr


def test_explain_tells_of_a_remote_hit_and_of_how_a_miss_differed(folder, elsewhere, monkeypatch):
    elsewhere().build()
    monkeypatch.delenv("FERRULE_REMOTE_WRITE")
    assert elsewhere().build().cached
    report = last_report("tiny")
    assert (report["outcome"], report["sources"][0]["outcome"]) == ("fetched", "remote_hit")
    assert run_ferrule("explain", "tiny").stdout.startswith("'tiny' was fetched from the shared")

    start = "this cache had no earlier build of it; compared with the shared cache's build, "
    elsewhere().build(cflags="-DMINE")
    assert last_report("tiny")["reason"] == f"{start}the compile flags changed (added `-DMINE`)"
    project = elsewhere()
    header = project.header(2)
    project.build()
    assert last_report("tiny")["reason"] == f"{start}`{header}` changed"


def test_the_doctor_tries_it(mock, tmp_path, monkeypatch):
    # With no compilers, the doctor has no trial builds to wait for.
    for name in "CC", "CXX", "PYTORCH_NVCC":
        monkeypatch.setenv(name, "absent")
    monkeypatch.setenv("PATH", "")
    monkeypatch.setenv("PYTHONPATH", str(write(tmp_path / "site/torch.py", "1 / 0").parent))

    def finding(**variables):
        checks = ask_ferrule("doctor", status=1, **variables)["checks"]
        (found,) = (it for it in checks if it["subject"] == "Shared cache")
        return found["status"], found["detail"].partition("` ")[2]

    assert finding() == ("ok", "can be read and written") and len(mock.uploads) == 1
    assert finding(FERRULE_REMOTE_WRITE="") == ("ok", "can be read") and len(mock.uploads) == 1
    assert finding(FERRULE_REMOTE_CACHE="absent") == ("problem", "does not exist")
    assert not (tmp_path / "absent").exists()
    status, detail = finding(FERRULE_REMOTE_CACHE=str(write(tmp_path / "file")))
    assert status == "problem" and detail.startswith("cannot be read and written: ")


def test_files_are_compressed(http, project):
    library = project.build().path.read_bytes()
    stored = [it.read_bytes() for it in files_in(http / "files")]
    assert any(zlib.decompress(it) == library and len(it) < len(library) / 2 for it in stored)


@pytest.mark.parametrize("scheme", ["http", "s3"])
def test_one_that_is_down(scheme, s3, project, monkeypatch):
    variable = "AWS_ENDPOINT_URL" if scheme == "s3" else "FERRULE_REMOTE_CACHE"
    monkeypatch.setenv(variable, f"http://127.0.0.1:{daemons.free_port()}")
    assert "Signature" not in builds_with_one_warning(project, "cannot read .* refused")


@pytest.mark.parametrize("fault", ["silence", "stall", "drip", "late"])
def test_one_that_is_slow_is_left_alone_for_a_while(fault, mock, project, monkeypatch):
    monkeypatch.setenv("FERRULE_REMOTE_TIMEOUT", "1")
    mock.fault = fault
    builds_with_one_warning(project, "timed out|too slowly")
    project.header(2)
    project.expect(2)
    assert len(mock.requests) == 1 and not mock.uploads


@pytest.mark.parametrize(
    "fault, pattern",
    [("500", "answered 500"), ("html", "not an entry"), ("huge", "larger"), ("drop", "dropped")],
)
def test_one_that_is_broken(fault, pattern, mock, project):
    mock.fault = fault
    project.add_sources(3)
    builds_with_one_warning(project, pattern)


def test_a_passing_failure_is_tried_again(mock, elsewhere):
    elsewhere().build()
    mock.fault = "503 once"
    assert elsewhere().build().cached


@pytest.mark.parametrize(
    "status, as_date", [(429, False), pytest.param(503, True, marks=pytest.mark.exhaustive)]
)
def test_retry_after_is_waited_for(status, as_date, mock, elsewhere):
    elsewhere().build()
    mock.fault = busy(status, 1, as_date)
    assert elsewhere().build().cached


def test_a_retry_after_beyond_the_time_out_is_not(mock, project):
    mock.fault = busy(429, 3600)
    builds_with_one_warning(project, "answered 429, with a Retry-After of 3600 s")
    project.header(2)
    project.expect(2)
    assert len(mock.requests) == 1 and not mock.uploads


def test_one_that_is_full(nginx, http, project, monkeypatch, tmp_path):
    monkeypatch.setenv("FERRULE_REMOTE_CACHE", f"{nginx[0]}/full")
    project.add_sources(3)
    builds_with_one_warning(project, "cannot write to the shared cache")
    project.header(2)
    monkeypatch.setenv("FERRULE_REMOTE_CACHE", str(tmp_path / "small"))
    mount = f"mkdir {tmp_path}/small; mount -t tmpfs -o size=4k tmpfs {tmp_path}/small"
    output, errors = project.start(mounts=mount).communicate()
    assert output == "2\n" and errors.count("No space left") == 1


def test_wrong_keys_for_s3(s3, project, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    builds_with_one_warning(project, "answered 403. Check the credentials")


@pytest.mark.parametrize("part", ["extensions", "files", "lists"])
@pytest.mark.parametrize("damage", ["truncated", "flipped", "swapped", "endless"])
def test_wrong_bytes_are_refused_and_replaced(part, damage, http, elsewhere):
    elsewhere().build()
    ours = files_in(http / part)
    other = elsewhere()
    other.source("#include <sys/socket.h>\n#define VALUE 2")
    other.build()
    theirs = next(it for it in files_in(http / part) if it not in ours).read_bytes()
    for file in ours:
        data = file.read_bytes()
        wrong = {
            "truncated": lambda data=data: data[:-20],
            "flipped": lambda data=data: data[:60] + bytes([data[60] ^ 1]) + data[61:],
            "swapped": lambda: theirs,
            "endless": lambda: zlib.compress(bytes(70 << 20), 1),
        }
        file.write_bytes(wrong[damage]())
    builds_with_one_warning(elsewhere(), "damaged|another key|not an entry|larger")
    assert elsewhere().build().cached


def test_files_that_the_server_has_trimmed_are_a_plain_miss(http, elsewhere):
    elsewhere().build()
    shutil.rmtree(http / "files")
    assert [elsewhere().build().cached for _ in range(2)] == [False, True]


@pytest.mark.parametrize("theirs, pattern", [("", "not signed"), ("other", "another secret")])
def test_with_a_secret_only_what_it_signed_is_taken(theirs, pattern, http, elsewhere, monkeypatch):
    if theirs:
        monkeypatch.setenv("FERRULE_REMOTE_SECRET", theirs)
    elsewhere().build()
    monkeypatch.setenv("FERRULE_REMOTE_SECRET", "ours")
    builds_with_one_warning(elsewhere(), pattern)
    monkeypatch.setenv("FERRULE_REMOTE_SECRET", "ours\n")
    assert elsewhere().build().cached
    monkeypatch.delenv("FERRULE_REMOTE_SECRET")
    assert elsewhere().build().cached


def test_secrets_stay_out_of_logs_keys_and_files(s3, mock, elsewhere, tmp_path, monkeypatch, capfd):
    monkeypatch.setenv("FERRULE_REMOTE_SECRET", "hidden-signing-secret")
    monkeypatch.setenv("FERRULE_TRACE", str(tmp_path / "trace.json"))
    url = mock.url.replace("//", "//me:hidden-password@") + "?token=hidden-token"
    monkeypatch.setenv("FERRULE_REMOTE_CACHE", url)
    elsewhere().build(verbose=True)
    assert all(authorization for _, authorization in mock.requests + mock.uploads)
    monkeypatch.setenv("FERRULE_REMOTE_CACHE", mock.url)
    assert elsewhere().build(verbose=True).cached

    mock.fault = "500"
    monkeypatch.setenv("AWS_ENDPOINT_URL", mock.url)
    monkeypatch.setenv("AWS_SESSION_TOKEN", "hidden-session")
    for address in url, "s3://builds":
        monkeypatch.setenv("FERRULE_REMOTE_CACHE", address)
        assert "hidden-" not in builds_with_one_warning(elsewhere(), "answered 500")
    assert "hidden-" not in "".join(capfd.readouterr())
    assert not [file for file in files_in(tmp_path) if b"hidden-" in file.read_bytes()]


def test_a_redirect_gets_no_secret(s3, mock, elsewhere, tmp_path, monkeypatch):
    elsewhere().build()
    monkeypatch.delenv("FERRULE_REMOTE_WRITE")
    with Server(tmp_path / "served") as other:
        mock.fault = other.url
        monkeypatch.setenv("FERRULE_REMOTE_CACHE", mock.url.replace("//", "//me:password@"))
        assert elsewhere().build().cached
        assert other.requests and not any(authorization for _, authorization in other.requests)

        other.requests.clear()
        monkeypatch.setenv("AWS_ENDPOINT_URL", mock.url)
        for address in f"{mock.url}?token=secret", "s3://builds":
            monkeypatch.setenv("FERRULE_REMOTE_CACHE", address)
            builds_with_one_warning(elsewhere(), "answered 302")
        assert not other.requests


@pytest.mark.parametrize(
    "name, value",
    [
        ("FERRULE_REMOTE_CACHE", "ftp://127.0.0.1/x"),
        ("FERRULE_REMOTE_CACHE", "s3://"),
        ("FERRULE_REMOTE_TIMEOUT", "soon"),
        ("AWS_ENDPOINT_URL", "127.0.0.1:9000"),
    ],
)
def test_a_bad_setting_is_named(name, value, s3, project, monkeypatch):
    monkeypatch.setenv(name, value)
    with pytest.raises(ValueError, match=name):
        project.build()


def test_forked_children_each_get_their_own_entry(http, elsewhere):
    texts = [module_text(number) for number in range(9)]
    for text in texts:
        ferrule.load_inline("tiny", c_source=text)
    elsewhere()
    code = f"""
        import multiprocessing, os, ferrule
        os.environ["FERRULE_NO_BUILD"] = "1"
        def value(text): return ferrule.load_inline("tiny", c_source=text).value()
        first, *rest = {texts!r}
        print([value(first), *multiprocessing.get_context("fork").Pool(4).map(value, rest)])
    """
    assert run_python(code) == str(list(range(9)))


def test_32_processes_on_4_caches(http, spy, elsewhere, tmp_path, record_property):
    """Each cache compiles at most once. `pytest -rP` shows the count."""

    def crowd():
        processes = []
        for _ in range(4):
            project = elsewhere()
            write(project.root / "include/value.h", "#define VALUE 42\n")
            processes += [project.start() for _ in range(8)]
        assert [it.communicate() for it in processes] == [("42\n", "")] * 32
        return len(spy.started())

    compiles = crowd()
    print(f"32 processes on 4 caches took {compiles} compiles")
    record_property("compiles", compiles)
    assert 1 <= compiles <= 4 and crowd() == compiles
