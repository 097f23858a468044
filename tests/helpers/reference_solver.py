"""Clarabel as the oracle for quadratic programs."""

import numpy as np
import pytest


def solve_with_clarabel(covariance, linear_term, lower, upper, equality_matrix, equality_targets):
    """Minimize `w @ covariance @ w / 2 - linear_term @ w`. Return None if it is infeasible."""
    cvxpy = pytest.importorskip("cvxpy")
    weights = cvxpy.Variable(len(linear_term))
    lower, upper = np.broadcast_to(lower, weights.shape), np.broadcast_to(upper, weights.shape)
    constraints = []
    if len(equality_matrix):
        constraints.append(equality_matrix @ weights == equality_targets)
    if len(indices := np.flatnonzero(np.isfinite(lower))):
        constraints.append(weights[indices] >= lower[indices])
    if len(indices := np.flatnonzero(np.isfinite(upper))):
        constraints.append(weights[indices] <= upper[indices])
    scale = 1 / np.median(covariance.diagonal())
    variance = cvxpy.quad_form(weights, cvxpy.psd_wrap(scale * covariance))
    objective = cvxpy.Minimize(variance / 2 - scale * linear_term @ weights)
    tolerances = {"tol_gap_abs": 1e-12, "tol_gap_rel": 1e-11, "tol_feas": 1e-11}
    cvxpy.Problem(objective, constraints).solve("CLARABEL", **tolerances)
    return weights.value
