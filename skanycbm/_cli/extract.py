"""Run a Hugging Face model over texts or pictures, and write its layers to a folder."""

import argparse
import warnings
from typing import Any

import numpy as np

from skanycbm._blackbox.extraction.function import extract_layers
from skanycbm._cli.inputs import add_input_arguments, add_model_options, read_inputs
from skanycbm._cli.options import SEVERAL, add_out_options
from skanycbm._data.files.layer_folder import check_replaceable
from skanycbm._data.files.workspace import check_writable
from skanycbm._messages.wording import listing
from skanycbm._numerics.backend import Backend

POOLS = "mean", "first", "last", "tokens", "words"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="a model's name on the Hugging Face Hub, or its folder")
    add_input_arguments(parser)
    add_out_options(parser, "DIR", "the layer folder")
    add("--layers", metavar="NAME", help="modules, or hidden_states.N (default: all N)", **SEVERAL)
    add("--pool", choices=POOLS, default="mean", help="over tokens or patches (default: mean)")
    add("--dtype", choices=["float16", "float32"], default="float32", help="of the stored layers")
    add_model_options(parser)


def run(options: argparse.Namespace) -> None:
    check_replaceable(options.out, options.overwrite)
    check_writable(options.out)
    Backend.on(options.device)
    inputs = read_inputs(options)
    values, are_pictures = inputs.values, inputs.are_pictures
    if options.pool == "words":
        if not all(isinstance(text, str) for text in values):
            raise ValueError("--pool words takes plain texts. Pass --pool tokens.")
        values = [text.split() for text in values]
    # Imported here so that the other commands do not load torch.
    from skanycbm._blackbox.network.hub import load_body

    network, preprocessor, missing = load_body(options.model, "MODEL", for_pictures=are_pictures)
    how = {name: getattr(options, name) for name in ("pool", "batch_size", "max_length", "dtype")}
    how["processor" if are_pictures else "tokenizer"] = preprocessor
    how["layers"] = options.layers or "hidden_states"
    network.to(options.device)
    if missing:
        _check_not_needed(missing, network, values[:1], how)
    labels = {"ids": inputs.ids, "concepts": inputs.classes}
    stack = extract_layers(
        network, values, path=options.out, overwrite=options.overwrite, **labels, **how
    )
    print(f"Read {inputs.summary}\n{stack}\nWrote {options.out}")


def _check_not_needed(missing: dict[str, Any], network: Any, trial: Any, how: Any) -> None:
    """Weights that the files lack become NaN, which shows in any layer that depends on them."""
    for weight in missing.values():
        weight.data.fill_(np.nan)
    with warnings.catch_warnings(action="ignore"):
        stack = extract_layers(network, trial, check=False, verbose=False, **how)
    if random := [name for name in stack.names if np.isnan(stack[name]).any()]:
        raise ValueError(
            f"MODEL's files lack the weights {listing(missing, 2)} of a {type(network).__name__}, "
            f"so {listing(random, 2)} would be random. Load the model's own class in Python, and "
            "pass it to extract_layers."
        )
