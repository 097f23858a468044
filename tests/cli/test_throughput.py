"""The timing logic of `bench`, with a fake clock and a stub fit of known duration."""

import itertools
from types import SimpleNamespace

import pytest

from gpu_mlrisk.cli import throughput
from gpu_mlrisk.fitting.config import FitConfig

STAGE_SECONDS = {"prepare": 1, "clusters": 2 + 3, "factors": 4, "average": 6, "solve": 9}
TOTAL_SECONDS = 25


def measure_stub_throughput(monkeypatch, slowdowns, budget_seconds):
    """Measure a stub whose repetition i takes `slowdowns[i]` times `STAGE_SECONDS`."""
    clock = SimpleNamespace(seconds=1000.0)
    remaining_slowdowns = itertools.chain(slowdowns, itertools.repeat(100))

    def fit_stub(returns, config, context):
        slowdown = next(remaining_slowdowns)

        def advance_clock(seconds):
            clock.seconds += slowdown * seconds

        # "clusters" is reported twice, as it is when the samplings take two batches.
        for stage, seconds in ("prepare", 1), ("clusters", 2), ("clusters", 3), ("factors", 4):
            advance_clock(seconds)
            context.progress(stage, 0)
        advance_clock(6)
        return SimpleNamespace(risk_model=SimpleNamespace(solve=lambda vector: advance_clock(9)))

    monkeypatch.setattr(throughput, "time", SimpleNamespace(perf_counter=lambda: clock.seconds))
    monkeypatch.setattr(throughput, "fit_model", fit_stub)
    return throughput.measure_throughput(FitConfig(backend="numpy"), 30, 8, budget_seconds)


def test_throughput_reports_stages_of_fastest_repetition(monkeypatch):
    # The budget excludes the first repetition, and expires during the fourth.
    result = measure_stub_throughput(monkeypatch, [8, 2, 1, 4], 5 * TOTAL_SECONDS)
    assert result.n_timings == 4
    assert result.stage_seconds == STAGE_SECONDS
    assert result.seconds == TOTAL_SECONDS
    assert result.models_per_second == pytest.approx(0.04)


def test_zero_budget_still_times_a_warm_repetition(monkeypatch):
    result = measure_stub_throughput(monkeypatch, [8, 1], budget_seconds=0)
    assert result.n_timings == 2
    assert result.seconds == TOTAL_SECONDS
