"""Recording chosen layers of a torch module while it runs."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from threading import get_ident
from typing import Any, NamedTuple

import numpy as np
import torch

from skanycbm._hooks import batches, huggingface, layout, modes, pooling
from skanycbm._hooks.finder import LayoutFinder
from skanycbm._hooks.hook import Hidden, hook, unwrap
from skanycbm._hooks.huggingface import HIDDEN_STATES, NUMBERED, SENTENCE
from skanycbm._hooks.masks import Mask, Masks
from skanycbm._hooks.sites import INPUT, Site, check_network, find_sites, first_weights
from skanycbm._io.contents import Origin
from skanycbm._messages import brief, check_option, listing
from skanycbm._tensors import from_tensor


class Pass(NamedTuple):
    """What one batch gave. `layers` has each one's pooled rows, in the order in which they ran."""

    batch: Any
    layers: dict[str, np.ndarray]
    output: Any
    masks: list[Mask]
    dtypes: dict[str, torch.dtype]
    """Those of the layers before pooling."""
    counts: np.ndarray | None = None
    """For token rows, how many each sample has."""

    def per_sample(self) -> "Pass":
        """With the mean of each sample's token rows."""
        if (counts := self.counts) is None:
            return self
        starts = counts.cumsum() - counts
        sums = {name: np.add.reduceat(rows, starts) for name, rows in self.layers.items()}
        return self._replace(layers={k: v / counts[:, None] for k, v in sums.items()}, counts=None)


class RowCountError(ValueError):
    """A layer's first axis does not count the samples."""


