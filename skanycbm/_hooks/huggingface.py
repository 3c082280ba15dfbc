"""The conventions and private names of transformers and sentence-transformers.

Neither is imported, except to load a model by its name.
"""

import inspect
import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from skanycbm._messages import listing, shortened

# Loading


def load_text_model(name: str, argument: str) -> tuple[Any, Any]:
    """The model without any head, or an encoder-decoder's encoder, and its tokenizer.

    None of the model's own code is run.
    """
    try:
        import transformers
    except ImportError as error:
        raise ImportError("extract needs transformers. Run 'pip install transformers'.") from error
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        network = transformers.AutoModel.from_pretrained(name, trust_remote_code=False)
    except (OSError, ValueError) as error:
        raise ValueError(
            f"{argument} {name!r} cannot be loaded as a text model. Pass its name on the Hugging "
            f"Face Hub, or a folder from save_pretrained. The cause: {shortened(error)}"
        ) from error
    return network.get_encoder() if is_encoder_decoder(network) else network, tokenizer


# Models and tokenizers

UNLIMITED = 10**9
"""A tokenizer without a limit gives one above this."""


def _configured(module: nn.Module, name: str, default: Any = None) -> Any:
    return getattr(getattr(module, "config", None), name, default)


def is_model(module: nn.Module) -> bool:
    """Whether a module is a whole model, encoder or decoder."""
    return hasattr(module, "main_input_name")


def is_encoder_decoder(module: nn.Module) -> bool:
    return bool(_configured(module, "is_encoder_decoder"))


def is_tokenizer(thing: Any) -> bool:
    return callable(thing) and hasattr(thing, "model_max_length")


def most_tokens(network: nn.Module, tokenizer: Any) -> int | None:
    """The longest text that both take, if either has a limit."""
    stated = tokenizer.model_max_length, _configured(network, "max_position_embeddings")
    return min((limit for limit in stated if limit and 0 < limit < UNLIMITED), default=None)


def padding_id(network: nn.Module, tokenizer: Any) -> int:
    candidates = tokenizer.pad_token_id, _configured(network, "pad_token_id"), 0
    return next(candidate for candidate in candidates if candidate is not None)


def logits_in(output: Any) -> Any:
    """The part of a network's output that a head gives."""
    return output.get("logits") if isinstance(output, Mapping) else output


def cached_length(argument: Any) -> int | None:
    """The number of tokens in a key-value cache; None for anything else."""
    return argument.get_seq_length() if hasattr(argument, "get_seq_length") else None


# Masks

KEEP_MASKS = ("attention_mask", "decoder_attention_mask")
"""The names of masks, which are 0 at padding."""

IGNORED_LABEL = -100


def decoders_of(parts: Mapping[str, nn.Module]) -> set[str]:
    """Among a network's modules by path, the decoders of an encoder-decoder."""
    if not any(map(is_encoder_decoder, parts.values())):
        return set()
    return {path for path in parts if path.rpartition(".")[2] == "decoder"}


def takes_only_images(parameters: list[str]) -> bool:
    """From the names of a module's parameters."""
    return parameters[:1] == ["pixel_values"] and "attention_mask" not in parameters


def mask_for_positions(network: nn.Module, mask: Tensor, n_positions: int) -> Tensor:
    """Whisper's mask counts frames, of which its convolutions keep every second."""
    takes_frames = getattr(network, "main_input_name", "") == "input_features"
    if takes_frames and mask.ndim == 2 and mask.shape[1] % n_positions == 0:
        return mask[:, :: mask.shape[1] // n_positions]
    return mask


def mask_of_labels(arguments: Mapping[str, Any]) -> Tensor | None:
    """A decoder's real tokens, if a call's labels show any padding."""
    labels = arguments.get("labels")
    if isinstance(labels, Tensor) and (labels == IGNORED_LABEL).any():
        return labels != IGNORED_LABEL
    return None


def token_ids_in(arguments: Mapping[str, Any]) -> Tensor | None:
    ids = arguments.get("input_ids")
    return ids if isinstance(ids, Tensor) and ids.ndim == 2 else None


def is_shifted(ids: Tensor, source: Tensor) -> bool:
    """Given no target, BART and T5 decode the source moved one place on, padding and all."""
    return ids.shape == source.shape and ids[:, 1:].equal(source[:, :-1].to(ids.device))


# Hidden states

HIDDEN_STATES = "hidden_states"
NUMBERED = re.compile(rf"{HIDDEN_STATES}\.(\d+)")

ASK_FOR_HIDDEN_STATES = {"output_hidden_states": True}


def check_has_hidden_states(module: nn.Module) -> None:
    parameters = inspect.signature(module.forward).parameters.values()
    if not any(p.name == "output_hidden_states" or p.kind is p.VAR_KEYWORD for p in parameters):
        raise ValueError(
            f"layers={HIDDEN_STATES!r} needs a Hugging Face model, but {type(module).__name__} "
            "takes no output_hidden_states. Name layers from module.named_modules()."
        )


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


def hidden_state_module(network: nn.Module, index: int, argument: str) -> tuple[str, bool]:
    """The path of the module that a hidden state comes from, and whether it is that one's input.

    The first state is the blocks' input. The last has been through whatever closes them.
    """
    lists = dict(_block_lists(network, "", None))
    problem = f"{argument} is '{HIDDEN_STATES}.{index}', but this {type(network).__name__} has"
    if len(lists) != 1:
        raise ValueError(
            f"{problem} no single list of transformer blocks. Pass the network or the part of it "
            f"that the layer came from, or a name from module.named_modules() as {argument}=."
        )
    ((path, n_blocks),) = lists.items()
    if index > n_blocks:
        raise ValueError(f"{problem} {n_blocks} blocks. Pass the network that the layer came from.")
    if index == n_blocks:
        return path.rpartition(".")[0], False
    if index == 0:
        return f"{path}.0", True
    return f"{path}.{index - 1}", False


def _block_lists(module: nn.Module, path: str, depth: Any) -> Iterator[tuple[str, int]]:
    depth = _configured(module, "num_hidden_layers", depth)
    if isinstance(module, nn.ModuleList) and depth is not None:
        if len(module) == depth:
            yield path, depth
        return
    for name, child in module.named_children():
        yield from _block_lists(child, f"{path}.{name}".lstrip("."), depth)


# The hooks that transformers 5 adds for hidden states. It has no public way to reach them.

_CAPTURE_FLAG = "_output_capturing_hooks_installed"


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

SENTENCE = "sentence_embedding"
NEWEST_FIRST = (SENTENCE, "token_embeddings")
"""A sentence model passes one dict along, and each module adds its output to it."""


def is_sentence_model(module: nn.Module) -> bool:
    makers = {kind.__module__.partition(".")[0] for kind in type(module).mro()}
    return "sentence_transformers" in makers and hasattr(module, "encode")


def call_sentence_model(model: Any, batch: Any) -> Any:
    """Texts go through `encode`, which adds the model's prompt. Tokens go in as one dict."""
    if isinstance(batch, Mapping):
        return model(dict(batch))
    return model.encode(list(batch), batch_size=len(batch), show_progress_bar=False)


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
