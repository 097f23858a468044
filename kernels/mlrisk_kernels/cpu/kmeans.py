"""k-means kernels in float32.

`tiles[b, t, lane]` is the negated coordinate t of point `b * FLOAT32_LANES + lane`. A vector thus
contains one coordinate of many points, and half a squared distance is the sum of two `half_norms`
(|x|^2 / 2) and a sum of products.
"""

import numpy as np

from ..interface import FloatArray, IntArray
from .simd import (
    FLOAT32_LANES,
    Vector,
    compile_inline,
    compile_kernel,
    fma,
    load_splat,
    load_vector,
    select_if_less,
    splat,
    store_vector,
    sum_lanes,
)

GROUP_SIZE = 6
"""The number of centers that one pass over a tile scores."""


@compile_inline
def _compute_scores(
    tiles: FloatArray, tile: int, rows: FloatArray, half_norms: FloatArray, indices: tuple[int, ...]
) -> tuple[Vector, ...]:
    """Return |c|^2 / 2 - c.x for the six rows c at `indices` and the points x of one `tile`."""
    n_coordinates = tiles.shape[1]
    stride = rows.shape[-1]
    a, b, c, d, e, f = indices
    score_a, score_b = load_splat(half_norms, a), load_splat(half_norms, b)
    score_c, score_d = load_splat(half_norms, c), load_splat(half_norms, d)
    score_e, score_f = load_splat(half_norms, e), load_splat(half_norms, f)
    for t in range(n_coordinates):
        x = load_vector(tiles, (tile * n_coordinates + t) * FLOAT32_LANES)
        score_a = fma(x, load_splat(rows, a * stride + t), score_a)
        score_b = fma(x, load_splat(rows, b * stride + t), score_b)
        score_c = fma(x, load_splat(rows, c * stride + t), score_c)
        score_d = fma(x, load_splat(rows, d * stride + t), score_d)
        score_e = fma(x, load_splat(rows, e * stride + t), score_e)
        score_f = fma(x, load_splat(rows, f * stride + t), score_f)
    return score_a, score_b, score_c, score_d, score_e, score_f


@compile_inline
def _get_group_indices(first: int, last: int) -> tuple[int, ...]:
    """Return six consecutive indices from `first`, each clamped to `last`."""
    return (
        first,
        min(first + 1, last),
        min(first + 2, last),
        min(first + 3, last),
        min(first + 4, last),
        min(first + 5, last),
    )


@compile_kernel
def compute_distances(
    start: int | np.intp,
    stop: int,
    indices: IntArray,
    rows: FloatArray,
    tiles: FloatArray,
    half_norms: FloatArray,
    out: FloatArray,
) -> None:
    """Set `out[j]`, for start <= j < stop, to half the squared distances from row `indices[j]`."""
    zero = splat(np.float32(0))
    for first in range(start, stop, GROUP_SIZE):
        output_rows = _get_group_indices(first, stop - 1)
        a, b, c, d, e, f = output_rows
        row_indices = indices[a], indices[b], indices[c], indices[d], indices[e], indices[f]
        for tile in range(len(tiles)):
            tile_half_norms = load_vector(half_norms, tile * FLOAT32_LANES)
            scores = _compute_scores(tiles, tile, rows, half_norms, row_indices)
            for j in range(GROUP_SIZE):
                distance = scores[j] + tile_half_norms
                offset = output_rows[j] * out.shape[1] + tile * FLOAT32_LANES
                store_vector(out, offset, select_if_less(zero, distance, distance, zero))


@compile_inline
def _sample_point(
    target: float, tile_prefix_sums: FloatArray, min_distances: FloatArray, n_points: int
) -> int:
    """Return the first point at which the cumulative sum of `min_distances` exceeds `target`.

    `tile_prefix_sums[b]` is the sum of `min_distances` over the tiles before tile b.
    """
    tile = 0
    size = len(tile_prefix_sums) - 1
    while size > 1:
        half = size >> 1
        tile += half * (tile_prefix_sums[tile + half] <= target)
        size -= half
    point = tile * FLOAT32_LANES
    prefix_sum = tile_prefix_sums[tile]
    for lane in range(FLOAT32_LANES - 1):
        prefix_sum += min_distances[tile * FLOAT32_LANES + lane]
        point += prefix_sum <= target
    return min(point, n_points - 1)


