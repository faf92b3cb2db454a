"""The measurements of one test."""

import dataclasses
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from statistics import median
from typing import Any

import pytest
from msgspec.structs import replace

from pytest_gpuperf import __version__, clock
from pytest_gpuperf.backends import Backend, Call, TimerOptions
from pytest_gpuperf.bench import ids, inputs, out_of_memory, rivals, shared_markers
from pytest_gpuperf.bench.context import Context
from pytest_gpuperf.bench.dry_calls import CompiledMeasurement, CompiledOnly, DryCalls
from pytest_gpuperf.bench.extra_info import ExtraInfo
from pytest_gpuperf.bench.measurement import Measurement
from pytest_gpuperf.bench.timekeeper import Timekeeper
from pytest_gpuperf.device import status_files
from pytest_gpuperf.gate import acceptance, speedups
from pytest_gpuperf.kernels.code import binary
from pytest_gpuperf.kernels.compile_backend import DEFAULT_ARCHITECTURE
from pytest_gpuperf.measure.protocol import Outcome
from pytest_gpuperf.measure.sampling import WARMUP_SHARE, Sampler
from pytest_gpuperf.options import Settings
from pytest_gpuperf.records import units
from pytest_gpuperf.records.benchmark import Benchmark, Launch, Method, Note, Relative
from pytest_gpuperf.records.credentials import cleaned
from pytest_gpuperf.records.device import Target
from pytest_gpuperf.records.errors import GpuperfError
from pytest_gpuperf.records.footprint import Activity, Footprint, Resources
from pytest_gpuperf.records.result import Absence
from pytest_gpuperf.records.statistics import Speedup

PROFILED_LAUNCHES = 5  # enough to tell the first from the rest; ncu replays each dozens of times


