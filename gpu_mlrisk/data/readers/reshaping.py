"""Convert one field of a wide, long or transposed table to a (n_days, n_assets) float frame.

Each result is in ascending date order. `allow_percent` is passed to `parse_numbers`.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from mlrisk_kernels import BoolArray, FloatArray, IntArray

from ...validation import format_names
from ..panel import get_frame_values
from .cells import DATE_PATTERN, MONTH_PATTERN, CellDescriber, parse_dates, parse_numbers
from .column_names import (
    CLOSE_NAMES,
    PRICE_NAMES,
    REVISION_NAMES,
    SERIES_CODE_NAMES,
    normalize_name,
)
from .duplicates import (
    find_conflicts,
    reject_spliced_prices,
    resolve_duplicates,
    select_main_series,
)
from .limits import check_table_size
from .raw import RawTable, ReadOptions
from .samples import is_text_column

CRSP_MISSING_CODES = [
    *"ABCDEPSTX",
    *(f"-{code}{suffix}" for code in (66, 77, 88, 99) for suffix in ("", ".0")),
]
MAX_FOOTNOTES = 20
"""The number of labels that are tested for being footnotes. Each test scans the table."""


def read_wide_field(
    table: RawTable, options: ReadOptions, assets: dict[int, str], allow_percent: bool
) -> pd.DataFrame:
    """Read a table with one column per asset. `assets` maps column indices to asset names."""
    (date_labels,), cells = table.read_columns([table.date_column or 0], list(assets), [])
    cells = cells.set_axis(list(assets.values()), axis=1)
    return _build_wide_frame(date_labels, cells, options, allow_percent)


def read_transposed_field(
    table: RawTable, options: ReadOptions, allow_percent: bool
) -> pd.DataFrame:
    """Read a table with one row per asset, and dates in the header."""
    header = table.header[-1]
    date_columns = [
        column
        for column in range(1, len(header))
        if options.date_format
        or DATE_PATTERN.fullmatch(header[column])
        or MONTH_PATTERN.fullmatch(header[column])
    ]
    (assets,), cells = table.read_columns([0], date_columns, [])
    has_values = cells.notna().any(axis=1)
    cells = cells[has_values].set_axis(assets[has_values].astype(str).str.strip()).T
    return _build_wide_frame(pd.Series(header)[date_columns], cells, options, allow_percent)


def _build_wide_frame(
    date_labels: pd.Series, cells: pd.DataFrame, options: ReadOptions, allow_percent: bool
) -> pd.DataFrame:
    """Parse (n_rows, n_assets) `cells`, and index them by the (n_rows,) `date_labels`."""
    is_unnamed = cells.columns == ""
    if is_unnamed.any():
        if cells.loc[:, is_unnamed].notna().any(axis=None):
            raise ValueError("A column of values has no name.")
        cells = cells.loc[:, ~is_unnamed]
    assets = pd.Index(cells.columns.to_list())
    if not assets.is_unique:
        duplicate_assets = assets[assets.duplicated()].unique()
        raise ValueError(f"Duplicate asset names: {format_names(duplicate_assets)}.")
    date_codes, dates = _factorize_dates(date_labels, cells, options)
    has_date = date_codes >= 0
    if not has_date.all():
        cells = cells[has_date]
        date_codes = date_codes[has_date]
    if 0 < len(dates) < len(date_codes) / 2:
        raise ValueError(
            "Most dates appear more than once. If this is a long table, set asset_column and "
            "column (--asset-column, --column)."
        )

    def describe_row(row: int) -> str:
        return f"{dates[date_codes[row]]:%Y-%m-%d}"

    def describe_cell(row: int, column: int) -> str:
        return f"{assets[column]} on {describe_row(row)}"

    values = _parse_values(cells, options, allow_percent, describe_cell)
    if len(dates) < len(date_codes):
        conflict_rows = find_conflicts(date_codes, values)
        row_mask = resolve_duplicates(date_codes, conflict_rows, options.duplicates, describe_row)
        values = values[row_mask]
        date_codes = date_codes[row_mask]
    return pd.DataFrame(values, dates[date_codes], assets, copy=False).sort_index()


def read_long_field(
    table: RawTable,
    options: ReadOptions,
    asset_column: int,
    is_crsp: bool,
    value_column: int,
    allow_percent: bool,
) -> pd.DataFrame:
    """Pivot `value_column` of a table with one row per date and asset."""
    header = table.header[-1]
    (date_labels, asset_labels), cells = table.read_columns(
        label_columns=[table.date_column or 0, asset_column],
        value_columns=[value_column],
        missing_codes=CRSP_MISSING_CODES if is_crsp else [],
    )
    date_codes, dates = _factorize_dates(date_labels, cells, options)
    asset_codes, assets = _factorize_assets(asset_labels)
    check_table_size(len(dates), len(assets), len(cells), "rows")
    row_mask: BoolArray | slice = slice(None)
    if (asset_codes < 0).any() or (date_codes < 0).any():
        if cells[asset_codes < 0].notna().any(axis=None):
            raise ValueError(f"A row of values has no {header[asset_column]}.")
        row_mask = (asset_codes >= 0) & (date_codes >= 0)
        cells = cells[row_mask]
        date_codes = date_codes[row_mask]
        asset_codes = asset_codes[row_mask]

    def describe_row(row: int) -> str:
        return f"{assets[asset_codes[row]]} on {dates[date_codes[row]]:%Y-%m-%d}"

    values = _parse_values(cells, options, allow_percent, lambda row, _: describe_row(row))
    flat_indices = asset_codes * len(dates) + date_codes
    if is_crsp and normalize_name(header[value_column]) in CLOSE_NAMES:
        values = np.abs(values)  # CRSP negates a price that is a bid-ask midpoint.
    has_row = np.zeros(len(assets) * len(dates), bool)
    has_row[flat_indices] = True

    def pivot_rows(rows: BoolArray | slice) -> pd.DataFrame:
        flat_values = np.full(len(has_row), np.nan)
        flat_values[flat_indices[rows]] = values[rows, 0]
        return pd.DataFrame(flat_values.reshape(len(assets), -1).T, dates, assets, copy=False)

    if np.count_nonzero(has_row) == len(flat_indices):
        frame = pivot_rows(slice(None))
    else:
        conflict_rows = find_conflicts(flat_indices, values)
        if len(conflict_rows):
            rows = pd.DataFrame(
                {"asset": pd.Categorical.from_codes(asset_codes, assets), "key": flat_indices}
            )
            label_columns = _iterate_series_labels(table, [asset_column, value_column], row_mask)
            is_main = select_main_series(rows, conflict_rows, label_columns, options.duplicates)
            values, flat_indices = values[is_main], flat_indices[is_main]
            asset_codes, date_codes = asset_codes[is_main], date_codes[is_main]
            conflict_rows = find_conflicts(flat_indices, values)
        is_kept = resolve_duplicates(flat_indices, conflict_rows, options.duplicates, describe_row)
        frame = pivot_rows(is_kept)
        if len(conflict_rows) and normalize_name(header[value_column]) in PRICE_NAMES:
            reject_spliced_prices(frame, pivot_rows(~is_kept).to_numpy())
    is_present = has_row.reshape(len(assets), -1)
    _reject_name_variants(assets, is_present)
    is_used = is_present.any(axis=1)
    return frame if is_used.all() else frame.loc[:, is_used]


def _iterate_series_labels(
    table: RawTable, excluded_columns: list[int], row_mask: BoolArray | slice
) -> Iterator[tuple[str, pd.Series]]:
    """Yield the name and the labels of each column that may distinguish the series of an asset."""
    for column, name in enumerate(table.header[-1]):
        if column in (*excluded_columns, table.date_column):
            continue
        is_label = normalize_name(name) in SERIES_CODE_NAMES or is_text_column(
            table.sample[:, column]
        )
        if is_label and normalize_name(name) not in REVISION_NAMES:
            (labels,), _ = table.read_columns([column], [], [])
            codes, texts = _factorize_assets(labels)
            yield name.strip(), pd.Series(np.append(texts, [None])[codes[row_mask]])


def _reject_name_variants(assets: pd.Index, is_present: BoolArray) -> None:
    """Reject names that differ only in case, Unicode form or trailing dots, and share no date.

    Such names may denote one asset. `is_present` has shape (n_assets, n_days).
    """
    keys = assets.str.normalize("NFKC").str.casefold().str.rstrip(".")
    for key in keys[keys.duplicated()].unique():
        if is_present[keys == key].sum(axis=0).max() < 2:
            variants = format_names([ascii(name) for name in assets[keys == key]])
            raise ValueError(
                f"{variants} look like one asset with several spellings. Use one name for it, or "
                "a distinct name for each asset."
            )


def _factorize_labels(labels: pd.Series) -> tuple[IntArray, pd.Index]:
    """Return the code of each label, -1 if it is missing, and the categories as stripped text."""
    if isinstance(labels.dtype, pd.CategoricalDtype):
        codes, categories = labels.cat.codes.to_numpy(), labels.cat.categories
    else:
        codes, categories = pd.factorize(labels)
    return codes, categories.astype(str).str.strip()


def _factorize_assets(labels: pd.Series) -> tuple[IntArray, pd.Index]:
    """Return each row's index into the unique asset names, -1 if it has none, and those names."""
    label_codes, texts = _factorize_labels(labels)
    # Labels that differed only in their padding are now equal, so they are factorized again.
    asset_codes, assets = pd.factorize(texts.where(texts != ""))
    return np.append(asset_codes, -1)[label_codes], assets


