"""How long a rank works before it reaches its collectives.

A collective makes every rank wait for the last, so their times are alike however slow one of them is. Only the time
outside the collectives tells them apart. It is taken in launches that are not timed.
"""

import sys
from collections.abc import Callable
from types import FrameType

from pytest_gpuperf import clock
from pytest_gpuperf.records.ranks import BUS_FACTORS

_OTHER_NAMES = {
    "all_gather_into_tensor": "all_gather",
    "all_gather_single": "all_gather",
    "reduce_scatter_tensor": "reduce_scatter",
    "reduce_scatter_single": "reduce_scatter",
    "all_to_all_single": "all_to_all",
}
_WAITING = {*BUS_FACTORS, *_OTHER_NAMES, "barrier", "gather", "scatter", "send", "recv", "batch_isend_irecv"}


class Arrival:
    def __init__(self, wait_for_stream: Callable[[], None]) -> None:
        self.own_ns: int | None = None
        """Up to the start of the last collective, less the earlier ones. None if none was seen."""
        self._collectives: list[str | None] = []
        self._wait_for_stream = wait_for_stream
        self._inside: FrameType | None = None
        self._since_ns = 0

    @property
    def collective(self) -> str | None:
        """The call's only collective, if that is one of all the ranks and has a bus bandwidth."""
        return self._collectives[0] if len(self._collectives) == 1 else None

    def watch(self, call: Callable[[], object]) -> None:
        if sys.getprofile():  # another profiler's place is not taken
            call()
            return
        self._since_ns = clock.now_ns()
        sys.setprofile(self._on_event)
        try:
            call()
        finally:
            sys.setprofile(None)

    def _on_event(self, frame: FrameType, event: str, argument: object) -> None:
        name = frame.f_code.co_name
        if event == "return" and frame is self._inside:
            self._wait_for_stream()
            self._inside, self._since_ns = None, clock.now_ns()
        elif event == "call" and not self._inside and name in _WAITING and _in_torch_distributed(frame):
            self._wait_for_stream()  # the collective would wait for this work too
            self._inside, self.own_ns = frame, (self.own_ns or 0) + clock.now_ns() - self._since_ns
            name, group = _OTHER_NAMES.get(name, name), frame.f_locals.get("group")
            of_all = group is None or group is frame.f_globals["GroupMember"].WORLD
            self._collectives.append(name if of_all and name in BUS_FACTORS else None)


def _in_torch_distributed(frame: FrameType) -> bool:
    return frame.f_globals.get("__name__") == "torch.distributed.distributed_c10d"
