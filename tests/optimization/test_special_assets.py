"""Delisted, riskless and nearly riskless assets, exact bounds, and the usual forms of input."""

from functools import partial

import numpy as np
import pandas as pd
import pytest

from gpu_mlrisk import (
    AdaptiveCovariance,
    InfeasibleError,
    MLRiskCovariance,
    RiskModel,
    max_sharpe,
    mean_variance,
    min_variance,
    simulate_market,
)
from tests.helpers.oracle import assert_close
from tests.helpers.reference_solver import solve_with_clarabel

RETURNS = simulate_market(70, 100, seed=4).returns
ALPHA = pd.Series(np.random.default_rng(0).normal(0, 1e-3, 70), RETURNS.columns)
OPTIMIZERS = [
    min_variance,
    partial(min_variance, long_only=True),
    partial(mean_variance, expected_returns=ALPHA, risk_aversion=30),
    partial(max_sharpe, expected_returns=ALPHA, bounds=(-0.05, 0.05)),
    partial(max_sharpe, expected_returns=ALPHA, long_only=True),
]


@pytest.fixture(scope="module")
def risk():
    """A model in which S00, the least volatile asset, is delisted."""
    returns = RETURNS.assign(S00=RETURNS["S00"].iloc[:-30] / 3)
    return AdaptiveCovariance().fit(returns).risk_model_


def build_model_with_bills(volatilities):
    rng = np.random.default_rng(1)
    bills = {f"BILL{i}": rng.normal(0, value, 100) for i, value in enumerate(volatilities)}
    cash = [name for name, values in bills.items() if not values.any()]
    return MLRiskCovariance(6, 8).fit(RETURNS.assign(**bills), cash=cash or None).risk_model_


@pytest.mark.parametrize("optimize", OPTIMIZERS)
def test_delisted_asset_is_treated_as_absent_in_model_and_folds(risk, optimize):
    assert list(risk.delisted) == ["S00"]
    portfolio = optimize(risk)
    keywords = {"expected_returns": ALPHA[1:]} if "expected_returns" in repr(optimize) else {}
    expected = optimize(risk.subset(risk.assets[1:]), **keywords)
    assert portfolio.weights["S00"] == 0
    assert_close(portfolio.weights[1:], expected.weights, 1e-7)
    assert portfolio.volatility == pytest.approx(expected.volatility, rel=5e-3)


def test_delisted_asset_is_held_on_request(risk):
    assert min_variance(risk, include_delisted=True).weights["S00"] > 0.01
    assert min_variance(risk, bounds=({"S00": 0.003}, None)).weights["S00"] == 0.003


def test_delisted_asset_needs_no_expected_return(risk):
    expected = mean_variance(risk, ALPHA).weights
    assert mean_variance(risk, ALPHA[1:]).weights.equals(expected)
    assert mean_variance(risk, ALPHA.mask(ALPHA.index == "S00")).weights.equals(expected)
    with pytest.raises(ValueError, match="No value was given for S01"):
        mean_variance(risk, ALPHA[2:])


@pytest.mark.parametrize("volatilities", [[2e-6], [1e-9], [0], [2e-6, 3e-6, 0]], ids=str)
@pytest.mark.parametrize(("lower", "upper"), [(0, 0.04), (0, np.inf), (-0.5, 2)])
def test_problem_with_cash_like_assets_is_optimal(volatilities, lower, upper):
    risk = build_model_with_bills(volatilities)
    covariance, n_assets = risk.to_dense(), len(risk.assets)
    for seed, risk_aversion in enumerate([0.1, 1, 10, 1000]):
        alpha = np.random.default_rng(seed).normal(0, 1e-3, n_assets)
        alpha[70:] = np.quantile(alpha, 0.65) + 1e-6 * np.arange(n_assets - 70)
        weights = mean_variance(risk, alpha, risk_aversion, bounds=(lower, upper)).weights
        problem = covariance, alpha / risk_aversion, lower, upper, np.ones((1, n_assets)), 1
        actual, expected = (
            risk_aversion * w @ covariance @ w / 2 - alpha @ w
            for w in (weights.to_numpy(), solve_with_clarabel(*problem))
        )
        assert actual == pytest.approx(expected, rel=1e-6)
        assert weights.sum() == pytest.approx(1, abs=1e-10)
        assert weights.between(lower, upper).all()


