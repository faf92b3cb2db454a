"""Starts a process that cannot outlive this one, and ends it with everything that it started."""

import os
import signal
import subprocess
import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import psutil

EXIT_TIMEOUT_S = 5.0  # a process that is stuck inside the driver may never die
# The system closes the watchdog's input however this process ends. The watchdog then kills its own process group.
_WATCHDOG = ("/bin/sh", "-c", "trap '' HUP INT QUIT TERM TTIN TTOU; read _; kill -s KILL 0")


class SupervisedProcess(subprocess.Popen[bytes]):
    """A `Popen` in a process group of its own, which a watchdog leads. The program needs to know nothing of this.

    The terminal's Ctrl-C does not reach the group: leaving a `with` block, or calling `end`, ends it.
    """

    def __init__(self, command: Sequence[str], **options: Any) -> None:
        null = subprocess.DEVNULL
        self._watchdog = subprocess.Popen(
            _WATCHDOG, stdin=subprocess.PIPE, stdout=null, stderr=null, env={}, process_group=0
        )
        try:
            super().__init__(command, **{"stdin": null, **options}, process_group=self._watchdog.pid)
        except BaseException:
            self._watchdog.communicate()
            raise

    def __exit__(self, *error: object) -> None:
        self.end()

    def interrupt(self) -> None:
        """Send the whole group what Ctrl-C would."""
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._watchdog.pid, signal.SIGINT)

    def kill(self) -> None:
        """Kill the whole group, which orphans stay in. It does not wait."""
        if self._watchdog.returncode is None:  # after that, the group's id may be another's
            _kill_group(self._watchdog.pid)

    def end(self, timeout_s: float = EXIT_TIMEOUT_S) -> None:
        """Kill the group and any that a descendant has moved to. `returncode` stays None if it does not die in time."""
        groups = _groups_under(self.pid) if self.poll() is None else set()
        self.kill()
        for group in groups - {os.getpgrp()}:
            _kill_group(group)
        if self._watchdog.returncode is None:
            self._watchdog.communicate()
        with suppress(subprocess.TimeoutExpired):
            self.wait(timeout_s)


class Interrupts:
    """Within it, Ctrl-C and SIGTERM are only counted, so that work can stop where nothing is lost."""

    def __init__(self) -> None:
        self.count = 0
        self._handlers: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            self._handlers = {number: signal.signal(number, self._note) for number in (signal.SIGINT, signal.SIGTERM)}
        return self

    def __exit__(self, *error: object) -> None:
        while self._handlers:
            signal.signal(*self._handlers.popitem())

    def _note(self, number: int, frame: object) -> None:
        self.count += 1


def log_tail(log: Path, lines: int) -> str:
    """The last lines that a process wrote to its log."""
    return "\n".join(log.read_text(encoding="utf-8", errors="replace").strip().splitlines()[-lines:])


def _groups_under(pid: int) -> set[int]:
    groups = set()
    with suppress(psutil.Error):
        for member in (root := psutil.Process(pid), *root.children(recursive=True)):
            with suppress(ProcessLookupError):
                groups.add(os.getpgid(member.pid))
    return groups


def _kill_group(group: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(group, signal.SIGKILL)
