"""Bundles and layers: builds that load where nothing can be built."""

import os
import re
import shutil
import zipfile

import pytest

import ferrule
from support import (
    Project,
    ask_ferrule,
    files_in,
    module_text,
    need_package,
    need_program,
    run,
    run_ferrule,
    run_python,
    wheel_toolkit,
    write,
)


@pytest.fixture(autouse=True)
def without_zig(monkeypatch):
    """It would be a compiler even with an empty PATH."""
    describe = ferrule._host.describe

    def without(deps):
        host = describe(deps)
        return {**host, "packages": {**host["packages"], "ziglang": []}}

    monkeypatch.setattr(ferrule._host, "describe", without)


@pytest.fixture
def deploy(tmp_path, monkeypatch):
    """Exports the cache, and moves to a machine with only that and a copy of the project."""

    def move():
        exported = ask_ferrule("cache", "export", "out/kernels.ferrule")
        monkeypatch.setenv("FERRULE_CACHE_DIR", str(tmp_path / "layer"))
        assert ask_ferrule("cache", "import", "out/kernels.ferrule") == exported
        shutil.rmtree(tmp_path / "cache")
        monkeypatch.setenv("FERRULE_CACHE_DIR", str(tmp_path / "empty"))
        monkeypatch.setenv("FERRULE_CACHE_LAYERS", str(tmp_path / "layer"))
        monkeypatch.setenv("PATH", "")
        return Project(tmp_path / "deployed")

    return move


@pytest.fixture
def bundle(project, tmp_path, monkeypatch):
    project.build()
    ask_ferrule("cache", "export", "bundle")
    monkeypatch.setenv("FERRULE_CACHE_DIR", str(tmp_path / "other"))
    return tmp_path / "bundle"


@pytest.mark.parametrize("variable", ["FERRULE_CACHE_LAYERS", "FERRULE_CACHE_DIR"])
def test_it_loads_with_an_empty_path_from_a_read_only_folder(
    variable, project, deploy, tmp_path, monkeypatch
):
    path, inline = os.environ["PATH"], f"ferrule.load_inline('tiny', c_source={module_text(7)!r})"
    project.build()
    run_python(f"import ferrule; {inline}")
    deployed, layer = deploy(), tmp_path / "layer"
    monkeypatch.setenv("PATH", path)
    monkeypatch.delenv("FERRULE_CACHE_LAYERS")
    monkeypatch.setenv(variable, str(layer))
    code = f"""
        import sys, ferrule
        sys.path = [it for it in sys.path if "site-packages" not in it]
        print({deployed.load_code()}, {inline}.value(), {inline}.__file__)
    """
    mounts = f"mount --bind -o ro {layer} {layer}; export PATH="
    assert run_python(code, mounts=mounts).startswith(f"1 7 {layer}/")


def test_a_torch_extension_with_cuda_needs_no_toolkit(deploy, tmp_path, monkeypatch):
    drop_in = need_package("ferrule.torch")
    wheel_toolkit()

    def load(architectures):
        monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", architectures)
        text, kernel = module_text(5), "__global__ void kernel() {}"
        return drop_in.load_inline("tiny", text, kernel, no_implicit_headers=True)

    built = [load(it).__file__.rpartition("files-v1")[2] for it in ("8.0;8.6", "9.0")]
    deploy()
    monkeypatch.setenv("CUDA_HOME", str(tmp_path / "no toolkit"))
    monkeypatch.setenv("TORCH_EXTENSIONS_DIR", str(tmp_path / "other folder"))
    monkeypatch.setenv("FERRULE_NO_BUILD", "1")
    assert load("8.6").__file__.endswith(built[0])
    assert load("9.0").__file__.endswith(built[1]) and load("").value() == 5
    with pytest.raises(ferrule.BuildError, match="no code for sm_90a, only for sm_"):
        load("9.0a")

    torch = need_package("torch")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (8, 9))
    assert load("").__file__.endswith(built[0])
    monkeypatch.setattr(torch, "__version__", "2.99.0")
    with pytest.raises(ferrule.BuildError, match=r"torch differs \(`2.16.* there, `2.99.0 "):
        load("9.0")


@pytest.mark.parametrize(
    "change, expected",
    [
        (lambda it: it.source("#define VALUE 2"), "main.c` changed"),
        (lambda it: it.header(2), "value.h` changed"),
        (lambda it: it.header(1, "first"), "first/value.h` appeared"),
        (lambda it: (it.root / "include/value.h").unlink(), "value.h` is gone"),
        (lambda it: it.options.update(cflags="-O1"), "the flags differ (added `-O1`)"),
        (lambda it: it.options.update(deps="numpy"), "the dependencies differ (added `numpy`)"),
        (lambda it: it.add_sources(1), "the files on the command differ (added `0.c`)"),
    ],
)
def test_a_miss_says_what_differed(change, expected, project, deploy, monkeypatch):
    project.build()
    deployed = deploy()
    deployed.expect(1)
    change(deployed)
    with pytest.raises(ferrule.ToolchainError, match=f"compiler.*{re.escape(expected)}"):
        deployed.build()
    monkeypatch.setenv("FERRULE_NO_BUILD", "1")
    with pytest.raises(ferrule.BuildError, match=f"NO_BUILD is set.*{re.escape(expected)}"):
        deployed.build()


