"""Each adapter runs in an optimization by its library, and is compared with `min_variance`."""

import numpy as np
import pytest

from gpu_mlrisk import AdaptiveCovariance, min_variance, simulate_market


@pytest.fixture
def returns():
    """60 named assets over 90 days."""
    return simulate_market(60, 90, 6).returns


@pytest.fixture
def delisted_returns(returns):
    """`returns` in which S07 has the lowest volatility, and no return for the last 30 days."""
    return returns.assign(S07=0.2 * returns["S07"][:-30])


@pytest.fixture
def risk_model(returns):
    return AdaptiveCovariance().fit(returns).risk_model_


@pytest.fixture
def optimal_variance(risk_model):
    """The variance of the long-only minimum-variance portfolio."""
    return risk_model.variance(min_variance(risk_model, long_only=True).weights)


@pytest.fixture
def assert_optimal(risk_model, optimal_variance):
    """A function that asserts that weights sum to 1 and attain `optimal_variance`."""

    def assert_weights(weights, relative_tolerance=1e-3):
        assert sum(np.ravel(weights)) == pytest.approx(1, abs=1e-4)
        assert risk_model.variance(weights) == pytest.approx(optimal_variance, relative_tolerance)

    return assert_weights
