"""What the main process and an xdist worker share: the gate, and the children that make further runs."""

import dataclasses
import os
import sys
from collections import defaultdict
from collections.abc import Collection, Generator, Sequence
from contextlib import nullcontext
from functools import cached_property, partial
from itertools import takewhile
from pathlib import Path

import msgspec
import pytest
from msgspec.structs import replace

from pytest_gpuperf.backends import Backend
from pytest_gpuperf.bench import flags, ids, rivals
from pytest_gpuperf.bench.collection import CollectedTests
from pytest_gpuperf.bench.finish import COLLECTED, check_outputs
from pytest_gpuperf.bench.measuring import MeasuringProcess
from pytest_gpuperf.bench.shares import REFERENCES
from pytest_gpuperf.gate import speedups
from pytest_gpuperf.gate.confirm import confirm
from pytest_gpuperf.gate.gate import Gate
from pytest_gpuperf.gate.renames import Renames
from pytest_gpuperf.gate.run_checks import NO_REFERENCE
from pytest_gpuperf.measure.launcher import Launcher
from pytest_gpuperf.measure.rank_launcher import RankLauncher
from pytest_gpuperf.measure.repeats import Children, MeasureHere, Repeats, Tests
from pytest_gpuperf.records import units
from pytest_gpuperf.records.benchmark import Benchmark, Environment
from pytest_gpuperf.records.errors import GpuperfError
from pytest_gpuperf.records.result import Cause, Outcome, Result
from pytest_gpuperf.records.statistics import Verdict
from pytest_gpuperf.report.failure import failure_message
from pytest_gpuperf.report.progress import Progress
from pytest_gpuperf.store import files
from pytest_gpuperf.store.format import Document
from pytest_gpuperf.store.storage import Baseline


