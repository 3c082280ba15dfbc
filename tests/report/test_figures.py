"""Each study's plots are ready for a paper, alone and as half of a page's width."""

from functools import partial
from itertools import pairwise

import numpy as np
import pytest
from matplotlib import pyplot
from matplotlib.text import Text

from skanycbm import (
    AnyCBMClassifier,
    ConceptProbe,
    LayerStack,
    audit,
    find_shortcuts,
    intervention_curve,
    probe_layers,
    probe_transfer,
)

PAIRS = [
    ("lines", "curves"),
    ("heatmap", "gain"),
    ("audit", "influence"),
    ("reliance", "slices"),
    ("effects", "cosine"),
    ("matrix", "pairs"),
]


@pytest.fixture(scope="module")
def plots(reviews, linear):
    X, y, quick = reviews.X[:300], reviews.y[:300], {"probe": ConceptProbe(C=1.0), "cv": 3}
    table = reviews.table[:300].add_prefix("the_diner_speaks_of_")
    stack = LayerStack(reviews.stack[:300], concepts=table)
    model = AnyCBMClassifier(reviews.head, **linear).fit(stack)
    probing = probe_layers(stack, baseline=stack["noise"], **quick)
    domains = np.tile(["reviews of restaurants", "reviews of films", "tweets"], 100)
    transfer = probe_transfer(stack, domains=domains, layers=["middle", "final"], **quick)
    checks, shortcuts = audit(model, stack), find_shortcuts(model, stack, y)
    kept = intervention_curve(model, stack, residual="keep", realign=True)
    mark = {"mark": np.repeat(["none", "in the top left corner"], 300)}
    edited = find_shortcuts(model, np.r_[X, X + 0.1], concepts=mark, pairs=np.tile(range(300), 2))
    return {
        **{
            kind: partial(probing.plot, kind=kind)
            for kind in ("heatmap", "lines", "gain", "cosine")
        },
        "matrix": transfer.plot,
        "pairs": partial(transfer.plot, kind="lines"),
        "curves": lambda ax: kept.plot(kept.plot(ax), label="the same again"),
        "audit": checks.plot,
        "influence": partial(checks.plot, check="influence"),
        "reliance": shortcuts.plot,
        "slices": partial(shortcuts.plot, concept="the_diner_speaks_of_view::sea"),
        "effects": partial(edited.plot, concept="mark"),
    }


def checked_texts(figure):
    pyplot.close(figure)
    figure.draw_without_rendering()
    texts = [text for text in figure.findobj(Text) if text.get_visible() and text.get_text()]
    assert {text.get_fontsize() for text in texts} == {8}
    inked, page = figure.get_tightbbox(), figure.bbox_inches.padded(0.02)
    assert page.contains(*inked.min)
    assert page.contains(*inked.max)
    for ax in figure.axes:
        assert (ax.bbox.size / figure.dpi > 0.8).all()
        names = [text.get_window_extent() for text in ax.get_yticklabels()]
        assert not any(name.overlaps(other) for name, other in pairwise(names))
        if legend := ax.get_legend():
            labels = [text for text in (ax.xaxis.label, *ax.get_xticklabels()) if text.get_text()]
            taken = [part.get_window_extent() for part in labels + figure.axes]
            assert not legend.get_window_extent().count_overlaps(taken)
    return [text.get_text() for text in texts]


@pytest.mark.parametrize("kind", [kind for pair in PAIRS for kind in pair])
def test_a_plots_own_figure_shows_every_name_whole(plots, kind):
    assert not any("…" in text for text in checked_texts(plots[kind](None).figure))


@pytest.mark.parametrize("kinds", PAIRS, ids="-".join)
def test_two_panels_fit_a_page(plots, kinds):
    figure, axes = pyplot.subplots(1, 2, figsize=(6.75, 3), layout="constrained")
    for ax, kind in zip(axes, kinds, strict=True):
        plots[kind](ax)
    checked_texts(figure)
