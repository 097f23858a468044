"""The column names that the readers recognize, normalized, and in order of preference."""

import re
from collections.abc import Hashable, Iterable

DATE_NAMES = (
    "date",
    "dates",
    "datum",
    "data",
    "fecha",
    "datetime",
    "timestamp",
    "tradedate",
    "datadate",
    "dlycaldt",
)
ADJUSTED_CLOSE_NAMES = (
    "adjclose",
    "adjustedclose",
    "closeadj",
    "adjusted",
    "adjprice",
    "adjustedprice",
)
CLOSE_NAMES = (
    "close",
    "closeprice",
    "closelast",
    "pxlast",
    "last",
    "price",
    "prc",
    "dlyprc",
    "schlusskurs",
)
PRICE_NAMES = (*ADJUSTED_CLOSE_NAMES, *CLOSE_NAMES)
RETURN_NAMES = ("ret", "dlyret", "return", "returns")
FIELD_NAMES = {*PRICE_NAMES, *RETURN_NAMES, "open", "high", "low", "volume", "value"}
IDENTIFIER_NAMES = ("permno", "ticker", "symbol", "tic", "asset", "isin", "cusip", "sedol", "ric")
GENERIC_IDENTIFIER_NAMES = ("stock", "security", "code", "id", "name")
SERIES_CODE_NAMES = (*IDENTIFIER_NAMES, "iid", "series")
"""The columns whose numbers can distinguish the securities that share an asset name."""
REVISION_NAMES = ("status", "version", "revision", "flag", "note", "comment")
"""The columns whose text distinguishes a correction from the original row of one security."""


def normalize_name(name: Hashable) -> str:
    """Lowercase `name` and remove its punctuation, so that `Adj. Close` equals `adj_close`."""
    return re.sub(r"[\W_]", "", str(name).lower())


def find_date_columns(header_row: Iterable[str]) -> list[int]:
    """Return the indices of the cells of `header_row` that are in `DATE_NAMES`."""
    return [index for index, name in enumerate(header_row) if normalize_name(name) in DATE_NAMES]
