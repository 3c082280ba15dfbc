"""The model that labels: loaded, checked against the kind of input, and run on its device."""

import copy
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePath
from typing import Any

import numpy as np
import torch

from skanycbm._hooks import hub, huggingface, modes
from skanycbm._hooks.batches import to_device
from skanycbm._inputs.chats import is_chat
from skanycbm._inputs.folders import picture_endings
from skanycbm._labelling.keys import key_of
from skanycbm._messages import brief, listing, parameter
from skanycbm._solvers.backend import Backend
from skanycbm._tensors import from_tensor

FOR_TEXTS = "an entailment model, such as 'MoritzLaurer/deberta-v3-base-zeroshot-v2.0'"
FOR_PICTURES = "an image-text model, such as 'google/siglip-base-patch16-224'"
MODEL = parameter("model", text="model")


@dataclass(frozen=True)
class Pretrained:
    network: Any
    preprocessor: Any
    for_pictures: bool

    @property
    def tokenizer(self) -> Any:
        return self.preprocessor.tokenizer if self.for_pictures else self.preprocessor

    @cached_property
    def key(self) -> bytes:
        """Of every weight, since a folder or a name may come to hold another model."""
        weights = (weight.cpu().flatten() for weight in self.network.state_dict().values())
        digests = [key_of(weight.view(torch.uint8).numpy()) for weight in weights]
        return key_of(huggingface.settings_of(self.network, self.preprocessor), *digests)


def pretrained_for(first_input: Any, model: Any, device: Any) -> Pretrained:
    """A name's weights are not fetched until its kind is known to fit."""
    if device is not None:
        device = Backend.on(device).device or torch.device("cpu")
    if isinstance(model, str | os.PathLike):
        name = os.path.expanduser(model)  # noqa: PTH111 - Path would rewrite a name on Windows.
        for_pictures = _check_kind(hub.load_config(name, "model"), first_input)
        network, preprocessor = _load(name, for_pictures)
        network.to(device or ("cuda" if torch.cuda.is_available() else "cpu"))
    else:
        network, preprocessor = _check_pair(model)
        for_pictures = _check_kind(network.config, first_input)
        if device not in (None, modes.device_of(network)):
            network = copy.deepcopy(network).to(device)
    _check_preprocessor(preprocessor, for_pictures)
    return Pretrained(network, preprocessor, for_pictures)


def run_network(
    read: Callable[[Any, Any], torch.Tensor], network: Any, inputs: Mapping[str, Any]
) -> np.ndarray:
    """``read(network, inputs)``, which leaves the network as it was."""
    with modes.evaluating(network):
        found = read(network, to_device(inputs, modes.device_of(network) or torch.device("cpu")))
    if not found.isfinite().all():
        raise ValueError(
            MODEL + " gave NaN or infinity. Check its weights, or load it in single precision."
        )
    return from_tensor(found.cpu().double())


def _load(name: str, for_pictures: bool) -> tuple[Any, Any]:
    network, preprocessor, missing = hub.load_labeler(name, "model", for_pictures=for_pictures)
    if missing:
        raise ValueError(
            MODEL + f" {name!r} lacks the weights {listing(missing, 2)}, so its labels would be "
            "random. Choose a model that was saved whole."
        )
    # A checkpoint in half precision is slow on a CPU, and rounds scores near 0 and 1 to ties.
    return network.float(), preprocessor


def _check_pair(model: Any) -> tuple[Any, Any]:
    if not (isinstance(model, tuple | list) and len(model) == 2 and huggingface.is_model(model[0])):
        raise TypeError(
            f"model={brief(model, 60)} is not valid. Pass a Hugging Face model's name or folder, a "
            "pair (model, tokenizer or processor), or a function (inputs, phrases)."
        )
    return model[0], model[1]


def _check_kind(config: Any, first_input: Any) -> bool:
    """Whether the model and the inputs are both of pictures, and not both of texts."""
    are_pictures = not is_chat(first_input)
    if isinstance(first_input, str):
        are_pictures = _names_a_picture(first_input)
    inputs, wanted = ("pictures", FOR_PICTURES) if are_pictures else ("texts", FOR_TEXTS)
    if huggingface.has_two_towers(config):
        if are_pictures or os.path.isfile(str(first_input)):  # noqa: PTH113
            return True
        fault = "is a model of pictures"
    elif huggingface.entailment_labels(config) is None:
        fault = "is neither an entailment nor an image-text model"
        if not are_pictures:
            fault += f", since its labels are {listing(config.id2label.values(), 3)}"
    elif are_pictures:
        fault = "is an entailment model"
    else:
        return False
    raise ValueError(
        MODEL + f" {fault}, and the inputs are {inputs}, such as {brief(first_input, 60)}. Choose "
        f"{wanted}."
    )


def _names_a_picture(text: str) -> bool:
    """A sentence may end in a file's name too, and then has spaces and is no file."""
    is_path = " " not in text or os.path.isfile(text)  # noqa: PTH113
    return is_path and PurePath(text).suffix.lower() in picture_endings()


def _check_preprocessor(preprocessor: Any, for_pictures: bool) -> None:
    tokenizer = getattr(preprocessor, "tokenizer", None) if for_pictures else preprocessor
    if not huggingface.is_tokenizer(tokenizer):
        loader = "AutoProcessor" if for_pictures else "AutoTokenizer"
        raise TypeError(
            MODEL + f" comes with a {type(preprocessor).__name__}, which cannot read the phrases. "
            f"Pass (model, {loader}.from_pretrained(name))."
        )
    huggingface.check_has_vocabulary(tokenizer)
