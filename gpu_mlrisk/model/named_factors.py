"""Regress a model's assets on factor portfolios, under the model's own covariance."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import scipy.linalg

from mlrisk_kernels import FloatArray

from ..validation import format_names
from .covariance_operator import CovarianceOperator
from .factor_portfolios import RANK_TOLERANCE, FactorBlock

SPECIFIC = "specific"
MAX_LEVERAGE = 0.9
"""Above this share of its own fitted value, an asset's residual says nothing about its risk."""


@dataclass(frozen=True, eq=False)
class NamedFactors:
    """The factors of `RiskModel.build_factors`. All variances are per period.

    A portfolio ``w`` has the exposures ``x = exposures.T @ w`` and the systematic variance
    ``x @ covariance @ x``. The rest of its variance under the model is specific.

    Attributes
    ----------
    exposures : pandas.DataFrame of shape (n_assets, n_factors)
        Each asset's beta to each factor.
    covariance : pandas.DataFrame of shape (n_factors, n_factors)
        The covariance of the factors. Factors of different kinds are uncorrelated.
    specific_variance : pandas.Series of shape (n_assets,)
        The part of each asset's variance that the factors leave.
    kinds : pandas.Series of shape (n_factors,)
        ``"market"``, then ``"sector"`` or ``"cluster"``, then ``"style"``.
    portfolios : pandas.DataFrame of shape (n_assets, n_factors)
        The portfolio that defines each factor, before it is hedged of the earlier kinds.
    characteristics : pandas.DataFrame of shape (n_assets, n_factors)
        1 for a member of the market or of a group, and the given exposure for a style.
    groups : pandas.DataFrame of shape (n_assets, n_levels)
        Each asset's sectors, or its cluster. The first column defines the factors.
    market_variance : float
        The model's variance of the market portfolio, which ties these factors to that model.
    """

    exposures: pd.DataFrame
    covariance: pd.DataFrame
    specific_variance: pd.Series
    kinds: pd.Series
    portfolios: pd.DataFrame
    characteristics: pd.DataFrame
    groups: pd.DataFrame
    market_variance: float

    def __repr__(self) -> str:
        return f"<NamedFactors: {format_names(self.kinds.index)}>"


def estimate_named_factors(
    model: CovarianceOperator, blocks: Sequence[FactorBlock], groups: pd.DataFrame
) -> NamedFactors:
    """Regress the assets on each of `blocks` in turn, net of the earlier ones.

    A factor portfolio also contains its members' specific returns, so a regression on it counts
    part of an asset's own risk as systematic: 1 / n of it in a group of n. That noise is
    subtracted from the factor covariance.
    """
    names = pd.Index([name for block in blocks for name in block.names], name="factor")
    if (is_repeated := names.duplicated() | (names == SPECIFIC)).any():
        raise ValueError(
            f"The factor name {format_names(names[is_repeated])} is repeated or reserved. Rename "
            "that sector, exposure or factor return."
        )
    portfolios = np.hstack([block.portfolios for block in blocks])
    covariances = model.matvec(portfolios)
    variance = model.volatility.to_numpy() ** 2
    hedged, exposures = portfolios.copy(), np.zeros_like(portfolios)
    noise_variance = variance
    whitened_blocks = []
    end = 0
    for block in blocks:
        start, end = end, end + len(block.names)
        current, earlier = slice(start, end), slice(start)
        raw_variances = (portfolios[:, current] * covariances[:, current]).sum(axis=0)
        hedge_ratios = exposures[:, earlier].T @ portfolios[:, current]
        hedged[:, current] -= hedged[:, earlier] @ hedge_ratios
        covariances[:, current] -= covariances[:, earlier] @ hedge_ratios
        covariance = hedged[:, current].T @ covariances[:, current]
        whitener = _build_whitener(covariance, block.scales, raw_variances)
        exposures[:, current] = covariances[:, current] @ whitener @ whitener.T
        whitened_blocks.append((hedged[:, current] @ whitener, covariance @ whitener))
        residual = np.maximum(variance - (exposures * covariances).sum(axis=1), 0)
        leverage = (exposures * hedged).sum(axis=1)
        corrected = residual / (1 - np.clip(leverage, 0, MAX_LEVERAGE))
        noise_variance = np.where(leverage < MAX_LEVERAGE, corrected, noise_variance)
    covariance = scipy.linalg.block_diag(
        *(_remove_noise(*block, noise_variance) for block in whitened_blocks)
    )
    specific = np.maximum(variance - (exposures @ covariance * exposures).sum(axis=1), 0)
    assets = model.assets
    return NamedFactors(
        exposures=pd.DataFrame(exposures, assets, names),
        covariance=pd.DataFrame(covariance, names, names),
        specific_variance=pd.Series(specific, assets, name=SPECIFIC),
        kinds=pd.Series([block.kind for block in blocks for _ in block.names], names, name="kind"),
        portfolios=pd.DataFrame(portfolios, assets, names),
        characteristics=pd.DataFrame(
            np.hstack([block.characteristics for block in blocks]), assets, names
        ),
        groups=groups,
        market_variance=float(portfolios[:, 0] @ covariances[:, 0]),
    )


def _build_whitener(
    covariance: FloatArray, scales: FloatArray, raw_variances: FloatArray
) -> FloatArray:
    """Return the (K, rank) combinations of the factors that are uncorrelated, of variance 1."""
    eigenvalues, eigenvectors = np.linalg.eigh(covariance * np.outer(scales, scales))
    is_kept = eigenvalues > RANK_TOLERANCE * (raw_variances * scales**2).max()
    whitener: FloatArray = scales[:, None] * eigenvectors[:, is_kept] / eigenvalues[is_kept] ** 0.5
    return whitener


def _remove_noise(
    unit_portfolios: FloatArray, root: FloatArray, noise_variance: FloatArray
) -> FloatArray:
    """Return ``root @ root.T`` less the specific variance in the (N, rank) `unit_portfolios`.

    The result and what was removed are both positive semidefinite.
    """
    noise = unit_portfolios.T @ (noise_variance[:, None] * unit_portfolios)
    noise_shares, directions = np.linalg.eigh(noise)
    signal_root: FloatArray = root @ directions * np.sqrt(np.clip(1 - noise_shares, 0, 1))
    return signal_root @ signal_root.T
