import io
import json
import subprocess
import sys

import pytest


def write_trace(path, gemm_us=100):
    place = {"ph": "X", "cat": "kernel", "pid": 0, "tid": 7, "args": {"device": 0, "stream": 7}}
    events = [place | {"name": "gemm", "ts": 0, "dur": gemm_us}, place | {"name": "r\u00e9lu", "ts": 200, "dur": 5}]
    path.write_text(json.dumps({"traceEvents": events}))
    return path


@pytest.fixture
def trace(tmp_path):
    return write_trace(tmp_path / "trace.json")


def test_each_command_gives_one_json_line_even_when_it_fails(gpuperf, trace):
    done = gpuperf("explore", trace, "--json", "-c", "stats", "-c", "nonsense", "-c", "focus gemm", "-c", "k")
    stats, refusal, _, ranking = map(json.loads, done.output.splitlines())
    assert (stats["kernel_launches"], stats["kernel_time_ns"], stats["busy_ns"]) == (2, 105_000, 105_000)
    assert "nonsense" in refusal["error"]
    assert [row["kernel"] for row in ranking["kernels"]] == ["gemm"]
    assert done.status == 2


def test_piped_lines_stop_at_quit(gpuperf, trace, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.StringIO("# a comment\n\nignore gemm\r\nkernels\nquit\nnonsense\n"))
    done = gpuperf("explore", trace)
    assert done.status == 0
    assert "r\u00e9lu 5 us 100.0%" in done.text
    assert "Filters: ignore gemm" in done.text


def test_two_profiles_gate_a_build(gpuperf, trace, tmp_path):
    assert gpuperf("explore", trace, "-c", "save main").status == 0
    kept = tmp_path / ".gpuperf" / "profiles" / "main.gpuprofile"
    assert gpuperf("explore", kept, "-c", f"regressions {trace}").status == 0
    slower = write_trace(tmp_path / "slower.json", gemm_us=150)
    done = gpuperf("explore", slower, "-c", "regressions main", "-c", "stats")
    assert done.status == 1
    assert "gemm 100 us 150 us +50 us +50.0%" in done.text
    assert gpuperf("explore", slower, "-c", "diff main").status == 0
    assert gpuperf("explore", slower, "--storage", "elsewhere", "-c", "regressions main").status == 2


def test_a_profile_with_no_kernels_does_not_pass_the_gate(gpuperf, trace, tmp_path):
    event = {"ph": "X", "cat": "cpu_op", "name": "op", "pid": 1, "tid": 1, "ts": 0, "dur": 1}
    (tmp_path / "none.json").write_text(json.dumps({"traceEvents": [event]}))
    assert gpuperf("explore", "none.json", "-c", f"regressions {trace}").status == 2
    assert gpuperf("explore", trace, "-c", "regressions none.json").status == 2


def test_a_missing_file_is_bad_input(gpuperf):
    done = gpuperf("explore", "absent.json", "-c", "stats")
    assert done.status == 2
    assert "absent.json" in done.text


@pytest.mark.parametrize(
    ("options", "name", "loaded"), [([], "r\\xe9lu", {"tabulate"}), (["--json"], "r\\u00e9lu", set())]
)
def test_a_script_imports_nothing_slow_and_prints_in_any_locale(trace, options, name, loaded):
    code = (
        "import sys; from pytest_gpuperf.cli import main; sys.stdout.reconfigure(encoding='ascii');"
        f"main(['explore', {str(trace)!r}, '-c', 'kernels', *{options}]);"
        "print({'scipy', 'prompt_toolkit', 'tabulate', 'filelock', 'pytest'} & set(sys.modules))"
    )
    output = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert name in output
    assert output.splitlines()[-1] == str(loaded)
