"""scikit-learn's own estimator checks, on the shipped classes."""

import pytest
from scipy.special import expit
from sklearn.utils.estimator_checks import parametrize_with_checks

from skanycbm import AnyCBMClassifier, AnyCBMRegressor, ConceptProbe

pytestmark = pytest.mark.filterwarnings("ignore:.*at most one observed value")

LINEAR = {"labeler": expit, "encoder_hidden_layer_sizes": (), "decoder_hidden_layer_sizes": ()}
NETS = {
    "labeler": expit,
    "encoder_hidden_layer_sizes": (32,),
    "decoder_hidden_layer_sizes": (32,),
    "max_iter": 12,
}


def expected_failures(estimator):
    if not any(v for k, v in estimator.get_params().items() if k.endswith("hidden_layer_sizes")):
        return {}
    return {"check_sample_weight_equivalence_on_dense_data": "repeated rows change the batches"}


@parametrize_with_checks(
    [
        ConceptProbe(),
        ConceptProbe(hidden_layer_sizes=(32,), max_iter=12),
        AnyCBMRegressor(**LINEAR),
        AnyCBMRegressor(**NETS),
        AnyCBMClassifier(**LINEAR),
        AnyCBMClassifier(**NETS),
    ],
    expected_failed_checks=expected_failures,
)
def test_estimator_checks(estimator, check):
    check(estimator)
