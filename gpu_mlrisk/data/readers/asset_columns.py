"""The column names of tables with one row per asset, and the units that they denote."""

import re
from collections.abc import Hashable
from typing import Literal

from .column_names import IDENTIFIER_NAMES, normalize_name

type HoldingUnits = Literal["weights", "percent", "currency", "shares"]

ASSET_COLUMN_NAMES = (
    *IDENTIFIER_NAMES,
    *("assets", "tickers", "symbols", "identifier", "instrument", "code", "id"),
    *("stock", "security", "name"),
)
VALUE_COLUMN_NAMES = ("weight", "weights", "expectedreturn", "alpha")
_OTHER_COLUMN_NAMES = ("sector", "industry", "date", "start", "end", "startdate", "enddate")

UNIT_PATTERNS: dict[HoldingUnits, re.Pattern[str]] = {
    "weights": re.compile(
        r"\b(weight(s|ing)?|wgt|wght|wt|allocation|gewicht(ung)?|poids|peso)\b"
        r"|^(%|pct|percent(age)?)( of)?"
        r"( (net assets|assets|nav|aum|fund|portfolio|account|total|market value))?$"
        r"|^(portfolio|fund|nav) (%|pct|percent)$"
    ),
    "currency": re.compile(r"\b(market ?value|mkt val(ue)?|mv|value|amount|(markt|kurs)?wert)\b"),
    "shares": re.compile(
        r"\b(shares|shs|share count|quantity|qty|units|nominal|stück\w*|anzahl|quantité|cantidad)\b"
    ),
}
"""In order of preference, if a table has several of these columns."""
DERIVED_COLUMN = re.compile(
    r"\b(benchmark|active|change|gain|loss|cost|book|par|local|notional|outstanding|date)\b"
)
"""Matches a column that has the units of a position but is not one, such as "Active weight"."""


def split_words(name: Hashable) -> str:
    """Return `name` as lowercase words: "market value usd" for "MarketValue (USD)"."""
    text = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", str(name)).lower()
    return " ".join(re.findall(r"[^\W_]+|%", text))


def get_column_units(name: Hashable) -> HoldingUnits | None:
    """Return the units that the column name denotes. "weights" stands for "percent" too."""
    words = split_words(name)
    return next((units for units, pattern in UNIT_PATTERNS.items() if pattern.search(words)), None)


def is_column_name(cell: str) -> bool:
    """Return whether `cell` is a usual column name, as opposed to a title or a value."""
    if normalize_name(cell) in (*ASSET_COLUMN_NAMES, *VALUE_COLUMN_NAMES, *_OTHER_COLUMN_NAMES):
        return True
    words = split_words(cell)
    return any(
        pattern.fullmatch(words.removesuffix(" %").removesuffix(" held"))
        for pattern in UNIT_PATTERNS.values()
    )
