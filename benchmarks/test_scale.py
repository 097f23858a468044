"""End-to-end processes: peak memory on large universes, and the time from a cold start."""

import os
import subprocess
import sys

import pytest

from gpu_mlrisk import simulate_market

from .conftest import measure_min_seconds

FIT_SCRIPT = """
import numpy as np
from gpu_mlrisk import MLRiskCovariance, RiskModel, simulate_market
returns = simulate_market({n_assets}, 21).returns
ones = np.ones({n_assets})
model = MLRiskCovariance(100, 100, {n_iterations}, backend="numba").fit(returns).risk_model_
solution = model.solve(ones)
model.save("model.npz")
del model
assert np.allclose(RiskModel.load("model.npz", "numba").matvec(solution), 1, atol=1e-5)
# getrusage is unsuitable, because a child inherits its parent's peak.
print(open("/proc/self/status").read().partition("VmHWM:")[2].split()[0])
"""
LEDOIT_WOLF_SCRIPT = """
import pandas as pd
from sklearn.covariance import LedoitWolf
LedoitWolf().fit(pd.read_csv("prices.csv", index_col=0).pct_change().iloc[1:])
"""
BUILD_ARGUMENTS = ("-m", "gpu_mlrisk", "build", "prices.csv", "--model", "ml", "-o", "model.npz")


@pytest.fixture
def run_python(tmp_path, pytestconfig):
    """A function that runs Python on this checkout in `tmp_path`, and returns its stdout."""
    root = pytestconfig.rootpath

    def run_process(*arguments, **variables):
        environment = os.environ | variables | {"PYTHONPATH": f"{root}{os.pathsep}{root}/kernels"}
        return subprocess.check_output([sys.executable, *arguments], cwd=tmp_path, env=environment)

    return run_process


@pytest.fixture
def prices_file(tmp_path):
    prices = 50 * (1 + simulate_market(500, 253).returns).cumprod()
    prices.round(2).to_csv(tmp_path / "prices.csv")


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory from /proc")
@pytest.mark.parametrize(
    ("n_assets", "n_iterations", "max_gigabytes"),
    [(100_000, 1, 1.5), (1_000_000, 1, 4), (50_000, 2, 2)],
)
def test_fit_solve_save_and_load_meets_memory_limit(
    benchmark, record_metric, run_python, n_assets, n_iterations, max_gigabytes
):
    script = FIT_SCRIPT.format(n_assets=n_assets, n_iterations=n_iterations)
    peak_gigabytes = 1024 * int(benchmark.pedantic(run_python, ("-c", script))) / 1e9
    record_metric("peak GB", peak_gigabytes, at_most=max_gigabytes, seconds=benchmark.stats["min"])


def test_build_with_cached_kernels_matches_ledoit_wolf_time(
    run_benchmark, record_metric, run_python, prices_file
):
    seconds = run_benchmark(lambda: run_python(*BUILD_ARGUMENTS))
    peer_seconds = measure_min_seconds(
        lambda: run_python("-c", LEDOIT_WOLF_SCRIPT), budget_seconds=10
    )
    details = {"ours": seconds, "ledoit_wolf": peer_seconds}
    record_metric("times as long as Ledoit-Wolf", seconds / peer_seconds, at_most=1.5, **details)


def test_build_with_empty_cache_reports_time(
    benchmark, record_metric, run_python, prices_file, tmp_path
):
    cache_directory = str(tmp_path / "cache")
    benchmark.pedantic(lambda: run_python(*BUILD_ARGUMENTS, NUMBA_CACHE_DIR=cache_directory))
    record_metric("seconds, compiling included", benchmark.stats["min"])
