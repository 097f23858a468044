"""The optimizers' exceptions, and the linear programs that explain an infeasible `Problem`."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass

import numpy as np

from mlrisk_kernels import BoolArray, FloatArray, IntArray

from ..backends import to_host
from ..validation import format_names
from .problem import Problem

MIN_VIOLATION = 1e-11
"""The smallest violation, in weight, that makes a problem infeasible."""
PARAMETER_NAMES: dict[Hashable, str] = {
    name: f"max_{name}" for name in ("turnover", "gross", "tracking_error", "volatility")
}
STAGES = {"budget": 1, "gross": 3, "turnover": 4}
"""The order in which a diagnosis adds the limits. Neutrality has 0, and the groups have 2."""


@dataclass(frozen=True)
class Conflict:
    """The `limits` that the constraints named in `causes` keep at their `attainable` values.

    `prefix` starts the message, and names the portfolio of a batch.
    """

    prefix: str
    limits: dict[Hashable, float]
    attainable: dict[Hashable, float]
    causes: tuple[Hashable, ...]

    def create_error(
        self, format_value: Callable[[Hashable, float], str] = lambda _, value: f"{value:.6g}"
    ) -> "InfeasibleError":
        """Return the exception, whose message has ``format_value(name, value)`` for each value."""
        names, causes = (
            format_names([_format_constraint(name) for name in sorted(names, key=_is_group)])
            for names in (self.limits, self.causes)
        )
        limits, attainable = (
            format_names([format_value(*item) for item in values.items()])
            for values in (self.limits, self.attainable)
        )
        verb = f"contradicts {causes}" if causes else "is unattainable"
        remedy = "Widen the bounds or relax" if "bounds" in self.causes else "Relax"
        return InfeasibleError(
            f"{self.prefix}{names} {verb}: its limit is {limits}, and the nearest attainable value "
            f"is {attainable}. {remedy} a constraint.",
            self,
        )


class InfeasibleError(ValueError):
    """No portfolio satisfies the constraints.

    The optimizers raise it. The message names the constraints that conflict and, for a limit, the
    nearest attainable value.

    Attributes
    ----------
    attainable : dict
        The nearest attainable value of each violated limit, by its name in
        `Rebalance.constraints`. It is empty if no limit is the cause.
    conflict : Conflict or None
        Its ``limits`` has the values of those limits, and its ``causes`` the names of the
        constraints that prevent them, such as ``"bounds"``.
    """

    def __init__(self, message: str, conflict: Conflict | None = None) -> None:
        super().__init__(message)
        self.conflict = conflict
        self.attainable = conflict.attainable if conflict else {}


class ConvergenceError(RuntimeError):
    """An iterative solver stopped before it reached its tolerance.

    For a portfolio optimizer, the usual causes are a nearly singular covariance and constraints
    that are nearly infeasible.
    """


def format_portfolio_prefix(problem: Problem, index: int) -> str:
    """Return the start of a message about one portfolio of a batch, or "" outside a batch."""
    names = problem.portfolio_names
    return "" if isinstance(names, range) and len(names) == 1 else f"Portfolio {names[index]}: "


def _format_constraint(name: Hashable) -> str:
    return f"group_bounds[{name}]" if _is_group(name) else PARAMETER_NAMES.get(name, str(name))


def _is_group(name: Hashable) -> bool:
    return name not in ("budget", "bounds", *PARAMETER_NAMES) and not str(name).startswith(
        "neutral "
    )


def diagnose_failure(
    problem: Problem, failed_indices: IntArray, message: str
) -> InfeasibleError | ConvergenceError:
    """Return the exception for the portfolios at `failed_indices`.

    It is an `InfeasibleError` for the first whose linear constraints conflict, and otherwise a
    `ConvergenceError` with `message`.
    """
    problem = problem.transfer_arrays(on_device=False)
    for index in to_host(failed_indices):
        prefix = format_portfolio_prefix(problem, int(index))
        if error := _find_conflict(problem.select_portfolios(np.array([index])), prefix):
            return error
    return ConvergenceError(message)


def _find_conflict(problem: Problem, prefix: str) -> InfeasibleError | None:
    """Add one kind of limit at a time, and describe the first kind that cannot be satisfied."""
    names = problem.limit_names
    stages = np.array(
        [STAGES.get(name, 0 if name.startswith("neutral ") else 2) for name in map(str, names)]
    )
    offsets = np.zeros(len(names)) if problem.limit_offsets is None else problem.limit_offsets[0]
    scales = problem.compute_limit_scales()
    for stage in np.unique(stages):
        solution = _minimize_violation(problem, stages <= stage, stages == stage)
        if solution is None:
            break
        weights, is_binding, are_bounds_binding = solution
        values = problem.compute_limit_values(weights[None])[0]
        limits = np.clip(values, problem.limit_lower[0], problem.limit_upper[0])
        is_violated = (stages == stage) & (np.abs(values - limits) > MIN_VIOLATION * scales)
        if not is_violated.any():
            continue
        conflicts = ("bounds",) * are_bounds_binding + tuple(
            names[index] for index in np.flatnonzero(is_binding & ~is_violated)
        )
        indices = np.flatnonzero(is_violated)
        values, limits = np.round(values - offsets, 12) + 0.0, np.round(limits - offsets, 12) + 0.0
        violated = {names[index]: float(limits[index]) for index in indices}
        attainable = {names[index]: float(values[index]) for index in indices}
        return Conflict(prefix, violated, attainable, conflicts).create_error()
    return None


def _minimize_violation(
    problem: Problem, is_included: BoolArray, is_elastic: BoolArray
) -> tuple[FloatArray, BoolArray, bool] | None:
    """Minimize the total violation of the elastic limits of one portfolio, under the other ones.

    Return the weights, the mask of the limits with a nonzero dual value, and whether a bound has
    one. Return None if the linear program fails.
    """
    from scipy import sparse
    from scipy.optimize import linprog

    lower, upper = problem.lower[0], problem.upper[0]
    holdings = np.zeros(len(lower)) if problem.holdings is None else problem.holdings[0]
    # Three moves from the base weight: toward 0, past 0, and away from 0.
    base = np.clip(holdings, lower, upper)
    nearest_zero = np.clip(0, lower, upper)
    sign = np.where(base < 0, -1.0, 1.0)
    directions = np.array([-sign, -sign, sign])
    inward_bound, outward_bound = np.where(sign > 0, [lower, upper], [upper, lower])
    sizes = np.abs([base - nearest_zero, nearest_zero - inward_bound, outward_bound - base])
    rows = [sparse.hstack([sparse.csr_array(problem.exposures * move) for move in directions])]
    if problem.limits_turnover:
        rows.append(sparse.csr_array(np.ones((1, sizes.size))))
    if problem.limits_gross:
        rows.append(sparse.csr_array(np.repeat([[-1.0, 1.0, 1.0]], len(base), axis=1)))
    scales = problem.compute_limit_scales()
    matrix = sparse.diags_array(1 / scales) @ sparse.vstack(rows)
    base_values = problem.compute_limit_values(base[None])
    limits = (np.vstack([problem.limit_lower, problem.limit_upper]) - base_values) / scales
    limits[:, ~is_included] = [[-np.inf], [np.inf]]
    # Each row equals a variable within its limits, plus two violations if it is elastic.
    identity = sparse.eye_array(len(scales))
    max_violations = np.tile(np.where(is_elastic, np.inf, 0), 2)
    result = linprog(
        np.r_[np.zeros(sizes.size + len(scales)), np.ones(len(max_violations))],
        A_eq=sparse.hstack([matrix, -identity, identity, -identity]),
        b_eq=np.zeros(len(scales)),
        bounds=np.transpose(
            [
                np.r_[np.zeros(sizes.size), limits[0], np.zeros(len(max_violations))],
                np.r_[sizes.ravel(), limits[1], max_violations],
            ]
        ),
        options={"primal_feasibility_tolerance": 1e-10, "presolve": False},
    )
    if not result.success:
        return None
    weights = base + (directions * result.x[: sizes.size].reshape(sizes.shape)).sum(axis=0)
    is_limiting = np.abs(result.upper.marginals[: sizes.size].reshape(sizes.shape)[1:]) > 1e-9
    are_bounds_binding = bool(is_limiting.any() or (base != holdings).any())
    return weights, np.abs(result.eqlin.marginals) > 1e-9, are_bounds_binding
