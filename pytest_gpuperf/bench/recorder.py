"""The measurements of one test."""

import dataclasses
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from statistics import median
from typing import TYPE_CHECKING, Any

import pytest
from msgspec.structs import replace

from pytest_gpuperf import clock
from pytest_gpuperf.backends import Backend, Call, TimerOptions
from pytest_gpuperf.bench import ids, inputs, out_of_memory, rivals, shared_markers
from pytest_gpuperf.bench.dry_calls import Compiled, CompiledMeasurement, CompiledOnly, DryCalls
from pytest_gpuperf.bench.extra_info import ExtraInfo
from pytest_gpuperf.bench.measurement import Measurement
from pytest_gpuperf.bench.settings import Settings
from pytest_gpuperf.device import status_files
from pytest_gpuperf.gate import acceptance, speedups
from pytest_gpuperf.kernels.compile_backend import DEFAULT_ARCHITECTURE
from pytest_gpuperf.kernels.dry_run.footprint import footprint as compiled_footprint
from pytest_gpuperf.measure.repeats import MeasureHere, RepeatError
from pytest_gpuperf.measure.sampling import WARMUP_SHARE, Sampler
from pytest_gpuperf.measure.speedup import measure_speedup
from pytest_gpuperf.records import units
from pytest_gpuperf.records.benchmark import Benchmark, Launch, Method, Relative, Run
from pytest_gpuperf.records.credentials import cleaned
from pytest_gpuperf.records.device import Target
from pytest_gpuperf.records.errors import GpuperfError
from pytest_gpuperf.records.footprint import Activity, Footprint
from pytest_gpuperf.records.resources import Resources
from pytest_gpuperf.records.result import Absence, Note, Outcome, Race, Result
from pytest_gpuperf.records.statistics import Speedup
from pytest_gpuperf.records.tuning import Choices
from pytest_gpuperf.report.summary import race_line

if TYPE_CHECKING:
    from pytest_gpuperf.bench.measuring import MeasuringProcess, PlainRun

PROFILED_LAUNCHES = 5  # enough to tell the first from the rest; ncu replays each dozens of times


