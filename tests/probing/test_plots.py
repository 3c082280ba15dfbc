"""The plots, the report and the repr of a probing study."""

import base64
import re
from itertools import pairwise

import numpy as np
import pytest
from matplotlib import pyplot

from skanycbm import ConceptProbe, LayerStack, probe_layers

NAMES = ["<b>bold</b>", r"_costs $5 or $\x", "fake"]


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


@pytest.fixture(scope="module")
def result():
    rng = np.random.default_rng(0)
    early, late = rng.normal(size=(2, 300, 4))
    labels = [late[:, 0] > 0, late[:, 1] > 0, rng.random(300) < 0.5]
    stack = LayerStack({"<i>early": early, "$late$": late})
    return probe_layers(
        stack, dict(zip(NAMES, labels, strict=True)), baseline=early, random_state=0
    )


@pytest.fixture(scope="module")
def large():
    X = np.random.default_rng(0).normal(size=(200, 2, 108))
    concepts = {f"has_a_rather_long_part{i // 4}::colour{i}": X[:, 1, i] > 0 for i in range(108)}
    return probe_layers(LayerStack(X), concepts, probe=ConceptProbe(C=0.1), random_state=0)


def test_the_heatmap_marks_what_was_not_detected(result):
    ax = result.plot()
    ax.figure.canvas.draw()
    missed = ~result.table["encoded"].to_numpy().reshape(2, 3).T
    np.testing.assert_array_equal(ax.collections[0].get_array().mask.reshape(3, 2), missed)
    assert [text.get_text().startswith("(") for text in ax.texts] == list(missed.ravel())
    assert len(ax.patches) == 2


def test_lines_show_scores_bands_and_the_baseline(result):
    ax = pyplot.subplots()[1]
    assert result.plot(ax, kind="lines", concepts=NAMES[1]) is ax
    ax.figure.canvas.draw()
    rows = result.table[result.table["concept"] == NAMES[1]]
    drawn = {line.get_linestyle(): line.get_ydata() for line in ax.lines}
    np.testing.assert_array_equal([drawn["-"], drawn["--"]], rows[["score", "baseline"]].T)
    band = ax.collections[0].get_paths()[0].vertices[:, 1]
    assert set(band) == {*rows["low"], *rows["high"]}
    assert ax.get_legend().get_texts()[0].get_text().startswith("_costs")


def test_108_names_neither_overlap_nor_leave_the_figure(large):
    ax = large.plot()
    ax.figure.canvas.draw()
    boxes = [text.get_window_extent() for text in ax.get_yticklabels()]
    assert len(boxes) == 108
    assert not any(box.overlaps(below) for box, below in pairwise(boxes))
    assert min(box.x0 for box in boxes) >= 0
    legend = large.plot(kind="lines").get_legend()
    assert legend.get_texts()[5].get_text() == "103 other concepts"


def test_a_concept_group_selects_its_members(large):
    assert len(large.plot(concepts=["has_a_rather_long_part1"]).get_yticklabels()) == 4


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kind": "bars"}, "kind='bars'"),
        ({"concepts": ["fak"]}, "Did you mean 'fake'"),
        ({"concepts": []}, "concepts is empty"),
    ],
)
def test_bad_plot_arguments_open_no_figure(result, options, message):
    with pytest.raises(ValueError, match=message):
        result.plot(**options)
    assert not pyplot.get_fignums()


def test_the_report_keeps_names_as_text(result, tmp_path):
    result.to_html(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "2 of 3 concepts were detected" in page
    assert "&lt;b&gt;bold" in page
    assert not re.search("<b>|<i>|https?://", page)
    plots = [base64.b64decode(code).decode() for code in re.findall('base64,([^"]+)', page)]
    assert len(plots) == 2
    assert all("&lt;b&gt;bold" in plot and NAMES[1] in plot for plot in plots)
    assert not pyplot.get_fignums()


def test_a_study_that_scored_nothing_still_reports(tmp_path):
    with pytest.warns(UserWarning, match="score NaN"):
        result = probe_layers(np.eye(20), np.ones((20, 9)))
    result.to_html(tmp_path / "report.html")
    assert "Cautions" in (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "0 of 9 concepts detected" in repr(result)


def test_repr_is_a_short_summary(result, large):
    assert "2 of 3 concepts detected" in repr(result)
    assert re.search("fake +not detected", repr(result))
    assert repr(large).endswith("96 more in .table")
