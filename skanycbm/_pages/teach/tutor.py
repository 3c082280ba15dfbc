"""Everything that the teaching page can ask for, as plain Python."""

import json
import re
import sqlite3
import threading
import unicodedata
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd

from skanycbm._data.concepts.detection import check_names
from skanycbm._data.concepts.kinds import Column
from skanycbm._data.concepts.schema import Schema
from skanycbm._messages.wording import brief
from skanycbm._pages.server.database import Conflict, Database
from skanycbm._pages.server.material import Material, cut
from skanycbm._pages.teach.learner import Learner
from skanycbm._pages.teach.lessons import (
    NOT_CONFIRMED,
    UNCHECKED,
    GivenColumns,
    Lesson,
    read_events,
    read_lessons,
)

MAX_CONCEPTS, MAX_NAME = 5000, 200

TILE_TEXT, TILE_FACTS = 400, 6
"""Characters of a text, and lines of facts, on a screen. The enlarged case has all."""

_BLANK = re.compile(r"[\u034f\u115f\u1160\u2800\ufe00-\ufe0f]")
"""Letters and marks that show nothing."""


class Tutor:
    def __init__(self, learner: Learner, material: Material, database: Database) -> None:
        self.learner, self.material, self.database = learner, material, database
        self._keys = database.identity.keys
        self._given = GivenColumns(learner.given, self._keys)
        # Fitting a probe changes the process's warning filters.
        self._learning = threading.Lock()

    def lessons(self) -> dict[str, Lesson]:
        with self.database.transaction() as connection:
            return read_lessons(connection, self._given)

    def overview(self) -> dict[str, Any]:
        lines = [_line(lesson) for lesson in self.lessons().values()]
        return {"concepts": lines, "pictures": self.material.pictures is not None}

    def lesson(self, name: str) -> dict[str, Any]:
        """How the concept is doing, and its next screen, which tells nothing of any score."""
        lesson = _find(self.lessons(), name)
        line = _line(lesson)
        with self._learning:
            offer, given = self.learner.offer(lesson), []
            if line["verdict"] == NOT_CONFIRMED:
                given = self.learner.given_examples(lesson).tolist()
        return line | {
            "origin": lesson.origin,
            "screens": [
                {"entry": screen.entry, "counts": screen.counts(), "test": screen is lesson.test}
                for screen in lesson.screens
            ],
            "given": [*map(self._tile, given)],
            "examples": [*map(self._tile, offer.examples.tolist())],
            "cases": [*map(self._tile, offer.rows.tolist())],
            "test": offer.is_test,
            "again": offer.again and offer.again.entry,
            "earlier": offer.again and _plain(offer.again.answers),
        }

    def case(self, row: int) -> dict[str, Any]:
        """Without its name, which may give the answer away."""
        text = None if self.material.texts is None else self.material.texts[row]
        return {"row": row, "text": text, "cells": self.material.cells(row)}

    def _tile(self, row: int) -> dict[str, Any]:
        case = self.case(row)
        if (n_more := len(case["cells"]) - TILE_FACTS) > 0:
            case["cells"][TILE_FACTS:] = [("…", f"and {n_more} more")]
        return case | {"text": case["text"] and cut(case["text"], TILE_TEXT)}

    def submit(self, name: str, rows: list[int], answers: list[int | None]) -> None:
        """Store the screen that is on offer. One that is stored already is no news."""
        are_answers = all(a is None or (type(a) is int and a in (0, 1)) for a in answers)
        if not are_answers or [type(row) for row in rows] != [int] * len(answers):
            raise ValueError("Each of rows needs one of answers: 1, 0 or null.")
        with self._changing() as (connection, lessons):
            lesson = _find(lessons, name)
            stored = [(screen.rows.tolist(), _plain(screen.answers)) for screen in lesson.screens]
            if (rows, answers) in stored:
                return
            with self._learning:
                offer = self.learner.offer(lesson)
            if offer.rows.tolist() != rows or not rows:
                raise Conflict("This screen is out of date: it was answered or taken back since.")
            keys, tests = self._keys[rows].tolist(), lesson.digest if offer.is_test else None
            top = offer.top.tolist()
            fields = {"rows": keys, "answers": answers, "top": top, "tests": tests}
            self._append(connection, "screen", lesson, **fields)

    def withdraw(self, name: str, screen: int) -> None:
        with self._changing() as (connection, lessons):
            lesson = _find(lessons, name)
            if any(taken_back.entry == screen for taken_back in lesson.withdrawn):
                return
            if not lesson.screens or lesson.screens[-1].entry != screen:
                raise Conflict("That is no longer the concept's last screen.")
            self._append(connection, "withdraw", lesson, screen=screen)

    def add(self, name: str) -> str:
        """A concept that exists already, however it is spelt, is left as it is or brought back."""
        with self._changing() as (connection, lessons):
            if (twin := _twin(name := _tidy(name), lessons)) is not None:
                return twin
            events = read_events(connection).values()
            name = _twin(name, [e["name"] for e in events if e["event"] == "remove"]) or name
            _check_free(name, list(lessons))
            self._append(connection, "add", Lesson(name))
        return name

    def rename(self, name: str, to: str, keep: bool) -> str:
        """A name that has answers is free only to the column that it was given up by."""
        with self._changing() as (connection, lessons):
            lesson = _find(lessons, name)
            if to == name or (to := _tidy(to)) == name:
                raise ValueError("That is its name already.")
            former, keep = lessons.get(to), keep or _as_read(to) == _as_read(name)
            is_return = former and former.is_left and former.column == lesson.column
            # Both names were tested on the same cases, so one's answers would replace the other's.
            if not is_return or (keep and lesson.screens):
                _check_free(to, [other for other in lessons if other != name])
            self._append(connection, "rename", lesson, to=to, keep=keep)
        return to

    def remove(self, name: str) -> None:
        with self._changing() as (connection, lessons):
            if (lesson := _find(lessons, name)).screens:
                raise Conflict("It has answers. Take its screens back first.")
            self._append(connection, "remove", lesson)

    def answers(self) -> pd.DataFrame:
        columns = {name: lesson.answers() for name, lesson in self.lessons().items()}
        return pd.DataFrame(columns, pd.RangeIndex(len(self._keys)))

    def concepts(self) -> pd.DataFrame:
        with self._learning:
            columns = {name: self.learner.column(taught) for name, taught in self.lessons().items()}
        return pd.DataFrame(columns, pd.RangeIndex(len(self._keys)))

    @contextmanager
    def _changing(self) -> Iterator[tuple[sqlite3.Connection, dict[str, Lesson]]]:
        with self.database.transaction(writes=True) as connection:
            yield connection, read_lessons(connection, self._given)

    def _append(
        self, connection: sqlite3.Connection, event: str, lesson: Lesson, **fields: Any
    ) -> None:
        about = {"name": lesson.name, "strongest": self._given.strongest(lesson.column)}
        text = json.dumps({"event": event, **about, **fields})
        connection.execute("INSERT INTO teaching (event) VALUES (?)", [text])


