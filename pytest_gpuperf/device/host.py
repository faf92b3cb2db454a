"""The host's processor: its name, and how much of it this thread is getting."""

import platform
import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from pytest_gpuperf import clock

_LARGEST_KEPT_BYTES = 31 << 20  # glibc adapts to blocks of up to 32 MiB


def processor() -> str:
    with suppress(OSError):
        if match := re.search(r"^model name\s*:\s*(.+)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE):
            return " ".join(match[1].split())
    return platform.processor() or platform.machine()


class Usage(NamedTuple):
    """Running totals."""

    waited_ns: int
    """How long this thread has been ready to run with no processor to run on."""
    own_ns: int
    others_ns: int
    """The processor time of this thread, and of the process's others."""


def usage() -> Usage | None:
    """None where the system does not say."""
    try:
        waited_ns = int(Path("/proc/thread-self/schedstat").read_bytes().split()[1])
    except OSError:
        return None
    own_ns = clock.thread_cpu_ns()
    return Usage(waited_ns, own_ns, clock.process_cpu_ns() - own_ns)


def reference_ns() -> int:
    """The time of a fixed piece of work, which grows when the processor slows or shares its core."""
    start = clock.now_ns()
    total = 0
    for number in range(1000):
        total += number * number
    return clock.now_ns() - start


def settle_allocator() -> None:
    """Put glibc's malloc in the state that any long-running process reaches.

    It hands freed memory back to the system until it has seen one larger block freed. Whether a call's temporary
    arrays cost page faults, which can triple its time, would otherwise depend on which tests ran before it.
    """
    bytes(_LARGEST_KEPT_BYTES)
