"""Fits that start from the clusters of a previous model."""

import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

from gpu_mlrisk import AdaptiveCovariance, MLRiskCovariance, min_variance, simulate_market
from tests.helpers import oracle
from tests.helpers.oracle import assert_close

ESTIMATOR_CLASSES = [MLRiskCovariance, AdaptiveCovariance]


def compute_min_variance_weights(risk_model):
    return min_variance(risk_model.with_folds(())).weights


def compute_turnover(risk_models):
    weights = [compute_min_variance_weights(risk_model) for risk_model in risk_models]
    return np.abs(np.diff(weights, axis=0)).sum()


def compute_sampling_similarity(risk_model):
    """Return the mean adjusted Rand index of 30 pairs of consecutive samplings."""
    labels = risk_model.form.labels
    return np.mean([adjusted_rand_score(*labels[index : index + 2]) for index in range(30)])


def test_warm_start_keeps_most_labels_and_matches_oracle(backend, returns):
    previous = MLRiskCovariance(4, 10, backend=backend).fit(returns.iloc[:-1, :-2])
    next_window = returns.iloc[1:, :0:-1]
    estimator = MLRiskCovariance(4, 10, backend=backend).fit(next_window, previous=previous)
    assert_close(estimator.covariance_, oracle.build_covariance(next_window, estimator.labels_))
    agreement = (estimator.labels_[0][:, :1:-1] == previous.labels_[0][:, 1:]).mean(axis=1)
    assert agreement[2:].min() > 0.8 > agreement[:2].mean()  # 2 of 10 samplings are reclustered


@pytest.mark.parametrize("estimator_class", ESTIMATOR_CLASSES)
def test_warm_start_reduces_turnover_and_keeps_samplings_diverse(estimator_class):
    returns = simulate_market(200, 130, 10).returns
    windows = [returns[day - 100 : day] for day in range(100, 130)]
    warm_models = []
    previous = None
    for window in windows:
        previous = estimator_class().fit(window, previous=previous).risk_model_
        warm_models.append(previous)
    cold_models = [estimator_class().fit(window).risk_model_ for window in windows[:5]]
    assert compute_turnover(warm_models[:5]) < 0.9 * compute_turnover(cold_models)
    cold_similarity = compute_sampling_similarity(cold_models[0])
    assert compute_sampling_similarity(warm_models[-1]) < cold_similarity + 0.05


@pytest.mark.parametrize("estimator_class", ESTIMATOR_CLASSES)
def test_one_new_asset_changes_other_weights_by_under_two_percent(estimator_class):
    returns = simulate_market(500, 21).returns
    old_model = estimator_class().fit(returns.iloc[:, 1:]).risk_model_
    new_model = estimator_class().fit(returns, previous=old_model).risk_model_
    old_weights = compute_min_variance_weights(old_model)
    new_weights = compute_min_variance_weights(new_model)[old_weights.index]
    assert (new_weights - old_weights).abs().sum() < 0.02 * old_weights.abs().sum()


@pytest.mark.parametrize(
    ("estimator", "end_row", "message"),
    [
        (MLRiskCovariance(4, 5), -1, "later than these"),
        (MLRiskCovariance(5, 5), None, "Keep the parameters"),
        (MLRiskCovariance(4, 5, tail="erank"), None, "no tail"),
        (AdaptiveCovariance(), None, "AdaptiveCovariance model"),
    ],
    ids=["later_date", "different_parameters", "tail", "different_estimator"],
)
def test_incompatible_previous_model_raises_value_error(returns, estimator, end_row, message):
    previous = MLRiskCovariance(4, 5).fit(returns)
    with pytest.raises(ValueError, match=message):
        estimator.fit(returns[:end_row], previous=previous)
