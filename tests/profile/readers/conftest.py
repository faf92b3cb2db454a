import json
import os
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from profile_builder import load
from pytest_gpuperf.records.errors import GpuperfError


@pytest.fixture(scope="session")
def samples():
    if not (folder := os.environ.get("GPUPERF_TEST_DATA")):
        pytest.skip("real profiles are not in the repository: set GPUPERF_TEST_DATA to the folder that holds them")
    return Path(folder, "profiles")


@pytest.fixture
def file(tmp_path):
    """Writes bytes, text or JSON."""

    def write(content, name="input"):
        text = content if isinstance(content, str | bytes) else json.dumps(content)
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path / name

    return write


@pytest.fixture
def database(tmp_path):
    """Writes an SQLite file from a list of dictionaries for each table."""

    def write(name="export", /, **tables):
        with closing(sqlite3.connect(tmp_path / name)) as connection, connection:
            connection.execute("PRAGMA synchronous = OFF")
            for table, rows in tables.items():
                columns = list({column: None for row in rows for column in row})
                connection.execute(f"CREATE TABLE {table} ({', '.join(columns)})")
                values = [[row.get(column) for column in columns] for row in rows]
                connection.executemany(f"INSERT INTO {table} VALUES ({', '.join('?' * len(columns))})", values)
        return tmp_path / name

    return write


@pytest.fixture
def refusal():
    """The cause for which a file is refused, in a message that names the file."""

    def cause(path):
        with pytest.raises(GpuperfError) as raised:
            load(path)
        assert str(raised.value).startswith(f"cannot read {path}: ")
        return str(raised.value).removeprefix(f"cannot read {path}: ")

    return cause
