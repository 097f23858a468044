"""Memory and thread limits of the host."""

import os
import subprocess
import sys
from types import SimpleNamespace

import numba
import psutil
import pytest
import sklearn.cluster  # noqa: F401  Loads an OpenMP runtime for `threadpool_limits` to set.
from threadpoolctl import threadpool_limits

from mlrisk_kernels import host
from mlrisk_kernels.cpu.threads import _find_openmp_runtimes, get_thread_count
from tests.helpers.paths import ROOT


@pytest.mark.parametrize(
    ("membership", "limits", "expected"),
    [
        ("0::/", {"memory.max": 1000}, 900),
        ("0::/", {"memory.max": "max"}, 5000),
        ("0::/", {"memory.max": 50}, 0),
        ("0::/jobs/7", {"jobs/memory.max": 1000, "jobs/7/memory.max": "max"}, 900),
        ("0::/jobs/7", {"jobs/8/memory.max": 1000}, 5000),
        ("4:memory:/docker/7", {"memory/memory.limit_in_bytes": 1000}, 900),
        ("4:memory:/", {"memory/memory.limit_in_bytes": 2**63 - 4096}, 5000),
        ("5:cpu:/a\n4:blkio,memory:/b", {"memory/b/memory.limit_in_bytes": 1000}, 900),
        (None, {}, 5000),
    ],
)
def test_free_memory_respects_cgroup_limits(tmp_path, monkeypatch, membership, limits, expected):
    for name, limit in limits.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{limit}\n")
    if membership is not None:
        (tmp_path / "membership").write_text(membership)
    monkeypatch.setattr(host, "CGROUP_DIRECTORY", tmp_path)
    monkeypatch.setattr(host, "CGROUP_MEMBERSHIP_FILE", tmp_path / "membership")
    memory = SimpleNamespace(total=8000, available=5000)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: memory)
    monkeypatch.setattr(psutil.Process, "memory_info", lambda _: SimpleNamespace(rss=100))
    assert host.get_free_memory() == expected


def test_thread_count_follows_threadpool_limits_but_not_the_blas_limit(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr(numba, "get_num_threads", lambda: 4)
    _find_openmp_runtimes.cache_clear()
    for limit, expected in (1, 1), (3, 3), (8, 4):
        with threadpool_limits(limit), host.limit_blas_threads():
            assert get_thread_count() == expected


@pytest.mark.parametrize("threading_layer", ["default", "workqueue"])
def test_thread_count_follows_omp_num_threads(threading_layer):
    script = "from mlrisk_kernels.cpu.threads import get_thread_count; print(get_thread_count())"
    environment = os.environ | {
        "OMP_NUM_THREADS": "1",
        "NUMBA_NUM_THREADS": "2",
        "NUMBA_THREADING_LAYER": threading_layer,
    }
    command = [sys.executable, "-c", script]
    assert subprocess.check_output(command, cwd=ROOT / "kernels", env=environment).strip() == b"1"
