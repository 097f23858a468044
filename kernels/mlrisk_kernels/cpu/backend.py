"""Lay out arrays for the Numba kernels, allocate their scratch memory, and run them on threads."""

import math
from functools import cached_property

import numba
import numpy as np
from numpy.typing import NDArray

from ..interface import BoolArray, FloatArray, IntArray, Membership, Points
from ..lanczos_settings import MAX_STEPS
from ..reference import NumpyBackend
from . import cholesky, compile_notice, kmeans, lanczos, products
from .simd import FLOAT32_LANES, FLOAT64_LANES
from .threads import get_thread_count, run_slices

MAX_PRECOMPUTED_POINTS = 6000
"""Up to this many points, the runs may share a float32 table of all distances (144 MB)."""
CACHE_LINE_BYTES = 64

compile_notice.register_compile_listener()


def _allocate_aligned(*shape: int, dtype: type[np.floating] = np.float64) -> FloatArray:
    """Return zeros aligned to a cache line, because a vector that spans two needs two loads."""
    n_bytes = math.prod(shape) * np.dtype(dtype).itemsize
    buffer = np.zeros(n_bytes + CACHE_LINE_BYTES, np.uint8)
    start = -buffer.ctypes.data % CACHE_LINE_BYTES
    return buffer[start : start + n_bytes].view(dtype).reshape(shape)


def _round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


def _pad_rows(array: FloatArray) -> FloatArray:
    """Return an aligned float64 copy, with the last axis zero-padded to whole SIMD vectors."""
    out = _allocate_aligned(*array.shape[:-1], _round_up(array.shape[-1], FLOAT64_LANES))
    out[..., : array.shape[-1]] = array
    return out


def _ensure_c_array[Scalar: np.generic](array: NDArray[Scalar]) -> NDArray[Scalar]:
    """Return `array` if it is C-contiguous, aligned and writable, and otherwise such a copy.

    Numba compiles a separate specialization for each layout, and for read-only arrays.
    """
    return array if array.flags.carray else np.array(array, order="C")


