"""The GPUs of an Nsight Systems export, where a device id is CUDA's own in one process."""

import numpy as np

from pytest_gpuperf.profile.model import Device
from pytest_gpuperf.profile.nesting import first_match
from pytest_gpuperf.profile.readers.flops import peak_flops_per_s
from pytest_gpuperf.profile.readers.nsys_database import Database
from pytest_gpuperf.profile.table import UNKNOWN, Ints, look_up

_FIGURES = ("memoryBandwidth", "clockRate", "smCount", "computeMajor", "computeMinor", "threadsPerWarp")


class Devices:
    """A device keeps CUDA's id, unless processes use one id for different GPUs: then all take the machine's ids."""

    def __init__(self, database: Database) -> None:
        figures = database.integers("TARGET_INFO_GPU", ("id", "cuDevice", *_FIGURES))
        by_gpu, gpu_of = {}, {}
        for row, (name,) in enumerate(database.rows("TARGET_INFO_GPU", ["name"])):
            gpu, cuda = int(figures["id"][row]), int(figures["cuDevice"][row])
            by_gpu[gpu] = _device(name, {key: int(values[row]) for key, values in figures.items() if values[row] >= 0})
            gpu_of[gpu if cuda == UNKNOWN else cuda] = gpu
        self._uses = database.integers("TARGET_INFO_CUDA_DEVICE", ("pid", "cudaId", "gpuId"))
        pairs = set(zip(self._uses["cudaId"].tolist(), self._uses["gpuId"].tolist(), strict=True))
        self._renumbered = len(dict(pairs)) < len(pairs)
        by_cuda = {cuda: by_gpu[gpu] for cuda, gpu in (gpu_of | dict(pairs)).items() if gpu in by_gpu}
        self.described = by_gpu if self._renumbered else by_cuda

    def numbers(self, process: Ints, cuda_id: Ints) -> Ints:
        if not self._renumbered:
            return cuda_id.clip(0)
        gpu = look_up(self._uses["gpuId"], first_match((self._uses["pid"], self._uses["cudaId"]), (process, cuda_id)))
        return np.where(gpu == UNKNOWN, cuda_id, gpu).clip(0)


def _device(name: object, figures: dict[str, int]) -> Device:
    capability = (major, figures.get("computeMinor", 0)) if (major := figures.get("computeMajor")) else None
    return Device(
        name=str(name) if name else None,
        compute_capability=capability,
        sm_count=figures.get("smCount") or None,
        peak_bytes_per_s=float(figures.get("memoryBandwidth", 0)) or None,
        peak_flops_per_s=peak_flops_per_s(capability, figures.get("smCount"), figures.get("clockRate")),
        warp_size=figures.get("threadsPerWarp") or None,
    )
