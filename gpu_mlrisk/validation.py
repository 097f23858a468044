"""Validation of asset names and integer parameters, and formatting of names for messages."""

import numbers
from collections.abc import Hashable, Iterable, Sequence

import numpy as np
import pandas as pd

from mlrisk_kernels import IntArray

MAX_LISTED_NAMES = 5


def format_names(names: Sequence[object] | pd.Index | np.ndarray) -> str:
    """Join the first `MAX_LISTED_NAMES` names with commas, and append the count of the others."""
    text = ", ".join(str(name) for name in names[:MAX_LISTED_NAMES])
    n_omitted = len(names) - MAX_LISTED_NAMES
    return f"{text} and {n_omitted:,} more" if n_omitted > 0 else text


def require_unique(names: pd.Index, source: str) -> None:
    """Raise `ValueError` if `names` has duplicates. `source` names the input in the message."""
    if not names.is_unique:
        duplicates = format_names(names[names.duplicated()].unique())
        raise ValueError(f"Duplicate asset names in {source}: {duplicates}. Each must appear once.")


def build_name_index(names: Iterable[Hashable]) -> pd.Index:
    """Return the unique `names` as a flat index. A string is one name, not an iterable of them."""
    index: pd.Index = pd.Index([names] if isinstance(names, str) else [*names], tupleize_cols=False)
    return index.unique()


def format_label(name: object) -> str:
    """Return the text that stands for the asset `name` in a file: "10001" or "('US', 2)"."""
    if isinstance(name, tuple):
        return str(tuple(part.item() if isinstance(part, np.generic) else part for part in name))
    return str(int(name) if isinstance(name, float) and name.is_integer() else name)


def match_names(assets: pd.Index, names: pd.Index) -> IntArray:
    """Return the index of each of `names` in the unique `assets`, or -1 where there is none.

    A name with no equal asset is matched by `format_label`, because files store names as text.
    """
    assets, names = assets.to_flat_index(), names.to_flat_index()
    indices = assets.get_indexer(names)
    is_unmatched = indices < 0
    if is_unmatched.any() and not assets.inferred_type == names.inferred_type == "string":
        text_indices = {format_label(name): index for index, name in enumerate(assets.tolist())}
        indices[is_unmatched] = [
            text_indices.get(format_label(name), -1) for name in names[is_unmatched].tolist()
        ]
    return indices


def get_name_order(names: pd.Index) -> IntArray | None:
    """Return the indices that sort `names`, or None if they are already sorted."""
    if names.inferred_type.startswith(("mixed", "categorical")):
        names = pd.Index([str(name) for name in names])
    return None if names.is_monotonic_increasing else names.argsort()


def require_count(name: str, value: object, minimum: int = 1, alternatives: str = "") -> None:
    """Raise `ValueError` unless `value`, of the parameter `name`, is an integer >= `minimum`.

    `alternatives` lists the parameter's other valid values for the message, such as "'auto' or ".
    """
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < minimum:
        raise ValueError(
            f"{name} must be {alternatives}an integer of at least {minimum}, not {value!r}."
        )
