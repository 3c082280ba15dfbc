"""Results kept on disk batch by batch, so that a later run does only what is new."""

import os
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import joblib
import numpy as np

from skanycbm._messages import parameter

FILE = "label_concepts.db"


class Memory:
    """Arrays of floats, by their keys. joblib's own cache would unpickle them."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database

    def recall(self, key: bytes) -> np.ndarray | None:
        found = self._database.execute("SELECT value FROM results WHERE key = ?", [key]).fetchone()
        return None if found is None else np.frombuffer(found[0], "<f8")

    def keep(self, keys: Iterable[bytes], values: Iterable[Any]) -> None:
        blobs = (np.asarray(value, "<f8").tobytes() for value in values)
        with self._database:
            entries = zip(keys, blobs, strict=True)
            self._database.executemany("REPLACE INTO results VALUES (?, ?)", entries)


@contextmanager
def open_memory(memory: Any) -> Iterator[Memory | None]:
    folder = memory.location if isinstance(memory, joblib.Memory) else memory
    if folder is None:
        yield None
        return
    if not isinstance(folder, str | os.PathLike):
        raise TypeError(parameter("memory", memory) + " is not valid. Pass a folder, or None.")
    file, named = Path(folder).expanduser() / FILE, parameter("memory", os.fspath(folder))
    if file.parent.is_file():
        raise NotADirectoryError(named + " is a file. Name a folder.")
    file.parent.mkdir(parents=True, exist_ok=True)
    with closing(_connect(file, named)) as database:
        yield Memory(database)


def _connect(file: Path, named: str) -> sqlite3.Connection:
    try:
        database = sqlite3.connect(file, timeout=60)
        database.execute("CREATE TABLE IF NOT EXISTS results (key BLOB PRIMARY KEY, value BLOB)")
    except sqlite3.Error as error:
        raise OSError(
            named + f" cannot be used ({error}). Delete '{file}', or name another folder."
        ) from error
    return database
