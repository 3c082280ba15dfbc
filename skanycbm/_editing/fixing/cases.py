"""The inputs that train a fix, choose it and judge it. Related inputs stay in one part."""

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

NO_ROW = -1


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
        return f"{super().action}, which the fix never saw,"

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
    _check_enough(edits, [[case for row in rows for case in cases[row]] for rows in families])

    # A third judges the fix. With few inputs it is up to half, or a few flips would fail it.
    # This many without a flip have their 95% interval under the limit. 3.5 times that allow five.
    fewest_to_pass = np.log(0.025) / np.log1p(-max_flips)
    n_test = int(np.clip(3.5 * fewest_to_pass, len(families) // 3, len(families) // 2))
    n_validation = max((len(families) - n_test) // 5, 2)
    test, validation, train = (
        [row for at in part for row in families[at]]
        for part in np.split(rng.permutation(len(families)), [n_test, n_test + n_validation])
    )
    train_cases, validation_cases = (
        _with_templates([case for row in rows for case in cases[row]], inputs, rng)
        for rows in (train, validation)
    )
    return Parts(train_cases, validation_cases, test)


def _is_same(version: Any, value: Any) -> bool:
    """An edit may have changed a picture's mode, or the type of a number."""
    if isinstance(value, Image.Image) and isinstance(version, Image.Image):
        value = value.convert(version.mode)
    if isinstance(value, pd.Series):
        return value.equals(version)
    if isinstance(value, np.ndarray):
        return np.array_equal(version, value)
    return digest_of(version) == digest_of(value)


def _check_enough(edits: Sequence[Edit], families: list[list[Case]]) -> None:
    for edit in edits:
        n_edited = sum(any(case.edit is edit for case in cases) for cases in families)
        if n_edited < FEWEST_INPUTS:
            remedy = " or give the swap a template," if isinstance(edit, Swap) else ""
            raise ValueError(
                f"The edit {edit.name!r} applies to {counted(n_edited, 'independent input')}, "
                f"too few to train and judge a fix. Pass some hundreds that it can edit,{remedy} "
                "or leave the edit out."
            )


def _with_templates(cases: list[Case], inputs: Inputs, rng: np.random.Generator) -> list[Case]:
    """A swap's templates also stand alone, since a long text hides a word's pull.

    The easiest way to answer those alike is to stop reading short texts. So each gets some other
    word of the inputs, and also comes unedited, with such words in the swapped word's place.
    """
    swaps = [case.edit for case in cases if isinstance(case.edit, Swap) and case.edit.templates]
    if not swaps or not isinstance(inputs[0], str):
        return cases
    texts = " ".join(str(inputs[case.row]) for case in cases if case.edit is UNEDITED)
    listed = {
        str(word).casefold() for swap in {s.name: s for s in swaps}.values() for word in swap.words
    }
    words = {word for word in regex.findall(r"\p{L}{2,12}", texts) if word.casefold() not in listed}
    others, alone = sorted(words) or ["it"], []
    for swap in swaps[::2]:
        (template,) = _sample(swap.templates, 1, rng)
        extra, *fillers = (others[at] for at in rng.integers(len(others), size=3))
        sentence = inserted(template, extra, "anywhere", rng).replace("{}", swap.words[0])
        alone.append(Case(NO_ROW, swap, False, sentence=sentence))
        alone += [
            Case(NO_ROW, UNEDITED, False, sentence=template.replace("{}", filler))
            for filler in fillers
        ]
    return cases + alone


def _sample(items: Sequence[Any], most: int, rng: np.random.Generator) -> list[Any]:
    return [items[at] for at in np.sort(rng.permutation(len(items))[:most])]
