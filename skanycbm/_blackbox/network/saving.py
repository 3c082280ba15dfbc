"""Saving a network in the form that its own library loads."""

import errno
from pathlib import Path
from typing import Any

import torch

from skanycbm._blackbox.network import huggingface
from skanycbm._messages.wording import shortened

WEIGHTS = "weights.pt"


def describe_outputs(network: Any, classes: list[Any] | None, task: str | None) -> None:
    """Write what the user said of the outputs into a checkpoint's configuration."""
    if (model := huggingface.classifier_in(network)) is None:
        return
    config = model.config
    if classes is not None and len(classes) == config.num_labels:
        config.id2label = dict(enumerate(map(str, classes)))
        config.label2id = {name: place for place, name in config.id2label.items()}
    # To transformers, one output cannot be a choice between classes.
    if task is not None and (task != "classification" or config.num_labels > 1):
        config.problem_type = next(name for name, ours in huggingface.TASKS.items() if ours == task)


def save_network(folder: Path, network: Any, reader: Any) -> str:
    """Save its tokenizer or processor too, if that can be. Returns the call that loads it."""
    try:
        if hasattr(reader, "save_pretrained"):
            reader.save_pretrained(folder)
        return _save_weights(folder, network)
    except (ImportError, TypeError, ValueError):
        raise
    # The writers of weights and of vocabularies report a full disk as errors of their own.
    except Exception as error:
        raise OSError(errno.ENOSPC, shortened(error).rstrip(".")) from error


def _save_weights(folder: Path, network: Any) -> str:
    if hasattr(network, "save_pretrained") and huggingface.is_model(network):
        if getattr(network, "peft_config", None):
            _save_adapter(folder, network)
            return "peft.PeftModel.from_pretrained(base_model, folder)"
        network.save_pretrained(folder)
        return f"transformers.{type(network).__name__}.from_pretrained(folder)"
    if hasattr(network, "pretrained_cfg"):
        from timm.models import save_for_hf

        save_for_hf(network, folder, safe_serialization=True)
        return 'timm.create_model(f"local-dir:{folder}", pretrained=True)'
    torch.save(
        {name: value.cpu() for name, value in network.state_dict().items()}, folder / WEIGHTS
    )
    return f'net.load_state_dict(torch.load(folder / "{WEIGHTS}"))'


def _save_adapter(folder: Path, network: Any) -> None:
    """Only the active one, and where loaders look: peft gives one with a name a sub-folder."""
    name = getattr(network, "active_adapter", None)
    if isinstance(name, str) and name != "default":
        network.save_pretrained(folder, selected_adapters=[name])
        for file in list((folder / name).iterdir()):
            file.replace(folder / file.name)
        (folder / name).rmdir()
    else:
        network.save_pretrained(folder)
    # This may name the classes. Without need, it would keep transformers from loading the base.
    source = Path(network.name_or_path)
    if (source / "config.json").is_file() and (source / "adapter_config.json").is_file():
        network.config.save_pretrained(folder)
