"""The preconditioners of an ensemble."""

import numpy as np
import pytest

from gpu_mlrisk import MLRiskCovariance, simulate_market
from gpu_mlrisk.model.preconditioners import build_exact_preconditioner
from tests.helpers.oracle import assert_close


@pytest.mark.parametrize("n_days", [4, 12])
def test_exact_preconditioner_is_inverse(backend, n_days):
    fit = MLRiskCovariance(6, 3, backend=backend).fit(simulate_market(50, n_days).returns)
    ensemble = fit.risk_model_.form
    product = build_exact_preconditioner(ensemble)(ensemble.build_matrix())
    assert_close(ensemble.backend.to_host(product), np.eye(50))
