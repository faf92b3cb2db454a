"""Each file of inside/ is a suite of benchmarks that uses only the public fixture, and runs in a process of its own."""

import shutil
from importlib.util import find_spec
from pathlib import Path

import pytest

INSIDE = Path(__file__).with_name("inside")


def needs(*modules):
    missing = [module for module in modules if find_spec(module) is None]
    return pytest.mark.skipif(bool(missing), reason=f"{' and '.join(missing)} not installed: see the card extra")


@pytest.fixture
def passes(project, report):
    def run(file):
        shutil.copytree(INSIDE, project.path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("__pycache__"))
        options = "--gpuperf-json=results.json", "--gpuperf-max-time=200ms", "-s", "--tb=short", "--durations=3"
        result = project.pytest(file, *options)
        for line in result.outlines:
            if line.startswith("figure: "):
                report(line.removeprefix("figure: "))
        assert result.ret == 0, "\n".join(line for line in result.outlines if line.startswith(("FAILED", "ERROR")))
        assert result.parseoutcomes().keys() - {"warnings"} == {"passed"}
        return project.stored("results.json")

    return run


def test_timers(passes):
    entries = passes("check_timers.py")
    idle = {name for name, entry in entries.items() if entry["runs"][0].get("idle")}
    assert idle == {name for name in entries if "test_idle[none" in name}


def test_cache(passes):
    passes("check_cache.py")


@needs("cupti")
def test_cupti(passes):
    passes("check_cupti.py")


@needs("cupti", "torch")
def test_torch(passes):
    passes("check_torch.py")
