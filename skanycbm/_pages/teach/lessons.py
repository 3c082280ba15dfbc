"""What a person has taught, as it follows from the events in the file.

| event | fields |
|---|---|
| add | `name` |
| rename | `name`, `to`, and whether the answers `keep` their meaning |
| screen | `name`, its `rows`, their `answers`, which were `top`, and the column that it `tests` |
| withdraw | `name`, and the `screen`'s entry |
"""

import json
import sqlite3
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import fisher_exact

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


def read_lessons(
    connection: sqlite3.Connection, digests: Mapping[str, str | None], keys: pd.Index
) -> dict[str, Lesson]:
    """The given columns, then whatever else was taught. A screen stays with its name."""
    lessons = [Lesson(name, name, digest) for name, digest in digests.items()]
    places = {name: place for place, name in enumerate(digests)}
    screens: dict[str, list[Screen]] = defaultdict(list)
    withdrawn: set[int] = set()
    for entry, text in connection.execute("SELECT entry, event FROM teaching ORDER BY entry"):
        name, kind = (event := json.loads(text))["name"], event["event"]
        if name not in places:
            places[name] = len(lessons)
            lessons.append(Lesson(name))
        if kind == "screen":
            rows, answers = keys.get_indexer(event["rows"]), np.array(event["answers"], dtype=float)
            top = np.array(event["top"])
            screens[name].append(Screen(entry, rows, answers, top, event["tests"]))
        elif kind == "withdraw":
            withdrawn.add(event["screen"])
        elif kind == "rename":
            if event["keep"]:
                screens[event["to"]] += screens.pop(name, [])
            _rename(lessons, places, name, event["to"])
    by_name = {name: lessons[place] for name, place in sorted(places.items(), key=lambda p: p[1])}
    for name, lesson in by_name.items():
        for screen in sorted(screens[name], key=attrgetter("entry")):
            (lesson.withdrawn if screen.entry in withdrawn else lesson.screens).append(screen)
    return by_name


def _rename(lessons: Sequence[Lesson], places: dict[str, int], old: str, new: str) -> None:
    """If a later table has a column of the new name, no given column is lost for it."""
    if new not in places:
        places[new] = places.pop(old)
        lessons[places[new]].name = new
    elif lessons[places[old]].column is None:
        del places[old]


def append(connection: sqlite3.Connection, event: str, name: str, **fields: Any) -> None:
    text = json.dumps({"event": event, "name": name, **fields})
    connection.execute("INSERT INTO teaching (event) VALUES (?)", [text])
