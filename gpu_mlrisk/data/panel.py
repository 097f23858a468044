"""Convert an array or a frame of returns to a validated `Panel`."""

import hashlib
import warnings
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from mlrisk_kernels import BoolArray, FloatArray, IntArray

from .._typing import AssetNames, ReturnsLike
from ..backends import get_namespace, to_host
from ..validation import build_name_index, format_names, match_names, require_unique
from .conversion import split_values_and_labels
from .halts import find_halted_returns
from .periods import TRADING_DAYS_PER_YEAR, convert_to_dates, count_periods, infer_periods_per_year
from .value_checks import is_price_like

MIN_DAYS = 3
DELISTING_DAYS = 21
"""An asset with no return over this many latest trading days is delisted."""
MAX_ABSOLUTE_RETURN = 1e150
"""The variance of larger returns overflows float64."""
MAX_PLAUSIBLE_ANNUAL_MOVE = 4.0
"""A larger median absolute return, annualized as a volatility is, suggests percentages."""


@dataclass(frozen=True)
class Panel:
    """Returns with their labels.

    Attributes
    ----------
    values : ndarray of shape (n_days, n_assets)
        C-contiguous float64, on the host or the device. NaN is a missing value.
    assets : Index of shape (n_assets,)
        Unique asset names, or a `RangeIndex` if the input had none.
    dates : Index of shape (n_days,) or None
        The row labels, or None if the input had none.
    periods_per_year : float
        The sampling frequency. `build_panel` does not infer it.
    is_cash : ndarray of shape (n_assets,) or None
        The host mask of the assets that are declared riskless. None if there are none.
    is_delisted : ndarray of shape (n_assets,) or None
        The host mask of `find_delisted`, which only `build_fit_panel` sets. None is no asset.
    """

    values: FloatArray
    assets: pd.Index
    dates: pd.Index | None
    periods_per_year: float = TRADING_DAYS_PER_YEAR
    is_cash: BoolArray | None = None
    is_delisted: BoolArray | None = None

    def select_rows(self, row_indices: IntArray) -> "Panel":
        """Return the panel of the rows at the host `row_indices`."""
        dates = None if self.dates is None else self.dates[row_indices]
        return replace(self, values=self.values[row_indices], dates=dates)

    def compute_fingerprint(self) -> str:
        """Return a non-cryptographic hash of `values`, `assets` and `dates`, in hexadecimal.

        Each row is first reduced to one 64-bit word on its device, so that only n_days words are
        transferred from a GPU.
        """
        xp = get_namespace(self.values)
        words = xp.where(xp.isnan(self.values), np.inf, self.values).view(np.uint64)
        words += xp.arange(len(self.assets), dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
        for multiplier in 0xBF58476D1CE4E5B9, 0x94D049BB133111EB:
            words ^= words >> np.uint64(31)
            words *= np.uint64(multiplier)
        digest = hashlib.sha256(to_host(words.sum(axis=1)).astype("<u8").tobytes())
        for labels in self.assets, self.dates:
            if isinstance(labels, pd.DatetimeIndex):
                digest.update(labels.as_unit("us").to_numpy("M8[us]").tobytes())
            elif labels is not None and not labels.equals(pd.RangeIndex(len(labels))):
                digest.update(repr(labels.tolist()).encode())
        return digest.hexdigest()


def get_frame_values(frame: pd.DataFrame, allow_boolean: bool = False) -> FloatArray:
    """Return the values of `frame` as float64. Raise `ValueError` for a non-numeric column."""
    dtypes = frame.dtypes
    numeric_kinds = "fiub" if allow_boolean else "fiu"
    non_numeric_dtypes = [dtype for dtype in dtypes.unique() if dtype.kind not in numeric_kinds]
    if non_numeric_dtypes:
        frame = frame.copy()
        for column_index in np.flatnonzero(dtypes.isin(non_numeric_dtypes)).tolist():
            column = frame.iloc[:, column_index]
            numeric_column = pd.to_numeric(column, errors="coerce")
            if column.dtype.kind != "O" or numeric_column.count() < column.count():
                raise ValueError(
                    f"Column {frame.columns[column_index]!r} has non-numeric values of dtype "
                    f"{column.dtype}. Pass one column per asset, with the dates in the index."
                )
            frame.isetitem(column_index, numeric_column.array)
    return frame.to_numpy(np.float64, na_value=np.nan)


def build_panel(returns: ReturnsLike) -> Panel:
    """Convert (n_days, n_assets) `returns`, and validate their shape, asset names and range."""
    table, assets, dates = split_values_and_labels(returns)
    array = get_frame_values(table) if isinstance(table, pd.DataFrame) else table
    if array.ndim != 2 or array.dtype.kind == "c" or not array.shape[1]:
        raise ValueError(
            "Returns must be a real-valued table of days x assets, "
            f"not {array.dtype} of shape {array.shape}."
        )
    xp = get_namespace(array)
    values: FloatArray = xp.ascontiguousarray(array, np.float64)
    if assets is None:
        assets = pd.RangeIndex(values.shape[1])
    require_unique(assets, "the returns")
    is_out_of_range = xp.abs(values) > MAX_ABSOLUTE_RETURN
    if is_out_of_range.any():
        invalid_assets = assets[to_host(is_out_of_range.any(axis=0))]
        raise ValueError(
            f"Infinite returns (or magnitudes above {MAX_ABSOLUTE_RETURN:g}) for "
            f"{format_names(invalid_assets)}. A price of zero is the usual cause; use NaN for a "
            "missing value."
        )
    return Panel(values, assets, dates)


def validate_returns(returns: ReturnsLike) -> Panel:
    """Return `build_panel(returns)` without its all-NaN rows, and with its periods per year.

    Raises
    ------
    ValueError
        If fewer than `MIN_DAYS` rows remain, or the values look like prices or gross returns.
    """
    panel = _drop_empty_rows(build_panel(returns))
    _require_returns(panel)
    return panel


def build_fit_panel(panel: Panel, cash: AssetNames = ()) -> Panel:
    """Sort `panel` by date, validate it as `validate_returns` does, and flag its assets.

    Forward-filled halts become NaN. The assets that `cash` names take no part in the validation or
    in the selection of rows.
    """
    panel = sort_by_date(panel)
    panel = replace(panel, is_cash=_build_cash_mask(panel.assets, cash))
    min_magnitude, mean_magnitude = _summarize_magnitudes(panel.values)
    if min_magnitude > 0:  # With no NaN and no zero, the searches need no further GPU launches.
        panel = replace(panel, periods_per_year=infer_periods_per_year(panel.dates))
    else:
        panel = _drop_empty_rows(_mask_halts(panel))
        panel = replace(panel, is_delisted=_compute_delisted_mask(panel))
    _require_returns(panel)
    if not mean_magnitude * panel.periods_per_year**0.5 <= MAX_PLAUSIBLE_ANNUAL_MOVE:  # or NaN
        _warn_if_percentages(panel)
    return panel


def sort_by_date(panel: Panel) -> Panel:
    """Return `panel` with the oldest row first, if its row labels convert to dates."""
    dates = convert_to_dates(panel.dates)
    if dates is None:
        return panel
    panel = replace(panel, dates=dates)
    return (
        panel if dates.is_monotonic_increasing else panel.select_rows(dates.argsort(kind="stable"))
    )


def find_delisted(returns: pd.DataFrame) -> pd.Index:
    """Return the assets with no return over the last `DELISTING_DAYS` trading days.

    For another sampling frequency, the window has the same duration, and at least one row. Rows
    with no return at all are ignored. A forward-filled halt has no returns, and neither has a
    price that never changes.
    """
    panel = _drop_empty_rows(_mask_halts(sort_by_date(build_panel(returns))))
    return panel.assets[_compute_delisted_mask(panel)]


def _summarize_magnitudes(values: FloatArray) -> tuple[float, float]:
    """Return the minimum and the mean of the absolute `values`, which are NaN if any value is."""
    if not values.size:
        return np.nan, np.nan
    xp = get_namespace(values)
    magnitudes = xp.abs(values)
    minimum, mean = to_host(xp.stack([magnitudes.min(), magnitudes.mean()]))
    return minimum, mean


def _mask_halts(panel: Panel) -> Panel:
    is_halted = find_halted_returns(panel.values)
    if panel.is_cash is not None:
        is_halted[:, np.flatnonzero(panel.is_cash)] = False
    if not is_halted.any():
        return panel
    return replace(panel, values=get_namespace(is_halted).where(is_halted, np.nan, panel.values))


def _warn_if_percentages(panel: Panel) -> None:
    values = _select_risky_values(panel)
    row_step, column_step = (1 + length // 16 for length in values.shape)
    sample = np.abs(to_host(values[::row_step, ::column_step]))
    sample = sample[sample > 0]
    median = np.median(sample) if len(sample) else 0
    if median * panel.periods_per_year**0.5 > MAX_PLAUSIBLE_ANNUAL_MOVE:
        warnings.warn(
            f"The returns look like percentages: their median magnitude is {median:.3g}, where 1 "
            "is 100%. The model has the unit of its input, so divide them by 100.",
            skip_file_prefixes=(str(Path(__file__).parents[1]),),
        )


def _compute_delisted_mask(panel: Panel) -> BoolArray:
    xp = get_namespace(panel.values)
    n_rows = count_periods(DELISTING_DAYS, panel.periods_per_year)
    recent_values = panel.values[-n_rows:]
    is_inactive = xp.isnan(recent_values).all(axis=0)
    if len(recent_values) == n_rows:
        # A price that is forward-filled from before the first row never changes.
        candidates = xp.flatnonzero(~(xp.abs(recent_values) > 0).any(axis=0))
        is_inactive[candidates] |= ~(xp.abs(panel.values[:, candidates]) > 0).any(axis=0)
    is_delisted: BoolArray = to_host(is_inactive)
    return is_delisted if panel.is_cash is None else is_delisted & ~panel.is_cash


def _build_cash_mask(assets: pd.Index, cash: AssetNames) -> BoolArray | None:
    """Return the host mask of the `assets` that `cash` names, or None if it names none."""
    names = build_name_index(cash)
    if names.empty:
        return None
    indices = match_names(assets, names)
    if (indices < 0).any():
        raise ValueError(
            f"cash names {format_names(names[indices < 0])}, but the returns have no such column."
        )
    is_cash = np.isin(np.arange(len(assets)), indices)
    if is_cash.all():
        raise ValueError("cash names every asset, but a model needs at least one risky asset.")
    return is_cash


def _select_risky_values(panel: Panel) -> FloatArray:
    if panel.is_cash is None:
        return panel.values
    return panel.values[:, np.flatnonzero(~panel.is_cash)]


def _drop_empty_rows(panel: Panel) -> Panel:
    """Drop the rows in which no risky asset has a return, and infer the periods per year."""
    values = _select_risky_values(panel)
    asset_counts = values.shape[1] - to_host(get_namespace(values).isnan(values).sum(axis=1))
    if not asset_counts.all():
        panel = panel.select_rows(np.flatnonzero(asset_counts))
        asset_counts = asset_counts[asset_counts > 0]
    if panel.dates is None or not len(asset_counts):
        return panel
    # The weekends of a few assets do not define the calendar of the others.
    is_typical = 2 * asset_counts > np.median(asset_counts)
    dates = panel.dates if is_typical.all() else panel.dates[is_typical]
    return replace(panel, periods_per_year=infer_periods_per_year(dates))


def _require_returns(panel: Panel) -> None:
    values = _select_risky_values(panel)
    if len(values) < MIN_DAYS:
        raise ValueError(
            f"A model needs at least {MIN_DAYS} days of returns (rows), "
            f"but got {len(values)} sample(s)."
        )
    if is_price_like(values):
        raise ValueError(
            "The values look like prices, not returns: none is negative, and each is close to the "
            "previous one. Use read_returns(path, values='prices') or prices.pct_change(); "
            "from gross returns, subtract 1."
        )
