"""Types of the inputs and options that several packages accept.

The aliases are evaluated lazily, so this module imports no optional library at run time.
"""

import datetime
import os
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Literal, Protocol

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

if TYPE_CHECKING:
    import distributed


class ConvertibleFrame(Protocol):
    """A table of another library, such as Polars or Arrow."""

    def to_pandas(self) -> pd.DataFrame: ...


class LazyFrame(Protocol):
    """A Polars query."""

    def collect(self) -> ConvertibleFrame: ...


type ReturnsLike = pd.DataFrame | ConvertibleFrame | LazyFrame | ArrayLike
"""Returns of shape (n_days, n_assets). `ArrayLike` stands for CuPy and DLPack arrays too."""
type WeightsLike = (
    pd.Series | pd.DataFrame | Mapping[Hashable, float] | Mapping[str, float] | ArrayLike
)
"""Values of shape (n_assets,) or (n_assets, n_columns), aligned by name if they are labeled."""
type AssetNames = pd.Index | Iterable[Hashable]
type DateLike = str | datetime.date | np.datetime64
type PathLike = str | os.PathLike[str]
type RandomStateLike = int | np.random.Generator | np.random.RandomState | None
type BackendName = Literal["auto", "cuda", "numba", "numpy"]
type Client = distributed.Client
type JsonValue = str | int | float | bool | Sequence[JsonValue] | Mapping[str, JsonValue] | None
