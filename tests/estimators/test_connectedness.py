"""`Connectedness` as a scikit-learn estimator. `tests/connectedness` tests the model."""

import numpy as np
from sklearn.utils.estimator_checks import check_estimator

from gpu_mlrisk import Connectedness
from gpu_mlrisk.estimators.base import validate_unlabeled


class RescaledConnectedness(Connectedness):
    """Rescales scikit-learn's test data to the range of daily returns."""

    def fit(self, X, y=None):
        return super().fit(np.tanh(np.asarray(validate_unlabeled(X))) / 100)


def test_connectedness_passes_scikit_learn_checks():
    results = check_estimator(RescaledConnectedness(penalty=1, max_iter=5), on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 30
