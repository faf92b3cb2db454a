import json
import struct
import zlib
from dataclasses import replace

import numpy as np
import pytest

from profile_builder import Builder, load
from pytest_gpuperf.profile import saved
from pytest_gpuperf.profile.model import Device
from pytest_gpuperf.records.errors import GpuperfError


@pytest.fixture
def profile():
    build = Builder("nsys", "run.sqlite")
    build.devices[3] = Device(name="H100", compute_capability=(9, 0))
    build.notes.append("A note.")
    build.op("aten::mm", 0, 50, shapes="[[2]]")
    build.call("launch", 10, 5, correlation=2**40)
    build.kernel("gemm\né", 2**50, 300, correlation=2**40, device=3, grid=(70000, 2, 1), occupancy_pct=12.5)
    build.kernel("other", None, 0, device=3, warmup=True)
    build.add("metrics", counter=build.add("counters", name="other", device=3, flops=1e15), name="m", value=0.1)
    return build.finish(1_700_000_000 * 10**9)


def test_a_profile_comes_back_as_it_was(profile, tmp_path):
    saved.write(profile, tmp_path / "new" / "kept")
    again = load(tmp_path / "new" / "kept")
    for name in ("strings", "layers", "devices", "origin_ns"):
        assert getattr(again, name) == getattr(profile, name)
    for name, table in profile.tables().items():
        for column, values in table.columns():
            np.testing.assert_array_equal(getattr(getattr(again, name), column), values, strict=True)


def test_format_1_as_the_docs_describe_it_opens():
    """With a table and a column that this release does not know, and without most that it does."""
    columns = {"name": ("<i1", 1), "later": ("<i2", 2), "duration_ns": ("<i4", 2)}
    header = {
        "layers": [{"kind": "ncu", "path": "a.csv"}],
        "devices": {"0": {}},
        "origin_ns": 0,
        "strings": ["k"],
        "tables": {
            "later": {"rows": 1, "columns": {"x": {"type": "<f8", "values": 1}}},
            "kernels": {"rows": 2, "columns": {name: {"type": t, "values": n} for name, (t, n) in columns.items()}},
        },
    }
    body = b"gpuperf profile\n1\n" + json.dumps(header).encode() + b"\n" + struct.pack("<dbhhii", 0.5, 0, 1, 2, 70, 90)
    kernels = saved.decode(body + struct.pack("<I", zlib.crc32(body))).kernels
    assert (kernels.name.tolist(), kernels.duration_ns.tolist()) == ([0, 0], [70, 90])
    assert kernels.start_ns.tolist() == [-1, -1]


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda data: b"", "it is empty"),
        (lambda data: data[:-9], "truncated"),
        (lambda data: data.replace(b"H100", b"H200"), "checksum"),
        (lambda data: data.replace(b"\n1\n", b"\n2\n", 1), "Upgrade"),
    ],
)
def test_a_spoiled_file_is_refused(profile, tmp_path, spoil, cause):
    path = tmp_path / "kept"
    saved.write(profile, path)
    path.write_bytes(spoil(path.read_bytes()))
    with pytest.raises(GpuperfError, match=f"cannot read .*kept: .*{cause}"):
        load(path)


@pytest.mark.parametrize(("table", "column"), [("kernels", "name"), ("kernels", "device"), ("ops", "parent")])
def test_a_reference_to_nothing_is_refused(profile, tmp_path, table, column):
    rows = getattr(profile, table)
    spoiled = rows.having(**{column: np.full(len(rows), 0 if column == "parent" else 99)})
    saved.write(replace(profile, **{table: spoiled}), tmp_path / "kept")
    with pytest.raises(GpuperfError, match=f"{table}.{column} refers"):
        load(tmp_path / "kept")
