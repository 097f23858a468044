"""The Numba back end's tiled Cholesky factorization and inverse."""

import numpy as np
import pytest

from mlrisk_kernels import load_backend
from mlrisk_kernels.cpu import threads
from tests.helpers.oracle import assert_close


@pytest.mark.parametrize("size", [769, 1000])
def test_tiled_cholesky_matches_numpy_for_any_thread_count(size, monkeypatch):
    rows = np.random.default_rng(size).standard_normal((size, 30))
    matrix = rows @ rows.T + np.eye(size)
    backend = load_backend("numba")
    results = set()
    for n_threads in 1, 2, 5:
        monkeypatch.setattr(threads, "get_thread_count", lambda count=n_threads: count)
        with backend.limit_blas_threads():
            cholesky_factor = backend.compute_cholesky(matrix)
            inverse = backend.invert_cholesky(cholesky_factor)
        results.add((cholesky_factor.tobytes(), inverse.tobytes()))
    assert len(results) == 1
    assert_close(cholesky_factor, np.linalg.cholesky(matrix))
    assert_close(inverse, np.linalg.inv(matrix))
    assert (inverse == inverse.T).all()
    matrix[-1, -1] = 0
    with pytest.raises(np.linalg.LinAlgError):
        backend.compute_cholesky(matrix)