class BenchmarkRecorder:
    def __init__(self, item: pytest.Item, context: Context, timekeeper: Timekeeper | None) -> None:
        """With no `timekeeper`, or one that does not time this test, each call is made once."""
        self.test = ids.test_key(context.options.project, item)
        self.measurements: dict[str, Measurement] = {}
        wanted = timekeeper.request.architecture if timekeeper else None
        self.dry_calls = DryCalls(
            item, lambda: wanted or context.backends.compiler().device().model, measuring=timekeeper is not None
        )
        self.extra_info = ExtraInfo()
        self._benchmarks: list[Benchmark] = []
        self._timelines: list[tuple[Activity, ...]] = []
        self._absences: list[Absence] = []
        self._names: set[str] = set()
        self._reference_names = {name for name in [rivals.marked(item, "relative_to")] if isinstance(name, str)}
        self._launched = False
        self._item = item
        self._context = context
        self._stored = timekeeper.compiled_entries if timekeeper else lambda name: []
        self._keeper = timekeeper if timekeeper and timekeeper.times else None

    @property
    def timed(self) -> bool:
        return self._keeper is not None

    def backend(self, settings: Settings) -> Backend:
        return self._context.backends.get(settings.backend)

    def outcome(self) -> Outcome:
        return Outcome(
            test=self.test,
            benchmarks=tuple(self._benchmarks),
            absences=tuple(self._absences),
            timelines=tuple(self._timelines),
        )

    def measure(self, call: Call, settings: Settings, kernel: tuple[Any, Launch] | None = None) -> Measurement:
        name = self._reserve_name(settings)
        launch = partial(self._launch, name, call, settings, kernel)
        entries = self._stored(ids.benchmark_id(self.test, settings))
        expected = any(
            each.footprint.dry_run and each.target.model == self.dry_calls.architecture() for each in entries
        )
        if compiled := self.dry_calls.compile(call, self.backend(settings), launch, expected):
            workload, footprint, stop = compiled
            if self._keeper:
                self._keep_compiled(settings, self.dry_calls.architecture(), workload=workload, footprint=footprint)
            if stop:
                self.dry_calls.stop(stop)
        elif name not in self.measurements:
            label = settings.name or getattr(call.function, "__name__", "the callable")
            self._leave_out(name, f"{label} does no work that a dry run can see")
        return self.measurements.setdefault(name, CompiledMeasurement())

    @contextmanager
    def running(self) -> Iterator[None]:
        """Around the test's body. What it leaves unchecked is told with its last benchmark."""
        try:
            with self.dry_calls.ending(lambda: self.dry_calls.checked or self._launched or bool(self._benchmarks)):
                yield
        finally:
            facts = self.extra_info.stored()
            self._benchmarks = [replace(benchmark, extra_info=facts) for benchmark in self._benchmarks]
            if self._benchmarks:
                last = self._benchmarks.pop()
                self._benchmarks.append(replace(last, notes=(*last.notes, *self.dry_calls.notes)))

    def _launch(self, name: str, call: Call, settings: Settings, kernel: tuple[Any, Launch] | None) -> None:
        backend, timed = self.backend(settings), None
        relative = self._relative(settings)
        try:
            if self._keeper is None:
                self._run_untimed(call, settings)
            else:
                with self._keeper.device_lock(backend):
                    benchmark = self._measure(self._keeper, call, settings, kernel, relative)
                self._benchmarks.append(benchmark)
                timed = benchmark, self._keeper.judged(benchmark)
        except Exception as error:
            if settings.asserted or name not in self._reference_names or not out_of_memory.recover(error):
                raise
            absence = Absence(test=self.test, measurement=name, kind="out of memory", reason=out_of_memory.REASON)
            self._absences.append(absence)
            call.result = out_of_memory.NoReferenceResult()
            self.measurements[name] = Measurement(None, f"and {out_of_memory.SKIP_REASON}")
        else:
            self.measurements[name] = Measurement(timed)
        self._launched = True

    def _leave_out(self, name: str, reason: str) -> None:
        """The test goes on, since a later callable may have kernels."""
        self.dry_calls.notes.append(Note("unchecked", f"{reason}, so it was not checked"))
        self._absences.append(Absence(test=self.test, measurement=name, kind="not reached", reason=reason))

    def _keep_compiled(self, settings: Settings, architecture: str, **found: Any) -> None:
        assert self._keeper
        compiler, method = self._context.backends.compiler(), Method("none", "none")
        benchmark = self._describe(self._keeper, settings, compiler, architecture, method=method, runs=(), **found)
        self._benchmarks.append(benchmark)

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
        """Compile the kernel for each architecture, and keep its resources."""
        self._reserve_name(settings)
        compiler = self._context.backends.compiler()
        call = Call(lambda *args: None, args or (), setup=None if args is None else settings.setup)
        call.prepare()
        found = {}
        for architecture in compiler.architectures or (self.backend(settings).architecture() or DEFAULT_ARCHITECTURE,):
            resources = compiler.resources(source, launch, architecture, None if args is None else call.args)
            found[architecture] = resources
            if self._keeper:
                footprint = compiler.footprint(source, launch, architecture, resources)
                workload = ids.workload(self._item, call)
                self._keep_compiled(settings, architecture, workload=workload, launch=launch, footprint=footprint)
        return found

    def binary(self, source: binary.Source, settings: Settings) -> None:
        """Keep the machine code of the binary's kernels, as a benchmark for each architecture."""
        self._reserve_name(settings)
        if (keeper := self._keeper) is None:
            return
        wanted, stored = (
            self._context.backends.compiler().architectures,
            self._stored(ids.benchmark_id(self.test, settings)),
        )
        # Another release of this plugin may count other things in the same code.
        usable = [entry for entry in stored if entry.environment.versions.get("pytest-gpuperf") == __version__]
        with binary.opened(source, lambda doing, share: keeper.tell(f"{doing}, {share:.0%}")) as file:
            found = binary.by_architecture(file.kernels(wanted))
            lost = [
                name for entry in stored if (name := entry.target.model) not in found and binary.is_wanted(name, wanted)
            ]
            warnings = [*file.warnings, *(f"it no longer has code for {name}, as the baseline has" for name in lost)]
            for architecture, kernels in found.items():
                known = (entry.footprint.code for entry in usable if entry.target.model == architecture)
                code = binary.machine_code(file, kernels, next(known, {}).values())
                registers = max(each.registers or 0 for each in code.values())
                self._keep_compiled(
                    settings,
                    architecture,
                    workload=ids.workload(self._item, Call(lambda: None, ())),
                    footprint=Footprint(binary=True, code=code, kernels=len(code), registers=registers),
                    notes=tuple(Note("unchecked", text) for text in warnings),
                )

    def assert_faster(self, candidate: Call, reference: Call, times: float, settings: Settings) -> Speedup | None:
        """Make two named measurements, the candidate with `min_speedup`, and return this process's speed-up."""
        own, theirs = self._rival_names(candidate, reference, settings.name)
        both = dataclasses.replace(settings, relative_to=theirs, min_speedup=None, asserted=True)
        backend = self.backend(settings)
        if not backend.launches or any(self.dry_calls.reaches_kernel(call, backend) for call in (candidate, reference)):
            self._leave_out(own, "assert_faster needs timings")
            return None
        for call, chosen in (
            (reference, dataclasses.replace(both, name=theirs, gate=False)),
            (candidate, dataclasses.replace(both, name=own, min_speedup=times)),
        ):
            name = self._reserve_name(chosen)
            self.dry_calls.launch(partial(self._launch, name, call, chosen, None))
            del self.measurements[name]  # `gpu_bench.result` stays the test's own latest
        if not self.timed:
            return None
        found = speedups.ratio(self._benchmarks[-1], self._benchmarks[-2])
        return Speedup(ratio=found.value, low=found.low, high=found.high, rounds=found.processes)

    def _rival_names(self, candidate: Call, reference: Call, prefix: str | None) -> list[str]:
        """Name the two after their functions, as in `fused()`, and number a pair if the test has used either name."""
        stems = [getattr(call.function, "__name__", "") for call in (candidate, reference)]
        if stems[0] == stems[1] or not all(stem.isidentifier() for stem in stems):
            stems = ["candidate", "reference"]
        if prefix:
            stems = [f"{prefix}.{stem}" for stem in stems]
        names, number = [f"{stem}()" for stem in stems], 1
        while not self._names.isdisjoint(names):
            number += 1
            names = [f"{stem}({number})" for stem in stems]
        return names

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
            raise GpuperfError(
                "relative_to with a parameter ties tests together before any runs, so it goes in the marker"
            )
        if self._keeper is None:
            return None
        place = rivals.cases(self._item).place(self._context.options.project, self._item, relative_to)
        return replace(place, order=(place.order[0], len(self._names)))

    def _reserve_name(self, settings: Settings) -> str:
        name = settings.name or speedups.UNNAMED
        if name in self._names:
            which = f"two measurements called {name!r}" if settings.name else "two measurements without a name"
            raise GpuperfError(f'this test makes {which}. Name each one: gpu_bench.options(name="...")')
        self._names.add(name)
        return name

    def _measure(
        self,
        keeper: Timekeeper,
        call: Call,
        settings: Settings,
        kernel: tuple[Any, Launch] | None,
        relative: Relative | None,
    ) -> Benchmark:
        backend, launch, notes = self.backend(settings), kernel[1] if kernel else None, []
        if settings.budget is not None and backend.replaces_gpu:
            settings = dataclasses.replace(settings, budget=None)
            notes.append(Note("no budget", "its budget is for a GPU, and is not applied to the host's time"))
        if settings.min_speedup and backend.replaces_gpu:
            settings = dataclasses.replace(settings, min_speedup=None)
            notes.append(Note("unchecked", "its required speed-up is for a GPU, and is not applied to the host's time"))
        request = keeper.request
        wanted = request.choices.get(ids.benchmark_id(self.test, settings))
        call.prepare()
        workload = ids.workload(self._item, call)  # before a launch can change its arguments
        finite = inputs.finite(call)
        with backend.choosing(call, wanted) if wanted else nullcontext():
            with self._sampler(keeper, call, settings, launch) as sampler:
                run = sampler.run()
            run = replace(run, choices=() if kernel else backend.choices(call))
        notes += inputs.overflow_notes(call, finite)
        with backend.annotate("inspection"):
            footprint = backend.inspect(call, kernel) if settings.inspect and request.first else Footprint()
        benchmark = self._describe(
            keeper,
            settings,
            backend,
            backend.device().model,
            method=sampler.timer.method,
            workload=workload,
            launch=launch,
            footprint=footprint,
            relative=relative,
            runs=(run,),
        )
        if self._context.options.trace and request.first:
            notes += self._trace(call, backend, benchmark)
        return replace(benchmark, notes=tuple(notes))

    def _describe(
        self, keeper: Timekeeper, settings: Settings, backend: Backend, model: str, **measured: Any
    ) -> Benchmark:
        benchmark = Benchmark(
            id=ids.benchmark_id(self.test, settings),
            test=self.test,
            name=settings.name if settings.id else None,
            numbered_case=ids.numbered_case(self._context.options.project, self._item),
            body=ids.body_digest(getattr(self._item, "function", None)),
            target=Target(backend.name, model, self._context.options.tag),
            version=settings.version,
            group=settings.group,
            bytes=settings.bytes,
            collective=settings.collective,
            flops=settings.flops,
            items=settings.items,
            extra_info=self.extra_info.stored(),
            policy=settings.policy,
            environment=keeper.environment(backend),
            **measured,
        )
        return cleaned(acceptance.without_ambiguous(benchmark, shared_markers.tokens(self._item)))

    def _trace(self, call: Call, backend: Backend, benchmark: Benchmark) -> Iterator[Note]:
        name = benchmark.launch.kernel if benchmark.launch else getattr(call.function, "__name__", "call")
        start_ns = clock.epoch_ns()
        timeline, lack = backend.trace(call, PROFILED_LAUNCHES, name)
        whole = Activity(kind="range", name=benchmark.id, start_ns=start_ns, end_ns=clock.epoch_ns())
        self._timelines.append((whole, *timeline))
        if lack:
            yield Note("trace", lack)

    @contextmanager
    def _sampler(self, keeper: Timekeeper, call: Call, settings: Settings, launch: Launch | None) -> Iterator[Sampler]:
        backend = self.backend(settings)
        label = ids.benchmark_id(self.test, settings)

        def on_batch(phase: str, durations_ns: list[float]) -> None:
            post(phase, durations_ns)
            if keeper.due:
                estimate = units.duration(median(durations_ns[-101:]) * 1e-9)
                keeper.tell(f"{phase}, {len(durations_ns)} launches, {estimate}")

        options = TimerOptions(timer=settings.timer, cache=settings.cache, sync=settings.sync, load=settings.load)
        notice = status_files.measurement(label, backend.device(), launch, (1 + WARMUP_SHARE) * settings.max_time)
        with notice as post, backend.annotate(label), backend.timer(call, options) as timer:
            tail = settings.tail_threshold is not None
            yield Sampler(timer, settings.max_time, settings.threshold, backend.annotate, on_batch, for_tail=tail)
