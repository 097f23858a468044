"""Estimate the peak memory of a fit, and check it before anything is allocated."""

from dataclasses import dataclass

from mlrisk_kernels import Backend

from ..backends import require_memory
from . import iterations, tail
from .config import FitConfig


@dataclass(frozen=True)
class MemoryEstimate:
    """The peak memory of a fit, and the advice that the MemoryError carries if it is too large."""

    n_bytes: int
    remedy: str = "Use fewer assets or days."


def require_fit_memory(backend: Backend, n_assets: int, estimate: MemoryEstimate) -> None:
    """Raise MemoryError if `estimate` exceeds the free memory of `backend`."""
    require_memory(backend, estimate.n_bytes, f"Fitting {n_assets:,} assets", estimate.remedy)


def get_bytes_per_label(backend: Backend) -> int:
    """Return the bytes per asset and sampling: an int32 label and a float64 loading.

    Back ends other than Numba keep a second copy in their own layout.
    """
    return 12 if backend.name == "numba" else 28


def estimate_ml_memory(
    config: FitConfig, backend: Backend, n_days: int, n_assets: int, n_clusters: int | None = None
) -> MemoryEstimate:
    """Estimate the peak memory of the paper's model. `n_clusters` defaults to the config's."""
    if n_clusters is None:
        n_clusters = config.resolve_cluster_count(n_assets)
    n_samplings = int(config.n_samplings)
    n_later_iterations = int(config.n_iterations) - 1
    bytes_per_label = get_bytes_per_label(backend)
    if n_later_iterations:
        bytes_per_label += 16 + 8 * n_later_iterations
    n_bytes = n_assets * (n_samplings * bytes_per_label + 48 * n_days)
    n_bytes += 16 * n_samplings * n_clusters * n_days
    if n_later_iterations:
        n_bytes += 40 * n_samplings * n_clusters**2
        if n_assets <= iterations.MAX_DENSE_ASSETS:
            n_bytes += 8 * n_assets**2
    if config.n_consensus > 1:
        n_bytes += n_assets * (8 * n_clusters + 60 * int(config.n_consensus))
    if config.tail:
        n_bytes += 8 * tail.N_MATRICES * n_assets**2
        remedy = f"tail={config.tail!r} needs N x N matrices: use tail=None, or fewer assets."
    else:
        remedy = f"Use fewer assets, days or samplings (n_samplings is {n_samplings:,})."
    return MemoryEstimate(n_bytes, remedy)
