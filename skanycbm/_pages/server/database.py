"""The SQLite file in which a page keeps what a person tells it, tied to its rows and concepts.

Lines are only ever appended. Nothing is cached: other tabs and other processes may write too.
"""

import hashlib
import json
import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path, PurePath
from typing import Any, NamedTuple
from urllib.parse import quote

import numpy as np
import pandas as pd

from skanycbm._data.embeddings import Embeddings
from skanycbm._data.stack import LayerStack
from skanycbm._messages.wording import listing, parameter

STORE_FORMAT = 2
APPLICATION_ID = int.from_bytes(b"skan")


class Identity(NamedTuple):
    """`rows` and `concepts` are stored, and must be the same whenever the store is opened."""

    keys: pd.Index
    """What the store calls each row."""
    index: pd.Index
    """What the caller calls each row."""
    rows: str
    concepts: dict[str, str] | None
    """Their kinds by name; None for teaching, in which they may change."""

    @property
    def names(self) -> pd.Index:
        """What the page and the CSV call each row."""
        names = pd.Index([str(label) for label in self.index], dtype=object)
        return names if names.is_unique and not isinstance(self.index, pd.RangeIndex) else self.keys


def identify(X: Any, layer: Embeddings, concepts: dict[str, str] | None) -> Identity:
    """Rows are known by a stack's ids, in any order, or else by their positions and `layer`."""
    index = pd.RangeIndex(len(layer))
    if not isinstance(X, LayerStack) or X.ids is None:
        keys = pd.Index(index.astype(str), dtype=object)
        index = X.index if isinstance(X, pd.DataFrame) else index
        return Identity(keys, index, f"embeddings {_digest(layer)}", concepts)
    keys = pd.Index(X.ids, dtype=object, name="id")
    if (tokens := X.tokens) is None:
        index = keys
    else:
        keys = pd.Index(map("{}:{}".format, keys, tokens["position"]), dtype=object)
    if keys.has_duplicates:
        raise ValueError(
            f"X has the row {keys[keys.duplicated()][0]!r} twice, so its answers would be "
            "ambiguous. Select each row once."
        )
    digest = hashlib.sha256(json.dumps(sorted(keys)).encode()).hexdigest()
    return Identity(keys, index, f"ids {digest}", concepts)


def _digest(layer: Embeddings) -> str:
    digest = hashlib.sha256()
    for _, block in layer.blocks():
        digest.update(np.ascontiguousarray(block, "<f4").data)
    return digest.hexdigest()


_FORMAT_1 = (
    f"PRAGMA application_id = {APPLICATION_ID}",
    "CREATE TABLE identity (rows TEXT NOT NULL, concepts TEXT NOT NULL)",
    """CREATE TABLE answers (
        entry INTEGER PRIMARY KEY AUTOINCREMENT,
        row TEXT NOT NULL,
        question TEXT NOT NULL,
        answer TEXT NOT NULL,
        time TEXT NOT NULL DEFAULT CURRENT_TIMESTAMP
    )""",
    "CREATE INDEX by_question ON answers (row, question)",
)
_TO_FORMAT_2 = (
    "ALTER TABLE answers ADD COLUMN undoes INTEGER",
    """CREATE TABLE teaching (
        entry INTEGER PRIMARY KEY AUTOINCREMENT,
        event TEXT NOT NULL,
        time TEXT NOT NULL DEFAULT CURRENT_TIMESTAMP
    )""",
    "PRAGMA user_version = 2",
)


class Conflict(Exception):
    """The writer has not seen the latest change."""


class Database:
    def __init__(self, path: str | os.PathLike[str], identity: Identity, *, writes: bool) -> None:
        """A file that holds anything else is refused, and left alone.

        With `writes`, the file is created or brought up to today's format.
        """
        self.path, self.identity = Path(path).expanduser().resolve(), identity
        self._name = parameter("path", os.fspath(path))
        if not writes and not self.path.is_file():
            raise FileNotFoundError(self._name + " is not a file. Check its spelling.")
        with self._begin("rwc" if writes else "rw", writes) as database:
            if writes and self.path.stat().st_size == 0:
                _run(database, _FORMAT_1)
                described = identity.rows, json.dumps(identity.concepts)
                database.execute("INSERT INTO identity VALUES (?, ?)", described)
            if self._check(database) < STORE_FORMAT and writes:
                _run(database, _TO_FORMAT_2)

    @contextmanager
    def transaction(self, *, writes: bool = False) -> Iterator[sqlite3.Connection]:
        """What was written is on the disk when the block ends.

        The file is checked each time, since another page's may have taken its place.
        """
        with self._begin("rw", writes) as database:
            self._check(database)
            yield database

    @contextmanager
    def _begin(self, mode: str, writes: bool) -> Iterator[sqlite3.Connection]:
        """A transaction on a new connection. It commits at the end, or rolls back."""
        try:
            address = f"{_address(self.path)}?mode={mode}"
            with closing(sqlite3.connect(address, uri=True, isolation_level=None)) as database:
                database.execute("PRAGMA synchronous = EXTRA")
                with database:
                    database.execute("BEGIN IMMEDIATE" if writes else "BEGIN")
                    yield database
        except sqlite3.OperationalError as error:
            remedy = (
                "Check that it was not moved, and that its folder exists, is writable and has room."
            )
            if error.sqlite_errorname.startswith("SQLITE_BUSY"):
                remedy = "Another program is using it. Close that, and try again."
            raise OSError(
                "The file of answers, " + self._name + f", cannot be used ({error}). {remedy}"
            ) from error
        except sqlite3.DatabaseError as error:
            raise self._refusal(f"is no file of answers, or is damaged ({error})") from error

    def _check(self, database: sqlite3.Connection) -> int:
        """Returns the file's format."""
        identity = self.identity
        if database.execute("PRAGMA application_id").fetchone() != (APPLICATION_ID,):
            raise self._refusal("is another program's database")
        if (version := database.execute("PRAGMA user_version").fetchone()[0]) > STORE_FORMAT:
            raise self._refusal(f"has format {version}, which is newer", "Upgrade skanycbm")
        rows, concepts = database.execute("SELECT rows, concepts FROM identity").fetchone()
        stored = json.loads(concepts)
        if (stored is None) != (identity.concepts is None):
            owner = "teach" if stored is None else "review"
            raise self._refusal(f"belongs to {owner}", f"Open it with {owner}")
        if changed := (stored or {}).items() ^ (identity.concepts or {}).items():
            raise self._refusal(
                f"holds answers about other concepts: {listing(sorted(dict(changed)), 4)} differ",
                "Pass a model with the same concepts",
            )
        if rows != identity.rows:
            same = "ids" if rows.startswith("ids") else "embeddings in the same order, without ids"
            raise self._refusal("holds answers about other rows", f"Pass the same {same}")
        return version

    def _refusal(self, cause: str, remedy: str = "Restore a copy") -> ValueError:
        return ValueError(
            self._name + f" {cause}. It was left as it is. {remedy}, or name a new file."
        )


def _run(database: sqlite3.Connection, statements: tuple[str, ...]) -> None:
    for statement in statements:
        database.execute(statement)


def _address(path: PurePath) -> str:
    """SQLite refuses a host, so a Windows share is ``file:////server/share``."""
    posix = path.as_posix()
    return "file://" + quote(os.fsencode(posix if posix.startswith("/") else f"/{posix}"), "/:")
