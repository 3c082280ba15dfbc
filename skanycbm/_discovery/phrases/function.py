"""A concept table from phrases, for inputs that nobody has labelled."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from skanycbm._data.containers import by_position
from skanycbm._data.folds import make_rng
from skanycbm._discovery.phrases.memory import open_memory
from skanycbm._discovery.phrases.phrases import check_phrases, concept_groups
from skanycbm._discovery.phrases.presence import RIVALS, presence
from skanycbm._discovery.phrases.running import Run, label_by_function
from skanycbm._messages.arguments import COUNT, JOBS, VERBOSE, check_value
from skanycbm._messages.wording import brief, listing, warn

MAX_CELLS = 100_000_000

ALIKE = 0.1
"""A value this close to its column's median says little that the median does not."""

ALIKE_BY_CHANCE = 20
"""In fewer rows than this, a common concept can be absent by chance."""


def label_concepts(
    inputs: Any,
    concepts: Iterable[str] | Mapping[str, str],
    *,
    model: Any,
    max_rows: int | None = None,
    batch_size: int = 32,
    device: Any = None,
    memory: Any = None,
    memory_key: str | None = None,
    n_jobs: int | None = None,
    random_state: Any = None,
    verbose: bool | None = None,
) -> pd.DataFrame:
    """Let a model judge how well each phrase describes each text or picture.

    A column is that model's opinion, and is not calibrated. Studies take 0.5 and above as present.

    Parameters
    ----------
    inputs : sequence of shape (n_samples,)
        Texts or chats; pictures as paths, PIL images or arrays; or whatever a function takes.
    concepts : sequence of str, or mapping
        Phrases, each its own name, or a mapping from name to phrase. Names may be ``group::value``.
    model : str, path-like, tuple or callable
        An entailment model for texts, or an image-text model for pictures, whose values are
        relative to the other labelled pictures. Give a name on the Hugging Face Hub, a folder, or
        a pair ``(model, tokenizer or processor)``; none of a model's own code is run. Or give a
        function ``(inputs, phrases)`` of two lists, which is called batch by batch and returns
        values in [0, 1] of shape (len(inputs), len(phrases)).
    max_rows : int, default=None
        Label a random sample of this size, and leave the other rows blank. An estimator learns from
        the sample, and reads the rest from the layer.
    batch_size : int, default=32
        How many pictures, pairs of a text and a phrase, or inputs of a function run at once.
    device : str or torch.device, default=None
        Where the model runs. By default a pair's own device, and for a name CUDA if there is one.
    memory : path-like or joblib.Memory, default=None
        A folder that keeps each batch's results. An interrupted run then resumes, and an added
        phrase or input costs only itself. A function is known by its code and by all the data and
        files that the code refers to, so any change to those starts afresh.
    memory_key : str, default=None
        A name by which `memory` knows a function instead. Change it whenever the answers would
        change. Give one if the function depends on a server or the environment, or changes its own
        data as it runs.
    n_jobs : int, default=None
        joblib's workers, each of which gets a copy of the model. One already uses every core.
    random_state : int, RandomState or Generator, default=None
        Seeds the sample, which a larger `max_rows` extends. With `memory`, None means 0, so that a
        run can resume.
    verbose : bool, default=None
        Show a progress bar. By default, only in a terminal or a notebook.

    Returns
    -------
    DataFrame of shape (n_samples, n_concepts)
        Values in [0, 1], and NaN in rows outside the sample. A Series of inputs gives it its index.

    Examples
    --------
    >>> from skanycbm import label_concepts
    >>> def mentions(texts, words):
    ...     return [[word in text for word in words] for text in texts]
    >>> label_concepts(["Cold soup.", "Kind staff."], {"food": "soup"}, model=mentions)
       food
    0   1.0
    1   0.0
    """
    phrases = check_phrases(concepts)
    check_value("max_rows", max_rows, COUNT.or_none())
    check_value("batch_size", batch_size, COUNT)
    check_value("n_jobs", n_jobs, JOBS)
    check_value("verbose", verbose, VERBOSE)
    _check_memory_key(memory_key, memory, model)
    if device is not None and _is_function(model):
        warn("device has no effect, since model is a function. Leave it out.")
    index = inputs.index if isinstance(inputs, pd.Series) else None
    inputs = by_position(inputs, "inputs", "text or picture")
    _check_size(inputs, len(phrases))
    with open_memory(memory) as kept:
        seed = 0 if random_state is None and kept is not None else random_state
        rng, rows = make_rng(seed), np.arange(len(inputs))
        if max_rows is not None:
            rows = np.sort(rng.permutation(rows)[:max_rows])
        run = Run(batch_size, kept, n_jobs, verbose)
        if _is_function(model):
            values = label_by_function(model, memory_key, inputs, rows, [*phrases.values()], run)
        else:
            values = _label_by_pretrained(model, device, inputs, rows, phrases, run)
    _warn_of_alike(values, list(phrases))
    table = np.full((len(inputs), len(phrases)), np.nan)
    table[rows] = values
    return pd.DataFrame(table, index, list(phrases), copy=False)


def _is_function(model: Any) -> bool:
    return callable(model) and not hasattr(model, "config")


def _check_memory_key(memory_key: Any, memory: Any, model: Any) -> None:
    if memory_key is None:
        return
    if not isinstance(memory_key, str):
        raise TypeError(f"memory_key={brief(memory_key)} is not valid. Pass a string, or None.")
    if memory is None or not _is_function(model):
        raise ValueError(
            "memory_key is the name of a function in memory. Pass it only with memory=, and with a "
            "function as model."
        )


def _check_size(inputs: Any, n_phrases: int) -> None:
    if len(inputs) == 0:
        raise ValueError("inputs is empty. A generator is empty once it has been used.")
    if len(inputs) * n_phrases > MAX_CELLS:
        raise ValueError(
            f"{len(inputs):,} inputs and {n_phrases:,} phrases make more than {MAX_CELLS:,} cells, "
            "which is the limit. Pass a sample of the inputs, or fewer phrases."
        )


def _label_by_pretrained(
    model: Any, device: Any, inputs: Any, rows: np.ndarray, concepts: dict[str, str], run: Run
) -> np.ndarray:
    phrases = list(concepts.values())
    # Imported here so that `import skanycbm` does not load torch.
    from skanycbm._discovery.phrases.pretrained import label_texts, picture_cosines, pretrained_for

    first = inputs[int(rows[0])]
    if pd.isna(first) is True:
        raise ValueError(f"inputs has {brief(first)} in row {rows[0]}. Leave out blank rows.")
    pretrained = pretrained_for(first, model, device)
    if not pretrained.for_pictures:
        return label_texts(pretrained, inputs, rows, phrases, run)
    cosines, directions = picture_cosines(pretrained, inputs, rows, [*phrases, *RIVALS], run)
    return presence(cosines, directions, phrases, concept_groups(concepts))


def _warn_of_alike(values: np.ndarray, names: list[str]) -> None:
    """A concept in one row of a hundred, or in ten rows of any number, is rare and not constant."""
    n_others = (np.abs(values - np.median(values, axis=0)) > ALIKE).sum(axis=0)
    is_alike = n_others < min(len(values) / 100, 10)
    if len(values) >= ALIKE_BY_CHANCE and is_alike.any():
        warn(
            f"{listing(np.array(names)[is_alike], 4)} scores nearly every row alike, so little can "
            "be learnt from it. Reword the phrase, or leave it out."
        )
