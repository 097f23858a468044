"""The cvxpy variance expression."""

import pytest

from gpu_mlrisk import AdaptiveCovariance


def test_variance_expression_attains_minimum_variance(risk_model, optimal_variance, assert_optimal):
    cvxpy = pytest.importorskip("cvxpy")
    from gpu_mlrisk.adapters.cvxpy import variance

    weights = cvxpy.Variable(60, nonneg=True)
    objective = cvxpy.Minimize(variance(risk_model, weights, 252))
    annual_variance = cvxpy.Problem(objective, [cvxpy.sum(weights) == 1]).solve()
    assert annual_variance == pytest.approx(252 * optimal_variance, rel=1e-3)
    assert_optimal(weights.value)


@pytest.mark.parametrize("include_delisted", [False, True])
def test_delisted_asset_gets_no_weight_unless_allowed(delisted_returns, include_delisted):
    cvxpy = pytest.importorskip("cvxpy")
    from gpu_mlrisk.adapters.cvxpy import variance

    risk_model = AdaptiveCovariance().fit(delisted_returns).risk_model_
    weights = cvxpy.Variable(60)
    objective = cvxpy.Minimize(
        variance(risk_model, weights, 252, include_delisted=include_delisted)
    )
    assert cvxpy.Problem(objective, [cvxpy.sum(weights) == 1]).solve() < 1
    assert weights.value[7] > 0.1 if include_delisted else abs(weights.value[7]) < 1e-8
