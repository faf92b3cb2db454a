"""The measurements of one test."""

import dataclasses
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from statistics import median
from typing import Any

import pytest
from msgspec.structs import replace

from pytest_gpuperf import clock
from pytest_gpuperf.backends import Backend, Call, TimerOptions
from pytest_gpuperf.bench import ids
from pytest_gpuperf.bench.measurement import Measurement
from pytest_gpuperf.bench.referee import Referee
from pytest_gpuperf.bench.registry import Backends
from pytest_gpuperf.bench.settings import Settings
from pytest_gpuperf.device import status_files
from pytest_gpuperf.kernels.compile_backend import DEFAULT_ARCHITECTURE, Checked, CompileBackend
from pytest_gpuperf.measure.sampling import WARMUP_SHARE, Sampler
from pytest_gpuperf.measure.speedup import interleave
from pytest_gpuperf.records import units
from pytest_gpuperf.records.benchmark import Benchmark, Launch, Method, Run
from pytest_gpuperf.records.errors import GpuperfError
from pytest_gpuperf.records.footprint import Activity, Footprint
from pytest_gpuperf.records.resources import Resources
from pytest_gpuperf.records.result import Note, Race, Result
from pytest_gpuperf.records.statistics import Speedup
from pytest_gpuperf.records.tuning import Choices
from pytest_gpuperf.report.summary import race_line

DEFAULT_NAME = "default"
PROFILED_LAUNCHES = 5  # enough to tell the first from the rest; ncu replays each dozens of times


