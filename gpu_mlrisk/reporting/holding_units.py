"""Select the column of a holdings table, and infer its units."""

import re

import numpy as np
import pandas as pd

from mlrisk_kernels import FloatArray

from ..data.readers.asset_columns import (
    DERIVED_COLUMN,
    UNIT_PATTERNS,
    HoldingUnits,
    get_column_units,
    split_words,
)
from ..data.readers.asset_tables import AssetTable

MAX_GROSS_WEIGHT = 20
"""Values with a larger gross exposure are not fractions, unless they are weights that sum to 1."""
MAX_NET_WEIGHT = 5
"""Values with a larger sum could be a few holdings in percent as well as leveraged fractions."""
MAX_NET_PERCENT = 300
MAX_GROSS_PERCENT = 100 * MAX_GROSS_WEIGHT
SUM_TOLERANCE = 0.02
"""The relative error of a sum of rounded weights."""


def find_holdings_column(
    table: AssetTable, requested_name: str | None, units: HoldingUnits | None
) -> int:
    """Return the requested column, the only one, or else the first of weights, value and shares."""
    names = table.cells.columns
    if requested_name:
        if (column := table.find_column(requested_name)) is None:
            raise table.create_column_error()
        return column
    if len(names) == 1:
        return 0
    preferred_units = "weights" if units == "percent" else units
    for column_units in [preferred_units] if preferred_units else UNIT_PATTERNS:
        columns = [
            column
            for column, name in enumerate(names)
            if get_column_units(name) == column_units
            and not DERIVED_COLUMN.search(split_words(name))
        ]
        if len(columns) == 1:
            return columns[0]
        if columns:
            column = table.find_column("weight") if column_units == "weights" else None
            if column is None:
                break
            return column
    raise table.create_column_error()


def infer_units(
    texts: pd.Series, values: FloatArray, is_workbook: bool, is_benchmark: bool
) -> HoldingUnits:
    """Infer the units of a column from its name, its symbols and the sums of its `values`.

    Parameters
    ----------
    texts : Series of shape (n_rows,)
        The cells, under the name of the column.
    values : ndarray of shape (n_rows,)
        The numbers in `texts`, including cash and excluding totals.
    is_workbook : bool
        Whether the file is a workbook, which stores a cell that displays 25% as 0.25.
    is_benchmark : bool
        Whether only the proportions matter, so that the scale needs no inference.

    Raises
    ------
    ValueError
        If two units are plausible. The message names ``--units``.
    """
    words = split_words(texts.name)
    named_units = get_column_units(texts.name)
    net, gross = values.sum(), np.abs(values).sum()
    has_sign = texts.str.endswith("%").to_numpy(bool)
    if has_sign.any():
        if "%" not in words and (is_unsigned := ~has_sign & (values != 0)).any():
            raise ValueError(
                f"The value {texts[is_unsigned].iloc[0]!r} of {texts.index[is_unsigned][0]} has "
                "no percent sign, and others have one. Correct it, or set --units percent."
            )
        return "percent"
    if re.search(r"%|\b(pct|percent(age)?)\b", words):
        is_formatted = is_workbook and len(values) > 1 and abs(net - 1) < SUM_TOLERANCE
        return "weights" if is_formatted else "percent"
    if named_units == "shares":
        return "shares"
    if texts.str.contains("[$€£¥]").any():
        return "currency"
    if is_benchmark:
        return "weights"
    if re.search(r"\b(bps?|basis points)\b", words):
        raise ValueError(f"The column {texts.name!r} is in basis points. Convert it to percent.")
    if gross <= MAX_GROSS_WEIGHT:
        # Leverage is implausible in long-only weights of which one exceeds 100%.
        is_long_only = named_units == "weights" and net == gross > 2 and values.max() > 1
        if abs(net) > MAX_NET_WEIGHT or is_long_only:
            if named_units == "currency":
                return "currency"
            raise ValueError(
                f"The values sum to {net:g}, which could be {net:.0%} or {net:g}%. Set --units to "
                "weights, percent, currency or shares."
            )
        return "weights"
    if named_units == "weights":
        if abs(net - 1) < 1e-6:
            return "weights"
        is_percent = abs(net) <= MAX_NET_PERCENT and gross <= MAX_GROSS_PERCENT
        return "percent" if is_percent else "currency"
    if named_units is None:
        if abs(net / 100 - 1) < SUM_TOLERANCE:
            return "percent"
        if isinstance(texts.name, str) and texts.name not in ("", "0") and not (values % 1).any():
            is_currency_name = re.search(r"\b(usd|eur|gbp|dollars?|notional|exposure)\b", words)
            if not (is_currency_name or re.search("[$€£¥]", texts.name)):
                raise ValueError(
                    f"The integers in the column {texts.name!r} could be share counts or currency "
                    "amounts. Set --units to shares or currency."
                )
    return "currency"
