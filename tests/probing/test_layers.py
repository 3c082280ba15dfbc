"""The table of `probe_layers`, against scikit-learn and SciPy."""

import pickle
import tracemalloc

import joblib
import numpy as np
import pandas as pd
import pytest
from scipy.stats import false_discovery_control, somersd
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import average_precision_score, r2_score, roc_auc_score
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skanycbm import ConceptProbe, LayerStack, probe_layers
from skanycbm._fitting.encoder import EncoderSpec
from skanycbm._numerics.stats.significance import adjust

QUICK = ConceptProbe(C=1.0)


@pytest.fixture(scope="module")
def stack():
    rng = np.random.default_rng(0)
    noise, clean = rng.normal(size=(2, 400, 6))
    concepts = pd.DataFrame(
        {
            "round": clean[:, 0] + 0.7 * rng.normal(size=400) > 0.5,
            "size": np.where(clean[:, 1] > 0.4, "big", np.where(clean[:, 1] < -0.4, "wee", "mid")),
            "fake": rng.random(400) < 0.4,
        }
    )
    layers = {"noise": noise, "blurred": clean + noise, "clean": clean, "copy": clean.copy()}
    return LayerStack(layers, concepts=concepts)


@pytest.fixture(scope="module")
def result(stack):
    return probe_layers(stack, baseline=stack["noise"], random_state=0)


def test_the_table_has_the_documented_layout(result):
    assert list(result.table.columns) == [
        *("layer", "concept", "metric", "score", "low", "high", "p_value", "p_adjusted", "encoded"),
        *("tied_with_best", "average_precision", "r2", "n_labelled", "n_positive"),
        *("baseline", "gain", "gain_low", "gain_high", "C"),
    ]
    table = result.table
    assert list(table["concept"][:5]) == ["round", "size::big", "size::mid", "size::wee", "fake"]
    assert len(table) == 20
    assert (table["low"] <= table["score"]).all()
    assert (table["score"] <= table["high"]).all()
    assert table["encoded"].equals(table["p_adjusted"] < 0.05)
    np.testing.assert_allclose(table["p_adjusted"], false_discovery_control(table["p_value"]))
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(result)).table, table)


def test_best_layer_ties_and_gains(result):
    assert (result.best_layer["round"], result.best_layer["fake"]) == ("clean", None)
    rows = result.table.query("concept == 'round'")
    assert list(rows["encoded"]) == [False, True, True, True]
    assert list(rows["tied_with_best"]) == [False, False, True, True]
    assert list(rows["gain_low"] > 0) == [False, True, True, True]
    np.testing.assert_allclose(rows["gain"], rows["score"] - rows["score"].iloc[0])
    assert not result.table.query("concept == 'fake'")["tied_with_best"].any()


def test_a_baseline_stack_is_matched_by_name(stack):
    swapped = LayerStack({"other": stack["copy"], "clean": stack["noise"], "noise": stack["clean"]})
    table = probe_layers(stack, layers=["noise", "clean"], baseline=swapped, probe=QUICK).table
    np.testing.assert_array_equal(table["baseline"], np.roll(table["score"], 5))


def test_binary_fold_scores_agree_with_scikit_learn(stack):
    X, y = stack["blurred"], stack.concepts["round"].to_numpy(float, copy=True)
    y[::4] = np.nan
    cv = KFold(4, shuffle=True, random_state=0)
    result = probe_layers(X, y, probe=QUICK, cv=cv)
    expected = []
    for split in cv.split(X):
        train, test = (rows[~np.isnan(y[rows])] for rows in split)
        model = make_pipeline(StandardScaler(), LogisticRegression()).fit(X[train], y[train])
        truth, scores = y[test], model.decision_function(X[test])
        pairs = truth.sum() * (1 - truth).sum()
        expected.append(
            (roc_auc_score(truth, scores), average_precision_score(truth, scores), pairs)
        )
    auc, precision, pairs = np.transpose(expected)
    np.testing.assert_allclose(result.fold_scores["score"], auc, atol=0.005)
    np.testing.assert_array_equal(result.fold_scores["n_pairs"], pairs)
    row = result.table.iloc[0]
    assert row["score"] == pytest.approx(np.average(auc, weights=pairs), abs=0.002)
    assert row["average_precision"] == pytest.approx(
        np.average(precision, weights=pairs), abs=0.005
    )
    assert (row["layer"], row["n_labelled"], row["n_positive"]) == ("X", 300, np.nansum(y))


def test_tied_scores_agree_exactly_with_scikit_learn():
    rng = np.random.default_rng(0)
    X = rng.integers(4, size=(200, 1)).astype(float)
    y, cv = X[:, 0] + rng.normal(size=200) > 2, KFold(2)
    with pytest.warns(UserWarning, match="4 are distinct"):
        result = probe_layers(X, y, probe=QUICK, cv=cv)
    auc, precision = (
        [metric(y[test], X[test, 0]) for _, test in cv.split(X)]
        for metric in (roc_auc_score, average_precision_score)
    )
    np.testing.assert_allclose(result.fold_scores["score"], auc)
    expected = np.average(precision, weights=result.fold_scores["n_pairs"])
    assert result.table["average_precision"][0] == pytest.approx(expected)


