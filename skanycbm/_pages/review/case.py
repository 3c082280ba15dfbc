"""The model's view of one row, before and after the expert's answers, as the page receives it."""

from collections.abc import Mapping, Set
from dataclasses import replace
from typing import Any

import numpy as np

from skanycbm._anycbm.engine.counterfactual import counterfactual
from skanycbm._anycbm.engine.detour import Inputs
from skanycbm._anycbm.engine.suggestions import choose
from skanycbm._blackbox.head.heads import ClassifierHead
from skanycbm._data.rows import Rows
from skanycbm._numerics.blocks import row_blocks
from skanycbm._pages.review.questions import Answer, Questionnaire

MOVED = 0.05
"""A concept is marked once it has moved by this probability, or by this many deviations."""

SHOWN_CLASSES, SHOWN_OUTPUTS = 3, 12
MAX_CHANGES = 3


def inputs_at(inputs: Inputs, rows: np.ndarray) -> Inputs:
    source = inputs.source.take(rows)
    target = None if inputs.target is None else inputs.target.take(rows)
    return replace(inputs, source=source, target=target, rows=Rows(len(rows)), ids=None)


class Case:
    def __init__(self, inputs: Inputs, row: int, form: Questionnaire) -> None:
        self.inputs = inputs_at(inputs, np.array([row]))
        (self.block,) = self.inputs.blocks()
        self.detour, self.form = inputs.detour, form

    def believed(self, answers: Mapping[str, Answer]) -> np.ndarray:
        return self.block.correct(self.form.given(answers)[None])

    def predict(self, answers: Mapping[str, Answer]) -> tuple[np.ndarray, int | None]:
        """The outputs, and a classifier's choice among them."""
        head, embedding = self.detour.head, self.block.embed(self.believed(answers))
        outputs = head.outputs(embedding)
        if not np.isfinite(outputs).all():
            raise ValueError("The model's prediction is not a finite number.")
        if isinstance(head, ClassifierHead):
            return outputs[0], head.positions(embedding, outputs).item()
        return outputs[0], None

    def prediction(self, answers: Mapping[str, Answer]) -> dict[str, Any]:
        """The choices before and after, and the outputs that matter most to either."""
        (before, first), (after, second) = self.predict({}), self.predict(answers)
        if first is None or second is None:
            shown = np.sort(np.argsort(-abs(after - before), kind="stable")[:SHOWN_OUTPUTS])
        else:
            likeliest = [np.argsort(-side)[:SHOWN_CLASSES] for side in (before, after)]
            shown = np.unique(np.r_[first, second, *likeliest])
            # A small window has room for the first two.
            shown = shown[np.lexsort((-before[shown], shown != second, shown != first))]
        outputs = [
            {"output": place, "before": before[place].item(), "after": after[place].item()}
            for place in shown.tolist()
        ]
        return {"before": first, "after": second, "outputs": outputs}

    def beliefs(self, answers: Mapping[str, Answer]) -> list[dict[str, Any]]:
        """One entry per question, the most influential first, in an order that answers keep."""
        before, after = self.block.predicted[0], self.believed(answers)[0]
        moved = abs(after - before) > MOVED * self.detour.profile.scale
        unusual = self.detour.is_extrapolating(after)
        beliefs = [
            {
                "question": name,
                "effect": effect,
                "before": question.shown(before),
                "after": question.shown(after),
                "moved": not answers.get(name) and bool(moved[question.members].any()),
                "unusual": bool(answers.get(name) and unusual[question.members].any()),
            }
            for (name, question), effect in zip(
                self.form.questions.items(), self._effects(), strict=True
            )
        ]
        return sorted(beliefs, key=lambda belief: -abs(belief["effect"]))

    def next_question(self, answers: Mapping[str, Answer]) -> str | None:
        """The one whose answer is expected to move the prediction most, as `suggest` has it."""
        schema, asked = self.detour.schema, self.form.asked(answers)[None]
        given, no_ties = self.form.given(answers)[None], np.zeros((1, len(schema.groups)))
        group = choose(self.block, asked, given, "expected_change", no_ties)
        still_open = (q for name, q in self.form.questions.items() if name not in answers)
        return next((q.name for q in still_open if schema.group_index[q.members[0]] == group), None)

    def changes(
        self, answers: Mapping[str, Answer], target: Any, output: int | None
    ) -> dict[str, Any]:
        """What `counterfactual` finds beyond the answers, and the prediction that it leads to."""
        given = self.form.given(answers)
        fixed = np.array(self.detour.schema.names, dtype=object)[self.form.asked(answers)]
        table = counterfactual(self.inputs, target, output, fixed, MAX_CHANGES, given)
        changes = [
            {"question": name, "old": self._as_answer(name, old), "new": self._as_answer(name, new)}
            for line in table.dropna(subset="concept_group").itertuples()
            for name, old, new in self._by_question(line.concept_group, line.value, line.new_value)
        ]
        suggested = {change["question"]: change["new"] for change in changes}
        outputs, choice = self.predict({**answers, **suggested})
        reached = outputs[output or 0].item() if choice is None else choice
        return {
            "found": len(table) > 0,
            "changes": changes,
            "reached": reached,
            "most": MAX_CHANGES,
        }

    def _by_question(self, group: str, old: Any, new: Any) -> list[tuple[str, Any, Any]]:
        if group in self.form.questions:
            return [(group, old, new)]
        names = [self.detour.schema.names[member] for member in self.detour.schema.groups[group]]
        return list(zip(names, old.values(), new.values(), strict=True))

    def _as_answer(self, name: str, value: Any) -> Any:
        question = self.form.questions[name]
        if question.kind == "number":
            return {"number": float(f"{value:.7g}")}
        if question.kind == "yes or no":
            return {"levels": [question.levels[int(value < 0.5)]]}
        chosen = value if isinstance(value, Set) else {str(value)}
        return {"levels": [level for level in question.levels if level in chosen]}

    def _effects(self) -> list[float]:
        """Each question's `effect` in `explain`; over several quantities, its root mean square."""
        (outputs, choice), effects = self.predict({}), []
        all_members = [question.members for question in self.form.questions.values()]
        for cut in row_blocks(len(all_members), self.detour.width):
            copies = self.block.take(np.zeros(len(all_members[cut]), dtype=int))
            typical = copies.predicted.copy()
            for row, members in zip(typical, all_members[cut], strict=True):
                row[members] = self.detour.profile.mean[members]
            without = copies.outputs(typical)
            if choice is None and len(outputs) > 1:
                effects += self.detour.head.distance(outputs[None], without).tolist()
            else:
                effects += (outputs - without)[:, choice or 0].tolist()
        return effects
