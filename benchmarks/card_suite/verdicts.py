"""Checks what a pytest run left on disk against what it should have said."""

import re
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from xml.etree import ElementTree

import msgspec
import pytest

from pytest_gpuperf.records.result import Result
from pytest_gpuperf.store import format as documents

SAME_CODE = ("unchanged", "inconclusive")


class Expectation(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    verdicts: dict[str, str] = {}
    change: tuple[float, float] | None = None
    cause: str | None = None
    unheld: str | None = None


def read_expectations(path: Path, tests: Sequence[str], slow: bool) -> dict[str, Expectation]:
    """For the benchmarks in those files of tests, by id."""
    tables = msgspec.convert(tomllib.loads(path.read_text(encoding="utf-8")), dict[str, dict[str, Expectation]])
    found = tables["always"] | (tables["slow"] if slow else {})
    return {name: expectation for name, expectation in found.items() if name.partition("::")[0] in tests}


def check_tests(junit: Path, status: int, failing: frozenset[str] = frozenset()) -> list[str]:
    """Exactly the tests in `failing` must have failed, and none may have been skipped."""
    if not junit.exists():
        return [f"pytest exited with {status} and wrote no report"]
    problems = []
    for name, ending in _endings(junit):
        if ending is None:
            if name in failing:
                problems.append(f"{name} passed, and should have failed")
        elif ending.tag != "failure" or name not in failing:
            message = ending.get("message", "").partition("\n")[0][:160]
            problems.append(f"{name}: {ending.tag}: {message}")
    if not problems and status != (pytest.ExitCode.TESTS_FAILED if failing else pytest.ExitCode.OK):
        problems.append(f"pytest exited with {status}")
    return problems


def check_gate(junit: Path, results: Path, expected: Mapping[str, Expectation], status: int) -> list[str]:
    problems = check_tests(junit, status, frozenset(name for name, each in expected.items() if each.verdicts))
    if not (junit.exists() and results.exists()):
        return [*problems, "it did not write its reports"]
    document = documents.read(results)
    unheld = {benchmark.id: benchmark.unheld for benchmark in document.benchmarks}
    for result in document.verdicts:
        differences = _differences(result, unheld.get(result.id), expected.get(result.id, Expectation()))
        problems += [f"{result.id}: {difference}" for difference in differences]
    judged = {result.id for result in document.verdicts} | {benchmark.test for benchmark in document.benchmarks}
    passed = {name for name, ending in _endings(junit) if ending is None}
    return problems + [f"{name} has no verdict" for name in sorted((passed | expected.keys()) - judged)]


def _endings(junit: Path) -> Iterator[tuple[str, ElementTree.Element | None]]:
    """Each test's id, with its failure, error or skip if it did not pass."""
    for case in ElementTree.parse(junit).iter("testcase"):
        name = f"{case.get('classname', '').rpartition('.')[2]}.py::{case.get('name')}"
        yield name, next((child for child in case if child.tag in ("failure", "error", "skipped")), None)


def _differences(result: Result, unheld: str | None, expected: Expectation) -> Iterator[str]:
    verdicts = {judgement.metric: judgement.verdict.value for judgement in result.judgements}
    if not expected.verdicts and result.verdict not in SAME_CODE:
        yield f"it is {result.verdict.value}, not {' or '.join(SAME_CODE)}"
    for metric, verdict in expected.verdicts.items():
        if verdicts.get(metric) != verdict:
            yield f"its {metric} is {verdicts.get(metric, 'not judged')}, not {verdict}"
    if expected.change:
        low, high = expected.change
        if result.comparison is None:
            yield "it was not compared"
        elif not low <= result.comparison.change <= high:
            yield f"it changed by {result.comparison.change:+.2%}, outside {low:+.1%} to {high:+.1%}"
    if expected.cause and not any(re.search(expected.cause, cause.fact) for cause in result.causes):
        yield f"no cause matches {expected.cause!r}"
    if expected.unheld and unheld != expected.unheld:
        yield f"unheld is {unheld!r}, not {expected.unheld!r}"
