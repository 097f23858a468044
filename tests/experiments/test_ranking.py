"""The ranking experiment."""

import numpy as np
import pytest

from gpu_mlrisk import Prices, rank_events
from gpu_mlrisk.experiments.rankers import build_default_rankers
from gpu_mlrisk.experiments.ranking import compute_average_precision


def test_average_precision_counts_only_hits_in_top_ten():
    is_crash = np.zeros((2, 12), bool)
    is_crash[0, [0, 2]] = True
    is_crash[1, [1, 11]] = True
    scores = np.tile(-np.arange(12), (2, 1))
    expected = [(1 + 2 / 3) / 2, (1 / 2 + 0) / 2]
    assert compute_average_precision(scores, is_crash) == pytest.approx(expected)


def test_rankers_receive_neither_hidden_nor_future_returns(close, sectors):
    returns = close.pct_change(fill_method=None).iloc[:, :10].to_numpy()
    window_ends_on_previous_day = []
    hidden_counts = []

    class OracleRanker:
        """Records its inputs, and reads the true returns from the enclosing test."""

        def __init__(self, past_returns, day_index, previous):
            self.true_returns = returns[61 + day_index]
            last_row = past_returns[-1, :-1].clip(-0.4, 0.4)
            expected_row = returns[60 + day_index].clip(-0.4, 0.4)
            window_ends_on_previous_day.append(np.allclose(last_row, expected_row, equal_nan=True))

        def scores(self, observed_returns):
            is_hidden = np.isnan(observed_returns[:, :-1]) & ~np.isnan(self.true_returns)
            hidden_counts.extend(is_hidden.sum(axis=1))
            return {"": np.append(-self.true_returns, 0)}

    rankers = {"oracle": OracleRanker, "chance": build_default_rankers()["chance"]}
    summary = rank_events(
        Prices(close), sectors, only=["a"], rankers=rankers, lookback=60, hold=24
    ).summary

    assert set(window_ends_on_previous_day) == {True}
    assert set(hidden_counts) == {2}
    assert summary.loc["oracle", "MAP"] == 1
    assert summary.loc["chance", "gap low"] > 0
