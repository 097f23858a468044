"""The interface of the representations of a correlation matrix, and the dense representation."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import cached_property
from typing import ClassVar, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from mlrisk_kernels import Backend, BoolArray, FloatArray, IntArray

from ..backends import get_namespace, require_memory

MAIN_FACTOR_RANK = 32
"""The number of main factors of a form that has to approximate them."""
MATRIX_FREE_HINT = "matvec, solve and variance need no N x N matrix."

type LinearMap = Callable[[FloatArray], FloatArray]


def insert_entries[T: np.generic](
    array: NDArray[T], is_inserted: BoolArray, fill_value: float = 0, axis: int = 0
) -> NDArray[T]:
    """Extend `axis` of `array` to the length of the host mask `is_inserted`, with `fill_value`."""
    xp = get_namespace(array)
    source_indices = np.maximum(np.cumsum(~is_inserted) - 1, 0)
    extended: NDArray[T] = array.take(xp.asarray(source_indices), axis=axis)
    extended.swapaxes(0, axis)[np.flatnonzero(is_inserted)] = fill_value
    return extended


class NormalSampler(Protocol):
    """A source of standard normal samples on a form's back end."""

    def __call__(self, *shape: int) -> FloatArray: ...


@dataclass(frozen=True, eq=False)
class CorrelationForm(ABC):
    """A representation of an N x N correlation matrix on a back end.

    The fields of a subclass are the entries of the model file, and `kind` is its `form` key.
    """

    kind: ClassVar[str]
    backend: Backend

    @property
    @abstractmethod
    def n_assets(self) -> int:
        """The number of assets, N."""

    @property
    @abstractmethod
    def main_factors(self) -> FloatArray:
        """(N, F) loadings that capture the large eigenvalues without exceeding the matrix."""

    @property
    @abstractmethod
    def specific_share(self) -> FloatArray:
        """(N,) variances whose subtraction from the diagonal keeps it positive semidefinite."""

    @abstractmethod
    def draw_samples(self, draw_normal: NormalSampler, n_samples: int) -> FloatArray:
        """Return (N, n_samples) Gaussian samples with this correlation matrix."""

    @abstractmethod
    def select_assets(self, indices: IntArray) -> "CorrelationForm":
        """Return the form of the assets at `indices`."""

    @abstractmethod
    def insert_uncorrelated(self, is_inserted: BoolArray) -> Self:
        """Insert an uncorrelated asset at each True entry of the host mask `is_inserted`."""

    @abstractmethod
    def multiply_columns(self, columns: FloatArray) -> FloatArray:
        """Return the product of the matrix and (N, C) `columns`."""

    @abstractmethod
    def build_matrix(self) -> FloatArray:
        """Return the (N, N) matrix as a new array."""

    def reorder_assets(self, indices: IntArray) -> "CorrelationForm":
        """Return the form whose asset i is asset `indices[i]`. This may invalidate `self`."""
        return self.select_assets(indices)

    @abstractmethod
    def is_consistent(self) -> bool:
        """Check the dtypes, shapes and ranges, which the compiled kernels do not validate."""

    def solve(self, columns: FloatArray) -> FloatArray:
        """Solve for (N, C) right-hand sides. The caller checks the residual."""
        return self.backend.solve_cholesky(self.cholesky_factor, columns)

    @cached_property
    def cholesky_factor(self) -> FloatArray:
        """The (N, N) lower Cholesky factor."""
        self.require_matrix_memory(2, "Factorizing the model")
        return self.backend.compute_cholesky(self.build_matrix())

    def require_matrix_memory(self, n_matrices: int, purpose: str) -> None:
        """Raise `MemoryError`, naming `purpose`, unless `n_matrices` N x N matrices fit."""
        n_bytes = 8 * n_matrices * self.n_assets**2
        description = f"{purpose} of {self.n_assets:,} assets"
        require_memory(self.backend, n_bytes, description, MATRIX_FREE_HINT)

    def get_arrays(self) -> dict[str, np.ndarray]:
        """Return every field except `backend`, by name."""
        return {field.name: getattr(self, field.name) for field in fields(self)[1:]}


@dataclass(frozen=True, eq=False)
class Dense(CorrelationForm):
    """The (N, N) correlation `matrix` itself."""

    kind = "dense"
    matrix: FloatArray

    @property
    def n_assets(self) -> int:
        return len(self.matrix)

    @cached_property
    def main_factors(self) -> FloatArray:
        """The leading eigenvectors, by subspace iteration.

        Each has as its variance the excess of its eigenvalue over the smallest one computed.
        """
        xp = self.backend.xp
        rank = min(MAIN_FACTOR_RANK + 1, self.n_assets)
        image = self.matrix[:, :: self.n_assets // rank][:, :rank]
        for _ in range(4):
            basis = xp.linalg.qr(image)[0]
            image = self.matrix @ basis
        eigenvalues, eigenvectors = xp.linalg.eigh(basis.T @ image)
        scales = xp.sqrt(eigenvalues - eigenvalues[0]) / eigenvalues
        loadings: FloatArray = image @ eigenvectors * scales
        return loadings

    def multiply_columns(self, columns: FloatArray) -> FloatArray:
        return self.matrix @ columns

    def build_matrix(self) -> FloatArray:
        self.require_matrix_memory(1, "The dense matrix")
        return self.matrix.copy()

    @cached_property
    def specific_share(self) -> FloatArray:
        """Each asset's variance conditional on all others, times one common scale.

        The scale is the largest that keeps the remainder positive semidefinite.
        """
        xp = self.backend.xp
        self.require_matrix_memory(5, "Computing the specific variances")
        variances = 1 / self.backend.invert_cholesky(self.cholesky_factor).diagonal()
        scale: float = xp.linalg.eigvalsh(self.matrix / xp.sqrt(variances[:, None] * variances))[0]
        return variances * scale

    def draw_samples(self, draw_normal: NormalSampler, n_samples: int) -> FloatArray:
        return self.cholesky_factor @ draw_normal(self.n_assets, n_samples)

    def select_assets(self, indices: IntArray) -> "Dense":
        return Dense(self.backend, self.matrix[indices[:, None], indices])

    def insert_uncorrelated(self, is_inserted: BoolArray) -> "Dense":
        matrix = insert_entries(insert_entries(self.matrix, is_inserted), is_inserted, axis=1)
        self.backend.xp.fill_diagonal(matrix, 1.0)
        return Dense(self.backend, matrix)

    def is_consistent(self) -> bool:
        return self.matrix.dtype == np.float64 and self.matrix.shape == (self.n_assets,) * 2
