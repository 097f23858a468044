"""The adaptive model against its dense definition and against a simulated true covariance."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpu_mlrisk import (
    AdaptiveCovariance,
    MLRiskCovariance,
    RiskModel,
    max_sharpe,
    min_variance,
    simulate_market,
)
from gpu_mlrisk.calibration.rescaling import rescale_returns
from gpu_mlrisk.fitting import adaptive
from tests.helpers.fitted_correlations import compute_correlations
from tests.helpers.oracle import assert_close


def compute_reference_shrunk_correlation(returns):
    """Apply the Ledoit-Peche formula with a complex Stieltjes transform, for n_days > n_assets."""
    n_days, n_assets = returns.shape
    eigenvalues, eigenvectors = np.linalg.eigh(np.corrcoef(returns.T))
    ratio = n_assets / (n_days - 1)
    points = eigenvalues[:, None] * (1 + 1j * n_assets ** (-1 / 3))
    transform = (eigenvalues[:, None] / (points - eigenvalues)).mean(axis=1)
    shrunk = np.sort(eigenvalues / np.abs(1 - ratio + ratio * transform) ** 2)
    shrunk *= n_assets / shrunk.sum()
    shrunk[:-32] = shrunk[:-32].mean()
    matrix = eigenvectors * shrunk @ eigenvectors.T
    return matrix / np.sqrt(np.outer(matrix.diagonal(), matrix.diagonal()))


def compute_reference_covariance(returns, labels, rules):
    """Apply the rules of docs/adaptive.md with dense matrices."""
    n_days, n_assets = returns.shape
    standardized = (returns - returns.mean(axis=0)) / returns.std(axis=0) / n_days**0.5
    volatility = returns.std(axis=0, ddof=1)
    systematic = 0
    cluster_log_volatility = np.zeros(n_assets)
    for sampling_labels in labels:
        explained = np.zeros((n_assets, n_days))
        for members in (sampling_labels == label for label in set(sampling_labels)):
            factor = np.linalg.svd(standardized[:, members].T)[2][0]
            loadings = factor @ standardized[:, members]
            loadings += rules["loading_shrinkage"] * (loadings.mean() - loadings)
            explained[members] = np.outer(loadings, factor)
            cluster_log_volatility[members] += np.log(volatility[members]).mean() / len(labels)
        systematic = systematic + explained @ explained.T / len(labels)
    scale = np.sqrt(0.95 / np.maximum(systematic.diagonal(), 0.95))
    sample_weight = rules["sample_weight"]
    correlation = (1 - sample_weight) * systematic * np.outer(scale, scale)
    if n_days > 21:
        correlation += sample_weight * compute_reference_shrunk_correlation(returns)
    np.fill_diagonal(correlation, 1)
    log_gaps = np.clip(cluster_log_volatility - np.log(volatility), -1, 1)
    shrunk = volatility * np.exp(log_gaps * rules["volatility_shrinkage"])
    return correlation * np.outer(shrunk, shrunk) * (volatility.sum() / shrunk.sum()) ** 2


def solve_min_variance(covariance):
    weights = np.linalg.solve(covariance, np.ones(len(covariance)))
    return weights / weights.sum()


def compute_true_volatility(market, portfolio):
    weights = portfolio.weights.to_numpy()
    return (weights @ market.matvec(weights[:, None])[:, 0]) ** 0.5


@pytest.mark.parametrize("n_days", [12, 70])
def test_model_and_forecast_match_the_dense_definition(backend, n_days, monkeypatch):
    monkeypatch.setattr(adaptive, "compute_sampling_count", lambda n_days: 7)
    returns = simulate_market(40, n_days, 4).returns.iloc[:, ::-1]
    estimator = AdaptiveCovariance(backend).fit(returns)
    risk = estimator.risk_model_
    labels = risk.form.backend.to_host(risk.form.labels)
    rescaled = rescale_returns(returns.to_numpy(), np.ones(40, bool), horizon=21)
    assert_close(risk.rescaled_returns, rescaled)
    expected = compute_reference_covariance(rescaled, labels, risk.metadata["rules"])
    vector = np.random.default_rng(0).normal(size=40)
    assert_close(estimator.covariance_, expected)
    assert_close(risk.matvec(vector), expected @ vector)
    assert_close(risk.solve(vector), np.linalg.solve(expected, vector))
    assert_close(risk.subset(returns.columns[:9]).to_dense(), expected[:9, :9])
    assert_close(risk.compress(40).to_dense(), expected, 1e-6)

    weights = solve_min_variance(expected)
    in_sample_volatility = (weights @ expected @ weights) ** 0.5
    holdout_blocks = np.array_split(rescaled, 4)
    holdout_returns = [
        block @ solve_min_variance(fold.model.to_dense())
        for block, fold in zip(holdout_blocks, risk.folds, strict=True)
    ]
    holdout_volatility = (
        pd.Series(np.concatenate(holdout_returns) ** 2).ewm(halflife=63).mean().iloc[-1] ** 0.5
    )
    assert holdout_volatility > 1.05 * in_sample_volatility
    assert min_variance(risk).volatility == pytest.approx(holdout_volatility)


@pytest.mark.parametrize("n_days", [21, 126])
def test_portfolios_are_less_risky_than_ml_and_forecasts_are_unbiased(n_days):
    volatility_ratios = []
    bias_ratios = []
    for seed in range(4):
        market = simulate_market(600, n_days, 20, seed)
        adaptive_risk = AdaptiveCovariance().fit(market.returns).risk_model_
        ml_risk = MLRiskCovariance().fit(market.returns).risk_model_
        expected_returns = np.random.default_rng(seed).normal(size=600)
        portfolios = (
            min_variance(adaptive_risk),
            min_variance(adaptive_risk, long_only=True),
            max_sharpe(adaptive_risk, expected_returns),
        )
        true_volatility = np.array([compute_true_volatility(market, p) for p in portfolios])
        ml_volatility = compute_true_volatility(market, min_variance(ml_risk))
        volatility_ratios.append(true_volatility[0] / ml_volatility)
        bias_ratios.append(true_volatility / [portfolio.volatility for portfolio in portfolios])
    assert np.mean(volatility_ratios) < 1
    assert (np.abs(np.mean(bias_ratios, axis=0) - 1) < 0.25).all()


def test_fold_is_independent_of_its_holdout_days(returns):
    original_folds = AdaptiveCovariance(horizon=None).fit(returns).risk_model_.folds
    returns.iloc[3:6] *= -2
    modified_folds = AdaptiveCovariance(horizon=None).fit(returns).risk_model_.folds
    assert np.array_equal(np.vstack([fold.returns for fold in modified_folds]), returns)
    is_unchanged = [
        np.array_equal(original.model.to_dense(), modified.model.to_dense())
        for original, modified in zip(original_folds, modified_folds, strict=True)
    ]
    assert is_unchanged == [False, True, False, False]


def test_shrinkage_preserves_low_and_conservative_volatilities():
    returns = simulate_market(30, 21).returns
    returns["bills"] = 1e-4 * np.sin(np.arange(21))
    returns["stale"] = 0.0
    volatility = AdaptiveCovariance().fit(returns).risk_model_.volatility
    assert volatility["bills"] < 1.5 * returns["bills"].std()
    assert volatility["stale"] >= volatility.quantile(0.8)


@given(
    seed=st.integers(0, 2**32),
    n_assets=st.integers(1, 30),
    n_days=st.integers(5, 40),
    missing_rate=st.floats(0, 0.9),
)
def test_missing_values_give_a_positive_definite_model(seed, n_assets, n_days, missing_rate):
    returns = simulate_market(n_assets, n_days, 3, seed).returns
    is_missing = np.random.default_rng(seed).random(returns.shape) < missing_rate
    estimator = AdaptiveCovariance().fit(returns.mask(is_missing & (np.arange(n_assets) > 0)))
    risk = estimator.risk_model_
    assert np.linalg.eigvalsh(compute_correlations(estimator))[0] > 0.04
    assert_close(risk.matvec(np.eye(n_assets)), risk.to_dense())
    assert 0 < min_variance(risk).volatility < np.inf


def test_saved_pickled_and_distributed_models_give_the_same_forecast(tmp_path, client):
    returns = simulate_market(450, 400, 5).returns
    risk = AdaptiveCovariance().fit(returns).risk_model_
    risk.save(tmp_path / "model.npz")
    models = (
        risk,
        RiskModel.load(tmp_path / "model.npz"),
        pickle.loads(pickle.dumps(risk)),
        AdaptiveCovariance().fit(returns, client=client).risk_model_,
    )
    assert len({min_variance(model, bounds=(-0.05, 0.05)).volatility for model in models}) == 1
    assert_close(risk.matvec(risk.solve(np.ones(450))), np.ones(450), 1e-7)
    assert_close(risk.scenarios(5000).std(), risk.volatility, 0.05)


def test_estimation_iterator_gives_the_same_folds_as_a_list(returns):
    names = returns.columns[:30].tolist()
    model = AdaptiveCovariance().fit(returns, estimation=iter(names)).risk_model_
    expected = AdaptiveCovariance().fit(returns, estimation=names).risk_model_
    assert len(model.folds) == 4
    assert np.array_equal(model.folds[3].model.to_dense(), expected.folds[3].model.to_dense())


def test_forecast_follows_recent_volatility_and_records_its_horizon():
    returns = simulate_market(60, 252).returns
    returns.iloc[-20:] *= 3
    weights = np.full(60, 1 / 60)
    variances = {}
    for horizon, expected_record in (1, 1), (21, 21), (np.inf, "inf"), (None, None):
        estimator = AdaptiveCovariance(horizon=horizon).fit(returns)
        assert estimator.risk_model_.metadata["parameters"]["horizon"] == expected_record
        assert_close(estimator.location_, returns.mean())
        variances[horizon] = estimator.risk_model_.variance(weights)
    assert variances[1] > variances[21] > 2 * variances[np.inf]
    assert variances[np.inf] == pytest.approx(variances[None], rel=0.1)


@pytest.mark.parametrize("horizon", [0, -1, 2.5, np.nan, -np.inf, "month", True])
def test_invalid_horizon_is_rejected(returns, horizon):
    with pytest.raises(ValueError, match="horizon must be None, infinity or an integer"):
        AdaptiveCovariance(horizon=horizon).fit(returns)


def test_rescaled_returns_distinguish_missing_values_from_zeros(tmp_path):
    returns = simulate_market(20, 50).returns.assign(stale=-0.0, bills=1e-4)
    returns.iloc[:30, 2] = np.nan
    AdaptiveCovariance().fit(returns, cash=["bills"]).risk_model_.save(tmp_path / "model.npz")
    risk = RiskModel.load(tmp_path / "model.npz")
    assert np.array_equal(risk.rescaled_returns.isna(), returns.isna())
    assert (risk.rescaled_returns[["stale", "bills"]] == 0).all(axis=None)
    assert risk.subset(returns.columns[2:4]).rescaled_returns.count().tolist() == [20, 50]
    assert risk.with_folds(()).rescaled_returns.shape == (0, 22)


def test_holdout_days_prefer_the_sample_where_assets_form_no_clusters():
    rng = np.random.default_rng(0)
    noise = rng.normal(0, 0.01, (150, 300))
    factor_returns = rng.normal(0, 0.01, (150, 30))
    dense_returns = noise + factor_returns[:, :6] @ rng.normal(0.3, 0.6, (6, 300))
    clustered_returns = noise + factor_returns[:, :1] + factor_returns[:, np.arange(300) % 29 + 1]
    dense_rules, clustered_rules = (
        AdaptiveCovariance().fit(returns).risk_model_.metadata["rules"]
        for returns in (dense_returns, clustered_returns)
    )
    assert dense_rules["sample_weight"] > clustered_rules["sample_weight"] + 0.1
