"""Finding a layer's padding and its axes, in the same way for recording and for editing."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import nn

from skanycbm._blackbox.network import huggingface, layout
from skanycbm._blackbox.network.batches import count_rows
from skanycbm._blackbox.network.hooks import Hidden, on_call, parameter_names
from skanycbm._blackbox.network.huggingface import is_model
from skanycbm._blackbox.network.layout import RowLayout
from skanycbm._blackbox.network.sites import Site

KEEP_MASKS = ("attention_mask", "decoder_attention_mask")
"""transformers' masks, which are 0 at padding."""

IGNORED_LABEL = -100

PAD_MASKS = ("src_key_padding_mask", "tgt_key_padding_mask", "key_padding_mask")
"""torch's masks, which are 0 at real tokens."""

TORCH_STACKS = (
    nn.TransformerEncoder,
    nn.TransformerEncoderLayer,
    nn.TransformerDecoder,
    nn.TransformerDecoderLayer,
)

TORCH_TAKERS = (*TORCH_STACKS, nn.Transformer, nn.MultiheadAttention)
"""Where `PAD_MASKS` are sure to mean that."""


class Mask(NamedTuple):
    owner: str
    """The module that received it; "" for the network or the batch."""
    in_decoder: bool
    tensor: torch.Tensor
    """Nonzero at real tokens."""
    is_users: bool
    """The user's own mask must fit every layer of tokens. An inner one applies if it fits."""
    keys: torch.Tensor | None = None
    """The keys that it marks, in a cross-attention whose queries have the same length."""


