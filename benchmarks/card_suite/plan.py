"""The steps, the most valuable first. tests/card/README.md says how their limits were chosen."""

import sys
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from peer_suite.processes import ROOT
from peer_suite.results import REPORT

from card_suite import verdicts
from card_suite.steps import Step

LIMIT_S = 470  # leaves time to stop the last step and write the table within eight minutes
BENCHMARKS = ROOT / "benchmarks"
LIBRARY = BENCHMARKS / "library"
RAW = ("test_rawkernels.py",)
# A confirming process calls every benchmark before its last suspect, so those that are slow to start come last.
FRAMEWORKS = tuple(f"test_{name}.py" for name in ("triton", "torch", "liger", "numba", "cupyx", "jax", "compile"))
FRAMEWORK_RUNS = 3  # the default of five would leave no time for the later steps
MOST_NOISE_PROCESSES = 20
_PYTEST = (sys.executable, "-m", "pytest", "-v", "-p", "no:cacheprovider", "--durations=10", "--tb=short")


def steps(folder: Path) -> Iterator[Step]:
    yield from _library(folder, "raw", RAW, (60, 40, 90))
    yield Step(
        name="tests",
        command=(*_PYTEST, "tests/card", f"--junitxml={folder / 'tests.xml'}"),
        cwd=ROOT,
        limit_s=120,
        environment={"GPUPERF_REQUIRE_CARD": "1"},
        check=partial(verdicts.check_tests, folder / "tests.xml"),
    )
    yield from _library(folder, "frameworks", FRAMEWORKS, (180, 90, 120), f"--gpuperf-runs={FRAMEWORK_RUNS}")
    yield _peers(folder / "peers")
    yield _noise(folder, 1)
    yield from (_noise(folder, number) for number in range(2, MOST_NOISE_PROCESSES + 1))


def _library(folder: Path, part: str, tests: Sequence[str], limits_s: Sequence[int], *saving: str) -> Iterator[Step]:
    storage = folder / f"{part}-baseline"
    for phase, limit_s in zip(("save", "gate", "slow"), limits_s, strict=True):
        name = f"{part}-{phase}"
        junit, results = folder / f"{name}.xml", folder / f"{name}.json"
        outputs = f"--gpuperf-storage={storage}", f"--gpuperf-json={results}", f"--junitxml={junit}"
        if phase == "save":
            mode, check = ("--gpuperf-save=baseline", *saving), partial(verdicts.check_tests, junit)
        else:
            expected = verdicts.read_expectations(LIBRARY / "expected.toml", tests, slow=phase == "slow")
            mode, check = ("--gpuperf",), partial(verdicts.check_gate, junit, results, expected)
        yield Step(
            name=name,
            command=(*_PYTEST, *tests, *mode, *outputs),
            cwd=LIBRARY,
            limit_s=limit_s,
            environment={"SLOW": str(int(phase == "slow")), "CI": "true"},
            check=check,
            needs=None if phase == "save" else storage / "baseline.json",
            samples=results,
        )


def _peers(folder: Path) -> Step:
    def check(status: int) -> list[str]:
        """So short a run can show no target as met, so it exits with 1 even when all is well."""
        if status not in (0, 1) or not (folder / REPORT).exists():
            return [f"it exited with {status}"]
        sections = (folder / REPORT).read_text(encoding="utf-8").split("\n\n")
        problems = [" ".join(section.split()) for section in sections if section.startswith("Problems")]
        return problems + [" ".join(each.splitlines()[0].split()) for each in sections if each.startswith("MISSED")]

    command = sys.executable, "peers.py", "--quick", "--processes=1", "--gate-runs=0", f"--output={folder}"
    return Step(name="peers", command=command, cwd=BENCHMARKS, limit_s=45, check=check)


def _noise(folder: Path, number: int) -> Step:
    timer = "events" if number % 2 else "cupti"
    name = f"noise-{number}-{timer}"
    junit, results = folder / f"{name}.xml", folder / f"{name}.json"
    return Step(
        name=name,
        command=(*_PYTEST, f"--gpuperf-timer={timer}", f"--gpuperf-json={results}", f"--junitxml={junit}"),
        cwd=BENCHMARKS / "noise_suite",
        limit_s=30,
        environment={"CI": "false"},  # it has no baseline
        check=partial(verdicts.check_tests, junit),
        samples=results,
        optional=number > 1,
    )
