"""The shape of a run: measure in fresh processes, confirm the suspects, and judge once."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import pytest

from pytest_gpuperf.bench import verdict_hook
from pytest_gpuperf.bench.options import Options
from pytest_gpuperf.bench.replay import Ruling
from pytest_gpuperf.gate import speedups
from pytest_gpuperf.gate.confirm import suspects
from pytest_gpuperf.gate.evaluate import Allowances, Report, evaluate
from pytest_gpuperf.gate.fails import ALLOWANCES, ALLOWED_BY, SKIPPED, RunProblem
from pytest_gpuperf.gate.gate import Gate
from pytest_gpuperf.gate.renames import follow_renames
from pytest_gpuperf.gate.saving import disturbed_runs
from pytest_gpuperf.gate.timing import RETRIES
from pytest_gpuperf.measure.protocol import Outcome, Request, Stop
from pytest_gpuperf.measure.selection import CollectedTests, RunSelection
from pytest_gpuperf.measure.series import Series, Share
from pytest_gpuperf.records.result import Result
from pytest_gpuperf.records.statistics import Verdict
from pytest_gpuperf.report.annotations import SourceLine
from pytest_gpuperf.report.failure import failure_message
from pytest_gpuperf.report.junit import properties
from pytest_gpuperf.store.storage import Baseline

_SEEDS = ("randomly_seed", "random_order_seed")  # plugins choose these afresh in each process


@dataclass(frozen=True, kw_only=True)
class Judged:
    """A run whose benchmarks have their verdicts. pytest's own loop has yet to report them."""

    report: Report
    outcomes: Mapping[str, Outcome]
    rulings: Mapping[str, Ruling]
    places: Mapping[str, SourceLine]
    collected: CollectedTests
    selection: RunSelection
    stop: Stop | None


def measure_and_judge(
    config: pytest.Config,
    options: Options,
    items: Mapping[str, pytest.Item],
    collected: CollectedTests,
    shares: Sequence[Share],
    scratch: Path,
    tell: Callable[[str, bool], None],
) -> Judged:
    """`items` are the selected benchmarks, and `shares` divides them among the GPUs."""
    baseline = _baseline(options)
    entries = baseline.document.benchmarks if baseline else ()
    # A plain save shows the change from what it replaces, and fails only a test's own claims.
    fail_on, allow = (options.fail_on, options.allow) if options.gating else (frozenset[Verdict](), ALLOWANCES)
    gate = Gate(entries, fail_on, allow=allow)
    series = Series(shares, _request(config, items.values()), scratch, tell)
    series.expect(entries)

    series.first_run("run 1")
    series.outcomes = {test: series.outcomes[test] for test in items if test in series.outcomes}  # not by GPU
    for number in range(2, options.runs + 1):
        if not series.interrupted:
            series.another_run(f"run {number}")
    for number in range(RETRIES if options.save else 0):
        short = [each for each in series.repeatable() if len(each.runs) - len(disturbed_runs(each)) < options.runs]
        if not series.interrupted:
            series.another_run(f"repeat {number + 1} of a disturbed run", "extra", {each.key: () for each in short})
    follow_renames(gate, series.document().benchmarks, series.selection(collected, gate.entries).is_gone)
    for number in count(1):
        if series.interrupted or not (wanted := suspects(gate, series.repeatable())):
            break
        series.another_run(f"confirmation {number}", "confirmation", wanted)

    selection = series.selection(collected, gate.entries)
    if verdict_hook.is_implemented(config):
        for test, results in _by_test(evaluate(series.document(), gate, None, selection, None).results).items():
            series.outcomes[test] = verdict_hook.asked(items[test], series.outcomes[test], results)
    allowances = Allowances(options.allow, "--gpuperf-allow") if options.gating else None
    if baseline is None and options.save == options.baseline:
        allowances = None
    report = evaluate(series.document(), gate, baseline.description if baseline else None, selection, allowances)
    report = report.adding([_missing(each) for each in _failing_absences(report) if _test(report, each) not in items])
    if baseline:
        report = _with_baseline_warnings(report, options, baseline)
    elif allowances:
        report = _without_baseline(report, config, options, allowances)
    return Judged(
        report=report,
        outcomes=series.outcomes,
        rulings=_rulings(report, options),
        places={test: SourceLine(item.path, (item.location[1] or 0) + 1) for test, item in items.items()},
        collected=collected,
        selection=selection,
        stop=series.stop,
    )


