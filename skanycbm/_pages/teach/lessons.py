"""What a person has taught, as it follows from the events in the file.

| event | fields |
|---|---|
| add, remove | `name` |
| rename | `name`, `to`, and whether the answers `keep` their meaning |
| screen | `name`, its `rows`, their `answers`, which were `top`, and the column that it `tests` |
| withdraw | `name`, and the `screen`'s entry |

Since format 3, each also has the rows in which the concept's given column was `strongest`, by which
that column is told from another of the same name.
"""

import hashlib
import json
import sqlite3
from collections import defaultdict
from dataclasses import dataclass, field
from functools import cache
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import fisher_exact

from skanycbm._pages.server.identity import is_unnamed

SCREEN_SIZE = 24

STILL_STRONG = 0.8
"""A column is the same while its once strongest rows keep this share of the greatest lead."""

ALPHA = 0.05
CONFIRMED, NOT_CONFIRMED, UNCHECKED = "confirmed", "not confirmed", "unchecked"


class Screen(NamedTuple):
    """`answers` are 1, 0 or NaN. `tests` is the digest of the column that chose the `top` rows."""

    entry: int
    rows: np.ndarray
    answers: np.ndarray
    top: np.ndarray
    tests: str | None

    def counts(self) -> list[list[int]]:
        """The answers yes and no, among the top rows and among the others."""
        sides = self.answers[self.top], self.answers[~self.top]
        return [[int((side == 1).sum()), int((side == 0).sum())] for side in sides]


@dataclass
class Lesson:
    """One concept. `column` is the given one that it began as, and `digest` that of its values."""

    name: str
    column: str | None = None
    digest: str | None = None
    screens: list[Screen] = field(default_factory=list)
    withdrawn: list[Screen] = field(default_factory=list)
    """The screens that are to come again, the last one first."""
    first_name: str | None = None
    is_left: bool = False
    """It was renamed, and stays for its answers."""

    @property
    def origin(self) -> str:
        """What no renaming changes."""
        return self.column or self.first_name or self.name

    @property
    def test(self) -> Screen | None:
        """Only the first counts, so that the level holds however many screens follow."""
        tests = [screen for screen in self.screens if screen.tests == self.digest]
        return tests[0] if tests and self.digest is not None else None

    def answers(self) -> pd.Series:
        """By row, with NaN for "can't tell"."""
        latest: dict[int, float] = {}
        for screen in self.screens:
            latest.update(zip(screen.rows.tolist(), screen.answers, strict=True))
        return pd.Series(list(latest.values()), pd.Index(list(latest), dtype=int), dtype=float)

    def summary(self) -> dict[str, Any]:
        line: dict[str, Any] = {"concept": self.name, "n_answers": int(self.answers().count())}
        line |= dict.fromkeys(["precision", "base_rate", "p_value"], np.nan)
        if self.test is None or 0 in map(sum, counts := self.test.counts()):
            return line | {"verdict": UNCHECKED}
        precision, base_rate = (yes / (yes + no) for yes, no in counts)
        p_value = fisher_exact(counts, alternative="greater")[1]
        line |= {"precision": precision, "base_rate": base_rate, "p_value": p_value}
        return line | {"verdict": CONFIRMED if p_value < ALPHA else NOT_CONFIRMED}


class GivenColumns:
    """Their digests, and whether each is the column that an event was about."""

    def __init__(self, table: pd.DataFrame, keys: pd.Index) -> None:
        self.table, self.keys, self._order = table, keys, keys.argsort()
        self.digests = {name: self._digest(column) for name, column in table.items()}
        self.is_strong_in = cache(self._is_strong_in)

    def _digest(self, column: pd.Series) -> str | None:
        """None if it cannot be tested."""
        if column.count() < SCREEN_SIZE or column.min() == column.max():
            return None
        rounded = np.nan_to_num(column.to_numpy()[self._order], nan=-1).round(3).astype("<f4")
        return hashlib.sha256(rounded.data).hexdigest()[:16]

    def strongest(self, column: str | None) -> list[str] | None:
        if column is None:
            return None
        return self.keys[self.table[column].dropna().nlargest(SCREEN_SIZE).index].tolist()

    def _is_strong_in(self, column: str, keys: tuple[str, ...]) -> bool:
        lead = (self.table[column] - self.table[column].mean()).fillna(0)
        kept, greatest = lead.iloc[self.keys.get_indexer(keys)], lead.nlargest(len(keys))
        # With room for rounding, since a column that is blank or constant has no lead at all.
        return bool(kept.sum() >= STILL_STRONG * greatest.sum() - 1e-6)


