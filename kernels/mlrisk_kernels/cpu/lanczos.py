"""The top singular vector of every cluster, by restarted Lanczos with full reorthogonalization.

Rows are float64, padded with zeros to a multiple of `FLOAT64_LANES`.
"""

import math

import numpy as np

from ..interface import FloatArray, IntArray
from ..lanczos_settings import GOLDEN_RATIO, MAX_RESTARTS, MAX_STEPS, TOLERANCE
from .products import sort_members
from .simd import (
    FLOAT64_LANES,
    compile_inline,
    compile_kernel,
    fma,
    load_splat,
    load_vector,
    prefetch_line,
    splat,
    store_vector,
    sum_lanes,
)

MAX_GRAM_WIDTH = 64
"""Up to this padded row length, a large cluster is faster to process through its Gram matrix."""
CHUNK_SIZE = 64
"""The number of rows that stay in the L1 cache together."""


@compile_inline
def _get_row_offsets(indices: IntArray, j: int, width: int) -> tuple[int, int, int, int]:
    """Return the element offsets of the rows `indices[j : j + 4]`, padded with the last row's."""
    last = len(indices) - 1
    return (
        indices[j] * width,
        indices[min(j + 1, last)] * width,
        indices[min(j + 2, last)] * width,
        indices[min(j + 3, last)] * width,
    )


@compile_kernel
def _compute_dot_products(
    rows: FloatArray, indices: IntArray, vector: FloatArray, sign: float, out: FloatArray
) -> None:
    """Set `out[j] = sign * rows[indices[j]] @ vector`. Up to three more entries are overwritten."""
    width = rows.shape[1]
    for j in range(0, len(indices), 4):
        a, b, c, d = _get_row_offsets(indices, j, width)
        sum_a = sum_b = sum_c = sum_d = splat(0.0)
        for t in range(0, width, FLOAT64_LANES):
            x = load_vector(vector, t)
            sum_a = fma(load_vector(rows, a + t), x, sum_a)
            sum_b = fma(load_vector(rows, b + t), x, sum_b)
            sum_c = fma(load_vector(rows, c + t), x, sum_c)
            sum_d = fma(load_vector(rows, d + t), x, sum_d)
        out[j], out[j + 1] = sign * sum_lanes(sum_a), sign * sum_lanes(sum_b)
        out[j + 2], out[j + 3] = sign * sum_lanes(sum_c), sign * sum_lanes(sum_d)


@compile_kernel
def _add_rows(rows: FloatArray, indices: IntArray, scales: FloatArray, out: FloatArray) -> None:
    """Add `scales[j] * rows[indices[j]]` to `out`, for every j."""
    width = rows.shape[1]
    n_rows = len(indices)
    for j in range(0, n_rows, 4):
        a, b, c, d = _get_row_offsets(indices, j, width)
        scale_a = splat(scales[j])
        scale_b = splat(scales[j + 1] if j + 1 < n_rows else 0.0)
        scale_c = splat(scales[j + 2] if j + 2 < n_rows else 0.0)
        scale_d = splat(scales[j + 3] if j + 3 < n_rows else 0.0)
        for t in range(0, width, FLOAT64_LANES):
            sum_ab = fma(load_vector(rows, a + t), scale_a, load_vector(rows, b + t) * scale_b)
            sum_cd = fma(load_vector(rows, c + t), scale_c, load_vector(rows, d + t) * scale_d)
            store_vector(out, t, sum_ab + sum_cd + load_vector(out, t))


@compile_inline
def _fill_zeros(array: FloatArray) -> None:
    for offset in range(0, array.size, FLOAT64_LANES):
        store_vector(array, offset, splat(0.0))


@compile_inline
def _normalize_vector(vector: FloatArray, out: FloatArray) -> float:
    """Set `out` to `vector` scaled to unit length, or to zero. Return the norm of `vector`."""
    squares = splat(0.0)
    for t in range(0, len(vector), FLOAT64_LANES):
        squares = fma(load_vector(vector, t), load_vector(vector, t), squares)
    norm = math.sqrt(sum_lanes(squares))
    scale = splat(1 / norm if norm else 0.0)
    for t in range(0, len(vector), FLOAT64_LANES):
        store_vector(out, t, load_vector(vector, t) * scale)
    return norm


