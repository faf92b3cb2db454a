"""Runs lines, and prints each answer as text or as one line of JSON."""

import json
import shlex
import sys
from collections.abc import Iterable
from enum import IntEnum

import msgspec

from pytest_gpuperf.profile.requirements import MissingLayerError
from pytest_gpuperf.profile.shell import commands
from pytest_gpuperf.profile.shell.actions import Filtered
from pytest_gpuperf.profile.shell.session import Session
from pytest_gpuperf.records.errors import GpuperfError
from pytest_gpuperf.report.text import RUNNER_COMMAND, printable, wrap_lines


class Outcome(IntEnum):
    """The worst of a script's is its exit status."""

    ANSWERED = 0
    REGRESSED = 1
    REFUSED = 2


def split(line: str) -> list[str]:
    """Quotes group words. A backslash and a # are ordinary, since paths and step names have them."""
    lexer = shlex.shlex(line, posix=True)
    lexer.whitespace_split, lexer.commenters, lexer.escape = True, "", ""
    try:
        return list(lexer)
    except ValueError:
        raise GpuperfError("a quotation mark is not closed") from None


def execute(session: Session, line: str, as_json: bool) -> Outcome:
    words: list[str] = []
    try:
        if not (words := split(line)):
            raise GpuperfError("the command is empty; `help` lists them")
        record = commands.find(words[0]).run(session, words[1:])
    except MissingLayerError as lack:
        if as_json:
            _print_json({"missing_layer": lack.layer, "message": lack.message, "collect": lack.collect})
        else:
            print(*wrap_lines(f"{lack.message} Collect it with:"), *(f"  {how}" for how in lack.collect), sep="\n")
        gating = commands.find(words[0]).name == "regressions"  # a gate that compared nothing has not passed
        return Outcome.REFUSED if gating else Outcome.ANSWERED
    except BrokenPipeError:
        raise
    except (GpuperfError, OSError) as error:
        if as_json:
            _print_json({"error": str(error)})
        else:
            sys.stdout.flush()
            print("error:", *map(printable, str(error).splitlines()), file=sys.stderr)
        return Outcome.REFUSED
    _show(session, record, as_json)
    return Outcome.REGRESSED if getattr(record, "regressed", False) else Outcome.ANSWERED


def execute_all(session: Session, lines: Iterable[str], as_json: bool) -> int:
    """Every line runs, so that each has its answer. With no line at all, the answer is `stats`."""
    outcomes: list[int] = []
    for line in lines:
        if outcomes and not as_json:
            print()
        outcomes.append(execute(session, line, as_json))
        if session.finished:
            break
    return int(max(outcomes or [execute(session, "stats", as_json)]))


def _show(session: Session, record: msgspec.Struct, as_json: bool) -> None:
    page = session.page(printed=not as_json)
    text = page.text(record)  # under JSON too, so that a row number means the same in both
    session.remember(page)
    if as_json:
        _print_json(record)
    elif not session.finished:
        print(text)
        if str(session.view.filters) and not isinstance(record, Filtered):
            print(*wrap_lines(f"Filters: {session.view.filters}"), sep="\n")


def _print_json(value: object) -> None:
    """With escapes, so that no character of a name can end the line, or steer a terminal or a CI runner."""
    line = json.dumps(msgspec.to_builtins(value), separators=(",", ":")).replace("\x7f", "\\u007f")
    print(RUNNER_COMMAND.sub(r"\1\\u005b", line), flush=True)
