"""What a release wrote must open whole for ever. The files in format-* came from no real GPU; never remake them."""

import json
from pathlib import Path

import jsonschema
import pytest

from factories import benchmark
from pytest_gpuperf.store import format
from pytest_gpuperf.store.format import schema
from pytest_gpuperf.store.storage import Storage

FORMAT_1, FORMAT_2 = (Path(__file__).parent / f"format-{number}" for number in (1, 2))
PUBLISHED = json.loads((Path(__file__).parents[2] / "docs/baseline.schema.json").read_text(encoding="utf-8"))
FILES = sorted(path for folder in (FORMAT_1, FORMAT_2) for path in folder.rglob("*.json") if path.stem != "races")


def as_text(files):
    return " ".join(f"{file}:{','.join(map(str, numbers))}" for file, numbers in files.items())


def within(old, new):
    """What `new` has of the fields that `old` has. Later versions add fields, and keep source lines as data."""
    if isinstance(old, dict):
        lines = {kind: as_text(files) for kind, files in new.get("source_lines", {}).items()}
        new = {"lines": lines} | new
        return {key: within(old[key], new[key]) for key in old}
    return [within(*pair) for pair in zip(old, new, strict=True)] if isinstance(old, list) else new


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.name)
def test_nothing_in_a_released_file_is_lost(path):
    written = json.loads(path.read_bytes())
    assert within(written, json.loads(format.encode(format.read(path)))) == written
    jsonschema.validate(written, PUBLISHED)


@pytest.mark.parametrize("folder", [FORMAT_1, FORMAT_2], ids=lambda folder: folder.name)
def test_races_are_still_shown_and_a_lost_one_fails(gpuperf, folder):
    document = format.read(folder / "races.json")
    assert list(document.failed_tests) == ["test_claims.py::test_broken"]
    gpuperf("report", folder / "races.json", "--markdown=report.md")
    assert "as fast as eager; 1.5x is required" in Path("report.md").read_text()
    done = gpuperf("compare", folder / "baseline.json", folder / "races.json", "--allow=nothing-compared")
    assert done.status == 1
    assert "not fast enough" in done.text


def test_format_1_gives_the_verdicts_and_the_history_that_it_gave(gpuperf):
    done = gpuperf("compare", "baseline", FORMAT_1 / "results.json", "--storage", FORMAT_1)
    assert done.status == 1
    assert "regressed: 20 us -> 23.99 us (+20.0%) in test_kernels.py::test_scale[1024]" in done.text
    assert "1 regressed, 1 unchanged" in done.text
    backends = sorted(entry.target.backend for entry in Storage(FORMAT_1).history("baseline"))
    assert backends == ["compile", "cuda", "cuda", "cuda", "host"]


def test_format_2_gives_the_verdicts_that_it_gave(gpuperf):
    done = gpuperf("compare", "baseline", FORMAT_2 / "results.json", "--storage", FORMAT_2)
    assert done.status == 1
    assert "regressed: 200 us -> 240 us (+20.0%) in test_kernels.py::test_norm[fused]" in done.text
    assert "1 regressed, 2 unchanged Required speed-ups: 1 met" in done.text


def test_the_published_schema_is_the_current_one():
    def without_prose(node):
        if isinstance(node, dict):
            return {key: without_prose(value) for key, value in node.items() if key != "description"}
        return [without_prose(value) for value in node] if isinstance(node, list) else node

    current = json.loads(json.dumps(schema()))
    assert without_prose(current) == without_prose(PUBLISHED), "raise the format's version, then run `make schema`"


@pytest.mark.parametrize("spoil", [{"version": format.VERSION + 1}, {"kind": "other"}, {"benchmarks": [{"id": "a"}]}])
def test_the_schema_refuses_what_we_refuse(spoil):
    sound = json.loads(format.encode(format.Document(kind="baseline", benchmarks=(benchmark(),))))
    jsonschema.validate(sound, PUBLISHED)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(sound | spoil, PUBLISHED)
