"""A table whose layout is not yet known, and the options that resolve ambiguous input."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, Protocol, TypedDict

import numpy as np
import pandas as pd
from numpy.typing import NDArray

MAX_LONG_COLUMNS = 120
"""A table with more columns is not detected as a long table."""
MAX_LISTED_TITLES = 12
SAMPLE_BLOCK_COUNT = 4
SAMPLE_BLOCK_ROWS = 12

type CellArray = NDArray[np.object_]
type DecimalSeparator = Literal[".", ","]
type DuplicatePolicy = Literal["first", "last"]


class ReadKeywords(TypedDict, total=False):
    """The fields of `ReadOptions`, as the keyword arguments of `read_returns` and `read_prices`."""

    date_format: str | None
    decimal: DecimalSeparator | None
    encoding: str
    column: str | None
    asset_column: str | None
    table: int | str | None
    duplicates: DuplicatePolicy | None
    layout: Literal["wide"] | None


@dataclass(frozen=True)
class ReadOptions:
    """The validated parsing options. `read_returns` documents each field."""

    date_format: str | None = None
    decimal: DecimalSeparator | None = None
    encoding: str = "utf-8"
    column: str | None = None
    asset_column: str | None = None
    table: int | str | None = None
    duplicates: DuplicatePolicy | None = None
    layout: Literal["wide"] | None = None

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"decimal must be '.' or ',', not {self.decimal!r}.")
        if self.duplicates not in (None, "first", "last"):
            raise ValueError(f"duplicates must be 'first' or 'last', not {self.duplicates!r}.")
        if self.layout not in (None, "wide"):
            raise ValueError(f"layout must be 'wide' or None, not {self.layout!r}.")
        if self.layout and (self.column or self.asset_column):
            raise ValueError("layout='wide' cannot be combined with column or asset_column.")

    def get_table_index(self, titles: Sequence[str], noun: Literal["sheets", "tables"]) -> int:
        """Return the index in `titles` that `table` selects. `noun` is for the error message."""
        requested = str(self.table)
        if requested in titles:
            return titles.index(requested)
        if requested.isdecimal() and 1 <= int(requested) <= len(titles):
            return int(requested) - 1
        if self.table is None and len(titles) == 1:
            return 0
        choices = ", ".join(
            f"{number} {title!r}" for number, title in enumerate(titles[:MAX_LISTED_TITLES], 1)
        )
        raise ValueError(
            f"The file has {len(titles)} {noun}: {choices}. Select one with table (--table)."
        )


class ColumnReader(Protocol):
    """Reads selected columns of a `RawTable`."""

    def __call__(
        self, label_columns: list[int], value_columns: list[int], missing_codes: list[str]
    ) -> tuple[list[pd.Series], pd.DataFrame]:
        """Return one Series per label column, and a (n_rows, len(value_columns)) frame.

        The frame is numeric, or text if a cell requires `parse_numbers`. Its cells that equal one
        of `missing_codes` are NaN.
        """


@dataclass(frozen=True)
class RawTable:
    """The header of a table, with a function that reads its columns on demand.

    Attributes
    ----------
    header : list of list of str
        One or two rows of column names.
    first_row : list of str
        The cells of the first data row, for layout detection.
    date_column : int or None
        The index of the date column, or None if the header contains the dates.
    read_columns : ColumnReader
        Reads columns by their indices in `header`.
    read_sample : callable
        Returns `sample`.
    """

    header: list[list[str]]
    first_row: list[str]
    date_column: int | None
    read_columns: ColumnReader
    read_sample: Callable[[], CellArray]

    @cached_property
    def sample(self) -> CellArray:
        """Blocks of consecutive rows, evenly spaced over the table, as (n_rows, n_columns)."""
        return self.read_sample()


def get_sample_indices(row_count: int) -> NDArray[np.intp]:
    """Return the indices of the rows of `RawTable.sample`."""
    starts = np.linspace(
        0, max(row_count - SAMPLE_BLOCK_ROWS, 0), SAMPLE_BLOCK_COUNT, dtype=np.intp
    )
    return np.unique(starts[:, None] + np.arange(min(row_count, SAMPLE_BLOCK_ROWS)))
