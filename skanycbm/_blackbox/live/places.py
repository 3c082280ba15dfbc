"""Where an edit reads and writes: its layers, and the tokens that it moves."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from skanycbm._blackbox.live.passes import LivePass
from skanycbm._blackbox.network.hooks import site_by_trial
from skanycbm._blackbox.network.huggingface import NUMBERED
from skanycbm._blackbox.network.layout import FUNCTION, POOLS, TOKEN_POOLS, RowLayout
from skanycbm._blackbox.network.sites import INPUT, Site, find_site, first_weights
from skanycbm._data.files.contents import Origin, has_other_weights
from skanycbm._messages.arguments import FLAG, check_option, check_value, is_whole
from skanycbm._messages.wording import brief

Chooser = Callable[[Tensor, Tensor], Tensor]
"""From each token's position and its row's length so far, to whether it is moved."""


class FittedLayer(NamedTuple):
    """What a model knows of one of its layers."""

    origin: Origin | None
    width: int


class Place(NamedTuple):
    """`name` is the user's, and `pool` None where it is not known."""

    name: str
    site: Site
    pool: str | None
    channel_axis: int | None
    width: int


def find_place(
    network: torch.nn.Module,
    fitted: FittedLayer,
    argument: str,
    name: str | None,
    pool: Any,
    channel_axis: int | None,
) -> Place:
    """`argument` is the parameter that gave `name`."""
    origin, is_named = fitted.origin, name is not None
    if pool is not None and not callable(pool):
        check_option("pool", pool, POOLS + TOKEN_POOLS)
    pool = FUNCTION if callable(pool) else pool
    if origin is not None:
        name = origin["module"] if name is None else name
        pool, channel_axis = pool or origin["pool"], channel_axis or origin["channel_axis"]
    if name is None:
        raise ValueError(
            f"attach needs {argument}=, since the model was fitted on an array, or on a stack that "
            "does not say where its layers came from. Name the module as extract_layers would, "
            "and pass the pool= that was used."
        )
    site = find_site(network, _site_name(network, name, origin, argument), argument)
    if origin is not None and not is_named and argument == "layer":
        _check_weights(network, origin)
    return Place(name, site, pool, channel_axis, fitted.width)


def _site_name(network: torch.nn.Module, name: Any, origin: Origin | None, argument: str) -> Any:
    """A hidden state is where extraction saw it, unless this network has other names."""
    known = dict(network.named_modules(remove_duplicate=False))
    if not isinstance(name, str) or not NUMBERED.fullmatch(name) or name in known:
        return name
    seen = origin.get("site") if origin is not None and origin["module"] == name else None
    if seen is not None and seen.removesuffix(INPUT) in known:
        return seen
    return site_by_trial(network, name, argument)


def _check_weights(network: torch.nn.Module, origin: Origin) -> None:
    if has_other_weights(origin, first_weights(network)):
        raise ValueError(
            f"This {type(network).__name__} has other weights than the network that "
            f"{origin['module']!r} was extracted from, so the layer may mean something else. "
            "Extract and fit again, or pass layer= to use it all the same."
        )


def is_per_token(per_token: Any, places: list[Place]) -> bool:
    pools = [place.pool for place in places]
    if per_token is None:
        per_token = pools[0] in TOKEN_POOLS
    check_value("per_token", per_token, FLAG)
    if FUNCTION in pools and not per_token:
        raise ValueError(
            "The layer's pool was a function, which cannot be undone. Pass per_token=True to move "
            "each token on its own, or name a pool= that gives the same vector."
        )
    return bool(per_token)


def chooser_of(positions: Any) -> Chooser | None:
    if positions is None:
        return None
    if callable(positions):
        return lambda position, _: _checked(positions(position), position)
    if isinstance(positions, slice):
        ends = [end for end in (positions.start, positions.stop) if end is not None]
        if positions.step in (None, 1) and all(map(is_whole, ends)):
            return partial(_in_slice, positions)
    else:
        listed = list(positions) if np.iterable(positions) else [positions]
        if listed and all(map(is_whole, listed)):
            return partial(_in_list, listed)
    raise ValueError(
        f"positions={brief(positions)} is not valid. Pass a slice without a step, such as "
        "slice(1, None), whole numbers, or a function from a tensor of positions to a mask."
    )


def chosen_tokens(chooser: Chooser, tensor: Tensor, layout: RowLayout, running: LivePass) -> Tensor:
    """A mask of shape ``(n_samples, n_positions)``. Cached tokens count, and padding does not."""
    n_samples, n_positions = layout.positions(tensor).shape[:2]
    if running.n_past is None:
        raise ValueError(
            "positions cannot be counted, since the network's cache does not say how many tokens "
            "it holds. Generate with use_cache=False."
        )
    n_tokens = running.n_past + max(n_positions, running.n_given or 0)
    real = running.masks.users(running.masks.in_decoder) if layout.real is None else layout.real
    if real is None or real.shape != (n_samples, n_tokens):
        real = torch.ones(n_samples, n_tokens)
    counts = (real != 0).to(tensor.device).cumsum(1)
    return chooser(counts[:, -n_positions:] - 1, counts[:, -1:])


def _from_start(index: int, length: Tensor) -> Tensor | int:
    return length + index if index < 0 else index


def _in_slice(span: slice, position: Tensor, length: Tensor) -> Tensor:
    stop = length if span.stop is None else _from_start(span.stop, length)
    return (position >= _from_start(span.start or 0, length)) & (position < stop)


def _in_list(listed: list[int], position: Tensor, length: Tensor) -> Tensor:
    indices = torch.tensor(listed, device=position.device)
    return torch.isin(position, indices) | torch.isin(position - length, indices)


def _checked(mask: Any, position: Tensor) -> Tensor:
    mask = torch.as_tensor(mask, device=position.device)
    if mask.dtype != torch.bool or mask.shape != position.shape:
        raise ValueError(
            f"positions gave {mask.dtype} of shape {tuple(mask.shape)}. Return booleans of its "
            f"argument's shape, {tuple(position.shape)}."
        )
    return mask