def read_events(connection: sqlite3.Connection) -> dict[int, dict[str, Any]]:
    lines = connection.execute("SELECT entry, event FROM teaching ORDER BY entry")
    return {entry: json.loads(text) for entry, text in lines}


def read_lessons(connection: sqlite3.Connection, given: GivenColumns) -> dict[str, Lesson]:
    """The given columns, then whatever else was taught. Every standing answer is in one of them."""
    return _Replay(given, read_events(connection)).run()


class _Replay:
    def __init__(self, given: GivenColumns, events: dict[int, dict[str, Any]]) -> None:
        self.given, self.events = given, events
        self.lessons = {name: Lesson(name, name, digest) for name, digest in given.digests.items()}
        self.removed: dict[str, Lesson] = {}
        self.first_entries: dict[tuple[str, str], int] = {}
        self.tested: dict[str, set[str]] = defaultdict(set)
        for event in events.values():
            if event.get("tests"):
                self.tested[event["name"]].add(event["tests"])

    def run(self) -> dict[str, Lesson]:
        for entry, event in self.events.items():
            kind = event["event"]
            if kind == "withdraw":
                self._withdraw(event["screen"])
                continue
            lesson = self._lesson_of(entry, event)
            if kind == "screen":
                self._add_screen(lesson, entry, event)
            elif kind == "rename":
                self._rename(lesson, event)
            elif kind == "remove" and not lesson.screens and not self._is_foreign(lesson, event):
                self.removed[lesson.name] = self.lessons.pop(lesson.name)
        # The name of another table's column, without answers, is nothing to list.
        without_column = [event for event in self.events.values() if not event.get("strongest")]
        added = {event.get("to", event["name"]) for event in without_column}
        return {
            name: lesson
            for name, lesson in self.lessons.items()
            if lesson.column is not None or lesson.screens or name in added
        }

    def _lesson_of(self, entry: int, event: dict[str, Any]) -> Lesson:
        """What was said of one dictionary's "concept3" is set apart from another's."""
        name = event["name"]
        first = self.first_entries.setdefault((name, str(event.get("strongest"))), entry)
        is_taken = name in self.lessons and is_unnamed(name) and event["event"] != "add"
        if is_taken and self._is_foreign(self.lessons[name], event):
            name = f"{name} (earlier, {first})"
        if name not in self.lessons:
            self.lessons[name] = self.removed.pop(name, Lesson(name))
        return self.lessons[name]

    def _is_foreign(self, lesson: Lesson, event: dict[str, Any]) -> bool:
        """Whether the lesson's given column is not the one that the person had before them."""
        if lesson.column is None:
            return False
        if "strongest" not in event:
            # Format 2 knows a column only by its tests.
            digests = self.tested[event["name"]] | self.tested[event.get("to", "")]
            return bool(digests) and lesson.digest not in digests
        rows = event["strongest"]
        return rows is None or not self.given.is_strong_in(lesson.column, tuple(rows))

    def _add_screen(self, lesson: Lesson, entry: int, event: dict[str, Any]) -> None:
        rows = self.given.keys.get_indexer(event["rows"])
        answers = np.array(event["answers"], float)
        lesson.screens.append(Screen(entry, rows, answers, np.array(event["top"]), event["tests"]))
        lesson.withdrawn = [old for old in lesson.withdrawn if not np.isin(old.rows, rows).any()]

    def _withdraw(self, entry: int) -> None:
        for lesson in self.lessons.values():
            lesson.withdrawn += [screen for screen in lesson.screens if screen.entry == entry]
            lesson.screens = [screen for screen in lesson.screens if screen.entry != entry]

    def _rename(self, old: Lesson, event: dict[str, Any]) -> None:
        """The old name stays if it keeps answers, or a column that the new one cannot take."""
        new = self.lessons.get(event["to"]) or self._insert(Lesson(event["to"]), before=old)
        takes_column = (new.column is None or new.is_left) and not self._is_foreign(old, event)
        if takes_column and old.column is not None:
            new.column, new.digest, new.is_left, old.is_left = old.column, old.digest, False, True
        if event["keep"] or not old.screens:
            new.screens = sorted(new.screens + old.screens, key=attrgetter("entry"))
            new.withdrawn, new.first_name = new.withdrawn + old.withdrawn, old.origin
            old.screens, old.withdrawn = [], []
            if old.column is None or takes_column:
                del self.lessons[old.name]

    def _insert(self, lesson: Lesson, before: Lesson) -> Lesson:
        ordered = list(self.lessons.values())
        ordered.insert(list(self.lessons).index(before.name), lesson)
        self.lessons = {listed.name: listed for listed in ordered}
        return lesson
