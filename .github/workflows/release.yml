# Attaches Ferrule's wheels and source archive to a draft release, when a version's tag is pushed.
# This workflow passes actionlint, but has not been run.
name: Release
on:
  push:
    tags: ["v*"]

jobs:
  build:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: rustup target add aarch64-unknown-linux-gnu
      - run: make dist
      - uses: actions/upload-artifact@v4
        with:
          name: dist
          path: dist

  try:
    needs: build
    strategy:
      matrix:
        machine: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.machine }}
    steps:
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: actions/download-artifact@v4
      - run: pip install dist/*"$(uname -m)".whl
      - run: ferrule doctor && ferrule-cc --version

  publish:
    needs: try
    runs-on: ubuntu-latest
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
      - run: gh release create "$GITHUB_REF_NAME" --draft --generate-notes dist/*
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
