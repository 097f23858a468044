"""Backtest your own expected returns, or the paper's intraday signal, under each risk model."""

import argparse
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from ...backtesting.backtest import SIGNAL_LOOKBACK, backtest
from ...backtesting.comparison import Comparison
from ...backtesting.evaluation import EstimatorsLike
from ...data.periods import infer_periods_per_year
from ...data.prices import Prices, select_common_days
from ...data.readers.dated_tables import read_dated_or_fixed_values, read_dated_table
from ..comparison import add_model_spec_option, add_risk_evaluation_options, compare_risk_models
from ..config_file import apply_config_file
from ..options import check_output, get_read_options
from ..rebalance_options import add_rebalance_options, get_rebalance_keywords, list_rebalance_inputs
from .rebalance import add_configurable_options

SIGNAL_COLUMNS = ("expected_return", "expected", "alpha", "signal", "value")
BENCHMARK_COLUMNS = ("weight", "benchmark", "market_cap", "value")


def add_options(parser: argparse.ArgumentParser) -> None:
    add_model_spec_option(parser)
    add_risk_evaluation_options(parser)
    group = parser.add_argument_group("the intraday test, without --expected")
    group.add_argument(
        "--investment", type=float, default=2e7, metavar="AMOUNT", help="default: 20 million"
    )
    group.add_argument(
        "--max-share",
        type=float,
        default=0.01,
        help="the position limit, as a fraction of daily traded value (default: %(default)s)",
    )
    group.add_argument(
        "--no-bounds", dest="max_share", action="store_const", const=None, help="no position limit"
    )
    group.add_argument(
        "--cost", type=float, default=0.0, metavar="BP", help="basis points per trade (default: 0)"
    )
    group = parser.add_argument_group(
        f"your own signal, for which --lookback defaults to {SIGNAL_LOOKBACK}"
    )
    group.add_argument(
        "--expected", type=Path, metavar="FILE", help="expected returns per period, by date"
    )
    group.add_argument(
        "--benchmark", type=Path, metavar="FILE", help="fixed or dated weights, or 'equal'"
    )
    group.add_argument(
        "--config", type=Path, metavar="TOML", help="defaults, as for the rebalance command"
    )
    group.add_argument(
        "--signal-lag", type=int, default=0, metavar="DAYS", help="delay each date (default: 0)"
    )
    group.add_argument(
        "--on-signal-dates", action="store_true", help="rebalance on each date of --expected"
    )
    group.add_argument(
        "--min-coverage",
        type=float,
        default=1.0,
        metavar="FRACTION",
        help="of the lookback's returns that an asset needs (default: 1)",
    )
    add_rebalance_options(parser)
    # The file of --config may also have the options that only the rebalance command takes.
    parser.set_defaults(lookback=None, periods=None, prices=None, lot_size=None, min_trade=None)


def run_command(options: argparse.Namespace) -> int:
    if options.config:
        apply_config_file(options.config, options, add_configurable_options)
    inputs = [options.data, options.classification, options.config, options.expected]
    inputs += [options.benchmark, *list_rebalance_inputs(options)]
    for output_path in options.output:
        check_output(output_path, "comparison", inputs)
    names = "investment", "max_share", "cost", "signal_lag", "on_signal_dates", "min_coverage"
    keywords = {name: getattr(options, name) for name in names}
    compare_risk_models(options, partial(_run_backtest, options), **keywords)
    return 0


def _run_backtest(
    options: argparse.Namespace, prices: Prices, models: EstimatorsLike, **keywords: Any
) -> Comparison:
    """Call `backtest` with the inputs that depend on the assets and the dates of `prices`."""
    close = select_common_days(prices).close
    periods_per_year = options.periods or infer_periods_per_year(pd.DatetimeIndex(close.index))
    keywords |= get_rebalance_keywords(options, close.columns, periods_per_year)
    # --column, --asset-column and --table describe the prices.
    read_options = replace(get_read_options(options), column=None, asset_column=None, table=None)
    if options.expected:
        signal = read_dated_table(options.expected, read_options, SIGNAL_COLUMNS)
        keywords["expected_returns"] = signal
    if path := options.benchmark:
        keywords["benchmark"] = (
            "equal"
            if path.name == "equal"
            else read_dated_or_fixed_values(path, read_options, BENCHMARK_COLUMNS, close.columns)
        )
    return backtest(prices, models, **keywords)