@compile_kernel
def select_seeds(
    draws: FloatArray,
    window_starts: IntArray,
    window: int,
    all_rows: FloatArray,
    all_tiles: FloatArray,
    all_half_norms: FloatArray,
    distances: FloatArray,
    is_precomputed: bool,
    min_distances: FloatArray,
    tile_prefix_sums: FloatArray,
    trials: IntArray,
    seed_indices: IntArray,
) -> None:
    """Fill the (M, K) `seed_indices` by greedy k-means++ on `window` points per run.

    If `is_precomputed`, `distances` is the output of `compute_distances` for all points. Otherwise
    it is scratch with one row per trial. `min_distances`, `tile_prefix_sums` and `trials` are
    scratch.
    """
    width = len(min_distances)
    for run in range(len(draws)):
        start = window_starts[run]
        rows, half_norms = all_rows[start:], all_half_norms[start:]
        tiles = all_tiles[start // FLOAT32_LANES : (start + width) // FLOAT32_LANES]
        for i in range(width):
            min_distances[i] = np.inf if i < window else 0
        for k in range(draws.shape[1]):
            n_trials = draws.shape[2] if k else 1
            trials[0] = int(draws[run, k, 0] * window)
            for j in range(n_trials if k else 0):
                target = draws[run, k, j] * tile_prefix_sums[len(tiles)]
                trials[j] = _sample_point(target, tile_prefix_sums, min_distances, window)
            if not is_precomputed:
                # `np.intp(0)`: a literal 0 would make Numba compile another specialization.
                compute_distances(np.intp(0), n_trials, trials, rows, tiles, half_norms, distances)

            best_trial, min_potential = 0, np.inf
            for j in range(n_trials):
                row_offset = (trials[j] if is_precomputed else j) * width
                potential = splat(np.float32(0))
                for i in range(0, width, FLOAT32_LANES):
                    old, new = load_vector(min_distances, i), load_vector(distances, row_offset + i)
                    potential = potential + select_if_less(new, old, new, old)
                if sum_lanes(potential) < min_potential:
                    best_trial, min_potential = j, sum_lanes(potential)

            seed_indices[run, k] = start + trials[best_trial]
            row_offset = (trials[best_trial] if is_precomputed else best_trial) * width
            tile_prefix_sums[0] = prefix_sum = 0.0
            for tile in range(len(tiles)):
                old = load_vector(min_distances, tile * FLOAT32_LANES)
                new = load_vector(distances, row_offset + tile * FLOAT32_LANES)
                new = select_if_less(new, old, new, old)
                store_vector(min_distances, tile * FLOAT32_LANES, new)
                prefix_sum += sum_lanes(new)
                tile_prefix_sums[tile + 1] = prefix_sum


@compile_kernel
def assign_labels(
    tiles: FloatArray,
    centers: FloatArray,
    half_norms: FloatArray,
    lane_buffer: FloatArray,
    labels: IntArray,
) -> None:
    """Fill the (M, N) `labels`, given (M, K, T) `centers` and their (M, K) `half_norms`.

    `lane_buffer` is scratch for one vector.
    """
    n_runs, n_clusters, _ = centers.shape
    n_points = labels.shape[1]
    # A block of tiles stays in the L2 cache while the loop over runs reads it.
    block_size = max(1, 2**15 // (tiles.shape[1] * FLOAT32_LANES))
    for first_tile in range(0, len(tiles), block_size):
        for run in range(n_runs):
            run_centers, run_half_norms = centers[run], half_norms[run]
            for tile in range(first_tile, min(first_tile + block_size, len(tiles))):
                min_score = splat(np.float32(np.inf))
                label = splat(np.float32(0))
                for first in range(0, n_clusters, GROUP_SIZE):
                    indices = _get_group_indices(first, n_clusters - 1)
                    scores = _compute_scores(tiles, tile, run_centers, run_half_norms, indices)
                    for j in range(GROUP_SIZE):
                        candidate = splat(np.float32(first + j))
                        label = select_if_less(scores[j], min_score, candidate, label)
                        min_score = select_if_less(scores[j], min_score, scores[j], min_score)
                store_vector(lane_buffer, 0, label)
                out = labels[run, tile * FLOAT32_LANES :]
                for lane in range(min(FLOAT32_LANES, n_points - tile * FLOAT32_LANES)):
                    out[lane] = np.int32(lane_buffer[lane])


@compile_kernel
def update_centers(
    rows: FloatArray, labels: IntArray, sums: FloatArray, centers: FloatArray
) -> None:
    """Set each of the (M, K, T) `centers` to the mean of its members. `sums` is scratch.

    `rows` is padded to a multiple of the lane count. Column T is 1, so its sum counts the members.
    """
    _, n_clusters, n_coordinates = centers.shape
    width = rows.shape[1]
    for run in range(len(labels)):
        for offset in range(0, n_clusters * width, FLOAT32_LANES):
            store_vector(sums, offset, splat(np.float32(0)))
        for i in range(len(rows)):
            offset = labels[run, i] * width
            for t in range(0, width, FLOAT32_LANES):
                updated = load_vector(sums, offset + t) + load_vector(rows, i * width + t)
                store_vector(sums, offset + t, updated)
        for k in range(n_clusters):
            n_members = sums[k, n_coordinates]
            if n_members:
                for t in range(n_coordinates):
                    centers[run, k, t] = sums[k, t] / n_members
