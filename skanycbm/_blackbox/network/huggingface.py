"""Conventions of transformers and sentence-transformers, which are not imported for them."""

import re
from collections import Counter
from collections.abc import Callable, Mapping
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from skanycbm._blackbox.network.batches import tensors_in
from skanycbm._messages.wording import brief, listing, shortened
from skanycbm._numerics.backend import from_tensor

UNLIMITED = 10**9
"""A tokenizer without a limit gives one above this."""

TASKS = {
    "single_label_classification": "classification",
    "multi_label_classification": "multilabel",
    "regression": "regression",
}

HIDDEN_STATES = "hidden_states"
NUMBERED = re.compile(rf"{HIDDEN_STATES}\.(\d+)")

_CAPTURE_FLAG = "_output_capturing_hooks_installed"

SENTENCE = "sentence_embedding"
NEWEST_FIRST = (SENTENCE, "token_embeddings")
"""A sentence model passes one dict along, and each module adds its output to it."""


# Models and tokenizers


def _configured(module: nn.Module, name: str, default: Any = None) -> Any:
    """From its own configuration or, under a wrapper, from that of the model inside."""
    configured = module if hasattr(module, "config") else only_model_in(module)
    return getattr(getattr(configured, "config", None), name, default)


def is_model(module: nn.Module) -> bool:
    """Whether a module is a whole model, encoder or decoder."""
    return hasattr(module, "main_input_name")


def is_encoder_decoder(module: nn.Module) -> bool:
    return bool(getattr(getattr(module, "config", None), "is_encoder_decoder", False))


def is_tokenizer(thing: Any) -> bool:
    return callable(thing) and hasattr(thing, "model_max_length")


def check_is_tokenizer(tokenizer: Any) -> None:
    if not is_tokenizer(tokenizer):
        raise TypeError(
            f"tokenizer={brief(tokenizer)} is not a Hugging Face tokenizer. Pass "
            "AutoTokenizer.from_pretrained(name)."
        )
    check_has_vocabulary(tokenizer)


def check_has_vocabulary(tokenizer: Any) -> None:
    """From a folder without its files, transformers builds one that knows a token at most."""
    if len(tokenizer) - len(set(tokenizer.all_special_ids)) <= 1:
        raise ValueError(
            "The tokenizer has no vocabulary, so every text would get the same embedding. A "
            "model's folder needs the files of tokenizer.save_pretrained too."
        )


def learned_positions(network: nn.Module) -> int | None:
    """The tokens that a table of positions has room for. RoBERTa's start after its padding's."""
    stated = _configured(network, "max_position_embeddings")
    for path, part in network.named_modules():
        is_table = isinstance(part, nn.Embedding) and re.search(r"(position\w*|wpe)$", path)
        if is_table and stated and part.num_embeddings >= stated:
            return stated if part.padding_idx is None else stated - part.padding_idx - 1
    return None


def most_tokens(network: nn.Module, tokenizer: Any) -> int | None:
    """The longest text that both are meant for, if either has a limit."""
    stated = _configured(network, "max_position_embeddings")
    limits = tokenizer.model_max_length, stated, learned_positions(network)
    return min((limit for limit in limits if limit and 0 < limit < UNLIMITED), default=None)


def special_ids(tokenizer: Any) -> list[int]:
    """With those of a chat's template, and without the one that stands for unknown words."""
    added = [index for index, token in tokenizer.added_tokens_decoder.items() if token.special]
    special = {*tokenizer.all_special_ids, *added}
    # GPT-2 has one token for all roles, and no word is unknown to it.
    return list(special - ({tokenizer.unk_token_id} - {tokenizer.eos_token_id}))


def render_chat(tokenizer: Any, chat: Any, index: int) -> str:
    try:
        return tokenizer.apply_chat_template(list(chat), tokenize=False)
    # A template raises what its author chose.
    except Exception as error:
        raise ValueError(
            f"Text {index} is a chat that the tokenizer's chat template does not take. Choose a "
            f"chat model, or pass strings. The cause: {shortened(error, 200)}"
        ) from error


