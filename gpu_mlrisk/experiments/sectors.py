"""Split a walk-forward block into sectors, each with daily rolling windows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from mlrisk_kernels import BoolArray, FloatArray

from .._typing import DateLike
from ..backtesting.blocks import MAX_LOG_RETURN, Block, RebalanceSchedule
from ..data.prices import Prices

type SectorsLike = pd.Series | pd.DataFrame | dict[str, str]
"""The sector of each asset, or a classification table that is indexed by asset."""

MIN_COVERAGE = 0.95
"""The fraction of the lookback window in which an asset must have returns."""
MIN_SECTOR_ASSETS = 5
UNLIMITED_UNIVERSE = 2**31


@dataclass(frozen=True)
class Sector:
    """One sector in one block. The last column of each array is the market index.

    Attributes
    ----------
    name : str
    assets : pandas.Index of shape (n_assets,)
    returns : ndarray of shape (lookback + n_block_days, n_assets + 1)
        Capped simple returns, NaN where missing.
    is_capped : ndarray of bool of shape (n_block_days, n_assets + 1)
    lookback : int
    """

    name: str
    assets: pd.Index
    returns: FloatArray
    is_capped: BoolArray
    lookback: int

    @property
    def block_returns(self) -> FloatArray:
        """The (n_block_days, n_assets + 1) returns after the first lookback window."""
        return self.returns[self.lookback :]

    def get_past_returns(self, day_index: int) -> FloatArray:
        """Return the `lookback` days before `day_index`, copied so that no later day is exposed."""
        return self.returns[day_index : day_index + self.lookback].copy()


def build_schedule(
    prices: Prices, lookback: int, hold: int, start: DateLike | None
) -> RebalanceSchedule:
    """Return the schedule whose blocks contain every asset with `MIN_COVERAGE`."""
    return RebalanceSchedule.from_prices(
        prices, lookback, hold, UNLIMITED_UNIVERSE, start, coverage=MIN_COVERAGE
    )


def select_sector_labels(
    sectors: SectorsLike, only: Sequence[str] | None, prices: Prices
) -> pd.Series:
    """Return the sector of each asset that is in `prices` and in one of the sectors `only`.

    From a table, use the column with the fewest distinct values. A blank label is missing.
    """
    table = pd.DataFrame(pd.Series(sectors) if isinstance(sectors, dict) else sectors)
    table = table.astype("string")
    table = table.mask(table.apply(lambda column: column.str.strip() == ""))
    coarsest_column = table.iloc[:, int(table.nunique().argmin())]
    labels = coarsest_column.reindex(prices.close.columns).dropna()
    if unknown_sectors := set(only or ()) - set(labels):
        raise ValueError(
            f"There is no sector {min(unknown_sectors)!r}. The sectors are {sorted(set(labels))}."
        )
    if only:
        labels = labels[labels.isin(only)]
    if not (labels.value_counts() >= MIN_SECTOR_ASSETS).any():
        raise ValueError(
            f"No sector has {MIN_SECTOR_ASSETS} assets with prices. "
            "sectors must be indexed by asset name."
        )
    return labels


def split_by_sector(block: Block, sector_labels: pd.Series) -> Iterator[Sector]:
    """Yield the sectors with at least `MIN_SECTOR_ASSETS` assets in `block`, sorted by name.

    The mean return of all assets in the block replaces a missing index return.
    """
    lookback = len(block.lookback_returns)
    log_returns = np.vstack([block.lookback_returns.to_numpy(), block.log_returns])
    returns = np.expm1(np.clip(log_returns, -MAX_LOG_RETURN, MAX_LOG_RETURN))
    index_returns = np.nansum(returns, axis=1) / np.maximum(np.isfinite(returns).sum(axis=1), 1)
    if block.index_returns is not None:
        index_returns = np.where(np.isnan(block.index_returns), index_returns, block.index_returns)
    labels = sector_labels.reindex(block.lookback_returns.columns)
    for name, columns in sorted(labels.groupby(labels).indices.items()):
        if len(columns) >= MIN_SECTOR_ASSETS:
            sector_returns = np.column_stack([returns[:, columns], index_returns])
            is_capped = np.pad(
                np.abs(log_returns[lookback:, columns]) > MAX_LOG_RETURN, ((0, 0), (0, 1))
            )
            yield Sector(str(name), labels.index[columns], sector_returns, is_capped, lookback)
