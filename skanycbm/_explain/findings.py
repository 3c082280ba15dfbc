"""The cases and the mistakes that a report shows."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from skanycbm._anycbm.engine.effects import BASE, RESIDUAL
from skanycbm._anycbm.estimator import AnyCBM
from skanycbm._blackbox.running.outputs import CLASSES, LABELS
from skanycbm._discovery.dictionary.directions import PRESENT
from skanycbm._explain.concepts import DictionaryConcepts, GivenConcepts
from skanycbm._explain.result import ExplainedCase, Mistake
from skanycbm._report.marks import Bar, Marked, MarkedText
from skanycbm._shortcuts.finding.result import Shortcuts

N_OF_A_KIND, N_EFFECTS = 2, 5
N_MISTAKES, N_EXAMPLES = 6, 3


@dataclass(frozen=True)
class Answers:
    """The network's own `outputs`, with their `names`. `truth` is as `read_y` gives it."""

    task: str
    names: np.ndarray
    outputs: np.ndarray
    truth: np.ndarray
    concepts: DictionaryConcepts | GivenConcepts

    @property
    def is_wrong(self) -> np.ndarray:
        """For classes."""
        return (self.truth >= 0) & (self.truth != self.outputs.argmax(axis=1))

    @property
    def error(self) -> float:
        if self.task == CLASSES:
            errors = self.is_wrong[self.truth >= 0]
        else:
            answers = self.outputs > 0.5 if self.task == LABELS else self.outputs
            errors = np.abs(answers - self.truth)[~np.isnan(self.truth)]
        return float(errors.mean()) if len(errors) else np.nan


def find_cases(answers: Answers, model: AnyCBM, X: Any, rows: np.ndarray) -> list[ExplainedCase]:
    """A few of each kind, among `rows`."""
    kinds = _answers_by_kind if answers.task == CLASSES else _outputs_by_kind
    cases: dict[int, ExplainedCase] = {}
    for kind, candidates in kinds(answers, rows).items():
        for row, output in [pair for pair in candidates if pair[0] not in cases][:N_OF_A_KIND]:
            cases.setdefault(row, _case(answers, model, X, row, output, kind))
    return list(cases.values())


def _answers_by_kind(answers: Answers, rows: np.ndarray) -> dict[str, list[tuple[int, int]]]:
    """The surest mistakes, the surest of the other answers, and the closest calls."""
    second, first = np.sort(answers.outputs[rows], axis=1)[:, -2:].T
    by_margin, given = rows[np.argsort(second - first, kind="stable")], answers.outputs.argmax(1)
    is_wrong = answers.is_wrong[by_margin]
    right = by_margin[~is_wrong]
    _, firsts = np.unique(given[right], return_index=True)
    kinds = {
        "Sure": right[np.sort(firsts)],
        "Doubtful": right[::-1],
        "Mistaken": by_margin[is_wrong],
    }
    return {kind: [(row, given[row]) for row in rows.tolist()] for kind, rows in kinds.items()}


def _outputs_by_kind(answers: Answers, rows: np.ndarray) -> dict[str, list[tuple[int, int]]]:
    """The extremes of the outputs that vary most, and the values that are furthest from true."""
    outputs = answers.outputs[rows]
    varied = np.argsort(-outputs.std(axis=0), kind="stable")[:N_OF_A_KIND].tolist()
    order = rows[np.argsort(outputs, axis=0, kind="stable")]
    errors = np.nan_to_num(np.abs(outputs - answers.truth[rows]))
    worst = np.argsort(-errors.max(axis=1), kind="stable")
    missed, least_error = ("Mistaken", 0.5) if answers.task == LABELS else ("Furthest off", 0)
    worst = worst[errors[worst].max(axis=1) > least_error]
    return {
        "High": [(int(ranked[output]), output) for ranked in order[::-1] for output in varied],
        "Low": [(int(ranked[output]), output) for ranked in order for output in varied],
        missed: [(int(rows[place]), int(errors[place].argmax())) for place in worst],
    }


