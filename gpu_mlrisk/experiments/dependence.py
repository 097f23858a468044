"""The dependence estimators of the baselines. NaN is a missing return."""

import warnings
from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy.signal
import scipy.stats
from sklearn.covariance import ledoit_wolf_shrinkage

from mlrisk_kernels import BackendUnavailableError, FloatArray

TAIL_FRACTION = 0.1
DEGREES_OF_FREEDOM_GRID = (4, 6, 9, 14, 25, 60)


def standardize_columns(returns: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return the z-scores, 0 where missing, and the (n_columns,) means and standard deviations."""
    means = np.nanmean(returns, axis=0)
    stds = np.nanstd(returns, axis=0) + 1e-12
    return np.nan_to_num((returns - means) / stds), means, stds


def estimate_shrunk_correlation(z_scores: FloatArray) -> FloatArray:
    """Return the invertible Ledoit-Wolf correlation matrix of (n_days, n_columns) `z_scores`."""
    shrinkage = max(ledoit_wolf_shrinkage(z_scores, assume_centered=True), 1e-6)
    norms = np.linalg.norm(z_scores, axis=0) + 1e-12
    correlation: FloatArray = (1 - shrinkage) * z_scores.T @ z_scores / np.outer(norms, norms)
    np.fill_diagonal(correlation, 1)
    return correlation


def compute_regression_coefficients(precision: FloatArray) -> FloatArray:
    """Return the matrix whose column k has the coefficients of variable k on all the others."""
    return np.eye(len(precision)) - precision / precision.diagonal()


def fit_garch(returns: FloatArray) -> FloatArray:
    """Fit GARCH(1, 1) to each column. Return omega, alpha and beta, with shape (3, n_columns)."""
    try:
        from arch import arch_model
    except ImportError:
        message = "The EVCR baseline needs arch: pip install arch (the 'experiments' extra)."
        raise BackendUnavailableError(message) from None
    parameters = []
    for column in returns.T:
        scale = np.nanstd(column) + 1e-12
        model = arch_model(column[~np.isnan(column)] / scale, mean="zero", rescale=False)
        with warnings.catch_warnings(action="ignore"):  # an unconverged fit is still usable
            result = model.fit(
                disp="off", show_warning=False, starting_values=np.array([0.05, 0.07, 0.88])
            )
        parameters.append(np.maximum(result.params.to_numpy(), [1e-4, 0, 0]) * [scale**2, 1, 1])
    return np.array(parameters).T


def forecast_garch_volatility(returns: FloatArray, parameters: FloatArray) -> FloatArray:
    """Return the one-day-ahead volatilities, of shape (n_days + 1, n_columns).

    The last row is the forecast for the day after `returns`.
    """
    mean_squares = np.nanmean(returns**2, axis=0) + 1e-24
    omega, alpha, beta = parameters
    innovations = np.vstack(
        [mean_squares, omega + alpha * np.where(np.isnan(returns), mean_squares, returns**2)]
    )
    variances = [
        scipy.signal.lfilter([1], [1, -decay], column)
        for column, decay in zip(innovations.T, np.minimum(beta, 1), strict=True)
    ]
    volatility: FloatArray = np.sqrt(variances).T
    return volatility


@dataclass(frozen=True)
class MarginalDistributions:
    """Empirical distributions with generalized Pareto tails of `TAIL_FRACTION` at both ends."""

    sorted_samples: FloatArray
    """Of shape (n_samples, n_columns), with each column in ascending order."""

    def evaluate_cdf(self, values: FloatArray) -> FloatArray:
        """Evaluate (n_rows, n_columns) `values`, each under the distribution of its column."""
        n_samples = len(self.sorted_samples)
        n_tail = max(3, int(TAIL_FRACTION * n_samples))
        levels = (np.arange(n_samples) + 0.5) / n_samples
        probabilities: FloatArray = np.array(
            [
                np.interp(column, samples, levels)
                for column, samples in zip(values.T, self.sorted_samples.T, strict=True)
            ]
        ).T
        lower_tail = -self.sorted_samples[n_tail::-1]
        upper_tail = self.sorted_samples[n_samples - 1 - n_tail :]
        for sign, tail in (-1, lower_tail), (1, upper_tail):
            threshold = tail[0]
            shape, scale = _fit_generalized_pareto(tail[1:] - threshold)
            excess = sign * values - threshold
            tail_mass = levels[n_tail] * scipy.stats.genpareto.sf(excess, shape, scale=scale)
            probabilities = np.where(
                excess > 0, tail_mass if sign < 0 else 1 - tail_mass, probabilities
            )
        return np.clip(probabilities, 1e-15, 1 - 1e-15)


def _fit_generalized_pareto(exceedances: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the shape and scale of each column of ascending (n_tail, n_columns) `exceedances`.

    This is Hosking and Wallis's method of probability-weighted moments. The shape is at least 0,
    so that the support is unbounded.
    """
    n_tail = len(exceedances)
    mean = exceedances.mean(axis=0)
    weighted_moment = (1 - (np.arange(n_tail) + 0.65) / n_tail) @ exceedances / n_tail
    shape = np.clip(2 - mean / np.maximum(mean - 2 * weighted_moment, 1e-12), 0, 0.9)
    return shape, mean * (1 - shape) + 1e-12


@dataclass(frozen=True)
class StudentCopula:
    """A Student t copula of GARCH residuals, which are returns divided by their volatility."""

    marginals: MarginalDistributions
    degrees_of_freedom: int
    correlation: FloatArray

    @classmethod
    def from_residuals(cls, residuals: FloatArray) -> Self:
        """Fit to (n_days, n_columns) `residuals`. The degrees of freedom maximize likelihood."""
        residuals = np.nan_to_num(residuals)
        marginals = MarginalDistributions(np.sort(residuals, axis=0))
        normal_scores = scipy.stats.norm.ppf(marginals.evaluate_cdf(residuals))
        # Interpolating quantiles on a grid is many times faster than inverting the CDF per value.
        grid = np.linspace(-8, 8, 801)
        fits_by_likelihood: dict[float, tuple[int, FloatArray]] = {}
        for degrees_of_freedom in DEGREES_OF_FREEDOM_GRID:
            quantiles = np.sign(grid) * scipy.stats.t.isf(
                scipy.stats.norm.sf(np.abs(grid)), degrees_of_freedom
            )
            t_scores = np.interp(normal_scores, grid, quantiles)
            correlation = estimate_shrunk_correlation(t_scores)
            joint_distribution = scipy.stats.multivariate_t(
                shape=correlation, df=degrees_of_freedom
            )
            log_likelihood = (
                joint_distribution.logpdf(t_scores).sum()
                - scipy.stats.t.logpdf(t_scores, degrees_of_freedom).sum()
            )
            fits_by_likelihood[log_likelihood] = degrees_of_freedom, correlation
        return cls(marginals, *fits_by_likelihood[max(fits_by_likelihood)])

    def compute_t_scores(self, residuals: FloatArray) -> FloatArray:
        """Map (n_rows, n_columns) `residuals` to the Student t quantiles of their CDF values."""
        t_scores: FloatArray = scipy.stats.t.ppf(
            self.marginals.evaluate_cdf(residuals), self.degrees_of_freedom
        )
        return t_scores
