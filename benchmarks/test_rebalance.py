"""`rebalance` against general solvers, at scale, in batches, and out of sample."""

import functools
import time
import tracemalloc

import numpy as np
import pandas as pd
import pytest

from gpu_mlrisk import AdaptiveCovariance, max_sharpe, read_returns, rebalance, simulate_market
from tests.helpers.rebalance_oracle import build_reference_problem

from .conftest import measure_min_seconds

SOLVER_SETTINGS = {
    "CLARABEL": {},
    "MOREAU": {},
    "SCS": {"max_iters": 3000},
    "OSQP": {"max_iter": 3000},
}
"""Each is timed if it is installed and solves the problem. The iteration limits exceed
Clarabel's time."""


@functools.cache
def fit_model(n_assets, backend="numba"):
    returns = simulate_market(n_assets, 252).returns
    return AdaptiveCovariance(backend=backend).fit(returns).risk_model_


def build_options(risk, *, is_linear=False, n_accounts=1):
    """A long-only fund with costs, and limits on its turnover, sectors and tracking error."""
    rng, n_assets = np.random.default_rng(0), len(risk.assets)
    benchmark = rng.lognormal(0, 1, n_assets)
    holdings = benchmark[:, None] * rng.lognormal(0, 0.5, (n_assets, n_accounts))
    options = {
        "expected_returns": rng.normal(0, 3e-4, n_assets),
        "holdings": (holdings / holdings.sum(axis=0)).squeeze(),
        "benchmark": benchmark / benchmark.sum(),
        "risk_aversion": 5,
        "linear_cost": 5e-4,
        "holding_periods": 5,
        "max_turnover": 0.3,
        "groups": pd.Series(rng.choice(list("abcdefghijk"), n_assets), risk.assets),
        "group_bounds": (-0.01, 0.01),
        "bounds": (0, 0.03),
    }
    nonlinear = {
        "impact_cost": 2e-3,
        "max_tracking_error": 0.01 / 252**0.5 * (3000 / n_assets) ** 0.5,
    }
    return options if is_linear else options | nonlinear


@pytest.mark.parametrize("is_linear", [True, False], ids=["linear costs", "everything"])
def test_rebalance_is_faster_than_general_solvers(run_benchmark, record_metric, is_linear):
    """The others solve the 100-factor form, and their time excludes cvxpy's compilation."""
    cvxpy = pytest.importorskip("cvxpy")
    risk = fit_model(3000).with_folds(())
    options = build_options(risk, is_linear=is_linear)
    seconds = run_benchmark(lambda: rebalance(risk, **options))
    reference = build_reference_problem(risk, options, risk.factor_form(100))
    peer_seconds = {}
    for name in sorted(SOLVER_SETTINGS.keys() & set(cvxpy.installed_solvers())):
        problem = reference.build_problem()
        try:
            data, chain, inverse_data = problem.get_problem_data(name, solver_opts={})
            start_time = time.perf_counter()
            solution = chain.solve_via_data(problem, data, solver_opts=dict(SOLVER_SETTINGS[name]))
            duration = time.perf_counter() - start_time
            status = chain.invert(solution, inverse_data).status
            if status == "optimal" or name == "CLARABEL":  # The reference counts even if inexact.
                peer_seconds[name] = duration
        except cvxpy.SolverError:
            continue
    record_metric("times Clarabel", peer_seconds["CLARABEL"] / seconds, at_least=10, ours=seconds)
    speedup = min(peer_seconds.values()) / seconds
    record_metric("times the fastest other", speedup, at_least=5, **peer_seconds)


def test_calibration_takes_under_three_times_as_long(run_benchmark, record_metric):
    risk = fit_model(3000)
    options = build_options(risk)
    seconds = run_benchmark(lambda: rebalance(risk, **options))
    plain_seconds = measure_min_seconds(lambda: rebalance(risk.with_folds(()), **options))
    record_metric("times without folds", seconds / plain_seconds, at_most=3, seconds=seconds)


def test_50_000_assets_need_no_square_matrix(run_benchmark, record_metric):
    risk = fit_model(50_000).with_folds(())
    options = build_options(risk)
    record_metric("seconds", run_benchmark(lambda: rebalance(risk, **options)), at_most=10)
    tracemalloc.start()
    rebalance(risk, **options)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    record_metric("peak GB", peak_bytes / 1e9, at_most=1)


@pytest.mark.parametrize("is_linear", [True, False], ids=["linear costs", "everything"])
def test_batch_takes_less_time_per_account(benchmark, record_metric, is_linear):
    risk = fit_model(3000).with_folds(())
    options = build_options(risk, is_linear=is_linear, n_accounts=500)

    def solve_ten_accounts():
        for holdings in options["holdings"].T[:10]:
            rebalance(risk, **options | {"holdings": holdings})

    single_seconds = measure_min_seconds(solve_ten_accounts) / 10
    benchmark.pedantic(rebalance, (risk,), options)
    seconds = benchmark.stats["min"]
    record_metric(
        "times one at a time", 500 * single_seconds / seconds, at_least=3, seconds=seconds
    )


def test_batch_on_gpu(run_benchmark, record_metric, cupy):
    risk = fit_model(3000, "cuda").with_folds(())
    options = build_options(risk, n_accounts=500)
    record_metric("seconds", run_benchmark(lambda: rebalance(risk, **options)), at_most=2)


@pytest.mark.parametrize(("n_assets", "max_seconds"), [(3000, 0.1), (50_000, 1)])
@pytest.mark.parametrize("optimizer", ["rebalance", "max_sharpe"])
def test_calibrated_solve_on_gpu(
    run_benchmark, record_metric, cupy, n_assets, max_seconds, optimizer
):
    risk = fit_model(n_assets, "cuda")
    options = build_options(risk)
    bounds = -2 / n_assets, 2 / n_assets
    solve = {
        "rebalance": lambda: rebalance(risk, **options),
        "max_sharpe": lambda: max_sharpe(risk, options["expected_returns"], bounds=bounds),
    }[optimizer]
    record_metric("seconds", run_benchmark(solve), at_most=max_seconds)


@pytest.mark.parametrize(("panel", "max_assets"), [("sp500", 500), ("us", 1000)])
def test_tracking_error_limit_holds_out_of_sample(
    benchmark, record_metric, real_data, panel, max_assets
):
    """A long-only fund, rebalanced monthly to a random signal, against equal weights."""
    returns, rng = read_returns(real_data / panel / "close.parquet"), np.random.default_rng(0)
    options = {"max_tracking_error": 0.04 / 252**0.5, "long_only": True, "linear_cost": 5e-4}

    def compute_active_returns():
        active_returns, holdings = [], None
        for end in range(252, len(returns) - 21, 21):
            window = returns.iloc[end - 252 : end].dropna(axis=1)
            window = window.sample(min(max_assets, window.shape[1]), axis=1, random_state=0)
            risk = AdaptiveCovariance().fit(window).risk_model_
            equal_weights = np.full(len(risk.assets), 1 / len(risk.assets))
            signal = rng.normal(0, 1e-3, len(risk.assets))
            holdings = rebalance(
                risk,
                signal,
                holdings=holdings,
                benchmark=equal_weights,
                holding_periods=21,
                **options,
            ).weights[risk.assets]
            future = returns.iloc[end : end + 21][risk.assets].fillna(0)
            active_returns.append(future @ (holdings - equal_weights))
        return pd.concat(active_returns)

    realized = 100 * 252**0.5 * benchmark.pedantic(compute_active_returns).std()
    record_metric("realized percent", realized, at_least=3.4, at_most=4.6)
