"""Starts the stress test's worker processes, listens to them, and ends them."""

import os
import subprocess
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial

import msgspec

from pytest_gpuperf.device.nvml import gpu_id
from pytest_gpuperf.monitor.snapshot import Gpu
from pytest_gpuperf.monitor.stress.records import Plan, Rate, State, WorkerSpec
from pytest_gpuperf.process import EXIT_TIMEOUT_S, SupervisedProcess

MOST_RATES = 2000  # for each worker's load: a long test keeps a sample of them
_DECODER: msgspec.json.Decoder[State | Rate] = msgspec.json.Decoder(State | Rate)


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
