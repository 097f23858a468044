"""Edge cases of the tail deformation. test_machine_learning.py compares it with the oracle."""

import numpy as np
import pytest

from gpu_mlrisk.fitting.tail import count_tail_eigenvalues, deform_tail
from gpu_mlrisk.model.forms import Dense
from mlrisk_kernels import load_backend
from tests.helpers.oracle import assert_close


def test_tail_count_subtracts_the_effective_rank_and_tolerates_rounding():
    assert count_tail_eigenvalues(np.array([1 - 1e-15, 1, 1 + 1e-15])) == 0
    assert count_tail_eigenvalues(np.array([0.2, 0.6, 2.2])) == 1


@pytest.mark.parametrize("method", ["erank", "rebonato"])
def test_single_eigenvalue_tail_with_an_uncorrelated_asset_is_unchanged(method):
    matrix = np.array([[1, 0.6, 0], [0.6, 1, 0], [0, 0, 1]])
    assert count_tail_eigenvalues(np.linalg.eigvalsh(matrix)) == 1
    assert_close(deform_tail(Dense(load_backend("numpy"), matrix), method).matrix, matrix)
