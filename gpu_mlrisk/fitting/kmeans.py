"""Batched k-means: greedy k-means++ seeding, then a fixed number of Lloyd passes.

The seeding determines the model's quality and convergence does not, so there is no convergence
test to synchronize on.
"""

import math

import numpy as np

from mlrisk_kernels import Backend, FloatArray, IntArray, Points

N_PASSES = 5
SEEDING_POINTS = 6400
"""Above this many points (or 64 per cluster), each run selects its seeds from its own sample."""
TRAINING_POINTS = 2**16
"""Above this many points (or 512 per cluster), the centers are fitted to a sample."""

type StreamKey = tuple[int, ...]
"""The seed of a random stream: the fit's seed, followed by indices that identify the stream."""


def count_trials(n_clusters: int) -> int:
    """Return the number of candidates that greedy k-means++ evaluates per center."""
    return 2 + int(math.log(n_clusters))


def draw_uniform(stream_key: StreamKey, runs: slice, shape: tuple[int, ...]) -> FloatArray:
    """Return (n_runs, *shape) uniform draws on the host, independent of how runs are batched."""
    bit_generator = np.random.PCG64(stream_key)
    bit_generator.advance(runs.start * math.prod(shape))
    return np.random.Generator(bit_generator).random((runs.stop - runs.start, *shape))


class KMeans:
    """Independent k-means runs on (n_points, n_features) `features`.

    Attributes
    ----------
    bytes_per_run : int
        The scratch memory of one run.
    """

    def __init__(
        self, backend: Backend, features: FloatArray, n_clusters: int, stream_key: StreamKey
    ) -> None:
        n_points, n_features = features.shape
        self._xp = backend.xp
        self._stream_key = stream_key
        self._draw_shape = (n_clusters, count_trials(n_clusters))
        self._window_size = min(n_points, max(SEEDING_POINTS, 64 * n_clusters))
        self._points = backend.prepare_points(features)
        self._training_points = self._seeding_points = self._points
        if self._window_size < n_points:
            sample_size = min(n_points, max(TRAINING_POINTS, 512 * n_clusters))
            rng = np.random.default_rng((*stream_key, 1))
            sample_indices = rng.choice(n_points, sample_size, replace=False)
            self._training_points = backend.prepare_points(
                features[self._xp.asarray(sample_indices)]
            )
            # The runs' windows overlap within one pool, so that a back end can reuse distances.
            pool_size = 3 * self._window_size // 2
            self._seeding_points = backend.prepare_points(self._training_points.rows[:pool_size])
        self.bytes_per_run: int = 8 * (n_points + 8 * self._window_size + n_clusters * n_features)

    def select_centers(self, runs: slice) -> FloatArray:
        """Return the (n_runs, n_clusters, n_features) initial centers."""
        draws = self._xp.asarray(draw_uniform(self._stream_key, runs, self._draw_shape))
        seed_indices = self._seeding_points.select_seeds(draws, self._window_size)
        centers: FloatArray = self._xp.ascontiguousarray(self._seeding_points.rows[seed_indices])
        return centers

    def __call__(self, runs: slice) -> IntArray:
        """Return the (n_runs, n_points) labels of a slice of runs."""
        centers = run_lloyd(self._training_points, self.select_centers(runs), N_PASSES - 1)
        return self._points.assign_labels(centers)


def run_lloyd(points: Points, centers: FloatArray, n_updates: int) -> FloatArray:
    """Assign `points` and update `centers` in place, `n_updates` times. Return `centers`."""
    for _ in range(n_updates):
        points.update_centers(centers, points.assign_labels(centers))
    return centers
