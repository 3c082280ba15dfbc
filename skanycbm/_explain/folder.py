"""The folder in which `explain_model` keeps its work, and the commands that go on from there."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import joblib
import numpy as np

from skanycbm._data.files.sheets.formulas import to_csv
from skanycbm._data.files.staging import is_vacant
from skanycbm._data.stack import LayerStack
from skanycbm._explain.result import Explanation
from skanycbm._messages.wording import listing, parameter
from skanycbm._report.exhibits import Exhibits, Texts

REPORT, LAYERS, TOKENS, CONCEPTS = "report.html", "layers", "tokens", "concepts.csv"
MODEL, DICTIONARY, INPUTS = "model.joblib", "dictionary.joblib", "inputs.jsonl"


def check_replaceable(path: Path, overwrite: bool) -> None:
    """An empty folder is, and with `overwrite` so is one that holds nothing but an explanation."""
    if is_vacant(path):
        return
    if not (path / REPORT).is_file() or not (path / LAYERS).is_dir():
        raise FileExistsError(f"'{path}' exists and is no explanation. Name a new folder.")
    if not overwrite:
        raise FileExistsError(
            f"'{path}' holds an earlier explanation. Name a new folder, or pass "
            + parameter("overwrite", True)
            + "."
        )
    ours = REPORT, LAYERS, TOKENS, CONCEPTS, MODEL, DICTIONARY, INPUTS
    names = sorted(entry.name for entry in path.iterdir() if not entry.name.startswith("."))
    if others := [name for name in names if name not in ours]:
        raise FileExistsError(
            f"'{path}' also holds {listing(others, 3)}, which would be lost. Move that away, or "
            "name a new folder."
        )


def input_records(
    exhibits: Exhibits, classes: list[Any], truth: np.ndarray
) -> list[dict[str, Any]]:
    """Each input's `text`; for a picture that is its name, and a file also has its `picture`."""
    records: list[dict[str, Any]] = []
    has_truth = truth.max() >= 0
    for row, place in enumerate(truth):
        if isinstance(exhibits, Texts):
            records.append({"text": exhibits[row]})
        else:
            records.append({"text": exhibits.pictures.file_name(row) or f"Picture {row}"})
            if exhibits.pictures.file_name(row):
                records[-1]["picture"] = str(exhibits.pictures.source(row))
        if has_truth:
            records[-1]["true_class"] = classes[place] if place >= 0 else None
    return records


def save(folder: Path, result: Explanation, records: list[dict[str, Any]]) -> None:
    """All but the token rows, which the extraction has written."""
    stack = result.stack
    table: Any = stack.concepts
    if result.dictionary is not None:
        joblib.dump(result.dictionary, folder / DICTIONARY)
        # So that the teaching page lists a dictionary's concepts in the report's order.
        stack = LayerStack(stack, concepts=table[result.table["concept"]])
        table = stack.concepts
    stack.save(folder / LAYERS)
    floats = table.select_dtypes("floating").columns
    table[floats] = table[floats].map("{:.6g}".format, na_action="ignore")
    (folder / CONCEPTS).write_text(to_csv(table), encoding="utf-8")
    joblib.dump(result.model, folder / MODEL)
    lines = (json.dumps(record, default=str) + "\n" for record in records)
    (folder / INPUTS).write_text("".join(lines), encoding="utf-8")
    result.to_html(folder / REPORT)


def next_steps(
    record: Mapping[str, Any], reader: str | None, pool: str, batch_size: int, *, is_saved: bool
) -> list[tuple[str, str]]:
    """Each step's purpose and command. `record` is the first line of the file of inputs.

    `reader`, `pool` and `batch_size` say how `extract_layers` gets the head's input.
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
            _confirmation(reader, pool, batch_size),
        ),
    ]


def _confirmation(reader: str | None, pool: str, batch_size: int) -> str:
    """Without a tokenizer or a processor, the network takes the versions as one batch."""
    arguments = ["net", "versions" if reader else "[versions]", "model.target_layer_"]
    if reader:
        arguments.append(f"{reader}={reader}")
    if pool != "mean":
        arguments.append(f'pool="{pool}"')
    if batch_size == 1:
        arguments.append("batch_size=1")
    return (
        f'model = joblib.load("{MODEL}")\n'
        f"edited = skanycbm.extract_layers({', '.join(arguments)})\n"
        'study = skanycbm.find_shortcuts(model, edited, concepts={"suspect": has_it}, pairs=ids)'
    )
