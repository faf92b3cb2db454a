import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rich.cells import cell_len

from pytest_gpuperf.monitor import collector
from pytest_gpuperf.monitor.inventory import GpuReader, GpuReadings, link_bytes_per_s
from pytest_gpuperf.monitor.snapshot import (
    Cpu,
    DataFlow,
    Gpu,
    GpuMemory,
    Instance,
    Link,
    Memory,
    Process,
    Snapshot,
    Usage,
)
from pytest_gpuperf.monitor.view import frame
from pytest_gpuperf.monitor.view.frame import snapshot_text
from pytest_gpuperf.records.status import Kernel, Transfer


def plain(line):
    return "".join(piece.text for piece in line)


def free(percent):
    return Usage.of(total_bytes=1000, used_bytes=1000 - round(10 * percent), free_bytes=round(10 * percent))


def unknown_machine(gpus, name="x", kernels=1):
    parts = (Instance(index=0, name=name, processes=(Process(pid=1, user=name, command=name),)),)
    return Snapshot(
        taken_at="2026-01-01T00:00:00Z",
        host=name,
        driver=None,
        cpu=Cpu(name=name, history_pct=(0, None, 100)),
        gpus=tuple(Gpu(index=index, name=name, mig_instances=parts) for index in range(gpus)),
        no_gpus_reason=None if gpus else name,
        memory=Memory(gpus=tuple(GpuMemory(gpu=index) for index in range(gpus))),
        data_flow=DataFlow(
            links=tuple(Link(gpu=index) for index in range(gpus)),
            transfers=(Transfer(label=name, direction="to_host", pid=1, started_at_s=0),),
        ),
        kernels=(Kernel(name=name, device=name, pid=1, started_at_s=0),) * kernels,
        pressure=None,
        errors=(name,),
    )


@pytest.mark.parametrize(
    ("percent", "level"),
    [(50, "ok"), (49.9, "elevated"), (30, "elevated"), (29.9, "warning"), (15, "warning"), (14.9, "critical")],
)
def test_pressure_follows_the_scarcest_memory(percent, level):
    gpus = [GpuMemory(gpu=0), GpuMemory(gpu=0, mig_instance=2, usage=free(percent)), GpuMemory(gpu=1, usage=free(99))]
    assert collector.pressure(free(80), gpus) == (level, "GPU 0.2")
    assert collector.pressure(free(percent), gpus[2:]) == (level, "RAM")


def test_pressure_is_unknown_with_no_figures():
    assert collector.pressure(None, [GpuMemory(gpu=0)]) == (None, None)


@pytest.mark.parametrize(
    ("generation", "width", "gb_per_s"), [(1, 16, 4), (3, 16, 15.754), (4, 4, 7.877), (5, 16, 63.015)]
)
def test_a_link_s_rate(generation, width, gb_per_s):
    assert link_bytes_per_s(generation, width) == pytest.approx(gb_per_s * 1e9, rel=1e-4)


@pytest.mark.parametrize(("generation", "width"), [(None, 16), (5, None), (5, 0), (99, 16)])
def test_an_unknown_link_has_no_rate(generation, width):
    assert link_bytes_per_s(generation, width) is None


def test_history_is_bounded(monkeypatch):
    monkeypatch.setattr(collector, "HISTORY_READINGS", 2)
    monkeypatch.setattr(GpuReader, "read", lambda self, timeout_s: GpuReadings((), None, "none", False))
    taker = collector.Collector()
    assert [len(taker.snapshot(0).memory.ram_history_pct) for _ in range(3)] == [1, 2, 2]


def test_unknown_is_never_shown_as_zero():
    text = snapshot_text(unknown_machine(1, kernels=0))
    assert "n/a" in text
    assert not any(zero in text for zero in ("0%", "0C", "0W", "0MHz", "0.0/", "B/s", "None"))


def test_plain_text_holds_no_command_for_a_runner():
    lines = snapshot_text(unknown_machine(1, "::error::##[group]")).splitlines()
    assert any("group]" in line for line in lines)
    assert not [line for line in lines if "##[" in line or line.strip().startswith("::")]


def test_many_kernels_do_not_push_gpus_off_a_small_screen():
    lines = [plain(line) for line in frame.overview(unknown_machine(8, kernels=8), 0, 80, 22)]
    assert lines[9].startswith("│ 7 ")
    assert "and 7 more lines" in lines[-1]


@settings(max_examples=25, deadline=None, database=None)
@given(
    gpus=st.integers(0, 17),
    name=st.text(st.sampled_from("a [/]\x1b\n\u202e漢é"), max_size=90),
    size=st.tuples(st.integers(20, 260), st.integers(6, 90)),
    focus=st.integers(0, 3),
)
def test_every_screen_is_filled_exactly_with_printable_text(gpus, name, size, focus):
    snapshot, (width, height) = unknown_machine(gpus, name), size
    page, _ = frame.page(frame.expanded(snapshot, focus, width, height - 2), 3, width, height - 2)
    ending = [frame.closing([("q", "quit")] * 9, width), frame.status(snapshot, True, (1, 2), None, None, width)]
    for body in (frame.overview(snapshot, focus, width, height - 2), page):
        lines = [plain(line) for line in body + ending]
        assert [cell_len(line) for line in lines] == [width] * height
        assert "".join(lines).isprintable()
    assert snapshot_text(snapshot).replace("\n", "").isprintable()
