"""`ferrule.wheels`, against a real server on loopback."""

import base64
import json
import os
import re
import shutil
import ssl
import subprocess
import sys
import sysconfig
import tempfile
import zipfile
from pathlib import Path

import pytest

import ferrule
from remotes import without_network_settings
from server import Server, SocksProxy, busy
from support import (
    REPOSITORY,
    device_code,
    module_text,
    need_package,
    need_program,
    need_tool,
    run,
    run_ferrule,
    run_python,
    wheel_toolkit,
    write,
)

setuptools = need_package("setuptools")
wheels = need_package("ferrule.wheels")
TAG = "cp{0}{1}-cp{0}{1}-linux_x86_64".format(*sys.version_info)
LABEL = "cu132torch2.16cxx11abiTRUE"
PREBUILT, BUILT = 1, 2
PIP = sys.executable, "-m", "pip"
PIP_OPTIONS = "--no-build-isolation", "--no-deps", "--no-index", "--no-cache-dir"


@pytest.fixture(autouse=True)
def direct_and_impatient(monkeypatch, tmp_path):
    without_network_settings(monkeypatch, tmp_path)
    for name in "NVIDIA_PYTORCH_VERSION", "PYTORCH_VERSION":
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("FERRULE_DOWNLOAD_TIMEOUT", "0.5")
    need_package("torch")


@pytest.fixture
def server(tmp_path):
    with Server(tmp_path / "release") as server:
        yield server


def make_wheel(
    prelude, base_url=None, version="1.0", suffix=".c", folder="dist", requires=(), **options
):
    # distutils remembers the folders that it has made, and does not make them again.
    work = tempfile.mkdtemp(dir=".")
    if prelude is not None:
        write(Path(f"tiny{suffix}"), module_text(prelude))
    # These sources pass for an unedited sdist, and `publish` records none in its wheels.
    write(Path("PKG-INFO"))
    commands = (
        {"bdist_wheel": wheels.prebuilt_or_build(base_url)}
        if base_url
        else {"build_ext": wheels.BuildExtension}
    )
    setuptools.setup(
        name="tiny-pkg",
        install_requires=list(requires),
        version=version,
        py_modules=[],
        ext_modules=[wheels.Extension("tiny", f"tiny{suffix}", **{"deps": "torch", **options})],
        cmdclass=commands,
        script_name="setup.py",
        script_args=["bdist_wheel", "--bdist-dir", work, "--dist-dir", str(folder)],
    )
    (wheel,) = Path(folder).iterdir()
    return wheel


def publish(label=LABEL, prelude=PREBUILT, tag=TAG, **options):
    """Under its label, as flash-attention renames its wheels."""
    options = {"deps": (), **options}
    target = write(Path(f"release/v1.0/tiny_pkg-1.0+{label}-{tag}.whl"))
    return Path(shutil.move(make_wheel(prelude, folder="staging", **options), target))


def install(base_url, **options):
    """Which wheel came of it."""
    shutil.rmtree("dist", ignore_errors=True)
    wheel = make_wheel(BUILT, base_url, **options)
    assert wheel.name == f"tiny_pkg-1.0-{TAG}.whl"
    site = tempfile.mkdtemp()
    zipfile.ZipFile(wheel).extractall(site)
    lazily = "import sys, os; sys.setdlopenflags(os.RTLD_LAZY)"
    torch = {"LD_LIBRARY_PATH": os.path.join(sys.modules["torch"].__path__[0], "lib")}
    code = f"{lazily}; import tiny; print(tiny.value())"
    return int(run_python(code, cwd=site, env={**os.environ, **torch}))


