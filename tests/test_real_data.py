"""The default settings, end to end on real embeddings."""

import copy

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV, KFold, train_test_split
from sklearn.utils import Bunch

from skanycbm import (
    AnyCBMClassifier,
    AnyCBMRegressor,
    ConceptProbe,
    LayerStack,
    concept_scorer,
    intervention_curve,
)


@pytest.fixture(scope="module")
def cebab(data_folder):
    """CEBaB's cached layer by split, and the SST-2 head that it feeds."""
    folder = data_folder / "embeddings" / "cebab"
    samples, concepts = (pd.read_csv(folder / name) for name in ("samples.csv", "concepts.csv"))
    stack = LayerStack(LayerStack.open(folder / "layers"), concepts=concepts)
    with np.load(folder / "head_sst2.npz") as file:
        mlp = dict(file)

    def head(cls):
        hidden = np.maximum(cls @ mlp["weight1"].T + mlp["bias1"], 0)
        return hidden @ mlp["weight2"].T + mlp["bias2"]

    splits = {split: stack[samples["split"] == split] for split in ("train", "dev", "test")}
    with np.load(folder / "head_stars.npz") as file:
        stars_head = file["weight"], file["bias"]
    stars = samples.query("split == 'test'")["stars"].to_numpy(int)
    return Bunch(head=head, stars_head=stars_head, y_test=stars - 1, **splits)


@pytest.fixture(scope="module")
def noisy_cub(cub):
    """With the crowd workers' labels of each picture."""
    votes = pd.read_csv(cub.folder / "concepts_per_image.csv")
    train = LayerStack(cub.train, concepts=votes[cub.is_train].reset_index(drop=True))
    test = LayerStack(cub.test, concepts=votes[~cub.is_train].reset_index(drop=True))
    return Bunch(train=train, test=test, y_test=cub.y_test, head=cub.head)


@pytest.fixture(scope="module")
def models(cub):
    return [AnyCBMClassifier(cub.head, random_state=seed).fit(cub.train) for seed in range(3)]


def kept_and_realigned(model, cub):
    curve = intervention_curve(model, cub.test, None, cub.y_test, residual="keep", realign=True)
    return curve.table["score"]


def test_defaults_on_cub(cub, models):
    assert np.mean([concept_scorer(model, cub.test) for model in models]) >= 0.997
    assert np.mean([model.score(cub.test, cub.y_test) for model in models]) >= 0.954
    corrected = [
        model.intervene(cub.test, np.ones(108, bool), cub.test.concepts) for model in models
    ]
    assert np.mean(np.equal(corrected, cub.y_test)) >= 0.995


@pytest.mark.parametrize(("trust", "least"), [("full", 0.995), ("auto", 0.99)])
def test_three_corrections_mend_nearly_every_bird(cub, models, trust, least):
    scores = kept_and_realigned(copy.deepcopy(models[0]).set_params(trust=trust), cub)
    assert scores[0] == pytest.approx(0.963, abs=0.001)
    assert scores[3] >= least


@pytest.mark.parametrize("encoder", [(), (256,)])
def test_exact_corrections_through_a_linear_decoder_mend_birds(cub, encoder):
    sizes = {"encoder_hidden_layer_sizes": encoder, "decoder_hidden_layer_sizes": ()}
    model = AnyCBMClassifier(cub.head, random_state=0, **sizes).fit(cub.train)
    curve = intervention_curve(model, cub.test, None, cub.y_test, policy="random", residual="keep")
    assert curve.table["score"].min() == curve.black_box
    assert curve.table["score"].iloc[-1] > 0.99


@pytest.mark.parametrize("training", ["independent", "sequential", "joint"])
def test_true_aspects_do_not_spoil_the_stars(cebab, linear, training):
    model = AnyCBMClassifier(cebab.stars_head, training=training, **linear).fit(cebab.train[::2])
    before, after = (
        np.mean(model.intervene(cebab.test, corrections=given, residual="keep") == cebab.y_test)
        for given in ({}, cebab.test.concepts)
    )
    assert after >= before


