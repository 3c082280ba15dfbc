"""Telling attached edits which of the user's rows a pass holds, when those run in another order."""

import copy
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from itertools import count, islice
from typing import Any, NamedTuple

import numpy as np
import torch

from skanycbm._blackbox.network import huggingface
from skanycbm._blackbox.network.batches import count_rows


class SelectedRows(NamedTuple):
    """A pass over `rows` out of `total`. A rerun is only a check, and not the user's last pass."""

    rows: np.ndarray
    total: int
    is_rerun: bool


current: ContextVar[SelectedRows | None] = ContextVar("selection", default=None)
is_trial: ContextVar[bool] = ContextVar("is_trial", default=False)
_n_edits: Counter[torch.nn.Module] = Counter()


@contextmanager
def selecting(rows: np.ndarray, total: int, *, is_rerun: bool = False) -> Iterator[None]:
    """Inside another selection, `rows` are positions in that one."""
    if (outer := current.get()) is not None:
        rows, total = outer.rows[rows], outer.total
    token = current.set(SelectedRows(rows, total, is_rerun))
    try:
        yield
    finally:
        current.reset(token)


@contextmanager
def without_edits() -> Iterator[None]:
    """For a pass that only finds something out about the network."""
    token = is_trial.set(True)
    try:
        yield
    finally:
        is_trial.reset(token)


@contextmanager
def telling_order(network: torch.nn.Module) -> Iterator[None]:
    """Meanwhile, each pass of a method that sorts says which of the user's rows it holds."""
    names = huggingface.sorting_methods(network)
    _n_edits[network] += 1
    vars(network).update({name: partial(_in_order, network, name) for name in names})
    try:
        yield
    finally:
        _n_edits[network] -= 1
        if _n_edits[network] == 0:
            del _n_edits[network]
            for name in names:
                vars(network).pop(name, None)


def _in_order(network: torch.nn.Module, name: str, *args: Any, **kwargs: Any) -> Any:
    method = getattr(type(network), name)
    # The name of its first parameter has changed between releases.
    inputs = args[0] if args else kwargs.get("inputs", kwargs.get("sentences"))
    order = _running_order(network, method, inputs)
    waiting = iter(order)

    def forward(features: Any, **options: Any) -> Any:
        rows = np.fromiter(islice(waiting, count_rows(features)), int)
        with selecting(rows, len(order)):
            return network.forward(features, **options)

    return method(_with_forward(network, forward), *args, **kwargs)


def _running_order(network: torch.nn.Module, method: Callable[..., Any], inputs: Any) -> np.ndarray:
    """A stand-in numbers the rows as they reach it, and `method` puts the numbers in place."""
    counter = count()

    def forward(features: Any, **_: Any) -> dict[str, torch.Tensor]:
        numbers = torch.tensor([[next(counter)] for _ in range(count_rows(features) or 0)])
        # For `encode`, and for a cross-encoder's `predict`. Small, so a sigmoid keeps them apart.
        return dict.fromkeys([huggingface.SENTENCE, "scores"], numbers / 2**20)

    stand_in = _with_forward(network, forward)
    with without_edits():
        numbers = method(stand_in, inputs, convert_to_tensor=True, show_progress_bar=False)
    return numbers.to_dense().flatten().argsort().cpu().numpy()


def _with_forward(network: torch.nn.Module, forward: Callable[..., Any]) -> torch.nn.Module:
    """The same modules and hooks, so that the network itself is not changed under other threads."""
    stand_in = copy.copy(network)
    vars(stand_in)["forward"] = forward
    return stand_in
