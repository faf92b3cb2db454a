"""Kernels' mangled names, for people and for telling which kernels of two builds are one."""

import ctypes
import hashlib
import re
from functools import cache
from typing import Any

_LONGEST = 72  # so that a baseline stays small
# nvcc names what is private to a file after that file's path and its own process, so each build has other names.
_PRIVATE = re.compile(r"(\d+)(_GLOBAL__N_|_INTERNAL_)")
_SHORTEST_ID = 16
_STATIC = re.compile(r"^__nv_static_(\d+)_")


def demangled(name: str) -> str:
    if not name.startswith("_Z") or (library := _cxx_library()) is None:
        return name
    if not (address := library["demangle"](name.encode(), None, None, None)):
        return name
    text = ctypes.string_at(address).decode()
    library["free"](ctypes.c_void_p(address))
    return text.removeprefix("void ")


def readable(name: str) -> str:
    """Demangled and cut short, yet still distinct, and the same in every build."""
    text = demangled(name := stable(name))
    if len(text) <= _LONGEST:
        return text
    return f"{text[: _LONGEST - 9]}...{hashlib.sha256(name.encode()).hexdigest()[:6]}"


def stable(name: str) -> str:
    """Still mangled, but without what differs from build to build."""
    if static := _STATIC.match(name):
        name = name[static.end() + int(static[1]) + 1 :]
    position = 0
    while private := _PRIVATE.search(name, position):
        # The number may run on from a name that ends in a digit. Two digits are its own if the next name starts there.
        end = private.start(2) + int(private[1][-2:])
        digits = private[1][-2:] if end > private.end() + _SHORTEST_ID and name[end:][:1].isdigit() else private[1][-3:]
        start, replacement = private.start(2) - len(digits), "12_GLOBAL__N_1"
        name = name[:start] + replacement + name[private.start(2) + int(digits) :]
        position = start + len(replacement)
    return name


def without_parameters(name: str) -> str:
    text, depth = demangled(stable(name)), 0
    for index in range(len(text) - 1, 0, -1) if text.endswith(")") else ():
        if not (depth := depth + {")": 1, "(": -1}.get(text[index], 0)):
            return text[:index]
    return text


def template(name: str) -> str:
    """Without its parameters and its template arguments."""
    text = without_parameters(name)
    while (shorter := re.sub(r"<[^<>]*>", "", text)) != text:
        text = shorter
    return text


@cache
def _cxx_library() -> dict[str, Any] | None:
    try:
        demangle = ctypes.CDLL("libstdc++.so.6")["__cxa_demangle"]
    except OSError:
        return None
    demangle.restype = ctypes.c_void_p
    return {"demangle": demangle, "free": ctypes.CDLL(None).free}
