"""The Compute section: the CPU, each GPU, and the processes on it."""

from collections.abc import Sequence
from itertools import zip_longest

from rich.console import RenderableType
from rich.constrain import Constrain
from rich.text import Text

from pytest_gpuperf.device.nvml import HARMLESS_THROTTLING
from pytest_gpuperf.monitor.snapshot import Cpu, Gpu, History, Instance, Process, Snapshot
from pytest_gpuperf.monitor.view.parts import (
    Column,
    Detail,
    Panel,
    Part,
    Sparkline,
    Tone,
    bar,
    beside,
    chart,
    figure,
    load_tone,
    paragraph,
    table,
    text,
)
from pytest_gpuperf.records import units
from pytest_gpuperf.records.units import UNKNOWN

WARM_C, HOT_C = 15, 5  # short of the slowdown temperature
STOLEN_PCT = 3  # enough to move a host benchmark by the usual threshold

_COLUMNS = (
    Column("", 3, "label"),
    Column("name", kind="words"),
    Column("util", 4),
    Column("", 8, "drawing", from_width=130),
    Column("history", 7, "drawing"),
    Column("temp", 4),
    Column("power", 8),
    Column("clock", 7),
    Column("procs"),
    Column("throttle", kind="words"),
)
_PROCESSES = (Column("gpu", 3, "label"), Column("pid", 7), Column("user", kind="words"), Column("memory", 9))
_LIMITS = (Column("gpu", 3, "label"), Column("slows at"), Column("max clock"), Column("memory clock"))


def panel(snapshot: Snapshot, detail: Detail, width: int | None) -> Panel:
    cells = [_cpu_row(snapshot.cpu)]
    for gpu in snapshot.gpus:
        cells.append(_gpu_row(gpu))
        if detail > Detail.COMPACT:
            cells += [_instance_row(gpu, part) for part in gpu.mig_instances]
    rows: list[Part] = [table(_COLUMNS, cells, width)]
    if snapshot.no_gpus_reason:
        rows += paragraph(f"No GPUs: {snapshot.no_gpus_reason}.", width, "warn")
    if detail == Detail.COMPACT:
        return Panel("Compute", rows, shares_title=True)
    if detail >= Detail.ROOMY:
        rows += _processes(snapshot.gpus, width)
    if detail == Detail.EXPANDED:
        rows += _limits(snapshot.gpus, width) + _cores(snapshot.cpu, width)
    return Panel("Compute", rows, _host_note(snapshot.cpu))


def charts(snapshot: Snapshot, height: int) -> list[Part]:
    series = {"CPU": snapshot.cpu.history_pct}
    if gpus := snapshot.gpus:
        name = f"GPU {gpus[0].index}" if len(gpus) == 1 else f"mean of {len(gpus)} GPUs"
        mean = _mean([gpu.history_pct for gpu in gpus])
        if any(percent is not None for percent in mean):
            series[name] = mean
    return [text(), beside(*(chart(name, past, height - 1) for name, past in series.items()))]


def model(name: str | None) -> str:
    return UNKNOWN if name is None else name.removeprefix("NVIDIA ").removeprefix("GeForce ")


