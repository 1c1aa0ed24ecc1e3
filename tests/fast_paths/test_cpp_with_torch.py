"""The fast paths for C++ give what the plain ones give."""

import json
import re

import pytest

import ferrule
from reports import applied, fast_path, last_report, outcomes, steps
from support import commands_in, need_package, need_program, run_python, write

need_package("torch")

pytestmark = pytest.mark.slow

FLAGS = ["-DSOME_FLAG"]
SHIFT = """
torch::Tensor shift(torch::Tensor x, std::optional<double> by) {
  TORCH_CHECK_INDEX(x.numel() > 0, "x is empty");
  if (!by) TORCH_WARN("no shift given");
  return x + by.value_or(%d);
}
"""
TENSORS = """
#include <map>
struct Twice : torch::autograd::Function<Twice> {
  static torch::Tensor forward(torch::autograd::AutogradContext*, torch::Tensor x) { return x * 2; }
  static torch::autograd::variable_list backward(torch::autograd::AutogradContext*,
                                                 torch::autograd::variable_list grads) {
    return {grads[0] * 7};
  }
};
torch::Tensor twice(const torch::Tensor& x) { return Twice::apply(x); }
std::map<std::string, double> mixed(std::vector<int64_t> sizes, std::optional<torch::Tensor> x,
                                    std::tuple<bool, std::string> pair, at::ScalarType type) {
  // Without Python.h, `abs` would be the one for integers.
  return {{std::get<1>(pair), sizes.size() + (x ? x->numel() : abs(-0.5))},
          {c10::toString(type), __LINE__}};
}
void fail(int how) {
  TORCH_WARN("about to fail");
  TORCH_CHECK_INDEX(how != 0, "no such index");
  if (how == 1) throw std::invalid_argument("no such argument");
}
TORCH_LIBRARY(fast_paths, m) { m.def("add", [](int64_t x) { return x + 1; }); }
"""
USE_TENSORS = """
module = load_inline("tensors", SOURCE, functions=["twice", "mixed", "fail"], extra_cflags=FLAGS)
x = torch.ones(1, requires_grad=True)
module.twice(x).backward()
print(module.__name__, x.grad.item(), torch.ops.fast_paths.add(1), module.mixed.__doc__)
print([module.mixed([1, 2], it, (True, "size"), torch.half) for it in (None, torch.ones(3))])
for how in 0, 1, 2, "wrong":
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            module.fail(how)
        except Exception as error:
            print(type(error).__name__, str(error).splitlines()[0])
    print([str(it.message).partition(" (")[0] for it in caught])
"""
TENSORS_PRINT = """tensors 7.0 2 mixed(\
arg0: collections.abc.Sequence[typing.SupportsInt | typing.SupportsIndex], \
arg1: torch.Tensor | None, arg2: tuple[bool, str], arg3: torch.dtype) -> dict[str, float]

mixed

[{'Half': 16.0, 'size': 2.5}, {'Half': 16.0, 'size': 5.0}]
IndexError no such index
['about to fail']
RuntimeError no such argument
['about to fail']
['about to fail']
TypeError fail(): incompatible function arguments. The following argument types are supported:
[]"""

# The macro hides that the source needs torch::nn, and changes what the headers mean.
NETWORK = """#define STRIP_ERROR_MESSAGES
#include <torch/extension.h>
#define JOIN(a, b) a##b
using namespace torch;
PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {
  m.def("outputs", [](int size) {
    TORCH_CHECK(size > 0, "stripped away");
    return JOIN(n, n)::Linear(2, size)(torch::ones({2})).numel();
  });
}
"""
USE_NETWORK = """
module = load_inline("network", SOURCE, no_implicit_headers=True)
print(module.outputs(3))
try:
    module.outputs(0)
except RuntimeError as error:
    print("stripped away" in str(error))
"""
OWN_HEADER = """#ifndef OPS_H
#define OPS_H
#ifdef WITH_PYTHON
#include <Python.h>
#endif
#include <vector>
#include <torch/library.h>
#include <torch/torch.h>
#endif
"""
BEHIND_OWN_HEADER = """#include <ops.h>
PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {
  m.def("outputs", [](int size) { return torch::nn::Linear(2, size)(torch::ones({2})).numel(); });
}
"""
CASTER = """template <> struct pybind11::detail::type_caster<std::vector<short>> {
  PYBIND11_TYPE_CASTER(std::vector<short>, const_name("int"));
  static handle cast(const std::vector<short>&, return_value_policy, handle) {
    return PyLong_FromLong(7);
  }
};
"""


