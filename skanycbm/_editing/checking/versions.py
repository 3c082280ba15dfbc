"""Making each input's versions once, and running every model on them."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from PIL import Image
from scipy.sparse import issparse

from skanycbm._blackbox.model import Model, as_model
from skanycbm._blackbox.running.keys import key_of
from skanycbm._blackbox.running.outputs import CLASSES, RowsError, Run, Scores, joined, read_outputs
from skanycbm._data.containers import by_position, plain
from skanycbm._data.inputs.pictures import PictureList
from skanycbm._editing.edits.kinds import Edit, Swap
from skanycbm._messages.progress import progress

SWAPPED_VERSIONS = 10_000
FEWEST_WORDS, MOST_WORDS = 8, 250
"""Of a long `Swap`, each input gets a random few words, which keeps it to about that many."""

MOST_VERSIONS = 1_000
"""Of one input."""

HELD_BYTES = 2**25
"""The models run whenever the pictures that wait for them take this much memory."""


class Inputs:
    """The user's inputs, as an edit takes one and as a model takes many."""

    def __init__(
        self, inputs: Any, *, has_processor: bool = False, has_files: bool = False
    ) -> None:
        """A processor takes anything as a picture. With `has_files`, strings name pictures."""
        if issparse(inputs):
            raise TypeError(
                "inputs is a sparse matrix, whose rows cannot be edited. Pass the texts with the "
                "whole pipeline, or inputs.toarray()."
            )
        inputs = plain(inputs)
        self.table = inputs if isinstance(inputs, pd.DataFrame) else None
        self.values = inputs if self.table is not None else by_position(inputs, "inputs", "input")
        if not len(self.values):
            raise ValueError("inputs is empty. Pass some texts, pictures or rows.")
        if self.table is not None and self.table.columns.has_duplicates:
            raise ValueError("inputs has two columns of one name. Rename one.")
        self._columns = [] if self.table is None else [part.array for _, part in self.table.items()]
        self.pictures: PictureList | None = None
        first = self[0]
        is_file = isinstance(first, os.PathLike) or (has_files and isinstance(first, str))
        if has_processor or is_file or isinstance(first, Image.Image):
            self.pictures = PictureList(self.values, "inputs")
        self.are_pictures = self.pictures is not None or pixel_bytes(first) > 0

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, row: int) -> Any:
        if self.pictures is not None:
            return self.pictures.open(row)
        if self.table is not None:
            cells = [_native(column[row]) for column in self._columns]
            return pd.Series(cells, self.table.columns, dtype=object)
        return _native(plain(self.values[row]))

    def take(self, rows: Sequence[int]) -> Any:
        return self.batch([self[row] for row in rows])

    def batch(self, versions: list[Any]) -> Any:
        """Versions in the form in which the inputs came."""
        if self.table is not None:
            return _like(
                self.table, pd.DataFrame([dict(row.items()) for row in versions], dtype=object)
            )
        is_array = isinstance(self.values, np.ndarray) and self.values.ndim > 1
        return np.array(versions) if is_array and self.pictures is None else versions


@dataclass(frozen=True, repr=False)
class EditedPicture:
    """A version of a picture, which is made again when it is opened and takes no memory before."""

    inputs: Any
    """As the user gave them, so that a pickle names no private class."""
    are_arrays: bool
    row: int
    edit: Edit
    seed: int
    version: str

    def open(self) -> Any:
        """Return it as a PIL image, or as an array if the model took arrays."""
        inputs = Inputs(self.inputs, has_processor=not self.are_arrays)
        picture = inputs[self.row]
        return self.edit.versions(picture, rng_for(picture, self.seed))[self.version]

    def __repr__(self) -> str:
        return f"<picture: {self.version}>"


class Trial(NamedTuple):
    versions: pd.DataFrame
    """The `edit`, `row`, `version` and `input` of each. One input's of one edit are adjacent."""
    runs: dict[str, Run]
    """What each model gave for them."""


def try_edits(
    models: Mapping[str, Model],
    inputs: Inputs,
    edits: Sequence[Edit],
    max_rows: int,
    seed: int,
    verbose: bool | None,
    **choice: Any,
) -> Trial:
    """Run the models on what `make_versions` gives, which also takes the `choice`."""
    lines: list[tuple[str, int, str, Any]] = []
    parts: dict[str, list[tuple[Scores, np.ndarray]]] = {name: [] for name in models}
    waiting: list[Any] = []
    if inputs.are_pictures:
        # They run in parts, under one bar. Anything else runs at once, under the model's bar.
        models = {name: as_model(model, verbose=False) for name, model in models.items()}
    else:
        verbose = False

    def run_waiting() -> None:
        for name, model in models.items() if waiting else ():
            with _naming_inputs(lines[-len(waiting) :]):
                parts[name].append(model.scores(inputs.batch(waiting)))
                # Outputs that cannot be read are refused before the other parts run.
                read_outputs(*parts[name][-1], model.hints)
        waiting.clear()

    total, n_bytes = min(max_rows, len(inputs)), 0
    made = make_versions(inputs, edits, max_rows, seed, **choice)
    for row, versions_by_edit in progress("Checking", verbose, made, total=total, unit="input"):
        for edit, versions in versions_by_edit:
            for version, value in versions.items():
                if inputs.are_pictures:
                    kept = EditedPicture(
                        inputs.values, inputs.pictures is None, row, edit, seed, version
                    )
                else:
                    kept = value.to_dict() if isinstance(value, pd.Series) else value
                lines.append((edit.name, row, version, kept))
                waiting.append(value)
                n_bytes += pixel_bytes(value)
        if n_bytes > HELD_BYTES:
            run_waiting()
            n_bytes = 0
    run_waiting()
    table = pd.DataFrame(lines, columns=["edit", "row", "version", "input"], dtype=object)
    with _naming_inputs(lines):
        runs = {name: _read(parts[name], model) for name, model in models.items()}
    return Trial(table.astype({"row": int}), runs)


