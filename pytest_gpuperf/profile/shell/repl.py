"""The prompt, with history and completion."""

import os
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

from prompt_toolkit import PromptSession
from prompt_toolkit.auto_suggest import AutoSuggestFromHistory
from prompt_toolkit.completion import CompleteEvent, Completer, Completion
from prompt_toolkit.document import Document
from prompt_toolkit.history import FileHistory, History, InMemoryHistory

from pytest_gpuperf.profile.fields import Role
from pytest_gpuperf.profile.lookup import holds
from pytest_gpuperf.profile.shell import actions, commands
from pytest_gpuperf.profile.shell.commands import Argument
from pytest_gpuperf.profile.shell.interpreter import execute
from pytest_gpuperf.profile.shell.session import Session
from pytest_gpuperf.profile.shell.short_names import function_of
from pytest_gpuperf.profile.view import select
from pytest_gpuperf.records.errors import GpuperfError
from pytest_gpuperf.report.text import printable

MOST_COMPLETIONS = 100  # A longer menu is no help, and typing narrows it.
_LABEL_WIDTH = 70


def run(session: Session, as_json: bool) -> None:
    prompt: PromptSession[str] = PromptSession(
        "gpu> ",
        history=_history(),
        completer=Completions(session),
        auto_suggest=AutoSuggestFromHistory(),
        complete_while_typing=False,
    )
    line = "stats"
    while True:
        try:
            if line.strip():
                execute(session, line, as_json)
        except KeyboardInterrupt:
            print("\nInterrupted.")
        if session.finished:
            return
        try:
            line = prompt.prompt()
        except KeyboardInterrupt:
            line = ""
        except EOFError:
            return


def _history() -> History:
    """A home that is missing, or cannot be written, costs only the history's keeping."""
    try:
        path = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state") / "gpuperf" / "history"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.open("ab").close()
    except (OSError, RuntimeError):
        return InMemoryHistory()
    return FileHistory(path)


class Completions(Completer):
    def __init__(self, session: Session) -> None:
        self._session = session

    def get_completions(self, document: Document, complete_event: CompleteEvent) -> Iterator[Completion]:
        *before, typed = _raw_words(document.text_before_cursor)
        word = typed.replace('"', "").replace("'", "")
        if not before:
            for entry in commands.COMMANDS:
                if entry.name.startswith(word.lower()):
                    yield Completion(entry.name, -len(typed), display_meta=entry.paragraphs[0])
            return
        command = commands.BY_NAME.get(before[0].lower())
        argument = next((a for a in command.arguments[len(before) - 1 :] if not a.is_count), None) if command else None
        try:
            names = list(dict.fromkeys(self._names(argument, word))) if argument else []
        except (GpuperfError, OSError):
            return
        for name in islice(filter(str.isprintable, names), MOST_COMPLETIONS):
            yield Completion(_quoted(name), -len(typed), display=name)

    def _names(self, argument: Argument, word: str) -> Iterable[str]:
        session, data = self._session, select(self._session.view)
        if argument.role is Role.KERNEL:
            found = islice((name for name in session.kernel_names if holds(name, word)), MOST_COMPLETIONS)
            full = {printable(name): name for name in found}
            labels = {label: full[name] for name, label in session.short_names.fit(full, _LABEL_WIDTH).items()}
            session.labels |= labels
            return labels
        names: Iterable[str] = ()
        if argument.role is Role.OPERATOR:
            names = (*data.operators.labels, *data.ranges.labels)
        elif argument.role is Role.REGION:
            names = data.ranges.labels
        elif argument.role is Role.SAVED:
            names = actions.saved_names(session)
        elif argument.role is Role.COMMAND:
            names = (command.name for command in commands.COMMANDS)
        elif argument.name == "pattern":
            names = map(function_of, session.kernel_names)
        return (name for name in names if holds(name, word))


def _raw_words(text: str) -> list[str]:
    """With their quotes. The last is the one being typed, and may be empty or unclosed."""
    words, quote = [""], ""
    for char in text:
        if char.isspace() and not quote:
            if words[-1]:
                words.append("")
            continue
        words[-1] += char
        quote = "" if char == quote else quote or (char if char in "\"'" else "")
    return words


def _quoted(name: str) -> str:
    return name if not set(name) & set(" \"'") else "'" + name.replace("'", "'\"'\"'") + "'"
