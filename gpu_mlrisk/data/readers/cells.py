"""Parse dates and numbers from text, and reject the formats that are ambiguous."""

import re
import warnings
from collections.abc import Callable

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from mlrisk_kernels import FloatArray

from .raw import DecimalSeparator

type CellDescriber = Callable[[int, int], str]
"""Maps a row index and a column index to the cell's location, for an error message."""

MISSING_MARKERS = [
    *("", "NA", "N/A", "n/a", "NaN", "nan", "null", "NULL", "None", "-", ".", "#N/A", "<NA>"),
    "#N/A N/A",  # Bloomberg
    "#N/A Invalid Security",
    "#N/A Field Not Applicable",
    *("#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!", "#SPILL!", "#CALC!", "#ERROR!"),
    *("#NV", "#WERT!", "#BEZUG!", "#ZAHL!"),  # German Excel
    *("#VALEUR!", "#NOM?", "#NOMBRE!"),  # French Excel
]
NUMBER_PATTERN = re.compile(r"\W*\d[\d\W]*([eE][+-]?\d+)?")
"""Matches a number with any separators and symbols. It distinguishes data rows from headers."""
DATE_PATTERN = re.compile(
    r"""\s*(
        \d{1,4} ([-/.]) \d{1,2} \2 \d{1,4}
      | (19|20)\d\d [01]\d [0-3]\d
      | (19|20)\d\d - [01]\d
      | \d{1,2} [-\s] [a-z]{3,9} [-\s] \d{2,4}
      | [a-z]{3,9} \s \d{1,2} ,? \s \d{4}
    ) ([T\s]\d.*)? \s*""",
    re.VERBOSE | re.IGNORECASE,
)
"""Matches a date, with an optional time, in any format that needs no `date_format`."""
MONTH_FORMAT = "%Y%m"
MONTH_PATTERN = re.compile(r"\s*(18|19|20)\d\d(0[1-9]|1[0-2])\s*")
"""Matches YYYYMM. It could be a price or an identifier, so it is tried after `DATE_PATTERN`."""
YEAR_MONTH_PATTERN = re.compile(r"\d{4}-?\d\d")
SERIAL_FORMAT = "serial"
SERIAL_PATTERN = re.compile(r"\s*[2-6]\d{4}(\.0*)?\s*")
"""Matches a spreadsheet's day number. It counts as a date only in a column with a date's name."""
UNIX_FORMAT = "unix"
UNIX_PATTERN = re.compile(r"\s*(?!(19|20)\d\d[01]\d[0-3]\d[0-2]\d\s*$)([3-9]|1\d)\d{8}(000)?\s*")
"""Matches Unix time in seconds or milliseconds, but not YYYYMMDDHH. It also needs a date's name."""
_TIME_ZONE_SUFFIX = r"(?<=:\d\d)(\.\d+)?\s*(Z|UTC|[+-]\d\d:?\d\d)$"
_TWO_DIGIT_YEAR_FORMATS = [
    *("%d/%m/%y", "%m/%d/%y", "%d.%m.%y", "%m.%d.%y", "%d-%m-%y", "%m-%d-%y"),
    *("%d-%b-%y", "%d %b %y"),
]
_IGNORED_SYMBOLS = "[$€£¥%'\u2019 \xa0\u202f]"
"""Currency and percent signs, and the apostrophes and spaces that separate thousands."""


def parse_dates(texts: pd.Series, date_format: str | None) -> pd.DatetimeIndex:
    """Parse `texts` with one format: `date_format`, or else one inferred from the first entry.

    An inferred format ignores the time zone, so that each date is the local date in the file.

    Raises
    ------
    ValueError
        If no format matches every entry, or two formats match with different results.
    """
    texts = texts.fillna("").str.strip()
    if not date_format and all(map(SERIAL_PATTERN.fullmatch, texts)):
        return pd.DatetimeIndex(pd.to_datetime(texts.astype(float), unit="D", origin="1899-12-30"))
    if not date_format and all(map(UNIX_PATTERN.fullmatch, texts)):
        seconds = texts.where(texts.str.len() <= 10, texts.str[:-3]).astype(int)
        return pd.DatetimeIndex(pd.to_datetime(seconds, unit="s"))
    if date_format:
        formats = [date_format]
    else:
        texts = texts.str.replace(_TIME_ZONE_SUFFIX, "", regex=True)
        formats = _infer_date_formats(texts.iloc[0])
    candidates = [pd.to_datetime(texts, format=pattern, errors="coerce") for pattern in formats]
    dates = max(candidates, key=pd.Series.count)
    if dates.hasnans:
        raise ValueError(
            f"{texts[dates.isna()].iloc[0]!r} does not match the date format of the column. "
            "Correct it, or set date_format (--date-format), such as '%d/%m/%Y'."
        )
    for candidate in candidates:
        if not candidate.hasnans and not candidate.equals(dates):
            raise ValueError(
                f"The date {texts[candidate != dates].iloc[0]!r} is ambiguous: the day or the "
                "month could be first. Set date_format (--date-format), such as '%d/%m/%Y' or "
                "'%m/%d/%Y'."
            )
    # A month's value is not known before its end, which `as_of` and backtests rely on.
    if date_format in (None, MONTH_FORMAT, "%Y-%m") and YEAR_MONTH_PATTERN.fullmatch(texts.iloc[0]):
        return pd.DatetimeIndex(dates) + pd.offsets.MonthEnd(0)
    return pd.DatetimeIndex(dates)


