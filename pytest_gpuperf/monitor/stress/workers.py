"""Starts the stress test's worker processes, listens to them, and ends them."""

import os
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Sequence
from contextlib import suppress

import msgspec

from pytest_gpuperf.device.nvml import gpu_id
from pytest_gpuperf.monitor.snapshot import Gpu
from pytest_gpuperf.monitor.stress.protocol import Rate, State, WorkerSpec
from pytest_gpuperf.monitor.stress.records import Plan

EXIT_PATIENCE_S = 5.0  # a process stuck in a sick driver cannot die, and must not keep us
MOST_RATES = 2000  # for each worker's load: a long test keeps a sample of them
_DECODER: msgspec.json.Decoder[State | Rate] = msgspec.json.Decoder(State | Rate)


class Worker:
    def __init__(self, spec: WorkerSpec, gpu: int | None) -> None:
        self.spec, self.gpu = spec, gpu
        self.state: State | None = None
        self.rates: dict[str, list[Rate]] = {}
        self._started = False
        environment = dict(os.environ)
        if spec.uuid:  # CUDA shows a process one MIG instance only; but the user's own choice of GPUs stands
            environment.setdefault("CUDA_VISIBLE_DEVICES", spec.uuid)
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", f"{__package__}.worker", msgspec.json.encode(spec).decode()],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=environment,
        )
        self._listener = threading.Thread(target=self._listen, name="gpuperf-stress-listener", daemon=True)
        self._listener.start()

    def go(self) -> None:
        assert self._process.stdin
        self._started = True
        with suppress(OSError):  # the listener reports a worker that has died
            os.write(self._process.stdin.fileno(), b"g")

    def kill(self) -> None:
        self._process.kill()

    def reap(self) -> None:
        assert self._process.stdin
        self._process.stdin.close()
        self._listener.join(EXIT_PATIENCE_S)

    def _listen(self) -> None:
        assert self._process.stdout
        stray: deque[str] = deque(maxlen=1)
        with self._process.stdout as lines:
            for line in lines:
                try:
                    self._take(_DECODER.decode(line))
                except (msgspec.DecodeError, UnicodeDecodeError):
                    stray.append(line.decode(errors="replace").strip())
        status = self._process.wait()
        if (self.state is None or self.state.state == "ready") and (status or not self._started):
            self.state = State("failed", ": ".join([f"its worker ended with status {status}", *stray]))

    def _take(self, message: State | Rate) -> None:
        if isinstance(message, State):
            self.state = message
            return
        kept = self.rates.setdefault(message.load, [])
        if not kept or message.at_s - kept[-1].at_s >= self.spec.duration_s / MOST_RATES:
            kept.append(message)


def worker_specs(plan: Plan, gpus: Sequence[Gpu]) -> list[tuple[WorkerSpec, int | None]]:
    """One for each GPU or MIG instance, with the GPU's index, and one for each CPU worker."""
    found: list[tuple[WorkerSpec, int | None]] = []
    loads = tuple(load for load in plan.loads if load != "cpu")
    for gpu in gpus:
        parts = {f"GPU {gpu.index}.{part.index}": part.uuid for part in gpu.mig_instances}
        uuids = {name: uuid for name, uuid in (parts or {f"GPU {gpu.index}": gpu.uuid}).items() if uuid}
        neighbours = tuple(map(gpu_id, uuids.values()))
        for (name, uuid), own in zip(uuids.items(), neighbours, strict=True):
            spec = WorkerSpec(
                device=name, loads=loads, duration_s=plan.duration_s, uuid=uuid, gpu_id=own, neighbours=neighbours
            )
            found.append((spec, gpu.index))
    if "cpu" in plan.loads:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        found += [(WorkerSpec(device="CPU", loads=("cpu",), duration_s=plan.duration_s), None)] * (
            plan.cpu_workers or cores
        )
    return found


def stop_all(workers: Sequence[Worker]) -> None:
    for worker in workers:
        worker.kill()
    for worker in workers:
        worker.reap()
