"""Runs a workflow's own conditions and shell steps. The actions that it uses are imitated, as their docs describe."""

import io
import json
import os
import re
import subprocess
import tempfile
import zipfile
from dataclasses import dataclass, field
from pathlib import Path

import yaml

from github_mock import REPOSITORY, TOKEN
from repositories import git

_EXPRESSION = re.compile(r"\$\{\{(.*?)\}\}", re.DOTALL)
_WORD = re.compile(r"'[^']*'|&&|\|\||!=?|[A-Za-z][\w.-]*\(?")
_OPERATORS = {"&&": " and ", "||": " or ", "!": " not ", "!=": "!="}
_FUNCTIONS = {"toJSON": json.dumps, "fromJSON": json.loads, "format": str.format, "cancelled": lambda: False}
_FUNCTIONS |= {"startsWith": str.startswith}


def _evaluated(expression, contexts):
    def python(found):
        if (word := found[0]).startswith("'") or word.endswith("(") or word in _OPERATORS:
            return _OPERATORS.get(word, word)
        value = contexts
        for name in word.split("."):
            value = (value or {}).get(name)
        return repr("" if value is None else value)

    return eval(f"({_WORD.sub(python, expression)})", dict(_FUNCTIONS))


def _filled(value, contexts):
    def text(found):
        return found if isinstance(found, str) else json.dumps(found)

    if isinstance(value, dict):
        return {name: _filled(each, contexts) for name, each in value.items()}
    return _EXPRESSION.sub(lambda found: text(_evaluated(found[1], contexts)), text(value))


def _holds(part, contexts):
    return _evaluated(part.get("if", "'yes'").removeprefix("${{").removesuffix("}}"), contexts)


@dataclass
class Job:
    name: str
    runner: str
    failed: bool = False
    log: str = ""
    actions: list = field(default_factory=list)


@dataclass
class Runner:
    github: object
    repository: Path
    """Stands for the repository on GitHub. Its working tree holds the workflows."""
    scratch: Path
    environment: dict
    skipped_steps: tuple = ()
    secrets: dict = field(default_factory=dict)

    def load(self, name):
        return yaml.safe_load((self.repository / ".github/workflows" / Path(name).name).read_text())

    def run(self, workflow, event_name, event, ref="refs/heads/main", inputs=None, run_id=1, attempt=1):
        """The jobs that ran, and the run's title."""
        github = {
            "event_name": event_name,
            "event": {"repository": {"default_branch": "main"}} | event,
            "ref": ref,
            "ref_name": ref.split("/", 2)[2],
            "ref_type": "tag" if ref.startswith("refs/tags/") else "branch",
            "base_ref": event.get("pull_request", {}).get("base", {}).get("ref", ""),
            "repository": REPOSITORY,
            "run_id": run_id,
            "run_attempt": attempt,
            "server_url": self.github.url,
            "api_url": self.github.url,
            "workflow_ref": f"{REPOSITORY}/.github/workflows/gpuperf.yml@{ref}",
            "token": TOKEN,
        }
        contexts = {"github": github, "inputs": inputs or {}, "secrets": self.secrets}
        return list(self._jobs(workflow, contexts)), _filled(workflow.get("run-name", ""), contexts)

    def _jobs(self, workflow, contexts):
        for name, job in workflow["jobs"].items():
            if _holds(job, contexts) and "uses" in job:
                called = self.load(job["uses"])
                declared = called[True]["workflow_call"]["inputs"]  # YAML reads the key `on` as true
                assert {name for name in declared if "default" not in declared[name]} <= {*job["with"]} <= {*declared}
                inputs = {name: each.get("default") for name, each in declared.items()} | _filled(job["with"], contexts)
                secrets = _filled(job.get("secrets", {}), contexts)
                yield from self._jobs(called, contexts | {"inputs": inputs, "secrets": secrets})
            elif _holds(job, contexts):
                yield self._job(name, job, workflow, contexts)

    def _job(self, name, job, workflow, contexts):
        home = Path(tempfile.mkdtemp(dir=self.scratch))
        work, temp, outputs = home / "work", home / "temp", home / "outputs"
        for folder in (work, temp):
            folder.mkdir()
        self.github.permissions = job.get("permissions", workflow["permissions"])
        contexts = contexts | {"runner": {"temp": str(temp)}, "steps": {}}
        facts = {key: value for key, value in contexts["github"].items() if key not in ("event", "token")}
        environment = {
            **self.environment,
            **{f"GITHUB_{key.upper()}": str(value) for key, value in facts.items()},
            "CI": "true",
            "GITHUB_ACTIONS": "true",
            "GITHUB_JOB": name,
            "RUNNER_TEMP": str(temp),
            "GITHUB_OUTPUT": str(outputs),
            "GITHUB_PATH": str(home / "path"),
            "GITHUB_STEP_SUMMARY": str(home / "summary"),
            "GH_CONFIG_DIR": str(home),
            **_filled(workflow.get("env", {}) | job.get("env", {}), contexts),
        }
        # gh is told of the mock alone. For a host other than GitHub's, it reads its token from another variable.
        environment |= {
            "GH_HOST": self.github.url.partition("//")[2],
            "GH_ENTERPRISE_TOKEN": environment.pop("GH_TOKEN", ""),
        }
        environment |= {"GH_NO_UPDATE_NOTIFIER": "1", "GH_TELEMETRY": "false", "DO_NOT_TRACK": "1"}
        done = Job(name, _filled(job["runs-on"], contexts))
        for step in job["steps"]:
            stopped = done.failed and "cancelled()" not in step.get("if", "")
            if stopped or step.get("name") in self.skipped_steps or not _holds(step, contexts):
                continue
            if "uses" in step:
                done.actions.append(step["uses"].partition("@")[0])
                found = self._action(step["uses"], _filled(step["with"], contexts), work, contexts["github"])
            else:
                assert "${{" not in step["run"], "a value from outside would be read as shell code"
                outputs.write_text("")
                added = (home / "path").read_text().split() if (home / "path").exists() else []
                path = {"PATH": os.pathsep.join([*added, environment["PATH"]])}
                ended = subprocess.run(
                    ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", step["run"]],
                    cwd=work,
                    env=environment | path | _filled(step.get("env", {}), contexts),
                    capture_output=True,
                    text=True,
                )
                done.failed |= ended.returncode != 0 and _filled(step.get("continue-on-error", ""), contexts) != "true"
                done.log += ended.stdout + ended.stderr
                found = dict(line.split("=", 1) for line in outputs.read_text().splitlines())
            contexts["steps"][step.get("id")] = {"outputs": found}
        return done

    def _action(self, action, given, work, github):
        if action.startswith("actions/checkout@"):
            assert (given["persist-credentials"], given["fetch-depth"]) == ("false", "0")
            git(work, "init", "--quiet")
            git(
                work,
                "fetch",
                "--quiet",
                self.repository,
                given.get("ref") or github["ref"],
                "refs/heads/*:refs/remotes/origin/*",
            )
            git(work, "checkout", "--quiet", "FETCH_HEAD")
        elif action.startswith("actions/upload-artifact@") and (path := work / given["path"]).exists():
            if given.get("archive") == "false":
                return {"artifact-url": self.github.add_artifact(github["run_id"], path.name, path.read_bytes())}
            data = zipped({file.name: file.read_bytes() for file in (path.iterdir() if path.is_dir() else [path])})
            return {"artifact-url": self.github.add_artifact(github["run_id"], given["name"], data)}
        return {}


def zipped(files):
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return data.getvalue()
