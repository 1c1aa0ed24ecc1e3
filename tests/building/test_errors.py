"""Each failure names its cause."""

import os
import pickle
import subprocess
import sys
from pathlib import Path

import pytest

import ferrule
import ferrule.triton
from messages import messages_fixture  # noqa: F401
from support import need_package, only_on_path, run, script, start_python, wheel_toolkit, write


def failure(call, kind=ferrule.BuildError):
    with pytest.raises(kind) as caught:
        call()
    return caught.value


def test_the_first_real_error_leads(project, compiler, messages):
    project.source('#warning "not an error: at all"\n#include "absent.h"')
    messages.name_path(os.environ["CC"], f"<{compiler}>")
    error = messages.error(project.build)
    *_, command, log = str(error).splitlines()
    assert isinstance(error, RuntimeError)
    assert (command, log) == (f"command: {error.command}", f"log: {error.log_path}")
    assert "not an error" in error.output and error.output in error.log_path.read_text()
    again = subprocess.run(error.command, shell=True, capture_output=True, text=True, check=False)
    assert "absent.h" in again.stderr


def test_inline_errors_name_their_argument(messages):
    text = "\n".join(f"int {it};" for it in ("a", "b = c", "d = e"))
    error = messages.error(ferrule.load_inline, "tiny", text)
    assert error.diagnostic.startswith("cpp_source:2:9: error: ")
    assert error.diagnostic.endswith("(1 more error in the log)")


def test_errors_cross_processes_whole(project, messages):
    error = messages.error(project.build, ldflags="-lnowhere")
    copy = pickle.loads(pickle.dumps(error))
    assert (type(copy), str(copy), copy.log_path) == (type(error), str(error), error.log_path)
    assert "cannot find -lnowhere" in copy.diagnostic and copy.hint == error.hint


def test_a_failure_is_never_remembered(project, tmp_path, monkeypatch):
    broken = write(tmp_path / "broken")
    flaky = f'[ -e {broken} ] && {{ echo "error: no licence"; exit 1; }}\nexec cc "$@"'
    monkeypatch.setenv("CC", str(script(tmp_path / "cc", flaky)))
    for _ in range(2):
        assert failure(project.build).diagnostic == "error: no licence"
    broken.unlink()
    project.expect(1)


@pytest.mark.parametrize("body", ["kill -9 $$", "true", "exit 3"], ids=["killed", "0", "3"])
def test_a_compiler_that_says_nothing(project, tmp_path, monkeypatch, body, messages):
    monkeypatch.setenv("CC", str(script(tmp_path / "cc", body)))
    messages.error(project.build)


def test_a_compiler_that_cannot_start(project, tmp_path, monkeypatch, messages):
    write(tmp_path / "cc", "#!/no/such/shell\n").chmod(0o755)
    monkeypatch.setenv("CC", str(tmp_path / "cc"))
    messages.error(project.build)


@pytest.mark.parametrize(
    "value",
    ["", "/usr", "/no/such/cc -O2", "no-such-cc", "./project/src/main.c", "cc 'a"],
    ids=["empty", "folder", "missing", "not on PATH", "not a program", "unclosed quote"],
)
def test_an_unusable_compiler_variable(project, monkeypatch, value, messages):
    monkeypatch.setenv("CC", value)
    error = messages.error(project.build)
    assert str(error).splitlines()[0] == f"Error building extension 'tiny': {error.diagnostic}"


@pytest.fixture
def hide(monkeypatch):
    """Makes packages look as if they were not installed."""
    describe = ferrule._host.describe

    def hide(*names):
        def without(deps):
            host = describe(deps)
            return {**host, "packages": {**host["packages"], **{name: [] for name in names}}}

        monkeypatch.setattr(ferrule._host, "describe", without)

    return hide


@pytest.mark.parametrize("source", ["a.c", "a.cpp"])
def test_no_compiler(source, hide, tmp_path, monkeypatch, messages):
    hide("ziglang")
    only_on_path(monkeypatch, tmp_path / "bin")
    messages.error(ferrule.build, "tiny", write(Path(source)))


def test_a_missing_dependency_is_suggested(project, messages):
    project.source("#include <nanobind/nanobind.h>")
    messages.error(project.build)


