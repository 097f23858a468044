"""Back end selection, transfers between host and device, and memory checks."""

import importlib.util
import sys
import warnings
from types import ModuleType
from typing import overload

import numpy as np

from mlrisk_kernels import Backend, BackendUnavailableError, load_backend

WARM_GPU_WORK = 1e7
"""Assets x days x clusters x samplings from which a running GPU is faster than the CPU."""
COLD_GPU_WORK = 3e10
"""The work from which a GPU also repays importing CuPy, creating a context and loading kernels."""


def choose_backend(
    name: str, *, work: float = 0, on_device: bool = False, compiled: bool = True
) -> Backend:
    """Load the back end `name`, or for "auto" the fastest one that is available.

    Parameters
    ----------
    name : {"auto", "cuda", "numba", "numpy"}
        The other parameters apply only to "auto".
    work : float, default=0
        Problem size, in the units of `WARM_GPU_WORK`.
    on_device : bool, default=False
        Whether the input is a CuPy array, which selects "cuda" if it is available.
    compiled : bool, default=True
        Whether the caller uses compiled primitives. False avoids the cost of importing Numba.
    """
    if name != "auto":
        return load_backend(name)
    min_gpu_work = WARM_GPU_WORK if "cupy" in sys.modules else COLD_GPU_WORK
    candidates = []
    if on_device or (work >= min_gpu_work and importlib.util.find_spec("cupy")):
        candidates.append("cuda")
    if compiled:
        candidates.append("numba")
    for candidate in candidates:
        try:
            return load_backend(candidate)
        except BackendUnavailableError as error:
            if candidate == "numba":
                warnings.warn(f"{error} Using the slower 'numpy' back end.", stacklevel=2)
    return load_backend("numpy")


def is_on_device(value: object) -> bool:
    """Return whether `value` is a CuPy array, without importing CuPy."""
    cupy = sys.modules.get("cupy")
    return cupy is not None and isinstance(value, cupy.ndarray)


def get_namespace(array: object) -> ModuleType:
    """Return the `cupy` module for a CuPy array, and `numpy` otherwise."""
    return sys.modules["cupy"] if is_on_device(array) else np


@overload
def to_host[ArrayT: np.ndarray](array: ArrayT) -> ArrayT: ...
@overload
def to_host(array: object) -> np.ndarray: ...
def to_host(array: object) -> np.ndarray:
    """Convert a CuPy array or an array-like to a NumPy array. A NumPy array is not copied."""
    # `get` is the one method used here that NumPy's types, which stand for CuPy's, lack.
    return array.get() if is_on_device(array) else np.asarray(array)  # type: ignore[attr-defined]


@overload
def transfer_array[ArrayT: np.ndarray](array: ArrayT, on_device: bool) -> ArrayT: ...
@overload
def transfer_array(array: object, on_device: bool) -> np.ndarray: ...
def transfer_array(array: object, on_device: bool) -> np.ndarray:
    """Return `array` in device memory if `on_device`, else in host memory. Copy only if needed."""
    return importlib.import_module("cupy").asarray(array) if on_device else to_host(array)


def require_memory(backend: Backend, n_bytes: float, purpose: str, remedy: str) -> None:
    """Raise `MemoryError` if `n_bytes` exceeds both 16 MiB and the free memory of `backend`.

    Call this before allocating: a host that overcommits memory kills the process instead of
    failing the allocation. The message starts with `purpose` and ends with `remedy`.
    """
    if n_bytes > 2**24 and n_bytes > (free_bytes := backend.get_free_memory()):
        memory_name = "GPU memory" if backend.on_device else "memory"
        raise MemoryError(
            f"{purpose} needs {n_bytes / 1e9:,.2f} GB of {memory_name}, "
            f"and {free_bytes / 1e9:,.2f} GB are free. {remedy}"
        )
