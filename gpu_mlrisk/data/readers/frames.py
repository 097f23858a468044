"""Build a `RawTable` from typed columns: a pandas or Polars frame, or a Parquet table."""

from typing import Protocol, cast, runtime_checkable

import numpy as np
import pandas as pd

from mlrisk_kernels import IntArray

from ..._typing import ConvertibleFrame
from .cells import DATE_PATTERN, MONTH_PATTERN
from .column_names import find_date_columns
from .raw import MAX_LONG_COLUMNS, CellArray, RawTable, get_sample_indices


@runtime_checkable
class CollectableFrame(Protocol):
    """A query that evaluates to a table, such as a Polars `LazyFrame`."""

    def collect(self) -> ConvertibleFrame: ...


def _convert_to_frame(data: object) -> pd.DataFrame:
    if not isinstance(data, pd.DataFrame | pd.Series):
        table = data.collect() if isinstance(data, CollectableFrame) else data
        if not hasattr(table, "to_pandas"):
            raise TypeError(
                f"Expected a path, or a frame with dates, but got {type(data).__name__}."
            )
        data = table.to_pandas()
    if isinstance(data, pd.Series):
        return data.to_frame("value" if data.name is None else data.name)
    return cast("pd.DataFrame", data)


def wrap_frame(data: pd.DataFrame | pd.Series | ConvertibleFrame | CollectableFrame) -> RawTable:
    """Wrap `data` in a `RawTable` whose first columns are the levels of its index."""
    frame = _convert_to_frame(data)
    if frame.empty:
        raise ValueError("No data was found.")
    index_frame = frame.index.to_frame(index=False)
    is_unnamed_integer = frame.index.names == [None] and frame.index.dtype.kind == "i"
    if is_unnamed_integer and not _has_months(index_frame.iloc[:13, 0]):  # These are row numbers.
        index_frame = index_frame.iloc[:, :0]
    n_index_levels = index_frame.shape[1]
    column_levels = [frame.columns.get_level_values(i) for i in range(frame.columns.nlevels)]
    header = [list(map(str, [*index_frame.columns, *level])) for level in column_levels[-2:]]

    def get_column(column: int) -> pd.Series:
        if column < n_index_levels:
            return index_frame.iloc[:, column]
        return frame.iloc[:, column - n_index_levels].reset_index(drop=True)

    def get_first_cell(column: int) -> str:
        return str(get_column(column).iloc[0])

    def read_columns(
        label_columns: list[int], value_columns: list[int], missing_codes: list[str]
    ) -> tuple[list[pd.Series], pd.DataFrame]:
        frame_columns = [column - n_index_levels for column in value_columns]
        cells = frame.iloc[:, frame_columns].reset_index(drop=True)
        if missing_codes:
            cells = cells.mask(cells.isin(missing_codes))
        return [get_column(column) for column in label_columns], cells

    def read_rows(rows: IntArray | list[int], column_count: int | None = None) -> CellArray:
        parts = index_frame.take(rows), frame.iloc[:, :column_count].take(rows)
        return np.hstack([part.to_numpy(object) for part in parts])

    def read_sample() -> CellArray:
        return read_rows(get_sample_indices(len(frame)))

    n_columns = len(header[0])
    first_row = list(map(str, read_rows([0], MAX_LONG_COLUMNS)[0]))
    for pattern in DATE_PATTERN, MONTH_PATTERN:
        if n_columns > 3 and all(pattern.fullmatch(name) for name in header[-1][-3:]):
            return RawTable(header[-1:], first_row, None, read_columns, read_sample)
        # In Parquet without pandas metadata, the index is the first or the last ordinary column.
        for column in *find_date_columns(header[0]), *range(min(n_columns, 8)), n_columns - 1:
            if pattern.fullmatch(get_first_cell(column)):
                return RawTable(header, first_row, column, read_columns, read_sample)
    raise ValueError("No dates were found, in the index or in a column.")


def _has_months(labels: pd.Series) -> bool:
    """Return whether `labels` are YYYYMM. Pass 13, because so many row numbers cannot be."""
    return all(MONTH_PATTERN.fullmatch(str(label)) for label in labels)
