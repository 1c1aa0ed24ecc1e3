"""The two comparisons of a kernel's result."""


def assert_close(got, want):
    import torch

    # BFloat16's sums round at each step.
    tolerance = {torch.bfloat16: 3e-2, torch.float16: 1e-3}.get(want.dtype, 1e-5)
    torch.testing.assert_close(got, want, rtol=tolerance, atol=tolerance)


def assert_same_bits(one, other):
    import torch

    assert (one.dtype, one.shape) == (other.dtype, other.shape), "the types or shapes differ"
    ones, others = (it.contiguous().reshape(-1).view(torch.uint8) for it in (one, other))
    assert torch.equal(ones, others), f"{int((ones != others).sum())} of {len(ones)} bytes differ"
