"""In batches that the user made, a row must give the same vector alone as it did among the rest.

That exposes unseen padding, a sequence-first layout, reordered rows and randomness, whatever the
architecture. The row runs as a batch of two copies, which survives a model's ``squeeze()``.
"""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch

from skanycbm._blackbox.extraction.recorder import Recorder
from skanycbm._blackbox.extraction.views import Pass, RowCountError
from skanycbm._blackbox.network import batches, huggingface
from skanycbm._blackbox.network.batching import rounding_of
from skanycbm._blackbox.network.masks import Mask
from skanycbm._blackbox.network.row_order import selecting
from skanycbm._messages.wording import listing

MAX_FAILURES = 3
"""Batches that could not be sliced, after which no more are tried."""


class Cut(NamedTuple):
    """Which positions of a tensor are real, as ``(n_rows, n_positions)``, and along which axis."""

    real: torch.Tensor
    axis: int = 1


Padding = dict[int, Cut]
"""The padded tensors of a batch, by their `id`."""


class SelfCheck:
    """Looks at each pass, and reruns rows of the first with two rows and the first with padding."""

    def __init__(self, recorder: Recorder, reruns: bool) -> None:
        self.recorder, self.attempts = recorder, MAX_FAILURES if reruns else 0
        self.checked_unpadded = False

    def see(self, passes: list[Pass]) -> None:
        if not self.attempts:
            return
        recorded = _together(passes)
        n_rows = len(next(iter(recorded.layers.values())))
        padding = _padding(recorded, n_rows, bool(self.recorder.masks.decoders))
        lengths = sum(
            (real.sum(1) - real.shape[1] for real, _ in padding.values()), torch.zeros(n_rows)
        )
        if not padding and len(texts := _texts(recorded.batch)) == n_rows:
            lengths = torch.tensor([len(text) for text in texts])
            lengths -= lengths.max()
        is_padded = bool(lengths.any())
        if not is_padded and (n_rows < 2 or self.checked_unpadded):
            return
        rows = [int(lengths.argmin())]
        if is_padded and n_rows // 2 not in rows:
            # A model that sorts by length may leave the shortest row where it was.
            rows.append(n_rows // 2)
        for row in rows:
            faulty = self._faulty_layers(recorded, row, n_rows, padding)
            if faulty is None:
                self.attempts -= 1
                return
            if faulty:
                raise ValueError(_not_its_own(faulty, row, recorded.masks))
        self.checked_unpadded, self.attempts = True, 0 if is_padded else self.attempts

    def _faulty_layers(
        self, recorded: Pass, row: int, n_rows: int, padding: Padding
    ) -> list[str] | None:
        """None if the row cannot be run alone."""
        for cut in [padding, {}] if padding else [padding]:
            try:
                # Later batches get the random numbers that they would have got without this.
                with (
                    torch.random.fork_rng(devices=[]),
                    selecting(np.array([row, row]), n_rows, is_rerun=True),
                ):
                    alone = _together(self.recorder.run(_twice(recorded.batch, row, n_rows, cut)))
            except RowCountError:
                if not cut:
                    return list(recorded.layers)
            # The model may need one length, or the batch may not be sliceable: anything can fail.
            except Exception:
                continue
            else:
                if all(len(rows) == 2 for rows in alone.layers.values()):
                    return list(self._differing(recorded, alone, row))
        return None

    def _differing(self, recorded: Pass, alone: Pass, row: int) -> Iterator[str]:
        """A row may change by a share of its length, or of the spread between rows."""
        module = self.recorder.module
        of_length, of_spread = rounding_of(module, recorded.dtypes.values()), 0.05
        if any(".quantized." in type(part).__module__ for part in module.modules()):
            # Dynamic quantisation rounds to 8 bits, on a scale that it takes from the whole batch.
            of_length, of_spread = 0.15, 0.5
        for name, rows in recorded.layers.items():
            again = alone.layers.get(name)
            if again is None or again.shape[1] != rows.shape[1] or not np.isfinite(rows).all():
                continue
            rows = rows.astype(float)
            rounding = of_length * np.linalg.norm(rows[row])
            between_rows = np.sqrt(rows.var(axis=0).sum())
            if np.linalg.norm(again[0] - rows[row]) > max(rounding, of_spread * between_rows):
                yield name


def vectors_of(passes: list[Pass]) -> dict[str, np.ndarray]:
    """Every layer's rows and, if it gives scores, the network's."""
    vectors = _together(passes).layers
    with suppress(ValueError):
        vectors[""] = huggingface.scores_in(passes[0].output, len(next(iter(vectors.values()))))
    return vectors


def _together(passes: list[Pass]) -> Pass:
    """All views' layers, with a row for each sample: for token rows, their mean."""
    dtypes = {name: dtype for recorded in passes for name, dtype in recorded.dtypes.items()}
    layers = {}
    for recorded in passes:
        for name, rows in recorded.layers.items():
            if (counts := recorded.counts) is not None:
                rows = np.add.reduceat(rows, counts.cumsum() - counts) / counts[:, None]
            layers[name] = rows
    return passes[0]._replace(layers=layers, dtypes=dtypes, counts=None)


def _not_its_own(layers: list[str], row: int, masks: list[Mask]) -> str:
    padding, remedy = "padding that no attention_mask marks", "Pass the mask, batch"
    if any(mask.tensor.ndim == 2 and not mask.tensor[:, 0].all() for mask in masks):
        padding = "padding on the left, which shifts the positions"
        remedy = "Set tokenizer.padding_side = 'right', batch"
    elif any(not mask.tensor.all() for mask in masks):
        padding = "padding that the model lets through or that its mask does not mark in this layer"
        remedy = "Pass texts with tokenizer=, batch"
    return (
        f"Row {row} of a batch gives another vector when it runs alone, in {listing(layers, 4)}, "
        f"so the stack's rows would not be their samples'. The usual causes are {padding}, tokens "
        "on the first axis, a forward that reorders rows, and a model that is random in eval mode. "
        f"{remedy} rows of equal length, or give your own pool; check=False accepts the rows as "
        "they are."
    )


def _texts(batch: Any) -> list[str]:
    """A batch's texts, or those of its first column that has any."""
    if isinstance(batch, Mapping | pd.DataFrame):
        return next(filter(None, (_texts(part) for _, part in batch.items())), [])
    is_column = len(getattr(batch, "shape", ())) == 1 and not torch.is_tensor(batch)
    values = list(batch) if is_column else batch
    return list(values) if batches.is_texts(values) else []


def _entries(value: Any, key: str = "") -> Iterator[tuple[str, torch.Tensor]]:
    if isinstance(value, torch.Tensor):
        if value.layout == torch.strided and not value.is_nested:
            yield key, value
    elif isinstance(value, Mapping):
        for name, part in value.items():
            yield from _entries(part, str(name))
    elif isinstance(value, list | tuple):
        for part in value:
            yield from _entries(part, key)


def _padding(recorded: Pass, n_rows: int, has_decoder: bool) -> Padding:
    """What the masks say of the batch's tensors or, where there is none, what they look like."""
    entries = [(key, t) for key, t in _entries(recorded.batch) if t.ndim > 1 and len(t) == n_rows]
    padding: Padding = {}
    latest: dict[tuple[bool, torch.Size], torch.Tensor | None] = {}
    for key, tensor in entries:
        kind = has_decoder and key.startswith(("decoder", "labels", "tgt")), tensor.shape[:2]
        masks = [m for m in recorded.masks if (m.in_decoder, m.tensor.shape) == kind]
        if masks:
            latest[kind] = _mask_of(tensor, masks, latest.get(kind))
        elif kind not in latest:
            latest[kind] = _apparent_mask(tensor)
        if (real := latest[kind]) is not None and not real.all():
            padding[id(tensor)] = Cut(real)
        elif tensor.ndim == 3 and tensor.is_floating_point() and not recorded.masks:
            # A signal may be (n_samples, channels, time).
            real = _apparent_mask(tensor.transpose(1, 2))
            if real is not None:
                padding[id(tensor)] = Cut(real, 2)
    # A mask alone is not cut, as for audio features whose frames are on another axis.
    return padding if any(id(t) in padding for key, t in entries if "mask" not in key) else {}


def _mask_of(
    tensor: torch.Tensor, masks: list[Mask], previous: torch.Tensor | None
) -> torch.Tensor | None:
    """Of masks that fit a tensor, the one that marks most padding, with one value all over it.

    Token types and positions do not show their padding. They follow the `previous` tensor.
    """
    if (tensor == tensor.flatten()[:1]).all() and previous is not None:
        return previous
    for real in sorted((mask.tensor.cpu() != 0 for mask in masks), key=lambda real: real.sum()):
        filler = tensor[~real].flatten()
        if (filler == filler[:1]).all():
            return real
    users = next((mask.tensor.cpu() != 0 for mask in masks if mask.is_users), None)
    return users if users is None or previous is None else previous


def _apparent_mask(tensor: torch.Tensor) -> torch.Tensor | None:
    """Which positions along the second axis look real, if any look like padding.

    Padding is a zero or a token id that closes at least half of the rows, in runs whose lengths
    differ by two or more, and that occurs nowhere else after the first position.
    """
    if tensor.ndim > 3 or tensor.shape[1] < 2:
        return None
    is_tokens = batches.is_token_ids(tensor) and tensor.ndim == 2
    for filler in tensor[:, -1].unique() if is_tokens else [0]:
        is_filler = (tensor == filler).reshape(*tensor.shape[:2], -1).all(2).cpu()
        is_closing = is_filler.flip(1).cumprod(1).flip(1).bool()
        runs = is_closing.sum(1)
        closes_half = 2 * runs.count_nonzero() >= len(runs)
        occurs_elsewhere = (is_filler & ~is_closing)[:, 1:].any() or is_closing[:, 0].any()
        if closes_half and runs.max() - runs.min() >= 2 and not occurs_elsewhere:
            return ~is_closing
    return None


def _twice(value: Any, row: int, n_rows: int, padding: Padding) -> Any:
    """A batch of two copies of one row, without its `padding`."""
    if hasattr(value, "shape") and not isinstance(value, Mapping):
        if tuple(value.shape[:1]) != (n_rows,):
            return value
        pair = getattr(value, "iloc", value)[[row, row]]
        cut = padding.get(id(value))
        return pair if cut is None else pair[(slice(None),) * cut.axis + (cut.real[row],)]
    if isinstance(value, Mapping):
        parts = {k: _twice(v, row, n_rows, padding) for k, v in value.items()}
        return batches.rebuilt(value, parts)
    if not isinstance(value, list | tuple):
        return value
    # A sequence has one entry per argument, each with every row, or else one entry per row.
    by_argument = all(not isinstance(p, str) and np.iterable(p) for p in value) and all(
        isinstance(part, Mapping) or len(part) == n_rows for part in value
    )
    if len(value) == n_rows and not (by_argument and n_rows <= 3):
        return type(value)([value[row]] * 2)
    parts = {i: _twice(part, row, n_rows, padding) for i, part in enumerate(value)}
    return batches.rebuilt(value, parts)
