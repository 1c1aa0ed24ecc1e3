"""The tests that launch kernels on a GPU, for `make test-gpu` and the kit. See docs/gpu-kit.md."""