class Recorder:
    def __init__(
        self,
        module: Any,
        layers: Any,
        pool: str | Callable[..., Any],
        forward: Callable[..., Any] | None,
        channel_axis: int | None,
    ) -> None:
        patterns = _check_arguments(module, layers, pool, forward, channel_axis)
        self.module, self.pool, self.forward = module, pool, forward
        self.device = modes.device_of(module)
        is_numbered = all(map(NUMBERED.fullmatch, patterns)) and not hasattr(module, HIDDEN_STATES)
        self.own_list = patterns == [HIDDEN_STATES] or is_numbered
        self.wanted = patterns if is_numbered else None
        self.sites = [] if self.own_list else find_sites(module, patterns)
        if self.own_list and forward is None:
            huggingface.check_has_hidden_states(module)
        self.is_sentence_model = huggingface.is_sentence_model(module)
        self.masks = Masks(module, self.sites, forward is not None or self.is_sentence_model)
        self.finder = LayoutFinder(self.masks, channel_axis, pool == "flatten")
        self._thread: int | None = None
        self._callers: set[int] = set()
        """The threads that reached a hook during this pass."""
        self._hands_over = False
        """Whether `forward` was found to run the module on another thread."""
        self._pooled: dict[str, np.ndarray] = {}
        self._real: dict[str, np.ndarray] = {}
        """For token rows, which of each layer's positions are not padding."""
        self._dtypes: dict[str, torch.dtype] = {}
        self._waiting: list[tuple[Site, Hidden, bool]] = []
        self._sentences: torch.Tensor | None = None

    @contextmanager
    def attached(self) -> Iterator[None]:
        """Hook the module and put it in eval mode; afterwards it is as it was found."""
        with ExitStack() as undo:
            undo.enter_context(modes.without_capture_hooks(self.module))
            undo.enter_context(modes.evaluating(self.module))
            undo.enter_context(modes.uncompiled())
            undo.enter_context(self.masks.attached(self._is_ours, self._pool_waiting))
            for site in self.sites:
                undo.enter_context(hook(site, partial(self._record, site), self._is_ours))
            if self.is_sentence_model:
                last = Site(SENTENCE, self.module[-1])
                undo.enter_context(hook(last, self._see_sentences, self._is_ours))
            yield

    def run(self, batch: Any) -> Pass:
        is_texts = self.is_sentence_model and batches.is_texts(batch)
        if self.forward is None and not is_texts:
            batch = batches.inputs_of(batch)
        if self.device is not None:
            batch = batches.to_device(batch, self.device)
        self.masks.begin(batch)
        self._pooled, self._real, self._dtypes = {}, {}, {}
        self._waiting, self._sentences = [], None
        if self.masks.n_rows == 0:
            return Pass(batch, {}, None, [], {})
        self._thread, self._callers = get_ident(), set()
        try:
            output = self._call(batch)
            elsewhere = self._callers and self._thread not in self._callers
            if elsewhere and self.forward is not None and not self._hands_over:
                # Only now is that thread known to work for us, and not to serve someone else.
                self._hands_over = True
                output = self._call(batch)
        finally:
            self._thread = None
        if self.own_list:
            for name, hidden in huggingface.hidden_states_in(output, self.wanted).items():
                self._record(Site(name, self.module), unwrap(name, hidden)[0])
        self._pool_waiting(finished=True)
        if idle := [site.name for site in self.sites if site.name not in self._pooled]:
            raise ValueError(
                f"layers has {listing(idle)}, which the forward pass never called. Leave it out "
                "or, for a container such as a ModuleList, name its members: "
                f"'{idle[0].removesuffix(INPUT)}.*'."
            )
        order = huggingface.sentence_order(self._sentences, output)
        pooled = {name: self._pooled[name][order] for name in self._dtypes}
        self._pooled, counts = {}, None
        if self._real:
            pooled = {name: rows[self._real[name][order]] for name, rows in pooled.items()}
            counts = _token_counts(self._real)[order]
        return Pass(batch, pooled, output, self.masks.seen, self._dtypes, counts)

    def origin(self, name: str) -> Origin:
        return Origin(
            module=name,
            pool=pooling.FUNCTION if callable(self.pool) else str(self.pool),
            channel_axis=self.finder.channel_axis and int(self.finder.channel_axis),
            network=first_weights(self.module),
        )

    def _call(self, batch: Any) -> Any:
        options = huggingface.ASK_FOR_HIDDEN_STATES if self.own_list else {}
        if self.forward is not None:
            return self.forward(self.module, batch)
        if self.is_sentence_model:
            return huggingface.call_sentence_model(self.module, batch)
        if isinstance(batch, Mapping):
            return self.module(**{**batch, **options})
        return self.module(batch, **options)

    def _is_ours(self) -> bool:
        """Other threads' passes are ignored, unless `forward` hands ours to one."""
        self._callers.add(get_ident())
        if self._thread is None or self._thread == get_ident():
            return self._thread is not None
        return self._hands_over and not modes.is_evaluating()

    def _see_sentences(self, hidden: Hidden) -> None:
        self._sentences = hidden.tensor

    def _record(self, site: Site, hidden: Hidden) -> None:
        if site.name in self._dtypes:
            raise ValueError(
                f"Layer {site.name!r} ran twice for one batch, so it has no single value. Name the "
                f"block that holds it, or the next module as 'name{INPUT}'. If forward cuts the "
                "batch up, pass smaller ones."
            )
        self._dtypes[site.name] = hidden.tensor.dtype
        in_decoder = self.masks.in_decoder
        if self._thread and self.finder.may_change(site, hidden, in_decoder):
            self._waiting.append((site, Hidden(hidden.tensor.clone()), in_decoder))
        else:
            self._pool(site, hidden, in_decoder)

    def _pool_waiting(self, finished: bool = False) -> None:
        """Pool what waited, unless a nearer mask may come or none explains the padding yet."""
        waiting, self._waiting = self._waiting, []
        for site, hidden, in_decoder in waiting:
            users = self.masks.users(in_decoder, site)
            ready = not self.masks.awaits(site) and (
                users is None
                or users.all()
                or self.finder.fitting_mask(site, hidden, in_decoder) is not None
            )
            if finished or ready:
                self._pool(site, hidden, in_decoder)
            else:
                self._waiting.append((site, hidden, in_decoder))

    def _pool(self, site: Site, hidden: Hidden, in_decoder: bool) -> None:
        name, tensor, mask = site.name, hidden.tensor, self.finder.mask(site, hidden, in_decoder)
        if callable(self.pool):
            rows = torch.as_tensor(self.pool(tensor, mask))
            if rows.ndim != 2:
                raise ValueError(
                    f"pool gave shape {tuple(rows.shape)} for layer {name!r} of shape "
                    f"{tuple(tensor.shape)}. Return (n_samples, n_features)."
                )
            self._check_rows(name, rows, 0)
        elif tensor.ndim <= 2:
            if self.pool in pooling.TOKEN_POOLS:
                raise ValueError(
                    f"pool={self.pool!r}, but layer {name!r} has shape {tuple(tensor.shape)}, with "
                    "no axis of tokens. Extract it in a call of its own, with another pool."
                )
            self._check_rows(name, tensor, 0)
            rows = tensor.reshape(len(tensor), -1)
        else:
            axes = self.finder.axes(site, hidden)
            self._check_rows(name, tensor, axes.sample_axis)
            if tensor.ndim == 3:
                axes = axes.with_mask(name, tensor, mask)
            if self.pool in pooling.TOKEN_POOLS:
                rows = axes.positions(tensor)
                real = np.ones(rows.shape[:2], bool) if axes.real is None else axes.real
                self._real[name] = from_tensor(real)
            else:
                rows = pooling.pool_rows(tensor, axes, self.pool)
        if rows.is_complex() or rows.shape[-1] == 0:
            raise ValueError(f"Layer {name!r} gave no real numbers; {layout.OWN_POOL}.")
        # Copied now, since the next module may overwrite its input in place.
        precision = torch.promote_types(rows.dtype, torch.float32)
        self._pooled[name] = from_tensor(rows.to("cpu", precision, copy=True))

    def _check_rows(self, name: str, values: torch.Tensor, axis: int) -> None:
        if self.masks.n_rows is None:
            self.masks.n_rows = values.shape[axis]
        if values.shape[axis] != self.masks.n_rows:
            raise RowCountError(
                f"Layer {name!r} gave shape {tuple(values.shape)}: {values.shape[axis]} rows for a "
                f"batch of {self.masks.n_rows} samples. Choose a layer with samples on its first "
                f"axis, or {layout.OWN_POOL} to (n_samples, n_features)."
            )


def _token_counts(real: dict[str, np.ndarray]) -> np.ndarray:
    (first, counts), *others = ((name, mask.sum(axis=1)) for name, mask in real.items())
    for name, own in others:
        if (own != counts).any():
            raise ValueError(
                f"Layer {first!r} has {counts.sum()} tokens in a batch and {name!r} has "
                f"{own.sum()}, but a stack's layers share their rows. Extract them in two calls."
            )
    return counts


def _check_arguments(module: Any, layers: Any, pool: Any, forward: Any, axis: Any) -> list[str]:
    check_network(module, axis)
    if not callable(pool):
        check_option("pool", pool, pooling.POOLS + pooling.TOKEN_POOLS)
    if forward is not None and not callable(forward):
        raise TypeError(
            f"forward={brief(forward)} is not callable. Pass a function (module, batch)."
        )
    patterns = [layers] if isinstance(layers, str) or not np.iterable(layers) else list(layers)
    if not patterns or not all(isinstance(pattern, str) and pattern for pattern in patterns):
        raise ValueError(
            f"layers={brief(layers)} must hold names from module.named_modules(), such as "
            f"['encoder.layer.*', 'classifier{INPUT}'], or be {HIDDEN_STATES!r}."
        )
    return patterns
