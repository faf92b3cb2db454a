"""The monitor's screen: its state, and what each key does to it."""

import asyncio
import os
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from msgspec.structs import replace
from rich.segment import Segment
from rich.text import Text
from textual import events
from textual.app import App, ComposeResult
from textual.geometry import Region
from textual.message import Message
from textual.strip import Strip
from textual.widget import Widget

from pytest_gpuperf.monitor.collector import Feed
from pytest_gpuperf.monitor.snapshot import Snapshot, export
from pytest_gpuperf.monitor.stress.records import LOADS, Plan, StressReport
from pytest_gpuperf.monitor.stress.run import Stress
from pytest_gpuperf.monitor.view import frame, pages
from pytest_gpuperf.monitor.view.frame import Line
from pytest_gpuperf.monitor.view.parts import Panel, render, text
from pytest_gpuperf.records.errors import GpuperfError

Page = Literal["sections", "expanded", "help", "choice", "report"]
NOTICE_S = 8.0
DURATIONS_S = (5.0, 10.0, 30.0, 60.0, 120.0, 300.0, 600.0)

_COMMON = (("p", "pause"), ("r", "refresh"), ("s", "stress"), ("e", "export"), ("?", "help"), ("q", "quit"))
_HINTS: dict[Page, tuple[tuple[str, str], ...]] = {
    "sections": (("Tab", "move"), ("Enter", "expand"), *_COMMON),
    "expanded": (("Tab", "next"), ("Enter", "back"), *_COMMON),
    "help": (("Esc", "back"), ("q", "quit")),
    "choice": (("Enter", "start"), ("Esc", "back"), ("q", "quit")),
    "report": (("Esc", "back"), *_COMMON[2:]),
}
_MOVES = {"tab": 1, "right": 1, "down": 1, "shift+tab": -1, "left": -1, "up": -1}
_SCROLLS = {"down": 1, "up": -1, "pagedown": 10, "pageup": -10, "end": 10_000, "home": -10_000}


@dataclass
class SnapshotTaken(Message):
    outcome: Snapshot | Exception
    asked: bool


class Canvas(Widget):
    """The one widget. It repaints only the lines that have changed."""

    ALLOW_SELECT = False

    def __init__(self, draw: Callable[[int, int], list[Line]], colour: bool) -> None:
        """`draw` takes the width and the height."""
        super().__init__()
        self._draw, self._colour = draw, colour
        self._lines: list[Line] = []

    def redraw(self) -> None:
        width, height = self.size
        before, self._lines = self._lines, self._draw(width, height)[:height]
        changed = [row for row, line in enumerate(self._lines) if before[row : row + 1] != [line]]
        if changed:
            self.refresh(*(Region(0, row, width, 1) for row in changed))

    def on_resize(self) -> None:
        self.redraw()

    def render_line(self, y: int) -> Strip:
        strip = Strip(self._lines[y] if y < len(self._lines) else []).adjust_cell_length(self.size.width)
        segments = Segment.simplify(Segment.apply_style(strip, self.rich_style))
        return Strip(segments if self._colour else Segment.remove_color(segments))


