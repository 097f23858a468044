"""The optimizers on models with linked assets, against Clarabel and the true covariance."""

import numpy as np
import pandas as pd
import pytest

from gpu_mlrisk import AdaptiveCovariance, max_sharpe, mean_variance, min_variance, rebalance
from gpu_mlrisk.cli.main import main
from gpu_mlrisk.optimization import quadratic
from gpu_mlrisk.optimization.spreads import shrink_spread_returns
from tests.helpers.linked_markets import LEVERAGED_LINKS, STOCK_LINKS, simulate_linked_market
from tests.helpers.oracle import assert_close
from tests.helpers.reference_solver import solve_with_clarabel

OPTIMIZERS = {
    "min_variance": lambda risk, _: min_variance(risk),
    "mean_variance": lambda risk, means: mean_variance(risk, means, 20),
    "max_sharpe": max_sharpe,
    "bounded_max_sharpe": lambda risk, means: max_sharpe(risk, means, bounds=(-0.1, 0.1)),
}


@pytest.fixture(autouse=True)
def limit_iterations(monkeypatch):
    monkeypatch.setattr(quadratic, "MAX_ITERATIONS", 500)


@pytest.mark.parametrize("seed", range(3))
def test_sample_means_do_not_lever_spreads(seed):
    returns, covariance = simulate_linked_market(seed=seed)
    stocks = returns.drop(columns=list(STOCK_LINKS))
    linked, unlinked = (AdaptiveCovariance().fit(r).risk_model_ for r in (returns, stocks))
    for optimize in OPTIMIZERS.values():
        portfolio, reference = optimize(linked, returns.mean()), optimize(unlinked, stocks.mean())
        weights = portfolio.weights
        assert weights.abs().sum() < 1.3 * reference.weights.abs().sum()
        assert weights[list(STOCK_LINKS)].abs().sum() < 0.1 * weights.abs().sum()
        assert 0.6 < (weights @ covariance @ weights) ** 0.5 / portfolio.volatility < 1.35
    levered = max_sharpe(linked, returns.mean(), trade_spreads=True).weights
    assert levered[list(STOCK_LINKS)].abs().sum() > 0.4


@pytest.mark.parametrize("command", ["optimize", "rebalance"])
def test_trade_spreads_option_levers_the_spread(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    returns = simulate_linked_market()[0]
    AdaptiveCovariance().fit(returns).risk_model_.save("model.npz")
    (0 * returns.mean()).mask(returns.columns == "X_CLASS", 1e-4).to_csv("alpha.csv", header=False)
    (tmp_path / "holdings.csv").write_text("S20,1\n")
    arguments = {"optimize": "--objective mean-variance", "rebalance": "holdings.csv"}[command]
    line = f"{command} model.npz {arguments} --expected alpha.csv -o out.csv"
    weights = []
    for option in [], ["--trade-spreads"]:
        assert main([*line.split(), *option]) == 0
        weights.append(pd.read_csv("out.csv", index_col=0).loc["X_CLASS", "weight"])
    assert weights[1] > 10 * abs(weights[0])


def test_shrinkage_shares_a_view_and_leaves_other_assets():
    risk = AdaptiveCovariance().fit(simulate_linked_market()[0]).risk_model_
    views = pd.Series({"X_CLASS": 1.0, "S20": 3.0}).reindex(risk.assets, fill_value=0.0)
    shrunk = pd.Series(shrink_spread_returns(risk, views.to_numpy()[None])[0], risk.assets)
    assert shrunk[shrunk != 0].to_dict() == pytest.approx(
        {"S00": 0.5, "X_CLASS": 0.5, "S20": 3}, abs=0.02
    )
    subset = risk.subset(risk.assets.drop("S00"))
    views = views.drop("S00").to_numpy()[None]
    assert_close(shrink_spread_returns(subset, views), views)


@pytest.mark.parametrize("bounds", [(0, 1), (-0.1, 0.1), (-5, 5)], ids=str)
def test_bounded_optima_match_clarabel(bounds, backend):
    returns, _ = simulate_linked_market(links=STOCK_LINKS | LEVERAGED_LINKS)
    risk = AdaptiveCovariance(backend).fit(returns).risk_model_.with_folds(())
    covariance, means = risk.to_dense(), np.outer(returns.mean(), [0, 1])
    batch = mean_variance(risk, means, 50, bounds=bounds, trade_spreads=True).weights.to_numpy()
    for weights, linear_term in zip(batch.T, means.T / 50, strict=True):
        expected = solve_with_clarabel(covariance, linear_term, *bounds, np.ones((1, 36)), [1])
        objective, optimum = (w @ covariance @ w / 2 - linear_term @ w for w in (weights, expected))
        assert objective <= optimum + 1e-8 * abs(optimum) + 1e-15


@pytest.mark.parametrize("seed", range(3))
def test_rebalance_with_costs_and_limits_matches_clarabel(seed):
    cvxpy = pytest.importorskip("cvxpy")
    returns, _ = simulate_linked_market(seed=seed)
    risk = AdaptiveCovariance().fit(returns.assign(CASH=0.0), cash=["CASH"]).risk_model_
    holdings = np.random.default_rng(seed).dirichlet(np.ones(35))
    benchmark = 1.0 * (risk.assets == "X_TRACKER")
    options = {"linear_cost": 1e-7, "borrow_cost": 1e-7, "max_turnover": 1.8, "max_gross": 1.05}
    result = rebalance(risk, holdings=holdings, benchmark=benchmark, risk_aversion=100, **options)
    weights = cvxpy.Variable(35)
    turnover = cvxpy.norm1(weights - holdings)
    variance = cvxpy.quad_form(weights - benchmark, cvxpy.psd_wrap(1e4 * risk.to_dense()))
    objective = 50 * variance + 1e-3 * (turnover + cvxpy.sum(cvxpy.neg(weights)))
    constraints = [cvxpy.sum(weights) == 1, turnover <= 1.8, cvxpy.norm1(weights) <= 1.05]
    optimum = cvxpy.Problem(cvxpy.Minimize(objective), constraints).solve("CLARABEL")
    weights.value = result.weights.to_numpy()
    assert objective.value == pytest.approx(optimum, rel=1e-4)


@pytest.mark.parametrize("n_factors", [None, 16])
def test_constituents_replicate_a_fund_that_cannot_be_held(n_factors):
    risk = AdaptiveCovariance().fit(simulate_linked_market()[0]).risk_model_
    risk = risk.compress(n_factors) if n_factors else risk
    upper = dict.fromkeys(STOCK_LINKS, 0)
    result = rebalance(risk, benchmark={"X_FUND": 1}, bounds=(0, upper))
    expected = STOCK_LINKS["X_FUND"][0]
    assert result.weights[list(expected)].to_dict() == pytest.approx(expected, abs=0.005)
    assert result.tracking_error == pytest.approx(1e-4, rel=0.3)
