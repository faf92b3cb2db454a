"""Records what the GPU really ran, through NVIDIA's cupti-python."""

import ctypes
import re
import threading
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from importlib import metadata
from importlib.util import find_spec
from typing import Any

from pytest_gpuperf.kernels.cuda import driver
from pytest_gpuperf.records.errors import GpuperfError
from pytest_gpuperf.records.footprint import Activity
from pytest_gpuperf.records.units import counted

_BUFFER_BYTES = 1 << 20
_FLUSH_FORCED = 1
_KINDS = ("CONCURRENT_KERNEL", "MEMCPY", "MEMCPY2", "MEMSET", "RUNTIME", "DRIVER")
_KERNEL_LAUNCH = re.compile(r"cu(da)?(Graph)?Launch(?!HostFunc)")
_GRAPH_LAUNCH = re.compile(r"cu(da)?GraphLaunch")
_CHEVRON_LAUNCHES = (505, 506)  # __cudaLaunchKernel, which nvcc 13 emits for <<<...>>> and the bindings do not name
_CAPTURE = re.compile(r"cu(?:da)?Stream(Begin|End)Capture")
_active: list["Recorder"] = []


class CuptiUnavailableError(GpuperfError):
    """CUPTI is not installed, will not record here, or has lost records."""


@dataclass(frozen=True)
class ApiCall:
    name: str
    start_ns: int
    end_ns: int
    correlation: int


def installed() -> bool:
    return find_spec("cupti") is not None


class _ModuleData(ctypes.Structure):
    """CUpti_ModuleResourceData. The bindings would read its cubin as text."""

    _fields_ = (("id", ctypes.c_uint32), ("size", ctypes.c_size_t), ("cubin", ctypes.c_void_p))


@dataclass
class Module:
    cubin: bytes
    launched: bool = False
    """Whether CUPTI reported it for a launch, and not only as loaded."""


class Recorder:
    def __init__(self, cupti: Any, subscription: "_Subscription") -> None:
        self.modules = subscription.modules
        self.now = cupti.get_timestamp
        self._cupti = cupti
        self._api_name = cache(self._looked_up)
        self._calls: list[ApiCall] = []
        self._activities: list[Activity] = []

    def receive(self, records: Sequence[Any]) -> None:
        """CUPTI's callback. The records point into its buffer, so what is wanted is copied here."""
        kinds = self._cupti.ActivityKind
        for record in records:
            if record.kind in (kinds.RUNTIME, kinds.DRIVER):
                if record.return_value == 0:
                    name = self._api_name(record.kind, record.cbid)
                    self._calls.append(ApiCall(name, record.start, record.end, record.correlation_id))
            elif facts := self._facts(record):
                where = {"device": record.device_id, "stream": record.stream_id, "correlation": record.correlation_id}
                facts |= {"start_ns": record.start, "end_ns": record.end, "in_graph": bool(record.graph_id)}
                self._activities.append(Activity(**where, **facts))

    def drain(self) -> tuple[list[ApiCall], list[Activity]]:
        """All that was recorded since the last time. The devices must have been synchronised.

        It makes one call of its own, whose record must show: only then does a window with no records mean no work.
        """
        before = self.now()
        driver.library().cuCtxSynchronize()
        after = self.now()
        self._cupti.activity_flush_all(_FLUSH_FORCED)
        dropped = ctypes.c_size_t()
        self._cupti.activity_get_num_dropped_records(0, 0, ctypes.addressof(dropped))
        if dropped.value:
            raise CuptiUnavailableError(
                f"CUPTI dropped {counted(dropped.value, 'record')}, so kernels may have been missed"
            )
        calls, activities = self._calls, self._activities
        self._calls, self._activities = [], []
        ours = [call for call in calls if call.name == "cuCtxSynchronize"]
        if not any(call.start_ns <= after and before <= call.end_ns for call in ours):
            fault = "takes its timestamps from another clock" if ours else "delivers no records"
            raise CuptiUnavailableError(f"CUPTI {fault}, as it can after another profiler has used it in this process")
        return calls, activities

    def _looked_up(self, kind: int, cbid: int) -> str:
        cupti = self._cupti
        runtime = kind == cupti.ActivityKind.RUNTIME
        if runtime and cbid in _CHEVRON_LAUNCHES:
            return "cudaLaunchKernel"
        names = cupti.runtime_api_trace_cbid if runtime else cupti.driver_api_trace_cbid
        return re.sub(r"_(v\d+|ptsz|ptds)", "", _member(names, cbid) or f"call {cbid}")

    def _facts(self, record: Any) -> dict[str, Any] | None:
        kinds = self._cupti.ActivityKind
        if record.kind == kinds.CONCURRENT_KERNEL:
            return {
                "kind": "kernel",
                "name": record.name,
                "grid": (record.grid_x, record.grid_y, record.grid_z),
                "block": (record.block_x, record.block_y, record.block_z),
                "registers": record.registers_per_thread,
                "shared_bytes": record.static_shared_memory + record.dynamic_shared_memory,
                "local_bytes": record.local_memory_per_thread,
            }
        if record.kind in (kinds.MEMCPY, kinds.MEMCPY2):
            direction = (_member(self._cupti.ActivityMemcpyKind, record.copy_kind) or "UNKNOWN").replace("TO", "to")
            return {"kind": "copy", "name": f"Memcpy {direction}", "bytes": record.bytes}
        return {"kind": "memset", "name": "Memset", "bytes": record.bytes} if record.kind == kinds.MEMSET else None


