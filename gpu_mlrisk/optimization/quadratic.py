"""Solve a `Problem` for given coefficients of the active and the total variance.

A covariance is a few large factors, a diagonal, and a small remainder. Each iteration solves the
problem with the remainder replaced by a multiple of the diagonal, and estimates that multiple from
the previous step (the Barzilai-Borwein rule). An iteration costs one product with the covariance.
"""

from abc import ABC, abstractmethod

import numpy as np

from mlrisk_kernels import FloatArray

from ..backends import require_memory, to_host, transfer_array
from ..model.risk_model import RiskModel
from .factors import get_extended_factors, get_leading_factors
from .infeasibility import InfeasibleError, diagnose_failure
from .problem import Problem
from .projection import Projection, Quadratic, dot_rows

MAX_ITERATIONS = 20_000
ITERATIONS_PER_REVIEW = 30
"""After each multiple of this many iterations, a solve may continue with more factors."""
TOLERANCE = 1e-10
"""On the volatility of the last step, relative to that of the portfolio."""
LINE_SEARCH_WINDOW = 10
"""The objective may increase while it stays below the maximum of this many past values."""
MIN_DIAGONAL_SCALE = 1e-6
COLLINEAR_SCALE = 0.02
"""A Barzilai-Borwein multiple below this indicates collinear assets, which need more factors."""
MAX_VIOLATION = 1e-9
"""The largest accepted violation of a limit, in weight, relative to the gross exposure."""
ROUNDING_DISTANCE = 1e-12
"""A weight this near to 0, its holding or a bound, relative to the gross exposure, is set to it."""
CASH_LIKE_VARIANCE = 1e-4
"""An asset is nearly riskless below this fraction of the typical variance."""
MIN_CURVATURE = 1e-11
"""The smallest diagonal entry of the approximate covariance, relative to the typical variance."""
MAX_CANDIDATE_RANGE = 1e9
"""The diagonal also keeps the unconstrained weights below this multiple of the budget."""
PROXIMAL_DECAY = 0.25
"""The factor per iteration by which the diagonal's lower limit decreases to those minimums."""


