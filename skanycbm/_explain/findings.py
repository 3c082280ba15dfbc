"""All that the edits find: causes with their checks, mends, cases, and slices of mistakes."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, cast

import numpy as np
import pandas as pd

from skanycbm._blackbox.running.outputs import CLASSES, Run
from skanycbm._editing.checking.result import Check
from skanycbm._editing.edits import layers
from skanycbm._editing.edits.kinds import Add, Edit
from skanycbm._explain import causes, parts
from skanycbm._explain.answers import Answers
from skanycbm._explain.association import Mistake, with_answers, with_mistakes
from skanycbm._explain.bottleneck import Bottleneck
from skanycbm._explain.cases import find_cases
from skanycbm._explain.causes import CAUSE, GOES_WITH, UNTESTED, Mending
from skanycbm._explain.concepts import Concepts, Sample, plain_name
from skanycbm._explain.editors.columns import ColumnEditor
from skanycbm._explain.editors.regions import WHOLE, RegionEditor
from skanycbm._explain.model_inputs import TEXT
from skanycbm._explain.passes import Passes
from skanycbm._explain.proof import Bench, prove
from skanycbm._report.exhibits import Pictures
from skanycbm._report.marks import Card

CHOOSING = 1 / 3
"""Of the independent inputs. The others confirm what these have chosen."""

N_EXAMPLES = 3

COLUMNS = [
    *("concept", "importance", "class", "weight", "read_auc", "verdict", "flips", "low", "high"),
    *("effect", "control", "n_edited", "change", "correlation", "mends"),
]


@dataclass(frozen=True)
class Discoveries:
    concepts: pd.DataFrame
    """By name, the causes first, and then by how well each goes with the answers."""
    edits: dict[str, Edit]
    checks: dict[str, Check]
    mendings: dict[str, Mending]
    cases: list[Card]
    mistakes: list[Mistake]

    def tabulated(self, run: Run, bottleneck: Bottleneck | None) -> pd.DataFrame:
        """The explanation's table."""
        table = self.concepts.rename_axis("concept").reset_index()
        table["class"] = pd.Index(run.names, dtype=object)[table["output"].to_numpy(int)]
        for column in "flips", "low", "high":
            measured = {name: check.table[column].item() for name, check in self.checks.items()}
            table[column] = table["concept"].map(measured).astype(float)
        mended = {name: len(mending.taken_out) for name, mending in self.mendings.items()}
        table["mends"] = table["concept"].map(mended).astype(float)
        if bottleneck is not None:
            table["read_auc"] = table["concept"].map(bottleneck.read_auc)
            table = table.merge(bottleneck.rules.table.astype({"class": object}), how="left")
        return table.reindex(columns=COLUMNS)


def investigate(
    passes: Passes, sample: Sample, concepts: Concepts, answers: Answers, seed: int
) -> Discoveries:
    independent = sample.independent
    choosing, confirming = np.split(independent, [round(CHOOSING * len(independent))])
    # A check draws its inputs in this order, and so begins with those that have run.
    confirming = np.random.default_rng(seed).permutation(np.sort(confirming))
    table = with_answers(concepts.labels, answers.run, independent)
    table["verdict"] = np.where(table["is_clear"], GOES_WITH, UNTESTED)
    # A cause's `output` becomes the one that it moves, which need not be the one that it goes with.
    table = table.assign(goes_with=table["output"], importance=0.0, n_edited=0)
    bench, edits, mendings = None, {}, {}
    if concepts.editor is not None:
        editable = concepts.editor.presence.columns
        likely_causes = editable[table.loc[editable, "is_clear"]].tolist()
        bench = Bench(passes, concepts.editor.sparing(likely_causes), seed)
        table = _with_proof(table, bench, _short_first(choosing, sample), confirming)
    by_link = table["correlation"].abs().sort_values(ascending=False, kind="stable").index
    table = table.loc[by_link].sort_values("importance", ascending=False, kind="stable")
    if bench is not None:
        edits = causes.edits_of(bench, table[table["verdict"] == CAUSE])
        mendings = causes.mendings(bench, list(edits), answers)
    cases = []
    if parts_of := _parts(passes, sample, concepts.editor, table.index, edits):
        cases = find_cases(passes, answers, sample.rows, parts_of, _menders(mendings, sample))
    checks = {} if bench is None else causes.checks(bench, edits, table["effect"], confirming)
    mistakes = _mistakes(concepts.sides, sample, answers, choosing, confirming)
    return Discoveries(table, edits, checks, mendings, cases, mistakes)


