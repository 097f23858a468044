"""Each stage's throughput, as a fraction of the machine's arithmetic or memory throughput."""

import functools
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
import pytest

from gpu_mlrisk import simulate_market
from gpu_mlrisk.data.standardization import standardize_returns
from gpu_mlrisk.fitting.kmeans import SEEDING_POINTS, KMeans, count_trials
from mlrisk_kernels import load_backend

from .conftest import measure_min_seconds

N_RUNS = 100
N_CLUSTERS = 100


@functools.cache
def measure_peak_rates(backend_name):
    """Return the multiply-adds per second of a matrix product, and the bytes/s of a reduction."""
    backend = load_backend(backend_name)
    size = 8192 if backend.on_device else 3000
    rates = {}
    for dtype in "float32", "float64":
        left, right = backend.xp.ones((2, size, size), dtype)
        rates[dtype] = size**3 / measure_min_seconds(
            lambda left=left, right=right: (left @ right, backend.synchronize()),
            budget_seconds=6,
            max_repeats=20,
        )
    chunks = backend.xp.ones(2**27).reshape(1, -1)
    if not backend.on_device:
        chunks = np.array_split(chunks[0], numba.get_num_threads())
    with ThreadPoolExecutor(len(chunks)) as pool:
        seconds = measure_min_seconds(
            lambda: list(pool.map(lambda chunk: float(chunk.max()), chunks))
        )
    return rates | {"bytes": 2**30 / seconds}


@functools.lru_cache(1)
def build_stages(backend_name, n_assets, n_days):
    """Return each stage's function, and lower bounds on its multiply-adds and memory traffic."""
    backend = load_backend(backend_name)
    standardized = standardize_returns(
        backend.xp.asarray(simulate_market(n_assets, n_days).returns.to_numpy())
    )
    features = standardized.compute_features()
    rows = standardized.compact_series
    runs = slice(0, N_RUNS)
    kmeans = KMeans(backend, features, N_CLUSTERS, (0,))
    points = backend.prepare_points(features)
    centers = kmeans.select_centers(runs)
    labels = kmeans(runs)
    factors = backend.compute_leading_vectors(rows, labels, N_CLUSTERS)
    loadings = backend.project_rows(rows, labels, factors)
    membership = backend.build_membership(labels, N_CLUSTERS, loadings)

    n_elements = labels.size * n_days
    label_bytes = 4 * labels.size
    # Seeding needs the distances to every candidate, or the full distance matrix if it is smaller.
    n_distance_rows = N_RUNS * N_CLUSTERS * count_trials(N_CLUSTERS)
    if n_assets < 6000:
        n_distance_rows = min(n_distance_rows, n_assets)
    seeding_operations = n_distance_rows * min(n_assets, SEEDING_POINTS) * n_days
    # The smaller of a cluster's two Gram matrices, which is symmetric.
    gram_operations = n_elements * min(n_days, n_assets / N_CLUSTERS) / 2

    def select_centers():
        KMeans(backend, features, N_CLUSTERS, (0,)).select_centers(runs)

    def multiply_vector():
        membership.gather_to_points(membership.sum_by_cluster(rows[:, :1]))

    return {
        "seed": (select_centers, {"float32": seeding_operations}),
        "assign": (lambda: points.assign_labels(centers), {"float32": n_elements * N_CLUSTERS}),
        "move": (
            lambda: points.update_centers(centers, labels),
            {"float32": n_elements, "bytes": label_bytes},
        ),
        "factors": (
            lambda: backend.compute_leading_vectors(rows, labels, N_CLUSTERS),
            {"float64": gram_operations},
        ),
        "loadings": (
            lambda: backend.project_rows(rows, labels, factors),
            {"float64": n_elements, "bytes": 3 * label_bytes},
        ),
        "product": (multiply_vector, {"bytes": 6 * label_bytes}),
    }


@pytest.mark.parametrize("stage", ["seed", "assign", "move", "factors", "loadings", "product"])
@pytest.mark.parametrize(("n_assets", "n_days"), [(100_000, 21), (5000, 252)])
@pytest.mark.parametrize("backend_name", ["numba", "cuda"])
def test_stage_reports_fraction_of_peak_rate(
    request, run_benchmark, record_metric, backend_name, n_assets, n_days, stage
):
    if backend_name == "cuda":
        request.getfixturevalue("cupy")
    run_stage, costs = build_stages(backend_name, n_assets, n_days)[stage]
    rates = measure_peak_rates(backend_name)
    seconds = run_benchmark(lambda: (run_stage(), load_backend(backend_name).synchronize()))
    min_seconds, bottleneck = max((cost / rates[unit], unit) for unit, cost in costs.items())
    record_metric(
        f"share of the {bottleneck} limit",
        min_seconds / seconds,
        seconds=seconds,
        limit=rates[bottleneck],
    )