def _baseline(options: Options) -> Baseline | None:
    if options.compare and options.compare != options.save:  # the first save has nothing to be held to
        return options.storage.resolve(options.compare, options.repository)
    document = options.storage.load(options.baseline)
    return Baseline(document, options.baseline) if document else None


def _request(config: pytest.Config, items: Iterable[pytest.Item]) -> Request:
    backends = [marker.kwargs.get("backend") for item in items for marker in item.iter_markers("gpuperf")]
    return Request(
        needs_cuda=any(name not in (None, "compile", "host") for name in backends),
        most_failures=config.getoption("maxfail") or 0,
        options={name: seed for name in _SEEDS if isinstance(seed := config.getoption(name, None), int | str)},
    )


def _failing_absences(report: Report) -> list[Result]:
    return [result for result in report.results if result.fails and not result.benchmark]


def _test(report: Report, result: Result) -> str:
    entry = result.benchmark or report.old(result)
    return entry.test if entry else result.id


def _missing(result: Result) -> str:
    main = result.judgements[0]
    way_out = f". --gpuperf-allow={SKIPPED} lets such a run pass" if main.kind in ALLOWED_BY else ""
    return f"{result.id} is missing: {main.reason}{way_out}"


def _with_baseline_warnings(report: Report, options: Options, baseline: Baseline) -> Report:
    warnings = list(baseline.warnings)
    stored = any(entry.target.on_gpu for entry in baseline.document.benchmarks)
    timed = any(result.target.on_gpu for result in report.results)
    if options.settings.backend == "auto" and stored and not timed and report.results:
        warnings.append(f"auto timed nothing on a GPU, so the GPU timings in {options.baseline} were not compared")
    return report.adding(warnings=warnings)


def _without_baseline(report: Report, config: pytest.Config, options: Options, allowances: Allowances) -> Report:
    if speedups.needs_no_baseline(report.results, options.allow):
        return report
    measured = [result.benchmark for result in report.results if result.benchmark]
    in_tables = measured and all(each.relative and not each.policy.min_speedup for each in measured)
    if in_tables and not config.getoption("gpuperf"):  # only a report was asked for
        return report
    name, names = options.baseline, options.storage.names()
    absent = f"there is no baseline called {name} in {options.storage.where()}"
    if names:
        absent += f" (it holds {', '.join(names)})"
    text = f"{absent}, so nothing was compared. Save one: pytest --gpuperf-save {name}"
    if options.save:  # its job is to save, and it named no baseline to compare with
        return report.adding(warnings=[text])
    return allowances.apply(report, [RunProblem(text, "no-baseline")])


def _rulings(report: Report, options: Options) -> dict[str, Ruling]:
    rulings: dict[str, Ruling] = defaultdict(Ruling)
    only_compared = options.compare not in (None, options.save)
    for test, results in _by_test(report.results).items():
        for result in results:
            rulings[test].properties += properties(result)
            if result.fails:
                rulings[test].failures.append(
                    failure_message(result, report.old(result), options.baseline, only_compared)
                )
            missed = (each for each in result.judgements if each.absolute and each.verdict is not Verdict.UNCHANGED)
            rulings[test].missed_claims += [f"{result.id}: {each.reason}" for each in missed]
    for result in _failing_absences(report):
        rulings[_test(report, result)].failures.append(_missing(result))
    return rulings


def _by_test(results: Sequence[Result]) -> dict[str, list[Result]]:
    found = defaultdict(list)
    for result in results:
        if result.benchmark:
            found[result.benchmark.test].append(result)
    return found
