"""Hooks that record chosen layers of a torch module while it runs."""

import inspect
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from fnmatch import fnmatchcase
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import torch

from skanycbm._hooks import batches, pooling
from skanycbm._messages import check_option, choices, listing

HIDDEN_STATES = "hidden_states"
INPUT = ":input"


def find_layers(module: torch.nn.Module, patterns: list[str]) -> dict[str, torch.nn.Module]:
    """The submodule behind each layer name, with globs expanded."""
    known = dict(module.named_modules(remove_duplicate=False))
    found = {}
    for pattern in patterns:
        stem = pattern.removesuffix(INPUT)
        parts = stem.split(".")
        names = [stem] if stem in known else [name for name in known if _matches(name, parts)]
        if pattern == HIDDEN_STATES and not names:
            raise ValueError(
                f"layers mixes {HIDDEN_STATES!r} with module names, whose order among the hidden "
                "states is unknown. Ask for it alone, or name the blocks with a glob."
            )
        if not names:
            raise ValueError(
                f"layers has {pattern!r}, which names no part of the module. "
                f"{choices(stem, filter(None, known))} module.named_modules() lists them all."
            )
        found.update({name + pattern[len(stem) :]: known[name] for name in names})
    return found


def _matches(name: str, parts: list[str]) -> bool:
    levels = name.split(".")
    return bool(name) and len(levels) == len(parts) and all(map(fnmatchcase, levels, parts))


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
        self.taps = {} if self.own_list else find_layers(module, patterns)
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
                hook = partial(self._see_call, list(inspect.signature(part.forward).parameters))
                undo.enter_context(part.register_forward_pre_hook(hook, with_kwargs=True))
            for name, part in self.taps.items():
                if name.endswith(INPUT):
                    hook = partial(self._see_input, name)
                    undo.enter_context(part.register_forward_pre_hook(hook, with_kwargs=True))
                else:
                    undo.enter_context(part.register_forward_hook(partial(self._see_output, name)))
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
            self._record(f"{HIDDEN_STATES}.{index}", self.module, hidden)
        if idle := [name for name in self.taps if name not in self.pooled]:
            raise ValueError(
                f"layers has {listing(idle)}, which the forward pass never called. Leave it out "
                "or, for a container such as a ModuleList, name its members: "
                f"'{idle[0].removesuffix(INPUT)}.*'."
            )
        self._warn_of_left_padding()
        return self.pooled

    def _entry_points(self) -> list[torch.nn.Module]:
        """The module and everything between it and a tap: `forward` may call any of them."""
        paths = [name.removesuffix(INPUT).split(".") for name in self.taps]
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

    def _see_input(self, name: str, part: torch.nn.Module, args: Any, kwargs: Any) -> None:
        self._record(name, part, (args, kwargs))

    def _see_output(self, name: str, part: torch.nn.Module, _: Any, output: Any) -> None:
        self._record(name, part, output)

    def _record(self, name: str, part: torch.nn.Module, value: Any) -> None:
        if name in self.pooled:
            raise ValueError(
                f"Layer {name!r} ran twice for one batch, so it has no single value. Name the "
                f"block that holds it, or the next module as 'name{INPUT}'."
            )
        hidden = next(batches.tensors_in(value), None)
        if hidden is None:
            raise ValueError(f"Layer {name!r} gave no tensor with rows. Choose another layer.")
        in_decoder = self.has_decoder and "decoder" in name.removesuffix(INPUT).split(".")
        mask = self.masks.get("decoder_attention_mask" if in_decoder else "attention_mask")
        if hidden.is_nested:
            # In eval mode, torch's TransformerEncoder strips the padding between its layers.
            real = [torch.ones(len(row), device=row.device) for row in hidden.unbind()]
            mask = torch.nn.utils.rnn.pad_sequence(real, batch_first=True)
            hidden = hidden.to_padded_tensor(0.0)
        if callable(self.pool):
            rows = torch.as_tensor(self.pool(hidden, mask))
            if rows.ndim != 2:
                raise ValueError(
                    f"pool gave shape {tuple(rows.shape)} for layer {name!r} of shape "
                    f"{tuple(hidden.shape)}. Return (n_samples, n_features)."
                )
            self._check_rows(name, rows)
        else:
            if hidden.ndim == 3 and pooling.is_sequence_first(part):
                hidden = hidden.transpose(0, 1)
            self._check_rows(name, hidden)
            axis = pooling.declared_channel_axis(part) or self.channel_axis
            rows = pooling.pool_hidden(name, hidden, mask, self.pool, axis)
        if rows.is_complex() or rows.shape[1] == 0:
            raise ValueError(f"Layer {name!r} gave no real numbers; {pooling.OWN_POOL}.")
        # Copied now, since the next module may overwrite its input in place.
        precision = torch.promote_types(rows.dtype, torch.float32)
        self.pooled[name] = rows.detach().to("cpu", precision, copy=True).numpy()

    def _check_rows(self, name: str, values: torch.Tensor) -> None:
        if self.n_rows is None:
            self.n_rows = len(values)
        if len(values) != self.n_rows:
            raise ValueError(
                f"Layer {name!r} gave shape {tuple(values.shape)}: {len(values)} rows for a batch "
                f"of {self.n_rows} samples. Choose a layer with samples on its first axis, or "
                f"{pooling.OWN_POOL} to (n_samples, n_features)."
            )

    def _warn_of_left_padding(self) -> None:
        masks = (mask for mask in self.masks.values() if mask.ndim == 2)
        if not self.left_padded and any((mask[:, 0] == 0).any() for mask in masks):
            self.left_padded = True
            warnings.warn(
                "batches are padded on the left. Pooling skips the padding, but in models such as "
                "GPT-2 it shifts the positions, so a row's vector depends on its batch. Set "
                "tokenizer.padding_side = 'right'.",
                stacklevel=4,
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
