"""The options and the summary of a holdings file, for the commands that read one."""

import argparse
import warnings
from pathlib import Path
from typing import get_args

import pandas as pd

from ..data.readers.asset_columns import HoldingUnits
from ..model.risk_model import RiskModel
from ..reporting.holdings import Holdings, read_holdings
from ..validation import format_names
from .options import get_read_options, parse_positive_float

UNIT_DESCRIPTIONS = {
    "weights": "weights, as fractions",
    "percent": "weights, in percent",
    "currency": "currency amounts",
    "shares": "share counts, valued at the model's last prices",
}
LINE_LABELS = {
    "cash": "Cash",
    "zero": "Not in the model, value 0",
    "ignored": "Ignored",
    "totals": "Total lines",
    "notes": "Notes",
}
MAX_LABEL_LENGTH = 30


def add_holdings_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("holdings")
    group.add_argument(
        "--units",
        choices=get_args(HoldingUnits.__value__),
        help="default: inferred from the column's name and values",
    )
    group.add_argument(
        "--nav",
        type=parse_positive_float,
        metavar="AMOUNT",
        help="the net asset value (default: the sum of the amounts, including cash)",
    )
    group.add_argument(
        "--ignore",
        action="append",
        default=[],
        metavar="NAME",
        help="exclude the lines with this ticker, name or asset class; may be repeated",
    )


def load_holdings(
    path: Path, model: RiskModel, options: argparse.Namespace, prices: pd.Series | None = None
) -> Holdings:
    """Read `path` with the options of `add_holdings_options` and `add_read_options`.

    `prices` is as in `read_holdings`.
    """
    holdings = read_holdings(
        path,
        model,
        get_read_options(options),
        options.units,
        options.nav,
        options.ignore,
        prices=prices,
    )
    held_assets = holdings.positions.index[holdings.positions != 0]
    if len(delisted := held_assets[held_assets.isin(model.delisted)]):
        warnings.warn(f"{path} holds delisted assets: {format_names(delisted)}.", stacklevel=1)
    lists_all_assets = len(holdings.positions) == len(model.assets)
    if not lists_all_assets and "CASH" in held_assets and "CASH" not in model.cash:
        warnings.warn(
            f"CASH in {path} is read as the model's risky asset of that name. If it is cash, "
            "rename it to Cash.",
            stacklevel=1,
        )
    return holdings


def format_amount(amount: float, holdings: Holdings) -> str:
    """Format an amount in the units of `holdings.positions`."""
    return f"{amount:,.2f}" if holdings.is_currency else f"{amount:.2%}"


def format_line_names(names: list[str]) -> str:
    return format_names([" ".join(name.split())[:MAX_LABEL_LENGTH] for name in names])


def summarize_lines(holdings: Holdings) -> dict[str, str]:
    """List the lines of the file that are not positions, by kind."""
    summary = {
        LINE_LABELS[kind]: format_line_names(names) for kind, names in holdings.other_lines.items()
    }
    if "Cash" in summary:
        summary["Cash"] = f"{format_amount(holdings.cash, holdings)}: {summary['Cash']}"
    return summary
