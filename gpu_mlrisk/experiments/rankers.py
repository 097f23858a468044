"""The connectedness model and its baselines as rankers. `protocols` defines the interface.

Each baseline has both ranking rules, the index return, and the model's volatility filter and
forecast of the error scale.
"""

from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
from sklearn.base import clone

from mlrisk_kernels import FloatArray

from ..calibration.rescaling import rescale_returns
from ..connectedness.error_scale import forecast_error_scale
from ..connectedness.links import DenseLinks
from ..connectedness.probability import IndexMove, predict_residual_distribution
from ..connectedness.training_data import CRASH_THRESHOLD, MAX_ABS_RETURN
from ..estimators import Connectedness
from .dependence import (
    StudentCopula,
    compute_regression_coefficients,
    estimate_shrunk_correlation,
    standardize_columns,
)
from .protocols import Ranker

REFIT_INTERVAL_DAYS = 21
"""The number of trading days between refits of the expensive baselines."""
UPDATE_MAX_ITER = 20


def build_default_rankers() -> dict[str, Ranker]:
    """Return the rankers of the paper's experiment, by result label."""
    return {
        "direct, filtered": partial(fit_connectedness, Connectedness()),
        "direct, uniform": partial(fit_connectedness, Connectedness("direct", "uniform")),
        "factored, tail": partial(fit_connectedness, Connectedness("factored", "tail")),
        "factored, event": partial(fit_connectedness, Connectedness("factored", "event")),
        "CR": CorrelationRanker.from_returns,
        "PCR": PartialCorrelationRanker.from_returns,
        "PCR with spillover": SpilloverRanker.from_returns,
        "EVCR": ExtremeValueRanker.from_returns,
        "recent volatility": _build_volatility_ranker,
        "chance": _build_random_ranker,
    }


@dataclass(frozen=True)
class ConstantRanker:
    """Scores of shape (n_columns,) that do not depend on the day's returns."""

    constant_scores: FloatArray

    def scores(self, observed_returns: FloatArray) -> dict[str, FloatArray]:
        return {"": self.constant_scores}


def _build_volatility_ranker(past_returns: FloatArray, *_: object) -> ConstantRanker:
    return ConstantRanker(_estimate_scale(past_returns))


def _build_random_ranker(past_returns: FloatArray, *_: object) -> ConstantRanker:
    """Return equal scores. The order is random, because each split is a random permutation."""
    return ConstantRanker(np.zeros(past_returns.shape[1]))


def _estimate_scale(values: FloatArray) -> FloatArray:
    """Forecast the scale of each column of `values`, in which NaN is missing."""
    return forecast_error_scale(np.nan_to_num(values), ~np.isnan(values) * 1.0)


def _filter_volatility(past_returns: FloatArray) -> FloatArray:
    """Rescale the returns as ``Connectedness(weighting="filtered")`` does."""
    clipped_returns = np.clip(past_returns, -MAX_ABS_RETURN, MAX_ABS_RETURN)
    return rescale_returns(clipped_returns, np.ones(past_returns.shape[1], bool))


@dataclass(frozen=True)
class ConnectednessRanker:
    """Ranks by the predictions of a fitted `Connectedness`."""

    model: Connectedness

    def scores(self, observed_returns: FloatArray) -> dict[str, FloatArray]:
        index = IndexMove(observed_returns[0, -1])
        predictions = self.model.network_.predict_crashes(observed_returns[:, :-1], index)
        asset_scores = {"probability": predictions["probability"], "return": -predictions["return"]}
        return {rule: np.pad(scores, ((0, 0), (0, 1))) for rule, scores in asset_scores.items()}


def fit_connectedness(
    template: Connectedness,
    past_returns: FloatArray,
    day_index: int,
    previous: ConnectednessRanker | None,
    update_max_iter: int = UPDATE_MAX_ITER,
) -> ConnectednessRanker:
    """Fit a clone of `template`, or update the model of `previous` in place."""
    asset_returns = past_returns[:, :-1]
    index_returns = past_returns[:, -1]
    if previous is None:
        model = clone(template).fit(asset_returns, index=index_returns)
    else:
        model = previous.model.update(asset_returns, index=index_returns, max_iter=update_max_iter)
    return ConnectednessRanker(model)


