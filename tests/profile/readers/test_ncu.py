import csv
import io

import numpy as np
import pytest

from profile_builder import load
from pytest_gpuperf import profile as explorer

HEADER = ["ID", "Process ID", "Kernel Name", "Stream", "Block Size", "Grid Size", "Device", "CC"]
DETAILS = [*HEADER, "Section Name", "Metric Name", "Metric Unit", "Metric Value", "Rule Name", "Rule Description"]
LAUNCH = ["0", "41", "k(float *, int)", "7", "(256, 1, 1)", "(1024, 2, 1)", "0", "8.6"]
METRICS = [
    ("Duration", "usecond", "1,234.56"),
    ("Memory Throughput", "%", "61.84"),
    ("Memory Throughput", "Gbyte/s", "196.5"),
    ("Registers Per Thread", "register/thread", "32"),
    ("Static Shared Memory Per Block", "Kbyte/block", "1.024"),
    ("Dynamic Shared Memory Per Block", "byte/block", "1,000"),
    ("Function Cache Configuration", "", "CachePreferNone"),
]


def table(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **{"quoting": csv.QUOTE_ALL, "lineterminator": "\n"} | dialect).writerows(rows)
    return text.getvalue()


def details(metrics=METRICS, marks=",.", **dialect):
    rows = [[*LAUNCH, "S", name, unit, value.translate(str.maketrans(",.", marks))] for name, unit, value in metrics]
    return table([DETAILS, *rows, [*LAUNCH, "S", "", "", "", "SOLBottleneck", "Memory, mostly"]], **dialect)


@pytest.mark.parametrize(
    "text",
    [
        details(),
        '[1] the program says "hello\n==PROF== Connected\n' + details() + "==PROF== Disconnected\ndone\n",
        details() + table([["GPU ID", "GPU Name", "a", "b"], ["0", "Quadro", "0", "0-15"]]),
        "\ufeff" + details(lineterminator="\r\n"),
        details(delimiter="\t", quoting=csv.QUOTE_MINIMAL),
        "sep=;\r\n" + details(marks=".,", delimiter=";", quoting=csv.QUOTE_MINIMAL, lineterminator="\r\n"),
        details(marks="\u202f,", delimiter=";"),
        details(marks=".,"),
    ],
    ids=["plain", "with output", "with a table", "Windows", "tabs", "German", "French", "German locale"],
)
def test_the_details_page_however_it_was_saved(file, texts, text):
    profile = load(file(text))
    kernels, counters = profile.kernels, profile.counters
    assert (texts(profile, "kernels"), kernels.duration_ns.tolist()) == (["k(float *, int)"], [1_234_560])
    assert (kernels.start_ns[0], kernels.stream[0], kernels.grid[0].tolist()) == (-1, 7, [1024, 2, 1])
    assert (kernels.registers[0], kernels.shared_bytes[0]) == (32, 2024)
    assert (counters.memory_pct[0], counters.dram_bytes_per_s[0]) == (61.84, 196.5e9)
    assert np.isnan(counters.compute_pct[0])
    assert (len(profile.metrics), texts(profile, "advice", "message")) == (6, ["Memory, mostly"])
    assert profile.devices[0].compute_capability == (8, 6)


@pytest.mark.parametrize(
    ("unit", "value", "ns"),
    [
        ("ns", "21,058", 21058),
        ("nsecond", "7", 7),
        ("us", "70.46", 70460),
        ("msecond", "1.5", 1500000),
        ("s", "2", 2e9),
    ],
)
def test_units_of_time(file, unit, value, ns):
    assert load(file(details([("gpu__time_duration.sum", unit, value)]))).kernels.duration_ns[0] == ns


RAW = {
    "gpu__time_duration.sum": ("ms", "2"),
    "dram__bytes_read.sum": ("Mbyte", "3"),
    "dram__bytes_write.sum": ("Kbyte", "1,000.0"),
    "sm__throughput.avg.pct_of_peak_sustained_elapsed": ("%", "no data"),
    "smsp__sass_thread_inst_executed_op_ffma_pred_on.sum": ("inst", "100 (60; 40)"),
    "smsp__sass_thread_inst_executed_op_fadd_pred_on.sum": ("inst", "5"),
    "device__attribute_display_name": ("", "A10G"),
    "device__attribute_memory_clock_rate": ("", "6251000"),
    "device__attribute_global_memory_bus_width": ("", "384"),
}


