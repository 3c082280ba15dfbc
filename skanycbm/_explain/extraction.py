"""The one pass of `explain_model`: a layer, what the head takes, and the network's own answers."""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import logit

from skanycbm._blackbox.extraction.extractor import Extractor, Wanted
from skanycbm._blackbox.head.anatomy import Anatomy, Head
from skanycbm._blackbox.network import huggingface
from skanycbm._blackbox.running.networks import link_of, member_key
from skanycbm._blackbox.running.outputs import QUANTITIES, Hints, Run, Scores, read_outputs
from skanycbm._data.stack import LayerStack, side_by_side

OUTPUTS = "outputs"
"""The name of the layer that holds the network's logits, where it has no head."""


class Extracted(NamedTuple):
    stack: LayerStack
    """The layer's mean, and then the head's input or else the `OUTPUTS`."""
    tokens: LayerStack | None
    head: Head | None
    """None unless it gives the network's outputs for every input."""
    run: Run

    @property
    def to_logits(self) -> tuple[np.ndarray, np.ndarray]:
        """The weight and bias that take the stack's last layer there."""
        if self.head is not None:
            return self.head.weight, self.head.bias
        width = self.stack[OUTPUTS].shape[1]
        return np.eye(width, dtype=np.float32), np.zeros(width, dtype=np.float32)


def extract(
    extractor: Extractor,
    inputs: Any,
    anatomy: Anatomy,
    hints: Hints,
    ids: Any,
    tokens: Wanted | None,
) -> Extracted:
    head, layer = anatomy.head, anatomy.layer
    wanted = {} if head is None else {"head": head.input}
    if head is None or layer != head.input.layers:
        wanted["mean"] = Wanted(layer)
    if tokens is not None:
        wanted["tokens"] = tokens
    source = extractor.source(inputs, [stack.pool for stack in wanted.values()])
    keys, rows = np.empty(source.n_samples, dtype=object), {}

    def see(members: list[Any], output: Any) -> None:
        scores = huggingface.scores_in(output, len(members), extractor.module)
        for member, row in zip(members, scores, strict=True):
            keys[member.sample], rows[member.sample] = member_key(member), row

    extracted = extractor.run(source, list(wanted.values()), ids=ids, see=see)
    stacks = dict(zip(wanted, extracted, strict=True))
    values = np.array([rows[sample] for sample in range(source.n_samples)])
    link = link_of(extractor.module, values, source.feed, source.members([0])[0])
    run = read_outputs(Scores(values, link=link), keys, hints)
    has_link = run.task != QUANTITIES
    first = stacks["mean" if "mean" in stacks else "head"]
    if head is not None and head.gives(
        values, stacks["head"][head.input.layers], has_link=has_link
    ):
        stack = side_by_side(first, stacks["head"])
        return Extracted(stack, stacks.get("tokens"), head, run)
    if has_link and link != "logits":
        # Single precision tells no probability from 0 or 1 beyond this.
        values = (logit if link == "sigmoid" else np.log)(values.clip(1e-7, 1 - 1e-7))
    stack = side_by_side(first, LayerStack({OUTPUTS: values.astype(np.float32)}, ids=ids))
    return Extracted(stack, stacks.get("tokens"), None, run)
