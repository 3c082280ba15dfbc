"""The folder of a fixed model: its weights, its edits, a report and a model card."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from skanycbm._blackbox.model import Model
from skanycbm._data.files.receipts import RECEIPT, check_holds_only, read_receipt
from skanycbm._data.files.staging import is_vacant, write_text
from skanycbm._editing.edits.files import edit_files
from skanycbm._editing.edits.kinds import Edit
from skanycbm._editing.fixing.result import Fix, method_of
from skanycbm._messages.wording import parameter

REPORT, CARD = "report.html", "README.md"


def check_replaceable(path: Path, network: Any, overwrite: bool) -> None:
    """An empty folder is, and with `overwrite` so is an earlier fix, unless it is the source."""
    sources = {getattr(part, "name_or_path", "") for part in network.modules()} - {""}
    if any(Path(source).resolve().is_relative_to(path) for source in sources) and path.exists():
        raise FileExistsError(f"'{path}' holds the model that is being fixed. Name a new folder.")
    if is_vacant(path):
        return
    if not {REPORT, CARD} <= (files := read_receipt(path / RECEIPT)).keys():
        raise FileExistsError(f"'{path}' exists and is no earlier fix. Name a new folder.")
    if not overwrite:
        remedy = "Name a new folder, or pass " + parameter("overwrite", True) + "."
        raise FileExistsError(f"'{path}' holds an earlier fix. " + remedy)
    check_holds_only(path, files)


def save(folder: Path, fix: Fix, model: Model, edits: Mapping[str, Sequence[Edit]]) -> None:
    """`edits` has those of each sub-folder. A `Custom` one is code, and is left out."""
    from skanycbm._blackbox.network.saving import save_network

    loading = save_network(folder, fix.net, model.tokenizer or model.processor)
    for subfolder, listed in edits.items():
        by_name = {edit.name: edit for edit in listed}
        for name, file in edit_files(by_name, subfolder).items():
            by_name[name].save(folder / file)
    fix.to_html(folder / REPORT)
    write_text(folder / CARD, _card(fix, model.name, loading))


def _card(fix: Fix, name: str, loading: str) -> str:
    verdict, *findings = map(_escaped, [*fix.sentences, *fix.cautions])
    paragraphs = [
        "---\ntags:\n- skanycbm\n---",
        f"# A fix of {_escaped(name)}",
        f"**{verdict}**",
        "\n".join(f"- {finding}" for finding in findings),
        *method_of(fix),
        f"Load it with `{loading}`. The original's licence and limits still apply.",
        f"`{REPORT}` quotes some inputs, and an edit from an explanation may hold their words or "
        "pictures. If the inputs are private, look at both before you publish this folder.",
    ]
    return "\n\n".join(paragraphs) + "\n"


def _escaped(text: str) -> str:
    """Users' words stay words in Markdown."""
    return re.sub(r"([\\`*_\[\]<>&$~|])", r"\\\1", " ".join(text.split()))
