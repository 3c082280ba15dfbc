"""The shortcut study, against planted effects, null cases and closed forms."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.linear_model import LinearRegression
from sklearn.metrics import roc_auc_score
from sklearn.utils import Bunch

from skanycbm import AnyCBMClassifier, audit, find_shortcuts

WEIGHT = np.array([[2.0, 4.0, 0.0]])
HEAD = WEIGHT, np.array([-3.0])


@pytest.fixture(scope="module")
def data():
    """Both concepts agree with y in 90% of rows. The head's weight on "idle" is exactly 0."""
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=2000)
    used, idle = y ^ (rng.random((2, 2000)) < 0.1)
    X = np.c_[y, used, idle] + [0.4, 0.1, 0.1] * rng.normal(size=(2000, 3))
    return Bunch(X=X, y=y, table=pd.DataFrame({"used": used, "idle": idle}))


@pytest.fixture(scope="module")
def study(data):
    return find_shortcuts(HEAD, data.X, data.y, concepts=data.table, random_state=0)


def test_reliance_is_the_effect_of_changing_the_concept_alone(data, study):
    without = data.X @ WEIGHT[0] - 3 - 4 * data.table["used"]
    used, idle = study.table.itertuples()
    assert used.low < np.mean(expit(without + 4) - expit(without)) < used.high < used.low + 0.1
    assert idle.low == 0
    assert idle.reliance < 0.02
    assert list(study.table["relied_on"]) == [True, False]
    correlations = data.table.corrwith(pd.Series(data.y))
    np.testing.assert_allclose(study.table["association"], correlations, atol=1e-6)


def test_slices_are_the_accuracies_of_each_class_and_value(data, study):
    right = pd.Series((data.X @ WEIGHT[0] > 3) == data.y).groupby([data.y, data.table["used"]])
    slices = study.slices.query("concept == 'used'")
    np.testing.assert_allclose(slices["score"], right.mean())
    assert list(slices["n"]) == list(right.size())
    assert study.table["worst_slice"][0] == right.mean().idxmin()


def test_the_audit_tells_influence_from_reliance(data, study, linear):
    model = AnyCBMClassifier(HEAD, **linear).fit(data.X, concepts=data.table[["idle"]])
    scores = audit(model, data.X, data.table[["idle"]], data.y).table.set_index("check")["score"]
    assert scores["influence"] > 0.5
    assert scores["reliance"] < 0.02
    from_model = find_shortcuts(model, data.X, data.y, concepts=data.table, random_state=0)
    pd.testing.assert_frame_equal(from_model.table, study.table)


@pytest.mark.parametrize("copies", [1, 5])
def test_fake_concepts_that_go_with_y_are_called_at_the_nominal_rate(data, copies):
    rng, groups = np.random.default_rng(1), np.arange(600) // copies
    fakes = data.y[:600, None] ^ (rng.random((600, 400)) < 0.1)
    table = find_shortcuts(
        HEAD, data.X[groups], data.y[groups], concepts=fakes[groups], groups=groups
    ).table
    assert 0.02 < (table["p_value"] < 0.05).mean() < 0.085


def test_a_regressor_with_a_quantity_a_category_and_blanks():
    rng = np.random.default_rng(0)
    y, site = rng.normal(size=3000), rng.integers(3, size=3000)
    age, idle = y + rng.normal(size=(2, 3000))
    X = np.c_[y, age, idle, site == 2] + 0.1 * rng.normal(size=(3000, 4))
    head = LinearRegression().fit(X, X @ [1, 0.5, 0, 1])
    table = pd.DataFrame({"age": age, "idle": idle, "site": np.array(list("abc"))[site]})
    table = table.mask(rng.random(table.shape) < 0.3)
    types = {"age": "continuous", "idle": "continuous"}
    study = find_shortcuts(head, X, y, concepts=table, concept_types=types, random_state=0)
    reliance, spread = study.table.set_index("concept")["reliance"], head.predict(X).std()
    step = np.ptp(table["age"].quantile([0.1, 0.9]))
    expected = np.array([0.5 * step, 0, 1]) / spread
    np.testing.assert_allclose(reliance[["age", "idle", "site::c"]], expected, atol=0.07)
    assert study.score == pytest.approx(np.sqrt(np.mean((head.predict(X) - y) ** 2)))
    assert study.slices.query("concept == 'age'")["n"].sum() == table["age"].count()


def test_a_shortcut_is_discovered_without_labels_and_gets_no_test(data):
    study = find_shortcuts(HEAD, data.X[:, :2] @ np.eye(2, 3), data.y, discover=1, random_state=0)
    candidate = study.discovered["found0"]
    aucs = [roc_auc_score(data.table["used"][data.y == k], candidate[data.y == k]) for k in (0, 1)]
    assert max(min(aucs), 1 - max(aucs)) > 0.98
    assert study.table["p_value"].isna().all()
    assert "model-labelled" in study.table["note"].item()
    assert (candidate[study.examples["row"]].round().to_numpy() == study.examples["side"]).all()


def test_a_concept_that_y_determines_has_no_number_and_says_why(data):
    study = find_shortcuts(HEAD, data.X, data.y, concepts={"copy": data.y})
    assert study.table[["reliance", "low", "high", "p_value"]].isna().all(axis=None)
    assert "y determines it" in repr(study)


def test_cubs_species_concepts_are_determined(cub):
    table = find_shortcuts(
        cub.head, cub.test, cub.y_test, concepts=cub.test.concepts.iloc[:, ::9]
    ).table
    assert table["reliance"].isna().all()
    assert table["note"].str.contains("y determines it").all()


def test_the_report_ranks_concepts_and_keeps_text_as_text(data, tmp_path):
    table = data.table[["idle", "used"]].set_axis(["$idle_$", "<b>used</b>"], axis=1)
    study = find_shortcuts(HEAD, data.X, data.y, concepts=table, discover=1, random_state=0)
    study.to_html(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "<b>used" not in page
    assert page.index("&lt;b&gt;used") < page.index("$idle_$")
    assert len(study.plot(concept="$idle_$").get_yticklabels()) == 4


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y": None}, "y is None. Pass each row's true class"),
        ({"y": np.zeros(2000, int)}, "1 class.*Pass rows"),
        ({"y": np.arange(2000) % 2 + 5}, "y has 5, 6, but the head's classes are 0, 1"),
        ({"concepts": None}, "concepts is None.*discover=1"),
        ({"discover": -1}, "discover=-1"),
        ({"groups": [1, 2]}, r"groups has shape \(2,\), but X has 2000 rows"),
    ],
)
def test_bad_input_names_the_cause(data, change, message):
    with pytest.raises(ValueError, match=message):
        find_shortcuts(HEAD, data.X, **{"y": data.y, "concepts": data.table} | change)
