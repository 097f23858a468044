"""Link an asset to one parent: share classes, dual listings, and leveraged or inverse funds."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mlrisk_kernels import FloatArray, IntArray

from ...backends import get_namespace, to_host
from ...model.links import Link
from .universe import (
    MIN_UNEXPLAINED_SHARE,
    LinkUniverse,
    compute_robust_variance,
    compute_share_limit,
    find_usable_days,
    is_unit_sum_consistent,
)

MAX_PAIR_SHARE = 0.1
"""The largest unexplained share of a child's variance, which only a long window reaches."""
MIN_PAIR_DAYS = 10
SKETCH_DAYS = 64
SHORT_SKETCH_DAYS = 20
"""The screen reads the last days only, and also fewer of them if an asset is newly listed."""
MAX_EXHAUSTIVE_ASSETS = 1024
BUCKET_SIZE = 128
BATCH_ENTRIES = 2**19
MISS_PROBABILITY = 0.01
"""The nominal probability that the hashing misses a pair that barely qualifies."""
MIN_SKETCH_CORRELATION = 0.8
MAX_ROOT_LEVERAGE = 1.25
MIN_ROOT_COVERAGE = 0.9


class PairFits(NamedTuple):
    """The regressions of C children on one parent each, as (C,) host arrays."""

    coefficient: FloatArray
    residual_variance: FloatArray
    unexplained_share: FloatArray
    n_days: IntArray