class GatingProcess(MeasuringProcess):
    """Compares each benchmark with the baseline within its test, and starts children for more runs."""

    gates = True
    _children: Children | None = None
    _collected: CollectedTests
    _plan: list[pytest.Item]

    def __init__(self, config: pytest.Config, scratch: Path, live: bool, own_processes: int = 0) -> None:
        shown = config.getoption("verbose", 0) >= 0
        super().__init__(config, scratch, Progress(shown and live, self._log if shown else None), own_processes)
        self._launcher = own_launcher(config)

    @cached_property
    def compared(self) -> Baseline | None:
        options = self.options
        return options.storage.resolve(options.compare, options.repository) if options.compare else None

    @cached_property
    def baseline(self) -> Document | None:
        return self.compared.document if self.compared else self.options.storage.load(self.options.baseline)

    @cached_property
    def gate(self) -> Gate:
        """A plain save shows the change from what it replaces, and fails nothing."""
        fail_on = self.options.fail_on if self.options.gating else frozenset()
        return Gate(self.baseline.benchmarks if self.baseline else (), fail_on)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        """Outside the test's own time limit and its report."""
        if self._children is not None:
            if not self._children.started:
                self._plan = self._share(item)
                self._before_tests(partial(self._further_runs, self._children))
            self._children.started |= self._tests([item])
        return (yield)

    def environment(self, backend: Backend) -> Environment:
        before = list(self._children.started)[:-1] if self._children else []
        return replace(
            super().environment(backend), tests_before=len(before), previous_test=before[-1] if before else None
        )

    def stored_dry_runs(self, benchmark_id: str) -> list[str]:
        return self._dry_runs[benchmark_id]

    @cached_property
    def _dry_runs(self) -> dict[str, list[str]]:
        found = defaultdict(list)
        for entry in self.gate.entries.values():
            if entry.footprint.dry_run and entry.target.tag == self.options.tag:
                found[entry.id].append(entry.target.model)
        return found

    def judge(self, item: pytest.Item, benchmark: Benchmark, measure_here: MeasureHere | None) -> Result:
        if measure_here is None or self._children is None:
            result = self.gate.judge(benchmark)
        else:
            repeats = Repeats(self._children, lambda: self._to_come(item), measure_here)
            benchmark = repeats.with_extra_runs(benchmark, self.options.runs)
            result = _with_slowing_test(
                self.gate.explain(confirm(self.gate, benchmark, repeats.with_confirmation)), repeats
            )
        if (verdict := item.ihook.pytest_gpuperf_verdict(item=item, result=result)) in (None, result.verdict):
            return result
        if verdict not in set(Verdict):
            raise GpuperfError(f"pytest_gpuperf_verdict returned {verdict!r}; verdicts are {', '.join(Verdict)}")
        return self.gate.overrule(result, Verdict(verdict))

    @cached_property
    def failing_speedups(self) -> frozenset[Verdict]:
        options = self.options
        return (
            speedups.failing(options.fail_on, NO_REFERENCE not in options.allow)
            if options.gating
            else speedups.failing()
        )

    def judge_speedup(
        self, item: pytest.Item, result: Result, own: Outcome, measure_here: MeasureHere | None
    ) -> Result:
        new = result.benchmark
        assert new
        test, _ = speedups.reference_name(new) or (own.test, None)
        outcome = own if test == own.test else self._references.get(test)
        if outcome is None and self._collected.tests.get(test):
            return result  # it runs later or elsewhere after all, so the end of the run has the say
        results, absences = (outcome.results, outcome.absences) if outcome else ((), ())
        reference = speedups.References(filter(None, (each.benchmark for each in results)), absences).of(new)
        if isinstance(reference, Benchmark) and measure_here and self._children:
            repeats = Repeats(self._children, lambda: self._to_come(item), measure_here)
            new = speedups.confirm(new, reference, partial(repeats.with_reference, reference))
        return speedups.judged(replace(result, benchmark=new), reference, self.failing_speedups)

    def failure(self, result: Result) -> str:
        assert result.benchmark
        only_compared = self.options.compare not in (None, self.options.save)
        return failure_message(result, self.gate.entry_for(result.benchmark), self.options.baseline, only_compared)

    def match_renamed(self, results: Sequence[Result], whole_test: bool) -> Collection[str]:
        measured = [result.benchmark for result in results if result.benchmark]
        if not (unknown := [new for new in measured if self.gate.entry_for(new) is None]):
            return ()
        keys = {new.key for new in measured}
        own = [entry for entry in self._entries_by_test[unknown[0].test] if entry.key not in keys]
        # What a test has not measured is gone only if the test ran to its end, or has no more than these.
        gone = own if whole_test or len({entry.id for entry in own}) <= len({new.id for new in unknown}) else []
        return self._renames.match(unknown, gone)

    @cached_property
    def _entries_by_test(self) -> dict[str, list[Benchmark]]:
        found = defaultdict(list)
        for entry in self.gate.entries.values():
            found[entry.test].append(entry)
        return found

    @cached_property
    def _renames(self) -> Renames:
        collected, project = self._collected, self.options.project
        new = [test for test in collected.benchmarks if not self._entries_by_test.get(test)]
        gone = [entry for entry in self.gate.entries.values() if collected.is_gone(project, entry.test)]
        return Renames(self.gate, new, gone)

    def _prepare(self, session: pytest.Session) -> None:
        super()._prepare(session)
        options = self.options
        self.traces = options.trace is not None
        _ = self.gate
        check_outputs(options)
        self._children = Children(
            self._child_launcher(dataclasses.replace(self._launcher, timeout_s=options.child_timeout_s)),
            self._scratch,
            self._own_processes,
            self._release_memory,
            self.progress.tell,
        )
        models = {options.settings.backend: None} | {each.name: each.device().model for each in self._selected_backends}
        self._collected = self._collection.collected(options.project, session.items, models)
        references = {item.nodeid: found.nodeid for item in session.items if (found := rivals.reference_of(item))}
        files.write_atomically(self._scratch / REFERENCES, msgspec.json.encode(references), durable=False)
        # In a file, which outlasts a worker that crashes.
        files.write_atomically(self._scratch / COLLECTED, msgspec.json.encode(self._collected), durable=False)

    def _share(self, first: pytest.Item) -> list[pytest.Item]:
        """The tests that this process is to run."""
        return list(first.session.items)

    def _child_launcher(self, launcher: Launcher) -> Launcher | RankLauncher:
        return launcher

    def _further_runs(self, children: Children) -> None:
        if tests := self._tests(_to_last_benchmark(self._plan)):
            children.run_before_tests(self.options.runs, tests)

    def _to_come(self, item: pytest.Item) -> Tests:
        """The tests behind this one for which pytest would keep every fixture of a wider scope that is now set up."""
        stack = item.session._setupstate.stack  # a node's first finalizer is its own teardown; the rest are fixtures'
        scope = next((node for node in reversed(item.listchain()[:-1]) if len(stack[node][0]) > 1), item.session)
        behind = self._plan[self._plan.index(item) + 1 :] if item in self._plan else []
        return self._tests(_to_last_benchmark(list(takewhile(lambda each: scope in each.listchain(), behind))))

    def _tests(self, items: Sequence[pytest.Item]) -> Tests:
        return {ids.test_key(self.options.project, item): str(item.path) for item in items}

    def _log(self, line: str) -> None:
        capture = self.config.pluginmanager.get_plugin("capturemanager")
        with capture.global_and_fixture_disabled() if capture else nullcontext():
            self._write_line(line)

    def _write_line(self, line: str) -> None:
        if reporter := self.config.pluginmanager.get_plugin("terminalreporter"):
            reporter.write_line(line)
            reporter.flush()


def own_launcher(config: pytest.Config) -> Launcher:
    """Starts children as this pytest was started."""
    return Launcher(
        args=tuple(map(str, config.invocation_params.args)),
        cwd=config.invocation_params.dir,
        environment=dict(os.environ),  # as it is before tests can change it
        cwd_on_path=sys.path[0] in ("", str(config.invocation_params.dir)),
        has_cache=not config.pluginmanager.is_blocked("cacheprovider"),
    )


def _to_last_benchmark(items: list[pytest.Item]) -> list[pytest.Item]:
    return items[: max((place + 1 for place, item in enumerate(items) if flags.is_benchmark(item)), default=0)]


def _with_slowing_test(result: Result, repeats: Repeats) -> Result:
    """Names the earlier test that a regression depends on, if there is one."""
    main, new = result.judgements[0], result.benchmark
    if not (
        new and main.fails and main.verdict is Verdict.REGRESSED and main.comparison and main.comparison.baseline_s
    ):
        return result
    if (found := repeats.slowed_by(new, main.comparison.baseline_s)) is None:
        return result
    fact = f"it is slow only after {found[0]} has run: alone it takes {units.duration(found[1])}"
    return replace(result, causes=(Cause("order", fact, "that test may leave a setting changed"), *result.causes))