def _case(
    answers: Answers, model: AnyCBM, X: Any, row: int, output: int, kind: str
) -> ExplainedCase:
    if answers.task == CLASSES:
        explained = answers.names[output]
        truth = answers.names[answers.truth[row]] if answers.truth[row] >= 0 else None
    else:
        explained, truth = output, answers.truth[row, output]
    lines = model.explain(X[[row]], output=explained, additive=True).set_index("concept_group")
    readings = pd.Series(model.transform(X[[row]])[0], model.concept_names_)
    effects = lines["effect"].drop([BASE, RESIDUAL])
    largest = effects.abs().nlargest(N_EFFECTS).index
    bars, whole = [], answers.concepts.exhibits.show(row)
    for group in largest:
        concept = readings[model.concept_groups_[group]].idxmax()
        place = answers.concepts.place(row, concept)
        name = _state(group, lines["value"][group], is_placed=place is not None)
        if isinstance(place, MarkedText) and isinstance(whole, MarkedText):
            whole = replace(whole, marks=[*whole.marks, *place.marks])
            name, place = _with_word(name, place), None
        bars.append(Bar(name, effects[group], place, link=concept))
    return ExplainedCase(
        kind,
        whole,
        answer=answers.names[output],
        probability=answers.outputs[row, output],
        versus=lines["versus"].iloc[0],
        truth=truth,
        bars=bars,
        others=effects.drop(largest),
        base=lines["effect"][BASE],
        residual=lines["effect"][RESIDUAL],
    )


def _state(group: str, value: Any, *, is_placed: bool) -> str:
    """A concept also has an effect by being absent."""
    if isinstance(value, str):
        return f"{group}: {value or 'none'}"
    if not 0 <= value <= 1:
        return f"{group}: {value:.3g}"
    return group if value >= PRESENT or is_placed else f"{group} (faint or absent)"


def _with_word(name: str, place: MarkedText) -> str:
    if not place.marks:
        return name
    start, end, _ = max(place.marks, key=lambda mark: mark[2])
    return f"{name}, at “{place.text[start:end].strip()}”"


def find_mistakes(answers: Answers, study: Shortcuts, labels: pd.DataFrame) -> list[Mistake]:
    """Of the concepts that passed the study's tests, those with the most errors on one side."""
    table = study.table[study.table["relied_on"]]
    slices = study.slices[study.slices["concept"].isin(table["concept"])]
    slices = slices.assign(wrong=(1 - slices["score"]) * slices["n"])
    totals = slices.groupby(["concept", "class"])[["wrong", "n"]].transform("sum")
    other_n = totals["n"] - slices["n"]
    slices = slices.assign(other_n=other_n, other=1 - (totals["wrong"] - slices["wrong"]) / other_n)
    # By the kinder end of the interval, so that a slice of two cases does not come first.
    slices = slices.assign(gap=slices["other"] - slices["high"])
    slices = slices.query("gap > 0 and value in (0, 1)")
    worst = slices.sort_values("gap", ascending=False).drop_duplicates("concept").head(N_MISTAKES)
    mistakes = []
    for line in worst.to_dict("records"):
        column = labels[line["concept"]].to_numpy()
        is_inside = (column >= PRESENT) if line["value"] else (column < PRESENT)
        is_inside &= answers.names[answers.truth] == line["class"]
        rows = np.flatnonzero(is_inside & answers.is_wrong)
        rows = rows[np.argsort(-np.abs(column[rows] - PRESENT), kind="stable")][:N_EXAMPLES]
        shown = [_shown(row, line["concept"], answers.concepts) for row in rows.tolist()]
        inside, outside = (line["score"], line["n"]), (line["other"], line["other_n"])
        mistakes.append(
            Mistake(line["concept"], line["class"], line["value"], *inside, *outside, shown)
        )
    return mistakes


def _shown(row: int, concept: str, concepts: DictionaryConcepts | GivenConcepts) -> Marked:
    """Only a dictionary's places come for free."""
    place = concepts.place(row, concept) if isinstance(concepts, DictionaryConcepts) else None
    return place or concepts.exhibits.show(row)
