"""Validate the arguments that the optimizers share, and convert them to arrays."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import cast

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from mlrisk_kernels import BoolArray, FloatArray, load_backend

from .._typing import ConvertibleFrame, WeightsLike
from ..backends import to_host
from ..model.alignment import AlignedVectors, Vectors, get_asset_indices
from ..model.risk_model import RiskModel
from ..validation import format_names, match_names
from .infeasibility import Conflict, InfeasibleError, format_portfolio_prefix
from .problem import PortfolioNames, Problem, stack_columns

type AssetValues = float | Vectors
"""One number, one per asset, or one per asset and portfolio."""
type AccountValues = float | pd.Series | Mapping[Hashable, float] | ArrayLike
"""One number, or one per portfolio."""
type Bounds = tuple[AssetValues | None, AssetValues | None] | list[AssetValues | None]


@dataclass(frozen=True)
class LinearLimits:
    """The `names`, the (E, N) `exposures` and the (1, E) or (C, E) limits of E constraints."""

    names: list[Hashable]
    exposures: FloatArray
    lower: FloatArray
    upper: FloatArray


def require_risk_model(risk: object) -> None:
    """Raise `TypeError` unless `risk` is a `RiskModel`."""
    if not isinstance(risk, RiskModel):
        raise TypeError(
            f"Expected a RiskModel, such as fit.risk_model_, not {type(risk).__name__}."
        )


def get_table_columns(values: object) -> PortfolioNames | None:
    """Return the portfolios' names if `values` has a column per portfolio, and otherwise None."""
    if hasattr(values, "columns"):
        return pd.Index(values.columns) if isinstance(values.columns, list) else values.columns
    if isinstance(values, Mapping):
        return None
    shape = values.shape if hasattr(values, "shape") else np.shape(cast(FloatArray, values))
    return range(shape[1]) if len(shape) == 2 else None


def find_excluded_assets(risk: RiskModel, include_delisted: bool) -> BoolArray:
    """Return the (N,) mask of the assets that get only the weight that their bounds force."""
    return risk.assets.isin([] if include_delisted else risk.delisted)


def align_asset_values(
    assets: pd.Index,
    values: AssetValues | WeightsLike,
    parameter_name: str,
    portfolio_names: PortfolioNames | None = None,
    *,
    default: float = 0.0,
    is_optional: BoolArray | bool = False,
) -> FloatArray:
    """Return `values` as a (1, N) or (C, N) host array. Errors name `parameter_name`.

    Labeled input may omit the assets in the mask `is_optional`, which get `default`. A partial mask
    also accepts NaN for them. Values may be infinite only if `default` is. If `portfolio_names` is
    given, a table must have those columns or a single one.
    """
    if np.isscalar(values):
        values = np.full(len(assets), values)
    elif isinstance(values, Mapping):
        values = pd.Series(values, dtype=float)
    elif portfolio_names is not None and hasattr(values, "columns"):
        table = cast(pd.DataFrame, values)  # or a Polars frame, which selects columns the same way
        if set(table.columns) == set(portfolio_names):
            values = table[list(portfolio_names)]
        elif table.shape[1] > 1 and not isinstance(portfolio_names, range):
            raise ValueError(
                f"{parameter_name} must have the columns {format_names(list(portfolio_names))}, "
                f"not {format_names(list(table.columns))}."
            )
    try:
        if isinstance(values, pd.Series | pd.DataFrame) and np.any(is_optional):
            values = _fill_optional_assets(assets, values, default, is_optional)
        aligned = AlignedVectors.from_input(
            cast(Vectors, values),
            assets,
            load_backend("numpy"),
            require_all_assets=True,
            allow_infinite=bool(np.isinf(default)),
        )
    except ValueError as error:
        raise ValueError(f"{parameter_name}: {error}") from None
    rows = np.ascontiguousarray(to_host(aligned.columns).T)
    if portfolio_names is not None and len(rows) not in (1, len(portfolio_names)):
        raise ValueError(
            f"{parameter_name} has {len(rows)} columns for {len(portfolio_names)} portfolios."
        )
    return rows


def _fill_optional_assets(
    assets: pd.Index,
    values: pd.Series | pd.DataFrame,
    default: float,
    is_optional: BoolArray | bool,
) -> pd.DataFrame:
    frame = pd.DataFrame(values)
    is_listed = np.ones(len(assets), bool)
    if not frame.index.equals(assets):
        indices = get_asset_indices(assets, frame.index)
        is_listed = np.isin(np.arange(len(assets)), indices)
        frame = frame.set_axis(assets[indices]).reindex(assets, fill_value=default)
    if is_optional is not True:
        frame = frame.mask(frame.isna() & np.asarray(is_optional)[:, None], default)
    return frame if is_optional is True else frame[is_listed | is_optional]


def align_portfolio_values(
    values: object, parameter_name: str, portfolio_names: PortfolioNames
) -> FloatArray:
    """Return a number, or one per portfolio, as a (C,) array. Labeled input is aligned by name."""
    if isinstance(values, pd.Series | Mapping):
        values = pd.Series(values).reindex(portfolio_names)
    array = np.asarray(to_host(values), float).ravel()
    if len(array) not in (1, len(portfolio_names)) or np.isnan(array).any():
        raise ValueError(
            f"{parameter_name} must be a number, or one for each of the "
            f"{len(portfolio_names):,} portfolios, and not NaN."
        )
    return np.resize(array, len(portfolio_names))


