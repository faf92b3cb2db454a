"""The report files that pytest and the command both write."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from pytest_gpuperf.gate.evaluate import Report
from pytest_gpuperf.records.benchmark import Benchmark
from pytest_gpuperf.records.errors import GpuperfError
from pytest_gpuperf.report import markdown
from pytest_gpuperf.report.action import action_json
from pytest_gpuperf.report.csv import spreadsheet
from pytest_gpuperf.store import files

# Markdown is last, so that it can tell of a file that could not be written.
KINDS = ("html", "csv", "action_json", "markdown")

History = Callable[[], Sequence[Benchmark]]


def report_paths(given: Mapping[str, Path | None]) -> dict[str, Path]:
    """No shell expands an ini file's `$GITHUB_STEP_SUMMARY`, so we do. Outside GitHub it asks for nothing."""
    summary = os.environ.get("GITHUB_STEP_SUMMARY")
    paths = {kind: path for kind, path in given.items() if path}
    if "markdown" in paths and paths["markdown"].name == "$GITHUB_STEP_SUMMARY":
        del paths["markdown"]
        paths |= {"markdown": Path(summary)} if summary else {}
    return paths


def check_paths(paths: Sequence[Path]) -> None:
    """Before measuring: each can be written, and replaces neither a baseline nor one of the others."""
    for index, path in enumerate(paths):
        if not _is_step_summary(path):
            files.check_result_path(path)
        else:  # its folder is the runner's, so only the file need be ours to write
            with files.writing(path), path.open("ab"):
                pass
        if not path.is_char_device() and any(path.resolve() == other.resolve() for other in paths[:index]):
            raise GpuperfError(f"{path} is given for two outputs. Give each its own path")


def write_reports(report: Report, paths: Mapping[str, Path], history: History) -> tuple[list[Path], list[str]]:
    """The files that were written, and an error for each that was not. One that fails does not stop the others."""
    written, errors = [], list[str]()
    for kind in (kind for kind in KINDS if kind in paths):
        try:
            _write(kind, paths[kind], report.adding(errors), history)
            written.append(paths[kind])
        except GpuperfError as error:
            errors.append(str(error))
    return written, errors


def _write(kind: str, path: Path, report: Report, history: History) -> None:
    if kind == "markdown" and _is_step_summary(path):
        _append_summary(path, report, history)
    elif kind == "markdown":
        files.write_atomically(path, markdown.markdown(report, recorded=history).encode())
    elif kind == "html":
        from pytest_gpuperf.report.html import page  # Jinja2 and the change-point search are slow to import

        files.write_atomically(path, page(report, history).encode())
    else:
        render = {"csv": spreadsheet, "action_json": action_json}[kind]
        files.write_atomically(path, render(report).encode())


def _is_step_summary(path: Path) -> bool:
    summary = os.environ.get("GITHUB_STEP_SUMMARY")
    return bool(summary and Path(summary).resolve() == path.resolve())


def _append_summary(path: Path, report: Report, history: History) -> None:
    """GitHub drops a summary whole if it is too long, and the step may yet add to this one."""
    with files.writing(path), path.open("ab") as file:
        gap = b"\n\n" if file.tell() else b""
        room = markdown.STEP_SUMMARY_BYTES - file.tell() - len(gap)
        text = markdown.markdown(report, max(room - markdown.COMMENT_BYTES, room // 2), history).encode()
        if len(text) > room:
            raise GpuperfError(f"cannot write {path}: this step's summary is already at GitHub's limit of 1 MiB")
        file.write(gap + text)