def refusal(base_url, **options):
    """Why no prebuilt wheel is taken, or None if one is. Nothing is built or loaded."""
    shutil.rmtree("dist", ignore_errors=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FERRULE_PREBUILT_ONLY", "1")
        try:
            make_wheel(BUILT, base_url, **options)
        except SystemExit as error:
            return str(error)


def library(path, text, *flags):
    source = write(Path(f"{Path(path).name}.c"), text)
    run("cc", "-shared", "-fPIC", source, *flags, "-o", write(Path(path)))
    return path


def add_to(wheel, *files):
    with zipfile.ZipFile(wheel, "a") as archive:
        for file in files:
            archive.write(file)


def test_versions(tmp_path):
    file = write(tmp_path / "__init__.py", 'raise SystemExit\n__version__ = "1.2.post1"\n')
    assert wheels.version(file) == "1.2.post1"
    assert wheels.version(file, local=True) == f"1.2.post1+{LABEL}"
    with pytest.raises(ValueError, match="has no line like"):
        wheels.version(write(file, "__version__ = compute()"))


@pytest.mark.parametrize("label", [LABEL, "cu13torch2.16cxx11abiTRUE", "cu130torch2.16"])
def test_the_names_of_existing_releases(server, label):
    publish(label)
    assert install(f"{server.url}/{{tag_name}}/{{wheel_name}}") == PREBUILT


@pytest.mark.parametrize(
    "fault, reason",
    [
        ("404", "it is not there"),
        ("500", "the server answered 500"),
        ("html", "it is a web page, not a wheel"),
        ("huge", "it is larger than the limit"),
        ("silence", "it timed out"),
        ("stall", "it timed out"),
        ("drip", "it comes too slowly"),
        ("drop", "the connection dropped"),
    ],
)
def test_each_failure_leads_to_a_build(server, capsys, fault, reason):
    publish()
    server.fault = fault
    assert install(server.url) == BUILT
    assert re.search(f"ferrule: http.*whl: {reason}", capsys.readouterr().out)
    assert sum(LABEL in path for path, _ in server.requests) <= 3


def test_offline_and_a_passing_error(server, tmp_path, capsys):
    publish()
    server.fault = "503 once"
    assert install(server.url) == PREBUILT
    with Server(tmp_path) as gone:
        pass
    assert install(gone.url) == BUILT
    assert "refused" in capsys.readouterr().out


@pytest.mark.parametrize(
    "options, reason",
    [
        (
            {"prelude": "int _ZN3c104goneEv();\n#define VALUE _ZN3c104goneEv()"},
            "would not load: undefined symbol: c10::gone",
        ),
        ({"version": "0.9"}, "it holds tiny-pkg 0.9"),
        (
            {
                "suffix": ".cu",
                "prelude": "__global__ void k() {}\n#define VALUE 1",
                "extra_compile_args": ["-arch=sm_100"],
            },
            "no code for sm_90",
        ),
    ],
)
def test_the_right_name_on_the_wrong_wheel(server, monkeypatch, capsys, options, reason):
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", "9.0")
    publish(**options)
    assert install(server.url) == BUILT
    assert reason in capsys.readouterr().out


def test_in_nvidias_containers(server, tmp_path, monkeypatch):
    label = "cu13torch25.09cxx11abiTRUE"
    kernels = "__global__ void in() {}\n__global__ void out() { in<<<1, 1>>>(); }\n#define VALUE 1"
    wheel = publish(label, kernels, suffix=".cu", extra_compile_args=["-arch=sm_90", "-rdc=true"])
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", "7.5 8.0 8.6 9.0 10.0 12.0+PTX")
    assert "it is not there" in refusal(server.url)
    monkeypatch.setenv("NVIDIA_PYTORCH_VERSION", "25.09")
    assert wheels.version(write(tmp_path / "v", "1.0"), local=True).endswith(label[4:])
    assert refusal(server.url) is None

    # The GPU that is there decides, and so does a list of the user's own.
    with monkeypatch.context() as patch:
        patch.setattr("torch.cuda.is_available", lambda: True)
        patch.setattr("torch.cuda.device_count", lambda: 1)
        patch.setattr("torch.cuda.get_device_capability", lambda _: (9, 0))
        assert refusal(server.url) is None
        patch.setattr("torch.cuda.get_device_capability", lambda _: (8, 6))
        assert "no code for sm_86, only for compute_90, sm_90" in refusal(server.url)
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", "8.0;9.0")
    assert "no code for sm_80" in refusal(server.url)

    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", "9.0")
    assert refusal(wheel.parent) is None
    for name, value in ("NVIDIA_PYTORCH_VERSION", "25.10"), ("PYTORCH_VERSION", "2.9.0a0+50eac81"):
        with monkeypatch.context() as patch:
            patch.setenv(name, value)
            assert f"it is for {label}" in refusal(wheel.parent)


def test_a_plugins_gpu_code_does_not_stand_in_for_the_extensions(server, monkeypatch):
    kernel = "__global__ void k() {}\n#define VALUE 1"
    wheel = publish(prelude=kernel, suffix=".cu", extra_compile_args=["-arch=sm_100"])
    plugin = ferrule.build("plugin", write(Path("plugin.cu"), kernel), cuda_archs="9.0")
    add_to(wheel, shutil.copy(plugin.path, "libplugin.so"))
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", "9.0")
    assert "no code for sm_90" in refusal(server.url)


def test_a_library_from_a_requirement_that_is_not_installed_yet(server):
    def publish_needing(declarations="", value="far()", flags=(), **options):
        prelude = f"int far(); {declarations}\n#define VALUE {value}"
        publish(prelude=prelude, extra_link_args=[f"-L{folder}", "-lfar", *flags], **options)

    folder = Path(library("sdk/libfar.so", "int far() { return 1; }")).parent.absolute()
    publish_needing()
    assert refusal(server.url, requires=["nvidia-far-cu13>=1"]) is None
    for others in [], ["einops"]:
        assert "needs libfar.so" in refusal(server.url, requires=others)

    # With another name, only the run path leads to the package.
    publish_needing(flags=["-Wl,-rpath,$ORIGIN/acme/lib"], requires=["acme-runtime"])
    assert refusal(server.url) is None
    for package, requirement in ("acme", "pytest"), ("nvidia/gone", "einops"):
        publish_needing(flags=[f"-Wl,-rpath,$ORIGIN/{package}/lib"], requires=[requirement])
        assert "needs libfar.so" in refusal(server.url)

    publish_needing("int _ZN3c104goneEv();", "far() + _ZN3c104goneEv()", requires=["far"])
    assert "undefined symbol: c10::gone" in refusal(server.url)


def test_optional_plugins_need_not_load(server):
    library("sdk/libmpi.so", "int mpi;")
    needs_mpi = "extern int mpi; int PyInit_mpi() { return mpi; }", "-Lsdk", "-lmpi"
    wheel = publish()
    add_to(
        wheel,
        library("extras/mpi.so", *needs_mpi),
        library("extras/libnet.so", "extern int host; int net() { return host; }"),
    )
    assert install(server.url) == PREBUILT
    # One that the extension is linked to is not optional.
    flags = [f"-L{Path('extras').absolute()}", "-lnet"]
    wheel = publish(prelude="int net();\n#define VALUE net()", extra_link_args=flags)
    add_to(wheel, "extras/libnet.so")
    Path("extras/libnet.so").unlink()
    assert "undefined symbol: host" in refusal(server.url)


def test_retry_after_is_waited_for_within_a_budget(server):
    publish()
    server.fault = busy(429, 1, as_date=True)
    assert refusal(server.url) is None
    server.fault, server.requests = busy(503, 3600), []
    assert "answered 503, with a Retry-After of 3600 s" in refusal(server.url)
    assert sum(".whl" in path for path, _ in server.requests) == 1


def test_a_socks_proxy_and_a_redirect_to_a_range_that_needs_none(server, tmp_path, monkeypatch):
    publish()
    with SocksProxy() as proxy, Server(tmp_path / "release") as storage:
        monkeypatch.setenv("ALL_PROXY", proxy.url.replace("http", "socks5h"))
        monkeypatch.setenv("no_proxy", "fd00::/8, 127.0.0.0/8")
        server.fault = storage.url
        assert refusal(server.url.replace("127.0.0.1", "release.invalid")) is None
    assert storage.requests and {host for host, _ in proxy.requests} == {"release.invalid"}


def test_setuptools_65(server, monkeypatch):
    publish()
    setup = f"""from ferrule import wheels; import setuptools
setuptools.setup(name="tiny-pkg", version="1.0", py_modules=[],
    ext_modules=[wheels.Extension("tiny", "tiny.c")],
    cmdclass=dict(bdist_wheel=wheels.prebuilt_or_build({server.url!r})))"""
    # Python 3.11's own environments have this setuptools, and neither `wheel` nor `packaging`.
    hide = "import sys; sys.modules.update(dict.fromkeys({}))\n".format
    monkeypatch.setenv("PYTHONPATH", str(need_tool("setuptools-65")), prepend=":")
    command = sys.executable, write(Path("setup.py"), hide(["packaging", "wheel"]) + setup)
    run(*command, "egg_info")
    done = subprocess.run([*command, "bdist_wheel"], capture_output=True, text=True, check=False)
    assert done.stderr.splitlines()[-1].startswith("error: setuptools 65.5.0 cannot make wheels")
    write(Path("setup.py"), hide(["packaging"]) + setup)
    assert "building from source" in run(*command, "bdist_wheel")
    assert os.listdir("dist") == [f"tiny_pkg-1.0-{TAG}.whl"]


def test_a_wheel_for_a_newer_glibc(server, capsys):
    wheel = publish(
        prelude="#include <stdlib.h>\n#include <sys/single_threaded.h>\n"
        '#define VALUE atol(getenv("A")) + __libc_single_threaded'
    )
    with zipfile.ZipFile(wheel) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(wheel, "w") as archive:
        for name, data in members.items():
            archive.writestr(name, data.replace(b"GLIBC_2.32", b"GLIBC_2.99"))
    assert install(server.url) == BUILT
    assert "GLIBC_2.99" in capsys.readouterr().out


def test_an_index_gives_reasons_and_digests(server, capsys):
    publish("cu128torch2.16"), publish("cu13torch2.8"), publish(tag="cp39-cp39-linux_x86_64")
    wheel = publish()
    assert run_ferrule("wheels", "index", "release").stdout.startswith("Listed 4 wheels")
    assert json.loads(Path("release/ferrule-wheels.json").read_text())["version"] == 1
    assert install(server.url) == PREBUILT
    printed = capsys.readouterr().out
    assert f"it is for cu128torch2.16, and this is {LABEL}" in printed
    assert "it is for cu13torch2.8" in printed and "it is for another Python" in printed
    wheel.write_bytes(wheel.read_bytes()[:-1] + b"!")
    assert install(server.url) == BUILT
    assert "but the index says" in capsys.readouterr().out


def test_an_index_that_cannot_be_had_is_not_gone_without(server, capsys):
    publish()
    server.fault, server.target = "500", ".json"
    assert install(server.url) == BUILT
    server.fault = None
    write(Path("release/ferrule-wheels.json"), '{"version": 2}')
    assert install(server.url) == BUILT
    assert "needs a newer Ferrule" in capsys.readouterr().out


def test_an_index_that_is_forbidden_or_hidden_is_not_gone_without(server, capsys):
    publish()
    run_ferrule("wheels", "index", "release")
    for answer in (403, "", {}), (200, "<html>Sign in</html>", {}):
        server.fault, server.target = lambda _, answer=answer: answer, ".json"
        assert install(server.url) == BUILT
        assert "may have an index that cannot be read" in capsys.readouterr().out
        # S3 gives such an answer for the index that the version's own folder lacks.
        server.target = "v1.0/ferrule-wheels.json"
        assert install(server.url) == PREBUILT
    assert sum(".whl" in path for path, _ in server.requests) == 2


def requirements_of(wheel):
    text = zipfile.ZipFile(wheel).read("tiny_pkg-1.0.dist-info/METADATA").decode()
    run(sys.executable, "-m", "pip", "install", *PIP_OPTIONS, "--target", tempfile.mkdtemp(), wheel)
    return re.findall("Requires-Dist: (.*)", text)


def test_a_wheel_names_the_torch_that_it_needs(server):
    assert requirements_of(make_wheel(BUILT, server.url, folder="built")) == ["torch==2.16.*"]
    assert requirements_of(make_wheel(BUILT, server.url, folder="plain", deps=())) == []
    publish()
    assert requirements_of(make_wheel(BUILT, server.url, folder="taken")) == ["torch==2.16.*"]


def test_a_release_build_takes_no_wheel(server):
    publish()
    make_wheel(BUILT, server.url, version=f"1.0+{LABEL}")
    assert server.requests == []


def test_a_package_without_torch_takes_a_wheel_whose_label_names_one(server):
    publish()
    assert install(server.url, deps=()) == PREBUILT
    assert requirements_of(*Path("dist").iterdir()) == []
    os.remove(publish()), publish("cputorch2.4")
    assert install("release", deps=()) == PREBUILT


def test_a_mirror_a_folder_on_another_file_system_and_the_switches(server, monkeypatch):
    wheel = publish()
    with tempfile.TemporaryDirectory(dir="/dev/shm") as mirror:
        shutil.move(wheel, mirror)
        monkeypatch.setenv("FERRULE_WHEEL_MIRROR", mirror)
        assert install(server.url) == PREBUILT
        with monkeypatch.context() as patch:
            patch.setenv("FERRULE_FORCE_BUILD", "1")
            assert install(server.url) == BUILT
    assert server.requests == []
    monkeypatch.setenv("FERRULE_PREBUILT_ONLY", "1")
    with pytest.raises(SystemExit, match=r"(?s)No such file.*FERRULE_PREBUILT_ONLY is set"):
        install(server.url)


def test_the_fallback_first_checks_that_it_can_work(server, monkeypatch, spy):
    with pytest.raises(SystemExit, match=r"(?s)it is not there.*none can be built: .*tiny\.c"):
        make_wheel(None, server.url)
    with pytest.raises(SystemExit, match=r"none can be built: .*generated\.txt"):
        make_wheel(BUILT, server.url, source_lists={"generated.txt": "FILES"})
    monkeypatch.setenv("CUDA_HOME", "/nowhere")
    with pytest.raises(SystemExit, match=r"none can be built: .*CUDA_HOME is `/nowhere`"):
        make_wheel(BUILT, server.url, deps=["torch", "cuda"])
    assert spy.started() == []


def test_credentials_reach_only_their_server(server, tmp_path, capsys):
    publish()
    with Server(tmp_path / "release") as other:
        server.fault = other.url
        assert install(server.url.replace("//", "//me:s%40cret@") + "?token=hush") == PREBUILT
    assert {it for _, it in server.requests} == {f"Basic {base64.b64encode(b'me:s@cret').decode()}"}
    assert {it for _, it in other.requests} == {None}
    assert install(server.url.replace("//", "//me:s%40cret@") + "?token=hush") == BUILT
    assert not re.search("cret|hush", "".join(capsys.readouterr()))


def test_https_through_a_proxy(server, tmp_path, monkeypatch, capsys):
    publish()
    subject = (
        "-subj",
        "/CN=test",
        "-addext",
        "subjectAltName=DNS:release.invalid",
        "-addext",
        "basicConstraints=CA:FALSE",
    )
    run(
        need_program("openssl"),
        *["req", "-x509", "-newkey", "rsa:2048", "-nodes", "-keyout", "key", "-out", "certificate"],
        *subject,
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain("certificate", "key")
    monkeypatch.setenv("HTTPS_PROXY", server.url)
    with Server(tmp_path / "release", context) as secure:
        url = secure.url.replace("127.0.0.1", "release.invalid")
        assert install(url) == BUILT and "certificate" in capsys.readouterr().out
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "certificate"))
        assert install(url) == PREBUILT


