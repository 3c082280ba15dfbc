"""The inputs that train a fix, choose it and judge it. Related inputs stay in one part."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import regex
from PIL import Image
from scipy.cluster.hierarchy import DisjointSet

from skanycbm._editing.checking.versions import FEWEST_WORDS, Inputs, digest_of, make_versions
from skanycbm._editing.edits.kinds import Edit, Swap
from skanycbm._editing.edits.rewriting import inserted, texts_in
from skanycbm._messages.wording import counted

FEWEST_INPUTS = 20

ROOM_FOR_FIVE_FLIPS = 3.5
"""Times `fewest_to_pass`."""

NO_ROW = -1

WORD = regex.compile(r"(?:\p{L}\p{M}*){1,12}")
"""A letter keeps its marks, such as Hindi's vowels. A script without spaces is cut in pieces."""


class Unedited(Edit):
    """Carries the inputs themselves through whatever runs edits, which takes two versions."""

    name, action = "(unedited)", "Changing nothing"

    def versions(self, value: Any, rng: np.random.Generator) -> dict[str, Any]:
        return {"as given": value, "again": value}


UNEDITED = Unedited()


@dataclass(kw_only=True)
class UnseenWords(Swap):
    """Some of the words of a `whole` swap, in every text to which that applies."""

    whole: Swap

    @property
    def action(self) -> str:
        return f"{super().action} (words that the fix never saw)"

    def versions(
        self, value: Any, rng: np.random.Generator, words: Sequence[Any] | None = None
    ) -> dict[str, Any]:
        return self.whole.versions(value, rng, words or self.words)

    def occur_in(self, value: Any) -> bool:
        if not isinstance(self.words[0], str):
            return value[self.column] in self.words
        return bool(self._words.first_in(texts_in(value, self.column)))


class Case(NamedTuple):
    """One edit of one input. Its versions should get the same outputs."""

    row: int
    edit: Edit
    has_input: bool
    """Whether the input itself is one of the versions. With a template, it is not."""
    input_name: str | None = None
    """The name of that version."""
    sentence: str | None = None
    """A filled template that stands alone, in place of a row."""
    words: Sequence[Any] | None = None
    """Those of a swap that may be used; by default all."""

    def versions(self, inputs: Inputs, rng: np.random.Generator, most: int) -> dict[str, Any]:
        """Each call draws anew: other words of a swap, or another place for a mark."""
        value = self.sentence or inputs[self.row]
        if self.edit is UNEDITED:
            return {"as given": value}
        if isinstance(self.edit, Swap):
            # The template stays the same, since the target depends on it.
            words = _sample(self.words or self.edit.words, most, rng)
            return self.edit.versions(value, np.random.default_rng(abs(self.row)), words)
        versions = self.edit.versions(value, rng) or {"as given": value}
        return dict(_sample(list(versions.items()), most, rng))


class Parts(NamedTuple):
    train: list[Case]
    validation: list[Case]
    test: list[int]
    n_judges: dict[str, int]
    """For each edit, the independent inputs of `test` that it applies to."""


