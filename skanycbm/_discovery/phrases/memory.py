"""Results kept on disk batch by batch, under digests of their input and their labeler."""

import json
import os
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import joblib
import numpy as np

from skanycbm._discovery.phrases.digests import digest, function_digest, key_of
from skanycbm._messages.wording import parameter

FILE = "label_concepts.db"
TABLE = "CREATE TABLE IF NOT EXISTS results (key BLOB PRIMARY KEY, value BLOB)"

CHECKSUM = 8
"""Bytes before each value. SQLite notices damage to its tables, but not to what they hold."""


class Memory:
    """Arrays of floats, by their keys. joblib's own cache would unpickle them."""

    def __init__(self, database: sqlite3.Connection, folder: Path) -> None:
        self._database, self._folder = database, folder

    def recall(self, key: bytes) -> np.ndarray | None:
        with _naming(self._folder):
            query = "SELECT CAST(value AS BLOB) FROM results WHERE key = ?"
            if (line := self._database.execute(query, [key]).fetchone()) is None:
                return None
            if not line[0] or line[0] != _sealed(key, line[0][CHECKSUM:]):
                raise sqlite3.DatabaseError("a result in it is damaged")
        return np.frombuffer(line[0][CHECKSUM:], "<f8")

    def keep(self, keys: Iterable[bytes], values: Iterable[Any]) -> None:
        entries = [
            (key, _sealed(key, np.asarray(value, "<f8").tobytes()))
            for key, value in zip(keys, values, strict=True)
        ]
        with _naming(self._folder), self._database:
            self._database.executemany("REPLACE INTO results VALUES (?, ?)", entries)


def _sealed(key: bytes, value: bytes) -> bytes:
    return key_of(key, value)[:CHECKSUM] + value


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


def function_key(function: Callable[..., Any], name: str | None) -> bytes:
    if name is not None:
        return key_of("named function", name)
    try:
        return key_of("function", function_digest(function))
    # An object may refuse to be pickled with any error.
    except Exception as error:
        raise ValueError(
            f"memory cannot tell whether model has changed, since it uses something that cannot be "
            f"compared ({error}). Name it, as in memory_key='judge, prompt 1', and change the name "
            "whenever its answers would change."
        ) from error


def pretrained_key(network: Any, preprocessor: Any) -> bytes:
    """Of every weight and setting, since a folder or a name may come to hold another model."""
    config = network.config.to_diff_dict()
    config.pop("transformers_version", None)
    tokenizer = getattr(preprocessor, "tokenizer", preprocessor)
    settings = [type(network).__name__, config, _tokenizer_settings(tokenizer)]
    if tokenizer is not preprocessor:
        settings.append(preprocessor.image_processor.to_json_string())
    return key_of("pretrained", digest(settings), digest(network.state_dict()))


def _tokenizer_settings(tokenizer: Any) -> list[Any]:
    """Without what a tokenizer changes as it works: its caches, and the last call's lengths."""
    state = dict(tokenizer.__getstate__())
    for name in "cache", "deprecation_warnings":
        state.pop(name, None)
    if (backend := state.pop("_tokenizer", None)) is not None:
        steps = json.loads(backend.to_str()) | {"truncation": None, "padding": None}
        state["_tokenizer"] = json.dumps(steps, sort_keys=True)
    return [type(tokenizer).__name__, state]
