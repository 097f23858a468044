"""The stages that all models share: input validation, back-end selection and the context."""

import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpu_mlrisk import (
    BackendUnavailableError,
    HeteroticCovariance,
    MLRiskCovariance,
    RiskModel,
    StatisticalCovariance,
    simulate_market,
)
from gpu_mlrisk.backends import choose_backend
from gpu_mlrisk.fitting.adaptive import N_PROGRESS_STEPS
from gpu_mlrisk.fitting.config import AdaptiveConfig, FitConfig, HeteroticConfig, StatisticalConfig
from gpu_mlrisk.fitting.context import FitContext
from gpu_mlrisk.fitting.machine_learning import count_progress_steps
from gpu_mlrisk.fitting.pipeline import fit_model
from tests.helpers.fitted_correlations import compute_correlations
from tests.helpers.oracle import assert_close


@pytest.mark.parametrize(
    ("config", "expected_estimator"),
    [
        (FitConfig(4, 2), "MLRiskCovariance"),
        (AdaptiveConfig(), "AdaptiveCovariance"),
        (StatisticalConfig(), "StatisticalCovariance"),
        (HeteroticConfig(n_clusters=[5], n_consensus=2), "HeteroticCovariance"),
    ],
)
def test_config_type_selects_the_model_and_is_recorded(returns, config, expected_estimator):
    metadata = fit_model(returns, config).risk_model.metadata
    assert metadata["estimator"] == expected_estimator
    assert type(config)(**metadata["parameters"]) == config


@pytest.mark.parametrize(
    "config", [FitConfig(n_iterations=2), StatisticalConfig(), HeteroticConfig()]
)
def test_unsupported_context_is_rejected(returns, config):
    previous = fit_model(returns, FitConfig(4, 2)).risk_model
    for context in FitContext(previous=previous), FitContext(estimation=returns.columns[:20]):
        with pytest.raises(ValueError, match="previous and estimation need"):
            fit_model(returns, config, context)


@pytest.mark.parametrize(
    ("config", "expected_total"),
    [
        (FitConfig(4, 5, 2), count_progress_steps(FitConfig(4, 5, 2))),
        (AdaptiveConfig(), N_PROGRESS_STEPS),
    ],
)
def test_progress_counts_sum_to_the_announced_total(returns, config, expected_total):
    returns.iloc[:6, 3] = np.nan
    counts = []
    fit_model(returns, config, FitContext(lambda stage, count: counts.append(count)))
    assert sum(counts) == expected_total


@pytest.mark.parametrize(
    ("corrupt_returns", "message"),
    [
        (lambda returns: 50 * (1 + returns).cumprod(), "look like prices"),
        (lambda returns: 50 * (1 + returns[:3]).cumprod(), "look like prices"),
        (lambda returns: 1 + returns, "gross returns"),
        (lambda returns: returns.assign(S05=np.inf), "Infinite.*S05"),
        (lambda returns: returns.rename(columns={"S02": "S01"}), "Duplicate.*S01"),
        (lambda returns: returns.reset_index(), "Column 'date'"),
        (lambda returns: returns.assign(sector="tech"), "Column 'sector'"),
        (lambda returns: returns[:2], "at least 3 days"),
        (lambda returns: returns.iloc[:, :0], "days x assets"),
        (lambda returns: returns * 0, "No asset has"),
    ],
)
def test_invalid_returns_are_rejected(returns, corrupt_returns, message):
    with pytest.raises(ValueError, match=message):
        MLRiskCovariance().fit(corrupt_returns(returns))


def test_money_market_returns_are_not_rejected_as_prices():
    rates = 1e-4 + 1e-6 * np.random.default_rng(0).normal(size=(60, 6)).cumsum(axis=0)
    risk = MLRiskCovariance().fit(rates).risk_model_
    assert_close(risk.volatility, pd.DataFrame(rates).std())


@pytest.mark.parametrize(("backend_name", "package"), [("cuda", "cuda"), ("numba", "cpu")])
def test_unavailable_backend_error_names_the_package(returns, monkeypatch, backend_name, package):
    monkeypatch.setitem(sys.modules, f"mlrisk_kernels.{package}.backend", None)
    with pytest.raises(BackendUnavailableError, match="pip install"):
        MLRiskCovariance(backend=backend_name).fit(returns)
    assert choose_backend("auto", work=1e12).name != backend_name


@given(
    seed=st.integers(0, 2**32),
    n_assets=st.integers(1, 30),
    n_days=st.integers(5, 25),
    missing_rate=st.floats(0, 0.6),
    variant=st.sampled_from(["erank", "balance", "table", "clusters"]),
)
def test_statistical_and_heterotic_models_are_positive_definite_and_order_independent(
    seed, n_assets, n_days, missing_rate, variant
):
    rng = np.random.default_rng(seed)
    returns = simulate_market(n_assets, n_days, 3, seed).returns
    returns.iloc[:, -1] = returns.iloc[:, 0]
    can_be_missing = np.arange(n_assets) > 0
    returns = returns.mask((rng.random(returns.shape) < missing_rate) & can_be_missing)
    table = pd.DataFrame(rng.integers(1, [9, 3], (n_assets, 2)), returns.columns)
    table = table.mask((rng.random((n_assets, 2)) < missing_rate) & can_be_missing[:, None])
    estimator = {
        "erank": StatisticalCovariance("erank"),
        "balance": StatisticalCovariance("balance"),
        "table": HeteroticCovariance(table),
        "clusters": HeteroticCovariance(n_clusters=(8, 3), n_consensus=3),
    }[variant]
    covariance = estimator.fit(returns).covariance_
    assert np.linalg.eigvalsh(compute_correlations(estimator))[0] > 9e-5
    assert_close(estimator.risk_model_.matvec(np.eye(n_assets)), covariance)
    assert_close(estimator.fit(returns.iloc[:, ::-1]).covariance_[::-1, ::-1], covariance, 1e-14)


@pytest.mark.parametrize("model_name", ["statistical", "heterotic"])
def test_large_universe_is_fitted_saved_and_solved_without_a_dense_matrix(model_name, tmp_path):
    market = simulate_market(60_000, 10, 150)
    table = np.column_stack([market.industries, market.industries // 20])
    estimator = HeteroticCovariance(table) if model_name == "heterotic" else StatisticalCovariance()
    estimator.fit(market.returns).risk_model_.save(tmp_path / "model.npz")
    loaded = RiskModel.load(tmp_path / "model.npz")
    ones = np.ones(60_000)
    assert_close(loaded.matvec(estimator.risk_model_.solve(ones)), ones, 1e-6)
