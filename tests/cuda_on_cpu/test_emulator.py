"""The emulator runs a realistic kernel correctly and detects injected bugs."""

import numpy as np
import pytest

from tests.cuda_on_cpu import arrays, raw
from tests.cuda_on_cpu import cupy as cp
from tests.cuda_on_cpu.nvrtc import measure_resources

ASSIGN_SOURCE = """
template <int T> __global__ void __launch_bounds__(256) assign(
    const float* __restrict__ x, const float* __restrict__ centers, long long n, int k, int tile,
    float scale, int* labels, long long* sums, int* counts) {
  extern __shared__ float cache[];
  const long long i = (long long)blockIdx.x * blockDim.x + threadIdx.x, run = blockIdx.y;
  float point[T], best = __int_as_float(0x7f800000);
  int label = 0;
  for (int t = 0; t < T; t++) point[t] = i < n ? __ldg(x + i * T + t) : 0.f;
  for (int first = 0; first < k; first += tile) {
    const int size = min(tile, k - first);
    for (int j = threadIdx.x; j < size * T; j += blockDim.x)
      cache[j] = centers[(run * k + first) * T + j];
    __syncthreads();  // filled
    for (int c = 0; c < size; c++) {
      float d = 0.f;
      for (int t = 0; t < T; t++) { float e = point[t] - cache[c * T + t]; d = fmaf(e, e, d); }
      if (d < best) best = d, label = first + c;
    }
    __syncthreads();  // consumed
  }
  if (i >= n) return;
  labels[run * n + i] = label;
  atomicAdd(counts + run * k + label, 1);
  for (int t = 0; t < T; t++)  // integer addition is associative, so order cannot matter
    atomicAdd((unsigned long long*)sums + (run * k + label) * T + t,
              (unsigned long long)__float2ll_rn(point[t] * scale));
}"""
ORDERS = "forward", "reverse", 1, 2
N, T, K, M, TILE, SCALE = 2000, 21, 50, 10, 16, np.float32(2**30)
X = np.random.default_rng(0).standard_normal((N, T), np.float32)
CENTERS = np.random.default_rng(1).standard_normal((M, K, T), np.float32)
EXPECTED_LABELS = np.stack(
    [((X[:, None] - c.astype(float)) ** 2).sum(2).argmin(1) for c in CENTERS]
)


def run_assignment(
    code=ASSIGN_SOURCE, grid=(16, M), block=(128,), shared=TILE * T * 4, **overrides
):
    args = {"x": cp.asarray(X), "centers": cp.asarray(CENTERS), "n": N, "k": np.int32(K)}
    args |= {"tile": np.int32(TILE), "scale": SCALE, "labels": cp.empty((M, N), cp.int32)}
    args |= {"sums": cp.zeros((M, K, T), cp.int64), "counts": cp.zeros((M, K), cp.int32)}
    kernel = cp.RawModule(code=code, name_expressions=["assign<21>"]).get_function("assign<21>")
    kernel(grid, block, tuple((args | overrides).values()), shared_mem=shared)
    return [args[name].get() for name in ("labels", "sums", "counts")]


def run_kernel_body(body, block=(64,)):
    out = cp.zeros(64)
    code = f'extern "C" __global__ void k(double* out) {{ int i = threadIdx.x; {body} }}'
    cp.RawKernel(code, "k")((1,), block, (out,))
    return out.get()


@pytest.mark.parametrize("order", ORDERS)
def test_assignment_kernel_matches_numpy(order, monkeypatch):
    monkeypatch.setattr(raw, "order", order)
    labels, sums, counts = run_assignment()
    members = (EXPECTED_LABELS[:, None] == np.arange(K)[:, None]).astype(np.int64)
    assert np.array_equal(labels, EXPECTED_LABELS)
    assert np.array_equal(counts, members.sum(2))
    assert np.array_equal(sums, members @ np.rint(X * SCALE).astype(np.int64))


@pytest.mark.parametrize("arch", ["sm_80", "sm_90"])
def test_assignment_kernel_does_not_spill(arch):
    usage = measure_resources(ASSIGN_SOURCE, (), ("assign<21>",), arch)["assign<21>"]
    assert T < usage.registers <= 64 and usage.spill_bytes == usage.stack_bytes == 0


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("barrier", ["filled", "consumed"])
def test_missing_barrier_changes_the_result(barrier, order, monkeypatch):
    monkeypatch.setattr(raw, "order", order)
    labels = run_assignment(ASSIGN_SOURCE.replace(f"__syncthreads();  // {barrier}", ""))[0]
    assert not np.array_equal(labels, EXPECTED_LABELS)


