"""A fitted model of each correlation form."""

from functools import partial

import pytest

from gpu_mlrisk import HeteroticCovariance, MLRiskCovariance, StatisticalCovariance

ESTIMATOR_FACTORIES = {
    "ensemble": partial(MLRiskCovariance, 4, 3),
    "dense": partial(MLRiskCovariance, 4, 3, tail="erank"),
    "low_rank": partial(StatisticalCovariance, 4),
    "heterotic": partial(HeteroticCovariance, n_clusters=(6, 2), n_consensus=1),
}


@pytest.fixture(params=ESTIMATOR_FACTORIES)
def estimator(request):
    """A new, unfitted estimator, so that no test sees the parameters or the fit of another."""
    return ESTIMATOR_FACTORIES[request.param]()


@pytest.fixture
def risk(estimator, returns, backend):
    return estimator.set_params(backend=backend).fit(returns).risk_model_
