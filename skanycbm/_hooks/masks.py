"""Which tokens are padding, as the calls inside a running network tell each other."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import nn

from skanycbm._hooks.batches import count_rows
from skanycbm._hooks.sites import Site

KEEP_MASKS = ("attention_mask", "decoder_attention_mask")
"""Hugging Face's masks, which are 0 at padding."""

PAD_MASKS = ("src_key_padding_mask", "tgt_key_padding_mask", "key_padding_mask")
"""torch's masks, which are 0 everywhere else."""

TORCH_STACKS = (
    nn.TransformerEncoder,
    nn.TransformerEncoderLayer,
    nn.TransformerDecoder,
    nn.TransformerDecoderLayer,
)

TORCH_TAKERS = (*TORCH_STACKS, nn.Transformer, nn.MultiheadAttention)
"""Where `PAD_MASKS` are sure to mean that."""

IGNORED_LABEL = -100


class Mask(NamedTuple):
    owner: str
    """The module that received it; "" for the network or the batch."""
    in_decoder: bool
    tensor: torch.Tensor
    """Nonzero at real tokens."""
    is_users: bool
    """The user's own mask must fit every layer of tokens. One found inside applies if it fits."""


class Masks:
    """The masks and the number of rows of one forward pass at a time.

    With `user_builds`, the batch is made by a function, so the first call shows the user's masks.
    """

    def __init__(self, network: nn.Module, sites: list[Site], user_builds: bool) -> None:
        self.user_builds, self.decoders = user_builds, _decoders(network)
        self.is_audio = getattr(network, "main_input_name", "") == "input_features"
        self.takers = dict(_mask_takers(network, ""))
        paths = {"", *self.decoders, *(path for site in sites for path in site.lineage)}
        self.watched = {path: network.get_submodule(path) for path in paths} | self.takers
        self.begin(None)

    def begin(self, batch: Any) -> None:
        self.seen: list[Mask] = []
        self.n_rows, self.in_decoder = count_rows(batch), False
        inputs = batch[0] if isinstance(batch, list | tuple) and batch else batch
        if isinstance(inputs, Mapping):
            self._note("", inputs, KEEP_MASKS)

    @contextmanager
    def attached(self, is_ours: Callable[[], bool], on_mask: Callable[[], None]) -> Iterator[None]:
        """`on_mask` is called whenever a module that takes masks has been seen."""

        def see(path: str, names: list[str], module: Any, args: Any, kwargs: Any = None) -> None:
            if is_ours():
                self._see_call(path, module, dict(zip(names, args, strict=False)) | kwargs)
                if path in self.takers:
                    on_mask()

        with ExitStack() as undo:
            for path, module in self.watched.items():
                seer = partial(see, path, _parameters(module))
                undo.enter_context(module.register_forward_pre_hook(seer, with_kwargs=True))
            yield

    def fitting(self, site: Site, in_decoder: bool, shape: torch.Size) -> torch.Tensor | None:
        """The mask of this ``(n_samples, n_positions)``: the nearest around the site, or any."""
        own = [mask for mask in reversed(self.seen) if mask.in_decoder == in_decoder]
        for _, _, tensor, _ in sorted(own, key=lambda mask: mask.owner not in site.lineage):
            if self.is_audio and tensor.ndim == 2 and tensor.shape[1] % shape[1] == 0:
                # Whisper's mask counts frames, of which its convolutions keep every second.
                tensor = tensor[:, :: tensor.shape[1] // shape[1]]
            if tensor.shape == shape:
                return tensor
        return None

    def users(self, in_decoder: bool) -> torch.Tensor | None:
        return next(
            (m.tensor for m in self.seen if m.is_users and m.in_decoder == in_decoder), None
        )

    def _see_call(self, path: str, module: nn.Module, arguments: dict[str, Any]) -> None:
        self.in_decoder |= path in self.decoders
        if self.n_rows is None:
            self.n_rows = count_rows(arguments)
        is_torchs = isinstance(module, TORCH_TAKERS)
        for part in arguments, *arguments.values():
            if isinstance(part, Mapping):
                self._note(path, part, PAD_MASKS if is_torchs else KEEP_MASKS)

    def _note(self, owner: str, arguments: Mapping[str, Any], names: tuple[str, ...]) -> None:
        for name in names:
            if isinstance(tensor := arguments.get(name), torch.Tensor):
                in_decoder = bool(self.decoders) and (
                    self.in_decoder or name.startswith(("decoder", "tgt"))
                )
                if name in PAD_MASKS:
                    self._add(Mask(owner, in_decoder, tensor == 0, False))
                elif in_decoder or name == "attention_mask":
                    outermost = owner == "" or (self.user_builds and tensor.ndim == 2)
                    is_users = outermost and self.users(in_decoder) is None
                    self._add(Mask(owner, in_decoder, _not_additive(tensor), is_users))
        labels = arguments.get("labels")
        if self.decoders and isinstance(labels, torch.Tensor) and (labels == IGNORED_LABEL).any():
            self._add(Mask(owner, True, labels != IGNORED_LABEL, False))

    def _add(self, new: Mask) -> None:
        tensor = new.tensor
        if not new.is_users:
            same = [m.tensor for m in self.seen if m.in_decoder == new.in_decoder]
            same = [old for old in same if old.shape == tensor.shape]
            # Inner calls get the mask rewritten for attention; a tokenizer's own is of integers.
            rewritten = same and (tensor.dtype != torch.long or tensor is same[-1])
            if tensor.ndim != 2 or rewritten or not _is_padding(tensor != 0):
                return
        self.seen.append(new)


def _not_additive(mask: torch.Tensor) -> torch.Tensor:
    """A mask that is added to attention scores is 0 at real tokens, and very negative elsewhere."""
    additive = mask.ndim == 2 and mask.is_floating_point() and (mask.min() < -1 or not mask.any())
    return mask > -1 if additive else mask


def _is_padding(real: torch.Tensor) -> bool:
    """False for a mask of the opposite convention, and for a causal one."""
    causal = real.shape[0] == real.shape[1] > 3 and real.equal(torch.ones_like(real).tril())
    return bool(real.any(1).all()) and not causal


def _parameters(module: nn.Module) -> list[str]:
    try:
        return list(inspect.signature(module.forward).parameters)
    except (TypeError, ValueError):
        return []


def _mask_takers(module: nn.Module, path: str) -> Iterator[tuple[str, nn.Module]]:
    if isinstance(module, torch.jit.ScriptModule):
        return
    if isinstance(module, TORCH_TAKERS) or not set(KEEP_MASKS).isdisjoint(_parameters(module)):
        yield path, module
    # A hook inside one of torch's own stacks would switch off its fast path.
    for name, child in () if isinstance(module, TORCH_STACKS) else module.named_children():
        yield from _mask_takers(child, f"{path}.{name}".lstrip("."))


def _decoders(network: nn.Module) -> set[str]:
    """The modules with which an encoder-decoder turns to its second sequence."""
    parts = dict(network.named_modules())
    configs = (getattr(part, "config", None) for part in parts.values())
    if any(getattr(config, "is_encoder_decoder", False) for config in configs):
        return {path for path in parts if path.rpartition(".")[2] == "decoder"}
    if any(isinstance(part, nn.TransformerEncoder) for part in parts.values()):
        return {path for path, part in parts.items() if isinstance(part, nn.TransformerDecoder)}
    return set()
