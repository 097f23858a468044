"""The shape of portfolios' losses: a mixture of normals with mean 0 and variance 1.

Each historical day is one narrow component. The other components form a Student t distribution,
which is fitted to the same days. docs/tail-risk.md has the rules and the evidence.
"""

import numpy as np
import scipy  # loads scipy.special on first use, which shortens the import of this package

from mlrisk_kernels import FloatArray

PRIOR_DAYS = 126
"""With this many days, the days and the Student t distribution have equal probabilities."""
BANDWIDTH = 1.0
"""The standard deviation of a day's component is this times ``n_days ** -0.2``."""
MIN_DAYS = 5
"""Fewer days have no shape once their mean and their variance are removed."""
MAX_VOLATILITY_RATIO = 5
"""Days whose volatility differs from the model's by a greater factor do not show the same risk."""
TAIL_INDICES = 1 / 6 + 0.045 * np.arange(-3, 4)
"""The candidates for 1 / degrees of freedom. Their prior mean is the central one."""
TAIL_INDEX_LOG_PRIOR = -0.5 * ((TAIL_INDICES - TAIL_INDICES.mean()) / 0.06) ** 2
LOG_VARIANCES = np.arange(-3.5, 14, 0.35)
"""The nodes of the integral that expresses a Student t distribution as a mixture of normals."""
AGGREGATION_EXPONENT = 1 / 6
"""A standardized loss over n periods is ``n ** -this`` times that of one, plus normal noise.

The skewness then decays as that of a sum of independent losses. The excess kurtosis decays more
slowly, as ``n ** (-2 / 3)``, because volatility clusters.
"""
MAX_ITERATIONS = 100
QUANTILE_TOLERANCE = 1e-11
"""The largest error of a quantile's probability, on the probit scale."""