class BenchmarkRecorder:
    def __init__(self, item: pytest.Item, role: "PlainRun") -> None:
        self.test = ids.test_key(role.options.project, item)
        self.measurements: dict[str, Measurement] = {}
        self.results: list[tuple[str | None, Result]] = []
        """Each with the name of its measurement."""
        self.races: list[Race] = []
        self.timelines: list[tuple[Activity, ...]] = []
        self.errors: list[str] = []
        """What fails the test apart from its results."""
        self.dry_calls = DryCalls(item, lambda: role.backends.compiler().architectures or (DEFAULT_ARCHITECTURE,))
        self.absences: list[Absence] = []
        self.extra_info = ExtraInfo()
        self._names: set[str] = set()
        self._reference_names = {name for name in [rivals.marked(item, "relative_to")] if isinstance(name, str)}
        self._measure_here: dict[str, MeasureHere] = {}
        self._launched = False
        self._item = item
        self._role = role
        self._process = role.measuring

    @property
    def timed(self) -> bool:
        return self._process is not None

    def backend(self, settings: Settings) -> Backend:
        return self._role.backends.get(settings.backend)

    def failures(self) -> list[str]:
        """Raised once the test's own assertions have had their turn."""
        failing = [self._process.failure(result) for _, result in self.results if self._process and result.fails]
        return [*failing, *self.errors]

    def conclude(self, whole_test: bool) -> None:
        """Only at the test's end is it known which entries it no longer measures, and what its references took."""
        facts = self.extra_info.stored()
        if process := self._process:
            renamed = process.match_renamed([result for _, result in self.results], whole_test)
            self.results = [
                (name, self._judge(process, result.benchmark) if result.benchmark and result.id in renamed else result)
                for name, result in self.results
            ]
            for index, (name, result) in enumerate(self.results):
                assert result.benchmark
                result = replace(result, benchmark=replace(result.benchmark, extra_info=facts))
                self.results[index] = name, self._judge_speedup(process, result, whole_test)

    def measure(self, call: Call, settings: Settings, kernel: tuple[Any, Launch] | None = None) -> Measurement:
        name = self._reserve_name(settings)
        launch = partial(self._launch, name, call, settings, kernel)
        label = settings.name or getattr(call.function, "__name__", "the callable")
        stored = partial(self._role.stored_dry_runs, ids.benchmark_id(self.test, settings))
        if compiled := self.dry_calls.launch_or_compile(call, label, self.backend(settings), launch, stored):
            self._check_triton(compiled, settings)
        return self.measurements.setdefault(name, CompiledMeasurement())

    @contextmanager
    def running(self) -> Iterator[None]:
        """Around the test's body. What it leaves unchecked is told with its last result."""
        try:
            with self.dry_calls.ending(lambda: self.dry_calls.checked or self._launched or bool(self.results)):
                yield
        finally:
            if self.results and self.dry_calls.notes:
                name, result = self.results.pop()
                self.results.append((name, replace(result, notes=(*result.notes, *self.dry_calls.notes))))

    def _launch(self, name: str, call: Call, settings: Settings, kernel: tuple[Any, Launch] | None) -> None:
        backend, result = self.backend(settings), None
        relative = self._relative(settings)
        try:
            if self._process is None:
                self._run_untimed(call, settings)
            else:
                with self._process.device_lock(backend):
                    result = self._measure_and_compare(self._process, call, settings, kernel, relative)
                self.results.append((settings.name, result))
        except Exception as error:
            if name not in self._reference_names or not out_of_memory.recover(error):
                raise
            reason = out_of_memory.REASON
            self.absences.append(Absence(test=self.test, measurement=name, reason=reason, out_of_memory=True))
            call.result = out_of_memory.NoReferenceResult()
            self.measurements[name] = Measurement(None, f"and {out_of_memory.SKIP_REASON}")
        else:
            self.measurements[name] = Measurement(result)
        self._launched = True

    def _check_triton(self, compiled: list[Compiled], settings: Settings) -> None:
        for architecture, workload, recording, stop in compiled if self._process else ():
            footprint = compiled_footprint(recording.launches, stop.place if stop else None)
            self._judge_compiled(settings, architecture, workload=workload, footprint=footprint)
        if stop := next((each.stop for each in compiled if each.stop), None):
            self.dry_calls.stop(stop)

    def _judge_compiled(self, settings: Settings, architecture: str, **found: Any) -> None:
        assert self._process
        compiler, method = self._role.backends.compiler(), Method("none", "none")
        benchmark = self._describe(self._process, settings, compiler, architecture, method=method, runs=(), **found)
        self.results.append((settings.name, self._process.judge(self._item, benchmark, None)))

    def kernel(self, source: Any, launch: Launch, args: tuple[Any, ...], settings: Settings) -> Measurement:
        backend = self.backend(settings)
        if backend.replaces_gpu or not backend.launches:
            self.check(source, launch, args, settings)
            raise CompiledOnly
        if (call := backend.kernel(source, launch)) is None:
            pytest.skip(f"a CUDA kernel needs a GPU, and this run uses the {backend.name} backend")
        return self.measure(dataclasses.replace(call, args=args, setup=settings.setup), settings, (source, launch))

    def check(
        self, source: Any, launch: Launch, args: tuple[Any, ...] | None, settings: Settings
    ) -> dict[str, Resources]:
        """Compile the kernel for each architecture, and judge its resources."""
        self._reserve_name(settings)
        compiler = self._role.backends.compiler()
        call = Call(lambda *args: None, args or (), setup=None if args is None else settings.setup)
        call.prepare()
        found = {}
        for architecture in compiler.architectures or (self.backend(settings).architecture() or DEFAULT_ARCHITECTURE,):
            resources = compiler.resources(source, launch, architecture, None if args is None else call.args)
            found[architecture] = resources
            if self._process:
                footprint = compiler.footprint(source, launch, architecture, resources)
                workload = ids.workload(self._item, call)
                self._judge_compiled(settings, architecture, workload=workload, launch=launch, footprint=footprint)
        return found

    def assert_faster(self, candidate: Call, reference: Call, required: float, settings: Settings) -> Speedup | None:
        found: list[Speedup | None] = []
        if self.backend(settings).launches and self.dry_calls.launch(
            lambda: found.append(self._race(candidate, reference, required, settings))
        ):
            self._launched = True
            return found[0]
        self.dry_calls.leave_out("assert_faster needs timings")
        return None

    def _race(self, candidate: Call, reference: Call, required: float, settings: Settings) -> Speedup | None:
        backend, process = self.backend(settings), self._process
        if process is None:
            self._run_untimed(reference, settings)
            self._run_untimed(candidate, settings)
            return None
        with process.device_lock(backend), ExitStack() as stack:
            samplers = [stack.enter_context(self._sampler(process, call, settings)) for call in (reference, candidate)]
            speedup = measure_speedup(*samplers)
            if not all(sampler.verify() for sampler in samplers):
                raise GpuperfError("one of the two callables does no work on the GPU, so there is nothing to compare")
        names = [getattr(call.function, "__name__", "<lambda>") for call in (candidate, reference)]
        if names[0] == names[1]:
            names = ["the candidate", "the reference"]
        race = Race(test=self.test, candidate=names[0], reference=names[1], required=required, speedup=speedup)
        self.races.append(race)
        if (speedup.low or 0) < required and process.gates and settings.gate and not backend.replaces_gpu:
            doubt = ", which the interval does not show; raise max_time" if speedup.ratio >= required else ""
            self.errors.append(f"not fast enough: {race_line(race)}{doubt}")
        return speedup

    def _run_untimed(self, call: Call, settings: Settings) -> None:
        backend = self.backend(settings)
        if not self._item.config.getoption("gpuperf_profile"):
            backend.run(call)
            return
        with backend.annotate(ids.benchmark_id(self.test, settings)):
            backend.profile(call, PROFILED_LAUNCHES)

    def _relative(self, settings: Settings) -> Relative | None:
        if (relative_to := settings.relative_to) is None:
            if settings.min_speedup:
                raise GpuperfError("min_speedup needs relative_to, which says what to be faster than")
            return None
        if isinstance(relative_to, str):
            self._reference_names.add(relative_to)
        elif relative_to is not rivals.marked(self._item, "relative_to"):
            raise GpuperfError("relative_to with a parameter decides the order of the tests, so it goes in the marker")
        if self._process is None:
            return None
        place = rivals.cases(self._item).place(self._process.options.project, self._item, relative_to)
        return replace(place, order=(place.order[0], len(self._names)))

    def _judge_speedup(self, process: "MeasuringProcess", result: Result, whole_test: bool) -> Result:
        if not (result.benchmark and speedups.is_required(result.benchmark)):
            return result
        own = Outcome(
            test=self.test,
            status="passed" if whole_test else "skipped",
            results=tuple(each for _, each in self.results),
            absences=(*self.absences,),
        )
        try:
            return process.judge_speedup(self._item, result, own, self._measure_here.get(result.id))
        except RepeatError as error:
            self.errors.append(str(error))
            return process.judge_speedup(self._item, result, own, None)

    def _reserve_name(self, settings: Settings) -> str:
        name = settings.name or speedups.UNNAMED
        if name in self._names:
            which = f"two measurements called {name!r}" if settings.name else "two measurements without a name"
            raise GpuperfError(f'this test makes {which}. Name each one: gpu_bench.options(name="...")')
        self._names.add(name)
        return name

    def _measure_and_compare(
        self,
        process: "MeasuringProcess",
        call: Call,
        settings: Settings,
        kernel: tuple[Any, Launch] | None,
        relative: Relative | None,
    ) -> Result:
        backend, launch, notes = self.backend(settings), kernel[1] if kernel else None, []
        if settings.budget is not None and backend.replaces_gpu:
            settings = dataclasses.replace(settings, budget=None)
            notes.append(Note("no budget", "its budget is for a GPU, and is not applied to the host's time"))
        if settings.min_speedup and backend.replaces_gpu:
            settings = dataclasses.replace(settings, min_speedup=None)
            notes.append(Note("unchecked", "its min_speedup is for a GPU, and is not applied to the host's time"))

        def sample(wanted: Choices) -> tuple[Run, Method]:
            with backend.choosing(call, wanted) if wanted else nullcontext():
                with self._sampler(process, call, settings, launch) as sampler:
                    run = sampler.run()
                return replace(run, choices=() if kernel else backend.choices(call)), sampler.timer.method

        call.prepare()
        workload = ids.workload(self._item, call)  # before a launch can change its arguments
        finite = inputs.finite(call)
        first, method = sample(process.choices(ids.benchmark_id(self.test, settings)))
        notes += inputs.overflow_notes(call, finite)
        with backend.annotate("inspection"):
            footprint = backend.inspect(call, kernel) if settings.inspect and process.inspects else Footprint()
        benchmark = self._describe(
            process,
            settings,
            backend,
            backend.device().model,
            method=method,
            workload=workload,
            launch=launch,
            footprint=footprint,
            relative=relative,
            runs=(first,),
        )
        self._measure_here[benchmark.id] = lambda wanted: sample(wanted)[0]
        result = self._judge(process, benchmark)
        if process.traces:
            notes += self._trace(call, backend, benchmark)
        return replace(result, notes=(*result.notes, *notes))

    def _judge(self, process: "MeasuringProcess", benchmark: Benchmark) -> Result:
        try:
            return process.judge(self._item, benchmark, self._measure_here.get(benchmark.id))
        except RepeatError as error:
            self.errors.append(str(error))
            del self._measure_here[benchmark.id]
            return process.judge(self._item, benchmark, None)

    def _describe(
        self, process: "MeasuringProcess", settings: Settings, backend: Backend, model: str, **measured: Any
    ) -> Benchmark:
        benchmark = Benchmark(
            id=ids.benchmark_id(self.test, settings),
            test=self.test,
            name=settings.name if settings.id else None,
            target=Target(backend.name, model, process.options.tag),
            version=settings.version,
            group=settings.group,
            bytes=settings.bytes,
            collective=settings.collective,
            flops=settings.flops,
            items=settings.items,
            extra_info=self.extra_info.stored(),
            policy=settings.policy,
            environment=process.environment(backend),
            **measured,
        )
        return cleaned(acceptance.without_ambiguous(benchmark, shared_markers.tokens(self._item)))

    def _trace(self, call: Call, backend: Backend, benchmark: Benchmark) -> Iterator[Note]:
        name = benchmark.launch.kernel if benchmark.launch else getattr(call.function, "__name__", "call")
        start_ns = clock.epoch_ns()
        timeline, lack = backend.trace(call, PROFILED_LAUNCHES, name)
        whole = Activity(kind="range", name=benchmark.id, start_ns=start_ns, end_ns=clock.epoch_ns())
        self.timelines.append((whole, *timeline))
        if lack:
            yield Note("trace", lack)

    @contextmanager
    def _sampler(
        self, process: "MeasuringProcess", call: Call, settings: Settings, launch: Launch | None = None
    ) -> Iterator[Sampler]:
        backend, progress = self.backend(settings), process.progress
        label = ids.benchmark_id(self.test, settings)

        def on_batch(phase: str, durations_ns: list[float]) -> None:
            post(phase, durations_ns)
            if progress.due:
                estimate = units.duration(median(durations_ns[-101:]) * 1e-9)
                progress.show(f"{label.partition('::')[2] or label}: {phase}, {len(durations_ns)} launches, {estimate}")

        options = TimerOptions(timer=settings.timer, cache=settings.cache, sync=settings.sync, load=settings.load)
        notice = status_files.measurement(label, backend.device(), launch, (1 + WARMUP_SHARE) * settings.max_time)
        with notice as post, backend.annotate(label), backend.timer(call, options) as timer:
            tail = settings.tail_threshold is not None
            yield Sampler(timer, settings.max_time, settings.threshold, backend.annotate, on_batch, for_tail=tail)
