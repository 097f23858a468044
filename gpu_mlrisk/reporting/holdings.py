"""Read a holdings file against a model, and account for each of its lines."""

import re
import warnings
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pandas as pd

from mlrisk_kernels import BoolArray, FloatArray

from .._typing import PathLike
from ..data.readers.asset_columns import HoldingUnits, split_words
from ..data.readers.asset_rows import SAMPLE_ROW_COUNT, TOTAL_LABEL, is_missing_value
from ..data.readers.asset_tables import (
    AssetTable,
    load_asset_table,
    map_asset_labels,
    resolve_labels,
)
from ..data.readers.containers import EXCEL_SUFFIXES
from ..data.readers.raw import ReadOptions
from ..data.readers.reader import annotate_file_errors
from ..model.risk_model import RiskModel
from ..validation import format_names, require_unique
from .holding_units import MAX_GROSS_WEIGHT, SUM_TOLERANCE, find_holdings_column, infer_units

CURRENCY_CODES = "usd|eur|gbp|jpy|chf|cad|aud|hkd|sek|nok|dkk|sgd|nzd|cny|inr"
_CASH_WORD = r"cash|money market|liquidity|u ?s dollars?|kasse|liquidität|barbestand|other assets"
_CASH_QUALIFIER = (
    rf"{CURRENCY_CODES}|and|or|net|other|assets|liabilities|equivalents?|investments?|balance"
    r"|held|in|less|collateral|margins?|funds?|sweep|account|at|bank|cash"
)
CASH_TEXT = re.compile(rf"(({_CASH_QUALIFIER}) )*({_CASH_WORD})( ({_CASH_QUALIFIER}))*")
"""Matches the words of "Cash & equivalents" and of "USD_CASH", but not of "Cash America"."""
CURRENCY_LABEL = re.compile(rf"({CURRENCY_CODES})( curncy)?")
DERIVATIVE_TEXT = re.compile(r"\b(futures?|forwards?|swaps?|options?)\b")
EQUITY_TEXT = re.compile(r"equity|equities|(common )?stock")


@dataclass(frozen=True)
class Holdings:
    """A portfolio, with the lines of its file that are not positions.

    Attributes
    ----------
    positions : Series of shape (n_positions,)
        Fractions of the net asset value, or currency amounts, by the model's asset names.
    units : {"weights", "percent", "currency", "shares"}
        The units of the file.
    is_currency : bool
        Whether `positions`, `cash` and `net_asset_value` are currency amounts.
    cash : float
        The sum of the cash lines. An asset that the model covers is a position instead.
    net_asset_value : float
        1 for fractions. For currency amounts, by default the sum of `positions` and `cash`.
    other_lines : dict of str to list of str
        The labels of the lines that are not positions, under the keys "cash", "zero", "ignored",
        "totals" and "notes". A key without lines is absent.
    """

    positions: pd.Series
    units: HoldingUnits = "weights"
    is_currency: bool = False
    cash: float = 0.0
    net_asset_value: float = 1.0
    other_lines: dict[str, list[str]] = field(default_factory=dict)

    @property
    def has_net_asset_value(self) -> bool:
        """False for currency amounts that sum to about 0, which do not determine the capital."""
        min_value = self.positions.abs().sum() / MAX_GROSS_WEIGHT if self.is_currency else 0
        return bool(self.net_asset_value > min_value)

    @property
    def capital(self) -> float:
        """`net_asset_value`, or ValueError if that is undetermined."""
        if not self.has_net_asset_value:
            raise ValueError(
                f"The holdings sum to {self.net_asset_value:,.2f}, which cannot be their net asset "
                "value. Add a cash line, or set --nav."
            )
        return self.net_asset_value

    @property
    def weights(self) -> pd.Series:
        """`positions` as fractions of `capital`."""
        return self.positions / self.capital

    @property
    def proportions(self) -> pd.Series:
        """`positions` as fractions of their sum with `cash`, which is how a benchmark is used."""
        total = float(self.positions.sum()) + self.cash
        if total <= 0:
            raise ValueError(f"The benchmark's weights must sum to more than 0, not {total:g}.")
        return self.positions / total


