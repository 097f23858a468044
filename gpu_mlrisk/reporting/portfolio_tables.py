"""Read a table with one column per portfolio."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

import pandas as pd

from ..data.readers.asset_columns import HoldingUnits
from ..data.readers.asset_tables import load_asset_table, map_asset_labels
from ..data.readers.raw import ReadOptions
from ..data.readers.reader import annotate_file_errors
from ..model.risk_model import RiskModel
from ..validation import format_names
from .holdings import Holdings, read_holdings


def read_portfolios(
    path: Path,
    model: RiskModel,
    options: ReadOptions,
    units: HoldingUnits | None = None,
    net_asset_value: float | None = None,
    ignored_labels: Collection[str] = (),
    prices: pd.Series | None = None,
) -> dict[str, Holdings]:
    """Apply `read_holdings` to each numeric column, without the rows where that column is blank."""
    with annotate_file_errors(path, options):
        table = load_asset_table(path.expanduser(), options, map_asset_labels(model.assets))
        columns = table.find_numeric_columns()
        names = table.cells.columns.map(str)
        if names.has_duplicates:
            raise ValueError(f"The column {format_names(names[names.duplicated()])} is repeated.")
    text_columns = sorted(set(range(len(names))) - set(columns))
    portfolios = {}
    for column in columns:
        cells = table.cells.iloc[:, [*text_columns, column]].rename(columns=str)
        is_held = (cells.iloc[:, -1] != "").to_numpy()
        rows = [row for row, is_kept in zip(table.rows, is_held.tolist(), strict=True) if is_kept]
        try:
            portfolios[names[column]] = read_holdings(
                path,
                model,
                replace(options, column=names[column]),
                units,
                net_asset_value,
                ignored_labels,
                prices=prices,
                table=replace(table, cells=cells[is_held], rows=rows),
            )
        except ValueError as error:
            raise ValueError(f"{error} This is in the column {names[column]!r}.") from None
    return portfolios
