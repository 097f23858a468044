"""Link a fund or an index to its constituents."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from mlrisk_kernels import BoolArray, FloatArray, IntArray

from ...backends import get_namespace, to_host
from ...model.links import Link
from .regression import Regression, fit_weights, validate_designs
from .screening import MAX_BASKET_DAYS, BasketScreen
from .universe import (
    MIN_UNEXPLAINED_SHARE,
    LinkUniverse,
    compute_robust_variance,
    compute_share_limit,
    find_usable_days,
    is_unit_sum_consistent,
)

MAX_BASKET_SHARE = 0.06
"""The largest unexplained share of a fund's variance, which only a long window reaches."""
MIN_BASKET_DAYS = 16
MIN_HOLDOUT_DAYS = 4
MAX_SCREEN_SLACK = 2.5
"""The screen's error is up to this multiple of the final one, when assets far outnumber days."""
MAX_FAILURES = 2
"""The search ends after this many consecutive assets pass the screen and fail the validation."""
VALIDATION_POOL_SIZE = 512
FINAL_POOL_SIZE = 2048
"""The numbers of possible parents in the two regressions."""
NEAR_MISS_RATIO = 1.5
"""An asset within this multiple of the limit is validated again, on the larger pool."""
NEAR_COPY_SHARE = 0.01
"""An asset keeps a single parent that leaves less than this share of its variance."""
MAX_PAIR_RATIO = 0.5
"""A basket replaces a single parent only if it leaves this fraction of the residual variance."""
MAX_LOG_DRIFT = 3.0


def find_basket_links(universe: LinkUniverse, pair_links: Mapping[int, Link]) -> list[Link]:
    """Return links to several parents, none of which has a link. They override `pair_links`."""
    n_assets, n_days = universe.series.shape
    is_parent = universe.can_be_parent.copy()
    is_parent[list(pair_links)] = False
    if n_days < MIN_BASKET_DAYS or is_parent.sum() < 2:
        return []
    screen = BasketScreen.from_universe(universe, is_parent)
    max_variance = np.full(n_assets, np.inf)
    for child, pair_link in pair_links.items():
        max_variance[child] = MAX_PAIR_RATIO * pair_link.residual_variance
    is_candidate = max_variance > MAX_PAIR_RATIO * NEAR_COPY_SHARE * universe.volatility**2
    is_candidate &= universe.can_be_child & (universe.n_days >= MIN_BASKET_DAYS)
    slack = np.clip((n_assets / n_days) ** 0.5, 1, MAX_SCREEN_SLACK)
    limit = slack * compute_share_limit(MAX_BASKET_SHARE, n_assets, int(screen.is_held_out.sum()))

    def fit_link(child: int) -> Link | None:
        return _fit_basket(universe, screen, child, is_parent, max_variance[child])

    links: list[Link] = []
    for batch, sparse_shares in screen.generate_batches(is_candidate, is_parent):
        # A few parents include the asset's twin, which says nothing about a basket.
        sparse_shares[np.isfinite(max_variance[batch])] = np.inf
        shares = np.minimum(screen.ridge_share[batch] / slack, sparse_shares)
        order = np.argsort(shares, kind="stable")
        n_failures, n_links = 0, len(links)
        for child in batch[order[shares[order] <= limit]].tolist():
            if link := fit_link(child):
                links.append(link)
                is_parent[child], n_failures = False, 0
            elif (n_failures := n_failures + (child not in pair_links)) == MAX_FAILURES:
                break
        if len(links) == n_links:
            break
    # A fund that was found early may have used one that was found later.
    checked = (link if is_parent[link.parents].all() else fit_link(link.child) for link in links)
    return [link for link in checked if link]