def _line(lesson: Lesson) -> dict[str, Any]:
    """A concept without a given column to test has no verdict."""
    summary = lesson.summary() if lesson.screens else {"n_answers": 0, "verdict": UNCHECKED}
    verdict = summary["verdict"] if lesson.digest else None
    return {"name": lesson.name, "answers": summary["n_answers"], "verdict": verdict}


def _find(lessons: dict[str, Lesson], name: str) -> Lesson:
    if name not in lessons:
        raise Conflict(f"There is no concept {brief(name)}. It may have been renamed or removed.")
    return lessons[name]


def _plain(answers: np.ndarray) -> list[int | None]:
    return [None if np.isnan(answer) else int(answer) for answer in answers]


def _tidy(name: str) -> str:
    name = unicodedata.normalize("NFC", " ".join(name.replace("\u200b", "").split()))
    has_controls = any(unicodedata.category(character) in ("Cc", "Cs") for character in name)
    if not _as_read(name) or len(name) > MAX_NAME or has_controls:
        raise ValueError(f"A name has 1 to {MAX_NAME} ordinary characters.")
    return name


def _as_read(name: str) -> str:
    """What a person sees of a name: "Mood: happy" and "mood::happy" are one."""
    folded = unicodedata.normalize("NFKC", name).casefold()
    visible = "".join(c for c in folded if unicodedata.category(c) != "Cf" and not _BLANK.match(c))
    return re.sub(r" ?:+ ?", ":", " ".join(visible.split()))


def _twin(name: str, others: Collection[str]) -> str | None:
    if name in others:
        return name
    wanted = _as_read(name)
    return next((other for other in others if _as_read(other) == wanted), None)


def _check_free(name: str, others: list[str]) -> None:
    """So that the tables can be fitted on, and read back from a spreadsheet."""
    if len(others) >= MAX_CONCEPTS:
        raise ValueError(f"The page takes at most {MAX_CONCEPTS:,} concepts.")
    if (twin := _twin(name, others)) is not None:
        raise ValueError(f"There is a concept called “{twin}” already. Choose another name.")
    if _as_read(name) == "id":
        raise ValueError("“id” is the downloads' column of case names. Choose another name.")
    columns = [Column(name=other, kind="binary", labels=[0, 1]) for other in (*others, name)]
    check_names(Schema(columns), "The list of concepts")
