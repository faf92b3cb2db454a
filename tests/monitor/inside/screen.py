"""Drives the monitor with Textual's pilot, in a process that runs over the stand-in."""

import asyncio
import functools
import time
from contextlib import asynccontextmanager

import pytest

from pytest_gpuperf.monitor.app import MonitorApp
from pytest_gpuperf.monitor.stress.records import Plan
from standin import gpu

TIMEOUT_S = 120
NEVER_S = 3600
HEALTHY = {"lost": 0, "nvml_delay_ns": 0, "temperature_c": 40, "throttle": 0, "utilization": 0}


@pytest.fixture(autouse=True)
def healthy_gpus():
    gpu.configure(devices=[HEALTHY] * 8, nvml_missing=[])


def piloted(test):
    @functools.wraps(test)
    def run(*args, **kwargs):
        asyncio.run(test(*args, **kwargs))

    return run


class Screen:
    def __init__(self, pilot):
        self.pilot, self.app, self.press = pilot, pilot.app, pilot.press

    @property
    def strips(self):
        canvas = self.app.query_one("Canvas")
        return [canvas.render_line(row) for row in range(canvas.size.height)]

    @property
    def lines(self):
        return [strip.text for strip in self.strips]

    @property
    def text(self):
        """On one line, without the frame's sides, for matching what was padded or wrapped."""
        return " ".join(" ".join(self.lines).replace("│", " ").split())

    @property
    def focused(self):
        return [piece.text.strip() for strip in self.strips[:-1] for piece in strip if piece.style.reverse]

    async def until(self, condition):
        deadline = time.monotonic() + TIMEOUT_S
        while not condition():
            assert time.monotonic() < deadline, "\n".join(self.lines)
            await asyncio.sleep(0.02)

    async def shows(self, words):
        await self.until(lambda: words in self.text)

    async def refreshed(self):
        before = self.app.snapshot
        await self.press("r")
        await self.until(lambda: self.app.snapshot is not before)


@asynccontextmanager
async def monitor(size=(80, 24), interval_s=0.1, **plan):
    """Once every GPU has answered."""
    async with MonitorApp(interval_s, Plan(**plan)).run_test(size=size) as pilot:
        screen = Screen(pilot)
        await screen.until(lambda: screen.app.snapshot)
        while screen.app.snapshot.errors or not screen.app.snapshot.gpus:
            await (screen.refreshed() if interval_s == NEVER_S else asyncio.sleep(0.02))
        yield screen
