"""Pretrained labelers: entailment for texts (Yin, Hay and Roth 2019), likeness for pictures."""

import json
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path, PurePath
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy.special import softmax
from torch import Tensor, nn

from skanycbm._blackbox.network import hub, huggingface, modes
from skanycbm._blackbox.network.batches import call, to_device
from skanycbm._blackbox.network.batching import Batcher, Feed
from skanycbm._blackbox.network.processing import Processed, Processing, Stacking
from skanycbm._blackbox.network.tokenising import Tokenising
from skanycbm._blackbox.running.keys import key_of
from skanycbm._blackbox.running.networks import on_device
from skanycbm._data.inputs.picture_folders import picture_endings
from skanycbm._data.inputs.pictures import PictureList
from skanycbm._data.inputs.texts import as_prose, is_chat
from skanycbm._discovery.phrases.digests import digest, file_digest
from skanycbm._discovery.phrases.presence import RIVALS
from skanycbm._discovery.phrases.running import Cells, Run, Task
from skanycbm._messages.wording import brief, listing, parameter, warn
from skanycbm._numerics.backend import Backend, from_tensor
from skanycbm._numerics.blocks import cuts

FOR_TEXTS = "an entailment model, such as 'MoritzLaurer/deberta-v3-base-zeroshot-v2.0'"
FOR_PICTURES = "an image-text model, such as 'google/siglip-base-patch16-224'"
MODEL = parameter("model", text="model")


@dataclass(frozen=True)
class Pretrained:
    network: Any
    preprocessor: Any
    for_pictures: bool

    def __post_init__(self) -> None:
        if not huggingface.is_tokenizer(self.tokenizer):
            loader = "AutoProcessor" if self.for_pictures else "AutoTokenizer"
            raise TypeError(
                MODEL + f" comes with a {type(self.preprocessor).__name__}, which cannot read the "
                f"phrases. Pass (model, {loader}.from_pretrained(name))."
            )
        huggingface.check_has_vocabulary(self.tokenizer)

    @property
    def tokenizer(self) -> Any:
        reader = self.preprocessor
        return getattr(reader, "tokenizer", None) if self.for_pictures else reader

    @cached_property
    def key(self) -> str:
        """Of every weight and setting, since a folder or a name may come to hold another model."""
        config = self.network.config.to_diff_dict() | {"transformers_version": None}
        settings = [type(self.network).__name__, config, _tokenizer_settings(self.tokenizer)]
        if self.for_pictures:
            settings.append(self.preprocessor.image_processor.to_json_string())
        return digest([settings, self.network.state_dict()])


def _tokenizer_settings(tokenizer: Any) -> list[Any]:
    """Without what a tokenizer changes as it works: its caches, and the last call's lengths."""
    state = tokenizer.__getstate__() | {"cache": None, "deprecation_warnings": None}
    if (backend := state.get("_tokenizer")) is not None:
        steps = json.loads(backend.to_str()) | {"truncation": None, "padding": None}
        state["_tokenizer"] = json.dumps(steps, sort_keys=True)
    return [type(tokenizer).__name__, state]


def pretrained_for(first_input: Any, model: Any, device: Any) -> Pretrained:
    """A name's weights are not fetched until its kind is known to fit."""
    if device is not None:
        device = Backend.on(device).device or torch.device("cpu")
    if isinstance(model, tuple | list) and len(model) == 2 and huggingface.is_model(model[0]):
        for_pictures = _check_kind(model[0].config, first_input)
        return Pretrained(on_device(model[0], device), model[1], for_pictures)
    if not isinstance(model, str | os.PathLike):
        raise TypeError(
            f"model={brief(model, 60)} is not valid. Pass a Hugging Face model's name or folder, a "
            "pair (model, tokenizer or processor), or a function (inputs, phrases)."
        )
    name = os.path.expanduser(model)  # noqa: PTH111 - Path would rewrite a name on Windows.
    for_pictures = _check_kind(hub.load_config(name, "model"), first_input)
    network, preprocessor, missing = hub.load_labeler(name, "model", for_pictures=for_pictures)
    if missing:
        raise ValueError(
            MODEL + f" {name!r} lacks the weights {listing(missing, 2)}, so its labels would be "
            "random. Choose a model that was saved whole."
        )
    # A checkpoint in half precision is slow on a CPU, and rounds scores near 0 and 1 to ties.
    network.float().to(device or ("cuda" if torch.cuda.is_available() else "cpu"))
    return Pretrained(network, preprocessor, for_pictures)


