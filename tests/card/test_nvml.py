import os
import subprocess
import sys
import time
from collections import defaultdict
from statistics import median

import pytest

from pytest_gpuperf.device import nvml
from pytest_gpuperf.kernels.cuda import driver

NEIGHBOUR = "import cupy; memory = cupy.cuda.Memory(1 << 20); print('ready', flush=True); input()"


@pytest.fixture
def card(cupy):
    cupy.cuda.Memory(1)  # makes a context
    found = nvml.Gpu.find(driver.device_uuid(0))
    assert found, "NVML has no device with CUDA's UUID"
    return found


def test_nvml_finds_the_card_that_cuda_uses(cupy, card):
    address = nvml.try_call("nvmlDeviceGetPciInfo", card.parent, then=lambda pci: (pci.domain, pci.bus, pci.device))
    properties = cupy.cuda.runtime.getDeviceProperties(0)
    assert address == (properties["pciDomainID"], properties["pciBusID"], properties["pciDeviceID"])


def test_a_reading_has_the_clocks_and_is_quick(card, report, monkeypatch):
    durations_s, answered, try_call = defaultdict(list), {}, nvml.try_call

    def timed_call(names, *args, then):
        started = time.perf_counter()
        answer = try_call(names, *args, then=then)
        call = names.split()[0]
        durations_s[call].append(time.perf_counter() - started)
        answered[call] = answer is not None
        return answer

    monkeypatch.setattr(nvml, "try_call", timed_call)
    states = [card.state(own_processes=1) for _ in range(20)]
    for call, taken in durations_s.items():
        outcome = "answers" if answered[call] else "has no answer"
        report(f"{call} {outcome}: median {1e6 * median(taken):.0f} us, longest {1e6 * max(taken):.0f} us")
    assert 100 <= states[-1].sm_clock_mhz <= 5000
    assert states[-1].throttle_reasons is not None
    assert sum(map(sum, durations_s.values())) / len(states) < 0.05, "a reading takes half as long as a benchmark"


def test_processes_are_counted_whatever_their_ids(card, report):
    before = card.process_ids()
    assert before is not None, "NVML does not list processes here"
    report(f"NVML lists the processes {before}, and this one is {os.getpid()}")
    assert card.state(own_processes=1).other_processes == 0, "the card is not idle, or this process is listed twice"

    command = [sys.executable, "-c", NEIGHBOUR]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as neighbour:
        if neighbour.stdout.readline() != "ready\n":
            pytest.skip("a second process cannot use this card, as in exclusive mode")
        others = card.state(own_processes=1).other_processes
        neighbour.communicate("\n", timeout=60)
    assert others == 1
