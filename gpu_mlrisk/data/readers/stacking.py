"""Concatenate the rows of tables that each cover one period, such as a file per day."""

from collections.abc import Mapping, Sequence
from itertools import pairwise

import numpy as np
import pandas as pd

from .column_names import normalize_name
from .limits import check_table_size
from .raw import SAMPLE_BLOCK_COUNT, CellArray, RawTable
from .sources import UNNAMED_FIELD, Source


def can_stack_tables(tables: Sequence[RawTable], sources: Sequence[Source]) -> bool:
    """Return whether the tables are periods of one panel, and not one table per asset."""
    if all(source.is_single_asset for source in sources):
        return False
    if all(source.is_long for source in sources):
        return True
    is_wide = all(
        UNNAMED_FIELD in source.field_readers and table.date_column is not None
        for table, source in zip(tables, sources, strict=True)
    )
    assets = [set(table.header[-1]) for table in tables]
    return is_wide and all(
        2 * len(first & second) > max(len(first), len(second)) for first, second in pairwise(assets)
    )


def stack_tables(tables: Mapping[str, RawTable], is_long: bool) -> RawTable:
    """Concatenate `tables`, whose keys are their file names, and match their columns by name.

    A wide table may lack an asset. A long table must have each column that is read.
    """
    names: dict[tuple[str, int] | None, str] = {None: "date"}
    table_columns: dict[str, dict[tuple[str, int] | None, int]] = {}
    for file_name, table in tables.items():
        columns = table_columns[file_name] = {None: table.date_column or 0}
        for column, name in enumerate(table.header[-1]):
            if column != table.date_column:
                text = normalize_name(name) if is_long else name.strip()
                key = (text, column if (text, 0) in columns else 0)  # A duplicate stays one.
                columns[key] = column
                names.setdefault(key, name)
    keys = list(names)

    def map_columns(file_name: str, columns: Sequence[int]) -> dict[int, int]:
        """Map those of `columns` that a file has to their indices in that file."""
        indices = table_columns[file_name]
        return {column: indices[keys[column]] for column in columns if keys[column] in indices}

    def read_columns(
        label_columns: list[int], value_columns: list[int], missing_codes: list[str]
    ) -> tuple[list[pd.Series], pd.DataFrame]:
        label_parts, cell_parts = [], []
        for file_name, table in tables.items():
            for column in label_columns + value_columns if is_long else label_columns:
                if keys[column] not in table_columns[file_name]:
                    raise ValueError(f"{file_name} has no column {names[keys[column]]!r}.")
            value_indices = map_columns(file_name, value_columns)
            labels, cells = table.read_columns(
                list(map_columns(file_name, label_columns).values()),
                list(value_indices.values()),
                missing_codes,
            )
            label_parts.append(labels)
            cell_parts.append(cells.set_axis(list(value_indices), axis=1))
        value_count = sum(cells.size for cells in cell_parts)
        check_table_size(sum(map(len, cell_parts)), len(value_columns), value_count, "values")
        labels = [pd.concat(parts, ignore_index=True) for parts in zip(*label_parts, strict=True)]
        return labels, pd.concat(cell_parts, ignore_index=True)[value_columns]

    def read_sample() -> CellArray:
        blocks = []
        for file_name in list(tables)[:: max(1, len(tables) // SAMPLE_BLOCK_COUNT)]:
            indices = map_columns(file_name, range(len(keys)))
            sample = tables[file_name].sample
            blocks.append(np.full((len(sample), len(keys)), "", object))
            blocks[-1][:, list(indices)] = sample[:, list(indices.values())]
        return np.vstack(blocks)

    sample = read_sample()
    first_row = [str(cell) for cell in sample[:1].flat]
    return RawTable([list(names.values())], first_row, 0, read_columns, lambda: sample)
