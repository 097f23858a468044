"""Align input vectors with a model's assets, and return results in the input's container type."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Self, cast

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mlrisk_kernels import Backend, FloatArray, IntArray

from .._typing import WeightsLike
from ..backends import is_on_device, to_host, transfer_array
from ..data.panel import get_frame_values
from ..validation import format_names, match_names, require_unique

# These partition the common cases of `WeightsLike`. Its `ArrayLike` also matches a Series, which
# would make overloads on the container type ambiguous.
type LabeledVector = pd.Series | Mapping[Hashable, float] | Mapping[str, float]
type UnlabeledVectors = NDArray[np.generic] | Sequence[float] | Sequence[Sequence[float]]
type Vectors = LabeledVector | pd.DataFrame | UnlabeledVectors


def get_asset_indices(assets: pd.Index, names: pd.Index) -> IntArray:
    """Return the index of each of `names` in `assets`. Unknown or duplicate names are errors."""
    require_unique(names, "the input labels")
    indices = match_names(assets, names)
    if (indices < 0).any():
        raise ValueError(f"The model has no asset named {format_names(names[indices < 0])}.")
    if len(indices) and np.bincount(indices).max() > 1:  # such as both 7 and "7"
        require_unique(assets[indices], "the input labels")
    return indices


@dataclass(frozen=True)
class AlignedVectors:
    """Input vectors in the order of a model's assets.

    Attributes
    ----------
    columns : ndarray of shape (N, C)
        The float64 values, on the model's back end.
    original : Series, DataFrame or ndarray
        The input, whose container type, labels and device the results take.
    assets : Index of shape (N,)
        The model's asset names.
    """

    columns: FloatArray
    original: pd.Series | pd.DataFrame | FloatArray
    assets: pd.Index

    @classmethod
    def from_input(
        cls,
        vectors: WeightsLike | Vectors,
        assets: pd.Index,
        backend: Backend,
        *,
        require_all_assets: bool = False,
        allow_infinite: bool = False,
    ) -> Self:
        """Validate and align `vectors` of shape (N,) or (N, C). NaN is always an error.

        Assets that labeled `vectors` omit get 0, unless `require_all_assets` makes that an error.
        """
        if isinstance(vectors, Mapping):
            vectors = pd.Series(vectors, dtype=float)
        original: pd.Series | pd.DataFrame | FloatArray
        if isinstance(vectors, pd.Series | pd.DataFrame):
            original = vectors
            values = _reindex_values(vectors, assets, require_all_assets)
        else:
            original = values = _validate_array(vectors, len(assets))
        xp = backend.xp
        columns = xp.ascontiguousarray(transfer_array(values, backend.on_device), np.float64)
        columns = columns.reshape(len(assets), -1)
        is_invalid = xp.isnan(columns) if allow_infinite else ~xp.isfinite(columns)
        if is_invalid.any():
            names = format_names(assets[to_host(is_invalid.any(axis=1))])
            problem = "NaN" if allow_infinite else "NaN or infinite"
            raise ValueError(f"The values for {names} are {problem}.")
        return cls(columns, original, assets)

    def wrap_asset_result(self, result: FloatArray) -> pd.Series | pd.DataFrame | FloatArray:
        """Convert an (N, C) `result` to the container type and dimensions of the input."""
        original = self.original
        result = result if original.ndim == 2 else result[:, 0]
        result = transfer_array(result, is_on_device(original))
        if isinstance(original, pd.DataFrame):
            return pd.DataFrame(result, self.assets, original.columns, copy=False)
        if isinstance(original, pd.Series):
            return pd.Series(result, self.assets, name=original.name, copy=False)
        return result

    def wrap_column_result(self, result: FloatArray) -> float | pd.Series | FloatArray:
        """Convert a (C,) `result` to a Series or an array, or to a scalar for 1-D input."""
        result = transfer_array(result, is_on_device(self.original))
        if isinstance(self.original, pd.DataFrame):
            return pd.Series(result, self.original.columns)
        return result if self.original.ndim == 2 else result[0]


def _reindex_values(
    vectors: pd.Series | pd.DataFrame, assets: pd.Index, require_all_assets: bool
) -> FloatArray:
    """Return labeled `vectors` as (N, C) values in the order of `assets`."""
    values = get_frame_values(pd.DataFrame(vectors), allow_boolean=True)
    if vectors.index.equals(assets):
        return values
    indices = get_asset_indices(assets, vectors.index)
    if require_all_assets and len(indices) < len(assets):
        raise ValueError(f"No value was given for {format_names(assets.delete(indices))}.")
    reindexed = np.zeros((len(assets), values.shape[1]))
    reindexed[indices] = values
    return reindexed


def _validate_array(vectors: object, n_assets: int) -> FloatArray:
    """Return unlabeled `vectors` as a real (N,) or (N, C) array. A CuPy array is not copied."""
    array = cast(FloatArray, vectors if is_on_device(vectors) else np.asarray(vectors))
    if array.ndim not in (1, 2) or len(array) != n_assets or array.dtype.kind == "c":
        raise ValueError(
            f"Expected real values of shape ({n_assets},) or ({n_assets}, n_columns), "
            f"one row per asset, not {array.dtype} of shape {array.shape}."
        )
    return array
