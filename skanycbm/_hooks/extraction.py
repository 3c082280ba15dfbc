"""Run a torch model over batches and keep chosen layers as a LayerStack."""

import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from tqdm.auto import tqdm

from skanycbm._concepts.tables import as_table, with_fixed_levels
from skanycbm._data.stack import LayerStack, stack_of
from skanycbm._io import folder
from skanycbm._io.contents import Contents
from skanycbm._io.sinks import Sink
from skanycbm._messages import brief, check_flag
from skanycbm._rows import Rows, check_ids

if TYPE_CHECKING:
    import torch


def extract_layers(
    module: "torch.nn.Module",
    batches: Iterable[Any],
    layers: str | Sequence[str],
    *,
    pool: str | Callable[..., Any] = "mean",
    forward: Callable[..., Any] | None = None,
    path: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    concepts: Any = None,
    ids: Any = None,
    dtype: Any = "float32",
    channel_axis: int | None = None,
    verbose: bool | None = None,
    check: bool = True,
) -> LayerStack:
    """Run a model over batches, and keep one vector per sample from each chosen layer.

    The model runs in eval mode without gradients, and its modes and hooks are left as they were.

    Parameters
    ----------
    module : torch.nn.Module
        The black box. Batches are moved to the device of its weights.
    batches : iterable
        Yields tensors, mappings (passed as ``**batch``, as a tokenizer's output is) or
        ``(inputs, labels)`` pairs, whose labels are ignored. Rows are kept in this order. A
        sentence-transformers model also takes lists of texts.
    layers : str or sequence of str
        Names from ``module.named_modules()``, globs in which ``*`` stands for one level
        (``"encoder.layer.*"``), or ``"classifier:input"`` for what a module receives. Of several
        tensors, the first that is not token ids is kept. ``"hidden_states"`` alone takes a Hugging
        Face model's own list.
    pool : {"mean", "first", "last", "flatten"} or callable, default="mean"
        How to reduce the tokens of a 3-D output or the positions of a 4-D one; 2-D outputs are kept
        as they are. Padding is skipped wherever the model is told of it, and ``"flatten"`` puts
        zeros for it after the rest. A callable ``(hidden, mask)`` gets every layer's tensor and a
        mask that is nonzero at real tokens, or None,
        and returns shape (n_samples, n_features).
    forward : callable, default=None
        ``forward(module, batch)`` calls the model, for batches of any other kind. With
        ``layers="hidden_states"`` it must return an output that holds them.
    path : path-like, default=None
        A layer folder to stream to, so that memory holds one batch. It appears only once it is
        complete. By default the layers stay in memory.
    overwrite : bool, default=False
        Replace an existing layer folder at `path`.
    concepts : DataFrame or array of shape (n_samples, n_columns), default=None
        A concept table to keep with the layers.
    ids : sequence of shape (n_samples,), default=None
        A unique id per row, kept as text.
    dtype : {"float16", "float32", "float64"}, default="float32"
        The precision of storage. A value too large for it is an error.
    channel_axis : {1, -1}, default=None
        The axis that pooling keeps. By default that of torch's own linear, convolution and
        normalisation modules, else the last of a 3-D output and the second of a 4-D one.
    verbose : bool, default=None
        Show a progress bar. By default, only in a terminal or a notebook.
    check : bool, default=True
        Run one or two rows again alone, without padding, and warn if their vectors change. That is
        a few more calls of the model, so switch it off if `forward` has side effects.

    Returns
    -------
    LayerStack
        The layers in the order in which they ran; memory-mapped if `path` is given.

    Examples
    --------
    >>> import torch
    >>> from skanycbm import extract_layers
    >>> model = torch.nn.Sequential(torch.nn.Linear(5, 8), torch.nn.ReLU(), torch.nn.Linear(8, 2))
    >>> extract_layers(model, torch.ones(10, 5).split(4), ["2:input", "0"])
    LayerStack(10 rows; layers '0' (8), '2:input' (8))
    """
    # Imported here so that `import skanycbm` does not load torch.
    from skanycbm._hooks.batches import check_batches
    from skanycbm._hooks.outputs import OutputSample
    from skanycbm._hooks.recorder import Recorder
    from skanycbm._hooks.selfcheck import SelfCheck

    recorder = Recorder(module, layers, pool, forward, channel_axis)
    check_batches(batches)
    check_flag("check", check)
    self_check, sample = SelfCheck(recorder, bool(check)), OutputSample(module)
    dtype = _check_dtype(dtype)
    concepts, ids = _check_labels(concepts, ids)
    disable = None if verbose is None else not verbose
    with nullcontext() if path is None else folder.new_folder(Path(path), overwrite) as stage:
        sink = Sink(stage, dtype)
        with recorder.attached(), tqdm(batches, "Extracting", unit="batch", disable=disable) as bar:
            for batch in bar:
                if (found := recorder.run(batch)).layers:
                    first_row = sink.n_samples
                    sink.append(found.layers)
                    sample.add(found.output, first_row, sink.n_samples - first_row)
                    self_check.see(found)
                del found
                _check_count(sink.n_samples, concepts, ids, finished=False)
        _check_count(sink.n_samples, concepts, ids, finished=True)
        contents = Contents(sink.finish(), concepts, ids, outputs=sample.finish())
        if stage is not None:
            folder.write_manifest(stage, contents)
    return stack_of(contents) if path is None else LayerStack.open(path)


def _check_dtype(dtype: Any) -> np.dtype:
    name = str(dtype).removeprefix("torch.")
    for option in map(np.dtype, ("float16", "float32", "float64")):
        if name == option.name or dtype is option.type:
            return option
    raise ValueError(
        f"dtype={brief(dtype)} is not an option. Choose from 'float16', 'float32', 'float64'."
    )


def _check_labels(concepts: Any, ids: Any) -> tuple[pd.DataFrame | None, np.ndarray | None]:
    """Check all that can be checked before the model runs."""
    rows = Rows(None)
    if ids is not None:
        rows.check(ids, "ids")
        ids = rows.ids = check_ids(ids)
    if concepts is None:
        return None, ids
    table, one_d = as_table(concepts, rows=rows)
    if ids is not None and len(ids) != len(table):
        raise ValueError(
            f"concepts has {len(table)} rows, but ids has {len(ids)}. Give one of each per sample; "
            "read_concepts(..., ids=...) aligns a file by id."
        )
    return with_fixed_levels(table, one_d), ids


def _check_count(n_samples: int, concepts: Any, ids: Any, *, finished: bool) -> None:
    if finished and n_samples == 0:
        raise ValueError(
            "batches gave no samples. A generator is empty once it has been used: build it again."
        )
    for argument, rows in (("concepts", concepts), ("ids", ids)):
        if rows is not None and (n_samples != len(rows) if finished else n_samples > len(rows)):
            count = n_samples if finished else f"at least {n_samples}"
            raise ValueError(
                f"{argument} has {len(rows)} rows, but batches gave {count}. Give one row per "
                "sample, in the order of the batches."
            )
