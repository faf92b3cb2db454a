"""Over eight GPUs, of which number 2 is partitioned."""

import json
import threading

from screen import NEVER_S, monitor, piloted

from pytest_gpuperf.monitor import inventory, transfer
from standin import gpu

TITLES = ["Compute", "Memory", "Data flow", "Kernels"]


@piloted
async def test_eight_gpus_fit_80_by_24_and_a_larger_screen_shows_more():
    gpu.configure(devices=[{"utilization": 97, "power_w": 690, "throttle": 0x4, "pcie_rx_kb_per_s": 44_000_000}])
    async with monitor() as screen:
        assert [strip.cell_length for strip in screen.strips] == [80] * 24
        assert all(f"Stand-in GPU {letter}" in screen.text for letter in "ABCDEFGH")
        assert all(title in screen.text for title in TITLES)
        assert "40C 690/700W 1980MHz 0 power cap" in screen.text
        assert "0 tx 0.0 rx 45.1 of 63 GB/s bus 48%" in screen.text
        assert screen.text.count("GiB") >= 9
        assert screen.text.count("GB/s") == 8
        assert "more lines" not in screen.text
        assert "MIG 3g.20gb" not in screen.text

        await screen.pilot.resize_terminal(160, 60)
        await screen.shows("2.0 MIG 3g.20gb")
        assert [strip.cell_length for strip in screen.strips] == [160] * 60
        await screen.pilot.resize_terminal(10, 3)
        await screen.shows("Too small")


@piloted
async def test_keys_move_expand_scroll_and_quit():
    async with monitor(interval_s=NEVER_S) as screen:
        visited = []
        for key in ("tab", "down", "right", "tab", "shift+tab", "up", "left", "up"):
            await screen.press(key)
            visited += screen.focused
        assert visited == [TITLES[at] for at in (1, 2, 3, 0, 3, 2, 1, 0)]
        await screen.press("enter")
        assert "Memory" not in screen.text
        assert "2.6 MIG 1g.10gb" in screen.text
        await screen.press("end")
        assert screen.lines[-3].startswith("│ cores")
        await screen.press("tab")
        assert "GPU 2.6 0%" in screen.text
        await screen.press("enter", "?")
        assert "Export this snapshot" in screen.text
        await screen.press("escape")
        assert screen.focused == ["Memory"]
        await screen.press("q")
        assert screen.app.return_code == 0


@piloted
async def test_pause_holds_the_snapshot_until_a_refresh():
    async with monitor() as screen:
        await screen.press("p")
        await screen.refreshed()
        held = screen.app.snapshot
        await screen.pilot.pause(0.4)
        assert screen.app.snapshot is held
        assert "PAUSED" in screen.lines[-1]
        await screen.press("p")
        await screen.until(lambda: len(screen.app.snapshot.cpu.history_pct) > len(held.cpu.history_pct) + 2)
        assert "PAUSED" not in screen.lines[-1]


@piloted
async def test_export_writes_the_snapshot_on_the_screen_and_overwrites_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    async with monitor(interval_s=NEVER_S) as screen:
        await screen.press("e", "e")
        first, second = (json.loads(path.read_text()) for path in tmp_path.iterdir())
        assert first == second
        assert first["taken_at"] == screen.app.snapshot.taken_at
        assert len(first["gpus"]) == 8
        for path in tmp_path.iterdir():
            path.unlink()
        tmp_path.rmdir()
        await screen.press("e")
        assert "Cannot export" in screen.lines[-1]


@piloted
async def test_a_lost_gpu_shows_in_the_status_line_until_it_is_back():
    async with monitor() as screen:
        gpu.configure(devices=[{}, {"lost": 1}])
        await screen.until(lambda: "GPU 1 has fallen off the bus" in screen.lines[-1])
        assert "1 Stand-in GPU B n/a" in screen.text
        gpu.configure(devices=[{"temperature_c": 66}])
        await screen.shows("66C")
        gpu.configure(devices=[{}, {"lost": 0}])
        await screen.until(lambda: "ERROR" not in screen.lines[-1])
        assert screen.app.snapshot.gpus[1].temperature_c == 40


@piloted
async def test_a_gpu_that_never_answers_holds_up_neither_keys_nor_other_gpus(monkeypatch):
    monkeypatch.setattr(inventory, "STALE_S", 1.1)
    async with monitor() as screen:
        gpu.configure(devices=[{"nvml_delay_ns": NEVER_S * 1e9}])
        await screen.until(lambda: "GPU 0 has not answered" in screen.lines[-1])
        await screen.press("tab")
        assert screen.focused == ["Memory"]
        gpu.configure(devices=[{}, {"temperature_c": 66}])
        await screen.shows("66C")
        await screen.press("q")
    assert threading.get_native_id() not in gpu.nvml_threads()


@piloted
async def test_names_stay_text_and_no_color_is_followed(monkeypatch):
    monkeypatch.setenv("NO_COLOR", "1")
    async with monitor(size=(160, 70)) as screen:
        with transfer("[red]x[/] \x1b[2J 漢字", "to_host", 400) as moved:
            moved(100)
            await screen.shows(r"[red]x[/] \x1b[2J 漢字 to host 25%")
        assert [strip.cell_length for strip in screen.strips] == [160] * 70
        assert not any(piece.style.color for strip in screen.strips for piece in strip)
        assert screen.focused[0] == "Compute"


def test_what_a_gpu_omits_is_unknown():
    gpu.configure(nvml_missing=["nvmlDeviceGetPowerUsage", "nvmlDeviceGetPcieThroughput", "nvmlDeviceGetMemoryInfo"])
    whole, _, partitioned = inventory.GpuReader().read(NEVER_S).readings[:3]
    assert (whole.gpu.error, whole.gpu.power_w, whole.memory[0].usage) == (None, None, None)
    assert (whole.link.receive_bytes_per_s, whole.link.generation) == (None, 5)
    assert (partitioned.gpu.utilization_pct, partitioned.link.memory_bus_pct) == (None, None)


def test_the_slowdown_temperature_comes_from_margins_where_it_is_not_stated():
    def slowdown_c(*missing):
        gpu.configure(nvml_missing=missing)
        return inventory.GpuReader(throughput=False).read(NEVER_S).readings[0].gpu.slowdown_temperature_c

    stated = "nvmlDeviceGetTemperatureThreshold"
    assert slowdown_c() == slowdown_c(stated) == 89
    assert slowdown_c(stated, "nvmlDeviceGetFieldValues") == 87
    assert slowdown_c(stated, "nvmlDeviceGetMarginTemperature") is None