class Trial:
    def __init__(self, item: pytest.Item, test: str, backends: Backends, referee: Referee | None) -> None:
        """With no referee, the run does not measure."""
        self.test = test
        self.measurements: dict[str, Measurement] = {}
        self.results: list[tuple[str | None, Result]] = []
        """Each with the name of its measurement."""
        self.races: list[Race] = []
        self.timelines: list[tuple[Activity, ...]] = []
        self.failures: list[str] = []
        """Raised once the test's own assertions have had their turn."""
        self._names: set[str] = set()
        self._item = item
        self._backends = backends
        self._referee = referee

    @property
    def timed(self) -> bool:
        return self._referee is not None

    def backend(self, settings: Settings) -> Backend:
        return self._backends.get(settings.backend)

    def measure(self, call: Call, settings: Settings, kernel: tuple[Any, Launch] | None = None) -> Measurement:
        name, result = self._claim(settings), None
        if self._referee is None:
            self._run_untimed(call, settings)
        else:
            with self._referee.card(self.backend(settings)):
                result = self._judged(self._referee, call, settings, kernel)
            self.results.append((settings.name, result))
        self.measurements[name] = Measurement(result)
        return self.measurements[name]

    def kernel(self, source: Any, launch: Launch, args: tuple[Any, ...], settings: Settings) -> Measurement:
        backend = self._backends.for_kernels(settings.backend)
        if isinstance(backend, CompileBackend):
            self.check(source, launch, args, settings)
            raise Checked
        if (call := backend.kernel(source, launch)) is None:
            pytest.skip(f"a CUDA kernel needs a GPU, and this run uses the {backend.name} backend")
        return self.measure(dataclasses.replace(call, args=args, setup=settings.setup), settings, (source, launch))

    def check(
        self, source: Any, launch: Launch, args: tuple[Any, ...] | None, settings: Settings
    ) -> dict[str, Resources]:
        """Compile the kernel for each architecture, and judge its resources."""
        self._claim(settings)
        compiler = self._backends.get("compile")
        assert isinstance(compiler, CompileBackend)
        call = Call(lambda *args: None, args or (), setup=None if args is None else settings.setup)
        call.prepare()
        found = {}
        for architecture in compiler.architectures or (self.backend(settings).architecture() or DEFAULT_ARCHITECTURE,):
            resources = compiler.resources(source, launch, architecture, None if args is None else call.args)
            found[architecture] = resources
            if self._referee:
                benchmark = self._describe(
                    settings,
                    compiler,
                    target=replace(self._referee.target(compiler), model=architecture),
                    method=Method("none", "none"),
                    workload=ids.workload(self._item, call),
                    launch=launch,
                    footprint=Footprint(resources=resources, registers=resources.registers),
                    runs=(),
                )
                self.results.append((settings.name, self._referee.rule(self._item, benchmark, self.failures)))
        return found

    def race(self, candidate: Call, reference: Call, required: float, settings: Settings) -> Speedup | None:
        backend = self.backend(settings)
        if self._referee is None:
            self._run_untimed(reference, settings)
            self._run_untimed(candidate, settings)
            return None
        with self._referee.card(backend), ExitStack() as stack:
            samplers = [stack.enter_context(self._sampler(call, settings)) for call in (reference, candidate)]
            speedup = interleave(*samplers)
            if not all(sampler.verify() for sampler in samplers):
                raise GpuperfError("one of the two callables does no work on the GPU, so there is nothing to compare")
        names = [getattr(call.function, "__name__", "<lambda>") for call in (candidate, reference)]
        if names[0] == names[1]:
            names = ["the candidate", "the reference"]
        race = Race(test=self.test, candidate=names[0], reference=names[1], required=required, speedup=speedup)
        self.races.append(race)
        fell_back = self._backends.fell_back(settings.backend)  # a claim about a GPU does not carry over to the host
        if (speedup.low or 0) < required and self._referee.judging and settings.gate and not fell_back:
            doubt = ", which the interval does not show; raise max_time" if speedup.ratio >= required else ""
            self.failures.append(f"not fast enough: {race_line(race)}{doubt}")
        return speedup

    def _run_untimed(self, call: Call, settings: Settings) -> None:
        backend = self.backend(settings)
        if not self._item.config.getoption("gpuperf_profile"):
            backend.run(call)
            return
        with backend.annotate(ids.benchmark_id(self.test, settings)):
            backend.profile(call, PROFILED_LAUNCHES)

    def _trace(self, call: Call, backend: Backend, benchmark: Benchmark) -> Iterator[Note]:
        name = benchmark.launch.kernel if benchmark.launch else getattr(call.function, "__name__", "call")
        start_ns = clock.epoch_ns()
        timeline, lack = backend.trace(call, PROFILED_LAUNCHES, name)
        whole = Activity(kind="range", name=benchmark.id, start_ns=start_ns, end_ns=clock.epoch_ns())
        self.timelines.append((whole, *timeline))
        if lack:
            yield Note("trace", lack)

    def _claim(self, settings: Settings) -> str:
        name = settings.name or DEFAULT_NAME
        if name in self._names:
            which = f"two measurements called {name!r}" if settings.name else "two measurements without a name"
            raise GpuperfError(f'this test makes {which}. Name each one: gpu_bench.options(name="...")')
        self._names.add(name)
        return name

    def _describe(self, settings: Settings, backend: Backend, **measured: Any) -> Benchmark:
        assert self._referee
        return Benchmark(
            id=ids.benchmark_id(self.test, settings),
            test=self.test,
            version=settings.version,
            group=settings.group,
            bytes=settings.bytes,
            flops=settings.flops,
            policy=settings.policy,
            environment=self._referee.environment(backend),
            **measured,
        )

    def _judged(self, referee: Referee, call: Call, settings: Settings, kernel: tuple[Any, Launch] | None) -> Result:
        backend, launch, notes = self.backend(settings), kernel[1] if kernel else None, []
        if settings.budget is not None and self._backends.fell_back(settings.backend):
            settings = dataclasses.replace(settings, budget=None)
            notes.append(Note("no budget", "its budget is for a GPU, and is not applied to the host's time"))

        def sample(wanted: Choices) -> tuple[Run, Method]:
            with backend.choosing(call, wanted) if wanted else nullcontext():
                with self._sampler(call, settings, launch) as sampler:
                    run = sampler.run()
                return replace(run, choices=() if kernel else backend.choices(call)), sampler.timer.method

        call.prepare()
        workload = ids.workload(self._item, call)  # before a launch can change its arguments
        first, method = sample(referee.choices.get(ids.benchmark_id(self.test, settings), ()))
        with backend.annotate("inspection"):
            footprint = backend.inspect(call, kernel) if settings.inspect and referee.inspecting else Footprint()
        benchmark = self._describe(
            settings,
            backend,
            target=referee.target(backend),
            method=method,
            workload=workload,
            launch=launch,
            footprint=footprint,
            runs=(first,),
        )
        result = referee.decide(self._item, benchmark, lambda wanted: sample(wanted)[0], self.failures)
        if referee.tracing:
            notes += self._trace(call, backend, benchmark)
        return replace(result, notes=(*result.notes, *notes))

    @contextmanager
    def _sampler(self, call: Call, settings: Settings, launch: Launch | None = None) -> Iterator[Sampler]:
        assert self._referee
        backend, progress = self.backend(settings), self._referee.progress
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
