"""Read values by date and asset that are not market data: signals and benchmark weights."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from ...validation import format_names
from .asset_tables import read_asset_values
from .column_names import normalize_name
from .raw import ReadOptions
from .reader import open_source


def read_dated_table(path: Path, options: ReadOptions, column_names: Sequence[str]) -> pd.DataFrame:
    """Read a wide or long table as (n_dates, n_assets), without cleaning its values.

    Of several value columns, the first in `column_names` is read. A table with percent signs is
    divided by 100.
    """
    source = open_source(path, options)
    fields = list(source.field_readers)
    field = fields[0] if len(fields) == 1 else source.find_field(*map(normalize_name, column_names))
    if field is None:
        raise ValueError(
            f"{path} has the value columns {format_names(fields)}. Keep one, or give it one of the "
            f"names {format_names(column_names)}."
        )
    try:
        return source.read_field(field)
    except ValueError:
        return source.read_field(field, allow_percent=True) / 100


def read_dated_or_fixed_values(
    path: Path, options: ReadOptions, column_names: Sequence[str], assets: pd.Index
) -> pd.DataFrame | pd.Series:
    """Return the result of `read_dated_table` or, if the file has no dates, one value per asset."""
    try:
        return read_dated_table(path, options, column_names)
    except ValueError as dated_error:
        try:
            return read_asset_values(path, options, assets)
        except ValueError as error:
            raise ValueError(f"As a dated table: {dated_error}\nWithout dates: {error}") from None