def _member(enumeration: Any, value: int) -> str | None:
    """None for a value that is newer than the bindings. An error in CUPTI's callback would lose a whole buffer."""
    try:
        return str(enumeration(value).name)
    except ValueError:
        return None


class _Subscription:
    """Ends by detaching CUPTI, so that later launches cost what they did before and another profiler can attach.

    Any other thread may submit work at any moment, and then CUPTI's header allows detaching in one place only:
    in the callback at the exit of a CUDA call. If that callback never comes, CUPTI stays attached.
    """

    def __init__(self, cupti: Any) -> None:
        self._cupti = cupti
        self._thread = threading.get_ident()
        self._callback = self._on_call  # this reference outlives the bindings' own, which ends inside the callback
        self._modules: dict[int, Module] = {}
        self._subscriber = cupti.subscribe(self._callback, 0)

    @contextmanager
    def modules(self) -> Iterator[list[Module]]:
        """A list that holds, afterwards, the modules behind the launches within. Those cost four times as much."""
        found: list[Module] = []
        try:
            self._report_modules(True)
            yield found
        finally:
            self._report_modules(False)
            found += self._modules.values()
            self._modules = {}

    def _report_modules(self, enable: bool) -> None:
        cupti = self._cupti
        for event in (cupti.CallbackIdResource.MODULE_LOADED, cupti.CallbackIdResource.MODULE_PROFILED):
            with suppress(cupti.cuptiError):  # then the code stays unknown
                cupti.enable_callback(int(enable), self._subscriber, cupti.CallbackDomain.RESOURCE, event)

    def _on_module(self, event: int, data: Any) -> None:
        """The cubin is valid only within the callback, which comes again at every launch."""
        module = _ModuleData.from_address(data.resource_descriptor)
        if module.id not in self._modules:
            self._modules[module.id] = Module(ctypes.string_at(module.cubin, module.size) if module.cubin else b"")
        self._modules[module.id].launched |= event == self._cupti.CallbackIdResource.MODULE_PROFILED

    def end(self) -> None:
        cupti = self._cupti
        try:
            synchronize = cupti.driver_api_trace_cbid.cuCtxSynchronize
            cupti.enable_callback(1, self._subscriber, cupti.CallbackDomain.DRIVER_API, synchronize)
            driver.library().cuCtxSynchronize()
        finally:
            self._unsubscribe()

    def _on_call(self, _user_data: object, domain: int, cbid: int, call: Any) -> None:
        if domain == self._cupti.CallbackDomain.RESOURCE:
            self._on_module(cbid, call)
        elif threading.get_ident() == self._thread and call.callback_site == self._cupti.ApiCallbackSite.API_EXIT:
            with suppress(self._cupti.cuptiError):  # after a fault
                self._unsubscribe()
                self._cupti.finalize()

    def _unsubscribe(self) -> None:
        subscriber, self._subscriber = self._subscriber, None
        if subscriber is not None:
            self._cupti.unsubscribe(subscriber)


