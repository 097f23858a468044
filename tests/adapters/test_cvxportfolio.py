"""The cvxportfolio risk term."""

import pandas as pd
import pytest

from gpu_mlrisk import AdaptiveCovariance, MLRiskCovariance, StatisticalCovariance, min_variance

cvx = pytest.importorskip("cvxportfolio")

from gpu_mlrisk.adapters.cvxportfolio import risk_cost  # noqa: E402


def run_backtest(policy, returns, directory):
    """Return the weights, without cash, of a backtest that starts on row 85."""
    market_data = cvx.UserProvidedMarketData(
        returns.assign(cash=0.0),
        cash_key="cash",
        min_history=pd.Timedelta("1D"),
        base_location=directory,
    )
    simulator = cvx.MarketSimulator(market_data=market_data, costs=[], base_location=directory)
    return simulator.backtest(policy, start_time=returns.index[85]).w_plus.iloc[:-1, :-1]


@pytest.mark.parametrize("estimator", [MLRiskCovariance(), StatisticalCovariance(2)], ids=str)
def test_policy_with_risk_cost_finds_minimum_variance(returns, tmp_path, estimator):
    constraints = [cvx.LongOnly(), cvx.NoCash()]
    objective = -1e4 * risk_cost(20, 30, estimator)
    policy = cvx.SinglePeriodOptimization(objective, constraints, solver="CLARABEL")
    weights = run_backtest(policy, returns, tmp_path).iloc[1]
    risk_model = estimator.fit(returns[56:86]).risk_model_
    optimal_variance = min_variance(risk_model, long_only=True).volatility ** 2
    assert risk_model.variance(weights) == pytest.approx(optimal_variance, rel=0.01)


def test_planning_steps_share_one_fit(returns, tmp_path, monkeypatch):
    last_dates = []

    def record_fit(self, X, fit=AdaptiveCovariance.fit):
        last_dates.append(X.index[-1])
        return fit(self, X)

    monkeypatch.setattr(AdaptiveCovariance, "fit", record_fit)
    policy = cvx.MultiPeriodOptimization(
        -1e4 * risk_cost(3), [cvx.NoCash()], planning_horizon=3, solver="CLARABEL"
    )
    weights = run_backtest(policy, returns, tmp_path)
    assert len(weights) == 4
    assert last_dates == returns.index[84:88].tolist()


@pytest.mark.parametrize("solver", ["CLARABEL", None])
def test_forward_filled_delisting_gets_no_weight(delisted_returns, tmp_path, solver):
    objective = cvx.ReturnsForecast() - 50 * risk_cost(10)
    policy = cvx.SinglePeriodOptimization(objective, [cvx.LongOnly(), cvx.NoCash()], solver=solver)
    weights = run_backtest(policy, delisted_returns.fillna(0), tmp_path)
    assert weights["S07"].abs().max() < 1e-5
    assert weights.sum(axis=1).tolist() == pytest.approx([1] * 4, abs=1e-3)
