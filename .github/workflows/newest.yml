# The other jobs pin CuPy, Triton and PyTorch. This one shows when a new release moves a private name that we use.
name: newest

on:
  schedule:
    - cron: "17 5 * * 1"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  newest:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        include: # one at a time, so that a failure names its cause
          - packages: cupy-cuda13x
            tests: tests/kernels
          - packages: torch
            tests: tests/kernels/frameworks/dry_run tests/kernels/test_private_names.py tests/ranks
          - packages: triton
            tests: tests/kernels/frameworks/dry_run tests/kernels/test_private_names.py
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.13"
      - run: make install-slow
      - run: .venv-slow/bin/pip install --no-cache-dir --upgrade ${{ matrix.packages }}
      - run: .venv-slow/bin/pytest -n 2 ${{ matrix.tests }}
