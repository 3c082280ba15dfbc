"""Figures and tables as they go into a paper."""

import re
import shutil
import subprocess

import numpy as np
import pytest
from matplotlib.figure import Figure
from matplotlib.text import Text

from skanycbm import ConceptProbe, LayerStack, probe_layers, probe_transfer

AWKWARD = "50% & $x_1^2$ #{a}~\\ <b>"
QUICK = {"probe": ConceptProbe(C=0.1), "random_state": 0}


@pytest.fixture(scope="module")
def stack():
    rng = np.random.default_rng(0)
    labels = rng.random((200, 3)) < 0.5
    signal = np.pad(labels, ((0, 0), (0, 3)))
    layers = {
        f"layers.{d}": rng.normal(size=(200, 6)) + (d - 1) / 7 * signal for d in range(1, 30, 4)
    }
    return LayerStack(layers, concepts=dict(zip([AWKWARD, "[b]", "c"], labels.T, strict=True)))


@pytest.fixture(scope="module")
def study(stack):
    return probe_layers(stack, baseline=stack["layers.1"], **QUICK)


@pytest.fixture(scope="module")
def transfer(stack):
    return probe_transfer(stack, domains=np.repeat(["plain_text", "R&D"], 100), **QUICK)


def test_latex_holds_the_tables_numbers(study, transfer):
    for result in study, transfer:
        text = result.to_latex(digits=2)
        assert all(
            f"{r.score:.2f} [{r.low:.2f}, {r.high:.2f}]" in text for r in result.table.itertuples()
        )
        assert r"50\% \& \$x\_1" in text
        body, notes = text.split(r"\bottomrule")
        assert result.to_latex(digits=2, intervals=False).startswith(
            re.sub(r" \[\d.*?\]", "", body)
        )
        assert r"Brackets: 95\% interval." in notes
    body, notes = study.to_latex(intervals=False).split(r"\bottomrule")
    assert body.count(r"\textbf") == 3
    assert "best layer" in notes
    assert "Brackets" not in notes


def test_plots_and_latex_take_display_names(study, transfer):
    names = {"c": "Colour & shade", "layers.5": "Block five", "plain_text": "Prose"}
    assert r"Colour \& shade" in study.to_latex(names=names)
    assert "Block five" in study.to_latex(names=names)
    assert "Prose" in transfer.to_latex(names=names)
    for result, shown, hidden in (study, "Colour & shade", "c"), (transfer, "Prose", "plain_text"):
        figure = Figure()
        result.plot(figure.subplots(), names=names)
        texts = [text.get_text() for text in figure.findobj(Text)]
        assert shown in texts
        assert hidden not in texts


@pytest.mark.skipif(shutil.which("pdflatex") is None, reason="needs pdflatex")
def test_latex_compiles(study, transfer, tmp_path):
    tables = study.to_latex() + study.to_latex(layers="layers.5") + transfer.to_latex()
    opening = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    (tmp_path / "paper.tex").write_text(opening + tables + r"\end{document}")
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper.tex"]
    assert subprocess.run(command, cwd=tmp_path, capture_output=True).returncode == 0


def test_lines_run_over_the_layers_numbers(study):
    ax = study.plot(Figure().subplots(), kind="gain", concepts="c", vmin=-0.2, vmax=0.7)
    (line,) = (line for line in ax.lines if line.get_label() == "c")
    np.testing.assert_array_equal(line.get_xdata(), range(1, 30, 4))
    np.testing.assert_allclose(line.get_ydata(), study.table.query("concept == 'c'")["gain"])
    assert ax.get_ylim() == (-0.2, 0.7)


def test_the_heatmap_tells_high_scores_apart_and_takes_a_range(study):
    mesh = study.plot(Figure().subplots()).collections[0]
    assert mesh.norm(1.0) - mesh.norm(0.97) > 0.15
    assert study.plot(Figure().subplots(), vmin=0.9, vmax=0.99).collections[0].get_clim() == (
        0.9,
        0.99,
    )


def test_the_matrices_show_cosines_and_transfer_scores(study, transfer):
    unit = (
        study.directions["layers.9"] / np.linalg.norm(study.directions["layers.9"], axis=1)[:, None]
    )
    drawn = (
        study.plot(Figure().subplots(), kind="cosine", layer="layers.9").collections[0].get_array()
    )
    np.testing.assert_allclose(drawn.reshape(3, 3), unit @ unit.T, atol=1e-6)
    drawn = (
        transfer.plot(Figure().subplots(), concept="c", layer="layers.25")
        .collections[0]
        .get_array()
    )
    scores = transfer.table.query("concept == 'c' and layer == 'layers.25'")["score"]
    np.testing.assert_allclose(drawn.ravel(), scores)


def test_a_long_report_opens_with_a_few_concepts_and_folds_the_rest(tmp_path):
    X = np.random.default_rng(0).normal(size=(200, 108))
    probe_layers(X, X > 0, **QUICK).to_html(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    unfolded = re.sub(r"<details>.*?</details>", "", page, flags=re.DOTALL)
    assert 0 < len(set(re.findall(r"concept\d+", unfolded))) <= 20
    assert len(set(re.findall(r"concept\d+", page))) == 108
