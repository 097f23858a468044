"""Read and write tables with one row per asset: holdings, expected returns, classifications."""

import re
import unicodedata
import warnings
from collections.abc import Collection, Hashable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from mlrisk_kernels import BoolArray, FloatArray

from ..._typing import PathLike
from ...validation import format_label, format_names, require_unique
from ..outputs import open_output
from ..table_formats import FORMULA_PREFIX, write_table
from .asset_columns import VALUE_COLUMN_NAMES
from .asset_rows import SAMPLE_ROW_COUNT, Row, is_missing_value, parse_asset_rows
from .cells import parse_numbers
from .column_names import normalize_name
from .containers import read_text
from .raw import ReadOptions
from .reader import PARQUET_SUFFIXES, annotate_file_errors

MAX_CODE_LENGTH = 3
NUMBER_TEXT = re.compile(r"\W*\d[\d\W]*([eE][-+]?\d+)?")


@dataclass(frozen=True)
class AssetTable:
    """The data rows of a file, as text, before any validation of their labels and values.

    Attributes
    ----------
    cells : DataFrame of shape (n_rows, n_columns)
        The columns other than the asset's, except those that have neither a name nor a value. The
        index has the labels, which may be blank or repeated. Without a header, the column names
        are integers.
    rows : list of Row
        The complete rows, with their line numbers.
    notes : list of Row
        The lines of text below the header that are not data.
    delimiter : str
        The character between cells.
    asset_column : int
        The index of the labels among the columns of the file.
    """

    cells: pd.DataFrame
    rows: list[Row]
    notes: list[Row]
    delimiter: str
    asset_column: int

    def parse_column(self, column: int, options: ReadOptions) -> FloatArray:
        """Return the numbers of a column, NaN where missing. Percent signs are not applied."""
        texts = self.cells.iloc[:, column]
        if texts.str.startswith("#").any():
            texts = texts.mask(texts.map(is_missing_value), "")
        decimal = options.decimal
        if decimal is None and self.delimiter == "," and not texts.str.contains(",").any():
            decimal = "."  # A locale with a thousands point has another delimiter.
        values = parse_numbers(
            texts.to_frame(),
            decimal,
            allow_percent=True,
            describe_cell=lambda row, _: str(texts.index[row]),
        )
        return values[:, 0]

    def find_numeric_columns(self) -> list[int]:
        """Return the indices of the columns in which numbers outnumber other text, or raise."""
        columns = []
        for index, (_, texts) in enumerate(self.cells.items()):
            sample = texts[texts != ""].head(SAMPLE_ROW_COUNT).tolist()
            is_number = [bool(NUMBER_TEXT.fullmatch(t)) for t in sample if not is_missing_value(t)]
            if 2 * sum(is_number) > len(is_number):
                columns.append(index)
        if not columns:
            raise ValueError("The table has no column of numbers.")
        return columns

    def find_column(self, name: str) -> int | None:
        """Return the index of the column `name`, or of one that differs in case or punctuation."""
        names = [str(column) for column in self.cells.columns]
        indices = [index for index, other in enumerate(names) if other == name] or [
            index
            for index, other in enumerate(names)
            if normalize_name(other) == normalize_name(name)
        ]
        if len(indices) > 1:
            raise ValueError(f"The table has {len(indices)} columns named {name!r}. Rename one.")
        return indices[0] if indices else None

    def reject_missing_values(self, is_missing: BoolArray) -> None:
        if is_missing.any():
            raise ValueError(
                f"The values for {format_names(self.cells.index[is_missing])} are NaN. "
                f"{self.rows[is_missing.argmax()].describe()} has no number."
            )

    def create_column_error(self) -> ValueError:
        columns = format_names(self.cells.columns)
        return ValueError(f"Select one of the columns {columns} with --column.")


def load_asset_table(
    path: Path, options: ReadOptions, known_assets: Collection[str] = ()
) -> AssetTable:
    """Read the text file, workbook or Parquet file at `path`.

    `known_assets` helps to find the header, the asset column and the notes.
    """
    parsed = parse_asset_rows(_read_table_text(path, options), known_assets)
    cells = pd.DataFrame([row.cells for row in parsed.rows], columns=parsed.header, dtype=str)
    asset_column = parsed.asset_column
    escape_pattern = "^'" + FORMULA_PREFIX.pattern
    labels = cells.iloc[:, asset_column].str.replace(escape_pattern, "", regex=True)
    is_named = np.array([isinstance(name, str) and name != "" for name in cells.columns])
    is_kept = is_named | (cells != "").any().to_numpy()
    is_kept[asset_column] = False
    if asset_column and not is_named[0] and _is_row_numbers(cells.iloc[:, 0]):
        is_kept[0] = False
    cells = cells.loc[:, is_kept].set_axis(pd.Index(labels, name=None))
    return AssetTable(cells, parsed.rows, parsed.notes, parsed.delimiter, asset_column)


def _is_row_numbers(column: pd.Series) -> bool:
    return bool(column.str.isdecimal().all()) and column.is_unique


