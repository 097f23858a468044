"""Find, for each of C portfolios, the risk aversion at which a measure reaches its target."""

from collections.abc import Callable

import numpy as np

from mlrisk_kernels import BoolArray, FloatArray

from .infeasibility import ConvergenceError

MAX_ITERATIONS = 200
TOLERANCE = 1e-9
"""On the logarithm of the ratio of a measure to its target."""
MAX_LOG_RATIO = 18.0
"""The largest absolute logarithm of the ratio of the risk aversion to its initial value."""
MAX_TRUST_RADIUS = 2.0

type Evaluation = Callable[[FloatArray, FloatArray], FloatArray]
"""Solves for (C,) risk aversions to (C,) tolerances, and returns the measures over their targets.

The ratios exceed 1 where the risk aversion is too low.
"""


class RiskAversionSearch:
    """The secant method, with a trust region, on the logarithms of the aversion and the measure.

    The tolerance of each solve is proportional to the remaining error, so the early ones are cheap.
    All arrays are (C,) and on the host. Each call of `run` starts from the previous result.

    Attributes
    ----------
    risk_aversion : ndarray
        The value of the last evaluation, which is at least `minimum`.
    is_at_minimum, is_at_maximum : ndarray
        Whether the measure stays below, or above, its target over the whole range.
    """

    def __init__(self, initial: FloatArray, minimum: FloatArray | None = None) -> None:
        self._minimum = initial * np.exp(-MAX_LOG_RATIO) if minimum is None else minimum
        self.risk_aversion: FloatArray = np.maximum(initial, self._minimum)
        self._maximum = self.risk_aversion * np.exp(MAX_LOG_RATIO)
        self._slope: FloatArray = np.ones(len(initial))
        self.is_at_minimum: BoolArray = np.zeros(len(initial), bool)
        self.is_at_maximum: BoolArray = np.zeros(len(initial), bool)

    def run(self, evaluate: Evaluation, tolerance: FloatArray | float = TOLERANCE) -> FloatArray:
        """Iterate until each error is within `tolerance` or cannot decrease. Return the ratios."""
        step = error = np.zeros(len(self._slope))
        solve_tolerance = np.full(len(step), 1e-2)
        trust_radius = np.full(len(step), MAX_TRUST_RADIUS)
        for _ in range(MAX_ITERATIONS):
            ratio = evaluate(self.risk_aversion, solve_tolerance)
            previous_error, error = error, np.log(np.clip(ratio, 1e-30, 1e30))
            self.is_at_minimum = (self.risk_aversion <= self._minimum) & (error < -tolerance)
            self.is_at_maximum = (self.risk_aversion >= self._maximum) & (error > tolerance)
            remaining_error = np.abs(error) * ~(self.is_at_minimum | self.is_at_maximum)
            if (np.maximum(remaining_error, solve_tolerance) <= tolerance).all():
                return ratio
            secant_slope = (previous_error - error) / np.where(step == 0, 1.0, step)
            clipped_slope = np.clip(secant_slope, self._slope / 4, np.minimum(4 * self._slope, 4))
            self._slope = np.where(np.abs(step) > 1e-8, clipped_slope, self._slope)
            # The measure is not always monotone, and is computed inexactly. Halving the radius at
            # each overshoot converges regardless.
            has_overshot = (error * previous_error < 0) & (step != 0)
            reduced_radius = np.minimum(trust_radius, 2 * np.abs(step)) / 2
            trust_radius = np.where(has_overshot, reduced_radius, trust_radius * 1.5)
            trust_radius = np.minimum(trust_radius, MAX_TRUST_RADIUS)
            step = np.clip(error / self._slope, -trust_radius, trust_radius)
            step = step * (remaining_error > tolerance / 4)
            previous = self.risk_aversion
            self.risk_aversion = np.clip(previous * np.exp(step), self._minimum, self._maximum)
            step = np.log(self.risk_aversion / previous)
            solve_tolerance = np.clip(remaining_error / 100, tolerance / 10, 1e-2)
        raise ConvergenceError(
            f"The search for the risk aversion did not converge in {MAX_ITERATIONS} iterations."
        )
