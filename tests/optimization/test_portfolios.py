"""The portfolio optimizers against Clarabel."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpu_mlrisk import (
    ConvergenceError,
    HeteroticCovariance,
    InfeasibleError,
    MLRiskCovariance,
    RiskModel,
    StatisticalCovariance,
    max_sharpe,
    mean_variance,
    min_variance,
    simulate_market,
)
from gpu_mlrisk.optimization import quadratic
from tests.helpers.oracle import assert_close
from tests.helpers.reference_solver import solve_with_clarabel

N_ASSETS = 60
MARKET = simulate_market(N_ASSETS, 14, 6, seed=2)
SECTORS = np.eye(3)[MARKET.industries % 3]
ALPHA = np.random.default_rng(0).normal(0, 1e-3, (N_ASSETS, 3))
ESTIMATOR_FACTORIES = {
    "ensemble": partial(MLRiskCovariance, 6, 8),
    "dense": partial(MLRiskCovariance, 6, 8, tail="erank"),
    "low_rank": StatisticalCovariance,
    "heterotic": partial(HeteroticCovariance, MARKET.industries),
}


def fit_risk_model(name):
    return ESTIMATOR_FACTORIES[name]().fit(MARKET.returns).risk_model_


@pytest.fixture(scope="module", params=ESTIMATOR_FACTORIES)
def risk(request):
    return fit_risk_model(request.param)


def assert_optimal(risk, weights, linear_term, lower, upper, equality_matrix, equality_targets):
    """Assert that `weights` are feasible and reach Clarabel's objective value."""
    covariance = risk.to_dense()
    weights = np.asarray(weights)
    reference_weights = solve_with_clarabel(
        covariance, linear_term, lower, upper, equality_matrix, equality_targets
    )
    actual, expected = (
        w @ covariance @ w / 2 - linear_term @ w for w in (weights, reference_weights)
    )
    assert actual == pytest.approx(expected, rel=1e-6, abs=0)
    assert np.abs(equality_matrix @ weights - equality_targets).max(initial=0) <= 1e-8
    assert (lower - 1e-8 <= weights).all()
    assert (weights <= upper + 1e-8).all()


@pytest.mark.parametrize(
    ("options", "lower", "upper"),
    [
        ({}, -np.inf, np.inf),
        ({"long_only": True}, 0, np.inf),
        ({"bounds": (-0.02, 0.04)}, -0.02, 0.04),
        ({"bounds": (None, 0.02), "long_only": True}, 0, 0.02),
        ({"bounds": (0, 1 / N_ASSETS)}, 0, 1 / N_ASSETS),
    ],
    ids=str,
)
def test_min_variance_is_optimal(risk, options, lower, upper):
    portfolio = min_variance(risk, **options)
    weights = portfolio.weights
    assert weights.index.equals(risk.assets)
    assert portfolio.volatility == pytest.approx(risk.variance(weights) ** 0.5)
    assert_optimal(risk, weights, np.zeros(N_ASSETS), lower, upper, np.ones((1, N_ASSETS)), 1)


def test_min_variance_of_user_covariance_is_optimal():
    risk = RiskModel.from_covariance(simulate_market(8, 50).returns.cov())
    weights = min_variance(risk, long_only=True).weights
    assert_optimal(risk, weights, np.zeros(8), 0, np.inf, np.ones((1, 8)), 1)


@pytest.mark.parametrize("budget", [1, None])
@pytest.mark.parametrize("limit", [0.05, np.inf])
def test_mean_variance_is_optimal(risk, budget, limit):
    options = {"budget": budget, "bounds": (-limit, limit), "neutral": SECTORS[:, 0]}
    weights = mean_variance(risk, ALPHA, 30, **options).weights
    n_equalities = 1 if budget is None else 2
    matrix = np.array([SECTORS[:, 0], np.ones(N_ASSETS)])[:n_equalities]
    targets = [0, 1][:n_equalities]
    for column in range(3):
        assert_optimal(risk, weights[column], ALPHA[:, column] / 30, -limit, limit, matrix, targets)


@pytest.mark.parametrize("limit", [np.inf, 0.04, 0.018])
def test_max_sharpe_is_optimal_with_redundant_equality(risk, limit):
    """The sector dummies sum to the row of dollar neutrality."""
    portfolios = max_sharpe(risk, ALPHA, bounds=(-limit, limit), neutral=SECTORS).weights
    assert_close(portfolios.abs().sum(), np.ones(3), 1e-8)
    for column, weights in portfolios.items():
        # The stationarity condition on the free assets determines the multiple of ALPHA.
        is_free = (weights.abs() < limit * (1 - 1e-9)).to_numpy()
        regressors = np.column_stack([ALPHA[:, column], SECTORS])[is_free]
        multiple = np.linalg.lstsq(regressors, risk.matvec(weights)[is_free])[0][0]
        assert multiple > 0
        assert_optimal(risk, weights, multiple * ALPHA[:, column], -limit, limit, SECTORS.T, 0)


