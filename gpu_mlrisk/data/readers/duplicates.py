"""Resolve the rows that share a date and an asset: copies, corrections or distinct series."""

import warnings
from collections.abc import Callable, Iterable

import numpy as np
import pandas as pd

from mlrisk_kernels import BoolArray, FloatArray, IntArray

from ...validation import format_names
from .raw import DuplicatePolicy

MAX_REPORTED_CONFLICTS = 1000
MIN_SPLICE_JUMP = 0.1
"""The change in the log price from which a row may belong to another security."""


def find_conflicts(keys: IntArray, values: FloatArray) -> IntArray:
    """Return the rows of (n_rows, n_columns) `values` that repeat a key with other values."""
    duplicate_rows = np.flatnonzero(pd.Index(keys).duplicated(keep=False))
    duplicates = pd.DataFrame(
        np.column_stack([keys[duplicate_rows], values[duplicate_rows]]), duplicate_rows
    )
    is_conflict = duplicates.drop_duplicates()[0].duplicated()
    return is_conflict.index[is_conflict].to_numpy()


def resolve_duplicates(
    keys: IntArray,
    conflict_rows: IntArray,
    policy: DuplicatePolicy | None,
    describe_row: Callable[[int], str],
) -> BoolArray:
    """Return the (n_rows,) mask that keeps one row per key. A conflict requires a `policy`."""
    if policy is None and len(conflict_rows):
        locations = [describe_row(row) for row in conflict_rows[:MAX_REPORTED_CONFLICTS]]
        raise ValueError(
            f"Rows with different values appear more than once: {format_names(locations)}. "
            "Correct them, or keep one with duplicates='first' or 'last' (--duplicates)."
        )
    return ~pd.Index(keys).duplicated(keep=policy or "first")


def select_main_series(
    rows: pd.DataFrame,
    conflict_rows: IntArray,
    label_columns: Iterable[tuple[str, pd.Series]],
    policy: DuplicatePolicy | None,
) -> BoolArray:
    """Return the (n_rows,) mask that excludes the secondary series under each asset's name.

    The main series of an asset is the one whose label the most assets have, and then the longest.
    Labels that never share a date, as after a transfer to another market segment, form one series.

    Parameters
    ----------
    rows : DataFrame of shape (n_rows, 2)
        The ``asset`` of each row, and a ``key`` that identifies its asset and date.
    conflict_rows : ndarray
        The result of `find_conflicts`.
    label_columns : iterable of (str, Series)
        The name and the (n_rows,) labels of each column that may distinguish the series.
    policy : {"first", "last"} or None
        Selects one whole series, by its first row, if two have the same rank.
    """
    is_disputed = rows["key"].isin(rows["key"].iloc[conflict_rows])
    for column_name, labels in label_columns:
        rows = rows.assign(label=labels.to_numpy())
        disputed = rows[is_disputed].dropna().drop_duplicates()
        if 2 * disputed["key"].duplicated().sum() > len(conflict_rows):
            return _mask_secondary_series(rows, disputed, column_name, policy)
    return np.ones(len(rows), bool)


def _mask_secondary_series(
    rows: pd.DataFrame, disputed: pd.DataFrame, column_name: str, policy: DuplicatePolicy | None
) -> BoolArray:
    series = (
        rows.groupby(["asset", "label"], sort=False, observed=True)
        .size()
        .reset_index(name="row_count")
    )
    series["asset_count"] = series.groupby("label")["asset"].transform("size")
    rank = ["asset_count", "row_count"]
    series = series[:: -1 if policy == "last" else 1].sort_values(rank, ascending=False)
    series["main_label"] = series.groupby("asset", observed=True)["label"].transform("first")
    pairs = disputed.merge(disputed, on="key")
    rival_labels = set(zip(pairs["label_x"], pairs["label_y"], strict=True))
    label_pairs = zip(series["label"], series["main_label"], strict=True)
    is_secondary = np.array([pair[0] != pair[1] and pair in rival_labels for pair in label_pairs])
    names = series["asset"].astype(str) + " (" + series["label"].astype(str) + ")"
    is_main = series["label"] == series["main_label"]
    is_tied = series[is_main | is_secondary].duplicated(["asset", *rank], keep=False) & is_main
    if policy is None and is_tied.any():
        tied_names = names[series["asset"].isin(series.loc[is_tied, "asset"])]
        raise ValueError(
            f"The column {column_name!r} distinguishes several series under one name: "
            f"{format_names(sorted(tied_names))}. Keep one whole series of each with "
            "duplicates='first' or 'last' (--duplicates)."
        )
    warnings.warn(
        f"Ignored the secondary series in the column {column_name!r}: "
        f"{format_names(names[is_secondary].to_list())}.",
        stacklevel=2,
    )
    secondary_series = pd.MultiIndex.from_frame(series.loc[is_secondary, ["asset", "label"]])
    return ~pd.MultiIndex.from_frame(rows[["asset", "label"]]).isin(secondary_series)


def reject_spliced_prices(prices: pd.DataFrame, discarded_prices: FloatArray) -> None:
    """Raise `ValueError` if (n_days, n_assets) `prices` alternate between unlabeled series.

    At a splice, the kept price jumps, whereas the discarded one continues the previous price.
    """
    previous_prices = prices.ffill().shift().to_numpy()
    with np.errstate(divide="ignore", invalid="ignore"):
        jumps = np.abs(np.log(prices.to_numpy() / previous_prices))
        discarded_jumps = np.abs(np.log(discarded_prices / previous_prices))
    is_splice = (jumps > MIN_SPLICE_JUMP) & (discarded_jumps < jumps / 4)
    if (is_spliced := is_splice.sum(axis=0) > 1).any():
        raise ValueError(
            f"The duplicate rows of {format_names(prices.columns[is_spliced])} are the prices of "
            "several securities, which duplicates (--duplicates) would splice. Give each security "
            "its own name, or add a column that distinguishes them."
        )
