"""Launch counts, transfers, resource use and index ranges of the CUDA back end, on the emulator."""

import mmap
from unittest import mock

import numpy as np
import pandas as pd
import pytest

from gpu_mlrisk import MLRiskCovariance, simulate_market
from mlrisk_kernels import load_backend
from tests.helpers.oracle import assert_close

MAP_NORESERVE = 0x4000


def count_operations(emulator, function):
    emulator.arrays.counts.clear()
    result = function()
    return result, emulator.arrays.counts.copy()


@pytest.mark.parametrize(("n_assets", "n_clusters", "n_runs"), [(60, 3, 2), (300, 20, 6)])
def test_fit_and_solve_launch_count_is_independent_of_size(emulator, n_assets, n_clusters, n_runs):
    returns = emulator.cupy.asarray(simulate_market(n_assets, 21).returns.to_numpy())
    ones = emulator.cupy.ones(n_assets)
    estimator = MLRiskCovariance(n_clusters, n_runs)
    _, counts = count_operations(emulator, lambda: estimator.fit(returns).risk_model_.solve(ones))
    assert counts["kernels"] <= 29
    assert counts["array_calls"] <= 163
    assert counts["synchronizations"] <= 8
    assert counts["uploads"] == 1  # the random numbers
    assert counts["bytes_down"] <= 256


@pytest.mark.parametrize(
    ("n_samplings", "n_clusters", "is_exact"),
    [(3, 8, True), (7, 257, False)],
    ids=["exact", "nystrom"],
)
def test_large_solve_synchronizes_every_second_step_and_transfers_no_vector(
    emulator, monkeypatch, n_samplings, n_clusters, is_exact
):
    """A GPU uses the Nystrom approximation above 256 clusters and 6 samplings."""
    from mlrisk_kernels.cuda import backend

    n_assets = 4200
    returns = emulator.cupy.asarray(simulate_market(n_assets, 8).returns.to_numpy())
    labels = np.random.default_rng(0).integers(n_clusters, size=(n_samplings, n_assets))
    model = MLRiskCovariance(clusterer=labels).fit(returns).risk_model_
    ones = emulator.cupy.ones(n_assets)
    monkeypatch.setattr(backend, "launch_kernel", launch := mock.Mock(wraps=backend.launch_kernel))
    solution, counts = count_operations(emulator, lambda: model.solve(ones))

    kernel_names = [call.args[0] for call in launch.call_args_list]
    assert ("sum_overlaps" in kernel_names) == is_exact
    # Each step, and the final residual check, multiplies by the model once. The exact
    # preconditioner launches the same kernel once per step and once before the first step; the
    # Nystrom one launches it once, for its sketch.
    n_products = kernel_names.count("sum_by_cluster")
    n_steps = (n_products - 2) // (2 if is_exact else 1)
    assert n_steps in (range(1, 3) if is_exact else range(8, 40))
    # The input check, the residual check, and a convergence test at steps 0, 2, 4, ...
    assert counts["synchronizations"] <= 3 + n_steps / 2
    assert counts["array_calls"] <= 110 + 22 * n_steps
    assert counts["bytes_down"] <= 32
    assert not counts["uploads"]
    assert_close(model.matvec(solution).get(), np.ones(n_assets), 1e-8)


def test_low_free_memory_adds_batches_without_changing_result(emulator, monkeypatch, returns):
    def fit_covariance():
        return MLRiskCovariance(4, 6, backend="cuda").fit(returns).covariance_

    single_batch_covariance, single_batch_counts = count_operations(emulator, fit_covariance)
    monkeypatch.setattr(emulator.memory, "free", 14_000)
    batched_covariance, batched_counts = count_operations(emulator, fit_covariance)
    assert batched_counts["kernels"] > 2 * single_batch_counts["kernels"]
    assert np.array_equal(single_batch_covariance, batched_covariance)


@pytest.mark.parametrize("arch", ["sm_75", "sm_80", "sm_90"])
def test_kernels_fit_register_and_shared_memory_limits(emulator, arch):
    from mlrisk_kernels.cuda import backend, launch

    macro_sets = {
        "select_seeds": [
            {"N_TRIALS": n_trials, "USE_GRAM": use_gram}
            for n_trials in range(2, 13)
            for use_gram in (0, 1)
        ],
        "pack_fragments": [backend.ASSIGNMENT_MACROS],
        "assign_labels": [backend.ASSIGNMENT_MACROS],
        "compute_leading_vectors": [
            {"PADDED_WIDTH": width, "GRAM_GROUPS": backend.GRAM_GROUPS} for width in (24, 64, 256)
        ],
    }
    kernels = [
        launch.load_kernel(name, **macros)
        for name in launch.SOURCE_FILES
        for macros in macro_sets.get(name, [{}])
    ]
    for kernel in kernels:
        compiled = emulator.nvrtc.measure_resources(kernel.code, kernel.options, (), arch)
        assert set(compiled) <= set(launch.SOURCE_FILES)
        usage = compiled[kernel.name]
        assert usage.spill_bytes == usage.stack_bytes == 0, (kernel.name, kernel.options, usage)
        # Allows 16 warps per multiprocessor, or 12 with a tile of accumulators.
        assert usage.registers <= (168 if kernel.name == "assign_labels" else 128), kernel.name
        assert usage.shared_bytes <= 16 * 1024


def compute_sector_efficiency(emulator, trace):
    """Return, per array, the fraction of bytes used in the 32-byte sectors that warps access."""
    log = pd.DataFrame(trace, columns=emulator.raw.TRACE_COLUMNS)
    log["occurrence"] = log.groupby(["thread", "site"]).cumcount()
    log["warp"], log["sector"] = log["thread"] // 32, log["offset"] // 32
    request = ["array", "warp", "site", "occurrence"]
    requested_bytes = log.drop_duplicates([*request, "offset"]).groupby("array")["size"].sum()
    return requested_bytes / (
        32 * log.drop_duplicates([*request, "sector"]).groupby("array").size()
    )