def test_weights_match_numpy_backend(backend):
    labels = MLRiskCovariance(4, 7).fit(MARKET.returns).labels_

    def compute_weights(backend_name):
        fit = MLRiskCovariance(clusterer=labels, backend=backend_name).fit(MARKET.returns)
        portfolios = [
            max_sharpe(fit.risk_model_, ALPHA[:, :2], bounds=(-0.05, 0.05)),
            min_variance(fit.risk_model_, long_only=True),
            min_variance(fit.risk_model_),
        ]
        return np.column_stack([portfolio.weights for portfolio in portfolios])

    assert_close(compute_weights(backend), compute_weights("numpy"), 1e-7)


@given(seed=st.integers(0, 2**32), n_assets=st.integers(2, 25), n_neutral=st.integers(0, 2))
def test_random_problem_is_optimal_or_infeasible(seed, n_assets, n_neutral):
    rng = np.random.default_rng(seed)
    returns = simulate_market(n_assets, 9, 3, seed).returns * rng.lognormal(0, 1, n_assets)
    risk = MLRiskCovariance(n_samplings=7).fit(returns).risk_model_
    lower = rng.choice([-np.inf, -0.3, 0, 0, 0.02], n_assets)
    is_unbounded = rng.random(n_assets) < 0.2
    finite_upper = np.maximum(lower, rng.uniform(-1, 6, n_assets) / n_assets)
    upper = np.where(is_unbounded, np.inf, finite_upper)
    neutral = rng.normal(size=(n_assets, n_neutral))
    expected_returns = rng.normal(0, 10 ** rng.uniform(-5, -2), n_assets)
    equality_matrix = np.vstack([neutral.T, np.ones(n_assets)])
    equality_targets = np.append(np.zeros(n_neutral), 1)
    problem = expected_returns, lower, upper, equality_matrix, equality_targets
    options = {"bounds": (lower, upper), "neutral": neutral}
    if solve_with_clarabel(risk.to_dense(), *problem) is None:
        with pytest.raises(InfeasibleError):
            mean_variance(risk, expected_returns, **options)
    else:
        assert_optimal(risk, mean_variance(risk, expected_returns, **options).weights, *problem)


def test_max_sharpe_is_invariant_to_label_order_units_and_batching(risk):
    names = ["a", "b", "c"]
    alpha = pd.DataFrame(ALPHA, risk.assets, names)
    limits = pd.DataFrame(np.linspace(0.02, 0.06, 3 * N_ASSETS).reshape(-1, 3), risk.assets, names)
    reversed_limits = 2e7 * limits.iloc[::-1, ::-1]
    batch = max_sharpe(
        risk, 100 * alpha[::-1], gross=2e7, bounds=(-reversed_limits, reversed_limits)
    )
    for name in names:
        single = max_sharpe(risk, alpha[name], bounds=(-limits[name], limits[name]))
        assert_close(batch.weights[name] / 2e7, single.weights, 1e-6)
        assert batch.volatility[name] == pytest.approx(2e7 * single.volatility)


@pytest.mark.parametrize(
    ("optimize", "message"),
    [
        (partial(min_variance, bounds=(0, 0.01)), "sum ranges from 0 to 0.6"),
        (partial(min_variance, bounds=(0.1, 0)), "no weight for S00"),
        (partial(min_variance, neutral=SECTORS), "budget contradicts"),
        (partial(min_variance, bounds=(0.001, 1), neutral=SECTORS[:, 0]), "Widen the bounds"),
        (partial(max_sharpe, expected_returns=ALPHA, bounds=(-0.01, 0.01)), "allow at most 0.6"),
        (partial(max_sharpe, expected_returns=ALPHA, bounds=(-0.001, 1)), "closest .* is 0.11"),
        (partial(max_sharpe, expected_returns=np.ones(N_ASSETS)), "all equal"),
    ],
)
def test_infeasible_problem_raises_error_with_cause(risk, optimize, message):
    with pytest.raises(InfeasibleError, match=message):
        optimize(risk)


@pytest.mark.parametrize(
    ("optimize", "message"),
    [
        (partial(min_variance, bounds=0.02), "must be a pair"),
        (partial(min_variance, bounds=(0, {"X": 1})), "bounds: The model has no asset named X"),
        (partial(mean_variance, expected_returns=ALPHA, risk_aversion=0), "risk_aversion"),
        (partial(mean_variance, expected_returns=ALPHA * np.nan), "expected_returns: .* NaN"),
        (partial(max_sharpe, expected_returns=ALPHA, gross=-1), "gross must be"),
    ],
)
def test_invalid_argument_raises_value_error(optimize, message):
    with pytest.raises(ValueError, match=message):
        optimize(fit_risk_model("low_rank"))


def test_iteration_limit_raises_convergence_error(monkeypatch):
    monkeypatch.setattr(quadratic, "MAX_ITERATIONS", 2)
    with pytest.raises(ConvergenceError, match="did not converge"):
        min_variance(fit_risk_model("ensemble"), bounds=(-0.1, 0.1))
