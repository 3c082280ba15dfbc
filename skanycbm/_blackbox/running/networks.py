"""Running a torch module over texts, pictures or an array, for its outputs alone."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from sklearn.utils import gen_batches
from torch import nn
from torch.overrides import TorchFunctionMode

from skanycbm._blackbox.extraction.picture_source import PictureSource
from skanycbm._blackbox.extraction.sources import ArraySource, Source
from skanycbm._blackbox.network import batches, huggingface, modes
from skanycbm._blackbox.network.batching import BATCH_SIZE, Batcher, Feed
from skanycbm._blackbox.network.processing import Processed
from skanycbm._blackbox.network.tokenising import Encoded, check_texts
from skanycbm._blackbox.running.keys import Distinct, key_of
from skanycbm._blackbox.running.outputs import RowsError, Scores
from skanycbm._data.inputs.pictures import PictureList
from skanycbm._messages.progress import progress
from skanycbm._messages.wording import parameter, shortened
from skanycbm._numerics.backend import Backend, from_tensor

if TYPE_CHECKING:
    from skanycbm._blackbox.model import Model


def check_reader(tokenizer: Any, processor: Any, max_length: int | None) -> None:
    if tokenizer is not None and processor is not None:
        raise ValueError("Pass tokenizer= for texts or processor= for pictures, not both.")
    if tokenizer is None and max_length is not None:
        raise ValueError(parameter("max_length") + " needs tokenizer=, and texts as the inputs.")


def on_device(network: nn.Module, device: Any, *, in_place: bool = False) -> nn.Module:
    if device is None:
        return network
    device = Backend.on(device).device or torch.device("cpu")
    if modes.device_of(network) in (None, device):
        return network
    return (network if in_place else copy.deepcopy(network)).to(device)


def run_network(model: "Model", inputs: Any) -> tuple[Scores, np.ndarray]:
    """Each input's scores and its key."""
    network, distinct = model.module, Distinct(len(inputs))
    feed, groups = member_groups(model, inputs, distinct)
    batcher = Batcher(network, feed, len(inputs), lambda batch: _call(network, batch, model.count))
    bar = progress("Running", model.verbose, total=len(inputs), unit="input", delay=1)
    parts = []
    with modes.evaluating(network), bar:
        for group in groups:
            with naming_rows(batcher):
                parts.append(([member.sample for member in group], batcher.outputs(group)))
            bar.update(len(group))
        bar.update(len(inputs) - bar.n)
    values = distinct.spread(parts)
    link = link_of(network, values, feed, group[-1], model.count)
    return Scores(values, link=link), distinct.keys


@contextmanager
def naming_rows(batcher: Batcher) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, TypeError, IndexError) as error:
        raise RowsError(
            batcher.running,
            f"the model raised {type(error).__name__}: {shortened(error)} Pass what it takes: "
            "texts with tokenizer=, pictures with processor=, or one array that is ready for it.",
        ) from error


def member_groups(
    model: "Model", inputs: Any, distinct: Distinct
) -> tuple[Any, Iterator[list[Any]]]:
    """What makes batches of the inputs, and the distinct inputs in groups of a batch's size."""
    size = model.batch_size or BATCH_SIZE
    if (tokenising := model.tokenising) is not None:
        encoded = tokenising.encode_all(check_texts(inputs, "inputs"))
        texts = [text for _, text in distinct.firsts((member_key(text), text) for text in encoded)]
        # The longest come first, so that a batch too large for memory fails at once.
        texts.sort(key=lambda text: -len(text.ids))
        return tokenising, (texts[part] for part in gen_batches(len(texts), size))
    source: Source
    if model.processor is None:
        source = ArraySource(inputs, model.module, size)
    else:
        source = PictureSource(PictureList(inputs, "inputs"), model.processor, model.module, size)
    keyed = ((member_key(member), member) for members in source for member in members)
    return source.feed, (group for _, group in distinct.in_batches(keyed, size))


def member_key(member: Encoded | Processed) -> str:
    if isinstance(member, Encoded):
        return key_of(np.array(list(member.inputs.values())))
    return key_of([from_tensor(tensor) for tensor in batches.tensors_in(member.inputs)])


def _call(network: nn.Module, batch: Any, count: Any) -> np.ndarray:
    batch = batches.to_device(batch, modes.device_of(network) or torch.device("cpu"))
    n_rows = batches.count_rows(batch) or 1
    if count is not None:
        count(n_rows)
    return huggingface.scores_in(batches.call(network, batch), n_rows, network)


def link_of(
    network: nn.Module, values: np.ndarray, feed: Feed, member: Any, count: Any = None
) -> str | None:
    """Whether a network gives logits or ends in a sigmoid; None if it ends in a softmax."""
    if huggingface.is_model(network) or not Scores(values).are_shares:
        return "logits"
    if Scores(values).sum_to_one:
        return None
    # Logits may lie between 0 and 1 too. An ensemble may average its members' sigmoids.
    with modes.observing(network), _Sigmoids() as sigmoids:
        scores = _call(network, feed.collate([member], is_plain=True), count)
    return "sigmoid" if sigmoids.last_size == scores.size else "logits"


class _Sigmoids(TorchFunctionMode):
    """Keeps the size of the last sigmoid, be it a module, a function or a method."""

    last_size = 0

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if getattr(func, "__name__", "") in ("sigmoid", "sigmoid_", "special_expit"):
            self.last_size = result.numel()
        return result
