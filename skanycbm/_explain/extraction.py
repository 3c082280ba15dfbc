"""The network in which concepts are found, and its one pass over the inputs."""

import os
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from skanycbm._blackbox.extraction.extractor import Extractor, Wanted
from skanycbm._blackbox.extraction.sources import ArraySource
from skanycbm._blackbox.head.anatomy import Anatomy, Head, find_anatomy
from skanycbm._blackbox.model import Model, as_model
from skanycbm._blackbox.network import huggingface
from skanycbm._blackbox.network.hub import load_body
from skanycbm._blackbox.network.sites import check_network
from skanycbm._blackbox.running.networks import link_of, member_key
from skanycbm._blackbox.running.outputs import QUANTITIES, Hints, Scores, find_task
from skanycbm._data.stack import LayerStack, side_by_side
from skanycbm._explain.model_inputs import ModelInputs
from skanycbm._messages.wording import brief
from skanycbm._numerics.backend import is_module


class Extracted(NamedTuple):
    stack: LayerStack
    """The layer's mean, and then the input of any head."""
    tokens: LayerStack | None
    head: Head | None = None
    """None unless it gives the network's outputs for every input."""
    scores: tuple[Scores, np.ndarray] | None = None
    """With their keys, if the network is the model itself."""


@dataclass(frozen=True)
class Network:
    extractor: Extractor
    anatomy: Anatomy
    hints: Hints | None
    """None for a reader, which gives no answers."""

    @classmethod
    def of(
        cls,
        model: Model,
        inputs: ModelInputs,
        layer: str | None,
        *,
        is_reader: bool,
        **options: Any,
    ) -> "Network":
        """`options` are the extractor's."""
        check_network(model.module, None)
        readers = {"tokenizer": model.tokenizer, "processor": model.processor}
        extractor = Extractor(model.module, **readers, max_length=model.max_length, **options)
        trial = _for_extraction(inputs.trial(), extractor)
        anatomy = find_anatomy(extractor, trial, layer, has_outputs=not is_reader)
        extractor = replace(extractor, channel_axis=anatomy.channel_axis)
        return cls(extractor, anatomy, None if is_reader else model.hints)

    def extract(self, inputs: ModelInputs, ids: Any, path: Any, *, wants_tokens: bool) -> Extracted:
        """`path` is for the token rows."""
        extractor, (head, layer, *_) = self.extractor, self.anatomy
        wanted = {} if head is None else {"head": head.input}
        if head is None or layer != head.input.layers:
            wanted["mean"] = Wanted(layer)
        if wants_tokens and self.anatomy.has_tokens:
            wanted["tokens"] = Wanted(layer, "tokens", path)
        values = _for_extraction(inputs.given.values, extractor)
        source = extractor.source(values, [stack.pool for stack in wanted.values()])
        keys, rows = np.empty(source.n_samples, dtype=object), {}

        def see(members: list[Any], output: Any) -> None:
            scores = huggingface.scores_in(output, len(members), extractor.module)
            for member, row in zip(members, scores, strict=True):
                keys[member.sample], rows[member.sample] = member_key(member), row

        watcher = None if self.hints is None else see
        extracted = extractor.run(source, list(wanted.values()), ids=ids, see=watcher)
        stacks = dict(zip(wanted, extracted, strict=True))
        first, tokens = stacks["mean" if "mean" in stacks else "head"], stacks.get("tokens")
        if self.hints is None:
            return Extracted(first, tokens)
        values = np.array([rows[sample] for sample in range(source.n_samples)])
        link = link_of(extractor.module, values, source.feed, source.members([0])[0])
        scores = Scores(values, link=link)
        has_link = find_task(scores, self.hints) != QUANTITIES
        if head and head.gives(values, stacks["head"][head.input.layers], has_link=has_link):
            return Extracted(side_by_side(first, stacks["head"]), tokens, head, (scores, keys))
        return Extracted(first, tokens, None, (scores, keys))


def _for_extraction(values: Any, extractor: Extractor) -> Any:
    if extractor.reader is not None:
        return values
    return ArraySource(values, extractor.module, extractor.batch_size)


def as_reader(reader: Any, *, for_pictures: bool, **options: Any) -> Model:
    """`options` are a tokenizer or processor, and max_length, for a reader that lacks them."""
    if isinstance(reader, str | os.PathLike):
        name = os.path.expanduser(reader)  # noqa: PTH111
        reader = load_body(name, "reader", for_pictures=for_pictures)[:2]
    elif is_module(reader) and hasattr(reader, "encode") and hasattr(reader, "tokenizer"):
        # A SentenceTransformer.
        reader = huggingface.only_model_in(reader), reader.tokenizer
    if not is_module(reader[0] if isinstance(reader, tuple) and reader else reader):
        raise TypeError(
            f"reader={brief(reader, 60)} is no encoder. Pass a name on the Hugging Face Hub, a "
            "folder, a SentenceTransformer, or a torch module with its tokenizer or processor."
        )
    return as_model(reader, **options)
