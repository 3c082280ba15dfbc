"""Following a user's forward passes, on any thread and through gradient checkpointing's replays."""

import copy
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from threading import local
from typing import Any, NamedTuple, NoReturn

import torch
from torch import Tensor
from torch.utils.hooks import RemovableHandle

from skanycbm._blackbox.network import huggingface, modes, row_order
from skanycbm._blackbox.network.hooks import on_call
from skanycbm._blackbox.network.layout import RowLayout
from skanycbm._blackbox.network.masks import Masks
from skanycbm._blackbox.network.sites import Site

REMEMBERED = 64
"""Passes before one backward, as when a loss compares several batches."""


class LivePass:
    """One call of the network or, as `generate` does with an encoder, of a part of it."""

    def __init__(self, path: str, masks: Masks, arguments: Mapping[str, Any]) -> None:
        self.path, self.masks = path, copy.copy(masks)
        self.masks.begin(None)
        self.n_past, self.n_given = huggingface.n_cached(arguments), huggingface.n_given(arguments)
        self.needs_gradients = torch.is_grad_enabled()
        self.reached: set[str] = set()
        self.checks: list[Callable[[], None]] = []
        """What can only be checked once the pass has shown all its masks."""

    def holds(self, path: str) -> bool:
        return path != self.path and (not self.path or path.startswith(f"{self.path}."))


class Passes:
    """Each thread's running pass. `on_begin` and `on_end` are for those of the whole network."""

    def __init__(
        self,
        network: torch.nn.Module,
        sites: list[Site],
        on_begin: Callable[[], None],
        on_end: Callable[[], None],
    ) -> None:
        self.masks = Masks(network, sites, user_builds=True)
        self.on_begin, self.on_end, self._thread = on_begin, on_end, local()

    @property
    def current(self) -> LivePass | None:
        return getattr(self._thread, "current", None)

    def entries(self) -> Iterator[RemovableHandle]:
        """Hook the start of calls. Do so before hooking the sites."""
        for path, module in self.masks.watched.items():
            yield on_call(module, partial(self._enter, path))

    def exits(self) -> Iterator[RemovableHandle]:
        """Hook the end of calls, failed ones too. Do so after hooking the sites."""
        for path, module in self.masks.watched.items():
            yield module.register_forward_hook(partial(self._leave, path), always_call=True)

    def _enter(self, path: str, arguments: dict[str, Any]) -> None:
        if row_order.is_trial.get() or modes.is_replaying():
            return
        running = self.current
        if running is None or not running.holds(path):
            running = self._thread.current = LivePass(path, self.masks, arguments)
            if not path:
                self.on_begin()
        running.masks.see_call(path, arguments)

    def _leave(self, path: str, module: Any, inputs: Any, output: Any) -> None:
        if (running := self.current) is None or running.path != path:
            return
        self._thread.current = None
        if output is None:
            return
        for check in running.checks:
            check()
        if not path:
            self.on_end()

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "A network cannot be copied or pickled while an edit is attached. Remove the edit, and "
            "attach it to the copy."
        )


class Played(NamedTuple):
    """What an edit learnt from the calls around its layer."""

    layout: RowLayout
    chosen: Tensor | None
    """The tokens that it moves, if not all."""


class Replays:
    """The latest passes, each known by the first feature of its layer."""

    def __init__(self) -> None:
        self._passes: deque[tuple[torch.Size, Tensor, Played]] = deque(maxlen=REMEMBERED)

    def add(self, tensor: Tensor, played: Played) -> None:
        self._passes.appendleft((tensor.shape, _mark(tensor, played.layout), played))

    def find(self, tensor: Tensor) -> Played:
        """The nearest, since a GPU may round otherwise the second time."""
        distances = [
            ((_mark(tensor, played.layout) - mark).norm().item(), mark.norm().item(), played)
            for shape, mark, played in list(self._passes)
            if shape == tensor.shape
        ]
        if distances:
            distance, size, played = min(distances, key=lambda entry: entry[0])
            if distance <= 0.01 * size:
                return played
        raise ValueError(
            "Gradient checkpointing ran a block again whose first run the edit did not see, or no "
            f"longer remembers. Attach before the forward pass, and call backward within "
            f"{REMEMBERED} passes."
        )


def _mark(tensor: Tensor, layout: RowLayout) -> Tensor:
    return tensor.detach().select(layout.channel_axis, 0).float().nan_to_num()
