"""Every option and setting, declared once.

pytest's flags, the ini keys, the marker's check, the command's options and the reference page all come from here. This
is loaded at every start of pytest, so a parser that needs more of the package imports it when it is called.
"""

import difflib
import math
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, fields, replace
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any

from pytest_gpuperf.records.errors import GpuperfError
from pytest_gpuperf.records.units import parse_duration, parse_percent, parse_size

if TYPE_CHECKING:
    from pytest_gpuperf.records.benchmark import Policy

_LIMITS = ("max_registers", "min_occupancy", "max_memory", "max_allocations", "max_kernels")


@dataclass(frozen=True)
class Option:
    name: str
    metavar: str | None
    """What stands for its value in --help. A switch has none, and nor has a setting that only a test can give."""
    parse: Callable[[Any], Any]
    help: str
    """In Markdown, with links that start from the reference page."""
    default: object = None
    """As a user would write it."""
    needs_measuring: bool = False
    """Whether it has no effect in a plain run, which then warns of it."""

    @property
    def flag(self) -> str:
        return f"--gpuperf-{self.name.replace('_', '-')}"

    @property
    def key(self) -> str:
        """Its name in the ini file, and among pytest's parsed options."""
        return f"gpuperf_{self.name}"

    @property
    def argparse_help(self) -> str:
        words = re.sub(r"\[(.*?)\]\(.*?\)", r"\1", self.help).replace("`", "")
        if self.default is not None:
            words += f" (default: {self.default})"
        return (words[0].lower() + words[1:]).replace("%", "%%")

    def read(self, given: object, where: str) -> Any:
        """Parse a value, or the default if none is given. An error names `where` the value was written."""
        value = self.default if given is None else given
        return None if value is None else parsed(self.parse, value, where)


def parsed(parser: Callable[[Any], Any], value: object, where: str) -> Any:
    try:
        return parser(value)
    except GpuperfError as error:
        raise GpuperfError(f"{where}: {error}") from None


def text(value: object) -> str:
    if not isinstance(value, str) or not value.strip() or not value.isprintable():
        raise GpuperfError(f"expected a line of text, got {value!r}")
    return value


def whole(least: int) -> Callable[[object], int]:
    def parse(value: object) -> int:
        number = int(value) if isinstance(value, str) and value.strip().isdecimal() else value
        if isinstance(number, bool) or not isinstance(number, Integral) or int(number) < least:
            raise GpuperfError(f"expected a whole number of {least} or more, got {value!r}")
        return int(number)

    return parse


def _switch(value: object) -> bool:
    if not isinstance(value, bool):
        raise GpuperfError(f"expected True or False, got {value!r}")
    return value


