# What only a real GPU can settle. Never on a pull request, so no fork's code reaches the runner.
name: card

on:
  push:
    branches: [main]
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: card

jobs:
  card:
    if: vars.GPU_RUNNER != '' # the runner's labels, as JSON; without one the job would wait for ever
    runs-on: ${{ fromJSON(vars.GPU_RUNNER) }}
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      # It installs the `card` extra: CUPTI, PyTorch, Triton, Liger, Numba, JAX and the peers. A skip fails it.
      - run: make card ARGS="--output=$RUNNER_TEMP/card"
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: card-results
          path: ${{ runner.temp }}/card
      - run: make demo
        if: ${{ !cancelled() }}