def _read_table_text(path: Path, options: ReadOptions) -> str:
    if path.suffix.lower() not in PARQUET_SUFFIXES:
        return str(read_text(path, options)[0], "utf-8-sig")
    frame = pd.read_parquet(path)
    return frame.to_csv(index=not isinstance(frame.index, pd.RangeIndex) or frame.shape[1] == 1)


def map_asset_labels(assets: pd.Index | None) -> dict[str, Hashable]:
    """Map the text of each of `assets`, as it is written to a file, to the name itself."""
    names = [] if assets is None else assets.tolist()
    return {name if isinstance(name, str) else format_label(name): name for name in names}


def resolve_labels(labels: pd.Index, names: dict[str, Hashable]) -> pd.Index:
    """Replace each of `labels` that is a key of `names` with its value."""
    if set(map(type, names.values())) <= {str}:
        return labels
    return pd.Index([names.get(label, label) for label in labels.tolist()], tupleize_cols=False)


def check_rows(table: AssetTable, path: Path) -> None:
    """Raise ValueError for a row without a label, and warn of the lines that are skipped."""
    if (is_blank := table.cells.index == "").any():
        raise ValueError(f"{table.rows[is_blank.argmax()].describe()} has no asset name.")
    if table.notes:
        notes = format_names([note.describe() for note in table.notes])
        warnings.warn(f"{path}: Skipped as notes: {notes}.", stacklevel=1)


def _load_unique_rows(path: Path, options: ReadOptions, names: Collection[str]) -> AssetTable:
    table = load_asset_table(path, options, names)
    check_rows(table, path)
    require_unique(table.cells.index, "the table")
    return table


def read_asset_table(
    path: PathLike, options: ReadOptions, assets: pd.Index | None = None
) -> pd.DataFrame:
    """Read a table of labels, such as a classification, indexed by asset.

    Parameters
    ----------
    path : str or path-like
        A delimited text file, a workbook or a Parquet file. The header row is optional.
    options : ReadOptions
        Its `encoding` and `table` apply.
    assets : Index, optional
        The expected asset names. A label that is the text of one is replaced with it.

    Returns
    -------
    table : DataFrame of shape (n_assets, n_columns)
        The other columns as text, except those that have neither a name nor a value. Names in a
        column that differ only in case, Unicode form or a final period get one spelling.
    """
    path = Path(path).expanduser()
    names = map_asset_labels(assets)
    with annotate_file_errors(path, options):
        table = _load_unique_rows(path, options, names)
    return table.cells.apply(_unify_spellings).set_axis(resolve_labels(table.cells.index, names))


def _unify_spellings(column: pd.Series) -> pd.Series:
    """Replace each name with its most frequent spelling. Case is significant in a short code."""
    spellings: dict[str, str] = {}
    replacements = {}
    for name in column.value_counts().index:
        key = unicodedata.normalize("NFKC", name).rstrip(".")
        key = key.casefold() if len(key) > MAX_CODE_LENGTH else key
        replacements[name] = spellings.setdefault(key, name)
    return column if len(spellings) == len(replacements) else column.map(replacements)


def read_asset_values(
    path: PathLike, options: ReadOptions, assets: pd.Index | None = None
) -> pd.Series:
    """Read one number per asset. A percent sign in a cell or in its header divides it by 100.

    The column is `options.column`, the only value column, or one in `VALUE_COLUMN_NAMES`.
    `assets` is as in `read_asset_table`.
    """
    path = Path(path).expanduser()
    names = map_asset_labels(assets)
    with annotate_file_errors(path, options):
        table = _load_unique_rows(path, options, names)
        column = _find_value_column(table, options.column)
        values = table.parse_column(column, options)
        table.reject_missing_values(np.isnan(values))
    texts = table.cells.iloc[:, column]
    is_percent = texts.str.endswith("%") | ("%" in str(texts.name))
    return pd.Series(values / np.where(is_percent, 100, 1), resolve_labels(texts.index, names))


def read_asset_numbers(
    path: PathLike, options: ReadOptions, assets: pd.Index | None = None
) -> pd.DataFrame:
    """Read the numeric columns of a table by asset, with NaN for a missing value.

    A percent sign in a cell divides it by 100. `assets` is as in `read_asset_table`.
    """
    path = Path(path).expanduser()
    names = map_asset_labels(assets)
    with annotate_file_errors(path, options):
        table = _load_unique_rows(path, options, names)
        columns = table.find_numeric_columns()
        values = np.column_stack([table.parse_column(column, options) for column in columns])
    cells = table.cells.iloc[:, columns]
    is_percent = cells.apply(lambda texts: texts.str.endswith("%"))
    index = resolve_labels(cells.index, names)
    return pd.DataFrame(values / np.where(is_percent, 100, 1), index, cells.columns)


def _find_value_column(table: AssetTable, requested_name: str | None) -> int:
    if requested_name is None and table.cells.shape[1] == 1:
        return 0
    for name in [requested_name] if requested_name else VALUE_COLUMN_NAMES:
        if (column := table.find_column(name)) is not None:
            return column
    raise table.create_column_error()


def write_asset_table(table: pd.DataFrame | pd.Series, path: PathLike) -> None:
    """Write `table` atomically, in the format that the suffix of `path` selects."""
    with open_output(path) as file:
        write_table(table, file, Path(path))
