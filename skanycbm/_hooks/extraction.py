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
    tokenizer: Any = None,
    batch_size: int = 32,
    max_length: int | None = None,
) -> LayerStack:
    """Run a model over batches or texts, and keep each chosen layer's vector per sample or token.

    The model runs in eval mode without gradients, and its modes and hooks are left as they were.

    Parameters
    ----------
    module : torch.nn.Module
        The black box. Batches are moved to the device of its weights.
    batches : iterable
        Yields tensors, mappings (passed as ``**batch``, as a tokenizer's output is) or
        ``(inputs, labels)`` pairs, whose labels are ignored. Rows are kept in this order. A
        sentence-transformers model also takes lists of texts. With `tokenizer`, it is the texts
        themselves: strings, or lists of words for ``pool="words"``.
    layers : str or sequence of str
        Names from ``module.named_modules()``, globs in which ``*`` stands for one level
        (``"encoder.layer.*"``), or ``"classifier:input"`` for what a module receives. Of several
        tensors, the first that is not token ids is kept. ``"hidden_states"`` alone takes a Hugging
        Face model's own list, and ``"hidden_states.3"`` one of it.
    pool : {"mean", "first", "last", "flatten", "tokens", "words"} or callable, default="mean"
        How to reduce the tokens of a 3-D output or the positions of a 4-D one; 2-D outputs are kept
        as they are. Padding is skipped wherever the model is told of it, and ``"flatten"`` puts
        zeros for it after the rest. ``"tokens"`` keeps a row for each real token, and ``"words"``
        the mean of each word's pieces. A callable ``(hidden, mask)`` gets every layer's tensor and
        a mask that is nonzero at real tokens, or None, and returns shape (n_samples, n_features).
    forward : callable, default=None
        ``forward(module, batch)`` calls the model, for batches of any other kind. With
        ``layers="hidden_states"`` it must return an output that holds them.
    path : path-like, default=None
        A layer folder to stream to, so that memory holds one batch. It appears only once it is
        complete. By default the layers stay in memory.
    overwrite : bool, default=False
        Replace an existing layer folder at `path`.
    concepts : DataFrame or array of shape (n_samples, n_columns), default=None
        A concept table to keep with the layers. For token rows, it has a line per row, or one per
        sample that is repeated over the sample's rows.
    ids : sequence of shape (n_samples,), default=None
        A unique id per sample or row, kept as text.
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
    tokenizer : Hugging Face tokenizer, default=None
        Turns texts into batches. Those of similar length run together, and the rows come back in
        the texts' own order.
    batch_size : int, default=32
        Texts in a batch, with `tokenizer`.
    max_length : int, default=None
        The most tokens in a text, by default as many as the tokenizer and the model allow. A
        warning says how many texts were truncated.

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
    from skanycbm._hooks.collector import Collector
    from skanycbm._hooks.recorder import Recorder
    from skanycbm._hooks.selection import selecting
    from skanycbm._hooks.selfcheck import SelfCheck
    from skanycbm._hooks.texts import Texts

    recorder = Recorder(module, layers, pool, forward, channel_axis)
    check_flag("check", check)
    self_check, dtype, texts = SelfCheck(recorder, bool(check)), _check_dtype(dtype), None
    concepts, ids = _check_labels(concepts, ids, batches, pool in ("tokens", "words"))
    if tokenizer is None:
        _check_needs_no_tokenizer(pool, max_length)
        check_batches(batches)
    else:
        batches = texts = Texts(batches, tokenizer, module, pool, batch_size, max_length)
        concepts, ids = texts.without_truncated(concepts), texts.without_truncated(ids)
        _check_count(len(texts.counts), texts.counts.sum(), concepts, ids, finished=True)
    disable = None if verbose is None else not verbose
    with nullcontext() if path is None else folder.new_folder(Path(path), overwrite) as stage:
        kept = Collector(module, stage, dtype)
        with recorder.attached(), tqdm(batches, "Extracting", unit="batch", disable=disable) as bar:
            for batch in bar:
                with selecting(batch.samples, len(texts.counts)) if texts else nullcontext():
                    if (found := recorder.run(batch.inputs if texts else batch)).layers:
                        kept.add(found, batch if texts else None)
                        self_check.see(found)
                del found
                _check_count(kept.n_samples, kept.sink.n_rows, concepts, ids, finished=False)
        _check_count(kept.n_samples, kept.sink.n_rows, concepts, ids, finished=True)
        contents = kept.finish()
        origins = {name: recorder.origin(name) for name in contents.layers}
        contents = contents._replace(concepts=concepts, ids=ids, origins=origins)
        if stage is not None:
            folder.write_manifest(stage, contents)
    return stack_of(contents) if path is None else LayerStack.open(path)


def _check_needs_no_tokenizer(pool: Any, max_length: int | None) -> None:
    if pool == "words" or max_length is not None:
        argument = "pool='words'" if pool == "words" else "max_length"
        raise ValueError(f"{argument} needs tokenizer=, with the texts in place of batches.")


def _check_dtype(dtype: Any) -> np.dtype:
    name = str(dtype).removeprefix("torch.")
    for option in map(np.dtype, ("float16", "float32", "float64")):
        if name == option.name or dtype is option.type:
            return option
    raise ValueError(
        f"dtype={brief(dtype)} is not an option. Choose from 'float16', 'float32', 'float64'."
    )


def _check_labels(
    concepts: Any, ids: Any, batches: Any, has_token_rows: bool
) -> tuple[pd.DataFrame | None, np.ndarray | None]:
    """Check all that can be checked before the model runs."""
    rows = Rows(None)
    rows.check(batches, "batches", is_layer=True)
    if ids is not None:
        rows.check(ids, "ids")
        ids = rows.ids = check_ids(ids)
    if concepts is None:
        return None, ids
    table, one_d = as_table(concepts, rows=rows)
    if ids is not None and len(ids) != len(table) and not has_token_rows:
        raise ValueError(
            f"concepts has {len(table)} rows, but ids has {len(ids)}. Give one of each per sample; "
            "read_concepts(..., ids=...) aligns a file by id."
        )
    return with_fixed_levels(table, one_d), ids


def _check_count(n_samples: int, n_rows: int, concepts: Any, ids: Any, *, finished: bool) -> None:
    if finished and n_samples == 0:
        raise ValueError(
            "batches gave no samples. A generator is empty once it has been used: build it again."
        )
    for argument, rows in (("concepts", concepts), ("ids", ids)):
        if rows is None:
            continue
        if len(rows) not in (n_samples, n_rows) if finished else n_samples > len(rows):
            tokens = f" samples with {n_rows} rows" if n_rows != n_samples else ""
            raise ValueError(
                f"{argument} has {len(rows)} rows, but batches gave "
                f"{'' if finished else 'at least '}{n_samples}{tokens}. Give one row per sample, "
                "in the order of the batches."
            )
