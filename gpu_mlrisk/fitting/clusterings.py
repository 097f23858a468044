"""One iteration's clusterings: by built-in k-means or an external clusterer, with consensus."""

from collections.abc import Callable
from typing import cast

import numpy as np

from mlrisk_kernels import Backend, BackendUnavailableError, FloatArray, IntArray

from ..backends import to_host, transfer_array
from ..data.standardization import compact_rows
from .batching import BatchRunner
from .config import Clusterer, FitConfig, resolve_seed
from .kmeans import KMeans, StreamKey, draw_uniform

type BatchClusterer = Callable[[slice], IntArray]
"""Maps a slice of runs to their (n_runs, n_points) int32 labels."""


def compute_clusterings(
    runner: BatchRunner, features: FloatArray, config: FitConfig, stream_index: int
) -> IntArray:
    """Return (n_samplings, n_points) labels for (n_points, n_days) features.

    `config` is validated. Each `stream_index`, such as an iteration, has its own random stream.
    """
    backend = runner.backend
    n_consensus = config.n_consensus
    stream_key = (resolve_seed(config.random_state), stream_index)
    bytes_per_sampling = None
    cluster_runs: BatchClusterer
    if config.clusterer is None:
        features = compact_rows(features)
        n_clusters = config.resolve_cluster_count(len(features))
        cluster_runs = kmeans = KMeans(backend, features, n_clusters, (*stream_key, 0))
        if n_consensus == 1:
            bytes_per_sampling = kmeans.bytes_per_run
    else:
        cluster_runs = _wrap_external_clusterer(backend, features, config, (*stream_key, 0))

    def cluster_batch(batch: slice) -> tuple[IntArray]:
        labels = cluster_runs(slice(batch.start * n_consensus, batch.stop * n_consensus))
        if n_consensus > 1:
            labels = compute_consensus(backend, features, labels, stream_key, batch)
        return (labels,)

    return runner.map_batches("clusters", cluster_batch, bytes_per_sampling)[0]


def compute_consensus(
    backend: Backend,
    features: FloatArray,
    labels: IntArray,
    stream_key: StreamKey,
    sampling: slice,
) -> IntArray:
    """Reduce the (n_runs, n_points) labels of one `sampling` to (1, n_points) by majority vote.

    The runs number their clusters independently, so their centers are first clustered into groups.
    Each run then votes for the group of the point's cluster.
    """
    xp = backend.xp
    n_clusters = int(labels.max()) + 1
    membership = backend.build_membership(labels, n_clusters, xp.ones(labels.shape))
    sizes = membership.sum_by_cluster(xp.ones((len(features), 1))).ravel()
    nonempty = xp.flatnonzero(sizes)
    centers = (
        membership.sum_by_cluster(features).reshape(len(sizes), -1)[nonempty]
        / sizes[nonempty, None]
    )
    center_groups = KMeans(backend, centers, n_clusters, (*stream_key, 1))(sampling)[0]
    one_hot_groups = xp.zeros((len(sizes), n_clusters))
    one_hot_groups[nonempty, center_groups] = 1
    votes = membership.gather_to_points(one_hot_groups.reshape(len(labels), n_clusters, n_clusters))
    consensus_labels: IntArray = votes.argmax(axis=1).astype(np.int32)[None]
    return consensus_labels


def _create_cuml_kmeans(features: FloatArray, n_clusters: int) -> Clusterer:
    try:
        from cuml.cluster import KMeans
    except (ImportError, RuntimeError) as error:
        raise BackendUnavailableError(
            f"clusterer='cuml' cannot run here ({error}). It needs an NVIDIA GPU and cuML: "
            "pip install cuml-cu13 (the 'cuml' extra), or cuml-cu12 with a CUDA 12 driver."
        ) from error
    # cuML's tolerance is absolute: scale it by the feature variance, as scikit-learn does.
    tolerance = 1e-4 * float(features.var(axis=0).mean()) or 1e-4
    # With oversampling_factor=0, cuML seeds by k-means++.
    clusterer: Clusterer = KMeans(
        n_clusters=n_clusters, oversampling_factor=0, n_init=1, tol=tolerance
    )
    return clusterer


def _wrap_external_clusterer(
    backend: Backend, features: FloatArray, config: FitConfig, stream_key: StreamKey
) -> BatchClusterer:
    """Return a function that fits one clone of `config.clusterer` per run, each with its seed."""
    from sklearn.base import clone

    n_clusters = config.resolve_cluster_count(len(features))
    if isinstance(config.clusterer, str):
        template = _create_cuml_kmeans(features, n_clusters)
    else:
        template = cast(Clusterer, config.clusterer)  # fixed labels are never clustered
    is_cuml = type(template).__module__.partition(".")[0] == "cuml"
    features = features.astype(np.float32) if is_cuml else to_host(features)
    parameter_names = list(template.get_params()) if hasattr(template, "get_params") else []

    def fit_clone(seed: int) -> IntArray:
        overrides = {"random_state": seed}
        if config.n_clusters != "auto":
            overrides["n_clusters"] = n_clusters
        clusterer = clone(template, safe=False)
        # A pipeline's parameters are named step__parameter.
        parameters = {
            name: overrides[suffix]
            for name in parameter_names
            if (suffix := name.split("__")[-1]) in overrides
        }
        if parameters:
            clusterer.set_params(**parameters)
        labels = to_host(clusterer.fit_predict(features.copy()))
        if labels.shape != (len(features),):
            raise ValueError(
                f"clusterer returned labels of shape {labels.shape} for {len(features)} assets."
            )
        return np.unique(labels, return_inverse=True)[1]

    def cluster_runs(runs: slice) -> IntArray:
        seeds = (draw_uniform(stream_key, runs, ()) * 2**31).astype(int).tolist()
        labels = np.array([fit_clone(seed) for seed in seeds], np.int32)
        return transfer_array(labels, backend.on_device)

    return cluster_runs
