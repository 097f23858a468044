"""Calibrated forecasts against a fold-by-fold computation on dense matrices."""

from functools import partial

import numpy as np
import pandas as pd
import pytest

from gpu_mlrisk import (
    AdaptiveCovariance,
    RiskModel,
    max_sharpe,
    mean_variance,
    min_variance,
    simulate_market,
)
from gpu_mlrisk.calibration.holdout import calibrate_volatility, estimate_holdout_volatility
from gpu_mlrisk.model.risk_model import Fold
from tests.helpers.oracle import assert_close
from tests.helpers.reference_solver import solve_with_clarabel

N_ASSETS = 8
RETURNS = simulate_market(N_ASSETS, 24, 2, seed=3).returns.to_numpy()
EXPECTED_RETURNS = np.random.default_rng(0).normal(0, 1e-3, (N_ASSETS, 2))
# The sizes differ, so that pooling the days differs from averaging the folds.
HELD_OUT_DAYS = [np.arange(0, 3), np.arange(3, 12), np.arange(12, 24)]
COVARIANCE = np.cov(RETURNS.T)
DENSE_FOLDS = [
    (np.cov(np.delete(RETURNS, days, axis=0).T), RETURNS[days]) for days in HELD_OUT_DAYS
]


def build_model(dense_folds, backend="numpy"):
    model = RiskModel.from_covariance(COVARIANCE, backend)
    return model.with_folds(
        Fold(RiskModel.from_covariance(covariance, backend), model.form.backend.xp.asarray(returns))
        for covariance, returns in dense_folds
    )


def solve_min_variance(covariance):
    weights = np.linalg.solve(covariance, np.ones(len(covariance)))
    return weights / weights.sum()


def compute_volatilities(covariance, dense_folds, solve):
    """Return the in-sample forecast and the held-out volatility of `solve(covariance)`."""
    sum_of_squares = n_days = 0
    for fold_covariance, returns in dense_folds:
        fold_weights = solve(fold_covariance)
        sum_of_squares += sum((day @ fold_weights) ** 2 for day in returns)
        n_days += len(returns)
    weights = solve(covariance)
    return (weights @ covariance @ weights) ** 0.5, (sum_of_squares / n_days) ** 0.5


def test_min_variance_forecast_is_pooled_holdout_volatility(backend):
    in_sample, held_out = compute_volatilities(COVARIANCE, DENSE_FOLDS, solve_min_variance)
    assert held_out > 1.1 * in_sample
    portfolio = min_variance(build_model(DENSE_FOLDS, backend))
    assert portfolio.volatility == pytest.approx(held_out, rel=1e-9)
    assert_close(portfolio.weights, solve_min_variance(COVARIANCE))


def test_max_sharpe_forecast_is_holdout_volatility_at_same_gross():
    def solve(covariance):
        weights = np.linalg.solve(covariance, EXPECTED_RETURNS[:, 0])
        return 3 * weights / abs(weights).sum()

    in_sample, held_out = compute_volatilities(COVARIANCE, DENSE_FOLDS, solve)
    assert held_out > 1.1 * in_sample
    risk = build_model(DENSE_FOLDS)
    portfolio = max_sharpe(risk, EXPECTED_RETURNS[:, 0], gross=3, dollar_neutral=False)
    assert portfolio.volatility == pytest.approx(held_out, rel=1e-8)


def test_batch_forecasts_are_calibrated_per_column_under_same_constraints():
    expected_returns = pd.DataFrame(EXPECTED_RETURNS, columns=["value", "momentum"])
    portfolio = mean_variance(build_model(DENSE_FOLDS), expected_returns, 20, bounds=(-0.2, 0.4))
    assert portfolio.volatility.name == "volatility"

    def solve_bounded(linear_term, covariance):
        return solve_with_clarabel(covariance, linear_term, -0.2, 0.4, np.ones((1, N_ASSETS)), 1)

    for name, column in expected_returns.items():
        solve = partial(solve_bounded, column.to_numpy() / 20)
        in_sample, held_out = compute_volatilities(COVARIANCE, DENSE_FOLDS, solve)
        assert held_out > 1.01 * in_sample
        assert portfolio.volatility[name] == pytest.approx(held_out, rel=1e-5)


def test_forecast_is_never_below_in_sample_volatility():
    scaled_folds = [(covariance, returns / 10) for covariance, returns in DENSE_FOLDS]
    in_sample, held_out = compute_volatilities(COVARIANCE, scaled_folds, solve_min_variance)
    assert held_out < in_sample
    assert min_variance(build_model(scaled_folds)).volatility == pytest.approx(in_sample, rel=1e-9)


def test_forecast_without_folds_is_unchanged():
    assert calibrate_volatility(np.array([0.01]), np.ones((1, 3)), (), ()) == [0.01]


@pytest.mark.parametrize("outlier", [3, 9, -0.9])
def test_outlier_in_small_holding_does_not_dominate_forecast(outlier):
    returns = simulate_market(60, 252).returns
    expected = min_variance(AdaptiveCovariance().fit(returns).risk_model_).volatility
    returns.iloc[100, 0] = outlier
    actual = min_variance(AdaptiveCovariance().fit(returns).risk_model_).volatility
    assert actual == pytest.approx(expected, rel=0.1)


def test_outlier_in_forced_holding_counts_in_full():
    dense_folds = [(covariance, returns.copy()) for covariance, returns in DENSE_FOLDS]
    dense_folds[0][1][0, 0] = 3
    weights = np.full(N_ASSETS, 1 / N_ASSETS)
    _, held_out = compute_volatilities(COVARIANCE, dense_folds, lambda covariance: weights)
    portfolio = min_variance(build_model(dense_folds), bounds=(weights, weights))
    assert portfolio.volatility == pytest.approx(held_out)


@pytest.mark.parametrize("n_assets", [10, 100])
def test_outlier_limit_is_unbiased_on_fat_tails(n_assets):
    """Student's t with 3 degrees of freedom, in each asset and in a factor common to all."""
    rng = np.random.default_rng(0)
    returns = rng.standard_t(3, (50_000, n_assets)) + 0.3 * rng.standard_t(3, (50_000, 1))
    weights = np.full((1, n_assets), 1 / n_assets)
    expected = np.sqrt(((returns @ weights.T) ** 2).mean(axis=0))
    fold = Fold(RiskModel.from_covariance(3 * np.eye(n_assets) + 0.27), returns)
    # After an outlier, the full model holds less of the asset than the fold does.
    actual = estimate_holdout_volatility(expected, weights / 2, [fold], [weights])
    assert actual == pytest.approx(expected, rel=0.03)


def test_adaptive_forecast_matches_its_folds():
    risk = AdaptiveCovariance(horizon=None).fit(simulate_market(80, 21, 4).returns).risk_model_
    to_host = risk.form.backend.to_host
    dense_folds = [(model.to_dense(), to_host(returns)) for model, returns in risk.folds]
    in_sample, held_out = compute_volatilities(risk.to_dense(), dense_folds, solve_min_variance)
    assert held_out > 1.1 * in_sample
    assert min_variance(risk).volatility == pytest.approx(held_out, rel=1e-8)
    assert min_variance(risk.with_folds(())).volatility == pytest.approx(in_sample, rel=1e-8)
