"""Checking the old model and the new on the same held-out versions, and wording the outcome."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from skanycbm._blackbox.model import Model
from skanycbm._blackbox.running.outputs import CLASSES, LABELS, QUANTITIES, Run
from skanycbm._editing.checking import examples
from skanycbm._editing.checking.measures import Evidence, change_in_flips
from skanycbm._editing.checking.result import Check
from skanycbm._editing.checking.study import check_of
from skanycbm._editing.checking.versions import FEWEST_WORDS, Inputs, Trial, try_edits
from skanycbm._editing.edits.cover import Mark
from skanycbm._editing.edits.kinds import Custom, Edit, Paste
from skanycbm._editing.fixing.cases import UNEDITED
from skanycbm._editing.fixing.costs import RETRAINING, Costs
from skanycbm._editing.fixing.result import FIXED, UNSEEN, WATCHED, Fix, finding
from skanycbm._messages.wording import counted, listing, percent

BEFORE, AFTER = "Before", "After"

KEPT = {
    CLASSES: "Of the answers that no edit had changed, {} stay as they were.",
    LABELS: "In the labels that no edit had changed, {} stay as they were.",
    QUANTITIES: "{} stay in or near the range of their old versions.",
}

ONLY_PASTED = (
    "The explanation found {!r} in none of the held-out pictures. So only its cut-outs were "
    "tested, and the real mark may still sway the model. Fix on the pictures that were explained."
)

NOTABLE_LOSS, NOTABLE_RISE = 0.02, 0.1
"""Of accuracy, and as a share of the RMSE."""


@dataclass(frozen=True)
class Judge:
    inputs: Inputs
    units: np.ndarray
    truth: np.ndarray | None
    max_flips: float
    tolerance: float | None
    seed: int
    verbose: bool | None

    def judge(
        self,
        old: Model,
        new: Model,
        tuned: str,
        roles: Mapping[str, Sequence[Edit]],
        rows: list[int],
    ) -> Fix:
        """`roles` has the edits of each role. Without anything `tuned`, the model runs once."""
        edits = [edit for listed in roles.values() for edit in listed]
        models = {BEFORE: old, AFTER: new} if tuned else {BEFORE: old}
        choice = {"among": rows, "most_words": FEWEST_WORDS}
        trial = try_edits(
            models, self.inputs, [UNEDITED, *edits], len(rows), self.seed, self.verbose, **choice
        )
        runs = trial.runs[BEFORE], trial.runs.setdefault(AFTER, trial.runs[BEFORE])
        only_pasted = [edit for edit in roles[FIXED] if self._is_only_pasted(edit, rows)]
        one_way = only_pasted + [edit for edit in roles[FIXED] if type(edit) in (Paste, Custom)]
        costs = Costs(trial.versions, *runs, roles[FIXED], one_way, self.truth, self.tolerance)
        trial = _without_unedited(trial)
        evidence = {
            (name, edit.name): Evidence.of(edit, trial.versions, run, self.units, self.tolerance)
            for name, run in trial.runs.items()
            for edit in edits
        }
        before, after = (self._check(trial, evidence, when, old.name) for when in (BEFORE, AFTER))
        table = _table(before, after, roles, costs)
        lines = list(zip(edits, table.to_dict("records"), strict=True))
        verdict, problems = self._verdict(costs.problems() if tuned else [], table)
        cards = examples.cards(trial, evidence)
        return Fix(
            table,
            net=new.module,
            before=before,
            after=after,
            agreement=float(costs.is_kept.mean()),
            tuned=tuned,
            problems=tuple(problems),
            _verdict=verdict,
            _findings=[finding(e.action, line, self.max_flips, bool(tuned)) for e, line in lines],
            _costs=_told(costs) if tuned else [],
            _examples=[(edit.action, cards[edit.name]) for edit in edits if cards[edit.name]],
            _changed=costs.cards(),
            cautions=(
                *(ONLY_PASTED.format(edit.name) for edit in only_pasted),
                *after.cautions,
                *_worsened(roles[WATCHED], evidence),
            ),
        )

    def _is_only_pasted(self, edit: Edit, rows: list[int]) -> bool:
        return isinstance(edit, Mark) and not any(edit.knows(self.inputs[row]) for row in rows)

    def _check(self, trial: Trial, evidence: Mapping[Any, Evidence], when: str, name: str) -> Check:
        parts = {(name, edit): part for (model, edit), part in evidence.items() if model == when}
        truths = {} if self.truth is None else {name: self.truth}
        return check_of(
            Trial(trial.versions, {name: trial.runs[when]}), parts, truths, self.max_flips
        )

    def _verdict(self, too_costly: list[str], table: pd.DataFrame) -> tuple[str, list[str]]:
        """And the problems, each with what to do next."""
        if too_costly:
            return "Failed", too_costly
        short = table[(table["role"] != WATCHED) & (table["verdict"] != "passed")]
        is_over = short["flips"] >= self.max_flips
        problems = [_advice(line) for line in short[is_over].to_dict("records")]
        if len(undecided := short[~is_over]):
            problems.append(
                f"The held-out inputs are too few to show that {listing(undecided['edit'])} "
                f"{'is' if len(undecided) == 1 else 'are'} under the limit. Pass more inputs, or "
                "check the model on new ones."
            )
        verdict = "Failed" if is_over.any() else "Undecided" if problems else "Passed"
        return verdict, list(dict.fromkeys(problems))


def _advice(line: Mapping[Any, Any]) -> str:
    if line["role"] == UNSEEN:
        return (
            "The fix does not carry over to words that it never saw. List more words or, to "
            "fix just the listed ones, pass unseen_words=0 or --unseen-words 0."
        )
    return (
        f"{line['edit']!r} still changes too many answers. Pass more inputs. If that does not "
        f"help, the model {RETRAINING}"
    )


def _without_unedited(trial: Trial) -> Trial:
    is_edited = (trial.versions["edit"] != UNEDITED.name).to_numpy()
    runs = {
        name: Run(run.outputs[is_edited], run.names, run.task, run.keys[is_edited])
        for name, run in trial.runs.items()
    }
    return Trial(trial.versions[is_edited].reset_index(drop=True), runs)


def _table(
    before: Check, after: Check, roles: Mapping[str, Sequence[Edit]], costs: Costs
) -> pd.DataFrame:
    table = after.table[["edit", "n", "flips", "low", "high", "verdict"]].copy()
    table.insert(1, "role", [role for role, edits in roles.items() for _ in edits])
    table.insert(3, "flips_before", before.table["flips"])
    if costs.truth is not None:
        metric = "rmse" if costs.old.task == QUANTITIES else "accuracy"
        edits = [edit for listed in roles.values() for edit in listed]
        for ending, run in ("_before", costs.old), ("", costs.new):
            table[metric + ending] = [costs.score(run, [edit]) for edit in edits]
        table["worst_group_before"] = before.table["worst_group"]
        table["worst_group"] = after.table["worst_group"]
    return table


def _told(costs: Costs) -> list[str]:
    told = f"Of the {counted(len(costs.given), 'held-out input')} as given, "
    told += f"{percent(costs.is_changed.mean())} get another answer."
    if len(costs.is_kept):
        told += " " + KEPT[costs.old.task].format(percent(costs.is_kept.mean()))
    old, new = (costs.score(run, [UNEDITED]) for run in (costs.old, costs.new))
    if np.isnan(old):
        return [told]
    if costs.old.task == QUANTITIES:
        scores = f"The error (RMSE) on those inputs goes from {old:.3g} to {new:.3g}."
        is_worse = new > (1 + NOTABLE_RISE) * old
    else:
        scores = f"Accuracy on those inputs goes from {percent(old)} to {percent(new)}."
        is_worse = new < old - NOTABLE_LOSS
    if is_worse:
        scores += (
            " That is expected if they carry the shortcut, and a loss if the edit should matter."
        )
    return [told, scores]


def _worsened(watched: Sequence[Edit], evidence: Mapping[Any, Evidence]) -> list[str]:
    """Fixing one shortcut can strengthen another (Li et al. 2023)."""
    return [
        f"{edit.action} changes more answers than it did before. If it should not, fix that too."
        for edit in watched
        if evidence[BEFORE, edit.name].cases
        and change_in_flips(evidence[BEFORE, edit.name], evidence[AFTER, edit.name])["low"] > 0
    ]
