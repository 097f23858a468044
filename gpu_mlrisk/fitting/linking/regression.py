"""Regress one fund on many possible constituents, on the host.

The weights are nonnegative, and may outnumber the days. They are found by sparse Bayesian learning
(Tipping 2001): ridge regressions with one prior variance per weight, which each iteration updates.
"""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np
from scipy import linalg

from mlrisk_kernels import BoolArray, FloatArray, IntArray

from .universe import MIN_UNEXPLAINED_SHARE

N_ITERATIONS = 16
N_TRIAL_ITERATIONS = 3
TRIAL_SLACK = 2.0
"""A fit ends early if it is above this multiple of its limit after `N_TRIAL_ITERATIONS`."""
NOISE_START = 0.01
NOISE_DECAY = 0.3
"""The floor on the noise decays geometrically. Without it, many columns interpolate the days."""
MIN_PRIOR_SHARE = 1e-3
"""A column is dropped below this fraction of the mean prior variance."""
NEGATIVE_DECAY = 0.1
"""The factor on the updated prior variance of a weight that is negative."""
RIDGE = 1e-10
MAX_VARIANCE_INFLATION = 1e5
"""Above this, removing a column from an inverse cancels too many digits, so it is recomputed."""


class Regression(NamedTuple):
    """Weights on the `indices` of the columns, and the variance of the residual on a new day."""

    indices: IntArray
    weights: FloatArray
    residual_variance: float


class Validation(NamedTuple):
    """The design and the iteration with the least residual variance on the held-out days."""

    design_index: int
    iteration: int
    residual_variance: float


def _remove_means(columns: FloatArray, target: FloatArray) -> tuple[FloatArray, FloatArray]:
    return columns - columns.mean(axis=0), target - target.mean()


def _iterate_weights(
    columns: FloatArray, target: FloatArray
) -> Iterator[tuple[IntArray, FloatArray]]:
    """Yield the remaining column indices and their weights after each iteration.

    The last column is a diversified portfolio, and starts with half of the prior variance.
    """
    columns, target = _remove_means(columns, target)
    n_days, total_variance = len(target), max(float(target.var()), 1e-200)
    prior = np.append(np.full(columns.shape[1] - 1, 1 / (columns.shape[1] - 1)), 1.0)
    prior *= total_variance / max(float(columns.var()), 1e-300)
    indices, noise = np.arange(len(prior)), 1e-3 * total_variance
    for iteration in range(N_ITERATIONS):
        deviations = np.sqrt(prior / noise)
        scaled = columns[:, indices] * deviations
        is_wide = len(indices) > n_days
        gram = scaled @ scaled.T if is_wide else scaled.T @ scaled
        gram[np.diag_indices_from(gram)] += 1
        inverse_root = linalg.lapack.dtrtri(np.linalg.cholesky(gram).T)[0].T
        if is_wide:
            whitened = inverse_root @ scaled
            solution = (inverse_root @ target) @ whitened
            determination = np.einsum("ij,ij->j", whitened, whitened)
        else:
            solution = (inverse_root @ (target @ scaled)) @ inverse_root
            determination = 1 - np.einsum("ij,ij->j", inverse_root, inverse_root)
        weights = solution * deviations
        yield indices, weights
        residuals = target - scaled @ solution
        noise = residuals @ residuals / max(n_days - 1 - determination.sum(), 1)
        floor = NOISE_START * NOISE_DECAY**iteration * (2 * len(indices) > n_days)
        noise = max(noise, max(floor, MIN_UNEXPLAINED_SHARE) * total_variance)
        updated = weights**2 / np.maximum(determination, 1e-12)
        prior = np.sqrt(prior * updated) * np.where(weights < 0, NEGATIVE_DECAY, 1.0)
        if not (is_kept := prior > MIN_PRIOR_SHARE * np.quantile(prior, 0.9)).any():
            return
        indices, prior = indices[is_kept], prior[is_kept]


