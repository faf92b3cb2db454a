"""The table of commands."""

from typing import Annotated

from msgspec import Struct

from pytest_gpuperf.profile.fields import Notes, Prose, Role
from pytest_gpuperf.profile.shell import filters, saved_profiles
from pytest_gpuperf.profile.shell.command import Command
from pytest_gpuperf.profile.shell.session import Session
from pytest_gpuperf.records.errors import GpuperfError

_RULES = (
    "N is 10 unless given. A PATTERN is a case-blind substring; quote one that has spaces.",
    "K is a kernel and OP an operator: a pattern, a name as it was shown, or a row number (3 or #3) of the last table.",
)


class Listed(Struct, frozen=True):
    command: Annotated[str, Role.VERBATIM]
    aliases: tuple[str, ...]
    answers: Prose


class Index(Struct, frozen=True):
    commands: tuple[Listed, ...]
    notes: Notes


class Manual(Struct, frozen=True):
    usage: str
    aliases: tuple[str, ...] | None
    answers: Prose
    notes: Notes


def show_help(session: Session, command: Annotated[str, Role.COMMAND] = "") -> Index | Manual:
    """The commands, or all about one."""
    if not command:
        return Index(tuple(Listed(entry.usage, entry.aliases, entry.paragraphs[0]) for entry in COMMANDS), _RULES)
    found = find(command)
    summary, *details = found.paragraphs
    counted = any(argument.name in ("n", "pattern") for argument in found.arguments)
    picking = any(argument.role in (Role.KERNEL, Role.OPERATOR) for argument in found.arguments)
    rules = (rule for rule, applies in zip(_RULES, (counted, picking), strict=True) if applies)
    return Manual(found.usage, found.aliases or None, summary, (*details, *rules))


class Goodbye(Struct, frozen=True):
    quit: bool = True


def leave(session: Session) -> Goodbye:
    """Leave the explorer, as Ctrl-D does."""
    session.finished = True
    return Goodbye()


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
