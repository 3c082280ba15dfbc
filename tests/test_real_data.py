"""The default settings, end to end on real embeddings."""

import numpy as np
import pytest
from sklearn.model_selection import GridSearchCV, KFold

from benchmarks.cached import load_cebab, load_cub
from skanycbm import AnyCBMClassifier, ConceptProbe, concept_scorer, intervention_curve


@pytest.fixture(scope="module")
def cub(data_folder):
    return load_cub(data_folder)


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
    scores = kept_and_realigned(models[0].set_params(trust=trust), cub)
    models[0].set_params(trust="full")
    assert scores[0] == pytest.approx(0.963, abs=0.001)
    assert scores[3] >= least


def test_noisy_corrections_do_no_harm_with_automatic_trust(data_folder):
    cub = load_cub(data_folder, "concepts_per_image")
    model = AnyCBMClassifier(cub.head, trust="auto", random_state=0).fit(cub.train)
    scores = kept_and_realigned(model, cub)
    assert scores.min() >= scores[0] - 0.005
    model.set_params(trust="full")
    plain = model.intervene(cub.test, np.ones(104, bool), cub.test.concepts, residual="keep")
    assert np.mean(plain == cub.y_test) < scores[0] - 0.03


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


def test_defaults_on_categories_with_blanks(data_folder):
    cebab = load_cebab(data_folder)
    train, dev = (cebab.stack[cebab.samples["split"] == split] for split in ("train", "dev"))
    model = AnyCBMClassifier(cebab.heads["sst2"], random_state=0).fit(train)
    assert concept_scorer(model, dev) > 0.87
    assert model.score(dev) > 0.85
