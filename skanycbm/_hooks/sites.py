"""The places in a network that layer names stand for."""

from fnmatch import fnmatchcase
from typing import NamedTuple

import torch

from skanycbm._messages import choices

HIDDEN_STATES = "hidden_states"
INPUT = ":input"


class Site(NamedTuple):
    """A submodule's output or, if `name` ends in ``:input``, what it receives."""

    name: str
    module: torch.nn.Module
    around: tuple[torch.nn.Module, ...] = ()
    """The modules that hold it."""

    @property
    def is_input(self) -> bool:
        return self.name.endswith(INPUT)

    @property
    def path(self) -> str:
        """The submodule's own name."""
        return self.name.removesuffix(INPUT)

    @property
    def lineage(self) -> list[str]:
        """The names of the network, of the submodule and of every module between them."""
        levels = self.path.split(".")
        return [".".join(levels[:depth]) for depth in range(len(levels) + 1)]


def find_sites(network: torch.nn.Module, patterns: list[str]) -> list[Site]:
    """The site of each layer name, with globs expanded."""
    known = dict(network.named_modules(remove_duplicate=False))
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
    sites = [Site(*pair) for pair in found.items()]
    return [site._replace(around=tuple(known[path] for path in site.lineage)) for site in sites]


def _matches(name: str, parts: list[str]) -> bool:
    levels = name.split(".")
    return bool(name) and len(levels) == len(parts) and all(map(fnmatchcase, levels, parts))
