"""Products, solves and the log-determinant."""

import numpy as np
import pytest

from gpu_mlrisk import MLRiskCovariance, simulate_market
from gpu_mlrisk.model import conjugate_gradients
from tests.helpers.oracle import assert_close


@pytest.mark.parametrize(
    ("n_assets", "options"), [(30, {}), (30, {"tail": "erank"}), (600, {})], ids=str
)
def test_operations_match_dense_matrix(backend, n_assets, options):
    returns = simulate_market(n_assets, 8).returns
    model = MLRiskCovariance(5, 2, backend=backend, **options).fit(returns).risk_model_
    covariance = model.to_dense()
    assert np.array_equal(covariance, covariance.T)
    columns = np.random.default_rng(0).normal(size=(n_assets, 3)) * [1, 0, 1e-200]
    for x in columns, columns[:, 0]:
        assert_close(model.matvec(x), covariance @ x, 1e-13)
        assert_close(model.variance(x), (x * (covariance @ x)).sum(axis=0), 1e-13)
        assert_close(model.solve(x), np.linalg.solve(covariance, x))
    solution = model.solve(columns)
    assert not solution[:, 1].any()
    assert_close(covariance @ solution[:, 2], columns[:, 2])
    assert model.log_determinant() == pytest.approx(np.linalg.slogdet(covariance)[1])


@pytest.mark.parametrize("n_columns", [0, 2, 300])
@pytest.mark.parametrize("options", [{}, {"n_iterations": 2}, {"n_clusters": 1500}], ids=str)
def test_solve_meets_tolerance_for_wide_volatility_range(n_columns, options):
    rng = np.random.default_rng(0)
    returns = simulate_market(1500, 10).returns * 10 ** rng.uniform(-3, 1, 1500)
    model = MLRiskCovariance(n_samplings=3, **options).fit(returns).risk_model_
    columns = rng.normal(size=(1500, n_columns))
    residuals = np.linalg.norm(model.to_dense() @ model.solve(columns) - columns, axis=0)
    assert (residuals <= 1e-8 * np.linalg.norm(columns, axis=0)).all()


def test_iterative_solve_inverts_matvec_on_large_model(backend):
    returns = simulate_market(4500, 5).returns
    model = MLRiskCovariance(4, 2, backend=backend).fit(returns).risk_model_
    columns = np.random.default_rng(0).normal(size=(4500, 3)) * [1, 0, 1]
    assert_close(model.matvec(model.solve(columns)), columns)


def test_solve_raises_when_residual_exceeds_tolerance(monkeypatch):
    model = MLRiskCovariance(n_samplings=100).fit(simulate_market(1000).returns).risk_model_
    monkeypatch.setattr(conjugate_gradients, "MAX_ITERATIONS", 1)
    with pytest.raises(np.linalg.LinAlgError, match="relative residual"):
        model.solve(np.ones(1000))
