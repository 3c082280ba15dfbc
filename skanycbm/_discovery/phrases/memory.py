"""Results kept on disk batch by batch, under digests of their input and their labeler."""

import os
import sqlite3
import zlib
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import joblib
import numpy as np

from skanycbm._messages.wording import parameter

FILE = "label_concepts.db"
TABLE = "CREATE TABLE IF NOT EXISTS results (key BLOB PRIMARY KEY, value BLOB)"

CHECKSUM = 4
"""Bytes before each value. SQLite notices damage to its tables, but not to what they hold."""


class Memory:
    """Arrays of floats, by their keys. joblib's own cache would unpickle them."""

    def __init__(self, database: sqlite3.Connection, folder: Path) -> None:
        self._database, self._folder = database, folder

    def recall(self, key: str) -> np.ndarray | None:
        with _naming(self._folder):
            query = "SELECT CAST(value AS BLOB) FROM results WHERE key = ?"
            if (line := self._database.execute(query, [key]).fetchone()) is None:
                return None
            if not line[0] or line[0] != _sealed(key, line[0][CHECKSUM:]):
                raise sqlite3.DatabaseError("a result in it is damaged")
        return np.frombuffer(line[0][CHECKSUM:], "<f8")

    def keep(self, keys: Iterable[str], values: Iterable[Any]) -> None:
        entries = [
            (key, _sealed(key, np.asarray(value, "<f8").tobytes()))
            for key, value in zip(keys, values, strict=True)
        ]
        with _naming(self._folder), self._database:
            self._database.executemany("REPLACE INTO results VALUES (?, ?)", entries)


def _sealed(key: str, value: bytes) -> bytes:
    return zlib.crc32(key.encode() + value).to_bytes(CHECKSUM) + value


@contextmanager
def open_memory(memory: Any) -> Iterator[Memory | None]:
    location = memory.location if isinstance(memory, joblib.Memory) else memory
    if location is None:
        yield None
        return
    if not isinstance(location, str | os.PathLike):
        raise TypeError(parameter("memory", memory) + " is not valid. Pass a folder, or None.")
    folder = Path(location).expanduser()
    if folder.is_file():
        raise NotADirectoryError(parameter("memory", str(folder)) + " is a file. Name a folder.")
    with _naming(folder):
        folder.mkdir(parents=True, exist_ok=True)
        database = sqlite3.connect(folder / FILE, timeout=60)
    with closing(database):
        with _naming(folder):
            database.execute(TABLE)
        yield Memory(database, folder)


@contextmanager
def _naming(folder: Path) -> Iterator[None]:
    try:
        yield
    except (sqlite3.Error, OSError) as error:
        is_unwritable = isinstance(error, sqlite3.OperationalError | OSError)
        remedy = (
            f"Check that '{folder}' can be written and its disk has room"
            if is_unwritable
            else f"Delete '{folder / FILE}'"
        )
        raise OSError(
            parameter("memory", str(folder))
            + f" cannot be used ({error}). {remedy}, or name another folder."
        ) from error
