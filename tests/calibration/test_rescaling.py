"""Rescaled returns against simulated markets whose next variance is known."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpu_mlrisk import simulate_market
from gpu_mlrisk.calibration.rescaling import rescale_returns
from mlrisk_kernels import load_backend
from tests.helpers.oracle import assert_close


def simulate_returns(n_periods=252, n_assets=200, seed=0):
    """Return the market part and the residuals, each with a volatility of 1%."""
    rng = np.random.default_rng(seed)
    market = rng.normal(0, 0.01, (n_periods, 1)) * rng.uniform(0.7, 1.3, n_assets)
    return market, rng.normal(0, 0.01, (n_periods, n_assets))


def rescale_all(returns, **keywords):
    return rescale_returns(returns, np.ones(returns.shape[1], bool), **keywords)


def test_forecast_follows_a_crisis_and_decays_with_the_horizon():
    market, residuals = simulate_returns()
    market[-30:] *= 4
    returns = market + residuals
    volatilities = [
        rescale_all(returns, horizon=horizon).mean(axis=1).std() for horizon in (1, 21, 252, np.inf)
    ]
    assert volatilities == sorted(volatilities, reverse=True)
    assert volatilities[0] == pytest.approx(0.04, rel=0.25)
    assert volatilities[-1] == pytest.approx(returns.mean(axis=1).std(), rel=0.02)


def test_forecast_falls_after_a_crisis_and_scenarios_have_constant_variance():
    market, residuals = simulate_returns()
    returns = market + residuals
    returns[40:100] *= 4
    rescaled = rescale_all(returns)
    assert rescaled.std() < 0.65 * returns.std()
    assert rescaled[50:100].std() < 1.6 * rescaled[150:].std()


def test_forecast_follows_one_asset_without_moving_the_others():
    market, residuals = simulate_returns()
    residuals *= np.exp(0.4 * np.sin(np.arange(252)[:, None] / 20 + np.arange(200)))
    before = rescale_all(market + residuals).std(axis=0)
    residuals[-40:, 0] *= 4
    after = rescale_all(market + residuals).std(axis=0)
    assert after[0] > 1.25 * (market + residuals)[:, 0].std()
    assert_close(after[1:], before[1:], 0.02)


@pytest.mark.parametrize("is_quarterly", [True, False])
def test_announcements_are_forecast_only_where_they_recur(is_quarterly):
    market, residuals = simulate_returns(n_assets=630)
    rng = np.random.default_rng(1)
    phases = np.arange(630) % 63
    for quarter in range(4):
        days = phases if is_quarterly or quarter == 3 else rng.integers(63, size=630)
        residuals[63 * quarter + days, np.arange(630)] *= 6
    variances = rescale_all(market + residuals, horizon=10).var(axis=0)
    ratio = variances[phases < 10].mean() / variances[(phases > 15) & (phases < 30)].mean()
    assert ratio > 1.3 if is_quarterly else ratio == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize(("n_periods", "n_assets"), [(21, 300), (80, 12), (252, 100)])
def test_constant_volatility_is_left_nearly_unchanged(n_periods, n_assets):
    ratios = []
    for seed in range(20):
        returns = sum(simulate_returns(n_periods, n_assets, seed))
        ratios.append(
            rescale_all(returns, horizon=21).mean(axis=1).std() / returns.mean(axis=1).std()
        )
    assert np.median(np.abs(np.log(ratios))) < 0.015


def test_back_ends_agree_and_non_members_do_not_affect_members(backend):
    loaded_backend = load_backend(backend)
    returns = sum(simulate_returns(140, 30))
    returns[:100, [3, 25]] = np.nan
    xp = loaded_backend.xp
    rescaled = rescale_returns(xp.asarray(returns), xp.arange(30) < 20, horizon=5)
    expected = rescale_all(returns[:, :20], horizon=5)
    assert_close(np.nan_to_num(loaded_backend.to_host(rescaled)[:, :20]), np.nan_to_num(expected))


@given(
    seed=st.integers(0, 2**32),
    n_periods=st.integers(3, 150),
    n_assets=st.integers(1, 12),
    missing_rate=st.floats(0, 0.9),
    periods_per_year=st.sampled_from([4, 12, 52, 252, 365, 1764]),
    horizon=st.sampled_from([1, 21, np.inf]),
)
def test_means_missing_values_and_units_are_preserved(
    seed, n_periods, n_assets, missing_rate, periods_per_year, horizon
):
    rng = np.random.default_rng(seed)
    returns = sum(simulate_returns(n_periods, n_assets, seed))
    returns[3:][rng.random((n_periods - 3, n_assets)) < missing_rate] = np.nan
    units = 10 ** rng.uniform(-4, 2, n_assets)
    keywords = {"periods_per_year": periods_per_year, "horizon": horizon}
    rescaled = rescale_all(returns, **keywords)
    assert np.array_equal(np.isnan(rescaled), np.isnan(returns))
    assert np.allclose(np.nanmean(rescaled, axis=0), np.nanmean(returns, axis=0), atol=1e-15)
    assert np.allclose(rescale_all(returns * units, **keywords) / units, rescaled, equal_nan=True)
    ratios = np.nanstd(rescaled, axis=0) / np.nanstd(returns, axis=0)
    assert 0.3 < ratios.min() <= ratios.max() < 4


def test_few_assets_of_constant_volatility_are_rarely_rescaled():
    log_ratios = []
    for seed in range(200):
        returns = simulate_market(5, 59, 2, seed).returns.to_numpy()
        rescaled = rescale_returns(returns, np.ones(5, bool), horizon=21)
        log_ratios.append(np.log(rescaled.sum(axis=1).std() / returns.sum(axis=1).std()))
    assert np.mean(np.abs(log_ratios) > 0.05) < 0.04
