"""A scripted suite whose times can differ from one process to the next, and which counts its children."""

import json

CONFTEST = """
    import os

    def pytest_configure(config):
        file = config.rootpath / "children.log"
        child = config.pluginmanager.has_plugin("gpuperf-child")
        with open(file, "a") as log:
            log.write("." if child else "" if hasattr(config, "workerinput") else "|")
        os.environ["CHILD"] = str(len(file.read_text().rpartition("|")[2]) - 1 if child else 0)
"""

HEADER = """\
import os, time
import pytest

CHILD = int(os.environ.get("CHILD", 0))
TIMES = os.environ.get("TIMES", "100").split()

def work():
    return 1000 * float(TIMES[min(CHILD, len(TIMES) - 1)])
"""

ONE_TEST = "def test_a(gpu_bench): gpu_bench(work)"


class Suite:
    """Tests see `CHILD`, which is 0 in the first process, and `work`, which takes the microseconds given to `gate`."""

    def __init__(self, project, tests=ONE_TEST):
        self.project = project
        project.write("conftest.py", CONFTEST)
        self.write(tests)

    def write(self, tests):
        file = self.project.write("test_a.py", tests)
        file.write_text(f"{HEADER}\n{file.read_text()}")

    def save(self, runs=5):
        """A baseline at 100 us, of one run repeated, which costs no process."""
        assert self.project.save().ret == 0
        file = self.project.path / ".gpuperf/baseline.json"
        document = json.loads(file.read_text())
        for entry in document["benchmarks"]:
            entry["runs"] += [entry["runs"][0] | {"origin": "extra"}] * (runs - 1)
        file.write_text(json.dumps(document))
        return self

    def gate(self, times, *args, env=None):
        """`times` has the first process's time, then each later one's; the last one repeats."""
        return self.project.gate("--gpuperf-json=run.json", *args, env={"TIMES": times} | (env or {}))

    @property
    def children(self):
        """The measuring processes so far, apart from the first of each run."""
        return sum(max(len(run) - 1, 0) for run in (self.project.path / "children.log").read_text().split("|"))

    def runs(self, test="test_a", file="run.json"):
        """The origin and the microseconds of each run."""
        runs = self.project.stored(file)[f"test_a.py::{test}"]["runs"]
        return [(run.get("origin", "main"), round(run["summary"]["median_s"] * 1e6)) for run in runs]
