"""The stage of a fit that adds the links to a model and to its folds."""

from dataclasses import replace

import numpy as np

from mlrisk_kernels import FloatArray

from ...backends import get_namespace, to_host
from ...model.linked import Linked
from ...model.links import Link, LinkGraph, LinkOperator
from ...model.risk_model import Fold, RiskModel
from ..context import FitContext
from ..preparation import FitInput, FitResult
from .baskets import find_basket_links
from .pairs import find_pair_links
from .universe import LinkUniverse, find_usable_days


def link_assets(result: FitResult, fit_input: FitInput, context: FitContext) -> FitResult:
    """Find the links in the unscaled returns of `fit_input`, and add them to `result`.

    The folds, whose held-out days must be the window's days in order, get the same links.
    """
    model = result.risk_model
    with fit_input.backend.limit_blas_threads():
        links = find_links(fit_input)
        if context.keep_links and context.previous is not None:
            is_previous = model.assets.isin(context.previous.assets)
            links = [link for link in links if not is_previous[link.child]]
            links += _get_previous_links(context.previous)
        if not links:
            return result
        graph = LinkGraph.from_links(links, len(model.assets))
        folds = _link_folds(model, fit_input, graph)
        return replace(result, risk_model=model.with_links(graph).with_folds(folds))


def find_links(fit_input: FitInput) -> list[Link]:
    """Return acyclic links in return units, between the columns of `fit_input.panel`."""
    universe = LinkUniverse.from_input(fit_input)
    links = {link.child: link for link in find_pair_links(universe)}
    links |= {link.child: link for link in find_basket_links(universe, links)}
    columns = universe.columns
    return [
        link._replace(child=int(columns[child]), parents=columns[link.parents])
        for child, link in sorted(links.items())
    ]


def _get_previous_links(previous: RiskModel) -> list[Link]:
    """Return the links of `previous`, whose assets are the leading columns, in return units."""
    form = previous.form
    if not isinstance(form, Linked) or form.n_latent:
        return []
    return form.graph.scale_assets(previous.volatility.replace(0, 1).to_numpy()).split_links()


def _link_folds(model: RiskModel, fit_input: FitInput, graph: LinkGraph) -> list[Fold]:
    """Add `graph` to each fold's model, and impose it on the held-out returns.

    Rescaling each asset separately breaks a link. A child's return therefore becomes that of its
    rescaled parents, plus its residual at the size that held-out days have shown.
    """
    backend, xp = fit_input.backend, fit_input.backend.xp
    n_days = [len(fold.returns) for fold in model.folds]
    if not n_days:
        return []
    operator = LinkOperator(backend, graph)
    children = np.flatnonzero(graph.is_child)
    residuals = _compute_residuals(fit_input.panel.values, graph, operator)
    folds = []
    for (fold_model, returns), stop in zip(model.folds, np.cumsum(n_days).tolist(), strict=True):
        sources = returns.T.copy()
        sources[children] = xp.asarray(residuals[:, stop - len(returns) : stop])
        linked_returns = returns.copy()
        linked_returns[:, children] = operator.add_parents(sources)[children].T + 0.0
        folds.append(Fold(fold_model.with_links(graph), linked_returns))
    return folds


def _compute_residuals(returns: FloatArray, graph: LinkGraph, operator: LinkOperator) -> FloatArray:
    """Return the children's (L, T) residuals on the host, with their modeled variances."""
    xp = get_namespace(returns)
    is_missing = xp.isnan(returns.T)
    children = np.flatnonzero(graph.is_child)
    residuals = to_host(operator.subtract_parents(xp.where(is_missing, 0.0, returns.T))[children])
    is_usable = find_usable_days(to_host(returns[:, children]))
    n_parents = np.bincount(graph.children)
    pairs = graph.select_entries(n_parents[graph.children] == 1)
    pair_columns = np.searchsorted(children, pairs.children)
    is_usable[:, pair_columns] &= find_usable_days(to_host(returns[:, pairs.parents]))
    residuals *= is_usable.T
    mean_squares = np.maximum((residuals**2).mean(axis=1), 1e-300)
    scaled: FloatArray = (
        residuals * np.sqrt(graph.residual_variance[children] / mean_squares)[:, None]
    )
    return scaled
