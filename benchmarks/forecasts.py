"""Compare variance forecasts by their QLIKE loss, and print a Markdown table.

    python -m benchmarks.forecasts DIRECTORY --horizon H [--assets N] [--rival skfolio|cm-iewma]

The loss is log(forecast) + realized / forecast, less that of the window's sample variance. Four
kinds of portfolio count equally: equal weight, 10 stocks long, 10 long against 10 short, and single
stocks. CM-IEWMA needs the package cvxcovariance, and is slow beyond a few dozen assets.
"""

import argparse

import numpy as np
import pandas as pd

from gpu_mlrisk import AdaptiveCovariance, read_prices
from gpu_mlrisk.backtesting.ewma import EWMACovariance
from gpu_mlrisk.data.liquidity import compute_traded_value

from .accuracy import print_markdown_table

LOOKBACK = 252
SPIKE_SIZE = 0.4
MAX_MOVE = 0.65
N_RANDOM_PORTFOLIOS = 30
SIDE_SIZE = 10


def compute_clean_returns(close):
    """Return log returns, with reverting spikes and the largest moves set to 0."""
    returns = np.log(close).diff()
    is_large = returns.abs() > SPIKE_SIZE
    is_reversal = is_large & is_large.shift(fill_value=False) & (returns * returns.shift() < 0)
    is_spike = is_reversal | is_reversal.shift(-1, fill_value=False)
    return returns.mask(is_spike | (returns.abs() > MAX_MOVE), 0.0)


def build_portfolios(n_assets, rng):
    """Return (n_assets, n_portfolios) weights, and each portfolio's share of the loss."""
    long, long_short = np.zeros((2, n_assets, N_RANDOM_PORTFOLIOS))
    for column in range(N_RANDOM_PORTFOLIOS):
        long[rng.choice(n_assets, SIDE_SIZE, replace=False), column] = 1
        sides = rng.choice(n_assets, (2, SIDE_SIZE), replace=False)
        long_short[sides, column] = [[1], [-1]]
    kinds = np.ones((n_assets, 1)), long, long_short, np.eye(n_assets)
    shares = [np.full(kind.shape[1], 1 / kind.shape[1] / len(kinds)) for kind in kinds]
    return np.hstack(kinds), np.concatenate(shares)


def estimate_skfolio(window):
    from skfolio.moments import RegimeAdjustedEWCovariance

    return RegimeAdjustedEWCovariance().fit(window).covariance_


def estimate_cm_iewma(window):
    """Combine the five iterated EWMAs of Johansson and others (2023) over their last 10 days."""
    from cvx.covariance.combination import from_sigmas
    from cvx.covariance.ewma import iterated_ewma

    experts = {}
    for half_lives in (10, 21), (21, 63), (63, 125), (125, 250), (250, 500):
        results = list(iterated_ewma(window, *half_lives, clip_at=4.2))[-12:]
        inflation = 1 + 0.05 * (not experts) * np.eye(window.shape[1])  # of the fastest diagonal
        experts[str(half_lives)] = {
            result.time: result.covariance * inflation for result in results
        }
    *_, result = from_sigmas(experts, window[-12:]).solve(window=10)
    return result.covariance.to_numpy()


RIVALS = {"skfolio": estimate_skfolio, "cm-iewma": estimate_cm_iewma}


def compute_losses(window, future, rival_names, rng):
    covariances = {
        "Adaptive": AdaptiveCovariance(horizon=len(future)).fit(window).covariance_,
        **{
            f"EWMA, half-life {days}": EWMACovariance(days, 0).fit(window).covariance_
            for days in (11, 21, 42)
        },
        **{name: RIVALS[name](window) for name in rival_names},
    }
    weights, shares = build_portfolios(window.shape[1], rng)
    realized = ((future @ weights) ** 2).mean(axis=0)

    def compute_loss(covariance):
        forecast = (weights * (covariance @ weights)).sum(axis=0)
        return shares @ (np.log(forecast) + realized / forecast)

    static_loss = compute_loss(np.cov(window.to_numpy().T))
    return {name: compute_loss(matrix) - static_loss for name, matrix in covariances.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory")
    parser.add_argument("--horizon", type=int, default=21)
    parser.add_argument("--step", type=int, help="days between fits (default: max(horizon, 3))")
    parser.add_argument("--assets", type=int, default=300)
    parser.add_argument("--rival", action="append", choices=RIVALS, default=[])
    options = parser.parse_args()
    prices = read_prices(options.directory)
    returns = compute_clean_returns(prices.close)
    losses = []
    step = options.step or max(options.horizon, 3)
    for row in range(LOOKBACK + 1, len(returns) - options.horizon + 1, step):
        rng = np.random.default_rng(row)
        window = returns[row - LOOKBACK : row].dropna(axis=1)
        assets = window.columns[window.std() > 0]
        if prices.volume is None:
            assets = assets[rng.permutation(len(assets))]
        else:
            traded_value = compute_traded_value(prices.close[:row], prices.volume[:row], "mean")
            assets = traded_value[assets].sort_values(ascending=False).index
        assets = assets[: options.assets]
        future = returns[row : row + options.horizon][assets].fillna(0).to_numpy()
        losses.append(compute_losses(window[assets], future, options.rival, rng))
    table = pd.DataFrame(losses)
    middle = len(table) // 2
    periods = {"All": table, "First half": table[:middle], "Second half": table[middle:]}
    means = pd.DataFrame({name: rows.mean() for name, rows in periods.items()})
    print_markdown_table(f"QLIKE, horizon {options.horizon}", means.map("{:+.3f}".format))


if __name__ == "__main__":
    main()