def is_rendered_chat(tokenizer: Any, text: str) -> bool:
    """Whether a template has written the opening token, which the tokenizer would add again."""
    has_template = getattr(tokenizer, "chat_template", None) and tokenizer.bos_token
    return bool(has_template) and text.startswith(tokenizer.bos_token)


def as_transform(processor: Any) -> Callable[[Any], Any]:
    """A function from one PIL image to a model's inputs, without an axis of samples."""
    processor = getattr(processor, "image_processor", processor)
    if not hasattr(processor, "preprocess") or not hasattr(processor, "save_pretrained"):
        return processor

    def transform(picture: Any) -> dict[str, Tensor]:
        inputs = processor(images=picture, return_tensors="pt")
        return {name: value[0] for name, value in inputs.items() if isinstance(value, Tensor)}

    return transform


def resized_side(processor: Any) -> int | None:
    """The longest length to which a processor resizes a side, or None if it does not say."""
    processor = getattr(processor, "image_processor", processor)
    if timm_settings := getattr(processor, "data_config", None):
        return max(timm_settings["input_size"])
    if not getattr(processor, "do_resize", False) or not getattr(processor, "size", None):
        return None
    return max(filter(None, dict(processor.size).values()), default=None)


def padding_id(network: nn.Module, tokenizer: Any) -> int:
    """The network's own comes first, since it finds the end of a text by that."""
    candidates = _configured(network, "pad_token_id"), tokenizer.pad_token_id, 0
    n_tokens = _configured(network, "vocab_size") or UNLIMITED
    return next(index for index in candidates if index is not None and 0 <= index < n_tokens)


def skipped_at_the_end(network: nn.Module) -> int | None:
    """A causal classifier reads the last token that has not this id, whatever the mask says."""
    is_causal = hasattr(classifier_in(network), "score")
    return _configured(network, "pad_token_id") if is_causal else None


def logits_in(output: Any) -> Any:
    """The part of a network's output that a head gives."""
    return output.get("logits") if isinstance(output, Mapping) else output


def scores_in(output: Any, n_rows: int, network: nn.Module | None = None) -> np.ndarray:
    return from_tensor(score_tensor(output, n_rows, network).cpu().double())


def score_tensor(output: Any, n_rows: int, network: nn.Module | None = None) -> Tensor:
    """A network's ``(n_rows, n_outputs)`` outputs. Its ``squeeze()`` may have dropped an axis."""
    logits = logits_in(output)
    scores = logits if torch.is_tensor(logits) else _scores_among(network, [*tensors_in(logits)])
    if scores is not None and scores.is_floating_point():
        lengths = [length for length in scores.shape if length > 1]
        if len(lengths) <= 1 if n_rows == 1 else len(lengths) <= 2 and len(scores) == n_rows:
            return scores.reshape(n_rows, -1)
    given = "no logits" if scores is None else f"{scores.dtype} of shape {tuple(scores.shape)}"
    raise ValueError(
        f"The network gives {given}, and not one row of scores for each input. Load the model "
        "together with its classifier, or wrap it in a module that returns those scores."
    )


def _scores_among(network: nn.Module | None, tensors: list[Tensor]) -> Tensor | None:
    """The first, unless that holds the features from which a linear layer gives another."""
    if network is None or len(tensors) < 2:
        return next(iter(tensors), None)
    first, *others = tensors
    linears = (part for part in network.modules() if isinstance(part, nn.Linear))
    for other, linear in product(others, linears):
        sizes = other.shape[1:] + first.shape[1:]
        if linear.weight.shape == sizes and linear.weight.dtype == first.dtype == other.dtype:
            given = nn.functional.linear(first, linear.weight, linear.bias)
            # An activation may come between them, and then the narrower one is the scores.
            is_narrower = linear.out_features < linear.in_features
            if given.shape == other.shape and (is_narrower or given.allclose(other, atol=1e-5)):
                return other
    return first


