# Times the benchmarks of each pull request beside its merge base. gpuperf-comment.yml posts the result.
name: gpuperf
# gpuperf-comment.yml reads the commit of a requested run from this title, which the code under test cannot change.
run-name: ${{ inputs.commit && format('gpuperf of {0}', inputs.commit) || '' }}

on:
  pull_request:
  # Only people with write access can start this.
  workflow_dispatch:
    inputs:
      commit:
        description: The full hash of a commit that you have reviewed. Its code will run on the GPU runner.
        type: string
        required: true

permissions:
  contents: read

concurrency:
  group: gpuperf-${{ inputs.commit || github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  performance:
    uses: ./.github/workflows/gpuperf-gate.yml
    with:
      install: @INSTALL@
      pytest-args: @PYTEST_ARGS@
      gpu-runner: @RUNNER@
      python-version: @PYTHON@
      commit: ${{ inputs.commit }}
