"""Load back ends by name. The libraries of each are imported on its first use."""

from .interface import Backend, BackendUnavailableError

BACKENDS = ("cuda", "numba", "numpy")

_INSTALL_HINTS = {
    "cuda": "It needs an NVIDIA GPU of compute capability 7.5 or later, its driver, and CuPy: "
    "pip install 'cupy-cuda13x[ctk]' (the 'cuda13' extra), "
    "or 'cupy-cuda12x[ctk]' with a CUDA 12 driver.",
    "numba": "It needs Numba (pip install numba) with its JIT compiler enabled.",
}


def load_backend(name: str) -> Backend:
    """Return the back end `name`, one of `BACKENDS`, or raise `BackendUnavailableError`."""
    try:
        if name == "cuda":
            from .cuda.backend import CudaBackend

            return CudaBackend()
        if name == "numba":
            from .cpu.backend import NumbaBackend

            return NumbaBackend()
    except (ImportError, RuntimeError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise BackendUnavailableError(
            f"The {name!r} back end cannot run here ({cause}). {_INSTALL_HINTS[name]}"
        ) from error
    if name == "numpy":
        from .reference import NumpyBackend

        return NumpyBackend()
    raise ValueError(f"backend must be 'auto' or one of {BACKENDS}, not {name!r}.")