def n_cached(arguments: Mapping[str, Any]) -> int | None:
    """The tokens in a call's key-value cache; None if it holds some and does not say how many."""
    for name, value in arguments.items():
        if hasattr(value, "get_seq_length"):
            try:
                return int(value.get_seq_length())
            except ValueError:  # The cache of a model without attention has no length.
                return None if getattr(value, "has_previous_state", bool)() else 0
        is_legacy = isinstance(value, tuple | list) and ("past" in name or "cache" in name)
        if is_legacy and next(tensors_in(value), None) is not None:
            return None
    return 0


def n_given(arguments: Mapping[str, Any]) -> int | None:
    """A call's tokens, if its head may get only the last of them, as it does in `generate`."""
    keep, ids = arguments.get("logits_to_keep"), token_ids_in(arguments)
    return ids.shape[1] if isinstance(keep, int) and keep and ids is not None else None


# Classifiers


def classifier_in(network: nn.Module) -> Any:
    """The model whose configuration describes the outputs. A body under a user's head does not."""
    model = only_model_in(network)
    if model is None or model is network:
        return model
    inside = set(map(id, model.parameters()))
    has_all_weights = all(id(weight) in inside for weight in network.parameters())
    return model if has_all_weights and model.base_model is not model else None


def task_of(network: nn.Module) -> str | None:
    """The one that its configuration states, as training does."""
    model = classifier_in(network)
    return None if model is None else TASKS.get(_configured(model, "problem_type"))


def class_names(network: nn.Module) -> list[str]:
    """A name that stands twice, as ImageNet's "crane" does, gets its position."""
    model = classifier_in(network)
    by_place = {} if model is None else _configured(model, "id2label") or {}
    names = [str(by_place[place]) for place in sorted(by_place, key=int)]
    if names == ["LABEL_0"]:
        return []
    counts = Counter(names)
    return [f"{name} ({place})" if counts[name] > 1 else name for place, name in enumerate(names)]


def name_of(network: nn.Module) -> str:
    """Without its publisher, or the folders above it."""
    return Path(getattr(classifier_in(network), "name_or_path", "")).name or "the model"


def parts_of(holder: Any) -> tuple[Any, Any, str | None, int | None] | None:
    """A pipeline's or a cross-encoder's network and reader, and any task and limit that it sets."""
    if isinstance(holder, nn.Module):
        is_cross_encoder = sorting_methods(holder) == ["predict"]
        limit = getattr(holder, "max_seq_length", None)
        return (holder.model, holder.tokenizer, None, limit) if is_cross_encoder else None
    if not hasattr(holder, "postprocess"):
        return None
    if holder.task not in ("text-classification", "sentiment-analysis", "image-classification"):
        raise ValueError(
            f"net is a pipeline for {holder.task}, whose outputs are not its network's. Pass a "
            "function that calls it on a list of inputs, and returns their classes or scores."
        )
    settings = vars(holder)["_preprocess_params"] | vars(holder)["_postprocess_params"]
    function = settings.get("function_to_apply")
    is_sigmoid = getattr(function, "value", function) == "sigmoid"
    reader = holder.image_processor if holder.task == "image-classification" else holder.tokenizer
    return holder.model, reader, "multilabel" if is_sigmoid else None, settings.get("max_length")


# Masks


def decoders_of(parts: Mapping[str, nn.Module]) -> set[str]:
    """Among a network's modules by path, the decoders of an encoder-decoder."""
    if not any(map(is_encoder_decoder, parts.values())):
        return set()
    return {path for path in parts if path.rpartition(".")[2] == "decoder"}


