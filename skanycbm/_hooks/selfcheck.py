"""Extraction checks itself: a row must give the same vector alone as it did in its batch.

That exposes unseen padding, a sequence-first layout, reordered rows and randomness, whatever the
architecture. The row runs as a batch of two copies, which survives a model's ``squeeze()``.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch

from skanycbm._hooks import batches
from skanycbm._hooks.recorder import Pass, Recorder, RowCountError
from skanycbm._messages import listing, warn

MAX_FAILURES = 3
"""Batches that could not be sliced, after which no more are tried."""

LONG_SILENCE = 16
"""So many zeros at the end of a signal are padding, even if it has zeros elsewhere."""

Padding = dict[tuple[bool, tuple[int, ...]], torch.Tensor]
"""Which positions are real, by whether they are a decoder's and by ``(n_rows, n_positions)``."""


class SelfCheck:
    """Looks at each pass, and reruns rows of the first with two rows and the first with padding."""

    def __init__(self, recorder: Recorder, reruns: bool) -> None:
        self.recorder, self.attempts = recorder, MAX_FAILURES * reruns
        self.checked_unpadded = self.began = self.warned_of_left_padding = False

    def see(self, found: Pass) -> None:
        if not self.began:
            self.began = True
            self._warn_of_token_ids(found)
        users = [mask.tensor for mask in found.masks if mask.is_users and mask.tensor.ndim == 2]
        if not self.warned_of_left_padding and any((mask[:, 0] == 0).any() for mask in users):
            self.warned_of_left_padding, self.attempts = True, 0
            warn(
                "batches are padded on the left. Pooling skips the padding, but in models such as "
                "GPT-2 it shifts the positions, so a row's vector depends on its batch. Set "
                "tokenizer.padding_side = 'right'."
            )
        if self.attempts:
            self._check(found, len(next(iter(found.layers.values()))))

    def _warn_of_token_ids(self, found: Pass) -> None:
        names = [name for name, dtype in found.dtypes.items() if dtype in batches.TOKEN_DTYPES]
        parts = self.recorder.module.modules()
        if names and any(isinstance(p, torch.nn.Embedding | torch.nn.EmbeddingBag) for p in parts):
            warn(
                f"Layer {listing(names)} holds whole numbers that look like token ids, and not "
                "embeddings. Name the output of the embedding module, or a later one."
            )

    def _check(self, found: Pass, n_rows: int) -> None:
        padding = _padding(found, n_rows, bool(self.recorder.masks.decoders))
        lengths = sum(
            (real.sum(1) - real.shape[1] for real in padding.values()), torch.zeros(n_rows)
        )
        if batches.is_texts(found.batch):
            lengths = torch.tensor([len(text) for text in found.batch])
            lengths -= lengths.max()
        is_padded = bool(lengths.any())
        if not is_padded and (n_rows < 2 or self.checked_unpadded):
            return
        # A model that sorts by length may leave the shortest row where it was.
        rows = dict.fromkeys([int(lengths.argmin()), *[n_rows // 2] * is_padded])
        for row in rows:
            faulty = self._faulty_layers(found, row, n_rows, padding)
            if faulty is None:
                self.attempts -= 1
                return
            if faulty:
                self.attempts = 0
                _warn_of(faulty, row)
                return
        self.checked_unpadded, self.attempts = True, 0 if is_padded else self.attempts

    def _faulty_layers(
        self, found: Pass, row: int, n_rows: int, padding: Padding
    ) -> list[str] | None:
        """None if the row cannot be run alone."""
        has_decoder = bool(self.recorder.masks.decoders)
        for cut in [padding, {}] if padding else [padding]:
            try:
                # Later batches get the random numbers that they would have got without this.
                with torch.random.fork_rng(devices=[]):
                    alone = self.recorder.run(_twice(found.batch, row, n_rows, cut, has_decoder))
            except RowCountError:
                if not cut:
                    return list(found.layers)
            # The model may need one length, or the batch may not be sliceable: anything can fail.
            except Exception:
                continue
            else:
                if all(len(rows) == 2 for rows in alone.layers.values()):
                    return list(_differing(found, alone, row, self._is_rough(found)))
        return None

    def _is_rough(self, found: Pass) -> bool:
        """Whether the model may compute in less than single precision."""
        device, weights = self.recorder.device, self.recorder.module.parameters()
        dtypes = {*found.dtypes.values(), *(weight.dtype for weight in weights)}
        narrow = any(dtype.itemsize < 4 for dtype in dtypes) or torch.is_autocast_enabled("cpu")
        return narrow or (device is not None and device.type != "cpu")


def _differing(found: Pass, alone: Pass, row: int, is_rough: bool) -> Iterator[str]:
    for name, rows in found.layers.items():
        again = alone.layers.get(name)
        if again is None or again.shape[1] != rows.shape[1] or not np.isfinite(rows).all():
            continue
        rows = rows.astype(float)
        rounding = (3e-2 if is_rough else 1e-4) * np.linalg.norm(rows[row])
        between_rows = np.sqrt(rows.var(axis=0).sum())
        if np.linalg.norm(again[0] - rows[row]) > max(rounding, 0.05 * between_rows):
            yield name


def _warn_of(layers: list[str], row: int) -> None:
    warn(
        f"Row {row} of a batch gives another vector when it runs alone, in {listing(layers, 4)}, "
        "so the stack's rows may not be their samples'. The usual causes are padding that no "
        "attention_mask marks, tokens on the first axis, a forward that reorders rows, and a model "
        "that is random in eval mode. Pass the mask, batch rows of equal length, or give your own "
        "pool; check=False accepts the rows as they are."
    )


def _entries(value: Any, key: str = "") -> Iterator[tuple[str, torch.Tensor]]:
    if isinstance(value, torch.Tensor):
        yield key, value
    elif isinstance(value, Mapping):
        for name, part in value.items():
            yield from _entries(part, str(name))
    elif isinstance(value, list | tuple):
        for part in value:
            yield from _entries(part, key)


def _kind(key: str, tensor: torch.Tensor, has_decoder: bool) -> tuple[bool, tuple[int, ...]]:
    return has_decoder and key.startswith(("decoder", "labels", "tgt")), tuple(tensor.shape[:2])


def _padding(found: Pass, n_rows: int, has_decoder: bool) -> Padding:
    """What the masks say of the batch's tensors or, where there is none, what they look like."""
    entries = [(key, t) for key, t in _entries(found.batch) if t.ndim > 1 and len(t) == n_rows]
    known = {(m.in_decoder, tuple(m.tensor.shape)): m.tensor.cpu() != 0 for m in found.masks[::-1]}
    padding: Padding = {}
    for key, tensor in entries:
        kind = _kind(key, tensor, has_decoder)
        if kind not in padding:
            padding[kind] = known[kind] if kind in known else _apparent_mask(tensor)
    padding = {kind: real for kind, real in padding.items() if not real.all()}
    # A mask alone is not cut, as for audio features whose frames are on another axis.
    main = [entry for entry in entries if "mask" not in entry[0]]
    return padding if any(_kind(*entry, has_decoder) in padding for entry in main) else {}


def _apparent_mask(tensor: torch.Tensor) -> torch.Tensor:
    """Rows look padded if they end in runs of a token, or of zeros, found nowhere else."""
    everything = torch.ones(tensor.shape[:2], dtype=torch.bool)
    if tensor.ndim > 3 or tensor.shape[1] < 2 or tensor.is_nested or tensor.is_sparse:
        return everything
    is_tokens = batches.is_token_ids(tensor) and tensor.ndim == 2
    fillers = tensor[:, -1].unique() if is_tokens else [0]
    for filler in fillers:
        blank = (tensor == filler).reshape(*tensor.shape[:2], -1).all(2).cpu()
        trailing = blank.flip(1).cumprod(1).flip(1).bool()
        runs = trailing.sum(1)
        only_at_the_end = trailing.equal(blank) or (not is_tokens and runs.max() >= LONG_SILENCE)
        # One token that closes a row is no padding.
        if only_at_the_end and runs.max() > is_tokens and not trailing.all(1).any():
            return ~trailing
    return everything


def _twice(
    value: Any, row: int, n_rows: int, padding: Padding, has_decoder: bool, key: str = ""
) -> Any:
    """A batch of two copies of one row, without its `padding`."""
    if isinstance(value, torch.Tensor | np.ndarray):
        if value.ndim == 0 or len(value) != n_rows:
            return value
        real = padding.get(_kind(key, value, has_decoder)) if torch.is_tensor(value) else None
        return value[[row, row]] if real is None else value[[row, row]][:, real[row]]
    if isinstance(value, Mapping):
        parts = {k: _twice(v, row, n_rows, padding, has_decoder, str(k)) for k, v in value.items()}
        return batches.rebuilt(value, parts)
    if not isinstance(value, list | tuple):
        return value
    # A sequence has one entry per argument, each with every row, or else one entry per row.
    by_argument = all(not isinstance(p, str) and np.iterable(p) for p in value) and all(
        isinstance(part, Mapping) or len(part) == n_rows for part in value
    )
    if len(value) == n_rows and not (by_argument and n_rows <= 3):
        return type(value)([value[row]] * 2)
    parts = {
        i: _twice(part, row, n_rows, padding, has_decoder, key) for i, part in enumerate(value)
    }
    return batches.rebuilt(value, parts)
