"""Short forms of kernel names that stay distinct."""

import re
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import cached_property

from pytest_gpuperf.profile.kernel_identity import ANONYMOUS, RETURN_TYPE, mangled_function
from pytest_gpuperf.records.ids import TestId

_RETURN_TYPE = re.compile(RETURN_TYPE)
_NOISE = re.compile(rf"{ANONYMOUS}|\b\w+::|\((?:unsigned )?(?:int|bool|long)\)(?=-?\d)")
_FUNCTION = re.compile(rf"(?:{ANONYMOUS}|\w+::)*(\w+)(?=[<(]|\[v\d)")
_WORD = re.compile(r"\w+")
_FUNCTOR = re.compile(r"Functor|_kernel_(?:cuda|impl)$")  # in PyTorch, these name what a generic kernel computes
_MARK_WIDTH = 5
_HINT_WORDS = 3  # More do not fit a column; a checksum tells apart what these cannot.


def cut(text: str, width: int) -> str:
    """Without its middle, since names differ at either end."""
    if len(text) <= width:
        return text
    tail = (width - 2) // 2
    return f"{text[: width - 2 - tail]}..{text[len(text) - tail :]}"


def function_of(name: str) -> str:
    """A C++ kernel's bare name; any other name, without the file of a test."""
    if name.startswith("_Z"):
        return mangled_function(name)
    found = _FUNCTION.match(_RETURN_TYPE.sub("", name))
    if found:
        return found[1]
    test = TestId.parse(name)
    return test.local if test.in_python_file else name


class ShortNames:
    """Shortens a name against all the kernels of a profile, so that it reads alike in every table."""

    def __init__(self, names: Iterable[str]) -> None:
        self._families: dict[str, _Family] = defaultdict(_Family)
        for name in names:
            self._families[function_of(name)].names.add(name)

    def fit(self, names: Iterable[str], width: int) -> dict[str, str]:
        """A different label for each name, of at most `width` characters."""
        labels = {name: self._label(name, width) for name in names}
        for clashing in _clashes(labels):
            columns = enumerate(zip(*clashing, strict=False))
            common = next((at for at, chars in columns if len(set(chars)) > 1), min(map(len, clashing)))
            for name in clashing:
                head, rest = name[: width // 3], name[name.rfind("_", max(0, common - 12), common) + 1 or common :]
                if function_of(name) == name:
                    labels[name] = f"{head}..{cut(rest, width - len(head) - 2)}"
        for clashing in _clashes(labels):
            for name in clashing:
                mark = zlib.crc32(name.encode(errors="replace")) & 0xFFFF
                labels[name] = f"{cut(labels[name], width - _MARK_WIDTH)}~{mark:04x}"
        for clashing in _clashes(labels):
            for number, name in enumerate(sorted(clashing), 1):
                labels[name] = f"{cut(labels[name], width - 1 - len(str(number)))}~{number}"
        return labels

    def _label(self, name: str, width: int) -> str:
        function = function_of(name)
        if len(name) <= width or function == name:
            return cut(name, width)
        family, plain = self._families[function], _plain(name)
        if len(plain) <= width and family.plain_forms[plain] < 2:
            return plain
        if not (hint := family.hint(name)):
            return cut(function, width)
        room = max(width // 4, width - len(hint) - 4)
        return f"{function[:room]}..<{cut(hint, width - len(function[:room]) - 4)}>"


class _Family:
    """The kernels that are instances of one function."""

    def __init__(self) -> None:
        self.names: set[str] = set()

    @cached_property
    def plain_forms(self) -> Counter[str]:
        return Counter(map(_plain, self.names))

    @cached_property
    def _users(self) -> dict[str, set[str]]:
        users = defaultdict(set)
        for name in self.names:
            for word in set(_WORD.findall(name)):
                users[word].add(name)
        return users

    def hint(self, name: str) -> str:
        """The words that tell it from the others, the most telling first."""
        function, alike, chosen = function_of(name), self.names, list[str]()
        if name.startswith("_Z"):  # its template arguments are in code, after the function's name
            return name.partition(function)[2] if len(alike) > 1 else ""
        if len(alike) < 2:
            return max(
                (word for word in _WORD.findall(_plain(name)) if "_" in word and word != function), key=len, default=""
            )
        words = [word for word in set(_WORD.findall(name)) if len(self._users[word]) < len(alike)]
        while len(alike) > 1 and len(chosen) < _HINT_WORDS:
            uses = {word: len(self._users[word] & alike if chosen else self._users[word]) for word in words}
            ranked = ((not _FUNCTOR.search(w), w.isdigit(), uses[w], -len(w), w) for w in words if uses[w] < len(alike))
            if not (best := min(ranked, default=("",))[-1]):
                break
            chosen.append(best)
            alike = self._users[best] & alike
        return ",".join(chosen) or _plain(name).partition("<")[2].removesuffix(">").strip()


def _clashes(labels: dict[str, str]) -> list[list[str]]:
    owners = defaultdict(list)
    for name, label in labels.items():
        owners[label].append(name)
    return [names for names in owners.values() if len(names) > 1]


def _plain(name: str) -> str:
    """Without namespaces, casts and the list of parameters."""
    text, depth = _NOISE.sub("", _RETURN_TYPE.sub("", name)).replace(", ", ","), 0
    for bracket in re.finditer(r"[<>(]", text):
        if bracket[0] == "(" and not depth:
            return text[: bracket.start()]
        depth += {"<": 1, ">": -1}.get(bracket[0], 0)
    return text
