"""Hooks that record chosen layers of a torch module while it runs."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import torch

from skanycbm._hooks import batches, layout, pooling
from skanycbm._hooks.hook import Hidden, hook, unwrap
from skanycbm._hooks.sites import HIDDEN_STATES, INPUT, Site, find_sites
from skanycbm._messages import check_option, listing, warn
from skanycbm._tensors import from_tensor


class Recorder:
    """Runs batches through a module, and gives each layer's pooled rows in execution order."""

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
        self.channel_axis = channel_axis
        self.own_list = patterns == [HIDDEN_STATES]
        self.sites = [] if self.own_list else find_sites(module, patterns)
        if self.own_list and forward is None:
            _check_has_hidden_states(module)
        # Weights that are offloaded sit on "meta", and such a model moves its own inputs.
        weights = chain(module.parameters(), module.buffers())
        self.device = next((weight.device for weight in weights if not weight.is_meta), None)
        self.has_decoder = getattr(getattr(module, "config", None), "is_encoder_decoder", False)
        self.left_padded = False
        self.n_rows: int | None = None
        self.masks: dict[str, torch.Tensor] = {}
        self.pooled: dict[str, np.ndarray] = {}

    @contextmanager
    def attached(self) -> Iterator[None]:
        """Hook the module and put it in eval mode; afterwards it is as it was found."""
        modes = {part: part.training for part in self.module.modules()}
        with ExitStack() as undo, torch.no_grad():
            undo.callback(_restore_modes, self.module, modes)
            self.module.eval()
            for part in self._entry_points() if self.forward else ():
                see = partial(self._see_call, list(inspect.signature(part.forward).parameters))
                undo.enter_context(part.register_forward_pre_hook(see, with_kwargs=True))
            for site in self.sites:
                undo.enter_context(hook(site, partial(self._record, site)))
            yield

    def run(self, batch: Any) -> dict[str, np.ndarray]:
        """One batch's (n_samples, n_features) array for each layer."""
        if self.forward is None:
            batch = batches.inputs_of(batch)
        if self.device is not None:
            batch = batches.to_device(batch, self.device)
        self.n_rows, self.masks = batches.count_rows(batch), batches.masks_in(batch)
        self.pooled = {}
        if self.n_rows == 0:
            return {}
        options = {"output_hidden_states": True} if self.own_list else {}
        if self.forward is not None:
            output = self.forward(self.module, batch)
        elif isinstance(batch, Mapping):
            output = self.module(**{**batch, **options})
        else:
            output = self.module(batch, **options)
        for index, hidden in enumerate(_hidden_states(output) if self.own_list else ()):
            site = Site(f"{HIDDEN_STATES}.{index}", self.module)
            self._record(site, unwrap(site.name, hidden)[0])
        if idle := [site.name for site in self.sites if site.name not in self.pooled]:
            raise ValueError(
                f"layers has {listing(idle)}, which the forward pass never called. Leave it out "
                "or, for a container such as a ModuleList, name its members: "
                f"'{idle[0].removesuffix(INPUT)}.*'."
            )
        self._warn_of_left_padding()
        return self.pooled

    def _entry_points(self) -> list[torch.nn.Module]:
        """The module and everything between it and a site: `forward` may call any of them."""
        paths = [site.path.split(".") for site in self.sites]
        names = {".".join(path[:depth]) for path in paths for depth in range(len(path) + 1)}
        return [self.module.get_submodule(name) for name in names | {""}]

    def _see_call(self, parameters: list[str], _: Any, args: Any, kwargs: Any) -> None:
        """Learn the rows and masks of a batch that `forward` builds, as by tokenizing."""
        arguments = dict(zip(parameters, args, strict=False)) | kwargs
        # The outermost call comes first; inner ones get masks rewritten for attention.
        if not self.masks:
            masks = batches.masks_in(arguments)
            self.masks = {key: mask for key, mask in masks.items() if mask.ndim == 2}
        if self.n_rows is None:
            self.n_rows = batches.count_rows(arguments)

    def _record(self, site: Site, hidden: Hidden) -> None:
        name, tensor = site.name, hidden.tensor
        if name in self.pooled:
            raise ValueError(
                f"Layer {name!r} ran twice for one batch, so it has no single value. Name the "
                f"block that holds it, or the next module as 'name{INPUT}'."
            )
        in_decoder = self.has_decoder and "decoder" in site.path.split(".")
        mask = self.masks.get("decoder_attention_mask" if in_decoder else "attention_mask")
        mask = mask if hidden.real is None else hidden.real
        if callable(self.pool):
            rows = torch.as_tensor(self.pool(tensor, mask))
            if rows.ndim != 2:
                raise ValueError(
                    f"pool gave shape {tuple(rows.shape)} for layer {name!r} of shape "
                    f"{tuple(tensor.shape)}. Return (n_samples, n_features)."
                )
            self._check_rows(name, rows, 0)
        elif tensor.ndim <= 2:
            self._check_rows(name, tensor, 0)
            rows = tensor.reshape(len(tensor), -1)
        else:
            rows = pooling.pool_rows(tensor, self._layout(site, tensor, mask), self.pool)
        if rows.is_complex() or rows.shape[1] == 0:
            raise ValueError(f"Layer {name!r} gave no real numbers; {layout.OWN_POOL}.")
        # Copied now, since the next module may overwrite its input in place.
        precision = torch.promote_types(rows.dtype, torch.float32)
        self.pooled[name] = from_tensor(rows.to("cpu", precision, copy=True))

    def _layout(self, site: Site, tensor: torch.Tensor, mask: Any) -> layout.RowLayout:
        sample_axis = int(tensor.ndim == 3 and layout.is_sequence_first(site.module))
        self._check_rows(site.name, tensor, sample_axis)
        axis = layout.declared_channel_axis(site.module) or self.channel_axis
        if axis is None:
            axis = (
                -1 if self.pool == "flatten" else layout.usual_channel_axis(site.name, tensor.shape)
            )
        shape = layout.RowLayout(sample_axis, axis, None).positions(tensor).shape
        real = layout.real_positions(site.name, mask, shape[:2]) if tensor.ndim == 3 else None
        return layout.RowLayout(sample_axis, axis, real)

    def _check_rows(self, name: str, values: torch.Tensor, axis: int) -> None:
        if self.n_rows is None:
            self.n_rows = values.shape[axis]
        if values.shape[axis] != self.n_rows:
            raise ValueError(
                f"Layer {name!r} gave shape {tuple(values.shape)}: {values.shape[axis]} rows for a "
                f"batch of {self.n_rows} samples. Choose a layer with samples on its first axis, "
                f"or {layout.OWN_POOL} to (n_samples, n_features)."
            )

    def _warn_of_left_padding(self) -> None:
        masks = (mask for mask in self.masks.values() if mask.ndim == 2)
        if not self.left_padded and any((mask[:, 0] == 0).any() for mask in masks):
            self.left_padded = True
            warn(
                "batches are padded on the left. Pooling skips the padding, but in models such as "
                "GPT-2 it shifts the positions, so a row's vector depends on its batch. Set "
                "tokenizer.padding_side = 'right'."
            )