def read_holdings(
    path: PathLike,
    model: RiskModel,
    options: ReadOptions,
    units: HoldingUnits | None = None,
    net_asset_value: float | None = None,
    ignored_labels: Collection[str] = (),
    is_benchmark: bool = False,
    prices: pd.Series | None = None,
    table: AssetTable | None = None,
) -> Holdings:
    """Read a table of weights, currency amounts or share counts.

    Parameters
    ----------
    path : str or path-like
        A delimited text file, a workbook or a Parquet file.
    model : RiskModel
        Its assets are the valid positions, and its `last_prices` value share counts.
    options : ReadOptions
        Its `column`, `decimal`, `encoding` and `table` apply.
    units : {"weights", "percent", "currency", "shares"}, optional
        By default, inferred from the column's name and values.
    net_asset_value : float, optional
        The capital in currency. It converts weights to currency amounts.
    ignored_labels : collection of str, default=()
        Lines to exclude, by the text of any of their cells.
    is_benchmark : bool, default=False
        If True, only the proportions matter, so an ambiguous scale is accepted, and
        `options.column` applies only if the table has that column.
    prices : Series, optional
        The prices that value share counts. With them, a security that is not in
        `model` is a position, unless it is a derivative, and the table may have only cash.
    table : AssetTable, optional
        The content of `path`, if it is already loaded.

    Returns
    -------
    Holdings

    Raises
    ------
    ValueError
        If a line is malformed, repeats an asset, or has a nonzero value and is neither an asset
        of `model`, cash nor a correct total. Also if the units are ambiguous, or a share count
        has no price.
    """
    path = Path(path).expanduser()
    names = map_asset_labels(model.assets)
    with annotate_file_errors(path, options):
        table = table or load_asset_table(path, options, names)
        column_name = options.column
        if is_benchmark and column_name and table.find_column(column_name) is None:
            column_name = None
        column = find_holdings_column(table, column_name, units)
        values = table.parse_column(column, options)
        kinds = _classify_lines(table, values, names, ignored_labels, prices is not None)
        is_position = kinds == "position"
        if not (is_position.any() or (prices is not None and "cash" in kinds)):
            raise ValueError("The table has no asset of the model.")
        labels = table.cells.index[is_position]
        require_unique(labels, "the table")
        if units is None:
            is_counted = (kinds != "totals") & ~np.isnan(values)
            is_workbook = path.suffix.lower() in EXCEL_SUFFIXES
            texts = table.cells.iloc[:, column]
            units = infer_units(texts[is_counted], values[is_counted], is_workbook, is_benchmark)
        values = values / 100 if units == "percent" else values
        positions = pd.Series(values[is_position], resolve_labels(labels, names))
        if units == "shares":
            positions = value_shares(positions, model.last_prices if prices is None else prices)

    other_lines: dict[str, list[str]] = {}
    for index in np.flatnonzero(~is_position).tolist():
        other_lines.setdefault(str(kinds[index]), []).append(_get_line_name(table, index))
    if table.notes:
        other_lines["notes"] = [next(filter(None, note.cells)) for note in table.notes]
    cash = float(np.nansum(values[kinds == "cash"]))
    is_currency = units in ("currency", "shares")
    holdings = Holdings(positions, units, is_currency, cash, other_lines=other_lines)
    if net_asset_value is None:
        return replace(holdings, net_asset_value=positions.sum() + cash if is_currency else 1.0)
    scale = 1 if is_currency else net_asset_value
    return Holdings(scale * positions, units, True, scale * cash, net_asset_value, other_lines)


def _get_line_name(table: AssetTable, index: int) -> str:
    """Return the label of a row or, if it has none, its first other text."""
    cells = [table.cells.index[index], *table.rows[index].cells]
    return next((cell for cell in cells if not is_missing_value(cell)), "-")


def _classify_lines(
    table: AssetTable,
    values: FloatArray,
    names: Collection[str],
    ignored_labels: Collection[str],
    keep_unmodeled: bool,
) -> np.ndarray:
    """Return "position", "cash", "zero", "ignored" or "totals" for each row, or raise."""
    labels = table.cells.index
    is_known = np.array([label in names for label in labels.tolist()])
    kinds = np.where(is_known, "position", "unknown")
    # CASH and USD are also tickers, so these rows are examined even if the model has them.
    has_cash_label = labels.str.fullmatch(f"cash|{CURRENCY_CODES}", case=False)
    if indices := np.flatnonzero(~is_known | has_cash_label).tolist():
        described_table = _drop_account_type(table, is_known & ~has_cash_label)
        for index in indices:
            kinds[index] = _classify_line(described_table, index, values[index], is_known[index])
    if ignored_set := set(ignored_labels):
        kinds[[not ignored_set.isdisjoint(row.cells) for row in table.rows]] = "ignored"
    _validate_totals(table, values, kinds == "totals")

    for index in np.flatnonzero(kinds == "unknown").tolist() if keep_unmodeled else ():
        text = split_words(" ".join(table.rows[index].cells))
        if not (is_missing_value(labels[index]) or DERIVATIVE_TEXT.search(text)):
            kinds[index] = "position"
    is_unknown = kinds == "unknown"
    table.reject_missing_values(np.isnan(values) & (is_unknown | (kinds == "position")))
    if is_unknown.any():
        indices = np.flatnonzero(is_unknown).tolist()
        raise ValueError(
            "The model has no asset named "
            f"{format_names([_get_line_name(table, index) for index in indices])}. "
            f"{table.rows[indices[0]].describe()} is an exposure that it cannot measure. "
            "Correct the name, or exclude the line with --ignore NAME."
            + ("" if keep_unmodeled else " For a stock, the risk command has --proxy.")
        )
    return kinds


