"""Plots and pages of the curve and the audit."""

import base64
import re
from xml.etree import ElementTree

import numpy as np
import pytest
from matplotlib import pyplot

from skanycbm import AnyCBMClassifier, audit, intervention_curve

NAMES = ["<b>bold</b> & <script>alert(1)</script>", r"costs $5 or $\unknown", "食べ物", "_x" * 60]


@pytest.fixture(scope="module")
def results(reviews, linear):
    table = reviews.table.assign(food=reviews.cells[:, 0]).set_axis(NAMES, axis=1)
    model = AnyCBMClassifier(reviews.head, **linear).fit(reviews.X, concepts=table)
    return {
        "audit": audit(model, reviews.X, table, reviews.y),
        "curve": intervention_curve(model, reviews.X, table, reviews.y, residual="keep"),
    }


@pytest.fixture(autouse=True)
def _no_figures():
    pyplot.close("all")
    yield
    pyplot.close("all")


def test_names_stay_text_in_the_page_and_its_plots(results, tmp_path):
    results["audit"].to_html(tmp_path / "audit.html")
    page = (tmp_path / "audit.html").read_text(encoding="utf-8")
    assert "<script" not in page
    assert "&lt;b&gt;bold" in page
    assert "http" not in page
    assert page.count("<tr>") == len(results["audit"].table) + 1
    images = re.findall(r'src="data:image/svg\+xml;base64,([^"]*)"', page)
    assert len(images) == page.count("src=") == 5
    texts = set(ElementTree.fromstring(base64.b64decode(images[-1])).itertext())
    assert set(NAMES[:3]) <= texts
    assert not pyplot.get_fignums()


def test_a_report_replaces_only_a_report(results, tmp_path):
    result, path = results["curve"], tmp_path / "new" / "report.html"
    result.to_html(path)
    result.to_html(path)
    page = path.read_text(encoding="utf-8")
    assert page.count("<tr>") == len(result.table) + 1
    assert "http" not in page
    path.write_text("my notes")
    with pytest.raises(FileExistsError, match="overwrite=True"):
        result.to_html(path)
    assert path.read_text() == "my notes"
    result.to_html(path, overwrite=True)
    assert path.read_text(encoding="utf-8") == page


def test_curves_share_axes(results):
    ax = results["curve"].plot()
    assert results["curve"].plot(ax, label="second", linestyle="--") is ax
    first, black_box, second = ax.lines
    np.testing.assert_array_equal(first.get_ydata(), results["curve"].table["score"])
    assert first.get_color() != second.get_color()
    assert black_box.get_ydata()[0] == results["curve"].black_box


def test_an_audit_plots_the_model_or_one_check(results):
    result = results["audit"]
    assert "fidelity" in [label.get_text() for label in result.plot().get_yticklabels()]
    scores = result.table.query("check == 'influence'")["score"]
    np.testing.assert_array_equal(
        result.plot(check="influence").lines[0].get_xdata(), sorted(scores)[::-1]
    )
    with pytest.raises(ValueError, match="Did you mean 'influence'"):
        result.plot(check="influense")


def test_reprs_are_short_and_hold_the_figures(results):
    curve, checks = results["curve"], results["audit"]
    assert f"the black box has {curve.black_box:.3f}" in repr(curve)
    assert f"fidelity        {checks.table['score'][0]:.3f}" in repr(checks)
    assert max(repr(result).count("\n") for result in results.values()) < 12