def mask_for_positions(network: nn.Module, mask: Tensor, n_positions: int) -> Tensor:
    """Whisper's mask counts frames, of which its convolutions keep every second."""
    takes_frames = getattr(network, "main_input_name", "") == "input_features"
    if takes_frames and mask.ndim == 2 and mask.shape[1] % n_positions == 0:
        return mask[:, :: mask.shape[1] // n_positions]
    return mask


def token_ids_in(arguments: Mapping[str, Any]) -> Tensor | None:
    ids = arguments.get("input_ids")
    return ids if isinstance(ids, Tensor) and ids.ndim == 2 else None


# Hidden states


def hidden_states_in(output: Any, wanted: list[str] | None) -> dict[str, Any]:
    """The `wanted` states by name, or all."""
    states = output.get(HIDDEN_STATES) if isinstance(output, Mapping) else None
    states = getattr(output, HIDDEN_STATES, states)
    if not isinstance(states, list | tuple) or not states:
        raise ValueError(
            f"layers={HIDDEN_STATES!r}, but the output has no such list. A forward function must "
            "return module(..., output_hidden_states=True). For a model with two parts, pass one "
            "of them, such as module.get_encoder(), or name the layers."
        )
    named = {f"{HIDDEN_STATES}.{index}": state for index, state in enumerate(states)}
    if missing := [name for name in wanted or () if name not in named]:
        raise ValueError(
            f"layers has {listing(missing)}, but the model's hidden states run from 0 to "
            f"{len(named) - 1}. Choose among those."
        )
    return {name: state for name, state in named.items() if wanted is None or name in wanted}


def only_model_in(network: nn.Module) -> Any:
    """The outermost whole model in a network, if there is just one."""
    if is_model(network):
        return network
    models = [model for part in network.children() if (model := only_model_in(part)) is not None]
    return models[0] if len(models) == 1 else None


def trial_inputs(model: Any) -> dict[str, Tensor]:
    """One made-up input, of the kind and size that a model's configuration states."""
    name, side = model.main_input_name, _configured(model, "image_size", 224)
    if name == "input_ids":
        return {name: torch.arange(3, 8)[None]}
    shapes = {
        "pixel_values": (_configured(model, "num_channels", 3), *np.broadcast_to(side, 2)),
        "input_values": (16_000,),
        "input_features": (
            _configured(model, "num_mel_bins", 80),
            2 * _configured(model, "max_source_positions", 100),
        ),
    }
    noise = torch.randn(1, *shapes[name], generator=torch.Generator().manual_seed(0))
    return {name: noise.to(model.dtype)}


# The hooks that transformers 5 adds for hidden states. It has no public way to reach them.


def has_capture_hooks(network: nn.Module) -> bool:
    return any(vars(part).get(_CAPTURE_FLAG) for part in network.modules())


def remove_capture_hooks(network: nn.Module) -> None:
    """They cannot be pickled, and transformers adds them again when it needs them."""
    for part in network.modules():
        vars(part).pop(_CAPTURE_FLAG, None)
        for key in _capture_hooks(part):
            del vars(part)["_forward_hooks"][key]


def capture_last(module: nn.Module) -> None:
    """Let them run after our hooks, so that the hidden states show what ours put in."""
    for key in _capture_hooks(module):
        vars(module)["_forward_hooks"].move_to_end(key)


def _capture_hooks(module: nn.Module) -> list[int]:
    hooks = vars(module)["_forward_hooks"].items()
    return [key for key, hook in hooks if getattr(hook, "__name__", "") == "output_capturing_hook"]


# sentence-transformers


def sorting_methods(module: nn.Module) -> list[str]:
    """The methods that sort their inputs by length."""
    makers = {kind.__module__.partition(".")[0] for kind in type(module).mro()}
    names = ("encode", "predict") if "sentence_transformers" in makers else ()
    return [name for name in names if hasattr(type(module), name)]


def sentence_order(computed: Tensor | None, returned: Any) -> np.ndarray | slice:
    """Where each input's row was in the pass: `encode` sorts texts, and puts only its result back.

    That result may be cut short or normalised. Anything else leaves the rows as they ran.
    """
    if computed is None or not isinstance(returned, np.ndarray | Tensor):
        return slice(None)
    if computed.ndim != 2 or returned.ndim != 2 or returned.shape[1] > computed.shape[1]:
        return slice(None)
    ours, theirs = (
        nn.functional.normalize(torch.as_tensor(rows).cpu().double())
        for rows in (computed[:, : returned.shape[1]], returned)
    )
    distances, nearest = torch.cdist(theirs, ours).min(dim=1)
    return nearest.numpy() if len(ours) == len(theirs) and distances.max() < 0.02 else slice(None)
