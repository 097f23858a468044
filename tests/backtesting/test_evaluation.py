"""How the evaluations name and fit their estimators."""

import pytest
from sklearn.covariance import LedoitWolf

from gpu_mlrisk import Prices, evaluate
from tests.helpers.backtests import ESTIMATOR, SCHEDULE, START_ROWS


def test_estimator_receives_only_lookback_window(price_tables):
    fitted_dates = []

    class RecordingEstimator(LedoitWolf):
        def fit(self, X):
            fitted_dates.append(list(X.index))
            return super().fit(X)

    evaluate(Prices(**price_tables), RecordingEstimator(), **SCHEDULE)
    dates = price_tables["close"].index
    assert fitted_dates == [list(dates[row - 10 : row]) for row in START_ROWS]


def test_duplicate_estimator_names_raise_value_error(price_tables):
    with pytest.raises(ValueError, match="different names"):
        evaluate(Prices(**price_tables), [ESTIMATOR, ESTIMATOR])
