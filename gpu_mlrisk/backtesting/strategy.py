"""The arguments of `rebalance` over a whole backtest, and their values on one date."""

import inspect
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
import pandas as pd

from mlrisk_kernels import FloatArray

from .._typing import JsonValue
from ..optimization.accounts import find_account_names
from ..optimization.infeasibility import PARAMETER_NAMES
from ..optimization.rebalancing import rebalance
from ..validation import build_name_index, format_names, match_names
from .dated_values import DatedValues, DatedValuesLike, find_asset_columns

COST_NAMES = ("linear_cost", "impact_cost", "borrow_cost")
NUMBER_NAMES = ("risk_aversion", "holding_periods", *PARAMETER_NAMES.values())
OPTION_NAMES = frozenset(inspect.signature(rebalance).parameters) - {"risk"}


@dataclass(frozen=True)
class Strategy:
    """The user's inputs, aligned with the N columns of the price table `close`.

    Attributes
    ----------
    close : DataFrame of shape (n_days, N)
    signal : DatedValues
        The expected returns.
    benchmark : DatedValues, "equal" or None
    costs : dict of str to DatedValues
        Those of `COST_NAMES` that are given.
    bounds : (DatedValues, DatedValues)
    frozen : Index
    initial_holdings : ndarray of shape (N,)
    options : dict
        The other keywords of `rebalance`.
    """

    close: pd.DataFrame
    signal: DatedValues
    benchmark: DatedValues | Literal["equal"] | None
    costs: dict[str, DatedValues]
    bounds: tuple[DatedValues, DatedValues]
    frozen: pd.Index
    initial_holdings: FloatArray
    options: dict[str, Any]

    @classmethod
    def from_options(
        cls,
        close: pd.DataFrame,
        expected_returns: DatedValuesLike,
        signal_lag: int,
        rebalance_options: Mapping[str, Any],
    ) -> Self:
        """Validate and align the keywords of `rebalance`."""
        options = dict(rebalance_options)
        signal = DatedValues.from_input(expected_returns, close, "expected_returns", signal_lag)
        benchmark = options.pop("benchmark", None)
        if isinstance(benchmark, str):
            if benchmark != "equal":
                raise ValueError(f"benchmark must be weights or 'equal', not {benchmark!r}.")
        elif benchmark is not None:
            benchmark = DatedValues.from_input(benchmark, close, "benchmark")
        costs = {
            name: DatedValues.from_input(options.pop(name), close, name)
            for name in COST_NAMES
            if name in options
        }
        bounds = options.pop("bounds", None) or (None, None)
        if not (isinstance(bounds, tuple | list) and len(bounds) == 2):
            raise ValueError("bounds must be a pair (lower, upper), such as (-0.02, 0.02).")
        lower, upper = (
            DatedValues.from_input(default if bound is None else bound, close, "bounds")
            for bound, default in zip(bounds, (-np.inf, np.inf), strict=True)
        )
        frozen = options.pop("frozen", ())
        if isinstance(frozen, pd.Series) and frozen.dtype == bool:
            frozen = frozen.index[frozen]
        indices = find_asset_columns(close.columns, build_name_index(frozen), "frozen")
        holdings = options.pop("holdings", None)
        if isinstance(holdings, pd.DataFrame):
            raise ValueError("holdings must be the weights of one account, as a Series or a dict.")
        initial = DatedValues.from_input(0.0 if holdings is None else holdings, close, "holdings")
        for name in "groups", "neutral":
            if isinstance(options.get(name), np.ndarray | list):
                raise ValueError(f"{name} must be labeled by asset, because the universe changes.")
        numbers = [options.get(name) for name in NUMBER_NAMES]
        budget = options.get("budget")
        numbers += budget if isinstance(budget, tuple) else [budget]
        if find_account_names((), numbers) is not None:
            raise ValueError("backtest simulates one account: each limit must be one number.")
        return cls(
            close,
            signal,
            benchmark,
            costs,
            (lower, upper),
            close.columns[indices[indices >= 0]],
            np.nan_to_num(initial.values[0]),
            options,
        )

    @property
    def first_row(self) -> int:
        """The row index of the first close at which every dated input has a value."""
        inputs = self.signal, self.benchmark, *self.costs.values(), *self.bounds
        return max(int(values.rows[0]) for values in inputs if isinstance(values, DatedValues))

    def compute_benchmark(self, row: int, universe: pd.Index) -> FloatArray:
        """Return the (N,) weights at the close of `row`: 0 without a benchmark or a close."""
        if self.benchmark is None:
            return np.zeros(self.close.shape[1])
        is_modeled = self.close.columns.isin(universe)
        weights = is_modeled.astype(float)
        if isinstance(self.benchmark, DatedValues):
            weights = self.benchmark.get_values(row)
            weights = np.where(np.isnan(weights + self.close.to_numpy()[row]), 0, weights)
        if not 0 < weights[is_modeled].sum() < np.inf:
            raise ValueError("The weights of benchmark in the universe must have a positive sum.")
        normalized: FloatArray = weights / weights.sum()
        return normalized

    def get_borrow_cost(self, row: int) -> FloatArray:
        """Return the (N,) cost per period of a unit held short, at the close of `row`."""
        if "borrow_cost" not in self.costs:
            return np.zeros(self.close.shape[1])
        return np.nan_to_num(self.costs["borrow_cost"].get_values(row))

    def build_keywords(self, row: int, universe: pd.Index) -> dict[str, Any]:
        """Return the keywords of `rebalance`, except `holdings`, at the close of `row`."""
        assets = self.close.columns

        def select_universe(values: FloatArray, default: float) -> pd.Series:
            return pd.Series(values, assets).reindex(universe).fillna(default)

        lower, upper = (bound.get_values(row) for bound in self.bounds)
        keywords = self.options | {
            "expected_returns": select_universe(self.signal.get_values(row), 0.0),
            "bounds": (select_universe(lower, -np.inf), select_universe(upper, np.inf)),
            "frozen": self.frozen[self.frozen.isin(universe)],
        }
        for name, cost in self.costs.items():
            keywords[name] = pd.Series(cost.get_values(row), assets).dropna()
        if self.benchmark is not None:
            benchmark = select_universe(self.compute_benchmark(row, universe), 0.0)
            keywords["benchmark"] = benchmark / benchmark.sum()
        if isinstance(group_bounds := keywords.get("group_bounds"), tuple | list):
            absent_groups = _find_absent_groups(keywords.get("groups"), universe)
            keywords["group_bounds"] = [_drop_keys(bound, absent_groups) for bound in group_bounds]
        return keywords


