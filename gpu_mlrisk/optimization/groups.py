"""Limits on the active exposures to groups of assets, such as sectors, and to numeric factors."""

from collections.abc import Hashable, Mapping
from typing import cast

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from mlrisk_kernels import FloatArray

from .._typing import WeightsLike
from ..validation import format_names
from .constraints import LinearLimits, align_portfolio_values, expand_exposures
from .infeasibility import InfeasibleError
from .problem import PortfolioNames

type Groups = WeightsLike | Mapping[Hashable, Hashable]
type GroupBound = float | Mapping[Hashable, object] | pd.Series | pd.DataFrame | ArrayLike | None
type GroupBounds = tuple[GroupBound, GroupBound] | list[GroupBound]
type GroupKey = tuple[Hashable, Hashable]
"""The column and the label of a group. The label of a numeric exposure is None."""

RESERVED_NAMES = {"budget", "turnover", "gross", "tracking_error", "volatility", "bounds"}


def build_group_limits(
    assets: pd.Index,
    portfolio_names: PortfolioNames,
    groups: Groups | None,
    group_bounds: GroupBounds | None,
) -> list[LinearLimits]:
    """Return one limit per group or exposure, with the values of `group_bounds` as they are."""
    if groups is None:
        if group_bounds is not None:
            raise ValueError("group_bounds requires groups.")
        return []
    if group_bounds is not None and not (
        isinstance(group_bounds, tuple | list) and len(group_bounds) == 2
    ):
        raise ValueError("group_bounds must be a pair (lower, upper), such as (-0.02, 0.02).")
    keys, exposures = expand_exposures(assets, _convert_codes(groups), "groups")
    labels = pd.Index([column if label is None else label for column, label in keys], dtype=object)
    is_ambiguous = labels.duplicated(keep=False) | labels.isin(RESERVED_NAMES)
    names = [
        f"{column}={label}" if needs_column else label
        for (column, _), label, needs_column in zip(keys, labels, is_ambiguous, strict=True)
    ]
    lower, upper = (
        _align_group_bound(bound, keys, names, portfolio_names, default)
        for bound, default in zip(group_bounds or (None, None), (-np.inf, np.inf), strict=True)
    )
    if (is_empty := ((lower > upper) | (lower == np.inf) | (upper == -np.inf)).any(axis=0)).any():
        empty_names = format_names([names[index] for index in np.flatnonzero(is_empty)])
        raise InfeasibleError(f"group_bounds allow no exposure to {empty_names}.")
    return [LinearLimits(names, exposures, lower, upper)]


def _convert_codes(groups: Groups) -> WeightsLike:
    """Return a single column of whole numbers, such as sector codes, as labels."""
    column = pd.Series(groups) if isinstance(groups, Mapping) else groups
    if isinstance(column, pd.Series):
        has_codes = column.dtype.kind in "iuf" and (column.dropna() % 1 == 0).all()
        return column.astype("Int64").astype("category") if has_codes else column
    if not hasattr(column, "columns") and (array := np.asarray(column)).ndim == 1:
        return array.astype(object) if array.dtype.kind in "iu" else array
    return cast(WeightsLike, column)


def _align_group_bound(
    bound: GroupBound,
    keys: list[GroupKey],
    names: list[Hashable],
    portfolio_names: PortfolioNames,
    default: float,
) -> FloatArray:
    """Return one side of `group_bounds` as (C, E). A group's own entry overrides its column's."""
    limits = np.full((len(portfolio_names), len(keys)), default)
    if isinstance(bound, pd.DataFrame):
        bound = dict(bound.iterrows())
    elif isinstance(bound, pd.Series) and set(bound.index) != set(portfolio_names):
        bound = bound.to_dict()
    if not isinstance(bound, Mapping):
        if bound is not None:
            limits[:] = align_portfolio_values(bound, "group_bounds", portfolio_names)[:, None]
        return limits
    indices: dict[Hashable, list[int]] = {}
    for index, (key, name) in enumerate(zip(keys, names, strict=True)):
        column, label = key
        for alias in {column, label, key, name, str(name), f"{column}={label}"}:
            indices.setdefault(alias, []).append(index)
    if unknown := [key for key in bound if key not in indices]:
        raise ValueError(
            f"group_bounds names {format_names(unknown)}, but the groups are {format_names(names)}."
        )
    for name in sorted(bound, key=lambda name: -len(indices[name])):
        value = default if bound[name] is None else bound[name]
        values = align_portfolio_values(value, f"group_bounds[{name!r}]", portfolio_names)
        limits[:, indices[name]] = values[:, None]
    return limits
