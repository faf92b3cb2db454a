"""Ends every rank when one has crashed or the ranks no longer meet, and says which rank is the cause.

Nothing can call a thread back from a collective, so a second thread keeps the time. Whichever rank raises the alarm,
all answer a roll call with where they are, and the lowest rank that answered tells the user.
"""

import os
import select
import signal
import sys
import threading
import traceback
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

import msgspec
import psutil
from msgspec import Struct

from pytest_gpuperf import clock
from pytest_gpuperf.ranks.group import StoreGroup
from pytest_gpuperf.records import units
from pytest_gpuperf.records.ranks import named

DEFAULT_TIMEOUT_S = 120.0
TROUBLE_SHARE = 0.25  # of the timeout, once a rank has failed or skipped: the others may be waiting for it already
ROLL_CALL_S = 5.0  # a live rank answers within a poll, unless its machine is very busy
TELLING_S = 20.0  # torchrun kills a rank 30 s after asking it to stop
STATUS = 1
_POLL_S = 0.25
_SIGNALS = (signal.SIGTERM, signal.SIGINT)
_ALARM, _ROLL, _FINDING, _TOLD = "alarm", "roll", "finding", "told"
_PACKAGE = str(Path(__file__).parents[1])


class State(Struct, frozen=True, kw_only=True):
    rank: int
    where: str
    waits: bool
    """For other ranks, or for its GPU."""
    trouble: str | None = None


class Alarm(Struct, frozen=True):
    cause: str
    culprit: int | None = None
    """The rank that is known to be the cause. Otherwise the roll call has to find one."""