def test_riskless_asset_completes_unbounded_portfolio():
    risk = build_model_with_bills([0])
    weights = mean_variance(risk, [*ALPHA, 1e-4], 50).weights
    assert_close(weights[:70], np.linalg.solve(risk.to_dense()[:70, :70], ALPHA - 1e-4) / 50, 1e-7)
    assert weights.sum() == pytest.approx(1, abs=1e-10)
    assert min_variance(risk).weights.tolist() == pytest.approx([0] * 70 + [1], abs=1e-10)
    assert max_sharpe(risk, ALPHA).weights["BILL0"] == 0
    with pytest.raises(InfeasibleError, match="unbounded"):
        mean_variance(risk, [*ALPHA, 1e-4], budget=None)


def test_weights_are_exactly_at_their_bounds_and_at_zero():
    """Six weights at the upper bound and one at the lower bound leave nothing for the eighth."""
    risk = RiskModel.from_covariance(RETURNS.iloc[:, :8].cov())
    alpha = [0.03, 0.03, 0.03, 0.03, 0.03, 0.03, 0.001, -0.03]
    weights = mean_variance(risk, alpha, bounds=(-0.2, 0.2)).weights
    assert weights.tolist() == [0.2] * 6 + [0, -0.2]


def test_neutral_accepts_labels_and_boolean_dummies(risk):
    sectors = pd.Series(["a", "b"] * 35, risk.assets)
    expected = max_sharpe(risk, ALPHA, neutral=pd.get_dummies(sectors).astype(float)).weights
    assert expected.groupby(sectors).sum().abs().max() < 1e-12
    for neutral in sectors, sectors[::-1].astype("category"), pd.get_dummies(sectors):
        assert_close(max_sharpe(risk, ALPHA, neutral=neutral).weights, expected)


def test_bounds_may_name_some_assets(risk):
    upper = np.where(risk.assets == "S05", 0.001, np.inf)
    expected = min_variance(risk, bounds=(0, upper)).weights
    assert min_variance(risk, bounds=(0, {"S05": 0.001})).weights.equals(expected)


def test_long_only_max_sharpe_rejects_negative_returns(risk):
    with pytest.raises(InfeasibleError, match="No asset has a positive expected return"):
        max_sharpe(risk, -ALPHA.abs(), dollar_neutral=False, bounds=(0, None))


@pytest.mark.parametrize(
    ("options", "lower", "upper"),
    [
        ({"long_only": True}, 0, 1),
        ({"dollar_neutral": False, "bounds": (0, 0.03)}, 0, 0.03),
        ({"budget": 1, "bounds": (-0.02, 0.05)}, -0.02, 0.05),
    ],
)
def test_max_sharpe_with_budget_is_true_maximum(risk, options, lower, upper):
    """The oracle is the Charnes-Cooper transformation, which scales the return to 1."""
    cvxpy = pytest.importorskip("cvxpy")
    covariance, alpha = 1e4 * risk.to_dense(), 1e3 * ALPHA.to_numpy()
    scaled = cvxpy.Variable(70)
    size = cvxpy.sum(scaled)
    problem = cvxpy.Problem(
        cvxpy.Minimize(cvxpy.quad_form(scaled, covariance)),
        [alpha @ scaled == 1, scaled >= lower * size, scaled <= upper * size],
    )
    expected = problem.solve("CLARABEL", tol_gap_abs=1e-11, tol_gap_rel=1e-11) ** -0.5
    weights = max_sharpe(risk, ALPHA, include_delisted=True, **options).weights
    assert alpha @ weights / (weights @ covariance @ weights) ** 0.5 == pytest.approx(expected)
    assert weights.sum() == pytest.approx(1, abs=1e-10)
    assert weights.between(lower, upper).all()
