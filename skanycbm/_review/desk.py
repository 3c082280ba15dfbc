"""Everything that the page can ask for, as plain Python: the model, the cases and the answers."""

import csv
import io
import threading
from collections.abc import Mapping
from concurrent.futures import CancelledError, Future
from typing import Any

import numpy as np
import pandas as pd

from skanycbm._detour.detour import Inputs
from skanycbm._heads.heads import ClassifierHead
from skanycbm._io.sheets.formulas import escaped
from skanycbm._review.case import Case
from skanycbm._review.catalogue import Catalogue, Query
from skanycbm._review.material import Material
from skanycbm._review.questions import Answer, Questionnaire
from skanycbm._review.store import Entry, Store

PAGE = 40
"""Cases that the list gets at a time."""


class Desk:
    def __init__(
        self, inputs: Inputs, form: Questionnaire, material: Material, store: Store, realign: bool
    ) -> None:
        self.inputs, self.form, self.material, self.store = inputs, form, material, store
        head = inputs.detour.head
        self.classes = head.classes.tolist() if isinstance(head, ClassifierHead) else None
        self.catalogue: Future[Catalogue] = Future()
        self.n_read, self._realign, self._is_closed = 0, realign, False
        # A user's head need not be safe to call from two threads.
        self._model = threading.Lock()
        self._reader = threading.Thread(target=self._read, name="skanycbm-review", daemon=True)

    def open(self) -> None:
        """Begin to read every row, in the background."""
        self._reader.start()

    def close(self) -> None:
        self._is_closed = True
        self._reader.join()

    def raise_if_failed(self) -> None:
        if not self._is_closed:
            self.catalogue.result()

    def _read(self) -> None:
        def tell(n_read: int) -> None:
            if self._is_closed:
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
            "outputs": self.inputs.detour.n_outputs,
            "pictures": self.material.pictures is not None,
            "truth": self.material.y is not None,
            "questions": [
                {
                    "name": q.name,
                    "kind": q.kind,
                    "levels": q.levels,
                    "usual": self._usual(q.members),
                }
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
                answers = _answers(self.store.entries(row)) if row in answered else {}
                lines.append(self._line(row, self._case(row), answers))
        counts = {"matching": n_matching, "reviewed": len(reviewed)}
        return counts | {"cases": lines, "more": len(rows) > PAGE}

    def case(self, row: int) -> dict[str, Any]:
        entries, texts = self.store.entries(row), self.material.texts
        with self._model:
            case, answers = self._case(row), _answers(entries)
            return self._line(row, case, answers) | {
                "text": None if texts is None else texts[row],
                "cells": self.material.cells(row),
                "beliefs": case.beliefs(answers),
                "next": case.next_question(answers),
                "entries": [{"question": name} | e._asdict() for name, e in entries.items()],
                "reviewed": len(self.store.reviewed()),
            }

    def answer(self, row: int, question: str, answer: Answer | None, seen: int | None) -> None:
        """Store an answer, unless the model fails on it, which would lock the expert out."""
        if answer is not None:
            self.form.questions[question].check(answer)
            with self._model:
                self._case(row).predict(_answers(self.store.entries(row)) | {question: answer})
        self.store.add(row, question, answer, seen)

    def changes(self, row: int, target: Any, output: int | None) -> dict[str, Any]:
        with self._model:
            return self._case(row).changes(target, output)

    def corrections(self) -> pd.DataFrame:
        """Every row, by position."""
        return self.form.table(self.store.answers()).reindex(pd.RangeIndex(len(self.inputs)))

    def csv(self) -> str:
        """Every row, with its name in a first column called "id", if no concept is."""
        table, id_column = self.form.table(self.store.answers()).astype(object), "id"
        while id_column in [name.lower() for name in table]:
            id_column += "_"
        answered = dict(zip(table.index, table.where(table.notna(), "").to_numpy(), strict=True))
        writer, blank = csv.writer(text := io.StringIO()), [""] * table.shape[1]
        writer.writerow([id_column, *map(escaped, table)])
        for row, name in enumerate(self.material.names):
            cells = map(escaped, answered[row]) if row in answered else blank
            writer.writerow([escaped(name), *cells])
        return text.getvalue()

    def _case(self, row: int) -> Case:
        return Case(self.inputs, row, self.form, self._realign)

    def _line(self, row: int, case: Case, answers: Mapping[str, Answer]) -> dict[str, Any]:
        catalogue = self.catalogue.result()
        truth: Any = None
        if self.material.y is not None and not np.isnan(catalogue.error[row]):
            truth = (
                catalogue.truth[row] if self.classes else self.material.y[row].ravel()
            ).tolist()
        return {
            "row": row,
            "name": self.material.names[row],
            "snippet": self.material.snippet(row),
            "prediction": case.prediction(answers),
            "truth": truth,
            "mistake": bool(catalogue.is_mistake[row]),
            "answers": len(answers),
        }

    def _usual(self, members: list[int]) -> list[float]:
        """A quantity's training range."""
        return self.inputs.detour.profile.deciles[[0, -1], members[0]].tolist()


def _answers(entries: Mapping[str, Entry]) -> dict[str, Answer]:
    return {name: entry.answer for name, entry in entries.items() if entry.answer is not None}
