"""Extensions that really include torch's headers."""

import runpy

import pytest

import ferrule
from support import REPOSITORY, commands_in, device_code, need_package, run_ferrule, wheel_toolkit

torch = need_package("torch")
drop_in = need_package("ferrule.torch")

pytestmark = pytest.mark.slow

SOURCE = """
torch::Tensor shift(torch::Tensor x, std::optional<double> by) {
  TORCH_CHECK_INDEX(x.numel() > 0, "x is empty");
  if (!by) TORCH_WARN("no shift given");
  return x + by.value_or(%d);
}
"""


@pytest.mark.exhaustive
def test_the_cpp_example():
    module = runpy.run_path(str(REPOSITORY / "examples/torch/run.py"))["module"]
    assert module.running_max(torch.tensor([1, 3, 2])).tolist() == [1, 3, 3]
    with pytest.raises(RuntimeError, match="x must be a vector"):
        module.running_max(torch.zeros(2, 2))


def test_the_cuda_example_with_nothing_set(monkeypatch):
    wheel_toolkit()
    with pytest.warns(UserWarning, match="no GPU is visible"):
        module = runpy.run_path(str(REPOSITORY / "examples/cuda/run.py"))["module"]
    assert module.runtime_version() == 13020
    assert device_code(module.__file__) == {"sm_80", "compute_80"}
    with pytest.raises(RuntimeError, match="contiguous CUDA tensor"):
        module.square(torch.zeros(1))


@pytest.mark.parametrize(
    "compiler", ["gcc", pytest.param("clang", marks=pytest.mark.exhaustive)], indirect=True
)
def test_the_edit_loop_after_warm(compiler, monkeypatch, capsys):
    headers = run_ferrule("warm", "--cflags", "-DSOME_FLAG").stdout.replace(".gch", "").split()
    name, doc = f"shift_{compiler}", 'Adds "by".\n\\ é'

    def check(module, default):
        *compiles, _ = commands_in("".join(capsys.readouterr()))
        assert compiles and all(any(it in " ".join(line) for it in headers) for line in compiles)
        assert module.shift(torch.ones(1), 0.5).item() == 1.5
        with pytest.warns(UserWarning, match="no shift given"):
            assert module.shift(torch.ones(1), None).item() == 1 + default
        with pytest.raises(IndexError, match="x is empty"):
            module.shift(torch.ones(0), 1)
        assert doc in module.shift.__doc__

    options = {"functions": {"shift": doc}, "verbose": True}
    flags = ["-DSOME_FLAG"]
    check(
        drop_in.load_inline(name, SOURCE % 2, extra_cflags=flags, gil_not_used=True, **options), 2
    )
    check(ferrule.load_inline(name, SOURCE % 3, cflags=flags, deps=["torch"], **options), 3)


def test_an_operator_library():
    source = """
        #include <torch/library.h>
        TORCH_LIBRARY(ferrule_test, m) { m.def("twice", [](int64_t x) { return 2 * x; }); }
    """
    options = {"is_python_module": False, "no_implicit_headers": True}
    paths = {drop_in.load_inline("operators", source, **options) for _ in range(2)}
    assert paths == {f"{drop_in._get_build_directory('operators', False)}/operators.so"}
    # Registering the operators a second time would abort.
    torch.ops.load_library(paths.pop())
    assert torch.ops.ferrule_test.twice(21) == 42
