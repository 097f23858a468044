"""The `numpy` back end: the definition of each primitive, and a fallback that needs no compiler."""

import tracemalloc
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cached_property
from typing import cast

import numpy as np
import scipy.linalg
import scipy.sparse

from . import host
from .interface import Backend, FloatArray, IntArray, Membership, Points

BATCH_BYTES = 2**28
"""The scratch memory of one batch of runs."""


def _build_sparse_matrix(
    labels: IntArray, n_clusters: int, weights: FloatArray
) -> scipy.sparse.csc_array:
    """Stack the K x N membership matrices of the M runs into one (M * K, N) matrix."""
    n_runs, n_points = labels.shape
    row_indices = labels + n_clusters * np.arange(n_runs)[:, None]
    column_starts = n_runs * np.arange(n_points + 1)
    entries = weights.T.ravel(), row_indices.T.ravel(), column_starts
    return scipy.sparse.csc_array(entries, shape=(n_runs * n_clusters, n_points))


def _group_by_cluster(labels: IntArray) -> list[tuple[np.integer, IntArray]]:
    """Return the label and the member indices of each non-empty cluster of one run."""
    order = np.argsort(labels, kind="stable")
    unique_labels, starts = np.unique(labels[order], return_index=True)
    return list(zip(unique_labels, np.split(order, starts[1:]), strict=True))


class NumpyPoints(Points):
    """Points stored as C-contiguous rows."""

    def select_seeds(self, draws: FloatArray, window: int) -> IntArray:
        window_starts = self.compute_window_starts(draws, window)
        seed_indices = np.empty(draws.shape[:2], np.int32)
        for run, (start, run_draws) in enumerate(zip(window_starts, draws, strict=True)):
            rows = self.rows[start : start + window]
            squared_norms = (rows * rows).sum(axis=1)
            min_distances = np.full(len(rows), np.inf, np.float32)
            for k, uniforms in enumerate(run_draws):
                prefix_sums = np.cumsum(
                    min_distances if k else np.ones(len(rows)), dtype=np.float64
                )
                targets = (uniforms if k else uniforms[:1]) * prefix_sums[-1]
                trials = np.minimum(np.searchsorted(prefix_sums, targets, side="right"), window - 1)
                distances = (
                    squared_norms[trials, None] + squared_norms - 2 * (rows[trials] @ rows.T)
                )
                distances = np.clip(distances, 0, min_distances)
                best_trial = distances.sum(axis=1).argmin()
                seed_indices[run, k] = start + trials[best_trial]
                min_distances = distances[best_trial]
        return seed_indices

    def assign_labels(self, centers: FloatArray) -> IntArray:
        labels = [
            ((run_centers * run_centers).sum(axis=1) / 2 - self.rows @ run_centers.T).argmin(axis=1)
            for run_centers in centers
        ]
        return np.array(labels, np.int32)

    def update_centers(self, centers: FloatArray, labels: IntArray) -> None:
        indicator = _build_sparse_matrix(labels, centers.shape[1], np.ones(labels.shape))
        counts = indicator.sum(axis=1).reshape(*centers.shape[:2], 1)
        sums = (indicator @ self.rows).reshape(centers.shape)
        np.divide(sums, counts, out=centers, where=counts > 0)


class NumpyMembership(Membership):
    """Products computed with one SciPy sparse matrix for all runs."""

    @cached_property
    def _matrix(self) -> scipy.sparse.csc_array:
        return _build_sparse_matrix(self.labels, self.n_clusters, self.weights)

    def sum_by_cluster(self, values: FloatArray) -> FloatArray:
        sums: FloatArray = self._matrix @ values
        return sums.reshape(len(self.labels), self.n_clusters, -1)

    def gather_to_points(self, table: FloatArray) -> FloatArray:
        sums: FloatArray = self._matrix.T @ table.reshape(-1, table.shape[2])
        return sums

    def multiply_blocks(self, matrix: FloatArray) -> FloatArray:
        out = np.zeros(self.labels.shape)
        for run in range(len(self.labels)):
            weights = self.weights[run]
            for _, members in _group_by_cluster(self.labels[run]):
                if weights[members].any():
                    out[run, members] = matrix[np.ix_(members, members)] @ weights[members]
        return out

    def add_dense(self, out: FloatArray, tables: FloatArray) -> None:
        for labels, weights, table in zip(self.labels, self.weights, tables, strict=True):
            out += np.outer(weights, weights) * table[labels][:, labels]


class NumpyBackend(Backend):
    """The single-threaded reference back end."""

    name = "numpy"
    xp = np
    on_device = False
    steps_per_check = 1

    def describe_hardware(self) -> str:
        return f"NumPy {np.__version__}, 1 thread"

    def to_host[ArrayT: np.ndarray](self, array: ArrayT) -> ArrayT:
        return cast(ArrayT, np.asarray(array))

    def get_free_memory(self) -> int:
        return host.get_free_memory()

    def measure_peak_memory(self, function: Callable[[], object]) -> int:
        tracemalloc.start()
        try:
            function()
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    def synchronize(self) -> None:
        """Do nothing: every operation of this back end is synchronous."""

    def get_batch_size(self, bytes_per_run: int) -> int:
        return max(1, BATCH_BYTES // bytes_per_run)

    def limit_blas_threads(self) -> AbstractContextManager[None]:
        return host.limit_blas_threads()

    def prepare_points(self, rows: FloatArray) -> Points:
        return NumpyPoints(np.ascontiguousarray(rows, np.float32))

    def build_membership(
        self, labels: IntArray, n_clusters: int, weights: FloatArray
    ) -> Membership:
        return NumpyMembership(labels, n_clusters, weights)

    def compute_leading_vectors(
        self, rows: FloatArray, labels: IntArray, n_clusters: int
    ) -> FloatArray:
        vectors = np.zeros((len(labels), n_clusters, rows.shape[1]))
        for run in range(len(labels)):
            for k, members in _group_by_cluster(labels[run]):
                block = rows[members]
                # Decompose the smaller of the two Gram matrices.
                if len(block) < block.shape[1]:
                    vector = np.linalg.eigh(block @ block.T)[1][:, -1] @ block
                else:
                    vector = np.linalg.eigh(block.T @ block)[1][:, -1]
                vectors[run, k] = vector / np.linalg.norm(vector)
        return vectors

    def project_rows(self, rows: FloatArray, labels: IntArray, vectors: FloatArray) -> FloatArray:
        runs = zip(labels, vectors, strict=True)
        return np.array([(rows * table[run_labels]).sum(axis=1) for run_labels, table in runs])

    def compute_cholesky(self, matrix: FloatArray) -> FloatArray:
        factor: FloatArray = scipy.linalg.cholesky(matrix.T, lower=True, check_finite=False)
        return factor

    def solve_cholesky(self, factor: FloatArray, columns: FloatArray) -> FloatArray:
        solution: FloatArray = scipy.linalg.cho_solve((factor, True), columns, check_finite=False)
        return solution

    def invert_cholesky(self, factor: FloatArray) -> FloatArray:
        lower_triangle = scipy.linalg.lapack.dpotri(factor, lower=True)[0]
        inverse: FloatArray = np.add(lower_triangle, lower_triangle.T, order="C")
        np.fill_diagonal(inverse, lower_triangle.diagonal())
        return inverse
