"""Shared fixtures. "cuda" uses a real GPU if there is one, and otherwise the emulator."""

import functools
import importlib.util
import os
import shutil
import sys
from pathlib import Path

import hypothesis
import pytest

from gpu_mlrisk import simulate_market
from mlrisk_kernels import BACKENDS, BackendUnavailableError, load_backend

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=[hypothesis.HealthCheck.function_scoped_fixture],
)
hypothesis.settings.load_profile("seeded")

collect_ignore = [] if importlib.util.find_spec("cupy") else ["cuda_on_cpu"]


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Mark the tests that run on a real GPU when there is one."""
    for item in items:
        values = item.callspec.params.values() if hasattr(item, "callspec") else ()
        if "cupy" in item.fixturenames or any(isinstance(v, str) and v == "cuda" for v in values):
            item.add_marker("on_device")


def unload_cuda_backend():
    """Remove the CUDA modules, so that their next import binds the `cupy` in `sys.modules`."""
    for name in [name for name in sys.modules if name.startswith("mlrisk_kernels.cuda")]:
        del sys.modules[name]


@functools.cache
def has_gpu():
    try:
        load_backend("cuda")
    except BackendUnavailableError:
        return False
    return True


@pytest.fixture
def emulator(monkeypatch):
    """The `cuda_on_cpu` package, which replaces CuPy for one test."""
    if not (sys.platform == "linux" and shutil.which("g++") and importlib.util.find_spec("cupy")):
        reason = "the CUDA emulator needs Linux, g++ and the 'test' extra"
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
    has_gpu()  # caches the result before the emulator replaces CuPy
    from tests import cuda_on_cpu

    for name, module in cuda_on_cpu.MODULES.items():
        monkeypatch.setitem(sys.modules, name, module)
    unload_cuda_backend()
    cuda_on_cpu.arrays.counts.clear()
    yield cuda_on_cpu
    unload_cuda_backend()


@pytest.fixture
def cupy(request):
    """The real CuPy module if there is a GPU, and otherwise the emulated one."""
    if not has_gpu():
        request.getfixturevalue("emulator")
    return importlib.import_module("cupy")


@pytest.fixture(params=BACKENDS)
def backend(request):
    """The name of each back end in turn."""
    if request.param == "cuda":
        request.getfixturevalue("cupy")
    return request.param


@pytest.fixture
def returns():
    """40 named assets over 12 days."""
    return simulate_market(40, 12, 4, seed=1).returns


@pytest.fixture
def real_data():
    """The directory that `GPU_MLRISK_DATA` names. Without it, the test is skipped."""
    if "GPU_MLRISK_DATA" not in os.environ:
        pytest.skip("GPU_MLRISK_DATA does not name a directory of real prices")
    return Path(os.environ["GPU_MLRISK_DATA"])


@pytest.fixture(scope="session")
def client():
    """A Dask cluster of two worker processes on this machine."""
    distributed = pytest.importorskip("distributed")
    options = {"threads_per_worker": 1, "dashboard_address": None, "host": "127.0.0.1"}
    with distributed.Client(n_workers=2, set_as_default=False, **options) as client:
        yield client
