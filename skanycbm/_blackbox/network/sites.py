"""The places in a network that layer names stand for."""

from fnmatch import fnmatchcase
from typing import Any, NamedTuple

import torch

from skanycbm._blackbox.network.huggingface import HIDDEN_STATES, NUMBERED
from skanycbm._messages.arguments import Rule, check_value
from skanycbm._messages.wording import brief, choices

INPUT = ":input"
CHANNEL_AXIS = Rule(lambda axis: axis in (1, -1), "1 or -1").or_none()


class Site(NamedTuple):
    """A submodule's output or, if `name` ends in ``:input``, what it receives."""

    name: str
    module: torch.nn.Module
    around: tuple[torch.nn.Module, ...] = ()
    """The modules that hold it."""

    @property
    def lineage(self) -> list[str]:
        """The names of the network, of the submodule and of every module between them."""
        levels = self.name.removesuffix(INPUT).split(".")
        return [".".join(levels[:depth]) for depth in range(len(levels) + 1)]


def check_network(module: Any, channel_axis: Any) -> None:
    if not isinstance(module, torch.nn.Module) or isinstance(module, torch.jit.ScriptModule):
        raise TypeError(
            f"module is a {type(module).__name__}, which takes no hooks. Pass a torch.nn.Module "
            "that is not TorchScript; a Hugging Face pipeline has one as pipeline.model."
        )
    check_value("channel_axis", channel_axis, CHANNEL_AXIS)


def is_plain(weight: torch.Tensor) -> bool:
    """Whether it holds floats that can be read. A quantised or sharded one is a subclass."""
    return weight.is_floating_point() and type(weight) in (torch.Tensor, torch.nn.Parameter)


def first_weights(network: torch.nn.Module) -> list[float]:
    """A few entries of a network's first matrix, on which every layer after it depends."""
    matrix = next((w for w in network.parameters() if w.ndim > 1 and w.numel()), None)
    if matrix is None or matrix.is_meta or not is_plain(matrix):
        return []
    # From its start, since an embedding may be given more rows.
    start = matrix.detach().flatten()[: 1 << 20]
    return start[:: max(len(start) // 8, 1)][:8].float().nan_to_num().tolist()


def find_sites(network: torch.nn.Module, patterns: list[str]) -> list[Site]:
    """The site of each layer name, with globs expanded."""
    known = dict(network.named_modules(remove_duplicate=False))
    sites = {}
    for pattern in patterns:
        stem = pattern.removesuffix(INPUT)
        parts = stem.split(".")
        names = [stem] if stem in known else [name for name in known if _matches(name, parts)]
        if (pattern == HIDDEN_STATES or NUMBERED.fullmatch(pattern)) and not names:
            raise ValueError(
                f"layers mixes {HIDDEN_STATES!r} with module names, whose order among the hidden "
                "states is unknown. Ask for it alone, or name the blocks with a glob."
            )
        if not names:
            raise ValueError(
                f"layers has {pattern!r}, which names no part of the module. "
                f"{choices(stem, filter(None, known))} module.named_modules() lists them all."
            )
        for path in names:
            site = Site(path + pattern[len(stem) :], known[path])
            sites[site.name] = site._replace(around=tuple(known[outer] for outer in site.lineage))
    return list(sites.values())


def find_site(network: torch.nn.Module, name: Any, argument: str) -> Site:
    """The site of one layer, whose name has no glob."""
    if not isinstance(name, str):
        raise TypeError(f"{argument}={brief(name)} is not a name from module.named_modules().")
    known = [path for path, _ in network.named_modules(remove_duplicate=False)]
    stem = name.removesuffix(INPUT)
    if stem in known:
        return find_sites(network, [name])[0]
    inside = [path for path in known if path.endswith(f".{stem}")]
    raise ValueError(
        f"{argument} is {name!r}, which names no part of this {type(network).__name__}. Pass the "
        f"network that the layer came from, or its name here as {argument}=. "
        + choices(stem, inside or filter(None, known))
    )


def _matches(name: str, parts: list[str]) -> bool:
    levels = name.split(".")
    return bool(name) and len(levels) == len(parts) and all(map(fnmatchcase, levels, parts))
