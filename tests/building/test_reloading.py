"""Versions of one extension that would collide in one process. An abort fails the test."""

import textwrap

import pytest

import ferrule
from support import need_package, run_python, start_python

PREAMBLE = """
import pytest, torch, ferrule, ferrule.torch

def load(name, text, **options):
    text = "#include <torch/extension.h>\\n" + text
    options = {"is_python_module": False, "no_implicit_headers": True, **options}
    return ferrule.torch.load_inline(name, text, **options)

def block(macro, namespace, operator, value):
    return f'{macro}({namespace}, m) {{ m.def("{operator}", [] {{ return int64_t({value}); }}); }}'
"""


@pytest.fixture
def run_with_torch(warm_shared_cache):
    need_package("torch")
    warm_shared_cache()
    return lambda code: run_python(PREAMBLE + textwrap.dedent(code))


def test_an_exception_from_an_initialiser_keeps_its_message():
    source = '#include <stdexcept>\nint thrown = (throw std::runtime_error("the reason"), 0);'
    process = start_python(f"import ferrule; ferrule.load_inline('thrower', {source!r})")
    assert "what():  the reason" in process.communicate()[1]


def test_a_pybind11_class(warm_shared_cache):
    warm_shared_cache("--dep", "pybind11", "--cflags=-O0")

    def load(value, *extras):
        source = f"""
            #include <pybind11/pybind11.h>
            struct Reloaded {{ int get() {{ return {value}; }} }};
            PYBIND11_MODULE(classy, m) {{
              pybind11::class_<Reloaded>({", ".join(["m", '"Reloaded"', *extras])})
                  .def(pybind11::init()).def("get", &Reloaded::get);
            }}
        """
        return ferrule.load_inline("classy", source, deps="pybind11", cflags="-O0")

    old = load(1)
    for _ in range(2):
        with pytest.raises(ferrule.LoadError, match=r"already registered(.|\n)*module_local"):
            load(2)
    assert load(3, "pybind11::module_local()").Reloaded().get() == 3
    assert old.Reloaded().get() == 1 and load(1) is old


@pytest.mark.slow
def test_operators_that_are_defined_twice_raise(run_with_torch):
    code = """
        load("ops", block("TORCH_LIBRARY", "mine", "get", 1))
        for name, flags in ("ops", []), ("ops", []), ("ops", ["-s"]):
            with pytest.raises(ferrule.LoadError, match="(?s)single TORCH_LIBRARY.*restart"):
                load(name, block("TORCH_LIBRARY", "mine", "get", 2), extra_ldflags=flags)

        # Fragments may share a namespace, but not an operator, whoever defined it.
        load("more", block("TORCH_LIBRARY_FRAGMENT", "mine", "more", 3))
        theirs = torch.library.Library("theirs", "DEF")
        theirs.define("get() -> int")
        with pytest.raises(ferrule.LoadError, match="theirs::get.* multiple times"):
            load("clash", block("TORCH_LIBRARY_FRAGMENT", "theirs", "get", 4))
        print(torch.ops.mine.get(), torch.ops.mine.more())
    """
    assert run_with_torch(code) == "1 3"


@pytest.mark.slow
def test_a_namespace_that_follows_the_name_gets_a_new_one_as_in_torch(run_with_torch):
    code = """
        def load_version(value):
            macro = "#define EXPAND(name, m) TORCH_LIBRARY(name, m)\\n"
            load("named", macro + block("EXPAND", "TORCH_EXTENSION_NAME", "get", value))

        load_version(1)
        for _ in range(2):
            with pytest.warns(UserWarning, match="this one is named 'named_v1'"):
                load_version(2)
        print(torch.ops.named.get(), torch.ops.named_v1.get())
    """
    assert run_with_torch(code) == "1 2"


@pytest.mark.slow
def test_the_kernel_in_force_is_that_of_the_latest_load(run_with_torch):
    code = """
        schemas = torch.library.Library("kernels", "DEF")
        schemas.define("get() -> int")
        for value in 1, 2, 1, 1, 2:
            kernel = f'm.impl("get", [] {{ return int64_t({value}); }});'
            opening = "TORCH_LIBRARY_IMPL(kernels, CompositeExplicitAutograd, m)"
            load("kernels", f"{opening} {{ {kernel} }}")
            print(torch.ops.kernels.get())
    """
    assert run_with_torch(code).split() == ["1", "2", "1", "1", "2"]
