"""GitHub's workflow commands, which put a failure on its test's line in a pull request."""

import ast
import os
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from pytest_gpuperf.gate.evaluate import Report
from pytest_gpuperf.records.ids import TestId
from pytest_gpuperf.records.result import Result
from pytest_gpuperf.report.explanation import CAUSES, explanation
from pytest_gpuperf.report.text import printable
from pytest_gpuperf.report.view import missing, ranked

MOST_ERRORS = 10  # GitHub drops the rest of a step's without a word
_LONGEST_TITLE, _LONGEST_MESSAGE = 250, 4000


@dataclass(frozen=True)
class SourceLine:
    file: Path
    line: int | None


def wanted(when: str) -> bool:
    return when == "always" or (when == "auto" and os.environ.get("GITHUB_ACTIONS") == "true")


def annotations(report: Report, locate: Callable[[str], SourceLine | None], tests: Collection[str] = ()) -> list[str]:
    """`locate` finds a test. Of the tests that failed for a reason other than a verdict, only `tests` are ours."""
    errors = list(_errors(report, tests))
    if len(errors) > MOST_ERRORS:
        rest = [title for _, title, _ in errors[MOST_ERRORS - 1 :]]
        errors[MOST_ERRORS - 1 :] = [(None, f"{len(rest)} more failures", rest)]
    warnings = {
        "warnings about this run": list(report.warnings),
        "in the baseline, and missing from this run": [f"{name}: {why}" for name, why in missing(report)],
    }
    return [
        *(_command("error", locate(test) if test else None, title, lines) for test, title, lines in errors),
        *(_command("warning", None, title, lines) for title, lines in warnings.items() if lines),
    ]


def find_in_source(root: Path, test: str) -> SourceLine | None:
    """Where a test is defined, for a command that has only its id."""
    parts = TestId.parse(test)
    path = root / parts.file
    try:
        if path.suffix != ".py" or not path.is_file():
            return None
        nodes, line = ast.parse(path.read_bytes()).body, None
    except (OSError, SyntaxError, ValueError):
        return None
    for name in parts.names:
        for node in nodes:
            if isinstance(node, ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef) and node.name == name:
                nodes, line = node.body, node.lineno
    return SourceLine(path, line)


def _errors(report: Report, tests: Collection[str]) -> Iterator[tuple[str | None, str, list[str]]]:
    if report.problems:
        yield None, "this run fails", list(report.problems)
    for result in (row.result for row in ranked(report)):
        if result.fails and result.benchmark:
            yield result.benchmark.test, result.id, _lines(report, result)
        elif result.fails and not any(result.id in problem for problem in report.problems):
            yield None, result.id, _lines(report, result)
    yield from ((test, test, [why]) for test, why in report.failed_tests.items() if test in tests)


def _lines(report: Report, result: Result) -> list[str]:
    why = explanation(result, report.old(result))
    lines = [*map(str, why.statements), f"on {result.target}"]
    if why.causes:
        lines += [f"{CAUSES}:", *(f"- {each}" for each in why.causes)]
    lines += [f"warning: {text}" for text in why.warnings]
    return [*lines, f"To agree to it in review: {why.accept}"] if why.accept else lines


def _command(level: str, place: SourceLine | None, title: str, lines: list[str]) -> str:
    properties: dict[str, object] = {"file": _in_repository(place.file), "line": place.line} if place else {}
    properties["title"] = _clipped(f"gpuperf: {printable(title)}", _LONGEST_TITLE)
    pairs = (
        f"{name}={_escaped(str(value)).replace(':', '%3A').replace(',', '%2C')}"
        for name, value in properties.items()
        if value is not None
    )
    message = _clipped("\n".join(map(printable, lines)), _LONGEST_MESSAGE)
    return f"::{level} {','.join(pairs)}::{_escaped(message)}"


def _clipped(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most - 3]}..."


def _escaped(text: str) -> str:
    return text.replace("%", "%25").replace("\r", "%0D").replace("\n", "%0A")


def _in_repository(file: Path) -> str:
    """The workspace is the repository, unless that was checked out into a folder of it."""
    file = file.parent.resolve() / file.name
    given = os.environ.get("GITHUB_WORKSPACE")
    workspace = [Path(given).resolve()] if given and file.is_relative_to(Path(given).resolve()) else []
    checkouts = (folder for folder in (*workspace, *file.parents) if (folder / ".git").exists())
    return Path(os.path.relpath(file, next(checkouts, [*workspace, Path.cwd()][0]))).as_posix()
