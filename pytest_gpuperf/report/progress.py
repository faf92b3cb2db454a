"""Progress: a live line at the cursor on a terminal, and a few plain lines in a log."""

import os
import sys
from collections.abc import Callable
from typing import Self

from pytest_gpuperf import clock
from pytest_gpuperf.report.text import printable

STDOUT, STDERR = 1, 2
_LOG_INTERVAL_S = 5.0
# Save the cursor, turn wrapping off, write dimly, erase the rest of the line, and put everything back.
_FRAME = "\x1b7\x1b[?7l\x1b[2m {}\x1b[0m\x1b[K\x1b[?7h\x1b8"


class Progress:
    def __init__(self, wanted: bool, log: Callable[[str], None] | None = None, descriptor: int = STDOUT) -> None:
        """The live line goes to `descriptor`, if it is `wanted` and that is a terminal. Otherwise `log` gets lines."""
        live = wanted and os.isatty(descriptor) and os.environ.get("TERM") != "dumb"
        self._descriptor = os.dup(descriptor) if live else None
        self._log = None if live else log
        self._shown = self._logged = ""
        self._logged_at = clock.now_s()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        if self._descriptor is not None:
            os.write(self._descriptor, _FRAME.format("").encode())
            os.close(self._descriptor)

    def tell(self, text: str, begins: bool = False) -> None:
        """Show the text. A log gets a line when a wait begins, and then a changed line every few seconds at most."""
        if self._descriptor is not None and text != self._shown:
            self._shown = text
            os.write(self._descriptor, _FRAME.format(printable(text)).encode())
        if self._log and (begins or (text != self._logged and clock.now_s() - self._logged_at >= _LOG_INTERVAL_S)):
            self._logged, self._logged_at = text, clock.now_s()
            self._log(printable(text))

    def advance(self, task: str, fraction: float) -> None:
        """Show how much of a task is done."""
        self.tell(f"{task}: {fraction:.0%}")


def log_to_stderr(line: str) -> None:
    print(line, file=sys.stderr, flush=True)