class Masks:
    """The masks and the number of rows of one forward pass at a time.

    With `user_builds`, the batch is made by a function, so the first call shows the user's masks.
    """

    def __init__(self, network: nn.Module, sites: list[Site], user_builds: bool) -> None:
        self.network, self.user_builds, self.decoders = network, user_builds, _decoders(network)
        self.takers = dict(_mask_takers(network, ""))
        paths = {"", *self.decoders, *(path for site in sites for path in site.lineage)}
        self.watched = {path: network.get_submodule(path) for path in paths} | self.takers
        self.nearest_takers = {site.name: _nearest(site, list(self.takers)) for site in sites}
        self.padding_takers = {path for path, part in self.watched.items() if is_model(part)}
        """Modules whose 2-D `attention_mask` is known to mark padding, whatever its values."""
        self.fitted: set[tuple[str, str]] = set()
        """Each site with the owners of the masks that it took, in any pass."""
        self.begin(None)

    def begin(self, batch: Any) -> None:
        self.seen: list[Mask] = []
        self.called: set[str] = set()
        self.source: tuple[torch.Tensor, torch.Tensor] | None = None
        """An encoder's token ids and their mask."""
        self.n_rows, self.in_decoder = count_rows(batch), False
        inputs = batch[0] if isinstance(batch, list | tuple) and batch else batch
        if isinstance(inputs, Mapping):
            self._note("", inputs, KEEP_MASKS)

    @contextmanager
    def attached(self, is_ours: Callable[[], bool], on_mask: Callable[[], None]) -> Iterator[None]:
        """`on_mask` is called whenever a module that takes masks has been seen."""

        def see(path: str, arguments: dict[str, Any]) -> None:
            if is_ours():
                self.see_call(path, arguments)
                if path in self.takers:
                    on_mask()

        with ExitStack() as undo:
            for path, module in self.watched.items():
                undo.enter_context(on_call(module, partial(see, path)))
            yield

    def awaits(self, site: Site) -> bool:
        """Whether the modules nearest to a site that take masks have yet to run."""
        nearest = self.nearest_takers.get(site.name, set())
        return bool(nearest) and self.called.isdisjoint(nearest)

    def fitting(
        self, site: Site, in_decoder: bool, hidden: torch.Tensor, shape: torch.Size
    ) -> torch.Tensor | None:
        """The mask of this ``(n_samples, n_positions)`` that was received nearest to the site."""
        lineage = site.lineage
        candidates = [mask for mask in reversed(self.seen) if mask.in_decoder == in_decoder]
        candidates.sort(key=lambda mask: (-_closeness(site, mask.owner), mask.owner not in lineage))
        for mask in candidates:
            tensor = huggingface.mask_for_positions(self.network, mask.tensor, shape[1])
            pair = site.name, mask.owner
            if tensor.shape != shape or not _reaches(mask.owner, site):
                continue
            if mask.keys is None or pair in self.fitted or _same(mask.keys, hidden):
                self.fitted.add(pair)
                return tensor
        return None

    def users(self, in_decoder: bool, site: Site | None = None) -> torch.Tensor | None:
        """The user's own mask, unless it is not meant for the `site`."""
        masks = (m for m in self.seen if m.is_users and m.in_decoder == in_decoder)
        return next((m.tensor for m in masks if site is None or _reaches(m.owner, site)), None)

    def see_call(self, path: str, arguments: dict[str, Any]) -> None:
        self.called.add(path)
        self.in_decoder |= path in self.decoders
        if self.n_rows is None:
            self.n_rows = count_rows(arguments)
        is_torchs = isinstance(self.watched[path], TORCH_TAKERS)
        nested = [v for v in arguments.values() if isinstance(v, Mapping) and count_rows(v)]
        # Several mappings are for several towers, each of which is seen to get its own.
        for part in arguments, *(nested if len(nested) == 1 else ()):
            self._note(path, part, PAD_MASKS if is_torchs else KEEP_MASKS)
        if self.decoders:
            self._note_shifted(path, arguments)

    def _note(self, owner: str, arguments: Mapping[str, Any], names: tuple[str, ...]) -> None:
        for name in names:
            if isinstance(tensor := arguments.get(name), torch.Tensor):
                in_decoder = bool(self.decoders) and (
                    self.in_decoder or name.startswith(("decoder", "tgt"))
                )
                if name in PAD_MASKS:
                    if tensor.ndim == 2:
                        keys = _other_keys(arguments)
                        self.seen.append(Mask(owner, in_decoder, tensor == 0, False, keys))
                elif in_decoder or name == "attention_mask":
                    outermost = owner == "" or (self.user_builds and tensor.ndim == 2)
                    is_users = outermost and self.users(in_decoder) is None
                    mask = Mask(owner, in_decoder, _not_additive(tensor), is_users)
                    if is_users or self._is_padding(mask):
                        self.seen.append(mask)
        labels = arguments.get("labels")
        if self.decoders and isinstance(labels, torch.Tensor) and IGNORED_LABEL in labels:
            self._imply(owner, labels != IGNORED_LABEL)

    def _note_shifted(self, path: str, arguments: Mapping[str, Any]) -> None:
        """Given no target, BART and T5 decode the source moved one place on, padding and all."""
        ids, mask = huggingface.token_ids_in(arguments), arguments.get("attention_mask")
        if ids is None:
            return
        if not self.in_decoder and isinstance(mask, torch.Tensor) and mask.shape == ids.shape:
            self.source = ids, _not_additive(mask)
        elif path in self.decoders and self.source and _same(ids[:, 1:], self.source[0][:, :-1]):
            self._imply(path, self.source[1])

    def _imply(self, owner: str, real: torch.Tensor) -> None:
        """Take a decoder's padding from its inputs, unless a mask has told it."""
        told = any(mask.in_decoder and mask.tensor.shape == real.shape for mask in self.seen)
        if real.ndim == 2 and not told:
            self.seen.append(Mask(owner, True, real, False))

    def _is_padding(self, new: Mask) -> bool:
        """False for an inner `attention_mask` that is causal, inverted or rewritten as scores."""
        tensor, real = new.tensor, new.tensor != 0
        # Inverted, a mask is 0 at every first token, and all along the longest row.
        if tensor.ndim != 2 or not (real[:, :1].any() or real.any(1).all()):
            return False
        same = [m.tensor for m in self.seen if m.in_decoder == new.in_decoder]
        same = [old for old in same if old.shape == tensor.shape]
        is_scores = tensor.is_floating_point() and (tensor != real).any()
        if any(is_scores or _same(old == 0, real) for old in same):
            return False
        if real.shape[0] != real.shape[1]:
            self.padding_takers.add(new.owner)
        if new.owner in self.padding_takers or not real.equal(torch.ones_like(real).tril()):
            return True
        # So few rows often have the lengths 1, 2 and 3.
        return len(real) <= 3 and not same


def _not_additive(mask: torch.Tensor) -> torch.Tensor:
    """A mask that is added to attention scores is 0 at real tokens, and very negative elsewhere."""
    additive = mask.ndim == 2 and mask.is_floating_point() and (mask.min() < -1 or not mask.any())
    return mask > -1 if additive else mask


def _same(first: torch.Tensor, second: torch.Tensor) -> bool:
    return first is second or (first.shape == second.shape and first.equal(second.to(first.device)))