@dataclass(frozen=True)
class CorrelationRanker:
    """CR: regresses each stock on the correlation-weighted sum of the other z-scores."""

    links: FloatArray
    means: FloatArray
    stds: FloatArray
    error_scale: FloatArray

    @classmethod
    def from_returns(cls, past_returns: FloatArray, *_: object) -> Self:
        z_scores, means, stds = standardize_columns(_filter_volatility(past_returns))
        links = cls._estimate_links(z_scores)
        raw_z_scores = (past_returns - means) / stds
        errors = (raw_z_scores - np.nan_to_num(raw_z_scores) @ links) * stds
        return cls(links, means, stds, _estimate_scale(errors))

    def scores(self, observed_returns: FloatArray) -> dict[str, FloatArray]:
        z_scores, scale_ratios = self._predict_z_scores((observed_returns - self.means) / self.stds)
        predicted_returns = self.means + self.stds * z_scores
        crash_scores = (CRASH_THRESHOLD - predicted_returns) / (scale_ratios * self.error_scale)
        return {"probability": crash_scores, "return": -predicted_returns}

    @staticmethod
    def _estimate_links(z_scores: FloatArray) -> FloatArray:
        """Return the matrix whose column k predicts z-score k from the other z-scores."""
        weights = z_scores.T @ z_scores
        np.fill_diagonal(weights, 0)
        regressors = z_scores @ weights
        cross_products = (regressors * z_scores).sum(axis=0)
        sums_of_squares = (regressors * regressors).sum(axis=0) + 1e-300
        links: FloatArray = weights * cross_products / sums_of_squares
        return links

    def _predict_z_scores(self, z_scores: FloatArray) -> tuple[FloatArray, FloatArray | float]:
        """Return predictions for the NaN entries, and the factor on their `error_scale`."""
        observed_fraction = (~np.isnan(z_scores)).mean(axis=1, keepdims=True)
        return np.nan_to_num(z_scores) @ self.links / observed_fraction, 1


class PartialCorrelationRanker(CorrelationRanker):
    """PCR: the Gaussian conditional mean, whose coefficients are scaled partial correlations."""

    @staticmethod
    def _estimate_links(z_scores: FloatArray) -> FloatArray:
        return compute_regression_coefficients(np.linalg.inv(estimate_shrunk_correlation(z_scores)))

    def _predict_z_scores(self, z_scores: FloatArray) -> tuple[FloatArray, FloatArray]:
        return DenseLinks(self.links).predict_missing_residuals(z_scores)


@dataclass(frozen=True)
class SpilloverRanker:
    """PCR's coefficients in the model's conditional distribution, to separate their effects."""

    partial_correlation: PartialCorrelationRanker
    betas: FloatArray

    @classmethod
    def from_returns(cls, past_returns: FloatArray, *_: object) -> Self:
        ranker = PartialCorrelationRanker.from_returns(past_returns)
        links, stds = ranker.links, ranker.stds
        z_betas = np.linalg.solve(np.eye(len(stds) - 1) - links[:-1, :-1].T, links[-1, :-1])
        return cls(ranker, z_betas * stds[:-1] / stds[-1])

    def scores(self, observed_returns: FloatArray) -> dict[str, FloatArray]:
        ranker = self.partial_correlation
        stds = ranker.stds[:-1]
        index_deviation = observed_returns[0, -1] - ranker.means[-1]
        systematic_returns = ranker.means[:-1] + self.betas * index_deviation
        means, errors = predict_residual_distribution(
            DenseLinks(ranker.links[:-1, :-1] * stds / stds[:, None]),
            observed_returns[:, :-1] - systematic_returns,
            ranker.error_scale[:-1],
        )
        crash_scores = (CRASH_THRESHOLD - systematic_returns - means) / errors
        return {"probability": np.pad(crash_scores, ((0, 0), (0, 1)))}


@dataclass(frozen=True)
class ExtremeValueRanker:
    """EVCR: a Student t copula of filtered returns with generalized Pareto tails.

    `copula` is fitted every `REFIT_INTERVAL_DAYS`, and `volatility` is forecast daily.
    """

    copula: StudentCopula
    copula_day_index: int
    volatility: FloatArray

    @classmethod
    def from_returns(cls, past_returns: FloatArray, day_index: int, previous: Self | None) -> Self:
        filtered_returns = _filter_volatility(past_returns)
        mean_magnitudes = np.nanmean(np.abs(filtered_returns), axis=0) + 1e-12
        volatility = np.sqrt(mean_magnitudes * _estimate_scale(past_returns))
        if previous is not None and day_index < previous.copula_day_index + REFIT_INTERVAL_DAYS:
            return cls(previous.copula, previous.copula_day_index, volatility)
        return cls(
            StudentCopula.from_residuals(filtered_returns / mean_magnitudes), day_index, volatility
        )

    def scores(self, observed_returns: FloatArray) -> dict[str, FloatArray]:
        precision = np.linalg.inv(self.copula.correlation)
        # An observed return is equal in all splits, so only one merged row is transformed.
        day_returns = np.nan_to_num(np.fmax.reduce(observed_returns))
        thresholds = 0 * day_returns + CRASH_THRESHOLD
        t_scores, t_thresholds = self.copula.compute_t_scores(
            np.array([day_returns, thresholds]) / self.volatility
        )
        observed_t_scores = np.where(np.isnan(observed_returns), np.nan, t_scores)
        links = DenseLinks(compute_regression_coefficients(precision))
        means, scale_ratios = links.predict_missing_residuals(observed_t_scores)
        # The conditional t has one more scale factor. It is constant in a split, so it is omitted.
        crash_scores = (t_thresholds - means) * np.sqrt(precision.diagonal()) / scale_ratios
        return {"probability": crash_scores, "return": -means * self.volatility}
