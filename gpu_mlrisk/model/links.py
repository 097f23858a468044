"""The sparse, acyclic linear relations between assets."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from mlrisk_kernels import Backend, BoolArray, FloatArray, IntArray


class Link(NamedTuple):
    """``returns[child] = coefficients @ returns[parents] + residual``, with host arrays."""

    child: int
    parents: IntArray
    coefficients: FloatArray
    residual_variance: float


@dataclass(frozen=True, eq=False)
class LinkGraph:
    """The links among N assets, as the E nonzero entries of a matrix B. The arrays are on the host.

    Attributes
    ----------
    children, parents : ndarray of shape (E,)
        The row and the column of each entry.
    coefficients : ndarray of shape (E,)
    residual_variance : ndarray of shape (N,)
        Positive for a child, and 0 for any other asset.
    """

    children: IntArray
    parents: IntArray
    coefficients: FloatArray
    residual_variance: FloatArray

    @classmethod
    def from_links(cls, links: Iterable[Link], n_assets: int) -> Self:
        """Combine at least one link. No two may have the same child."""
        children, parents, coefficients, variances = zip(*links, strict=True)
        residual_variance = np.zeros(n_assets)
        residual_variance[list(children)] = variances
        return cls(
            np.repeat(children, list(map(len, parents))),
            np.concatenate(parents),
            np.concatenate(coefficients),
            residual_variance,
        )

    def split_links(self) -> list[Link]:
        """Invert `from_links`."""
        order = np.argsort(self.children, kind="stable")
        children, starts = np.unique(self.children[order], return_index=True)
        return [
            Link(child, self.parents[part], self.coefficients[part], self.residual_variance[child])
            for child, part in zip(children.tolist(), np.split(order, starts)[1:], strict=True)
        ]

    @property
    def is_child(self) -> BoolArray:
        return self.residual_variance > 0

    @cached_property
    def depths(self) -> IntArray:
        """The (N,) length of each asset's longest chain of parents. A cycle raises ValueError."""
        depths = np.zeros(len(self.residual_variance), int)
        for _ in range(int(self.is_child.sum()) + 1):
            if (depths[self.children] > depths[self.parents]).all():
                return depths
            np.maximum.at(depths, self.children, depths[self.parents] + 1)
        raise ValueError("the links contain a cycle")

    def add_ancestors(self, is_selected: BoolArray) -> BoolArray:
        """Return the (N,) mask of the selected assets and of all that they depend on."""
        is_selected = is_selected.copy()
        for _ in range(self.depths.max()):
            is_selected[self.parents[is_selected[self.children]]] = True
        return is_selected

    def select_parents(self, max_count: int) -> IntArray:
        """Return all parents of as many links as `max_count` allows, small and tight ones first."""
        links = sorted(self.split_links(), key=lambda x: (len(x.parents), x.residual_variance))
        parents: set[int] = set()
        for link in links:
            if len(extended := parents.union(link.parents.tolist())) <= max_count:
                parents = extended
        return np.array(sorted(parents), int)

    def select_entries(self, is_kept: BoolArray) -> Self:
        """Return the graph of the entries in the (E,) mask, with the same residual variances."""
        return replace(
            self,
            children=self.children[is_kept],
            parents=self.parents[is_kept],
            coefficients=self.coefficients[is_kept],
        )

    def reindex_assets(self, new_indices: IntArray, n_assets: int) -> "LinkGraph":
        """Move asset i to `new_indices[i]`, or drop it for -1. Kept children keep their parents."""
        is_kept = new_indices >= 0
        kept = self.select_entries(is_kept[self.children])
        variance = np.zeros(n_assets)
        variance[new_indices[is_kept]] = self.residual_variance[is_kept]
        children, parents = new_indices[kept.children], new_indices[kept.parents]
        return LinkGraph(children, parents, kept.coefficients, variance)

    def scale_assets(self, scales: FloatArray) -> Self:
        """Return the graph of the assets' returns multiplied by the (N,) `scales`."""
        return replace(
            self,
            coefficients=self.coefficients * scales[self.children] / scales[self.parents],
            residual_variance=self.residual_variance * scales**2,
        )

    def is_consistent(self) -> bool:
        """Check the dtypes, shapes and ranges of arrays from a file."""
        indices = np.concatenate([self.children, self.parents])
        return bool(
            indices.dtype == np.int64
            and self.coefficients.dtype == self.residual_variance.dtype == np.float64
            and self.children.ndim == self.residual_variance.ndim == 1
            and self.children.shape == self.parents.shape == self.coefficients.shape
            and 0 <= indices.min() <= indices.max() < len(self.residual_variance)
            and self.residual_variance.min() >= 0
            and np.array_equal(self.depths > 0, self.is_child)
        )


class SparseMatrix:
    """An N x N matrix on `backend`, from the host `rows`, `columns` and `values` of its entries."""

    def __init__(
        self, backend: Backend, rows: IntArray, columns: IntArray, values: FloatArray
    ) -> None:
        xp = backend.xp
        nonzero_rows, labels = np.unique(rows, return_inverse=True)
        self._rows, self._columns = xp.asarray(nonzero_rows), xp.asarray(columns)
        self._membership = None
        if len(values):
            self._membership = backend.build_membership(
                xp.asarray(labels[None], np.int32), len(nonzero_rows), xp.asarray(values[None])
            )

    def add_product(self, addend: FloatArray, columns: FloatArray) -> FloatArray:
        """Return ``addend + matrix @ columns`` as a new array, for two (N, C) arrays."""
        result = addend.copy()
        if self._membership is not None:
            result[self._rows] += self._membership.sum_by_cluster(columns[self._columns])[0]
        return result


class LinkOperator:
    """Products with the matrix B of a `LinkGraph`, for (N, C) arrays on `backend`."""

    def __init__(self, backend: Backend, graph: LinkGraph) -> None:
        self._matrix = SparseMatrix(backend, graph.children, graph.parents, graph.coefficients)
        self._transpose = SparseMatrix(backend, graph.parents, graph.children, graph.coefficients)
        self._depth = int(graph.depths.max())

    def subtract_parents(self, columns: FloatArray, is_transposed: bool = False) -> FloatArray:
        """Multiply by I - B, which replaces each child's return by its residual."""
        matrix = self._transpose if is_transposed else self._matrix
        return matrix.add_product(columns, -columns)

    def add_parents(self, columns: FloatArray, is_transposed: bool = False) -> FloatArray:
        """Invert `subtract_parents`. B is nilpotent, so its Neumann series is finite."""
        matrix = self._transpose if is_transposed else self._matrix
        result = columns
        for _ in range(self._depth):
            result = matrix.add_product(columns, result)
        return result
