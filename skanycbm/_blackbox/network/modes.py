"""Running a user's module for its outputs, and leaving it as it was, from any number of threads."""

import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from itertools import chain
from threading import RLock, local
from typing import Any

import torch
from torch.utils.module_tracker import ModuleTracker

from skanycbm._blackbox.network import huggingface
from skanycbm._numerics.threads import ProcessSetting

_LOCK = RLock()
_users: Counter[torch.nn.Module] = Counter()
_was_training: dict[torch.nn.Module, bool] = {}
_thread = local()
_TRACKER = ModuleTracker()


def _eager() -> AbstractContextManager[Any]:
    is_compiling = "torch._dynamo" in sys.modules
    return torch.compiler.set_stance("force_eager") if is_compiling else nullcontext()


UNCOMPILED = ProcessSetting(_eager)
"""Suspends compiled code, which skips hooks added later."""


def device_of(module: torch.nn.Module) -> torch.device | None:
    """Where inputs belong. Offloaded weights sit on "meta", and such a module moves its own."""
    weights = chain(module.parameters(), module.buffers())
    return next((weight.device for weight in weights if not weight.is_meta), None)


def dtype_of(module: torch.nn.Module) -> torch.dtype:
    """The precision in which a module takes floats."""
    floats = (weight.dtype for weight in module.parameters() if weight.is_floating_point())
    return next(floats, torch.float32)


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


def is_replaying() -> bool:
    """Whether a checkpointed block is running again, inside a backward pass."""
    return _TRACKER.is_bw


def is_unrecorded() -> bool:
    """Whether a reentrant checkpoint is running, which builds its graph only when it runs again.

    It alone switches off both kinds of gradient outside inference mode.
    """
    has_forward_mode = torch._C._is_fwd_grad_enabled()  # noqa: SLF001
    return not has_forward_mode and not torch.is_inference_mode_enabled()


@contextmanager
def observing(module: torch.nn.Module) -> Iterator[None]:
    """For passes that hooks watch: `evaluating`, without compiled code.

    The hooks that transformers adds meanwhile are removed, unless another thread may need them.
    """
    hooked_before = huggingface.has_capture_hooks(module)
    try:
        with evaluating(module), UNCOMPILED:
            yield
    finally:
        with _LOCK:
            if not hooked_before and not any(part in _users for part in module.modules()):
                huggingface.remove_capture_hooks(module)
