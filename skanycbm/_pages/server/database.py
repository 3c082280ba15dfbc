"""The SQLite file in which a page keeps what a person tells it, tied to its rows and concepts.

Lines are only ever appended. Nothing is cached: other tabs and other processes may write too.
"""

import json
import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path, PurePath
from urllib.parse import quote

from skanycbm._messages.wording import listing, parameter
from skanycbm._pages.server.identity import EMBEDDINGS, UNNAMED, Identity, agreement

STORE_FORMAT = 3
APPLICATION_ID = int.from_bytes(b"skan")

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
_TO_FORMAT_3 = (
    "ALTER TABLE answers ADD COLUMN step INTEGER",
    "CREATE TABLE samples (kind TEXT NOT NULL, numbers TEXT NOT NULL, UNIQUE (kind, numbers))",
    "PRAGMA user_version = 3",
)
_MIGRATIONS = {2: _TO_FORMAT_2, 3: _TO_FORMAT_3}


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
            version = self._check(database)
            for newer, statements in _MIGRATIONS.items():
                if writes and version < newer:
                    _run(database, statements)

    @contextmanager
    def transaction(self, *, writes: bool = False) -> Iterator[sqlite3.Connection]:
        """What was written is on the disk when the block ends.

        The file is checked each time, since another page's may have taken its place. Samples
        are stored with an answer, so that a mere look at the wrong data binds no file to them.
        """
        with self._begin("rw", writes) as database:
            self._check(database)
            yield database
            if database.total_changes > 0:
                samples = sorted(self.identity.samples)
                database.executemany("INSERT OR IGNORE INTO samples VALUES (?, ?)", samples)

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
        if version >= 3:
            self._check_samples(database)
        return version

    def _check_samples(self, database: sqlite3.Connection) -> None:
        """The same ids are the same cases if their embeddings agree, or all that is on show."""
        stored = database.execute("SELECT kind, numbers FROM samples").fetchall()
        agrees = agreement(stored, self.identity.samples)
        has_same_concepts = agrees.pop(UNNAMED, True)
        if not agrees.pop(EMBEDDINGS, True) and not (agrees and all(agrees.values())):
            raise self._refusal(
                "holds answers about rows with these ids, but with other embeddings",
                "If they are the same cases, also pass the texts, images or table that were shown",
            )
        if not has_same_concepts:
            raise self._refusal(
                "holds answers about other concepts, which are numbered like this model's",
                "Pass a model of the same dictionary or table",
            )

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
