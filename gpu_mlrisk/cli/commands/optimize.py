"""Find an optimal portfolio under a saved model, and write its weights."""

import argparse
import warnings
from pathlib import Path

import pandas as pd

from ...data.readers.asset_tables import read_asset_values, write_asset_table
from ...model.risk_model import RiskModel
from ...optimization.portfolios import SinglePortfolio, max_sharpe, mean_variance, min_variance
from ...validation import format_names
from ..display import print_summary
from ..options import (
    add_periods_option,
    add_read_options,
    check_output,
    get_read_options,
    parse_output_path,
)

OBJECTIVES = ("min-variance", "mean-variance", "max-sharpe")


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, help="a model file from the build command")
    parser.add_argument("--long-only", action="store_true", help="allow no short positions")
    parser.add_argument(
        "--max-weight",
        type=float,
        metavar="W",
        help="bound each absolute weight, as a fraction: 0.05 is 5%%",
    )
    parser.add_argument(
        "--include-delisted", action="store_true", help="allow assets that have no recent return"
    )
    parser.add_argument(
        "--trade-spreads",
        action="store_true",
        help="do not shrink the expected return of a linked asset's spread",
    )
    parser.add_argument("--output", "-o", type=parse_output_path, required=True, metavar="FILE")
    parser.add_argument(
        "--objective", choices=OBJECTIVES, default=OBJECTIVES[0], help="default: %(default)s"
    )
    parser.add_argument(
        "--expected",
        type=Path,
        metavar="FILE",
        help="expected returns per period; the portfolio is limited to these assets",
    )
    parser.add_argument(
        "--risk-aversion", type=float, default=1.0, help="for mean-variance (default: 1)"
    )
    parser.add_argument(
        "--gross", type=float, default=1.0, help="the gross exposure of max-sharpe (default: 1)"
    )
    parser.add_argument(
        "--budget",
        type=float,
        metavar="SUM",
        help="the sum of the weights (default: 1, but 0 for max-sharpe without --long-only)",
    )
    add_periods_option(parser)
    add_read_options(parser)


def run_command(options: argparse.Namespace) -> int:
    check_output(options.output, "weights", [options.model, options.expected])
    _validate_options(options)
    model, expected_returns = RiskModel.load(options.model), None
    if options.expected:
        expected_returns = read_asset_values(
            options.expected, get_read_options(options), model.assets
        )
        model = model.subset(expected_returns.index)
    portfolio = _optimize_portfolio(model, expected_returns, options)
    weights = portfolio.weights
    write_asset_table(weights, options.output)
    periods = options.periods or model.periods_per_year
    annual_volatility = periods**0.5 * portfolio.volatility
    summary = {
        "Positions": f"{(weights > 0).sum():,} long, {(weights < 0).sum():,} short",
        "Volatility": (
            f"{portfolio.volatility:.4g} per period, {annual_volatility:.4g} over {periods:g}"
        ),
    }
    if len(model.delisted) and not options.include_delisted:
        summary["Delisted, not held"] = format_names(model.delisted)
    print_summary({**summary, "Saved": options.output})
    return 0


def _validate_options(options: argparse.Namespace) -> None:
    if options.objective == "min-variance" and options.expected:
        raise ValueError("--expected requires --objective mean-variance or max-sharpe.")
    if options.objective != "min-variance" and not options.expected:
        raise ValueError(f"--objective {options.objective} requires --expected.")
    if options.objective == "min-variance" and options.budget is not None:
        raise ValueError("--budget requires --objective mean-variance or max-sharpe.")
    size = 1.0 if options.objective != "max-sharpe" else options.gross
    _validate_max_weight(options, size if options.budget is None else options.budget)


def _validate_max_weight(options: argparse.Namespace, size: float) -> None:
    """Reject a `--max-weight` that cannot bind on a portfolio of `size`, or warn if it may."""
    max_weight = options.max_weight
    if max_weight is None or max_weight <= max(size, 1):
        return
    message = (
        f"--max-weight {max_weight:g} allows {max_weight:.0%} in one asset. It is a fraction: for "
        f"{max_weight:g}%, give {max_weight / 100:g}."
    )
    if options.long_only:
        raise ValueError(message)
    warnings.warn(message, stacklevel=1)


def _optimize_portfolio(
    model: RiskModel, expected_returns: pd.Series | None, options: argparse.Namespace
) -> SinglePortfolio:
    constraints = {"long_only": options.long_only, "include_delisted": options.include_delisted}
    if options.max_weight is not None:
        constraints["bounds"] = -options.max_weight, options.max_weight
    if options.budget is not None:
        constraints["budget"] = options.budget
    if expected_returns is None:
        return min_variance(model, **constraints)
    constraints["trade_spreads"] = options.trade_spreads
    if options.objective == "max-sharpe":
        return max_sharpe(model, expected_returns, gross=options.gross, **constraints)
    return mean_variance(model, expected_returns, options.risk_aversion, **constraints)
