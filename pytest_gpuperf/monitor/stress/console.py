"""A stress test without the screen: a line of progress, and any key or signal to stop it."""

import os
import select
import signal
import termios
import tty
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager

from pytest_gpuperf.monitor.stress.records import Plan, StressReport
from pytest_gpuperf.monitor.stress.run import Stress
from pytest_gpuperf.report.progress import Progress

POLL_S = 0.05
# Ctrl-Z does not reach the workers, which would go on with nobody watching the temperature.
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGTSTP)


def run_stress(plan: Plan, show_progress: bool) -> tuple[StressReport, bool]:
    """The report, and whether the user cut it short."""
    stress, signals = Stress(plan), list[int]()
    stopped = False
    with (
        _catching(signals.append),
        _keyboard() as pressed,
        Progress(show_progress) as progress,
        ThreadPoolExecutor(1) as pool,
    ):
        running = pool.submit(stress.run)
        try:
            while not stopped and not wait([running], POLL_S).done:
                stopped = bool(signals) or pressed()
                elapsed_s = stress.elapsed_s
                state = "starting" if elapsed_s is None else f"{elapsed_s:.0f} of {plan.duration_s:g} s"
                progress.tell(f"stress: {state}; any key stops it")
        finally:
            stress.stop()
    return running.result(), stopped


@contextmanager
def _catching(note: Callable[[int], None]) -> Iterator[None]:
    with ExitStack() as stack:
        for number in _STOP_SIGNALS:
            stack.callback(signal.signal, number, signal.signal(number, lambda caught, frame: note(caught)))
        yield


@contextmanager
def _keyboard() -> Iterator[Callable[[], bool]]:
    """Yields whether a key has been pressed. A job in the background must leave the terminal alone."""
    try:
        before = termios.tcgetattr(0) if os.tcgetpgrp(0) == os.getpgrp() else None
    except (OSError, termios.error):
        before = None
    if before is None:
        yield lambda: False
        return
    tty.setcbreak(0)
    try:
        yield lambda: bool(select.select([0], [], [], 0)[0])
    finally:
        termios.tcsetattr(0, termios.TCSAFLUSH, before)
