"""Rows, columns and blanks keep their meaning on every route and in every container."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold, cross_val_score

from skanycbm import (
    AnyCBMClassifier,
    AnyCBMRegressor,
    ConceptProbe,
    LayerStack,
    audit,
    intervention_curve,
    probe_layers,
)

N, QUICK = 120, ConceptProbe(C=1.0)
RNG = np.random.default_rng(0)
ORDER, IDS = RNG.permutation(N), [f"r{row}" for row in range(N)]
X = RNG.normal(size=(N, 4))
TABLE = pd.DataFrame({"size": np.where(X[:, 0] > 0, "big", "small"), "red": X[:, 1] > 0})
Y = pd.Series((X[:, 0] + X[:, 1] > 0).astype(int))
ONES, GROUPS = pd.Series(np.ones(N)), pd.Series(np.arange(N) // 2)
HEAD = np.array([[3.0, 3, 0, 0]]), None
FRAME = pd.DataFrame(X).add_prefix("f")


@pytest.fixture(scope="module")
def model(linear):
    return AnyCBMClassifier(HEAD, C=1.0, **linear).fit(X, concepts=TABLE)


def fresh(model):
    return AnyCBMClassifier(**model.get_params())


# Each takes a fitted model, X, and a function that gives pandas objects the index under test.
ROUTES = {
    "probe table": lambda m, X, at: QUICK.fit(X, at(TABLE)),
    "fit y": lambda m, X, at: fresh(m).fit(X, at(Y), concepts=TABLE.to_numpy()),
    "fit weights": lambda m, X, at: QUICK.fit(X, TABLE.to_numpy(), at(ONES)),
    "fit groups": lambda m, X, at: QUICK.fit(X, TABLE.to_numpy(), groups=at(GROUPS)),
    "score y": lambda m, X, at: m.score(X, at(Y)),
    "score weights": lambda m, X, at: m.score(X, sample_weight=at(ONES)),
    "score table": lambda m, X, at: QUICK.fit(X, TABLE.to_numpy()).score(
        X, at(TABLE).set_axis(["concept0", "concept1"], axis=1)
    ),
    "mask": lambda m, X, at: m.intervene(X, at(TABLE).notna(), 1.0),
    "values": lambda m, X, at: m.intervene(X, ["red"], at(TABLE)),
    "one series": lambda m, X, at: m.intervene(X, ["red"], at(TABLE)["red"]),
    "list of series": lambda m, X, at: m.intervene(X, ["red"], [at(TABLE)["red"]]),
    "mapping": lambda m, X, at: m.explain(X, corrections={"red": at(TABLE)["red"]}),
    "target": lambda m, X, at: m.counterfactual(X, at(Y), max_changes=1),
    "study table": lambda m, X, at: probe_layers(X, at(TABLE), probe=QUICK),
    "study groups": lambda m, X, at: probe_layers(
        X, TABLE.to_numpy(), probe=QUICK, groups=at(GROUPS)
    ),
    "study baseline": lambda m, X, at: probe_layers(
        X, TABLE.to_numpy(), probe=QUICK, baseline=at(FRAME)
    ),
    "audit table": lambda m, X, at: audit(m, X, at(TABLE)),
    "audit y": lambda m, X, at: audit(m, X, y=at(Y)),
    "curve groups": lambda m, X, at: intervention_curve(
        m, X, TABLE.to_numpy(), None, groups=at(GROUPS)
    ),
}


@pytest.mark.parametrize("route", ROUTES.values(), ids=ROUTES)
@pytest.mark.parametrize("container", ["frame", "stack of frames", "stack with ids"])
def test_shuffled_rows_are_noticed_and_rows_in_order_pass_quietly(model, route, container):
    index = IDS if container == "stack with ids" else range(N)
    rows = {
        "frame": pd.DataFrame(X),
        "stack of frames": LayerStack({"final": pd.DataFrame(X)}),
        "stack with ids": LayerStack({"final": X}, ids=IDS),
    }[container]
    route(model, rows, lambda values: values.set_axis(index))
    with pytest.raises(ValueError, match="in another order"):
        route(model, rows, lambda values: values.set_axis(index).iloc[ORDER])


def test_a_shuffled_frame_is_noticed_beside_a_default_index():
    with pytest.raises(ValueError, match="y has the index of X in another order"):
        QUICK.fit(FRAME.iloc[ORDER], TABLE)


def test_arguments_are_checked_against_each_other_when_x_has_no_labels(model):
    table = TABLE.set_axis(IDS)
    for arguments in [X, table], [LayerStack({"final": X}, concepts=table), None]:
        with pytest.raises(ValueError, match="groups has the index of"):
            probe_layers(*arguments, probe=QUICK, groups=GROUPS.set_axis(IDS)[::-1])


def test_a_stacks_parts_are_checked_against_each_other():
    frame = FRAME.set_axis(IDS)
    with pytest.raises(ValueError, match=r"layers\['b'\] has the index of layers\['a'\]"):
        LayerStack({"a": frame, "b": frame.iloc[ORDER]})
    with pytest.raises(ValueError, match=r"layers\['a'\] is indexed by the stack's ids"):
        LayerStack({"a": frame.iloc[ORDER]}, ids=IDS)


def test_ordinary_shuffling_and_splitting_pass_quietly(model):
    frame, table, y = FRAME.iloc[ORDER], TABLE.iloc[ORDER], Y.iloc[ORDER]
    stack = LayerStack({"final": frame}, concepts=table)
    fresh(model).fit(stack, y).intervene(stack, dict(stack.concepts))
    fresh(model).fit(X[ORDER], y, concepts=table.reset_index(drop=True))
    folds = KFold(2, shuffle=True, random_state=0)
    assert (
        cross_val_score(QUICK, frame[:99].reset_index(drop=True), table[:99], cv=folds).min() > 0.9
    )


def test_series_in_a_dict_align_by_index(model):
    table, expected = TABLE.set_axis(IDS), model.intervene_proba(X, dict(TABLE))
    stack = LayerStack({"final": X}, ids=IDS)
    both = {"size": table["size"][::-1], "red": table["red"].iloc[ORDER]}
    second = both | {"size": table["size"]}
    for rows, columns in (stack, both), (X, second):
        np.testing.assert_array_equal(model.intervene_proba(rows, columns), expected)
        assert QUICK.fit(rows, columns).score(X, TABLE) > 0.98
    halves = {"a": TABLE["red"][:60], "b": TABLE["red"][60:]}
    assert QUICK.fit(X, halves).score(X, halves) > 0.98


def test_a_default_index_among_them_goes_by_position_unless_that_is_ambiguous(model):
    named = TABLE.set_axis(IDS)
    columns = {"size": named["size"], "red": TABLE["red"]}
    np.testing.assert_array_equal(
        model.intervene_proba(X, list(columns), columns), model.intervene_proba(X, dict(TABLE))
    )
    for other in {"size": TABLE["size"].iloc[ORDER]}, {"big": named["red"].iloc[ORDER]}:
        with pytest.raises(ValueError, match="may be labels or positions"):
            probe_layers(X, columns | other, probe=QUICK)


def test_an_integer_index_that_shuffles_a_stacks_ids_is_refused(model):
    with pytest.raises(ValueError, match="y is indexed by the stack's ids"):
        model.score(LayerStack({"final": X}, ids=range(N)), Y.iloc[ORDER])


def test_a_stacks_columns_reach_a_named_head_by_name_and_survive_saving(linear, tmp_path):
    head, backwards = LogisticRegression().fit(FRAME, Y), FRAME.iloc[:, ::-1]
    LayerStack({"early": X, "final": backwards}, concepts=TABLE).save(tmp_path / "layers")
    stack = LayerStack.open(tmp_path / "layers")
    model = AnyCBMClassifier(head, layer="early", C=1.0, **linear).fit(stack)
    np.testing.assert_array_equal(model.intervene(stack, {}, residual="keep"), head.predict(FRAME))
    with pytest.raises(ValueError, match=r"'final' of X has the columns.*in another order"):
        model.intervene(LayerStack({"early": X, "final": FRAME}), {}, residual="keep")
    probe = QUICK.fit(stack)
    assert list(probe.feature_names_in_) == list(backwards)
    np.testing.assert_array_equal(probe.transform(stack["final"]), probe.transform(stack))
    with pytest.raises(ValueError, match="in another order"):
        probe.transform(FRAME)
    with pytest.raises(ValueError, match="columns 'g', which it lacked in fit"):
        probe.transform(LayerStack({"final": backwards.rename(columns={"f0": "g"})}))


@pytest.mark.parametrize("library", ["polars", "pyarrow"])
def test_other_libraries_tables_keep_their_names_and_blanks(model, library):
    module = pytest.importorskip(library)
    make = module.DataFrame if library == "polars" else module.table
    columns = {name: [None, *column[1:].tolist()] for name, column in TABLE.items()}
    table, backwards = make(columns), make(dict(reversed(columns.items())))
    frame = make({name: column.to_numpy() for name, column in FRAME.items()})
    expected = ConceptProbe(C=1.0).fit(FRAME, pd.DataFrame(columns))
    for rows in frame, LayerStack({"final": frame}):
        probe = QUICK.fit(rows, table)
        assert list(probe.concept_names_) == ["size::big", "size::small", "red"]
        assert list(probe.feature_names_in_) == list(FRAME)
        np.testing.assert_array_equal(probe.transform(rows), expected.transform(FRAME))
        assert probe.score(rows, backwards) == probe.score(rows, table)
    np.testing.assert_array_equal(
        model.intervene_proba(X, ["red", "size"], backwards), model.intervene_proba(X, columns)
    )


def test_a_polars_enum_keeps_its_order():
    pl = pytest.importorskip("polars")
    sizes = pl.Series("size", list(TABLE["size"]), dtype=pl.Enum(["small", "big"]))
    assert list(QUICK.fit(X, sizes).concept_names_) == ["size::small", "size::big"]


def test_an_arrow_dictionary_keeps_its_levels_and_their_order():
    sizes = pd.Categorical(["high", "low"] * 24, ["low", "mid", "high"], ordered=True)
    table = pytest.importorskip("pyarrow").table(pd.DataFrame({"size": sizes}))
    stack = LayerStack({"final": np.zeros((48, 2))}, concepts=table)
    assert stack.concepts["size"].cat.categories.tolist() == ["low", "mid", "high"]


@pytest.mark.parametrize("library", ["polars", "pyarrow"])
def test_a_column_of_equally_long_lists_is_a_layer(library):
    rows, module = np.arange(12.0).reshape(4, 3), pytest.importorskip(library)
    column = module.Series(rows.tolist()) if library == "polars" else module.table({"x": [*rows]})
    np.testing.assert_array_equal(LayerStack({"final": column})["final"], rows)


@pytest.mark.parametrize("dtype", [bool, int, float])
def test_masked_entries_are_blank(model, dtype):
    blank = np.arange(N) % 2 == 0
    masked = np.ma.masked_array(np.where(blank, 0, TABLE["red"]).astype(dtype), blank)
    with_nan = np.where(blank, np.nan, TABLE["red"])
    for form in (lambda values: values[:, None]), (lambda values: {"red": values}):
        result = QUICK.fit(X, form(masked)).transform(X)
        np.testing.assert_array_equal(result, QUICK.fit(X, form(with_nan)).transform(X))
    np.testing.assert_array_equal(
        model.intervene_proba(X, {"red": masked}), model.intervene_proba(X, {"red": with_nan})
    )
    with pytest.raises(ValueError, match="X contains NaN"):
        model.predict(np.ma.masked_greater(X, 2))


def test_large_int32_features_keep_their_precision():
    seconds = (10 * X + 1.7e9).astype(np.int32)
    assert QUICK.fit(seconds, TABLE).score(seconds, TABLE) > 0.99


def test_two_levels_set_to_one_share_it(linear):
    model, names = AnyCBMRegressor(**linear).fit(X, concepts=TABLE), ["size::big", "size::small"]
    np.testing.assert_allclose(
        model.intervene(X, names, [1, 1]), model.intervene(X, names, [0.5] * 2)
    )


@pytest.mark.parametrize("wrap", [np.asarray, pd.Series, lambda v: pd.Series(v).astype(str)])
def test_minus_one_is_no_only_if_declared_and_alone(linear, wrap):
    signs, declared = np.where(TABLE["red"], 1, -1), {"concept_types": "binary", "C": 1.0}
    table = {"red": wrap(signs)}
    probe = ConceptProbe(**declared).fit(X, table)
    np.testing.assert_array_equal(probe.transform(X), QUICK.fit(X, TABLE[["red"]]).transform(X))
    assert np.mean(probe.predict(X)[:, 0] == np.asarray(table["red"])) > 0.95
    model = AnyCBMRegressor(**declared, **linear).fit(X, concepts=table)
    np.testing.assert_array_equal(model.intervene(X, {"red": -1}), model.intervene(X, {"red": 0}))
    for estimator, values in (QUICK, signs), (probe, np.r_[0, signs[1:]]):
        with pytest.raises(ValueError, match=r"value -1 in column 'red'.*na_values=\[-1\]"):
            estimator.fit(X, {"red": wrap(values)})


def test_cells_that_hold_lists_are_refused_by_name():
    with pytest.raises(ValueError, match=r"column 'tags' holds lists.*'group::member'"):
        QUICK.fit(X, pd.DataFrame({"tags": [["a", "b"], ["a"]] * 60}))


def test_messages_stay_short(linear):
    names = [f"species {index}" for index in range(100)]
    head = np.random.default_rng(0).normal(size=(100, 4)), None
    calls = [
        lambda: AnyCBMClassifier(head, classes=names).fit(X, concepts=TABLE),
        lambda: AnyCBMClassifier(head, classes=names * 2).fit(X, concepts=TABLE),
        lambda: QUICK.fit(X[:, 0], TABLE),
        lambda: ConceptProbe(C=X).fit(X, TABLE),
        lambda: probe_layers(X, TABLE, probe=names),
    ]
    for call in calls:
        with pytest.raises((UserWarning, TypeError, ValueError)) as caught:
            call()
        assert len(str(caught.value)) < 350


def test_only_a_pipeline_is_told_to_split(linear):
    codes = np.c_[TABLE["red"], X[:, 0]]
    with pytest.raises(ValueError, match="categories") as caught:
        AnyCBMRegressor(lambda rows: rows[:, 0] == 1, **linear).fit(codes, concepts=TABLE)
    assert "pipeline" not in str(caught.value)


def test_plain_arrays_beside_a_shuffled_frame_are_quiet(model):
    shuffled, table = FRAME.iloc[ORDER], TABLE.iloc[ORDER]
    ConceptProbe(C=1.0).fit(shuffled, table["red"].to_numpy()).score(shuffled, X[ORDER, 1] > 0)
    fitted = fresh(model).fit(shuffled, concepts={name: table[name].to_numpy() for name in table})
    np.testing.assert_array_equal(
        fitted.intervene(shuffled, {"red": list(table["red"])}),
        fitted.intervene(shuffled, {"red": table["red"]}),
    )


def test_a_stack_keeps_its_index_for_every_later_check(model, tmp_path):
    stack = LayerStack({"a": FRAME.set_axis(IDS)}, concepts=TABLE.set_axis(IDS))
    stack.save(tmp_path / "layers")
    moved = TABLE.set_axis(IDS).iloc[ORDER]
    for source in stack, LayerStack.open(tmp_path / "layers"):
        with pytest.raises(ValueError, match="y has the index of X in another order"):
            fresh(model).fit(source, Y.set_axis(moved.index))
        with pytest.raises(ValueError, match="The mask has the index of X"):
            source[moved["red"]]
        with pytest.raises(ValueError, match=r"values\[0\] has the index of X"):
            model.intervene(source, ["red"], [moved["red"]])


def test_other_libraries_matrices_decimals_and_batches():
    polars, arrow = pytest.importorskip("polars"), pytest.importorskip("pyarrow")
    expected = ConceptProbe(C=1.0).fit(X, Y).predict_proba(X)
    batch = arrow.RecordBatch.from_pandas(FRAME.set_axis(ORDER))
    for rows in polars.Series(X), polars.DataFrame(X).cast(polars.Decimal(20, 12)), batch:
        probe = ConceptProbe(C=1.0).fit(rows, Y.to_numpy())
        np.testing.assert_allclose(probe.predict_proba(rows), expected, atol=1e-6)
    assert list(probe.feature_names_in_) == list(FRAME)


def test_a_concept_that_a_mapping_covers_twice_is_refused(model):
    with pytest.raises(ValueError, match="covers 'size::big' twice"):
        model.intervene(X, {"size": {"big": 1}, "size::big": 0})
