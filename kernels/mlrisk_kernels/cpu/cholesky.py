"""A multithreaded Cholesky factor and inverse whose results do not depend on the thread count.

The summation order of a threaded LAPACK depends on its thread count. Here the tiles are fixed,
and each is one single-threaded product. Both functions compute on the upper factor, whose
transpose is the lower factor in the Fortran order that LAPACK's solver expects.
"""

from functools import partial

import numpy as np
import scipy.linalg

from ..interface import FloatArray
from .threads import run_dynamic_schedule

TILE_SIZE = 192


def should_use_tiles(matrix: FloatArray) -> bool:
    """Return whether `matrix` has enough tiles for multiple threads to outperform LAPACK."""
    return len(matrix) > 4 * TILE_SIZE


def _slice_tile(start: int) -> slice:
    return slice(start, start + TILE_SIZE)


def _invert_diagonal_tile(upper: FloatArray, start: int) -> FloatArray:
    tile = _slice_tile(start)
    inverse: FloatArray = scipy.linalg.lapack.dtrtri(upper[tile, tile])[0]
    return inverse


def compute_cholesky(matrix: FloatArray) -> FloatArray:
    """Return the (N, N) lower factor of a symmetric `matrix`, or raise `LinAlgError`."""
    size = len(matrix)
    upper = np.zeros(matrix.shape)

    def compute_schur_tile(top: int, left: int) -> FloatArray:
        rows, columns = _slice_tile(top), _slice_tile(left)
        return matrix[rows, columns] - upper[:top, rows].T @ upper[:top, columns]

    def solve_tile(top: int, pivot_inverse: FloatArray, left: int) -> None:
        upper[_slice_tile(top), _slice_tile(left)] = pivot_inverse.T @ compute_schur_tile(top, left)

    for top in range(0, size, TILE_SIZE):
        diagonal = _slice_tile(top)
        upper[diagonal, diagonal] = np.linalg.cholesky(compute_schur_tile(top, top)).T
        task = partial(solve_tile, top, _invert_diagonal_tile(upper, top))
        run_dynamic_schedule(task, range(top + TILE_SIZE, size, TILE_SIZE), size * TILE_SIZE**2)
    return upper.T


def invert_cholesky(factor: FloatArray) -> FloatArray:
    """Return the exactly symmetric (N, N) inverse of a matrix, given its lower `factor`."""
    upper = factor.T
    tile_starts = range(0, len(factor), TILE_SIZE)
    out = np.empty(factor.shape)
    upper_inverse = np.empty(factor.shape)
    pivot_inverses = {start: _invert_diagonal_tile(upper, start) for start in tile_starts}

    def invert_tile_row(top: int) -> None:
        row = upper_inverse[_slice_tile(top)]
        row[:, _slice_tile(top)] = pivot_inverses[top]
        for left in range(top + TILE_SIZE, len(upper), TILE_SIZE):
            columns = _slice_tile(left)
            row[:, columns] = (row[:, top:left] @ upper[top:left, columns]) @ -pivot_inverses[left]

    def multiply_tile_row(top: int) -> None:
        rows = _slice_tile(top)
        for left in range(top, len(upper), TILE_SIZE):
            columns = _slice_tile(left)
            # On the diagonal this is a @ a.T, which NumPy makes exactly symmetric.
            block = upper_inverse[rows, left:] @ upper_inverse[columns, left:].T
            out[rows, columns] = block
            out[columns, rows] = block.T

    for task in invert_tile_row, multiply_tile_row:
        run_dynamic_schedule(task, tile_starts, out.size * TILE_SIZE)
    return out
