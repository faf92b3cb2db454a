"""Ids of tests and benchmarks, and the workloads that they stand for. None holds a path of this machine."""

import ast
import enum
import hashlib
import inspect
import os
import textwrap
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import MISSING, fields, is_dataclass
from functools import cache, partial
from pathlib import Path, PurePath
from typing import Any

import numpy as np
import pytest

from pytest_gpuperf.backends import Call
from pytest_gpuperf.options import Settings
from pytest_gpuperf.records.benchmark import Workload
from pytest_gpuperf.records.credentials import hidden, shortened, without_credentials
from pytest_gpuperf.records.ids import TestId
from pytest_gpuperf.store.project import Project

_DEEPEST = 3
_MOST_ITEMS = 16
_CASE = pytest.StashKey[str]()


def name_cases(items: Sequence[pytest.Item]) -> None:
    """Note the values in place of pytest's numbers, for those of one function's cases that their values tell apart."""
    cases = {}
    for item in items:
        numbered = {name: value for name, value in parameters(item).items() if name in item.name}
        texts = {name: text for name, value in numbered.items() if (text := plain(hidden(name, value), objects=True))}
        cases[item] = _own_id(item).with_values(texts).case
    uses = Counter(cases.values())
    for item, case in cases.items():
        if uses[case] == 1 and not item.name.endswith(case):
            item.stash[_CASE] = case


def test_key(project: Project, item: pytest.Item) -> str:
    """Return an id like the node's, but the same wherever pytest starts and wherever the case is in its list."""
    names = [node.name for node in item.listchain() if isinstance(node, pytest.Class | pytest.Item)]
    test = TestId.parse("::".join([project.relative(item.path), *names]))
    return test.function + _public(item.stash.get(_CASE, test.case), project, item)


def numbered_case(project: Project, item: pytest.Item) -> str | None:
    """Return pytest's own brackets, if the test's key has others."""
    return _public(_own_id(item).case, project, item) if _CASE in item.stash else None


def benchmark_id(test: str, settings: Settings) -> str:
    """An `id` stands for the file and the function; the parameters and the measurement's name still follow it."""
    stem = settings.id + TestId.parse(test).case if settings.id else test
    return without_credentials(f"{stem}::{settings.name}" if settings.name else stem)


def workload(item: pytest.Item, call: Call) -> Workload:
    given = {name: hidden(name, value) for name, value in parameters(item).items()}
    return Workload(
        parameters={name: text for name in sorted(given) if (text := plain(given[name])) is not None},
        arguments=(*map(_shape, call.args), *(f"{name}={_shape(call.kwargs[name])}" for name in sorted(call.kwargs))),
    )


@cache
def body_digest(function: Callable[..., object] | None) -> str | None:
    """A digest of a test's arguments and statements. Its name, markers, docstring and layout play no part."""
    if function is None:
        return None
    try:
        definition = ast.parse("if True:\n" + textwrap.indent(inspect.getsource(function), " ")).body[0].body[0]  # type: ignore[attr-defined]
    except (OSError, TypeError, SyntaxError):
        return None
    if not isinstance(definition, ast.FunctionDef | ast.AsyncFunctionDef):
        return None
    statements = definition.body[1:] if ast.get_docstring(definition) else definition.body
    text = "\n".join(map(ast.unparse, (definition.args, *statements)))
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:8]


def parameters(item: pytest.Item) -> Mapping[str, object]:
    return getattr(getattr(item, "callspec", None), "params", {})


def _own_id(item: pytest.Item) -> TestId:
    return TestId.parse(f"::{item.name}")


def _public(case: str, project: Project, item: pytest.Item) -> str:
    """Return a case's brackets without this machine's paths, and without credentials."""
    for value in parameters(item).values():
        if isinstance(value, str) and (path := PurePath(value)).is_absolute() and len(path.parts) > 1:
            inside = project.root is not None and path.is_relative_to(project.root)
            case = case if inside else case.replace(value.encode("unicode_escape").decode(), path.name)
    for folder, replacement in ((project.root, "."), (Path.home(), "~")):
        if folder and len(folder.parts) > 1:
            case = case.replace(f"{folder}{os.sep}", f"{replacement}/")
    return without_credentials(case, parameters(item))


def plain(value: object, depth: int = 0, objects: bool = False) -> str | None:
    """Return a parameter as text that is the same in every process, or None. Only with `objects` do those have any."""
    match value:
        case enum.Enum():
            return value.name
        case np.generic():
            return plain(value.item())
        case None | bool() | int() | float() | complex() | range():
            return repr(value)
        case PurePath():
            return repr(value.name)
        case str():
            return repr(shortened(PurePath(value).name if PurePath(value).is_absolute() else value))
        case type():
            return value.__name__
        case list() | tuple() | set() | frozenset() | dict() if depth < _DEEPEST:
            members = value.items() if isinstance(value, dict) else value
            parts = [plain(member, depth + 1, objects) or "?" for member in members]
            return shortened(f"({', '.join(parts if isinstance(value, list | tuple) else sorted(parts))})")
    if isinstance(value, np.dtype) or type(value).__name__ == "dtype":
        return str(value)
    if objects and depth < _DEEPEST:
        with suppress(Exception):  # a class may have no signature, and its properties may raise anything
            return _described(value, depth)
    return None


def _described(value: Any, depth: int) -> str:
    """Describe an object by what it was made from, which leaves out any state of its own making, such as a seed."""
    if inspect.isroutine(value):
        return str(value.__name__)
    if isinstance(getattr(value, "shape", None), tuple) and hasattr(value, "dtype") and not is_dataclass(value):
        return _shape(value)
    if isinstance(value, partial):
        return f"{plain(value.func, depth, True)}{plain((*value.args, *value.keywords.items()), depth, True)}"
    defaults = {name: each.default for name, each in inspect.signature(type(value)).parameters.items()}
    for field in fields(value) if is_dataclass(value) else ():
        if not field.repr or field.default_factory is not MISSING:
            defaults.pop(field.name, None)
    given = {}
    for name, default in defaults.items():
        text = plain(hidden(name, getattr(value, name, default)), depth + 1, objects=True)
        if text and text != plain(default, depth + 1, objects=True):  # so that a new field changes no id
            given[name] = text
    return shortened(f"{type(value).__name__}({', '.join(f'{name}={text}' for name, text in given.items())})")


def _shape(value: Any, depth: int = 0) -> str:
    """An argument's shape and dtype. Values are left out, since inputs are often random."""
    if isinstance(value, type):
        return value.__name__
    if isinstance(getattr(value, "shape", None), tuple) and hasattr(value, "dtype"):
        dtype = str(value.dtype).removeprefix("torch.")
        return f"{dtype}[{','.join(map(str, value.shape))}]" if value.shape else dtype
    if isinstance(value, list | tuple | dict):
        members = list(value.values() if isinstance(value, dict) else value)
        if depth < _DEEPEST and 0 < len(members) <= _MOST_ITEMS:
            return f"({', '.join(_shape(member, depth + 1) for member in members)})"
    if isinstance(value, list | tuple | dict | set | bytes | bytearray | range):
        return f"{type(value).__name__}[{len(value)}]"
    # Which class or function is passed is the code under test, not its input.
    return type(value).__name__ if value is None or isinstance(value, int | float | complex | str) else "object"