class NumbaPoints(Points):
    """Points stored both as padded rows and as the transposed tiles of `kmeans.py`."""

    def __init__(self, rows: FloatArray) -> None:
        n_points, n_coordinates = rows.shape
        n_padded = _round_up(n_points, FLOAT32_LANES)
        width = _round_up(n_coordinates + 1, FLOAT32_LANES)
        padded = _allocate_aligned(n_padded, width, dtype=np.float32)
        padded[:n_points, :n_coordinates] = rows
        padded[:, n_coordinates] = 1
        coordinates = padded[:, :n_coordinates]
        super().__init__(coordinates[:n_points])
        self._padded_rows = padded[:n_points]
        n_tiles = n_padded // FLOAT32_LANES
        self._tiles = _allocate_aligned(n_tiles, n_coordinates, FLOAT32_LANES, dtype=np.float32)
        transposed = coordinates.reshape(-1, FLOAT32_LANES, n_coordinates).swapaxes(1, 2)
        np.negative(transposed, self._tiles)
        self._half_norms = _allocate_aligned(n_padded, dtype=np.float32)
        self._half_norms[:] = np.einsum("it,it->i", coordinates, coordinates) / 2

    @cached_property
    def _distance_table(self) -> FloatArray:
        """Half the squared distance between each pair of points, of shape (N, padded N)."""
        n_points = len(self.rows)
        table = _allocate_aligned(n_points, len(self._half_norms), dtype=np.float32)
        arrays = np.arange(n_points), self._padded_rows, self._tiles, self._half_norms, table
        run_slices(
            lambda start, stop: kmeans.compute_distances(start, stop, *arrays),
            n_points,
            self._estimate_cycles(n_points),
        )
        return table

    def _estimate_cycles(self, n_centers: int) -> float:
        """Estimate the CPU cycles for the distances from all points to `n_centers` centers."""
        return n_centers * self._tiles.size / 16

    def select_seeds(self, draws: FloatArray, window: int) -> IntArray:
        draws = _ensure_c_array(draws)
        width = _round_up(window, FLOAT32_LANES)
        n_runs, n_clusters, n_trials = draws.shape
        seed_indices = np.empty((n_runs, n_clusters), np.int32)
        window_starts = self.compute_window_starts(draws, window)
        # The table is bit-identical to distances computed on demand, so it changes no result.
        is_precomputed = window == len(self.rows) <= min(MAX_PRECOMPUTED_POINTS, draws.size // 2)
        shared_distances = self._distance_table if is_precomputed else None

        def process_runs(start: int, stop: int) -> None:
            distances = shared_distances
            if distances is None:
                distances = _allocate_aligned(n_trials, width, dtype=np.float32)
            min_distances = _allocate_aligned(width, dtype=np.float32)
            tile_prefix_sums = np.empty(width // FLOAT32_LANES + 1)
            trials = np.empty(n_trials, np.intp)
            kmeans.select_seeds(
                draws[start:stop],
                window_starts[start:stop],
                window,
                self._padded_rows,
                self._tiles,
                self._half_norms,
                distances,
                is_precomputed,
                min_distances,
                tile_prefix_sums,
                trials,
                seed_indices[start:stop],
            )

        run_slices(process_runs, n_runs, self._estimate_cycles(draws.size))
        return seed_indices

    def assign_labels(self, centers: FloatArray) -> IntArray:
        centers = _ensure_c_array(centers)
        n_runs, n_clusters, _ = centers.shape
        labels = np.empty((n_runs, len(self.rows)), np.int32)

        def process_runs(start: int, stop: int) -> None:
            batch = centers[start:stop]
            half_norms = np.einsum("mkt,mkt->mk", batch, batch) / 2
            lane_buffer = np.empty(FLOAT32_LANES, np.float32)
            kmeans.assign_labels(self._tiles, batch, half_norms, lane_buffer, labels[start:stop])

        run_slices(process_runs, n_runs, self._estimate_cycles(n_runs * n_clusters))
        return labels

    def update_centers(self, centers: FloatArray, labels: IntArray) -> None:
        rows = self._padded_rows
        labels = _ensure_c_array(labels)

        def process_runs(start: int, stop: int) -> None:
            sums = _allocate_aligned(centers.shape[1], rows.shape[1], dtype=np.float32)
            kmeans.update_centers(rows, labels[start:stop], sums, centers[start:stop])

        run_slices(process_runs, len(labels), len(labels) * rows.size / 8)


class NumbaMembership(Membership):
    """Products computed directly from C-contiguous `labels` and `weights`."""

    def sum_by_cluster(self, values: FloatArray) -> FloatArray:
        n_runs = len(self.labels)
        n_columns = values.shape[1]
        if n_columns == 1:
            kernel = products.sum_vector_by_cluster
            values = _ensure_c_array(values[:, 0])
        else:
            kernel = products.sum_matrix_by_cluster
            values = _pad_rows(values)
        out = _allocate_aligned(n_runs, self.n_clusters, *values.shape[1:])

        def process_runs(start: int, stop: int) -> None:
            kernel(self.labels[start:stop], self.weights[start:stop], values, out[start:stop])

        run_slices(process_runs, n_runs, self.labels.size * (1 + n_columns // 4))
        return out.reshape(n_runs, self.n_clusters, -1)[:, :, :n_columns]

    def gather_to_points(self, table: FloatArray) -> FloatArray:
        n_points = self.labels.shape[1]
        n_columns = table.shape[2]
        if n_columns == 1:
            kernel = products.gather_vector_to_points
            table = _ensure_c_array(table[:, :, 0])
        else:
            kernel = products.gather_matrix_to_points
            table = _pad_rows(table)
        out = _allocate_aligned(n_points, *table.shape[2:])
        run_slices(
            lambda start, stop: kernel(start, stop, self.labels, self.weights, table, out),
            n_points,
            self.labels.size * (1 + n_columns // 4),
        )
        return out.reshape(n_points, -1)[:, :n_columns]

    def multiply_blocks(self, matrix: FloatArray) -> FloatArray:
        n_runs, n_points = self.labels.shape
        order = np.empty_like(self.labels)
        starts = np.empty((n_runs, self.n_clusters + 2), np.int32)
        for run in range(n_runs):
            products.sort_members(self.labels[run], order[run], starts[run])
        has_weight = self._find_weighted_clusters()
        sorted_weights = np.take_along_axis(self.weights, order, axis=1)
        out = np.zeros((n_runs, n_points))
        matrix = _ensure_c_array(matrix)
        arrays = self.labels, order, starts, sorted_weights, has_weight, matrix, out
        run_slices(
            lambda start, stop: products.multiply_blocks(start, stop, *arrays),
            n_points,
            self.labels.size * n_points / self.n_clusters,
        )
        return out

    def _find_weighted_clusters(self) -> BoolArray:
        """Return the (M, K) mask of the clusters that have a nonzero weight."""
        ones = np.ones((self.labels.shape[1], 1))
        return self.replace_weights(np.abs(self.weights)).sum_by_cluster(ones)[:, :, 0] > 0

    def add_dense(self, out: FloatArray, tables: FloatArray) -> None:
        labels = _ensure_c_array(self.labels.T)
        weights = _ensure_c_array(self.weights.T)
        tables = _ensure_c_array(tables)
        strip_starts = np.arange(0, len(out), products.STRIP_WIDTH)
        n_partitions = min(get_thread_count(), len(strip_starts))

        def process_partitions(start: int, stop: int) -> None:
            panel = _allocate_aligned(len(tables) * self.n_clusters + 1, products.STRIP_WIDTH)
            for partition in range(start, stop):
                # Strips get shorter from left to right, so round-robin balances the load.
                partition_starts = strip_starts[partition::n_partitions].copy()
                products.add_dense(partition_starts, labels, weights, tables, panel, out)

        run_slices(process_partitions, n_partitions, len(tables) * out.size / 8)


class NumbaBackend(NumpyBackend):
    """The multithreaded CPU back end."""

    name = "numba"

    def describe_hardware(self) -> str:
        register_bits = FLOAT32_LANES * 16
        return (
            f"Numba {numba.__version__}, {get_thread_count()} threads, {register_bits}-bit vectors"
        )

    def get_batch_size(self, bytes_per_run: int) -> int:
        return _round_up(super().get_batch_size(bytes_per_run), get_thread_count())

    def prepare_points(self, rows: FloatArray) -> Points:
        return NumbaPoints(rows)

    def build_membership(
        self, labels: IntArray, n_clusters: int, weights: FloatArray
    ) -> Membership:
        return NumbaMembership(_ensure_c_array(labels), n_clusters, _ensure_c_array(weights))

    def sum_by_cluster_pair(
        self, membership: Membership, groups: IntArray, n_groups: int, values: FloatArray
    ) -> FloatArray:
        labels, weights = membership.labels, membership.weights
        groups = _ensure_c_array(groups)
        values = _ensure_c_array(values)
        out = np.zeros((len(labels), membership.n_clusters, n_groups))

        def process_runs(start: int, stop: int) -> None:
            runs = slice(start, stop)
            products.sum_by_cluster_pair(labels[runs], weights[runs], groups, values, out[runs])

        run_slices(process_runs, len(labels), 2 * labels.size)
        return out

    def compute_leading_vectors(
        self, rows: FloatArray, labels: IntArray, n_clusters: int
    ) -> FloatArray:
        out = np.empty((len(labels), n_clusters, rows.shape[1]))
        rows = _pad_rows(rows)
        labels = _ensure_c_array(labels)
        n_rows, width = rows.shape
        gram_width = min(width, lanczos.MAX_GRAM_WIDTH)

        def process_runs(start: int, stop: int) -> None:
            order = np.empty(n_rows, np.int32)
            starts = np.empty(n_clusters + 2, np.int32)
            index_range = np.arange(max(gram_width, MAX_STEPS), dtype=np.int32)
            gram = _allocate_aligned(gram_width, gram_width)
            basis = _allocate_aligned(MAX_STEPS + 1, width)
            # The dot product kernel writes up to three entries past its last result.
            row_scratch = np.empty(n_rows + 3)
            step_scratch = np.empty((4, MAX_STEPS + 3))
            scratch = order, starts, index_range, gram, basis, row_scratch, step_scratch
            lanczos.compute_leading_vectors(rows, labels[start:stop], *scratch, out[start:stop])

        run_slices(process_runs, len(labels), 4 * len(labels) * rows.size)
        return out

    def project_rows(self, rows: FloatArray, labels: IntArray, vectors: FloatArray) -> FloatArray:
        rows = _pad_rows(rows)
        labels = _ensure_c_array(labels)
        out = np.empty(labels.shape)

        def process_runs(start: int, stop: int) -> None:
            runs = slice(start, stop)
            lanczos.project_rows(rows, labels[runs], _pad_rows(vectors[runs]), out[runs])

        run_slices(process_runs, len(labels), len(labels) * rows.size / 4)
        return out

    def compute_cholesky(self, matrix: FloatArray) -> FloatArray:
        if cholesky.should_use_tiles(matrix):
            return cholesky.compute_cholesky(matrix)
        return super().compute_cholesky(matrix)

    def invert_cholesky(self, factor: FloatArray) -> FloatArray:
        if cholesky.should_use_tiles(factor):
            return cholesky.invert_cholesky(factor)
        return super().invert_cholesky(factor)