def make_versions(
    inputs: Inputs,
    edits: Sequence[Edit],
    max_rows: int,
    seed: int,
    *,
    among: Sequence[int] | None = None,
    most_words: int = MOST_WORDS,
) -> Iterator[tuple[int, list[tuple[Edit, dict[str, Any]]]]]:
    """In a random order, each edit gets the first `max_rows` distinct inputs that it can edit."""
    n_words = np.clip(SWAPPED_VERSIONS // min(max_rows or 1, len(inputs)), FEWEST_WORDS, most_words)
    n_edited, digests = dict.fromkeys([edit.name for edit in edits], 0), set()
    for row in np.random.default_rng(seed).permutation(among or len(inputs)).tolist():
        if not (wanting := [edit for edit in edits if n_edited[edit.name] < max_rows]):
            return
        value = inputs[row]
        if (digest := digest_of(value)) in digests:
            continue
        digests.add(digest)
        applied = []
        for edit in wanting:
            try:
                versions = _versions(edit, value, digest, seed, n_words)
            except Exception as error:
                raise ValueError(
                    f"The edit {edit.name!r} fails on row {row} of inputs: {error}"
                ) from error
            if len(versions) > 1:
                n_edited[edit.name] += 1
                applied.append((edit, versions))
        if applied:
            yield row, applied


def _versions(edit: Edit, value: Any, digest: int, seed: int, n_words: int) -> dict[str, Any]:
    """They follow from the input and the seed, whatever the other inputs and edits are."""
    if isinstance(edit, Swap) and len(edit.words) > n_words:
        # Inputs that differ only in the swapped word get the same words, and so show as copies.
        frame = edit.versions(value, _rng_of(digest, seed), edit.words[:1])
        chooser = _rng_of(digest_of([digest_of(version) for version in frame.values()]), seed)
        chosen = np.sort(chooser.choice(len(edit.words), n_words, replace=False))
        return edit.versions(value, _rng_of(digest, seed), [edit.words[at] for at in chosen])
    versions = edit.versions(value, _rng_of(digest, seed))
    if len(versions) > MOST_VERSIONS:
        raise ValueError(f"it gives {len(versions):,} versions. Give at most {MOST_VERSIONS:,}.")
    return versions


def _native(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value


def digest_of(value: Any) -> int:
    return int(key_of(value.tolist() if isinstance(value, pd.Series) else value), 16)


def rng_for(value: Any, seed: int) -> np.random.Generator:
    """The one from which a check makes this input's versions."""
    return _rng_of(digest_of(value), seed)


def _rng_of(digest: int, seed: int) -> np.random.Generator:
    return np.random.default_rng([seed, digest])


def pixel_bytes(value: Any) -> int:
    """0 for what is no picture."""
    if isinstance(value, Image.Image):
        return 4 * value.width * value.height
    return value.nbytes if isinstance(value, np.ndarray) and value.ndim > 1 else 0


def _like(table: pd.DataFrame, edited: pd.DataFrame) -> pd.DataFrame:
    if set(edited.columns) != set(table.columns):
        raise ValueError("An edit changed the table's columns. Return rows that have them all.")
    return pd.DataFrame({name: _typed(edited[name], kind) for name, kind in table.dtypes.items()})


def _typed(cells: pd.Series, dtype: Any) -> pd.Series:
    """A column gets back its type, unless that cannot hold what an edit put there."""
    known = cells.dropna()
    if isinstance(dtype, pd.CategoricalDtype):
        levels = dict.fromkeys([*dtype.categories, *known])
        return cells.astype(pd.CategoricalDtype(list(levels), dtype.ordered))
    with suppress(OverflowError, TypeError, ValueError):
        typed = cells.astype(dtype)
        if dtype.kind == "f" or typed.dropna().tolist() == known.tolist():
            return typed
    return cells.infer_objects()


@contextmanager
def _naming_inputs(lines: list[tuple[str, int, str, Any]]) -> Iterator[None]:
    """An error names the user's rows, in place of their versions'."""
    try:
        yield
    except RowsError as error:
        rows = sorted({lines[place][1] for place in error.rows})
        raise RowsError(rows, error.problem) from error.__cause__


def _read(parts: list[tuple[Scores, np.ndarray]], model: Model) -> Run:
    """Only all parts together show a function's classes, and whether it gives logits."""
    if not parts:
        return Run(np.empty((0, 0)), [], CLASSES, np.empty(0))
    return read_outputs(*joined(parts), model.hints)
