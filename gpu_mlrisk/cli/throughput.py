"""Measure a fit and one solve: time by stage, and peak memory."""

import time
from collections import defaultdict
from dataclasses import dataclass

from mlrisk_kernels import load_backend

from ..backends import transfer_array
from ..data.simulation import simulate_market
from ..fitting.config import FitConfig
from ..fitting.context import FitContext
from ..fitting.pipeline import fit_model

STAGES = ("prepare", "clusters", "factors", "average", "solve")


@dataclass(frozen=True)
class Throughput:
    """One row of `gpu-mlrisk bench`. The field names are keys of its JSON output.

    Attributes
    ----------
    backend : str
        The name of the back end.
    n_assets, n_days, n_clusters : int
        The problem size.
    n_timings : int
        The number of timed repetitions.
    seconds, models_per_second : float
        The duration of the fastest repetition, and its reciprocal.
    stage_seconds : dict of float
        The duration of each of `STAGES` in that repetition.
    peak_bytes : int
        The peak array memory of one further repetition, excluding the returns.
    """

    backend: str
    n_assets: int
    n_days: int
    n_clusters: int
    n_timings: int
    seconds: float
    models_per_second: float
    stage_seconds: dict[str, float]
    peak_bytes: int


def measure_throughput(
    config: FitConfig, n_assets: int, n_days: int, budget_seconds: float
) -> Throughput:
    """Repeat a fit and one solve for `budget_seconds`, and return the fastest repetition.

    The returns are simulated, and are transferred to the back end before the timing starts.
    """
    backend = load_backend(config.backend)
    returns = transfer_array(
        simulate_market(n_assets, n_days).returns.to_numpy(), backend.on_device
    )
    ones = backend.xp.ones(n_assets)

    def time_stages() -> dict[str, float]:
        stage_seconds = defaultdict(float, dict.fromkeys(STAGES, 0.0))
        backend.synchronize()
        start_time = time.perf_counter()

        def record_stage(stage: str, n_samplings: int = 0) -> None:
            nonlocal start_time
            backend.synchronize()
            end_time = time.perf_counter()
            stage_seconds[stage] += end_time - start_time
            start_time = end_time

        model = fit_model(returns, config, FitContext(record_stage)).risk_model
        record_stage("average")
        model.solve(ones)
        record_stage("solve")
        return dict(stage_seconds)

    # The first repetition may include compilation, so a second follows regardless of the budget.
    timings = [time_stages()]
    deadline = time.perf_counter() + budget_seconds
    while len(timings) < 2 or time.perf_counter() < deadline:
        timings.append(time_stages())
    fastest_timing = min(timings, key=lambda timing: sum(timing.values()))
    total_seconds = sum(fastest_timing.values())
    return Throughput(
        backend=backend.name,
        n_assets=n_assets,
        n_days=n_days,
        n_clusters=config.resolve_cluster_count(n_assets),
        n_timings=len(timings),
        seconds=total_seconds,
        models_per_second=1 / total_seconds,
        stage_seconds=fastest_timing,
        peak_bytes=backend.measure_peak_memory(time_stages),
    )
