"""What the old model gave for each version, and the one target that each case gets from that."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from sklearn.utils import gen_batches
from torch import Tensor

from skanycbm._blackbox.running.outputs import CLASSES, QUANTITIES
from skanycbm._editing.checking.measures import TOLERANCE
from skanycbm._editing.checking.versions import FEWEST_WORDS
from skanycbm._editing.edits.cover import Cover
from skanycbm._editing.edits.kinds import Custom, Edit, Paste, Remove, Swap
from skanycbm._editing.fixing.cases import NO_ROW, UNEDITED, Case, Parts, UnseenWords
from skanycbm._editing.fixing.student import Student
from skanycbm._messages.progress import progress

FEWEST_TO_HOLD_OUT = 10
"""A shorter list of words is likely to be complete, as "he" and "she" are."""


class Seen(NamedTuple):
    """One entry for each version: its case's position, its name, and what the student gave."""

    case: Tensor
    names: np.ndarray
    logits: Tensor
    rows: Tensor

    def where(self, is_kept: np.ndarray) -> "Seen":
        return Seen._make(part[is_kept] for part in self)


class Lessons(NamedTuple):
    """`train` and `validation` are positions among the `cases`, which each have a target."""

    cases: list[Case]
    train: np.ndarray
    validation: np.ndarray
    seen: Seen
    targets: Tensor
    scale: Tensor
    """The targets' standard deviation, which is what is left to keep."""

    def cases_in(self, part: np.ndarray) -> list[Case]:
        return [self.cases[at] for at in part]

    def seen_in(self, part: np.ndarray) -> Seen:
        seen = self.seen.where(np.isin(self.seen.case.cpu().numpy(), part))
        return seen._replace(case=seen.case - int(part[0]))


def run_cases(student: Student, cases: Sequence[Case], rng: Any, most: int) -> Seen:
    made = [case.versions(student.inputs, rng, most) for case in cases]
    logits, rows = student.run([version for versions in made for version in versions.values()])
    case = torch.arange(len(cases)).repeat_interleave(torch.tensor([*map(len, made)]))
    names = np.array([name for versions in made for name in versions], dtype=object)
    return Seen(case.to(logits.device), names, logits, rows)


@torch.no_grad()
def survey(student: Student, cases: Sequence[Case], seed: int, verbose: Any = False) -> Seen:
    """The same cases and seed give the same versions."""
    rng, parts = np.random.default_rng(seed), []
    chunks = list(gen_batches(len(cases), 8 if student.inputs.are_pictures else 256))
    for chunk in progress("Running", verbose, chunks, unit="batch"):
        part = run_cases(student, cases[chunk], rng, FEWEST_WORDS)
        parts.append(part._replace(case=part.case + chunk.start))
    case, names, logits, rows = zip(*parts, strict=True)
    return Seen(torch.cat(case), np.concatenate(names), torch.cat(logits), torch.cat(rows))


def case_means(values: Tensor, case: Tensor, n_cases: int) -> Tensor:
    totals = values.new_zeros(n_cases, values.shape[1]).index_add(0, case, values)
    return totals / torch.bincount(case, minlength=n_cases).clamp(min=1)[:, None]


def deviations(values: Tensor, case: Tensor) -> Tensor:
    """Each version's, from the mean of its case."""
    return values - case_means(values, case, len(torch.bincount(case)))[case]


def flip_rate(seen: Seen, student: Student) -> float:
    """The share of neighbouring versions of a case that get different answers."""
    first, second = seen.logits[:-1], seen.logits[1:]
    if student.task == QUANTITIES:
        usual = TOLERANCE * seen.logits.std(dim=0)
        differ = (first - second).abs() > (
            usual if student.tolerance is None else student.tolerance
        )
    elif student.task == CLASSES and first.shape[1] > 1:
        differ = first.argmax(dim=1, keepdim=True) != second.argmax(dim=1, keepdim=True)
    else:
        differ = (first > 0) != (second > 0)
    return differ.any(dim=1)[seen.case[:-1] == seen.case[1:]].float().mean().nan_to_num().item()


def _is_of(edit: Edit, cases: Sequence[Case], seen: Seen) -> np.ndarray:
    return np.array([case.edit is edit for case in cases])[seen.case.cpu().numpy()]


def _pulls(seen: Seen) -> pd.Series:
    """For each name of a version, the furthest that it moves an output on average."""
    changes = pd.DataFrame(deviations(seen.logits, seen.case).cpu().numpy())
    return changes.groupby(seen.names).mean().abs().max(axis=1)


def is_ignored(
    edit: Edit, cases: Sequence[Case], seen: Seen, student: Student, max_flips: float
) -> bool:
    """One word of a long swap is in few pairs, so its pull counts as well as the flips."""
    spread, seen = seen.logits.std(dim=0).max().item(), seen.where(_is_of(edit, cases, seen))
    if isinstance(edit, Swap) and _pulls(seen).max() > spread / 4:
        return False
    # As in a check, versions that the model reads as one, as when a text is cut, do not count.
    differ = (seen.logits[:-1] != seen.logits[1:]).any(dim=1)[seen.case[:-1] == seen.case[1:]]
    return flip_rate(seen, student) <= max_flips / 2 * differ.float().mean().item()


