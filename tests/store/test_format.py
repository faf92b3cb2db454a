import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from factories import A100, benchmark, environment, state, write
from pytest_gpuperf import GpuperfError
from pytest_gpuperf.records.benchmark import Launch, Workload
from pytest_gpuperf.records.device import Conditions
from pytest_gpuperf.store import format

FULL = benchmark(
    "test_größe[流]",
    processes=2,
    each_run={"launches": 10, "conditions": Conditions(before=state(), during=state(power_w=None))},
    workload=Workload(parameters={"n": "4"}, arguments=("float32[4]",)),
    launch=Launch(kernel="k", grid=(1,), block=(32,), shared_mem=0),
    environment=environment(commit="a" * 40, versions={"cupy": "14"}),
    bytes=16.0,
)


@pytest.fixture
def path(tmp_path):
    return write(tmp_path / "b.json", FULL)


def test_a_file_is_plain_versioned_json_and_reads_back_equal(path):
    plain = json.loads(path.read_bytes())
    assert (plain["format"], plain["version"], plain["kind"]) == ("pytest-gpuperf", 3, "baseline")
    assert plain["benchmarks"][0]["runs"][0]["conditions"]["during"]["power_w"] is None
    assert format.read(path).benchmarks == (FULL,)


@settings(derandomize=True, max_examples=20, deadline=None, database=None)
@given(st.permutations(range(4)), st.permutations("abc"))
def test_the_bytes_do_not_depend_on_any_order(order, keys):
    def encoded(order, keys):
        facts = {"environment": environment(metadata=dict.fromkeys(keys, "1")), "runs": FULL.runs, "processes": 0}
        entries = [benchmark(name, **facts, **where) for name in "ab" for where in ({}, {"target": A100})]
        return format.encode(format.Document(kind="baseline", benchmarks=tuple(entries[index] for index in order)))

    assert encoded(order, keys) == encoded(range(4), "abc")


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: json.dumps(json.loads(text), indent=2, sort_keys=True),
        lambda text: text.replace('"id":', '"added_later":[1],"id":'),
    ],
    ids=["windows", "reformatted", "unknown field"],
)
def test_harmless_edits_read_the_same(path, resave):
    path.write_bytes(resave(path.read_text(encoding="utf-8")).encode())
    assert format.read(path).benchmarks == (FULL,)


@pytest.mark.parametrize(
    ("pattern", "replacement", "phrase"),
    [
        (r"(?s).*", "", "it is empty"),
        (r"(?s)samples_ns.*", "", "it is truncated"),
        (r"(?s).+", "[1, 2]", "not a pytest-gpuperf baseline"),
        (r"(?s).+", '{"version": "4.0", "benchmarks": []}', "not a pytest-gpuperf baseline"),
        (r"(?s).+", "version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (r'\{"id"', '<<<<<<< HEAD\n{"id"', "merge conflict at line 6. Keeping both sides"),
        (r'"version": \d+', '"version": 99', "a newer pytest-gpuperf"),
        (r'(?s)"version": \d+.*', '"version": 99, "benchmarks": {}}', "a newer pytest-gpuperf"),
        (r'"median_s":[^,]+', '"median_s":NaN', "line 6 holds a NaN"),
        (r'"median_s":[^,]+', '"median_s":null', "median_s"),
        (r'"median_s":', '"median_s":-', "negative"),
        (r'"samples_ns":\[.*?\]', '"samples_ns":[]', "samples_ns"),
        (r'(?s)"baseline"(.*)(\{"id"[^\n]*)', r'"results"\1\2,\n\2', "2 times"),
    ],
)
def test_damage_is_named_with_the_file(path, pattern, replacement, phrase):
    path.write_text(re.sub(pattern, replacement, path.read_text(encoding="utf-8"), count=1), encoding="utf-8")
    with pytest.raises(GpuperfError, match=rf"cannot read .*b\.json: .*{phrase}"):
        format.read(path)


def test_another_encoding_is_named(path):
    path.write_text(path.read_text(encoding="utf-8"), encoding="utf-16")
    with pytest.raises(GpuperfError, match="not UTF-8"):
        format.read(path)


def test_no_truncation_reads_as_a_baseline(path):
    whole = path.read_bytes().rstrip()
    for length in range(0, len(whole), 7):
        path.write_bytes(whole[:length])
        with pytest.raises(GpuperfError):
            format.read(path)
