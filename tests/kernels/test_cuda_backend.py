"""Behavior specific to the CUDA back end."""

import pickle
import sys

import numpy as np
import pytest

from gpu_mlrisk import MLRiskCovariance, simulate_market
from mlrisk_kernels import load_backend
from tests.helpers import oracle
from tests.helpers.oracle import assert_close


@pytest.mark.parametrize("name", ["auto", "numba"])
def test_device_input_returns_device_arrays(cupy, returns, name):
    values = cupy.asarray(returns.to_numpy())
    ones = cupy.ones(40)
    fit = MLRiskCovariance(4, 2, backend=name).fit(values)
    model = fit.risk_model_
    assert model.backend == {"auto": "cuda"}.get(name, name)
    results = [fit.covariance_, fit.precision_, fit.labels_, fit.location_, fit.weights_]
    results += [
        model.matvec(ones),
        model.solve(ones),
        model.variance(ones),
        fit.mahalanobis(values),
    ]
    assert all(isinstance(result, cupy.ndarray) for result in results)
    assert isinstance(model.solve(np.ones(40)), np.ndarray)
    assert fit.score(values) == pytest.approx(fit.score(returns.to_numpy()))
    assert_close(fit.covariance_.get(), oracle.build_covariance(returns, fit.labels_.get()))
    reference_fit = MLRiskCovariance(clusterer=fit.labels_, backend="numpy").fit(returns.to_numpy())
    assert reference_fit.risk_model_.metadata["input_hash"] == model.metadata["input_hash"]


def test_device_prices_are_rejected(cupy, returns):
    with pytest.raises(ValueError, match="look like prices"):
        MLRiskCovariance().fit(cupy.asarray(50 * (1 + returns).cumprod().to_numpy()))


def test_cuda_pickle_loads_on_cpu_back_end_without_gpu(cupy, returns, monkeypatch):
    model = MLRiskCovariance(4, 2, backend="cuda").fit(returns).risk_model_
    pickled = pickle.dumps(model)
    expected = model.to_dense()
    assert pickle.loads(pickled).backend == "cuda"
    monkeypatch.setitem(sys.modules, "mlrisk_kernels.cuda.backend", None)
    restored = pickle.loads(pickled)
    assert restored.backend == "numba"
    assert_close(restored.to_dense(), expected, 1e-13)


def test_results_are_bit_identical_for_any_thread_order(emulator, monkeypatch):
    returns = simulate_market(530, 35, 5).returns
    results = set()
    returns.iloc[:20, 7] = np.nan
    for order in "forward", "reverse", 1, 2:
        monkeypatch.setattr(emulator.raw, "order", order)
        fit = MLRiskCovariance(4, 2, n_iterations=2, backend="cuda").fit(returns)
        solution = fit.risk_model_.solve(np.ones(530))
        results.add((fit.labels_.tobytes(), fit.covariance_.tobytes(), solution.tobytes()))
    assert len(results) == 1
    reference_fit = MLRiskCovariance(clusterer=fit.labels_, n_iterations=2, backend="numpy").fit(
        returns
    )
    assert_close(solution, reference_fit.precision_.sum(axis=1))


def test_fit_exceeding_gpu_memory_raises_before_upload(emulator, monkeypatch):
    monkeypatch.setattr(emulator.memory, "free", 10**7)
    with pytest.raises(MemoryError, match="GPU memory"):
        MLRiskCovariance(backend="cuda").fit(simulate_market(20_000, 5).returns)
    assert not emulator.arrays.counts["uploads"]


def test_sm_75_code_paths_match_reference(cupy, monkeypatch):
    """A newer GPU also runs the sm_75 instructions, if the preprocessor selects them."""
    from mlrisk_kernels.cuda import launch

    def compile_for_sm_75(code, *arguments, compile_kernel=cupy.RawKernel):
        assert "__CUDA_ARCH__ >= 800" in code
        return compile_kernel(code.replace("__CUDA_ARCH__ >= 800", "0"), *arguments)

    monkeypatch.setattr(cupy, "RawKernel", compile_for_sm_75)
    monkeypatch.setattr(launch, "load_kernel", launch.load_kernel.__wrapped__)
    rng = np.random.default_rng(0)
    rows, centers = rng.normal(size=(300, 21)), rng.normal(size=(2, 5, 21)).astype(np.float32)
    backend, reference = load_backend("cuda"), load_backend("numpy")
    labels = backend.prepare_points(cupy.asarray(rows)).assign_labels(cupy.asarray(centers))
    assert np.array_equal(labels.get(), reference.prepare_points(rows).assign_labels(centers))
    vectors = backend.compute_leading_vectors(cupy.asarray(rows), labels, 5).get()
    assert_close(np.abs(vectors), np.abs(reference.compute_leading_vectors(rows, labels.get(), 5)))


@pytest.mark.parametrize("n_days", [300, 1100])
def test_leading_vectors_of_long_rows_match_reference(cupy, n_days):
    """Above 1,024 coordinates the kernel's vectors move from registers to local memory."""
    rows = simulate_market(40, n_days).returns.to_numpy().T.copy()
    labels = (np.arange(40, dtype=np.int32) % 2)[None]
    vectors = load_backend("cuda").compute_leading_vectors(
        cupy.asarray(rows), cupy.asarray(labels), 2
    )
    expected = load_backend("numpy").compute_leading_vectors(rows, labels, 2)
    assert_close(np.abs(vectors.get()), np.abs(expected))


@pytest.mark.parametrize("scale", [1e-12, 1e12])
def test_nearest_center_is_exact_outside_float16_range(cupy, scale):
    rng = np.random.default_rng(0)
    rows, centers = rng.normal(size=(200, 21)), rng.normal(size=(1, 9, 21))
    expected = ((rows[:, None] - centers) ** 2).sum(axis=2).argmin(axis=1)
    points = load_backend("cuda").prepare_points(cupy.asarray(scale * rows))
    labels = points.assign_labels(cupy.asarray((scale * centers).astype(np.float32)))
    assert np.array_equal(labels.get()[0], expected)


def test_memory_figures_follow_the_active_allocator(cupy):
    """Importing cuML installs a plain function as the allocator, as this test does."""
    backend = load_backend("cuda")
    upstream_allocator = cupy.cuda.MemoryPool().malloc
    requested_sizes = []

    def allocate(size):
        requested_sizes.append(size)
        return upstream_allocator(size)

    with cupy.cuda.using_allocator(allocate):
        assert backend.measure_peak_memory(lambda: cupy.cuda.get_allocator()(2**20)) == 2**20
        assert cupy.cuda.get_allocator() is allocate
    assert requested_sizes == [2**20]


def test_free_memory_counts_only_the_active_pool_within_its_limit(emulator, monkeypatch):
    backend = load_backend("cuda")
    monkeypatch.setattr(emulator.memory, "pooled", 1000)
    assert backend.get_free_memory() == emulator.memory.free + 1000
    with emulator.cupy.cuda.using_allocator(lambda size: None):
        assert backend.get_free_memory() == emulator.memory.free
    monkeypatch.setattr(emulator.memory, "limit", 5000)
    assert backend.get_free_memory() == 5000
