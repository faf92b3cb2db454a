"""Traces that are not valid JSON, in the ways that PyTorch's and Kineto's bug reports show."""

import json
import time

import pytest

from profile_builder import load
from pytest_gpuperf.store import inputs, json_repair

EVENT = """  {{
    "ph": "X", "cat": "{cat}", "name": "{name}", "pid": 1, "tid": 7,
    "ts": {ts}, "dur": 5,
    "args": {{
      {args}
    }}
  }}"""
NAMES = [
    r"torch\cuda\__init__.py(219): _lazy_init",
    r"C:\users\me\train.py(3): main",
    r"torch\nn\modules\linear.py(114): forward",
    "ends with a backslash\\",
    "config.py(0): \x01\x1f",
    '_impl = torch.library.Library("_test", "IMPL")\n(1): <module>',
    '{"device": "cpu", "name": "x", "sizes": {"a": "b"}}(12): run',
    '"""A docstring.\n\n"""(1): <module>',
    r"half a pair \ud83d",
]


def trace(*odd, launches=2, header=""):
    kernels = [EVENT.format(cat="kernel", name="k", ts=10 * n, args='"stream": 7') for n in range(launches)]
    half = launches // 2
    return f'{{\n{header}"traceEvents": [\n' + ",\n".join([*kernels[:half], *odd, *kernels[half:]]) + "\n]\n}"


@pytest.mark.parametrize("name", NAMES)
def test_an_unescaped_name_is_taken_as_it_stands(file, texts, name):
    profile = load(file(trace(EVENT.format(cat="cpu_op", name=name, ts=1, args=""))))
    assert (texts(profile, "ops"), profile.kernels.duration_ns.tolist()) == ([name], [5000, 5000])
    assert "not valid JSON in 1 place, first at line 11" in profile.layers[0].notes[0]


def test_a_windows_path_that_happens_to_be_valid(file, texts):
    frame = EVENT.format(cat="python_function", name=r"torch\nn\functional.py(9): relu", ts=1, args="")
    assert texts(load(file(trace(frame))), "frames", "file") == [r"torch\nn\functional.py"]


@pytest.mark.parametrize(
    "args",
    [
        '"Process Group Description": ,',
        '"blocks per SM": 7,757576, "warps per SM": 31,030304,',
        '"memory bandwidth (GB/s)": inf, "a": -nan, "b": N/A, "backend": triton,',
        r'"Call stack": "C:\work\a.py(1): f;exec("x")",',
        '"Concrete Inputs": ["", "say "hi""], "Input type": ["float"],',
        '"Concrete Inputs": [[1e-05, -inf], "[nan]", [nan, true, -nan(ind)]], "x[0]": NaN,',
        '"bounds": [-Infinity,\n Infinity], "est. achieved occupancy %": nan, "grid": [inf, 1, 1],',
        ",",
    ],
)
@pytest.mark.parametrize("end", ["", ","])
def test_an_invalid_value_costs_only_itself(file, args, end):
    profile = load(file(trace(EVENT.format(cat="kernel", name="odd", ts=5, args=f'{args} "correlation": 9{end}'))))
    assert profile.kernels.correlation.tolist() == [-1, 9, -1]
    assert "not valid JSON" in profile.layers[0].notes[0]


def test_faults_outside_the_events(file):
    text = trace(header='"traceName": "C:\\logs\\trace.json",\n').replace("\n]", ",\n]")
    assert "2 places, first at line 2" in load(file(text)).layers[0].notes[0]


def test_a_thread_name_of_stray_bytes(file):
    thread = '{"name": "thread_name", "ph": "M", "args": {\n"name": "thread 5 (\x02?\\)"\n}\n}'
    assert len(load(file(trace(thread).encode().replace(b"?", b"\xfe"))).kernels) == 2


@pytest.mark.parametrize(("right", "wrong"), [('"k",', '"k"'), ('"kernel",', '"kernel"'), ("},\n  {", "}\n  {")])
def test_a_repair_never_swallows_an_event(file, refusal, right, wrong):
    assert "not valid JSON at line" in refusal(file(trace(launches=3).replace(right, wrong, 1)))


def test_inf_in_a_list_becomes_null_and_texts_stay():
    text = b'{"a": ["[inf, nan]", -inf, [2e3, nan]], "b": "[inf]"}'
    assert json.loads(json_repair.repaired(text)[0]) == {"a": ["[inf, nan]", None, [2e3, None]], "b": "[inf]"}


@pytest.mark.parametrize(
    "damage", ['"a": "x" y ', '"name": "x" y", "a": 1, ', '"a": [1, "x" ', '"a": ["x ', '"a": "\\', '"a": [[[[', ",\n "]
)
def test_repair_takes_linear_time(damage):
    def seconds(repeats):
        started = time.process_time()
        json_repair.repaired(f"[{{{damage * repeats}}}]".encode())
        return time.process_time() - started

    assert seconds(8000) < 24 * seconds(1000) + 0.05  # it would be 64 times if it were quadratic


def test_valid_text_is_left_alone():
    events = [{"name": name, "ph": "X", "args": {"a b": name, "c": [name, ""], "d": True, "e": -1.5}} for name in NAMES]
    for indent in (None, 1):
        text = json.dumps(events, indent=indent).encode()
        assert json_repair.repaired(text) == (text, [])


@pytest.mark.parametrize("piece_bytes", [300, 701, 5000])
def test_pieces_may_end_anywhere(file, refusal, texts, monkeypatch, piece_bytes):
    monkeypatch.setattr(inputs, "_PIECE_BYTES", piece_bytes)
    nested = EVENT.format(cat="cpu_op", name="}, {", ts=1, args='"x": [' + '{"a": 1}, ' * 90 + "{}]")
    text = trace(nested, EVENT.format(cat="cpu_op", name=NAMES[0], ts=2, args=""), launches=100)
    text = text.replace("\n]\n", '\n], "deviceProperties": [' + '{"id": 0}, ' * 90 + '{"id": 1, "name": "V100"}]')
    profile = load(file(text))
    assert (len(profile.kernels), texts(profile, "ops"), profile.devices[1].name) == (100, ["}, {", NAMES[0]], "V100")
    assert "1 place, first at line 361" in profile.layers[0].notes[0]
    assert "line 579 " in refusal(file(text.replace('"ts": 800,', '"ts" 800,')))
    assert "truncated" in refusal(file(text[: len(text) * 3 // 4]))
