"""Progress: a live line at the cursor on a terminal, and a few plain lines in a log."""

import os
from collections.abc import Callable

from pytest_gpuperf import clock
from pytest_gpuperf.report.text import printable

_INTERVAL_S = 0.1
_LOG_INTERVAL_S = 5.0
# Save the cursor, turn wrapping off, write dimly, erase the rest of the line, and put everything back.
_FRAME = "\x1b7\x1b[?7l\x1b[2m {}\x1b[0m\x1b[K\x1b[?7h\x1b8"


class Progress:
    def __init__(self, wanted: bool, log: Callable[[str], None] | None = None) -> None:
        """Made while standard output is not captured: its own descriptor then reaches the terminal during tests.

        `log` writes a line, for where there is no live one.
        """
        live = wanted and os.isatty(1) and os.environ.get("TERM") != "dumb"
        self._descriptor = os.dup(1) if live else None
        self._log = None if live else log
        self._shown_at = 0.0
        self._logged, self._logged_at = "", 0.0

    @property
    def due(self) -> bool:
        return self._descriptor is not None and clock.now_s() - self._shown_at >= _INTERVAL_S

    def show(self, text: str) -> None:
        """On a terminal only."""
        if self._descriptor is not None:
            self._shown_at = clock.now_s()
            os.write(self._descriptor, _FRAME.format(printable(text)).encode())

    def tell(self, text: str, begins: bool) -> None:
        """For long waits. A log gets a line when one begins, and then a changed line every few seconds at most."""
        self.show(text)
        if self._log and (begins or (text != self._logged and clock.now_s() - self._logged_at >= _LOG_INTERVAL_S)):
            self._logged, self._logged_at = text, clock.now_s()
            self._log(printable(text))

    def clear(self) -> None:
        self.show("")
        self._shown_at = 0.0

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None