def _amount(value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 <= float(value) < math.inf:
        raise GpuperfError(f"expected a finite number of zero or more, got {value!r}")
    return float(value)


def _factor(value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not 1e-6 <= float(value) <= 1e6:
        raise GpuperfError(f"expected a factor above zero, such as 1.5, got {value!r}")
    return float(value)


def _reference(value: object) -> object:
    if isinstance(value, str):
        return text(value)
    if not isinstance(value, Mapping) or not value or not all(isinstance(name, str) for name in value):
        raise GpuperfError(
            f'expected a measurement\'s name, or a parameter as in {{"provider": "eager"}}, got {value!r}'
        )
    return value


def _function(value: object) -> object:
    if not callable(value):
        raise GpuperfError(f"expected a function, got a {type(value).__name__}")
    return value


def _occupancy(value: object) -> float:
    if (share := parse_percent(value)) > 1:
        raise GpuperfError(f"{value!r} is more than a multiprocessor holds")
    return share


def _one_of(*choices: str) -> Callable[[object], object]:
    def parse(value: object) -> object:
        if value not in choices:
            raise GpuperfError(f"expected one of {', '.join(choices)}, got {value!r}")
        return value

    return parse


def _words(value: object) -> tuple[str, ...]:
    """Split text at commas, spaces and the ends of lines. In TOML, it may be a list already."""
    parts = value if isinstance(value, list) else [value]
    return tuple(word for part in parts for word in str(part).replace(",", " ").split())


def _architectures(value: object) -> tuple[str, ...]:
    if not (names := _words(value)):
        raise GpuperfError(f"expected architectures such as sm_80,sm_90, got {value!r}")
    return names


def _some_of(choices: Collection[str], value: object) -> frozenset[str]:
    chosen = frozenset(_words(value))
    if unknown := sorted(chosen.difference(choices)):
        raise GpuperfError(f"expected one or more of {', '.join(choices)}, got {unknown[0]!r}")
    return chosen


def _adapters(value: object) -> frozenset[str]:
    return _some_of(("benchmark", "do_bench"), value)


def _collective(value: object) -> object:
    from pytest_gpuperf.records.ranks import BUS_FACTORS

    return _one_of(*BUS_FACTORS)(value)


def _baseline(value: object) -> str:
    from pytest_gpuperf.store.storage import check_name

    return check_name(str(value))


def _baseline_at_revision(value: object) -> str:
    _baseline(str(value).partition("@")[0])
    return str(value)


def _verdicts(value: object) -> frozenset[object]:
    from pytest_gpuperf.records.statistics import Verdict

    chosen = _some_of([*Verdict, "none"], value)
    if chosen == {"none"}:
        return frozenset()
    if not chosen or "none" in chosen:  # an empty variable must not switch the gate off
        raise GpuperfError(f"expected either the verdicts that fail, or none, got {value!r}")
    return frozenset(map(Verdict, chosen))


def _allowances(value: object) -> frozenset[str]:
    from pytest_gpuperf.gate.fails import ALLOWANCES

    return _some_of(ALLOWANCES, value)


def _tokens(value: object) -> tuple[str, ...]:
    from pytest_gpuperf.gate.acceptance import tokens

    return tokens(value)


def _yes_or_no(value: object) -> bool:
    return str(value).lower() in ("true", "yes", "on", "1")


# fmt: off
# What a session does. Each of these that takes a name makes it measure.
MODES = (
    Option("compare", "NAME", _baseline_at_revision,
           "Measure, and compare with the baseline `NAME` or `NAME@REVISION`, which must exist. `NAME@main...` is as "
           "of the merge base"),
    Option("save", "NAME", _baseline,
           "Measure, and store the results as the baseline `NAME`. A slowdown is shown, but fails only if you also "
           "give `--gpuperf` or `--gpuperf-compare`"),
    Option("append", "NAME", _baseline,
           "Measure, and add the results only to the [history](../how-to/track-history.md) of `NAME`"),
    Option("prune", None, _yes_or_no,
           "While saving, remove the entries of benchmarks that no longer exist", needs_measuring=True),
)

# How a session measures and compares.
SESSION = (
    Option("adopt", "TOOLS", _adapters,
           "[Measure existing benchmarks](../how-to/move-from-other-tools.md) as they are: `benchmark` for "
           "pytest-benchmark's fixture, `do_bench` for Triton's function and its `perf_report` scripts, or both"),
    Option("runs", "N", whole(1),
           "The number of processes to measure in. Without it, a save takes 5 and a gate starts with 1",
           needs_measuring=True),
    Option("fail_on", "VERDICTS", _verdicts,
           "The verdicts that fail a test, or `none`", "regressed,incomparable", needs_measuring=True),
    Option("allow", "CASES", _allowances,
           "The [cases](verdicts.md#what-fails-because-it-shows-nothing) in which a run may pass although it has "
           "shown nothing: `no-baseline`, `inconclusive`, `skipped`, `nothing-compared`, `no-reference` and `no-code`"),
    Option("tag", "TAG", text,
           "A label for the results, such as a pool of runners or a library's version. Only entries with the same tag "
           "are compared"),
    Option("device", "N", whole(0), "The CUDA device to use, counted from 0 among the visible ones"),
    Option("arch", "ARCHS", _architectures,
           "The architectures to compile for, such as `sm_80,sm_90`. Without it, the GPU's, or else `sm_90`"),
    Option("storage", "DIR", text,
           "The folder or [fsspec URL](../how-to/gate-in-ci.md#where-to-keep-the-baselines) that holds the baselines, "
           "in place of `.gpuperf` at the project's root"),
    Option("child_timeout", "DURATION", parse_duration,
           "How long a [child](../explanation/rule.md#the-measuring-processes) may spend in one test", "10min"),
    Option("rank_timeout", "DURATION", parse_duration,
           "[Under torchrun](../how-to/benchmark-across-ranks.md), how long the ranks may go without meeting. Without "
           "it, 2 minutes"),
    Option("annotations", "WHEN", _one_of("auto", "always", "never"),
           "When to mark failures for GitHub: `always`, `never`, or `auto` for only in GitHub Actions", "auto"),
)

# What a session writes. Each of these makes it measure.
OUTPUTS = (
    Option("json", "PATH", text, "Write a [result file](baseline-format.md#result-files) with every launch"),
    Option("markdown", "PATH", text, "Write Markdown for a pull request. `$GITHUB_STEP_SUMMARY` is appended to"),
    Option("html", "PATH", text, "Write a self-contained page with plots"),
    Option("csv", "PATH", text, "Write a row for each benchmark"),
    Option("action_json", "PATH", text, "Write JSON for github-action-benchmark"),
    Option("trace", "PATH", text,
           "Write a [Chrome trace](../how-to/explore-a-profile.md#as-a-trace) of a few launches of each benchmark"),
)
# fmt: on


def _setting(
    parse: Callable[[Any], Any], help: str, default: object = None, metavar: str | None = None, judges: bool = False
) -> Any:
    """Declare a field of `Settings`. With a `metavar`, it is also an option for the whole session."""
    option = Option("", metavar, parse, help, default, needs_measuring=judges)
    return field(default=option.read(None, "the default"), metadata={"option": option})


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The settings of one measurement: the ini file's, then the command line's, the marker's and the call's."""

    name: str | None = _setting(text, "The name of one measurement, in a test that makes several")
    id: str | None = _setting(
        text, "Replaces the test's path and name in the benchmark's id, so that the test can move"
    )
    group: str | None = _setting(text, "A heading under which the summary lists the benchmark")
    version: int = _setting(
        whole(1), "Raise it when the benchmark should no longer be compared with its old entries", 1
    )
    setup: Callable[[], Any] | None = _setting(
        _function,
        "A function that [runs before each launch](../how-to/write-benchmarks.md#kernels-that-work-in-place), untimed",
    )
    bytes: float | None = _setting(_amount, "The bytes that one launch moves, which reports show per second")
    flops: float | None = _setting(_amount, "The floating-point operations of one launch, likewise")
    items: float | None = _setting(_amount, "The items that one launch handles, likewise")
    collective: str | None = _setting(
        _collective,
        "The [collective](../how-to/benchmark-across-ranks.md) that the call makes, for its bus bandwidth: "
        "`all_reduce`, `all_gather`, `reduce_scatter`, `all_to_all`, `broadcast` or `reduce`",
    )
    backend: str = _setting(
        text,
        "[`cuda`, `host`, `compile` or `auto`](../how-to/write-benchmarks.md#run-one-test-without-a-gpu)",
        "cuda",
        "NAME",
    )
    timer: str | None = _setting(
        text,
        "[`events`, `graph`, `cupti`, `cupti-sum` or `wall`](../how-to/write-benchmarks.md#choose-a-timer). "
        "Without it, a GPU is timed with `events`",
        metavar="NAME",
    )
    cache: str = _setting(
        _one_of("cold", "warm"), "`cold` flushes the L2 cache before each launch, and `warm` does not", "cold", "MODE"
    )
    load: str = _setting(
        _one_of("rested", "sustained"),
        "`rested` measures in short bursts, and `sustained` "
        "[keeps the GPU busy](../explanation/method.md#rested-and-sustained)",
        "rested",
        "MODE",
    )
    sync: bool = _setting(_switch, "Says that the call waits for the GPU, so that it is timed without the hold", False)
    max_time: float = _setting(
        parse_duration, "The longest time to spend sampling one benchmark in one process", "1s", "DURATION"
    )
    inspect: bool = _setting(_switch, "Whether to record the call's [resource usage](resources.md)", True)
    threshold: float = _setting(
        parse_percent, "The smallest slowdown that counts as a regression", "3%", "PERCENT", judges=True
    )
    tail_threshold: float | None = _setting(
        parse_percent, "Also fail if the 99th percentile grows by this much", metavar="PERCENT", judges=True
    )
    host_threshold: float | None = _setting(
        parse_percent,
        "Also fail if the [host's time](../how-to/write-benchmarks.md#choose-a-timer) grows by this much",
        metavar="PERCENT",
        judges=True,
    )
    memory_threshold: float | None = _setting(
        parse_percent,
        "Fail if the peak memory grows by this much. Without it, by 10% and 1 MiB",
        metavar="PERCENT",
        judges=True,
    )
    budget: float | None = _setting(parse_duration, 'An absolute limit on the median, such as `"50us"`')
    max_registers: int | None = _setting(whole(1), "A [limit](resources.md#limits) on the registers of a thread")
    min_occupancy: float | None = _setting(_occupancy, "A limit on the occupancy")
    max_memory: int | None = _setting(parse_size, "A limit on the peak memory")
    max_allocations: int | None = _setting(whole(0), "A limit on the allocations of one call")
    max_kernels: int | None = _setting(whole(0), "A limit on the kernels that one call launches")
    relative_to: str | Mapping[str, object] | None = _setting(
        _reference,
        "The [reference](../how-to/compare-with-a-reference.md) to show a speed-up over: a measurement's name, or "
        'parameters such as `{"provider": "eager"}`',
    )
    min_speedup: float | None = _setting(_factor, "The speed-up over that reference which the benchmark must reach")
    gate: bool = _setting(_switch, "With `False`, the benchmark is shown but never fails", True)
    accept: tuple[str, ...] | None = _setting(
        _tokens, "[A slowdown that was agreed in review](../how-to/save-and-gate.md#accept-a-slowdown)"
    )
    own_threshold: bool = False
    """Whether the test gave the threshold."""
    asserted: bool = False
    """Whether `assert_faster` gave the speed-up."""

    def updated(self, given: Mapping[str, Any], where: str) -> "Settings":
        """Put a test's own settings on top. None leaves a setting as it is."""
        values = {}
        for name, value in given.items():
            if name not in SETTINGS:
                near = difflib.get_close_matches(name, SETTINGS, n=1)
                hint = f"did you mean {near[0]}?" if near else f"the settings are {', '.join(SETTINGS)}"
                raise GpuperfError(f"{where} has no setting called {name}; {hint}")
            if value is not None:
                values[name] = SETTINGS[name].read(value, f"{name} in {where}")
        if self.accept:  # each parameter of a test prints a marker of its own, and all of them are pasted
            values["accept"] = (*self.accept, *values.get("accept", ()))
        return replace(self, **values, own_threshold=self.own_threshold or "threshold" in values)

    @property
    def policy(self) -> "Policy":
        from pytest_gpuperf.records.benchmark import Policy

        return Policy(
            threshold=self.threshold,
            own_threshold=self.own_threshold,
            tail_threshold=self.tail_threshold,
            host_threshold=self.host_threshold,
            memory_threshold=self.memory_threshold,
            limits={name: limit for name in _LIMITS if (limit := getattr(self, name)) is not None},
            budget_s=self.budget,
            min_speedup=self.min_speedup,
            asserted=self.asserted,
            gate=self.gate,
            accept=tuple(dict.fromkeys(self.accept or ())),
        )


SETTINGS: dict[str, Option] = {
    each.name: replace(each.metadata["option"], name=each.name) for each in fields(Settings) if each.metadata
}
# Those that have a flag and an ini key.
OPTIONS = {
    each.name: each for each in (*MODES, *SESSION, *(each for each in SETTINGS.values() if each.metavar), *OUTPUTS)
}
