"""tools/check_layout.py, on small made-up trees."""

import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / "tools" / "check_layout.py"
USES_A = "use crate::a::A; pub struct B;"


@pytest.fixture
def check(tmp_path):
    """Writes the files and returns what the script finds wrong with them."""

    def check(files, under="crates/demo/src"):
        for name, text in files.items():
            path = tmp_path / under / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
        done = subprocess.run([sys.executable, SCRIPT, tmp_path], capture_output=True, text=True)
        assert (done.returncode, done.stderr) == (1 if done.stdout else 0, "")
        return done.stdout

    return check


def test_a_cycle_is_printed_with_the_import_behind_each_edge(check):
    found = check({"lib.rs": "mod a; mod b;", "a.rs": "\nuse crate::b::B;", "b.rs": USES_A})
    assert found == (
        "import cycle in crates/demo/src: a.rs -> b.rs -> a.rs\n"
        "  crates/demo/src/a.rs:2 imports crate::b::B from crates/demo/src/b.rs\n"
        "  crates/demo/src/b.rs:1 imports crate::a::A from crates/demo/src/a.rs\n"
    )


@pytest.mark.parametrize(
    "code",
    [
        "use crate::{b::{self, B as C}};",
        "use super::b::*;",
        "use crate::Renamed;",
        "fn f() { crate::b::g() }",
        "fn f<'a>(x: &'a str) { let q = '\"'; super::b::g::<u8>() }",
        "mod inner { use super::super::b::B; }",
        "pub use crate::b::B; fn f(b: B) {}",
        "#[cfg(test)] fn t<X, Y>() {} use crate::b::B;",
        "struct S { #[cfg(test)] t: u8, b: crate::b::B }",
        "#[cfg(not(test))] use crate::b::B;",
    ],
)
def test_an_import(check, code):
    lib = "mod a; mod b; pub use b::B as Renamed;"
    assert "a.rs -> b.rs -> a.rs" in check({"lib.rs": lib, "a.rs": code, "b.rs": USES_A})


@pytest.mark.parametrize(
    "code",
    [
        "/// [`crate::b::B`]\nstruct A;",
        "/* /* nested */ crate::b::B */",
        'const S: &str = "\\" crate::b::B";',
        'const S: &str = r#"" crate::b::B"#;',
        "#[cfg(test)] mod tests { use crate::b::B; }",
        "#[cfg(all(test, unix))] #[inline] fn f<X, Y>() { crate::b::g() }",
        "pub use crate::b::B;",
        "pub(crate) use crate::b::B;",
        "use other::b::B;",
    ],
)
def test_not_an_import(check, code):
    assert not check({"lib.rs": "mod a; mod b;", "a.rs": code, "b.rs": USES_A})


def test_a_file_of_tests_may_import_anything(check):
    files = {"a.rs": "#[cfg(test)] mod tests;", "a/tests.rs": "use crate::b::B;", "b.rs": USES_A}
    assert not check({"lib.rs": "mod a; mod b;", **files})


def test_a_glob_leads_to_the_module_that_defines_the_name(check):
    lib = "mod a; mod b; mod c; pub use b::*; pub use c::*;"
    assert not check({"lib.rs": lib, "a.rs": "use crate::C;", "b.rs": USES_A, "c.rs": "enum C {}"})
    assert "a.rs -> b.rs -> a.rs" in check({"a.rs": "use crate::B;"})


def test_a_parent_and_its_child(check):
    assert not check({"lib.rs": "mod a; struct Top; fn f(a: u8) {}", "a.rs": "use super::Top;"})
    assert "a.rs -> lib.rs -> a.rs" in check({"lib.rs": "mod a; struct Top; fn f() { a::g() }"})


def test_folders_form_a_cycle_where_their_files_do_not(check):
    files = {
        "lib.rs": "mod a; mod b;",
        "a/mod.rs": "pub mod x; pub mod y;",
        "a/x.rs": "use crate::b::z::Z;",
        "a/y.rs": "",
        "b/mod.rs": "pub mod z;",
        "b/z.rs": "",
    }
    assert not check(files)
    assert "a/ -> b/ -> a/" in check({"b/z.rs": "use crate::a::y::Y;"})


def test_each_file_of_a_module_chosen_by_platform_is_read(check):
    lib = '#[cfg_attr(unix, path = "u.rs")] #[cfg_attr(windows, path = "w.rs")] mod a; mod b;'
    files = {"lib.rs": lib, "u.rs": "", "w.rs": "use crate::b::B;", "b.rs": USES_A}
    assert "w.rs:1 imports crate::b::B" in check(files)


@pytest.mark.parametrize(
    ("folder", "suffix"), [("crates/demo/src/deep", ".rs"), ("python/ferrule", ".py")]
)
def test_a_folder_holds_twelve_source_files(check, folder, suffix):
    files = {f"f{number}{suffix}": "" for number in range(12)}
    assert not check({**files, "notes.txt": "", f"below/f{suffix}": ""}, folder)
    assert f"{folder} holds 13 source files" in check({f"extra{suffix}": ""}, folder)


def test_the_engine_names_torch_only_in_its_framework_folder(check):
    assert not check({"ferrule-engine/src/framework/a.rs": "torch", "x/a.rs": "torch"}, "crates")
    found = check({"ferrule-engine/tests/a.rs": "\n// PyTorch"}, "crates")
    assert "crates/ferrule-engine/tests/a.rs:2" in found


@pytest.mark.parametrize("code", ["Family::Gcc", "if compiler.family == x"])
def test_only_the_family_folder_looks_at_a_compiler_family(check, code):
    allowed = {"family/a.rs": code, "b.rs": "x.family(); x.family_name; OsFamily::Unix"}
    assert not check(allowed, "crates/ferrule-toolchain/src")
    assert "crates/demo/src/a.rs:1" in check({"a.rs": code})
