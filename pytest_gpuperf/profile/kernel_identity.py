"""Tells when two profilers' spellings name one kernel."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cache

from pytest_gpuperf.kernels.code.names import demangle, without_parameters

# A kernel returns void, which cuBLAS spells as a type to be worked out.
RETURN_TYPE = r"^(?:void|(?:typename )?(?:\w+::)*enable_if<.{0,200}?>::type) "
# Nsight Compute cuts `a::<unnamed>::f` down to `unnamed>::f`, so a bracket straight after a name is a template's.
ANONYMOUS = r"\(anonymous namespace\)::|(?<!\w)<unnamed>::|\bunnamed>::"
_REWRITES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"\.kd$| \[clone [^]]*\]$|\[abi:\w+\]", ""),
        (RETURN_TYPE, ""),
        (ANONYMOUS, ""),
        (r"\b\w+::", ""),
        (r"\b(?:const|volatile|__restrict__|restrict)\b", ""),
        (r"[\[{]?\blambda(?=\()", "{lambda"),  # Nsight Compute drops the bracket of a nested one
        (r" \(instance (\d+)\)\]", r"#\1}"),
        (r"\([\w ]+\)(?=-?\d)", ""),
        (r"\btrue\b", "1"),
        (r"\bfalse\b", "0"),
        (r"\b(\d+)[uUlL]+\b", r"\1"),
        (r"\s+", ""),
    )
]
_MANGLED_PART = re.compile(r"L?(\d{1,4})")


def normalise(name: str) -> str:
    """The function and its template arguments, without the namespaces, casts and parameters that tools disagree on."""
    return without_parameters(_signature(name))


class Matcher:
    """Finds, among one layer's kernel names, those that another layer's name may stand for."""

    def __init__(self, names: Iterable[str]) -> None:
        self._names = set(names)
        self._by_key: list[dict[str, list[str]]] = [defaultdict(list) for _ in _KEYS]
        for name in sorted(self._names):
            for key, index in zip(_KEYS, self._by_key, strict=True):
                index[key(name)].append(name)

    def candidates(self, name: str) -> list[str]:
        """The closest only. The function's name alone counts only where one side has no template arguments."""
        if name in self._names:
            return [name]
        for key, index in zip(_KEYS[:-1], self._by_key, strict=False):
            if found := index.get(key(name)):
                return found
        alike = self._by_key[-1].get(_function(name), [])
        return [other for other in alike if "<" not in normalise(name) or "<" not in normalise(other)]


@cache
def _signature(name: str) -> str:
    text = demangle(name)
    for pattern, replacement in _REWRITES:
        text = pattern.sub(replacement, text)
    return text


def _function(name: str) -> str:
    text = normalise(name)
    return mangled_function(text) if text.startswith("_Z") else text.partition("<")[0]


def mangled_function(text: str) -> str:
    """The function's own name, out of a mangled name that the runtime may be unable to read."""
    nested = text.startswith("_ZN")
    at, last = 2 + nested, text
    while part := _MANGLED_PART.match(text, at):
        at = part.end() + int(part[1])
        last = text[part.end() : at] or text
        if not nested:
            break
    return last


_KEYS: tuple[Callable[[str], str], ...] = (_signature, normalise, _function)
