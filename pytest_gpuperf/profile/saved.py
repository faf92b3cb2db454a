"""The file that `save NAME` writes. Later releases must go on opening it.

Three lines hold the signature, the format's number, and JSON that describes the tables. The columns' values follow in
that order, where a single value stands for a whole column, and then a CRC-32 of all before it. All are little-endian. A
release skips the tables and columns that it does not know, and gives absent ones their defaults.
"""

import zlib
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
import numpy as np
from msgspec import Meta, Struct
from numpy.typing import NDArray

from pytest_gpuperf.profile.model import Device, GpuWork, Layer, Profile
from pytest_gpuperf.profile.readers.source import MAX_BYTES, SAVED_SIGNATURE
from pytest_gpuperf.profile.table import UNKNOWN
from pytest_gpuperf.records.errors import GpuperfError
from pytest_gpuperf.store.files import write_atomically
from pytest_gpuperf.store.inputs import check_size

VERSION = 1
_CHECKSUM_BYTES = 4
_AGAIN = "Save it again from the files that it was made of"

Count = Annotated[int, Meta(ge=0, le=MAX_BYTES)]
Kind = Literal["?", "<i1", "<i2", "<i4", "<i8", "<f8"]
_INTEGERS: tuple[Kind, ...] = ("<i1", "<i2", "<i4", "<i8")


class _Column(Struct):
    type: Kind
    values: Count
    """How many are stored: one stands for the whole column."""


class _Table(Struct):
    rows: Count
    columns: dict[str, _Column]


class _Header(Struct, kw_only=True):
    layers: Annotated[tuple[Layer, ...], Meta(min_length=1)]
    devices: dict[int, Device]
    origin_ns: int
    strings: tuple[str, ...]
    tables: dict[str, _Table]


def write(profile: Profile, path: Path) -> None:
    tables, blocks = {}, []
    for name, table in profile.tables().items():
        tables[name] = _Table(len(table), {})
        for column, values in table.columns():
            kind, stored = _compact(values.ravel())
            tables[name].columns[column] = _Column(kind, len(stored))
            blocks.append(stored.data)
    layers = tuple(
        msgspec.structs.replace(each, path=each.path.encode(errors="replace").decode()) for each in profile.layers
    )
    header = _Header(
        layers=layers, devices=profile.devices, origin_ns=profile.origin_ns, strings=profile.strings, tables=tables
    )
    parts: list[bytes | memoryview] = [SAVED_SIGNATURE, b"%d\n" % VERSION, msgspec.json.encode(header), b"\n", *blocks]
    checksum = 0
    for part in parts:
        checksum = zlib.crc32(part, checksum)
    write_atomically(path, b"".join([*parts, checksum.to_bytes(_CHECKSUM_BYTES, "little")]))


def decode(data: bytes) -> Profile:
    version = data[len(SAVED_SIGNATURE) : 32].partition(b"\n")[0]
    if version.isdigit() and int(version) > VERSION:
        raise GpuperfError(
            f"a newer pytest-gpuperf saved it in format {int(version)}, and this one reads up to {VERSION}. "
            "Upgrade pytest-gpuperf"
        )
    body = memoryview(data)[:-_CHECKSUM_BYTES]
    if zlib.crc32(body) != int.from_bytes(data[-_CHECKSUM_BYTES:], "little"):
        raise GpuperfError(f"it is truncated or damaged: its checksum is wrong. {_AGAIN}")
    try:
        start = len(SAVED_SIGNATURE) + len(version) + 1
        end = data.index(b"\n", start)
        profile = _profile(msgspec.json.decode(body[start:end], type=_Header), body[end + 1 :])
        _check_references(profile)
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        raise GpuperfError(f"it is damaged ({error}). {_AGAIN}") from None
    return profile


def _compact(values: NDArray[Any]) -> tuple[Kind, NDArray[Any]]:
    if values.dtype.kind == "f":
        return "<f8", np.ascontiguousarray(values[:1] if np.isnan(values).all() else values, "<f8")
    low, high = (values.min(), values.max()) if len(values) else (0, 0)
    fits = (kind for kind in _INTEGERS if np.iinfo(kind).min <= low and high <= np.iinfo(kind).max)
    kind: Kind = "?" if values.dtype.kind == "b" else next(fits)
    return kind, np.ascontiguousarray(values[:1] if low == high else values, kind)


def _profile(header: _Header, blocks: memoryview) -> Profile:
    """Tables and columns that this release does not know are passed over, and those that are absent are unknown."""
    tables: dict[str, Any] = Profile().tables()
    check_size(sum(8 * table.rows * max(len(table.columns), 1) for table in header.tables.values()) / 4, MAX_BYTES)
    offset = 0
    for name, table in header.tables.items():
        shapes = {spec.name: spec.metadata["shape"] for spec in tables[name].schema()} if name in tables else {}
        columns = {}
        for column, stored in table.columns.items():
            values = np.frombuffer(blocks, stored.type, stored.values, offset)
            offset += values.nbytes
            if column in shapes:
                shape = (table.rows, *shapes[column])
                columns[column] = values[0] if stored.values == 1 else values.reshape(shape).copy()
        if name in tables:
            tables[name] = tables[name].of(table.rows, **columns)
    return Profile(
        strings=header.strings, layers=header.layers, devices=header.devices, origin_ns=header.origin_ns, **tables
    )


def _check_references(profile: Profile) -> None:
    for name, table in profile.tables().items():
        for spec in table.schema():
            values, target = getattr(table, spec.name), spec.metadata["refers"]
            limit = np.arange(len(table)) if target == name else len(getattr(profile, target)) if target else None
            if limit is not None and np.any((values < UNKNOWN) | (values >= limit)):
                raise ValueError(f"{name}.{spec.name} refers to a row that is not there")
        if isinstance(table, GpuWork) and not np.isin(table.device, list(profile.devices)).all():
            raise ValueError(f"{name}.device refers to a device that is not there")
