"""What a save and a gate cost a mixed suite, against a plain run, in modelled seconds.

Run: python benchmarks/run_cost.py [--trials 5] [--only WORD]

The real plugin runs a small suite on a scripted backend. Nothing sleeps: each test and fixture notes what it stands
for, in whichever process it runs, and the notes are added up. Starting a process is free unless --start-s is given.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from tabulate import tabulate

TESTS = Path(__file__).resolve().parents[1] / "tests"
SECONDS = {"ordinary": 200.0, "fixture": 20.0, "measured": 1.0, "called": 0.1}
SUITE = """
import math, os, random
from pathlib import Path
import pytest

def note(word):
    with open("notes", "a") as file:
        print(word, file=file)

note("process")
SEED = f"{os.environ['SEED']} {Path('notes').read_text().count('process')}"

@pytest.fixture(scope="session")
def model():
    note("fixture")

def test_that_stands_for_2000(model):
    note("ordinary")

@pytest.mark.parametrize("number", range(30))
def test_benchmark(gpu_bench, model, number):
    note("measured" if gpu_bench.timed else "called")
    deviate = random.Random(SEED if os.environ["TOGETHER"] else f"{SEED} {number}").gauss()
    slowdown = 1.2 if str(number) in os.environ["SLOWED"].split() else 1
    gpu_bench(lambda: 100_000 * slowdown * math.exp(float(os.environ["NOISE"]) * deviate))
"""


@dataclass(frozen=True)
class Case:
    name: str
    target: float
    gates: bool = True
    noise: float = 0.002
    """Between processes."""
    together: bool = False
    """Whether a process moves all its benchmarks alike."""
    slowed: tuple[int, ...] = ()


CASES = (
    Case("A save", 2.3, gates=False),
    Case("A green gate", 1.3),
    Case("A green gate, 1.5% of noise that a process's benchmarks share", 2.2, noise=0.015, together=True),
    Case("A green gate, 1.5% of noise in each benchmark alone", 2.2, noise=0.015),
    Case("Three regressions of 20%", 2.0, slowed=(9, 19, 29)),
)


def notes(folder: Path, case: Case, seed: int, *options: str, slowed: tuple[int, ...] = ()) -> Counter[str]:
    """Run pytest once, and count what it and its processes ran. Exactly the slowed benchmarks must fail."""
    (folder / "pytest.ini").write_text("[pytest]\ngpuperf_backend = scripted\n", encoding="utf-8")
    (folder / "test_suite.py").write_text(SUITE, encoding="utf-8")
    (folder / "notes").write_text("", encoding="utf-8")
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(filter(None, (str(TESTS), os.environ.get("PYTHONPATH")))),
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        "PYTEST_ADDOPTS": "-q -rf -p pytest_gpuperf.plugin -p scripted -p no:cacheprovider",
        "OPENBLAS_NUM_THREADS": "1",
        "CI": "true",
        "SEED": f"{seed} {options}",
        "NOISE": str(case.noise),
        "TOGETHER": "1" * case.together,
        "SLOWED": " ".join(map(str, slowed)),
    }
    command = [sys.executable, "-m", "pytest", *options]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    failed = {line.split()[1] for line in done.stdout.splitlines() if line.startswith("FAILED")}
    if failed != {f"test_suite.py::test_benchmark[{number}]" for number in slowed} or done.returncode != bool(slowed):
        sys.exit(f"{case.name}: pytest did not end as it should.\n{done.stdout}{done.stderr}")
    return Counter((folder / "notes").read_text(encoding="utf-8").split())


def trial(case: Case, seed: int) -> Counter[str]:
    with tempfile.TemporaryDirectory() as folder:
        saved = notes(Path(folder), case, seed, "--gpuperf-save=baseline")
        return notes(Path(folder), case, seed, "--gpuperf", slowed=case.slowed) if case.gates else saved


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=5, help="of each noisy case; the others have one")
    parser.add_argument("--only", default="", help="run the cases whose name contains this")
    parser.add_argument("--start-s", type=float, default=0.0, help="to start a process and collect the tests")
    options = parser.parse_args()

    def seconds(counts: Counter[str]) -> float:
        return sum(cost * counts[word] for word, cost in (SECONDS | {"process": options.start_s}).items())

    with tempfile.TemporaryDirectory() as folder:
        plain_s = seconds(notes(Path(folder), CASES[0], 0))
    rows = []
    for case in (each for each in CASES if options.only in each.name):
        found = [trial(case, seed) for seed in range(options.trials if case.noise > Case.noise else 1)]
        ratios = [seconds(counts) / plain_s for counts in found]
        spread = f" ({min(ratios):.2f} to {max(ratios):.2f})" * (len(ratios) > 1)
        processes = fmean(counts["process"] - 1 for counts in found)
        verdict = "met" if fmean(ratios) <= case.target else "MISSED"
        rows.append((case.name, f"{processes:.3g}", f"{fmean(ratios):.2f}{spread}", case.target, verdict))
    headers = ("Run", "Measuring processes", f"Times a plain run of {plain_s:.0f} s", "Target", "")
    print(tabulate(rows, headers, tablefmt="github", disable_numparse=True))
    return 0 if all(row[-1] == "met" for row in rows) else 1


if __name__ == "__main__":
    sys.exit(main())