def _mean(histories: Sequence[History]) -> History:
    moments = ([value for value in moment if value is not None] for moment in zip_longest(*map(reversed, histories)))
    return tuple(sum(known) // len(known) if known else None for known in moments)[::-1]


def _utilization(percent: int | None, history: History) -> list[RenderableType]:
    tone = load_tone(percent)
    share = None if percent is None else percent / 100
    return [figure(percent, "{}%", tone), bar(share, tone), Sparkline(history)]


def _cpu_row(cpu: Cpu) -> list[RenderableType]:
    return [
        text("CPU", "accent"),
        text(cpu.name),
        *_utilization(cpu.utilization_pct, cpu.history_pct),
        figure(cpu.temperature_c, "{}C"),
        text(UNKNOWN),
        figure(cpu.clock_mhz, "{}MHz"),
        text(),
        text(f"{cpu.steal_pct}% stolen", "warn" if cpu.steal_pct >= STOLEN_PCT else "dim") if cpu.steal_pct else text(),
    ]


def _gpu_row(gpu: Gpu) -> list[RenderableType]:
    lists = [part.processes for part in gpu.mig_instances if part.processes is not None]
    count = len(gpu.processes) if gpu.processes is not None else sum(map(len, lists)) if lists else None
    limit = UNKNOWN if gpu.power_limit_w is None else f"{gpu.power_limit_w}W"
    capped = gpu.power_w and gpu.power_limit_w and gpu.power_w >= 0.95 * gpu.power_limit_w
    return [
        text(str(gpu.index), "bad" if gpu.error else "accent"),
        text(model(gpu.name), "bad" if gpu.error else "plain"),
        *_utilization(gpu.utilization_pct, gpu.history_pct)[:2],
        text(f"{len(gpu.mig_instances)} x MIG", "dim")
        if gpu.mig_instances and gpu.utilization_pct is None
        else Sparkline(gpu.history_pct),
        figure(gpu.temperature_c, "{}C", _heat_tone(gpu)),
        figure(gpu.power_w, f"{{}}/{limit}", "warn" if capped else "plain"),
        figure(gpu.sm_clock_mhz, "{}MHz"),
        figure(count, "{}", "plain" if count else "dim"),
        _throttle(gpu),
    ]


def _instance_row(gpu: Gpu, part: Instance) -> list[RenderableType]:
    name = part.name[max(0, part.name.find("MIG")) :] if part.name else "MIG"
    count = None if part.processes is None else len(part.processes)
    return [
        text(f"{gpu.index}.{part.index}", "dim"),
        text(name),
        text(UNKNOWN),
        *(text() for _ in range(5)),
        figure(count, "{}", "plain" if count else "dim"),
        text(),
    ]


def _heat_tone(gpu: Gpu) -> Tone:
    if gpu.temperature_c is None or gpu.slowdown_temperature_c is None:
        return "plain"
    left_c = gpu.slowdown_temperature_c - gpu.temperature_c
    return "bad" if left_c <= HOT_C else "warn" if left_c <= WARM_C else "plain"


def _throttle(gpu: Gpu) -> Text:
    """The gravest reason comes first, since the rest may be cut."""
    if gpu.error:
        return text(gpu.error.removeprefix("has "), "bad")
    if not gpu.throttle_reasons:
        return text(UNKNOWN if gpu.throttle_reasons is None else "none", "dim")
    reasons = sorted(
        gpu.throttle_reasons, key=lambda reason: (reason in HARMLESS_THROTTLING, reason == "power cap", reason)
    )
    return text(
        ", ".join(reasons),
        "dim" if reasons[0] in HARMLESS_THROTTLING else "warn" if reasons[0] == "power cap" else "bad",
    )


def _host_note(cpu: Cpu) -> Text:
    cores = units.counted(len(cpu.cores_pct), "core") if cpu.cores_pct else f"cores {UNKNOWN}"
    return text(f"{cores}, load ", "dim") + figure(cpu.load_average, "{:.1f}", "dim")


def _processes(gpus: Sequence[Gpu], width: int | None) -> list[Part]:
    """A privileged user sees an instance's processes on its GPU too; they are listed once."""
    found: list[tuple[str, Process]] = []
    for gpu in gpus:
        inside = [(f"{gpu.index}.{part.index}", it) for part in gpu.mig_instances for it in part.processes or ()]
        found += inside or [(str(gpu.index), process) for process in gpu.processes or ()]
    rows = [
        [
            text(label, "accent"),
            text(str(process.pid)),
            text(process.user or UNKNOWN),
            text(units.size(process.memory_bytes)),
            text(process.command or UNKNOWN),
        ]
        for label, process in found
    ]
    return [text(), table((*_PROCESSES, Column("command", kind="words")), rows, width)] if rows else []


def _limits(gpus: Sequence[Gpu], width: int | None) -> list[Part]:
    rows = [
        [
            text(str(gpu.index), "accent"),
            figure(gpu.slowdown_temperature_c, "{}C"),
            figure(gpu.max_sm_clock_mhz, "{}MHz"),
            figure(gpu.memory_clock_mhz, "{}MHz"),
            text(gpu.uuid or UNKNOWN),
        ]
        for gpu in gpus
    ]
    lines: list[Part] = [text(), table((*_LIMITS, Column("uuid", kind="label")), rows, width)] if rows else []
    for gpu in gpus:
        if width and gpu.throttle_reasons:
            lines += paragraph(f"GPU {gpu.index} is held back by {', '.join(gpu.throttle_reasons)}.", width, "warn")
    return lines


def _cores(cpu: Cpu, width: int | None) -> list[Part]:
    if width is None:
        return []
    room = max(1, width - 7)
    parts = [cpu.cores_pct[start : start + room] for start in range(0, len(cpu.cores_pct), room)]
    columns = (Column("", kind="label"), Column("", kind="drawing"))
    rows: list[list[RenderableType]] = [[text("cores", "dim"), Constrain(Sparkline(part), len(part))] for part in parts]
    return [text(), table(columns, rows, width, header=False)]