def test_static_hidden_optional_and_bundled_libraries():
    library("a.o", "int a = 1;", "-c")
    run("ar", "rcs", "liba.a", "a.o")
    library("elsewhere/libc2.so", "int c = 300;", "-Wl,-soname,libc2.so.2")
    library("out/lib/libb.so", "extern int c; int b() { return 20 + c; }", "-Lelsewhere", "-lc2")
    prelude = "#ifndef HAVE_GONE\nextern int a, b();\n#endif\n#define VALUE a + b()"
    deps = ["a[hidden] @ .", "b @ out", "gone[optional] @ nowhere"]
    wheel = make_wheel(prelude, deps=deps, bundle="elsewhere/*.so")
    zipfile.ZipFile(wheel).extractall("site")
    shutil.rmtree("out"), shutil.rmtree("elsewhere")
    assert sorted(os.listdir("site/tiny.libs")) == ["libb.so", "libc2.so.2"]
    assert run_python("import tiny; print(tiny.value())", cwd="site") == "321"
    assert " a\n" not in run("nm", "-D", f"site/tiny{sysconfig.get_config_var('EXT_SUFFIX')}")


def test_metadata_needs_neither_torch_nor_nvcc(tmp_path, monkeypatch):
    shutil.copytree(
        REPOSITORY / "examples/package", "package", ignore=shutil.ignore_patterns("out")
    )
    code = """
        import sys
        sys.modules["torch"] = None
        from setuptools import build_meta
        print(build_meta.prepare_metadata_for_build_wheel("."), build_meta.build_sdist("."))
    """
    monkeypatch.setenv("CUDA_HOME", "/nowhere")
    assert run_python(code, cwd="package").endswith("tilemul-1.0.0.dist-info tilemul-1.0.0.tar.gz")


