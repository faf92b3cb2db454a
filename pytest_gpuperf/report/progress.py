"""A line of live progress at the cursor, on a terminal only."""

import os

from pytest_gpuperf import clock
from pytest_gpuperf.report.text import printable

_INTERVAL_S = 0.1
# Save the cursor, turn wrapping off, write dimly, erase the rest of the line, and put everything back.
_FRAME = "\x1b7\x1b[?7l\x1b[2m {}\x1b[0m\x1b[K\x1b[?7h\x1b8"


class Progress:
    def __init__(self, wanted: bool) -> None:
        """Made while standard output is not captured: its own descriptor then reaches the terminal during tests."""
        live = wanted and os.isatty(1) and os.environ.get("TERM") != "dumb"
        self._descriptor = os.dup(1) if live else None
        self._shown_at = 0.0

    @property
    def due(self) -> bool:
        return self._descriptor is not None and clock.now_s() - self._shown_at >= _INTERVAL_S

    def show(self, text: str) -> None:
        if self._descriptor is not None:
            self._shown_at = clock.now_s()
            os.write(self._descriptor, _FRAME.format(printable(text)).encode())

    def clear(self) -> None:
        self.show("")
        self._shown_at = 0.0

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None
