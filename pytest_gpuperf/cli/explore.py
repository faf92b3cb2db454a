"""`gpuperf explore`"""

import argparse
import io
import os
import sys
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from pytest_gpuperf.cli import OK
from pytest_gpuperf.report.progress import STDERR, Progress

if TYPE_CHECKING:
    from pytest_gpuperf.profile.shell.session import Session


def declare_explore(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", metavar="FILE", help="a profile; several files are joined into one")
    parser.add_argument(
        "-c",
        dest="commands",
        action="append",
        metavar="COMMAND",
        help="run this and exit; may be repeated; `-c help` lists the commands (default: a prompt, or piped lines)",
    )
    parser.add_argument("--json", action="store_true", help="print one JSON value, on one line, for each command")
    parser.add_argument("--storage", metavar="DIR", help="save profiles in DIR/profiles (default: beside baselines)")


def run_explore(options: argparse.Namespace) -> int:
    if "numpy" not in sys.modules:  # nothing here needs OpenBLAS, whose threads would spin on every core as it starts
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    from pytest_gpuperf import profile
    from pytest_gpuperf.profile.shell.session import Session

    if isinstance(sys.stdin, io.TextIOWrapper):  # a name may hold what the locale cannot spell
        sys.stdin.reconfigure(errors="backslashreplace")
    with Progress(True, descriptor=STDERR) as progress:
        view = profile.load(*options.files, progress=progress.advance)
    session = Session(view, cache(lambda: _storage_folder(options)))
    if options.commands:
        return _script(session, options.commands, options.json)
    if not (sys.stdin and sys.stdin.isatty()):
        lines = (line.strip() for line in sys.stdin or ())
        return _script(session, (line for line in lines if line and not line.startswith("#")), options.json)
    from pytest_gpuperf.profile.shell import repl

    repl.run(session, options.json, _history_file())
    return OK


def _script(session: "Session", lines: Iterable[str], as_json: bool) -> int:
    """Every line runs, so that each has its answer. With no line at all, the answer is `stats`."""
    from pytest_gpuperf.profile.shell.interpreter import execute

    outcomes: list[int] = []
    for line in lines:
        if outcomes and not as_json:
            print()
        outcomes.append(execute(session, line, as_json))
        if session.finished:
            break
    return int(max(outcomes or [execute(session, "stats", as_json)]))


def _storage_folder(options: argparse.Namespace) -> Path:
    from pytest_gpuperf.cli import sources  # slow to import, and only saved profiles need it

    return sources.storage(options).folder


def _history_file() -> Path | None:
    try:
        return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state") / "gpuperf" / "history"
    except RuntimeError:  # there is no home folder
        return None
