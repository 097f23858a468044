"""Named factors, against covariances whose factors are known and against dense regressions."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from gpu_mlrisk import AdaptiveCovariance, RiskModel, StatisticalCovariance, simulate_market

WEIGHTS = pd.Series({"S07": 0.7, "S02": 0.5, "S30": -0.2})
SECTORS = list("abcd") * 10


def build_block_model(group_count, group_size, market=1.0, group=0.5, specific=2.0):
    """Return a model with these variances of its three components, and its groups."""
    groups = np.repeat(np.arange(group_count), group_size)
    covariance = market + group * (groups[:, None] == groups) + specific * np.eye(len(groups))
    return RiskModel.from_covariance(covariance, "numpy"), groups


@pytest.fixture(scope="module")
def market():
    return simulate_market(300, 252, 25, seed=2)


@pytest.fixture(scope="module")
def adaptive(market):
    return AdaptiveCovariance(backend="numpy").fit(market.returns).risk_model_


def test_parts_add_up_and_match_dense_regression(risk):
    covariance, benchmark = risk.to_dense(), np.full(40, 1 / 40)
    weights = WEIGHTS.reindex(risk.assets, fill_value=0).to_numpy() - benchmark
    factors = risk.build_factors(SECTORS, {"size": pd.Series(np.arange(40.0), risk.assets)})
    table = risk.attribute_risk(WEIGHTS, factors, 252, benchmark)
    assert table.index.tolist() == ["market", "a", "b", "c", "d", "size", "specific"]
    assert table["contribution"].sum() == pytest.approx(
        (252 * weights @ covariance @ weights) ** 0.5
    )
    assert table["share"].sum() == pytest.approx(1)
    assert_allclose((table["exposure"] * table["marginal"])[:-1], table["contribution"][:-1])
    beta = weights @ covariance @ benchmark / (benchmark @ covariance @ benchmark)
    assert table.loc["market", "exposure"] == pytest.approx(beta)
    assert table.loc["size", "weight"] == pytest.approx(weights @ np.arange(40))
    portfolios = factors.portfolios.to_numpy()[:, 1:]
    slopes = np.linalg.solve(portfolios.T @ covariance @ portfolios, portfolios.T @ covariance)
    assert_allclose(factors.exposures["size"], slopes[-1], atol=1e-8)
    residual_covariance = covariance - factors.exposures @ factors.covariance @ factors.exposures.T
    assert np.linalg.eigvalsh(residual_covariance)[0] > -1e-15
    assert_allclose(np.diag(residual_covariance), factors.specific_variance)
    decomposition = risk.decomposition(WEIGHTS, 252, benchmark, factors)
    assert decomposition.loc["specific", "volatility"] ** 2 == pytest.approx(
        252 * weights @ residual_covariance @ weights
    )


@given(st.integers(2, 5), st.integers(2, 6), st.floats(0.1, 3), st.floats(0.1, 3))
def test_specific_variance_is_recovered_in_groups_of_any_size(count, size, group, specific):
    model, groups = build_block_model(count, size, group=group, specific=specific)
    factors = model.build_factors(groups)
    assert_allclose(factors.specific_variance, specific)
    equal_weights = np.full(count * size, 1 / (count * size))
    volatility = model.decomposition(equal_weights, factors=factors).loc["specific", "volatility"]
    assert volatility**2 == pytest.approx(specific / (count * size))
    exposures = model.attribute_risk(1.0 * (groups == 0) / size, factors)["exposure"]
    assert_allclose(exposures[:-1], [1, 1 - 1 / count, *[-1 / count] * (count - 1)], atol=1e-9)


def test_single_member_of_a_sector_keeps_its_specific_risk():
    model, _ = build_block_model(1, 12, group=0)
    assert_allclose(model.build_factors(["a"] * 11 + ["b"]).specific_variance, 2)


@pytest.mark.parametrize("asset_count", [1, 2, 40])
def test_uncorrelated_assets_have_only_specific_risk(asset_count):
    model = RiskModel.from_covariance(np.eye(asset_count), "numpy")
    assert model.decomposition(np.ones(asset_count)).loc["specific", "share"] == pytest.approx(1)


def test_clusters_are_the_true_groups_and_named_by_members():
    model, groups = build_block_model(4, 16)
    clusters = model.build_factors().groups["cluster"]
    assert clusters.groupby(groups).nunique().tolist() == [1] * 4
    assert clusters.nunique() == 4
    for name, members in clusters.groupby(clusters).groups.items():
        assert set(map(int, name.split(", "))) <= set(members)


def test_specific_risk_matches_the_simulated_truth(market):
    model = RiskModel.from_covariance(market.matvec(np.eye(300)), "numpy")
    factors = model.build_factors(market.industries)
    assert np.median(factors.specific_variance / market.specific_variance) == pytest.approx(1, 0.06)


def test_result_is_independent_of_storage_and_asset_order(adaptive):
    weights = pd.Series(np.random.default_rng(0).normal(size=300), adaptive.assets)
    expected = adaptive.attribute_risk(weights)
    dense = pd.DataFrame(adaptive.to_dense(), adaptive.assets, adaptive.assets)
    reversed_model = RiskModel.from_covariance(dense.iloc[::-1, ::-1], "numpy")
    pd.testing.assert_frame_equal(reversed_model.attribute_risk(weights), expected)
    compressed = adaptive.with_folds(()).compress()
    assert compressed.build_factors().groups.equals(adaptive.build_factors().groups)
    share = compressed.decomposition(weights).loc["specific", "share"]
    assert share == pytest.approx(expected.loc["specific", "share"], abs=0.03)


def test_batch_equals_single_portfolios(adaptive):
    weights = pd.DataFrame({"a": [1.0, 0], "b": [2e6, -1e6], "empty": 0.0}, ["S001", "S002"])
    benchmarks = pd.DataFrame({"empty": 0.0, "b": 3.0, "a": 0.5}, ["S003"])
    table = adaptive.attribute_risk(weights, benchmark=benchmarks)
    for name in weights:
        expected = adaptive.attribute_risk(weights[name], benchmark=benchmarks[name])
        pd.testing.assert_frame_equal(table.loc[name], expected)
    assert not table.loc["empty", "contribution"].any()


def test_factor_returns_give_sensitivities_in_their_own_units():
    rng = np.random.default_rng(0)
    dates = pd.bdate_range("2020-01-01", periods=1000)
    rates = pd.DataFrame({"rates": 5e-4 * rng.normal(size=1000)}, dates)
    slopes = 8 * rng.normal(size=80)
    slopes -= slopes.mean()
    noise = 0.01 * (rng.normal(size=(1000, 80)) + rng.normal(size=(1000, 1)))
    returns = pd.DataFrame(rates.to_numpy() * slopes + noise, dates)
    model = RiskModel.from_covariance(returns.cov(), "numpy")
    returns.iloc[:300, :10] = np.nan
    factors = model.build_factors(factor_returns=rates, returns=returns.drop(columns=79))
    assert np.polyfit(slopes, factors.exposures["rates"], 1)[0] == pytest.approx(1, abs=0.07)
    assert factors.covariance.loc["rates", "rates"] ** 0.5 == pytest.approx(5e-4, rel=0.1)


def test_market_weights_define_the_market_and_sectors(adaptive, market):
    capitalizations = pd.Series(np.arange(1.0, 301), adaptive.assets)
    factors = adaptive.build_factors(market.industries // 5, market=capitalizations)
    table = adaptive.attribute_risk(capitalizations / capitalizations.sum(), factors)
    assert_allclose(table["exposure"][:-1], [1, 0, 0, 0, 0, 0], atol=1e-9)


def test_cash_and_delisted_assets_are_outside_the_factors():
    returns = simulate_market(30, 60).returns
    returns.iloc[-30:, 1] = np.nan
    model = StatisticalCovariance(2).fit(returns, cash=["S00"]).risk_model_
    factors = model.build_factors(exposures={"size": pd.Series(np.arange(30.0), model.assets)})
    assert not factors.portfolios.iloc[:2].to_numpy().any()
    assert not factors.exposures.loc["S00"].any()
    assert not model.attribute_risk({"S00": 1.0}, factors)["contribution"].any()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"sectors": {"other": "a"}}, "sectors names none"),
        ({"sectors": ["market", "b"] * 4}, "market is repeated"),
        ({"exposures": pd.DataFrame({"one": np.ones(8)})}, "one are constant"),
        ({"exposures": pd.DataFrame({"x": np.arange(8), "y": -np.arange(8)})}, "x, y are"),
        ({"exposures": pd.DataFrame({"x": [np.inf]})}, "infinite"),
        ({"factor_returns": pd.DataFrame({"x": [1.0]})}, "requires returns"),
        ({"factor_returns": pd.DataFrame([1.0]), "returns": pd.DataFrame([1.0])}, "but share 1"),
        ({"market": [1, -1, 0, 0, 0, 0, 0, 0]}, "Negative weights: 1"),
    ],
)
def test_invalid_definitions_are_rejected(arguments, message):
    with pytest.raises(ValueError, match=message):
        build_block_model(2, 4)[0].build_factors(**arguments)


def test_factors_of_another_model_are_rejected():
    factors = build_block_model(2, 4, market=2)[0].build_factors()
    with pytest.raises(ValueError, match="this model's build_factors"):
        build_block_model(2, 4)[0].attribute_risk(np.ones(8), factors)