def validate_designs(
    designs: Sequence[FloatArray], target: FloatArray, is_held_out: BoolArray, max_variance: float
) -> Validation:
    """Fit (T,) `target` to each of the (T, P) `designs`, and test it on the days `is_held_out`.

    The iteration ends early if the residual variance is far above `max_variance`.
    """
    paths = [_iterate_holdout_variances(design, target, is_held_out) for design in designs]
    trials = [list(islice(path, N_TRIAL_ITERATIONS)) for path in paths]
    best = int(np.argmin([min(trial) for trial in trials]))
    variances = trials[best]
    if min(variances) <= TRIAL_SLACK * max_variance:
        variances += paths[best]
    return Validation(best, int(np.argmin(variances)), min(variances))


def _iterate_holdout_variances(
    columns: FloatArray, target: FloatArray, is_held_out: BoolArray
) -> Iterator[float]:
    """Fit the other days, and yield the residual variance on `is_held_out` by iteration."""
    test_columns = columns[is_held_out] - columns[~is_held_out].mean(axis=0)
    test_target = target[is_held_out] - target[~is_held_out].mean()
    for indices, weights in _iterate_weights(columns[~is_held_out], target[~is_held_out]):
        yield float(((test_target - test_columns[:, indices] @ weights) ** 2).mean())


def fit_weights(columns: FloatArray, target: FloatArray, validation: Validation) -> Regression:
    """Fit all days.

    The result is the least-squares fit to the significant columns if its error, inflated for their
    selection, is near or below the held-out one. Otherwise it is the validated iteration.
    """
    n_days, n_columns = columns.shape
    _, best_iteration, holdout_variance = validation
    iterations = list(_iterate_weights(columns, target))
    sparse = _eliminate_columns(columns, target, *iterations[-1])
    if sparse is not None:
        n_selected = len(sparse.indices)
        selection_bias = (n_columns / n_selected) ** (2 * n_selected / n_days)
        if sparse.residual_variance * selection_bias <= 1.5 * holdout_variance:
            return sparse
    return Regression(*iterations[min(best_iteration, len(iterations) - 1)], holdout_variance)


def _eliminate_columns(
    columns: FloatArray, target: FloatArray, indices: IntArray, weights: FloatArray
) -> Regression | None:
    """Drop the least significant column until all are significant and positive."""
    columns, target = _remove_means(columns, target)
    n_days, n_columns = columns.shape
    sizes = weights * np.linalg.norm(columns[:, indices], axis=0)
    indices = indices[np.argsort(-sizes)[: 3 * n_days // 4]]
    selected = columns[:, indices]
    gram = selected.T @ selected
    gram += RIDGE * np.diag(gram.diagonal() + gram.diagonal().mean())
    inverse, products = np.linalg.inv(gram), target @ selected
    min_variance = MIN_UNEXPLAINED_SHARE * float(target.var())
    min_t_statistic = max(3.0, np.sqrt(2 * np.log(n_columns)))
    kept = np.arange(len(indices))
    while len(kept):
        regressors, weights = selected[:, kept], inverse @ products[kept]
        residuals = target - regressors @ weights
        variance = max(float(residuals @ residuals) / max(n_days - 1 - len(kept), 1), min_variance)
        t_statistics = weights / np.sqrt(variance * np.abs(inverse.diagonal()))
        weakest = int(t_statistics.argmin())
        if t_statistics[weakest] >= min_t_statistic:
            leverage = 1 / n_days + ((regressors @ inverse) * regressors).sum(axis=1)
            variance = float(((residuals / np.maximum(1 - leverage, 1e-6)) ** 2).mean())
            return Regression(indices[kept], weights, variance)
        pivot, is_kept = inverse[weakest, weakest], kept != kept[weakest]
        is_collinear = abs(pivot) * gram.diagonal()[kept[weakest]] > MAX_VARIANCE_INFLATION
        kept, column = kept[is_kept], inverse[weakest, is_kept]
        if is_collinear:
            inverse = np.linalg.inv(gram[kept][:, kept])
        else:
            inverse = inverse[is_kept][:, is_kept] - np.outer(column / pivot, column)
    return None
