"""The cases of a parametrised test that `relative_to` sets beside one another."""

import dataclasses
from collections.abc import Generator, Mapping, Sequence
from functools import cached_property
from pathlib import PurePath

import pytest

from pytest_gpuperf.bench import flags, ids, shared_markers
from pytest_gpuperf.records.benchmark import Relative, parameter_value
from pytest_gpuperf.records.credentials import cleaned
from pytest_gpuperf.records.errors import GpuperfError
from pytest_gpuperf.records.ids import TestId
from pytest_gpuperf.store.project import Project

RelativeTo = str | Mapping[str, object]
"""A measurement's name, or the values of parameters."""
_Labels = tuple[tuple[str, str], ...]


class Cases:
    """Every case of one test function, selected or not, so that all selections agree on what they are called."""

    def __init__(self, items: Sequence[pytest.Item]) -> None:
        self._items = items
        self._grids: dict[frozenset[str], dict[pytest.Item, tuple[_Labels, _Labels]]] = {}
        self._by_place: dict[tuple[_Labels, _Labels], pytest.Item] = {}

    def place(self, project: Project, item: pytest.Item, relative_to: RelativeTo) -> Relative:
        order = (self._positions[item], 0)
        if isinstance(relative_to, str):
            case = TestId.parse(ids.test_key(project, item)).case
            return Relative(row=cleaned(self._labels[item]), reference=relative_to, reference_case=case, order=order)
        wanted, reference = self._column(item, relative_to), self._reference(item, relative_to)
        row, column = self._grid(frozenset(relative_to))[item]
        return Relative(
            row=cleaned(dict(row)),
            column=cleaned(dict(column)),
            reference=", ".join(cleaned(dict(wanted)).values()),
            reference_case=TestId.parse(ids.test_key(project, reference)).case if reference else None,
            order=order,
        )

    @cached_property
    def references(self) -> dict[pytest.Item, pytest.Item]:
        """For each case whose marker names parameters, its reference. A bad marker fails its own test."""
        found: dict[pytest.Item, pytest.Item] = {}
        for item in self._items:
            if isinstance(relative_to := marked(item, "relative_to"), Mapping):
                try:
                    reference = self._reference(item, relative_to)
                except GpuperfError:
                    continue
                found |= {item: reference} if reference else {}
        return found

    def _reference(self, item: pytest.Item, relative_to: Mapping[str, object]) -> pytest.Item | None:
        column = self._column(item, relative_to)
        return self._by_place.get((self._grid(frozenset(relative_to))[item][0], column))

    def _column(self, item: pytest.Item, relative_to: Mapping[str, object]) -> _Labels:
        """The reference's labels. A value is given as itself, or by its label."""
        if unknown := [name for name in relative_to if name not in self._values]:
            known = ", ".join(self._values) or "none"
            raise GpuperfError(f"relative_to names {unknown[0]!r}, which is no parameter of this test (it has {known})")
        column = []
        for name in (name for name in self._labels[item] if name in relative_to):
            given, values = relative_to[name], self._values[name]
            label = next((label for label, value in values.items() if value is given), _shown(given))
            if label is None or label not in values:
                raise GpuperfError(f"relative_to asks for {name}={given!r}, but its values are {', '.join(values)}")
            column.append((name, label))
        return tuple(column)

    def _grid(self, names: frozenset[str]) -> dict[pytest.Item, tuple[_Labels, _Labels]]:
        """Each case's row and column. A function that goes with the column, as in ("eager", eager), is in neither."""
        if names not in self._grids:
            columns = {item: _only(labels, names) for item, labels in self._labels.items()}
            count = len(set(columns.values()))
            functions = {name for name, values in self._values.items() if all(map(callable, values.values()))}
            following = {
                name
                for name in functions
                if len(self._values[name]) > 1
                and len({(columns[item], labels[name]) for item, labels in self._labels.items()}) == count
            }
            rest = frozenset(self._values.keys() - names - following)
            grid = {item: (_only(labels, rest), columns[item]) for item, labels in self._labels.items()}
            self._grids[names] = grid
            self._by_place |= {place: item for item, place in reversed(grid.items())}
        return self._grids[names]

    @cached_property
    def _positions(self) -> dict[pytest.Item, int]:
        return {item: position for position, item in enumerate(self._items)}

    @cached_property
    def _labels(self) -> dict[pytest.Item, dict[str, str]]:
        by_name = {name: self._labels_of(name) for name in ids.parameters(self._items[0])}
        return {item: {name: by_name[name][index] for name in by_name} for index, item in enumerate(self._items)}

    @cached_property
    def _values(self) -> dict[str, dict[str, object]]:
        """Of each parameter, by label."""
        names = ids.parameters(self._items[0])
        return {name: {self._labels[item][name]: ids.parameters(item)[name] for item in self._items} for name in names}

    def _labels_of(self, name: str) -> Sequence[str]:
        """For each case: the value as text, or else the id that it was given, or else its number."""
        values = [ids.parameters(item)[name] for item in self._items]
        texts = [_shown(value) for value in values]
        keys = [_identity(value, text) for value, text in zip(values, texts, strict=True)]
        numbers = {key: number for number, key in enumerate(dict.fromkeys(keys))}
        own_ids = zip(*(item.callspec._idlist for item in self._items), strict=False)  # type: ignore[attr-defined]
        for labels in (texts, *own_ids):
            if all(labels) and len(set(labels)) == len(set(zip(labels, keys, strict=True))) == len(numbers):
                return [str(label) for label in labels]
        return [f"{name}{numbers[key]}" for key in keys]


