"""Whether "auto" selects the faster back end, in a warm process and in a new one."""

import subprocess
import sys

import pytest

from gpu_mlrisk import AdaptiveCovariance, simulate_market

from .conftest import measure_min_seconds
from .workloads import OPTIMIZERS, fit_and_solve

BACKENDS = ("cuda", "numba")
JOBS = {
    "ml": lambda returns, backend: fit_and_solve(returns, "auto", backend),
    "adaptive": lambda returns, backend: OPTIMIZERS["long_only"](
        AdaptiveCovariance(backend).fit(returns).risk_model_, returns
    ),
}
COLD_FIT_SCRIPT = """
import sys, time
from gpu_mlrisk import AdaptiveCovariance, simulate_market
returns = simulate_market(int(sys.argv[1]), 252).returns
start = time.perf_counter()
backend = AdaptiveCovariance(sys.argv[2]).fit(returns).risk_model_.backend
print(backend, time.perf_counter() - start)
"""


@pytest.mark.parametrize(
    ("job", "n_assets", "n_days"),
    [("ml", n_assets, 21) for n_assets in (50, 200, 500, 1000, 2000, 5000)]
    + [("adaptive", n_assets, 252) for n_assets in (50, 200, 500, 1000, 3000)],
)
def test_auto_in_warm_process_matches_faster_backend(
    cupy, run_benchmark, record_metric, job, n_assets, n_days
):
    returns = simulate_market(n_assets, n_days).returns
    auto_seconds = run_benchmark(lambda: JOBS[job](returns, "auto"))
    seconds = {
        name: measure_min_seconds(lambda name=name: JOBS[job](returns, name)) for name in BACKENDS
    }
    ratio = auto_seconds / min(seconds.values())
    record_metric("times as long as the faster", ratio, at_most=1.3, **seconds)


def time_cold_fit(n_assets, backend):
    """Return the back end used, and the seconds of a first fit, its imports included."""
    command = [sys.executable, "-c", COLD_FIT_SCRIPT, str(n_assets), backend]
    selected_backend, seconds = subprocess.check_output(command, text=True).split()
    return selected_backend, float(seconds)


@pytest.mark.parametrize("n_assets", [3000, 10_000, 30_000])
def test_auto_in_cold_process_selects_faster_backend(cupy, benchmark, record_metric, n_assets):
    """The disk caches of both compilers are filled first."""
    selected_backend, _ = benchmark.pedantic(time_cold_fit, (n_assets, "auto"))
    seconds = {name: min(time_cold_fit(n_assets, name)[1] for _ in range(2)) for name in BACKENDS}
    ratio = seconds[selected_backend] / min(seconds.values())
    record_metric("times as long as the faster", ratio, at_most=1.3, **seconds)
