"""The folder in which `explain_model` keeps its work.

Format 2 adds ``explanation.json``, with the `format_version`, and ``edits/``. Its pictures' paths
start from the folder, where those of format 1 are absolute.
"""

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import joblib

from skanycbm._blackbox.running.outputs import CLASSES
from skanycbm._data.files.layer_folder import layer_files
from skanycbm._data.files.receipts import RECEIPT, check_holds_only, read_receipt
from skanycbm._data.files.sheets.formulas import to_csv
from skanycbm._data.files.staging import is_vacant, write_text
from skanycbm._data.stack import LayerStack
from skanycbm._editing.edits.files import edit_files
from skanycbm._explain.answers import Answers
from skanycbm._explain.result import Explanation
from skanycbm._messages.wording import parameter
from skanycbm._report.exhibits import Exhibits, Texts

FORMAT_VERSION = 2
MANIFEST = "explanation.json"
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
    check_holds_only(path, read_receipt(path / RECEIPT) or _usual_files(path))


def is_explanation(path: Path) -> bool:
    return (path / INPUTS).is_file() and (path / LAYERS).is_dir()


def _usual_files(path: Path) -> set[str]:
    """Those of an explanation that has no receipt, as in format 1."""
    stacks = {f"{part}/{name}" for part in (LAYERS, TOKENS) for name in layer_files(path / part)}
    return {REPORT, CONCEPTS, MODEL, DICTIONARY, INPUTS, MANIFEST, *stacks}


def input_records(exhibits: Exhibits, answers: Answers) -> Iterator[dict[str, Any]]:
    """Each input's `text`; for a picture that is its name, and a file also has its `picture`."""
    has_truth = answers.run.task == CLASSES and answers.is_known.any()
    for row, place in enumerate(answers.truth):
        if isinstance(exhibits, Texts):
            record: dict[str, Any] = {"text": exhibits[row]}
        elif name := exhibits.pictures.file_name(row):
            record = {"text": name, "picture": str(exhibits.pictures.source(row))}
        else:
            record = {"text": f"Picture {row}"}
        if has_truth:
            record["true_class"] = answers.run.names[place] if place >= 0 else None
        yield record


def read_records(folder: Path) -> list[dict[str, Any]]:
    """The `input_records` of a saved explanation, wherever it has been moved with its pictures."""
    if (folder / MANIFEST).exists():
        version = json.loads((folder / MANIFEST).read_bytes())["format_version"]
        if version > FORMAT_VERSION:
            raise ValueError(
                f"The explanation '{folder}' has format version {version}, and this release reads "
                f"up to {FORMAT_VERSION}. Upgrade skanycbm."
            )
    records = [json.loads(line) for line in (folder / INPUTS).read_bytes().splitlines()]
    for record in records:
        if "picture" in record:
            record["picture"] = str(folder / record["picture"])
    return records


def _seen_from(folder: Path, record: dict[str, Any]) -> dict[str, Any]:
    """With its picture's shortest path from `folder`, which links may lengthen or shorten."""
    if (picture := record.pop("picture", None)) is not None:
        # Windows has no way from one drive to another.
        with suppress(ValueError):
            ways = [Path(os.path.relpath(p, folder)) for p in (picture, Path(picture).resolve())]
            record["picture"] = min(ways, key=lambda way: way.parts.count("..")).as_posix()
    return record


def save(folder: Path, result: Explanation, records: Iterable[Any], path: Path) -> None:
    """All but the token rows, which the extraction has written. `folder` will move to `path`."""
    stack = result.stack
    table: Any = stack.concepts
    if result.dictionary is not None:
        joblib.dump(result.dictionary, folder / DICTIONARY)
        # So that the teaching page lists a dictionary's concepts in the report's order.
        names = dict.fromkeys([*result.table["concept"], *table.columns])
        stack = LayerStack(stack, concepts=table[list(names)])
        table = stack.concepts
    stack.save(folder / LAYERS)
    floats = table.select_dtypes("floating").columns
    table[floats] = table[floats].map("{:.6g}".format, na_action="ignore")
    write_text(folder / CONCEPTS, to_csv(table))
    if result.model is not None:
        joblib.dump(result.model, folder / MODEL)
    for name, file in edit_files(result.edits).items():
        result.edits[name].save(folder / file)
    lines = (json.dumps(_seen_from(path, record), default=str) + "\n" for record in records)
    (folder / INPUTS).write_text("".join(lines), encoding="utf-8")
    write_text(folder / MANIFEST, json.dumps({"format_version": FORMAT_VERSION}))
    result.to_html(folder / REPORT)