def _factorize_dates(
    labels: pd.Series, cells: pd.DataFrame, options: ReadOptions
) -> tuple[IntArray, pd.Index]:
    """Return each row's index into the sorted unique dates, and those dates.

    The index is -1 for an empty row or a footnote. Such a row must have no value in `cells`.
    """
    label_codes, texts = _factorize_labels(labels)
    # The additional last entry is the one that the code -1 selects.
    is_date = np.append(texts.str.contains(r"\d"), False)
    if is_date.any():
        # A footnote can contain digits, such as a year, but its row has no values.
        suspect_codes = np.flatnonzero(is_date[:-1] & ~texts.str.match(r"\d|\w{3,9} \d"))
        for code in suspect_codes[:MAX_FOOTNOTES]:
            is_date[code] = cells[label_codes == code].notna().any(axis=None)
    if not is_date[:-1].all() or (label_codes < 0).any():
        is_undated = ~is_date[label_codes] & cells.notna().any(axis=1).to_numpy()
        if is_undated.any():
            raise ValueError(
                f"A row of values has no date: its date cell is {labels[is_undated].iloc[0]!r}."
            )
    if not is_date.any() or cells.empty:
        raise ValueError("No data was found.")
    date_format = None if labels.dtype.kind == "M" else options.date_format
    timestamps = parse_dates(pd.Series(texts[is_date[:-1]]), date_format)
    date_codes = np.full(len(is_date), -1)
    date_codes[is_date], dates = pd.factorize(timestamps.tz_localize(None).as_unit("us"), sort=True)
    return date_codes[label_codes], dates.rename("date")


def _parse_values(
    cells: pd.DataFrame, options: ReadOptions, allow_percent: bool, describe_cell: CellDescriber
) -> FloatArray:
    """Return `cells` as float64, parsing them if any column is text."""
    if any(dtype.kind == "O" for dtype in cells.dtypes.unique()):
        return parse_numbers(cells, options.decimal, allow_percent, describe_cell)
    return get_frame_values(cells)