def _other_keys(arguments: Mapping[str, Any]) -> torch.Tensor | None:
    """An attention's keys, if they have the length of its queries but are another sequence."""
    query, key, value = (arguments.get(name) for name in ("query", "key", "value"))
    if query is None or key is None or value is None or query.shape[:2] != key.shape[:2]:
        return None
    return None if _same(query, key) or _same(query, value) else key


def _closeness(site: Site, path: str) -> int:
    """How many modules below the network hold both the site and the module at `path`."""
    return sum(f"{path}.".startswith(f"{holder}.") for holder in site.lineage if holder)


def _nearest(site: Site, paths: list[str]) -> set[str]:
    """Those of `paths` that are closest to the site, if any shares a part of the network."""
    closeness = {path: _closeness(site, path) for path in paths}
    best = max([1, *closeness.values()])
    return {path for path in paths if closeness[path] == best}


def _reaches(owner: str, site: Site) -> bool:
    """A model inside the network takes no other tower's mask, and one of images no text's."""
    for path, module in zip(site.lineage, site.around, strict=False):
        if path and not f"{owner}.".startswith(f"{path}."):
            names = parameter_names(module)
            takes_only_images = names[:1] == ["pixel_values"] and "attention_mask" not in names
            if takes_only_images or (is_model(module) and owner not in site.lineage):
                return False
    return True


def _mask_takers(module: nn.Module, path: str) -> Iterator[tuple[str, nn.Module]]:
    if isinstance(module, torch.jit.ScriptModule):
        return
    if isinstance(module, TORCH_TAKERS) or not set(KEEP_MASKS).isdisjoint(parameter_names(module)):
        yield path, module
    # A hook inside one of torch's own stacks would switch off its fast path.
    for name, child in () if isinstance(module, TORCH_STACKS) else module.named_children():
        yield from _mask_takers(child, f"{path}.{name}".lstrip("."))


def _decoders(network: nn.Module) -> set[str]:
    """The modules with which an encoder-decoder turns to its second sequence."""
    parts = dict(network.named_modules())
    if decoders := huggingface.decoders_of(parts):
        return decoders
    if any(isinstance(part, nn.TransformerEncoder) for part in parts.values()):
        return {path for path, part in parts.items() if isinstance(part, nn.TransformerDecoder)}
    return set()


@dataclass(frozen=True)
class LayoutFinder:
    """For one layer in one pass. `channel_axis` is the user's choice; flattening needs none."""

    masks: Masks
    site: Site
    hidden: Hidden
    in_decoder: bool
    channel_axis: int | None
    flattens: bool

    def axes(self) -> RowLayout:
        """The layout of a tensor with more than one axis, without its padding."""
        site, tensor = self.site, self.hidden.tensor
        if self.hidden.real is not None or tensor.ndim == 2:
            return RowLayout(0, -1, None)
        turned = tensor.ndim == 3 and self.masks.n_rows in (None, tensor.shape[1])
        turned = turned and layout.is_sequence_first(site)
        axis = self.channel_axis or layout.declared_channel_axis(site.module)
        if axis is None:
            axis = -1 if self.flattens else layout.usual_channel_axis(site.name, tensor.shape)
        return RowLayout(int(turned), -1 if turned else axis, None)

    def fitting_mask(self) -> torch.Tensor | None:
        """The mask that fits a layer of tokens, if one is known."""
        tensor, real = self.hidden
        if real is not None or tensor.ndim != 3:
            return real
        shape = self.axes().positions(tensor).shape[:2]
        return self.masks.fitting(self.site, self.in_decoder, tensor, shape)

    def mask(self) -> torch.Tensor | None:
        """That or else the user's own, which is an error later if it marks padding."""
        mask = self.fitting_mask()
        return self.masks.users(self.in_decoder, self.site) if mask is None else mask

    def may_change(self) -> bool:
        """An embedding runs before the module that is told of its padding."""
        if not self.masks.takers or self.hidden.tensor.ndim != 3 or self.hidden.real is not None:
            return False
        return self.masks.awaits(self.site) or self.fitting_mask() is None

    def is_settled(self) -> bool:
        """False while a nearer mask may come, or none explains the user's padding yet."""
        if self.masks.awaits(self.site):
            return False
        users = self.masks.users(self.in_decoder, self.site)
        return users is None or bool(users.all()) or self.fitting_mask() is not None
