"""Apply every repair of price faults to a table of returns, and list the repairs."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from mlrisk_kernels import BoolArray, FloatArray, IntArray

from .bad_ticks import MAX_RUN_LENGTH
from .halts import find_halted_returns
from .splits import UNIT_RATIOS, find_scale_changes

type Cells = tuple[IntArray, IntArray]
"""Row indices and column indices."""
type Repair = tuple[str, str, str, float]
"""The asset, the ISO date, the kind and the factor."""


@dataclass(frozen=True)
class Repairs:
    """What `repair_returns` changed. The indices refer to the table of returns.

    Attributes
    ----------
    bad_ticks : tuple of two ndarrays
        The cells whose closing price was misscaled, and became missing.
    halts : tuple of two ndarrays
        The first cell of each halt.
    rescaled : tuple of two ndarrays
        The cells from which a split or a unit change was removed.
    factors : ndarray
        The factor of each of the `rescaled` cells.
    """

    bad_ticks: Cells
    halts: Cells
    rescaled: Cells
    factors: FloatArray

    def list_repairs(self, table: pd.DataFrame) -> list[Repair]:
        """Describe the rescaled cells and then the halts, with the labels of `table`."""
        return [
            (asset, date, "unit change" if _is_unit_factor(factor) else "split", factor)
            for (asset, date), factor in zip(
                label_cells(table, self.rescaled), self.factors.tolist(), strict=True
            )
        ] + [(asset, date, "halt", 1.0) for asset, date in label_cells(table, self.halts)]


def repair_returns(returns: FloatArray, periods_per_year: float) -> Repairs:
    """Repair (n_days, n_assets) simple `returns` in place, using no data outside them.

    Splits and unit changes are divided out. Halts become NaN, as do the returns into and out of
    the prices whose scale is restored within `MAX_RUN_LENGTH` rows.
    """
    is_halted = find_halted_returns(returns)
    halted_columns = np.flatnonzero(is_halted.any(axis=0))
    is_halted = is_halted[:, halted_columns]
    returns[:, halted_columns] = np.where(is_halted, np.nan, returns[:, halted_columns])
    start_rows, start_columns = find_cells(np.diff(is_halted, axis=0, prepend=False) & is_halted)

    changes = find_scale_changes(returns, periods_per_year)
    changes.remove_from(returns)
    is_rescaled = np.ones(len(changes.rows), bool)
    tick_rows: list[int] = []
    tick_columns: list[int] = []
    for index in np.flatnonzero(changes.is_reversed):
        (start, stop), column = changes.rows[index : index + 2], changes.columns[index]
        if stop - start <= MAX_RUN_LENGTH:
            returns[start : stop + 1, column] = np.nan
            is_rescaled[index : index + 2] = False
            tick_rows += range(start, stop)
            tick_columns += [column] * (stop - start)
    return Repairs(
        bad_ticks=(np.array(tick_rows, int), np.array(tick_columns, int)),
        halts=(start_rows, halted_columns[start_columns]),
        rescaled=(changes.rows[is_rescaled], changes.columns[is_rescaled]),
        factors=changes.factors[is_rescaled],
    )


def find_cells(mask: BoolArray) -> Cells:
    """Return `np.nonzero(mask)`, faster for a `mask` in which few columns have a True entry."""
    affected_columns = np.flatnonzero(mask.any(axis=0))
    rows, columns = np.nonzero(mask[:, affected_columns])
    return rows, affected_columns[columns]


def label_cells(table: pd.DataFrame, cells: Cells) -> list[tuple[str, str]]:
    """Return the asset and the ISO date of each of the `cells` of `table`."""
    rows, columns = cells
    if not len(rows):
        return []
    dates = pd.DatetimeIndex(table.index[rows]).strftime("%Y-%m-%d")
    return list(zip(table.columns[columns], dates, strict=True))


def _is_unit_factor(factor: float) -> bool:
    return round(max(factor, 1 / factor)) in UNIT_RATIOS


def restore_price_units(
    last_prices: pd.Series, repairs: list[Repair], dates: pd.Index
) -> pd.Series:
    """Convert the `last_prices` whose unit differs from the rest of the table, by `repairs`.

    A unit change is undone if it is within `MAX_RUN_LENGTH` rows of the end of `dates`, or if it
    moved the price away from the median of the other assets. One in most assets is kept.
    """
    changes = [repair for repair in repairs if repair[2] == "unit change"]
    changed_assets = list({asset for asset, *_ in changes})
    if not changes or 2 * len(changed_assets) > last_prices.count():
        return last_prices
    median_price = last_prices.drop(changed_assets).median()
    recent_date = f"{dates[-MAX_RUN_LENGTH:][0]:%Y-%m-%d}"
    restored_prices = last_prices.copy()
    for asset in changed_assets:
        own_changes = sorted((date, factor) for name, date, _, factor in changes if name == asset)
        # Entry i is the last price in the unit before the last i changes.
        candidates = last_prices[asset] / np.cumprod([1, *(f for _, f in own_changes[::-1])])
        is_lasting = own_changes[-1][0] < recent_date
        if not is_lasting and len(own_changes) == 1:
            candidates = candidates[1:]
        restored_prices[asset] = candidates[np.abs(np.log(candidates / median_price)).argmin()]
    return restored_prices
