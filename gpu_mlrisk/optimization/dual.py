"""The dual function of one projection, and the line search that maximizes it along a direction."""

from dataclasses import dataclass, fields, is_dataclass, replace
from typing import Any, Self, cast

from mlrisk_kernels import BoolArray, FloatArray, IntArray

from ..backends import get_namespace
from .separable import SeparableTerms

MAX_TRIALS = 30
"""Step lengths in one line search."""
MAX_REMAINING_SLOPE = 0.7
"""A shortened step must reduce the slope to this fraction."""
MIN_COMPACTION_SIZE = 2**13
"""The number of weights of finished portfolios from which they are removed from a loop."""


@dataclass(frozen=True)
class DualPoint:
    """The (C, R) `multipliers` of the F factors and of the limits, and what they imply.

    Attributes
    ----------
    candidates : tuple of K arrays of shape (C, N)
        As in `separable`.
    weights : ndarray of shape (C, N)
        The minimizer of the Lagrangian.
    values : ndarray of shape (C, R)
        The quantities whose excess over their limits is the gradient of the dual function.
    """

    multipliers: FloatArray
    candidates: tuple[FloatArray, ...]
    weights: FloatArray
    values: FloatArray

    def assign_portfolios(self, indices: IntArray, other: Self) -> None:
        """Overwrite the portfolios at `indices` with those of `other`."""
        for name in "multipliers", "weights", "values":
            getattr(self, name)[indices] = getattr(other, name)
        for candidate, new_candidate in zip(self.candidates, other.candidates, strict=True):
            candidate[indices] = new_candidate


@dataclass(frozen=True)
class DualFunction:
    """The parts of a projection that determine a `DualPoint`, apart from its shared `rows`.

    Attributes
    ----------
    center, inverse_diagonal : ndarray of shape (C, N)
        The weights from which the step is measured, and the inverse of the quadratic's diagonal.
    impact : ndarray of shape (C, N) or None
        The result of `SeparableTerms.scale_impact`.
    center_values : ndarray of shape (C, F + E)
        The exposures of `center` to the linear constraints, after F zeros.
    factor_curvature : ndarray of shape (C, R)
        The inverse of the quadratic's factor scale for the F factors, and 0 for the limits.
    """

    terms: SeparableTerms
    center: FloatArray
    inverse_diagonal: FloatArray
    impact: FloatArray | None
    center_values: FloatArray
    factor_curvature: FloatArray

    def compute_gradients(self, rows: FloatArray, multipliers: FloatArray) -> list[FloatArray]:
        """Return the (C, N) gradient, on each interval, of the terms that `multipliers` scale."""
        shared: FloatArray = multipliers[:, : len(rows)] @ rows
        gradients = [shared] * (len(self.terms.edges) - 1)
        for index, signs in enumerate(self.terms.signs, len(rows)):
            column = multipliers[:, index, None]
            gradients = [g + column * sign for g, sign in zip(gradients, signs, strict=True)]
        return gradients

    def evaluate(
        self, rows: FloatArray, multipliers: FloatArray, candidates: tuple[FloatArray, ...]
    ) -> DualPoint:
        """Complete the point of `multipliers`. `rows` is (F + E, N): factors, then exposures."""
        xp = get_namespace(rows)
        weights = self.terms.select_weights(candidates, self.impact)
        scratch = weights - self.center
        values = [scratch @ rows.T + self.center_values]
        for center in self.terms.centers:
            xp.abs(xp.subtract(weights, center, out=scratch), out=scratch)
            values.append(scratch.sum(axis=1, keepdims=True))
        joined = xp.concatenate(values, axis=1) - self.factor_curvature * multipliers
        return DualPoint(multipliers, candidates, weights, joined)


