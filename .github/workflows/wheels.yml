# For a tag, builds every wheel on one Linux machine, and then tries each on its own platform.
name: wheels

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  build:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - uses: mamba-org/setup-micromamba@v2
      - run: make wheels
      - uses: actions/upload-artifact@v4
        with:
          name: dist
          path: dist
          if-no-files-found: error

  test:
    needs: build
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm, windows-2025, macos-15, macos-15-intel]
        python: ["3.10", "3.11", "3.14"]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    env:
      # The kernels' tests take their references from PyTorch, which has no wheel for an Intel Mac.
      OPTIONS: ${{ matrix.python == '3.11' && matrix.runner != 'macos-15-intel' && '--tests' || '' }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - uses: actions/download-artifact@v5
        with:
          name: dist
          path: dist
      - run: python wheels/trial.py dist ${OPTIONS:+"$OPTIONS"}
        shell: bash
