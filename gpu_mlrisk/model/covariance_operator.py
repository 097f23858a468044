"""The linear algebra of a covariance that is stored as volatilities and a correlation form."""

from functools import cached_property
from typing import overload

import numpy as np
import pandas as pd

from mlrisk_kernels import FloatArray, load_backend

from ..backends import require_memory, to_host, transfer_array
from .alignment import AlignedVectors, LabeledVector, UnlabeledVectors, Vectors
from .forms import MATRIX_FREE_HINT, CorrelationForm, LinearMap
from .serialization import AssetEstimates

MAX_RESIDUAL = 1e-8
"""The largest relative residual that `solve` accepts."""
MAX_REFINEMENT_STEPS = 4
COLUMN_BATCH_SIZE = 256
"""Bounds the scratch memory of a product or a solve with many columns."""


class CovarianceOperator:
    """Products, solves and dense matrices: the base class of `RiskModel`.

    The covariance is ``diag(volatility) @ correlation @ diag(volatility)``. With `on_device`, the
    dense matrices are returned as CuPy arrays.

    A cash asset has a volatility of 0 and no correlations. The inverse and the determinant are then
    those of the other assets: the pseudo-inverse and the pseudo-determinant.
    """

    def __init__(
        self,
        assets: pd.Index,
        estimates: AssetEstimates,
        correlation: CorrelationForm,
        on_device: bool,
    ) -> None:
        self._assets = assets
        self._estimates = estimates
        self._correlation = correlation
        self._on_device = on_device
        self._backend = correlation.backend
        self._volatility_column = estimates.volatility[:, None]
        self._is_cash = estimates.cash

    @cached_property
    def _nonzero_volatility(self) -> FloatArray:
        """The (N, 1) volatilities, with the largest one for cash, to use as divisors."""
        volatility = self._volatility_column
        if not self._is_cash.any():
            return volatility
        divisors: FloatArray = volatility + (volatility == 0) * (float(volatility.max()) or 1)
        return divisors

    def _zero_cash_rows(self, columns: FloatArray) -> FloatArray:
        return columns * (self._volatility_column > 0) if self._is_cash.any() else columns

    @property
    def form(self) -> CorrelationForm:
        """The representation of the correlation matrix, for this package's algorithms.

        Returns
        -------
        form : CorrelationForm
            An internal object whose arrays are on the model's back end. Do not modify them.
        """
        return self._correlation

    @property
    def assets(self) -> pd.Index:
        """The asset names.

        Returns
        -------
        assets : pandas.Index of shape (n_assets,)
            The input's columns in their order, or 0 to ``n_assets - 1`` if it had no labels.
        """
        return self._assets

    @property
    def backend(self) -> str:
        """The back end that this object computes on.

        Returns
        -------
        backend : {"cuda", "numba", "numpy"}
            It can differ from ``metadata["backend"]``, on which the model was fitted.
        """
        return self._backend.name

    @property
    def volatility(self) -> pd.Series:
        """The standard deviation of each asset's return.

        Returns
        -------
        volatility : pandas.Series of shape (n_assets,)
            A copy, indexed by asset, in return units per period.
        """
        return pd.Series(to_host(self._estimates.volatility).copy(), self.assets, name="volatility")

    @overload
    def matvec(self, x: UnlabeledVectors) -> FloatArray: ...
    @overload
    def matvec(self, x: LabeledVector) -> pd.Series: ...
    @overload
    def matvec(self, x: pd.DataFrame) -> pd.DataFrame: ...
    def matvec(self, x: Vectors) -> pd.Series | pd.DataFrame | FloatArray:
        """Multiply vectors by the covariance, without forming the matrix.

        Parameters
        ----------
        x : Series, DataFrame, dict or array-like of shape (n_assets,) or (n_assets, n_columns)
            Labeled input is aligned by asset name, and the assets that it omits count as 0.

        Returns
        -------
        product : Series, DataFrame or ndarray of shape (n_assets,) or (n_assets, n_columns)
            ``covariance @ x`` in the container type of `x`. A dict gives a Series.

        Raises
        ------
        ValueError
            If `x` has the wrong shape, an unknown or duplicate name, or a non-finite value.
        MemoryError
            If the scratch arrays do not fit in memory.

        Examples
        --------
        >>> from gpu_mlrisk import RiskModel
        >>> risk = RiskModel.from_covariance([[4.0, 1.0], [1.0, 9.0]])
        >>> risk.matvec([1.0, 2.0])
        array([ 6., 19.])
        """
        vectors = AlignedVectors.from_input(x, self.assets, self._backend)
        product = self._apply_in_batches(self._multiply_columns, vectors.columns)
        return vectors.wrap_asset_result(product)

    @overload
    def variance(self, w: UnlabeledVectors) -> float | FloatArray: ...
    @overload
    def variance(self, w: LabeledVector) -> float: ...
    @overload
    def variance(self, w: pd.DataFrame) -> pd.Series: ...
    def variance(self, w: Vectors) -> float | pd.Series | FloatArray:
        """Compute the variance of one portfolio, or of one per column.

        Parameters
        ----------
        w : Series, DataFrame, dict or array-like of shape (n_assets,) or (n_assets, n_columns)
            The weights. Labeled input is aligned by asset name, and the assets that it omits count
            as 0.

        Returns
        -------
        variance : float, or Series or ndarray of shape (n_columns,)
            The variance per period: a float for a vector, a Series for a DataFrame, and an array
            for a 2-D array.

        Raises
        ------
        ValueError
            If `w` has the wrong shape, an unknown or duplicate name, or a non-finite value.
        MemoryError
            If the scratch arrays do not fit in memory.

        Examples
        --------
        >>> from gpu_mlrisk import RiskModel
        >>> risk = RiskModel.from_covariance([[4.0, 1.0], [1.0, 9.0]])
        >>> print(f"{risk.variance([0.5, 0.5]):.2f}")
        3.75
        """
        vectors = AlignedVectors.from_input(w, self.assets, self._backend)
        product = self._apply_in_batches(self._multiply_columns, vectors.columns)
        return vectors.wrap_column_result((vectors.columns * product).sum(axis=0))

    @overload
    def solve(self, b: UnlabeledVectors) -> FloatArray: ...
    @overload
    def solve(self, b: LabeledVector) -> pd.Series: ...
    @overload
    def solve(self, b: pd.DataFrame) -> pd.DataFrame: ...
    def solve(self, b: Vectors) -> pd.Series | pd.DataFrame | FloatArray:
        """Solve ``covariance @ x = b`` to a relative residual of 1e-8.

        A dense model factorizes its matrix, as does an ensemble of up to 8,000 assets where that
        is faster than iterating. Any other model forms no N x N matrix. For cash assets, the
        entries of `b` are ignored and those of `x` are 0.

        Parameters
        ----------
        b : Series, DataFrame, dict or array-like of shape (n_assets,) or (n_assets, n_columns)
            The right-hand sides. Labeled input is aligned by name and must include every asset.

        Returns
        -------
        x : Series, DataFrame or ndarray of shape (n_assets,) or (n_assets, n_columns)
            The solution in the container type of `b`. A dict gives a Series.

        Raises
        ------
        ValueError
            If `b` has the wrong shape, a missing, unknown or duplicate name, or a non-finite value.
        numpy.linalg.LinAlgError
            If the relative residual of a column stays above 1e-8.
        MemoryError
            If the scratch arrays do not fit in memory.

        Examples
        --------
        >>> from gpu_mlrisk import RiskModel
        >>> risk = RiskModel.from_covariance([[4.0, 1.0], [1.0, 9.0]])
        >>> risk.solve([6.0, 19.0])
        array([1., 2.])
        """
        vectors = AlignedVectors.from_input(b, self.assets, self._backend, require_all_assets=True)
        solution = self._apply_in_batches(self._solve_columns, vectors.columns)
        return vectors.wrap_asset_result(solution)

    def to_dense(self) -> FloatArray:
        """Build the covariance matrix.

        Returns
        -------
        covariance : ndarray of shape (n_assets, n_assets)
            A new, exactly symmetric array of covariances per period. It is a CuPy array if the
            model was fitted to one.

        Raises
        ------
        MemoryError
            If the matrix does not fit in memory.
        """
        self._require_result_memory(1, "The dense matrix")
        with self._backend.limit_blas_threads():
            return self._scale_matrix(self._correlation.build_matrix(), self._volatility_column)

    def to_precision(self) -> FloatArray:
        """Build the inverse of the covariance matrix, with rows and columns of 0 for cash assets.

        Returns
        -------
        precision : ndarray of shape (n_assets, n_assets)
            A new, exactly symmetric array. It is a CuPy array if the model was fitted to one.

        Raises
        ------
        MemoryError
            If the matrix and its factorization do not fit in memory.
        """
        self._require_result_memory(5 if self._backend.on_device else 3, "The precision matrix")
        with self._backend.limit_blas_threads():
            inverse = self._backend.invert_cholesky(self._correlation.cholesky_factor)
        return self._scale_matrix(inverse, self._zero_cash_rows(1 / self._nonzero_volatility))

    def log_determinant(self) -> float:
        """Compute the log-determinant of the covariance, by factorizing the N x N matrix.

        Returns
        -------
        log_determinant : float
            The natural logarithm of the determinant, over the assets other than cash.

        Raises
        ------
        MemoryError
            If the matrix and its factorization do not fit in memory.
        """
        with self._backend.limit_blas_threads():
            pivots = self._correlation.cholesky_factor.diagonal() * self._estimates.volatility
        return 2 * float(self._backend.xp.log(pivots + (pivots == 0)).sum())

    def _apply_in_batches(self, operation: LinearMap, columns: FloatArray) -> FloatArray:
        """Apply `operation` to (N, C) `columns` in batches of nearly equal size."""
        n_assets, n_columns = columns.shape
        n_bytes = 8 * n_assets * (n_columns + 12 * min(n_columns, COLUMN_BATCH_SIZE))
        purpose = f"Processing {n_columns:,} columns"
        require_memory(self._backend, n_bytes, purpose, "Pass fewer columns.")
        result: FloatArray = self._backend.xp.empty(columns.shape)
        n_batches = -(-n_columns // COLUMN_BATCH_SIZE)
        with self._backend.limit_blas_threads():
            for index in range(n_batches):
                batch = slice(n_columns * index // n_batches, n_columns * (index + 1) // n_batches)
                result[:, batch] = operation(columns[:, batch])
        return result

    def _multiply_columns(self, columns: FloatArray) -> FloatArray:
        volatility = self._volatility_column
        return volatility * self._correlation.multiply_columns(volatility * columns)

    def _solve_columns(self, columns: FloatArray) -> FloatArray:
        """Solve for (N, C) right-hand sides with iterative refinement, and check the residual."""
        xp = self._backend.xp
        volatility = self._nonzero_volatility
        columns = self._zero_cash_rows(columns)
        max_volatility = volatility.max()
        # The columns and the volatilities are both scaled to a maximum of 1, so that no square
        # overflows, whatever the units.
        column_scale: FloatArray = xp.maximum(xp.abs(columns).max(axis=0), 1e-300)
        residual = columns = columns / column_scale
        column_norms = xp.maximum(xp.linalg.norm(columns, axis=0), 1)
        relative_volatility: FloatArray = volatility / max_volatility
        solution: FloatArray | float = 0.0
        for _ in range(MAX_REFINEMENT_STEPS):
            solution = solution + self._correlation.solve(residual / relative_volatility)
            residual = columns - relative_volatility * self._correlation.multiply_columns(solution)
            relative_residual = float((xp.linalg.norm(residual, axis=0) / column_norms).max())
            if relative_residual <= MAX_RESIDUAL / 10:
                break
        if not relative_residual <= MAX_RESIDUAL:  # also true for NaN
            raise np.linalg.LinAlgError(
                f"The solve stopped at a relative residual of {relative_residual:.1e}, above "
                f"{MAX_RESIDUAL}. The volatilities differ by a factor of up to "
                f"{1 / float(relative_volatility.min()):.1e}."
            )
        output_scale: FloatArray = column_scale / max_volatility
        return self._zero_cash_rows(solution / volatility * output_scale)

    def _require_result_memory(self, n_matrices: int, purpose: str) -> None:
        """Require `n_matrices` N x N matrices on the back end, and any host copy of the result."""
        self._correlation.require_matrix_memory(n_matrices, purpose)
        if self._backend.on_device and not self._on_device:
            n_bytes = 8 * len(self.assets) ** 2
            require_memory(load_backend("numpy"), n_bytes, purpose, MATRIX_FREE_HINT)

    def _scale_matrix(self, matrix: FloatArray, scale: FloatArray) -> FloatArray:
        """Scale the rows and columns in place by (N, 1) `scale`, and transfer the result.

        Multiplying once by the outer product keeps the matrix exactly symmetric.
        """
        batch_size = max(1, (2**26 if self._backend.on_device else 2**16) // len(matrix))
        for start in range(0, len(matrix), batch_size):
            rows = slice(start, start + batch_size)
            matrix[rows] *= scale[rows] * scale.T
        return transfer_array(matrix, self._on_device)
