"""The costs and limits of `rebalance` as options, and their conversion from annual percent."""

import argparse
import math
from collections.abc import Hashable
from pathlib import Path
from typing import Any

import pandas as pd

from ..data.readers.asset_tables import read_asset_table, read_asset_values
from ..data.readers.raw import ReadOptions
from ..optimization.trade_list import get_annualization
from .options import parse_positive_float

FILE_OPTIONS = ("groups", "neutral", "linear_cost", "impact_cost", "borrow_cost")
"""The options whose value may be the path of an input file."""
BASIS_POINT = 1e-4


def parse_percent(text: str) -> float:
    """Return "5" or "5%" as 0.05, and "none" as NaN."""
    try:
        return math.nan if text.lower() == "none" else float(text.removesuffix("%")) / 100
    except ValueError:
        raise argparse.ArgumentTypeError(f"expected a percentage, not {text!r}") from None


def _parse_cost(text: str) -> float | Path:
    try:
        return float(text)
    except ValueError:
        return Path(text)


def add_rebalance_options(parser: argparse.ArgumentParser) -> None:
    """Add the options that `get_rebalance_keywords` reads. Each defaults to None."""
    group = parser.add_argument_group("objective; a cost is a number, or a file with one per asset")
    group.add_argument("--risk-aversion", type=float, metavar="X", help="default: 1")
    costs = {
        "linear": "basis points of the amount traded",
        "impact": "basis points for a trade of the whole net asset value; grows as its root",
        "borrow": "basis points a year of the amount held short",
    }
    for name, description in costs.items():
        group.add_argument(f"--{name}-cost", type=_parse_cost, metavar="BP", help=description)
    group.add_argument(
        "--holding-periods",
        type=parse_positive_float,
        metavar="N",
        help="periods over which trading costs are amortized (default: 1)",
    )
    group = parser.add_argument_group("limits, in percent of the net asset value")
    limits = {
        "tracking-error": "annual",
        "volatility": "annual",
        "turnover": "purchases plus sales",
        "gross": "long plus short positions",
        "weight": "of each absolute weight",
        "group": "of each group's absolute difference from the benchmark",
    }
    for name, description in limits.items():
        group.add_argument(f"--max-{name}", type=parse_percent, metavar="P", help=description)
    group.add_argument("--long-only", action="store_true", default=None, help="no short positions")
    group.add_argument(
        "--budget",
        type=parse_percent,
        nargs="+",
        metavar="P",
        help="the sum of the weights, its lower and upper limit, or none (default: 100)",
    )
    group.add_argument(
        "--groups", type=Path, metavar="FILE", help="assets, then columns of labels or exposures"
    )
    for option, noun in ("--bound", "ASSET"), ("--group-bound", "GROUP"):
        group.add_argument(
            option,
            nargs=3,
            action="append",
            dest=f"{option[2:].replace('-', '_')}s",
            metavar=(noun, "LOWER", "UPPER"),
            help=f"the limits of one {noun.lower()}, each a percentage or none; may be repeated",
        )
    group.add_argument(
        "--neutral", type=Path, metavar="FILE", help="labels or exposures that must net to 0"
    )
    group.add_argument("--frozen", nargs="+", metavar="ASSET", help="assets that are not traded")
    group.add_argument(
        "--include-delisted",
        action="store_true",
        default=None,
        help="allow assets that have no recent return",
    )
    group.add_argument(
        "--trade-spreads",
        action="store_true",
        default=None,
        help="do not shrink the expected return of a linked asset's spread",
    )


def list_rebalance_inputs(options: argparse.Namespace) -> list[Path]:
    """Return the files that `get_rebalance_keywords` reads."""
    return [path for name in FILE_OPTIONS if isinstance(path := getattr(options, name), Path)]


def get_rebalance_keywords(
    options: argparse.Namespace, assets: pd.Index, periods_per_year: float
) -> dict[str, Any]:
    """Return the keywords of `rebalance`, as fractions per period, for the options that are set."""
    read_options = ReadOptions(decimal=options.decimal, encoding=options.encoding)
    names = "risk_aversion", "holding_periods", "long_only", "frozen", "include_delisted"
    keywords = {name: getattr(options, name) for name in (*names, "trade_spreads")}
    for name in ("tracking_error", "volatility", "turnover", "gross"):
        if (limit := getattr(options, f"max_{name}")) is not None and not math.isnan(limit):
            keywords[f"max_{name}"] = limit / get_annualization(name, periods_per_year)
    for name, n_periods in (
        ("linear_cost", 1),
        ("impact_cost", 1),
        ("borrow_cost", periods_per_year),
    ):
        if isinstance(cost := getattr(options, name), Path):
            cost = read_asset_values(cost, read_options, assets)
        keywords[name] = None if cost is None else cost * BASIS_POINT / n_periods
    for name in "groups", "neutral":
        if path := getattr(options, name):
            keywords[name] = read_asset_table(path, read_options, assets).apply(_parse_exposures)
    keywords["bounds"] = _build_bounds(options.max_weight, options.bounds, assets)
    if options.groups:
        columns = keywords["groups"].columns
        group_bounds = _build_bounds(options.max_group, options.group_bounds, columns)
        keywords["group_bounds"] = group_bounds
    elif options.max_group is not None or options.group_bounds:
        raise ValueError("--max-group and --group-bound require --groups.")
    keywords = {name: value for name, value in keywords.items() if value is not None}
    if options.budget:
        if len(options.budget) > 2:
            raise ValueError("--budget takes one value, or a lower and an upper limit.")
        lower, upper = (None if math.isnan(x) else x for x in (options.budget * 2)[:2])
        keywords["budget"] = lower, upper
    return keywords


def _parse_exposures(column: pd.Series) -> pd.Series:
    """Return text as numbers if it has fractions or is 0, 1 and -1, and otherwise as labels."""
    column = column.mask(column == "")
    numbers = pd.to_numeric(column, errors="coerce")
    is_numeric = numbers.count() == column.count()
    is_exposure = (numbers % 1 > 0).any() or numbers.abs().max() <= 1
    return numbers if is_numeric and is_exposure else column


def _build_bounds(
    max_size: float | None, entries: list[list[str]] | None, names: pd.Index
) -> tuple[dict[Hashable, float], dict[Hashable, float]] | None:
    """Return limits of plus and minus `max_size` for `names`, overridden by `entries`."""
    if max_size is None and not entries:
        return None
    bounds = []
    for index, sign in (1, -1), (2, 1):
        limits = dict.fromkeys(names, math.nan if max_size is None else sign * max_size)
        by_text = {str(name): name for name in names}
        for entry in entries or ():
            try:
                limits[by_text.get(entry[0], entry[0])] = parse_percent(entry[index])
            except argparse.ArgumentTypeError as error:
                raise ValueError(f"The limits of {entry[0]}: {error}.") from None
        bounds.append({k: sign * math.inf if math.isnan(x) else x for k, x in limits.items()})
    return bounds[0], bounds[1]
