import gzip
import json
import shutil

import pytest

from factories import A100, benchmark, environment, write
from pytest_gpuperf.gate.gate import Gate
from pytest_gpuperf.records.result import Absence
from pytest_gpuperf.store import format


def shard(path, name, missing=(), ns=100_000, **fields):
    gate = Gate([], frozenset())
    results = [gate.judge(benchmark(name, ns, processes=1, **fields))]
    skipped = Absence(test="", kind="skipped", reason="its test was skipped")
    results += [gate.missing(benchmark(other, processes=1), skipped) for other in missing]
    path.write_bytes(format.encode(format.results_document(results, partial=True)))


def test_real_shards_merge_into_a_file_for_show_compare_and_save(project, gpuperf, tmp_path):
    project.write("test_k.py", "\n".join(f"def test_{x}(gpu_bench): gpu_bench(lambda: 9000)" for x in "abc"))
    project.save(f"--gpuperf-storage={tmp_path / '.gpuperf'}")
    for name in "ab":
        project.gate("-k", f"test_{name}", f"--gpuperf-json={tmp_path / name}.json")

    assert "Wrote 2 benchmarks from 2 shards" in gpuperf("merge", "a.json", "b.json", "-o", "all.json").text
    assert "test_a 9 us" in gpuperf("show", "all.json").text
    assert "2 unchanged, 1 missing" in gpuperf("compare", "baseline", "all.json").text
    assert "Saved 2 benchmarks" in gpuperf("save", "all.json", "other").text
    gpuperf("merge", "a.json", "b.json", "-o", "all.json", "--partial")
    assert gpuperf("compare", "baseline", "all.json").text.endswith("Against baseline: 2 unchanged")


def test_a_benchmark_is_missing_only_if_no_shard_measured_it(gpuperf, tmp_path):
    shard(tmp_path / "1.json", "test_a", missing=["test_b", "test_c"])
    shard(tmp_path / "2.json", "test_b", missing=["test_a", "test_c"])
    assert gpuperf("merge", "1.json", "2.json", "-o", "out.json").status == 0
    assert gpuperf("merge", "2.json", "1.json", "-o", "again.json").status == 0
    verdicts = [(result.id[-1], result.verdict) for result in format.read(tmp_path / "out.json").verdicts]
    assert verdicts == [("a", "new"), ("b", "new"), ("c", "missing")]
    assert (tmp_path / "out.json").read_bytes() == (tmp_path / "again.json").read_bytes()


def test_another_target_may_repeat_a_benchmark_with_other_versions(gpuperf, tmp_path):
    shard(tmp_path / "1.json", "test_a")
    shard(tmp_path / "2.json", "test_a", target=A100, environment=environment(versions={"driver": "2"}))
    assert "Wrote 2 benchmarks" in gpuperf("merge", "1.json", "2.json", "-o", "out.json").text


@pytest.mark.parametrize(
    ("name", "differs", "phrase"),
    [
        ("test_b", {"commit": "def"}, "1.json is from commit abc, and 2.json from commit def"),
        ("test_b", {"commit": None}, "2.json from no known commit"),
        ("test_b", {"dirty": True}, "2.json from commit abc with uncommitted changes"),
        ("test_b", {"metadata": {"build": "debug"}}, "different metadata"),
        ("test_a", {"card": "other"}, "test_a was measured on cuda: NVIDIA H100 80GB HBM3 in both 1.json and 2.json"),
        ("test_a", {}, "1.json and 2.json are the same file, or copies of one"),
    ],
)
def test_shards_that_do_not_belong_together(gpuperf, tmp_path, name, differs, phrase):
    shard(tmp_path / "1.json", "test_a", environment=environment(commit="abc"))
    shard(tmp_path / "2.json", name, environment=environment(**{"commit": "abc"} | differs))
    done = gpuperf("merge", "1.json", "2.json", "-o", "out.json")
    assert phrase in done.text
    assert (done.status, (tmp_path / "out.json").exists()) == (2, False)


@pytest.mark.parametrize(
    ("other", "output", "phrase"),
    [
        ("./1.json", "out.json", "are the same file"),
        ("base.json", "out.json", "base.json is a baseline"),
        ("theirs.json", "out.json", "theirs.json holds results of pytest-benchmark"),
        ("absent.json", "out.json", "cannot read absent.json"),
        ("2.json", "2.json", "both an input and an output"),
        ("2.json", "base.json", "base.json is a baseline"),
        ("2.json", "base.gz", "base.gz is a baseline"),
        ("2.json", "theirs.json", "another tool's file"),
    ],
)
def test_wrong_files_are_refused_and_untouched(gpuperf, tmp_path, other, output, phrase):
    shard(tmp_path / "1.json", "test_a")
    shard(tmp_path / "2.json", "test_b")
    with gzip.open(tmp_path / "base.gz", "wb") as packed, write(tmp_path / "base.json", benchmark()).open("rb") as file:
        shutil.copyfileobj(file, packed)
    theirs = {"machine_info": {}, "benchmarks": [{"name": "a", "stats": {"median": 1, "iqr": 0, "rounds": 5}}]}
    (tmp_path / "theirs.json").write_text(json.dumps(theirs))
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}

    done = gpuperf("merge", "1.json", other, "-o", output)
    assert phrase in done.text
    assert (done.status, {path: path.read_bytes() for path in tmp_path.iterdir()}) == (2, before)


@pytest.mark.parametrize(("versions", "status"), [({"cupy": "14", "torch": "2.11"}, 0), ({"cupy": "13"}, 2)])
def test_only_a_version_that_both_shards_know_must_agree(gpuperf, tmp_path, versions, status):
    for name, known in (("a", {"cupy": "14"}), ("b", versions)):
        entry = benchmark(f"test_{name}", environment=environment(versions=known))
        write(tmp_path / f"{name}.json", entry, kind="results")
    done = gpuperf("merge", "a.json", "b.json", "-o", "out.json")
    assert (done.status, "cupy 14 -> 13" in done.text) == (status, bool(status))


def test_a_version_that_the_first_shard_lacks_must_agree_among_the_others(gpuperf, tmp_path):
    for name, known in (("a", {}), ("b", {"torch": "2.11"}), ("c", {"torch": "2.13"})):
        entry = benchmark(f"test_{name}", environment=environment(versions=known))
        write(tmp_path / f"{name}.json", entry, kind="results")
    done = gpuperf("merge", "a.json", "b.json", "c.json", "-o", "out.json")
    assert (done.status, "b.json and c.json have different versions" in done.text) == (2, True)
