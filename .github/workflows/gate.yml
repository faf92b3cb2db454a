# The performance gate of pytest-gpuperf, for another workflow to call, once or many times.
# It adds stored timings to what `gpuperf init` sets up, whose gpuperf-comment.yml also posts these reports.
name: gate

on:
  workflow_call:
    inputs:
      install:
        description: The command that installs the project with pytest-gpuperf and its extras, code and either cuda12 or cuda13
        type: string
        required: true
      storage:
        description: An fsspec URL or a lasting folder for timings; without one, each run also times the merge base
        type: string
        default: ""
      gpu-runner:
        description: The labels of the GPU runner, as JSON
        type: string
        default: '["self-hosted", "gpu"]'
      pytest-args:
        description: Further arguments, such as the folder of the benchmarks
        type: string
        default: ""
      build:
        description: A command that builds the project in place, for a run that also times the merge base
        type: string
        default: ""
      pinned:
        description: A release's baseline for the main branch to be held to, so that small slowdowns cannot add up
        type: string
        default: ""
      arch:
        description: Architectures for the compile check against the committed baseline `resources`; empty for none
        type: string
        default: ""
      commit:
        description: The full hash of a reviewed commit, which may be a fork's, to time beside its merge base
        type: string
        default: ""
      python-version:
        type: string
        default: "3.12"
    secrets:
      aws-access-key-id:
        required: false
      aws-secret-access-key:
        required: false

permissions:
  contents: read

defaults:
  run:
    shell: bash

env:
  INSTALL: ${{ inputs.install }}
  PYTEST_ADDOPTS: ${{ inputs.pytest-args }}
  COMMIT: ${{ inputs.commit }}
  # The page has no address until it is uploaded, so the report links to this one, which is then replaced.
  GPUPERF_PAGE_URL: ${{ github.server_url }}/${{ github.repository }}/actions/runs/${{ github.run_id }}/artifacts/PAGE-ARTIFACT-ID

