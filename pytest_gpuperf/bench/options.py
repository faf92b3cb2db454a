"""The options of a whole run, from the command line and the project's ini file."""

from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import pytest

from pytest_gpuperf.bench import flags
from pytest_gpuperf.gate.gate import change_test
from pytest_gpuperf.options import OPTIONS, SETTINGS, Settings
from pytest_gpuperf.records.errors import GpuperfError
from pytest_gpuperf.records.statistics import Verdict
from pytest_gpuperf.report import annotations, outputs
from pytest_gpuperf.store import files
from pytest_gpuperf.store.project import Project, find_project
from pytest_gpuperf.store.storage import Storage, open_storage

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
    values = {name: source.value(name) for name in OPTIONS}
    compare = values["compare"]
    asked = {name: values[name] for name in ("save", "append") if config.getoption(f"gpuperf_{name}") is not None}
    gates_too = config.getoption("gpuperf_compare") or flags.typed(config, "--gpuperf")
    if asked and not gates_too:
        compare = None  # the ini file's default must not turn a save into a gate
    elif not asked and not (config.getoption("gpuperf") or config.getoption("gpuperf_compare")):  # nor the reverse
        asked = {name: values[name] for name in ("save", "append") if values[name]}
    if len(asked) > 1:
        raise GpuperfError("give --gpuperf-save or --gpuperf-append, not both: a save also adds to the history")
    save = next(iter(asked.values()), None)
    if config.getoption("gpuperf_prune") and "save" not in asked:
        raise GpuperfError("--gpuperf-prune works while saving: add --gpuperf-save NAME")
    return Options(
        project=project,
        storage=open_storage(
            values["storage"],
            source.base("storage"),
            project.default_storage(tests, config.invocation_params.dir),
            change_test,
        ),
        repository=project.root or tests,
        append="append" in asked,
        settings=Settings(**{name: value for name, value in values.items() if name in SETTINGS}),
        save=save,
        compare=compare,
        gating=save is None or compare is not None or bool(gates_too),
        prune=bool(values["prune"]),
        runs=values["runs"] or (SAVED_RUNS if save else 1),
        fail_on=values["fail_on"],
        allow=values["allow"] or frozenset(),
        tag=values["tag"] or "",
        device=values["device"],
        architectures=values["arch"] or (),
        child_timeout_s=values["child_timeout"],
        json=source.path("json"),
        trace=source.path("trace"),
        reports=outputs.report_paths({kind: source.path(kind) for kind in outputs.KINDS}),
        annotate=annotations.wanted(values["annotations"]),
    )


def _project(config: pytest.Config, tests: Path) -> Project:
    """Refuses a run in which pytest mistook an option's value for a test path, and so lost the ini file."""
    project = find_project(tests)
    if not _ini_dropped(config, project) or all(key.startswith("gpuperf_") for key in project.settings):
        return project
    args = [str(arg) for arg in config.invocation_params.args]
    taking_values = {option.flag for option in OPTIONS.values() if option.metavar}
    for flag, value in pairwise(args):
        if flag in taking_values and (config.invocation_params.dir / value).exists():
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

    def value(self, name: str) -> Any:
        option = OPTIONS[name]
        if (given := self.config.getoption(option.key)) is not None:
            return option.read(given, option.flag)
        given = self._ini(option.key)
        return option.read(None if given == "" else given, f"{option.key} in {self._ini_file}")

    def path(self, name: str) -> Path | None:
        given = self.value(name)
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
        return flags.ini_value(self.config, key)