def _check_kind(config: Any, first_input: Any) -> bool:
    """Whether the model and the inputs are both of pictures, and not both of texts."""
    from transformers import MODEL_FOR_ZERO_SHOT_IMAGE_CLASSIFICATION_MAPPING

    has_two_towers = type(config) in MODEL_FOR_ZERO_SHOT_IMAGE_CLASSIFICATION_MAPPING
    are_pictures = not is_chat(first_input)
    if isinstance(first_input, str):
        are_pictures = _names_a_picture(first_input, has_two_towers)
    inputs, wanted = ("pictures", FOR_PICTURES) if are_pictures else ("texts", FOR_TEXTS)
    if has_two_towers:
        if are_pictures or os.path.isfile(str(first_input)):  # noqa: PTH113
            return True
        fault = "is a model of pictures"
    elif _entailment_labels(config) is None:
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


def _names_a_picture(text: str, is_expected: bool) -> bool:
    """A text may end like a file's name too, even one without spaces."""
    has_folder = len(PurePath(text).parts) > 1
    is_path = (" " not in text and (is_expected or has_folder)) or os.path.isfile(text)  # noqa: PTH113
    return is_path and PurePath(text).suffix.lower() in picture_endings()


def _judge(
    read: Callable[[Any, Any], Tensor], network: Any, feed: Feed, n_members: int
) -> Callable[[list[Any]], np.ndarray]:
    """A function from some of the `feed`'s members to ``read(network, inputs)`` for each."""

    def run_network(inputs: Any) -> np.ndarray:
        device = modes.device_of(network) or torch.device("cpu")
        with modes.evaluating(network):
            outputs = read(network, to_device(inputs, device))
        if not outputs.isfinite().all():
            raise ValueError(
                MODEL + " gave NaN or infinity. Check its weights, or load it in single precision."
            )
        return from_tensor(outputs.cpu().double())

    return Batcher(network, feed, n_members, run_network).outputs


def label_texts(
    model: Pretrained, inputs: Any, rows: np.ndarray, phrases: list[str], run: Run
) -> np.ndarray:
    """Each distinct text is judged once. Pairs of about one length run together."""
    copies, texts = pd.factorize(np.array([_text(inputs, row) for row in rows], dtype=object))
    tokenising = Tokenising(model.tokenizer, model.network, truncation="only_first")
    limit, lengths = tokenising.limit, _pair_lengths(tokenising, texts.tolist(), phrases)
    if limit is not None and len(cut := rows[(lengths.max(axis=1) > limit)[copies]]):
        warn(
            f"{len(cut)} of {len(rows)} texts were truncated to fit the model's {limit} tokens, "
            f"the first being text {cut[0]}. What was cut off is not judged: split them."
        )
    cells = Cells(len(texts), phrases, run.memory, lambda: (key_of([model.key, t]) for t in texts))
    unknown = np.argwhere(np.isnan(cells.values))
    # The longest come first, so that a batch too large for memory fails at once.
    unknown = unknown[np.argsort(-lengths[tuple(unknown.T)], kind="stable")]

    def tasks() -> Iterator[Task]:
        for part in cuts(len(unknown), run.batch_size):
            pairs = [(texts[row], phrases[column]) for row, column in unknown[part]]
            yield unknown[part], tokenising.encode(dict(enumerate(pairs, part.start)))

    judge = _judge(_entailment, model.network, tokenising, len(unknown))
    for pairs, logits in run.map(judge, tasks(), len(unknown), "pair"):
        cells.fill(pairs[:, 0], pairs[:, 1], softmax(logits, axis=1)[:, 0])
    return cells.values[copies]


def _entailment(network: Any, inputs: Any) -> Tensor:
    """Its logit and its opposite's. As in transformers' pipeline, a neutral label is left out."""
    labels = _entailment_labels(network.config)
    return huggingface.logits_in(call(network, inputs))[:, labels]


def _entailment_labels(config: Any) -> tuple[int, int] | None:
    """The outputs for entailment and for its opposite, wherever a model has put them."""
    names = {str(name).lower(): int(index) for index, name in (config.id2label or {}).items()}
    if not any(name.startswith("entail") for name in names):
        names = {str(name).lower(): int(index) for name, index in (config.label2id or {}).items()}
    entailment = [names[name] for name in names if name.startswith("entail")]
    opposite = [names[name] for name in names if not name.startswith(("entail", "neutral"))]
    return (entailment[0], opposite[0]) if len(entailment) == len(opposite) == 1 else None