class Solver(ABC):
    """A solver for one model and one `Problem`. Each call of `solve` starts from the last result.

    Attributes
    ----------
    problem : Problem
        The problem, on the model's back end.
    weights : ndarray of shape (C, N)
        The last solution, on the model's back end.
    limit_multipliers : ndarray of shape (C, n_limits)
        The decrease of the minimum per unit increase of each limit.
    """

    def __init__(self, risk: RiskModel, problem: Problem) -> None:
        self._form, backend = risk.form, risk.form.backend
        self._xp = xp = backend.xp
        self._on_device = backend.on_device
        self._volatility = transfer_array(risk.volatility.to_numpy(), backend.on_device)
        self.problem = problem = problem.transfer_arrays(on_device=backend.on_device)
        self.weights: FloatArray = xp.zeros(problem.shape)
        self.limit_multipliers: FloatArray = xp.zeros((problem.shape[0], len(problem.limit_names)))
        self._image: FloatArray = xp.zeros(problem.shape)
        self._benchmark: FloatArray = xp.zeros((1, problem.shape[1]))
        self._benchmark_image = self._benchmark
        if problem.benchmark is not None:
            self._benchmark = problem.benchmark
            self._benchmark_image = self._multiply_rows(problem.benchmark)

    def solve(
        self,
        risk_aversion: FloatArray | float,
        tolerance: FloatArray | float = TOLERANCE,
        volatility_aversion: FloatArray | float = 0.0,
    ) -> None:
        """Minimize the costs, minus the expected return, plus two multiples of half a variance.

        `risk_aversion` multiplies the variance relative to the benchmark, and
        `volatility_aversion` the total variance. Each argument is a scalar or (C,), on the host.
        """
        columns = np.empty((3, self.problem.shape[0], 1))
        columns[0, :, 0] = risk_aversion + volatility_aversion
        columns[1, :, 0] = risk_aversion / columns[0, :, 0]
        columns[2, :, 0] = tolerance
        self._minimize(*transfer_array(columns, self._on_device))

    @abstractmethod
    def start_from(self, other: "Solver") -> None:
        """Start the next `solve` from the solution of `other`, which has a similar model."""

    @abstractmethod
    def _minimize(
        self, aversion: FloatArray, benchmark_share: FloatArray, tolerance: FloatArray
    ) -> None:
        """Solve with `aversion` to the variance relative to a share of the benchmark: (C, 1)."""

    def compute_volatility(self) -> FloatArray:
        """Return the (C,) host volatilities of `weights` under the model."""
        return np.sqrt(np.abs(to_host(dot_rows(self.weights, self._image))[:, 0]))

    def compute_tracking_error(self) -> FloatArray:
        """Return the (C,) host volatilities of `weights` minus the benchmark."""
        variance = dot_rows(self.weights - self._benchmark, self._image - self._benchmark_image)
        return np.sqrt(np.abs(to_host(variance)[:, 0]))

    def compute_gradient(
        self, risk_aversion: FloatArray, volatility_aversion: FloatArray
    ) -> FloatArray:
        """Return the (C, N) host gradient of the risk and return terms, for (C,) aversions."""
        gradient = (risk_aversion + volatility_aversion)[:, None] * to_host(self._image)
        gradient -= risk_aversion[:, None] * to_host(self._benchmark_image)
        return gradient - to_host(self.problem.expected_returns)

    def get_verified_weights(self) -> FloatArray:
        """Return the (C, N) host weights, exactly within their bounds. Check each limit."""
        xp, problem, weights = self._xp, self.problem, self.weights
        gross = xp.abs(weights).sum(axis=1, keepdims=True)
        targets: list[FloatArray | float] = [0.0, problem.lower, problem.upper]
        for target in targets if problem.holdings is None else [*targets, problem.holdings]:
            is_near = xp.abs(weights - target) <= ROUNDING_DISTANCE * gross
            weights = xp.where(is_near, target, weights)
        weights = xp.clip(weights, problem.lower, problem.upper) + 0.0  # no negative zero
        values = problem.compute_limit_values(weights)
        violations = xp.maximum(problem.limit_lower - values, values - problem.limit_upper)
        max_violations = MAX_VIOLATION * xp.maximum(gross, 1) * problem.compute_limit_scales()
        is_failed = ~((violations <= max_violations).all(axis=1) & xp.isfinite(gross[:, 0]))
        if is_failed.any():
            message = f"The constraints could not be satisfied to {MAX_VIOLATION:g}."
            raise diagnose_failure(problem, xp.flatnonzero(is_failed), message)
        verified: FloatArray = to_host(weights)
        return verified

    def _multiply_rows(self, rows: FloatArray) -> FloatArray:
        """Multiply each of the (C, N) `rows` by the covariance."""
        product = self._form.multiply_columns((rows * self._volatility).T)
        scaled: FloatArray = self._xp.ascontiguousarray(product.T) * self._volatility
        return scaled


def build_solver(risk: RiskModel, problem: Problem) -> Solver:
    """Return a direct solver if the host `problem` is a linear system, or else an iterative one."""
    n_portfolios, n_assets = problem.shape
    require_memory(
        risk.form.backend,
        8 * n_assets * (48 * n_portfolios + 4 * (32 + len(problem.exposures))),
        f"Optimizing {n_portfolios:,} portfolios",
        "Pass fewer columns.",
    )
    variance = risk.volatility.to_numpy() ** 2
    # Unlike a median, this is that of a risky asset even if most assets are nearly riskless.
    is_risky = variance > CASH_LIKE_VARIANCE**2 * variance.max()
    typical_variance = float(np.quantile(variance[is_risky], 0.75)) if is_risky.any() else 1.0
    is_unbounded = (np.isinf(problem.lower) & np.isinf(problem.upper)).all(axis=0)
    is_excluded = ((problem.lower == 0) & (problem.upper == 0)).all(axis=0)
    if (
        is_unbounded.any()
        and (is_unbounded | is_excluded).all()
        and not (problem.costs or problem.limits_turnover or problem.limits_gross)
        and (problem.limit_lower == problem.limit_upper).all()
        and variance[is_unbounded].min() > CASH_LIKE_VARIANCE**2 * typical_variance
    ):
        return _DirectSolver(risk, problem, np.flatnonzero(is_unbounded))
    # Where most assets are at a kink or a bound, further factors cost more than they save.
    is_sparse = bool(problem.limits_turnover or problem.costs or (problem.lower >= 0).all())
    loadings = get_leading_factors(risk.form) if is_sparse else risk.form.main_factors
    return _IterativeSolver(risk, problem, typical_variance, loadings)


