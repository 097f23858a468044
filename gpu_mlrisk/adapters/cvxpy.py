"""Portfolio variance as a cvxpy expression."""

import numpy as np
from cvxpy import Expression, multiply, sum_squares  # type: ignore[attr-defined]
from cvxpy.transforms.indicator import indicator

from ..model.risk_model import RiskModel


def variance(
    risk: RiskModel,
    weights: Expression,
    periods: float = 1,
    n_factors: int | None = None,
    *,
    include_delisted: bool = False,
) -> Expression:
    """Build a convex cvxpy expression for the variance of a portfolio.

    The variance is that of ``risk.compress(n_factors)``, because a solver is no faster on the exact
    model than on a dense matrix.

    Parameters
    ----------
    risk : RiskModel
        The risk model.
    weights : cvxpy.Expression of shape (n_assets,)
        The portfolio weights, in the order of ``risk.assets``.
    periods : float, default=1
        The horizon, in periods of the model. Solver tolerances suit annual variances
        (``periods=risk.periods_per_year``) better than daily ones.
    n_factors : int or None, default=None
        The number of factors. None selects the default of `RiskModel.compress`.
    include_delisted : bool, default=False
        Whether the assets of `RiskModel.delisted` may have a weight. By default the expression is
        infinite unless their weights are 0, which constrains any problem that contains it.

    Returns
    -------
    cvxpy.Expression
        The scalar variance over `periods` periods.

    Raises
    ------
    ValueError
        If `weights` does not have the shape (n_assets,).

    Examples
    --------
    >>> import cvxpy
    >>> from gpu_mlrisk import StatisticalCovariance, simulate_market
    >>> from gpu_mlrisk.adapters.cvxpy import variance
    >>> returns = simulate_market(n_assets=20, n_days=30, n_industries=4).returns
    >>> risk = StatisticalCovariance(2).fit(returns).risk_model_
    >>> weights = cvxpy.Variable(20)
    >>> constraints = [cvxpy.sum(weights) == 1, cvxpy.norm1(weights) <= 1.6]
    >>> objective = cvxpy.Minimize(variance(risk, weights, periods=risk.periods_per_year))
    >>> problem = cvxpy.Problem(objective, constraints)
    >>> annual_variance = problem.solve()
    >>> problem.status
    'optimal'
    """
    if weights.shape != (len(risk.assets),):
        raise ValueError(f"weights must have shape ({len(risk.assets)},), not {weights.shape}.")
    loadings, specific_variance = (part.to_numpy() for part in risk.factor_form(n_factors))
    specific_exposures = multiply(np.sqrt(periods * specific_variance), weights)
    factor_exposures = periods**0.5 * loadings.T @ weights
    total_variance: Expression = sum_squares(factor_exposures) + sum_squares(specific_exposures)
    if len(risk.delisted) and not include_delisted:
        total_variance += indicator([weights[risk.assets.isin(risk.delisted)] == 0])
    return total_variance