def test_a_dependency_that_is_not_installed(project, hide, messages):
    hide("nanobind")
    messages.error(project.build, deps="nanobind")


def test_a_dependency_that_does_not_import(project, tmp_path, monkeypatch, messages):
    write(tmp_path / "site/torch/__init__.py", "raise ImportError('libtorch.so is damaged')")
    monkeypatch.delitem(sys.modules, "torch", raising=False)
    monkeypatch.syspath_prepend(tmp_path / "site")
    messages.command("build", "tiny", project.main, "--dep", "torch")


def test_a_pasted_character_is_pointed_out(project):
    project.source("int a = \N{LEFT DOUBLE QUOTATION MARK}1;")
    assert failure(project.build).hint.startswith("retype that line")


def test_a_process_that_ignores_its_children_is_told_so(project, messages):
    code = "import signal, ferrule; signal.signal(signal.SIGCHLD, signal.SIG_IGN); "
    traceback = start_python(code + project.load_code()).communicate()[1]
    messages.text(traceback[traceback.index("\nferrule.") :].strip())


def test_an_unusable_cache_folder(project, tmp_path, monkeypatch, messages):
    monkeypatch.setenv("FERRULE_CACHE_DIR", str(write(tmp_path / "file") / "cache"))
    assert str(tmp_path / "file") in messages.error(project.build).diagnostic


BAD_ARGUMENTS = {
    "name is a path": {"name": "../up"},
    "name has a hyphen": {"name": "my-ext"},
    "name is None": {"name": None},
    "no sources": {"sources": []},
    "absent source": {"sources": "absent.c"},
    "source is a folder": {"sources": "project"},
    "source is a header": {"sources": "project/include/value.h"},
    "source is an object": {"sources": "a.o"},
    "source has no suffix": {"sources": "loop"},
    "source in UTF-16": {"sources": "wide.c"},
    "source is a number": {"sources": [1]},
    "sources is a number": {"sources": 1},
    "huge source": {"sources": "huge.c"},
    "too many sources": {"sources": ["a.c"] * 10_001},
    "unknown dependency": {"deps": ["boost"]},
    "unknown option of a dependency": {"deps": "nccl[fast]"},
    "dependency in an empty folder": {"deps": "extra @ project"},
    "unclosed quote": {"cflags": "-DA='b"},
    "command substitution": {"cflags": "$(pkg-config --cflags z)"},
    "NUL in a flag": {"cflags": ["-DA=\0"]},
    "huge flag": {"cflags": ["-D" + "a" * 2**17]},
    "absent response file": {"cflags": ["@absent"]},
    "response file is a device": {"cflags": ["@/dev/zero"]},
    "response file in UTF-16": {"cflags": ["@wide.c"]},
    "huge response file": {"cflags": ["@huge.c"]},
    "response file names itself": {"cflags": ["@loop"]},
}


@pytest.mark.parametrize("case", BAD_ARGUMENTS)
def test_bad_arguments(project, tmp_path, case, messages):
    write(tmp_path / "wide.c", "int a;".encode("utf-16"))
    write(tmp_path / "loop", "@loop @loop")
    write(tmp_path / "a.o")
    os.truncate(write(tmp_path / "huge.c"), 2**40)
    arguments = {"name": "tiny", "sources": project.sources, **BAD_ARGUMENTS[case]}
    messages.error(ferrule.build, **arguments)


BAD_BINDINGS = {
    "function name is code": {"functions": 'f", 0); abort(); //', "deps": "pybind11"},
    "NUL in a docstring": {"functions": {"f": "a\0b"}, "deps": "pybind11"},
    "no binding library": {"functions": "f"},
    "dotted module name": {"name": "a.1", "functions": "f", "deps": "pybind11"},
    "source is a number": {"cpp_source": [1]},
}


@pytest.mark.parametrize("case", BAD_BINDINGS)
def test_bindings_that_cannot_be_written(case, messages):
    arguments = {"name": "tiny", "cpp_source": "void f() {}", **BAD_BINDINGS[case]}
    messages.error(ferrule.load_inline, **arguments)


