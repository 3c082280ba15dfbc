"""Everything that the page can ask for, as plain Python: the model, the cases and the answers."""

import threading
from collections.abc import Mapping
from concurrent.futures import CancelledError, Future
from typing import Any

import numpy as np
import pandas as pd

from skanycbm._anycbm.engine.detour import Inputs
from skanycbm._blackbox.head.heads import ClassifierHead
from skanycbm._messages.wording import listing
from skanycbm._pages.review.case import Case
from skanycbm._pages.review.catalogue import Catalogue, Query
from skanycbm._pages.review.questions import (
    RIGHT_CLASS,
    Answer,
    Change,
    Entry,
    Question,
    Questionnaire,
    Store,
    last_step,
)
from skanycbm._pages.server.material import Material

PAGE = 40
"""Cases that the list gets at a time."""


class Desk:
    def __init__(
        self, inputs: Inputs, form: Questionnaire, material: Material, store: Store
    ) -> None:
        self.inputs, self.form, self.material, self.store = inputs, form, material, store
        head = inputs.detour.head
        self.classes = head.classes.tolist() if isinstance(head, ClassifierHead) else None
        self.questions = dict(form.questions)
        if self.classes is not None:
            names = [str(label) for label in self.classes]
            self.questions[RIGHT_CLASS] = Question(RIGHT_CLASS, "one", [], names)
        self.catalogue: Future[Catalogue] = Future()
        self.n_read, self.is_closed = 0, False
        # A user's head need not be safe to call from two threads.
        self._model = threading.Lock()
        self._reader = threading.Thread(target=self._read, name="skanycbm-review", daemon=True)

    def open(self) -> None:
        """Begin to read every row, in the background."""
        self._reader.start()

    def close(self) -> None:
        self.is_closed = True
        if self._reader.is_alive():
            self._reader.join()

    def _read(self) -> None:
        def tell(n_read: int) -> None:
            if self.is_closed:
                raise CancelledError
            self.n_read = n_read

        try:
            with self._model:
                self.catalogue.set_result(Catalogue(self.inputs, self.material, tell))
        except Exception as error:
            self.catalogue.set_exception(error)

    def overview(self) -> dict[str, Any]:
        """How far the reading has come and, once it is done, what the page is made of."""
        progress = {"total": len(self.inputs), "read": self.n_read, "ready": self.catalogue.done()}
        if not progress["ready"]:
            return progress
        return progress | {
            "classes": self.classes and [*map(str, self.classes)],
            "rightClass": RIGHT_CLASS,
            "outputs": self.inputs.detour.n_outputs,
            "pictures": self.material.pictures is not None,
            "truth": self.material.y is not None,
            "questions": [
                {"name": q.name, "kind": q.kind, "levels": q.levels, "usual": self._usual(q)}
                for q in self.form.questions.values()
            ],
            "columns": [
                {"name": c.name, "kind": c.kind, "levels": c.levels, "belief": c.is_belief}
                for c in self.catalogue.result().columns
            ],
        }

    def cases(self, query: Query) -> dict[str, Any]:
        catalogue, reviewed = self.catalogue.result(), self.store.reviewed()
        rows, n_matching = catalogue.find(query, reviewed)
        lines, answered = [], set(reviewed)
        with self._model:
            for row in rows[:PAGE].tolist():
                answers = self.store.history(row).answers if row in answered else {}
                lines.append(self._line(row, self._case(row), answers))
        counts = {"matching": n_matching, "reviewed": len(reviewed)}
        return counts | {"cases": lines, "more": len(rows) > PAGE}

    def case(self, row: int) -> dict[str, Any]:
        history, texts = self.store.history(row), self.material.texts
        with self._model:
            case, answers = self._case(row), history.answers
            return self._line(row, case, answers) | {
                "text": None if texts is None else texts[row],
                "cells": self.material.cells(row),
                "beliefs": case.beliefs(answers),
                "next": case.next_question(answers),
                "entries": [entry._asdict() for entry in history.latest.values()],
                "undo": _next_step(history.to_undo),
                "redo": _next_step(history.to_redo),
                "reviewed": len(self.store.reviewed()),
            }

    def answer(self, row: int, changes: list[Change]) -> None:
        """Store answers, unless the model fails on them, which would lock the expert out."""
        if unknown := {change.question for change in changes} - self.questions.keys():
            raise ValueError(f"There is no question {listing(unknown)}.")
        given = {question: answer for question, answer, _ in changes if answer is not None}
        for question, answer in given.items():
            self.questions[question].check(answer)
        if given:
            with self._model:
                self._case(row).predict(self.store.history(row).answers | given)
        self.store.add(row, changes)

    def changes(self, row: int, target: Any, output: int | None) -> dict[str, Any]:
        with self._model:
            return self._case(row).changes(self.store.history(row).answers, target, output)

    def corrections(self) -> pd.DataFrame:
        """Every row, by position."""
        return self.form.table(self.store.answers()).reindex(pd.RangeIndex(len(self.inputs)))

    def labels(self) -> pd.Series | None:
        """Every row's right class, by position; None for a regressor."""
        if self.classes is None:
            return None
        known, labels = {str(label): label for label in self.classes}, [None] * len(self.inputs)
        for row, answers in self.store.answers().items():
            for name in answers.get(RIGHT_CLASS, {}).get("levels", []):
                # A model that was fitted anew may lack a class that the expert gave.
                labels[row] = known.get(name, name)
        levels = list(dict.fromkeys([*self.classes, *filter(pd.notna, labels)]))
        return pd.Series(pd.Categorical(labels, levels), name="right class")

    def _case(self, row: int) -> Case:
        return Case(self.inputs, row, self.form)

    def _line(self, row: int, case: Case, answers: Mapping[str, Answer]) -> dict[str, Any]:
        catalogue = self.catalogue.result()
        truth: Any = None
        if self.material.y is not None and not np.isnan(catalogue.error[row]):
            truth = catalogue.truth[row] if self.classes else self.material.y[row].ravel()
        return {
            "row": row,
            "name": self.material.names[row],
            "snippet": self.material.snippet(row),
            "prediction": case.prediction(answers),
            "truth": None if truth is None else truth.tolist(),
            "mistake": bool(catalogue.is_mistake[row]),
            "answers": len(answers.keys() - {RIGHT_CLASS}),
            "answered": bool(answers),
        }

    def _usual(self, question: Question) -> list[float]:
        """A quantity's training range."""
        return self.inputs.detour.profile.deciles[[0, -1], question.members[0]].tolist()


def _next_step(entries: list[Entry]) -> dict[str, Any] | None:
    """The last entry, and as its `step` all that go with it."""
    step = [entry._asdict() for entry in last_step(entries)]
    return step[0] | {"step": step} if step else None
