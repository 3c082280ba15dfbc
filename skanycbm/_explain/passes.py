"""The model's passes over edited inputs, which are counted, and none of which is made twice."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from skanycbm._blackbox.model import Model, as_model
from skanycbm._blackbox.running.outputs import (
    CLASSES,
    QUANTITIES,
    Hints,
    RowsError,
    Run,
    Scores,
    joined,
    read_outputs,
)
from skanycbm._editing.checking.versions import HELD_BYTES, Inputs, digest_of, pixel_bytes
from skanycbm._messages.progress import ProgressBar
from skanycbm._messages.wording import parameter

RERUNS = 6
"""In each call, a network reruns about this many inputs alone, to check its batches."""

FEWEST_BATCHES = 25
"""Of all passes. A batch that fails that check runs again, which a small budget must allow for."""


def run_all(model: Model, inputs: Inputs) -> tuple[Scores, np.ndarray]:
    """Pictures are opened a few at a time."""
    if model.module is not None or inputs.pictures is None:
        return model.scores(inputs.values)
    pictures = (inputs[row] for row in range(len(inputs)))
    return joined([model.scores(part) for part in _in_parts(pictures)])


@dataclass(eq=False)
class Passes:
    """`run` has the outputs for the `inputs` themselves, and `link` says how those were read."""

    model: Model
    inputs: Inputs
    run: Run
    link: str | None
    left: int
    bar: ProgressBar
    _known: dict[int, tuple[np.ndarray, str]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.model = as_model(self.model, task=self.run.task, verbose=False)
        self._reruns = 0
        if self.model.module is not None:
            size = min(self.model.batch_size or 1, self.left // FEWEST_BATCHES + 1)
            self.model = replace(self.model, batch_size=size, count=self._spend)
            self._reruns = RERUNS

    def spare(self, share: float) -> int:
        """How many inputs may run on that share of what is left, in up to two calls."""
        return max(min(int(share * self.left), self.left - 2 * self._reruns), 0)

    def _spend(self, count: int) -> None:
        self.left -= count
        self.bar.update(count)

    def read(self, values: Iterable[Any]) -> tuple[np.ndarray, np.ndarray]:
        """Their outputs and keys. Pictures are made and run a few at a time."""
        if not (parts := [self.scores(part) for part in _in_parts(values)]):
            return self.run.outputs[:0], self.run.keys[:0]
        scores, keys = joined(parts)
        return scores.values, keys

    def cost(self, row: int, versions: Collection[Any]) -> float:
        """The passes that these versions of an input take. The input itself has run."""
        self._known.setdefault(
            digest_of(self.inputs[row]), (self.run.outputs[row], self.run.keys[row])
        )
        n_new = sum(digest_of(version) not in self._known for version in versions)
        # Large pictures run a few at a time, and each call has its rerun.
        return n_new + min(sum(map(pixel_bytes, versions)) / HELD_BYTES, n_new / 2)

    def distances(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """The probability that moves, or the largest change of a label or quantity, by row."""
        changes = np.abs(first - second) / self.units
        return changes.sum(axis=1) / 2 if self.run.task == CLASSES else changes.max(axis=1)

    @cached_property
    def units(self) -> np.ndarray:
        """A quantity is measured in its standard deviation."""
        spreads = self.run.outputs.std(axis=0)
        return np.where((spreads > 0) & (self.run.task == QUANTITIES), spreads, 1)

    def as_model(self) -> Model:
        """For a check, which so shares these passes."""
        return _Counted(self.model.name, hints=Hints(self.run.task, self.run.names), passes=self)

    def scores(self, values: list[Any]) -> tuple[Scores, np.ndarray]:
        digests = [*map(digest_of, values)]
        new = {d: value for d, value in zip(digests, values, strict=True) if d not in self._known}
        if new:
            expected = self.left - len(new)
            run = self._run(list(new.values()))
            self._known |= zip(new, zip(self._aligned(run), run.keys, strict=True), strict=True)
            if self.model.module is None:
                self._spend(len(new))
            self._reruns = max(self._reruns, expected - self.left)
        outputs, keys = zip(*(self._known[digest] for digest in digests), strict=True)
        return Scores(np.array(outputs)), np.array(keys)

    def _run(self, values: list[Any]) -> Run:
        try:
            scores, keys = self.model.scores(self.inputs.batch(values))
            return read_outputs(scores._replace(link=self.link), keys, self.model.hints)
        except RowsError as error:
            remedy = "To go without edits, pass " + parameter("max_passes", 0) + ". "
            raise ValueError(remedy + "On an edited input, " + error.problem) from error

    def _aligned(self, run: Run) -> np.ndarray:
        """A function that answers with names shows only some. The last stands for any new one."""
        if run.names == self.run.names:
            return run.outputs
        given, known = (pd.Index(names, dtype=object) for names in (run.names, self.run.names))
        columns = given.get_indexer(known)
        outputs = np.where(columns >= 0, run.outputs[:, columns], 0)
        outputs[:, -1] += 1 - outputs.sum(axis=1)
        return outputs


@dataclass(frozen=True, eq=False)
class _Counted(Model):
    passes: Any = None

    def scores(self, inputs: Any) -> tuple[Scores, np.ndarray]:
        rows = Inputs(inputs)
        return self.passes.scores([rows[row] for row in range(len(rows))])


def _in_parts(values: Iterable[Any]) -> Iterator[list[Any]]:
    part, n_bytes = [], 0
    for value in values:
        part.append(value)
        if (n_bytes := n_bytes + pixel_bytes(value)) > HELD_BYTES:
            yield part
            part, n_bytes = [], 0
    if part:
        yield part