class _DirectSolver(Solver):
    """One linear solve, for equalities only. The assets not at `indices` have a weight of 0."""

    def __init__(self, risk: RiskModel, problem: Problem, indices: np.ndarray) -> None:
        super().__init__(risk, problem)
        xp, form = self._xp, self._form
        # Orthonormal equalities, without redundant ones such as a budget next to every sector.
        scales = problem.compute_limit_scales()
        left, singular_values, right = np.linalg.svd(
            problem.exposures[:, indices] / scales[:, None], full_matrices=False
        )
        is_independent = singular_values > 1e-11
        rotation = left[:, is_independent] / singular_values[is_independent] / scales[:, None]
        self._rotation = transfer_array(rotation, self._on_device)
        self._equalities = transfer_array(right[is_independent], self._on_device)
        self._indices = indices = transfer_array(indices, self._on_device)
        if len(indices) < form.n_assets:
            form = form.select_assets(indices)
        returns = self.problem.expected_returns[:, indices]
        # The components along the equalities do not change the weights, and add rounding errors.
        self._return_components = returns @ self._equalities.T
        parts = [returns - self._return_components @ self._equalities, self._equalities]
        if problem.benchmark is not None:
            parts.append(self._benchmark_image[:, indices])
        volatility = self._volatility[indices]
        columns = xp.ascontiguousarray((xp.concatenate(parts) / volatility).T)
        solved = form.solve(columns).T / volatility
        n_leading = len(returns) + len(self._equalities)
        self._speculative, self._hedges = solved[: len(returns)], solved[len(returns) : n_leading]
        self._tracking = solved[n_leading:] if problem.benchmark is not None else 0.0

    def start_from(self, other: Solver) -> None:
        """Do nothing: the solution has a closed form."""

    def _minimize(
        self, aversion: FloatArray, benchmark_share: FloatArray, tolerance: FloatArray
    ) -> None:
        xp, equalities = self._xp, self._equalities
        weights = self._speculative / aversion + benchmark_share * self._tracking
        targets = self.problem.limit_lower @ self._rotation
        multipliers = self._return_components + 0 * aversion
        # The later passes remove the rounding error of the first.
        for _ in range(3 if len(equalities) else 0):
            violations = targets - weights @ equalities.T
            coefficients = xp.linalg.solve(equalities @ self._hedges.T, violations.T).T
            weights = weights + coefficients @ self._hedges
            multipliers = multipliers - aversion * coefficients
        self.weights = xp.zeros(self.problem.shape)
        self.weights[:, self._indices] = weights
        self.limit_multipliers = multipliers @ self._rotation.T
        self._image = self._multiply_rows(self.weights)


