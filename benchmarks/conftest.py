"""Run with `python -m pytest benchmarks`. A missed target fails, and every metric is listed."""

import time

import pytest

from tests.conftest import (
    has_gpu,
    real_data,  # noqa: F401
)

METRIC_LINES = []


def measure_min_seconds(function, budget_seconds=3.0, max_repeats=5):
    """Return the shortest duration of `function` in seconds. It is called at least once."""
    durations = []
    while len(durations) < max_repeats and sum(durations) < budget_seconds:
        start_time = time.perf_counter()
        function()
        durations.append(time.perf_counter() - start_time)
    return min(durations)


@pytest.fixture
def run_benchmark(benchmark):
    """A function that benchmarks this package after a warm-up, and returns the minimum seconds."""

    def run_benchmark(function):
        function()
        n_rounds = max(3, min(30, int(2 / measure_min_seconds(function, max_repeats=1))))
        benchmark.pedantic(function, rounds=n_rounds)
        return benchmark.stats["min"]

    return run_benchmark


@pytest.fixture
def record_metric(benchmark, request):
    """A function that records a metric, and fails the test if it misses its target."""

    def record_metric(name, value, at_least=None, at_most=None, **details):
        benchmark.extra_info.update({name: value, **details})
        line = f"{request.node.name}: {name} {value:.4g}"
        limits = {">=": at_least, "<=": at_most}
        targets = [f"{sign} {limit}" for sign, limit in limits.items() if limit is not None]
        if targets:
            line += f" (target {' '.join(targets)})"
        if details:
            line += "; " + ", ".join(f"{key} {detail:.4g}" for key, detail in details.items())
        METRIC_LINES.append(line)
        assert at_least is None or value >= at_least, line
        assert at_most is None or value <= at_most, line

    return record_metric


@pytest.fixture
def cupy():
    if not has_gpu():
        pytest.skip("no GPU: timings on the emulator are not meaningful")
    return pytest.importorskip("cupy")


def pytest_terminal_summary(terminalreporter):
    terminalreporter.section("figures")
    for line in METRIC_LINES:
        terminalreporter.write_line(line)
