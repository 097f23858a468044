"""Shocks and replays, against conditional means from the dense covariance."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from gpu_mlrisk import RiskModel, StatisticalCovariance, simulate_market

WEIGHTS = pd.Series({"S07": 700.0, "S02": 500.0, "S30": -200.0})


@pytest.fixture
def model(returns):
    return StatisticalCovariance(3, backend="numpy").fit(returns).risk_model_


def test_shocks_give_the_conditional_mean(risk):
    index = np.arange(40)
    levels = pd.DataFrame({"industry": index % 8, "sector": list("ab") * 20}, risk.assets)
    shocks = {"S03": -0.1, "a": -0.03, 5: 0.02}
    result = risk.apply_shocks(WEIGHTS, shocks, risk.build_factors(levels), {"S01": 1000.0})
    portfolios = np.column_stack([index == 3, (index % 2 == 0) / 20, (index % 8 == 5) / 5])
    covariances = risk.to_dense() @ portfolios
    expected = covariances @ np.linalg.solve(portfolios.T @ covariances, list(shocks.values()))
    assert_allclose(result.returns, expected, atol=1e-12)
    assert result.loss == pytest.approx(1000 * expected[1] - WEIGHTS @ expected[[7, 2, 30]])
    assert result.contributions["S30"] == pytest.approx(200 * expected[30])


def test_batch_has_one_loss_per_portfolio(model):
    weights = pd.DataFrame({"long": WEIGHTS, "short": -WEIGHTS})
    loss = model.apply_shocks(WEIGHTS, {"market": -0.1}).loss
    assert loss == pytest.approx(0.1 * WEIGHTS @ model.betas()[WEIGHTS.index])
    assert_allclose(model.apply_shocks(weights, {"market": -0.1}).loss, [loss, -loss])


def test_no_asset_loses_more_than_its_value():
    model = RiskModel.from_covariance([[1.0, 4.0], [4.0, 25.0]])
    assert model.apply_shocks([0, 1], {0: -0.5}).loss == 1


@pytest.mark.parametrize(
    ("shocks", "message"),
    [
        ({}, "at least one"),
        ({"S01": np.nan}, "all finite"),
        ({"S02": -10}, "below -100%"),
        ({"banks": 0.1}, "names no asset, group or factor"),
        ({"S01": 0.1}, "Use asset:S01 or factor:S01"),
        ({"market": -0.1, "factor:S01": 0, "b": 0}, "contradict"),
    ],
)
def test_invalid_shocks_are_rejected(model, shocks, message):
    with pytest.raises(ValueError, match=message):
        model.apply_shocks(WEIGHTS, shocks, model.build_factors(["S01", "b"] * 20))


def test_prefix_selects_the_asset(model):
    result = model.apply_shocks(WEIGHTS, {"asset:S01": 0.1}, model.build_factors(["S01", "b"] * 20))
    assert result.returns["S01"] == pytest.approx(0.1)


def test_replay_compounds_returns_and_fills_absent_assets(risk, returns):
    history = returns.drop(columns="S07").assign(other=1.0)
    result = risk.replay_period(WEIGHTS, history[::-1], "2020-01-06", np.datetime64("2020-01-10"))
    observed = (1 + returns.drop(columns="S07").iloc[2:7]).prod() - 1
    covariance = pd.DataFrame(risk.to_dense(), risk.assets, risk.assets)
    solution = np.linalg.solve(covariance.loc[observed.index, observed.index], np.log1p(observed))
    observed["S07"] = np.expm1(covariance.loc["S07", observed.index] @ solution)
    assert_allclose(result.returns, observed[risk.assets], atol=1e-8)
    assert result.filled.tolist() == ["S07"]
    assert result.loss == pytest.approx(-WEIGHTS @ observed[WEIGHTS.index])


def test_missing_crash_day_is_not_a_zero():
    returns = simulate_market(100, 252).returns
    model = StatisticalCovariance(3, backend="numpy").fit(returns).risk_model_
    period = pd.DataFrame([0 * model.betas(), -0.2 * model.betas()], returns.index[:2])
    expected = -period.iloc[1, 5]
    period.iloc[1, 5] = np.nan
    assert model.replay_period({"S005": 1.0}, period).loss == pytest.approx(expected, rel=0.1)


def test_replay_rejects_empty_periods_and_percentages(model, returns):
    with pytest.raises(ValueError, match="no value from 2008 to 2009"):
        model.replay_period(WEIGHTS, returns, "2008", "2009")
    with pytest.raises(ValueError, match="as fractions"):
        model.replay_period(WEIGHTS, 100 * returns)
