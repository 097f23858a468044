"""Extract an array and its labels from the containers of other libraries."""

import importlib.util
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ..backends import is_on_device, transfer_array
from .periods import convert_to_dates

DLPACK_CUDA_DEVICE_TYPES = (2, 13)
"""kDLCUDA and kDLCUDAManaged."""


def is_table(data: object) -> bool:
    """Return whether `data` has named columns, as a pandas, Polars, Arrow or cuDF table does."""
    # Reading `columns` of a Polars LazyFrame issues a warning.
    return hasattr(data, "collect_schema") or hasattr(data, "columns")


def is_foreign_array(data: object) -> bool:
    """Return whether `data` is an array that `numpy.asarray` would reject or copy from a GPU."""
    return _is_cuda_array(data) or (hasattr(data, "__dlpack__") and not hasattr(data, "__array__"))


def split_values_and_labels(
    data: Any,
) -> tuple[pd.DataFrame | NDArray[np.generic], pd.Index | None, pd.Index | None]:
    """Return the unvalidated values, and the column and row labels where `data` has them.

    Values in GPU memory stay there, as a CuPy array.
    """
    if isinstance(data, pd.DataFrame):
        return data, data.columns, data.index
    if hasattr(data, "collect_schema") and hasattr(data, "collect"):  # a Polars LazyFrame
        data = data.collect()
    if is_table(data) and hasattr(data, "to_cupy"):  # cuDF
        frame = _index_by_date(data)
        if all(dtype.kind in "fiu" for dtype in frame.dtypes):
            values = frame.to_cupy(dtype=np.float64, na_value=np.nan)
            return values, frame.columns, frame.index.to_pandas()
    if is_table(data) and hasattr(data, "to_pandas"):
        return split_values_and_labels(_index_by_date(data.to_pandas()))
    if isinstance(data, np.ma.MaskedArray):
        return np.ma.filled(data.astype(np.float64), np.nan), None, None
    if is_foreign_array(data):
        return _import_array(data), None, None
    return np.asarray(data), pd.Index(data.columns) if is_table(data) else None, None


def _is_cuda_array(data: Any) -> bool:
    """Return whether `data` is in GPU memory, and CuPy is installed to use it there."""
    if is_on_device(data):
        return True
    is_in_gpu_memory = hasattr(data, "__cuda_array_interface__") or (
        hasattr(data, "__dlpack_device__")
        and data.__dlpack_device__()[0] in DLPACK_CUDA_DEVICE_TYPES
    )
    return is_in_gpu_memory and importlib.util.find_spec("cupy") is not None


def _import_array(data: Any) -> NDArray[np.generic]:
    """Return a NumPy or CuPy view of a foreign array."""
    if is_on_device(data) or hasattr(data, "__cuda_array_interface__"):
        array: NDArray[np.generic] = transfer_array(data, on_device=True)
    else:
        array = (importlib.import_module("cupy") if _is_cuda_array(data) else np).from_dlpack(data)
    return array


def _index_by_date(frame: Any) -> Any:
    """Move the only column of dates, if there is one, to the index of a pandas or cuDF `frame`.

    Polars frames and Arrow tables have no index.
    """
    date_columns = [
        name
        for name, dtype in zip(frame.columns, frame.dtypes, strict=True)
        if dtype.kind == "M"
        or (
            dtype.kind == "O"
            and isinstance(frame, pd.DataFrame)
            and convert_to_dates(pd.Index(frame[name])) is not None
        )
    ]
    return frame.set_index(date_columns[0]) if len(date_columns) == 1 else frame
