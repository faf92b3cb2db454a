"""One stress test: choosing its GPUs, starting and ending its worker processes, and watching the load."""

import os
import subprocess
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial

import msgspec

from pytest_gpuperf.device import status_files
from pytest_gpuperf.device.nvml import gpu_id
from pytest_gpuperf.monitor.inventory import GpuReader
from pytest_gpuperf.monitor.snapshot import Gpu
from pytest_gpuperf.monitor.stress import verdict
from pytest_gpuperf.monitor.stress.records import Plan, Rate, State, StressReport, WorkerSpec
from pytest_gpuperf.process import EXIT_TIMEOUT_S, SupervisedProcess
from pytest_gpuperf.records.errors import GpuperfError
from pytest_gpuperf.records.status import Kernel

MOST_RATES = 2000  # for each worker's load: a long test keeps a sample of them
_DECODER: msgspec.json.Decoder[State | Rate] = msgspec.json.Decoder(State | Rate)


TICK_S = 0.1  # between readings: a GPU cannot heat by a degree in that time
STARTUP_S = 180.0  # for every worker to import CuPy, make a context and compile
NVML_STARTUP_S = 30.0  # without persistence mode, NVML wakes each GPU in turn
ASSUMED_SLOWDOWN_C = 85  # for a GPU that does not state its own: on the low side of those that do


class Worker:
    def __init__(self, spec: WorkerSpec) -> None:
        self.spec = spec
        self.state: State | None = None
        self.rates: dict[str, list[Rate]] = {}
        self._started = False
        environment = dict(os.environ)
        if spec.uuid:  # CUDA shows a process one MIG instance only; but the user's own choice of GPUs stands
            environment.setdefault("CUDA_VISIBLE_DEVICES", spec.uuid)
        self.process = SupervisedProcess(
            [sys.executable, "-P", "-m", f"{__package__}.worker", msgspec.json.encode(spec).decode()],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=environment,
        )
        self._listener = threading.Thread(target=self._listen, name="gpuperf-stress-listener", daemon=True)
        self._listener.start()

    def go(self) -> None:
        assert self.process.stdin
        self._started = True
        with suppress(OSError):  # the listener reports a worker that has died
            os.write(self.process.stdin.fileno(), b"g")

    def end(self) -> None:
        assert self.process.stdin
        self.process.end()
        self.process.stdin.close()
        self._listener.join(EXIT_TIMEOUT_S)

    def _listen(self) -> None:
        assert self.process.stdout
        last_output = []
        with self.process.stdout as lines:
            for line in lines:
                try:
                    self._take(_DECODER.decode(line))
                except (msgspec.DecodeError, UnicodeDecodeError):
                    last_output = [line.decode(errors="replace").strip()]
        status = self.process.wait()
        if (self.state is None or self.state.state == "ready") and (status or not self._started):
            self.state = State("failed", ": ".join([f"its worker ended with status {status}", *last_output]))

    def _take(self, message: State | Rate) -> None:
        if isinstance(message, State):
            self.state = message
            return
        kept = self.rates.setdefault(message.load, [])
        if not kept or message.at_s - kept[-1].at_s >= self.spec.duration_s / MOST_RATES:
            kept.append(message)


def worker_specs(plan: Plan, gpus: Sequence[Gpu]) -> Iterator[WorkerSpec]:
    """One for each GPU or MIG instance, and one for each CPU worker."""
    spec = partial(WorkerSpec, duration_s=plan.duration_s)
    loads = tuple(load for load in plan.loads if load != "cpu")
    for gpu in gpus:
        parts = {f"GPU {gpu.index}.{part.index}": part.uuid for part in gpu.mig_instances}
        uuids = {name: uuid for name, uuid in (parts or {f"GPU {gpu.index}": gpu.uuid}).items() if uuid}
        neighbours = tuple(map(gpu_id, uuids.values()))
        for name, uuid in uuids.items():
            yield spec(device=name, loads=loads, gpu=gpu.index, uuid=uuid, neighbours=neighbours)
    if "cpu" in plan.loads:
        yield from [spec(device="CPU", loads=("cpu",))] * (plan.cpu_workers or len(os.sched_getaffinity(0)))


def stop_all(workers: Sequence[Worker]) -> None:
    for worker in workers:
        worker.process.kill()
    for worker in workers:
        worker.end()