def _short_first(rows: np.ndarray, sample: Sample) -> np.ndarray:
    """A look at a short text is cheaper, and a word counts for more in it."""
    if sample.inputs.noun != TEXT:
        return rows
    lengths = np.array([len(str(sample.inputs.given[row])) for row in rows])
    return rows[np.argsort(lengths > np.median(lengths), kind="stable")]


def _with_proof(
    table: pd.DataFrame, bench: Bench, choosing: np.ndarray, confirming: np.ndarray
) -> pd.DataFrame:
    """What edits show replaces what correlations suggest."""
    measures, trials = prove(bench, choosing, confirming, table["correlation"])
    judged = causes.judged(measures, bench.editor.spread())
    table = table.copy()
    table.loc[bench.editor.presence.columns, "verdict"] = UNTESTED
    # Another row's value is as often higher as lower, so it shows no direction.
    if not isinstance(bench.editor, ColumnEditor):
        is_cause = trials["concept"].map(judged["verdict"]) == CAUSE
        judged = judged.join(causes.directions(trials[is_cause], bench.passes.run.task))
    for column, values in judged.items():
        values = values.reindex(table.index)
        table[column] = values.where(values.notna(), table[column]) if column in table else values
    return table.astype({"n_edited": int})


def _parts(
    passes: Passes, sample: Sample, editor: Any, ranked: pd.Index, edits: dict[str, Edit]
) -> Callable[[int], parts.Parts] | None:
    """What cuts an input into parts, if these inputs have any."""
    inputs, given = sample.inputs, passes.inputs
    if inputs.noun == TEXT:
        phrases = [
            text for edit in edits.values() if isinstance(edit, Add) for text in edit.phrases
        ]
        return lambda row: parts.of_text(given[row], phrases, passes.model.tokenising)
    if (table := inputs.table) is not None:
        places = {name: place for place, name in enumerate(ranked)}
        names = sorted(inputs.columns, key=lambda name: places.get(plain_name(name), len(places)))
        columns = {name: inputs.columns[name] for name in names}
        return lambda row: parts.of_row(given[row], table, columns)
    if not inputs.are_photos:
        return None
    # The picture whose outputs are nearest to the mean pulls least in any direction.
    outputs, pictures = passes.run.outputs, cast(Pictures, inputs.exhibits)
    nearest = np.argsort(passes.distances(outputs, outputs.mean(axis=0)), kind="stable")

    def of_picture(row: int) -> parts.Parts:
        filler = layers.as_image(given[int(nearest[nearest != row][0])], inputs.levels)
        marks: parts.Marks = {}, WHOLE
        value, box = given[row], None
        if isinstance(editor, RegionEditor):
            marks, box = editor.marks_in(row, list(edits)), editor.boxes[row]
        show = partial(pictures.show, row, box=box)
        return parts.of_picture(value, filler, inputs.levels, marks, show)

    return of_picture


def _menders(mendings: dict[str, Mending], sample: Sample) -> dict[int, str]:
    """For each mistake that an edit mends, the first such edit."""
    taking_out = "Taking out" if sample.inputs.table is None else "Another row's value of"
    menders: dict[int, str] = {}
    for name, mending in reversed(mendings.items()):
        menders |= dict.fromkeys(mending.taken_out, f"{taking_out} “{name}”")
        menders |= dict.fromkeys(mending.put_in, f"Putting in “{name}”")
    return menders


def _mistakes(
    sides: pd.DataFrame, sample: Sample, answers: Answers, choosing: Any, confirming: Any
) -> list[Mistake]:
    has_classes, known = answers.run.task == CLASSES, sample.rows[answers.is_known[sample.rows]]
    classes = pd.Series(answers.truth[known] if has_classes else 0, known)
    is_wrong = pd.Series(answers.is_wrong)
    sides = sides.loc[:, ~sides.columns.duplicated()]
    mistakes = []
    for line in with_mistakes(sides, classes, is_wrong, choosing, confirming).to_dict("records"):
        is_on_side = sides.loc[known, line["concept"]] == line["value"]
        rows = known[is_on_side & (classes == line["class"]) & answers.is_wrong[known]][:N_EXAMPLES]
        mistakes.append(
            Mistake(
                line["concept"],
                label=answers.run.names[line["class"]] if has_classes else None,
                value=line["value"],
                accuracy=1 - line["wrong"] / line["n"],
                n=line["n"],
                other_accuracy=1 - line["other_wrong"] / line["other_n"],
                other_n=line["other_n"],
                shown=[sample.inputs.exhibits.show(row) for row in rows.tolist()],
            )
        )
    return mistakes
