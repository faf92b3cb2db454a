"""The `gpuperf` command: a subcommand is `declare_NAME` and `run_NAME`, in a module that is imported when needed."""

import argparse
import io
import os
import sys
import textwrap
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from typing import Any

from pytest_gpuperf import __version__
from pytest_gpuperf.records.errors import GpuperfError, system_errors

OK, FAILED, BAD_INPUT, INTERRUPTED = 0, 1, 2, 130

_HELP_WIDTH = 79
_GROUPS = {
    "everyday commands": {
        "show": "show a baseline or a result file",
        "compare": "compare two baselines or result files; exits 1 on a regression",
        "ab": "compare the working tree with a revision, in alternating processes on one GPU",
        "history": "show how each benchmark has moved over the commits, with its steps and slow drift",
        "doctor": "say whether this machine is fit to gate on",
    },
    "to find a cause": {
        "code": "list the kernels of a binary, or compare two builds; exits 1 on a change that is known to hurt",
        "explore": "ask questions of a profile: PyTorch, Nsight Systems, Nsight Compute, Proton or gpuperf",
        "monitor": "watch the machine and its running benchmarks, or stress it",
    },
    "to set up CI": {
        "init": "write GitHub workflows, a configuration and a first benchmark for this repository",
        "noise": "run the suite against itself, and say what threshold this machine can hold",
        "merge": "join the result files of a run's shards",
        "report": "write a result file as an HTML page, Markdown, CSV or github-action-benchmark's JSON",
    },
    "to look after baselines": {
        "list": "list the stored baselines",
        "save": "store a result file as a baseline",
        "prune": "remove entries from a baseline",
        "rename": "rename a benchmark, a test or a file in the stored baselines and their history",
        "refresh": "measure a baseline's own commit again, as after a driver upgrade",
    },
}
COMMANDS = {name: text for group in _GROUPS.values() for name, text in group.items()}
_SHARED_MODULES = dict.fromkeys(("list", "show", "history"), "viewing") | dict.fromkeys(
    ("save", "prune", "rename"), "editing"
)


def main(argv: Sequence[str] | None = None) -> int:
    args = [*(sys.argv[1:] if argv is None else argv)]
    try:
        with system_errors():
            try:
                return _run(args)
            finally:
                _flush()
    except GpuperfError as error:
        from pytest_gpuperf.report.text import printable

        name = f"gpuperf {args[0]}" if args[0] in COMMANDS else "gpuperf"
        with suppress(OSError):
            print(f"{name}:", "\n".join(map(printable, str(error).splitlines())), file=sys.stderr)
        return BAD_INPUT
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:  # the reader has gone, as `head` does
        return FAILED


def _flush() -> None:
    """Flush the output, and drop what cannot be written, or Python would try again as it exits and fail."""
    try:
        if sys.stdout:
            sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise


def _command_list() -> str:
    """List the commands for --help, with those that are needed most often first."""
    blocks = []
    for title, group in _GROUPS.items():
        entries = (
            textwrap.fill(text, _HELP_WIDTH, initial_indent=f"  {name:10}", subsequent_indent=" " * 12)
            for name, text in group.items()
        )
        blocks.append("\n".join([f"{title}:", *entries]))
    return "\n\n".join(blocks)


def _run(args: list[str]) -> int:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    split = args.index("--") if "--" in args else len(args)
    parser = argparse.ArgumentParser(
        prog="gpuperf",
        description="Performance regression tests for GPU code.",
        epilog=_command_list(),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="store_true", help="print the version")
    commands = parser.add_subparsers(
        dest="command", metavar="COMMAND", help="one of those below; each has its own --help"
    )
    for name, text in COMMANDS.items():
        command = commands.add_parser(name, description=f"{text[0].upper()}{text[1:]}.")
        if args[:1] == [name]:
            _function("declare", name)(command)
    options = parser.parse_args(args[:split])
    if options.version:
        print(f"gpuperf {__version__}")
        return OK
    if options.command is None:
        parser.error("give a command")
    if args[split:] and not hasattr(options, "pytest_args"):
        parser.error(f"{options.command} takes nothing after --")
    options.pytest_args = tuple(args[split + 1 :])
    status: int = _function("run", options.command)(options)
    return status


def _function(step: str, command: str) -> Any:
    return getattr(import_module(f"{__name__}.{_SHARED_MODULES.get(command, command)}"), f"{step}_{command}")