@pytest.mark.slow
@pytest.mark.exhaustive
def test_the_example_by_both_routes(server, tmp_path, monkeypatch):
    wheel_toolkit()
    monkeypatch.setenv("PYTHONPATH", str(need_tool("packages")), prepend=":")
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", "9.0")
    monkeypatch.setenv("FERRULE_WHEEL_MIRROR", server.url)
    # Its libraries are found beside it, as they would be in one environment.
    nvidia = Path(need_package("nvidia").__path__[0])

    def check(site):
        (tmp_path / site / "nvidia").symlink_to(nvidia)
        code = """
            import sys; sys.modules["ferrule"] = None
            from tilemul import ops
            print(ops.tile_count(1000), ops.nccl_version() // 10000, ops.nvshmem_version())
        """
        assert run_python(code, cwd=site) == "4 2 3"
        (library,) = (tmp_path / site).glob("tilemul/_ops*.so")
        assert device_code(library) == {"sm_90"}
        assert "$ORIGIN/../nvidia/nccl/lib" in run("readelf", "-d", library)

    for folder in "built", "fetched":
        shutil.copytree(
            REPOSITORY / "examples/package", folder, ignore=shutil.ignore_patterns("out", "build")
        )
    run("make", "-C", "built")
    run(*PIP, "install", *PIP_OPTIONS, "--target", "one", "./built")
    run(
        *PIP,
        "wheel",
        *PIP_OPTIONS,
        "-w",
        "raw",
        "./built",
        env={**os.environ, "TILEMUL_RELEASE": "1"},
    )
    monkeypatch.setenv("PATH", os.path.dirname(sys.executable), prepend=":")
    run("make", "-C", "built", "repair", "WHEEL=../raw/*.whl", "INTO=../release/v1.0.0")
    (repaired,) = Path("release/v1.0.0").iterdir()
    libraries = [Path(it).name for it in zipfile.ZipFile(repaired).namelist() if "/lib" in it]
    assert "-manylinux_" in repaired.name and libraries == ["libtilecore.so.1"]
    shutil.rmtree("built")
    check("one")
    run_ferrule("wheels", "index", "release")
    monkeypatch.setenv("FERRULE_PREBUILT_ONLY", "1")
    run(*PIP, "wheel", *PIP_OPTIONS, "-w", "got", "./fetched")
    run(*PIP, "install", *PIP_OPTIONS, "--target", "two", *Path("got").iterdir())
    assert Path("two/tilemul-1.0.0.dist-info").is_dir()
    check("two")
