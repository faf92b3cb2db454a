import json
import re

import pytest

from factories import A100, benchmark, write
from pytest_gpuperf.records.benchmark import Method, Policy, Workload


@pytest.fixture
def compare(gpuperf, tmp_path):
    write(tmp_path / ".gpuperf/baseline.json", benchmark("test_a"), benchmark("test_b"))

    def run(*args, **test_a):
        write(tmp_path / "new.json", benchmark("test_a", **test_a), benchmark("test_b"), kind="results")
        return gpuperf("compare", "baseline", "new.json", *args)

    return run


@pytest.mark.parametrize(
    ("changed", "args", "status", "tally"),
    [
        ({}, (), 0, "2 unchanged"),
        ({"ns": 110_000}, (), 1, "1 regressed"),
        ({"ns": 80_000}, (), 0, "1 improved"),
        ({"ns": 110_000}, ("--threshold=20%",), 0, "2 unchanged"),
        ({"ns": 110_000}, ("--fail-on=none",), 0, "1 regressed"),
        ({"ns": 110_000, "policy": Policy(threshold=0.05, own_threshold=True)}, ("--threshold=20%",), 1, "1 regressed"),
        ({"ns": 110_000, "policy": Policy(gate=False)}, (), 0, "1 regressed"),
        ({"ns": 110_000, "test_failed": True}, (), 1, "1 regressed"),
        ({"method": Method("events", "warm")}, (), 1, "1 incomparable"),
        ({"id": "renamed", "ns": 110_000}, (), 1, "1 regressed"),
        ({"id": "other", "workload": Workload(arguments=("int",))}, (), 0, "1 new, 1 missing"),
        ({"id": "other", "workload": Workload(arguments=("int",))}, ("--fail-on=missing",), 1, "1 new, 1 missing"),
    ],
)
def test_the_exit_status_follows_the_verdicts(compare, changed, args, status, tally):
    compared = compare(*args, **changed)
    assert compared.status == status
    assert tally in compared.text


def test_files_of_different_devices_fail(gpuperf, tmp_path):
    files = write(tmp_path / "a.json", benchmark()), write(tmp_path / "b.json", benchmark(target=A100))
    compared = gpuperf("compare", *files)
    assert compared.status == 1
    assert "only other devices" in compared.text
    assert gpuperf("compare", *files, "--allow=nothing-compared").status == 0


def test_verdicts_as_json(compare, tmp_path):
    compare("--json=out.json", ns=110_000)
    verdicts = json.loads((tmp_path / "out.json").read_text())["verdicts"]
    assert [entry["judgements"][0]["verdict"] for entry in verdicts] == ["regressed", "unchanged"]


@pytest.mark.parametrize(
    ("option", "phrase"),
    [
        ("--threshold=5", "ambiguous"),
        ("--fail-on=x", "one or more of regressed, "),
        ("--json=.gpuperf/baseline.json", "baseline"),
    ],
)
def test_a_bad_option_exits_2(compare, option, phrase):
    refused = compare(option)
    assert refused.status == 2
    assert phrase in refused.text


@pytest.mark.parametrize("value", ["0", "-1", "1e308"])
def test_no_absurd_figure_in_a_file_ends_in_a_traceback(gpuperf, tmp_path, value):
    sound = write(tmp_path / "sound.json", benchmark(processes=2, bytes=8.0, each_run={"launches": 300}))
    crashes = []
    for field in [*json.loads(sound.read_text())["benchmarks"][0]["runs"][0]["summary"], "bytes"]:
        (tmp_path / "odd.json").write_text(re.sub(rf'"{field}":[^,}}]+', f'"{field}":{value}', sound.read_text()))
        for args in (("compare", "odd.json", sound), ("compare", sound, "odd.json"), ("save", "odd.json", field)):
            try:
                gpuperf(*args)
            except Exception as error:
                crashes.append((field, args[0], repr(error)))
    assert crashes == []


@pytest.mark.slow
def test_the_command_and_the_plugin_agree(project):
    project.write("test_a.py", "import os\ndef test_a(gpu_bench): gpu_bench(int, os.environ['NS'])")
    project.save(env={"NS": "10000"})
    assert project.gate("--gpuperf-json=plugin.json", env={"NS": "12000"}).ret == 1
    assert project.gpuperf("compare", "baseline", "plugin.json", "--json=command.json").status == 1
    plugin, command = (json.loads((project.path / f"{name}.json").read_text()) for name in ("plugin", "command"))
    assert plugin["verdicts"] == command["verdicts"]
