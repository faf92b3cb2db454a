"""The names of architectures, and kernels' mangled names: for people, and for telling two builds' kernels apart."""

import ctypes
import hashlib
import re
from functools import cache
from typing import Any, NamedTuple, Self

from pytest_gpuperf.records.errors import GpuperfError

_LONGEST = 72  # so that a baseline stays small
# nvcc names what is private to a file after that file's path and its own process, so each build has other names.
_PRIVATE = re.compile(r"(\d+)(_GLOBAL__N_|_INTERNAL_)")
_SHORTEST_ID = 16
_STATIC = re.compile(r"^__nv_static_(\d+)_")
_NUMBA_COUNTER = re.compile(r"B\dv\d+(?=B\d)")  # how many functions the process had compiled before
# CUB and Thrust put their version and the build's architectures into an inner namespace.
_VERSIONED = re.compile(r"(?:(?<=3cub)|(?<=6thrust))(\d+)(?=(?:CUB|THRUST|_V)_\d{6}_)")


class Architecture(NamedTuple):
    """An architecture such as sm_90a. The suffix adds instructions, and changes no limit."""

    number: int
    suffix: str = ""

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read any of 90, 9.0, sm90 and sm_90."""
        if not (found := re.fullmatch(r"(?:sm_?)?([0-9]{1,4}(?:\.[0-9])?)([a-z]?)", text.strip().lower())):
            raise GpuperfError(f"{text!r} is not an architecture, such as sm_90")
        return cls(int(found[1].replace(".", "")), found[2])

    def __str__(self) -> str:
        return f"sm_{self.number}{self.suffix}"


def demangle(name: str) -> str:
    """Demangle a name through the C++ runtime. One that it cannot read stays as it is."""
    if not (name.startswith("_Z") and name.isascii() and name.isprintable()) or (runtime := _cxx_runtime()) is None:
        return name
    if not (address := runtime.__cxa_demangle(name.encode(), None, None, None)):
        return name
    text = ctypes.string_at(address).decode(errors="replace")
    runtime.free(ctypes.c_void_p(address))
    return text


def signature(name: str) -> str:
    """Demangle a kernel's name, without its `void` and without what differs from build to build."""
    return demangle(stable(name)).removeprefix("void ")


def readable(name: str) -> str:
    """Demangle a name and cut it short. It stays distinct, and the same in every build."""
    return shortened(signature(name), stable(name))


def shortened(text: str, identity: str | None = None) -> str:
    if len(text) <= _LONGEST:
        return text
    return f"{text[: _LONGEST - 9]}...{hashlib.sha256((identity or text).encode()).hexdigest()[:6]}"


def stable(name: str) -> str:
    """Still mangled, but without what differs from build to build."""
    if static := _STATIC.match(name):
        name = name[static.end() + int(static[1]) + 1 :]
    name = _NUMBA_COUNTER.sub("", name)
    while versioned := _VERSIONED.search(name):
        name = f"{name[: versioned.start()]}2NS{name[versioned.end() + int(versioned[1]) :]}"
    position = 0
    while private := _PRIVATE.search(name, position):
        # The number may run on from a name that ends in a digit. Two digits are its own if the next name starts there.
        end = private.start(2) + int(private[1][-2:])
        digits = private[1][-2:] if end > private.end() + _SHORTEST_ID and name[end:][:1].isdigit() else private[1][-3:]
        start, replacement = private.start(2) - len(digits), "12_GLOBAL__N_1"
        name = name[:start] + replacement + name[private.start(2) + int(digits) :]
        position = start + len(replacement)
    return name


def without_parameters(text: str) -> str:
    """Cut the list of parameters off a demangled name."""
    depth = 0
    if text.endswith(")"):
        for index in range(len(text) - 1, 0, -1):
            depth += {")": 1, "(": -1}.get(text[index], 0)
            if not depth:
                return text[:index]
    return text


def template(text: str) -> str:
    """Cut the parameters and the template arguments out of a demangled name."""
    text = without_parameters(text)
    while (shorter := re.sub(r"<[^<>]*>", "", text)) != text:
        text = shorter
    return text


@cache
def _cxx_runtime() -> Any:
    try:
        runtime = ctypes.CDLL("libstdc++.so.6")
    except OSError:
        return None
    runtime.__cxa_demangle.restype = ctypes.c_void_p
    return runtime
