"""One input as parts that can be removed: words, cells of a grid, or columns."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import reduce
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from PIL import Image

from skanycbm._data.inputs.texts import word_spans
from skanycbm._editing.edits import layers, rewriting
from skanycbm._editing.edits.cover import cut_out
from skanycbm._explain.editors.words import without
from skanycbm._explain.model_inputs import cell_text
from skanycbm._report.marks import Marked, MarkedText

MOST_PARTS = 24

NINTHS = (
    *("top left", "top", "top right"),
    *("left", "middle", "right"),
    *("bottom left", "bottom", "bottom right"),
)

Marks = tuple[Mapping[str, np.ndarray], np.ndarray]
"""The cells of some concepts in one grid, and that grid's box, as shares of the picture."""


class Parts(NamedTuple):
    names: list[str]
    without: Callable[[Sequence[int]], Any]
    """The input without the parts at these positions."""
    shown: Callable[[Mapping[int, float]], Marked]
    """The input with some parts marked, each with a strength up to 1."""


def of_text(value: Any, phrases: Sequence[str], tokenising: Any) -> Parts:
    """Each of `phrases` is one part. In a long text, so are a few words that the model reads."""
    texts, spans = rewriting.texts_in(value, None), []
    for place, text in texts.items():
        start, end = (0, len(text)) if tokenising is None else tokenising.reach(text)
        whole = rewriting.Words(phrases).spans_in(text[start:end])
        words = word_spans(text[start:end]).tolist()
        words = [span for span in words if not any(a < span[1] and span[0] < b for a, b in whole)]
        spans += [(place, start + a, start + b) for a, b in sorted(map(tuple, [*whole, *words]))]
    groups = np.array_split(np.arange(len(spans)), min(len(spans), MOST_PARTS) or 1)
    parts = [_stretches([spans[at] for at in group]) for group in groups] if len(spans) > 1 else []
    starts = dict(zip(texts, np.cumsum([0, *(len(t) + 1 for t in texts.values())]), strict=False))

    def removed(chosen: Sequence[int]) -> Any:
        gone = [stretch for at in chosen for stretch in parts[at]]
        shorter = {
            place: without(text, [(a, b) for where, a, b in gone if where == place])
            for place, text in texts.items()
        }
        return rewriting.with_texts(value, shorter)

    def shown(strengths: Mapping[int, float]) -> Marked:
        marks = [
            (int(starts[place] + a), int(starts[place] + b), strength)
            for at, strength in strengths.items()
            for place, a, b in parts[at]
        ]
        return MarkedText("\n".join(texts.values()), "", marks)

    names = [" ".join(texts[place][a:b] for place, a, b in part) for part in parts]
    names = [f"“{name if len(name) <= 60 else name[:59] + '…'}”" for name in names]
    return Parts(names, removed, shown)


def _stretches(spans: list[tuple[Hashable, int, int]]) -> list[tuple[Hashable, int, int]]:
    """From the first to the last of these words, in each text that has some."""
    by_text = [(place, list(some)) for place, some in groupby(spans, lambda span: span[0])]
    return [(place, some[0][1], some[-1][2]) for place, some in by_text]


def of_picture(
    value: Any,
    filler: Image.Image,
    levels: layers.Levels,
    marks: Marks,
    show: Callable[[np.ndarray], Marked],
) -> Parts:
    """Each of the `marks` is one part, and so is the rest of each ninth of the picture.

    A part is covered by that of `filler`, since black would be a feature of its own.
    """
    filler, (masks, box) = filler.resize(layers.size_of(value)), marks
    height, width = next(iter(masks.values())).shape if masks else (3, 3)
    ninths = 3 * (3 * np.arange(height) // height)[:, None] + 3 * np.arange(width) // width
    is_free = ~np.any([np.zeros_like(ninths), *masks.values()], axis=0)
    cells = {f"“{name}”": mask for name, mask in masks.items()}
    cells |= {f"the {name}": is_free & (ninths == at) for at, name in enumerate(NINTHS)}
    cells = {name: mask for name, mask in cells.items() if mask.any()}
    regions = list(cells.values())

    def together(chosen: Iterable[int]) -> np.ndarray:
        return reduce(np.logical_or, [regions[at] for at in chosen], np.zeros_like(is_free))

    def removed(chosen: Sequence[int]) -> Any:
        return layers.pasted(value, cut_out(filler, together(chosen), box), levels)

    return Parts(list(cells), removed, lambda strengths: show(together(strengths)))


def of_row(value: Any, table: pd.DataFrame, columns: Mapping[str, Hashable]) -> Parts:
    """A cell gives way to its column's usual value. The first of `columns` are the parts."""
    names, keys = list(columns)[:MOST_PARTS], list(columns.values())[:MOST_PARTS]
    lines = [f"{name}: {cell_text(value[columns[name]], 6)}" for name in names]
    starts = np.cumsum([0, *(len(line) + 1 for line in lines)]).tolist()

    def removed(chosen: Sequence[int]) -> Any:
        edited = value.copy()
        for key in (keys[at] for at in chosen):
            edited[key] = _usual(table[key])
        return edited

    def shown(strengths: Mapping[int, float]) -> Marked:
        marks = [(starts[at], starts[at + 1] - 1, strength) for at, strength in strengths.items()]
        return MarkedText("\n".join(lines), "", marks)

    return Parts([f"its own {name}" for name in names], removed, shown)


def _usual(cells: pd.Series) -> Any:
    """The middle one of numbers, or else the commonest."""
    if cells.dtype.kind in "iuf":
        return cells.sort_values().iloc[cells.count() // 2]
    return cells.value_counts(dropna=False).index[0]
