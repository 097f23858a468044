"""Find the optimal trades for existing holdings, under costs and limits."""

import argparse
import json
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from ...data.readers.asset_tables import read_asset_values, write_asset_table
from ...data.readers.raw import ReadOptions
from ...model.risk_model import RiskModel
from ...optimization.infeasibility import InfeasibleError
from ...optimization.lots import round_trades
from ...optimization.rebalancing import rebalance
from ...optimization.results import Orders, Rebalance
from ...optimization.trade_list import build_trade_list, get_annualization, summarize_account
from ...reporting.holdings import Holdings, read_holdings
from ...validation import format_names, require_unique
from ..config_file import apply_config_file
from ..display import print_summary
from ..holdings import UNIT_DESCRIPTIONS, add_holdings_options, load_holdings, summarize_lines
from ..options import (
    add_periods_option,
    add_read_options,
    check_output,
    parse_output_path,
    parse_positive_float,
    parse_positive_int,
)
from ..rebalance_options import (
    add_rebalance_options,
    get_rebalance_keywords,
    list_rebalance_inputs,
)


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, help="a model file from the build command")
    parser.add_argument(
        "holdings",
        type=Path,
        nargs="+",
        help="a table of weights, amounts or share counts for each account",
    )
    parser.add_argument("--output", "-o", type=parse_output_path, required=True, metavar="FILE")
    parser.add_argument(
        "--config", type=Path, metavar="TOML", help="defaults for the inputs, limits and orders"
    )
    parser.add_argument("--json", action="store_true", help="print the summary as JSON")
    add_configurable_options(parser)
    add_holdings_options(parser)
    add_read_options(parser)


def add_configurable_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("inputs")
    group.add_argument("--expected", type=Path, metavar="FILE", help="expected returns per period")
    group.add_argument("--benchmark", type=Path, metavar="FILE", help="the benchmark's weights")
    add_periods_option(parser)
    add_rebalance_options(parser)
    group = parser.add_argument_group("orders, if the net asset value is known")
    group.add_argument("--prices", type=Path, metavar="FILE", help="default: the model's last ones")
    group.add_argument("--lot-size", type=parse_positive_int, metavar="N", help="default: 1 share")
    group.add_argument(
        "--min-trade", type=parse_positive_float, metavar="AMOUNT", help="drop smaller orders"
    )


def run_command(options: argparse.Namespace) -> int:
    if options.config:
        apply_config_file(options.config, options, add_configurable_options)
    inputs = [options.model, *options.holdings, options.config, *list_rebalance_inputs(options)]
    inputs += [options.expected, options.benchmark, options.prices]
    check_output(options.output, "trades", inputs)
    model = RiskModel.load(options.model)
    periods = options.periods or model.periods_per_year
    # --column and --table describe the holdings.
    read_options = ReadOptions(decimal=options.decimal, encoding=options.encoding)
    prices = model.last_prices
    if options.prices:
        prices = read_asset_values(options.prices, read_options, model.assets).combine_first(prices)
    names = pd.Index([path.stem for path in options.holdings])
    names = names if names.is_unique else pd.Index(map(str, options.holdings))
    require_unique(names, "the holdings files")
    accounts = {
        name: load_holdings(path, model, options, prices)
        for name, path in zip(names, options.holdings, strict=True)
    }
    result = _rebalance_accounts(model, accounts, periods, read_options, options)
    if len(result.forced_sales):
        sales = format_names(result.forced_sales)
        warnings.warn(f"These holdings are not in the model, and are sold: {sales}.", stacklevel=1)
    orders = _round_orders(result, accounts, prices, options)
    write_asset_table(build_trade_list(result, orders), options.output)
    summaries = {name: summarize_account(result, orders, name, periods) for name in accounts}
    if options.json:
        content = {"periods_per_year": periods, "output": str(options.output)}
        content |= {"accounts": summaries} if len(accounts) > 1 else summaries[names[0]]
        print(json.dumps(content, indent=2, allow_nan=False))
        return 0
    for name, holdings in accounts.items():
        _print_account(name, holdings, summaries[name], has_benchmark=bool(options.benchmark))
    print(f"Saved {options.output}")
    return 0


def _rebalance_accounts(
    model: RiskModel,
    accounts: dict[str, Holdings],
    periods: float,
    read_options: ReadOptions,
    options: argparse.Namespace,
) -> Rebalance[pd.DataFrame, pd.Series]:
    keywords = get_rebalance_keywords(options, model.assets, periods)
    if options.expected:
        keywords["expected_returns"] = _read_expected(options.expected, model, read_options)
    if options.benchmark:
        keywords["benchmark"] = _read_benchmark(model, read_options, options)
    weights = pd.concat({name: account.weights for name, account in accounts.items()}, axis=1)
    try:
        return rebalance(model, holdings=weights.fillna(0.0), **keywords)
    except InfeasibleError as error:
        if error.conflict is None:
            raise
        raise error.conflict.create_error(
            lambda name, value: f"{100 * value * get_annualization(name, periods):.4g}%"
        ) from None


