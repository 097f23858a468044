"""Classify the columns of a sample of rows, without raising an error for an invalid cell."""

import re
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from mlrisk_kernels import FloatArray

from .cells import DATE_PATTERN, MISSING_MARKERS, NUMBER_PATTERN
from .raw import CellArray

_EMPTY_CELLS = {*MISSING_MARKERS, "NaT"}
_DECIMAL_COMMA = re.compile(r"\d,(\d\d?|\d{4,})(?![\d,.])|\.\d{3},\d|(?<![\d,])0,\d")
_QUANTITY = re.compile(r"[^\w-]*(-?\d[\d.]*)[^\w.]*(\w?)\W*")
"""Matches a number with symbols and a one-letter multiplier, as in 1.5M."""
_EXPONENTS = {"K": "e3", "M": "e6", "B": "e9"}


def list_texts(cells: CellArray) -> list[str]:
    """Return the non-empty entries of (n_rows,) `cells` as stripped text."""
    return [text for cell in cells if (text := str(cell).strip()) not in _EMPTY_CELLS]


def is_date_column(cells: CellArray) -> bool:
    """Return whether (n_rows,) `cells` has a date, and nothing else."""
    texts = list_texts(cells)
    return bool(texts) and all(map(DATE_PATTERN.fullmatch, texts))


def is_text_column(cells: CellArray) -> bool:
    """Return whether most of the non-empty (n_rows,) `cells` are neither numbers nor dates."""
    texts = list_texts(cells)
    text_count = sum(
        not (NUMBER_PATTERN.fullmatch(text) or DATE_PATTERN.fullmatch(text)) for text in texts
    )
    return 2 * text_count > len(texts)


def parse_sample(sample: CellArray, columns: Sequence[int]) -> FloatArray:
    """Return `sample[:, columns]` as numbers, with NaN for any other cell.

    An ambiguous separator is guessed, so the result is only for the detection of the layout.
    """
    cells = sample[:, columns]
    with suppress(ValueError, TypeError):
        return np.where(cells == "", np.nan, cells).astype(np.float64)
    has_decimal_comma = _DECIMAL_COMMA.search("\n".join(map(str, cells.flat)))
    separators = {".": "", ",": "."} if has_decimal_comma else {",": ""}
    translation = str.maketrans(separators | dict.fromkeys("'\u2019 \xa0\u202f", ""))

    def parse_cell(cell: object) -> float:
        text = str(cell).translate(translation) if isinstance(cell, str) else str(cell)
        try:
            match = _QUANTITY.fullmatch(text)
            return float(match[1] + _EXPONENTS.get(match[2], "") if match else text)
        except ValueError:
            return np.nan

    return np.reshape([parse_cell(cell) for cell in cells.flat], cells.shape)