@compile_inline
def _add_gram(
    rows: FloatArray, members: IntArray, next_members: IntArray, gram: FloatArray
) -> None:
    """Add the outer products of `rows[members]` to the upper 8 x 8 tiles of `gram`.

    The rows `next_members` are prefetched, one cache line of each per tile.
    """
    width = rows.shape[1]
    prefetch_column = 0
    for s in range(0, width, FLOAT64_LANES):
        for t in range(s, width, FLOAT64_LANES):
            offset = s * width + t
            a, b = load_vector(gram, offset), load_vector(gram, offset + width)
            c, d = load_vector(gram, offset + 2 * width), load_vector(gram, offset + 3 * width)
            e, f = load_vector(gram, offset + 4 * width), load_vector(gram, offset + 5 * width)
            g, h = load_vector(gram, offset + 6 * width), load_vector(gram, offset + 7 * width)
            for j in range(len(members)):
                if prefetch_column < width and j < len(next_members):
                    prefetch_line(rows, next_members[j] * width + prefetch_column)
                row_offset = members[j] * width
                x = load_vector(rows, row_offset + t)
                scalar_offset = row_offset + s
                a = fma(x, load_splat(rows, scalar_offset), a)
                b = fma(x, load_splat(rows, scalar_offset + 1), b)
                c = fma(x, load_splat(rows, scalar_offset + 2), c)
                d = fma(x, load_splat(rows, scalar_offset + 3), d)
                e = fma(x, load_splat(rows, scalar_offset + 4), e)
                f = fma(x, load_splat(rows, scalar_offset + 5), f)
                g = fma(x, load_splat(rows, scalar_offset + 6), g)
                h = fma(x, load_splat(rows, scalar_offset + 7), h)
            prefetch_column += FLOAT64_LANES
            sums = a, b, c, d, e, f, g, h
            for i in range(FLOAT64_LANES):
                store_vector(gram, offset + i * width, sums[i])


@compile_inline
def _compute_ritz_pair(
    alpha: FloatArray, beta: FloatArray, size: int, eigenvalue: float, vector: FloatArray
) -> tuple[float, float]:
    """Return the top eigenvalue of a tridiagonal matrix, and the residual of its Ritz vector.

    The matrix has `size` rows, the diagonal `alpha` and the off-diagonal `beta`. `eigenvalue` is
    an upper bound on entry, and `vector` receives the unnormalized eigenvector.

    From above, Newton's method on the determinant converges monotonically to the top root. The
    pivots are computed from the last row up, the stable direction for a vector whose entries decay.
    """
    pivot = 0.0
    for _ in range(500):
        pivot = eigenvalue - alpha[size - 1]
        slope, log_slope = 1.0, 0.0
        for i in range(size - 2, -1, -1):
            inverse = 1 / max(pivot, 1e-18 * eigenvalue)
            vector[i + 1] = ratio = beta[i] * inverse
            log_slope += slope * inverse
            pivot = eigenvalue - alpha[i] - beta[i] * ratio
            slope = 1 + slope * ratio * ratio
        step = pivot / (slope + pivot * log_slope)
        if not (pivot > 0 and step > 4e-16 * eigenvalue):
            break
        eigenvalue -= step
    vector[0] = squared_norm = 1.0
    for i in range(1, size):
        vector[i] *= vector[i - 1]
        squared_norm += vector[i] * vector[i]
    squared_residual = pivot * pivot + (beta[size - 1] * vector[size - 1]) ** 2
    return eigenvalue, math.sqrt(squared_residual / squared_norm)


