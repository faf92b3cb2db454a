"""The table of commands."""

from typing import Annotated

from msgspec import Struct

from pytest_gpuperf.profile.fields import Notes, Prose, Role
from pytest_gpuperf.profile.shell import filters, saved_profiles
from pytest_gpuperf.profile.shell.command import Command
from pytest_gpuperf.profile.shell.session import Session
from pytest_gpuperf.records.errors import GpuperfError

ARGUMENT_HELP = (
    "N is the number of rows, 10 unless you give it. A PATTERN matches any part of a name, in upper or lower case. "
    "Quote a pattern that has spaces.",
    "K is a kernel, OP is an operator, and A and B are two of either. Give a pattern, a name as it was shown, or a row "
    "number (3 or #3) of the last table.",
)


class CommandSummary(Struct, frozen=True):
    command: Annotated[str, Role.VERBATIM]
    aliases: tuple[str, ...]
    answers: Prose


class CommandList(Struct, frozen=True):
    commands: tuple[CommandSummary, ...]
    notes: Notes


class CommandHelp(Struct, frozen=True):
    usage: str
    aliases: tuple[str, ...] | None
    answers: Prose
    notes: Notes


def show_help(session: Session, command: Annotated[str, Role.COMMAND] = "") -> CommandList | CommandHelp:
    """List the commands, or explain one."""
    if not command:
        return CommandList(
            tuple(CommandSummary(entry.usage, entry.aliases, entry.paragraphs[0]) for entry in COMMANDS), ARGUMENT_HELP
        )
    found = find(command)
    summary, *details = found.paragraphs
    counted = any(argument.name in ("n", "pattern") for argument in found.arguments)
    picking = any(argument.role in (Role.KERNEL, Role.OPERATOR) for argument in found.arguments)
    rules = (rule for rule, applies in zip(ARGUMENT_HELP, (counted, picking), strict=True) if applies)
    return CommandHelp(found.usage, found.aliases or None, summary, (*details, *rules))


class Quit(Struct, frozen=True):
    quit: bool = True


def leave(session: Session) -> Quit:
    """Leave the explorer, as Ctrl-D does."""
    session.finished = True
    return Quit()


COMMANDS = (
    Command("stats"),
    Command("kernels", ("k",)),
    Command("ops"),
    Command("top-ops", ("top",)),
    Command("compare-ops", ("cmp",)),
    Command("hotpath", ("hot",)),
    Command("breakdown", ("br",)),
    Command("trace"),
    Command("callers"),
    Command("source", ("src",)),
    Command("inspect", ("i",)),
    Command("roofline", ("roof",)),
    Command("bound"),
    Command("occupancy", ("occ",)),
    Command("bandwidth", ("bw",)),
    Command("variance", ("var",)),
    Command("outliers"),
    Command("warmup"),
    Command("launches"),
    Command("compare", ("cmp-k",)),
    Command("small"),
    Command("fuse"),
    Command("memory", ("mem",)),
    Command("transfers", ("xfer",)),
    Command("gaps"),
    Command("idle-between", ("idle",)),
    Command("overlap"),
    Command("streams"),
    Command("concurrency", ("conc",)),
    Command("timeline", ("tl",)),
    Command("stream-graph", ("sg",)),
    Command("hotspot"),
    Command("critical-path", ("cp",)),
    Command("layers"),
    Command("suggest"),
    Command("save", action=saved_profiles.save),
    Command("list", ("ls",), action=saved_profiles.list_saved),
    Command("diff"),
    Command("regressions", ("regr",)),
    Command("focus", action=filters.focus),
    Command("ignore", action=filters.ignore),
    Command("region", action=filters.region),
    Command("reset", action=filters.reset),
    Command("help", ("h", "?"), action=show_help),
    Command("quit", ("exit", "q"), action=leave),
)
BY_NAME = {name: command for command in COMMANDS for name in (command.name, *command.aliases)}


def find(word: str) -> Command:
    if command := BY_NAME.get(word.lower()):
        return command
    from difflib import get_close_matches

    near = get_close_matches(word.lower(), BY_NAME, 1) or [name for name in BY_NAME if name.startswith(word.lower())]
    hint = f"Did you mean `{BY_NAME[near[0]].name}`?" if near else "`help` lists them."
    raise GpuperfError(f"there is no command called {word!r}. {hint}")
