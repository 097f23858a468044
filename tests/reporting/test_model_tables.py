"""The exported tables, against the dense covariance."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from gpu_mlrisk import MLRiskCovariance
from gpu_mlrisk.reporting.model_tables import build_covariance_table, build_factor_tables


@pytest.fixture
def model(returns):
    return MLRiskCovariance(4, 3, backend="numpy").fit(returns).risk_model_


def test_factor_tables_reconstruct_compressed_covariance(model):
    tables = build_factor_tables(model, n_factors=5, periods=252)
    common_covariance = tables.exposures @ tables.factor_covariance @ tables.exposures.T
    covariance = common_covariance + np.diag(tables.specific_risk["specific_risk"] ** 2)
    compressed = model.compress(5)
    assert_allclose(covariance, 252 * compressed.to_dense(), atol=1e-14)
    errors = compressed.metadata["compression"]
    assert tables.correlation_error == errors["correlation_error"]
    assert tables.excess_variance == errors["excess_variance"]


def test_exposures_have_unit_root_mean_square(model):
    exposures = build_factor_tables(model, n_factors=5, periods=252).exposures
    assert exposures.index.equals(model.assets)
    assert_allclose((exposures**2).mean(), np.ones(5))


def test_covariance_table_is_labeled_and_scaled(model, returns):
    table = build_covariance_table(model, periods=21)
    assert list(table.index) == list(table.columns) == list(returns.columns)
    assert_allclose(np.diag(table), 21 * returns.var())
    assert_allclose(table, 21 * model.to_dense())
