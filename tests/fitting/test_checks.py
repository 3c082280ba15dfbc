"""scikit-learn's own estimator checks, on the shipped classes."""

import numpy as np
import pytest
from scipy.special import expit
from sklearn.base import clone
from sklearn.utils.estimator_checks import parametrize_with_checks

from skanycbm import (
    AnyCBMClassifier,
    AnyCBMRegressor,
    ConceptDictionary,
    ConceptEraser,
    ConceptProbe,
)

pytestmark = [
    pytest.mark.filterwarnings("ignore:.*(at most one observed value|Only a handful)"),
    # The checks' rows are few and random.
    pytest.mark.filterwarnings("ignore:.*(cannot be read from X|remains after erasing)"),
    # The checks set any regressor's alpha, and any estimator's cv.
    pytest.mark.filterwarnings("ignore:(alpha=0.01|cv=.*) has no effect"),
    # scikit-learn casts an infinite y to integers just before it refuses it.
    pytest.mark.filterwarnings("ignore:invalid value encountered in cast:RuntimeWarning:sklearn"),
]

LINEAR = {"labeler": expit, "encoder_hidden_layer_sizes": (), "decoder_hidden_layer_sizes": ()}
NETS = {
    "labeler": expit,
    "encoder_hidden_layer_sizes": (32,),
    "decoder_hidden_layer_sizes": (32,),
    "max_iter": 2,
}
NEED_A_GOOD_FIT = "check_classifiers_classes", "check_classifiers_train", "check_regressors_train"


class FirstFeature:
    """A class, since a function's address would give each worker other test ids."""

    def __call__(self, X):
        return np.sin(7 * X[:, :1]) ** 2

    def __repr__(self):
        return "FirstFeature()"


def has_nets(estimator):
    parameters = estimator.get_params()
    return any(parameters[name] for name in parameters if name.endswith("hidden_layer_sizes"))


def expected_failures(estimator):
    if not has_nets(estimator):
        return {}
    return {"check_sample_weight_equivalence_on_dense_data": "repeated rows change the batches"}


@parametrize_with_checks(
    [
        ConceptProbe(),
        ConceptProbe(hidden_layer_sizes=(32,), max_iter=2),
        AnyCBMRegressor(**LINEAR),
        AnyCBMRegressor(**NETS),
        AnyCBMClassifier(**LINEAR),
        AnyCBMClassifier(**NETS),
        ConceptDictionary(n_concepts=2),
        ConceptEraser(labeler=FirstFeature()),
        ConceptEraser(labeler=FirstFeature(), keep_task=False),
    ],
    expected_failed_checks=expected_failures,
)
def test_estimator_checks(estimator, check):
    if has_nets(estimator) and check.func.__name__ in NEED_A_GOOD_FIT:
        estimator = clone(estimator).set_params(max_iter=12)
    check(estimator)
