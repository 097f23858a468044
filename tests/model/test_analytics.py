"""The risk analytics against the dense matrix and the definitions of the models."""

import numpy as np
import pandas as pd
import pytest

from gpu_mlrisk import MLRiskCovariance, simulate_market
from tests.helpers.oracle import assert_close

WEIGHTS = pd.Series({"S07": 0.7, "S02": 0.5, "S30": -0.2})


def build_covariance_frame(risk):
    return pd.DataFrame(risk.to_dense(), risk.assets, risk.assets)


def test_portfolio_analytics_match_dense_matrix(risk):
    covariance = build_covariance_frame(risk)
    weights = WEIGHTS.reindex(risk.assets, fill_value=0)
    volatility = (252 * weights @ covariance @ weights) ** 0.5
    assert risk.portfolio_volatility(WEIGHTS, 252) == pytest.approx(volatility)

    active_weights = weights - 1 / 40
    tracking_error = (active_weights @ covariance @ active_weights) ** 0.5
    assert risk.tracking_error(WEIGHTS, np.full(40, 1 / 40)) == pytest.approx(tracking_error)

    expected = 252 * weights * (covariance @ weights) / volatility
    by_asset = risk.contributions(WEIGHTS, periods=252)
    assert_close(by_asset["contribution"][WEIGHTS.index], expected[WEIGHTS.index])
    by_group = risk.contributions(WEIGHTS, {"S07": "a", "S02": "a"}, 252)
    assert by_group.loc["a", "contribution"] == pytest.approx(expected["S07"] + expected["S02"])
    assert by_group.loc["(unclassified)", "weight"] == -0.2

    components = risk.decomposition(WEIGHTS, 252)["volatility"]
    assert 0 < components["specific"] < volatility
    assert np.hypot(components["systematic"], components["specific"]) == pytest.approx(volatility)

    assert_close(risk.betas(WEIGHTS), covariance @ weights / (weights @ covariance @ weights))
    assert_close(risk.betas(), covariance.mean(axis=1) / covariance.to_numpy().mean())
    assert risk.betas().mean() == pytest.approx(1)


def test_scenarios_have_model_covariance(estimator, returns):
    risk = estimator.fit(returns).risk_model_
    scenarios = risk.scenarios(20_000, periods=4)
    correlation = risk.to_dense() / np.outer(risk.volatility, risk.volatility)
    assert_close(scenarios.corr(), correlation, 0.04)
    assert np.allclose(scenarios.std(), 2 * risk.volatility, rtol=0.03)
    assert risk.scenarios(3).equals(risk.scenarios(3))


def test_neighbours_are_ranked_by_shared_cluster_frequency(backend, returns):
    fit = MLRiskCovariance(4, 5, backend=backend).fit(returns)
    table = fit.risk_model_.neighbours("S03", 39)
    labels = fit.labels_[0]
    expected = pd.Series((labels == labels[:, [3]]).mean(axis=0), returns.columns)
    assert table["together"].is_monotonic_decreasing
    assert_close(table["together"], expected[table.index])
    assert "S03" not in table.index
    assert fit.risk_model_.scenarios(2).shape == (2, 40)
    with pytest.raises(ValueError, match="stores its clusters"):
        fit.risk_model_.compress(3).neighbours("S03")


def test_analytics_match_factor_definition_without_dense_matrix():
    """The covariance matrix of 100,000 assets would take 80 GB."""
    risk = MLRiskCovariance(5, 2).fit(simulate_market(100_000, 6).returns).risk_model_
    weights = np.full(100_000, 1e-5)
    form = risk.form
    scaled_weights = weights * risk.volatility.to_numpy()
    specific, labels, loadings, factors = map(
        form.backend.to_host, (form.specific, form.labels, form.loadings, form.factors)
    )
    product = specific * scaled_weights
    for sampling in range(len(labels)):  # the formula of docs/model-file.md
        exposures = loadings[sampling, :, None] * factors[sampling, labels[sampling]]
        product += exposures @ (exposures.T @ scaled_weights)
    variance = scaled_weights @ product

    table = risk.contributions(weights).loc[risk.assets]
    assert_close(table["contribution"], scaled_weights * product / variance**0.5)
    assert_close(table["share"], scaled_weights * product / variance)
    assert table["share"].sum() == pytest.approx(1)
    assert risk.variance(weights) == pytest.approx(variance)
    assert risk.compress(8).variance(weights) == pytest.approx(variance, rel=1e-3)
    assert len(risk.neighbours("S000001")) == 10