def test_warp_intrinsics_match_cuda_semantics():
    i = np.arange(64)
    assert (run_kernel_body("out[i] = __shfl_down_sync(~0u, i, 3);") == i + 3 * (i % 32 < 29)).all()
    assert (run_kernel_body("out[i] = __shfl_up_sync(~0u, i, 3);") == i - 3 * (i % 32 >= 3)).all()
    assert (
        run_kernel_body("out[i] = __match_any_sync(~0u, i / 4);") == 15 << (i % 32 // 4 * 4)
    ).all()
    assert (run_kernel_body("out[i] = __ffs(12) + __clz(12);") == 31).all()
    assert (run_kernel_body("out[i] = __shfl_xor_sync(~0u, .5 * i, 5);") == (i ^ 5) / 2).all()
    assert (run_kernel_body("out[i] = __ballot_sync(~0u, i % 32 < 3); __syncwarp();") == 7).all()
    assert (
        run_kernel_body("out[i] = __syncthreads_count(i < 40) + __syncthreads_or(i == 9);") == 41
    ).all()


def test_uninitialized_memory_is_poisoned():
    body = "__shared__ float s[65]; s[i] = 1; __syncthreads(); *out = s[64];"
    assert np.isnan(run_kernel_body(body)[0])
    assert np.isnan(cp.empty(3).get()).all()


def test_float_atomics_depend_on_order(monkeypatch):
    totals = set()
    for order in ORDERS:
        monkeypatch.setattr(raw, "order", order)
        totals.add(run_kernel_body("atomicAdd((float*)out, 1.f / (i + 1));")[0])
    assert len(totals) > 1


def test_cholesky_raises_under_errstate():
    with arrays.errstate(linalg="raise"), pytest.raises(np.linalg.LinAlgError):
        cp.linalg.cholesky(-cp.eye(2))


def test_transfers_and_calls_are_counted():
    arrays.counts.clear()
    x = cp.ascontiguousarray(cp.asarray(np.ones(4))).reshape(2, 2)
    assert float((x + x).sum()) == 8
    expected = {"uploads": 1, "bytes_up": 32, "array_calls": 2}
    assert +arrays.counts == expected | {"synchronizations": 1, "bytes_down": 8}


INJECTED_BUGS = [
    (
        "out-of-bounds access",
        lambda: run_assignment(ASSIGN_SOURCE.replace("i >= n", "i > n")),
    ),  # write
    (
        "out-of-bounds access",
        lambda: run_assignment(ASSIGN_SOURCE.replace("= i < n", "= i <= n")),
    ),  # read
    ("out-of-bounds access", lambda: run_assignment(shared=TILE * T * 4 - 4)),
    ("out-of-bounds access", lambda: run_kernel_body("*(i < 9 ? out : nullptr) = 1;")),
    (
        "out-of-bounds index",
        lambda: run_kernel_body("__shared__ int s[63]; s[i] = i; out[i] = s[0];"),
    ),
    ("misaligned", lambda: run_kernel_body("if (i == 1) *out = ((float4*)(out + i))->x;")),
    ("integer overflow", lambda: run_kernel_body("out[i] = i * 100000000;")),
    ("divergent barrier", lambda: run_kernel_body("if (i < 9) __syncthreads();")),
    ("divergent barrier", lambda: run_kernel_body("if (i < 9) __syncwarp(); __syncthreads();")),
    ("NVRTC", lambda: run_kernel_body("atomicAdd((long long*)out, 1LL);")),
    ("is i4 but the kernel takes i8", lambda: run_assignment(n=np.int32(N))),
    ("is i8 but the kernel takes i4", lambda: run_assignment(k=K)),
    ("is f8 but the kernel takes f4", lambda: run_assignment(scale=2.0**30)),
    (
        r"is \*f8 but the kernel takes \*f4",
        lambda: run_assignment(x=cp.asarray(X, dtype=cp.float64)),
    ),
    ("not C-contiguous", lambda: run_assignment(x=cp.zeros((N, 2 * T), cp.float32)[:, ::2])),
    ("host ndarray", lambda: run_assignment(x=X)),
    ("takes 9 arguments", lambda: run_assignment(extra=1)),
    ("256 threads", lambda: run_assignment(block=(512,))),
    ("1024 threads", lambda: run_kernel_body("", block=(33, 32))),
    ("empty or exceeds", lambda: run_assignment(grid=(1, 65536))),
    ("empty or exceeds", lambda: run_assignment(grid=(0, M))),
    ("shared memory over", lambda: run_assignment(shared=48 * 1024 + 1)),
    ("neither extern", lambda: cp.RawKernel("__global__ void k() {}", "k")((1,), (1,), ())),
    ("Implicit conversion", lambda: np.asarray(cp.ones(3))),
    ("host ndarray", lambda: np.ones(3) + cp.ones(3)),
    ("host list", lambda: cp.ones(2) * [1, 2]),
    ("device scalar", lambda: cp.zeros((cp.arange(3).max(),))),
    ("invalid values", lambda: cp.linalg.cholesky(-cp.eye(2))),
    ("no attribute 'errstate'", lambda: cp.errstate),
    ("no keyword", lambda: cp.ones(3).sum(where=True)),
    ("unexpected keyword", lambda: cp.linalg.cholesky(cp.eye(2), upper=True)),
]


@pytest.mark.parametrize(("message", "bug"), INJECTED_BUGS)
def test_injected_bug_raises(message, bug):
    with pytest.raises(Exception, match=message):
        bug()