def _find_absent_groups(groups: Any, universe: pd.Index) -> set[Hashable]:
    """Return every name in `group_bounds` for the labels that no asset of `universe` has."""
    table = pd.DataFrame(pd.Series(groups) if isinstance(groups, Mapping) else groups)

    def collect_names(rows: pd.DataFrame) -> set[Hashable]:
        return {
            name
            for column, labels in rows.items()
            for label in labels.dropna().unique()
            for name in (label, str(label), (column, label), f"{column}={label}")
        }

    is_present = match_names(universe, table.index) >= 0
    return collect_names(table) - collect_names(table[is_present])


def _drop_keys(bound: object, keys: set[Hashable]) -> object:
    if not isinstance(bound, pd.Series | Mapping):
        return bound
    return {key: value for key, value in bound.items() if key not in keys}


def validate_option_names(rebalance_options: Mapping[str, Any]) -> None:
    """Raise `TypeError` for a keyword that `rebalance` does not have."""
    if unknown := sorted(rebalance_options.keys() - OPTION_NAMES):
        raise TypeError(f"backtest got unexpected keyword arguments: {format_names(unknown)}.")


def describe_option(value: object) -> JsonValue:
    """Return a keyword's value for `Comparison.settings`. A table is replaced with its type."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float):
        return value if np.isfinite(value) else None
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, tuple | list):
        return [describe_option(item) for item in value]
    return "table"