@pytest.fixture
def headers(warm_shared_cache):
    """The precompiled headers for FLAGS."""
    return [it.replace(".gch", "") for it in warm_shared_cache("--cflags", *FLAGS)]


def output_of(source, code):
    start = "import torch, warnings\nfrom ferrule.torch import load_inline\n"
    return run_python(f"{start}FLAGS = {FLAGS}\nSOURCE = {source!r}\n{code}")


@pytest.mark.parametrize("compiler", ["gcc", "clang"], indirect=True)
def test_the_edit_loop_after_warm(compiler, headers, capsys):
    drop_in, torch = need_package("ferrule.torch"), need_package("torch")
    name, doc = f"shift_{compiler}", 'Adds "by".\n\\ é'

    def check(module, default):
        *compiles, _ = commands_in("".join(capsys.readouterr()))
        assert compiles and all(any(it in " ".join(line) for it in headers) for line in compiles)
        assert applied(last_report(name))["main.cpp"] == {"prelude"}
        assert module.shift(torch.ones(1), 0.5).item() == 1.5
        with pytest.warns(UserWarning, match="no shift given"):
            assert module.shift(torch.ones(1), None).item() == 1 + default
        with pytest.raises(IndexError, match="x is empty"):
            module.shift(torch.ones(0), 1)
        assert doc in module.shift.__doc__

    options = {"functions": {"shift": doc}, "verbose": True}
    check(drop_in.load_inline(name, SHIFT % 2, extra_cflags=FLAGS, gil_not_used=True, **options), 2)
    check(ferrule.load_inline(name, SHIFT % 3, cflags=FLAGS, deps=["torch"], **options), 3)


@pytest.mark.parametrize("compiler", ["gcc"], indirect=True)
def test_behaviour_is_that_of_a_plain_build(compiler, headers):
    need_program("ld.mold")
    assert output_of(TENSORS, USE_TENSORS) == TENSORS_PRINT
    assert applied(last_report("tensors")) == {
        "main.cpp": {"prelude"},
        "tensors.so": {"fast_linker"},
    }


def test_so_it_is_with_no_prelude(compiler):
    assert output_of(TENSORS, USE_TENSORS) == TENSORS_PRINT
    assert "header_cut" in applied(last_report("tensors"))["main.cpp"]


def test_a_plain_build_has_that_behaviour(monkeypatch):
    monkeypatch.setenv("FERRULE_NO_FAST_PATHS", "1")
    assert output_of(TENSORS, USE_TENSORS) == TENSORS_PRINT
    assert applied(last_report("tensors")) == {}


@pytest.mark.parametrize("compiler", ["gcc"], indirect=True)
def test_a_new_name_or_an_edit_is_compiled_behind_the_prelude(compiler, headers):
    def load(name, body):
        source = f"double size_of(torch::Tensor x) {{ return {body}; }}"
        module = ferrule.load_inline(name, source, functions="size_of", deps="torch")
        assert module.__name__ == name and "prelude" in applied(last_report(name))["main.cpp"]
        built = [file for file, it in outcomes(last_report(name)).items() if it == "built"]
        return module.size_of(need_package("torch").ones(2)), sorted(built)

    assert load("short", "x.numel()") == (2, ["main.cpp", "short.so"])
    assert load("much_longer", "x.numel()") == (2, ["main.cpp", "much_longer.so"])
    assert load("short", "x.numel() + 1") == (3, ["main.cpp", "short.so"])


