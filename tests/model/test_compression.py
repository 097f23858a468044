"""Compression to uncorrelated factors plus a diagonal."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpu_mlrisk import (
    AdaptiveCovariance,
    MLRiskCovariance,
    RiskModel,
    min_variance,
    rebalance,
    simulate_market,
)
from tests.helpers.oracle import assert_close


def test_compression_errors_match_dense_matrix(risk):
    compressed = risk.compress(3)
    loadings, specific = risk.factor_form(3)
    assert_close(loadings @ loadings.T + np.diag(specific), compressed.to_dense())

    reported = compressed.metadata["compression"]
    errors = (compressed.to_dense() - risk.to_dense()) / np.outer(risk.volatility, risk.volatility)
    root_mean_square = np.sqrt((errors**2).sum() / 40 / 39)
    assert reported["correlation_error"] == pytest.approx(root_mean_square, rel=0.3)
    achieved_variance = risk.variance(min_variance(compressed).weights)
    excess_variance = achieved_variance / min_variance(risk).volatility ** 2 - 1
    assert reported["excess_variance"] == pytest.approx(excess_variance)
    assert_close(risk.compress(40).to_dense(), risk.to_dense(), 1e-6)


@given(
    seed=st.integers(0, 2**32),
    n_assets=st.integers(1, 40),
    n_factors=st.integers(1, 50),
    tail=st.sampled_from([None, "rebonato"]),
)
def test_compression_preserves_variances_and_definiteness(seed, n_assets, n_factors, tail):
    scales = np.random.default_rng(seed).lognormal(0, 2, n_assets)
    returns = simulate_market(n_assets, 9, 3, seed).returns * scales
    risk = MLRiskCovariance(n_samplings=5, tail=tail).fit(returns).risk_model_
    loadings, specific = risk.factor_form(n_factors)
    assert np.allclose((loadings**2).sum(axis=1) + specific, risk.volatility**2, 1e-12, 0)
    assert (specific / risk.volatility**2 >= risk.form.specific_share - 1e-5).all()


@pytest.mark.parametrize("has_folds", [False, True])
def test_optimizers_forecast_compressed_weights_under_the_full_model(has_folds, tmp_path):
    full = AdaptiveCovariance().fit(simulate_market(500, 63).returns).risk_model_
    full = full if has_folds else full.with_folds(())
    full.compress(20).compress(3).save(tmp_path / "model.npz")
    compressed = RiskModel.load(tmp_path / "model.npz").subset(full.assets[::-1])
    for result in min_variance(compressed), rebalance(compressed):
        full_forecast = full.portfolio_volatility(result.weights)
        assert full_forecast > 1.05 * compressed.portfolio_volatility(result.weights)
        assert full_forecast * (1 - 1e-9) <= result.volatility
        assert result.volatility <= full_forecast * (1.5 if has_folds else 1 + 1e-9)
    assert all(fold.model.form.loadings.shape[1] == 3 for fold in compressed.folds)