BAD_VARIABLES = {
    "size limit": {"FERRULE_CACHE_MAX_SIZE": "lots"},
    "unknown launcher": {"FERRULE_LAUNCHER": "ccache"},
    "absent launcher": {"FERRULE_LAUNCHER": "/absent/distcc"},
    "scheme of the shared cache": {"FERRULE_REMOTE_CACHE": "gopher://"},
    "no bucket": {"FERRULE_REMOTE_CACHE": "s3://"},
    "timeout": {"FERRULE_REMOTE_CACHE": "{tmp}/shared", "FERRULE_REMOTE_TIMEOUT": "soon"},
}


@pytest.mark.parametrize("case", BAD_VARIABLES)
def test_bad_variables(case, project, tmp_path, monkeypatch, messages):
    for name, value in BAD_VARIABLES[case].items():
        monkeypatch.setenv(name, value.format(tmp=tmp_path))
    messages.error(project.build)


def fake_cuda(home, version=13020):
    write(home / "include/cuda_runtime_api.h", f"#define CUDART_VERSION {version}\n")
    script(home / "bin/nvcc", 'echo "nvcc fatal   : no licence"; exit 1')
    return home


class TestToolkits:
    @pytest.fixture(autouse=True)
    def toolkits(self, hide, tmp_path, monkeypatch):
        hide("nvidia")
        monkeypatch.setenv("CONDA_PREFIX", str(fake_cuda(tmp_path / "cuda")))
        write(tmp_path / "rocm/include/hip/hip_runtime.h")
        monkeypatch.setenv("ROCM_HOME", str(tmp_path / "rocm"))

    @pytest.mark.parametrize(
        "variable, source, deps",
        [
            ("CUDA_HOME", "a.cu", []),
            ("CUDA_PATH", "a.cu", []),
            ("ROCM_HOME", "a.hip", []),
            ("CUDNN_HOME", "a.cpp", ["cudnn"]),
        ],
        ids=["CUDA_HOME", "CUDA_PATH", "ROCM_HOME", "CUDNN_HOME"],
    )
    def test_a_wrong_home(self, variable, source, deps, monkeypatch, messages):
        monkeypatch.setenv(variable, "/nowhere")
        messages.error(ferrule.build, "tiny", write(Path(source)), deps=deps)

    def test_a_home_without_nvcc(self, tmp_path, monkeypatch, messages):
        (fake_cuda(tmp_path / "headers") / "bin/nvcc").unlink()
        monkeypatch.setenv("CUDA_HOME", str(tmp_path / "headers"))
        messages.error(ferrule.build, "tiny", write(Path("a.cu")))

    def test_an_incomplete_toolkit(self, messages):
        source = write(Path("a.c"), "#include <crt/absent.h>")
        messages.error(ferrule.build, "tiny", source, deps="cuda")

    def test_an_nvcc_of_another_release(self, tmp_path, messages):
        script(
            fake_cuda(tmp_path / "cuda", 12040) / "bin/nvcc",
            f'exec "{wheel_toolkit()}/bin/nvcc" "$@"',
        )
        messages.error(ferrule.build, "tiny", write(Path("a.cu")), cuda_archs="9.0")

    def test_a_host_compiler_that_nvcc_refuses(self, tmp_path, monkeypatch, messages):
        monkeypatch.setenv("CUDA_HOME", str(wheel_toolkit()))
        only_on_path(monkeypatch, tmp_path / "bin", "gcc", "c++", "as", "ld")
        too_new = script(tmp_path / "gcc", 'exec gcc -w -U__GNUC__ -D__GNUC__=39 "$@"')
        monkeypatch.setenv("CC", str(too_new))
        messages.error(ferrule.build, "tiny", write(Path("a.cu")), cuda_archs="9.0")

    def test_a_rocm_without_a_compiler(self, tmp_path, monkeypatch, messages):
        only_on_path(monkeypatch, tmp_path / "bin", "cc", "c++")
        messages.error(ferrule.build, "tiny", write(Path("a.hip")), cuda_archs="gfx90a")

    @pytest.mark.parametrize("source", ["a.cu", "a.hip"])
    def test_an_unknown_architecture(self, source, monkeypatch, messages):
        messages.error(ferrule.build, "tiny", write(Path(source)), cuda_archs="Hoper")
        for variable in "TORCH_CUDA_ARCH_LIST", "PYTORCH_ROCM_ARCH":
            monkeypatch.setenv(variable, "Hoper")
        messages.error(ferrule.build, "tiny", source)

    def test_architectures_that_are_given_twice(self, messages):
        options = {"cuda_archs": "9.0", "cuda_flags": "-arch=sm_80"}
        messages.error(ferrule.build, "tiny", write(Path("a.cu")), **options)

    def test_a_name_that_nvcc_cannot_take(self, messages):
        messages.error(ferrule.build, "tiny", write(Path("a,b.cu")), cuda_archs="9.0")

    def test_no_visible_gpu(self, messages):
        messages.error(ferrule.build, "tiny", write(Path("a.cu")))


