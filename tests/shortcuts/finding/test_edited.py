"""The study of edited inputs, against the edits' known effects and SciPy's tests."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit
from sklearn.utils import Bunch

from skanycbm import AnyCBMClassifier, LayerStack, find_shortcuts
from skanycbm._shortcuts.finding import edited

HEAD = np.array([[1.0, 0.7, 0.0]]), np.zeros(1)
CLASSES = {"classes": ["no", "yes"]}
QUANTITY = {"task": "regression"}


@pytest.fixture(scope="module")
def data():
    """Each of 200 inputs in all four versions of two edits. The head ignores the second."""
    rng, sets = np.random.default_rng(0), np.arange(200).repeat(4)
    table = pd.DataFrame({"used": np.tile([0, 1, 0, 1], 200), "idle": np.tile([0, 0, 1, 1], 200)})
    level = rng.normal(size=200)
    return Bunch(X=np.c_[level[sets], table], table=table, sets=sets, level=level)


def study_of(data, rows=slice(None), **options):
    given = {"concepts": data.table.iloc[rows], "pairs": data.sets[rows]} | options
    given.setdefault("task", "auto" if "classes" in options else "regression")
    return find_shortcuts(HEAD, data.X[rows], **given)


def study_of_pairs(before, after, head=np.asarray, **options):
    inputs = np.tile(np.arange(len(before)), 2)
    X, edit = np.c_[np.r_[before, after]], np.repeat([0, 1], len(before))
    return find_shortcuts(head, X, concepts={"edit": edit}, pairs=inputs, **options)


def leaves_out_zero(effects):
    return (effects["low"] > 0) | (effects["high"] < 0)


def test_reliance_and_effects_are_the_measured_changes(data):
    study, change = study_of(data, **CLASSES), expit(data.level + 0.7) - expit(data.level)
    np.testing.assert_allclose(study.table["reliance"], [change.mean(), 0], atol=1e-12)
    assert study.table["relied_on"].tolist() == [True, False]
    assert study.table[["association", "worst_score", "reliance_unheld"]].isna().all(axis=None)
    effects = study.effects.set_index(["concept", "value", "output"])
    expected = [change.mean(), *stats.ttest_1samp(change, 0).confidence_interval()]
    np.testing.assert_allclose(effects.loc["used", 1, "yes"], expected)
    assert effects.loc[("used", 1, "no"), "effect"] == pytest.approx(-change.mean())


def test_edited_inputs_that_all_get_one_class_raise_no_warning(data):
    rows = np.flatnonzero(data.X[:, 0] > 0)
    assert study_of(data, rows, **CLASSES).table["relied_on"].tolist() == [True, False]


def test_a_regressors_change_is_on_the_scale_of_its_output(data):
    study = study_of(data)
    assert study.table["reliance"][0] == pytest.approx(0.7 / (data.X @ HEAD[0][0]).std())
    assert study.effects["effect"][0] == pytest.approx(0.7)


def test_the_order_of_rows_and_the_kind_of_ids_change_nothing(data):
    order = np.random.default_rng(1).permutation(800)
    shuffled = study_of(data, order, pairs=[f"text {i}" for i in data.sets[order]], **CLASSES)
    pd.testing.assert_frame_equal(shuffled.table, study_of(data, **CLASSES).table)


def test_for_pairs_the_test_is_students():
    rng = np.random.default_rng(0)
    before = rng.normal(size=300)
    after = before + 0.1 + rng.normal(size=300)
    study = study_of_pairs(before, after, **QUANTITY)
    assert study.table["p_value"][0] == pytest.approx(stats.ttest_rel(after, before).pvalue)


def test_an_edit_that_flips_many_answers_one_way_is_relied_on():
    """It flips a quarter of the answers, and moves the others very slightly the other way."""
    before = np.random.default_rng(0).normal(-4, 0.3, 200)
    study = study_of_pairs(before, before + np.where(np.arange(200) < 57, 8, -0.02), **CLASSES)
    assert study.table["relied_on"].item()
    assert study.effects.query("output == 'yes'")["low"].item() > 0


def test_an_edit_that_flips_answers_both_ways_is_undecided():
    before = np.random.default_rng(0).normal(0, 3, 200)
    study = study_of_pairs(before, -before, **CLASSES)
    assert not study.table["relied_on"].item()
    assert "undecided" in repr(study)


@pytest.mark.parametrize("task", ["classification", "multilabel", "regression"])
@pytest.mark.parametrize(("step", "is_found"), [(3e-7, False), (1e-4, False), (0.05, True)])
def test_a_negligible_edit_is_no_finding(task, step, is_found):
    before = np.random.default_rng(0).normal(size=(50, 2)).astype("f4")
    study = study_of_pairs(before, before + np.float32([step, 0]), task=task)
    assert study.table["relied_on"].item() == is_found
    assert (study.table["p_value"].item() < 0.05) == is_found
    assert leaves_out_zero(study.effects).any() == is_found


@pytest.mark.parametrize(("n_outputs", "alpha"), [(2, 0.05), (5, 0.05), (5, 0.2)])
def test_p_values_agree_with_the_intervals_and_keep_their_rate(n_outputs, alpha):
    rng, (sets, levels) = np.random.default_rng(0), np.divmod(np.arange(30 * 200), 200)
    X = rng.normal(size=(30, n_outputs))[sets] + rng.normal(size=(len(sets), n_outputs))
    X[levels == 0, 0] += 2
    given = {"concepts": pd.Categorical(levels), "pairs": sets, "alpha": alpha}
    study = find_shortcuts(np.asarray, X, task="classification", **given)
    is_clear = leaves_out_zero(study.effects).groupby(study.effects["value"]).any()
    assert (study.table["p_value"] < alpha).tolist() == is_clear.tolist()
    assert study.table["relied_on"][0]
    assert 0 < is_clear[1:].sum() <= stats.binom.ppf(0.99, 199, alpha)


def test_a_level_among_skewed_null_versions_passes_at_the_stated_rate():
    rng, sets = np.random.default_rng(0), np.arange(40).repeat(20)
    levels, p_values = pd.Categorical(np.tile(np.arange(20), 40)), []
    for _ in range(10):
        X = rng.lognormal(size=(800, 1)) + sets[:, None]
        study = find_shortcuts(np.asarray, X, concepts=levels, pairs=sets, **QUANTITY)
        p_values += study.table["p_value"].tolist()
    assert 0.015 < np.mean(np.array(p_values) < 0.05) < 0.1


@pytest.mark.parametrize("most_partners", [64, 2])
def test_a_category_shows_which_level_raises_the_output(monkeypatch, most_partners):
    monkeypatch.setattr(edited, "MOST_PARTNERS", most_partners)
    sets, level = np.divmod(np.arange(120), 4)
    X, table = np.c_[sets + 3.0 * (level == 2)], {"country": np.array(list("abcd"))[level]}
    effects = find_shortcuts(np.asarray, X, concepts=table, pairs=sets, **QUANTITY).effects
    assert effects[["concept", "value"]].values.tolist() == [["country", v] for v in "abcd"]
    assert effects["effect"][2] == pytest.approx(3)
    if most_partners > 3:
        np.testing.assert_allclose(effects["effect"], [-1, -1, 3, -1])


def test_a_quantity_and_blanks(data):
    dose = np.random.default_rng(0).random(800)
    X, table = np.c_[data.X[:, 0], dose, 0 * dose], {"dose": np.where(dose < 0.1, np.nan, dose)}
    study = find_shortcuts(
        HEAD, X, concepts=table, pairs=data.sets, concept_types="continuous", **QUANTITY
    )
    assert study.table["relied_on"].item()
    assert study.effects["value"].item() == "higher"
    assert study.effects["effect"].item() == pytest.approx(0.7 * 0.9 / 3, rel=0.1)


def test_concepts_that_no_set_separates_get_notes(data):
    rows = np.flatnonzero(data.table["used"] == data.table["idle"])
    table = data.table.iloc[rows].assign(fixed=data.sets[rows] % 2)
    study = study_of(data, rows, concepts=table)
    together = "it varies only together with another concept, so the figures are for both"
    never = "it never varies within a set of pairs"
    assert study.table["note"].tolist() == [together, together, never]
    assert study.table["reliance"].notna().tolist() == [True, True, False]
    assert not study.table["relied_on"].any()


def test_a_y_of_one_class_gives_the_slices(data):
    study = study_of(data, y=["yes"] * 800, **CLASSES)
    assert study.score == pytest.approx(np.mean(data.X @ HEAD[0][0] > 0))
    assert study.table["worst_slice"][0] == ("yes", 0)


@pytest.mark.parametrize("n_sets", [4, 40])
@pytest.mark.parametrize("is_marked", [False, True])
def test_copied_sets_count_once(data, n_sets, is_marked):
    rows = np.random.default_rng(0).permutation(5 * 4 * n_sets)
    sets, rows = rows // 4, rows % (4 * n_sets)
    groups = data.sets[rows] if is_marked else None
    copied = study_of(data, rows, pairs=sets, groups=groups, **CLASSES)
    once = study_of(data, slice(4 * n_sets), **CLASSES)
    pd.testing.assert_frame_equal(copied.effects, once.effects)
    pd.testing.assert_frame_equal(copied.table, once.table)


def test_pairs_that_share_their_original_count_as_one_input():
    rng, inputs = np.random.default_rng(0), np.arange(30).repeat(5)
    before = rng.normal(size=30)[inputs]
    after = 2 * before + 0.1 * rng.normal(size=150)
    grouped = study_of_pairs(before, after, groups=np.tile(inputs, 2), **QUANTITY)
    pd.testing.assert_frame_equal(study_of_pairs(before, after, **QUANTITY).table, grouped.table)


def test_an_anycbm_and_a_stack_need_no_y(data, linear):
    stack = LayerStack({"h": data.X}, concepts=data.table)
    model = AnyCBMClassifier(HEAD, **CLASSES, **linear).fit(stack)
    from_model = find_shortcuts(model, stack, pairs=data.sets)
    pd.testing.assert_frame_equal(from_model.table, study_of(data, **CLASSES).table)


def test_only_this_report_speaks_of_edits(data, tmp_path):
    study = study_of(data, concepts=data.table.add_prefix("<i>"), **CLASSES)
    assert "1 of 2 tested concepts relied on, within 200 sets" in repr(study)
    study.to_html(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "Editing “&lt;i&gt;used” moves" in page
    ax = study.plot(concept="<i>used", output="no", names={"<i>used": "Phrase"})
    assert (ax.get_title(), ax.lines[0].get_xdata()[0] < 0) == ("Phrase", True)


def test_a_row_without_another_version_is_a_warning(data):
    with pytest.warns(UserWarning, match="1 of 401 rows are alone in their set"):
        study_of(data, slice(401))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"pairs": np.arange(800)}, "pairs has no id twice"),
        ({"pairs": [1, 2]}, r"pairs has shape \(2,\), but X has 800 rows"),
        ({"pairs": [None] + [1] * 799}, "pairs is blank in row 0"),
        ({"groups": np.arange(800) // 3}, "groups differs between rows that share an id in pairs"),
        ({"discover": 1}, "discover.*but pairs was given"),
        ({"pairs": None}, "y is None.*pairs="),
    ],
)
def test_bad_input_names_the_cause(data, change, message):
    with pytest.raises(ValueError, match=message):
        study_of(data, **change)
