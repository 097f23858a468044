"""Backtest the value at risk and the expected shortfall, with a fit before each tested day.

    python -m benchmarks.tail_risk DIRECTORY [--horizon H] [--assets N] [--step DAYS] [--cache FILE]

The assets and the portfolios are drawn every 21 days, from the 1,000 most traded if there are
volumes. "Normal" is a normal distribution with the window's sample variance.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import norm

from gpu_mlrisk import AdaptiveCovariance, read_prices
from gpu_mlrisk.backtesting.breaches import compute_christoffersen_p_value, compute_kupiec_p_value
from gpu_mlrisk.data.liquidity import compute_traded_value

from .accuracy import print_markdown_table
from .forecasts import LOOKBACK, compute_clean_returns

CASES = {"99%, 1 day": (0.99, 1), "95%, 1 day": (0.95, 1), "99%, 10 days": (0.99, 10)}
REBALANCE_DAYS = 21
N_LIQUID_ASSETS = 1000
N_RANDOM_PORTFOLIOS = 10
SIDE_SIZE = 10


def build_portfolios(window, rng):
    """Return weights with one column per (kind, number)."""
    n_assets = window.shape[1]

    def build_weights(long_indices, short_indices=()):
        weights = np.zeros(n_assets)
        weights[long_indices] = 1 / len(long_indices)
        weights[list(short_indices)] = -1 / max(len(short_indices), 1)
        return weights

    ranks = np.argsort(window[:-REBALANCE_DAYS].sum().to_numpy())
    columns = {
        ("equal weight", 0): build_weights(ranks),
        ("momentum", 0): build_weights(ranks[-n_assets // 5 :], ranks[: n_assets // 5]),
    }
    for number in range(N_RANDOM_PORTFOLIOS):
        order = rng.permutation(n_assets)
        columns["10 long", number] = build_weights(order[:SIDE_SIZE])
        columns["10 long, 10 short", number] = build_weights(order[:SIDE_SIZE], order[-SIDE_SIZE:])
        columns["half long, half short", number] = build_weights(order[::2], order[1::2])
        columns["one stock", number] = build_weights(order[:1])
    return pd.DataFrame(columns, window.columns)


def forecast_losses(window, future, weights, horizon):
    """Yield a (case, portfolios' forecasts and realized losses) pair per method and case."""
    risk = AdaptiveCovariance(horizon=horizon).fit(window).risk_model_
    matrix = weights.to_numpy()
    losses = -np.nan_to_num(future.to_numpy()).cumsum(axis=0) @ matrix
    distributions = {periods: risk.loss_distribution(matrix, periods) for periods in (1, 10)}
    for case, (level, periods) in CASES.items():
        if periods <= len(losses):
            distribution = distributions[periods]
            figures = distribution.value_at_risk(level), distribution.expected_shortfall(level)
            yield case, np.column_stack([losses[periods - 1], *figures])
    volatility = (np.nan_to_num(window.to_numpy()) @ matrix).std(axis=0, ddof=1)
    figures = np.outer(volatility, [norm.ppf(0.99), norm.pdf(norm.ppf(0.99)) / 0.01])
    yield "Normal, 99%, 1 day", np.column_stack([losses[0], figures])


def run_backtest(directory, horizon, n_assets, step):
    """Return one row per date, case and portfolio, with the loss, the VaR and the ES."""
    prices = read_prices(directory)
    # A date with few prices is a holiday.
    counts = prices.close.count(axis=1)
    returns = compute_clean_returns(prices.close[counts > counts.median() / 2])
    results = {}
    for start in range(LOOKBACK + 1, len(returns), REBALANCE_DAYS):
        rng = np.random.default_rng(start)
        window = returns[start - LOOKBACK : start]
        is_eligible = (window.count() >= LOOKBACK / 2) & (window[-REBALANCE_DAYS:].std() > 0)
        assets = window.columns[is_eligible]
        if prices.volume is not None:
            past = slice(None, window.index[-1])
            traded_value = compute_traded_value(prices.close[past], prices.volume[past], "mean")
            assets = traded_value[assets].nlargest(N_LIQUID_ASSETS).index
        universe = returns[assets[rng.permutation(len(assets))[:n_assets]]]
        weights = build_portfolios(universe[start - LOOKBACK : start], rng)
        for row in range(start, min(start + REBALANCE_DAYS, len(returns)), step):
            window, future = universe[row - LOOKBACK : row], universe[row : row + 10]
            for case, values in forecast_losses(window, future, weights, horizon):
                results[case, returns.index[row]] = pd.DataFrame(
                    values, weights.columns, ["loss", "var", "es"]
                )
    return pd.concat(results).rename_axis(["case", "date", "kind", "number"]).reset_index()


def summarize_results(rows):
    """Summarize one kind of portfolio. The p-values and the yearly count are its first one's."""
    is_breach = rows["loss"] > rows["var"]
    first = is_breach[rows["number"] == 0]
    is_late = rows["date"] > rows["date"].median()
    level, periods = CASES[rows["case"].iloc[0].removeprefix("Normal, ")]
    summary = {
        "Breaches": f"{is_breach.mean():.2%}",
        "Second half": f"{is_breach[is_late].mean():.2%}",
        "Loss / ES": f"{(rows['loss'] / rows['es'])[is_breach].mean():.2f}",
    }
    if periods == 1:  # longer periods overlap
        summary["Most in a year"] = str(first.groupby(rows["date"].dt.year).sum().max())
        summary["Kupiec p"] = f"{compute_kupiec_p_value(first.to_numpy(), level):.2f}"
        summary["Christoffersen p"] = f"{compute_christoffersen_p_value(first.to_numpy()):.2f}"
    return summary


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory")
    parser.add_argument("--horizon", type=int, default=21)
    parser.add_argument("--assets", type=int, default=100)
    parser.add_argument("--step", type=int, default=1, help="days between the tested days")
    parser.add_argument("--cache", type=Path, help="a Parquet file of results, read if it exists")
    options = parser.parse_args()
    if options.cache and options.cache.exists():
        results = pd.read_parquet(options.cache)
    else:
        results = run_backtest(options.directory, options.horizon, options.assets, options.step)
        if options.cache:
            results.to_parquet(options.cache)
    for case, rows in results.groupby("case", sort=False):
        kinds = {kind: summarize_results(group) for kind, group in rows.groupby("kind", sort=False)}
        print_markdown_table(case, pd.DataFrame.from_dict(kinds, "index"))


if __name__ == "__main__":
    main()
