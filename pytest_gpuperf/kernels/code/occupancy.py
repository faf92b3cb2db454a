"""Theoretical occupancy, with no GPU. It assumes the default carve-out, and a kernel that uses one named barrier."""

from dataclasses import dataclass

from pytest_gpuperf.kernels.code.names import Architecture
from pytest_gpuperf.records.errors import GpuperfError

WARP_THREADS = 32
MAX_BLOCK_THREADS = 1024
_KIB = 1024
_SCHEDULERS = 4  # each has a quarter of the register file, and a warp's registers all come from one quarter
_SCHEDULER_REGISTERS = 16_384
_REGISTER_UNIT = 256  # a warp gets its registers in multiples of this
_MAX_THREAD_REGISTERS = 255


@dataclass(frozen=True)
class Multiprocessor:
    warps: int
    blocks: int
    shared_bytes: int
    reserved_shared_bytes: int = _KIB
    """What the driver adds to each block's shared memory."""
    shared_unit_bytes: int = 128

    @property
    def block_shared_bytes(self) -> int:
        """The most that one block can have, static and dynamic together."""
        return self.shared_bytes - self.reserved_shared_bytes


# The tests check these against CCCL's cuda::arch_traits and the runtime's cuda_occupancy.h.
ARCHITECTURES = {
    "sm_70": Multiprocessor(64, 32, 96 * _KIB, reserved_shared_bytes=0, shared_unit_bytes=256),
    "sm_75": Multiprocessor(32, 16, 64 * _KIB, reserved_shared_bytes=0, shared_unit_bytes=256),
    "sm_80": Multiprocessor(64, 32, 164 * _KIB),
    "sm_86": Multiprocessor(48, 16, 100 * _KIB),
    "sm_87": Multiprocessor(48, 16, 164 * _KIB),
    "sm_88": Multiprocessor(48, 16, 100 * _KIB),
    "sm_89": Multiprocessor(48, 24, 100 * _KIB),
    "sm_90": Multiprocessor(64, 32, 228 * _KIB),
    "sm_100": Multiprocessor(64, 32, 228 * _KIB),
    "sm_101": Multiprocessor(48, 24, 228 * _KIB),  # CUDA 12's name for sm_110
    "sm_103": Multiprocessor(64, 32, 228 * _KIB),
    "sm_107": Multiprocessor(32, 16, 228 * _KIB),
    "sm_110": Multiprocessor(48, 24, 228 * _KIB),
    "sm_120": Multiprocessor(48, 24, 100 * _KIB),
    "sm_121": Multiprocessor(48, 24, 100 * _KIB),
}


def multiprocessor(arch: str) -> Multiprocessor | None:
    try:
        number, suffix = Architecture.parse(arch)
    except GpuperfError:  # a profile may be of any device
        return None
    return ARCHITECTURES.get(f"sm_{number}") if suffix in ("", "a", "f") else None


def occupancy(
    arch: str, registers: int, static_shared_bytes: int, dynamic_shared_bytes: int, block_threads: int
) -> tuple[float, str | None] | None:
    """The share of warps that can be resident, and what keeps it under 1. Zero means that no block fits.

    None for an architecture that is not in the table.
    """
    limits = multiprocessor(arch)
    if limits is None:
        return None
    warps = _units(block_threads, WARP_THREADS)
    shared_bytes = static_shared_bytes + dynamic_shared_bytes + limits.reserved_shared_bytes
    allocated_bytes = _units(shared_bytes, limits.shared_unit_bytes) * limits.shared_unit_bytes
    # A tie goes to the first: using fewer registers gains nothing while the block's size holds it back as much.
    blocks = {
        "block size": limits.warps // warps if block_threads <= MAX_BLOCK_THREADS else 0,
        "blocks": limits.blocks,
        "registers": warps_by_registers(registers) // warps,
        "shared memory": limits.shared_bytes // max(1, allocated_bytes),
    }
    limiter = min(blocks, key=blocks.__getitem__)
    resident = blocks[limiter] * warps
    return resident / limits.warps, limiter if resident < limits.warps else None


def warps_by_registers(registers: int) -> int:
    """How many warps the register file holds, when each thread has this many."""
    if registers > _MAX_THREAD_REGISTERS:
        return 0
    warp_registers = max(1, _units(registers * WARP_THREADS, _REGISTER_UNIT)) * _REGISTER_UNIT
    return _SCHEDULERS * (_SCHEDULER_REGISTERS // warp_registers)


def _units(amount: int, unit: int) -> int:
    return -(-amount // unit)
