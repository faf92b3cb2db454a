"""An autotuner can pick differently in each process, so runs are compared with runs that made the same choice."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import median

from pytest_gpuperf.records import units
from pytest_gpuperf.records.benchmark import Benchmark, Run
from pytest_gpuperf.records.footprint import Choices

CHANCE_FACTOR = 1.5  # an autotuner times what it picks from, so chance does not account for a choice this much slower

Configs = tuple[str, ...]


def configs(run: Run) -> Configs:
    return tuple(choice.config for choice in run.choices)


def by_choice(runs: Sequence[Run]) -> dict[Configs, list[Run]]:
    """The most frequent choice comes first."""
    groups = defaultdict(list)
    for run in runs:
        groups[configs(run)].append(run)
    return dict(sorted(groups.items(), key=lambda group: -len(group[1])))


def usual(runs: Sequence[Run]) -> Choices:
    return next(iter(by_choice(runs).values()))[0].choices if runs else ()


def peers(baseline: Benchmark, choice: Configs | None = None) -> Sequence[Run]:
    """The runs that stand for a choice, by default the usual one: all of them, if the choice made no difference."""
    groups = by_choice(baseline.runs)
    times = [_median_s(runs) for runs in groups.values()]
    if len(groups) < 2 or max(times) <= min(times) * (1 + baseline.policy.threshold):
        return baseline.runs
    return groups[choice] if choice else next(iter(groups.values()))


def by_chance(old: Benchmark, new: Benchmark) -> bool:
    """Whether the choices differ among the same configurations, and each new one's time is one that chance explains."""
    runs, known = (*old.runs, *new.runs), by_choice(old.runs)
    offers = {tuple((choice.kernel, choice.offered) for choice in run.choices) for run in runs}
    if len(offers) != 1 or len(by_choice(runs)) < 2:
        return False
    usual_s = _median_s(peers(old))
    return all(
        usual_s / CHANCE_FACTOR <= _median_s(made) <= usual_s * CHANCE_FACTOR
        for choice, made in by_choice(new.runs).items()
        if choice not in known
    )


def same_source(old: Benchmark, new: Benchmark) -> bool:
    return len({tuple(choice.source for choice in run.choices) for run in (*old.runs, *new.runs)}) == 1


def other_choice(run: Run, instead_of: Choices) -> str:
    pairs = zip(run.choices, instead_of, strict=True)
    other = next(choice for choice, expected in pairs if choice.config != expected.config)
    return f"the autotuner's choice of {other.config} for {other.kernel}"


def disagreement(runs: Sequence[Run]) -> str | None:
    """The first kernel that ran with several configurations, and the call's time with each."""
    for picks in zip(*(run.choices for run in runs), strict=False):
        groups = defaultdict(list)
        for choice, run in zip(picks, runs, strict=True):
            groups[choice.config].append(run)
        if len(groups) > 1:
            each = (
                f"{config} ({units.counted(len(made), 'run')}, {units.duration(_median_s(made))})"
                for config, made in groups.items()
            )
            return f"{picks[0].kernel} ran with {' and '.join(each)}"
    return None


def changes(old: Benchmark, new: Benchmark) -> Iterator[str]:
    """A choice is named only if none of the baseline's runs made it."""
    for index, (was, now) in enumerate(zip(usual(old.runs), usual(new.runs), strict=False)):
        if was.kernel != now.kernel:
            return
        if was.offered != now.offered:
            yield f"{now.kernel}: the autotuner has other configurations to pick from, or another key"
        if not any(configs(run)[index : index + 1] == (now.config,) for run in old.runs):
            yield f"{now.kernel}: the autotuner's choice {was.config} -> {now.config}"
        if was.source != now.source:
            yield f"{now.kernel}: its source changed"


def _median_s(runs: Sequence[Run]) -> float:
    return median(run.summary.median_s for run in runs)
