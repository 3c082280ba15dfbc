"""Where an edit reads and writes: what `attach` was told, or else what the fit remembers."""

from typing import Any, NamedTuple

import torch

from skanycbm._hooks.huggingface import NUMBERED
from skanycbm._hooks.pooling import FUNCTION, POOLS, TOKEN_POOLS
from skanycbm._hooks.sites import INPUT, Site, find_site, first_weights
from skanycbm._hooks.states import site_by_trial
from skanycbm._io.contents import Origin, has_other_weights
from skanycbm._messages import check_flag, check_option, warn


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
        warn(
            f"This {type(network).__name__} has other weights than the network that "
            f"{origin['module']!r} was extracted from, so the layer may mean something else. "
            "Extract and fit again, or pass layer= to use it all the same."
        )


def is_per_token(per_token: Any, places: list[Place]) -> bool:
    pools = [place.pool for place in places]
    if per_token is None:
        per_token = pools[0] in TOKEN_POOLS
    check_flag("per_token", per_token)
    if FUNCTION in pools and not per_token:
        raise ValueError(
            "The layer's pool was a function, which cannot be undone. Pass per_token=True to move "
            "each token on its own, or name a pool= that gives the same vector."
        )
    return bool(per_token)