class TestLoading:
    """The sources lack Python.h, which would take most of the time."""

    def test_no_module(self, messages):
        messages.error(ferrule.load_inline, "tiny", c_source="int a;")

    @pytest.mark.parametrize(
        "symbol", ["absent", "PyFrom_TheFuture", "cuLaunchKernel", "_ZN3c101fEv"]
    )
    def test_an_undefined_symbol(self, symbol, messages):
        text = f"extern int {symbol}; int *address = &{symbol};"
        messages.error(ferrule.load_inline, "tiny", c_source=text)

    @pytest.mark.parametrize("subject", ["its operators are", "type A is"])
    def test_something_is_registered_twice(self, subject, messages):
        text = f"""
            extern void *PyExc_ImportError, *PyErr_Format(void *, const char *, ...);
            void *PyInit_tiny(void) {{
                return PyErr_Format(PyExc_ImportError, "{subject} already registered");
            }}
        """
        messages.error(ferrule.load_inline, "tiny", c_source=text)

    def test_a_missing_library(self, tmp_path, messages):
        run("cc", "-shared", write(Path("far.c"), "int far;"), "-o", "libfar.so")
        text, flags = "extern int far; int *address = &far;", [f"-L{tmp_path}", "-lfar"]
        messages.error(ferrule.load_inline, "tiny", c_source=text, ldflags=flags)

    def test_a_cached_library_is_built_again(self, messages):
        source = write(Path("a.c"), "extern int absent; int *address = &absent;")
        ferrule.build("tiny", source)
        messages.error(ferrule.load, "tiny", source)


class TestWhereNothingIsBuilt:
    def test_no_build(self, hide, monkeypatch, messages):
        source = write(Path("a.c"), "int a;")
        ferrule.build("tiny", source)
        monkeypatch.setenv("FERRULE_NO_BUILD", "1")
        messages.error(ferrule.build, "other", source)
        messages.error(ferrule.build, "tiny", write(source, "int ab;"))
        hide("ziglang")
        monkeypatch.setenv("PATH", "")
        messages.error(ferrule.build, "tiny", source)

    def test_a_bundle_that_does_not_match(self, hide, tmp_path, monkeypatch, messages):
        source = write(Path("a.c"), "int a;")
        ferrule.build("tiny", source)
        messages.command("cache", "export", "kernels.ferrule")
        monkeypatch.setenv("FERRULE_CACHE_DIR", str(tmp_path / "other"))
        messages.command("cache", "import", "kernels.ferrule")
        hide("ziglang")
        monkeypatch.setenv("PATH", "")
        messages.error(ferrule.build, "tiny", source, cflags="-O1")
        monkeypatch.setenv("FERRULE_NO_BUILD", "1")
        messages.error(ferrule.build, "tiny", [source, write(Path("b.c"))], deps="numpy")
        messages.error(ferrule.build, "tiny", write(source, "int ab;"))
        monkeypatch.setattr(ferrule._host, "_python_tag", lambda: "399")
        messages.error(ferrule.build, "tiny", source)