@pytest.mark.parametrize("route", ["archive", "full path", "library", "current folder"])
def test_the_projects_other_files_count_too(route, project, deploy, tmp_path, monkeypatch):
    file = write(tmp_path / "extra/include/extra.h", "int extra(void);")
    options = {
        "archive": {"ldflags": [tmp_path / "extra/libextra.a"]},
        "full path": {"cflags": ["-include", file]},
        "library": {"deps": "extra[static] @ extra", "cflags": "-include extra.h"},
        "current folder": {"cflags": "-include extra/include/extra.h"},
    }[route]
    run("cc", "-c", write(tmp_path / "extra.c", "int extra(void) { return 1; }"))
    run("ar", "rc", tmp_path / "extra/libextra.a", "extra.o")
    project.build(**options)
    deployed = deploy()
    assert deployed.value(**options) == 1
    write(tmp_path / "extra/libextra.a" if route == "archive" else file, "other")
    with pytest.raises(ferrule.ToolchainError, match=r"extra\.[ah]` changed"):
        deployed.build(**options)


def test_another_python_is_named(project, deploy, monkeypatch):
    project.build()
    deployed = deploy()
    monkeypatch.setattr(ferrule._host, "_python_tag", lambda: "399")
    with pytest.raises(ferrule.ToolchainError, match=r"Python differs \(`3\d+` there, `399` here"):
        deployed.build()


def test_another_compiler_builds_unless_told_not_to(project, deploy, monkeypatch):
    path, clang = os.environ["PATH"], need_program("clang-19")
    project.build()
    deployed = deploy()
    monkeypatch.setenv("PATH", path)
    assert "/layer/" in str(deployed.build().path)
    monkeypatch.setenv("CC", clang)
    monkeypatch.setenv("FERRULE_NO_BUILD", "1")
    assert "/layer/" in str(deployed.build().path)
    monkeypatch.delenv("FERRULE_NO_BUILD")
    assert not deployed.build().cached


def test_no_build_with_nothing_imported(project, monkeypatch):
    project.build()
    monkeypatch.setenv("FERRULE_NO_BUILD", "1")
    project.expect(1)
    project.header(2)
    with pytest.raises(ferrule.BuildError, match=r"NO_BUILD is set, but `.*value.h` changed"):
        project.build()
    project.header(1)
    monkeypatch.setenv("PATH", "")
    with pytest.raises(ferrule.BuildError, match="no build of that name has been imported"):
        project.build()


def test_any_cache_is_a_layer_and_is_left_untouched(project, cache, tmp_path, monkeypatch):
    library = project.build().path
    for path in cache.rglob("*"):
        os.utime(path, (1, 1))
    monkeypatch.setenv("FERRULE_CACHE_DIR", str(tmp_path / "own"))
    monkeypatch.setenv("FERRULE_CACHE_LAYERS", f"{tmp_path}/absent:{cache}")
    assert project.build().path == library
    assert {path.stat().st_mtime for path in cache.rglob("*")} == {1}

    library.write_bytes(b"damaged")
    with pytest.warns(UserWarning, match="absent`, which is not a folder"):
        project.expect(1)
    assert library.read_bytes() == b"damaged"


def rewritten(bundle, change):
    with zipfile.ZipFile(bundle) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(bundle, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in change(members).items():
            archive.writestr(name, data)


def changing(start, change):
    return lambda members: {
        name: change(data) if name.startswith(start) else data for name, data in members.items()
    }


@pytest.mark.parametrize(
    "change, expected",
    [
        (changing("files/", lambda it: it[:-1] + b"!"), "does not match its digest"),
        (changing("lists/", lambda it: it[:-1]), "does not match its digest"),
        (changing("ferrule-", lambda it: it[:-1]), "it is damaged"),
        (changing("files/", lambda _: bytes(2 << 20)), "the limit is 1000000: raise --max-size"),
        (lambda it: {"ferrule-bundle-v1": it["ferrule-bundle-v1"]}, "a file is missing"),
        (lambda _: {"ferrule-bundle-v2": b""}, "a later Ferrule wrote it"),
        (lambda _: {"README": b""}, "it is not a bundle"),
    ],
)
def test_a_bad_bundle_adds_no_extension(change, expected, bundle):
    rewritten(bundle, change)
    done = run_ferrule("cache", "import", bundle, "--max-size", "1MB")
    assert done.returncode == 2 and expected in done.stderr
    assert ask_ferrule("cache", "list") == {"extensions": []}


def test_a_bundles_own_names_are_not_paths(bundle, project, tmp_path):
    before = files_in(tmp_path)
    rewritten(bundle, lambda it: {**it, "../outside": b"", f"{tmp_path}/outside": b""})
    ask_ferrule("cache", "import", bundle)
    assert [it for it in files_in(tmp_path) if "other" not in it.parts] == before
    assert project.build().cached


def test_an_empty_cache_does_not_replace_a_bundle(bundle):
    before = bundle.read_bytes()
    done = run_ferrule("cache", "export", bundle)
    assert done.returncode == 2 and "there are no extensions" in done.stderr
    assert bundle.read_bytes() == before