def split(
    inputs: Inputs,
    edits: Sequence[Edit],
    units: np.ndarray,
    max_flips: float,
    max_rows: int,
    seed: int,
) -> Parts:
    """Inputs are related if they share a group or a version."""
    cases: dict[int, list[Case]] = {}
    related, first_with = DisjointSet(), dict[Any, int]()
    without_templates = {e.name: replace(e, templates=None) for e in edits if isinstance(e, Swap)}
    rng = np.random.default_rng(seed)
    made = make_versions(inputs, [UNEDITED, *edits], max_rows, seed, most_words=FEWEST_WORDS)
    for row, applied in made:
        value = inputs[row]
        cases[row] = [Case(row, UNEDITED, has_input=True)]
        keys = [("group", units[row]), digest_of(value)]
        for edit, versions in (pair for pair in applied if pair[0] is not UNEDITED):
            # If several versions are the input, it has the mark already, and is called as the last.
            same = [name for name, version in versions.items() if _is_same(version, value)]
            has_input = bool(same)
            if swap := without_templates.get(edit.name):
                has_input = bool(swap.versions(value, rng, swap.words[:1]))
            cases[row].append(Case(row, edit, has_input, same[-1] if same else None))
            keys += map(digest_of, versions.values())
        related.add(row)
        for key in keys:
            related.merge(row, first_with.setdefault(key, row))
    families = [sorted(rows) for rows in related.subsets()]
    _check_enough(edits, _count_edited(edits, families, cases))

    # A third judges the fix. With few inputs it is up to half, or a few flips would fail it.
    n_wanted = ROOM_FOR_FIVE_FLIPS * fewest_to_pass(max_flips)
    n_test = int(np.clip(n_wanted, len(families) // 3, len(families) // 2))
    n_validation = max((len(families) - n_test) // 5, 2)
    order = rng.permutation(len(families))
    test, validation, train = (
        [row for at in part for row in families[at]]
        for part in np.split(order, [n_test, n_test + n_validation])
    )
    train_cases, validation_cases = (
        _with_templates([case for row in rows for case in cases[row]], inputs, rng)
        for rows in (train, validation)
    )
    n_judges = _count_edited(edits, [families[at] for at in order[:n_test]], cases)
    return Parts(train_cases, validation_cases, test, n_judges)


def fewest_to_pass(max_flips: float) -> float:
    """So many inputs without a flip have their 95% interval under the limit."""
    return np.log(0.025) / np.log1p(-max_flips)


def _count_edited(
    edits: Sequence[Edit], families: list[list[int]], cases: dict[int, list[Case]]
) -> dict[str, int]:
    applied = [{case.edit.name for row in rows for case in cases[row]} for rows in families]
    return {edit.name: sum(edit.name in names for names in applied) for edit in edits}


def _is_same(version: Any, value: Any) -> bool:
    """An edit may have changed a picture's mode, or the type of a number."""
    if isinstance(value, Image.Image) and isinstance(version, Image.Image):
        value = value.convert(version.mode)
    if isinstance(value, pd.Series):
        return value.equals(version)
    if isinstance(value, np.ndarray):
        return np.array_equal(version, value)
    return digest_of(version) == digest_of(value)


def _check_enough(edits: Sequence[Edit], counts: dict[str, int]) -> None:
    for edit in edits:
        if (n_edited := counts[edit.name]) < FEWEST_INPUTS:
            remedy = " or give the swap a template," if isinstance(edit, Swap) else ""
            raise ValueError(
                f"The edit {edit.name!r} applies to {counted(n_edited, 'independent input')}, "
                f"too few to train and judge a fix. Pass some hundreds that it can edit,{remedy} "
                "or leave the edit out."
            )


def _with_templates(cases: list[Case], inputs: Inputs, rng: np.random.Generator) -> list[Case]:
    """A swap's words also get short texts of their own, since a long text hides a word's pull.

    A few templates would be learnt by heart, so others are made of the inputs' own words. The
    easiest way to answer all alike is to stop reading short texts. So each also comes unedited,
    with some other word of the inputs in the swapped word's place.
    """
    edits = {case.edit.name: case.edit for case in cases}.values()
    swaps = [edit for edit in edits if isinstance(edit, Swap) and edit.templates]
    if not swaps or not isinstance(inputs[0], str):
        return cases
    texts = " ".join(str(inputs[case.row]) for case in cases if case.edit is UNEDITED)
    listed = {str(word).casefold() for swap in swaps for word in swap.words}
    words = [word for word in WORD.findall(texts) if word.casefold() not in listed] or ["it"]
    others, alone = sorted(set(words)), []
    for swap in swaps:
        for _ in range(math.ceil(sum(case.edit is swap for case in cases) / 2)):
            for frame in _frames(swap, words, others, rng):
                (filler,) = _sample(others, 1, rng)
                alone += [
                    Case(NO_ROW, swap, False, sentence=frame.replace("{}", swap.words[0])),
                    Case(NO_ROW, UNEDITED, False, sentence=frame.replace("{}", filler)),
                ]
    return cases + alone


def _frames(swap: Swap, words: list[str], others: list[str], rng: np.random.Generator) -> list[str]:
    """A template with one of the `others` in it, and two runs of random `words` around a blank."""
    (template,), (other,) = _sample(swap.templates, 1, rng), _sample(others, 1, rng)
    frames = [inserted(template, other, "anywhere", rng)]
    for _ in range(2):
        drawn = [words[at] for at in rng.integers(len(words), size=rng.integers(2, 8))]
        frames.append(inserted(" ".join(drawn), "{}", "anywhere", rng) + ".")
    return frames


def _sample(items: Sequence[Any], most: int, rng: np.random.Generator) -> list[Any]:
    return [items[at] for at in np.sort(rng.permutation(len(items))[:most])]