def _infer_date_formats(text: str) -> list[str]:
    """Return the candidate formats of `text`, both day-first and month-first."""
    if MONTH_PATTERN.fullmatch(text):
        return [MONTH_FORMAT]
    if re.match(r"\d{4}", text):
        return ["ISO8601"]
    with warnings.catch_warnings(action="ignore"):  # pandas warns if it overrides `dayfirst`.
        # pandas recognizes only "Aug", though it parses "AUG".
        text = re.sub(r"[A-Za-z]{3,}", lambda month: month[0].title(), text, count=1)
        guesses = [guess_datetime_format(text, dayfirst=dayfirst) for dayfirst in (True, False)]
    formats = [pattern for pattern in guesses if pattern]
    if "May" in text:  # It is both a full name and an abbreviation.
        formats += [re.sub("%[bB]", code, pattern) for pattern in formats for code in ("%b", "%B")]
    return formats or _TWO_DIGIT_YEAR_FORMATS


def parse_numbers(
    texts: pd.DataFrame,
    decimal: DecimalSeparator | None,
    allow_percent: bool,
    describe_cell: CellDescriber,
) -> FloatArray:
    """Parse numbers with decimal commas, thousands separators, currency signs or parentheses.

    Parameters
    ----------
    texts : DataFrame of shape (n_rows, n_columns)
        The cells. Those in `MISSING_MARKERS` become NaN.
    decimal : {".", ","} or None
        The decimal separator. None infers it from all the cells.
    allow_percent : bool
        Whether a percent sign is valid. It is removed, and the value is not rescaled.
    describe_cell : callable
        Describes the location of an invalid cell.

    Returns
    -------
    values : ndarray of shape (n_rows, n_columns)

    Raises
    ------
    ValueError
        If a cell is not a number, or both separators are valid and give different values.
    """
    cells = pd.Series(texts.to_numpy().ravel(), dtype="string[pyarrow]").fillna("").str.strip()
    cells = cells[~cells.isin(MISSING_MARKERS)]
    if not allow_percent and cells.str.endswith("%").any():
        raise ValueError("The values have percent signs. Use values='percent' (--values).")
    numerals = cells.str.replace("\N{MINUS SIGN}", "-")
    numerals = numerals.str.replace(r"^\((.*)\)$", r"-\1", regex=True)
    numerals = numerals.str.replace(_IGNORED_SYMBOLS, "", regex=True)

    candidates: list[pd.Series] = []
    invalid_indices: list[pd.Index] = []
    for separator in decimal or ".,":
        thousands = "," if separator == "." else "."
        integer_part = rf"\d*|[1-9]\d{{0,2}}([{thousands}]\d{{2,3}})*[{thousands}]\d{{3}}"
        pattern = rf"[+-]?({integer_part})([{separator}]\d*)?([eE][+-]?\d+)?"
        is_valid = numerals.str.fullmatch(pattern) & numerals.str.match(r"[^eE]*\d")
        if is_valid.all():
            candidates.append(
                numerals.str.replace(thousands, "").str.replace(separator, ".").astype(float)
            )
        else:
            invalid_indices.append(cells.index[~is_valid])

    def format_cell(flat_index: int) -> str:
        row, column = divmod(flat_index, texts.shape[1])
        return f"{cells[flat_index]!r} ({describe_cell(row, column)})"

    if not candidates:
        # The separator with the fewest invalid cells is most likely the intended one.
        invalid_cell = format_cell(min(invalid_indices, key=len)[0])
        raise ValueError(f"{invalid_cell} is not a number in the format of the other cells.")
    is_ambiguous = candidates[0] != candidates[-1]
    if is_ambiguous.any():
        raise ValueError(
            f"{format_cell(cells.index[is_ambiguous][0])} is ambiguous: it could have a decimal "
            "or a thousands separator. Set decimal='.' or decimal=',' (--decimal)."
        )
    values = np.full(texts.size, np.nan)
    values[cells.index] = candidates[0]
    return values.reshape(texts.shape)