def test_large_array_accesses_are_coalesced(emulator, monkeypatch):
    backend = load_backend("cuda")
    to_device = emulator.cupy.asarray
    rng = np.random.default_rng(0)
    rows = to_device(rng.normal(size=(512, 21)))
    labels = to_device(rng.integers(2, size=(2, 512), dtype="i4"))
    points = backend.prepare_points(rows)
    membership = backend.build_membership(labels, 2, to_device(np.ones((2, 512))))
    monkeypatch.setattr(emulator.raw, "traces", traces := [])
    centers = emulator.cupy.ascontiguousarray(
        points.rows[points.select_seeds(to_device(rng.random((2, 2, 2))), 512)]
    )
    points.update_centers(centers, points.assign_labels(centers))
    backend.project_rows(rows, labels, backend.compute_leading_vectors(rows, labels, 2))
    membership.gather_to_points(membership.sum_by_cluster(rows[:, :1]))
    # Indices, among each kernel's array arguments, of the streamed arrays that grow with N.
    streamed_arguments = {
        "select_seeds": [1, 5],
        "pack_fragments": [1],
        "assign_labels": [0, 1, 5],
        "sort_members": [0],
        "update_centers": [2],
        "compute_leading_vectors": [0],
        "project_rows": [0, 1, 3],
        "sort_weights": [1, 2],
        "sum_by_cluster": [0, 2],
        "gather_to_points": [0, 1, 3],
    }
    efficiency = {
        name: compute_sector_efficiency(emulator, trace)[streamed_arguments[name]].min()
        for name, trace in traces
    }
    assert set(efficiency) == set(streamed_arguments)
    # An MMA fragment reads 8 values of a row, and the next load the remainder of the sectors.
    assert efficiency.pop("compute_leading_vectors") > 0.55
    assert min(efficiency.values()) > 0.7, efficiency


def test_sector_efficiency_detects_strided_access(emulator, monkeypatch):
    code = 'extern "C" __global__ void copy(float* a, float* b) '
    code += "{ a[threadIdx.x] = b[8 * threadIdx.x]; }"
    monkeypatch.setattr(emulator.raw, "traces", traces := [])
    arrays = tuple(emulator.cupy.zeros(256, np.float32) for _ in "ab")
    emulator.cupy.RawKernel(code, "copy")((1,), (32,), arrays)
    assert compute_sector_efficiency(emulator, traces[0][1]).tolist() == [1, 1 / 8]


@pytest.fixture
def lazy_zeros(emulator, monkeypatch):
    """An allocator whose pages are committed on first access. Launches run only the last block."""

    def allocate_zeros(shape, dtype=np.float64):
        n_bytes = int(np.prod(shape)) * np.dtype(dtype).itemsize
        pages = mmap.mmap(-1, n_bytes, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | MAP_NORESERVE)
        return emulator.arrays.ndarray(np.frombuffer(pages, dtype).reshape(shape))

    monkeypatch.setattr(emulator.cupy, "empty", allocate_zeros, raising=False)
    monkeypatch.setattr(emulator.raw, "last_blocks", 1)
    return allocate_zeros


def test_kernels_index_more_than_two_billion_labels(emulator, lazy_zeros):
    """The emulator traps integer overflow; the values verify that the last index was written."""
    backend = load_backend("cuda")
    to_device = emulator.cupy.asarray
    rng = np.random.default_rng(0)
    n_runs, n_points = 2**19 + 2, 2**12
    rows = rng.normal(size=(n_points, 2))
    points = backend.prepare_points(to_device(rows))
    centers = lazy_zeros((n_runs, 1, 2), np.float32)
    draws = lazy_zeros((n_runs, 1, 2))
    draws[-1] = 0.5
    assert int(points.select_seeds(draws, n_points)[-1, 0]) == n_points // 2
    two_centers = lazy_zeros((n_runs, 2, 2), np.float32)
    two_centers[-1] = to_device(np.float32([[100, 100], [0, 0]]))
    assert int(points.assign_labels(two_centers)[-1, -1]) == 1

    labels, weights = lazy_zeros((n_runs, n_points), np.int32), lazy_zeros((n_runs, n_points))
    points.update_centers(centers, labels)
    assert np.allclose(centers[-1, 0].get(), rows.mean(axis=0), atol=1e-5)
    weights[-1] = 3
    membership = backend.build_membership(labels, 1, weights)
    # One block sorts the weights, so only the last 128 are nonzero.
    sums = membership.sum_by_cluster(to_device(rows[:, :1]))
    assert float(sums[-1, 0, 0]) == pytest.approx(3 * rows[-128:, 0].sum())
    vectors = lazy_zeros((n_runs, 1, 2))
    vectors[-1] = 1
    assert float(backend.project_rows(to_device(rows), labels, vectors)[-1, -1]) == rows[-1].sum()


def test_kernels_index_more_than_two_billion_output_entries(emulator, lazy_zeros):
    backend = load_backend("cuda")
    to_device = emulator.cupy.asarray
    n_points = 2**16
    membership = backend.build_membership(
        lazy_zeros((1, n_points), np.int32), 1, to_device(np.full((1, n_points), 2.0))
    )
    assert float(membership.gather_to_points(to_device(np.ones((1, 1, n_points))))[-1, -1]) == 2
    membership.add_dense(matrix := lazy_zeros((n_points, n_points)), to_device(np.ones((1, 1, 1))))
    assert float(matrix[-1, -1]) == 4
