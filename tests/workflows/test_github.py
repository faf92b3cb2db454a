"""The workflows of `gpuperf init` and the reusable one, with the real gh against a mock. GitHub has not run them."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import factories
import reports
from github_mock import BOT, LONGEST_COMMENT, REPOSITORY, GitHub
from pytest_gpuperf.report.markdown import markdown
from repositories import commit, git
from workflow_runner import Runner, zipped

pytestmark = pytest.mark.slow

FORK, PULL = "guest/kernels", 7
# Measuring takes a dozen processes. This notes what would be measured, and writes a report with a link.
MEASURE = """#!/bin/bash
echo "ran $(basename "$0") $* on $(cat kernel) with the key '$AWS_SECRET_ACCESS_KEY'"
for word; do case $word in
  *html=*) echo page >"${word#*=}" ;;
  *markdown=*) echo "## gpuperf: [$(cat kernel) ${PYTEST_ADDOPTS:-${*: -1}}]($GPUPERF_PAGE_URL#open=a)" >"${word#*=}" ;;
esac; done
[ "$(cat kernel)" != slow ]
"""
ROOT = Path(__file__).parents[2]


class Repository:
    """One pull request, and the two workflows that follow a push to it."""

    def __init__(self, runner):
        self.runner, self.github, self.path, self.runs = runner, runner.github, runner.repository, 0
        self.workflow = runner.load("gpuperf.yml")

    def call_reusable(self):
        """Have the workflow call the one that can store timings, and return that call."""
        shutil.copy(ROOT / ".github/workflows/gate.yml", self.path / ".github/workflows")
        commit(self.path)
        inputs = {"install": "true", "pytest-args": "benchmarks", "commit": "${{ inputs.commit }}"}
        self.workflow["jobs"] = {"performance": {"uses": "gate.yml", "with": inputs}}
        return self.workflow["jobs"]["performance"]

    def push(self, kernel, source=REPOSITORY):
        git(self.path, "checkout", "--quiet", "--detach", "main")
        (self.path / "kernel").write_text(kernel)
        head = commit(self.path)
        merge = git(self.path, "commit-tree", "-p", "main", "-p", head, "-m", "Merge", f"{head}^{{tree}}")
        git(self.path, "update-ref", f"refs/pull/{PULL}/merge", merge)
        git(self.path, "update-ref", f"refs/pull/{PULL}/head", head)
        self.pull = {"number": PULL, "head": {"sha": head, "repo": {"full_name": source}}, "base": {"ref": "main"}}
        others = [{"number": 100 + n, "head": {"sha": f"{n:040}", "repo": None}} for n in range(100)]
        self.github.pulls = [*others, self.pull]
        return head

    def gate(self, reviewed=None, attempt=1):
        self.runs += attempt == 1
        event, how = "pull_request", {"event": {"pull_request": self.pull}, "ref": f"refs/pull/{PULL}/merge"}
        if reviewed:
            event, how = "workflow_dispatch", {"event": {}, "inputs": {"commit": reviewed}}
        jobs, title = self.runner.run(self.workflow, event, run_id=self.runs, attempt=attempt, **how)
        self.finish(event, "failure" if any(job.failed for job in jobs) else "success", title)
        return {job.name: job for job in jobs}

    def finish(self, event="pull_request", conclusion="success", title=""):
        head = self.pull["head"] if event == "pull_request" else {"sha": "f" * 40, "repo": {"full_name": REPOSITORY}}
        self.finished = {"id": self.runs, "event": event, "conclusion": conclusion, "display_title": title}
        self.finished |= {"head_sha": head["sha"], "head_repository": head["repo"], "html_url": "run"}

    def comment(self):
        """The one comment of ours, after the workflow that posts it."""
        if absent := [tool for tool in ("gh", "jq", "unzip") if not shutil.which(tool)]:
            pytest.skip(f"not on PATH: {', '.join(absent)}")
        workflow = self.runner.load("gpuperf-comment.yml")
        assert workflow[True]["workflow_run"]["workflows"] == [self.workflow["name"]]
        (job,), _ = self.runner.run(workflow, "workflow_run", {"workflow_run": self.finished})
        assert not job.failed, job.log
        ours = [each for each in self.github.comments if each["user"]["login"] == BOT and "gpuperf" in each["body"]]
        assert [each["pull"] for each in ours] in ([], [PULL])
        return ours[0]["body"] if ours else None


@pytest.fixture
def repository(gpuperf, tmp_path, tmp_path_factory, request):
    git(tmp_path, "init", "--quiet", "--initial-branch=main")
    (tmp_path / "kernel").write_text("base")
    assert gpuperf("init", f"--source={tmp_path}", *getattr(request, "param", ())).status == 0
    commit(tmp_path)
    scratch = tmp_path_factory.mktemp("runner")
    for name in ("pytest", "gpuperf"):
        (scratch / name).write_text(MEASURE)
        (scratch / name).chmod(0o755)
    github = GitHub()
    environment = {"PATH": f"{scratch}{os.pathsep}{os.environ['PATH']}", "HOME": str(scratch)}
    yield Repository(Runner(github, tmp_path, scratch, environment, ("Install",), {"KEY": "dummy-key"}))
    github.close()


@pytest.mark.parametrize("repository", [(), ["--no-gpu"]], indirect=True)
def test_actionlint_finds_nothing(repository):
    if not shutil.which("actionlint"):
        pytest.skip("actionlint is not on PATH")
    for folder in (repository.path, ROOT):
        files = [file for file in folder.glob(".github/workflows/*.yml") if file.name != "card.yml"]
        linted = subprocess.run(
            ["actionlint", "-shellcheck=", '-ignore=label "gpu"', *files], cwd=folder, capture_output=True, text=True
        )
        assert linted.returncode == 0, linted.stdout


def test_one_comment_is_kept_up_to_date_and_links_to_the_page(repository):
    github = repository.github
    for login, body in [("guest", "<!-- gpuperf --> is not mine"), *[(BOT, "another bot")] * 100]:
        github.add_comment(PULL, login, body)
    slow = repository.push("slow")
    (job,) = repository.gate().values()
    assert "ran gpuperf ab HEAD^ " in job.log
    body = repository.comment()
    assert f"fails** for commit {slow}" in body
    (page,) = re.findall(r"\[slow benchmarks]\(http.*/runs/1/artifacts/(\d+)#open=a\)", body)
    assert github.artifacts[int(page) - 1]["data"] == b"page\n"

    earlier, fast = repository.finished, repository.push("fast")
    repository.gate()
    body = repository.comment()
    assert f"passes** for commit {fast}" in body
    assert "slow" not in body
    repository.finished = earlier
    assert repository.comment() == body
    assert github.statuses == [(slow, "gpuperf", "failure"), (fast, "gpuperf", "success")]
    assert len(github.comments) == 102


def test_a_fork_fails_until_a_maintainer_asks_for_a_run_of_the_reviewed_commit(repository):
    reviewed = repository.push("reviewed", FORK)
    (job,) = repository.gate().values()
    assert (job.name, job.runner, job.failed) == ("untimed", "ubuntu-latest", True)
    assert f"gh workflow run gpuperf.yml --repo {REPOSITORY} -f commit={reviewed}`" in repository.comment()
    repository.gate(reviewed)
    assert "[reviewed benchmarks]" in repository.comment()
    assert [state for commit, _, state in repository.github.statuses if commit == reviewed] == ["failure", "success"]

    repository.push("pushed after the review", FORK)
    (job,) = repository.gate(reviewed).values()
    assert re.search(r"ran gpuperf ab origin/main\.\.\. .* on reviewed with the key ''", job.log)
    assert repository.github.permissions == {"contents": "read"}
    assert "actions/cache" not in job.actions


@pytest.mark.parametrize(("reusable", "flaw"), [(False, "full hash"), (True, "full hash"), (True, "secret")])
def test_a_request_with_a_moving_name_or_a_secret_runs_nothing(repository, reusable, flaw):
    call = repository.call_reusable() if reusable else None
    head = repository.push("fast", FORK)
    if flaw == "secret":
        call["secrets"] = {"aws-secret-access-key": "${{ secrets.KEY }}"}
    (job,) = repository.gate(head if flaw == "secret" else head[:10]).values()
    assert (job.failed, flaw in job.log, "ran " in job.log) == (True, True, False)


@pytest.mark.parametrize("repository", [["--no-gpu"]], indirect=True)
def test_with_no_gpu_a_fork_is_checked_and_a_push_only_fills_the_cache(repository):
    repository.push("slow", FORK)
    (job,) = repository.gate().values()
    assert (job.runner, job.failed, "actions/cache" in job.actions) == ("ubuntu-latest", True, True)
    assert re.search(r"ran gpuperf ab HEAD\^ .* -- benchmarks --gpuperf-backend=compile on slow", job.log)
    assert re.search(r"(?s)check fails.*\[slow .*/artifacts/1#open=a", repository.comment())
    assert repository.workflow[True]["push"] == {"branches": ["main"]}
    (pushed,), _ = repository.runner.run(repository.workflow, "push", {}, ref=f"refs/pull/{PULL}/head", run_id=9)
    assert (pushed.failed, "on slow" in pushed.log) == (False, True)


def test_the_reusable_workflow_gives_a_fork_the_compile_check_and_no_key_or_storage(repository):
    call = repository.call_reusable()
    call["with"] |= {"arch": "sm_90", "storage": "s3://timings"}
    call["secrets"] = {"aws-secret-access-key": "${{ secrets.KEY }}"}
    reviewed = repository.push("fast", FORK)
    jobs = repository.gate()
    assert [(name, job.runner, job.failed) for name, job in jobs.items()] == [
        ("compile", "ubuntu-latest", False),
        ("untimed", "ubuntu-latest", False),
    ]
    assert re.search("--gpuperf-arch=sm_90 .* on fast with the key ''", jobs["compile"].log)
    del call["secrets"]
    assert re.search("ran gpuperf ab .* on fast with the key ''", repository.gate(reviewed)["timing"].log)


def test_several_calls_share_the_comment_and_a_rerun_replaces_its_own_part(repository):
    call = repository.call_reusable()
    calls = {name: call | {"with": call["with"] | {"pytest-args": name[0]}} for name in ("a", "b", "b again")}
    repository.push("first")
    repository.workflow["jobs"] = calls
    repository.gate()
    repository.push("second")
    repository.workflow["jobs"] = {"a": calls["a"]}
    repository.gate(attempt=2)
    assert sorted(re.findall(r"gpuperf: \[(.*?)]", repository.comment())) == ["first b", "first b", "second a"]


def test_reports_are_only_text_and_are_cut_to_fit(repository, tmp_path):
    (same,) = reports.report(*[[factories.benchmark("\u00e9" * 100, processes=1)]] * 2).results
    long = markdown(reports.report([], [], results=[same] * 200))
    odd = f"$(touch {tmp_path}/ran) `touch {tmp_path}/ran`\n::error::x\npulls=100\n"
    repository.push("fast", FORK)
    repository.finish()
    for number, data in enumerate([*(zipped({"report.md": text}) for text in (long, long, odd)), b"no archive"]):
        repository.github.add_artifact(0, f"gpuperf-results-timing-{number}-1-1", data)
    body = repository.comment()
    assert 25_000 < len(body.encode()) <= LONGEST_COMMENT
    assert [body.count(text) for text in ("Cut to fit a comment", "</details>", odd, "could not be read")] == [
        2,
        2,
        1,
        1,
    ]
    assert not (tmp_path / "ran").exists()


def test_a_run_without_a_report_never_passes(repository):
    repository.push("fast")
    repository.finish()
    assert re.search("check fails.*\n.*left no report", repository.comment())
    (repository.runner.scratch / "gpuperf").write_text("#!/bin/sh\n")
    repository.gate()
    assert re.search("check fails.*\n.*left no report", repository.comment())


def test_with_storage_the_main_branch_saves_and_a_pull_request_is_compared_with_it(repository):
    """With the real pytest. Another type of argument is incomparable, which fails without further processes."""
    runner, tests = repository.runner, Path(__file__).parents[1]
    (runner.scratch / "pytest").write_text(f'#!/bin/sh\nexec "{sys.executable}" -m pytest "$@"\n')
    runner.environment |= {"PYTHONPATH": str(tests), "PYTEST_PLUGINS": "pytest_gpuperf.plugin,scripted"}
    runner.environment |= {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "TMPDIR": str(runner.scratch)}
    source = "def test_a(gpu_bench): gpu_bench(abs, 1000 if open('kernel').read() == 'base' else 1000.0)"
    (repository.path / "test_a.py").write_text(source)
    call = repository.call_reusable()
    arguments = "test_a.py --gpuperf-backend=scripted --gpuperf-runs=1"
    call["with"] |= {"storage": str(runner.scratch / "timings"), "pytest-args": arguments}
    (saved,), _ = runner.run(repository.workflow, "push", {}, run_id=0)
    assert not saved.failed, saved.log
    repository.push("changed")
    assert repository.gate()["timing"].failed
    assert re.search(
        r"Fails: \[`test_a.py::test_a`]\(http.*/artifacts/3#open=test_a.py::test_a\)", repository.comment()
    )
