"""Compare the adaptive model with other estimators by minimum variance, in Markdown tables.

    python -m benchmarks.accuracy DIRECTORY [--universe N] [--least-traded] [--lookback DAYS ...]

Each volatility has a 95% block-bootstrap interval for its ratio to the adaptive model's.
"""

import argparse

import numpy as np
import pandas as pd
from sklearn.covariance import LedoitWolf

from gpu_mlrisk import (
    AdaptiveCovariance,
    MLRiskCovariance,
    Prices,
    StatisticalCovariance,
    read_prices,
)
from gpu_mlrisk.backtesting.blocks import RebalanceSchedule
from gpu_mlrisk.backtesting.engine import run_walk_forward
from gpu_mlrisk.backtesting.evaluation import fit_risk_model
from gpu_mlrisk.backtesting.ewma import EWMACovariance
from gpu_mlrisk.backtesting.minimum_variance import WARM_UP_DAYS, MinimumVarianceEvaluation

from .baseline_estimators import (
    RescaledCorrelation,
    estimate_bahc,
    estimate_linear_shrinkage,
    estimate_nonlinear_shrinkage,
)

HOLD_DAYS = 21
N_BOOTSTRAP_SAMPLES = 1000
RIVALS = {
    "ml": MLRiskCovariance(),
    "nonlinear": RescaledCorrelation(estimate_nonlinear_shrinkage),
    "linear": RescaledCorrelation(estimate_linear_shrinkage),
    "ledoit-wolf": LedoitWolf(store_precision=False),
    "statistical": StatisticalCovariance(),
    "ewma": EWMACovariance(half_life=63, shrinkage=0.3),
    "bahc": RescaledCorrelation(estimate_bahc),
}
DEFAULT_RIVALS = ["ml", "nonlinear", "linear", "statistical", "ewma"]


class EvaluationWithoutSpectrum(MinimumVarianceEvaluation):
    def evaluate_block(self, estimator, block):
        return self.simulate_portfolio(fit_risk_model(estimator, block.lookback_returns), block)


def select_least_traded(prices):
    """Return `prices` with volumes that reverse the ranking by traded value."""
    traded_value = (prices.close * prices.volume).rolling(HOLD_DAYS, min_periods=1).mean()
    return Prices(prices.close, volume=1 / traded_value.where(traded_value > 0) / prices.close)


def format_volatility(block_returns, adaptive_block_returns):
    """Return the annual volatility in percent, with the interval of its ratio to the adaptive."""
    text = f"{100 * 252**0.5 * block_returns.std(ddof=1):.2f}"
    if block_returns is adaptive_block_returns:
        return text
    n_blocks = len(block_returns)
    indices = np.random.default_rng(0).integers(n_blocks, size=(N_BOOTSTRAP_SAMPLES, n_blocks))
    ratios = block_returns[indices].std((1, 2)) / adaptive_block_returns[indices].std((1, 2))
    lower, upper = np.quantile(ratios, [0.025, 0.975])
    return f"{text} ({lower:.2f} to {upper:.2f})"


def summarize_models(result, evaluation):
    block_returns = {
        name: daily["return"].to_numpy().reshape(-1, HOLD_DAYS)
        for name, daily in result.daily.items()
    }
    rows = {}
    for name, returns in block_returns.items():
        metrics = evaluation.compute_metrics(result.daily[name], result.block_results[name])
        middle = len(returns) // 2
        halves = {"first half": returns[:middle], "second half": returns[middle:]}
        rows[name] = {
            "volatility %": format_volatility(returns, block_returns["adaptive"]),
            **{label: format_volatility(half, half) for label, half in halves.items()},
            **{metric: f"{value:.2f}" for metric, value in list(metrics.items())[1:]},
        }
    return pd.DataFrame(rows).T


def print_markdown_table(title, table):
    print(f"\n| {title} | {' | '.join(table.columns)} |\n|{'---|' * (1 + table.shape[1])}")
    for name, row in table.iterrows():
        print(f"| {name} | {' | '.join(row)} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory")
    parser.add_argument("--universe", type=int, default=2000)
    parser.add_argument("--least-traded", action="store_true")
    parser.add_argument("--lookback", type=int, nargs="+", default=[21, 63, 252])
    parser.add_argument("--max-weight", type=float)
    parser.add_argument("--rivals", nargs="*", choices=RIVALS, default=DEFAULT_RIVALS)
    options = parser.parse_args()
    prices = read_prices(options.directory)
    if options.least_traded:
        prices = select_least_traded(prices)
    estimators = {"adaptive": AdaptiveCovariance()} | {
        name: RIVALS[name] for name in options.rivals
    }
    evaluation = EvaluationWithoutSpectrum(options.max_weight, False, periods_per_year=252)
    for lookback in options.lookback:
        schedule = RebalanceSchedule.from_prices(
            prices, lookback, HOLD_DAYS, options.universe, None, WARM_UP_DAYS
        )
        result = run_walk_forward(schedule, estimators, evaluation, None, True)
        print_markdown_table(f"{lookback} days", summarize_models(result, evaluation))
        squares = result.daily["adaptive"]["square optimised"]
        annual_bias = squares.groupby(squares.index.year.astype(str)).mean() ** 0.5
        print_markdown_table("Bias", annual_bias.map("{:.2f}".format).to_frame("adaptive").T)


if __name__ == "__main__":
    main()
