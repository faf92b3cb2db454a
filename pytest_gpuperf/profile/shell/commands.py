"""The commands. Each is a function: its parameters give its arguments and completion, and its docstring its help."""

import inspect
import math
import typing
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

from msgspec import Struct

from pytest_gpuperf import profile
from pytest_gpuperf.profile.fields import Notes, Prose, Role
from pytest_gpuperf.profile.shell import actions
from pytest_gpuperf.profile.shell.page import role_of
from pytest_gpuperf.profile.shell.session import Session
from pytest_gpuperf.profile.view import View
from pytest_gpuperf.records.errors import GpuperfError

_SHOWN_AS = {"kernel": "K", "operator": "OP", "baseline": "NAME"}
_MOST_ROWS = 10**9  # More than any profile has; a larger count means the same.


ARGUMENT_HELP = (
    "N is the number of rows, 10 unless you give it. A PATTERN matches any part of a name, in upper or lower case. "
    "Quote a pattern that has spaces.",
    "K is a kernel, OP is an operator, and A and B are two of either. Give a pattern, a name as it was shown, or a row "
    "number (3 or #3) of the last table.",
)


@dataclass(frozen=True)
class Argument:
    name: str
    kind: object
    role: Role | None
    required: bool

    def __str__(self) -> str:
        shown = _SHOWN_AS.get(self.name, self.name.upper())
        return shown if self.required else f"[{shown}]"

    @property
    def is_count(self) -> bool:
        return self.kind in (int, int | None)

    def read(self, word: str, session: Session) -> object:
        if self.is_count:
            if not _is_number(word) or not word.isdecimal() or not word.strip("0"):
                raise ValueError(f"{self.name.upper()} must be a whole number above zero, not {word!r}")
            return int(min(float(word), _MOST_ROWS))
        if self.kind is float:
            number = word.removesuffix("%" if self.name == "pct" else "us")
            if not _is_number(number) or not 0 <= float(number) < math.inf:
                raise ValueError(f"{self.name.upper()} must be a number, zero or more, not {word!r}")
            return float(number)
        if self.kind is View:
            return actions.baseline(session, word)
        if self.required and not word:
            raise ValueError(f"{self} is empty")
        return session.resolve(word, self.role) if self.role in (Role.KERNEL, Role.OPERATOR) else word


@dataclass(frozen=True)
class Command:
    name: str
    aliases: tuple[str, ...] = ()
    action: Callable[..., Struct] | None = None
    """It takes the session. A command without one is the public analysis of its name, which takes the view."""

    @property
    def function(self) -> Callable[..., Struct]:
        function: Callable[..., Struct] = self.action or getattr(profile, self.name.replace("-", "_"))
        return function

    @cached_property
    def arguments(self) -> tuple[Argument, ...]:
        """The function's parameters after the first, which is the view or the session."""
        kinds, hints = (typing.get_type_hints(self.function, include_extras=extras) for extras in (False, True))
        return tuple(
            Argument(
                p.name,
                kinds[p.name],
                Role.SAVED if kinds[p.name] is View else role_of(hints[p.name]),
                p.default is p.empty,
            )
            for p in list(inspect.signature(self.function).parameters.values())[1:]
        )

    @property
    def usage(self) -> str:
        return " ".join((self.name, *map(str, self.arguments)))

    @property
    def paragraphs(self) -> list[str]:
        return [" ".join(paragraph.split()) for paragraph in (self.function.__doc__ or "").split("\n\n")]

    def run(self, session: Session, words: Sequence[str]) -> Struct:
        try:
            values = {argument.name: argument.read(word, session) for argument, word in self._assign(words)}
        except ValueError as error:
            raise GpuperfError(f"{error}. Usage: {self.usage}") from None
        return self.function(session if self.action else session.view, **values)

    def _assign(self, words: Sequence[str]) -> list[tuple[Argument, str]]:
        """In order; but a count and a pattern may come either way round, or alone."""
        arguments = list(self.arguments)
        if [argument.name for argument in arguments] == ["n", "pattern"] and words and not _is_number(words[0]):
            arguments.reverse()
        if len(words) > len(arguments):
            raise ValueError(f"{words[len(arguments)]!r} is one argument too many; quote a name that has spaces")
        if missing := [argument for argument in arguments[len(words) :] if argument.required]:
            raise ValueError(f"{missing[0]} is missing")
        return list(zip(arguments, words, strict=False))


def _is_number(word: str) -> bool:
    try:
        float(word)
    except ValueError:
        return False
    return word.isascii() and not word.lstrip("+-").isalpha() and "_" not in word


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
    Command("save", action=actions.save),
    Command("list", ("ls",), action=actions.list_saved),
    Command("diff"),
    Command("regressions", ("regr",)),
    Command("focus", action=actions.focus),
    Command("ignore", action=actions.ignore),
    Command("region", action=actions.region),
    Command("reset", action=actions.reset),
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
