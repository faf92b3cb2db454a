import json
import time

import pytest

from pytest_gpuperf.kernels.cuda import driver
from pytest_gpuperf.monitor import inventory


@pytest.fixture
def reading(cupy):
    """Of the card that holds CUDA's first device."""
    for index in range(inventory.list_gpus()[0]):
        found = inventory.read_gpu(index)
        uuids = [found.gpu.uuid, *(part.uuid for part in found.gpu.mig_instances)]
        if any(uuid and uuid.endswith(driver.device_uuid(0)) for uuid in uuids):
            return found
    pytest.fail("NVML lists no card with CUDA's UUID")


def test_the_monitor_s_readings_are_plausible(reading, report):
    started_s, cpu_started_s = time.perf_counter(), time.process_time()
    for _ in range(10):
        inventory.read_gpu(reading.gpu.index)
    wall_ms, cpu_ms = 100 * (time.perf_counter() - started_s), 100 * (time.process_time() - cpu_started_s)
    report(f"the monitor reads a card in {wall_ms:.1f} ms, of which {cpu_ms:.1f} ms is CPU time")
    report(f"it slows down at {reading.gpu.slowdown_temperature_c} C; {reading.link}")
    assert reading.gpu.error is None
    assert 70 <= reading.gpu.slowdown_temperature_c <= 115
    assert any(part.usage and part.usage.total_bytes > 1 << 30 for part in reading.memory)
    assert 0 <= reading.link.receive_bytes_per_s <= inventory.link_bytes_per_s(reading.link.max_generation, 16)


def test_stress_loads_the_card_at_rates_that_it_can_reach(project, reading, report):
    loads = "--stress=compute,memory,pcie"
    done = project.gpuperf("monitor", loads, f"--gpu={reading.gpu.index}", "--duration=5s", "--json")
    found = json.loads(done.output)
    rates = {flow["load"]: flow["end_per_s"] for flow in found["throughput"]}
    report(f"stress is {found['verdict']} {found['reasons']}, at {rates} a second; {found['gpus']}")
    assert found["elapsed_s"] == 5
    assert 1e11 < rates["compute"] < 3e14, "outside this range, the compiler has dropped the arithmetic"
    assert 1e10 < rates["memory"] < 2e13
    link_bytes_per_s = inventory.link_bytes_per_s(reading.link.max_generation, reading.link.max_width)
    assert 0.02 * link_bytes_per_s < rates["pcie to device"] < link_bytes_per_s
