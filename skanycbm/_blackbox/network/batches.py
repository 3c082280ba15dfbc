"""What a batch holds: the module's inputs, its tensors and its number of rows."""

import copy
import inspect
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from typing import Any

import torch
from torch.nn.utils.rnn import PackedSequence

TOKEN_DTYPES = (torch.int32, torch.int64)

SPARE = "token_type_ids", "attention_mask"


def tensors_in(value: Any) -> Iterator[torch.Tensor]:
    """The tensors in nested tuples, lists and mappings, in order; scalars are passed over."""
    if isinstance(value, torch.Tensor):
        if value.ndim:
            yield value
    elif isinstance(value, Mapping | tuple | list):
        for part in value.values() if isinstance(value, Mapping) else value:
            yield from tensors_in(part)


def count_rows(batch: Any) -> int | None:
    """The number of samples in a batch, or None when its layout does not tell."""
    if is_texts(batch):
        return len(batch)
    if isinstance(batch, Mapping):
        parts = (part for part in batch.values() if next(tensors_in(part), None) is not None)
        return count_rows(next(parts, None))
    if isinstance(batch, PackedSequence):
        return int(batch.batch_sizes[0])
    if isinstance(batch, list | tuple) and batch:
        # A list of tensors may hold one per sample as well as one per argument.
        if isinstance(batch, list) and isinstance(batch[0], torch.Tensor):
            return None
        return count_rows(batch[0])
    return batch.size(0) if isinstance(batch, torch.Tensor) and batch.ndim else None


def is_texts(batch: Any) -> bool:
    return (
        isinstance(batch, list | tuple) and bool(batch) and all(isinstance(t, str) for t in batch)
    )


def is_token_ids(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.dtype in TOKEN_DTYPES


def takes_token_ids(module: torch.nn.Module) -> bool:
    embeddings = torch.nn.Embedding | torch.nn.EmbeddingBag
    return any(isinstance(part, embeddings) for part in module.modules())


def inputs_of(batch: Any) -> torch.Tensor | Mapping[str, Any]:
    """The part of a batch that the module is called with."""
    inputs = batch[0] if isinstance(batch, list | tuple) and len(batch) in (1, 2) else batch
    if not isinstance(inputs, torch.Tensor | Mapping) or next(tensors_in(inputs), None) is None:
        raise TypeError(
            f"batches gave a {type(batch).__name__} that is no tensor, mapping of tensors or "
            "(inputs, labels) pair. For texts, pass tokenizer=, and for pictures processor=. Else "
            "convert it (a tokenizer needs return_tensors='pt'), or pass forward=lambda module, "
            "batch: ... to call the module yourself."
        )
    if inputs is not batch and len(batch) == 2 and _is_mask_for(batch[1], inputs):
        raise ValueError(
            "batches gave a pair that looks like (input_ids, attention_mask), whose second part "
            "would be ignored as labels. Yield a mapping with those keys, or the inputs alone."
        )
    return inputs


def _is_mask_for(second: Any, first: Any) -> bool:
    if not isinstance(first, torch.Tensor) or not isinstance(second, torch.Tensor):
        return False
    tokens = first.ndim == 2 and not first.is_floating_point() and first.shape == second.shape
    return tokens and bool(((second == 0) | (second == 1)).all())


def call(module: torch.nn.Module, batch: Any, **options: Any) -> Any:
    """Call a module as its `forward` allows, which need not take all that a tokenizer gives."""
    if not isinstance(batch, Mapping):
        return module(batch, **options)
    if (names := keywords_of(module)) is None:
        return module(**{**batch, **options})
    arguments = {name: value for name, value in batch.items() if name in names or name not in SPARE}
    for main in "input_ids", "pixel_values":
        if main in arguments and main not in names:
            return module(arguments.pop(main), **{**arguments, **options})
    return module(**{**arguments, **options})


def keywords_of(module: torch.nn.Module) -> list[str] | None:
    """None if it takes any. A wrapper that passes everything on takes what its module does."""
    try:
        parameters = inspect.signature(module.forward).parameters.values()
    except (TypeError, ValueError):
        return None
    named = [p.name for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)]
    if not named and len(children := list(module.children())) == 1:
        return keywords_of(children[0])
    return None if any(p.kind is p.VAR_KEYWORD for p in parameters) else named


def map_tensors(value: Any, function: Callable[[torch.Tensor], torch.Tensor]) -> Any:
    """Replace the tensors in nested containers. Those that change are copied, with their types."""
    if isinstance(value, torch.Tensor):
        return function(value)
    if not isinstance(value, Mapping | tuple | list):
        return value
    old = dict(value.items() if isinstance(value, Mapping) else enumerate(value))
    new = {key: map_tensors(part, function) for key, part in old.items()}
    return value if all(new[key] is old[key] for key in old) else rebuilt(value, new)


def rebuilt(container: Any, parts: dict[Any, Any]) -> Any:
    """A mapping, list or tuple of the same type, with these parts by key or by position."""
    if isinstance(container, Mapping):
        copied = copy.copy(container) if isinstance(container, MutableMapping) else {}
        for key, part in parts.items():
            copied[key] = part
        return copied
    kind = type(container)
    return kind(*parts.values()) if hasattr(container, "_fields") else kind(parts.values())


def to_device(batch: Any, device: torch.device) -> Any:
    """Move a batch's tensors, leaving the caller's batch as it is."""
    if isinstance(batch, PackedSequence):
        return PackedSequence(
            *(part if part is batch.batch_sizes else to_device(part, device) for part in batch)
        )
    return map_tensors(batch, lambda tensor: tensor.to(device))
