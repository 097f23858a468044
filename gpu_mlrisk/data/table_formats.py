"""Encode a labeled table as CSV, Parquet or an Excel workbook."""

import io
import re
from pathlib import Path
from typing import Any, BinaryIO

import pandas as pd

from ..validation import format_label

FORMULA_PREFIX = re.compile(r"(?='*\s*[=+\-@])")
"""A spreadsheet evaluates a CSV cell with this prefix, unless an apostrophe escapes it."""
CSV_COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zip": "zip"}
UNSUPPORTED_SUFFIXES = (
    *(".xls", ".xlsm", ".xlsb", ".ods", ".npz", ".npy", ".json", ".html", ".feather", ".pkl"),
    *(".xz", ".zst", ".lz4"),
)
"""Formats that are not written. A path with any suffix that is not listed gets CSV."""
MAX_SHEET_SHAPE = (2**20, 2**14)


def validate_table_suffix(path: Path) -> None:
    """Raise ValueError if the suffix of `path` denotes a format that `write_table` lacks."""
    if path.suffix.lower() in UNSUPPORTED_SUFFIXES:
        raise ValueError(
            f"Cannot write a table as {path.suffix}: {path}. Use .csv, .parquet or .xlsx."
        )


def write_table(table: pd.DataFrame | pd.Series, file: BinaryIO, path: Path) -> None:
    """Write `table` to `file`, in the format that the suffix of `path` selects.

    The index is the first column, named "asset" by default. A tuple label is written as its text.
    No format stores text as a formula or as a number.
    """
    validate_table_suffix(path)
    table = pd.DataFrame(table)
    index = table.index
    if index.inferred_type not in ("integer", "string"):
        index = pd.Index([format_label(label) for label in index])
    table = table.set_axis(index.rename(str(table.index.name or "asset")))
    table = table.set_axis([format_label(label) for label in table.columns], axis=1)
    suffix = path.suffix.lower()
    if suffix in (".parquet", ".pq"):
        table.to_parquet(file)
    elif suffix == ".xlsx":
        file.write(_encode_workbook(table))
    else:
        compression: Any = {"method": CSV_COMPRESSIONS.get(suffix)}
        if suffix == ".zip":
            compression["archive_name"] = path.stem
        _escape_formulas(table).to_csv(
            file,
            sep="\t" if suffix == ".tsv" else ",",
            lineterminator="\n",
            compression=compression,
        )


def _escape_formulas(table: pd.DataFrame) -> pd.DataFrame:
    def escape_cell(cell: Any) -> Any:
        return f"'{cell}" if isinstance(cell, str) and FORMULA_PREFIX.match(cell) else cell

    text_columns = table.select_dtypes(exclude="number").columns
    table = table.assign(**{name: table[name].map(escape_cell) for name in text_columns})
    table = table.rename(index=escape_cell, columns=escape_cell)
    return table.rename_axis(escape_cell(table.index.name))


def _encode_workbook(table: pd.DataFrame) -> bytes:
    from xlsxwriter import Workbook  # type: ignore[import-untyped]

    max_rows, max_columns = MAX_SHEET_SHAPE
    if len(table) >= max_rows or table.shape[1] >= max_columns:
        raise ValueError(
            f"A table of shape {table.shape} exceeds Excel's {max_rows:,} rows or "
            f"{max_columns:,} columns. Use .csv or .parquet."
        )
    buffer = io.BytesIO()
    with Workbook(buffer, {"in_memory": True, "nan_inf_to_errors": True}) as workbook:
        sheet = workbook.add_worksheet()
        # By default, text that resembles a formula or a URL is converted to one.
        sheet.add_write_handler(str, type(sheet).write_string)
        sheet.write_row(0, 0, [table.index.name, *table.columns])
        for row_index, row in enumerate(table.itertuples(name=None), 1):
            sheet.write_row(row_index, 0, [None if pd.isna(cell) else cell for cell in row])
    return buffer.getvalue()
