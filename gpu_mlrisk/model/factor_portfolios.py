"""Define named factors as portfolios: the market, groups, and tilts toward exposures."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from mlrisk_kernels import BoolArray, FloatArray

from ..data.panel import get_frame_values
from ..validation import format_label, format_names
from .portfolio_batch import match_labels

MARKET = "market"
MIN_SHARED_PERIODS = 10
"""The fewest returns from which an asset's sensitivity to a factor's returns is estimated."""
MIN_RELIABILITY = 0.05
RANK_TOLERANCE = 1e-10


@dataclass(frozen=True)
class FactorBlock:
    """The K factors of one `kind`.

    Attributes
    ----------
    names : list of str
    portfolios : ndarray of shape (N, K)
        The weights whose returns are the factors.
    characteristics : ndarray of shape (N, K)
        Each asset's membership or given exposure.
    scales : ndarray of shape (K,)
        The metric in which the exposures to collinear factors have the minimum norm.
    """

    kind: str
    names: list[str]
    portfolios: FloatArray
    characteristics: FloatArray
    scales: FloatArray


def build_market_block(market_weights: FloatArray, is_risky: BoolArray) -> FactorBlock:
    return FactorBlock(
        MARKET, [MARKET], market_weights[:, None], 1.0 * is_risky[:, None], np.ones(1)
    )


def build_group_block(
    kind: str, groups: pd.Series, market_weights: FloatArray, is_risky: BoolArray
) -> FactorBlock:
    """Return each group's part of the market portfolio, scaled to a sum of 1.

    The groups span the market. Their scales make an asset's exposures sum to 0, so that these are
    relative to the market's composition.
    """
    codes, names = pd.factorize(groups.map(format_label), sort=True)
    membership = 1.0 * (codes[:, None] == np.arange(len(names))) * is_risky[:, None]
    totals = market_weights @ membership
    is_kept = totals > 0
    membership, totals = membership[:, is_kept], totals[is_kept]
    portfolios = membership * market_weights[:, None] / totals
    return FactorBlock(kind, list(names[is_kept]), portfolios, membership, np.sqrt(totals))


def build_style_block(
    exposures: pd.DataFrame, controls: FloatArray, regression_weights: FloatArray
) -> FactorBlock:
    """Return portfolios with a unit of one of `exposures`, and none of the rest or `controls`.

    Their returns are the slopes of a cross-sectional regression with the (N,) `regression_weights`.
    An asset with a missing exposure takes the value that the (N, G) `controls` predict.
    """
    names = [format_label(name) for name in exposures.columns]
    roots = np.sqrt(regression_weights)[:, None]
    values = exposures.to_numpy(float, copy=True)
    for column in values.T:
        known_roots = roots * ~np.isnan(column)[:, None]
        targets = known_roots[:, 0] * np.nan_to_num(column)
        predictions = controls @ np.linalg.lstsq(known_roots * controls, targets)[0]
        column[np.isnan(column)] = predictions[np.isnan(column)]
    norms = np.linalg.norm(roots * values, axis=0) + 1e-300
    residuals = roots * values / norms
    residuals -= roots * controls @ np.linalg.lstsq(roots * controls, residuals)[0]
    gram = residuals.T @ residuals
    eigenvalues, eigenvectors = np.linalg.eigh(gram)
    if eigenvalues[0] < RANK_TOLERANCE:
        collinear = np.array(names)[np.abs(eigenvectors[:, 0]) > 1e-3]
        raise ValueError(
            f"The exposures {format_names(collinear)} are constant, or collinear with the sectors "
            "or each other. Remove one of them."
        )
    portfolios = roots * np.linalg.solve(gram, residuals.T).T / norms
    scales = 1 / np.linalg.norm(portfolios, axis=0)
    return FactorBlock("style", names, portfolios, values * controls.any(axis=1)[:, None], scales)


def align_table(assets: pd.Index, table: pd.DataFrame, parameter: str) -> FloatArray:
    """Return the numbers of `table` with one row per asset, and NaN for an asset that it lacks."""
    indices = match_labels(assets, table.index, parameter)
    values: FloatArray = np.where(indices[:, None] >= 0, get_frame_values(table)[indices], np.nan)
    if (is_infinite := np.isinf(values).any(axis=1)).any():
        raise ValueError(f"{parameter} is infinite for {format_names(assets[is_infinite])}.")
    return values


def estimate_sensitivities(
    assets: pd.Index, returns: pd.DataFrame, factor_returns: pd.DataFrame, market: FloatArray
) -> pd.DataFrame:
    """Regress each asset's `returns` on `factor_returns` and on the (N,) `market` portfolio.

    Each column of slopes is shrunk by its reliability, the share of its dispersion that is not
    sampling error. The portfolio with a unit of it then moves one for one with the factor.
    """
    factor_returns = factor_returns.dropna()
    dates = factor_returns.index.intersection(returns.index)
    values = align_table(assets, returns.loc[dates].T, "returns")
    is_observed = ~np.isnan(values)
    is_estimated = is_observed.sum(axis=1) >= MIN_SHARED_PERIODS + factor_returns.shape[1]
    if not is_estimated.any():
        raise ValueError(
            f"factor_returns and returns must share at least "
            f"{MIN_SHARED_PERIODS + factor_returns.shape[1]} dates, but share {len(dates)}."
        )
    factor_values = get_frame_values(factor_returns.loc[dates])
    factor_scales = factor_values.std(axis=0)
    if (is_invalid := ~(factor_scales > 0)).any():
        names = format_names(factor_returns.columns[is_invalid])
        raise ValueError(f"The factor_returns of {names} are constant or infinite.")
    values = np.nan_to_num(values)
    market_returns = market @ values / np.maximum(market @ is_observed, 1e-300)
    design = np.column_stack(
        [factor_values / factor_scales, market_returns / market_returns.std(), np.ones(len(dates))]
    )
    values, is_observed = values[is_estimated], is_observed[is_estimated]
    inverse_grams = np.linalg.pinv(
        np.tensordot(1.0 * is_observed, design[:, :, None] * design[:, None], 1), RANK_TOLERANCE
    )
    coefficients = np.einsum("nij,nj->ni", inverse_grams, values @ design)
    residuals = (values - coefficients @ design.T) * is_observed
    noise = (residuals**2).sum(axis=1) / (is_observed.sum(axis=1) - design.shape[1])
    errors = (noise[:, None] * np.einsum("nii->ni", inverse_grams))[:, :-2]
    slopes = coefficients[:, :-2]
    reliability = 1 - errors.mean(axis=0) / np.maximum(slopes.var(axis=0), 1e-300)
    slopes = slopes * np.maximum(reliability, MIN_RELIABILITY) / factor_scales
    return pd.DataFrame(slopes, assets[is_estimated], factor_returns.columns).reindex(assets)