def _restore_modes(module: torch.nn.Module, modes: dict[torch.nn.Module, bool]) -> None:
    # Through train() first, since some modules undo there what their eval() did.
    module.train(modes[module])
    for part, training in modes.items():
        part.training = training


def _check_arguments(module: Any, layers: Any, pool: Any, forward: Any, axis: Any) -> list[str]:
    if not isinstance(module, torch.nn.Module) or isinstance(module, torch.jit.ScriptModule):
        raise TypeError(
            f"module is a {type(module).__name__}, which takes no hooks. Pass a torch.nn.Module "
            "that is not TorchScript; a Hugging Face pipeline has one as pipeline.model."
        )
    if not callable(pool):
        check_option("pool", pool, pooling.POOLS)
    if forward is not None and not callable(forward):
        raise TypeError(f"forward={forward!r} is not callable. Pass a function (module, batch).")
    if axis not in (None, 1, -1):
        raise ValueError(f"channel_axis={axis!r} is not an option. Choose from None, 1, -1.")
    patterns = [layers] if isinstance(layers, str) or not np.iterable(layers) else list(layers)
    if not patterns or not all(isinstance(pattern, str) and pattern for pattern in patterns):
        raise ValueError(
            f"layers={layers!r} must hold names from module.named_modules(), such as "
            f"['encoder.layer.*', 'classifier{INPUT}'], or be {HIDDEN_STATES!r}."
        )
    return patterns


def _check_has_hidden_states(module: torch.nn.Module) -> None:
    parameters = inspect.signature(module.forward).parameters.values()
    if not any(p.name == "output_hidden_states" or p.kind is p.VAR_KEYWORD for p in parameters):
        raise ValueError(
            f"layers={HIDDEN_STATES!r} needs a Hugging Face model, but {type(module).__name__} "
            "takes no output_hidden_states. Name layers from module.named_modules()."
        )


def _hidden_states(output: Any) -> Any:
    states = output.get(HIDDEN_STATES) if isinstance(output, Mapping) else None
    states = getattr(output, HIDDEN_STATES, states)
    if not isinstance(states, list | tuple) or not states:
        raise ValueError(
            f"layers={HIDDEN_STATES!r}, but the output has no such list. A forward function must "
            "return module(..., output_hidden_states=True). For a model with two parts, pass one "
            "of them, such as module.get_encoder(), or name the layers."
        )
    return states