class Watchdog:
    def __init__(self, store: Any, group: StoreGroup, timeout_s: float, end: Callable[[str | None], None]) -> None:
        """`store` is a connection of its own. `end` runs just before the exit, with the finding on one rank."""
        self._store, self._group, self._timeout_s, self._end = store, group, timeout_s, end
        self._stopped = False
        self._signals, self._wakeup = os.pipe()
        os.set_blocking(self._wakeup, False)
        # A handler runs only when the main thread does. The descriptor is written at once.
        self._handlers = {number: signal.signal(number, _leave_to_watchdog) for number in _SIGNALS}
        signal.set_wakeup_fd(self._wakeup)
        os.register_at_fork(after_in_child=self._restore_signals)
        self._thread = threading.Thread(target=self._watch, name="gpuperf-ranks", daemon=True)
        self._thread.start()

    def stop(self, failing: bool = False) -> None:
        """torchrun stops the other ranks as soon as one fails. A rank that is `failing` too exits by itself."""
        if not self._stopped:
            self._stopped = True
            os.write(self._wakeup, b"\0")
            self._thread.join()
            if failing:
                self._handlers[signal.SIGTERM] = signal.SIG_IGN
            self._restore_signals()

    def _restore_signals(self) -> None:
        if self._handlers:
            signal.set_wakeup_fd(-1)
        while self._handlers:
            signal.signal(*self._handlers.popitem())

    def _watch(self) -> None:
        try:
            while not self._store.check([_ALARM]):
                ready = select.select([self._signals], [], [], _POLL_S)[0]
                numbers = set(os.read(self._signals, 64)) & set(_SIGNALS) if ready else ()
                signalled = any(signal.getsignal(each) is _leave_to_watchdog for each in numbers)  # or a test's own
                if self._stopped:
                    return
                if cause := "the ranks were told to stop" if signalled else self._overdue():
                    raise_alarm(self._store, Alarm(cause))
            self._group.abandoned = True
            finding = self._roll_call()
        except RuntimeError:
            if self._stopped:
                return
            finding = f"rank {self._group.rank} lost the store: rank 0 or its machine has ended, or is out of reach"
        self._exit(finding)

    def _overdue(self) -> str | None:
        group = self._group
        limit_s = self._timeout_s * (TROUBLE_SHARE if group.trouble else 1)
        if (met_at_s := group.met_at_s) is None or clock.now_s() - met_at_s < limit_s:
            return None
        return f"the ranks did not meet for {units.duration(limit_s)} (--gpuperf-rank-timeout allows more)"

    def _roll_call(self) -> str | None:
        """The finding, if this rank is the one to tell it."""
        store, group = self._store, self._group
        store.append(_ROLL, msgspec.json.encode(self._state()) + b"\n")
        self._wait(lambda: store.get(_ROLL).count(b"\n") == group.size or store.check([_FINDING]), ROLL_CALL_S)
        states = msgspec.json.Decoder(State).decode_lines(store.get(_ROLL))
        if group.rank == min(state.rank for state in states) and not store.check([_FINDING]):
            alarm = msgspec.json.decode(store.get(_ALARM), type=Alarm)
            store.set(_FINDING, finding := diagnosis(alarm, states, group.size))
            return finding
        with suppress(RuntimeError):  # leaving sooner would wake the rank that is printing from its collective
            self._wait(lambda: store.check([_TOLD]), TELLING_S)
        return None

    def _state(self) -> State:
        group = self._group
        stack = traceback.extract_stack(sys._current_frames()[threading.main_thread().ident or 0])
        inside = next((each for each in stack if each.filename.endswith("distributed_c10d.py")), None)
        if group.waiting:
            where = "waiting for the other ranks"
        elif inside:
            where = f"inside torch.distributed.{inside.name}"
        else:
            where = f"at {stack[-1].filename}:{stack[-1].lineno}, in {stack[-1].name}"
        on_gpu = stack[-1].filename.startswith(_PACKAGE) or stack[-1].name == "synchronize"
        return State(rank=group.rank, where=where, waits=bool(group.waiting or inside or on_gpu), trouble=group.trouble)

    def _wait(self, done: Callable[[], object], most_s: float) -> None:
        deadline_s = clock.now_s() + most_s
        while not done() and clock.now_s() < deadline_s:
            clock.sleep(_POLL_S)

    def _exit(self, finding: str | None) -> NoReturn:
        try:
            self._end(finding)
        except BaseException:
            traceback.print_exc()
        finally:
            with suppress(RuntimeError):
                self._store.add(_TOLD, 1)  # unlike `set`, it waits until the store has it
            for process in psutil.Process().children(recursive=True):
                with suppress(psutil.Error):
                    process.kill()
            os._exit(STATUS)


def _leave_to_watchdog(number: int, frame: object) -> None:
    """Its thread learns of the signal through the wake-up descriptor."""


def raise_alarm(store: Any, alarm: Alarm) -> None:
    """Raise the alarm, unless another rank already has."""
    store.compare_set(_ALARM, "", msgspec.json.encode(alarm).decode())


def finding_of(store: Any) -> str | None:
    """Why the ranks of this store were ended, if they were."""
    return str(store.get(_FINDING).decode()) if store.check([_FINDING]) else None


def diagnosis(alarm: Alarm, states: Sequence[State], size: int) -> str:
    cause = alarm.cause
    states = sorted(states, key=lambda state: state.rank)
    silent = sorted(set(range(size)) - {state.rank for state in states})
    troubled = [state for state in states if state.trouble]
    busy = [state.rank for state in states if not state.waits]
    if alarm.culprit is not None:  # another rank that has not answered may still be starting
        headline = f"rank {alarm.culprit} {cause}"
    elif silent:
        headline = f"{named(silent)} crashed or froze, and {cause}"
    elif troubled:
        headline = f"rank {troubled[0].rank} {troubled[0].trouble}; then {cause}"
    elif 0 < len(busy) < size:
        headline = f"{named(busy)} kept the others waiting, and {cause}"
    else:
        headline = cause
    places = defaultdict(list)
    for state in states:
        places[state.where].append(state.rank)
    return "\n".join([headline, *(f"  {named(ranks)}: {where}" for where, ranks in places.items())])
