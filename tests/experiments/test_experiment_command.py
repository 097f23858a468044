"""The output of the `experiment` command against values computed directly from the prices."""

import json

import numpy as np
import pandas as pd
import pytest

from gpu_mlrisk import Prices, rank_events
from gpu_mlrisk.cli.main import main
from gpu_mlrisk.experiments.rankers import build_default_rankers

LOOKBACK = 60
HOLD = 22
BLOCK_ROWS = slice(LOOKBACK + 1, LOOKBACK + 1 + HOLD)


@pytest.fixture
def index_level(close):
    return close.mean(axis=1).rename("level")


@pytest.fixture
def run_experiment(close, index_level, sectors, tmp_path):
    """A function that runs the command, and returns its CSV summary, JSON tables and HTML."""
    close.to_csv(tmp_path / "close.csv")
    index_level.to_csv(tmp_path / "index.csv")
    sectors.rename("sector").rename_axis("ticker").to_csv(tmp_path / "sectors.csv")

    def run_command(experiment_name):
        arguments = ["experiment", experiment_name, tmp_path, "--split-year", 2019]
        arguments += ["--lookback", LOOKBACK, "--hold", HOLD]
        arguments += ["--classification", tmp_path / "sectors.csv"]
        for suffix in "csv", "html", "json":
            arguments += ["-o", tmp_path / f"output.{suffix}"]
        assert main([str(argument) for argument in arguments]) == 0
        tables = json.loads((tmp_path / "output.json").read_text("utf-8"))["tables"]
        return (
            pd.read_csv(tmp_path / "output.csv", index_col=0),
            {name: pd.DataFrame(**table) for name, table in tables.items()},
            (tmp_path / "output.html").read_text("utf-8"),
        )

    return run_command


def compute_reference_map(prices, sectors, sector_name, ranker_name, rule):
    """Record the splits and the scores of a default ranker, and evaluate them one at a time."""
    sector_close = prices.close.loc[:, sectors == sector_name]
    block_returns = sector_close.pct_change(fill_method=None).to_numpy()[BLOCK_ROWS]
    ranker = build_default_rankers()[ranker_name]
    average_precisions = []

    class RecordingRanker:
        def __init__(self, past_returns, day_index, previous):
            self.fitted = ranker(past_returns, day_index, previous and previous.fitted)
            self.true_returns = block_returns[day_index]

        def scores(self, observed_returns):
            scores = self.fitted.scores(observed_returns)
            for split_returns, split_scores in zip(observed_returns, scores[rule], strict=True):
                hidden = np.flatnonzero(np.isnan(split_returns[:-1]) & ~np.isnan(self.true_returns))
                ranked_returns = self.true_returns[hidden[np.argsort(-split_scores[hidden])]]
                crash_ranks = 1 + np.flatnonzero(ranked_returns < -0.1)
                precisions = [n_hits / rank for n_hits, rank in enumerate(crash_ranks, start=1)]
                average_precisions.append(np.mean(precisions))
            return scores

    rankers = {ranker_name: RecordingRanker}
    rank_events(prices, sectors, only=[sector_name], rankers=rankers, lookback=LOOKBACK, hold=HOLD)
    return np.mean(average_precisions)


def test_ranking_output_matches_reference_map(run_experiment, close, index_level, sectors):
    summary, tables, html = run_experiment("ranking")

    assert summary["MAP"].count() == 17
    assert html.count("<img") == 0
    prices = Prices(close, index=index_level)
    for ranker_name, rule in ("direct, filtered", "probability"), ("PCR", "return"):
        label = f"{ranker_name}, by {rule}"
        expected = [
            compute_reference_map(prices, sectors, sector_name, ranker_name, rule)
            for sector_name in ("a", "b")
        ]
        assert list(tables["MAP by sector"].loc[label, ["a", "b"]]) == pytest.approx(expected)
        assert summary.loc[label, "MAP"] == pytest.approx(np.mean(expected))
    assert list(summary["gap"]) == pytest.approx(list(summary["MAP"].iloc[0] - summary["MAP"]))
    assert (summary["MAP low"] <= summary["MAP"]).all()
    assert (summary["MAP"] <= summary["MAP high"]).all()
    assert summary["MAP"].drop("chance").filter(like="by return").min() > summary["MAP"]["chance"]
    assert list(tables) == ["MAP by sector", "After 2019"]  # all dates are in 2020
    assert np.allclose(tables["After 2019"], summary)


def assert_metrics_match(metrics, daily_returns):
    assert metrics["worst day %"] == pytest.approx(100 * daily_returns.min())
    assert metrics["cumulative return"] == pytest.approx((1 + daily_returns).prod() - 1)


def test_portfolios_output_matches_reference_returns(run_experiment, close, index_level):
    summary, tables, html = run_experiment("portfolios")

    assert summary["worst day %"].count() == 9
    assert html.count("<img") == 2
    assert_metrics_match(summary.loc["Index"], index_level.pct_change()[BLOCK_ROWS])

    # Log returns are capped at 0.7. A delisted asset earns 0 until it has no return for 5 days.
    returns = np.expm1(np.log(close).diff().clip(-0.7, 0.7))
    is_tradable = returns.notna().rolling(5).sum().shift() > 0
    asset_returns = returns.fillna(0).where(is_tradable)[BLOCK_ROWS]
    returns_a = asset_returns.iloc[:, :10].mean(axis=1)
    returns_b = asset_returns.iloc[:, 10:].mean(axis=1)
    market_returns = (returns_a + returns_b) / 2
    assert_metrics_match(tables["a"].loc["EW"], returns_a)
    assert_metrics_match(tables["b"].loc["EW"], returns_b)
    assert_metrics_match(summary.loc["EW"], market_returns)

    active_returns = market_returns - index_level.pct_change()[BLOCK_ROWS]
    expected_sharpe_ratio = active_returns.mean() / active_returns.std()
    assert summary.loc["EW", "daily Sharpe ratio"] == pytest.approx(expected_sharpe_ratio)
    # The only trade sells the weight 0.1 of S04 and buys 0.1 of the other assets.
    assert tables["a"].loc["EW", "daily turnover"] == pytest.approx(0.2 / (HOLD - 1))
