"""Proxies for unknown assets, against their definition on the dense covariance."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from gpu_mlrisk import AdaptiveCovariance, RiskModel, simulate_market

WEIGHTS = pd.Series({"S07": 0.7, "LONG": 0.5, "SHORT": -0.2})


def test_proxies_are_cautious_and_leave_the_other_assets_unchanged(risk):
    extended = risk.add_proxies(WEIGHTS)
    covariance = extended.to_dense()
    assert extended.proxies.tolist() == ["LONG", "SHORT"]
    assert_allclose(covariance[:40, :40], risk.to_dense(), atol=1e-15)
    betas = np.quantile(risk.betas(), [0.75, 0.25])
    assert_allclose(covariance[:40, 40:], np.outer(risk.to_dense().mean(axis=1), betas))
    market_variance = risk.to_dense().mean()
    assert covariance[40, 41] == pytest.approx(betas.prod() * market_variance)
    residuals = risk.volatility**2 - risk.betas() ** 2 * market_variance
    assert covariance[40, 40] - betas[0] ** 2 * market_variance >= residuals.quantile(0.9)
    assert_allclose(
        extended.build_factors().exposures[:40], risk.build_factors().exposures, 0, 1e-9
    )
    assert risk.add_proxies(-WEIGHTS).volatility.equals(extended.volatility)
    assert risk.add_proxies({"S07": 1.0}) is risk


def test_proxies_extend_a_model_with_cash_links_and_folds(tmp_path):
    returns = simulate_market(40, 120).returns
    returns["twin"] = returns["S05"] + 1e-4 * np.random.default_rng(0).normal(size=120)
    model = AdaptiveCovariance(backend="numpy").fit(returns, cash=["S00"]).risk_model_
    model.add_proxies({"LONG": 1.0}).add_proxies(WEIGHTS).save(tmp_path / "model.npz")
    extended = RiskModel.load(tmp_path / "model.npz", "numpy")
    assert extended.treatment["treatment"].tolist()[-2:] == ["proxy", "proxy"]
    assert_allclose(extended.to_dense()[:41, :41], model.to_dense(), atol=1e-15)
    assert extended.rescaled_returns["LONG"].isna().all()
    assert extended.value_at_risk({"S07": 1.0}) == pytest.approx(model.value_at_risk({"S07": 1.0}))
    assert extended.value_at_risk({"LONG": 1.0}) > 2 * extended.volatility["LONG"]
    assert_allclose(extended.matvec(extended.solve(np.ones(43)))[1:], 1)
