"""Constants of both the CPU and the CUDA eigenvector kernels. CUDA receives them as macros."""

MAX_STEPS = 32
"""Lanczos vectors stored before a restart. Must be even; most clusters converge within 12."""
MAX_RESTARTS = 200
TOLERANCE = 1e-13
"""The largest accepted residual, relative to the eigenvalue."""
GOLDEN_RATIO = 0.6180339887498949
"""The fractional parts of its multiples never repeat, so the start vector has no symmetry."""