class Stress:
    """`run` belongs on one thread; `stop` and `elapsed_s` are for any other, and never wait."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self._stopped = threading.Event()
        self._reader = GpuReader(throughput=False)
        self._workers: list[Worker] = []
        self._notes: list[str] = []
        self._started_at_s: float | None = None

    @property
    def elapsed_s(self) -> float | None:
        """None until the load begins."""
        return None if self._started_at_s is None else time.monotonic() - self._started_at_s

    def stop(self) -> None:
        self._stopped.set()
        for worker in list(self._workers):
            worker.process.kill()

    def run(self) -> StressReport:
        """Raises GpuperfError, with nothing loaded, if it cannot start everywhere that it was asked to."""
        trace: defaultdict[int, list[tuple[float, Gpu]]] = defaultdict(list)
        try:
            active = self._prepare()
            fault = self._load(active, trace) if active else None
            elapsed_s = min(self.elapsed_s or 0.0, self.plan.duration_s)
        finally:
            stop_all(self._workers)
            with suppress(OSError):
                status_files.read()  # clears away the workers' status files
        rates = [(worker.spec, worker.rates) for worker in active]
        return verdict.report(self.plan, elapsed_s, trace, rates, fault, self._notes)

    def _prepare(self) -> list[Worker]:
        """The workers that are ready; none if it is stopped first."""
        if "cpu" in self.plan.loads and (pid := _benchmarking()) is not None:
            raise GpuperfError(
                f"stress does not load the CPU while a benchmark runs (process {pid}): wait, or choose other loads"
            )
        gpus = self._chosen()
        if self._stopped.is_set():
            return []
        if cause := _reason_to_stop(gpus):
            raise GpuperfError(f"stress does not start: {cause}")
        try:
            for spec in worker_specs(self.plan, gpus):
                if not self._stopped.is_set():
                    self._workers.append(Worker(spec))
        except OSError as error:
            raise GpuperfError(f"stress cannot start a worker: {error}") from None
        deadline_s = time.monotonic() + STARTUP_S
        while True:
            waiting, failure = any(worker.state is None for worker in self._workers), _failure(self._workers)
            if self._stopped.is_set():
                return []
            if failure:
                raise GpuperfError(f"stress does not start on {failure}")
            if not waiting:
                return self._visible(gpus)
            if time.monotonic() > deadline_s:
                raise GpuperfError(f"stress does not start: its workers are not ready after {STARTUP_S:.0f} s")
            self._stopped.wait(TICK_S / 2)

    def _chosen(self) -> list[Gpu]:
        if self.plan.loads == ("cpu",):
            return []
        deadline_s = time.monotonic() + NVML_STARTUP_S
        while (found := self._reader.read(TICK_S)).pending and time.monotonic() < deadline_s:
            if self._stopped.wait(TICK_S):
                return []
        gpus = {reading.gpu.index: reading.gpu for reading in found.readings}
        if not gpus:
            self._fall_back_to_cpu(f"there is no GPU: {found.no_gpus_reason}")
        for index in self.plan.gpus or ():
            if index not in gpus:
                raise GpuperfError(f"there is no GPU {index}; NVML lists {', '.join(map(str, gpus))}")
        return [gpu for index, gpu in gpus.items() if self.plan.gpus is None or index in self.plan.gpus]

    def _visible(self, gpus: Sequence[Gpu]) -> list[Worker]:
        active = [worker for worker in self._workers if worker.state and worker.state.state != "hidden"]
        hidden = [str(gpu.index) for gpu in gpus if all(worker.spec.gpu != gpu.index for worker in active)]
        cause = f"CUDA does not see GPU {', '.join(hidden)} (see CUDA_VISIBLE_DEVICES)"
        if hidden and (self.plan.gpus or len(hidden) == len(gpus)):
            self._fall_back_to_cpu(cause)
        elif hidden:
            self._notes.append(f"{cause}.")
        return active

    def _fall_back_to_cpu(self, cause: str) -> None:
        """Go on with the CPU alone, if it is among the loads and no GPU was asked for by number."""
        if self.plan.gpus or "cpu" not in self.plan.loads:
            raise GpuperfError(f"stress does not start: {cause}")
        self._notes.append(f"Only the CPU is loaded, since {cause}.")

    def _load(self, active: Sequence[Worker], trace: defaultdict[int, list[tuple[float, Gpu]]]) -> str | None:
        """Returns the fault that cuts it short, if one does."""
        indices = {worker.spec.gpu for worker in active} - {None}
        for worker in active:
            worker.go()
        started_at_s = self._started_at_s = time.monotonic()
        while True:
            readings = self._reader.read(TICK_S).readings if indices else ()
            gpus = [reading.gpu for reading in readings if reading.gpu.index in indices]
            elapsed_s, failure = time.monotonic() - started_at_s, _failure(active)
            for gpu in gpus:
                if not gpu.error:
                    trace[gpu.index].append((min(elapsed_s, self.plan.duration_s), gpu))
            if self._stopped.is_set():
                return None
            if (fault := _reason_to_stop(gpus) or failure) or elapsed_s >= self.plan.duration_s:
                return fault
            if self._stopped.wait(min(TICK_S, self.plan.duration_s - elapsed_s)):
                return None


def _benchmarking() -> int | None:
    with suppress(OSError):
        return next(
            (entry.pid for entry in status_files.read() if isinstance(entry, Kernel | status_files.Claim)), None
        )
    return None


def _failure(workers: Sequence[Worker]) -> str | None:
    for worker in workers:
        if (state := worker.state) and state.state == "failed":
            return f"{worker.spec.device}: {state.cause}"
    return None


def _reason_to_stop(gpus: Sequence[Gpu]) -> str | None:
    """A GPU that cannot be read counts, since its temperature is then unknown."""
    for gpu in gpus:
        limit_c = gpu.slowdown_temperature_c or ASSUMED_SLOWDOWN_C
        if gpu.error:
            return f"GPU {gpu.index} {gpu.error}"
        if gpu.temperature_c is not None and gpu.temperature_c >= limit_c:
            kind = "slowdown temperature" if gpu.slowdown_temperature_c else "assumed slowdown temperature"
            return f"GPU {gpu.index} is at {gpu.temperature_c} C, and its {kind} is {limit_c} C"
        if "hardware thermal" in (gpu.throttle_reasons or ()):
            return f"GPU {gpu.index} is in thermal slowdown"
    return None
