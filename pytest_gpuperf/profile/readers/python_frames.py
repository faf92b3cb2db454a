"""Python frames, as PyTorch and Proton spell them."""

import re
from typing import NamedTuple

_SPELLINGS = (
    re.compile(r"(?P<file>.+)\((?P<line>\d{1,9})\): (?P<name>.*)", re.DOTALL),
    re.compile(r"(?P<file>.+):(?P<name>[^:@]+)@(?P<line>\d{1,9})"),
    re.compile(r"(?P<file>.+):(?P<line>\d{1,9})@(?P<name>[^:@]+)"),
)
# An unescaped Windows path such as torch\nn\functional.py happens to be valid JSON, with control characters.
_UNESCAPED = str.maketrans({"\b": r"\b", "\f": r"\f", "\n": r"\n", "\r": r"\r", "\t": r"\t"})
_LONGEST = 4096  # no path is longer, and the patterns take quadratic time


class Frame(NamedTuple):
    name: str
    file: str | None = None
    line: int | None = None


def parse(text: str) -> Frame:
    if len(text) <= _LONGEST:
        for spelling in _SPELLINGS:
            if found := spelling.fullmatch(text):
                file = found["file"].translate(_UNESCAPED) if found["file"].endswith(".py") else found["file"]
                return Frame(found["name"], file, int(found["line"]))
    return Frame(text)


def outermost_first(stack: str) -> list[Frame]:
    """Of an operator's `Call stack`, which versions of PyTorch write in either direction."""
    frames = [parse(text) for text in stack.split(";") if text]
    roots = ("<module>", "_bootstrap", "_run_module_as_main")
    return frames if frames and frames[0].name in roots and frames[-1].name not in roots else frames[::-1]
