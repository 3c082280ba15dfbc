"""What the expert is asked, and the stored answers. The last for a row and question counts.

An answer is what JSON holds, and names levels by their text, so it outlives the model's layout:
``{"levels": [...]}``, ``{"number": 41.0}``, or ``{}`` for "can't tell".

An undo is an entry too: it repeats the answer before the one that it `undoes`. A redo undoes that.
Entries that were made together have the same `step`, and are undone together.
"""

import json
import sqlite3
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from skanycbm._data.concepts.schema import Schema
from skanycbm._messages.wording import brief, choices
from skanycbm._pages.server.database import Conflict, Database

Answer = dict[str, Any]

MAX_QUESTIONS = 2000
LARGEST_NUMBER = 1e18
YES_OR_NO = ["yes", "no"]

RIGHT_CLASS = "(right class)"
"""The question under which a case's class is stored."""

_LATEST = "SELECT row, question, max(entry), answer FROM answers GROUP BY row, question"
_APPEND = "INSERT INTO answers (row, question, answer, undoes, step) VALUES (?, ?, ?, ?, ?)"


@dataclass(frozen=True)
class Question:
    """`kind` is "one", "several", "yes or no" or "number"."""

    name: str
    kind: str
    members: list[int]
    levels: list[str]

    def check(self, answer: Answer) -> None:
        """Refuse what is no answer to this question, in words for the page."""
        field = "number" if self.kind == "number" else "levels"
        if not set(answer) <= {field}:
            raise ValueError(f"An answer to {self.name!r} is an object with {field!r}, or empty.")
        if "number" in answer:
            number = answer["number"]
            if type(number) not in (int, float) or not abs(number) <= LARGEST_NUMBER:
                raise ValueError(f"{self.name!r} takes an ordinary number, not {brief(number)}.")
        if "levels" in answer:
            chosen = answer["levels"]
            if not isinstance(chosen, list) or (self.kind != "several" and len(chosen) != 1):
                count = "any of its" if self.kind == "several" else "exactly one of its"
                raise ValueError(f"{self.name!r} takes a list with {count} choices.")
            if unknown := [level for level in chosen if level not in self.levels]:
                shown = brief(unknown[0])
                raise ValueError(f"{shown} is no choice here. {choices(shown, self.levels)}")

    def values(self, answer: Answer) -> Any:
        """The members' values."""
        if "levels" in answer:
            return [level in answer["levels"] for level in self.levels[: len(self.members)]]
        return answer.get("number", np.nan)

    def shown(self, concepts: np.ndarray) -> list[float]:
        """The number, or each level's probability, in one row of all concepts."""
        values = concepts[self.members].tolist()
        return [values[0], 1 - values[0]] if self.kind == "yes or no" else values


class Questionnaire:
    """One question per concept group; a group with quantities gets one per member."""

    def __init__(self, schema: Schema) -> None:
        self.schema = schema
        self.questions = {question.name: question for question in _questions(schema)}
        if RIGHT_CLASS in self.questions:
            raise ValueError(f"model has a concept called {RIGHT_CLASS!r}. Rename it.")
        if len(self.questions) > MAX_QUESTIONS:
            raise ValueError(
                f"model has {len(self.questions):,} concept groups, and the page takes at most "
                f"{MAX_QUESTIONS:,}. Fit it on those that a person can judge."
            )

    def given(self, answers: Mapping[str, Answer]) -> np.ndarray:
        """One row of concepts, NaN where there is no answer."""
        given = np.full(len(self.schema.names), np.nan)
        for name, answer in answers.items():
            if name != RIGHT_CLASS:
                given[self.questions[name].members] = self.questions[name].values(answer)
        return given

    def asked(self, answers: Mapping[str, Answer]) -> np.ndarray:
        """Which concepts have an answer, if only "can't tell"."""
        asked = np.zeros(len(self.schema.names), dtype=bool)
        for name in answers.keys() - {RIGHT_CLASS}:
            asked[self.questions[name].members] = True
        return asked

    def table(self, answers: Mapping[int, Mapping[str, Answer]]) -> pd.DataFrame:
        """The answered rows, laid out like the training table and indexed by their positions."""
        given = np.reshape([*map(self.given, answers.values())], (-1, len(self.schema.names)))
        return self.schema.table(given).set_axis(pd.Index(list(answers), dtype=int))


