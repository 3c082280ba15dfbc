"""The folder in which `explain_model` keeps what other commands go on from."""

import json
from pathlib import Path
from typing import Any

import joblib

from skanycbm._data.stack import LayerStack
from skanycbm._inputs.exhibits import Exhibits, Texts
from skanycbm._io.sheets.formulas import to_csv
from skanycbm._io.staging import is_vacant
from skanycbm._messages import listing, parameter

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
