"""Products with the sparse membership matrices, given as (M, N) `labels` and `weights`.

Indices are cast to unsigned types so that Numba omits its check for negative indices.
"""

import numpy as np

from ..interface import BoolArray, FloatArray, IntArray
from .simd import FLOAT64_LANES, compile_kernel, fma, load_vector, splat, store_vector

STRIP_WIDTH = 2 * FLOAT64_LANES
"""The number of columns that `add_dense` fills in one pass."""


@compile_kernel
def sort_members(labels: IntArray, order: IntArray, starts: IntArray) -> None:
    """Counting sort: cluster k is `order[starts[k]:starts[k + 1]]`. `starts` has K + 2 entries."""
    for k in range(len(starts)):
        starts[k] = 0
    for i in range(len(labels)):
        starts[np.uint32(labels[i] + 2)] += 1
    for k in range(2, len(starts)):
        starts[k] += starts[k - 1]
    for i in range(len(labels)):
        bucket = np.uint32(labels[i] + 1)
        order[np.uint32(starts[bucket])] = i
        starts[bucket] += 1


@compile_kernel
def sum_vector_by_cluster(
    labels: IntArray, weights: FloatArray, values: FloatArray, out: FloatArray
) -> None:
    """Add the weighted sums of (N,) `values` over each cluster to the (M, K) `out`."""
    # Adjacent points often share a cluster, so consecutive additions depend on each other.
    # Interleaving two runs hides that latency.
    for run in range(0, len(labels) - 1, 2):
        for i in range(len(values)):
            value = values[i]
            out[run, np.uint32(labels[run, i])] += weights[run, i] * value
            out[run + 1, np.uint32(labels[run + 1, i])] += weights[run + 1, i] * value
    for run in range(len(labels) & ~1, len(labels)):
        for i in range(len(values)):
            out[run, np.uint32(labels[run, i])] += weights[run, i] * values[i]


@compile_kernel
def sum_matrix_by_cluster(
    labels: IntArray, weights: FloatArray, values: FloatArray, out: FloatArray
) -> None:
    """Add the weighted sums of (N, C) `values` to the (M, K, C) `out`. C is a padded width."""
    width = values.shape[1]
    for run in range(len(labels)):
        for i in range(len(values)):
            weight = splat(weights[run, i])
            offset = (run * out.shape[1] + labels[run, i]) * width
            for c in range(0, width, FLOAT64_LANES):
                x = load_vector(values, i * width + c)
                store_vector(out, offset + c, fma(weight, x, load_vector(out, offset + c)))


@compile_kernel
def sum_by_cluster_pair(
    labels: IntArray, weights: FloatArray, groups: IntArray, values: FloatArray, out: FloatArray
) -> None:
    """Add the weighted sums of (N,) `values` by cluster and group to the (M, K, n_groups) `out`."""
    for run in range(len(labels)):
        table = out[run]
        for i in range(len(values)):
            table[np.uint32(labels[run, i]), np.uint32(groups[i])] += weights[run, i] * values[i]


@compile_kernel
def gather_vector_to_points(
    start: int, stop: int, labels: IntArray, weights: FloatArray, table: FloatArray, out: FloatArray
) -> None:
    """Add each point's weighted entries of the (M, K) `table` to `out[start:stop]`."""
    for first in range(start, stop, 2048):  # a block of `out` stays in the L1 cache
        for run in range(len(labels)):
            row = table[run]
            for i in range(np.uintp(first), np.uintp(min(first + 2048, stop))):
                out[i] += weights[run, i] * row[np.uint32(labels[run, i])]


@compile_kernel
def gather_matrix_to_points(
    start: int, stop: int, labels: IntArray, weights: FloatArray, table: FloatArray, out: FloatArray
) -> None:
    """Add each point's weighted rows of the (M, K, C) `table` to `out[start:stop]`. C is padded."""
    width = out.shape[1]
    block_size = max(64, 2**14 // width)
    for first in range(start, stop, block_size):
        for run in range(len(labels)):
            for i in range(first, min(first + block_size, stop)):
                weight = splat(weights[run, i])
                offset = i * width
                table_offset = (run * table.shape[1] + labels[run, i]) * width
                for c in range(0, width, FLOAT64_LANES):
                    x = load_vector(table, table_offset + c)
                    store_vector(out, offset + c, fma(weight, x, load_vector(out, offset + c)))


@compile_kernel
def multiply_blocks(
    start: int,
    stop: int,
    labels: IntArray,
    order: IntArray,
    starts: IntArray,
    sorted_weights: FloatArray,
    has_weight: BoolArray,
    matrix: FloatArray,
    out: FloatArray,
) -> None:
    """Fill `out[:, start:stop]`, skipping the clusters where the (M, K) `has_weight` is False.

    Each row of `matrix` is loaded once for all runs.
    """
    one = np.uintp(1)
    for i in range(start, stop):
        row = matrix[i]
        for run in range(len(labels)):
            k = labels[run, i]
            if has_weight[run, k]:
                members, weights = order[run], sorted_weights[run]
                j, end = np.uintp(starts[run, k]), np.uintp(starts[run, k + 1])
                even_sum = odd_sum = 0.0
                while j + one < end:
                    even_sum += row[np.uint32(members[j])] * weights[j]
                    odd_sum += row[np.uint32(members[j + one])] * weights[j + one]
                    j += one + one
                if j < end:
                    even_sum += row[np.uint32(members[j])] * weights[j]
                out[run, i] = even_sum + odd_sum


@compile_kernel
def add_dense(
    strip_starts: IntArray,
    labels: IntArray,
    weights: FloatArray,
    tables: FloatArray,
    panel: FloatArray,
    out: FloatArray,
) -> None:
    """Update the column strips of `out` at `strip_starts` from the diagonal down, and mirror them.

    `labels` and `weights` are transposed, (N, M). Within a strip, row i is a sum of M scaled rows
    of the scratch array `panel`, which contains each table's weighted columns for the strip. The
    extra last row of `panel` buffers one row of `out`.
    """
    n_points, n_runs = labels.shape
    n_clusters = tables.shape[1]
    buffer_row = len(panel) - 1
    buffer_offset = buffer_row * STRIP_WIDTH
    for left in strip_starts:
        n_columns = min(STRIP_WIDTH, n_points - left)
        for run in range(n_runs):
            for c in range(n_columns):
                column = tables[run, labels[left + c, run]]
                weight = weights[left + c, run]
                for k in range(n_clusters):
                    panel[run * n_clusters + k, c] = column[k] * weight
        for i in range(left, n_points):
            for c in range(n_columns):
                panel[buffer_row, c] = out[i, left + c]
            low = load_vector(panel, buffer_offset)
            high = load_vector(panel, buffer_offset + FLOAT64_LANES)
            for run in range(n_runs):
                scale = splat(weights[i, run])
                offset = (run * n_clusters + labels[i, run]) * STRIP_WIDTH
                low = fma(scale, load_vector(panel, offset), low)
                high = fma(scale, load_vector(panel, offset + FLOAT64_LANES), high)
            store_vector(panel, buffer_offset, low)
            store_vector(panel, buffer_offset + FLOAT64_LANES, high)
            for c in range(min(n_columns, i - left + 1)):
                out[i, left + c] = out[left + c, i] = panel[buffer_row, c]
