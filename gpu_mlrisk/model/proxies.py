"""Model assets without data as a cautious multiple of the market, plus their own specific risk."""

from dataclasses import replace

import numpy as np
import pandas as pd

from mlrisk_kernels import FloatArray

from ..backends import to_host
from ..data.standardization import Treatment
from ..validation import match_names, require_unique
from .factor_portfolios import MARKET
from .forms import CorrelationForm, insert_entries
from .linked import build_linked_form
from .links import Link, LinkGraph
from .named_factors import NamedFactors
from .serialization import AssetEstimates

BETA_QUANTILES = (0.25, 0.75)
"""Of the assets' betas: for a position that offsets the market exposure, and for any other."""
RESIDUAL_QUANTILE = 0.9
"""Of the variances that the market leaves."""
MARKET_RESIDUAL_SHARE = 1e-12
"""A link needs a positive residual variance, although the market portfolio has none."""


def build_proxy_links(
    factors: NamedFactors, volatility: FloatArray, weights: pd.DataFrame
) -> tuple[pd.Index, LinkGraph | None]:
    """Return the M labels of `weights` that are not assets, and their links if there is any.

    The graph has the N assets, then the proxies, then the market portfolio as their one parent,
    which keeps it at N + M entries.
    """
    require_unique(weights.index, "weights")
    assets = factors.exposures.index
    indices = match_names(assets, weights.index)
    names = weights.index[indices < 0]
    if names.empty:
        return names, None
    if not factors.market_variance:
        raise ValueError("Proxies require a model with an asset other than cash.")
    market, betas = factors.portfolios[MARKET].to_numpy(), factors.exposures[MARKET].to_numpy()
    members = np.flatnonzero(market)
    values = weights.fillna(0).to_numpy(float)
    directions = np.sign(np.append(betas, 1)[indices] @ values)
    is_offsetting = values[indices < 0] @ directions < 0
    proxy_betas = np.where(is_offsetting, *np.quantile(betas[members], BETA_QUANTILES))
    residuals = volatility**2 - betas**2 * factors.covariance.to_numpy()[0, 0]
    residual_variance = float(np.quantile(residuals[members], RESIDUAL_QUANTILE))
    market_index = len(assets) + len(names)
    links = [
        Link(child, np.array([market_index]), np.array([beta]), residual_variance)
        for child, beta in enumerate(proxy_betas, len(assets))
    ]
    market_residual = MARKET_RESIDUAL_SHARE * factors.market_variance
    links.append(Link(market_index, members, market[members], market_residual))
    return names, LinkGraph.from_links(links, market_index + 1)


def append_proxies(
    estimates: AssetEstimates, form: CorrelationForm, graph: LinkGraph
) -> tuple[AssetEstimates, CorrelationForm]:
    """Extend the parts of a model by the proxies of `graph`, from `build_proxy_links`."""
    xp = form.backend.xp
    is_added = np.arange(len(graph.residual_variance)) >= form.n_assets
    volatility = insert_entries(to_host(estimates.volatility), is_added)
    # The links set the volatilities of the added assets, and cash is uncorrelated at any scale.
    scales = np.where(volatility > 0, volatility, volatility.max())
    linked, volatility = build_linked_form(form.insert_uncorrelated(is_added), scales, graph)
    fill_values = {"treatment": int(Treatment.PROXY), "last_price": np.nan}
    estimates = AssetEstimates(
        **{
            name: insert_entries(array, is_added[:-1], fill_values.get(name, 0))
            for name, array in vars(estimates).items()
        }
    )
    estimates = replace(estimates, volatility=xp.asarray(volatility[:-1] * ~estimates.cash))
    return estimates, linked.select_assets(xp.arange(len(volatility) - 1))
