"""The settings of one measurement: the ini file's, then the command line's, the marker's and the call's."""

import difflib
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any

from pytest_gpuperf.gate import acceptance
from pytest_gpuperf.records.benchmark import DEFAULT_THRESHOLD, Policy
from pytest_gpuperf.records.errors import GpuperfError
from pytest_gpuperf.records.ranks import BUS_FACTORS
from pytest_gpuperf.records.units import parse_duration, parse_percent, parse_size

_LIMITS = ("max_registers", "min_occupancy", "max_memory", "max_allocations", "max_kernels")


@dataclass(frozen=True, kw_only=True)
class Settings:
    name: str | None = None
    id: str | None = None
    group: str | None = None
    version: int = 1
    setup: Callable[[], Any] | None = None
    bytes: float | None = None
    collective: str | None = None
    flops: float | None = None
    items: float | None = None
    relative_to: str | Mapping[str, object] | None = None
    min_speedup: float | None = None
    asserted: bool = False
    backend: str = "cuda"
    timer: str | None = None
    cache: str = "cold"
    load: str = "rested"
    sync: bool = False
    max_time: float = 1.0
    threshold: float = DEFAULT_THRESHOLD
    own_threshold: bool = False
    tail_threshold: float | None = None
    host_threshold: float | None = None
    memory_threshold: float | None = None
    max_registers: int | None = None
    min_occupancy: float | None = None
    max_memory: int | None = None
    max_allocations: int | None = None
    max_kernels: int | None = None
    inspect: bool = True
    budget: float | None = None
    gate: bool = True
    accept: tuple[str, ...] = ()

    def updated(self, given: Mapping[str, Any], where: str) -> "Settings":
        """With a test's own settings on top. None leaves a setting as it is."""
        values = {}
        for name, value in given.items():
            if name not in PARSERS:
                near = difflib.get_close_matches(name, PARSERS, n=1)
                hint = f"did you mean {near[0]}?" if near else f"the settings are {', '.join(PARSERS)}"
                raise GpuperfError(f"{where} has no setting called {name}; {hint}")
            if value is not None:
                values[name] = parsed(PARSERS[name], value, f"{name} in {where}")
        # Each parameter of a test prints a marker of its own, and all of them are pasted.
        values["accept"] = tuple(dict.fromkeys((*self.accept, *values.get("accept", ()))))
        return replace(self, **values, own_threshold=self.own_threshold or "threshold" in values)

    @property
    def policy(self) -> Policy:
        return Policy(
            threshold=self.threshold,
            own_threshold=self.own_threshold,
            tail_threshold=self.tail_threshold,
            host_threshold=self.host_threshold,
            memory_threshold=self.memory_threshold,
            limits={name: limit for name in _LIMITS if (limit := getattr(self, name)) is not None},
            budget_s=self.budget,
            min_speedup=self.min_speedup,
            asserted=self.asserted,
            gate=self.gate,
            accept=self.accept,
        )


def parsed(parser: Callable[[Any], Any], value: object, where: str) -> Any:
    try:
        return parser(value)
    except GpuperfError as error:
        raise GpuperfError(f"{where}: {error}") from None


def text(value: object) -> str:
    if not isinstance(value, str) or not value.strip() or not value.isprintable():
        raise GpuperfError(f"expected a line of text, got {value!r}")
    return value


def whole(least: int) -> Callable[[object], int]:
    def parse(value: object) -> int:
        number = int(value) if isinstance(value, str) and value.strip().isdecimal() else value
        if isinstance(number, bool) or not isinstance(number, Integral) or int(number) < least:
            raise GpuperfError(f"expected a whole number of {least} or more, got {value!r}")
        return int(number)

    return parse


def _switch(value: object) -> bool:
    if not isinstance(value, bool):
        raise GpuperfError(f"expected True or False, got {value!r}")
    return value


def _amount(value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 <= float(value) < math.inf:
        raise GpuperfError(f"expected a finite number of zero or more, got {value!r}")
    return float(value)


def _factor(value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not 1e-6 <= float(value) <= 1e6:
        raise GpuperfError(f"expected a factor above zero, such as 1.5, got {value!r}")
    return float(value)


def _reference(value: object) -> object:
    if isinstance(value, str):
        return text(value)
    if not isinstance(value, Mapping) or not value or not all(isinstance(name, str) for name in value):
        raise GpuperfError(
            f'expected a measurement\'s name, or a parameter as in {{"provider": "eager"}}, got {value!r}'
        )
    return value


def _function(value: object) -> object:
    if not callable(value):
        raise GpuperfError(f"expected a function, got a {type(value).__name__}")
    return value


def _occupancy(value: object) -> float:
    if (share := parse_percent(value)) > 1:
        raise GpuperfError(f"{value!r} is more than a multiprocessor holds")
    return share


def _collective(value: object) -> object:
    if not isinstance(value, str) or value not in BUS_FACTORS:
        raise GpuperfError(f"expected one of {', '.join(BUS_FACTORS)}, got {value!r}")
    return value


def _either(first: str, second: str) -> Callable[[object], object]:
    def parse(value: object) -> object:
        if value not in (first, second):
            raise GpuperfError(f"expected {first!r} or {second!r}, got {value!r}")
        return value

    return parse


PARSERS: dict[str, Callable[[Any], Any]] = {
    "name": text,
    "id": text,
    "group": text,
    "version": whole(1),
    "setup": _function,
    "bytes": _amount,
    "collective": _collective,
    "flops": _amount,
    "items": _amount,
    "relative_to": _reference,
    "min_speedup": _factor,
    "backend": text,
    "timer": text,
    "cache": _either("cold", "warm"),
    "load": _either("rested", "sustained"),
    "sync": _switch,
    "max_time": parse_duration,
    "threshold": parse_percent,
    "tail_threshold": parse_percent,
    "host_threshold": parse_percent,
    "memory_threshold": parse_percent,
    "max_registers": whole(1),
    "min_occupancy": _occupancy,
    "max_memory": parse_size,
    "max_allocations": whole(0),
    "max_kernels": whole(0),
    "inspect": _switch,
    "budget": parse_duration,
    "gate": _switch,
    "accept": acceptance.tokens,
}
