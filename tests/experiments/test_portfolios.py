"""The portfolio experiment."""

import numpy as np
import pandas as pd
import pytest

from gpu_mlrisk import Prices, hold_portfolios
from gpu_mlrisk.experiments.portfolios import compute_performance_metrics
from tests.helpers.oracle import assert_close


def test_portfolio_returns_do_not_depend_on_future_prices(close, sectors):
    options = {"only": ["a"], "lookback": 60, "hold": 24}
    original = hold_portfolios(Prices(close), sectors, **options).returns
    close.iloc[75:] *= np.random.default_rng(0).lognormal(0, 0.1, (10, 20))
    perturbed = hold_portfolios(Prices(close), sectors, **options).returns

    assert original[:14].equals(perturbed[:14])  # row 14 is row 75 of close
    assert (original.iloc[14] != perturbed.iloc[14]).all()
    assert_close(original["EW"][:9], close.iloc[60:70, :10].pct_change().mean(axis=1)[1:])


def test_performance_metrics_match_known_values():
    returns = pd.Series([-0.1, 0.5, -0.2, -0.25, 0.1])
    metrics = compute_performance_metrics(returns, 0 * returns, returns.abs())
    assert metrics["drawdown %"] == pytest.approx(-40)
    assert metrics["cumulative return"] == pytest.approx(0.9 * 1.5 * 0.8 * 0.75 * 1.1 - 1)
    assert metrics["worst day %"] == metrics["shortfall %"] == -25
