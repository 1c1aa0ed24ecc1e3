"""What a release stored still serves, and what it offered is still there.

The files in each folder of `released` come from that commit, through golden.py and surface.py.
"""

import json
import shutil
import zipfile
from pathlib import Path

import pytest

import golden
import surface
from server import Server
from support import REPOSITORY, ask_ferrule, need_package, run_python, write

# Results under the released keys of these requests may be wrong. See plan/revision.rs.
CUT = "inline c++", "torch", "cuda"
RELEASES = [REPOSITORY / "tests/released" / name for name in ("aa6e383", "9055172")]


@pytest.fixture(params=RELEASES, ids=lambda it: it.name)
def released(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "released")


def test_nothing_has_left_the_public_surface():
    need_package("torch")
    offered = {line for it in RELEASES for line in (it / "surface.txt").read_text().splitlines()}
    # CHANGELOG.md has the upgrade step for these names.
    names = "lean_headers", "separate_bindings", "late_naming"
    removed = {it for it in offered if any(name in it for name in names)}
    assert offered - surface.surface() == removed


def test_the_keys_of_fixed_requests():
    first, second = (json.loads((it / "keys.json").read_text()) for it in RELEASES)
    current = golden.current_keys()
    assert current.keys() == first.keys()
    for name, keys in current.items():
        request, bucket = name.split(", ")
        # An imported bundle still serves a machine that has no compiler.
        if request in CUT and bucket != "imported-v1":
            assert keys and not set(keys) & {*first[name], *second[name]}, name
        else:
            assert keys == first[name] == second[name], name


@pytest.mark.parametrize("word", ["__FILE__", "assert", "#embed"])
def test_c_whose_header_may_have_been_built_wrongly_has_no_released_key(word):
    code = f"""write(Path('include/part7.h'), '// {word}')
ferrule.build(**PLAIN_C)
print(*(it.parent.name + it.name for it in ROOT.glob('cache/objects-v1/*/*')))"""
    keys = set(golden.isolated(code).splitlines()[-1].split())
    released = json.loads((RELEASES[1] / "keys.json").read_text())["c, objects-v1"]
    # Only one of the two sources includes the header.
    assert len(keys) == 2 and len(keys & set(released)) == 1


@pytest.mark.parametrize(
    "preparation",
    [
        "os.environ['FERRULE_CACHE_DIR'] = '%s/cache'",
        "os.environ['FERRULE_CACHE_LAYERS'] = '%s/cache'",
        "os.environ.update(FERRULE_REMOTE_CACHE='%s/remote', FERRULE_REMOTE_SECRET=SECRET)",
        "command('cache', 'import', '%s/bundle.ferrule')",
        "command('cache', 'import', '%s/bundle.ferrule'); os.environ['CC'] = 'absent'",
        "os.environ['FERRULE_CACHE_DIR'] = '%s/cache'; os.environ['CC'] = 'absent'",
    ],
    ids=["cache", "layer", "remote", "bundle", "bundle-no-compiler", "imported-no-compiler"],
)
def test_a_plain_c_extension_serves_with_no_compile(released, preparation):
    printed = golden.isolated(f"{preparation % released}\nshow_plain_c()")
    assert printed.splitlines()[-1] == "42 cached"


@pytest.mark.parametrize(
    "variable, place, extensions",
    [
        ("FERRULE_CACHE_DIR", "cache", "extensions-v1"),
        ("FERRULE_REMOTE_CACHE", "remote", "v1/extensions"),
    ],
)
def test_its_objects_serve_by_themselves(released, variable, place, extensions):
    shutil.rmtree(released / place / extensions)
    printed = golden.isolated(
        f"os.environ[{variable!r}] = {str(released / place)!r}\n"
        "sys.stderr = sys.stdout\n"
        "ferrule.build(**PLAIN_C, verbose=True)\n"
        "show_plain_c()"
    )
    assert " -c " not in printed and printed.endswith("42 cached")
    # A shared cache has no links.
    assert (" -shared " in printed) == (place == "remote")


@pytest.mark.parametrize(
    "preparation",
    [
        "os.environ['FERRULE_REMOTE_CACHE'] = '%s/signed'",
        "command('cache', 'import', '%s/signed.ferrule'); os.environ['CC'] = 'absent'",
    ],
)
def test_signatures(preparation):
    trust = f"os.environ['FERRULE_TRUSTED_KEYS'] = '{RELEASES[1]}/key'"
    printed = golden.isolated(f"{trust}\n{preparation % RELEASES[1]}\nshow_plain_c()")
    assert printed.splitlines()[-1] == "42 cached"


def test_the_hook_of_an_editable_install():
    hook = f"exec(Path('{RELEASES[1]}/editable_hook.txt').read_text(), {{}})"
    rebuild = "del sys.modules['golden']; sys.meta_path[0].find_spec('golden', None)"
    assert golden.isolated(f"{hook}; {rebuild}; print(ctypes.CDLL('./golden.so').value())") == "42"


def test_the_commands_read_a_released_cache(released, monkeypatch):
    monkeypatch.setenv("FERRULE_CACHE_DIR", str(released / "cache"))
    assert ask_ferrule("cache", "verify")["damaged"] == []
    assert [it["name"] for it in ask_ferrule("cache", "list")["extensions"]] == ["golden"]
    assert set(ask_ferrule("cache", "stats")["sizes"]) == {"damaged", "files", "logs", "records"}
    report = ask_ferrule("explain", "golden")
    expected = ("built", "this cache had no earlier build of it"), ("fetched", None)
    assert (report["outcome"], report["reason"]) == expected[(released / "key").exists()]
    assert ask_ferrule("explain", "broken")["outcome"] == "failed"
    ask_ferrule("cache", "clean")
    assert list((released / "cache").iterdir()) == []


def test_a_wheel_index(released, monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    with Server(released / "wheels") as server:
        command = need_package("ferrule.wheels").prebuilt_or_build(server.url)
        # As for pip's own copy of an sdist
        monkeypatch.chdir(write(Path("pip-install-1/PKG-INFO")).parent)
        golden.make_wheel("#error not to be compiled", {"bdist_wheel": command})
    (wheel,) = Path("dist").iterdir()
    zipfile.ZipFile(wheel).extractall("site")
    assert run_python("import golden; print(golden.value())", cwd="site") == "7"
