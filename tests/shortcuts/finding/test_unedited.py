"""What the study claims from unedited rows, where a correlation would mislead."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

from skanycbm import find_shortcuts

ONE_FEATURE_HEAD = np.array([[3.0]]), np.array([-1.5])


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def first(head, X, y, concept, **options):
    study = find_shortcuts(head, X, y, concepts={"c": concept}, random_state=0, **options)
    return study.table.iloc[0]


def test_a_cause_of_y_that_the_model_never_sees_is_undecided(rng):
    X, c = rng.normal(size=(2000, 1)), rng.integers(2, size=2000)
    y = (X[:, 0] + 2 * c - 1 + 0.3 * rng.normal(size=2000) > 0).astype(int)
    line = first((np.array([[3.0]]), np.zeros(1)), X, y, c)
    assert line["p_value"] < 1e-10
    assert not line["relied_on"]
    assert line["reliance_unheld"] < 0.1
    assert line["note"].startswith("undecided")
    assert "pairs" in line["note"]


def test_a_cause_of_y_that_the_model_uses_has_a_large_unheld_reliance(rng):
    """Switching c moves the output by 2, which is 1.4 of its standard deviations."""
    c = rng.integers(2, size=2000)
    X = np.c_[rng.normal(size=2000), c]
    y = X @ [1, 2] + 0.1 * rng.normal(size=2000)
    line = first((np.array([[1.0, 2.0]]), np.zeros(1)), X, y, c)
    assert line["reliance_unheld"] == pytest.approx(1.41, abs=0.1)
    assert line["reliance"] < 0.1
    assert "not held" in line["note"]


def test_opposite_directions_are_undecided(rng):
    y = rng.integers(2, size=2000)
    c = y ^ (rng.random(2000) < 0.15)
    X = np.c_[y - 0.3 * c + 0.2 * rng.normal(size=2000)]
    line = first(ONE_FEATURE_HEAD, X, y, c)
    assert not line["relied_on"]
    assert "one way with y held, and the other without" in line["note"]


def test_too_few_rows_for_the_outputs_give_no_finding(rng):
    Y, c = rng.normal(size=(100, 8)), rng.integers(2, size=100)
    with pytest.warns(UserWarning, match="too few to hold y fixed"):
        line = first(np.asarray, Y + rng.normal(size=Y.shape) / 2 + c[:, None], Y, c)
    assert not line["relied_on"]
    assert "too few to hold y fixed" in line["note"]


def test_a_link_at_the_size_of_rounding_is_no_finding(rng):
    y, c = rng.integers(2, size=(2, 400))
    line = first(ONE_FEATURE_HEAD, np.c_[y + 1e-7 * c + 1e-9 * rng.normal(size=400)], y, c)
    assert (line["p_value"], line["relied_on"]) == (1, False)


@pytest.mark.parametrize("n_distinct", [12, 100])
def test_copies_count_once_however_common(rng, n_distinct):
    rows = np.arange(n_distinct).repeat(20)
    y, c = rows % 2, rows // 2 % 2
    X = np.c_[y + rng.normal(size=n_distinct)[rows]]
    with pytest.warns(UserWarning, match=f"count as one, which leaves {n_distinct} of"):
        line = first(ONE_FEATURE_HEAD, X, y, c)
    pd.testing.assert_series_equal(line, first(ONE_FEATURE_HEAD, X, y, c, groups=rows))


def test_equal_rows_of_a_small_table_are_separate_samples(rng):
    X = rng.integers(2, size=(600, 2))
    y = X[:, 0] ^ (rng.random(600) < 0.2)
    assert first((np.array([[3.0, 2.0]]), [-2.5]), X, y, X[:, 1])["relied_on"]


@pytest.mark.parametrize("n_outputs", [12, 40])
def test_the_last_output_is_tested(rng, n_outputs):
    Y, c = rng.normal(size=(2000, n_outputs)), rng.integers(2, size=2000)
    X = Y + 0.3 * rng.normal(size=Y.shape)
    X[:, -1] += 1.5 * c
    assert first(np.asarray, X, Y, c)["relied_on"]


def test_a_use_together_with_another_concept_is_not_called_chance(rng, tmp_path):
    def head(X):
        return 4 * X[:, :1] - 2 + 1.5 * X[:, 1:2] * X[:, 2:]

    y, signs = rng.integers(2, size=500), rng.choice([-1, 1], (500, 2))
    X = np.c_[y + 0.3 * rng.normal(size=500), signs]
    study = find_shortcuts(head, X, y, concepts=signs > 0, random_state=0)
    assert study.table["note"].str.contains("used together with something else").all()
    study.to_html(tmp_path / "report.html")
    assert "No link was detected" not in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_a_u_shaped_use_of_a_quantity_is_found_and_measured(rng):
    def head(X):
        return 4 * X[:, :1] - 4 + 6 * X[:, 1:] ** 2

    y, age = rng.integers(2, size=500), rng.uniform(-1, 1, 500)
    X = np.c_[y + 0.3 * rng.normal(size=500), age]
    line = first(head, X, y, age, concept_types="continuous")
    assert line["relied_on"]
    assert line["low"] > 0.3


def test_blanks_that_follow_the_mistakes_make_no_shortcut(rng):
    y = rng.integers(2, size=600)
    X, fakes = np.c_[y + 0.7 * rng.normal(size=600)], rng.integers(2, size=(600, 10))
    is_mistake = (X > 0.5) != y[:, None]
    is_labelled = (rng.random(fakes.shape) < 0.3) | is_mistake | (fakes == 1)
    fakes = np.where(is_labelled, fakes, np.nan)
    with pytest.warns(UserWarning, match="blanks of 'concept0'.*random sample"):
        study = find_shortcuts(ONE_FEATURE_HEAD, X, y, concepts=fakes, random_state=0)
    assert (study.table["p_adjusted"] > 0.05).all()
    assert study.table["note"].str.contains("which rows are labelled").all()


def test_blanks_that_follow_the_mistakes_give_no_small_p_value_to_what_goes_with_y(rng):
    X = rng.normal(size=(1000, 1))
    y = (X[:, 0] + rng.normal(size=1000) > 0).astype(int)
    fakes = rng.random((1000, 40)) < 0.3 + 0.4 * y[:, None]
    is_labelled = ((X > 0) != y[:, None]) | (rng.random(fakes.shape) < np.where(fakes, 0.05, 0.5))
    fakes = np.where(is_labelled, fakes, np.nan)
    with pytest.warns(UserWarning, match="blanks of"):
        study = find_shortcuts((np.eye(1), None), X, y, concepts=fakes, random_state=0)
    assert (study.table["p_value"] < 0.05).mean() <= 0.05


@pytest.mark.parametrize("share_blank", [0.1, 0.4, 0.7])
@pytest.mark.parametrize("blank_shift", [-1.0, -0.35, 1.0])
def test_blank_rows_that_name_no_target_do_not_hide_a_plain_reliance(rng, share_blank, blank_shift):
    y, c = rng.integers(2, size=(2, 1500))
    is_blank = rng.random(1500) < share_blank
    X = np.c_[y + 0.4 * rng.normal(size=1500) + np.where(is_blank, blank_shift, 0.7 * c - 0.35)]
    line = first(ONE_FEATURE_HEAD, X, y, np.where(is_blank, np.nan, c))
    assert line["relied_on"]
    assert line["reliance"] == pytest.approx(0.3, abs=0.07)


@pytest.mark.parametrize("usual", [0, 9])
def test_a_quantity_that_mostly_has_one_value_gets_more_than_one_slice(rng, usual):
    y = rng.integers(2, size=2000)
    dose = np.where(rng.random(2000) < 0.8, usual, rng.uniform(1, 5, 2000))
    X, head = np.c_[y + 0.3 * rng.normal(size=2000), dose != usual], (np.array([[4.0, 9]]), [-2.0])
    line = first(head, X, y, dose, concept_types="continuous")
    assert line["worst_score"] < 0.2
    assert line["n_worst"] == ((y == 0) & (dose != usual)).sum()


def test_an_untested_candidate_is_not_shown_as_a_negative(rng, tmp_path):
    y = rng.integers(2, size=1000)
    X = np.c_[y, y ^ (rng.random(1000) < 0.1)] + [0.4, 0.1] * rng.normal(size=(1000, 2))
    study = find_shortcuts((np.array([[2.0, 4.0]]), [-3.0]), X, y, discover=1, random_state=0)
    assert "no concept was tested" in repr(study)
    assert "untested" in repr(study).splitlines()[2]
    study.to_html(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "No concept was tested" in page
    assert ">no<" not in page


def test_discovery_among_a_thousand_classes_and_more_rows_than_it_fits_on(rng):
    y, centres = np.arange(32_000) % 1000, rng.normal(size=(1000, 16))
    blurred = rng.random(len(y)) < 0.2
    X = centres[y] + 0.3 * rng.normal(size=(len(y), 16)) + 4 * np.outer(blurred, centres[0])
    head = centres, -(centres**2).sum(axis=1) / 2
    candidate = find_shortcuts(head, X, y, discover=1, random_state=0).discovered["found0"]
    assert abs(np.corrcoef(candidate, blurred)[0, 1]) > 0.99


def test_unsorted_classes_are_no_cause_for_a_warning(rng):
    y, c = rng.integers(2, size=(2, 400))
    X, names = np.c_[y + 0.3 * rng.normal(size=400)], np.array(["odd", "even"])
    assert first(ONE_FEATURE_HEAD, X, names[y], c, classes=names)["worst_score"] > 0.9


def test_y_may_be_a_table_of_one_column(rng):
    y, c = rng.integers(2, size=(2, 200))
    X = y[:, None] + rng.normal(size=(200, 2))
    head = LogisticRegression().fit(X, y)
    pd.testing.assert_series_equal(first(head, X, pd.DataFrame({"y": y}), c), first(head, X, y, c))
