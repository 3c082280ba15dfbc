"""Everything that the teaching page can ask for, as plain Python."""

import sqlite3
import threading
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd

from skanycbm._data.concepts.detection import check_names
from skanycbm._data.concepts.kinds import Column
from skanycbm._data.concepts.schema import Schema
from skanycbm._messages.wording import brief
from skanycbm._pages.server.database import Conflict, Database
from skanycbm._pages.server.material import Material
from skanycbm._pages.teach.learner import Learner
from skanycbm._pages.teach.lessons import UNCHECKED, Lesson, append, read_lessons

MAX_CONCEPTS, MAX_NAME = 5000, 200

TILE_TEXT = 400
"""Characters of a text on a screen. The enlarged case has all."""


class Tutor:
    def __init__(self, learner: Learner, material: Material, database: Database) -> None:
        self.learner, self.material, self.database = learner, material, database
        self._keys = database.identity.keys
        self._digests = learner.digests(self._keys.argsort())
        # Fitting a probe changes the process's warning filters.
        self._learning = threading.Lock()

    def lessons(self) -> dict[str, Lesson]:
        with self.database.transaction() as connection:
            return read_lessons(connection, self._digests, self._keys)

    def overview(self) -> dict[str, Any]:
        lines = [_line(lesson) for lesson in self.lessons().values()]
        return {"concepts": lines, "pictures": self.material.pictures is not None}

    def lesson(self, name: str) -> dict[str, Any]:
        """How the concept is doing, and its next screen, which tells nothing of any score."""
        lesson = _find(self.lessons(), name)
        with self._learning:
            offer = self.learner.offer(lesson)
        again = [screen for screen in lesson.withdrawn if np.array_equal(screen.rows, offer.rows)]
        return _line(lesson) | {
            "screens": [
                {"entry": screen.entry, "counts": screen.counts(), "test": screen is lesson.test}
                for screen in lesson.screens
            ],
            "examples": [self.case(row, TILE_TEXT) for row in offer.examples.tolist()],
            "cases": [self.case(row, TILE_TEXT) for row in offer.rows.tolist()],
            "test": offer.is_test,
            "earlier": _plain(again[-1].answers) if again else None,
        }

    def case(self, row: int, length: int | None = None) -> dict[str, Any]:
        material = self.material
        return {
            "row": row,
            "name": material.names[row],
            "text": None if material.texts is None else material.texts[row][:length],
            "cells": material.cells(row)[: None if length is None else 6],
        }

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
                raise Conflict("This screen is out of date: the concept has other answers by now.")
            keys, tests = self._keys[rows].tolist(), lesson.digest if offer.is_test else None
            top = offer.top.tolist()
            append(connection, "screen", name, rows=keys, answers=answers, top=top, tests=tests)

    def withdraw(self, name: str, screen: int) -> None:
        with self._changing() as (connection, lessons):
            lesson = _find(lessons, name)
            if any(taken_back.entry == screen for taken_back in lesson.withdrawn):
                return
            if not lesson.screens or lesson.screens[-1].entry != screen:
                raise Conflict("That is no longer the concept's last screen.")
            append(connection, "withdraw", name, screen=screen)

    def add(self, name: str) -> str:
        """A concept that exists already is left as it is."""
        with self._changing() as (connection, lessons):
            if (name := _tidy(name)) not in lessons:
                _check_free(name, list(lessons))
                append(connection, "add", name)
        return name

    def rename(self, name: str, to: str, keep: bool) -> str:
        with self._changing() as (connection, lessons):
            is_done = (to := _tidy(to)) == name or (to in lessons and name not in lessons)
            if not is_done:
                _find(lessons, name)
                _check_free(to, [other for other in lessons if other != name])
                append(connection, "rename", name, to=to, keep=keep)
        return to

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
            yield connection, read_lessons(connection, self._digests, self._keys)


def _line(lesson: Lesson) -> dict[str, Any]:
    """A concept without a given column to test has no verdict."""
    summary = lesson.summary() if lesson.screens else {"n_answers": 0, "verdict": UNCHECKED}
    verdict = summary["verdict"] if lesson.digest else None
    return {"name": lesson.name, "answers": summary["n_answers"], "verdict": verdict}


def _find(lessons: dict[str, Lesson], name: str) -> Lesson:
    if name not in lessons:
        raise Conflict(f"There is no concept {brief(name)}. It may have been renamed.")
    return lessons[name]


def _plain(answers: np.ndarray) -> list[int | None]:
    return [None if np.isnan(answer) else int(answer) for answer in answers]


def _tidy(name: str) -> str:
    name = unicodedata.normalize("NFC", " ".join(name.split()))
    has_controls = any(unicodedata.category(character) in ("Cc", "Cs") for character in name)
    if not 0 < len(name) <= MAX_NAME or has_controls:
        raise ValueError(f"A name has 1 to {MAX_NAME} ordinary characters.")
    return name


def _check_free(name: str, others: list[str]) -> None:
    """So that the tables can be fitted on, and read back from a spreadsheet."""
    if len(others) >= MAX_CONCEPTS:
        raise ValueError(f"The page takes at most {MAX_CONCEPTS:,} concepts.")
    if same := [other for other in others if other.casefold() == name.casefold()]:
        raise ValueError(f"There is a concept called “{same[0]}” already. Choose another name.")
    columns = [Column(name=other, kind="binary", labels=[0, 1]) for other in (*others, name)]
    check_names(Schema(columns), "The list of concepts")
