"""The names of NVTX ranges and of Python frames, as each profiler spells them."""

import re
from typing import NamedTuple

_CALL_DETAILS = re.compile(r", (?:seq|op_id|sizes) = ")
_QUOTED = re.compile(r'"(.*?)"(?=\s+"|\s*$)', re.DOTALL)
_RANGE_ID = re.compile(r"^\d+:")  # before the domain of a start/stop range
_FIELDS_AFTER_NAME = 6  # the type and value of a payload, of a colour and of a message


_SPELLINGS = (
    re.compile(r"(?P<file>.+)\((?P<line>\d{1,9})\): (?P<name>.*)", re.DOTALL),
    re.compile(r"(?P<file>.+):(?P<name>[^:@]+)@(?P<line>\d{1,9})"),
    re.compile(r"(?P<file>.+):(?P<line>\d{1,9})@(?P<name>[^:@]+)"),
)
# An unescaped Windows path such as torch\nn\functional.py happens to be valid JSON, with control characters.
_UNESCAPED = str.maketrans({"\b": r"\b", "\f": r"\f", "\n": r"\n", "\r": r"\r", "\t": r"\t"})
_LONGEST = 4096  # no path is longer, and the patterns take quadratic time


def range_name(name: str) -> str:
    """Without what PyTorch's `emit_nvtx` adds to tell one call from the next."""
    return _CALL_DETAILS.split(name, 1)[0]


def ranges_in_ncu_cell(cell: str) -> list[str]:
    """Outermost first, from a cell such as `4711 "<default domain>:encode:none:none:none:none:none:none"`.

    Colons are not escaped, so a name may hold some. The message at the end may repeat that name.
    """
    names = []
    for entry in _QUOTED.findall(cell):
        fields = _RANGE_ID.sub("", entry).split(":")[1:]
        half = (len(fields) - _FIELDS_AFTER_NAME + 1) // 2
        repeated = half > 0 and len(fields) % 2 and fields[:half] == fields[-half:]
        names.append(range_name(":".join(fields[: half if repeated else -_FIELDS_AFTER_NAME] or fields[:1])))
    return names


class Frame(NamedTuple):
    name: str
    file: str | None = None
    line: int | None = None


def parse_frame(text: str) -> Frame:
    if len(text) <= _LONGEST:
        for spelling in _SPELLINGS:
            if found := spelling.fullmatch(text):
                file = found["file"].translate(_UNESCAPED) if found["file"].endswith(".py") else found["file"]
                return Frame(found["name"], file, int(found["line"]))
    return Frame(text)


def call_stack(stack: str) -> list[Frame]:
    """Of an operator's `Call stack`, which versions of PyTorch write in either direction."""
    frames = [parse_frame(text) for text in stack.split(";") if text]
    roots = ("<module>", "_bootstrap", "_run_module_as_main")
    return frames if frames and frames[0].name in roots and frames[-1].name not in roots else frames[::-1]
