"""Extensions that really include torch's headers."""

import runpy

import pytest

from support import REPOSITORY, need_package

torch = need_package("torch")
drop_in = need_package("ferrule.torch")

pytestmark = pytest.mark.slow


@pytest.mark.exhaustive
def test_the_cpp_example():
    module = runpy.run_path(str(REPOSITORY / "examples/torch/run.py"))["module"]
    assert module.running_max(torch.tensor([1, 3, 2])).tolist() == [1, 3, 3]
    with pytest.raises(RuntimeError, match="x must be a vector"):
        module.running_max(torch.zeros(2, 2))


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