@compile_inline
def _compute_leading_vector(
    rows: FloatArray,
    members: IntArray,
    index_range: IntArray,
    gram: FloatArray,
    basis: FloatArray,
    row_scratch: FloatArray,
    step_scratch: FloatArray,
) -> None:
    """Set `basis[0]` to the top right singular vector of `rows[members]`."""
    alpha, beta = step_scratch[0], step_scratch[1]
    ritz_vector, projections = step_scratch[2], step_scratch[3]
    width = rows.shape[1]
    product = basis[MAX_STEPS]
    use_gram = width <= MAX_GRAM_WIDTH and 2 * len(members) > width
    # With equal weights, the start vector could be exactly another eigenvector.
    for j in range(len(members)):
        row_scratch[j] = 1 + j * GOLDEN_RATIO - int(j * GOLDEN_RATIO)
    _fill_zeros(product)
    if use_gram:
        _fill_zeros(gram)
    for first in range(0, len(members), CHUNK_SIZE):
        chunk = members[first : first + CHUNK_SIZE]
        _add_rows(rows, chunk, row_scratch[first:], product)
        if use_gram:
            _add_gram(rows, chunk, members[first + CHUNK_SIZE :], gram)
    for s in range(FLOAT64_LANES, width if use_gram else 0):
        for t in range(s - s % FLOAT64_LANES):
            gram[s, t] = gram[t, s]
    _normalize_vector(product, basis[0])

    for _ in range(MAX_RESTARTS):
        step = 0
        bound = 0.0
        converged = False
        while step < MAX_STEPS:
            _fill_zeros(product)
            if use_gram:
                _add_rows(gram, index_range[:width], basis[step], product)
            else:
                _compute_dot_products(rows, members, basis[step], 1.0, row_scratch)
                _add_rows(rows, members, row_scratch, product)
            alpha[step] = 0.0
            # The three-term recurrence, then reorthogonalization against the whole basis.
            for first in (max(step - 1, 0), 0):
                basis_indices = index_range[first : step + 1]
                _compute_dot_products(basis, basis_indices, product, -1.0, projections)
                _add_rows(basis, basis_indices, projections, product)
                alpha[step] -= projections[step - first]
            beta[step] = _normalize_vector(product, basis[step + 1])
            # The new top eigenvalue is at most that of [[bound, beta], [beta, alpha]].
            half_gap = (bound - alpha[step]) / 2
            off_diagonal = beta[step - 1] if step else 0.0
            radius = math.sqrt(half_gap * half_gap + off_diagonal * off_diagonal)
            bound = alpha[step] + half_gap + radius
            step += 1
            is_invariant_subspace = beta[step - 1] <= TOLERANCE * bound
            if is_invariant_subspace or (step >= 8 and step % 2 == 0):
                bound, residual = _compute_ritz_pair(alpha, beta, step, bound, ritz_vector)
                converged = residual <= TOLERANCE * bound
                if converged or is_invariant_subspace:
                    break
        _fill_zeros(product)
        _add_rows(basis, index_range[:step], ritz_vector, product)
        _normalize_vector(product, basis[0])
        if converged:
            return


@compile_kernel
def compute_leading_vectors(
    rows: FloatArray,
    labels: IntArray,
    order: IntArray,
    starts: IntArray,
    index_range: IntArray,
    gram: FloatArray,
    basis: FloatArray,
    row_scratch: FloatArray,
    step_scratch: FloatArray,
    out: FloatArray,
) -> None:
    """Fill the (M, K, T) `out` with each cluster's vector, or with zeros for an empty cluster.

    `index_range` is 0, 1, 2, ... The other arguments between `labels` and `out` are scratch.
    """
    for run in range(len(labels)):
        sort_members(labels[run], order, starts)
        for k in range(out.shape[1]):
            members = order[starts[k] : starts[k + 1]]
            if len(members):
                _compute_leading_vector(
                    rows, members, index_range, gram, basis, row_scratch, step_scratch
                )
            for t in range(out.shape[2]):
                out[run, k, t] = basis[0, t] if len(members) else 0.0


@compile_kernel
def project_rows(rows: FloatArray, labels: IntArray, vectors: FloatArray, out: FloatArray) -> None:
    """Set `out[m, i] = rows[i] @ vectors[m, labels[m, i]]`. Both have the same padded width."""
    n_rows, width = rows.shape
    # A block of rows stays in the L2 cache while the loop over runs reads it.
    block_size = max(1, 2**15 // width)
    for first in range(0, n_rows, block_size):
        for run in range(len(labels)):
            for i in range(np.uintp(first), np.uintp(min(first + block_size, n_rows))):
                row_offset = np.intp(i) * width
                vector_offset = (run * vectors.shape[1] + labels[run, i]) * width
                sums = splat(0.0)
                for t in range(0, width, FLOAT64_LANES):
                    x = load_vector(rows, row_offset + t)
                    sums = fma(x, load_vector(vectors, vector_offset + t), sums)
                out[run, i] = sum_lanes(sums)
