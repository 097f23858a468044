"""Fit a model to a simulated market, score it, rebalance a portfolio and report its risk."""

import argparse
import time

import numpy as np
import pandas as pd

from ...data.simulation import INDUSTRIES_PER_SECTOR, Market, simulate_market
from ...fitting.adaptive import N_PROGRESS_STEPS
from ...fitting.config import AdaptiveConfig, FitConfig
from ...fitting.context import FitContext
from ...fitting.machine_learning import count_progress_steps
from ...fitting.pipeline import fit_model
from ...model.risk_model import RiskModel
from ...optimization.rebalancing import rebalance
from ...reporting.risk_report import build_risk_report
from ...reporting.simulation_scores import score_against_market
from ..display import print_summary, show_progress_bar
from ..options import (
    add_fit_options,
    check_output,
    get_fit_config,
    parse_positive_int,
    parse_report_path,
)
from ..risk_text import print_report

N_INDUSTRIES = 50
SECTOR_NAMES = np.array(
    [
        *("Energy", "Materials", "Industrials", "Consumer", "Staples", "Health care"),
        *("Financials", "Technology", "Telecoms", "Utilities"),
    ]
)
N_HOLDINGS = 40
MAX_TURNOVER = 0.3
N_REPORT_ROWS = 5
ROW_LABELS = {
    "model": "This model",
    "sample": "Sample covariance",
    "diagonal": "No correlations",
    "true": "The truth",
}


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--assets", type=parse_positive_int, default=2000, help="default: %(default)s"
    )
    parser.add_argument("--days", type=parse_positive_int, default=126, help="default: %(default)s")
    parser.add_argument(
        "--output",
        "-o",
        type=parse_report_path,
        metavar="FILE",
        help="save the report as a .html page or a .json file (default: write nothing)",
    )
    add_fit_options(parser)


def run_command(options: argparse.Namespace) -> int:
    if options.assets < 2:
        raise ValueError(f"--assets must be at least 2, not {options.assets}.")
    check_output(options.output, "report")
    market = simulate_market(options.assets, options.days, N_INDUSTRIES, options.random_state)
    print("1. Fit a model, and score it against the simulated truth\n")
    model = _fit_and_score(market, options)
    sectors = pd.Series(SECTOR_NAMES[market.industries // INDUSTRIES_PER_SECTOR], model.assets)
    benchmark = pd.Series(1 / options.assets, model.assets)
    print(f"\n2. Rebalance toward the equal-weight index, trading at most {MAX_TURNOVER:.0%}\n")
    weights = _rebalance_portfolio(market, model, sectors, benchmark)
    print("\n3. Report the risk of the new portfolio\n")
    report = build_risk_report(
        model,
        weights,
        benchmark=benchmark,
        factors=model.build_factors(sectors),
        title="Simulated portfolio",
    )
    print_report(report.data, {}, N_REPORT_ROWS)
    if options.output:
        report.save(options.output)
    print(f"\nSaved {options.output}" if options.output else "\n-o report.html saves it as a page.")
    return 0


def _fit_and_score(market: Market, options: argparse.Namespace) -> RiskModel:
    """Fit the default model or, if any of its parameters is changed, the paper's."""
    config: AdaptiveConfig | FitConfig = get_fit_config(options)
    n_steps = count_progress_steps(get_fit_config(options))
    if config == FitConfig(backend=options.backend, random_state=options.random_state):
        config = AdaptiveConfig(backend=options.backend, random_state=options.random_state)
        n_steps = N_PROGRESS_STEPS
    ones = np.ones(options.assets)
    # This untimed warm-up loads or compiles the kernels.
    with show_progress_bar(n_steps) as progress:
        fit_model(market.returns, config, FitContext(progress)).risk_model.solve(ones)
    start_time = time.perf_counter()
    model = fit_model(market.returns, config).risk_model
    fit_end_time = time.perf_counter()
    weights = model.solve(ones)
    solve_seconds = time.perf_counter() - fit_end_time
    print_summary(
        {
            "Market": f"{options.assets:,} assets, {options.days} days, {N_INDUSTRIES} industries",
            "Model": f"{config.estimator_name}, {model.metadata['n_clusters']} clusters",
            "Back end": model.backend,
            "Time": f"{fit_end_time - start_time:.3f} s to fit, {solve_seconds:.3f} s to solve",
        }
    )
    scores = score_against_market(market, model, weights)
    table = pd.DataFrame(
        {
            "Correlation error": scores["correlation_error"].map("{:.3f}".format),
            "Portfolio risk": scores["portfolio_volatility"].map("{:.2%}".format),
        }
    )
    print("", table.rename(index=ROW_LABELS).to_string(), "", sep="\n")
    print("Correlation error: the root mean square distance from the true correlations.")
    print("Portfolio risk: the true annual volatility of each one's minimum-variance portfolio.")
    return model


def _rebalance_portfolio(
    market: Market, model: RiskModel, sectors: pd.Series, benchmark: pd.Series
) -> pd.Series:
    """Reduce the tracking error of a portfolio that favors technology, and return its weights."""
    other_assets = model.assets[: min(N_HOLDINGS, len(model.assets) // 2)]
    favored_assets = sectors.index[sectors == "Technology"][: len(other_assets) // 2]
    is_held = model.assets.isin([*other_assets, *favored_assets])
    holdings = pd.Series(is_held / is_held.sum(), model.assets)
    result = rebalance(
        model, holdings=holdings, benchmark=benchmark, long_only=True, max_turnover=MAX_TURNOVER
    )
    trades, scale = result.trades, model.periods_per_year**0.5
    active_weights = np.column_stack([holdings - benchmark, result.weights - benchmark])
    true_errors = scale * (active_weights * market.matvec(active_weights)).sum(axis=0) ** 0.5
    print_summary(
        {
            "Trades": f"{(trades > 0).sum():,} purchases, {(trades < 0).sum():,} sales",
            "Forecast tracking error": (
                f"{scale * model.tracking_error(holdings, benchmark):.2%} before, "
                f"{scale * result.tracking_error:.2%} after"
            ),
            "True tracking error": f"{true_errors[0]:.2%} before, {true_errors[1]:.2%} after",
        }
    )
    weights: pd.Series = result.weights
    return weights
