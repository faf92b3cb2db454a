"""The options of a whole run, from the command line and the project's ini file."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import pytest

from pytest_gpuperf.bench import flags
from pytest_gpuperf.bench.settings import PARSERS, Settings, parsed, text, whole
from pytest_gpuperf.gate.gate import DEFAULT_FAIL_ON, change_test, parse_fail_on
from pytest_gpuperf.gate.run_checks import parse_allowances
from pytest_gpuperf.measure.launcher import DEFAULT_TIMEOUT_S
from pytest_gpuperf.records.errors import GpuperfError
from pytest_gpuperf.records.statistics import Verdict
from pytest_gpuperf.records.units import parse_duration
from pytest_gpuperf.report import annotations, outputs
from pytest_gpuperf.store import files
from pytest_gpuperf.store.project import Project, find_project
from pytest_gpuperf.store.storage import Storage, check_name, check_reference, open_storage

DEFAULT_BASELINE = "baseline"
SAVED_RUNS = 5  # enough to measure each benchmark's noise between processes, where fewer leave it partly assumed


@dataclass(frozen=True, kw_only=True)
class Options:
    project: Project
    storage: Storage
    settings: Settings
    save: str | None
    append: bool
    """What is saved goes only to the history."""
    repository: Path
    compare: str | None
    gating: bool
    """Whether verdicts can fail tests."""
    prune: bool
    runs: int
    fail_on: frozenset[Verdict]
    allow: frozenset[str]
    tag: str
    device: int | None
    architectures: tuple[str, ...]
    child_timeout_s: float
    json: Path | None
    trace: Path | None
    reports: dict[str, Path]
    annotate: bool

    @property
    def baseline(self) -> str:
        """The name to compare with. A save that does not gate is compared with what it replaces."""
        return self.compare or (DEFAULT_BASELINE if self.gating else str(self.save))


def read_options(config: pytest.Config, tests: Path) -> Options:
    """`tests` is the folder that holds the benchmarks; the project is found from there, not from pytest's root."""
    project = _project(config, tests)
    source = _Source(config, project)
    given = {name: source.value(name, PARSERS[name]) for name in flags.VALUES if name in PARSERS}
    compare = source.value("compare", check_reference)
    typed = [name for name in ("save", "append") if config.getoption(f"gpuperf_{name}") is not None]
    asked = {name: source.value(name, check_name) for name in typed}
    gates_too = config.getoption("gpuperf_compare") or flags.typed(config, "--gpuperf")
    if asked and not gates_too:
        compare = None  # the ini file's default must not turn a save into a gate
    elif not asked and not (config.getoption("gpuperf") or config.getoption("gpuperf_compare")):  # nor the reverse
        asked = {name: value for name in ("save", "append") if (value := source.value(name, check_name))}
    if len(asked) > 1:
        raise GpuperfError("give --gpuperf-save or --gpuperf-append, not both: a save also adds to the history")
    save = next(iter(asked.values()), None)
    if config.getoption("gpuperf_prune") and "save" not in asked:
        raise GpuperfError("--gpuperf-prune works while saving: add --gpuperf-save NAME")
    fail_on = source.value("fail_on", parse_fail_on)
    return Options(
        project=project,
        storage=open_storage(
            source.value("storage", text),
            source.base("storage"),
            project.default_storage(tests, config.invocation_params.dir),
            change_test,
        ),
        repository=project.root or tests,
        append="append" in asked,
        settings=Settings(**{name: value for name, value in given.items() if value is not None}),
        save=save,
        compare=compare,
        gating=save is None or compare is not None or bool(gates_too),
        prune=bool(source.value("prune", lambda value: str(value).lower() in ("true", "yes", "on", "1"))),
        runs=source.value("runs", whole(1)) or (SAVED_RUNS if save else 1),
        fail_on=parse_fail_on(DEFAULT_FAIL_ON) if fail_on is None else fail_on,
        allow=source.value("allow", parse_allowances) or frozenset(),
        tag=source.value("tag", text) or "",
        device=source.value("device", whole(0)),
        architectures=tuple((source.value("arch", text) or "").replace(",", " ").split()),
        child_timeout_s=source.value("child_timeout", parse_duration) or DEFAULT_TIMEOUT_S,
        json=source.path("json"),
        trace=source.path("trace"),
        reports=outputs.report_paths({kind: source.path(kind) for kind in outputs.KINDS}),
        annotate=annotations.wanted(source.value("annotations", annotations.parse_when) or "auto"),
    )


def _project(config: pytest.Config, tests: Path) -> Project:
    """Refuses a run in which pytest mistook an option's value for a test path, and so lost the ini file."""
    project = find_project(tests)
    if not _ini_dropped(config, project) or all(key.startswith("gpuperf_") for key in project.settings):
        return project
    args = [str(arg) for arg in config.invocation_params.args]
    for flag, value in pairwise(args):
        if flag in map(flags.flag, flags.VALUES) and (config.invocation_params.dir / value).exists():
            raise GpuperfError(
                f"pytest took {value} for a test path, because it exists, and so did not read {project.config_file}. "
                f"Write it with an equals sign: {flag}={value}"
            )
    return project


def _ini_dropped(config: pytest.Config, project: Project) -> bool:
    if project.config_file is None or config.getoption("inifilename"):
        return False
    return config.inipath is None or config.inipath.resolve() != project.config_file.resolve()


@dataclass(frozen=True)
class _Source:
    config: pytest.Config
    project: Project

    def value(self, name: str, parser: Callable[[Any], Any]) -> Any:
        if (given := self.config.getoption(f"gpuperf_{name}")) is not None:
            return parsed(parser, given, flags.flag(name))
        given = self._ini(f"gpuperf_{name}")
        return None if given in (None, "") else parsed(parser, given, f"gpuperf_{name} in {self._ini_file}")

    def path(self, name: str) -> Path | None:
        given = self.value(name, text)
        return None if given is None else self.base(name) / files.expanded(given)

    def base(self, name: str) -> Path:
        """A relative path starts where it was written: in the starting folder, or beside the ini file."""
        in_ini = self.config.getoption(f"gpuperf_{name}") is None
        return self._ini_file.parent if in_ini and self._ini_file else self.config.invocation_params.dir

    @property
    def _ini_file(self) -> Path | None:
        return self.project.config_file if _ini_dropped(self.config, self.project) else self.config.inipath

    def _ini(self, key: str) -> object:
        overridden = any(entry.startswith(f"{key}=") for entry in self.config.getoption("override_ini") or ())
        if _ini_dropped(self.config, self.project) and not overridden:
            return self.project.settings.get(key)
        try:
            return self.config.getini(key)
        except (TypeError, ValueError, pytest.UsageError):  # a TOML number, where pytest wants text
            return self.project.settings.get(key)


def early_value(config: pytest.Config, name: str) -> object:
    """An option as it was given, for what is needed before the tests are collected."""
    try:
        return flags.given(config, name)
    except (TypeError, ValueError, pytest.UsageError):  # a TOML number or list, where pytest wants text
        return find_project(config.rootpath).settings.get(f"gpuperf_{name}")
