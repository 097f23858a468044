"""The stages from clusterings to an averaged ensemble, for the paper's and the adaptive model.

A sampling is one clustering of the assets, with a factor model that has one factor per cluster.
"""

from dataclasses import dataclass, replace

from mlrisk_kernels import Backend, FloatArray, IntArray

from ..data.standardization import StandardizedReturns
from ..model.ensemble import Ensemble
from .averaging import (
    FactorModels,
    average_factor_models,
    compute_sampling_weights,
    restore_market_correlation,
)
from .batching import BatchRunner, ignore_progress
from .clusterings import compute_clusterings
from .config import FitConfig, require_cluster_limit
from .factors import assign_remaining_assets, compute_principal_axes, compute_sample_factors
from .iterations import compute_model_factors
from .memory import estimate_ml_memory, require_fit_memory
from .warm_start import WarmStart


@dataclass(frozen=True)
class SamplingFitter:
    """Clusters `data` as the validated `config` specifies, and fits a factor model per sampling.

    With `feature_rank`, the clustering uses only that many principal components of the features.
    """

    runner: BatchRunner
    data: StandardizedReturns
    config: FitConfig
    feature_rank: int | None = None

    @property
    def backend(self) -> Backend:
        return self.runner.backend

    def fit_factor_models(self, warm_start: WarmStart | None) -> FactorModels:
        """Fit the first iteration's factor models to the sample correlations."""
        labels, n_clusters = self._select_labels(0, warm_start)
        labels, factors = self._fit_sample_factors(self.runner, labels, n_clusters)
        loadings = self.backend.project_rows(self.data.compact_series, labels, factors)
        return FactorModels(labels, loadings, factors)

    def average_first_iteration(self, models: FactorModels) -> tuple[Ensemble, FloatArray]:
        """Average `models` in place. Return the ensemble and the (n_samplings,) weights."""
        ensemble, weights = self._average_models(models)
        return restore_market_correlation(ensemble, weights, self.data), weights

    def fit_later_iteration(
        self, iteration: int, previous: Ensemble
    ) -> tuple[Ensemble, FloatArray]:
        """Recluster, fit factor models to the correlations of `previous`, and average them."""
        labels, n_clusters = self._select_labels(iteration, None)
        if not self._covers_all_assets(labels):
            # These factors only label the non-members, so they are not a stage of the progress.
            silent_runner = replace(self.runner, progress=ignore_progress)
            labels = self._fit_sample_factors(silent_runner, labels, n_clusters)[0]
        loadings, factors = compute_model_factors(self.runner, previous, labels, n_clusters)
        return self._average_models(FactorModels(labels, loadings, factors))

    def _select_labels(self, iteration: int, warm_start: WarmStart | None) -> tuple[IntArray, int]:
        """Return the labels and the number of clusters.

        Fixed labels have shape (n_samplings, n_assets), and the others (n_samplings, n_members).
        """
        runner, data, config = self.runner, self.data, self.config
        if config.fixed_labels is not None:
            return self.backend.xp.asarray(config.fixed_labels[iteration]), int(config.n_clusters)
        features = self._compute_features()
        if warm_start is not None:
            labels = warm_start.update_labels(runner, features, data.daily_series.shape[1], config)
            return labels, warm_start.n_clusters
        labels = compute_clusterings(runner, features, config, iteration)
        if config.clusterer is None:
            return labels, config.resolve_cluster_count(labels.shape[1])
        # An external clusterer can return more clusters than the pipeline's checks assumed.
        n_clusters = int(labels.max()) + 1
        n_assets, n_days = data.daily_series.shape
        require_cluster_limit(n_clusters)
        estimate = estimate_ml_memory(config, self.backend, n_days, n_assets, n_clusters)
        require_fit_memory(self.backend, n_assets, estimate)
        return labels, n_clusters

    def _compute_features(self) -> FloatArray:
        features = self.data.compute_features()
        if self.feature_rank is None or features.shape[1] <= self.feature_rank:
            return features
        return features @ compute_principal_axes(features, self.feature_rank)

    def _covers_all_assets(self, labels: IntArray) -> bool:
        return bool(labels.shape[1] == len(self.data.compact_series))

    def _fit_sample_factors(
        self, runner: BatchRunner, labels: IntArray, n_clusters: int
    ) -> tuple[IntArray, FloatArray]:
        """Return the (n_samplings, n_assets) labels of all assets, and the members' factors."""
        if self._covers_all_assets(labels):
            member_labels = self.data.select_members(labels.T).T
            return labels, compute_sample_factors(runner, self.data, member_labels, n_clusters)
        factors = compute_sample_factors(runner, self.data, labels, n_clusters)
        return assign_remaining_assets(self.backend, self.data, labels, factors), factors

    def _average_models(self, models: FactorModels) -> tuple[Ensemble, FloatArray]:
        weights = compute_sampling_weights(self.backend, self.config.weights, self.data, models)
        return average_factor_models(self.backend, models, weights), weights
