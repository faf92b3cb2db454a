"""What formats 1 and 2 stored differently, beyond what the released files show."""

import json

import msgspec
import pytest

from factories import benchmark, run, write
from pytest_gpuperf.records.benchmark import Relative, Workload
from pytest_gpuperf.store import format
from pytest_gpuperf.store.storage import Storage


def old_file(path, *benchmarks, edit=lambda entries: None):
    tree = json.loads(write(path, *benchmarks).read_bytes())
    edit(tree["benchmarks"])
    path.write_text(json.dumps(tree | {"version": 2}))
    return path


def shaped(case, text, ns=100_000, **fields):
    return benchmark(f"test_a[{case}]", ns, workload=Workload(parameters={"shape": text} if text else {}), **fields)


@pytest.mark.parametrize(("ns", "status"), [(400_000, 0), (600_000, 1)])
def test_a_numbered_entry_is_found_by_its_value_after_its_case_has_moved(gpuperf, tmp_path, ns, status):
    old = old_file(tmp_path / "old.json", shaped("shape0", "(1, 8)"), shaped("shape1", "(4, 8)", 400_000))
    new = write(tmp_path / "new.json", shaped("(4, 8)", "(4, 8)", ns, numbered_case="[shape0]"), kind="results")
    done = gpuperf("compare", old, new)
    assert (done.status, "1 missing" in done.text, "renamed" in done.text) == (status, True, False)


def test_an_entry_without_values_is_found_by_its_number_until_it_is_saved(gpuperf, tmp_path):
    old_file(tmp_path / ".gpuperf/main.json", shaped("shape0", None))
    four, nine = (
        write(
            tmp_path / f"{n}.json",
            shaped(f"S({n})", None, n * 10**5, numbered_case="[shape0]", body="b"),
            kind="results",
        )
        for n in (4, 9)
    )
    assert gpuperf("compare", "main", four).status == 1
    gpuperf("save", four, "main")
    assert [each.id for each in Storage(tmp_path / ".gpuperf").entries("main")] == ["test_k.py::test_a[S(4)]"]
    assert "1 new, 1 missing" in gpuperf("compare", "main", nine).text


def test_entries_with_one_value_keep_their_numbers(tmp_path):
    twins = shaped("shape0", "(1,)"), shaped("shape1", "(1,)"), shaped("shape2", "(?, 1)")
    assert format.read(old_file(tmp_path / "old.json", *twins)).benchmarks == twins


def test_runs_that_were_kept_apart_join_their_benchmarks(tmp_path):
    def edit(entries):
        entries[0]["runs"][1]["origin"] = "in place"
        own, theirs = (msgspec.to_builtins([run(ns, origin="confirmation")]) for ns in (7000, 9000))
        entries[1]["relative"] |= {"runs": own, "reference_runs": theirs}

    relative = Relative(column={"shape": "any"}, reference="(1,)", reference_case="[shape0]")
    sides = (shaped(f"shape{n}", f"({n + 1},)", relative=relative, processes=2) for n in (0, 1))
    reference, rival = format.read(old_file(tmp_path / "old.json", *sides, edit=edit)).benchmarks
    assert [each.origin for each in reference.runs] == ["main", "main", "confirmation"]
    assert [round(each.runs[-1].summary.median_s * 1e6) for each in (reference, rival)] == [9, 7]
    assert rival.relative.reference_case == "[(1,)]"


def test_source_lines_and_functions_are_read_from_their_text(tmp_path):
    work = [{"name": name, "count": 1} for name in ("scale[BLOCK=64] #2", "scale #2", "scale")]
    code = {"scale": {"digest": "a", "lines": {"barrier": "my ops.py:7,12 standard.py:191"}}}
    footprint = {"dry_run": True, "work": work, "code": code}
    path = old_file(tmp_path / "old.json", benchmark(), edit=lambda entries: entries[0].update(footprint=footprint))
    found = format.read(path).benchmarks[0].footprint
    assert [each.function for each in found.work] == ["scale"] * 3
    assert found.code["scale"].source_lines == {"barrier": {"my ops.py": [7, 12], "standard.py": [191]}}