jobs:
  # A fork's code reaches the GPU runner only as a commit that a maintainer has named.
  timing:
    if: >-
      inputs.commit != '' || !startsWith(github.event_name, 'pull_request') ||
      github.event.pull_request.head.repo.full_name == github.repository
    runs-on: ${{ fromJSON(inputs.gpu-runner) }}
    timeout-minutes: 120
    steps:
      - &name-artifacts
        name: Name the artifacts
        id: names
        env:
          INPUTS: ${{ toJSON(inputs) }}
        run: |
          # The job, the call, the attempt, and a number that keeps two calls with the same inputs apart.
          call=$(sha256sum <<<"$INPUTS" | cut -c1-10)
          echo "suffix=$GITHUB_JOB-$call-$GITHUB_RUN_ATTEMPT-$RANDOM$RANDOM" >>"$GITHUB_OUTPUT"
          mkdir -p "$RUNNER_TEMP/gpuperf"
      - &check-request
        name: Check the request
        if: inputs.commit != ''
        env:
          HAS_SECRET: ${{ secrets.aws-access-key-id != '' || secrets.aws-secret-access-key != '' }}
        run: |
          if [[ ! $COMMIT =~ ^[0-9a-f]{40}$ ]]; then
            echo "::error::Give the commit as its full hash of 40 digits. A branch or a short hash can move to other code."
            exit 1
          elif [ "$HAS_SECRET" = true ]; then
            echo "::error::A fork's code must not run beside a secret. Pass none to the call that has a commit."
            exit 1
          fi
      - &check-out
        uses: actions/checkout@v4
        with:
          ref: ${{ inputs.commit }} # if empty, the event's commit, which for a pull request is its merge into the base
          fetch-depth: 0 # the merge base is found in the history
          persist-credentials: false
      - &set-up-python
        uses: actions/setup-python@v5
        with:
          python-version: ${{ inputs.python-version }}
      - &install
        name: Install
        run: |
          python -m venv --clear "$RUNNER_TEMP/venv"
          echo "$RUNNER_TEMP/venv/bin" >>"$GITHUB_PATH"
          PATH="$RUNNER_TEMP/venv/bin:$PATH" bash -ec "$INSTALL"
      - name: Compare with the stored timings
        if: inputs.storage != '' && inputs.commit == ''
        env:
          AWS_ACCESS_KEY_ID: ${{ secrets.aws-access-key-id }}
          AWS_SECRET_ACCESS_KEY: ${{ secrets.aws-secret-access-key }}
          STORAGE: ${{ inputs.storage }}
          PINNED: ${{ inputs.pinned }}
          MAIN: ${{ github.event.repository.default_branch }}
        run: |
          if [ "$GITHUB_REF_TYPE" = tag ]; then
            mode=("--gpuperf-save=$GITHUB_REF_NAME")
          elif [ "$GITHUB_REF" = "refs/heads/$MAIN" ]; then
            mode=(--gpuperf-save=main --gpuperf-prune ${PINNED:+"--gpuperf-compare=$PINNED"})
          else
            mode=("--gpuperf-compare=main@origin/${GITHUB_BASE_REF:-$MAIN}...")
          fi
          out=$RUNNER_TEMP/gpuperf
          pytest "${mode[@]}" --gpuperf-storage="$STORAGE" \
            --gpuperf-json="$out/results.json" --gpuperf-html="$out/report.html" --gpuperf-markdown="$out/report.md"
      - name: Compare with the merge base on this GPU
        if: inputs.storage == '' || inputs.commit != ''
        env:
          BUILD: ${{ inputs.build }}
          MAIN: ${{ github.event.repository.default_branch }}
        run: |
          base=$(git merge-base "origin/${GITHUB_BASE_REF:-$MAIN}" HEAD)
          if [ "$base" = "$(git rev-parse HEAD)" ]; then base=HEAD^; fi
          out=$RUNNER_TEMP/gpuperf
          gpuperf ab "$(git rev-parse --short=10 "$base")" ${BUILD:+"--build=$BUILD"} \
            --json="$out/results.json" --html="$out/report.html" --markdown="$out/report.md"
      - &name-page
        name: Name the page
        if: ${{ !cancelled() }}
        env:
          SUFFIX: ${{ steps.names.outputs.suffix }}
        run: |
          # An artifact that is not zipped opens in the browser, and takes its name from its file.
          cd "$RUNNER_TEMP"
          if [ -f gpuperf/report.html ]; then cp gpuperf/report.html "gpuperf-page-$SUFFIX.html"; fi
      - &upload-page
        uses: actions/upload-artifact@v7
        id: page
        if: ${{ !cancelled() }}
        with:
          path: ${{ runner.temp }}/gpuperf-page-${{ steps.names.outputs.suffix }}.html
          archive: false
          if-no-files-found: ignore
      - &summarize
        name: Write the summary
        if: ${{ !cancelled() }}
        env:
          PAGE: ${{ steps.page.outputs.artifact-url }}
        run: |
          report=$RUNNER_TEMP/gpuperf/report.md
          if [ ! -s "$report" ]; then
            printf '## gpuperf: Nothing was compared\n\nThe %s job wrote no report. Its log says why.\n' "$GITHUB_JOB" >"$report"
            status=1
          fi
          sed -i "s|$GPUPERF_PAGE_URL|${PAGE:-${GPUPERF_PAGE_URL%/artifacts/*}}|g" "$report"
          cat "$report" >>"$GITHUB_STEP_SUMMARY"
          exit "${status:-0}"
      - &upload-results
        uses: actions/upload-artifact@v7
        if: ${{ !cancelled() }}
        with:
          name: gpuperf-results-${{ steps.names.outputs.suffix }}
          path: ${{ runner.temp }}/gpuperf

  # It needs no GPU and no secret, so it runs for forks too.
  compile:
    if: inputs.arch != ''
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - *name-artifacts
      - *check-request
      - *check-out
      - *set-up-python
      - *install
      - uses: actions/cache@v4
        if: inputs.commit == '' # a requested run would save a fork's files for the default branch
        with:
          path: |
            ~/.triton/cache
            ~/.cache/gpuperf
          key: gpuperf-compile-${{ github.sha }}
          restore-keys: gpuperf-compile-
      - name: Check kernel resources
        env:
          ARCH: ${{ inputs.arch }}
        run: |
          out=$RUNNER_TEMP/gpuperf
          pytest --gpuperf-compare=resources --gpuperf-backend=compile --gpuperf-arch="$ARCH" --gpuperf-storage=.gpuperf \
            --gpuperf-json="$out/results.json" --gpuperf-html="$out/report.html" --gpuperf-markdown="$out/report.md"
      - *name-page
      - *upload-page
      - *summarize
      - *upload-results

  # GitHub counts a skipped job as a pass, so this one runs whenever `timing` does not.
  untimed:
    if: >-
      inputs.commit == '' && startsWith(github.event_name, 'pull_request') &&
      github.event.pull_request.head.repo.full_name != github.repository
    runs-on: ubuntu-latest
    timeout-minutes: 5
    steps:
      - *name-artifacts
      - name: Say that nothing was timed
        env:
          ARCH: ${{ inputs.arch }}
          HEAD: ${{ github.event.pull_request.head.sha }}
        run: |
          workflow=${GITHUB_WORKFLOW_REF%%@*}
          cat >"$RUNNER_TEMP/gpuperf/report.md" <<END
          ## gpuperf: Nothing was timed

          Code from a fork does not run on the GPU until a maintainer has reviewed it and asks for it:

          \`\`\`sh
          gh workflow run ${workflow##*/} --repo $GITHUB_REPOSITORY -f commit=$HEAD
          \`\`\`
          END
          if [ -z "$ARCH" ]; then
            echo "::error::Nothing was checked, because this pull request comes from a fork. A maintainer can ask for a GPU run."
            exit 1
          fi
      - *name-page
      - *upload-page
      - *summarize
      - *upload-results