def _drop_account_type(table: AssetTable, is_stock: BoolArray) -> AssetTable:
    """Drop the columns that say "Cash" for stocks, as opposed to "Margin" for example."""
    sample = table.cells[is_stock].head(SAMPLE_ROW_COUNT)
    is_cash = sample.map(lambda cell: bool(CASH_TEXT.fullmatch(split_words(cell))))
    is_account_type = 2 * is_cash.to_numpy(bool).sum(axis=0) > len(sample)
    return replace(table, cells=table.cells.loc[:, ~is_account_type])


def _classify_line(table: AssetTable, index: int, value: float, is_known: bool) -> str:
    row = table.rows[index]
    label = split_words(table.cells.index[index])
    other_cells = {name: split_words(cell) for name, cell in table.cells.iloc[index].items()}
    descriptions = list(other_cells.values())
    is_equity = any(map(EQUITY_TEXT.fullmatch, descriptions))
    is_derivative = any(map(DERIVATIVE_TEXT.search, descriptions))
    has_cash_description = any(map(CASH_TEXT.fullmatch, descriptions))
    if is_known:
        return "cash" if has_cash_description and not is_equity else "position"
    if TOTAL_LABEL.search(_get_line_name(table, index)):
        return "totals"
    is_cash = has_cash_description or CASH_TEXT.fullmatch(label) or CURRENCY_LABEL.fullmatch(label)
    if is_cash and not is_equity and not is_derivative:
        return "cash"
    if value == 0 or (is_derivative and np.isnan(value)):
        for name, cell in other_cells.items():
            if "notional" in split_words(name) and re.search("[1-9]", cell):
                warnings.warn(
                    f"{row.describe()} has a notional exposure, which the model cannot measure. "
                    "The results exclude it.",
                    stacklevel=1,
                )
        return "zero"
    is_last_row = index == len(table.rows) - 1
    has_text = re.search(r"[^\W\d_]", "".join(row.cells))
    return "totals" if is_last_row and index > 1 and not has_text and not label else "unknown"


def _validate_totals(table: AssetTable, values: FloatArray, is_total: BoolArray) -> None:
    """Require each total to be the sum of all rows, or of consecutive sections that adjoin it."""
    terms = np.where(is_total, 0, np.nan_to_num(values))
    net_sums, gross_sums = np.cumsum(np.r_[0, terms]), np.cumsum(np.r_[0, np.abs(terms)])
    boundaries = np.r_[0, np.flatnonzero(is_total), len(terms)]
    for index in np.flatnonzero(is_total & ~np.isnan(values)):
        starts = np.r_[np.minimum(boundaries, index), 0]
        ends = np.r_[np.maximum(boundaries, index), len(terms)]
        errors = np.abs(net_sums[ends] - net_sums[starts] - values[index])
        if (errors > SUM_TOLERANCE * (gross_sums[ends] - gross_sums[starts])).all():
            raise ValueError(
                f"{table.rows[index].describe()} is neither an asset of the model nor the total "
                f"of the other lines, which is {net_sums[-1]:,.6g}. Correct it, or exclude it "
                "with --ignore NAME."
            )


def value_shares(share_counts: pd.Series, last_prices: pd.Series) -> pd.Series:
    """Convert `share_counts` to currency, or raise ValueError for one without a price."""
    prices = np.append(last_prices, np.nan)[last_prices.index.get_indexer(share_counts.index)]
    if (is_unpriced := np.isnan(prices) & (share_counts != 0)).any():
        raise ValueError(
            "The values are share counts, and the model has no last price for "
            f"{format_names(share_counts.index[is_unpriced])}. Build it from prices, or give "
            "weights or currency amounts (--column, --units)."
        )
    amounts: pd.Series = share_counts * np.nan_to_num(prices)
    return amounts