def _questions(schema: Schema) -> Iterator[Question]:
    for group, members in schema.groups.items():
        if group in schema.categories:
            yield Question(group, "one", members, schema.levels(group))
        elif schema.names[members[0]] != group and not schema.continuous[members].any():
            yield Question(group, "several", members, schema.levels(group))
        else:
            for member in members:
                if schema.continuous[member]:
                    yield Question(schema.names[member], "number", [member], [])
                else:
                    yield Question(schema.names[member], "yes or no", [member], YES_OR_NO)


class Entry(NamedTuple):
    """`answer` is None once it has been cleared, and `before` is the one that it replaced."""

    number: int
    question: str
    answer: Answer | None
    before: Answer | None
    step: int


class Change(NamedTuple):
    """`seen` is the number of the question's last entry, as far as the writer knows."""

    question: str
    answer: Answer | None
    seen: int | None


def last_step(entries: list[Entry]) -> list[Entry]:
    """The latest first."""
    return [entry for entry in reversed(entries) if entry.step == entries[-1].step]


class History(NamedTuple):
    """Of one row. The last of `to_undo` and of `to_redo` are the next."""

    latest: dict[str, Entry]
    to_undo: list[Entry]
    to_redo: list[Entry]
    undone: set[int]

    @property
    def answers(self) -> dict[str, Answer]:
        return {e.question: e.answer for e in self.latest.values() if e.answer is not None}


class Store:
    def __init__(self, database: Database) -> None:
        self.database, self._keys = database, database.identity.keys

    def history(self, row: int) -> History:
        with self.database.transaction() as connection:
            return self._history(connection, row)

    def answers(self) -> dict[int, dict[str, Answer]]:
        """All current answers, by the row's position."""
        by_row: dict[int, dict[str, Answer]] = defaultdict(dict)
        with self.database.transaction() as connection:
            for key, name, _, text in connection.execute(_LATEST):
                if (answer := json.loads(text)) is not None:
                    by_row[self._keys.get_loc(key)][name] = answer
        return dict(by_row)

    def reviewed(self) -> list[int]:
        """The positions of the rows that have an answer."""
        query = f"SELECT DISTINCT row FROM ({_LATEST}) WHERE answer != 'null'"
        with self.database.transaction() as connection:
            return self._keys.get_indexer([key for (key,) in connection.execute(query)]).tolist()

    def add(self, row: int, changes: list[Change]) -> None:
        """Append all of these answers or none. One that is there already is no news."""
        with self.database.transaction(writes=True) as connection:
            latest, lines = self._history(connection, row).latest, []
            for question, answer, seen in changes:
                last = latest.get(question)
                if answer == (last and last.answer):
                    continue
                if seen != (last and last.number):
                    raise Conflict(f"The answer to {question!r} was changed in another window.")
                lines.append((question, answer, None))
            self._append_step(connection, row, lines)

    def undo(self, row: int, number: int) -> None:
        """Reverse the next step to undo or to redo. One that is reversed already is no news."""
        with self.database.transaction(writes=True) as connection:
            history = self._history(connection, row)
            if number in history.undone:
                return
            steps = map(last_step, (history.to_undo, history.to_redo))
            ready = {step[0].number: step for step in steps if step}
            if number not in ready:
                raise Conflict("This case was changed in another window.")
            lines = [(entry.question, entry.before, entry.number) for entry in ready[number]]
            self._append_step(connection, row, lines)

    def _append_step(
        self, connection: sqlite3.Connection, row: int, lines: Sequence[tuple[str, Any, int | None]]
    ) -> None:
        step = None
        for question, answer, undoes in lines:
            values = self._keys[row], question, json.dumps(answer), undoes, step
            number = connection.execute(_APPEND, values).lastrowid
            step = step or number

    def _history(self, connection: sqlite3.Connection, row: int) -> History:
        query = (
            "SELECT entry, question, answer, undoes, coalesce(step, entry) FROM answers "
            "WHERE row = ? ORDER BY entry"
        )
        history = History({}, [], [], set())
        latest, to_undo, to_redo, undone = history
        for number, question, text, undoes, step in connection.execute(query, [self._keys[row]]):
            before = latest[question].answer if question in latest else None
            entry = latest[question] = Entry(number, question, json.loads(text), before, step)
            if undoes is None:
                to_undo.append(entry)
                to_redo.clear()
                continue
            is_undo = bool(to_undo) and to_undo[-1].number == undoes
            source, target = (to_undo, to_redo) if is_undo else (to_redo, to_undo)
            undone.add(source.pop().number)
            target.append(entry)
        return history
