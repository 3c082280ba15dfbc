"""Running a user's module for its outputs, and leaving it as it was, from any number of threads."""

import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import chain
from threading import RLock, local

import torch

from skanycbm._hooks import huggingface

_LOCK = RLock()
_users: Counter[torch.nn.Module] = Counter()
_was_training: dict[torch.nn.Module, bool] = {}
_thread = local()


def device_of(module: torch.nn.Module) -> torch.device | None:
    """Where inputs belong. Offloaded weights sit on "meta", and such a module moves its own."""
    weights = chain(module.parameters(), module.buffers())
    return next((weight.device for weight in weights if not weight.is_meta), None)


def is_evaluating() -> bool:
    """Whether this thread is inside `evaluating`."""
    return getattr(_thread, "depth", 0) > 0


@contextmanager
def evaluating(module: torch.nn.Module) -> Iterator[None]:
    """Eval mode without gradients. Each submodule gets its mode back when its last user leaves."""
    parts = list(module.modules())
    with _LOCK:
        _was_training.update({part: part.training for part in parts if part not in _users})
        _users.update(parts)
    _thread.depth = getattr(_thread, "depth", 0) + 1
    try:
        with _LOCK:
            module.eval()
        with torch.no_grad():
            yield
    finally:
        _thread.depth -= 1
        with _LOCK:
            _release(parts)


def _release(parts: list[torch.nn.Module]) -> None:
    _users.subtract(parts)
    free = {part: _was_training.pop(part) for part in parts if _users[part] == 0}
    for part in free:
        del _users[part]
    # Parents first, and through train(), since some modules undo there what their eval() did.
    for part, training in free.items():
        if part.training != training and not any(inner in _users for inner in part.modules()):
            part.train(training)
        part.training = training


_eager = ExitStack()
_n_eager = 0


@contextmanager
def uncompiled() -> Iterator[None]:
    """Suspend compiled code, which skips hooks added later. torch does so for all threads."""
    global _n_eager
    with _LOCK:
        if _n_eager == 0 and "torch._dynamo" in sys.modules:
            _eager.enter_context(torch.compiler.set_stance("force_eager"))
        _n_eager += 1
    try:
        yield
    finally:
        with _LOCK:
            _n_eager -= 1
            if _n_eager == 0:
                _eager.close()


@contextmanager
def without_capture_hooks(module: torch.nn.Module) -> Iterator[None]:
    """Remove the hooks that transformers adds meanwhile, unless another thread may need them."""
    hooked_before = huggingface.has_capture_hooks(module)
    try:
        yield
    finally:
        with _LOCK:
            if not hooked_before and not any(part in _users for part in module.modules()):
                huggingface.remove_capture_hooks(module)