_CASES = pytest.StashKey[Cases]()


def cases(item: pytest.Item) -> Cases:
    if _CASES not in item.stash:
        item.stash[_CASES] = Cases([item])
    return item.stash[_CASES]


def reference_of(item: pytest.Item) -> pytest.Item | None:
    return cases(item).references.get(item) if flags.is_benchmark(item) else None


def is_reference(item: pytest.Item) -> bool:
    return flags.is_benchmark(item) and item in cases(item).references.values()


def marked(item: pytest.Item, setting: str) -> object:
    """As the closest marker gives it, unchecked."""
    given = (marker.kwargs.get(setting) for marker in item.iter_markers("gpuperf"))
    return next((value for value in given if value is not None), None)


class RivalHooks:
    """Of a run that measures."""

    @pytest.hookimpl(wrapper=True)
    def pytest_pycollect_makeitem(self) -> Generator[None, object, object]:
        made = yield
        if isinstance(made, list) and (items := [each for each in made if isinstance(each, pytest.Function)]):
            ids.name_cases(items)
            together = Cases(items)
            for item in items:
                item.stash[_CASES] = together
                shared_markers.count(item)
        return made

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(self, config: pytest.Config, items: list[pytest.Item]) -> Generator[None]:
        """Under `--lf` and `--sw`, a test that is run again brings its reference along."""
        yield
        if any(config.getoption(name, False) for name in ("lf", "stepwise")):
            selected, together = set(items), []
            for item in items:
                reference = reference_of(item)
                together += [reference, item] if reference and reference not in selected else [item]
            items[:] = dict.fromkeys(together)


def _only(labels: Mapping[str, str], names: frozenset[str]) -> _Labels:
    return tuple(pair for pair in labels.items() if pair[0] in names)


def _shown(value: object) -> str | None:
    """None for an object with no text that is the same in every process."""
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, dict | list | tuple):
        parts = [_shown(each) for each in (value.values() if isinstance(value, dict) else value)]
        prefixes = [f"{key}=" for key in value] if isinstance(value, dict) else [""] * len(parts)
        return None if None in parts else f"({', '.join(map('{}{}'.format, prefixes, parts))})"
    if (text := ids.plain(value)) is not None:
        return str(parameter_value(text)) if isinstance(value, str | PurePath) else text
    name = getattr(value, "__name__", None)
    return name if isinstance(name, str) and name.isidentifier() else None


def _identity(value: object, text: str | None) -> object:
    """Equal for the cases that have the same value."""
    if isinstance(value, str | PurePath):
        return value
    return id(value) if text is None or callable(value) else (type(value), text)
