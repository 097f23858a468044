"""Keep the optimizers from levering the spreads of linked assets on errors in expected returns.

The optimal position in a spread is its expected return over its variance. A linked spread has
almost no variance, so the sampling error of two means would dominate the portfolio.
"""

import numpy as np

from mlrisk_kernels import FloatArray, load_backend

from ..model.compression import get_source_form
from ..model.conjugate_gradients import solve_conjugate_gradients
from ..model.linked import Linked
from ..model.links import LinkOperator
from ..model.risk_model import RiskModel

REFERENCE_SHARE = 0.25
"""A spread is sized as if its variance were this share of the linked asset's."""


def shrink_spread_returns(risk: RiskModel, expected_returns: FloatArray) -> FloatArray:
    """Scale each spread's expected return by its residual variance over the reference variance.

    The (C, N) host `expected_returns` change by the least sum of squared Sharpe ratios, so a view
    on one share class passes to both. The map is linear, and does not depend on their units.
    """
    form = get_source_form(risk.form)
    if not isinstance(form, Linked) or not expected_returns.any():
        return expected_returns
    # A link to a parent that a subset has left out is not a tradable spread.
    is_spread = form.visible_graph.is_child
    is_latent = (form.graph.parents >= form.n_assets) & (form.graph.children < form.n_assets)
    is_spread[form.graph.children[is_latent]] = False
    backend = load_backend("numpy")
    subtract_parents = LinkOperator(backend, form.visible_graph).subtract_parents
    volatility = risk.volatility.replace(0, 1).to_numpy()[:, None]
    removed_share = np.maximum(1 - form.visible_graph.residual_variance / REFERENCE_SHARE, 0)
    excess = (
        subtract_parents(expected_returns.T / volatility) * (is_spread * removed_share)[:, None]
    )

    def multiply_gram(columns: FloatArray) -> FloatArray:
        return subtract_parents(subtract_parents(columns, True)) * is_spread[:, None]

    multipliers = solve_conjugate_gradients(backend, multiply_gram, np.copy, excess)
    return expected_returns - (volatility * subtract_parents(multipliers, True)).T