def _read_expected(path: Path, model: RiskModel, read_options: ReadOptions) -> pd.Series:
    values = read_asset_values(path, read_options, model.assets)
    is_missing = ~model.assets.isin(values.index)
    if is_missing.all():
        raise ValueError(f"{path} has no asset of the model.")
    if len(missing := model.assets[is_missing & ~model.assets.isin(model.delisted)]):
        warnings.warn(f"{path} has no value for {format_names(missing)}: using 0.", stacklevel=1)
    return values.reindex(model.assets, fill_value=0.0)


def _read_benchmark(
    model: RiskModel, read_options: ReadOptions, options: argparse.Namespace
) -> pd.Series:
    """Return the weights of the benchmark's modeled assets, scaled so that it sums to 1."""
    benchmark = read_holdings(
        options.benchmark,
        model,
        replace(read_options, column=options.column),
        ignored_labels=options.ignore,
        is_benchmark=True,
        prices=model.last_prices,
    )
    is_modeled = benchmark.positions.index.isin(model.assets)
    positions, unmodeled = benchmark.positions[is_modeled], benchmark.positions[~is_modeled]
    if not (total := positions.sum() + benchmark.cash) > 0:
        raise ValueError(f"The modeled assets of {options.benchmark} sum to {total:g}.")
    if len(unmodeled):
        warnings.warn(
            f"{unmodeled.sum() / (total + unmodeled.sum()):.2%} of {options.benchmark} is not in "
            f"the model, and is left out: {format_names(unmodeled.index)}.",
            stacklevel=1,
        )
    weights: pd.Series = positions / total
    return weights


def _round_orders(
    result: Rebalance[pd.DataFrame, pd.Series],
    accounts: dict[str, Holdings],
    prices: pd.Series,
    options: argparse.Namespace,
) -> Orders[pd.DataFrame, pd.Series] | None:
    """Return the orders, or None if they are not requested and a price or a value is unknown."""
    is_requested = options.prices or options.lot_size or options.min_trade
    has_values = all(account.is_currency for account in accounts.values())
    if is_requested and not has_values:
        raise ValueError(
            "--prices, --lot-size and --min-trade require --nav, or holdings in currency."
        )
    traded = result.trades.index[(result.trades != 0).any(axis=1)]
    unpriced = traded[prices.reindex(traded).isna()]
    if has_values and len(unpriced) and not is_requested:
        message = f"No share counts are written: give --prices for {format_names(unpriced)}."
        warnings.warn(message, stacklevel=1)
    if not is_requested and (len(unpriced) or not has_values):
        return None
    values = pd.Series({name: account.net_asset_value for name, account in accounts.items()})
    # Weights that sum to more than 1 imply a loan of the difference.
    cash = values * (result.trades.sum() + (1 - result.weights.sum()).clip(lower=0)).round(14)
    lot_size, min_trade = options.lot_size or 1, options.min_trade or 0
    return round_trades(result, prices, values, cash=cash, lot_size=lot_size, min_trade=min_trade)


def _print_account(
    name: str, holdings: Holdings, summary: dict[str, Any], *, has_benchmark: bool
) -> None:
    lines = {"Account": name, "Read as": UNIT_DESCRIPTIONS[holdings.units]}
    lines |= summarize_lines(holdings)
    lines["Trades"] = f"{summary['purchases']:,} purchases, {summary['sales']:,} sales"
    lines["Turnover"] = f"{summary['turnover']:.2%}"
    lines["Cost"] = f"{1e4 * summary['cost']:.2f} basis points"
    lines["Expected return"] = f"{summary['expected_return']:.2%} a year"
    lines["Volatility"] = f"{summary['volatility']:.2%} a year"
    if has_benchmark:
        lines["Tracking error"] = f"{summary['tracking_error']:.2%} a year"
    if "cash" in summary:
        lines["Cash after orders"] = f"{summary['cash']:,.2f}"
    print_summary(lines)
    table = pd.DataFrame(summary["constraints"], index=["value", "shadow_price"], dtype=float).T
    if len(binding := table[table["shadow_price"] != 0]):
        formatters = ["{:.2%}".format, "{:.3g}".format]
        print("\nBinding constraints", binding.to_string(formatters=formatters), sep="\n")
    print()
