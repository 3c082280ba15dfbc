"""Black boxes on ordinary tables: mixed units, categories, indexes and gaps."""

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVC

from skanycbm import (
    AnyCBMClassifier,
    AnyCBMRegressor,
    ConceptProbe,
    audit,
    concept_scorer,
    intervention_curve,
    probe_layers,
)

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(RNG.integers(2, size=(600, 2)), columns=["a", "b"])
X = np.c_[TABLE + 0.1 * RNG.normal(size=(600, 2)), RNG.normal(size=600)]
Y = (10 * TABLE["a"] + TABLE["b"]).to_numpy()
HEAD = np.array([[10.0, 1.0, 0.0]]), np.zeros(1)


@pytest.mark.parametrize("hidden", [(), (32,)])
def test_the_units_of_a_column_change_neither_steering_nor_influence(linear, hidden):
    audited = []
    for scaled in X, X * [1, 1, 1e5]:
        head = make_pipeline(StandardScaler(), Ridge()).fit(scaled, Y)
        model = AnyCBMRegressor(head, **linear | {"decoder_hidden_layer_sizes": hidden})
        on, off = (model.fit(scaled, concepts=TABLE).intervene(scaled, ["a"], [v]) for v in (1, 0))
        assert np.mean(on - off) == pytest.approx(10, abs=0.6)
        audited.append(audit(model, scaled).table.query("concept == 'a'").iloc[0])
    assert audited[1]["baseline"] == pytest.approx(audited[0]["baseline"], rel=0.1)
    assert audited[1]["baseline"] < audited[1]["low"]


@pytest.mark.parametrize("unknown", ["ignore", "error"])
def test_a_head_that_encodes_a_column_is_refused_and_the_remedy_works(linear, unknown):
    frame = pd.DataFrame({"code": 3 * TABLE["a"], "b": X[:, 1]})
    encode = make_column_transformer((OneHotEncoder(handle_unknown=unknown), ["code"]))
    pipeline = make_pipeline(encode, LogisticRegression()).fit(frame, TABLE["a"])
    with pytest.raises(ValueError, match=r"categories.*pipeline\[-1\]"):
        AnyCBMClassifier(pipeline, **linear).fit(frame, concepts=TABLE)
    encoded = pipeline[:-1].transform(frame)
    assert AnyCBMClassifier(pipeline[-1], **linear).fit(encoded, concepts=TABLE).score(encoded) == 1


@pytest.mark.parametrize("column", ["text", pd.Timestamp("2020-01-01")])
def test_a_column_that_is_not_numeric_is_named(column):
    with pytest.raises(ValueError, match=r"column 'odd'.*pipeline\[:-1\]"):
        ConceptProbe().fit(pd.DataFrame({"fine": X[:, 0], "odd": column}), TABLE)


def test_an_index_in_another_order_is_refused():
    frame = pd.DataFrame(X).sample(400, random_state=0)
    with pytest.raises(ValueError, match=r"another order.*table.loc\[X.index\]"):
        ConceptProbe(C=1).fit(frame, TABLE.loc[frame.index].sort_index())


def test_only_labelled_rows_need_a_group():
    groups = np.where(np.arange(600) < 400, (np.arange(600) // 4).astype(str), "")
    assert probe_layers(X, TABLE[:400].reindex(range(600)), groups=groups).n_groups == 100
    with pytest.raises(ValueError, match="groups is blank in row 400"):
        ConceptProbe().fit(X, TABLE, groups=groups)


def test_nan_written_as_text_is_no_level():
    with pytest.raises(ValueError, match="the text 'nan'"):
        ConceptProbe().fit(X, np.where(TABLE["a"], "yes", "nan"))


def test_unsorted_classes_warn_and_the_curve_scores_them_rightly(linear):
    model = AnyCBMClassifier((HEAD[0], [-5.0]), classes=["real", "fake"], **linear)
    with pytest.warns(UserWarning, match="not sorted"):
        model.fit(X, concepts=TABLE)
    y = np.where(TABLE["a"], "fake", "real")
    assert intervention_curve(model, X, TABLE, y, scoring="roc_auc").table["score"].min() > 0.99


def test_values_that_fit_two_layouts_are_refused(linear):
    model = AnyCBMRegressor(HEAD, **linear).fit(X, concepts=TABLE)
    with pytest.raises(ValueError, match="could follow the names"):
        model.intervene(X[:3], ["b", "a"], np.tile([1, 0], (3, 1)))
    assert model.intervene(X[:3], ["b", "a"], np.array([1, 0])) == pytest.approx(1, abs=0.2)
    asked = model.suggest(X)
    by_row = model.intervene(X, pd.get_dummies(asked).astype("boolean"), TABLE)
    np.testing.assert_array_equal(by_row, model.intervene(X, asked[:, None] == ["a", "b"], TABLE))


def test_a_concept_that_never_varied_is_asked_last_and_moves_nothing():
    with pytest.warns(UserWarning, match="'z'"):
        model = AnyCBMRegressor(HEAD, max_iter=3).fit(X, concepts=TABLE.assign(z=np.nan))
    assert "z" not in model.suggest(X)
    np.testing.assert_array_equal(model.intervene(X, ["z"], [1]), model.predict(X))


def test_explain_names_only_the_members_that_are_present(linear):
    model = AnyCBMRegressor(HEAD, **linear).fit(X, concepts=TABLE.add_prefix("has::"))
    values = model.explain([[0, 0, 0], [0, 1, 0], [1, 1, 0]])["value"]
    assert list(values) == ["", "b", "a, b"]


def test_a_study_refuses_a_missing_target(linear):
    model = AnyCBMRegressor(HEAD, **linear).fit(X, concepts=TABLE)
    with pytest.raises(ValueError, match="y contains NaN"):
        audit(model, X, TABLE, np.where(Y > 5, Y, np.nan))


@pytest.mark.parametrize(
    "mode", [torch.inference_mode, torch.no_grad, lambda: torch.autocast("cpu")]
)
def test_a_net_fits_the_same_inside_torchs_modes(mode):
    probe = ConceptProbe(hidden_layer_sizes=(8,), max_iter=3, random_state=0)
    expected = probe.fit(X, TABLE).transform(X)
    with mode():
        np.testing.assert_array_equal(probe.fit(X, TABLE).transform(X), expected)


def test_the_scorer_takes_weights_in_a_dict_of_scorers():
    search = GridSearchCV(ConceptProbe(), {"C": [1]}, scoring={"auc": concept_scorer}, refit=False)
    assert search.fit(X, TABLE, sample_weight=np.ones(600)).cv_results_["mean_test_auc"] > 0.99


def test_a_head_with_a_score_per_pair_of_classes_is_refused(linear):
    head = SVC(decision_function_shape="ovo").fit(X, Y)
    with pytest.raises(ValueError, match="6 scores per row for 4 classes"):
        AnyCBMClassifier(head, **linear).fit(X, concepts=TABLE).predict_proba(X)
