"""The copy of a network that is tuned: which weights may change, and its outputs with gradients."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from skanycbm._blackbox.model import Model
from skanycbm._blackbox.network import batches, huggingface, modes
from skanycbm._blackbox.network.batching import Batcher
from skanycbm._blackbox.network.sites import is_plain
from skanycbm._blackbox.running.keys import Distinct
from skanycbm._blackbox.running.networks import member_groups
from skanycbm._blackbox.running.outputs import CLASSES, QUANTITIES
from skanycbm._editing.checking.versions import Inputs
from skanycbm._messages.wording import shortened

SMALLEST_SHARE = 1e-7
"""A probability in float32 says nothing more beyond this."""

WIDEST_ROW = 4096
"""Refitting a last layer takes time with the cube of its width, and memory with the square."""


def copy_of(network: nn.Module) -> nn.Module:
    try:
        # With gradients, a scripted module's copy would stay tied to the original's weights.
        with torch.inference_mode(False), torch.no_grad():
            return copy.deepcopy(network)
    except (RuntimeError, TypeError) as error:
        raise ValueError(
            "net cannot be copied, and a fix never changes the original. Remove what "
            f"copy.deepcopy refuses. The cause: {shortened(error)}"
        ) from error


def tunable_weights(network: nn.Module) -> list[nn.Parameter]:
    """An adapter's, or else all but a pretrained model's embeddings, whatever requires_grad is."""
    weights = [weight for weight in network.parameters() if is_plain(weight) and not weight.is_meta]
    if settings := getattr(network, "peft_config", None):
        import peft

        # Those that are not active get no gradient, and stay.
        saved = partial(peft.get_peft_model_state_dict, network, None, save_embedding_layers=False)
        places = {tensor.data_ptr() for name in settings for tensor in saved(name).values()}
        return [weight for weight in weights if weight.data_ptr() in places]
    # Words that no input has would stay behind. And Adam takes no sparse gradient.
    is_pretrained = huggingface.only_model_in(network) is not None
    tables = [p for p in network.modules() if isinstance(p, nn.Embedding | nn.EmbeddingBag)]
    frozen = {table.weight for table in tables if is_pretrained or table.sparse}
    return [weight for weight in weights if weight not in frozen]


@contextmanager
def trainable(network: nn.Module) -> Iterator[None]:
    """In at least single precision, without dropout, and with batch statistics that stay.

    Afterwards, each tensor has its own type and `requires_grad` again.
    """
    tensors = list(chain(network.parameters(), network.buffers()))
    halves = {t: t.dtype for t in tensors if t.is_floating_point() and t.dtype.itemsize < 4}
    flags = {weight: weight.requires_grad for weight in network.parameters()}
    with torch.inference_mode(False), modes.observing(network), torch.enable_grad():
        for tensor in halves:
            tensor.data = tensor.data.float()
        tunable = set(tunable_weights(network))
        for weight in flags:
            weight.requires_grad_(weight in tunable)
        # cuDNN differentiates a recurrent layer only in training mode.
        is_recurrent = any(isinstance(part, nn.RNNBase) for part in network.modules())
        with torch.backends.cudnn.flags(enabled=False) if is_recurrent else nullcontext():
            yield
        network.zero_grad()
        for tensor, dtype in halves.items():
            tensor.data = tensor.data.to(dtype)
        for weight, flag in flags.items():
            weight.requires_grad_(flag)


class Student:
    """Runs a network for its logits or quantities, and for the rows that its last layer gets."""

    def __init__(
        self, model: Model, inputs: Inputs, task: str, gives_shares: bool, tolerance: float | None
    ) -> None:
        self.model, self.network = replace(model, verbose=False), model.module
        self.inputs, self.task, self.gives_shares = inputs, task, gives_shares
        self.weights = [weight for weight in self.network.parameters() if weight.requires_grad]
        self.tolerance = tolerance
        self.last_layer: Any = None
        self._batcher: Batcher | None = None

    @property
    def extent(self) -> str:
        """What its `weights` are, in words."""
        if getattr(self.network, "peft_config", None):
            return "its adapter"
        has_all = len(self.weights) == len([*self.network.parameters()])
        return "all its layers" if has_all else "all its layers but the embeddings"

    def run(self, versions: list[Any]) -> tuple[Tensor, Tensor]:
        """The rows have no columns if there is no `last_layer`."""
        distinct = Distinct(len(versions))
        feed, groups = member_groups(self.model, self.inputs.batch(versions), distinct)
        if self._batcher is None:
            self._batcher = Batcher(self.network, feed, len(versions), self._call, _as_vectors)
        passes = [one for group in groups for one in self._batcher.run(group)]
        samples = [member.sample for members, _ in passes for member in members]
        places = distinct.spread([(samples, np.arange(len(samples)))])
        scores, rows = (torch.cat([result[at] for _, result in passes])[places] for at in (0, 1))
        if torch.is_grad_enabled() and not scores.requires_grad:
            raise ValueError(
                "net gives outputs without gradients, so it cannot be tuned. Take no_grad, "
                "inference_mode or detach out of its forward."
            )
        return self.centred(self._logits(scores)), rows

    def centred(self, logits: Tensor) -> Tensor:
        """A softmax ignores what all classes share."""
        has_softmax = self.task == CLASSES and logits.shape[1] > 1
        return logits - logits.mean(dim=1, keepdim=True) if has_softmax else logits

    @torch.no_grad()
    def find_last_layer(self, versions: list[Any]) -> None:
        """The linear layer that runs last, if it gets a row for each input and may give logits."""
        ran: list[nn.Module] = []
        linears = [part for part in self.network.modules() if type(part) is nn.Linear]
        handles = [
            part.register_forward_hook(lambda part, *_: ran.append(part)) for part in linears
        ]
        self.run(versions)
        for handle in handles:
            handle.remove()
        self.last_layer = ran[-1] if ran and ran[-1].weight.requires_grad else None
        logits, rows = self.run(versions)
        if not 0 < rows.shape[1] <= WIDEST_ROW or self.last_layer.out_features != logits.shape[1]:
            self.last_layer = None

    def _call(self, batch: Any) -> tuple[Tensor, Tensor]:
        batch = batches.to_device(batch, self.weights[0].device)
        n_rows, received = batches.count_rows(batch) or 1, []
        layer = self.last_layer or nn.Identity()
        with layer.register_forward_pre_hook(lambda _, arguments: received.extend(arguments)):
            output = batches.call(self.network, batch)
        scores = huggingface.score_tensor(output, n_rows, self.network)
        has_rows = received and received[-1].shape[:-1] == (n_rows,)
        return scores, received[-1] if has_rows else scores[:, :0]

    def _logits(self, scores: Tensor) -> Tensor:
        if self.task == QUANTITIES or not self.gives_shares:
            return scores
        if self.task == CLASSES and scores.shape[1] > 1:
            return (scores + SMALLEST_SHARE).log()
        return (scores + SMALLEST_SHARE).log() - (1 - scores + SMALLEST_SHARE).log()


def _as_vectors(result: tuple[Tensor, Tensor]) -> dict[str, np.ndarray]:
    return {"": result[0].detach().cpu().double().numpy()}
