"""Detect trading halts that were forward-filled: runs of returns that are exactly zero."""

import numpy as np

from mlrisk_kernels import BoolArray, FloatArray

from ..backends import get_namespace

MIN_HALT_LENGTH = 5
"""The smallest number of consecutive zero returns that can be a halt."""
MAX_CHANCE_PROBABILITY = 1e-6
"""The probability of a run's length, at the asset's own rate of zeros, below which it is a halt."""


def find_halted_returns(returns: FloatArray) -> BoolArray:
    """Return the mask of the returns that a forward-filled halt makes invalid.

    The rate of zeros is the number of runs per nonzero return, which a long halt does not inflate.
    It is high for a tick-bound or rarely priced asset, and 1 for a constant one.

    Parameters
    ----------
    returns : ndarray of shape (n_days, n_assets)
        Simple or log returns, on the host or the device. NaN does not interrupt a run.

    Returns
    -------
    is_halted : ndarray of shape (n_days, n_assets)
        True for the zeros of each halt, and for the next return, which spans the whole halt.
    """
    xp = get_namespace(returns)
    is_zero = returns == 0
    is_halted: BoolArray = xp.zeros_like(is_zero)
    zero_triples = is_zero[2:] & is_zero[1:-1] & is_zero[:-2]
    candidates = xp.flatnonzero(zero_triples.any(axis=0))
    if len(candidates):  # A halt has a zero that is followed by enough zeros or NaN.
        is_idle = ~(xp.abs(returns[:, candidates]) > 0)
        is_start = is_zero[:, candidates]
        for offset in range(1, MIN_HALT_LENGTH):
            is_start = is_start[:-1] & is_idle[offset:]
        candidates = candidates[is_start.any(axis=0)]
    if not len(candidates):
        return is_halted

    is_zero = is_zero[:, candidates]
    is_nonzero = xp.abs(returns[:, candidates]) > 0
    # A segment is a run of zeros, possibly empty, and the nonzero return that ends it.
    max_segment_count = len(returns) + 1
    segments = xp.cumsum(is_nonzero, axis=0) - is_nonzero
    segments += xp.arange(len(candidates)) * max_segment_count
    run_lengths = xp.bincount(segments[is_zero], minlength=len(candidates) * max_segment_count)
    run_lengths = run_lengths.reshape(len(candidates), max_segment_count)
    zero_rate = (run_lengths > 0).sum(axis=1) / (is_nonzero.sum(axis=0) + 1)
    is_halt = run_lengths >= MIN_HALT_LENGTH
    is_halt &= run_lengths * xp.log(zero_rate)[:, None] < np.log(MAX_CHANCE_PROBABILITY)
    is_halted[:, candidates] = is_halt.ravel()[segments] & (is_zero | is_nonzero)
    return is_halted
