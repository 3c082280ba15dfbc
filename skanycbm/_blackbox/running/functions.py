"""Running a user's function over inputs, in batches, perhaps on several workers."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy.sparse import issparse

from skanycbm._blackbox.running.keys import Distinct, key_of
from skanycbm._blackbox.running.outputs import WHAT_TO_RETURN, RowsError, Scores
from skanycbm._data.containers import plain
from skanycbm._messages.progress import progress
from skanycbm._messages.wording import brief, counted, shortened

BATCH_SIZE = 32


def run_function(
    function: Callable[[Any], Any],
    inputs: Any,
    batch_size: int | None,
    n_jobs: int | None,
    verbose: bool | None,
) -> tuple[Scores, np.ndarray]:
    """Each input's scores and its key."""
    distinct = Distinct(len(inputs))
    batches = _batches(inputs, distinct, batch_size or BATCH_SIZE)
    calls = (delayed(_call)(function, rows, batch) for rows, batch in batches)
    parts: list[tuple[list[int], Scores]] = []
    with progress("Running", verbose, total=len(distinct), unit="input", delay=1) as bar:
        for rows, scores in Parallel(n_jobs, return_as="generator")(calls):
            parts.append((rows, scores.like(parts[0][1], rows) if parts else scores))
            bar.update(rows[-1] + 1 - bar.n)
        bar.update(len(distinct) - bar.n)
    values = distinct.spread([(rows, scores.values) for rows, scores in parts])
    return parts[0][1]._replace(values=values), distinct.keys


def _batches(inputs: Any, distinct: Distinct, size: int) -> Iterator[tuple[list[int], Any]]:
    """Rows come as the table or array that they are in, and anything else as a list."""
    is_table = len(getattr(inputs, "shape", ())) > 1
    entries = (inputs[row] for row in range(len(distinct)))
    if isinstance(inputs, pd.DataFrame):
        entries = inputs.itertuples(index=False, name=None)
    keyed = ((key_of(entry), entry) for entry in entries)
    for rows, batch in distinct.in_batches(keyed, size):
        yield rows, getattr(inputs, "iloc", inputs)[rows] if is_table else batch


def _call(function: Callable[[Any], Any], rows: list[int], batch: Any) -> tuple[list[int], Scores]:
    try:
        returned = function(batch)
        returned = list(returned) if isinstance(returned, Iterator) else plain(returned)
    # The function is the user's, and may raise anything.
    except Exception as error:
        problem = f"the model raised {type(error).__name__}: {shortened(error)}"
        raise RowsError(rows, problem) from error
    scores = _scores(returned)
    if scores is None or len(scores.values) != len(rows):
        given = f"shape {returned.shape}" if hasattr(returned, "shape") else brief(returned, 80)
        raise RowsError(
            rows, f"the model gave {given} for {counted(len(rows), 'input')}. {WHAT_TO_RETURN}"
        )
    return rows, scores


def _scores(returned: Any) -> Scores | None:
    """None for what is no list of outputs."""
    names = None
    if isinstance(returned, list | tuple) and returned:
        if all(getattr(part, "ndim", 0) == 2 and part.shape[1] == 2 for part in returned):
            # scikit-learn's probabilities for several labels.
            return Scores(np.column_stack([part[:, 1] for part in returned]))
        returned = [_as_entry(plain(entry)) for entry in returned]
        if all(isinstance(entry, Mapping) for entry in returned):
            returned = pd.DataFrame(returned)
    if isinstance(returned, pd.DataFrame):
        names = returned.columns.tolist()
    try:
        values = returned.toarray() if issparse(returned) else np.asarray(returned)
    except ValueError:
        return None
    if values.ndim not in (1, 2) or values.size == 0:
        return None
    table = pd.DataFrame(values if values.dtype.kind in "biuf" else np.array(returned, object))
    values = table.infer_objects().to_numpy()
    if values.dtype.kind in "biuf":
        return Scores(values, names)
    are_names = values.shape[1] == 1 and all(isinstance(name, str) for name in values[:, 0])
    return Scores(values.astype(object)) if are_names else None


def _as_entry(entry: Any) -> Any:
    """A transformers pipeline gives its best label with that label's score, or a list of those."""

    def is_scored(part: Any) -> bool:
        return isinstance(part, Mapping) and isinstance(part.get("label"), str) and "score" in part

    if is_scored(entry):
        return entry["label"]
    if isinstance(entry, list) and entry and all(map(is_scored, entry)):
        return dict(sorted((part["label"], part["score"]) for part in entry))
    return entry
