from types import SimpleNamespace

import pytest

from pytest_gpuperf.doctor import timers, toolchain
from pytest_gpuperf.doctor.timers import CacheReading, HoldReading, SpinReading


def test_no_driver(monkeypatch):
    monkeypatch.setattr(toolchain, "_LIBRARY", "libabsent.so.1")
    found = toolchain.check_driver()
    assert (found.status, found.text) == ("failed", "There is no NVIDIA driver: libabsent.so.1 cannot be loaded.")


@pytest.mark.parametrize(
    ("driver", "cupy", "nvrtc", "ptx", "status", "words"),
    [
        ((13, 0), (13, 0), (13, 0), True, "ok", "they agree."),
        ((13, 1), (12, 9), (12, 9), True, "ok", "they agree."),
        ((12, 2), (12, 9), (12, 8), False, "ok", "minor version compatibility"),
        ((12, 2), (12, 9), (12, 8), True, "failed", "PTX"),
        ((12, 8), (13, 2), (13, 0), False, "failed", "pytest-gpuperf[cuda12]"),
        ((13, 0), (13, 2), (12, 9), False, "failed", "pytest-gpuperf[cuda13]"),
        ((11, 8), (12, 9), (12, 9), False, "failed", "CUDA 12 or later"),
    ],
)
def test_versions(driver, cupy, nvrtc, ptx, status, words):
    found = toolchain.agreement(driver, cupy, nvrtc, ptx)
    assert found.status == status
    assert words in repr(found)


@pytest.mark.parametrize(
    ("holds", "releases", "waited_s", "words"),
    [
        (False, True, 0.05, "ran before it was released"),
        (True, False, 0.05, "does not see the host"),
        (True, True, None, "did not end by itself"),
        (True, True, 0.002, "ended after 2 ms"),
    ],
)
def test_faults_of_the_hold_that_the_stand_in_cannot_have(holds, releases, waited_s, words):
    found = timers.hold(HoldReading(False, holds, releases, 0.05, waited_s))
    assert found.status == "failed"
    assert words in found.text


@pytest.mark.parametrize(
    ("true_ns", "error_ns", "status"),
    [
        (10_240, 6_000, "ok"),  # the floor, a step of the events and a tick of the device's clock
        (10_240, -1_024, "ok"),
        (10_240, 12_000, "warning"),
        (1e7, 1e5, "warning"),
        (1e7, 5e5, "failed"),
        (1e7, -5e5, "failed"),
    ],
)
def test_durations_on_a_gpu_with_coarse_clocks(true_ns, error_ns, status):
    calibration = SimpleNamespace(floor_ns=3072, step_ns=1024)
    assert timers.durations([SpinReading(1e5, 3072), SpinReading(true_ns, error_ns)], calibration).status == status


@pytest.mark.parametrize(("flushed_ns", "status"), [(1020, "ok"), (900, "ok"), (800, "warning"), (600, "failed")])
def test_a_flush_that_cools_part_of_l2(flushed_ns, status):
    assert timers.flush(CacheReading(400, flushed_ns, 1000)).status == status
