# Builds a wheel for each Python and torch, for the release page, and the sdist, for PyPI.
# This workflow passes actionlint, but has not been run. Set the repository's variable FERRULE_WHEEL
# to the URL of a Ferrule wheel for x86-64.
name: Release
on:
  push:
    tags: ["v*"]

jobs:
  wheels:
    runs-on: ubuntu-latest
    strategy:
      matrix:
        python: [cp311, cp312, cp313]
        # Add a line for each torch that you support, with the CUDA version that it was built for.
        stack:
          - {torch: "2.16", cuda: "13.2"}
    steps:
      - uses: actions/checkout@v4
      - run: pipx run cibuildwheel --only ${{ matrix.python }}-manylinux_x86_64
        env:
          FERRULE_WHEEL: ${{ vars.FERRULE_WHEEL }}
          TORCH: ${{ matrix.stack.torch }}
          CUDA: ${{ matrix.stack.cuda }}
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.python }}-torch${{ matrix.stack.torch }}
          path: wheelhouse

  publish:
    needs: wheels
    runs-on: ubuntu-latest
    permissions:
      contents: write
      id-token: write
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: pip install "$FERRULE_WHEEL" build setuptools
        env:
          FERRULE_WHEEL: ${{ vars.FERRULE_WHEEL }}
      - uses: actions/download-artifact@v4
        with:
          path: release
          merge-multiple: true
      - run: ferrule wheels index release && gh release create "$GITHUB_REF_NAME" release/*
        env:
          GH_TOKEN: ${{ github.token }}
      - run: python -m build --sdist --no-isolation
      - uses: pypa/gh-action-pypi-publish@release/v1