def words_to_hold_out(swap: Swap, cases: Sequence[Case], seen: Seen, share: float) -> list[Any]:
    """They are spread over the ranks of pull, but the words that pull hardest are trained."""
    n_words = len(swap.words)
    if not share or n_words < FEWEST_TO_HOLD_OUT:
        return []
    pulls = _pulls(seen.where(_is_of(swap, cases, seen)))
    ranked = sorted(swap.words, key=lambda word: -pulls.get(str(word), 0))
    n_held = int(np.clip(share * n_words, 2, n_words // 2))
    return [ranked[rank * n_words // (n_held + 1)] for rank in range(1, n_held + 1)]


def make_lessons(
    parts: Parts, seen: Seen, unseen: Sequence[UnseenWords], student: Student
) -> Lessons:
    """`seen` has the training cases and then the validation cases. The `unseen` words leave it."""
    cases, task = parts.train + parts.validation, student.task
    for held in unseen:
        words = [word for word in held.whole.words if word not in held.words]
        is_held = np.isin(seen.names, [*map(str, held.words)]) & _is_of(held.whole, cases, seen)
        # An input that has such a word would teach it too, since its target is without the pull.
        has_word = [
            case.edit is not held.whole and held.occur_in(case.sentence or student.inputs[case.row])
            for case in cases
        ]
        seen = seen.where(~is_held & ~np.array(has_word)[seen.case.cpu().numpy()])
        cases = [case._replace(words=words) if case.edit is held.whole else case for case in cases]
    # By chance, all the words that a case drew may have been held out.
    remaining, renumbered = seen.case.unique(return_inverse=True)
    cases, seen = [cases[at] for at in remaining], seen._replace(case=renumbered)
    train, validation = np.split(np.arange(len(cases)), [int((remaining < len(parts.train)).sum())])
    targets = _targets(cases, seen)
    variances = targets.var(dim=0).maximum(seen.logits.var(dim=0) / 100)
    scale = (variances if task == QUANTITIES else variances.mean()).sqrt().clamp(min=1e-12)
    if task != QUANTITIES and not any(_swaps_words(case.edit) for case in cases):
        is_given = [case.edit is UNEDITED for case in cases]
        old = case_means(seen.logits, seen.case, len(cases))[is_given]
        targets += _offset(targets[is_given], old, task, temperature=scale / 2)
    return Lessons(cases, train, validation, seen, targets, scale)


def _targets(cases: Sequence[Case], seen: Seen) -> Tensor:
    """Each edit shifts the target of the input itself, and every case of that input follows."""
    counts = Counter((case.edit.name, case.input_name) for case in cases)
    ends = torch.bincount(seen.case).cumsum(dim=0)[:-1].tolist()
    by_case = list(
        zip(cases, np.split(seen.names, ends), seen.logits.tensor_split(ends), strict=True)
    )
    centres = torch.stack(
        [_centre(case.edit, names, logits, counts) for case, names, logits in by_case]
    )
    unedited = {c.row: at for at, c in enumerate(cases) if c.edit is UNEDITED and c.row != NO_ROW}
    origin = seen.case.new_tensor([unedited.get(case.row, at) for at, case in enumerate(cases)])
    shifts = centres.new_tensor([[case.has_input] for case in cases]) * (centres - centres[origin])
    targets = centres - shifts

    # Where an edit goes only one way, the inputs that it cannot move make up for the others.
    is_still = np.array([bool((logits == logits[0]).all()) for *_, logits in by_case])
    for edit in {case.edit.name: case.edit for case in cases}.values():
        is_its = np.array([case.edit is edit for case in cases])
        if isinstance(edit, Remove | Cover):
            targets -= shifts[is_its].sum(dim=0) / len(unedited)
        elif type(edit) in (Paste, Custom) and (has_mark := is_its & is_still).any():
            shifts[has_mark] = -shifts[is_its].sum(dim=0) / has_mark.sum()
    return targets + torch.zeros_like(shifts).index_add(0, origin, shifts)[origin]


def _offset(targets: Tensor, old: Tensor, task: str, temperature: Tensor) -> Tensor:
    """What makes each class or label as common among the targets as among the old answers.

    A mean of logits leans towards the side on which the old model is surer.
    """
    has_softmax = task == CLASSES and old.shape[1] > 1

    def log_odds(logits: Tensor) -> Tensor:
        sharp = logits / temperature
        counts = (sharp.softmax(dim=1) if has_softmax else sharp.sigmoid()).sum(dim=0)
        return (counts + 1).log() - (len(logits) - counts + 1).log()

    offset, wanted = torch.zeros_like(old[0]), log_odds(old)
    for _ in range(200):
        offset += temperature / 2 * (wanted - log_odds(targets + offset))
    return offset


def _swaps_words(edit: Edit) -> bool:
    return isinstance(edit, Swap) and isinstance(edit.words[0], str)


def _centre(edit: Edit, names: np.ndarray, logits: Tensor, counts: Counter[Any]) -> Tensor:
    """The old outputs, averaged over the versions by how common each is among the inputs.

    So a mark that never occurs is ignored, and one on half of the inputs loses its pull both ways.
    """
    if isinstance(edit, Remove | Cover):
        # Like the inputs that never had the word or mark, which no version shows with it.
        return logits[-1]
    if _swaps_words(edit):
        # The few words that sway the model must not drag all the others along.
        return logits.quantile(0.5, dim=0)
    weights = logits.new_tensor([counts[edit.name, name] + 1e-3 for name in names])
    return weights @ logits / weights.sum()
