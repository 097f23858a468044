"""A correlation form in which some assets are combinations of others plus small residuals."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from mlrisk_kernels import BoolArray, FloatArray, IntArray

from ..backends import to_host
from .conjugate_gradients import solve_conjugate_gradients
from .forms import CorrelationForm, LinearMap, NormalSampler
from .links import LinkGraph, LinkOperator
from .low_rank import LowRank

MAX_DENSE_ASSETS = 400
"""With latent assets, up to this many assets are factorized, and more are solved iteratively."""
CHILD_BATCH_SIZE = 64
"""Bounds the scratch memory of a product with one column per child."""


@dataclass(frozen=True, eq=False)
class Linked(CorrelationForm):
    """The leading N x N block of ``inv(I - B) @ S @ inv(I - B).T``, with B from `graph`.

    S is `base`, except that each child's row and column hold only its residual variance. The
    children keep their rows in `base`, for their cluster labels.

    Attributes
    ----------
    base : CorrelationForm
        The form of the N assets, followed by the latent ones.
    graph : LinkGraph
        The links among the assets of `base`, in units of each asset's volatility.
    n_latent : int
        The number of parents that a subset has left out, and that still correlate their children.
    """

    kind = "linked"
    base: CorrelationForm
    graph: LinkGraph
    n_latent: int = 0

    @property
    def n_assets(self) -> int:
        return self.base.n_assets - self.n_latent

    @cached_property
    def operator(self) -> LinkOperator:
        """The products with B, over all assets of `base`."""
        return LinkOperator(self.backend, self.graph)

    @cached_property
    def _residual_variance(self) -> FloatArray:
        column: FloatArray = self.backend.xp.asarray(self.graph.residual_variance[:, None])
        return column

    @cached_property
    def _is_root(self) -> BoolArray:
        column: BoolArray = self._residual_variance == 0
        return column

    @cached_property
    def source_specific(self) -> FloatArray:
        """The specific variances of S, of shape (N + n_latent, 1)."""
        return self.base.specific_share[:, None] * self._is_root + self._residual_variance

    def propagate_loadings(self, loadings: FloatArray) -> FloatArray:
        """Return the (N, F) loadings of the assets, given those of the assets of `base`."""
        return self.operator.add_parents(loadings * self._is_root)[: self.n_assets]

    def multiply_columns(self, columns: FloatArray) -> FloatArray:
        if self.n_latent:
            xp = self.backend.xp
            columns = xp.concatenate([columns, xp.zeros((self.n_latent, columns.shape[1]))])
        exposures = self.operator.add_parents(columns, is_transposed=True)
        product = self.base.multiply_columns(exposures * self._is_root) * self._is_root
        product += self._residual_variance * exposures
        return self.operator.add_parents(product)[: self.n_assets]

    def compute_columns(self, indices: IntArray) -> FloatArray:
        """Return the columns of the matrix at the host `indices`."""
        xp = self.backend.xp
        return self.multiply_columns(
            1.0 * (xp.arange(self.n_assets)[:, None] == xp.asarray(indices))
        )

    @cached_property
    def main_factors(self) -> FloatArray:
        return self.propagate_loadings(self.base.main_factors)

    @cached_property
    def specific_share(self) -> FloatArray:
        """The inverse of a diagonal upper bound on the precision of the specific part.

        It is small for a parent as well as for a child, because their spread has little variance.
        """
        graph = replace(self.graph, coefficients=-np.abs(self.graph.coefficients))
        absolute = LinkOperator(self.backend, graph)
        row_sums = absolute.subtract_parents(self.backend.xp.ones(self._is_root.shape))
        bound = absolute.subtract_parents(row_sums / self.source_specific, is_transposed=True)
        return 1 / bound[: self.n_assets, 0]

    def build_matrix(self) -> FloatArray:
        xp = self.backend.xp
        matrix = get_base_form(self).build_matrix()
        children = np.flatnonzero(self.graph.is_child[: self.n_assets])
        for start in range(0, len(children), CHILD_BATCH_SIZE):
            batch = children[start : start + CHILD_BATCH_SIZE]
            columns, indices = self.compute_columns(batch), xp.asarray(batch)
            columns[indices] = (columns[indices] + columns[indices].T) / 2
            matrix[:, indices] = columns
            matrix[indices] = columns.T
        xp.fill_diagonal(matrix, 1.0)
        return matrix

    def solve(self, columns: FloatArray) -> FloatArray:
        """Solve for (N, C) right-hand sides in the basis of roots and residuals."""
        if self.n_latent and self.n_assets <= MAX_DENSE_ASSETS:
            return super().solve(columns)
        subtract_parents = self._visible_operator.subtract_parents
        return subtract_parents(self._solve_residuals(subtract_parents(columns)), True)

    @cached_property
    def visible_graph(self) -> LinkGraph:
        """The links among the N assets, without the entries of latent parents."""
        graph, n_assets = self.graph, self.n_assets
        graph = graph.select_entries((graph.children < n_assets) & (graph.parents < n_assets))
        return replace(graph, residual_variance=graph.residual_variance[:n_assets])

    @cached_property
    def _visible_operator(self) -> LinkOperator:
        return LinkOperator(self.backend, self.visible_graph) if self.n_latent else self.operator

    @cached_property
    def _solve_residuals(self) -> LinearMap:
        """The inverse of the covariance of the returns minus their visible parents."""
        if self.n_latent:
            return self._build_iterative_solver()
        roots = self.backend.xp.asarray(np.flatnonzero(~self.graph.is_child))
        root_form = self.base.select_assets(roots)
        divisors = self._residual_variance + self._is_root

        def solve_blocks(columns: FloatArray) -> FloatArray:
            solution: FloatArray = columns / divisors
            solution[roots] = root_form.solve(columns[roots])
            return solution

        return solve_blocks

    def _build_iterative_solver(self) -> LinearMap:
        subtract_parents, n_assets = self._visible_operator.subtract_parents, self.n_assets
        # The preconditioner treats the specific returns of latent parents as each child's own.
        latent = self.graph.select_entries(self.graph.parents >= n_assets)
        squared = LinkOperator(self.backend, replace(latent, coefficients=latent.coefficients**2))
        specific = squared.add_parents(self.source_specific)[:n_assets, 0]
        approximation = LowRank(self.backend, subtract_parents(self.main_factors), specific)
        # A copy, so that the cached function forms no reference cycle with `self`.
        form = replace(self)

        def multiply(columns: FloatArray) -> FloatArray:
            return subtract_parents(form.multiply_columns(subtract_parents(columns, True)))

        return lambda columns: solve_conjugate_gradients(
            form.backend, multiply, approximation.solve, columns
        )

    def draw_samples(self, draw_normal: NormalSampler, n_samples: int) -> FloatArray:
        samples = self.base.draw_samples(draw_normal, n_samples)
        children = self.backend.xp.asarray(np.flatnonzero(self.graph.is_child))
        deviations = self._residual_variance[children] ** 0.5
        samples[children] = deviations * draw_normal(len(children), n_samples)
        return self.operator.add_parents(samples)[: self.n_assets]

    def select_assets(self, indices: IntArray) -> CorrelationForm:
        """Return the form of the assets at the unique `indices`, unlinked if none is a child."""
        host_indices = to_host(indices)
        if not self.graph.is_child[host_indices].any():
            return self.base.select_assets(indices)
        is_selected = np.zeros(self.base.n_assets, bool)
        is_selected[host_indices] = True
        latent_indices = np.flatnonzero(self.graph.add_ancestors(is_selected) & ~is_selected)
        kept_indices = np.concatenate([host_indices, latent_indices])
        new_indices = np.full(self.base.n_assets, -1)
        new_indices[kept_indices] = np.arange(len(kept_indices))
        base = self.base.select_assets(self.backend.xp.asarray(kept_indices))
        graph = self.graph.reindex_assets(new_indices, len(kept_indices))
        return Linked(self.backend, base, graph, len(latent_indices))

    def insert_uncorrelated(self, is_inserted: BoolArray) -> "Linked":
        is_inserted = np.append(is_inserted, np.zeros(self.n_latent, bool))
        graph = self.graph.reindex_assets(np.flatnonzero(~is_inserted), len(is_inserted))
        return replace(self, base=self.base.insert_uncorrelated(is_inserted), graph=graph)

    def is_consistent(self) -> bool:
        return (
            self.base.is_consistent()
            and self.graph.is_consistent()
            and len(self.graph.residual_variance) == self.base.n_assets
            and self.n_latent >= 0
        )


def get_base_form(form: CorrelationForm) -> CorrelationForm:
    """Return the form that the same assets had before any link was added."""
    if not isinstance(form, Linked):
        return form
    if form.n_latent:
        return form.base.select_assets(form.backend.xp.arange(form.n_assets))
    return form.base


def build_linked_form(
    base: CorrelationForm, volatility: FloatArray, graph: LinkGraph
) -> tuple[Linked, FloatArray]:
    """Add `graph`, in return units, to the covariance of `base` and the host `volatility`.

    Returns the form and the host volatilities, in which a child's is implied by its link. If
    `base` has links, the assets that `graph` does not link keep theirs.
    """
    backend, n_assets = base.backend, base.n_assets
    graph = graph.scale_assets(1 / volatility)
    if isinstance(base, Linked):
        links = {link.child: link for link in base.graph.split_links() + graph.split_links()}
        base = base.base
        graph = LinkGraph.from_links(links.values(), base.n_assets)
    unnormalized = Linked(backend, base, graph)
    variance = np.ones(base.n_assets)
    n_parents = np.bincount(graph.children, minlength=base.n_assets)
    baskets = np.flatnonzero(n_parents > 1)
    for start in range(0, len(baskets), CHILD_BATCH_SIZE):
        batch = baskets[start : start + CHILD_BATCH_SIZE]
        variance[batch] = to_host(unnormalized.compute_columns(batch)[batch]).diagonal()
    pairs = graph.select_entries(n_parents[graph.children] == 1)
    for _ in range(graph.depths.max()):
        variance[pairs.children] = pairs.coefficients**2 * variance[pairs.parents]
        variance[pairs.children] += graph.residual_variance[pairs.children]
    scales = np.sqrt(variance)
    form = Linked(backend, base, graph.scale_assets(1 / scales), base.n_assets - n_assets)
    return form, volatility * scales[:n_assets]
