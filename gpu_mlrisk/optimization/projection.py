"""The optimal weights for a quadratic whose matrix is a diagonal plus a few factors.

Given a Lagrange multiplier for each factor and each limit, every asset's weight has a closed form.
So a semismooth Newton method maximizes the dual function over those R multipliers, however many
assets are at a bound or untraded. The multiplier of an inequality is positive at its upper limit,
negative at its lower limit, and 0 in between.
"""

from dataclasses import dataclass

from mlrisk_kernels import BoolArray, FloatArray, IntArray

from ..backends import get_namespace
from .dual import DualFunction, DualPoint, Line, find_compaction, search_line, select_portfolios
from .gram import GramMatrices
from .infeasibility import diagnose_failure
from .newton import MultiplierLimits
from .problem import Problem
from .separable import SeparableTerms

MAX_ITERATIONS = 300
STEP_TOLERANCE = 1e-2
"""On the residuals, relative to the norm of the step."""
WEIGHT_TOLERANCE = 1e-14
"""On the residuals, relative to the gross exposure. It increases with the iteration count."""
MIN_DAMPING = 1e-11
MAX_DAMPING = 1e-2
"""The Levenberg-Marquardt term, relative to the Hessian's diagonal if all assets were free."""
MAX_MULTIPLIER = 1e9
"""Relative to the largest gradient. The multipliers of an infeasible problem diverge."""


@dataclass(frozen=True)
class Quadratic:
    """``gradient @ d + (factor_scale * |factors @ d|**2 + diagonal_scale * diagonal @ d**2) / 2``.

    Here d is the step from the weights `center`. The scales are (C, 1), `inverse_diagonal` is
    (1, N) or (C, N), and the others are (C, N).
    """

    center: FloatArray
    gradient: FloatArray
    factor_scale: FloatArray
    diagonal_scale: FloatArray
    inverse_diagonal: FloatArray


@dataclass(frozen=True)
class _Subproblem:
    """Everything in Newton's method that has one row per portfolio."""

    dual: DualFunction
    limits: MultiplierLimits
    gram: GramMatrices
    diagonal_scale: FloatArray
    inverse_diagonal: FloatArray
    gradient_size: FloatArray
    gross: FloatArray
    portfolio_indices: IntArray


