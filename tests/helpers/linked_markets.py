"""Simulated markets with linked assets, and their true covariance."""

import numpy as np
import pandas as pd

from gpu_mlrisk import simulate_market

STOCK_LINKS = {
    "X_CLASS": ({"S00": 1.0}, 1e-3),
    "X_COPY": ({"S01": 1.0}, 1e-6),
    "X_FUND": ({"S02": 0.3, "S03": 0.25, "S04": 0.2, "S05": 0.15, "S06": 0.1}, 1e-4),
    "X_TRACKER": ({"X_FUND": 1.0}, 2e-4),
}
"""The coefficients by parent, and the residual volatility, of each linked asset."""
LEVERAGED_LINKS = {"A_INVERSE": ({"S07": -1.0}, 3e-4), "A_TRIPLE": ({"S08": 3.0}, 5e-4)}


def add_linked_assets(returns, links, seed=0):
    rng = np.random.default_rng(seed)
    returns = returns.copy()
    for name, (coefficients, volatility) in links.items():
        combination = returns[list(coefficients)] @ pd.Series(coefficients)
        returns[name] = combination + rng.normal(0, volatility, len(returns))
    return returns


def simulate_linked_market(n_stocks=30, n_days=120, links=STOCK_LINKS, seed=0):
    """Return the returns and the true covariance."""
    market = simulate_market(n_stocks, n_days, 3, seed)
    stocks = market.returns.columns
    loadings = pd.DataFrame(np.linalg.cholesky(market.matvec(np.eye(n_stocks))), stocks)
    for name, (coefficients, volatility) in links.items():
        loadings.loc[name] = pd.Series(coefficients) @ loadings.loc[list(coefficients)]
        loadings[name] = volatility * (loadings.index == name)
    return add_linked_assets(market.returns, links, seed + 1), loadings @ loadings.T


def get_coefficients(model):
    """Return the coefficients by parent of each linked asset."""
    return {
        asset: rows.set_index("parent")["coefficient"].to_dict()
        for asset, rows in model.links.groupby("asset")
    }
