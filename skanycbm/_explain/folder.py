"""The folder in which `explain_model` keeps its work, and the commands that go on from there."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import joblib

from skanycbm._data.files.sheets.formulas import to_csv
from skanycbm._data.files.staging import is_vacant
from skanycbm._data.stack import LayerStack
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
    names = sorted(own.name for own in path.iterdir() if not own.name.startswith("."))
    if others := [name for name in names if name not in ours]:
        raise FileExistsError(
            f"'{path}' also holds {listing(others, 3)}, which would be lost. Move that away, or "
            "name a new folder."
        )


def input_records(exhibits: Exhibits, true_classes: list[Any] | None) -> list[dict[str, Any]]:
    """Each input's `text`; for a picture that is its name, and a file also has its `picture`."""
    records: list[dict[str, Any]] = []
    for row in range(len(exhibits.entries)):
        if isinstance(exhibits, Texts):
            records.append({"text": exhibits[row]})
        else:
            records.append({"text": exhibits.pictures.file_name(row) or f"Picture {row}"})
            if exhibits.pictures.file_name(row):
                records[-1]["picture"] = str(exhibits.pictures.source(row))
        if true_classes is not None:
            records[-1]["true_class"] = true_classes[row]
    return records


def save(
    folder: Path, stack: LayerStack, dictionary: Any, model: Any, records: list[dict[str, Any]]
) -> None:
    """All but the report and the token rows."""
    stack.save(folder / LAYERS)
    table: Any = stack.concepts
    floats = table.select_dtypes("floating").columns
    table[floats] = table[floats].map("{:.6g}".format, na_action="ignore")
    (folder / CONCEPTS).write_text(to_csv(table), encoding="utf-8")
    joblib.dump(model, folder / MODEL)
    if dictionary is not None:
        joblib.dump(dictionary, folder / DICTIONARY)
    lines = (json.dumps(record, default=str) + "\n" for record in records)
    (folder / INPUTS).write_text("".join(lines), encoding="utf-8")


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
