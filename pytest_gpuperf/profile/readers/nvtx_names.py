"""The names of NVTX ranges, as PyTorch and Nsight Compute write them."""

import re

_CALL_DETAILS = re.compile(r", (?:seq|op_id|sizes) = ")
_QUOTED = re.compile(r'"(.*?)"(?=\s+"|\s*$)', re.DOTALL)
_RANGE_ID = re.compile(r"^\d+:")  # before the domain of a start/stop range
_FIELDS_AFTER_NAME = 6  # the type and value of a payload, of a colour and of a message


def plain(name: str) -> str:
    """Without what PyTorch's `emit_nvtx` adds to tell one call from the next."""
    return _CALL_DETAILS.split(name, 1)[0]


def in_ncu_cell(cell: str) -> list[str]:
    """Outermost first, from a cell such as `4711 "<default domain>:encode:none:none:none:none:none:none"`.

    Colons are not escaped, so a name may hold some. The message at the end may repeat that name.
    """
    names = []
    for entry in _QUOTED.findall(cell):
        fields = _RANGE_ID.sub("", entry).split(":")[1:]
        half = (len(fields) - _FIELDS_AFTER_NAME + 1) // 2
        repeated = half > 0 and len(fields) % 2 and fields[:half] == fields[-half:]
        names.append(plain(":".join(fields[: half if repeated else -_FIELDS_AFTER_NAME] or fields[:1])))
    return names