@dataclass(frozen=True)
class Line:
    """The points ``start + length * direction``, for (C, 1) lengths from 0 to 1.

    The candidates are updated and not recomputed, so that Newton's method also corrects their
    rounding errors, which are large for a nearly riskless asset.
    """

    dual: DualFunction
    start: DualPoint
    direction: FloatArray
    candidate_changes: tuple[FloatArray, ...]
    slope_weights: FloatArray

    @classmethod
    def from_direction(
        cls,
        rows: FloatArray,
        dual: DualFunction,
        start: DualPoint,
        direction: FloatArray,
        residual: FloatArray,
    ) -> Self:
        """Build the line of an ascent `direction`, given the gradient `residual` at `start`."""
        xp = get_namespace(rows)
        changes = tuple(g * dual.inverse_diagonal for g in dual.compute_gradients(rows, direction))
        slope = (direction * residual).sum(axis=1, keepdims=True)
        return cls(dual, start, direction, changes, direction / xp.where(slope > 0, slope, xp.inf))

    def evaluate(self, rows: FloatArray, length: FloatArray | None) -> tuple[DualPoint, FloatArray]:
        """Return a point, at 1 for None, and its (C, 1) slope relative to that at the start."""
        start, direction, changes = self.start, self.direction, self.candidate_changes
        if length is not None:
            direction, changes = length * direction, tuple(length * change for change in changes)
        candidates = tuple(c - change for c, change in zip(start.candidates, changes, strict=True))
        point = self.dual.evaluate(rows, start.multipliers + direction, candidates)
        slope_change = (self.slope_weights * (point.values - start.values)).sum(axis=1)
        return point, 1 + slope_change[:, None]


def search_line(rows: FloatArray, line: Line, max_overshoot: float) -> tuple[DualPoint, FloatArray]:
    """Return a point near the maximum along `line`, and its (C, 1) length.

    The relative slope at the result is at least ``-max_overshoot``.
    """
    xp = get_namespace(rows)
    point, slope = line.evaluate(rows, None)
    length, is_long = xp.ones(slope.shape), slope < -max_overshoot
    if not is_long.any():
        return point, length
    if (indices := find_compaction(is_long, rows.shape[1])) is None:
        return _find_root(rows, line, slope, max_overshoot)
    shortened, length[indices] = _find_root(
        rows, select_portfolios(line, indices), slope[indices], max_overshoot
    )
    point.assign_portfolios(indices, shortened)
    return point, length


def _find_root(
    rows: FloatArray, line: Line, end_slope: FloatArray, max_overshoot: float
) -> tuple[DualPoint, FloatArray]:
    """Bracket the root of the slope, where `end_slope`, that at length 1, is too negative."""
    xp = get_namespace(rows)
    length = long = short_slope = xp.ones(end_slope.shape)
    short, long_slope = xp.zeros(end_slope.shape), end_slope
    is_rejected = end_slope < -max_overshoot
    for trial in range(MAX_TRIALS):
        fraction = (short_slope - 0.01) / xp.maximum(short_slope - long_slope, 0.01)
        secant = short + fraction * (long - short)
        # The slope is constant far from the root, where the secant gains only a fixed ratio.
        bisection = secant if trial % 2 else xp.sqrt(short * long)
        proposal = xp.where(short > 0, bisection, secant / 10 ** min(trial, 4))
        length = xp.where(is_rejected, proposal if trial < MAX_TRIALS - 1 else short, length)
        point, slope = line.evaluate(rows, length)
        is_long, is_short = slope < -max_overshoot, (slope > MAX_REMAINING_SLOPE) & (length < 1)
        is_rejected = is_long | is_short
        if not is_rejected.any():
            break
        long, long_slope = xp.where(is_long, length, long), xp.where(is_long, slope, long_slope)
        short = xp.where(is_short, length, short)
        short_slope = xp.where(is_short, slope, short_slope)
    return point, length


def find_compaction(is_active: BoolArray, n_assets: int) -> IntArray | None:
    """Return the indices in the (C, 1) mask, or None if copying them costs more than it saves."""
    if (len(is_active) - 1) * n_assets < MIN_COMPACTION_SIZE:
        return None
    indices: IntArray = get_namespace(is_active).flatnonzero(is_active)
    return indices if 3 * len(indices) <= 2 * len(is_active) else None


def select_portfolios[T](value: T, indices: IntArray) -> T:
    """Copy nested dataclasses and tuples, keeping the rows `indices` of each unshared array."""
    if is_dataclass(value) and not isinstance(value, type):
        names = [field.name for field in fields(value)]
        return replace(value, **{n: select_portfolios(getattr(value, n), indices) for n in names})
    if isinstance(value, tuple):
        return cast(T, tuple(select_portfolios(item, indices) for item in value))
    array: Any = value
    return cast(T, array[indices]) if getattr(array, "ndim", 0) and len(array) > 1 else value
