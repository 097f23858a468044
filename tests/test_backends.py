"""Automatic selection of a back end."""

import os
import subprocess
import sys

import pytest

from gpu_mlrisk.backends import choose_backend
from mlrisk_kernels import BackendUnavailableError
from tests.helpers.paths import ROOT


def test_auto_selects_gpu_only_for_large_work(cupy):
    assert choose_backend("auto", work=50 * 21 * 7 * 100).name == "numba"
    assert choose_backend("auto", work=100_000 * 21 * 100 * 100).name == "cuda"


@pytest.mark.parametrize(("work", "expected"), [(3000 * 252 * 123 * 100, "numba"), (1e12, "cuda")])
def test_auto_accounts_for_cuda_startup_in_cold_process(monkeypatch, work, expected):
    monkeypatch.delitem(sys.modules, "cupy", raising=False)
    monkeypatch.setattr("importlib.util.find_spec", lambda name: True)
    monkeypatch.setattr("gpu_mlrisk.backends.load_backend", lambda name: name)
    assert choose_backend("auto", work=work) == expected


@pytest.mark.parametrize(
    ("capability", "expected"), [("70", "numba"), ("75", "cuda"), ("120", "cuda")]
)
def test_auto_skips_gpu_below_minimum_capability(emulator, monkeypatch, capability, expected):
    monkeypatch.setattr(emulator.cupy.cuda.Device, "compute_capability", capability)
    assert choose_backend("auto", work=1e12).name == expected
    assert choose_backend("auto", on_device=True).name == expected


def test_cuda_error_names_the_compute_capability(emulator, monkeypatch):
    monkeypatch.setattr(emulator.cupy.cuda.Device, "compute_capability", "70")
    with pytest.raises(BackendUnavailableError, match=r"capability 7\.0.*7\.5 or later"):
        choose_backend("cuda")


def test_disabled_jit_selects_numpy_with_a_warning():
    script = "from gpu_mlrisk.backends import choose_backend; print(choose_backend('auto').name)"
    environment = os.environ | {"NUMBA_DISABLE_JIT": "1", "PYTHONPATH": str(ROOT / "kernels")}
    process = subprocess.run(
        [sys.executable, "-c", script], cwd=ROOT, env=environment, capture_output=True, text=True
    )
    assert process.stdout.strip() == "numpy"
    assert "NUMBA_DISABLE_JIT is set" in process.stderr