def _text(inputs: Any, row: int) -> str:
    text = inputs[int(row)]
    if not is_chat(text) and not (isinstance(text, str) and text.strip()):
        raise ValueError(
            f"inputs has {brief(text, 60)} in row {row}, where an entailment model needs a text. "
            "Leave out blank rows."
        )
    return as_prose(text)


def _pair_lengths(tokenising: Tokenising, texts: list[str], phrases: list[str]) -> np.ndarray:
    """The tokens of each text with each phrase, which are too many where the text is cut."""
    limit, n_added = tokenising.limit, tokenising.tokenizer.num_special_tokens_to_add(pair=True)
    of_phrases = np.array([*map(tokenising.count, phrases)]) + n_added
    if limit is not None and of_phrases.max() >= limit:
        raise ValueError(
            f"The phrase {brief(phrases[of_phrases.argmax()], 60)} leaves no room for a text in "
            f"the model's {limit} tokens. Shorten it."
        )
    of_texts = [text.is_added.count(0) for text in tokenising.encode_all(texts)]
    return np.array(of_texts)[:, None] + of_phrases


def picture_cosines(
    model: Pretrained, inputs: Any, rows: np.ndarray, phrases: list[str], run: Run
) -> tuple[np.ndarray, np.ndarray]:
    """Of shape ``(n_rows, n_phrases)``, and the phrases' embeddings. A picture is embedded once."""
    pictures, tokens = PictureList(inputs, "inputs"), _tokens(model, phrases)
    pictures.check(rows)
    processing = Processing(model.preprocessor, model.network)

    def tokens_at(places: np.ndarray) -> list[Processed]:
        return [tokens[place] for place in places]

    def pictures_at(places: np.ndarray) -> list[Processed]:
        return processing.process(pictures, rows[places].tolist())

    by_place = dict(_embeddings(model, run, "phrase", phrases, str, tokens_at))
    directions = np.stack([by_place[place] for place in range(len(phrases))])
    cosines, content = np.empty((len(rows), len(phrases))), partial(_content, pictures)
    for place, embedding in _embeddings(model, run, "picture", rows, content, pictures_at):
        cosines[place] = directions @ embedding
    return cosines, directions


def _embeddings(
    model: Pretrained,
    run: Run,
    unit: str,
    items: Any,
    content: Callable[[Any], Any],
    members_at: Callable[[np.ndarray], list[Processed]],
) -> Iterator[tuple[int, np.ndarray]]:
    """Each item's place and unit vector: first those in memory, and then the others."""
    is_new, keys = np.ones(len(items), dtype=bool), []
    if run.memory is not None:
        keys = [key_of([model.key, unit, content(item)]) for item in items]
        for place, key in enumerate(keys):
            if (known := run.memory.recall(key)) is not None:
                is_new[place] = False
                yield place, known
    new = np.flatnonzero(is_new)
    embed = _judge(_unit_vectors, model.network, Stacking(model.network), len(items))
    tasks = ((new[part], members_at(new[part])) for part in cuts(len(new), run.batch_size))
    for places, embeddings in run.map(embed, tasks, len(new), unit):
        if run.memory is not None:
            run.memory.keep((keys[place] for place in places), embeddings)
        yield from zip(places, embeddings, strict=True)


def _unit_vectors(network: Any, inputs: Any) -> Tensor:
    tower = network.get_text_features if "input_ids" in inputs else network.get_image_features
    output = tower(**inputs)
    return nn.functional.normalize(getattr(output, "pooler_output", output).float())


def _content(pictures: PictureList, row: int) -> Any:
    source = pictures.source(row)
    return file_digest(source) if isinstance(source, Path) else pictures.open(row)


def _tokens(model: Pretrained, phrases: list[str]) -> list[Processed]:
    """Padded to the full length, since SigLIP reads the last position. That harms no other."""
    length = model.network.config.text_config.max_position_embeddings
    encoded = model.tokenizer(phrases, verbose=False)["input_ids"]
    for phrase, ids in zip(phrases, encoded, strict=True):
        if len(ids) > length and phrase not in RIVALS:
            raise ValueError(
                f"The phrase {brief(phrase, 60)} has {len(ids)} tokens, and the model takes "
                f"{length}. Shorten it."
            )
    options = {"padding": "max_length", "max_length": length, "return_tensors": "pt"}
    padded = model.tokenizer(phrases, truncation=True, **options)
    return [
        Processed(place, {name: values[place] for name, values in padded.items()})
        for place in range(len(phrases))
    ]
