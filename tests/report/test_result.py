"""What all results have in common."""

from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest
from matplotlib.figure import Figure

from skanycbm import results
from tests.fixtures import record_pickles
from tests.reading import page_of

PICKLES = Path(record_pickles.__file__).parent / "pickles-0.4"
STORED = {
    "Audit": "audit",
    "Check": "check-of-texts",
    "Explanation": "explanation-of-texts",
    "Fix": "fix",
    "Gallery": "gallery",
    "InterventionCurve": "curve",
    "Locations": "locations",
    "ProbingResult": "probing",
    "Rules": "rules",
    "Shortcuts": "shortcuts",
    "TransferResult": "transfer",
}


def load(kind):
    return record_pickles.load(PICKLES / f"{STORED[kind]}.pickle")


@pytest.mark.parametrize("kind", [name for name in results.__all__ if name != "Result"])
def test_every_result_has_the_same_members(kind, tmp_path):
    result, path = load(kind), tmp_path / "report.html"
    assert type(result) is getattr(results, kind)
    assert isinstance(result, results.Result)
    assert isinstance(result.table, pd.DataFrame)
    assert isinstance(result.cautions, tuple)
    assert repr(result).startswith(kind)
    ax = Figure(figsize=(5, 4)).subplots()
    assert result.plot(ax) is ax
    assert tuple(ax.figure.get_size_inches()) == (5, 4)

    result = replace(result, cautions=("Too few rows.",))
    path.write_text("my notes")
    with pytest.raises(FileExistsError, match="overwrite=True"):
        result.to_html(path)
    result.to_html(path, overwrite=True)
    page = path.read_text(encoding="utf-8")
    assert "Too few rows." in page
    assert page_of(result).replace('<base href="about:srcdoc">\n', "") == page


@pytest.mark.parametrize(("note_length", "n_shown"), [(1, 100), (50_000, 30)])
def test_a_notebook_shows_the_start_of_a_big_report(note_length, n_shown):
    curve = load("InterventionCurve")
    table = curve.table.iloc[[0] * 2000].assign(note="x" * note_length)
    page = page_of(replace(curve, table=table))
    assert page.count("<tr>") == n_shown + 1
    assert "abridged" in page
    assert "<img" in page
