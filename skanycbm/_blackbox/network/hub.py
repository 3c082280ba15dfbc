"""Loading a Hugging Face model by its name or folder. None of its own code is run."""

import inspect
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from torch import nn

from skanycbm._blackbox.network.huggingface import is_encoder_decoder
from skanycbm._messages.wording import listing, shortened

AUTO_CLASSES = {
    ("body", "texts"): ("AutoModel", "AutoTokenizer"),
    ("body", "pictures"): ("AutoModel", "AutoImageProcessor"),
    ("classifier", "texts"): ("AutoModelForSequenceClassification", "AutoTokenizer"),
    ("classifier", "pictures"): ("AutoModelForImageClassification", "AutoImageProcessor"),
    ("labeler", "texts"): ("AutoModelForSequenceClassification", "AutoTokenizer"),
    ("labeler", "pictures"): ("AutoModelForZeroShotImageClassification", "AutoProcessor"),
}

EXTRAS = "timm", "peft"
"""Packages that only some checkpoints need."""


class Loaded(NamedTuple):
    network: nn.Module
    preprocessor: Any
    """A tokenizer, or an image processor."""
    missing: dict[str, nn.Parameter]
    """The network's weights that its files lack, and that are random."""


@contextmanager
def _loading(name: str, argument: str, kind: str) -> Iterator[Any]:
    """Yield transformers, and word whatever goes wrong with it."""
    try:
        import transformers
    except ImportError as error:
        raise ImportError(
            f"{argument} needs transformers. Run: pip install 'skanycbm[hub]'"
        ) from error
    verbosity = transformers.logging.get_verbosity()
    try:
        # Its report would list an unused head as unexpected. What is missing is ours to judge.
        transformers.logging.set_verbosity_error()
        yield transformers
    except ImportError as error:
        package = next((word for word in EXTRAS if re.search(rf"\b{word}\b", str(error))), None)
        remedy = f"It needs {package}. Run: pip install {package}" if package else shortened(error)
        raise ImportError(f"{argument} {name!r} cannot be loaded. {remedy}") from error
    # A damaged checkpoint surfaces as whatever its reader raises.
    except Exception as error:
        raise ValueError(
            f"{argument} {name!r} cannot be loaded as a model of {kind}. Pass its name on the "
            "Hugging Face Hub, or a folder in which save_pretrained wrote both the model and its "
            f"tokenizer or processor. The cause: {shortened(error)}"
        ) from error
    finally:
        transformers.logging.set_verbosity(verbosity)


def load_config(name: str, argument: str) -> Any:
    with _loading(name, argument, "texts or pictures") as transformers:
        source = _source(transformers, name, "config.json")
        return transformers.AutoConfig.from_pretrained(source, trust_remote_code=False)


def _base_of(transformers: Any, name: str) -> str | None:
    """The model that an adapter, such as a LoRA, was trained on; None for a whole model."""
    file = transformers.utils.find_adapter_config_file(name)
    return file and json.loads(Path(file).read_bytes())["base_model_name_or_path"]


def _source(transformers: Any, name: str, file: str) -> str:
    """What an adapter's folder lacks comes from its base."""
    base = _base_of(transformers, name)
    return name if base is None or transformers.utils.has_file(name, file) else base


def _load(
    name: str, argument: str, role: str, for_pictures: bool | None, *, merges: bool = True
) -> Loaded:
    config = load_config(name, argument)
    if for_pictures is None:
        from transformers import MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING

        for_pictures = type(config) in MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING
    kind = "pictures" if for_pictures else "texts"
    model, preprocessor = AUTO_CLASSES[role, kind]
    options = {"output_loading_info": True, "ignore_mismatched_sizes": True}
    with _loading(name, argument, kind) as transformers:
        load = partial(
            getattr(transformers, model).from_pretrained, trust_remote_code=False, **options
        )
        if role == "classifier" and (base := _base_of(transformers, name)):
            network, report = _with_adapter(partial(load, base), config, name, merges)
        else:
            network, report = load(name)
        file = "preprocessor_config.json" if for_pictures else "tokenizer_config.json"
        source = _source(transformers, name, file)
        reader = getattr(transformers, preprocessor).from_pretrained(
            source, trust_remote_code=False
        )
    if mismatched := sorted(path for path, *_ in report["mismatched_keys"]):
        raise ValueError(
            f"{argument} {name!r} has {listing(mismatched, 2)} in other sizes than its config.json "
            "states. Save the model again, with the number of labels that it was trained for."
        )
    weights = network.named_parameters()
    missing = {path: weight for path, weight in weights if path in report["missing_keys"]}
    return Loaded(network, reader, missing)


def _with_adapter(
    load_base: Any, config: Any, name: str, merges: bool
) -> tuple[Any, dict[str, Any]]:
    """The base with its adapter. Only the adapter's head says how wide the base's must be."""
    import peft

    weights = peft.load_peft_weights(name, device="cpu")
    saved = {path.removeprefix("base_model.model."): weight for path, weight in weights.items()}
    for path, weight in saved.items():
        if re.fullmatch(r"(classifier|score)(\.out_proj|\.\d)?\.weight", path):
            config.num_labels = len(weight)
    base, report = load_base(config=config)
    lacking = {*report["missing_keys"], *(path for path, *_ in report["mismatched_keys"])}
    adapted = peft.PeftModel.from_pretrained(base, name)
    network: Any = adapted.merge_and_unload() if merges else adapted
    network.name_or_path = name
    return network.eval(), {"missing_keys": lacking - saved.keys(), "mismatched_keys": []}


def load_body(name: str, argument: str, *, for_pictures: bool) -> Loaded:
    """A model without any head: its tower for pictures, or an encoder-decoder's encoder."""
    whole = _load(name, argument, "body", for_pictures)
    tower = "vision_model" if for_pictures else "text_model"
    network: Any = getattr(whole.network, tower, whole.network)
    if is_encoder_decoder(network) and not for_pictures:
        network = network.get_encoder()
    kind, needed = ("pictures", "pixel_values") if for_pictures else ("texts", "input_ids")
    if needed not in inspect.signature(network.forward).parameters:
        raise ValueError(f"{argument} {name!r} takes no {kind}. Choose a model that does.")
    return whole._replace(network=network)


def load_labeler(name: str, argument: str, *, for_pictures: bool) -> Loaded:
    """An image-text model, or an entailment model."""
    return _load(name, argument, "labeler", for_pictures)


def load_classifier(
    name: str, argument: str, *, for_pictures: bool | None = None, merges: bool = True
) -> tuple[nn.Module, Any]:
    """A model with a trained head, and its tokenizer or processor. By default, of either kind."""
    network, reader, missing = _load(name, argument, "classifier", for_pictures, merges=merges)
    if missing:
        raise ValueError(
            f"{argument} {name!r} has no trained classifier: its files lack {listing(missing, 2)}. "
            "Choose a fine-tuned model. To study this one's layers, use skanycbm extract."
        )
    return network, reader
