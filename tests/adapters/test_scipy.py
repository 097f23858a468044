"""The SciPy linear operator."""

import numpy as np
import scipy.sparse.linalg

from gpu_mlrisk.adapters.scipy import linear_operator
from tests.helpers.oracle import assert_close


def test_inverse_operator_matches_conjugate_gradient_solution(risk_model):
    solution, status = scipy.sparse.linalg.cg(linear_operator(risk_model), np.ones(60), rtol=1e-12)
    assert status == 0
    assert_close(linear_operator(risk_model, inverse=True) @ np.ones(60), solution)
