PYTHON ?= python3
BENCHMARKS ?= kernels mixed edit_loop package launcher inductor built_code shared_cache triton_builds scaling
FUZZ_SECONDS ?= 180
DIST_TARGETS ?= x86_64-unknown-linux-gnu aarch64-unknown-linux-gnu
# The cargo profile of the extension in .venv, and of the wheel that the tests install.
export RUST_PROFILE ?= release
# Without bytecode, each import of torch takes twice as long.
BYTECODE ?= --compile-bytecode
VENV := $(CURDIR)/.venv

export VIRTUAL_ENV := $(VENV)
export PATH := $(VENV)/bin:$(PATH)
# pyproject.toml names a backend that wraps maturin's.
export MATURIN_NO_MISSING_BUILD_BACKEND_WARNING := 1
export UV_PYTHON_DOWNLOADS := never

.PHONY: demo dist test test-gpu gpu-kit lint bench fuzz lock develop
.NOTPARALLEL:

demo: .venv/demo.installed develop
	python examples/pybind11/run.py

# zig links against glibc 2.17, whatever this machine has.
dist: .venv/dist.installed
	rm -rf dist
	for target in $(DIST_TARGETS); do \
		python tools/build_backend.py --profile $(RUST_PROFILE) --target $$target --glibc 2.17 && \
		maturin build --locked --profile $(RUST_PROFILE) --target $$target --zig \
			--compatibility manylinux_2_17 --out dist || exit; \
	done
	maturin sdist --out dist

# The third worker keeps two cores busy while a test waits. conftest.py orders the files.
test: .venv/test.installed develop
	cargo test --locked --workspace --quiet
	pytest --numprocesses 3 --dist loadfile --no-loadscope-reorder $(PYTEST_ARGS)

test-gpu: .venv/test.installed develop
	pytest --gpu tests/gpu $(PYTEST_ARGS)

# The kit has ninja for torch's loader. It does not need ferrule-cc, which is in ferrule._native.data.
gpu-kit: .venv/dist.installed
	rm -rf dist/gpu-kit target/gpu-kit ferrule._native.data
	maturin build --locked --profile $(RUST_PROFILE) --target x86_64-unknown-linux-gnu --zig \
		--compatibility manylinux_2_17 --strip --out target/gpu-kit
	python -m pip download --quiet --disable-pip-version-check --constraint requirements/test.txt \
		--only-binary :all: --platform manylinux2014_x86_64 --dest target/gpu-kit ninja
	python tools/gpu_kit.py dist/gpu-kit target/gpu-kit/*.whl

lint: .venv/test.installed
	cargo fmt --check
	cargo clippy --locked --workspace --all-targets --quiet -- --deny warnings
	cargo fmt --check --manifest-path fuzz/Cargo.toml
	cargo clippy --locked --manifest-path fuzz/Cargo.toml --target-dir target --quiet -- --deny warnings
	ruff check
	ruff format --check
	mypy
	python tools/check_layout.py

bench: .venv/test.installed develop
	for name in $(BENCHMARKS); do python benchmarks/$$name.py $(BENCH_ARGS) || exit; done

fuzz:
	for name in $$(cargo fuzz list); do \
		cargo +nightly fuzz run $$name -- -max_total_time=$(FUZZ_SECONDS) || exit; \
	done

lock: .venv/bin/uv
	for group in demo dist test; do \
		uv pip compile --quiet --universal --python-version 3.9 --no-header --no-annotate \
			--group $$group --output-file requirements/$$group.txt || exit; \
	done

develop: .venv/demo.installed
	python tools/build_backend.py --profile $(RUST_PROFILE)
	maturin develop --profile $(RUST_PROFILE) --locked --uv --quiet
	python -m compileall -q python

.venv/bin/uv:
	$(PYTHON) -m venv .venv
	.venv/bin/python -m pip install --quiet --disable-pip-version-check uv==0.13.15

.venv/%.installed: requirements/%.txt | .venv/bin/uv
	.venv/bin/uv pip install --quiet $(BYTECODE) --requirements $<
	touch $@
