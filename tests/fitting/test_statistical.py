"""The statistical model against its dense definition."""

import numpy as np
import pytest

from gpu_mlrisk import StatisticalCovariance, simulate_market
from tests.helpers.fitted_correlations import compute_correlations
from tests.helpers.oracle import assert_close


def compute_reference_model(correlation, n_factors):
    """Return the principal-components correlation matrix and its specific variances."""
    eigenvalues, eigenvectors = np.linalg.eigh(correlation)
    loadings = eigenvectors[:, ::-1][:, :n_factors] * np.sqrt(eigenvalues[::-1][:n_factors])
    specific = 1 - (loadings**2).sum(axis=1)
    return loadings @ loadings.T + np.diag(specific), specific


def count_reference_factors(correlation, n_days, rule):
    n_assets = len(correlation)
    if rule == "erank":
        probabilities = np.linalg.eigvalsh(correlation)[::-1][: n_days - 1] / n_assets
        effective_rank = np.exp(-(probabilities * np.log(probabilities)).sum())
        return min(round(effective_rank), n_days - 2, n_assets - 1)
    if rule == "balance":
        specifics = [compute_reference_model(correlation, count)[1] for count in range(9)]
        imbalance = [
            abs(specific.min() ** 0.5 + specific.max() ** 0.5 - 1) for specific in specifics
        ]
        return next(count for count in range(1, 8) if imbalance[count + 1] > imbalance[count])
    return rule


@pytest.mark.parametrize("n_factors", [0, 3, "erank", "balance"])
@pytest.mark.parametrize(("n_assets", "n_days"), [(40, 12), (9, 30)])
def test_model_matches_the_dense_definition(backend, n_factors, n_assets, n_days):
    returns = simulate_market(n_assets, n_days, 3).returns
    correlation = returns.corr().to_numpy()
    expected_count = count_reference_factors(correlation, n_days, n_factors)
    estimator = StatisticalCovariance(n_factors, backend).fit(returns)
    assert estimator.n_factors_ == expected_count
    expected = compute_reference_model(correlation, expected_count)[0]
    assert_close(compute_correlations(estimator), expected)
    ones = np.ones(n_assets)
    assert_close(estimator.covariance_ @ estimator.risk_model_.solve(ones), ones)


@pytest.mark.parametrize(
    ("n_factors", "message"), [(11, "at most 10"), ("many", "n_factors must be")]
)
def test_invalid_n_factors_is_rejected(returns, n_factors, message):
    with pytest.raises(ValueError, match=message):
        StatisticalCovariance(n_factors).fit(returns)
