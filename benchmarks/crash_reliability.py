"""Print the reliability of `Connectedness.rank_crashes`: forecast against observed frequency.

Usage: python -m benchmarks.crash_reliability DATA/sp500 [--start DATE] [--step DAYS]

Each sector's model is fitted to the 500 days before the day that it predicts.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

from gpu_mlrisk import Connectedness, read_prices
from gpu_mlrisk.connectedness.training_data import CRASH_THRESHOLD
from gpu_mlrisk.experiments.rankers import fit_connectedness
from gpu_mlrisk.experiments.sectors import build_schedule, select_sector_labels, split_by_sector

BIN_EDGES = [0, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1]
FALL_THRESHOLD = -0.07


def list_queries(returns, index_return, rng):
    """Yield the name, observed assets, index return and sample weight of each query on one day."""
    assets = rng.permutation(np.flatnonzero(~np.isnan(returns)))
    yield "80% and index", assets[: round(0.8 * len(assets))], index_return, 1
    yield "3 stocks", assets[:3], None, 1
    falls = assets[returns[assets] < FALL_THRESHOLD]
    if len(falls):
        # The weight makes one random fall stand for all of the day's falls.
        yield "1 fall and index", falls[:1], index_return, len(falls)
        yield "1 fall", falls[:1], None, len(falls)


def collect_forecasts(data_directory, start, step):
    """Return one row per query and unobserved stock, on every `step`th day from `start`."""
    prices = read_prices(data_directory)
    sectors = pd.read_csv(data_directory / "sectors.csv", index_col=0)
    labels = select_sector_labels(sectors, None, prices)
    rng = np.random.default_rng(0)
    rows = []
    for block in build_schedule(prices, 500, 126, start):
        for sector in split_by_sector(block, labels):
            ranker = None
            for day_index in range(0, len(block.dates), step):
                day_returns = sector.block_returns[day_index]
                returns = day_returns[:-1]
                if np.isnan(returns).mean() > 0.5:
                    continue
                past_returns = sector.get_past_returns(day_index)
                ranker = fit_connectedness(Connectedness(), past_returns, day_index, ranker, 5)
                for name, observed, index, weight in list_queries(returns, day_returns[-1], rng):
                    moves = pd.Series(returns[observed], observed)
                    ranking = ranker.model.rank_crashes(moves, index)["probability"]
                    rows += [
                        (name, weight, probability, returns[asset] < CRASH_THRESHOLD)
                        for asset, probability in ranking.items()
                        if not np.isnan(returns[asset])
                    ]
    return pd.DataFrame(rows, columns=["query", "weight", "forecast", "observed"])


def summarize_reliability(forecasts):
    """Return the mean forecast and the crash frequency, in percent, by query and probability."""
    bins = pd.cut(forecasts["forecast"], BIN_EDGES, include_lowest=True)
    weighted = forecasts[["forecast", "observed"]].mul(100 * forecasts["weight"], axis=0)
    groups = weighted.assign(weight=forecasts["weight"]).groupby([forecasts["query"], bins])
    sums = groups.sum()
    percentages = sums[["forecast", "observed"]].div(sums["weight"], axis=0)
    return percentages.assign(n_forecasts=groups.size())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("--start", default="2007-01-01")
    parser.add_argument("--step", type=int, default=7)
    options = parser.parse_args()
    forecasts = collect_forecasts(options.data_directory, options.start, options.step)
    print(summarize_reliability(forecasts).round(3).to_string())


if __name__ == "__main__":
    main()
