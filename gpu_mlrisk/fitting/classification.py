"""Nested groups of assets, from a user's table or from consensus k-means.

Both return host codes of shape (n_levels, n_assets), finest level first, with -1 for no group.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from mlrisk_kernels import IntArray

from ..backends import to_host
from ..data.standardization import StandardizedReturns, standardize_returns
from ..validation import format_names, match_names, require_unique
from .batching import BatchRunner
from .clusterings import compute_clusterings
from .config import ClassificationLike, FitConfig, HeteroticConfig


def encode_classification(classification: ClassificationLike, assets: pd.Index) -> IntArray:
    """Encode a row per asset and a column per level. The level with most groups is the finest."""
    table = _convert_to_frame(classification, assets)
    require_unique(table.index, "the classification")
    # Sort the levels on the whole table, so that their order is independent of the universe.
    codes = np.array([_encode_level(column) for _, column in table.items()]).reshape(-1, len(table))
    codes = codes[np.argsort(-codes.max(axis=1, initial=-1), kind="stable")]
    # An asset that is not in the table has index -1, which selects the padding.
    row_indices = match_names(table.index, assets)
    codes = np.pad(codes, ((0, 0), (0, 1)), constant_values=-1)[:, row_indices]
    if not (codes >= 0).any():
        raise ValueError(
            f"classification has no group for any asset ({format_names(assets)}). Its index must "
            f"contain the asset names, but contains {format_names(table.index)}."
        )
    nonempty_levels: IntArray = codes[(codes >= 0).any(axis=1)]
    return nonempty_levels


def _convert_to_frame(classification: ClassificationLike, assets: pd.Index) -> pd.DataFrame:
    if isinstance(classification, Mapping):
        return pd.DataFrame(pd.Series(classification))
    if isinstance(classification, pd.Series | pd.DataFrame):
        return pd.DataFrame(classification)
    array = np.asarray(classification, object)
    if array.ndim not in (1, 2) or len(array) != len(assets):
        raise ValueError(
            "classification must be a table indexed by asset, or an array with a row for each "
            f"of the {len(assets):,} assets, not one of shape {array.shape}."
        )
    return pd.DataFrame(array, assets)


def _encode_level(column: pd.Series) -> IntArray:
    """Number the group names in sorted order. A missing, blank or "n/a" name is -1."""
    names = column.astype("string").str.strip()
    return pd.factorize(names.mask(names.str.lower().isin(["", "n/a"])), sort=True)[0]


def cluster_hierarchically(
    runner: BatchRunner, data: StandardizedReturns, config: HeteroticConfig
) -> IntArray:
    """Cluster the members, then the mean returns of those clusters, once per `config.n_clusters`.

    A level that would not reduce the number of groups is skipped.
    """
    backend = runner.backend
    xp = backend.xp
    n_assets, n_days = data.daily_series.shape
    scale = data.select_members(data.volatility) * (n_days - 1) ** 0.5
    member_returns = (
        data.select_members(data.daily_series) * scale[:, None]
        + data.select_members(data.mean)[:, None]
    )
    n_members = len(member_returns)
    features = data.compute_features()
    groups = xp.arange(n_members)
    level_groups = []
    for level, n_clusters in enumerate(config.n_clusters):
        if n_clusters >= len(features):
            continue
        level_config = FitConfig(
            n_clusters, 1, n_consensus=config.n_consensus, random_state=config.random_state
        )
        labels = compute_clusterings(runner, features, level_config, level)[0]
        groups = xp.unique(labels, return_inverse=True)[1].astype(np.int32)[groups]
        level_groups.append(to_host(groups))
        membership = backend.build_membership(
            groups[None], int(groups.max()) + 1, xp.ones((1, n_members))
        )
        group_returns = (
            membership.sum_by_cluster(member_returns)[0]
            / membership.sum_by_cluster(xp.ones((n_members, 1)))[0]
        )
        if n_clusters > min(config.n_clusters):
            features = replace(
                standardize_returns(group_returns.T), member_indices=None
            ).compute_features()
    codes = np.full((max(1, len(level_groups)), n_assets), -1)
    codes[:, slice(None) if data.member_indices is None else to_host(data.member_indices)] = (
        level_groups or 0
    )
    return codes