class TestWarnings:
    @pytest.mark.parametrize(
        "variable, value",
        [
            ("MAX_JOBS", "many"),
            ("FERRULE_CACHE_LAYERS", "absent"),
            ("FERRULE_REMOTE_CACHE", "{tmp}/a.c"),
            ("FERRULE_LAUNCHER", "{tmp}/distcc"),
        ],
        ids=["jobs", "layer", "shared cache", "launcher"],
    )
    def test_a_setting_that_is_passed_over(self, variable, value, tmp_path, monkeypatch, messages):
        script(tmp_path / "distcc", 'echo "no hosts" >&2; exit 1')
        monkeypatch.setenv(variable, value.format(tmp=tmp_path))
        messages.warnings(ferrule.build, "tiny", write(Path("a.c"), "int a;"))

    @pytest.mark.parametrize(
        "text",
        [
            '__asm__(".incbin \\"DATA\\"");',
            "#define HAVE(x) __has_include(#x)\n#if HAVE(a.h)\n#endif",
        ],
        ids=["incbin", "computed header name"],
    )
    def test_a_result_that_is_not_cached(self, text, tmp_path, messages):
        text = text.replace("DATA", str(write(tmp_path / "data", "1")))
        messages.warnings(ferrule.build, "tiny", write(Path("a.c"), text))


class TestTorch:
    """No source includes torch's headers."""

    @pytest.fixture
    def drop_in(self):
        return need_package("ferrule.torch")

    def test_bad_arguments(self, drop_in, messages):
        messages.error(drop_in.load, "tiny", "a.cpp", is_standalone=True)
        messages.error(drop_in.load, "tiny", "a.cu", with_cuda=False)
        messages.error(drop_in.load, "tiny", "absent.cpp")
        messages.error(drop_in.load_inline, "tiny", "", functions=1)

    def test_a_compile_error(self, drop_in, capfd, messages):
        source = write(Path("a.cpp"), "#warning mild\n#include <absent.h>")
        messages.error(drop_in.load, "tiny", source)
        messages.error(drop_in.load, "tiny", source, verbose=True)
        messages.text("[stdout]\n{}[stderr]\n{}".format(*capfd.readouterr()).strip())

    def test_a_file_that_is_no_library(self, drop_in, tmp_path, messages):
        write(tmp_path / "tiny.so", b"\x7fELF")
        messages.error(drop_in._import_module_from_library, "tiny", tmp_path, True)

    @pytest.mark.parametrize("version", [None, "10.2", "13.0", "99.1"])
    def test_a_torch_for_another_cuda(self, version, drop_in, tmp_path, monkeypatch, messages):
        monkeypatch.setattr("torch.version.cuda", version)
        monkeypatch.setenv("CUDA_HOME", str(fake_cuda(tmp_path / "cuda")))
        monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", "9.0")
        messages.error(drop_in.load, "tiny", write(Path("a.cu")))

    def test_an_old_compiler(self, drop_in, tmp_path, messages):
        old = script(tmp_path / "g++", 'exec g++ -w -U__GNUC__ -D__GNUC__=4 "$@"')
        assert not messages.warnings(drop_in.check_compiler_abi_compatibility, str(old))

    def test_a_build_that_is_handed_to_torch(self, drop_in, monkeypatch, messages):
        original = need_package("torch.utils.cpp_extension")
        monkeypatch.setattr(original, "load", lambda name, sources, **_: None)
        messages.warnings(drop_in.load, "tiny", "a.sycl")
        monkeypatch.setattr(original, "_write_ninja_file", lambda: None)
        messages.warnings(drop_in.load, "tiny", "a.cpp")
        monkeypatch.setattr(original, "load", drop_in.load)
        messages.error(drop_in.load, "tiny", "a.cpp")


class TestTriton:
    def test_bad_arguments(self, messages):
        messages.error(ferrule.triton.compile_so_from_src, "", "tiny", language="rust")
        messages.error(ferrule.triton.compile_so_from_file, "a.rs", "tiny")
        messages.error(ferrule.triton.compile_so_from_file, "absent.c", "tiny")

    def test_a_compile_error(self, messages):
        messages.error(ferrule.triton.compile_module_from_src, "#include <cuda_runtime.h>", "tiny")

    def test_a_wrong_name(self, messages):
        messages.error(ferrule.triton.compile_module_from_src, "int PyInit_other;", "tiny")