def find_pair_links(universe: LinkUniverse) -> list[Link]:
    """Return single-parent links, which form trees."""
    n_days = universe.series.shape[1]
    n_tests = universe.can_be_child.sum() * universe.can_be_parent.sum() / 2
    if n_days < MIN_PAIR_DAYS or n_tests < 1:
        return []
    max_share = float(compute_share_limit(MAX_PAIR_SHARE, n_tests, n_days - 2))
    children, parents = _screen_pairs(universe, SKETCH_DAYS, max_share)
    incomplete = np.flatnonzero(universe.can_be_child & (universe.n_days < n_days))
    n_missing = np.isnan(universe.get_returns(incomplete)[-SKETCH_DAYS:]).sum(axis=0)
    if n_days > SHORT_SKETCH_DAYS and (n_missing > SKETCH_DAYS // 4).any():
        more_children, more_parents = _screen_pairs(universe, SHORT_SKETCH_DAYS, max_share)
        is_new = np.isin(more_children, incomplete[n_missing > SKETCH_DAYS // 4])
        children = np.append(children, more_children[is_new])
        parents = np.append(parents, more_parents[is_new])
    if not len(children):
        return []
    fits = fit_pairs(universe, children, parents)
    limits = compute_share_limit(MAX_PAIR_SHARE, n_tests, fits.n_days - 2)
    accepted = np.flatnonzero((fits.unexplained_share <= limits) & (fits.n_days >= MIN_PAIR_DAYS))
    if not len(accepted):
        return []
    # Of a child's two candidates, the dictionary keeps the later, better one.
    accepted = accepted[np.argsort(-fits.unexplained_share[accepted])]
    edges = dict(zip(children[accepted].tolist(), parents[accepted].tolist(), strict=True))
    children, parents = np.transpose(list(_orient_trees(universe, edges)))
    fits = fit_pairs(universe, children, parents)
    arrays = parents[:, None], fits.coefficient[:, None], fits.residual_variance
    return [Link(*values) for values in zip(children.tolist(), *arrays, strict=True)]


def fit_pairs(universe: LinkUniverse, children: IntArray, parents: IntArray) -> PairFits:
    """Regress each child on its parent, and measure the residual by leaving out each day."""
    child_returns, parent_returns = universe.get_returns(children), universe.get_returns(parents)
    is_usable = find_usable_days(child_returns + parent_returns)
    n_days = np.maximum(is_usable.sum(axis=0), 2)
    target, regressor = (np.where(is_usable, r, 0.0) for r in (child_returns, parent_returns))
    target, regressor = ((r - r.sum(axis=0) / n_days) * is_usable for r in (target, regressor))
    sum_squares = (regressor**2).sum(axis=0) + 1e-300
    coefficient = (regressor * target).sum(axis=0) / sum_squares
    leverage = np.minimum(1 / n_days + regressor**2 / sum_squares, 1 - 1e-9)
    variance = (((target - coefficient * regressor) / (1 - leverage)) ** 2).sum(axis=0) / n_days
    total_variance = (target**2).sum(axis=0) / n_days
    share = np.full(len(children), np.inf)
    is_close = variance < 2 * MAX_PAIR_SHARE * total_variance
    robust_variance = compute_robust_variance(np.where(is_usable, target, np.nan)[:, is_close])
    share[is_close] = variance[is_close] / np.maximum(robust_variance, 1e-300)
    variance = np.maximum(variance, MIN_UNEXPLAINED_SHARE * total_variance)
    unit_variance = ((target - regressor) ** 2).sum(axis=0) / (n_days - 1)
    is_unit = is_unit_sum_consistent(unit_variance, variance, n_days)
    unit_variance = np.maximum(unit_variance, MIN_UNEXPLAINED_SHARE * total_variance)
    return PairFits(
        np.where(is_unit, 1.0, coefficient),
        np.where(is_unit, unit_variance, variance),
        share,
        (is_usable & (child_returns != 0)).sum(axis=0),
    )


def _screen_pairs(
    universe: LinkUniverse, n_days: int, max_share: float
) -> tuple[IntArray, IntArray]:
    """Return candidate children and parents, by their correlation over the last `n_days`.

    Each asset is matched with a possible parent that precedes it, so there is no cycle.
    """
    xp = get_namespace(universe.series)
    assets = np.flatnonzero(universe.can_be_child)
    assets = assets[np.lexsort((-universe.n_days[assets], ~universe.can_be_parent[assets]))]
    sketch = universe.series[:, -n_days:][xp.asarray(assets)].astype(np.float32)
    sketch -= sketch.mean(axis=1, keepdims=True)
    sketch /= xp.maximum(xp.linalg.norm(sketch, axis=1, keepdims=True), np.float32(1e-30))
    n_parents = int(universe.can_be_parent.sum())
    best_correlation, best_index = xp.zeros(len(assets), np.float32), xp.zeros(len(assets), int)
    for buckets in _generate_buckets(sketch, max_share):
        rows = sketch[buckets]
        columns = (rows * (buckets < n_parents)[:, :, None]).swapaxes(1, 2)
        correlations = rows @ xp.ascontiguousarray(columns)
        xp.abs(correlations, out=correlations)
        correlations *= xp.tri(buckets.shape[1], k=-1, dtype=np.float32)
        offsets = correlations.argmax(axis=2)
        correlation = xp.take_along_axis(correlations, offsets[:, :, None], 2)[:, :, 0]
        is_better = correlation > best_correlation[buckets]
        best_correlation[buckets[is_better]] = correlation[is_better]
        best_index[buckets[is_better]] = xp.take_along_axis(buckets, offsets, 1)[is_better]
    is_candidate = to_host(best_correlation) > MIN_SKETCH_CORRELATION
    return assets[is_candidate], assets[to_host(best_index)[is_candidate]]


def _generate_buckets(sketch: FloatArray, max_share: float) -> Iterator[IntArray]:
    """Yield (n_buckets, size) arrays of ascending row indices, in which near rows meet.

    Many rows are sorted by the signs of random projections, and cut into equal buckets.
    """
    xp = get_namespace(sketch)
    n_rows, n_days = sketch.shape
    if n_rows <= MAX_EXHAUSTIVE_ASSETS:
        yield xp.arange(n_rows)[None]
        return
    # An inverse fund gets the sign of its parent. Centering balances the signs of the projections.
    centered = sketch * xp.sign(sketch @ sketch.mean(axis=0))[:, None]
    centered -= centered.mean(axis=0)
    n_bits = int(np.log2(n_rows / BUCKET_SIZE)) + 2
    collision_probability = (1 - np.arcsin(max_share**0.5) / np.pi) ** n_bits
    n_rounds = 2 + int(np.log(MISS_PROBABILITY) / np.log1p(-collision_probability))
    starts = np.minimum(np.arange(0, n_rows, BUCKET_SIZE), n_rows - BUCKET_SIZE)
    positions = xp.asarray(starts[:, None] + np.arange(BUCKET_SIZE))
    bit_values = xp.asarray(2.0 ** np.arange(2 * n_bits))
    batch_size = BATCH_ENTRIES // BUCKET_SIZE**2 * (1 if xp is np else 256)
    rng = np.random.default_rng(0)
    for _ in range(n_rounds):
        projections = centered @ xp.asarray(rng.standard_normal((n_days, 2 * n_bits), np.float32))
        buckets = xp.sort(xp.argsort((projections > 0) @ bit_values)[positions], axis=1)
        # The last bucket overlaps the one before it.
        for start in range(0, len(buckets) - 1, batch_size):
            yield buckets[:-1][start : start + batch_size]
        yield buckets[-1:]


def _orient_trees(universe: LinkUniverse, edges: dict[int, int]) -> Iterator[tuple[int, int]]:
    """Yield each edge as (child, parent), directed away from the root of its tree.

    The root is the first asset by name that has a full history and is neither inverse nor
    leveraged, so it does not change from one day's fit to the next.
    """
    xp = get_namespace(universe.series)
    market = xp.asarray(1.0 * universe.can_be_parent) @ universe.series
    is_inverse = to_host(universe.series @ market) < 0
    neighbours: dict[int, list[int]] = defaultdict(list)
    for child, parent in edges.items():
        neighbours[child].append(parent)
        neighbours[parent].append(child)

    def traverse_tree(root: int) -> list[tuple[int, int]]:
        visited = [(root, -1)]
        for asset, parent in visited:
            visited += [(other, asset) for other in neighbours[asset] if other != parent]
        return visited

    for start in sorted(neighbours.keys() - edges.keys()):
        assets = np.sort([asset for asset, _ in traverse_tree(start)])
        assets = assets[universe.can_be_parent[assets]]
        assets = assets[universe.n_days[assets] >= MIN_ROOT_COVERAGE * universe.n_days[start]]
        assets = assets[is_inverse[assets] == is_inverse[assets].min()]
        volatility = universe.volatility[assets]
        yield from traverse_tree(
            int(assets[volatility <= MAX_ROOT_LEVERAGE * volatility.min()][0])
        )[1:]