class Projection:
    """Minimizes a sequence of `Quadratic` plus the costs of a `Problem`, under its constraints.

    `factors` is (F, N). `diagonal` is the (N,) diagonal of a typical `Quadratic`, with the value of
    an ordinary asset for the nearly riskless ones. The (N,) `step_metric`, at most 1, weights the
    squares in the norm of a step. Each call starts from the multipliers that the previous call's
    Hessian predicts.
    """

    def __init__(
        self, factors: FloatArray, diagonal: FloatArray, step_metric: FloatArray, problem: Problem
    ) -> None:
        self._xp = xp = get_namespace(factors)
        self._problem, self._step_metric = problem, step_metric
        self._terms = SeparableTerms.from_problem(problem)
        self._max_slope = sum(cost.max(axis=1, keepdims=True) for cost in problem.costs)
        self._n_factors = n_factors = len(factors)
        self._limit_scales = scales = problem.compute_limit_scales()
        exposures = problem.exposures / scales[: len(problem.exposures), None]
        self._rows = rows = xp.ascontiguousarray(xp.concatenate([factors, exposures]))
        self._columns = xp.ascontiguousarray(rows.T)
        self._gram = GramMatrices.create_empty(self._columns, problem.shape[0])
        shape = problem.shape[0], n_factors + len(scales)
        self._multipliers: FloatArray = xp.zeros(shape)
        # A factor is an equality between its exposure to the step and its scaled multiplier.
        lower, upper = xp.zeros(shape), xp.zeros(shape)
        lower[:, n_factors:] = problem.limit_lower / scales
        upper[:, n_factors:] = problem.limit_upper / scales
        self._limits = MultiplierLimits(lower, upper, lower == upper, bool((lower == upper).all()))
        self._is_factor: FloatArray = (xp.arange(shape[1]) < n_factors) * 1.0
        self._is_limit = 1 - self._is_factor
        self._mean_diagonal = diagonal.mean()
        self._residual_units = self._is_limit + self._is_factor * xp.sqrt(self._mean_diagonal)
        full_diagonal = xp.ones(shape[1]) / self._mean_diagonal
        full_diagonal[n_factors : len(rows)] += exposures**2 @ (1 / diagonal)
        full_diagonal[len(rows) :] += (1 / diagonal).sum()
        self._damping_units = self._is_limit * full_diagonal
        self._previous: tuple[FloatArray, FloatArray, FloatArray | None] | None = None
        self._step_exposures: FloatArray = xp.zeros((shape[0], n_factors))

    @property
    def limit_multipliers(self) -> FloatArray:
        """The (C, n_limits) decrease of the minimum per unit increase of each limit."""
        return self._multipliers[:, self._n_factors :] / self._limit_scales

    @limit_multipliers.setter
    def limit_multipliers(self, values: FloatArray) -> None:
        self._multipliers[:, self._n_factors :] = values * self._limit_scales

    def minimize(
        self, quadratic: Quadratic, taken_length: FloatArray | None
    ) -> tuple[FloatArray, FloatArray]:
        """Return the (C, N) optimal weights, and the (C, F) factor exposures of the step to them.

        `taken_length` is (C, 1) if the center moved by that part of the previous call's step.
        """
        xp, rows, terms, center = self._xp, self._rows, self._terms, quadratic.center
        inverse_diagonal = quadratic.inverse_diagonal * (1 / quadratic.diagonal_scale)
        center_values = xp.zeros((len(center), len(rows)))
        center_values[:, self._n_factors :] = center @ rows[self._n_factors :].T
        impact = terms.scale_impact(inverse_diagonal)
        factor_curvature = self._is_factor / quadratic.factor_scale
        dual = DualFunction(
            terms, center, inverse_diagonal, impact, center_values, factor_curvature
        )
        gradient_size = xp.abs(quadratic.gradient).max(axis=1, keepdims=True) + self._max_slope
        subproblem = _Subproblem(
            dual,
            self._limits,
            self._gram,
            quadratic.diagonal_scale,
            quadratic.inverse_diagonal,
            gradient_size + quadratic.diagonal_scale * self._mean_diagonal,
            xp.abs(center).sum(axis=1, keepdims=True),
            xp.arange(len(center)),
        )
        if self._previous is not None:
            if taken_length is None:
                exposures = (self._previous[0] - center) @ rows[: self._n_factors].T
            else:
                exposures = (1 - taken_length) * self._step_exposures
            self._predict_multipliers(subproblem, quadratic.gradient, exposures, *self._previous)
        gradients = dual.compute_gradients(rows, self._multipliers)
        if terms.slopes:
            gradients = [g + slope for g, slope in zip(gradients, terms.slopes, strict=True)]
        candidates = tuple(center - (g + quadratic.gradient) * inverse_diagonal for g in gradients)
        point = dual.evaluate(rows, self._multipliers, candidates)
        point = self._maximize_dual(subproblem, point, xp.full((len(center), 1), MIN_DAMPING), 0)
        self._multipliers = point.multipliers
        model_gradient = quadratic.gradient + (point.weights - center) / inverse_diagonal
        self._previous = point.weights, model_gradient, impact
        exposures = point.values + factor_curvature * point.multipliers
        self._step_exposures = exposures[:, : self._n_factors]
        return point.weights, self._step_exposures

    def _maximize_dual(
        self, subproblem: _Subproblem, point: DualPoint, damping: FloatArray, first_iteration: int
    ) -> DualPoint:
        """Run Newton's method from `point`, with the (C, 1) `damping`."""
        xp, rows, dual, limits = self._xp, self._rows, subproblem.dual, subproblem.limits
        for iteration in range(first_iteration, MAX_ITERATIONS):
            residual = limits.compute_residual(point.multipliers, point.values)
            step = point.weights - dual.center
            step *= step
            tolerance = STEP_TOLERANCE * xp.sqrt(step @ self._step_metric)[:, None]
            tolerance += WEIGHT_TOLERANCE * min(1.3**iteration, 1e4) * (subproblem.gross + 0.1)
            is_violated = xp.abs(residual) > tolerance * self._residual_units
            is_active: BoolArray = is_violated.any(axis=1, keepdims=True)
            if not is_active.any():
                return point
            if (indices := find_compaction(is_active, rows.shape[1])) is not None:
                remaining = select_portfolios((subproblem, point, damping), indices)
                point.assign_portfolios(indices, self._maximize_dual(*remaining, iteration))
                return point
            multiplier_size = xp.abs(point.multipliers * self._is_limit).max(axis=1, keepdims=True)
            if iteration % 5 == 4:
                has_diverged = ~(multiplier_size < MAX_MULTIPLIER * subproblem.gradient_size)
                if has_diverged.any():
                    is_active = has_diverged
                    break
            hessian, _ = self._build_hessian(subproblem, point.weights, dual.impact, damping)
            direction = limits.solve_newton_system(point.multipliers, hessian, residual * is_active)
            # Without a free asset, the dual function is linear and Newton's step is far too long.
            radius = subproblem.gradient_size + 3 * multiplier_size
            direction_size = xp.abs(direction * self._is_limit).max(axis=1, keepdims=True)
            reduction = radius / xp.maximum(direction_size, radius)
            line = Line.from_direction(rows, dual, point, direction * reduction, residual)
            # Overshooting the maximum saves trials, but can cycle.
            max_overshoot = 0.2 if iteration < 10 else 1e-3 if iteration < 40 else 1e-8
            point, length = search_line(rows, line, max_overshoot)
            length = length * reduction
            damping = xp.where(length < 0.3, damping / (length + 1e-8), damping / 10)
            damping = xp.minimum(xp.maximum(damping, MIN_DAMPING), MAX_DAMPING)
        raise diagnose_failure(
            self._problem,
            subproblem.portfolio_indices[is_active[:, 0]],
            "No feasible portfolio was found. The constraints may be nearly infeasible.",
        )

    def _build_hessian(
        self,
        subproblem: _Subproblem,
        weights: FloatArray,
        impact: FloatArray | None,
        damping: FloatArray | float,
    ) -> tuple[FloatArray, list[FloatArray]]:
        """Return the (C, R, R) negative dual Hessian, and the (C, N) rows of the absolute sums."""
        xp, gram, terms = self._xp, subproblem.gram, subproblem.dual.terms
        n_rows, n_multipliers = len(self._rows), len(self._is_factor)
        coefficients = terms.compute_sensitivity(weights, impact)
        coefficients *= subproblem.inverse_diagonal
        gram.update(self._columns, coefficients)
        hessian: FloatArray = xp.empty((len(weights), n_multipliers, n_multipliers))
        hessian[:, :n_rows, :n_rows] = gram.matrices
        sign_rows = [xp.copysign(1.0, weights - center) for center in terms.centers]
        for index, signs in enumerate(sign_rows, n_rows):
            products = self._multiply_jacobian(signs * gram.coefficients, sign_rows)
            hessian[:, index, :] = hessian[:, :, index] = products
        hessian /= subproblem.diagonal_scale[:, :, None]
        diagonal = hessian.reshape(len(weights), -1)[:, :: n_multipliers + 1]
        diagonal *= 1 + 1e-13
        diagonal += subproblem.dual.factor_curvature
        diagonal += damping / subproblem.diagonal_scale * self._damping_units
        return hessian, sign_rows

    def _multiply_jacobian(self, changes: FloatArray, sign_rows: list[FloatArray]) -> FloatArray:
        """Return the (C, R) changes of the values for (C, N) `changes` of the weights."""
        sums = [dot_rows(changes, signs) for signs in sign_rows]
        products: FloatArray = self._xp.concatenate([changes @ self._rows.T, *sums], axis=1)
        return products

    def _predict_multipliers(
        self,
        subproblem: _Subproblem,
        gradient: FloatArray,
        exposures: FloatArray,
        weights: FloatArray,
        model_gradient: FloatArray,
        impact: FloatArray | None,
    ) -> None:
        """Take the Newton step for `gradient` that is exact if the same assets stay free.

        The last four arguments describe the previous solution, whose factor `exposures` are
        relative to the center. A nearly riskless asset is free only in a very narrow range of
        multipliers, which this step follows.
        """
        dual, limits, n_factors = subproblem.dual, self._limits, self._n_factors
        hessian, sign_rows = self._build_hessian(subproblem, weights, impact, MIN_DAMPING)
        step = weights - dual.center
        response = model_gradient - gradient
        response -= step / dual.inverse_diagonal
        response *= self._gram.coefficients
        residual = self._multiply_jacobian(response, sign_rows) / subproblem.diagonal_scale
        residual[:, :n_factors] += exposures
        residual -= dual.factor_curvature * self._multipliers
        residual *= limits.is_equality | (self._multipliers != 0)
        self._multipliers += limits.solve_newton_system(self._multipliers, hessian, residual)


def dot_rows(left: FloatArray, right: FloatArray) -> FloatArray:
    """Return the (C, 1) inner products of the corresponding rows of two (C, N) arrays."""
    products: FloatArray = (left[:, None, :] @ right[:, :, None])[:, 0]
    return products
