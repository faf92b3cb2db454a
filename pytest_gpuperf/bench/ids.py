"""Ids of tests and benchmarks, and the workloads that they stand for. None holds a path of this machine."""

import ast
import enum
import hashlib
import inspect
import os
import textwrap
from collections.abc import Callable, Mapping
from functools import cache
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


def test_key(project: Project, item: pytest.Item) -> str:
    """Like a node id, but the same wherever pytest starts."""
    names = [node.name for node in item.listchain() if isinstance(node, pytest.Class | pytest.Item)]
    names = [_without_paths(name, project, parameters(item)) for name in names]
    test = TestId.parse(str(TestId(project.relative(item.path), tuple(names))))
    return test.function + without_credentials(test.case, parameters(item))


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


def _without_paths(name: str, project: Project, given: Mapping[str, object]) -> str:
    for value in given.values():
        if isinstance(value, str) and (path := PurePath(value)).is_absolute() and len(path.parts) > 1:
            inside = project.root is not None and path.is_relative_to(project.root)
            name = name if inside else name.replace(value.encode("unicode_escape").decode(), path.name)
    for folder, replacement in ((project.root, "."), (Path.home(), "~")):
        if folder and len(folder.parts) > 1:
            name = name.replace(f"{folder}{os.sep}", f"{replacement}/")
    return name


def plain(value: object, depth: int = 0) -> str | None:
    """A parameter as text that is the same in every process; None for objects that have no such text."""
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
            parts = [plain(member, depth + 1) or "?" for member in members]
            return shortened(f"({', '.join(parts if isinstance(value, list | tuple) else sorted(parts))})")
    return str(value) if isinstance(value, np.dtype) or type(value).__name__ == "dtype" else None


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
