"""A progress bar for files that take a while."""

import time
from typing import TextIO

from pytest_gpuperf.profile.shell.short_names import cut
from pytest_gpuperf.report.text import printable

QUIET_S = 0.2  # A bar that is gone sooner only flickers.
_CELLS = 30
_LABEL_WIDTH = 40


class ProgressBar:
    """Draws only on a terminal, and leaves its line blank."""

    def __init__(self, stream: TextIO, quiet_s: float = QUIET_S) -> None:
        self._stream, self._from_s, self._line = stream, time.monotonic() + quiet_s, ""

    def __call__(self, label: str, fraction: float) -> None:
        if self._stream.isatty() and time.monotonic() >= self._from_s:
            fraction = min(max(fraction, 0), 1)
            self._draw(
                f"{cut(printable(label), _LABEL_WIDTH)} [{'#' * int(fraction * _CELLS):{_CELLS}}] {fraction:4.0%}"
            )

    def close(self) -> None:
        self._draw("")

    def _draw(self, line: str) -> None:
        if line != self._line:
            self._stream.write(f"\r{line.ljust(len(self._line))}\r")
            self._stream.flush()
            self._line = line
