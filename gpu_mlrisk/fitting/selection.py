"""Score candidate rules by the held-out returns of their minimum-variance portfolios."""

from collections.abc import Sequence

import numpy as np

from mlrisk_kernels import FloatArray, IntArray

from ..calibration.holdout import OUTLIER_RETURN
from ..model.conjugate_gradients import solve_conjugate_gradients
from ..model.low_rank import LowRank
from .sample_correlations import compute_specific_variances
from .shrinkage import ShrunkEnsemble

TOLERANCE = 0.04
"""The relative residual of the solves. It adds about its square to a portfolio's variance."""
PRECONDITIONER_RANK = 24


def compute_candidate_returns(
    candidates: Sequence[ShrunkEnsemble],
    sample_loadings: FloatArray,
    sample_weights: FloatArray,
    holdout_returns: FloatArray,
    member_indices: IntArray | None,
) -> FloatArray:
    """Return the held-out returns of the minimum-variance portfolio of every blend.

    All blends are the columns of one conjugate gradient solve.

    Parameters
    ----------
    candidates : sequence of ShrunkEnsemble
        Fitted without the held-out days, like `sample_loadings`.
    sample_loadings : ndarray of shape (n_assets, rank)
        The largest component is last.
    sample_weights : ndarray of shape (n_weights,)
        On the host.
    holdout_returns : ndarray of shape (n_days, n_assets)
        With 0 for a missing value.
    member_indices : ndarray of shape (n_members,) or None
        The assets that the portfolios may hold. None is all assets.

    Returns
    -------
    returns : ndarray of shape (n_days, n_candidates, n_weights)
        On the host.
    """
    ensembles = [candidate.ensemble for candidate in candidates]
    backend = ensembles[0].backend
    xp = backend.xp
    volatilities = xp.stack([candidate.volatility for candidate in candidates], axis=1)
    if member_indices is not None:
        ensembles = [ensemble.select_assets(member_indices) for ensemble in ensembles]
        sample_loadings = sample_loadings[member_indices]
        volatilities = volatilities[member_indices]
        holdout_returns = holdout_returns[:, member_indices]
    n_weights = len(sample_weights)
    weights = xp.asarray(np.tile(sample_weights, len(candidates)))
    ensemble_weights = 1 - weights
    specific = xp.stack([ensemble.specific for ensemble in ensembles], axis=1)
    specific = ensemble_weights * specific.repeat(n_weights, axis=1)
    specific += weights * compute_specific_variances(sample_loadings)[:, None]

    def multiply_blends(columns: FloatArray) -> FloatArray:
        products: FloatArray = xp.concatenate(
            [
                ensemble.multiply_systematic(columns[:, index * n_weights :][:, :n_weights])
                for index, ensemble in enumerate(ensembles)
            ],
            axis=1,
        )
        products *= ensemble_weights
        products += sample_loadings @ (weights * (sample_loadings.T @ columns))
        products += specific * columns
        return products

    main_loadings = xp.ascontiguousarray(sample_loadings[:, -PRECONDITIONER_RANK:])
    preconditioner = LowRank(backend, main_loadings, compute_specific_variances(main_loadings))
    inverse_volatilities = (1 / volatilities).repeat(n_weights, axis=1)
    portfolios = inverse_volatilities * solve_conjugate_gradients(
        backend, multiply_blends, preconditioner.solve, inverse_volatilities, TOLERANCE
    )
    portfolios /= portfolios.sum(axis=0)
    limits = OUTLIER_RETURN * volatilities[:, 0]
    returns: FloatArray = backend.to_host(xp.clip(holdout_returns, -limits, limits) @ portfolios)
    return returns.reshape(-1, len(candidates), n_weights)
