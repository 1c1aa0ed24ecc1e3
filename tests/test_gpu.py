"""Launches the corpus's kernels on a real GPU, and compares their results with torch's."""

import os

import pytest

import corpus
from reports import applied, last_report
from support import need_package

# conftest.py hides the GPUs from every other test.
VISIBLE = os.environ.get("CUDA_VISIBLE_DEVICES")

pytestmark = pytest.mark.gpu


@pytest.fixture
def torch(warm_shared_cache, monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    if VISIBLE is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", VISIBLE)
    torch = need_package("torch")
    assert torch.cuda.is_available(), "torch sees no GPU"
    warm_shared_cache("--dep", "cuda")
    return torch


@pytest.mark.parametrize("name", corpus.NAMES)
def test_a_kernel_gives_torchs_result(name, torch, tmp_path):
    source = corpus.with_bindings([name], tmp_path)
    module = need_package("ferrule.torch").load(name, [str(source)])
    assert "cuda_split" in applied(last_report(name))["kernels.cu"]
    variables = corpus.prepare(name, module, "cuda")
    exec(corpus.notes(name, "run")[0], variables)
    # BFloat16's sums round at each step.
    tolerance = 3e-2 if variables["got"].dtype == torch.bfloat16 else 1e-4
    torch.testing.assert_close(variables["got"], variables["want"], rtol=tolerance, atol=tolerance)
