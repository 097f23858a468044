"""The dependence estimators, on samples of known distributions."""

import numpy as np
import pytest
import scipy.stats

from gpu_mlrisk.experiments.dependence import StudentCopula, fit_garch, forecast_garch_volatility
from tests.helpers.oracle import assert_close


def test_copula_recovers_multivariate_student_t():
    correlation = np.full((4, 4), 0.5) + np.eye(4) / 2
    samples = scipy.stats.multivariate_t(shape=correlation, df=4, seed=0).rvs(4000)

    copula = StudentCopula.from_residuals(samples)

    assert copula.degrees_of_freedom == 4
    assert_close(copula.correlation, correlation, 0.05)
    points = np.array([[-5.0], [-2], [0.5], [3]]).repeat(4, axis=1)
    actual_cdf = copula.marginals.evaluate_cdf(points)
    expected_cdf = scipy.stats.t.cdf(points, 4)
    assert np.allclose(actual_cdf / (1 - actual_cdf), expected_cdf / (1 - expected_cdf), rtol=0.45)


def test_garch_volatility_and_parameters_match_arch_simulation():
    arch = pytest.importorskip("arch")
    model = arch.arch_model(None, mean="zero")
    model.distribution = arch.univariate.Normal(seed=0)
    simulation = model.simulate([0.05, 0.1, 0.85], 1500)
    returns = simulation[["data"]].to_numpy() / 100

    volatility = forecast_garch_volatility(returns, np.array([[5e-6], [0.1], [0.85]]))

    assert_close(volatility[200:-1, 0], simulation["volatility"][200:] / 100)
    assert fit_garch(returns)[1:, 0] == pytest.approx([0.1, 0.85], abs=0.06)
