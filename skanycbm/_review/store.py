"""The expert's answers. The last entry for a row and question counts.

An undo is an entry too: it repeats the answer before the one that it `undoes`. A redo undoes that.
"""

import json
import sqlite3
from collections import defaultdict
from typing import NamedTuple

import pandas as pd

from skanycbm._review.database import Conflict, Database
from skanycbm._review.questions import Answer

_LATEST = "SELECT row, question, max(entry), answer FROM answers GROUP BY row, question"


class Entry(NamedTuple):
    """`answer` is None once it has been cleared, and `before` is the one that it replaced."""

    number: int
    question: str
    answer: Answer | None
    before: Answer | None


class History(NamedTuple):
    """Of one row. The last of `to_undo` and of `to_redo` are the next."""

    latest: dict[str, Entry]
    to_undo: list[Entry]
    to_redo: list[Entry]
    undone: set[int]

    @property
    def answers(self) -> dict[str, Answer]:
        return {name: own.answer for name, own in self.latest.items() if own.answer is not None}


class Store:
    def __init__(self, database: Database, keys: pd.Index) -> None:
        self.database, self._keys = database, keys

    def history(self, row: int) -> History:
        with self.database.transaction() as connection:
            return self._history(connection, row)

    def answers(self) -> dict[int, dict[str, Answer]]:
        """All current answers, by the row's position."""
        found: dict[int, dict[str, Answer]] = defaultdict(dict)
        with self.database.transaction() as connection:
            for key, name, _, text in connection.execute(_LATEST):
                if (answer := json.loads(text)) is not None:
                    found[self._keys.get_loc(key)][name] = answer
        return dict(found)

    def reviewed(self) -> list[int]:
        """The positions of the rows that have an answer."""
        query = f"SELECT DISTINCT row FROM ({_LATEST}) WHERE answer != 'null'"
        with self.database.transaction() as connection:
            return self._keys.get_indexer([key for (key,) in connection.execute(query)]).tolist()

    def add(self, row: int, question: str, answer: Answer | None, seen: int | None) -> None:
        """Append an answer, if `seen` is the last entry. One that is there already is no news."""
        with self.database.transaction(writes=True) as connection:
            last = self._history(connection, row).latest.get(question)
            if answer == (last and last.answer):
                return
            if seen != (last and last.number):
                raise Conflict(f"The answer to {question!r} was changed in another window.")
            self._append(connection, row, question, answer, None)

    def undo(self, row: int, number: int) -> None:
        """Reverse the next entry to undo or to redo. One that is reversed already is no news."""
        with self.database.transaction(writes=True) as connection:
            history = self._history(connection, row)
            if number in history.undone:
                return
            ready = {own.number: own for own in history.to_undo[-1:] + history.to_redo[-1:]}
            if (entry := ready.get(number)) is None:
                raise Conflict("This case was changed in another window.")
            self._append(connection, row, entry.question, entry.before, number)

    def _history(self, connection: sqlite3.Connection, row: int) -> History:
        query = "SELECT entry, question, answer, undoes FROM answers WHERE row = ? ORDER BY entry"
        latest, to_undo, to_redo, undone = found = History({}, [], [], set())
        for number, question, text, undoes in connection.execute(query, [self._keys[row]]):
            before = latest[question].answer if question in latest else None
            entry = latest[question] = Entry(number, question, json.loads(text), before)
            if undoes is None:
                to_undo.append(entry)
                to_redo.clear()
                continue
            is_undo = bool(to_undo) and to_undo[-1].number == undoes
            source, target = (to_undo, to_redo) if is_undo else (to_redo, to_undo)
            undone.add(source.pop().number)
            target.append(entry)
        return found

    def _append(
        self,
        connection: sqlite3.Connection,
        row: int,
        question: str,
        answer: Answer | None,
        undoes: int | None,
    ) -> None:
        connection.execute(
            "INSERT INTO answers (row, question, answer, undoes) VALUES (?, ?, ?, ?)",
            (self._keys[row], question, json.dumps(answer), undoes),
        )
