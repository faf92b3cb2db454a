"""Decodes a trace's events as its text arrives, so that the text is parsed once and never held whole.

The text is cut where one event seems to end and the next to begin. A wrong guess, inside a name or a nested list,
cannot decode as a list of events, so it only means waiting for more text.
"""

import re
from collections.abc import Iterable, Iterator
from decimal import Decimal
from typing import Any

import msgspec
import numpy as np
from msgspec import Struct, defstruct

from pytest_gpuperf.profile.readers.kineto_events import Event
from pytest_gpuperf.records.errors import GpuperfError
from pytest_gpuperf.records.units import counted
from pytest_gpuperf.store.inputs import decode_json

_EVENTS_BEGIN = re.compile(rb'"traceEvents"\s*:\s*\[')
_BETWEEN_EVENTS = re.compile(rb'(?<=\})\s*,(?=\s*\{\s*")')
_SEARCH_BYTES = 1 << 15  # from the end of the text so far: more than the longest event
_decode_events = msgspec.json.Decoder(list[Event]).decode


class Document(Struct, kw_only=True, rename="camel"):
    producer: Any = None
    base_time_nanoseconds: Any = 0
    device_properties: Any = None
    trace_events: list[Event] | None = None
    format: Any = None


class Trace:
    """The text of a JSON list of events, or of an object that may have them under `traceEvents`."""

    def __init__(self, pieces: Iterable[bytes], is_list: bool) -> None:
        self._pieces, self._is_list = iter(pieces), is_list
        self._repaired_lines: list[int] = []
        self._lines_before = 0
        self.document = Document()
        """What surrounds the events. It is known once they have been read."""
        text, begin = bytearray(), None
        for piece in self._pieces:
            text += piece
            if is_list:
                begin = text.index(b"[") + 1
            elif found := _EVENTS_BEGIN.search(text, max(0, len(text) - len(piece) - _SEARCH_BYTES)):
                begin = found.end()
            if begin:
                break
        self.has_events = begin is not None
        self.opening, self._rest = bytes(text[:begin]), bytes(text[begin or len(text) :])
        """The text before the first event; all of it if it has no list of events."""

    def batches(self) -> Iterator[tuple[list[Event], bytes]]:
        """Each batch of events, with the JSON that it was decoded from."""
        waiting, size, next_try = [self._rest], len(self._rest), 0
        for piece in self._pieces:
            waiting.append(piece)
            size += len(piece)
            cut = _BETWEEN_EVENTS.search(piece, max(0, len(piece) - _SEARCH_BYTES))
            if not cut or size < next_try:
                continue
            text = b"".join((b"[", *waiting[:-1], memoryview(piece)[: cut.start()], b"]"))
            if batch := self._batch(text):
                yield batch
                self._lines_before += int(np.count_nonzero(np.frombuffer(text, np.uint8) == ord("\n")))
                self._lines_before += cut[0].count(b"\n")
                waiting, size, next_try = [piece[cut.end() :]], len(piece) - cut.end(), 0
            else:
                next_try = 2 * size
        yield self._last_batch(b"".join((self.opening, *waiting)))

    @property
    def notes(self) -> list[str]:
        if not (lines := self._repaired_lines):
            return []
        where = f"{counted(len(lines), 'place')}, first at line {min(lines)}"
        return [f"It is not valid JSON in {where}. Names were taken as they stand, and unreadable values as unknown."]

    def _batch(self, text: bytes) -> tuple[list[Event], bytes] | None:
        try:
            return _decode_events(text), text
        except (msgspec.DecodeError, UnicodeDecodeError):
            text, lines = _repaired(text)
        try:
            events = _decode_events(text)
        except msgspec.DecodeError:
            return None
        self._repaired_lines += [self.opening.count(b"\n") + self._lines_before + line for line in lines]
        return events, text

    def _last_batch(self, text: bytes) -> tuple[list[Event], bytes]:
        """The events that are left, within the document. What cannot be decoded here is an error."""
        shape = list[Event] if self._is_list else Document
        try:
            decoded: Any = msgspec.json.decode(text, type=shape)
        except (msgspec.DecodeError, UnicodeDecodeError):
            text, lines = _repaired(text)
            decoded = decode_json(text, shape, lines_before=self._lines_before)
            opening_lines = self.opening.count(b"\n")
            self._repaired_lines += [line + self._lines_before * (line > opening_lines) for line in lines]
        if self._is_list:
            return decoded, text
        self.document = decoded
        if decoded.trace_events is None:
            raise GpuperfError("it is JSON, but its traceEvents are not at the top, where a profiler puts them")
        return decoded.trace_events, text


def decoded_again(text: bytes, event_type: Any) -> list[Any]:
    """The events of a batch as that type, with a Decimal for each fraction."""
    shape = list[event_type] | defstruct("Events", [("traceEvents", list[event_type])])
    decoded = msgspec.json.Decoder(shape, float_hook=Decimal).decode(text.decode(errors="replace"))
    return decoded if isinstance(decoded, list) else list(decoded.traceEvents)


def _repaired(text: bytes) -> tuple[bytes, list[int]]:
    from pytest_gpuperf.store.json_repair import repaired  # a valid trace does not pay for its pattern

    return repaired(text)
