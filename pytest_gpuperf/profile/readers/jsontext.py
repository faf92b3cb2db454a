"""Decodes JSON, and says what is wrong with it where it cannot."""

import re
from typing import Any

import msgspec

from pytest_gpuperf.records.errors import GpuperfError


def decode(data: bytes, shape: Any, lines_before: int = 0) -> Any:
    try:
        return msgspec.json.decode(data, type=shape)
    except msgspec.ValidationError as error:
        raise GpuperfError(f"it is not laid out as its profiler writes it ({error})") from None
    except msgspec.DecodeError as error:
        position = re.search(r"\(byte (\d+)\)", str(error))
        if not position:
            raise GpuperfError("it is truncated: the JSON ends early. Copy or record it again") from None
        cause = str(error)[: position.start()].removeprefix("JSON is malformed:").strip()
        line = lines_before + data.count(b"\n", 0, int(position[1])) + 1
        raise GpuperfError(f"it is not valid JSON at line {line} ({cause})") from None
