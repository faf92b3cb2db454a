"""An Nsight Systems export, opened so that nothing is written beside it. No text from the file becomes SQL."""

import shutil
import sqlite3
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from pytest_gpuperf.profile.intervals import first_match
from pytest_gpuperf.profile.model import Device
from pytest_gpuperf.profile.readers.flops import peak_flops_per_s
from pytest_gpuperf.profile.table import UNKNOWN, Ints, look_up
from pytest_gpuperf.records.errors import GpuperfError

_BATCH = 8192


_FIGURES = ("memoryBandwidth", "clockRate", "smCount", "computeMajor", "computeMinor", "threadsPerWarp")


class Database:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        found = connection.execute("SELECT name FROM sqlite_master WHERE type = 'table' AND rootpage > 0")
        self.tables = {name for (name,) in found}

    def rows(self, table: str, columns: Sequence[str]) -> list[tuple[Any, ...]]:
        """None for a column that this version lacks, and no rows for a table that it lacks."""
        return self._select(table, columns, '"{}"', "NULL").fetchall()

    def integers(self, table: str, columns: Sequence[str], *, needs: Sequence[str] = ()) -> dict[str, Ints]:
        """UNKNOWN for a NULL, and for a column that this version lacks."""
        if table in self.tables and (lacking := sorted(set(needs) - self._columns(table))):
            raise GpuperfError(f"its table {table} has no column {lacking[0]}. Export it again with `nsys export`")
        cursor = self._select(table, columns, f'ifnull(CAST("{{}}" AS INTEGER), {UNKNOWN})', str(UNKNOWN))
        batches = [np.empty((0, len(columns)), np.int64)]
        while rows := cursor.fetchmany(_BATCH):
            batches.append(np.array(rows, np.int64))
        return {name: np.concatenate([batch[:, at] for batch in batches]) for at, name in enumerate(columns)}

    def strings(self, ids: set[int]) -> dict[int, str]:
        """Only those asked for: the table also holds the process's environment and output."""
        cursor = self._select("StringIds", ("id", "value"), '"{}"', "NULL")
        return {number: str(value) for number, value in cursor if number in ids and value is not None}

    def _columns(self, table: str) -> set[str]:
        return {name for (name,) in self._connection.execute("SELECT name FROM pragma_table_info(?)", (table,))}

    def _select(self, table: str, columns: Sequence[str], form: str, absent: str) -> sqlite3.Cursor:
        if table not in self.tables:
            return self._connection.execute("SELECT NULL WHERE 0")
        present = self._columns(table)
        chosen = ", ".join(form.format(name) if name in present else absent for name in columns)
        return self._connection.execute(f'SELECT {chosen} FROM "{table}" NOT INDEXED')


@contextmanager
def opened(path: Path) -> Iterator[Database]:
    path = path.resolve()
    log, mode = path.with_name(path.name + "-wal"), "immutable=1"
    with ExitStack() as stack:
        if log.is_file() and log.stat().st_size:  # SQLite reads a log only where it may write
            copy = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="gpuperf-")), "export")
            shutil.copyfile(log, copy.with_name("export-wal"))
            path, mode = shutil.copyfile(path, copy), "mode=rw"
        else:
            _check_length(path)
        try:
            connection = stack.enter_context(closing(sqlite3.connect(f"{path.as_uri()}?{mode}", uri=True)))
            connection.text_factory = lambda data: data.decode(errors="replace")
            connection.execute("PRAGMA trusted_schema = OFF")
            yield Database(connection)
        except sqlite3.Error as error:
            raise GpuperfError(f"the database is damaged ({error}). Export it again with `nsys export`") from None


def _check_length(path: Path) -> None:
    with path.open("rb") as file:
        header = file.read(100)
    page_bytes, pages = int.from_bytes(header[16:18]), int.from_bytes(header[28:32])
    whole, length = max((65536 if page_bytes == 1 else page_bytes) * pages, 512), path.stat().st_size
    if length < whole:
        raise GpuperfError(f"it is truncated: it has {length:,} of its {whole:,} bytes. Copy or export it again")


class Devices:
    """A device keeps CUDA's id, unless processes use one id for different GPUs: then all take the machine's ids."""

    def __init__(self, database: Database) -> None:
        figures = database.integers("TARGET_INFO_GPU", ("id", "cuDevice", *_FIGURES))
        by_gpu, gpu_of = {}, {}
        for row, (name,) in enumerate(database.rows("TARGET_INFO_GPU", ["name"])):
            gpu, cuda = int(figures["id"][row]), int(figures["cuDevice"][row])
            by_gpu[gpu] = _device(name, {key: int(values[row]) for key, values in figures.items() if values[row] >= 0})
            gpu_of[gpu if cuda == UNKNOWN else cuda] = gpu
        self._uses = database.integers("TARGET_INFO_CUDA_DEVICE", ("pid", "cudaId", "gpuId"))
        pairs = set(zip(self._uses["cudaId"].tolist(), self._uses["gpuId"].tolist(), strict=True))
        self._renumbered = len(dict(pairs)) < len(pairs)
        by_cuda = {cuda: by_gpu[gpu] for cuda, gpu in (gpu_of | dict(pairs)).items() if gpu in by_gpu}
        self.described = by_gpu if self._renumbered else by_cuda

    def numbers(self, process: Ints, cuda_id: Ints) -> Ints:
        if not self._renumbered:
            return cuda_id.clip(0)
        gpu = look_up(self._uses["gpuId"], first_match((self._uses["pid"], self._uses["cudaId"]), (process, cuda_id)))
        return np.where(gpu == UNKNOWN, cuda_id, gpu).clip(0)


def _device(name: object, figures: dict[str, int]) -> Device:
    capability = (major, figures.get("computeMinor", 0)) if (major := figures.get("computeMajor")) else None
    return Device(
        name=str(name) if name else None,
        compute_capability=capability,
        sm_count=figures.get("smCount") or None,
        peak_bytes_per_s=float(figures.get("memoryBandwidth", 0)) or None,
        peak_flops_per_s=peak_flops_per_s(capability, figures.get("smCount"), figures.get("clockRate")),
        warp_size=figures.get("threadsPerWarp") or None,
    )
