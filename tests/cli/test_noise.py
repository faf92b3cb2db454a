import re

import pytest

from suites import Suite

pytestmark = pytest.mark.slow

SCRIPTED = ("--", "--gpuperf-backend=scripted")


def test_each_benchmark_gets_its_noise_and_the_threshold_that_it_can_hold(project):
    suite = Suite(
        project,
        """
        def test_jittery(gpu_bench): gpu_bench(work)
        def test_steady(gpu_bench): gpu_bench(lambda: 1e5)
        """,
    )
    done = project.gpuperf("noise", *SCRIPTED, "--gpuperf-save=baseline", env={"TIMES": "96 104 100 104 96"})

    assert done.status == 0
    assert suite.children == 4  # after the first
    rows = re.findall(r"test_(\w+) +100 us +\S+ +(\S+)% +(\S+)% +3(?:\.0)?% +(yes|no)", done.output)
    figures = {name: (round(float(noise)), float(least) > 3, holds) for name, noise, least, holds in rows}
    assert figures == {"jittery": (4, True, "no"), "steady": (0, False, "yes")}
    assert re.findall(r'threshold="(.*?)"\):\n((?:  .*\n)+)', done.output) == [("0.5%", "  test_steady\n")]
    assert not (project.path / ".gpuperf").exists()


def test_a_benchmark_that_cannot_be_measured_alike_is_an_error(project):
    Suite(
        project,
        """
        def test_sound(gpu_bench): gpu_bench(work)
        def test_other_input(gpu_bench): gpu_bench(lambda data: 1e5, bytes(CHILD))
        def test_sometimes(gpu_bench): CHILD == 0 and gpu_bench(work)
        """,
    )
    done = project.gpuperf("noise", "--runs=2", *SCRIPTED)
    assert done.status == 1
    assert "test_sound 100 us" in done.text
    assert re.search("test_other_input failed on the suite: .* it differs from one process to the next", done.text)
    assert re.search("test_sometimes failed on the suite: .* did not make this measurement there", done.text)


def test_with_no_gpu_it_says_why_and_measures_nothing(project):
    Suite(project)
    done = project.gpuperf("noise")
    assert done.status == 2
    assert "--gpuperf-backend=auto" in done.text


def test_kernels_that_are_only_compiled_have_no_noise(project):
    pytest.importorskip("cupy")
    project.write(
        "test_a.py",
        """
        import cupy
        module = cupy.RawModule(code='extern "C" __global__ void empty() {}')
        def test_a(gpu_bench): gpu_bench.kernel(module, 1, 32, function="empty")
        """,
    )
    done = project.gpuperf("noise", "--runs=2", "--", "--gpuperf-backend=compile", "--gpuperf-arch=sm_90")
    assert done.status == 2
    assert "every kernel was only compiled" in done.text


def test_one_run_shows_no_noise(gpuperf):
    done = gpuperf("noise", "--runs=1")
    assert done.status == 2
    assert "--runs of 2 or more" in done.text
