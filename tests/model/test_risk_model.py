"""The construction, subsets and immutability of a RiskModel."""

import numpy as np
import pandas as pd
import pytest

from gpu_mlrisk import MLRiskCovariance, RiskModel, simulate_market
from tests.helpers.oracle import assert_close


def test_subset_has_submatrix_of_covariance(risk):
    vector = pd.Series({"S07": 0.7, "S02": 0.5, "S30": -0.2})
    covariance = pd.DataFrame(risk.to_dense(), risk.assets, risk.assets)
    expected = covariance.loc[vector.index, vector.index]
    subset = risk.subset(vector.index)
    assert_close(subset.to_dense(), expected)
    assert_close(subset.solve(vector), np.linalg.solve(expected, vector))


def test_from_covariance_round_trips_through_file(tmp_path):
    covariance = simulate_market(8, 50).returns.cov()
    RiskModel.from_covariance(covariance).save(tmp_path / "model.npz")
    model = RiskModel.load(tmp_path / "model.npz")
    assert model.assets.equals(covariance.columns)
    assert_close(model.to_dense(), covariance)


@pytest.mark.parametrize(
    ("covariance", "message"),
    [
        (simulate_market(60, 14, 6, seed=2).returns.cov(), "not positive definite"),
        (np.ones((3, 2)), "must be square"),
        ([[1.0, 0.5], [0.1, 1.0]], "not symmetric"),
        (pd.DataFrame({"a": [1.0, 0.0], "b": [0.0, 0.0]}), "no positive variance for b"),
    ],
)
def test_from_covariance_rejects_invalid_matrix(covariance, message):
    with pytest.raises(ValueError, match=message):
        RiskModel.from_covariance(covariance)


@pytest.mark.parametrize("tail", [None, "erank"])
def test_mutating_inputs_and_results_leaves_model_unchanged(returns, tail):
    values = returns.to_numpy(copy=True)
    fit = MLRiskCovariance(tail=tail).fit(values)
    assert np.array_equal(values, returns)
    model = fit.risk_model_
    expected = model.to_dense()
    volatility, treatment = model.volatility, model.treatment
    values[:] = fit.covariance_[:] = fit.precision_[:] = volatility[:] = treatment["volatility"] = 0
    model.metadata["parameters"].clear()
    with pytest.raises(ValueError, match="read-only"):
        fit.labels_[:] = 0
    assert np.array_equal(model.to_dense(), expected)
    assert model.metadata["parameters"]
