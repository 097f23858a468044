"""What-if trades and hedges, against the dense covariance and exhaustive search."""

import itertools

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from gpu_mlrisk import RiskModel, StatisticalCovariance, simulate_market
from gpu_mlrisk.model import hedging

WEIGHTS = pd.Series({"S07": 0.7, "S02": 0.5, "S30": -0.2})


def compute_hedged_volatility(covariance, weights, indices):
    covariances = (covariance @ weights)[indices]
    removed = covariances @ np.linalg.solve(covariance[np.ix_(indices, indices)], covariances)
    return (weights @ covariance @ weights - removed) ** 0.5


def test_trade_effects_match_separate_evaluations(risk):
    trades, benchmark = pd.Series({"S07": -0.3, "S11": 0.2}), {"S01": 1.0}
    impact = risk.evaluate_trades(WEIGHTS, trades, 252, benchmark)

    def compute_change(selected_trades):
        after = risk.tracking_error(WEIGHTS.add(selected_trades, fill_value=0), benchmark, 252)
        return after - risk.tracking_error(WEIGHTS, benchmark, 252)

    assert impact.change == pytest.approx(compute_change(trades))
    assert impact.trades["contribution"].sum() == pytest.approx(impact.change)
    for asset in trades.index:
        assert impact.trades.loc[asset, "alone"] == pytest.approx(compute_change(trades[[asset]]))
    assert risk.evaluate_trades(WEIGHTS, {"S01": 0.0}).change == 0


def test_hedged_portfolio_is_uncorrelated_with_the_instruments(risk):
    hedge = risk.find_hedge(WEIGHTS, ["S01", "S05"])
    hedged = WEIGHTS.add(hedge.trades["trade"], fill_value=0)
    assert_allclose(risk.matvec(hedged)[["S01", "S05"]], 0, atol=1e-15)
    assert hedge.after == pytest.approx(risk.portfolio_volatility(hedged))
    baskets = pd.DataFrame({"future": 1 / 40, "twin": 1 / 40}, risk.assets)
    beta = WEIGHTS @ risk.betas()[WEIGHTS.index]
    assert_allclose(risk.find_hedge(WEIGHTS, baskets).trades["trade"], -beta / 2)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(("max_subsets", "tolerance"), [(20_000, 1e-9), (0, 0.02)])
def test_few_instruments_match_exhaustive_search(monkeypatch, seed, max_subsets, tolerance):
    monkeypatch.setattr(hedging, "MAX_ENUMERATED_SUBSETS", max_subsets)
    covariance = simulate_market(16, 60, 3, seed).returns.cov().to_numpy()
    weights = np.r_[np.ones(4), np.zeros(12)]
    hedge = RiskModel.from_covariance(covariance, "numpy").find_hedge(weights)
    expected = min(
        compute_hedged_volatility(covariance, weights, list(indices))
        for indices in itertools.combinations(range(4, 16), 3)
    )
    assert len(hedge.trades) == 3
    assert hedge.after == pytest.approx(expected, rel=tolerance)


def test_cash_hedges_nothing_and_invalid_instruments_are_rejected(returns):
    model = StatisticalCovariance(2).fit(returns, cash=["S00"]).risk_model_
    assert model.find_hedge(WEIGHTS, ["S00"]).change == 0
    assert model.find_hedge(WEIGHTS, ["S00", "S07"], 1).trades.index.tolist() == ["S07"]
    for arguments, message in ([[]], "at least one"), (["x"], "named x"), ([None, 0], "max_instr"):
        with pytest.raises(ValueError, match=message):
            model.find_hedge(WEIGHTS, *arguments)
