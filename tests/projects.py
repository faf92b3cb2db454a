"""Small user projects, driven through real pytest and gpuperf processes."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import textwrap
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

import pytest

import standin

TESTS = Path(__file__).parent

# pytester unloads whatever is imported while it is in use, and extension modules cannot be loaded twice.
for module in (
    "pytest_gpuperf.bench.reporting",
    "pytest_gpuperf.bench.items",
    "numpy.ma",
    "numpy.random",
    "scipy.special",
):
    import_module(module)


@dataclass
class Finished:
    status: int
    output: str

    @property
    def text(self):
        """The output on one line, for matching sentences that were wrapped."""
        return " ".join(self.output.split())


def _with_text(result):
    result.text = " ".join(" ".join(result.outlines + result.errlines).split())
    return result


class Project:
    """A folder with a pytest.ini. Its processes see no GPU until `use_standin` is called."""

    def __init__(self, pytester, scratch):
        self.pytester = pytester
        self.path = pytester.path
        hidden = ("PYTEST_XDIST", "PYTEST_CURRENT_TEST", "PYTEST_ADDOPTS", "CUDA_VISIBLE")
        self.base = {name: value for name, value in os.environ.items() if not name.startswith(hidden)}
        self.base |= {
            "TMPDIR": str(scratch),  # card locks live here, so tests do not wait for each other
            "PYTHONPATH": str(TESTS),
            "COLUMNS": "100",
            "OPENBLAS_NUM_THREADS": "1",
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",  # halves the start-up; name others with -p
            "PYTEST_PLUGINS": "pytest_gpuperf.plugin,scripted",
        }
        self.machine = {"CUDA_VISIBLE_DEVICES": ""}
        self.write("pytest.ini", "[pytest]\n")

    def write(self, name, text):
        path = self.path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text), encoding="utf-8")
        shutil.rmtree(path.parent / "__pycache__", ignore_errors=True)  # it misses an edit of equal size in one second
        return path

    def use_standin(self, code=False, **config):
        """Machine code is read only where a test asks for it, since that takes half a second for each kernel."""
        if reason := standin.unsupported():
            pytest.skip(reason)
        self.machine = standin.environment(code=code, **config)

    def environment(self, extra=None):
        paths = [source["PYTHONPATH"] for source in (extra or {}, self.machine, self.base) if "PYTHONPATH" in source]
        return self.base | self.machine | (extra or {}) | {"PYTHONPATH": os.pathsep.join(paths)}

    def pytest(self, *args, cwd=".", env=None):
        """Returns pytester's RunResult, with `.text` added: the output on one line."""
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(os, "environ", self.environment(env))
            patch.chdir(self.path / cwd)
            result = self.pytester.run(sys.executable, "-m", "pytest", *map(str, args), timeout=240)
        return _with_text(result)

    def quick(self, *args, cwd=".", env=None):
        """Like `pytest`, but in this process, which saves a start. Not for tests that import CuPy or NVML."""
        wanted = self.environment(env)
        with pytest.MonkeyPatch.context() as patch:
            for name in os.environ.keys() - wanted.keys():
                patch.delenv(name)
            for name, value in wanted.items():
                patch.setenv(name, value)
            patch.setattr(tempfile, "tempdir", wanted["TMPDIR"])
            patch.chdir(self.path / cwd)
            return _with_text(self.pytester.runpytest_inprocess(*map(str, args)))

    def save(self, *args, **where):
        """A `quick` save of one run on the scripted backend."""
        return self.quick("--gpuperf-backend=scripted", "--gpuperf-save=baseline", "--gpuperf-runs=1", *args, **where)

    def gate(self, *args, **where):
        """A `quick` run of `--gpuperf` on the scripted backend."""
        return self.quick("--gpuperf-backend=scripted", "--gpuperf", *args, **where)

    def check_inside(self, file, *args, env=None):
        """Run a file of tests that need the stand-in in their own process, and require every one to pass."""
        shutil.copytree(file.parent, self.path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("__pycache__"))
        result = self.pytest(file.name, "-v", *args, env=env)
        assert result.ret == 0
        assert result.parseoutcomes().keys() - {"warnings", "deselected"} == {"passed"}
        return result

    def python(self, *args, cwd=".", env=None):
        done = subprocess.run(
            [sys.executable, *map(str, args)],
            cwd=self.path / cwd,
            env=self.environment(env),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=240,
        )
        return Finished(done.returncode, done.stdout)

    def gpuperf(self, *args, **where):
        return self.python("-m", "pytest_gpuperf", *args, **where)

    def stored(self, name=".gpuperf/baseline.json"):
        """The benchmarks of a baseline or result file, by id."""
        return {entry["id"]: entry for entry in json.loads((self.path / name).read_text())["benchmarks"]}
