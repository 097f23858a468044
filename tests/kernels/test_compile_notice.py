"""The notice that Numba is compiling the kernels."""

import os
import subprocess
import sys

from tests.helpers.paths import ROOT

KERNEL_SCRIPT = """
import numpy as np
from mlrisk_kernels import load_backend
ones = np.ones((1, 1))
load_backend("numba").build_membership(np.int32([[0]]), 1, ones).sum_by_cluster(ones)
"""


def test_compile_notice_appears_only_with_empty_cache(tmp_path):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, "-c", KERNEL_SCRIPT]
    for expected_count in 1, 0:
        process = subprocess.run(
            command, cwd=ROOT / "kernels", env=environment, capture_output=True
        )
        assert process.returncode == 0
        assert process.stderr.count(b"Compiling") == expected_count


def test_unwritable_cache_compiles_and_names_the_setting():
    environment = os.environ | {
        "NUMBA_CACHE_DIR": os.path.join(os.devnull, "cache"),
        "NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator",
    }
    command = [sys.executable, "-c", KERNEL_SCRIPT]
    process = subprocess.run(command, cwd=ROOT / "kernels", env=environment, capture_output=True)
    assert process.returncode == 0
    assert process.stderr.count(b"NUMBA_CACHE_DIR") == 1
