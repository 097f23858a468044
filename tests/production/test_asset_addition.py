"""Assets outside the estimation universe, included in the fit or added to a saved model."""

import numpy as np
import pandas as pd
import pytest

from gpu_mlrisk import AdaptiveCovariance, MLRiskCovariance, RiskModel, add_assets, simulate_market
from tests.helpers.oracle import assert_close
from tests.helpers.paths import TESTS


@pytest.fixture(params=[15, 120])
def returns(request):
    """80 assets, some with missing returns, and a duplicate of S10 as the last column."""
    returns = simulate_market(80, request.param, 4).returns
    returns.iloc[:4, 2] = returns.iloc[:-2, 3] = returns.iloc[:9, 70] = np.nan
    return returns.assign(duplicate=returns["S10"])


@pytest.fixture(params=[MLRiskCovariance, AdaptiveCovariance])
def estimator_class(request):
    return request.param


@pytest.fixture
def core_model(estimator_class, returns):
    """The model of the first 50 assets alone."""
    return estimator_class().fit(returns.iloc[:, :50]).risk_model_


@pytest.fixture
def full_model(estimator_class, returns):
    """The model of all assets, with the first 50 as its estimation universe."""
    return estimator_class().fit(returns, estimation=returns.columns[:50]).risk_model_


def test_other_assets_do_not_change_estimation_universe_covariance(core_model, full_model):
    assert_close(full_model.subset(core_model.assets).to_dense(), core_model.to_dense())
    assert full_model.treatment["estimation"].sum() == 50
    original_row, duplicate_row = full_model.to_dense()[[10, -1], 11:50]
    assert np.corrcoef(original_row, duplicate_row)[0, 1] > 0.8


def test_add_assets_in_two_steps_matches_single_fit(core_model, full_model, returns, tmp_path):
    core_model.save(tmp_path / "model.npz")
    partial_model = add_assets(RiskModel.load(tmp_path / "model.npz"), returns.iloc[:, :60])
    assert_close(add_assets(partial_model, returns).to_dense(), full_model.to_dense())


def test_add_assets_with_different_returns_raises_value_error(core_model, returns):
    with pytest.raises(ValueError, match="not the returns"):
        add_assets(core_model, 2 * returns)


def test_add_assets_keeps_periods_cash_and_last_prices(estimator_class, returns):
    returns.insert(0, "USD", 0.0)
    model = estimator_class().fit(returns.iloc[:, :50], cash=["USD"]).risk_model_
    model = model.with_periods_per_year(260).with_last_prices({"USD": 1, "S05": 42})
    extended = add_assets(model, returns)
    assert (extended.periods_per_year, list(extended.cash)) == (260, ["USD"])
    assert extended.last_prices.dropna().to_dict() == {"USD": 1, "S05": 42}
    assert_close(extended.subset(model.assets).to_dense(), model.to_dense())


def test_version_1_adaptive_model_is_extended_and_updated():
    model = RiskModel.load(TESTS / "saved_models/v1_blend.npz")
    # Format version 1 stores the returns as they were, with 0 for a missing value.
    returns = model.rescaled_returns.replace(0, np.nan).set_axis(
        pd.bdate_range("2020-01-02", periods=24)
    )
    extended = add_assets(model, returns.assign(new=returns["S0"] + returns["S5"] ** 2))
    assert_close(extended.subset(model.assets).to_dense(), model.to_dense())
    updated = AdaptiveCovariance().fit(returns, previous=model).risk_model_
    assert updated.metadata["rules"]["is_nonlinear"]
    assert np.array_equal(updated.form.labels, model.form.labels[: len(updated.form.labels)])