@dataclass(frozen=True)
class _Fund:
    """One candidate's (T,) host `returns`, its usable `days`, and its ranked possible `parents`."""

    universe: LinkUniverse
    returns: FloatArray
    days: IntArray
    parents: IntArray

    def compute_parent_mean(self) -> FloatArray:
        """Return the (T,) mean return of the observed parents."""
        returns = self.universe.returns[-MAX_BASKET_DAYS:]
        xp = get_namespace(returns)
        weights = xp.asarray(
            np.bincount(self.universe.columns[self.parents], None, returns.shape[1])
        )
        is_observed = ~xp.isnan(returns)
        total = xp.where(is_observed, returns, 0.0) @ weights
        mean: FloatArray = total / xp.maximum((1.0 * is_observed) @ weights, 1)
        return to_host(mean)

    def build_design(self, pool_size: int, has_drift: bool, parent_mean: FloatArray) -> FloatArray:
        """Return the regressors on `days`: the leading parents' returns, then `parent_mean`.

        The weights of a fund that keeps its holdings drift. With `has_drift`, each return is
        scaled by that day's weight over the last one, so that a regression gives the last weights.
        """
        returns = self.universe.get_returns(self.parents[:pool_size])[-MAX_BASKET_DAYS:]
        returns[np.isnan(returns)] = 0
        if has_drift:
            fund_growth = np.log1p(np.maximum(np.nan_to_num(self.returns), -0.99))
            log_drift = fund_growth[:, None] - np.log1p(np.maximum(returns, -0.99))
            log_drift = np.cumsum(log_drift[::-1], axis=0)[::-1]
            returns *= np.exp(np.clip(log_drift, -MAX_LOG_DRIFT, MAX_LOG_DRIFT))
        return np.column_stack([returns, parent_mean])[self.days]

    def expand_weights(self, regression: Regression, pool_size: int) -> tuple[IntArray, FloatArray]:
        """Return the parents and their weights, with that of the mean spread over all of them."""
        indices, weights, _ = regression
        is_mean = indices == min(pool_size, len(self.parents))
        expanded = np.full(len(self.parents), weights[is_mean].sum() / len(self.parents))
        expanded[indices[~is_mean]] += weights[~is_mean]
        return self.parents[expanded != 0], expanded[expanded != 0]


def _fit_basket(
    universe: LinkUniverse,
    screen: BasketScreen,
    child: int,
    is_parent: BoolArray,
    max_variance: float,
) -> Link | None:
    """Return the link of `child`, if it qualifies on the held-out days."""
    others = np.flatnonzero(is_parent & (np.arange(len(is_parent)) != child))
    returns = universe.get_returns(np.array([child]))[-MAX_BASKET_DAYS:, 0]
    days = np.flatnonzero(find_usable_days(returns))
    is_held_out = screen.is_held_out[days]
    n_test_days = int(is_held_out.sum())
    if len(others) < 2 or min(n_test_days, len(days) - n_test_days) < MIN_HOLDOUT_DAYS:
        return None
    share_limit = compute_share_limit(MAX_BASKET_SHARE, len(is_parent), n_test_days)
    max_variance = min(max_variance, share_limit * compute_robust_variance(returns[days, None])[0])
    if not max_variance > 0:
        return None
    fund = _Fund(universe, returns, days, screen.rank_parents(child, others))
    sign = float(screen.signs[child, 0])
    target, mean = sign * returns[days], fund.compute_parent_mean()
    designs = [
        fund.build_design(VALIDATION_POOL_SIZE, has_drift, mean) for has_drift in (False, True)
    ]
    validation = validate_designs(designs, target, is_held_out, max_variance)
    if not validation.residual_variance <= NEAR_MISS_RATIO * max_variance:
        return None
    design = fund.build_design(FINAL_POOL_SIZE, validation.design_index == 1, mean)
    if validation.residual_variance > max_variance and len(others) > VALIDATION_POOL_SIZE:
        validation = validate_designs([design], target, is_held_out, max_variance)
    if not validation.residual_variance <= max_variance:
        return None
    regression = fit_weights(design, target, validation)
    parents, weights = fund.expand_weights(regression, FINAL_POOL_SIZE)
    if len(parents) < 2:
        return None
    weights *= sign
    variance = max(regression.residual_variance, MIN_UNEXPLAINED_SHARE * target.var())
    unit_variance = variance + target.var() * (1 / max(float(weights.sum()), 1e-9) - 1) ** 2
    if is_unit_sum_consistent(unit_variance, variance, len(days)):
        return Link(child, parents, weights / weights.sum(), unit_variance)
    return Link(child, parents, weights, variance)
