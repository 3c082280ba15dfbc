"""Two versions of one input side by side, with the change marked and each model's answers."""

from collections.abc import Mapping
from difflib import SequenceMatcher
from typing import Any

import numpy as np
import pandas as pd
import regex
from PIL import ImageChops

from skanycbm._blackbox.running.outputs import LABELS, QUANTITIES, Run
from skanycbm._data.inputs.pictures import PictureList, channels_last
from skanycbm._data.inputs.texts import as_prose, is_pair
from skanycbm._data.rows import Rows
from skanycbm._editing.checking.measures import Evidence
from skanycbm._editing.checking.versions import EditedPicture, Trial
from skanycbm._report.exhibits import Pictures
from skanycbm._report.marks import Card, Marked, MarkedText

N_EXAMPLES, TEXT_LENGTH, PICTURE_SIDE = 3, 260, 1024

COMPARED_PIECES = 2_000
"""Aligning texts takes quadratic time, so a longer changed stretch is marked as a whole."""

_PIECE = regex.compile(r"-?\d+\.\d+|\w+|\W")


def cards(trial: Trial, evidence: Mapping[tuple[str, str], Evidence]) -> dict[str, list[Card]]:
    """For each edit, examples from the model whose answers it changes most."""
    chosen: dict[str, Evidence] = {}
    for (_, edit), part in evidence.items():
        if edit not in chosen or (part.cases and part.flips.sum() >= chosen[edit].flips.sum()):
            chosen[edit] = part
    return {edit: [_card(trial, *pair) for pair in _pairs(part)] for edit, part in chosen.items()}


def _pairs(evidence: Evidence) -> list[tuple[int, int]]:
    """The first cases that flip, which are in a random order; without any, those that move most."""
    outputs, flipped = evidence.run.outputs, np.flatnonzero(evidence.flips > 0)
    if not len(flipped):
        moves = [np.ptp(outputs[case], axis=0).max() for case in evidence.cases]
        shown, scale = np.argsort(moves, kind="stable")[::-1], outputs
    else:
        shown, scale = flipped, evidence.answers
    pairs = []
    for case in (evidence.cases[at] for at in shown[:N_EXAMPLES]):
        column = scale[case][:, np.ptp(scale[case], axis=0).argmax()]
        order = np.argsort(column, kind="stable")
        first, second = np.sort(case[[order[0], order[-1]]])
        pairs.append((first, second))
    # An explanation shows only the first, which should not contradict the sentence above it.
    if (usual_way := evidence.direction()[0]) is not None:
        pairs.sort(key=lambda pair: evidence.move(*pair) != usual_way)
    return pairs


def _card(trial: Trial, first: int, second: int) -> Card:
    lines = trial.versions.iloc[[first, second]]
    shown = mark_change(*lines["input"])
    examples = []
    for place, version, marked in zip((first, second), lines["version"], shown, strict=True):
        answers = [
            f"{'Answer' if len(trial.runs) == 1 else name}: {answer_of(run, place)}"
            for name, run in trial.runs.items()
        ]
        title = version.capitalize() if version in ("with", "without") else f"Version: {version}"
        examples.append(("\n".join([title, *answers]), [marked]))
    title = f"Input {lines['row'].iloc[0]}"
    return Card(title, examples=examples, text_length=TEXT_LENGTH, is_comparison=True)


def answer_of(run: Run, place: int) -> str:
    outputs = pd.Series(run.outputs[place], run.names)
    if run.task == QUANTITIES:
        if len(outputs) == 1:
            return f"{outputs.item():.4g}"
        return ", ".join(f"{name} {value:.4g}" for name, value in outputs.head(6).items())
    if run.task == LABELS:
        return ", ".join(map(str, outputs.index[outputs >= 0.5])) or "no label"
    return f"{outputs.idxmax()}" if run.is_bare else f"{outputs.idxmax()} ({outputs.max():.0%})"


def mark_change(first: Any, second: Any) -> list[Marked]:
    if isinstance(first, EditedPicture):
        first, second = first.open(), second.open()
        if all(channels_last(version) is not None for version in (first, second)):
            return _marked_pictures(first, second)
    return list(_marked_texts(_as_text(first), _as_text(second)))


def _as_text(value: Any) -> str:
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        value = {f"x{column}": cell for column, cell in enumerate(value.ravel().tolist())}
    if isinstance(value, Mapping):
        cells = (f"{cell:.6g}" if isinstance(cell, float) else cell for cell in value.values())
        return "\n".join(map("{}: {}".format, value, cells))
    return "\n".join(value) if is_pair(value) else as_prose(value)


def _marked_texts(first: str, second: str) -> list[MarkedText]:
    """Where a text lacks the other's words, an empty mark keeps that place in view."""
    pieces = _PIECE.findall(first), _PIECE.findall(second)
    start = _common_length(*pieces)
    end = _common_length(*(part[start:][::-1] for part in pieces))
    middles = [part[start : len(part) - end] for part in pieces]
    changes = [(0, len(middles[0]), 0, len(middles[1]))]
    if max(map(len, middles)) <= COMPARED_PIECES:
        steps = SequenceMatcher(None, middles[0], middles[1], autojunk=False).get_opcodes()
        changes = [step[1:] for step in steps if step[0] != "equal"]
    marked = []
    for side, text in enumerate((first, second)):
        offsets = np.cumsum([0, *map(len, pieces[side])])[start:].tolist()
        spans = (change[2 * side : 2 * side + 2] for change in changes)
        marked.append(MarkedText(text, "", [(offsets[a], offsets[b], 1.0) for a, b in spans]))
    return marked


def _common_length(first: list[str], second: list[str]) -> int:
    differing = (at for at, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(differing, min(len(first), len(second)))


def _marked_pictures(first: Any, second: Any) -> list[Marked]:
    """The box around what changed is outlined in the second."""
    opened = PictureList([first, second], "versions")
    before, after = (opened.preview(at, PICTURE_SIDE).convert("RGB") for at in (0, 1))
    box = ImageChops.difference(before, after).getbbox() if before.size == after.size else None
    shown = Pictures.of([before, after], Rows(2))
    return [shown.show(0), shown.show(1, None if box is None else np.ones((1, 1)), box)]
