"""Smaller and larger sets of factors than a form's main ones, for the solver's approximation."""

from weakref import WeakKeyDictionary

from mlrisk_kernels import FloatArray

from ..model.forms import CorrelationForm

LEADING_RANK = 24
N_SUBSPACE_ITERATIONS = 2
COLLINEAR_SHARE = 0.1
"""An asset is collinear if less than this part of its non-factor variance is specific."""
MAX_COLLINEAR_ASSETS = 1000
MIN_EIGENVALUE = 1e-8

_leading_cache: WeakKeyDictionary[CorrelationForm, FloatArray] = WeakKeyDictionary()
_extended_cache: WeakKeyDictionary[CorrelationForm, FloatArray] = WeakKeyDictionary()


def get_leading_factors(form: CorrelationForm) -> FloatArray:
    """Return (N, F) loadings near the largest principal components of `form.main_factors`.

    They are a projection of those factors, so they do not exceed the matrix either. Up to twice
    `LEADING_RANK` factors are returned as they are.
    """
    loadings, xp = form.main_factors, form.backend.xp
    if loadings.shape[1] <= 2 * LEADING_RANK:
        return loadings
    if form not in _leading_cache:
        image = loadings[:, xp.argsort(xp.einsum("nf,nf->f", loadings, loadings))[-LEADING_RANK:]]
        for _ in range(N_SUBSPACE_ITERATIONS):
            image = loadings @ xp.linalg.qr(loadings.T @ image)[0]
        _leading_cache[form] = image
    return _leading_cache[form]


def get_extended_factors(form: CorrelationForm) -> FloatArray:
    """Return `form.main_factors`, and further factors that make them exact for collinear assets.

    The spread between near-duplicates has far less variance than any diagonal assigns to it. Such
    assets have a small `specific_share`. The further factors are the Nystrom approximation, on the
    columns of those assets, of what the main factors and the specific shares leave unexplained.
    """
    if form in _extended_cache:
        return _extended_cache[form]
    xp, loadings, specific = form.backend.xp, form.main_factors, form.specific_share
    ratios = specific / xp.maximum(1 - xp.einsum("nf,nf->n", loadings, loadings), 1e-12)
    max_count = min(MAX_COLLINEAR_ASSETS, 2**25 // form.n_assets)
    indices = xp.argsort(ratios)[: min(int((ratios < COLLINEAR_SHARE).sum()), max_count)]
    if len(indices):
        unit_columns = 1.0 * (xp.arange(form.n_assets)[:, None] == indices)
        remainder = form.multiply_columns(unit_columns) - specific[:, None] * unit_columns
        remainder -= loadings @ loadings[indices].T
        eigenvalues, eigenvectors = xp.linalg.eigh(remainder[indices])
        kept = xp.flatnonzero(eigenvalues > MIN_EIGENVALUE)
        further = remainder @ (eigenvectors[:, kept] / xp.sqrt(eigenvalues[kept]))
        loadings = xp.concatenate([loadings, further], axis=1)
    _extended_cache[form] = loadings
    return loadings