@pytest.mark.parametrize("compiler", ["gcc"], indirect=True)
def test_a_project_with_its_own_header_and_flags_shares_the_prelude(compiler, headers, tmp_path):
    write(tmp_path / "include/ops.h", OWN_HEADER)
    source = write(tmp_path / "ops.cpp", BEHIND_OWN_HEADER)
    flags = ["-DWITH_PYTHON", "-Wall", "-Werror"]
    module = ferrule.load("ops", source, deps="torch", cflags=flags, include_dirs="include")
    assert module.outputs(3) == 3 and "prelude" in applied(last_report("ops"))["ops.cpp"]


@pytest.mark.parametrize("compiler", ["gcc"], indirect=True)
def test_a_users_caster_serves_generated_bindings(compiler, headers, tmp_path):
    write(tmp_path / "include/casters", CASTER)
    source = "#include <casters>\nstd::vector<short> get() { return {}; }"
    options = {"functions": "get", "deps": "torch", "include_dirs": "include"}
    assert ferrule.load_inline("cast", source, **options).get() == 7
    assert "prelude" in applied(last_report("cast"))["main.cpp"]


@pytest.mark.parametrize(
    ("no_fast_paths", "status"), [("", "fell_back: the macro"), ("1", "skipped: ")]
)
def test_behaviour_is_kept_when_a_macro_changes_the_headers(no_fast_paths, status, monkeypatch):
    monkeypatch.setenv("FERRULE_NO_FAST_PATHS", no_fast_paths)
    assert output_of(NETWORK, USE_NETWORK) == "3\nFalse"
    assert fast_path(last_report("network"), "header_cut").startswith(status)


def test_the_edit_loop_with_clang_and_no_prelude(cache, capsys, monkeypatch):
    drop_in, torch = need_package("ferrule.torch"), need_package("torch")
    monkeypatch.setenv("CXX", need_program("clang++-19"))
    need_program("ld.mold")

    def load(name, body):
        source = f"double get(torch::Tensor x) {{ return {body}; }}"
        module = drop_in.load_inline(name, source, functions="get", verbose=True)
        assert module.__name__ == name
        *compiles, link = commands_in(capsys.readouterr().out)
        assert any(word.startswith("-fuse-ld=") for word in link)
        sources = [it[-3].rpartition("/")[2] for it in compiles if "-E" in it]
        return module.get(torch.ones(2)), sorted(sources)

    assert load("one", "x.numel()") == (2, ["main.cpp"])
    assert load("one", "x.numel() + 1") == (3, ["main.cpp"])
    report = last_report("one")
    assert outcomes(report) == {"main.cpp": "built", "one.so": "built"}
    assert applied(report)["main.cpp"] == {"header_cut"}
    assert steps(report)["main.cpp"]["reason"] == "`main.cpp` changed"
    with pytest.raises(RuntimeError):
        load("one", "missing")
    assert re.search(r"cpp_sources:1:\d+: error: .*'missing'", capsys.readouterr().out)


def test_a_source_that_uses_its_name_is_compiled_with_it(tmp_path, monkeypatch):
    drop_in = need_package("ferrule.torch")
    write(tmp_path / "named.h", "#define NAME C10_STRINGIZE(TORCH_EXTENSION_NAME)\n")
    text = """#include <c10/macros/Macros.h>
        #define HEADER "named.h"
        #include HEADER
        extern "C" int length() { return sizeof NAME - 1; }"""
    source = write(tmp_path / "named.cpp", text)
    for name in "abc", "abcde":
        library = drop_in.load(name, source, is_python_module=False)
        assert need_package("ctypes").CDLL(library).length() == len(name)


def test_a_hit_imports_neither_torchs_loader_nor_setuptools(tmp_path, monkeypatch):
    code = f"""
        import json, sys, ferrule.torch
        ferrule.torch.load("empty", {str(write(tmp_path / "empty.cpp"))!r}, is_python_module=False)
        print(json.dumps(list(sys.modules)))
    """
    run_python(code)
    imported = json.loads(run_python(code))
    assert "torch" in imported and not {"setuptools", "torch.utils.cpp_extension"} & {*imported}
