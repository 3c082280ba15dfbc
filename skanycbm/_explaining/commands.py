"""The commands with which a report ends."""

from collections.abc import Mapping
from typing import Any

from skanycbm._explaining.folder import INPUTS, LAYERS, MODEL

CONFIRM = f"""\
model = joblib.load("{MODEL}")
edited = skanycbm.extract_layers(net, versions, model.target_layer_, ...)
skanycbm.find_shortcuts(model, edited, concepts={{"suspect": has_it}}, pairs=originals)"""


def next_steps(record: Mapping[str, Any], *, is_saved: bool) -> list[tuple[str, str]]:
    """Each step's purpose and command. `record` is the first line of the file of inputs."""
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
            "without it, and compare them in Python. ConceptEraser can then remove it.",
            CONFIRM,
        ),
    ]
