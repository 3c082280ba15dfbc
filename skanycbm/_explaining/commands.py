"""The commands with which a report ends."""

from collections.abc import Mapping
from typing import Any

from skanycbm._explaining.folder import INPUTS, LAYERS, MODEL


def next_steps(
    record: Mapping[str, Any], options: Mapping[str, str], *, is_saved: bool
) -> list[tuple[str, str]]:
    """Each step's purpose and command. `record` is the first line of the file of inputs.

    `options` are those with which `extract_layers` gets the head's input, as Python code.
    """
    review = f"skanycbm review {MODEL} {LAYERS} --texts {INPUTS}"
    if "picture" in record:
        review += " --image-column picture"
    if "true_class" in record:
        review += " --y-column true_class"
    where = "Run these in the folder that holds this report."
    if not is_saved:
        where = "Call explain_model with path=, and run these in the folder that it writes."
    return [
        (where, ""),
        ("Check a concept's name in a browser, rename it, or teach a new one:", "skanycbm teach ."),
        (
            "Go through the cases in a browser, correct a concept, and see the answer change:",
            review,
        ),
        (
            "Test how well each saved layer holds each concept:",
            f"skanycbm probe {LAYERS} --out probing",
        ),
        (
            "To learn whether a concept causes the answers, make versions of some inputs with and "
            "without it, and compare them in Python. The versions of one input share their entry "
            "in ids. ConceptEraser can then remove the concept.",
            _confirmation(options),
        ),
    ]


def _confirmation(options: Mapping[str, str]) -> str:
    """Without a tokenizer or a processor, the network takes the versions as one batch."""
    is_read = "tokenizer" in options or "processor" in options
    arguments = ["net", "versions" if is_read else "[versions]", "model.target_layer_"]
    arguments += [f"{name}={code}" for name, code in options.items()]
    return (
        f'model = joblib.load("{MODEL}")\n'
        f"edited = skanycbm.extract_layers({', '.join(arguments)})\n"
        'study = skanycbm.find_shortcuts(model, edited, concepts={"suspect": has_it}, pairs=ids)'
    )