def test_continuous_scores_agree_with_scikit_learn(stack):
    X, y, cv = stack["blurred"], (100 + 3 * stack["clean"][:, 2]).round(), KFold(4)
    result = probe_layers(X, y, probe=ConceptProbe(C=1.0, concept_types="continuous"), cv=cv)
    predicted = cross_val_predict(make_pipeline(StandardScaler(), Ridge()), X, y, cv=cv)
    expected = [(somersd(y[test], predicted[test]).statistic + 1) / 2 for _, test in cv.split(X)]
    np.testing.assert_allclose(result.fold_scores["score"], expected, atol=1e-6)
    row = result.table.iloc[0]
    assert row["r2"] == pytest.approx(r2_score(y, predicted))
    assert (row["metric"], row["encoded"]) == ("concordance", True)
    assert row[["average_precision", "n_positive"]].isna().all()


@pytest.mark.parametrize(
    ("correction", "expected"),
    [
        (None, [0.03, 0.01, np.nan, 0.04]),
        ("bonferroni", [0.09, 0.03, np.nan, 0.12]),
        ("holm", [0.06, 0.03, np.nan, 0.06]),
        ("fdr_bh", [0.04, 0.03, np.nan, 0.04]),
        ("fdr_by", [0.04 * 11 / 6, 0.03 * 11 / 6, np.nan, 0.04 * 11 / 6]),
    ],
)
def test_corrections(correction, expected):
    np.testing.assert_allclose(adjust(np.array([0.03, 0.01, np.nan, 0.04]), correction), expected)


def test_alpha_and_correction_set_what_is_encoded(stack):
    table = probe_layers(stack, probe=QUICK, alpha=0.6, correction=None, random_state=0).table
    assert table["encoded"].equals(table["p_value"] < 0.6)


@pytest.mark.parametrize("backend", ["loky", "threading", "multiprocessing"])
def test_n_jobs_does_not_change_the_table(stack, result, backend):
    with joblib.parallel_config(backend):
        again = probe_layers(stack, baseline=stack["noise"], random_state=0, n_jobs=2)
    pd.testing.assert_frame_equal(again.table, result.table, check_exact=True)


def test_a_layer_scores_the_same_alone_and_the_probe_can_seed(stack, result):
    alone = probe_layers(stack, layers="blurred", probe=ConceptProbe(random_state=0)).table
    np.testing.assert_array_equal(alone["score"], result.table.query("layer == 'blurred'")["score"])


def test_no_fit_sees_the_rows_it_ranks_and_the_last_is_shared(stack, monkeypatch):
    seen, fit_linear = [], EncoderSpec.fit_linear

    def spy(spec, data, fits, **options):
        for rows, splits in fits:
            seen.append(set(rows // 100))
            assert sum(len(test) for _, test in splits) == len(rows)
        return fit_linear(spec, data, fits, **options)

    monkeypatch.setattr(EncoderSpec, "fit_linear", spy)
    probe_layers(stack, layers="clean", cv=KFold(4))
    assert seen == [{1, 2, 3}, {0, 2, 3}, {0}, {0, 1, 3}, {0, 1}, {0, 1, 2}]


def test_an_mlp_finds_what_a_line_cannot_and_is_left_unfitted():
    X = np.random.default_rng(0).normal(size=(400, 2))
    xor = X[:, 0] * X[:, 1] > 0
    probe = ConceptProbe(hidden_layer_sizes=(16,), max_iter=10, dropout=0.0, verbose=True)
    before = dict(vars(probe))
    assert probe_layers(X, xor, probe=probe, cv=3, random_state=0).table["low"][0] > 0.85
    assert probe_layers(X, xor, cv=3, random_state=0).table["score"][0] < 0.65
    assert vars(probe) == before


def test_unlabelled_rows_are_never_read(stack):
    X, y = stack["clean"].copy(), stack.concepts["round"].to_numpy(float, copy=True)
    X[200:], y[200:] = np.nan, np.nan
    whole, part = (probe_layers(X[:n], y[:n], random_state=0).table for n in (400, 200))
    pd.testing.assert_frame_equal(whole, part)


def test_memory_does_not_follow_rows_times_layers():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(30_000, 2)).astype(np.float32), rng.random((30_000, 2)) < 0.5

    def peak(n_layers):
        tracemalloc.start()
        probe_layers(LayerStack({f"h{i}": X for i in range(n_layers)}), y, probe=QUICK)
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size

    assert peak(8) < 1.1 * peak(2)


def test_progress_is_shown_only_when_asked(stack, capsys):
    probe_layers(stack, layers="clean", probe=QUICK)
    assert capsys.readouterr() == ("", "")
    probe_layers(stack, layers="clean", probe=QUICK, verbose=True)
    assert "5/5" in capsys.readouterr().err
