"""Consensus clustering, and clusterers from other libraries."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest
from sklearn.cluster import DBSCAN, AgglomerativeClustering, KMeans
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture import GaussianMixture
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer

from gpu_mlrisk import BackendUnavailableError, MLRiskCovariance
from gpu_mlrisk.backends import is_on_device, to_host, transfer_array
from gpu_mlrisk.fitting.clusterings import compute_consensus
from mlrisk_kernels import load_backend
from tests.helpers import oracle
from tests.helpers.oracle import assert_close


def test_consensus_corrects_the_errors_of_single_runs(backend):
    rng = np.random.default_rng(0)
    true_labels = np.arange(60) % 3
    points = 10 * np.eye(3)[true_labels] + rng.normal(size=(60, 3))
    # Each run permutes the cluster numbers, and mislabels three points that no other run does.
    labels = np.array([rng.permutation(3)[true_labels] for _ in range(5)], np.int32)
    for run in range(5):
        mislabeled = slice(3 * run, 3 * run + 3)
        labels[run, mislabeled] = (labels[run, mislabeled] + 1) % 3
    kernels = load_backend(backend)
    consensus = compute_consensus(
        kernels, kernels.xp.asarray(points), kernels.xp.asarray(labels), (0, 0), slice(0, 1)
    )
    assert adjusted_rand_score(true_labels, kernels.to_host(consensus)[0]) == 1


@pytest.mark.parametrize(
    "clusterer",
    [
        KMeans(5),
        AgglomerativeClustering(5),
        DBSCAN(eps=0.8, min_samples=2),
        GaussianMixture(3, covariance_type="spherical"),
        make_pipeline(Normalizer(), KMeans(5)),
    ],
    ids=lambda clusterer: type(clusterer).__name__,
)
def test_scikit_learn_clusterer_is_cloned_and_matches_the_oracle(backend, returns, clusterer):
    estimator = MLRiskCovariance(n_samplings=2, clusterer=clusterer, backend=backend).fit(returns)
    labels = estimator.labels_
    assert_close(estimator.covariance_, oracle.build_covariance(returns, labels))
    assert np.array_equal(estimator.fit(returns).labels_, labels)
    assert not hasattr(clusterer, "n_features_in_")


@pytest.mark.parametrize(("n_clusters", "expected"), [("auto", 3), (7, 7)])
def test_clusterer_receives_explicit_n_clusters_and_distinct_seeds(returns, n_clusters, expected):
    estimator = MLRiskCovariance(n_clusters, 4, clusterer=KMeans(3, random_state=1), n_consensus=2)
    labels = estimator.fit(returns).labels_[0]
    assert labels.max() + 1 == expected
    assert len(np.unique(labels, axis=0)) > 1


def test_clusterer_receives_the_features_of_the_paper(returns):
    received_features = []

    class RecordingClusterer:
        def fit_predict(self, features):
            received_features.append(features)
            return np.arange(len(features)) % 2

    MLRiskCovariance(n_samplings=1, clusterer=RecordingClusterer()).fit(returns)
    assert_close(received_features[0], oracle.compute_features(returns.to_numpy()), 1e-13)


def test_cuml_receives_float32_features_without_a_transfer(backend, returns, monkeypatch):
    calls = []

    class FakeCumlKMeans(KMeans):
        __module__ = "cuml.cluster.kmeans"

        def __init__(self, *, n_clusters, oversampling_factor, n_init, tol, random_state=None):
            super().__init__(n_clusters, n_init=n_init, tol=tol, random_state=random_state)
            self.oversampling_factor = oversampling_factor

        def fit_predict(self, features):
            calls.append((is_on_device(features), features.dtype, self.n_clusters))
            return transfer_array(super().fit_predict(to_host(features)), is_on_device(features))

    monkeypatch.setitem(sys.modules, "cuml", SimpleNamespace())
    monkeypatch.setitem(sys.modules, "cuml.cluster", SimpleNamespace(KMeans=FakeCumlKMeans))
    estimator = MLRiskCovariance(n_samplings=2, clusterer="cuml", backend=backend).fit(returns)
    assert calls == [(backend == "cuda", np.float32, 6)] * 2
    assert_close(estimator.covariance_, oracle.build_covariance(returns, estimator.labels_))


def test_real_cuml_matches_the_oracle(returns):
    pytest.importorskip("cuml")
    estimator = MLRiskCovariance(n_samplings=2, clusterer="cuml", backend="cuda").fit(returns)
    assert_close(estimator.covariance_, oracle.build_covariance(returns, estimator.labels_))


def test_missing_cuml_error_names_the_package(returns, monkeypatch):
    monkeypatch.setitem(sys.modules, "cuml.cluster", None)
    with pytest.raises(BackendUnavailableError, match="pip install cuml"):
        MLRiskCovariance(clusterer="cuml").fit(returns)