@contextmanager
def recording() -> Iterator[Recorder]:
    """Nested recordings share one recorder, so each must drain its records before the other launches."""
    if _active:
        yield _active[0]
        return
    try:
        from cupti import cupti
    except ImportError:
        raise CuptiUnavailableError("CUPTI is not installed; install pytest-gpuperf with its cupti extra") from None
    with ExitStack() as stack:

        def undo(step: Callable[..., object], *args: object) -> None:
            @stack.callback
            def attempt() -> None:
                with suppress(cupti.cuptiError, RuntimeError):  # after a fault these fail too, and would hide it
                    step(*args)

        try:
            # Only one client may subscribe, so this is how another profiler shows before we disturb it.
            undo((subscription := _Subscription(cupti)).end)
            recorder = Recorder(cupti, subscription)
            cupti.activity_register_callbacks(lambda: (_BUFFER_BYTES, 0), recorder.receive)
            undo(cupti.activity_flush_all, _FLUSH_FORCED)
            for kind in (getattr(cupti.ActivityKind, name) for name in _KINDS):
                cupti.activity_enable(kind)
                undo(cupti.activity_disable, kind)
        except (cupti.cuptiError, RuntimeError) as error:
            if "MULTIPLE_SUBSCRIBERS" in str(error):
                raise CuptiUnavailableError(
                    "another profiler holds CUPTI (nsys, ncu, cuda-gdb, or torch.profiler earlier in this process), "
                    "and there can be only one"
                ) from None
            raise CuptiUnavailableError(f"CUPTI will not record here ({error})") from None
        undo(_synchronize)  # also after an error: CUPTI must not be detached from running work
        _active.append(recorder)
        stack.callback(_active.clear)
        yield recorder


def _synchronize() -> None:
    from pytest_gpuperf.kernels.cuda.launch import other_devices, synchronize  # unlike this module, it needs CuPy

    synchronize(other_devices())


def by_launch(
    windows: Sequence[tuple[int, int]], calls: Sequence[ApiCall], activities: Sequence[Activity]
) -> list[list[Activity]]:
    """For each window of host time, the GPU work that was submitted in it, whenever that work ran."""
    if not calls:
        raise _lost("no record of any call")
    starts = [start for start, _ in windows]
    made = _by_call(calls, activities, min(starts, default=0))
    within: list[list[ApiCall]] = [[] for _ in windows]
    for call in calls:
        if (index := bisect_right(starts, call.start_ns) - 1) >= 0 and call.start_ns <= windows[index][1]:
            within[index].append(call)
    found = []
    for submitted in within:
        work = [activity for call in submitted for activity in made[call]]
        if missed := _missed(submitted, made) or [activity.name for activity in work if not activity.end_ns]:
            raise _lost(f"no complete record of {missed[0]}")
        found.append(work)
    return found


def _by_call(calls: Sequence[ApiCall], activities: Sequence[Activity], since_ns: int) -> dict[ApiCall, list[Activity]]:
    """Give each piece of work to one call. Work that has none would count nowhere, so it is an error.

    CUPTI 13.0 gives graphs wrong ids after its first use in a process, so their work goes to the last graph launch
    before it. That is in the right window, since the devices are idle before and after each.
    """
    replays = sorted((call for call in calls if _GRAPH_LAUNCH.match(call.name)), key=lambda call: call.start_ns)
    # Calls that are nested can share an id. The outer one starts first, and stands for both.
    latest_first = sorted(calls, key=lambda call: -call.start_ns)
    others = [call for call in latest_first if not _GRAPH_LAUNCH.match(call.name)]
    by_id = {call.correlation: call for call in (*replays, *others)}
    made: dict[ApiCall, list[Activity]] = defaultdict(list)
    for activity in activities:
        if activity.in_graph:
            earlier = bisect_right(replays, activity.start_ns, key=lambda call: call.start_ns)
            call = replays[earlier - 1] if earlier else None
        else:
            call = by_id.get(activity.correlation)
        if call:
            made[call].append(activity)
        elif activity.start_ns >= since_ns or not activity.end_ns:
            raise _lost(f"no record of the call that submitted {activity.name}")
    return made


def _missed(calls: Sequence[ApiCall], made: dict[ApiCall, list[Activity]]) -> list[str]:
    """Launches with no kernel. The runtime's call may wrap the driver's, and either may own the record."""
    launches, captures = [], 0
    replayed = any(made[call] for call in calls if _GRAPH_LAUNCH.match(call.name))
    for call in sorted(calls, key=lambda call: call.start_ns):
        if edge := _CAPTURE.match(call.name):
            captures += 1 if edge[1] == "Begin" else -1
        elif replayed and _GRAPH_LAUNCH.match(call.name):
            continue  # the last of a window's graph launches may have been given the work of all
        elif _KERNEL_LAUNCH.match(call.name) and captures <= 0:  # a captured launch runs nothing
            launches.append(call)
    recorded = [call for call in launches if made[call]]
    return [
        f"a {call.name}"
        for call in launches
        if not made[call]
        and not any(other.start_ns < call.end_ns and call.start_ns < other.end_ns for other in recorded)
    ]


def _lost(what: str) -> CuptiUnavailableError:
    version = next((f" {each.version}" for each in metadata.distributions(name="nvidia-cuda-cupti")), "")
    return CuptiUnavailableError(f"CUPTI{version} has {what}, so a kernel would have been missed")
