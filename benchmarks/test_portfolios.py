"""The optimizer and the backtest against cvxpy."""

import itertools
import time
from functools import partial

import numpy as np
import pytest

from gpu_mlrisk import (
    MLRiskCovariance,
    backtest,
    mean_variance,
    min_variance,
    read_prices,
    simulate_market,
)
from gpu_mlrisk.backtesting.blocks import RebalanceSchedule

from . import peers
from .conftest import measure_min_seconds


@pytest.mark.parametrize(
    ("lower", "upper", "budget", "signal_scale"),
    [(0, 1, 1, 0), (-0.01, 0.01, 1, 0), (-0.002, 0.002, 0, 1e-7)],
    ids=["long-only", "bounded", "long-short"],
)
def test_bounded_solve_is_faster_than_cvxpy(
    run_benchmark, record_metric, lower, upper, budget, signal_scale
):
    pytest.importorskip("cvxpy")
    model = MLRiskCovariance(50, backend="numba").fit(simulate_market().returns).risk_model_
    covariance = model.to_dense()
    expected_returns = signal_scale * np.random.default_rng(0).standard_normal(2000)
    solutions = {}

    def solve_with_package():
        portfolio = mean_variance(model, expected_returns, budget=budget, bounds=(lower, upper))
        solutions["ours"] = portfolio.weights

    def solve_with_cvxpy(solver_name):
        solve_problem = peers.build_cvxpy_solver(covariance, lower, upper, budget, solver_name)
        solutions[solver_name] = solve_problem(expected_returns)

    seconds = run_benchmark(solve_with_package)
    peer_seconds = {
        name: measure_min_seconds(partial(solve_with_cvxpy, name)) for name in ("CLARABEL", "OSQP")
    }
    costs = {
        name: weights @ covariance @ weights / 2 - expected_returns @ weights
        for name, weights in solutions.items()
    }
    assert costs["ours"] <= costs["CLARABEL"] + 1e-6 * abs(costs["ours"])
    errors = {f"{name} error": abs(costs[name] / costs["ours"] - 1) for name in peer_seconds}
    speedup = min(peer_seconds.values()) / seconds
    record_metric("times cvxpy", speedup, at_least=50, ours=seconds, **peer_seconds, **errors)


def test_large_long_only_solve_is_optimal(run_benchmark, record_metric):
    model = MLRiskCovariance(backend="numba").fit(simulate_market(100_000).returns).risk_model_
    seconds = run_benchmark(lambda: min_variance(model, long_only=True))
    portfolio = min_variance(model, long_only=True)
    # The KKT condition: no asset's marginal variance is below the portfolio's variance.
    assert model.matvec(portfolio.weights).min() > (1 - 1e-6) * portfolio.volatility**2
    record_metric("seconds", seconds)


def run_baseline_block(block, investment=2e7):
    """For each day, repeat a warm-started OSQP solve until the gross exposure is within 0.1%."""
    covariance = peers.fit_sklearn_covariance(block.lookback_returns.to_numpy(), 50)
    max_weights = block.traded_value / 100 / investment
    solve_problem = peers.build_cvxpy_solver(covariance, -max_weights, max_weights, 0, "OSQP")
    signal_scale = 1e-6
    for expected_returns in np.nan_to_num(np.log(block.close[:-1] / block.open)):
        while (
            abs((gross := np.abs(solve_problem(signal_scale * expected_returns)).sum()) - 1) > 1e-3
        ):
            signal_scale /= gross


def test_backtest_is_faster_than_cvxpy_baseline(benchmark, record_metric, real_data):
    pytest.importorskip("cvxpy")
    prices = read_prices(real_data / "us")
    result = benchmark.pedantic(backtest, (prices, MLRiskCovariance(50, backend="numba")))
    seconds = benchmark.stats["min"]
    start_time = time.perf_counter()
    schedule = RebalanceSchedule.from_prices(prices, 21, 21, 2000, None)
    for block in itertools.islice(schedule, 10, None, 20):
        run_baseline_block(block)
    baseline_block_seconds = (time.perf_counter() - start_time) / 3
    speedup = baseline_block_seconds / (seconds / result.settings["blocks"])
    details = {"whole": seconds, "plain_block": baseline_block_seconds}
    record_metric("times plain Python, per block", speedup, at_least=30, **details)