def test_noisy_corrections_do_no_harm_with_automatic_trust(noisy_cub):
    cub = noisy_cub
    model = AnyCBMClassifier(cub.head, trust="auto", random_state=0).fit(cub.train)
    scores = kept_and_realigned(model, cub)
    assert scores.min() >= scores[0] - 0.005
    model.set_params(trust="full")
    plain = model.intervene(cub.test, np.ones(104, bool), cub.test.concepts, residual="keep")
    assert np.mean(plain == cub.y_test) < scores[0] - 0.005


def test_a_search_picks_the_final_layer(cub):
    grid = {"layer": cub.train.names, "C": [0.001, 0.1]}
    folds = KFold(2, shuffle=True, random_state=0)
    search = GridSearchCV(ConceptProbe(), grid, cv=folds, error_score="raise").fit(cub.train)
    assert search.best_params_ == {"layer": "final", "C": 0.1}


def test_defaults_on_three_birds_a_species(cub):
    few = cub.train[::10]
    model = AnyCBMClassifier(cub.head, random_state=0).fit(few)
    assert concept_scorer(model, cub.test) > ConceptProbe(random_state=0).fit(few).score(cub.test)
    assert model.score(cub.test, cub.y_test) > 0.75


def test_defaults_on_categories_with_blanks(cebab):
    model = AnyCBMClassifier(cebab.head, random_state=0).fit(cebab.train)
    assert concept_scorer(model, cebab.dev) > 0.87
    assert model.score(cebab.dev) > 0.85


def test_every_counterfactual_of_a_bird_gives_its_species(cub, models):
    X, targets = cub.test[::400], np.roll(cub.y_test[::400], 1)
    table = models[0].counterfactual(X, targets, max_changes=8, realign=True)
    assert table["row"].nunique() == len(X)
    for row, lines in table.groupby("row"):
        changes = dict(zip(lines["concept_group"], lines["new_value"], strict=True))
        assert models[0].intervene(X[[row]], changes, residual="keep", realign=True) == targets[row]


@pytest.mark.filterwarnings("ignore:.*is a copy of a column of X")
@pytest.mark.parametrize("hidden", [(), (256,)])
def test_quantities_beat_their_quartiles_on_california_housing(data_folder, hidden):
    houses = pd.read_csv(data_folder / "raw" / "california-housing.csv").dropna()
    X, y = houses.select_dtypes("number").iloc[:, :-1], houses["median_house_value"]
    table = pd.DataFrame(
        {
            "income": X["median_income"],
            "age": X["housing_median_age"],
            "size": X["total_rooms"] / X["households"],
        }
    )
    train, test = train_test_split(X.index, train_size=5000, random_state=0)
    head = LinearRegression().fit(X.loc[train], y[train])
    sizes = {"encoder_hidden_layer_sizes": hidden, "decoder_hidden_layer_sizes": hidden}
    quartiles = table.loc[train].apply(pd.qcut, q=4, labels=False)
    continuous, categorical = (
        AnyCBMRegressor(head, concept_types=kind, random_state=0, **sizes)
        .fit(X.loc[train], y[train], concepts=concepts)
        .score(X.loc[test], y[test])
        for kind, concepts in [("continuous", table.loc[train]), ("categorical", quartiles)]
    )
    assert continuous > categorical + 0.03 > 0.4


def test_the_default_encoder_reads_few_reviews_as_well_as_a_linear_probe(cebab):
    gains = []
    for seed in 0, 1:
        rows = np.sort(np.random.default_rng(seed).permutation(len(cebab.train))[:1000])
        probe = ConceptProbe(random_state=seed).fit(cebab.train[rows])
        anycbm = AnyCBMRegressor(random_state=seed).fit(cebab.train[rows])
        gains.append(concept_scorer(anycbm, cebab.test) - concept_scorer(probe, cebab.test))
    assert np.mean(gains) > -0.005
