"""A few inputs, each with the parts whose removal moves the model most, and what mends it."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from skanycbm._blackbox.running.outputs import CLASSES, LABELS, QUANTITIES
from skanycbm._editing.checking.examples import answer_of
from skanycbm._editing.checking.measures import ROUNDING
from skanycbm._explain.answers import Answers
from skanycbm._explain.parts import Parts
from skanycbm._explain.passes import Passes
from skanycbm._report.marks import Bar, Card

SHARE = 0.3
"""Of the passes that are left."""

N_MISTAKES, N_MARKED, MOST_REMOVED = 4, 3, 5

FAINTEST = 0.25
"""Of the strongest part's effect. A part that does less is not marked."""

DOUBT = 0.8
"""An answer that is less sure than this is doubtful."""

TEXT_LENGTH = 400


class Case(NamedTuple):
    kind: str
    row: int
    output: int


def find_cases(
    passes: Passes,
    answers: Answers,
    rows: np.ndarray,
    parts_of: Callable[[int], Parts],
    menders: dict[int, str],
) -> list[Card]:
    """Among `rows`. `menders` says for some mistakes which edit of a cause mends them."""
    by_row: dict[int, Case] = {}
    for case in _chosen(answers, rows):
        by_row.setdefault(case.row, case)
    parts = [parts_of(row) for row in by_row]
    costs = np.cumsum([len(some.names) + MOST_REMOVED for some in parts])
    n_cases = np.count_nonzero(costs <= passes.spare(SHARE))
    cases, parts = list(by_row.values())[:n_cases], parts[:n_cases]
    singly = _without(passes, parts, [[[at] for at in range(len(some.names))] for some in parts])
    removals = [_removals(answers, *pair) for pair in zip(cases, singly, strict=True)]
    jointly = _without(passes, parts, removals)
    return [
        _card(answers, *one, menders.get(one[0].row))
        for one in zip(cases, parts, singly, removals, jointly, strict=True)
    ]


def _chosen(answers: Answers, rows: np.ndarray) -> list[Case]:
    """The worst mistakes, and then the surest and least sure of the other answers."""
    task, outputs = answers.run.task, answers.run.outputs
    is_off = answers.is_known if task == QUANTITIES else answers.is_wrong
    off = rows[is_off[rows]]
    worst = off[np.argsort(-answers.shortfall(outputs[off], off), kind="stable")[:N_MISTAKES]]
    others = rows[~answers.is_wrong[rows]]
    if task == CLASSES:
        given, sureness = outputs.argmax(axis=1), outputs.max(axis=1)
        ranked = others[np.argsort(-sureness[others], kind="stable")]
        surest = ranked[np.sort(np.unique(given[ranked], return_index=True)[1])][:2]
        doubtful = ranked[sureness[ranked] < DOUBT]
        kinds = {
            "Mistaken": worst,
            "Answered" if answers.run.is_bare else "Sure": surest[sureness[surest] >= DOUBT],
            "Doubtful": doubtful[::-1][:2],
        }
        return [Case(kind, row, given[row]) for kind in kinds for row in kinds[kind].tolist()]
    errors = np.nan_to_num(np.abs(outputs - answers.truth))
    missed = "Mistaken" if task == LABELS else "Furthest off"
    cases = [Case(missed, row, errors[row].argmax()) for row in worst.tolist()]
    for output in np.argsort(-outputs.std(axis=0), kind="stable")[:2]:
        ranked = others[np.argsort(outputs[others, output], kind="stable")].tolist()
        cases += [Case("High", row, output) for row in ranked[-1:]]
        cases += [Case("Low", row, output) for row in ranked[:1]]
    return cases


def _without(
    passes: Passes, parts: Sequence[Parts], removals: Sequence[Sequence[Sequence[int]]]
) -> list[np.ndarray]:
    """For each case, the outputs after each of its removals."""
    pairs = zip(parts, removals, strict=True)
    outputs, _ = passes.read(some.without(chosen) for some, sets in pairs for chosen in sets)
    return np.split(outputs, np.cumsum([len(sets) for sets in removals]))[:-1]


def _removals(answers: Answers, case: Case, singly: np.ndarray) -> list[list[int]]:
    """For a mistake, the part that helps most, then the two that do, and so on."""
    if not answers.is_wrong[case.row]:
        return []
    helpful = np.argsort(answers.shortfall(singly, [case.row] * len(singly)), kind="stable")
    # One part must stay.
    return [helpful[:count].tolist() for count in range(1, min(len(helpful), MOST_REMOVED + 1))]


def _card(
    answers: Answers,
    case: Case,
    parts: Parts,
    singly: np.ndarray,
    removals: list[list[int]],
    jointly: np.ndarray,
    mender: str | None,
) -> Card:
    run, (kind, row, output) = answers.run, case
    name, value = run.names[output], run.outputs[row, output]
    changes = singly[:, output] - value
    least = max(FAINTEST * np.abs(changes).max(initial=0), ROUNDING * abs(value), 1e-300)
    marked = [at for at in np.argsort(-np.abs(changes))[:N_MARKED] if abs(changes[at]) >= least]
    strengths = {at: abs(changes[at] / changes[marked[0]]) for at in marked}
    examples = [("", [parts.shown(strengths)])]
    facts = [f"Its probability is {value:.0%}."]
    if run.task == QUANTITIES:
        facts = [f"The model gives {value:.4g}."]
    elif run.is_bare:
        facts = [f"The model gives no probability, so this counts as {value:.0%}."]
    if not marked:
        facts.append("No single part moves that when it is removed.")
    note = ""
    if answers.is_known[row] and kind in ("Mistaken", "Furthest off"):
        note = f"The true answer is {_true_answer(answers, case)}."
    mends = np.flatnonzero(answers.shortfall(jointly, [row] * len(jointly)) <= 0)
    if len(mends):
        removed, answer = removals[mends[0]], answer_of(run._replace(outputs=jointly), mends[0])
        heading = f"The smallest mend found. Without what is marked, it answers {answer}"
        examples = [] if set(removed) == set(marked) else examples
        examples.append((heading, [parts.shown(dict.fromkeys(removed, 1.0))]))
    elif answers.is_wrong[row]:
        note += f" {mender} mends it." if mender else " No small edit was found that mends it."
    bars = [Bar(f"Without {parts.names[at]}", changes[at]) for at in marked]
    return Card(f"{kind}: {name}", " ".join(facts), examples, note, TEXT_LENGTH, bars)


def _true_answer(answers: Answers, case: Case) -> Any:
    if answers.run.task == CLASSES:
        return answers.run.names[answers.truth[case.row]]
    truth = answers.truth[case.row, case.output]
    return f"{truth:.4g}" if answers.run.task == QUANTITIES else "yes" if truth == 1 else "no"
