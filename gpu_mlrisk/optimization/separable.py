"""The proximal step of the terms that are separate for each asset: bounds and costs.

An asset's linear costs have kinks at 0 and at its holding, which divide its bounds into K <= 3
intervals. On each, the minimizer of a quadratic plus those costs is a quotient: its *candidate*.
The candidates decrease from one interval to the next, so the overall minimizer is the largest
candidate after each is capped at the end of its interval. A weight at a kink or a bound is
therefore exactly there.
"""

from dataclasses import dataclass
from typing import Self

from mlrisk_kernels import FloatArray

from ..backends import get_namespace
from .problem import Problem


@dataclass(frozen=True)
class SeparableTerms:
    """The bounds, costs and absolute sums of a `Problem`. Each array is (C, N) or (1, N).

    Attributes
    ----------
    edges : tuple of K + 1 arrays
        The ends of the intervals.
    slopes : tuple of K arrays, or empty
        The derivative of the linear and borrow costs on each interval.
    centers : tuple
        The origin of each limited absolute sum: the holdings for turnover, or 0 for gross exposure.
    signs : tuple of tuples of K arrays
        The derivative of each of those sums on each interval.
    holdings, impact_cost : array
        As in `Problem`, with 0 for no holdings.
    has_zero_kink : bool
        Whether 0 is an inner edge.
    """

    edges: tuple[FloatArray, ...]
    slopes: tuple[FloatArray, ...]
    centers: tuple[FloatArray | float, ...]
    signs: tuple[tuple[FloatArray, ...], ...]
    holdings: FloatArray | float
    impact_cost: FloatArray | None
    has_zero_kink: bool

    @classmethod
    def from_problem(cls, problem: Problem) -> Self:
        xp = get_namespace(problem.lower)
        lower, upper, holdings = problem.lower, problem.upper, problem.holdings
        trade_center = 0.0 if holdings is None else holdings
        kinks = [holdings] if problem.limits_turnover or problem.linear_cost is not None else []
        penalizes_shorts = problem.limits_gross or problem.borrow_cost is not None
        if has_zero_kink := penalizes_shorts and bool((lower < 0).any()):
            kinks.append(xp.zeros(lower.shape))
        if len(kinks) == 2:
            kinks = [xp.minimum(*kinks), xp.maximum(*kinks)]
        starts = lower, *(xp.minimum(xp.maximum(kink, lower), upper) for kink in kinks)

        def compute_signs(center: FloatArray | float) -> tuple[FloatArray, ...]:
            return tuple(xp.where(start >= center, 1.0, -1.0) for start in starts)

        slopes: tuple[FloatArray, ...] = ()
        if problem.linear_cost is not None or problem.borrow_cost is not None:
            linear, borrow = (
                0.0 if cost is None else cost for cost in (problem.linear_cost, problem.borrow_cost)
            )
            intervals = zip(starts, compute_signs(trade_center), strict=True)
            slopes = tuple(linear * signs - borrow * (start < 0) for start, signs in intervals)
        centers = (trade_center,) * problem.limits_turnover + (0.0,) * problem.limits_gross
        signs = tuple(map(compute_signs, centers))
        edges = *starts, upper
        return cls(edges, slopes, centers, signs, trade_center, problem.impact_cost, has_zero_kink)

    def scale_impact(self, inverse_diagonal: FloatArray) -> FloatArray | None:
        """Return the argument `impact` of the other methods, for a quadratic's diagonal."""
        if self.impact_cost is None:
            return None
        return (0.75 * self.impact_cost + 1e-150) * inverse_diagonal

    def select_weights(
        self, candidates: tuple[FloatArray, ...], impact: FloatArray | None
    ) -> FloatArray:
        """Return the (C, N) minimizers, given K `candidates` that ignore the impact cost."""
        xp = get_namespace(candidates[0])
        # The impact is monotone and keeps a weight at its holding, so it commutes with that kink.
        if impact is not None and self.has_zero_kink:
            candidates = tuple(self._apply_impact(candidate, impact) for candidate in candidates)
        weights: FloatArray = candidates[-1]
        for candidate, end in zip(candidates[:-1], self.edges[1:-1], strict=True):
            capped = xp.minimum(candidate, end)
            weights = xp.maximum(capped, weights, out=capped)
        if impact is not None and not self.has_zero_kink:
            weights = self._apply_impact(weights, impact)
        bounded: FloatArray = xp.maximum(weights, self.edges[0])
        xp.minimum(bounded, self.edges[-1], out=bounded)
        return bounded

    def compute_sensitivity(self, weights: FloatArray, impact: FloatArray | None) -> FloatArray:
        """Return the (C, N) derivative of `weights` in its candidate: 0 at a kink or a bound."""
        xp = get_namespace(weights)
        is_free = weights != self.edges[0]
        for edge in self.edges[1:]:
            is_free &= weights != edge
        sensitivity: FloatArray = is_free.astype(float)
        if impact is not None:
            roots = xp.sqrt(xp.abs(weights - self.holdings))
            roots += 1e-100
            sensitivity *= roots
            roots += impact
            sensitivity /= roots
        return sensitivity

    def _apply_impact(self, candidates: FloatArray, impact: FloatArray) -> FloatArray:
        """Shrink each trade to r**2, where ``r**2 + 2 * impact * r`` is its absolute value."""
        xp = get_namespace(candidates)
        trades: FloatArray = candidates - self.holdings
        sizes = xp.abs(trades)
        denominator = impact * impact
        denominator += sizes
        xp.sqrt(denominator, out=denominator)
        denominator += impact
        denominator *= denominator
        sizes /= denominator
        trades *= sizes
        trades += self.holdings
        return trades
