"""Reuse an earlier model's clusters, so that daily models differ by data and not by k-means noise.

Assets keep their labels. A few samplings are reclustered each day, in rotation, so that the
ensemble tracks the market and stays as diverse as an independent fit.
"""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from mlrisk_kernels import Backend, FloatArray, IntArray

from ..backends import transfer_array
from ..model.ensemble import Ensemble
from ..model.linked import get_base_form
from ..model.risk_model import RiskModel
from .batching import BatchRunner
from .clusterings import compute_clusterings
from .config import FitConfig
from .preparation import FitInput

MIN_LIFETIME_DAYS = 5
LIFETIME_FRACTION = 0.2
"""A sampling is reclustered after this fraction of the window, and `MIN_LIFETIME_DAYS` at least."""
SHORT_WINDOW_DAYS = 63
CLUSTER_COUNT_TOLERANCE = 0.25
"""The previous cluster count is kept while it is within this fraction of the automatic one."""
EMPTY_CLUSTER_CENTER = 1e6
"""The coordinates of an empty cluster's center, which is too distant for any asset to select."""


@dataclass(frozen=True)
class WarmStart:
    """The labels of a previous model, aligned with the members of the current fit.

    Attributes
    ----------
    previous_labels : ndarray of shape (n_samplings, n_previous_assets)
    previous_indices : ndarray of shape (n_members,)
        On the host: each member's index in the previous model, or -1 for a new asset.
    n_clusters : int
    previous_age, age : int
        The days of data since the last independent fit, for the previous and the current model.
    reassign : bool
        Whether to run one k-means pass if the window is short. The clusters of a short window go
        stale quickly, which harms a model that does not shrink its loadings.
    """

    previous_labels: IntArray
    previous_indices: IntArray
    n_clusters: int
    previous_age: int
    age: int
    reassign: bool

    @property
    def n_new_days(self) -> int:
        return self.age - self.previous_age

    def update_labels(
        self, runner: BatchRunner, features: FloatArray, n_days: int, config: FitConfig
    ) -> IntArray:
        """Return the (n_samplings, n_members) labels of the current fit."""
        backend = runner.backend
        xp = backend.xp
        n_samplings = len(self.previous_labels)
        labels: IntArray = self.previous_labels.take(
            xp.asarray(np.maximum(self.previous_indices, 0)), axis=1
        )
        if (self.previous_indices < 0).any():
            self._assign_new_assets(backend, features, labels)
        if self.reassign and n_days < SHORT_WINDOW_DAYS and self.n_new_days:
            points = backend.prepare_points(features)
            shape = (n_samplings, self.n_clusters, features.shape[1])
            centers = xp.full(shape, EMPTY_CLUSTER_CENTER, np.float32)
            points.update_centers(centers, labels)
            labels = points.assign_labels(centers)
        expired = self._list_expired_samplings(n_days)
        if len(expired):
            labels[xp.asarray(expired)] = compute_clusterings(
                replace(runner, n_samplings=len(expired)),
                features,
                replace(config, n_clusters=self.n_clusters),
                self.age,
            )
        runner.progress("clusters", n_samplings - len(expired))
        return labels

    def _assign_new_assets(self, backend: Backend, features: FloatArray, labels: IntArray) -> None:
        """Label each new asset, in place, with the nearest center of the existing assets."""
        xp = backend.xp
        is_existing = xp.asarray(self.previous_indices >= 0)[:, None] * 1.0
        new_indices = xp.asarray(np.flatnonzero(self.previous_indices < 0))
        membership = backend.build_membership(labels, self.n_clusters, xp.ones(labels.shape))
        sizes = membership.sum_by_cluster(is_existing)
        centers = xp.where(
            sizes > 0,
            membership.sum_by_cluster(features * is_existing) / xp.maximum(sizes, 1),
            EMPTY_CLUSTER_CENTER,
        )
        new_points = backend.prepare_points(features[new_indices])
        labels[:, new_indices] = new_points.assign_labels(centers.astype(np.float32))

    def _list_expired_samplings(self, n_days: int) -> IntArray:
        """Return the indices of the samplings to recluster between `previous_age` and `age`."""
        n_samplings = len(self.previous_labels)
        samplings_per_day = n_samplings / compute_lifetime(n_days)
        start = int(self.previous_age * samplings_per_day)
        stop = int(self.age * samplings_per_day)
        return np.arange(start, stop)[-n_samplings:] % n_samplings


