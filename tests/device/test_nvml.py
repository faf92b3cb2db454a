from pathlib import Path

import pytest

from pytest_gpuperf.device.nvml import throttle_reasons

CHECKS = Path(__file__).parent / "inside" / "check_state.py"
CARDS = [
    {"name": "Card Zero", "temperature_c": 40},
    {"name": "Card One", "temperature_c": 71, "power_w": 250, "power_limit_w": 260, "utilization": 88},
]


def measure(project, *args, env=None):
    result = project.check_inside(CHECKS, "--gpuperf-json=results.json", *args, env=env)
    return result, project.stored("results.json")


def test_the_state_is_read_before_during_and_after_from_the_chosen_card(project):
    busy = {"sm_clock_mhz": 1200, "memory_clock_mhz": 1500, "throttle": 0x24, "other_processes": 2}
    project.use_standin(devices=[CARDS[0], CARDS[1] | busy])
    result, stored = measure(project, "--gpuperf-device=1")
    assert stored["state"]["target"] == {"backend": "cuda", "model": "Card One"}
    assert {"driver", "cuda", "cupy", "python"} <= stored["state"]["environment"]["versions"].keys()
    expected = {
        "sm_clock_mhz": 1200,
        "memory_clock_mhz": 1500,
        "temperature_c": 71,
        "power_w": 250,
        "power_limit_w": 260,
        "throttle_reasons": ["power cap", "software thermal"],
        "utilization_pct": 88,
        "other_processes": 2,
    }
    for moment in ("before", "during", "after"):
        state = stored["state"]["runs"][0]["conditions"][moment]
        assert {name: state[name] for name in expected} == expected
        assert state["memory_used_mib"] > 0
    assert "held back by: software thermal" in result.text
    assert "2 other processes" in result.text

    partial = stored["partial"]["runs"][0]["conditions"]["after"]
    assert (partial["power_w"], partial["sm_clock_mhz"], partial["temperature_c"]) == (None, None, 71)


def test_cuda_visible_devices_chooses_the_card_for_nvml_too(project):
    project.use_standin(devices=CARDS)
    entry = measure(project, "-k", "test_state", env={"CUDA_VISIBLE_DEVICES": "1,0"})[1]["state"]
    state = entry["runs"][0]["conditions"]["after"]
    assert (entry["target"]["model"], state["temperature_c"], state["other_processes"]) == ("Card One", 71, 0)


def test_a_mig_instance_has_its_own_baseline_and_its_boards_readings(project):
    uuid = "MIG-11111111-0022-3333-4444-555555555555"
    project.use_standin(devices=[CARDS[0], CARDS[1] | {"mig": "3g.40gb", "mig_uuid": uuid}])
    entry = measure(project, "-k", "test_state", env={"CUDA_VISIBLE_DEVICES": uuid})[1]["state"]
    state = entry["runs"][0]["conditions"]["after"]
    assert entry["target"]["model"] == "Card One MIG 3g.40gb"
    assert (state["temperature_c"], state["utilization_pct"]) == (71, None)
    assert "555555555555" not in (project.path / "results.json").read_text()


def test_no_nvml_means_less_information(project):
    project.use_standin(nvml=False)
    entry = measure(project, "-k", "test_state")[1]["state"]
    assert not entry["runs"][0].get("conditions")
    assert "driver" not in entry["environment"]["versions"]


def test_a_device_that_is_not_visible_is_refused(project):
    project.write("test_k.py", "def test_k(gpu_bench): gpu_bench(int)")
    project.use_standin()
    result = project.pytest("--gpuperf", "--gpuperf-device=1", env={"CUDA_VISIBLE_DEVICES": "1"})
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    assert "there is no device 1: CUDA sees 1 GPU" in result.text


def test_arrays_made_at_import_are_on_the_chosen_device(project):
    project.write("test_k.py", "import cupy\nx = cupy.empty(4)\ndef test_k(gpu_bench): assert x.device.id == 1")
    project.use_standin()
    project.pytest("--gpuperf", "--gpuperf-device=1").assert_outcomes(passed=1)


@pytest.mark.parametrize(
    ("mask", "reasons"),
    [(0, ()), (0x1, ()), (0x45, ("power cap", "hardware thermal")), (0x10000, ("reason 0x10000",))],
)
def test_idling_is_not_throttling_and_unknown_reasons_are_kept(mask, reasons):
    assert throttle_reasons(mask) == reasons
