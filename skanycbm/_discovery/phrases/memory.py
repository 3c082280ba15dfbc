"""Results kept on disk batch by batch, under digests of their input and their labeler."""

import dis
import inspect
import os
import re
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from hashlib import sha256
from pathlib import Path
from types import CodeType
from typing import Any

import joblib
import numpy as np

from skanycbm._data.containers import plain
from skanycbm._messages.wording import parameter

SETTINGS = str, bytes, int, float, re.Pattern, os.PathLike
STORES = "STORE_ATTR", "STORE_DEREF", "STORE_GLOBAL"

FILE = "label_concepts.db"


class Memory:
    """Arrays of floats, by their keys. joblib's own cache would unpickle them."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database

    def recall(self, key: bytes) -> np.ndarray | None:
        line = self._database.execute("SELECT value FROM results WHERE key = ?", [key]).fetchone()
        return None if line is None else np.frombuffer(line[0], "<f8")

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


def key_of(*parts: Any) -> bytes:
    """Of texts and of buffers."""
    buffers = (p.encode(errors="surrogatepass") if isinstance(p, str) else p for p in parts)
    return sha256(b"".join(sha256(buffer).digest() for buffer in buffers)).digest()


def input_key(entry: Any) -> bytes:
    """With a file's contents, since it may be replaced under its name."""
    if not isinstance(entry, str | os.PathLike):
        return key_of(joblib.hash(plain(entry)))
    is_file = os.path.isfile(entry)  # noqa: PTH113 - Path.is_file raises for a long text.
    return key_of(os.fspath(entry), Path(entry).read_bytes() if is_file else "")


def function_key(function: Callable[..., Any]) -> bytes:
    """Of its code and of the texts, numbers and functions that it names, such as a prompt."""
    given: dict[Any, Any] = {}
    while isinstance(function, partial):
        given = dict(enumerate(function.args)) | function.keywords | given
        function = function.func
    function = inspect.unwrap(function)
    method: Any = function if inspect.isroutine(function) else function.__call__
    if not hasattr(method, "__code__"):
        return key_of(repr(function))
    variables = sorted((_variables(method) | given).items(), key=lambda item: str(item[0]))
    described = [(name, _setting(value)) for name, value in variables]
    return key_of(repr([_setting(method), *(pair for pair in described if pair[1] is not None)]))


def _variables(method: Any) -> dict[str, Any]:
    """Without those that it changes itself, such as a count of its calls."""
    steps = [step for code in _nested(method.__code__) for step in dis.get_instructions(code)]
    named = {step.argval for step in steps if step.opname == "LOAD_GLOBAL"}
    changed = {step.argval for step in steps if step.opname in STORES}
    values = {name: value for name, value in method.__globals__.items() if name in named}
    values |= inspect.getclosurevars(method).nonlocals
    values |= {name: given.default for name, given in inspect.signature(method).parameters.items()}
    values |= getattr(getattr(method, "__self__", None), "__dict__", {})
    return {name: value for name, value in values.items() if name not in changed}


def _setting(value: Any) -> Any:
    """A value as builtins, or None if it is of a kind that may change during a run."""
    if isinstance(value, tuple | frozenset):
        parts = [_setting(part) for part in value]
        return parts if isinstance(value, tuple) else sorted(parts, key=repr)
    if inspect.isfunction(value) or inspect.ismethod(value):
        codes = _nested(value.__code__)
        return [(code.co_code, code.co_names, _setting(code.co_consts)) for code in codes]
    if isinstance(value, re.Pattern):
        return value.pattern, value.flags
    return value if isinstance(value, SETTINGS) else None


def _nested(code: CodeType) -> Iterator[CodeType]:
    """With that of its comprehensions and inner functions."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)