class LossMixture:
    """The standardized loss distributions of a batch of portfolios, on the host.

    Parameters
    ----------
    losses : ndarray of shape (n_portfolios, n_days)
        The historical losses, over the model's volatility.
    coverage : ndarray of shape (n_portfolios, n_days)
        The weight of each day, from 0 to 1.
    periods : float
        The horizon. Below 1, the shape is that of one period.

    Attributes
    ----------
    shocks : ndarray of shape (n_portfolios, n_days)
        `losses` with a weighted mean of 0 and a weighted variance of 1.
    coverage : ndarray of shape (n_portfolios, n_days)
        The argument, with rows of 0 for the portfolios whose days are unusable.
    n_days, degrees_of_freedom : ndarray of shape (n_portfolios,)
        The sum of `coverage`, and the parameter of the Student t distribution.
    """

    def __init__(self, losses: FloatArray, coverage: FloatArray, periods: float) -> None:
        n_days = coverage.sum(axis=1, keepdims=True)
        frequencies = coverage / np.maximum(n_days, 1)
        deviations = losses - (frequencies * losses).sum(axis=1, keepdims=True)
        scale = np.sqrt((frequencies * deviations**2).sum(axis=1, keepdims=True))
        is_usable = (n_days >= MIN_DAYS) & (
            np.abs(np.log(scale + 1e-300)) <= np.log(MAX_VOLATILITY_RATIO)
        )
        n_days *= is_usable
        self.coverage, self.n_days = coverage * is_usable, n_days[:, 0]
        self._frequencies, self._scale = frequencies * is_usable, np.where(is_usable, scale, 1)
        self.shocks = deviations / self._scale

        self._posterior = _compute_tail_posterior(self.shocks, self.coverage)
        self.degrees_of_freedom = 1 / (self._posterior @ TAIL_INDICES)
        degrees = self.degrees_of_freedom[:, None]
        variances = np.exp(LOG_VARIANCES)
        # The variance of a Student t variable's normal component is inverse gamma.
        student = scipy.special.softmax(
            -0.5 * (degrees * LOG_VARIANCES + (degrees - 2) / variances), axis=1
        )
        self._probabilities = np.hstack([self.coverage, PRIOR_DAYS * student])
        self._probabilities /= n_days + PRIOR_DAYS

        retained = max(periods, 1) ** (-2 * AGGREGATION_EXPONENT)
        kernel_variance = BANDWIDTH**2 * np.maximum(n_days, MIN_DAYS) ** -0.4
        self._shock_factor = np.sqrt(retained * (1 - kernel_variance))
        self._means = np.hstack([self._shock_factor * self.shocks, np.zeros_like(student)])
        self._deviations = np.empty_like(self._means)
        self._deviations[:, : losses.shape[1]] = np.sqrt(1 - self._shock_factor**2)
        self._deviations[:, losses.shape[1] :] = np.sqrt(1 + retained * (variances - 1))

    def compute_survival(self, x: FloatArray) -> FloatArray:
        """Return the probability that each portfolio's loss exceeds its entry of `x`."""
        terms = self._probabilities * scipy.special.ndtr(self._compute_scores(x))
        survival: FloatArray = terms.sum(axis=1)
        return survival

    def compute_density(self, x: FloatArray) -> FloatArray:
        """Return each portfolio's density at its entry of the (n_portfolios,) `x`."""
        densities = _compute_normal_density(self._compute_scores(x)) / self._deviations
        density: FloatArray = (self._probabilities * densities).sum(axis=1)
        return density

    def compute_quantile(self, level: float) -> FloatArray:
        """Return the (n_portfolios,) losses that are exceeded with probability ``1 - level``."""
        target = scipy.special.ndtri(level)
        # Cantelli's inequality gives the bracket.
        lower, upper = -np.ones(1), np.array([(level / (1 - level)) ** 0.5])
        quantile = np.full(len(self.n_days), target)
        for _ in range(MAX_ITERATIONS):
            # On the probit scale the function is nearly linear, so Newton's method is fast.
            probit = -scipy.special.ndtri(
                np.clip(self.compute_survival(quantile), 1e-300, 1 - 1e-16)
            )
            is_open = np.abs(probit - target) > QUANTILE_TOLERANCE
            if not is_open.any():
                break
            lower = np.where(probit < target, quantile, lower)
            upper = np.where(probit > target, quantile, upper)
            density = np.maximum(self.compute_density(quantile), 1e-300)
            newton = quantile + (target - probit) * _compute_normal_density(probit) / density
            update = np.where((lower < newton) & (newton < upper), newton, (lower + upper) / 2)
            quantile = np.where(is_open, update, quantile)
        return quantile

    def compute_shortfall(self, quantile: FloatArray, level: float) -> FloatArray:
        """Return the (n_portfolios,) mean losses beyond the `quantile` of `level`."""
        excesses = self._deviations * _compute_normal_excess(self._compute_scores(quantile))
        shortfall: FloatArray = quantile + (self._probabilities * excesses).sum(1) / (1 - level)
        return shortfall

    def compute_gradients(
        self, quantile: FloatArray, level: float
    ) -> tuple[FloatArray, FloatArray]:
        """Differentiate the `quantile` of `level`, and its shortfall, with respect to `losses`.

        Both results have the shape of `losses`. The coverage is held constant.
        """
        scores = self._compute_scores(quantile)
        survivals = scipy.special.ndtr(scores)
        densities = _compute_normal_density(scores) / self._deviations
        excesses = self._deviations * _compute_normal_excess(scores)
        density = np.maximum(self.compute_density(quantile)[:, None], 1e-300)
        return (
            self._differentiate_mean(survivals, densities) / density,
            self._differentiate_mean(excesses, survivals) / (1 - level),
        )

    def _compute_scores(self, x: FloatArray) -> FloatArray:
        """Return the excess of each component's mean over `x`, in standard deviations."""
        scores: FloatArray = (self._means - x[:, None]) / self._deviations
        return scores

    def _differentiate_mean(self, values: FloatArray, slopes: FloatArray) -> FloatArray:
        """Return the gradient, with respect to `losses`, of the mean of the components' `values`.

        `slopes` are the derivatives of `values` with respect to the components' means.
        """
        shocks, n_days = self.shocks, self.shocks.shape[1]
        gradient = self._shock_factor * (self._probabilities * slopes)[:, :n_days]

        # The shocks also act through the degrees of freedom.
        student = self._probabilities[:, n_days:]
        log_slopes = -0.5 * (LOG_VARIANCES + np.exp(-LOG_VARIANCES))
        log_slopes = log_slopes - (student @ log_slopes / student.sum(axis=1))[:, None]
        degrees = self.degrees_of_freedom[:, None]
        index_slope = -(degrees**2) * (student * log_slopes * values[:, n_days:]).sum(1)[:, None]
        sensitivities = index_slope * self._posterior * (TAIL_INDICES - 1 / degrees)
        for candidate, sensitivity in zip(1 / TAIL_INDICES, sensitivities.T, strict=True):
            likelihood_slopes = -(candidate + 1) * shocks / (candidate - 2 + shocks**2)
            gradient += sensitivity[:, None] * self.coverage * likelihood_slopes

        # The standardization removes any change in the mean or the scale of the losses.
        mean_slope = gradient.sum(axis=1, keepdims=True)
        scale_slope = (gradient * shocks).sum(axis=1, keepdims=True)
        gradient -= self._frequencies * (mean_slope + scale_slope * shocks)
        loss_gradient: FloatArray = gradient / self._scale
        return loss_gradient


def _compute_tail_posterior(shocks: FloatArray, coverage: FloatArray) -> FloatArray:
    """Return the (n_portfolios, n_candidates) posterior probabilities of `TAIL_INDICES`."""
    degrees = 1 / TAIL_INDICES
    squares = shocks**2
    log_constants = (
        scipy.special.gammaln((degrees + 1) / 2)
        - scipy.special.gammaln(degrees / 2)
        - 0.5 * np.log(degrees - 2)
    )
    sums = np.column_stack(
        [(coverage * np.log1p(squares / (candidate - 2))).sum(axis=1) for candidate in degrees]
    )
    log_likelihoods = coverage.sum(axis=1)[:, None] * log_constants - (degrees + 1) / 2 * sums
    posterior: FloatArray = scipy.special.softmax(TAIL_INDEX_LOG_PRIOR + log_likelihoods, axis=1)
    return posterior


def _compute_normal_density(scores: FloatArray) -> FloatArray:
    density: FloatArray = np.exp(-0.5 * scores**2) / (2 * np.pi) ** 0.5
    return density


def _compute_normal_excess(scores: FloatArray) -> FloatArray:
    """Return the mean of ``max(score + z, 0)`` for a standard normal z."""
    excess: FloatArray = scores * scipy.special.ndtr(scores) + _compute_normal_density(scores)
    return excess
