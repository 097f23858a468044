"""Approximate a correlation matrix by a few factors plus a diagonal, using only its products."""

from dataclasses import dataclass, replace
from typing import TypedDict

import numpy as np

from mlrisk_kernels import BoolArray, FloatArray, IntArray

from ..backends import to_host
from .forms import CorrelationForm
from .linked import Linked
from .low_rank import LowRank

N_OVERSAMPLES = 12
"""The columns of the random sketch beyond the requested number of factors."""
N_SUBSPACE_ITERATIONS = 3
N_PROBES = 16
"""The number of random sign vectors in the estimate of the correlation error."""
MIN_PARENT_SPECIFIC = 1e-6
"""Below this share of a variance, the Woodbury identity loses too many digits."""
SPREAD_VARIANCE_ERROR = 0.1
"""The relative excess of a linked spread's variance, if each of its parents has a factor."""


@dataclass(frozen=True, eq=False)
class Compressed(LowRank):
    """An approximation of the form `source`, under which the optimizers forecast their results."""

    source: CorrelationForm

    def select_assets(self, indices: IntArray) -> "Compressed":
        source = self.source.select_assets(indices)
        return Compressed(self.backend, self.loadings[indices], self.specific[indices], source)

    def insert_uncorrelated(self, is_inserted: BoolArray) -> "Compressed":
        form, source = super().insert_uncorrelated(is_inserted), self.source
        source = source.insert_uncorrelated(is_inserted)
        return Compressed(self.backend, form.loadings, form.specific, source)

    def is_consistent(self) -> bool:
        has_same_assets = self.source.n_assets == self.n_assets
        return super().is_consistent() and self.source.is_consistent() and has_same_assets


def get_source_form(form: CorrelationForm) -> CorrelationForm:
    """Return the form that `form` approximates, or `form` itself if it is not compressed."""
    return form.source if isinstance(form, Compressed) else form


class CompressionErrors(TypedDict):
    """The value of a compressed model's ``metadata["compression"]``."""

    correlation_error: float
    excess_variance: float


def compress_form(form: CorrelationForm, volatility: FloatArray, n_factors: int) -> LowRank:
    """Keep `n_factors` leading directions, and add each remaining variance to the specific one.

    The factors are a Nystrom approximation of the systematic part, so the remainder is positive
    semidefinite and no specific variance decreases. Each asset is weighted by the inverse of its
    specific variance in return units, from the (N,) `volatility`, as in an optimized portfolio.
    """
    if isinstance(form, Linked):
        return _compress_linked_form(form, volatility, n_factors)
    xp = form.backend.xp
    specific = form.specific_share[:, None]
    # The floor keeps a few assets of very low volatility from exhausting the numerical precision.
    relative_volatility = xp.maximum(volatility / xp.median(volatility), 0.05)
    weights: FloatArray = 1 / xp.sqrt(specific) / relative_volatility[:, None]

    def multiply_systematic(columns: FloatArray) -> FloatArray:
        return weights * (form.multiply_columns(weights * columns) - specific * weights * columns)

    sketch_size = min(n_factors + N_OVERSAMPLES, form.n_assets)
    image = xp.asarray(np.random.default_rng(0).standard_normal((form.n_assets, sketch_size)))
    for _ in range(N_SUBSPACE_ITERATIONS):
        basis = xp.linalg.qr(image)[0]
        image = multiply_systematic(basis)
    eigenvalues, eigenvectors = xp.linalg.eigh(basis.T @ image)
    regularized = xp.abs(eigenvalues) + 1e-13 * xp.abs(eigenvalues).max() + 1e-30
    root = image @ (eigenvectors / xp.sqrt(regularized))
    leading_directions = xp.linalg.eigh(root.T @ root)[1][:, ::-1][:, :n_factors]
    loadings = root @ leading_directions / weights
    loadings *= xp.where(loadings.sum(axis=0) < 0, -1.0, 1.0)
    return LowRank(form.backend, xp.ascontiguousarray(loadings), 1 - (loadings**2).sum(axis=1))


def _compress_linked_form(form: Linked, volatility: FloatArray, n_factors: int) -> LowRank:
    """Compress the base form, and spend up to half of the factors on the parents of links.

    The spread of a link whose parents get no factors has too high a variance.
    """
    xp = form.backend.xp
    parents = form.graph.select_parents(max(n_factors // 2, n_factors - form.base.n_assets))
    volatility = xp.concatenate([volatility, xp.ones(form.n_latent) * xp.median(volatility)])
    base = compress_form(form.base, volatility, n_factors - len(parents))
    complete = replace(form, n_latent=0)
    loadings = complete.propagate_loadings(base.loadings)
    if len(parents):
        parent_loadings = _compute_parent_loadings(complete, loadings, parents)
        loadings = xp.concatenate([loadings, parent_loadings], axis=1)
    loadings = loadings[: form.n_assets]
    return LowRank(form.backend, loadings, 1 - (loadings**2).sum(axis=1))


def _compute_parent_loadings(form: Linked, loadings: FloatArray, parents: IntArray) -> FloatArray:
    """Return loadings on factors that hold nearly all that `loadings` leave of the `parents`.

    They are a Nystrom approximation of the remainder, so a hedge with a parent cancels its part.
    """
    xp, graph = form.backend.xp, form.graph
    remainder = np.maximum(to_host(1 - (loadings * loadings).sum(axis=1)), 1e-12)
    hedged = np.bincount(graph.children, graph.coefficients**2 * remainder[graph.parents])
    ratios = np.ones(len(remainder))
    np.minimum.at(
        ratios, graph.parents, graph.residual_variance[graph.children] / hedged[graph.children]
    )
    # A parent's specific variance counts twice in the spread, because the child repeats it.
    specific = SPREAD_VARIANCE_ERROR / 2 * (ratios * remainder)[parents]
    specific = np.maximum(specific, MIN_PARENT_SPECIFIC)
    columns = form.compute_columns(parents) - loadings @ loadings[parents].T
    root = xp.linalg.cholesky(columns[parents] + xp.diag(xp.asarray(specific)))
    parent_loadings: FloatArray = xp.linalg.solve(root, columns.T).T
    return parent_loadings


def estimate_compression_errors(
    form: CorrelationForm, compressed: CorrelationForm, volatility: FloatArray
) -> CompressionErrors:
    """Estimate the root mean square correlation error, and compute the excess variance.

    The excess variance is the relative increase in variance, under `form`, from holding the
    minimum-variance portfolio of `compressed` instead of that of `form`.
    """
    n_assets = form.n_assets
    signs = np.random.default_rng(1).choice([-1.0, 1.0], (n_assets, N_PROBES))
    probes = form.backend.xp.asarray(signs)
    squared_error = (
        (form.multiply_columns(probes) - compressed.multiply_columns(probes)) ** 2
    ).sum() / N_PROBES
    budget_vector = (volatility.min() / volatility)[:, None]

    def compute_portfolio_variance(optimized_form: CorrelationForm) -> np.floating:
        solution = optimized_form.solve(budget_vector)
        scaled_weights = solution / (budget_vector * solution).sum()
        variance: np.floating = (scaled_weights * form.multiply_columns(scaled_weights)).sum()
        return variance

    min_variance = compute_portfolio_variance(form)
    achieved_variance = compute_portfolio_variance(compressed)
    return {
        "correlation_error": float(squared_error / max(n_assets * (n_assets - 1), 1)) ** 0.5,
        "excess_variance": max(float(achieved_variance / min_variance) - 1, 0.0),
    }
