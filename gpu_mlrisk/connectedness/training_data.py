"""The returns that a connectedness model is fitted to, and the sample weight of each."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from mlrisk_kernels import FloatArray

from ..backends import get_namespace, to_host, transfer_array
from ..calibration.rescaling import rescale_returns
from ..data.bad_ticks import mask_bad_ticks
from ..data.panel import Panel

type WeightFunction = Callable[[FloatArray], ArrayLike]
"""Maps an array of returns to non-negative sample weights of the same shape."""
type Weighting = Literal["filtered", "tail", "uniform", "event"] | WeightFunction
type IndexReturnsLike = pd.Series | pd.DataFrame | ArrayLike
"""The market index's returns, of shape (n_days,). A DataFrame must have one column."""

CRASH_THRESHOLD = -0.1
"""A simple return below this value is a crash."""
MAX_ABS_RETURN = 0.5
"""Returns are clipped to this magnitude."""
WEIGHTING_FLOOR = -0.25
"""Lower returns get this return's weight. A "tail" weight of 22,000 at -50% would dominate."""
MIN_LINK_PENALTY = 0.1
"""The floor of `link_penalties`, for an asset whose returns are mostly missing or 0."""
WEIGHTINGS: dict[str, WeightFunction] = {
    "filtered": np.ones_like,
    "tail": lambda returns: np.exp(-returns / 0.05),
    "uniform": np.ones_like,
    "event": lambda returns: np.exp(-((returns - CRASH_THRESHOLD) ** 2)),
}


@dataclass(frozen=True)
class TrainingData:
    """The inputs of the loss, all on the host or all on the device.

    Attributes
    ----------
    returns : ndarray of shape (n_days, n_assets)
        Clipped simple returns, 0 where missing.
    observed_mask : ndarray of shape (n_days, n_assets)
        1.0 where a return is observed and 0.0 where it is missing.
    sample_weights : ndarray of shape (n_days, n_assets)
        0 where missing. Scaled so that a prediction of 0 gives the median asset a loss of 1.
    index_returns : ndarray of shape (n_days,)
        The market index's simple returns.
    link_penalties : ndarray of shape (n_assets,) or None
        The relative penalty on the links from each asset, if these are a dense matrix.
    """

    returns: FloatArray
    observed_mask: FloatArray
    sample_weights: FloatArray
    index_returns: FloatArray
    link_penalties: FloatArray | None = None

    @classmethod
    def from_panel(
        cls, panel: Panel, index: IndexReturnsLike | None, weighting: Weighting, on_device: bool
    ) -> Self:
        """Mask bad ticks, clip and weight. The assets' mean replaces a missing `index` return."""
        values = to_host(panel.values)
        if (values < -1).any():
            raise ValueError("Some returns are below -100%. Pass simple returns, as fractions.")
        values = np.clip(mask_bad_ticks(values)[0], -MAX_ABS_RETURN, MAX_ABS_RETURN)
        is_observed = ~np.isnan(values)
        returns = np.where(is_observed, values, 0)

        index_returns = returns.sum(axis=1) / np.maximum(is_observed.sum(axis=1), 1)
        if index is not None:
            aligned_index = align_index_returns(index, panel)
            index_returns = np.where(np.isnan(aligned_index), index_returns, aligned_index)

        weights = is_observed * _compute_weights(weighting, np.maximum(returns, WEIGHTING_FLOOR))
        arrays = returns, is_observed * 1.0, _normalize_weights(weights, returns), index_returns
        return cls(*(transfer_array(array, on_device) for array in arrays))

    def filter_volatility(self, periods_per_year: float) -> "TrainingData":
        """Return the days rescaled to the next day's volatility, with equal weights.

        The penalty on an asset's links is proportional to its variance, as in a ridge regression on
        standardized variables.
        """
        xp = get_namespace(self.returns)
        mask = self.observed_mask
        columns = xp.column_stack([xp.where(mask > 0, self.returns, np.nan), self.index_returns])
        rescaled = rescale_returns(columns, xp.ones(columns.shape[1], bool), periods_per_year)
        returns = xp.where(mask > 0, rescaled[:, :-1], 0.0)
        weights = _normalize_weights(mask, returns)
        link_penalties = xp.maximum((weights * returns**2).sum(axis=0), MIN_LINK_PENALTY)
        return TrainingData(returns, mask, weights, rescaled[:, -1].copy(), link_penalties)

    @property
    def n_days(self) -> int:
        return len(self.index_returns)

    def slice_days(self, start: int, stop: int) -> "TrainingData":
        """Return the days `start:stop`, with weights scaled to keep the magnitude of the loss."""
        index_returns = self.index_returns[start:stop]
        return TrainingData(
            self.returns[start:stop],
            self.observed_mask[start:stop],
            self.sample_weights[start:stop] * (self.n_days / len(index_returns)),
            index_returns,
            self.link_penalties,
        )


def _normalize_weights(weights: FloatArray, returns: FloatArray) -> FloatArray:
    """Scale `weights` so that a prediction of 0 gives the median asset a loss of 1."""
    baseline_losses = to_host((weights * returns**2).sum(axis=0))
    if not baseline_losses.any():
        raise ValueError("Every return is 0 or has a weight of 0, so there is nothing to fit.")
    return weights / float(np.median(baseline_losses[baseline_losses > 0]))


def _compute_weights(weighting: Weighting, returns: FloatArray) -> FloatArray:
    """Apply `weighting` to (n_days, n_assets) `returns`, and validate the result."""
    weight_function = WEIGHTINGS.get(weighting) if isinstance(weighting, str) else weighting
    if not callable(weight_function):
        raise ValueError(
            f"weighting must be one of {tuple(WEIGHTINGS)} or a function, not {weighting!r}."
        )
    weights = np.asarray(weight_function(returns), float)
    if weights.shape != returns.shape or not (np.isfinite(weights) & (weights >= 0)).all():
        raise ValueError(
            "weighting must map an array of returns to finite weights of at least 0, "
            "with the same shape."
        )
    return weights


def align_index_returns(index: IndexReturnsLike, panel: Panel) -> FloatArray:
    """Return the (n_days,) values of `index` on the dates of `panel`. At most half may be NaN."""
    squeezed = index.squeeze("columns") if isinstance(index, pd.DataFrame) else index
    if isinstance(squeezed, pd.Series) and panel.dates is not None:
        squeezed = squeezed.reindex(panel.dates)
    values: FloatArray = to_host(squeezed).astype(float)
    n_days = len(panel.values)
    if values.shape != (n_days,) or 2 * np.isnan(values).sum() > len(values):
        raise ValueError(f"index must have a return for each of the {n_days} days.")
    if np.nanmax(np.abs(values)) > MAX_ABS_RETURN:
        raise ValueError(
            f"index has a daily return beyond {MAX_ABS_RETURN:.0%}. "
            "Pass its returns, not its levels."
        )
    return values
