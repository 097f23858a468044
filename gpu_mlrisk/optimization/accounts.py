"""Align the holdings and the costs of C accounts with a model."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from mlrisk_kernels import BoolArray, FloatArray

from ..validation import format_names, match_names
from .constraints import AssetValues, align_asset_values, get_table_columns
from .problem import PortfolioNames


def find_account_names(
    asset_arguments: Iterable[object], account_arguments: Iterable[object]
) -> PortfolioNames | None:
    """Return the accounts of a batch, or None if every argument describes a single account.

    `asset_arguments` have a row per asset and may have a column per account. `account_arguments`
    are numbers, or have one value per account. The first labeled argument gives the names.
    """
    found = [names for value in asset_arguments if (names := get_table_columns(value)) is not None]
    for value in account_arguments:
        if isinstance(value, pd.Series | Mapping):
            found.append(pd.Index(value.keys()))
        elif np.ndim(np.asarray(value)):
            found.append(range(np.size(np.asarray(value))))
    return max(found, key=lambda names: (len(names) > 1, isinstance(names, pd.Index)), default=None)


@dataclass(frozen=True)
class Universe:
    """The N assets of a model, followed by the held assets that are not in it.

    Attributes
    ----------
    assets : Index
        All of their names.
    n_modeled : int
        N.
    account_names : Index or range
        The C accounts, with which the columns of a table are aligned.
    """

    assets: pd.Index
    n_modeled: int
    account_names: PortfolioNames

    @classmethod
    def from_holdings(
        cls, assets: pd.Index, holdings: AssetValues | None, account_names: PortfolioNames
    ) -> Self:
        """Append to the model's `assets` those that only labeled `holdings` have."""
        n_modeled = len(assets)
        if isinstance(holdings, Mapping):
            holdings = pd.Series(holdings, dtype=float)
        if isinstance(holdings, pd.Series | pd.DataFrame) and not holdings.index.equals(assets):
            is_unknown = match_names(assets, holdings.index) < 0
            if is_unknown.sum() > 1 and is_unknown.all():
                raise ValueError(
                    f"holdings: The model has none of the assets {format_names(holdings.index)}. "
                    f"Its names are such as {format_names(assets[:3])}."
                )
            if is_unknown.any():
                assets = assets.append(holdings.index[is_unknown].unique())
        return cls(assets, n_modeled, account_names)

    @property
    def is_unmodeled(self) -> BoolArray:
        """The mask of the assets that are not in the model."""
        return np.arange(len(self.assets)) >= self.n_modeled

    def align_weights(self, weights: AssetValues | None, parameter_name: str) -> FloatArray:
        """Return (1 or C, n_assets) values. Omitted assets have 0, as has everything for None."""
        if weights is None:
            return np.zeros((1, len(self.assets)))
        return align_asset_values(
            self.assets, weights, parameter_name, self.account_names, is_optional=True
        )

    def align_cost(
        self, cost: AssetValues, parameter_name: str, is_optional: BoolArray | bool
    ) -> FloatArray:
        """Return (1 or C, n_assets) non-negative costs.

        Labeled input may omit the unmodeled assets, which get the mean cost, and the modeled ones
        in the (N,) mask `is_optional`, which get 0. Its other names are ignored.
        """
        modeled, unmodeled = self.assets[: self.n_modeled], self.assets[self.n_modeled :]
        cost = pd.Series(cost, dtype=float) if isinstance(cost, Mapping) else cost
        values = align_asset_values(
            modeled,
            drop_unknown_assets(modeled, cost),
            parameter_name,
            self.account_names,
            is_optional=is_optional,
        )
        if len(unmodeled):
            others = np.full((1, len(unmodeled)), values.mean())
            if isinstance(cost, pd.Series | pd.DataFrame):
                others = align_asset_values(
                    unmodeled,
                    cost[cost.index.isin(unmodeled)],
                    parameter_name,
                    self.account_names,
                    default=float(values.mean()),
                    is_optional=True,
                )
            values = np.hstack([values, np.broadcast_to(others, (len(values), len(unmodeled)))])
        if (is_negative := (values < 0).any(axis=0)).any():
            raise ValueError(
                f"{parameter_name} is negative for {format_names(self.assets[is_negative])}."
            )
        return values


def drop_unknown_assets(assets: pd.Index, values: AssetValues) -> AssetValues:
    """Return labeled `values` without the rows that are not among `assets`."""
    values = pd.Series(values, dtype=float) if isinstance(values, Mapping) else values
    if not isinstance(values, pd.Series | pd.DataFrame) or values.index.equals(assets):
        return values
    return values[match_names(assets, values.index) >= 0]
