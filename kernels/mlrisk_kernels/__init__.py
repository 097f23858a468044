"""The numerical primitives of gpu_mlrisk, implemented per back end. None is finance-specific."""

from .interface import (
    Backend,
    BackendUnavailableError,
    BoolArray,
    FloatArray,
    IntArray,
    Membership,
    Points,
)
from .registry import BACKENDS, load_backend

__all__ = [
    "BACKENDS",
    "Backend",
    "BackendUnavailableError",
    "BoolArray",
    "FloatArray",
    "IntArray",
    "Membership",
    "Points",
    "load_backend",
]
