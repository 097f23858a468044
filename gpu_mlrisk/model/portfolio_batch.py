"""Align portfolios, net of a benchmark, and group labels with a model's assets, on the host."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from mlrisk_kernels import FloatArray, IntArray, load_backend

from .._typing import WeightsLike
from ..validation import format_names, match_names, require_unique
from .alignment import AlignedVectors

UNCLASSIFIED = "(unclassified)"

type GroupsLike = pd.Series | Iterable[Hashable]


@dataclass(frozen=True)
class PortfolioBatch:
    """The (N, C) active `weights` of C portfolios. `names` is None for a single vector."""

    weights: FloatArray
    names: pd.Index | None

    @classmethod
    def from_input(
        cls, assets: pd.Index, weights: WeightsLike, benchmark: WeightsLike | None = None
    ) -> Self:
        """Align `weights`, and subtract `benchmark`: one for all portfolios, or one for each."""
        vectors = AlignedVectors.from_input(weights, assets, load_backend("numpy"))
        columns = vectors.columns
        names: pd.Index | None = None
        if isinstance(vectors.original, pd.DataFrame):
            names = vectors.original.columns
        elif vectors.original.ndim == 2:
            names = pd.RangeIndex(columns.shape[1])
        if benchmark is None:
            return cls(columns, names)
        if isinstance(benchmark, pd.DataFrame) and names is not None and names.is_unique:
            benchmark = benchmark[names] if names.isin(benchmark.columns).all() else benchmark
        benchmarks = cls.from_input(assets, benchmark).weights
        if benchmarks.shape[1] not in (1, columns.shape[1]):
            raise ValueError(
                f"benchmark must be one portfolio, or one per column of weights "
                f"({columns.shape[1]}), not {benchmarks.shape[1]} columns."
            )
        return cls(columns - benchmarks, names)


def align_portfolio(
    assets: pd.Index, weights: WeightsLike, benchmark: WeightsLike | None = None
) -> FloatArray:
    """Return the (N,) active weights of exactly one portfolio."""
    columns = PortfolioBatch.from_input(assets, weights, benchmark).weights
    if columns.shape[1] != 1:
        raise ValueError(f"Expected one portfolio, not {columns.shape[1]} columns.")
    return columns[:, 0]


def match_labels(assets: pd.Index, labels: pd.Index, parameter: str) -> IntArray:
    """Return the index in `labels` of each asset, or -1. Matching no asset is an error."""
    require_unique(labels, parameter)
    asset_indices = match_names(assets, labels)
    if (asset_indices < 0).all():
        raise ValueError(
            f"{parameter} names none of the model's assets ({format_names(assets)}). Its "
            f"labels are {format_names(labels) or 'empty'}."
        )
    indices = np.full(len(assets), -1)
    indices[asset_indices[asset_indices >= 0]] = np.flatnonzero(asset_indices >= 0)
    return indices


def align_groups(assets: pd.Index, groups: GroupsLike, parameter: str = "groups") -> pd.Series:
    """Return the group of each asset, with `UNCLASSIFIED` for a missing or empty one."""
    if isinstance(groups, pd.Series | Mapping):
        series = pd.Series(groups if isinstance(groups, pd.Series) else dict(groups))
        indices = match_labels(assets, series.index, parameter)
        labels = pd.Series(series.to_numpy(object)[indices], assets, object).where(indices >= 0)
    else:
        labels = pd.Series(list(groups), assets, object)
    return labels.mask(labels.isna() | (labels == ""), UNCLASSIFIED)


def validate_periods(periods: float) -> float:
    if not 0 < periods < np.inf:
        raise ValueError(f"periods must be a positive number, such as 252, not {periods!r}.")
    return periods
