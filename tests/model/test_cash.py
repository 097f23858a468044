"""Declared cash is riskless, and the per-asset flags survive every transformation of a model."""

import pickle

import numpy as np
import pandas as pd
import pytest

from gpu_mlrisk import (
    AdaptiveCovariance,
    HeteroticCovariance,
    MLRiskCovariance,
    RiskModel,
    simulate_market,
)
from tests.helpers.oracle import assert_close

CASH = ["USD", "EUR"]


def insert_cash(returns):
    """Insert an accruing and a constant column, and a date on which only cash has a return."""
    extended = returns.reindex(returns.index.insert(0, pd.Timestamp("2019-12-31")))
    extended.insert(0, "USD", np.linspace(1e-4, 2e-4, len(extended)))
    extended.insert(9, "EUR", 0.0)
    return extended


def test_cash_is_riskless_and_leaves_the_other_assets_unchanged(estimator, risk, returns):
    extended = insert_cash(returns)
    expected_score = estimator.score(returns)
    model = estimator.fit(extended, cash=iter(CASH)).risk_model_
    assert model.cash.tolist() == CASH
    assert model.treatment.loc[CASH, "treatment"].tolist() == ["cash", "cash"]
    assert estimator.location_[0] == pytest.approx(extended["USD"][1:].mean())
    assert np.array_equal(model.subset(returns.columns).to_dense(), risk.to_dense())
    assert not model.to_dense()[[0, 9]].any()
    assert model.variance({"USD": 1.0}) == 0
    assert not model.scenarios(3)[CASH].to_numpy().any()
    assert_close(model.betas()[returns.columns], risk.betas())

    pseudo_inverse = np.linalg.pinv(model.to_dense(), hermitian=True)
    assert_close(model.to_precision(), pseudo_inverse, 1e-8)
    assert_close(model.solve(np.ones(42)), pseudo_inverse.sum(axis=1), 1e-8)
    assert estimator.score(extended) == pytest.approx(expected_score)
    compressed = model.compress(3)
    assert_close(compressed.subset(returns.columns).to_dense(), risk.compress(3).to_dense())
    assert not model.subset(CASH).compress(1).to_dense().any()


def test_positional_parameters_include_the_cash_columns(returns):
    extended = insert_cash(returns)
    labels = np.arange(42) % 4
    risky_labels = np.delete(labels, [0, 9])
    for build_estimator in lambda x: MLRiskCovariance(clusterer=x[None]), HeteroticCovariance:
        estimator = build_estimator(labels).fit(extended, cash=CASH)
        expected = build_estimator(risky_labels).fit(returns).covariance_
        assert np.array_equal(estimator.risk_model_.subset(returns.columns).to_dense(), expected)
        assert (estimator.labels_[..., [0, 9]] == -1).all()


def test_cash_has_no_correlation_with_its_neighbours(returns):
    model = MLRiskCovariance(4, 3).fit(insert_cash(returns), cash=CASH).risk_model_
    assert not model.neighbours("USD").to_numpy().any()
    assert not model.neighbours("S00", 41).loc[CASH].to_numpy().any()


def test_flags_survive_every_transformation(backend, tmp_path):
    returns = insert_cash(simulate_market(24, 40).returns).iloc[:, ::-1].copy()
    returns.loc[returns.index[-25:], "S03"] = np.nan
    returns.loc[returns.index[-25:], "EUR"] = np.nan
    estimator = AdaptiveCovariance(backend)
    model = estimator.fit(returns[:-1], cash=CASH).risk_model_
    warm_started = estimator.fit(returns, previous=model).risk_model_
    model = model.with_last_prices({"S01": 20.0, "unknown": 5.0}).with_periods_per_year(250)
    model.save(tmp_path / "model.npz")
    copies = [
        model.subset(["EUR", "S01", "S03", "USD"]),
        model.compress(3),
        RiskModel.load(tmp_path / "model.npz", backend),
        pickle.loads(pickle.dumps(model)),
    ]
    for copy in copies:
        assert copy.last_prices.dropna().to_dict() == {"S01": 20.0}
        assert copy.periods_per_year == copy.folds[0].model.periods_per_year == 250
    for copy in *copies, warm_started:
        assert len(copy.folds) == 4
        for part in copy, *(fold.model for fold in copy.folds):
            assert part.cash.tolist() == ["EUR", "USD"]
            assert part.delisted.tolist() == ["S03"]
    assert not model.subset(CASH).folds[0].returns.any()


def test_empty_cash_overrides_that_of_the_previous_model(returns):
    extended = insert_cash(returns)
    previous = MLRiskCovariance(4, 3).fit(extended, cash="USD")
    assert MLRiskCovariance(4, 3).fit(extended, previous=previous, cash=[]).risk_model_.cash.empty


def test_invalid_arguments_name_the_problem(returns):
    estimator = MLRiskCovariance(4, 3)
    with pytest.raises(ValueError, match="cash names USD, but the returns have no such column"):
        estimator.fit(returns, cash=["USD"])
    with pytest.raises(ValueError, match="at least one risky asset"):
        estimator.fit(returns, cash=returns.columns)
    model = estimator.fit(returns).risk_model_
    with pytest.raises(ValueError, match="those of S01"):
        model.with_last_prices({"S01": 0.0})
    with pytest.raises(ValueError, match="periods_per_year must be positive"):
        model.with_periods_per_year(0)