class _IterativeSolver(Solver):
    """A scaled proximal gradient method with a nonmonotone line search.

    A lower limit on the diagonal, which decreases with each iteration, acts as a proximal term. It
    keeps the projection well conditioned if assets are riskless or the problem is nearly linear.
    """

    def __init__(
        self, risk: RiskModel, problem: Problem, typical_variance: float, loadings: FloatArray
    ) -> None:
        super().__init__(risk, problem)
        xp, variance = self._xp, self._volatility**2
        n_portfolios, n_assets = problem.shape
        self._typical_variance = typical_variance
        self._step_metric = xp.minimum(variance / typical_variance, 1)
        self._set_factors(loadings)
        self._diagonal_scale: FloatArray = xp.ones((n_portfolios, 1))
        limits = np.abs([problem.limit_lower, problem.limit_upper]) / problem.compute_limit_scales()
        self._weight_scale = float(limits.max(initial=1, where=limits == limits[::-1]))
        linear_size = sum(np.abs(term) for term in (problem.expected_returns, *problem.costs))
        linear_size = np.mean(linear_size, axis=1, keepdims=True) + np.zeros((n_portfolios, 1))
        self._linear_size = transfer_array(linear_size, self._on_device)
        # At this curvature, the linear terms move a weight by ten times an equal weight.
        self._proximal_weight = self._linear_size * (n_assets / (10 * self._weight_scale))
        self._variance_floor = CASH_LIKE_VARIANCE * typical_variance
        self._solutions: list[tuple[FloatArray, FloatArray, FloatArray]] = []
        if self.problem.holdings is not None:
            self.weights = self.weights + self.problem.holdings
            self._image = self._multiply_rows(self.weights)

    def _set_factors(self, loadings: FloatArray) -> None:
        """Approximate the correlation matrix by (N, F) `loadings` and a diagonal."""
        xp, variance = self._xp, self._volatility**2
        self._factors = xp.ascontiguousarray(loadings.T) * self._volatility
        self._diagonal = xp.maximum(1 - xp.einsum("nf,nf->n", loadings, loadings), 1e-9) * variance
        self._min_diagonal = float(self._diagonal.min())
        is_cash_like = self._diagonal < CASH_LIKE_VARIANCE * self._typical_variance
        ordinary_diagonal = xp.where(is_cash_like, self._typical_variance, self._diagonal)
        self._projection = Projection(
            self._factors, ordinary_diagonal, self._step_metric, self.problem
        )
        self._projection.limit_multipliers = self.limit_multipliers

    def _add_factors(self, min_scale: float) -> bool:
        """Use the main or, if `min_scale` is low, the extended factors. Return if they are new."""
        is_collinear = min_scale < COLLINEAR_SCALE
        loadings = get_extended_factors(self._form) if is_collinear else self._form.main_factors
        if loadings.shape[1] <= len(self._factors):
            return False
        self.limit_multipliers = self._projection.limit_multipliers
        self._set_factors(loadings)
        self._diagonal_scale = self._xp.ones(self._diagonal_scale.shape)
        self._variance_floor = self._typical_variance / 100
        return True

    def start_from(self, other: Solver) -> None:
        self.weights = other.weights
        self._image = self._multiply_rows(self.weights)
        self._projection.limit_multipliers = other.limit_multipliers
        self._proximal_weight = self._proximal_weight * PROXIMAL_DECAY**2

    def _minimize(
        self, aversion: FloatArray, benchmark_share: FloatArray, tolerance: FloatArray
    ) -> None:
        xp, problem = self._xp, self.problem
        center, center_image = (
            benchmark_share * b for b in (self._benchmark, self._benchmark_image)
        )
        linear_term = problem.expected_returns + aversion * center_image
        min_floor = xp.maximum(
            self._linear_size / (aversion * MAX_CANDIDATE_RANGE * self._weight_scale),
            MIN_CURVATURE * self._typical_variance,
        )
        # The squared rounding error of a step, per unit of the inverse diagonal.
        rounding_error = (1e-15 * self._linear_size / aversion) ** 2
        weights, image = self._extrapolate_solution(aversion)
        taken_length = None
        is_active = xp.ones(aversion.shape, bool)
        # Each of the past objective values minus the current one, divided by `aversion`.
        objective_gaps = xp.zeros((len(weights), LINE_SEARCH_WINDOW))
        has_floor, min_scale = True, self._diagonal_scale
        for iteration in range(MAX_ITERATIONS):
            if iteration and iteration % ITERATIONS_PER_REVIEW == 0:
                self._require_bounded(weights)
                has_floor |= self._add_factors(float(min_scale.min()))
            if has_floor:
                floor = xp.maximum(self._proximal_weight / aversion, self._variance_floor)
                is_settled = floor <= xp.maximum(min_floor, self._typical_variance / 100)
                self._proximal_weight = self._proximal_weight * PROXIMAL_DECAY
                self._variance_floor *= PROXIMAL_DECAY
                has_floor = bool((floor > xp.maximum(min_floor, self._min_diagonal)).any())
                is_settled |= floor <= self._min_diagonal
                diagonal = xp.maximum(self._diagonal, xp.maximum(floor, min_floor))
                inverse_diagonal = 1 / diagonal
                min_descent = rounding_error * inverse_diagonal.sum(axis=1, keepdims=True)
                min_descent += self._typical_variance * (1e-14 * self._weight_scale) ** 2
            gradient = aversion * image - linear_term
            quadratic = Quadratic(
                weights, gradient, aversion, aversion * self._diagonal_scale, inverse_diagonal
            )
            trial, exposures = self._projection.minimize(quadratic, taken_length)
            if len(weights) > 1:
                trial, exposures = xp.where(is_active, trial, weights), exposures * is_active
            step = trial - weights
            step_image = self._multiply_rows(step)
            squared_step = step * step
            curvature = dot_rows(step, step_image)
            factor_curvature = dot_rows(exposures, exposures)
            # A lower bound on the rate of decrease along the step, which unlike the product with
            # the gradient has no cancellation error.
            descent = self._diagonal_scale * dot_rows(squared_step, diagonal) + factor_curvature
            variance = dot_rows(weights - center, image - center_image)
            is_converged = is_settled & (descent <= tolerance**2 * variance + min_descent)
            max_increase = objective_gaps.max(axis=1, keepdims=True)
            # The initial weights may be infeasible, so the first step is a full one.
            is_too_long = (curvature / 2 - 0.9999 * descent > max_increase) & ~is_converged
            is_too_long &= iteration > 0
            length = xp.where(is_too_long, descent / xp.maximum(curvature, 1e-300), 1.0)
            # Unlike a sum with the step, this keeps a full step exactly at its kinks and bounds.
            weights = trial - (1 - length) * step
            image = image + length * step_image
            if iteration:
                objective_gaps += length * descent - length**2 * curvature / 2
                objective_gaps[:, iteration % LINE_SEARCH_WINDOW] = 0
            taken_length = length * is_active
            is_active &= ~is_converged
            remainder = curvature - factor_curvature
            estimated_scale = remainder / (squared_step @ self._diagonal + 1e-300)[:, None]
            self._diagonal_scale = xp.where(
                is_active & (remainder > 1e-12 * curvature),
                xp.maximum(estimated_scale, MIN_DIAGONAL_SCALE),
                self._diagonal_scale,
            )
            if not is_active.any():
                self.weights, self._image = weights, image
                self._solutions = [*self._solutions[-1:], (aversion, weights, image)]
                self.limit_multipliers = self._projection.limit_multipliers
                return
            min_scale = xp.minimum(min_scale, self._diagonal_scale)
        raise diagnose_failure(
            problem,
            xp.flatnonzero(is_active),
            f"The optimizer did not converge in {MAX_ITERATIONS:,} iterations. The covariance is "
            "probably close to singular.",
        )

    def _extrapolate_solution(self, aversion: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return initial weights and their image. Both are piecewise linear in 1 / aversion."""
        xp, weights, image = self._xp, self.weights, self._image
        if len(self._solutions) < 2:
            return weights, image
        (old_aversion, old_weights, old_image), (last_aversion, _, _) = self._solutions
        interval = 1 / last_aversion - 1 / old_aversion
        ratio = (1 / aversion - 1 / last_aversion) / xp.where(interval == 0, xp.inf, interval)
        ratio = ratio * (xp.abs(ratio) <= 1)
        return weights + ratio * (weights - old_weights), image + ratio * (image - old_image)

    def _require_bounded(self, weights: FloatArray) -> None:
        riskless_size = self._xp.abs(weights * (self._volatility == 0)).max()
        if riskless_size > 1e7 * self._weight_scale:
            raise InfeasibleError(
                "The objective is unbounded: riskless assets earn a return at any size. Set a "
                "budget, or bounds for those assets."
            )