class MonitorApp(App[None], inherit_bindings=False):
    CSS = "Screen, Canvas { background: ansi_default; color: ansi_default; overflow: hidden; }"
    ENABLE_COMMAND_PALETTE = False

    def __init__(self, interval_s: float, plan: Plan) -> None:
        """`plan` is the stress test that is offered first."""
        colour = not os.environ.get("NO_COLOR")
        super().__init__(ansi_color=True)
        self.snapshot: Snapshot | None = None
        self.report: StressReport | None = None
        self.stress: Stress | None = None
        self._plan = plan
        self._page: Page = "sections"
        self._section = self._scroll = 0
        self._notice: tuple[Text | None, float] = (None, 0.0)
        self._failure: str | None = None
        self._stress_error: str | None = None
        self._stress_task: asyncio.Task[None] | None = None
        self._feed = Feed(interval_s, self._send)
        self._canvas = Canvas(self._draw, colour)

    def compose(self) -> ComposeResult:
        yield self._canvas

    def on_mount(self) -> None:
        self._ticker = self.set_interval(0.5, self._tick, pause=True)
        self._feed.start()
        with suppress(RuntimeError):  # off the main thread
            asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, self.exit)

    async def on_unmount(self) -> None:
        self._feed.close()
        if self.stress and self._stress_task:
            self.stress.stop()
            await self._stress_task

    def on_snapshot_taken(self, message: SnapshotTaken) -> None:
        if isinstance(message.outcome, Exception):
            self._failure = f"No snapshot could be taken: {message.outcome!r}"
        elif message.asked or not self._feed.paused:
            self.snapshot, self._failure = message.outcome, None
        self._canvas.redraw()

    def on_key(self, event: events.Key) -> None:
        key = event.character if event.is_printable and event.character else event.key
        self._notice, self._stress_error = (None, 0.0), None
        if key in ("q", "ctrl+c", "ctrl+q"):
            self.exit()
        elif key in ("s", "escape") and self.stress:
            self.stress.stop()
        elif not (self._page == "choice" and self._choose(key)):
            self._act(key)
        self._canvas.redraw()

    def _act(self, key: str) -> None:
        match key:
            case "p":
                self._feed.paused = not self._feed.paused
                if not self._feed.paused:
                    self._feed.refresh()
            case "r":
                self._feed.refresh()
            case "s":
                self._show("choice")
            case "e":
                self._export()
            case "?":
                self._show("sections" if self._page == "help" else "help")
            case "enter" | "escape":
                self._show("expanded" if (self._page, key) == ("sections", "enter") else "sections")
            case _ if key in _SCROLLS and self._page != "sections":
                self._scroll += _SCROLLS[key]
            case _ if key in _MOVES and self._page in ("sections", "expanded"):
                self._section = (self._section + _MOVES[key]) % len(frame.SECTIONS)
                self._scroll = 0

    def _choose(self, key: str) -> bool:
        """Whether the key is one of this page's."""
        plan = self._plan
        match key:
            case "1" | "2" | "3" | "4":
                chosen = set(plan.loads) ^ {LOADS[int(key) - 1]}
                self._plan = replace(plan, loads=tuple(load for load in LOADS if load in chosen))
            case "g":
                choices = [None, *((gpu.index,) for gpu in (self.snapshot.gpus if self.snapshot else ()))]
                at = choices.index(plan.gpus) + 1 if plan.gpus in choices else 0
                self._plan = replace(plan, gpus=choices[at % len(choices)])
            case "+" | "=" | "-":
                longer = min((step for step in DURATIONS_S if step > plan.duration_s), default=plan.duration_s)
                shorter = max((step for step in DURATIONS_S if step < plan.duration_s), default=plan.duration_s)
                self._plan = replace(plan, duration_s=shorter if key == "-" else longer)
            case "enter" | "s" if not plan.loads:
                self._stress_error = "choose at least one load"
            case "enter" | "s":
                self._start_stress()
            case _:
                return False
        return True

    def _start_stress(self) -> None:
        self.stress = Stress(self._plan)
        self._stress_task = asyncio.create_task(self._run_stress(self.stress))
        self._ticker.resume()
        self._show("sections")

    async def _run_stress(self, stress: Stress) -> None:
        try:
            self.report = await asyncio.to_thread(stress.run)
            self._show("report")
        except Exception as error:
            self._stress_error = str(error) if isinstance(error, GpuperfError) else f"stress failed: {error!r}"
            self._show("choice")
        self.stress = None
        self._canvas.redraw()

    def _export(self) -> None:
        if self.snapshot is None:
            said = text("There is no snapshot to export yet.", "warn")
        else:
            try:
                said = text(f"Exported {export(self.snapshot, self.report, Path())}", "good")
            except OSError as error:
                said = text(f"Cannot export to the current folder: {error.strerror}", "bad")
        self._notice = (said, time.monotonic() + NOTICE_S)
        self._ticker.resume()

    def _tick(self) -> None:
        """Runs only while the status line changes between snapshots."""
        if time.monotonic() > self._notice[1]:
            self._notice = (None, 0.0)
            if not self.stress:
                self._ticker.pause()
        self._canvas.redraw()

    def _send(self, outcome: Snapshot | Exception, asked: bool) -> None:
        with suppress(RuntimeError):  # the loop has closed
            self.post_message(SnapshotTaken(outcome, asked))

    def _show(self, page: Page) -> None:
        self._page, self._scroll = page, 0

    def _draw(self, width: int, height: int) -> list[Line]:
        if width < 20 or height < 6:
            return render([text("Too small")], width)
        if self._page == "sections" and self.snapshot:
            body = frame.overview(self.snapshot, self._section, width, height - 2)
        else:
            body, self._scroll = frame.page(self._panel(width, height - 2), self._scroll, width, height - 2)
        stress = (self.stress.elapsed_s, self.stress.plan.duration_s) if self.stress else None
        last = frame.status(self.snapshot, self._feed.paused, stress, self._notice[0], self._failure, width)
        return [*body, frame.closing(_HINTS[self._page], width), last]

    def _panel(self, width: int, height: int) -> Panel:
        if self._page == "help":
            return pages.help_page()
        if self._page == "choice":
            return pages.stress_choice(self._plan, self._stress_error, width - frame.MARGIN)
        if self._page == "report" and self.report:
            return pages.stress_report(self.report, width - frame.MARGIN)
        if self.snapshot:
            return frame.expanded(self.snapshot, self._section, width, height)
        return Panel("gpuperf", [text("Taking the first snapshot.", "dim")])
