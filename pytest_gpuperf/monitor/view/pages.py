"""The pages that take the place of the sections: help, the choice of a stress test, and its report."""

from rich.text import Text

from pytest_gpuperf.monitor.stress.records import LOADS, GpuStress, Plan, StressReport
from pytest_gpuperf.monitor.view.compute import model
from pytest_gpuperf.monitor.view.parts import (
    Column,
    Panel,
    Part,
    Tone,
    figure,
    paragraph,
    table,
    text,
)
from pytest_gpuperf.records import units
from pytest_gpuperf.records.units import UNKNOWN

_KEYS = {
    "Tab, arrows": "Move between sections; up and down scroll an expanded one",
    "Enter": "Expand the section, or collapse it",
    "p": "Pause the screen, or resume",
    "r": "Refresh now, even while paused",
    "s": "Choose a stress test; s or Esc stops one at once",
    "e": "Export this snapshot as JSON, into the current folder",
    "?": "This page",
    "q": "Quit",
}
_TERMS = {
    "pressure": "How full the fullest memory is: ok with 50% free,",
    "": "elevated from 30%, warning from 15%, critical below",
    "throttle": "Why a GPU has lowered its clock",
    "stolen": "CPU time that a hypervisor gave to other guests",
    "tx, rx": "PCIe traffic from and to the GPU, beside the link's peak",
    "bus": "The share of time that the GPU's memory is in use",
    "done": "How much of its time limit a measurement has used",
    "n/a": "The GPU or the system does not report this value",
}
_LOADS = {"cpu": "CPU", "compute": "GPU compute", "memory": "GPU memory", "pcie": "PCIe, both ways"}
_VERDICTS: dict[str, tuple[str, Tone]] = {
    "steady": ("Steady: this runner holds its speed under load.", "good"),
    "unsteady": ("Unsteady: this runner does not hold its speed under load.", "bad"),
    "inconclusive": ("Inconclusive.", "warn"),
}
_GPUS = (
    Column("gpu", 3, "label"),
    Column("name", kind="words"),
    Column("peak temp"),
    Column("peak power"),
    Column("throttled"),
    Column("settled in"),
    Column("at clock"),
)
_RATES = (Column("device", kind="label"), Column("load", kind="label"), Column("start"), Column("end"), Column("lost"))


def help_page() -> Panel:
    def listed(entries: dict[str, str]) -> list[Part]:
        return [text(), *(text(f"{name:13}", "accent") + text(meaning) for name, meaning in entries.items())]

    return Panel("Help", listed(_KEYS) + listed(_TERMS))


def stress_choice(plan: Plan, error: str | None, width: int) -> Panel:
    rows: list[Part] = [text()]
    for key, load in enumerate(LOADS, 1):
        mark = "x" if load in plan.loads else " "
        rows.append(text(f"{key:<5}", "accent") + text(f"[{mark}] {_LOADS[load]}", "strong" if mark == "x" else "dim"))
    gpus = "every GPU" if plan.gpus is None else f"GPU {', '.join(map(str, plan.gpus))}"
    rows += [
        text(),
        text("g    ", "accent") + text("on ") + text(gpus, "strong"),
        text("+ -  ", "accent") + text("for ") + text(f"{plan.duration_s:g} s", "strong"),
        text(),
    ]
    warning = (
        "The load slows everything else on this machine. It does not start on a GPU that one of your benchmarks is "
        "using, and stops at a GPU's slowdown temperature. It changes no GPU settings."
    )
    if error:
        rows += [*paragraph(f"{error[:1].upper()}{error[1:]}.", width, "bad"), text()]
    return Panel("Stress", rows + paragraph(warning, width, "dim"))


def stress_report(report: StressReport, width: int | None) -> Panel:
    headline, tone = _VERDICTS[report.verdict]
    rows = paragraph(headline, width, tone)
    for reason in report.reasons:
        rows += paragraph(reason, width)
    if report.gpus:
        rows += [text(), table(_GPUS, [_gpu_row(gpu) for gpu in report.gpus], width)]
    rates = [
        [
            text(flow.device, "accent"),
            text(flow.load),
            text(units.rate(flow.start_per_s, flow.unit)),
            text(units.rate(flow.end_per_s, flow.unit)),
            text(units.percent(None if flow.lost is None else round(flow.lost, 3) + 0.0)),
        ]
        for flow in report.throughput
    ]
    if rates:
        rows += [text(), table(_RATES, rates, width)]
    if report.notes:
        rows.append(text())
    for note in report.notes:
        rows += paragraph(note, width, "dim")
    return Panel("Stress", rows, text(f"{', '.join(report.plan.loads)} for {report.elapsed_s:.1f} s", "dim"))


def _gpu_row(gpu: GpuStress) -> list[Text]:
    slowdown = UNKNOWN if gpu.slowdown_temperature_c is None else f"{gpu.slowdown_temperature_c}C"
    limit = UNKNOWN if gpu.power_limit_w is None else f"{gpu.power_limit_w}W"
    return [
        text(str(gpu.gpu), "accent"),
        text(model(gpu.name)),
        figure(gpu.peak_temperature_c, f"{{}}/{slowdown}"),
        figure(gpu.peak_power_w, f"{{}}/{limit}"),
        figure(gpu.throttled_s, "{:.1f} s", "warn" if gpu.throttled_s else "plain"),
        text("never", "bad") if gpu.settled is False else figure(gpu.settle_s, "{:.1f} s"),
        figure(gpu.final_clock_mhz, "{}MHz"),
    ]
