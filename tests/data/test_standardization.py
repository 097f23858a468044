"""The treatment of assets with missing days, or with a spuriously low sample variance."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpu_mlrisk import MLRiskCovariance, simulate_market
from tests.helpers.oracle import assert_close


@pytest.fixture
def irregular_returns():
    """60 regular assets, 2 incomplete ones, 6 degenerate ones, and 2 with a truly low risk."""
    returns = simulate_market(60, 21, 4).returns
    noise = np.random.default_rng(0).normal(size=21)
    day = np.arange(21)
    return returns.assign(
        gaps=returns.iloc[:, 0].where(day % 10 != 3),
        sparse=returns.iloc[:, 1].where(day > 12),
        too_short=returns.iloc[:, 2].where(day > 18) / 100,
        empty=np.nan,
        constant=0.0,
        accruing=1e-4,
        stale=np.where(day == 4, 1e-3, 0),
        limit_locked=0.05 + 1e-4 * noise,
        treasury_bill=1e-4 + 2e-5 * noise,
        takeover_target=1e-3 * noise[::-1],
    )


REGULAR = slice(60)
DEGENERATE = slice(62, 68)
LOW_RISK_ASSETS = ["treasury_bill", "takeover_target"]


def test_each_asset_gets_the_documented_treatment(backend, irregular_returns):
    model = MLRiskCovariance(5, 3, backend=backend).fit(irregular_returns).risk_model_
    treatment = model.treatment
    assert treatment.index.equals(irregular_returns.columns)
    assert treatment["n_days"].tolist() == irregular_returns.count().tolist()
    assert treatment["treatment"].tolist() == [
        *["complete"] * 60,
        *("gaps", "sparse", "too_short", "too_short", "constant", "constant"),
        *("stale", "limit_locked", "complete", "complete"),
    ]
    sample_std = irregular_returns.std()
    assert_close(model.volatility[LOW_RISK_ASSETS], sample_std[LOW_RISK_ASSETS])
    assert (model.volatility.iloc[DEGENERATE] > sample_std.iloc[REGULAR].quantile(0.8)).all()
    assert model.volatility["limit_locked"] > 0.049

    correlation = model.to_dense() / np.outer(model.volatility, model.volatility)
    assert np.linalg.eigvalsh(correlation)[0] > 0.049
    mean_correlation = correlation[REGULAR, REGULAR].mean()
    assert (correlation[DEGENERATE, REGULAR].mean(axis=1) > 0.5 * mean_correlation).all()


def test_degenerate_assets_get_small_minimum_variance_weights(irregular_returns):
    model = MLRiskCovariance().fit(irregular_returns.drop(columns=LOW_RISK_ASSETS)).risk_model_
    absolute_weights = np.abs(model.solve(np.ones(68)))
    assert absolute_weights[DEGENERATE].sum() < 0.05 * absolute_weights.sum()


def test_non_members_do_not_change_the_covariance_of_members(irregular_returns):
    members = irregular_returns.iloc[:, REGULAR]
    non_members = irregular_returns.iloc[:, 61:68]
    expected = MLRiskCovariance(5).fit(members).covariance_
    covariance = MLRiskCovariance(5).fit(members.join(non_members)).covariance_
    assert_close(covariance[REGULAR, REGULAR], expected, 1e-12)


def test_all_nan_rows_do_not_change_the_model(returns):
    padded_returns = returns.reindex(pd.date_range("2020-01-01", "2020-01-20"))
    estimator = MLRiskCovariance().fit(padded_returns)
    expected = MLRiskCovariance().fit(returns)
    assert np.array_equal(estimator.covariance_, expected.covariance_)
    assert estimator.risk_model_.metadata == expected.risk_model_.metadata


@pytest.mark.parametrize("missing_fraction", [0.1, 0.5, 0.8])
def test_masking_days_preserves_volatility_and_correlation(missing_fraction):
    complete = simulate_market(400, 100, 8).returns.to_numpy()
    masked = complete.copy()
    masked[:, :60][np.random.default_rng(0).random((100, 60)) < missing_fraction] = np.nan

    def compute_mean_volatility_and_correlation(returns):
        covariance = MLRiskCovariance(n_samplings=20).fit(returns).covariance_
        volatility = np.sqrt(covariance.diagonal())
        correlation = covariance / np.outer(volatility, volatility)
        return volatility[:60].mean(), correlation[:60, 60:].mean()

    volatility, correlation = compute_mean_volatility_and_correlation(masked)
    expected_volatility, expected_correlation = compute_mean_volatility_and_correlation(complete)
    assert 0.99 < volatility / expected_volatility < 1.1
    assert 0.85 < correlation / expected_correlation < 1.1


@given(
    n_assets=st.integers(1, 30),
    n_days=st.integers(5, 40),
    missing_fraction=st.floats(0, 0.95),
    n_iterations=st.integers(1, 2),
    seed=st.integers(0, 2**32),
)
def test_any_missing_pattern_gives_a_positive_definite_model(
    n_assets, n_days, missing_fraction, n_iterations, seed
):
    returns = simulate_market(n_assets, n_days, 3, seed).returns
    is_missing = np.random.default_rng(seed).random(returns.shape) < missing_fraction
    is_missing[:5, 0] = False
    returns = returns.mask(is_missing)
    estimator = MLRiskCovariance(n_samplings=4, n_iterations=n_iterations).fit(returns)
    volatility = estimator.risk_model_.volatility
    assert (volatility >= returns.std().fillna(0) * (1 - 1e-12)).all()
    assert np.linalg.eigvalsh(estimator.covariance_ / np.outer(volatility, volatility))[0] > 0.049
    assert_close(estimator.risk_model_.matvec(np.eye(n_assets)), estimator.covariance_)


def test_cluster_of_non_members_correlates_with_the_market(backend, irregular_returns):
    labels = irregular_returns.columns.isin(["empty", "constant"])[None].astype(int)
    estimator = MLRiskCovariance(clusterer=labels, backend=backend).fit(irregular_returns)
    assert estimator.covariance_[63, 64] > 0
    assert estimator.covariance_[63, REGULAR].mean() > 0
