"""The gradient and the Newton direction of a dual function whose multipliers have fixed signs."""

from dataclasses import dataclass

from mlrisk_kernels import BoolArray, FloatArray

from ..backends import get_namespace


@dataclass(frozen=True)
class MultiplierLimits:
    """The (C, R) `lower` and `upper` limits of the values that R multipliers enforce."""

    lower: FloatArray
    upper: FloatArray
    is_equality: BoolArray
    has_only_equalities: bool

    def compute_residual(self, multipliers: FloatArray, values: FloatArray) -> FloatArray:
        """Return the excess of `values` over the limit that is violated or has a multiplier."""
        if self.has_only_equalities:
            return values - self.lower
        xp = get_namespace(values)
        lower = xp.where(multipliers > 0, self.upper, self.lower)
        upper = xp.where(multipliers < 0, self.lower, self.upper)
        residual: FloatArray = values - xp.minimum(xp.maximum(values, lower), upper)
        return residual

    def solve_newton_system(
        self, multipliers: FloatArray, hessian: FloatArray, residual: FloatArray
    ) -> FloatArray:
        """Return a (C, R) ascent direction along which no inequality's multiplier changes sign.

        `hessian` is (C, R, R) and positive definite. This is an active-set method: a multiplier
        that reaches 0 stays there, and the others are solved for again.
        """
        xp = get_namespace(residual)
        if self.has_only_equalities:
            solution: FloatArray = xp.linalg.solve(hessian, residual[:, :, None])[:, :, 0]
            return solution
        sides = xp.sign(xp.where(multipliers == 0, residual, multipliers)) * ~self.is_equality
        is_free, identity = self.is_equality | (sides != 0), xp.eye(residual.shape[1])
        direction, right_side = xp.zeros(residual.shape), residual
        while True:
            system = xp.where(is_free[:, :, None] & is_free[:, None, :], hessian, identity)
            change = xp.linalg.solve(system, (right_side * is_free)[:, :, None])[:, :, 0]
            distance, rate = sides * (multipliers + direction), -sides * change
            is_blocking = is_free & (rate > distance)
            if not is_blocking.any():
                break
            lengths = xp.where(is_blocking, distance / xp.where(rate > 0, rate, xp.inf), 1.0)
            length = lengths.min(axis=1, keepdims=True)
            is_blocked = is_blocking & (lengths <= length)
            direction = xp.where(is_blocked, -multipliers, direction + length * change)
            is_free = is_free & ~is_blocked
            right_side = residual - (hessian @ direction[:, :, None])[:, :, 0]
        final_direction: FloatArray = direction + change
        return final_direction
