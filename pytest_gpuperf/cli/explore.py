"""`gpuperf explore`"""

import argparse
import io
import os
import sys
from functools import cache
from pathlib import Path

from pytest_gpuperf.cli import OK
from pytest_gpuperf.report.progress import STDERR, Progress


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
    from pytest_gpuperf.profile.shell.interpreter import execute_all
    from pytest_gpuperf.profile.shell.session import Session

    if isinstance(sys.stdin, io.TextIOWrapper):  # a name may hold what the locale cannot spell
        sys.stdin.reconfigure(errors="backslashreplace")
    with Progress(True, descriptor=STDERR) as progress:
        view = profile.load(*options.files, progress=progress.advance)
    session = Session(view, cache(lambda: _storage_folder(options)))
    if options.commands:
        return execute_all(session, options.commands, options.json)
    if not (sys.stdin and sys.stdin.isatty()):
        lines = (line.strip() for line in sys.stdin or ())
        return execute_all(session, (line for line in lines if line and not line.startswith("#")), options.json)
    from pytest_gpuperf.profile.shell import repl

    repl.run(session, options.json)
    return OK


def _storage_folder(options: argparse.Namespace) -> Path:
    from pytest_gpuperf.cli import sources  # slow to import, and only saved profiles need it

    return sources.storage(options).folder