def compute_lifetime(n_days: int) -> float:
    """Return the days after which a sampling of a window of `n_days` is reclustered."""
    return max(MIN_LIFETIME_DAYS, LIFETIME_FRACTION * n_days)


def prepare_warm_start(
    previous: RiskModel | None,
    fit_input: FitInput,
    estimator_name: str,
    n_samplings: int | None,
    n_clusters: int,
    *,
    is_auto_count: bool,
    reassign: bool,
) -> WarmStart | None:
    """Align the labels of `previous` with `fit_input`.

    Parameters
    ----------
    previous : RiskModel or None
    fit_input : FitInput
    estimator_name, n_samplings, n_clusters
        Those of the current fit, which `previous` must match. None accepts any `n_samplings`.
    is_auto_count : bool
        Whether `n_clusters` was derived from the data, so that the previous count may differ.
    reassign : bool
        See `WarmStart`.

    Returns
    -------
    WarmStart or None
        None if `previous` is None, covers under half of the members, or has a cluster count outside
        `CLUSTER_COUNT_TOLERANCE`.

    Raises
    ------
    ValueError
        If `previous` has another estimator, form or shape, or was fitted to later dates.
    """
    if previous is None:
        return None
    metadata, form = previous.metadata, get_base_form(previous.form)
    if not (isinstance(form, Ensemble) and metadata["estimator"] == estimator_name):
        raise ValueError(f"previous must be an uncompressed {estimator_name} model with no tail.")
    previous_samplings, previous_clusters = form.factors.shape[:2]
    has_same_clusters = is_auto_count or previous_clusters == n_clusters
    if n_samplings not in (None, previous_samplings) or not has_same_clusters:
        raise ValueError(
            f"previous has n_samplings={previous_samplings} and n_clusters={previous_clusters}, "
            f"but this fit has {n_samplings} and {n_clusters}. "
            "Keep the parameters, or fit without previous."
        )
    backend, panel, members = fit_input.backend, fit_input.panel, fit_input.data.member_indices
    previous_age = metadata["age"]
    age = previous_age + _count_new_days(panel.dates, metadata["last_date"])
    previous_indices: IntArray = previous.assets.get_indexer(panel.assets)
    if len(previous.cash):  # Cash has no cluster.
        previous_indices[panel.assets.isin(previous.cash)] = -1
    previous_indices = fit_input.sort_assets(previous_indices)
    if members is not None:
        previous_indices = previous_indices[backend.to_host(members)]
    if (previous_indices >= 0).mean() < 0.5:
        return None
    if abs(previous_clusters - n_clusters) > max(1, CLUSTER_COUNT_TOLERANCE * n_clusters):
        return None
    labels = transfer_array(form.labels, backend.on_device)
    return WarmStart(labels, previous_indices, previous_clusters, previous_age, age, reassign)


def _count_new_days(dates: pd.Index | None, previous_last_date: str | None) -> int:
    """Count the `dates` after `previous_last_date`. Return 1 if either fit is undated."""
    if not isinstance(dates, pd.DatetimeIndex) or previous_last_date is None:
        return 1
    if dates.max() < pd.Timestamp(previous_last_date):
        raise ValueError(
            f"previous was fitted to data up to {previous_last_date}, "
            "which is later than these returns."
        )
    return int((dates > pd.Timestamp(previous_last_date)).sum())
