"""Read a list of proposed trades, in the units of the holdings that they change."""

import re
from pathlib import Path

import numpy as np
import pandas as pd

from mlrisk_kernels import FloatArray

from ..data.readers.asset_columns import HoldingUnits, get_column_units, split_words
from ..data.readers.asset_tables import (
    AssetTable,
    check_rows,
    load_asset_table,
    map_asset_labels,
    resolve_labels,
)
from ..data.readers.raw import ReadOptions
from ..data.readers.reader import annotate_file_errors
from .holding_units import find_holdings_column
from .holdings import Holdings, value_shares

SIDE_COLUMN = re.compile(r"side|action|direction|buy sell|b s")
PURCHASE = re.compile(r"b|buy|bought|long|(buy to )?cover")
SALE = re.compile(r"s|ss|sell|sold|(sell )?short")


def read_trades(
    path: Path,
    holdings: Holdings,
    assets: pd.Index,
    prices: pd.Series,
    options: ReadOptions,
    units: HoldingUnits | None = None,
) -> pd.Series:
    """Return the net trade per asset, in the units of `holdings.positions`.

    The file's `units` default to those that its signs or its header state, and otherwise to those
    of the holdings' file. A column such as "Side" gives the signs. `prices` value share counts.
    """
    path = path.expanduser()
    names = map_asset_labels(assets)
    with annotate_file_errors(path, options):
        table = load_asset_table(path, options, names)
        check_rows(table, path)
        sides = [n for n in table.cells.columns if SIDE_COLUMN.fullmatch(split_words(n))]
        column = table.find_column("trade")
        if column is None:
            column = find_holdings_column(table, None, units)
        values = table.parse_column(column, options)
        table.reject_missing_values(np.isnan(values))
        if sides:
            values = np.abs(values) * _parse_sides(table.cells[sides[0]])
        units = units or _infer_units(table, column, holdings)
        trades = pd.Series(values, table.cells.index).groupby(level=0, sort=False).sum()
        trades.index = resolve_labels(trades.index, names)
        if units == "shares":
            trades = value_shares(trades, prices)
        if units in ("weights", "percent"):
            return trades * holdings.capital / (100 if units == "percent" else 1)
        if not holdings.is_currency:
            raise ValueError(f"The trades are in {units}, and the holdings are weights. Set --nav.")
    return trades


def _parse_sides(cells: pd.Series) -> FloatArray:
    words = cells.map(split_words)
    is_sale = words.str.fullmatch(SALE.pattern).to_numpy(bool)
    if (is_unknown := ~is_sale & ~words.str.fullmatch(PURCHASE.pattern).to_numpy(bool)).any():
        raise ValueError(
            f"The side {cells[is_unknown].iloc[0]!r} of {cells.index[is_unknown][0]} is neither "
            "buy nor sell."
        )
    return np.where(is_sale, -1.0, 1.0)


def _infer_units(table: AssetTable, column: int, holdings: Holdings) -> HoldingUnits:
    texts = table.cells.iloc[:, column]
    if texts.str.endswith("%").any() or "%" in str(texts.name):
        return "percent"
    if texts.str.contains("[$€£¥]").any():
        return "currency"
    if {"holding", "weight", "trade"} <= set(table.cells.columns):  # the output of `rebalance`
        return "weights"
    named_units = get_column_units(texts.name)
    if named_units is None or (named_units == "weights" and holdings.units == "percent"):
        return holdings.units
    return named_units
