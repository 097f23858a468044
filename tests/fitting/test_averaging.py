"""The floor on the specific variances."""

import numpy as np
import pytest

from gpu_mlrisk import MLRiskCovariance, simulate_market
from tests.helpers import oracle


def test_two_singleton_clusters_keep_95_percent_of_their_covariance():
    returns = simulate_market(2, 200, 1).returns
    covariance = MLRiskCovariance().fit(returns).covariance_
    assert covariance[0, 1] == pytest.approx(0.95 * returns.cov().iloc[0, 1])


def test_floor_changes_only_the_singleton_asset(returns):
    labels = np.tile(np.arange(40) % 3, (2, 1))
    labels[:, 7] = 3
    estimator = MLRiskCovariance(clusterer=labels).fit(returns)
    unfloored = oracle.build_sampling_model(returns.corr().to_numpy(), labels[0])[0]
    volatility = returns.std().to_numpy()
    correlations = estimator.covariance_ / np.outer(volatility, volatility)
    has_changed = ~np.isclose(correlations, unfloored, rtol=1e-10, atol=0)
    assert np.flatnonzero(estimator.risk_model_.treatment["floored"]).tolist() == [7]
    assert has_changed.sum() == has_changed[7].sum() + has_changed[:, 7].sum() == 78
