"""The `gpuperf` command: one small module for each subcommand, imported only when it is asked for."""

import argparse
import io
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module

from pytest_gpuperf import __version__
from pytest_gpuperf.records.errors import GpuperfError, system_errors

OK, FAILED, BAD_INPUT, INTERRUPTED = 0, 1, 2, 130

_COMMANDS = {
    "init": "write GitHub workflows, a configuration and a first benchmark for this repository",
    "list": "list the stored baselines",
    "show": "show a baseline or a result file",
    "compare": "compare two baselines or result files; exits 1 on a regression",
    "save": "store a result file as a baseline",
    "prune": "remove entries from a baseline",
    "rename": "rename a benchmark, a test or a file in the stored baselines and their history",
    "refresh": "measure a baseline's own commit again, as after a driver upgrade",
    "history": "show how each benchmark has moved over the commits, with its steps and slow drift",
    "merge": "join the result files of a run's shards",
    "report": "write a result file as an HTML page, Markdown, CSV or github-action-benchmark's JSON",
    "code": "list the kernels of a binary, or compare two builds; exits 1 on a change that is known to hurt",
    "ab": "compare the working tree with a revision, in alternating processes on one GPU",
    "doctor": "say whether this machine is fit to gate on",
    "noise": "run the suite against itself, and say what threshold this machine can hold",
    "explore": "ask questions of a profile: PyTorch, Nsight Systems, Nsight Compute, Proton or gpuperf",
    "monitor": "watch the machine and its running benchmarks, or stress it",
}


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

        name = f"gpuperf {args[0]}" if args[0] in _COMMANDS else "gpuperf"
        with suppress(OSError):
            print(f"{name}:", "\n".join(map(printable, str(error).splitlines())), file=sys.stderr)
        return BAD_INPUT
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:  # the reader has gone, as `head` does
        return FAILED


def _flush() -> None:
    """What cannot be written is dropped, or Python would try again as it exits and change the status."""
    try:
        if sys.stdout:
            sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise


def _run(args: list[str]) -> int:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    split = args.index("--") if "--" in args else len(args)
    parser = argparse.ArgumentParser(prog="gpuperf", description="Performance regression tests for GPU code.")
    parser.add_argument("--version", action="store_true", help="print the version")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND")
    for name, text in _COMMANDS.items():
        command = commands.add_parser(name, help=text, description=f"{text[0].upper()}{text[1:]}.")
        if args[:1] == [name]:
            import_module(f"{__name__}.{name}").declare(command)
    options = parser.parse_args(args[:split])
    if options.version:
        print(f"gpuperf {__version__}")
        return OK
    if options.command is None:
        parser.error("give a command")
    if args[split:] and not hasattr(options, "pytest_args"):
        parser.error(f"{options.command} takes nothing after --")
    options.pytest_args = tuple(args[split + 1 :])
    status: int = import_module(f"{__name__}.{options.command}").run(options)
    return status