def raw():
    units, values = zip(*RAW.values(), strict=True)
    header = [*HEADER[:2], "thread Domain:Push/Pop_Range", *HEADER[2:], *RAW]
    return table([header, [""] * 9 + list(units), *([n, "41", "range", *LAUNCH[2:], *values] for n in "01")])


def test_the_raw_page(file):
    profile = load(file(raw()))
    counters = profile.counters
    assert profile.kernels.duration_ns.tolist() == [2_000_000] * 2
    assert (counters.bytes[0], counters.dram_bytes_per_s[0], counters.flops[0]) == (4e6, 2e9, 205)
    assert np.isnan(counters.compute_pct).all()
    assert (profile.devices[0].name, profile.devices[0].peak_bytes_per_s) == ("A10G", 600.096e9)


def test_nvtx_ranges_are_regions(file, shell):
    def cell(*names):
        return "41  " + "  ".join(f'"<default domain>:{name}:none:none:none:none:none:none"' for name in names) + " "

    ranges = [
        (cell("step", "aten::mm, op_id = 7"), ""),
        (cell("step") + ' "NCCL:a:b:none:none:ARGB:0xff00ff00:ASCII:a:b" ', ""),
        ("", ' "3:<default domain>:load:none:none:none:none:ASCII:load" '),
    ]
    header = ["ID", "thread Domain:Push/Pop_Range:PL_Type", "Id:Domain:Start/Stop_Range:PL_Type", "Kernel Name"]
    rows = [[str(n), *cells, "k", str(10**n), str(50 * 10**n * (n + 1))] for n, cells in enumerate(ranges)]
    units = ["", "", "", "", "ns", "byte"]
    view = explorer.load(file(table([[*header, "gpu__time_duration.sum", "dram__bytes.sum"], units, *rows])))
    found = [(row.name, row.calls, row.gpu_ns) for row in explorer.regions(view).regions]
    assert found == [("step", None, 11), ("aten::mm", None, 1), ("a:b", None, 10), ("load", None, 100)]
    assert explorer.stats(view.region("step")).kernel_time_ns == 11
    shell(view.region("a:b"))("save part")
    for part in view.region("a:b"), explorer.load(file(b"").parent / "profiles" / "part.gpuprofile"):
        assert explorer.bandwidth(part).kernels[0].achieved_bytes_per_s == 100e9


def test_a_launch_without_a_duration_does_not_take_zero_time(file):
    profile = load(file(details(METRICS[1:])))
    assert (len(profile.kernels), profile.counters.duration_ns.tolist()) == (0, [-1])
    assert "gpu__time_duration.sum" in profile.layers[0].notes[0]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (details([("Duration", "us", "1.234")], delimiter=";"), "'1.234' at line 2 may have a decimal mark"),
        (details([("Duration", "ms", "10.777.184"), METRICS[1]]), "mixes number formats"),
        (details([("Duration", "us", "06. Jun")]), "Duration at line 2 is '06. Jun'"),
        (details([("Duration", "ns", "2.11E+07")]), "may have rounded it"),
        (details([("Duration", "ns", "-5")]), "not a figure"),
        (details([("Duration", "", "5")]), "has the unit ''"),
        (details()[:-9], "truncated at line 9"),
        (raw().replace('"', "").replace(", ", " ").replace("1,000", "1000")[:-14], "truncated at line 4"),
        (raw().replace('"', ""), "more cells than the header"),
        (details()[:60], "truncated"),
        (table([line] for line in details().splitlines()), "single cell"),
        (table([["Process ID", "Kernel Name", "Invocations"], ["1", "k", "2"]]), "--print-summary"),
        ("==WARNING== No kernels were profiled.\n", "no kernels"),
        ("==ERROR== ERR_NVGPUCTRPERM \x1b[2J\n", "ERR_NVGPUCTRPERM \\x1b[2J"),
    ],
    ids=lambda value: value if len(value) < 30 and value.isprintable() else "",
)
def test_what_cannot_be_read_right_is_refused(file, refusal, text, cause):
    assert cause in refusal(file(text))
