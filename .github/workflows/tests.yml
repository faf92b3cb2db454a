name: tests

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  lint:
    runs-on: ubuntu-latest
    timeout-minutes: 10
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
          cache: pip
      - run: make lint

  test:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        include: # the oldest that we support, and the newest that the stand-in runs on
          - python: "3.11"
            pytest: "pytest==8.0.*"
          - python: "3.13"
            pytest: pytest
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
          cache: pip
      - uses: mamba-org/setup-micromamba@v2 # the S3 server and the linter of workflows; the runner has gh and Chrome
        with:
          environment-name: tools
          create-args: --channel conda-forge seaweedfs actionlint
      - run: make .venv/installed-dev
      - run: .venv/bin/pip install --upgrade --editable '.[dev]' "$PYTEST"
        env:
          PYTEST: ${{ matrix.pytest }}
      - run: PATH="$PATH:$MAMBA_ROOT_PREFIX/envs/tools/bin" make test

  release:
    runs-on: ubuntu-latest
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
          fetch-depth: 0
      - uses: actions/setup-python@v5
        with:
          python-version: "3.14" # the newest that we support
      - run: make release

  # The dry run reaches furthest into Triton and PyTorch. After a merge, the job `slow` runs these tests.
  dry-run:
    if: github.event_name == 'pull_request'
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: make install-slow
      - run: .venv-slow/bin/pytest -n 2 tests/kernels/frameworks/dry_run tests/kernels/test_private_names.py

  slow:
    if: github.event_name != 'pull_request'
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: make test-slow

  # torch, Triton and Numba over the stand-in GPU. They are gigabytes, so pull requests do without.
  frameworks:
    if: github.event_name != 'pull_request'
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      # numba-cuda 0.30 compiles nothing without np.row_stack, which NumPy 2.5 has removed.
      - run: pip install --no-cache-dir -e '.[dev]' 'torch==2.11.*' 'triton==3.6.*' numba-cuda 'numpy<2.5' jax 'nvidia-nvvm==13.0.*'
      - run: pytest -k framework
