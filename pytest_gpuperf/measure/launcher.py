"""Starts a measuring process on a GPU, follows its events, and ends it if it hangs or the user interrupts."""

import json
import subprocess
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import BinaryIO

import msgspec

from pytest_gpuperf import clock
from pytest_gpuperf.measure.protocol import EVENTS, LOG, REQUEST, REQUEST_VARIABLE, Event, Reply, Request, Stop
from pytest_gpuperf.process import Interrupts, SupervisedProcess
from pytest_gpuperf.records import units
from pytest_gpuperf.records.errors import GpuperfError
from pytest_gpuperf.store import files

DEFAULT_TIMEOUT_S = 600.0
TEARDOWN_S = 20.0  # for a process that is told to stop; torchrun and most CI services kill a job after 30 s
_POLL_S = 0.1
_PLUGIN = "pytest_gpuperf.bench.child"  # named, since a conftest.py would load ours too late to switch options off
_WITH_IMPORT_PATH = (
    "import json, runpy, sys; sys.path[:] = json.loads(sys.argv.pop(1)); "
    "runpy.run_module('pytest', run_name='__main__', alter_sys=True)"
)
# They would make the child an xdist worker, or trace it for coverage.
_NOT_INHERITED = (
    "PYTEST_XDIST_WORKER",
    "PYTEST_XDIST_TESTRUNUID",
    "PYTEST_CURRENT_TEST",
    "COV_CORE_",
    "COVERAGE_PROCESS",
)
_decode = msgspec.json.Decoder(Event).decode

Watch = Callable[[Reply], None]
"""Shown the reply so far, several times a second. It may raise `AbandonedError`."""


class AbandonedError(Exception):
    """The child is to be killed at once."""


@dataclass(frozen=True, kw_only=True)
class Launcher:
    args: tuple[str, ...]
    cwd: Path
    environment: Mapping[str, str]
    interrupts: Interrupts
    python: tuple[str, ...] = (sys.executable,)
    """The interpreter, with its own options."""
    import_path: tuple[str, ...] | None = None
    """None leaves it as under `python -m pytest`."""
    timeout_s: float = DEFAULT_TIMEOUT_S
    """How long the child may spend in one test."""

    def run(self, request: Request, folder: Path, watch: Watch) -> Reply:
        """Run one process to its end. `folder` is that process's alone."""
        with files.writing(folder / REQUEST):
            (folder / REQUEST).write_bytes(msgspec.json.encode(request))
            (folder / EVENTS).touch()
        environment = {name: value for name, value in self.environment.items() if not name.startswith(_NOT_INHERITED)}
        environment[REQUEST_VARIABLE] = str(folder / REQUEST)
        reply, hung = Reply(), False
        with (folder / LOG).open("ab") as log, (folder / EVENTS).open("rb") as events:
            try:
                child = SupervisedProcess(self._command(folder), cwd=self.cwd, env=environment, stdout=log, stderr=log)
            except OSError as error:
                raise GpuperfError(f"cannot start {self.python[0]}: {error.strerror}") from None
            with child, suppress(AbandonedError):
                hung = self._follow(child, events, reply, watch)
                self._stop(child)
            _read(events, reply)
        reply.log = (folder / LOG).read_text(encoding="utf-8", errors="replace")
        if hung:
            reply.stop = None
            reply.log += f"\nstopped after {units.duration(self.timeout_s)} in one test (child timeout)"
        elif (child.returncode or 0) < 0:
            reply.log += f"\nkilled by signal {-child.returncode}"
        if self.interrupts.count:
            reply.stop = Stop("interrupt")
        return reply

    def _command(self, folder: Path) -> list[str]:
        start = (
            ["-m", "pytest"] if self.import_path is None else ["-c", _WITH_IMPORT_PATH, json.dumps(self.import_path)]
        )
        own = [f"--basetemp={folder / 'tmp'}", "--color=no"]
        split = self.args.index("--") if "--" in self.args else len(self.args)
        return [*self.python, *start, "-p", _PLUGIN, *self.args[:split], *own, *self.args[split:]]

    def _follow(self, child: SupervisedProcess, events: BinaryIO, reply: Reply, watch: Watch) -> bool:
        """Wait until the child ends or the user interrupts. Returns True if it hangs first."""
        place, deadline = None, 0.0
        while child.poll() is None and not self.interrupts.count:
            _read(events, reply)
            watch(reply)
            before, place = place, (len(reply.outcomes), reply.status and reply.status.test)
            if place != before or (reply.status and reply.status.waiting):
                deadline = clock.now_s() + self.timeout_s
            elif clock.now_s() > deadline:
                return True
            with suppress(subprocess.TimeoutExpired):
                child.wait(_POLL_S)
        return False

    def _stop(self, child: SupervisedProcess) -> None:
        """Let a child that still runs end as after Ctrl-C, with its teardown. A second Ctrl-C does not wait."""
        if child.poll() is None:
            child.interrupt()
        deadline = clock.now_s() + TEARDOWN_S
        while child.poll() is None and clock.now_s() < deadline and self.interrupts.count < 2:
            with suppress(subprocess.TimeoutExpired):
                child.wait(_POLL_S)


def _read(events: BinaryIO, reply: Reply) -> None:
    """Take the events that are whole. A crash loses only the line that it cuts short."""
    while (line := events.readline()).endswith(b"\n"):
        reply.take(_decode(line))
    events.seek(-len(line), 1)


_VISIBLE = "CUDA_VISIBLE_DEVICES"
_LIST_MODELS = (
    "import json, sys; sys.path[:] = json.loads(sys.argv[1]); "
    "from pytest_gpuperf.kernels.cuda.backend import visible_models; print(json.dumps(visible_models()))"
)


def launcher_for_each_gpu(launcher: Launcher) -> list[Launcher]:
    """Return a launcher for each GPU of device 0's model. Another process lists them, since asking starts CUDA."""
    command = [*launcher.python, "-c", _LIST_MODELS, json.dumps(launcher.import_path)]
    done = subprocess.run(command, env=launcher.environment, capture_output=True, check=False)
    models = [] if done.returncode else json.loads(done.stdout.splitlines()[-1])  # a measuring process says why
    names = launcher.environment.get(_VISIBLE, ",".join(map(str, range(len(models))))).split(",")[: len(models)]
    orders = [",".join(names[index:] + names[:index]) for index, model in enumerate(models) if model == models[0]]
    return [replace(launcher, environment={**launcher.environment, _VISIBLE: order}) for order in orders] or [launcher]
