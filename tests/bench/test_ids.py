import dataclasses
import enum
import functools
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest

from pytest_gpuperf.backends import Call
from pytest_gpuperf.bench import ids
from pytest_gpuperf.options import Settings

Layout = enum.Enum("Layout", "ROWS COLUMNS")


def of_parameter(value):
    return ids.workload(SimpleNamespace(callspec=SimpleNamespace(params={"p": value})), Call(print))


def of_arguments(*args, **kwargs):
    return ids.workload(SimpleNamespace(), Call(print, args, kwargs))


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (1024, 2048),
        (1, "1"),
        ((2, 3), (3, 2)),
        ({"m": 1}, {"m": 2}),
        (np.float16, np.float32),
        (np.dtype("f2"), np.dtype("f4")),
        (Layout.ROWS, Layout.COLUMNS),
        ("x" * 200 + "a", "x" * 200 + "b"),
    ],
)
def test_other_parameter_values_are_another_workload(one, other):
    assert of_parameter(one) != of_parameter(other)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (object(), object()),
        (lambda: 1, lambda: 2),
        (np.int64(4), 4),
        ({"a": 1, "b": 2}, {"b": 2, "a": 1}),
        (Path("/first/checkout/data.npy"), Path("/second/data.npy")),
    ],
)
def test_addresses_order_and_folders_are_not_part_of_a_workload(one, other):
    assert of_parameter(one) == of_parameter(other)


def test_arguments_count_by_shape_and_dtype_but_not_by_value():
    usual = of_arguments([np.zeros((2, 3), "f4")], seed=1)
    assert usual == of_arguments([np.ones((2, 3), "f4")], seed=2)
    assert usual != of_arguments([np.zeros((3, 2), "f4")], seed=1)
    assert usual != of_arguments([np.zeros((2, 3), "f2")], seed=1)
    assert of_arguments(out=np.zeros(2)) != of_arguments(out=np.zeros(3))


def test_parameters_and_names_stay_apart_under_an_id():
    settings = Settings(id="softmax", name="fused")
    assert ids.benchmark_id("a[1]/test_k.py::TestK::test_k[8-f2]", settings) == "softmax[8-f2]::fused"


@dataclasses.dataclass
class Problem:
    rows: int
    causal: bool = False
    note: str = dataclasses.field(default="", repr=False)


class Shape:
    def __init__(self, m, api_key=None):
        self.m, self.api_key, self.seed = m, api_key, id(self)


def keys(*values, name="p{}"):
    """The brackets that the cases of one function get, where pytest has numbered them."""
    items = [Mock(stash={}, callspec=SimpleNamespace(params={"p": value})) for value in values]
    for number, item in enumerate(items):
        item.name = f"test_k[{name.format(number)}]"
    ids.name_cases(items)
    return [next(iter(item.stash.values()), "numbered") for item in items]


@pytest.mark.parametrize(
    ("value", "case"),
    [
        ((128, 64), "[(128, 64)]"),
        (np.dtype("f2"), "[float16]"),
        (np.int64(4096), "[4096]"),
        (Path("/data/a.npy"), "[a.npy]"),
        (Problem(4, note="private"), "[Problem(rows=4)]"),
        (Problem(4, causal=True), "[Problem(rows=4, causal=True)]"),
        (Shape(8, "hunter2"), "[Shape(m=8, api_key='***')]"),
        ((sorted, np.zeros((2, 3), "f4")), "[(sorted, float32[2,3])]"),
        (functools.partial(round, ndigits=2), "[round(('ndigits', 2))]"),
    ],
)
def test_a_case_is_known_by_its_value_wherever_it_stands(value, case):
    assert keys(value, (0,))[0] == keys((0,), value)[1] == case


def test_cases_keep_ids_that_were_chosen_or_that_no_value_replaces():
    assert keys(object(), object(), (1,)) == ["numbered", "numbered", "[(1)]"]
    assert keys((1,), (2,), name="small{}") == keys(0, 1) == keys("p0", "p1") == ["numbered"] * 2
