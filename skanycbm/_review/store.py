"""The expert's answers, in one SQLite file.

Answers are appended, and the last entry for a row and question counts, so an undo brings back the
one before. Nothing is cached: other tabs and other processes may write too.
"""

import json
import os
import sqlite3
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path, PurePath
from typing import NamedTuple
from urllib.parse import quote

from skanycbm._messages import listing, parameter
from skanycbm._review.identity import Identity
from skanycbm._review.questions import Answer

STORE_FORMAT = 1
APPLICATION_ID = int.from_bytes(b"skan")

_SCHEMA = (
    f"PRAGMA application_id = {APPLICATION_ID}",
    f"PRAGMA user_version = {STORE_FORMAT}",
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
_LATEST = "SELECT row, question, max(entry), answer FROM answers {} GROUP BY row, question"


class Entry(NamedTuple):
    """`answer` is None once it has been cleared."""

    number: int
    answer: Answer | None


class Conflict(Exception):
    """The writer has not seen the latest answer."""


class Store:
    def __init__(self, path: str | os.PathLike[str], identity: Identity) -> None:
        """Open the file or create it. One that holds anything else is refused, and left alone."""
        self.path, self._keys = Path(path).expanduser().resolve(), identity.keys
        self._name, self._identity = parameter("path", os.fspath(path)), identity
        with self._connection("rwc") as database:
            database.execute("BEGIN IMMEDIATE")
            if self.path.stat().st_size == 0:
                for statement in _SCHEMA:
                    database.execute(statement)
                described = identity.rows, json.dumps(identity.concepts)
                database.execute("INSERT INTO identity VALUES (?, ?)", described)
            self._check(database)

    def entries(self, row: int) -> dict[str, Entry]:
        """The last entry for each question of one row."""
        with self._transaction() as database:
            lines = database.execute(_LATEST.format("WHERE row = ?"), [self._keys[row]])
            return {name: Entry(number, json.loads(text)) for _, name, number, text in lines}

    def answers(self) -> dict[int, dict[str, Answer]]:
        """All current answers, by the row's position."""
        found: dict[int, dict[str, Answer]] = defaultdict(dict)
        with self._transaction() as database:
            for key, name, _, text in database.execute(_LATEST.format("")):
                if (answer := json.loads(text)) is not None:
                    found[self._keys.get_loc(key)][name] = answer
        return dict(found)

    def reviewed(self) -> list[int]:
        """The positions of the rows that have an answer."""
        query = f"SELECT DISTINCT row FROM ({_LATEST.format('')}) WHERE answer != 'null'"
        with self._transaction() as database:
            return self._keys.get_indexer([key for (key,) in database.execute(query)]).tolist()

    def add(self, row: int, question: str, answer: Answer | None, seen: int | None) -> None:
        """Append an answer, if `seen` is the last entry. It is on the disk when this returns."""
        with self._changing(row, question, seen) as database:
            line = self._keys[row], question, json.dumps(answer)
            database.execute("INSERT INTO answers (row, question, answer) VALUES (?, ?, ?)", line)

    def undo(self, row: int, question: str, seen: int | None) -> None:
        with self._changing(row, question, seen) as database:
            database.execute("DELETE FROM answers WHERE entry = ?", [seen])

    @contextmanager
    def _changing(self, row: int, question: str, seen: int | None) -> Iterator[sqlite3.Connection]:
        with self._transaction("BEGIN IMMEDIATE") as database:
            query = "SELECT max(entry) FROM answers WHERE row = ? AND question = ?"
            if database.execute(query, [self._keys[row], question]).fetchone() != (seen,):
                raise Conflict(f"The answer to {question!r} was changed in another window.")
            yield database

    @contextmanager
    def _transaction(self, begin: str = "BEGIN") -> Iterator[sqlite3.Connection]:
        """The file is checked each time, since another review's may have taken its place."""
        with self._connection("rw") as database:
            database.execute(begin)
            self._check(database)
            yield database

    @contextmanager
    def _connection(self, mode: str) -> Iterator[sqlite3.Connection]:
        """It commits at the end, or rolls back."""
        try:
            address = f"{_address(self.path)}?mode={mode}"
            with closing(sqlite3.connect(address, uri=True, isolation_level=None)) as database:
                database.execute("PRAGMA synchronous = EXTRA")
                with database:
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

    def _check(self, database: sqlite3.Connection) -> None:
        identity = self._identity
        if database.execute("PRAGMA application_id").fetchone() != (APPLICATION_ID,):
            raise self._refusal("is another program's database")
        if (version := database.execute("PRAGMA user_version").fetchone()[0]) > STORE_FORMAT:
            raise self._refusal(f"has format {version}, which is newer", "Upgrade skanycbm")
        rows, concepts = database.execute("SELECT rows, concepts FROM identity").fetchone()
        if changed := json.loads(concepts).items() ^ identity.concepts.items():
            raise self._refusal(
                f"holds answers about other concepts: {listing(sorted(dict(changed)), 4)} differ",
                "Pass a model with the same concepts",
            )
        if rows != identity.rows:
            same = "ids" if rows.startswith("ids") else "embeddings in the same order, without ids"
            raise self._refusal("holds answers about other rows", f"Pass the same {same}")

    def _refusal(self, cause: str, remedy: str = "Restore a copy") -> ValueError:
        return ValueError(
            self._name + f" {cause}. It was left as it is. {remedy}, or name a new file."
        )


def _address(path: PurePath) -> str:
    """SQLite refuses a host, so a Windows share is ``file:////server/share``."""
    posix = path.as_posix()
    return "file://" + quote(os.fsencode(posix if posix.startswith("/") else f"/{posix}"), "/:")