def build_weight_bounds(
    assets: pd.Index,
    portfolio_names: PortfolioNames,
    bounds: Bounds | None,
    long_only: bool,
    is_excluded: BoolArray,
) -> tuple[FloatArray, FloatArray]:
    """Return the lower and upper bounds on the weights, both (1, N) or both (C, N).

    An asset in the mask `is_excluded` is fixed at the weight nearest to 0 within `bounds`.
    """
    if bounds is not None and not (isinstance(bounds, tuple | list) and len(bounds) == 2):
        raise ValueError("bounds must be a pair (lower, upper), such as (-0.02, 0.02).")
    lower, upper = (
        np.full((1, len(assets)), default)
        if bound is None
        else align_asset_values(
            assets, bound, "bounds", portfolio_names, default=default, is_optional=True
        )
        for bound, default in zip(bounds or (None, None), (-np.inf, np.inf), strict=True)
    )
    if long_only:
        lower = np.maximum(lower, 0)
    is_empty = ((lower > upper) | (lower == np.inf) | (upper == -np.inf)).any(axis=0)
    if is_empty.any():
        raise InfeasibleError(f"The bounds allow no weight for {format_names(assets[is_empty])}.")
    nearest_zero = np.clip(0, lower, upper)
    return np.where(is_excluded, nearest_zero, lower), np.where(is_excluded, nearest_zero, upper)


def expand_exposures(
    assets: pd.Index, table: WeightsLike, parameter_name: str
) -> tuple[list[tuple[Hashable, Hashable]], FloatArray]:
    """Return the (column, label) and the (N,) exposure of each of E rows, as a list and (E, N).

    A numeric or Boolean column is one exposure, with the label None. Any other column gives one
    indicator per label. Labels may omit assets, and a table may have assets outside `assets`.
    """
    if hasattr(table, "to_pandas"):
        table = cast(ConvertibleFrame, table).to_pandas().set_axis(assets)
    if isinstance(table, Mapping):
        table = pd.Series(table)
    if isinstance(table, pd.Series | pd.DataFrame):
        frame = pd.DataFrame(table)
        if not frame.index.equals(assets):
            frame = frame[match_names(assets, frame.index) >= 0]
            if frame.empty:
                raise ValueError(f"{parameter_name}: No asset name matches one of the model.")
    else:
        frame = pd.DataFrame(to_host(table))
        if len(frame) != len(assets):
            raise ValueError(f"{parameter_name} has {len(frame)} rows for {len(assets)} assets.")
        frame.index = assets
    keys: list[tuple[Hashable, Hashable]] = []
    rows: list[FloatArray] = [np.zeros((0, len(assets)))]
    for name, column in frame.items():
        if column.dtype.kind in "biuf":
            keys.append((name, None))
            rows.append(align_asset_values(assets, column.astype(float), parameter_name))
            continue
        codes, labels = pd.factorize(column, sort=True)
        asset_codes = np.full(len(assets), -1)
        asset_codes[get_asset_indices(assets, frame.index)] = codes
        keys += [(name, label) for label in labels]
        rows.append((asset_codes == np.arange(len(labels))[:, None]).astype(float))
    return keys, np.concatenate(rows)


def build_equalities(
    assets: pd.Index,
    budget_range: tuple[FloatArray, FloatArray] | None,
    neutral: WeightsLike | None,
) -> list[LinearLimits]:
    """Return the limits of `neutral`, and of the budget, given its (C,) lower and upper limit."""
    limits = []
    if budget_range is not None:
        lower, upper = budget_range
        if (np.isinf(lower) & (lower == upper)).any() or (lower > upper).any():
            raise ValueError("budget must be a finite number, or a range from lower to upper.")
        ones = np.ones((1, len(assets)))
        limits.append(LinearLimits(["budget"], ones, lower[:, None], upper[:, None]))
    if neutral is not None:
        keys, exposures = expand_exposures(assets, neutral, "neutral")
        names: list[Hashable] = [
            f"neutral {column if label is None else label}" for column, label in keys
        ]
        zeros = np.zeros((1, len(keys)))
        limits.append(LinearLimits(names, exposures, zeros, zeros))
    return limits


def build_problem(
    portfolio_names: PortfolioNames,
    expected_returns: FloatArray,
    bounds: tuple[FloatArray, FloatArray],
    limits: list[LinearLimits],
) -> Problem:
    """Combine aligned arguments into a `Problem` without costs."""
    n_assets = expected_returns.shape[1]
    no_limits = np.zeros((len(portfolio_names), 0))
    problem = Problem(
        portfolio_names,
        expected_returns,
        *bounds,
        np.concatenate([np.zeros((0, n_assets)), *(limit.exposures for limit in limits)]),
        tuple(name for limit in limits for name in limit.names),
        stack_columns([no_limits, *(limit.lower for limit in limits)]),
        stack_columns([no_limits, *(limit.upper for limit in limits)]),
    )
    if "budget" in problem.limit_names:
        _require_attainable_budget(problem, problem.limit_names.index("budget"))
    return problem


def _require_attainable_budget(problem: Problem, limit_index: int) -> None:
    lower, upper = problem.limit_lower[:, limit_index], problem.limit_upper[:, limit_index]
    min_sums, max_sums = (
        np.resize(b.sum(axis=1), len(lower)) for b in (problem.lower, problem.upper)
    )
    budgets = np.clip(min_sums, lower, upper)
    sums = np.clip(budgets, min_sums, max_sums)
    if (is_unattainable := ~np.isclose(sums, budgets, rtol=1e-13, atol=0)).any():
        index = int(is_unattainable.argmax())
        prefix = format_portfolio_prefix(problem, index)
        raise InfeasibleError(
            f"{prefix}The budget requires the weights to sum to {budgets[index]:g}, but within the "
            f"bounds their sum ranges from {min_sums[index]:g} to {max_sums[index]:g}.",
            Conflict(prefix, {"budget": budgets[index]}, {"budget": sums[index]}, ("bounds",)),
        )
