"""Read a table of index membership, and put its columns in a fixed order."""

import re
from pathlib import Path

import pandas as pd

from ..._typing import PathLike
from .asset_columns import get_column_units, split_words
from .asset_tables import check_rows, load_asset_table
from .raw import ReadOptions
from .reader import annotate_file_errors

START_NAME = re.compile(r"\b(start|from|begin|added|entry)\b")
END_NAME = re.compile(r"\b(end|to|thru|until|removed|exit)\b")


def read_membership_table(path: PathLike, options: ReadOptions) -> pd.DataFrame:
    """Return the text of snapshots (date, asset) or of intervals (asset, start[, end]).

    The first of those columns is the index. If the header names the asset column, the columns
    may be in any order, and those without dates are dropped.
    """
    path = Path(path).expanduser()
    with annotate_file_errors(path, options):
        table = load_asset_table(path, options)
        check_rows(table, path)
    cells = table.cells
    date_columns = [index for index, (_, column) in enumerate(cells.items()) if _has_dates(column)]
    if not date_columns:
        return cells
    names = [split_words(name) for name in cells.columns]
    date_columns.sort(key=lambda index: bool(END_NAME.search(names[index])))
    cells = cells.iloc[:, date_columns]
    name = names[date_columns[0]]
    if len(date_columns) > 1 or START_NAME.search(name):
        return cells
    if table.asset_column > 0 or (name == "date" and cells.index.has_duplicates):
        return pd.DataFrame({"asset": cells.index}, pd.Index(cells.iloc[:, 0]))
    return cells


def _has_dates(column: pd.Series) -> bool:
    """Return whether `column` is blank or mostly has digits, and is not a weight or an amount."""
    filled_cells = column[column != ""]
    has_digits = 2 * filled_cells.str.contains(r"\d").sum() >= len(filled_cells)
    return bool(has_digits) and get_column_units(column.name) is None
