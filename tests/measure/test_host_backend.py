"""The host backend, whose readings of the machine decide which runs count."""

import platform

import pytest

from pytest_gpuperf import clock
from pytest_gpuperf.backends import Call, TimerOptions
from pytest_gpuperf.device import host
from pytest_gpuperf.measure.host_backend import HostBackend
from pytest_gpuperf.records.device import HostState

PAGE_FAULTS = """
import resource, numpy
from pytest_gpuperf.measure.host_backend import HostBackend

def faults():
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    arrays = [numpy.ones(100_000) for _ in range(4)]
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before

HostBackend()
print([faults() for _ in range(4)][-1])
"""


@pytest.mark.parametrize(
    ("waited_ms", "own_ms", "others_ms", "duration_ms", "waiting"),
    [
        pytest.param(6, 2, 0, 2, 0, id="a wait is taken out"),
        pytest.param(0, 1, 0, 8, 0, id="a sleep stays in"),
        pytest.param(5, 8, 0, 8, 0, id="the wait fell outside the launch"),
        pytest.param(6, 2, 2, 8, 0.75, id="among threads it is only recorded"),
        pytest.param(None, None, None, 8, None, id="the system does not say"),
    ],
)
def test_a_launch_of_8_ms_on_a_busy_machine(monkeypatch, waited_ms, own_ms, others_ms, duration_ms, waiting):
    launches = []

    def usage():
        return own_ms and host.Usage(*(ms * 10**6 * len(launches) for ms in (waited_ms, own_ms, others_ms)))

    monkeypatch.setattr(clock, "now_ns", lambda: sum(launches))
    monkeypatch.setattr(host, "usage", usage)
    monkeypatch.setattr(host, "reference_ns", iter([90, 70, 500]).__next__)
    with HostBackend().timer(Call(launches.append, (8 * 10**6,)), TimerOptions()) as timer:
        assert [timer.sample(100) for _ in range(3)] == [[duration_ms * 10**6]] * 3
        assert timer.conditions().host == HostState(reference_ns=90, waiting=waiting)


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="this is about glibc's malloc")
def test_temporary_arrays_cost_no_page_faults_whatever_ran_before(project):
    assert int(project.python("-c", PAGE_FAULTS).output) < 50


def test_a_callable_that_waits_far_longer_fails_on_the_real_clock(project):
    project.write("test_a.py", "import os, time\ndef test_a(gpu_bench): gpu_bench(time.sleep, float(os.environ['S']))")
    options = ("--gpuperf-backend=host", "--gpuperf-max-time=100ms")
    project.quick("--gpuperf-save=baseline", "--gpuperf-runs=1", *options, env={"S": "0"}).assert_outcomes(passed=1)
    result = project.quick("--gpuperf", *options, env={"S": "0.05"})
    result.assert_outcomes(failed=1)
    assert "not GPU time" in result.text
    assert "confirmation in a fresh process" in result.text
