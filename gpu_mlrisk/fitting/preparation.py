"""The first and last stages of every fit: standardize the returns, and build the result."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from mlrisk_kernels import Backend, BoolArray, FloatArray, IntArray

from .._typing import AssetNames, JsonValue
from ..backends import is_on_device, transfer_array
from ..data.panel import Panel
from ..data.standardization import StandardizedReturns, standardize_returns
from ..model.alignment import get_asset_indices
from ..model.forms import CorrelationForm, insert_entries
from ..model.provenance import build_provenance
from ..model.risk_model import RiskModel
from ..model.serialization import AssetEstimates
from ..validation import build_name_index, get_name_order


@dataclass(frozen=True)
class FitResult:
    """A fitted model, with arrays that are on the device if and only if the returns were.

    Attributes
    ----------
    risk_model : RiskModel
    mean : ndarray of shape (n_assets,)
        Mean return per period.
    labels : ndarray or None
        Cluster labels: (n_iterations, n_samplings, n_assets) for the paper's model, and
        (n_levels, n_assets) for the heterotic model. Cash has the label -1.
    weights : ndarray of shape (n_samplings,) or None
        The sampling weights of the last iteration of the paper's model.
    """

    risk_model: RiskModel
    mean: FloatArray
    labels: IntArray | None = None
    weights: FloatArray | None = None


@dataclass(frozen=True)
class FitInput:
    """The standardized returns on the back end, and what `build_result` needs to wrap a fit.

    Attributes
    ----------
    panel : Panel
        The returns on the back end, in the caller's column order.
    returns_on_device : bool
        Whether the caller's returns were a CuPy array.
    backend : Backend
    asset_order : ndarray of shape (n_risky_assets,) or None
        The column indices of the assets other than cash, sorted by name. None if that is all
        columns in order.
    data : StandardizedReturns
        In `asset_order`, so that the result is bitwise independent of the column order and of cash.
    is_eligible : ndarray of shape (n_risky_assets,)
        True for the assets of the estimation universe, in the order of `data`.
    """

    panel: Panel
    returns_on_device: bool
    backend: Backend
    asset_order: IntArray | None
    data: StandardizedReturns
    is_eligible: BoolArray

    @property
    def n_members(self) -> int:
        """The number of assets from which the factors are estimated."""
        return len(self.data.mean if self.data.member_indices is None else self.data.member_indices)

    @property
    def column_indices(self) -> IntArray | slice:
        """The host index of the columns of `panel` that `data` describes, in its order."""
        return slice(None) if self.asset_order is None else self.asset_order

    def sort_assets(self, array: IntArray) -> IntArray:
        """Reorder the last axis of a host array from the caller's order to that of `data`."""
        return array if self.asset_order is None else array.take(self.asset_order, axis=-1)

    def build_result(
        self,
        form: CorrelationForm,
        is_floored: BoolArray,
        metadata: Mapping[str, JsonValue],
        label_layers: Sequence[IntArray] = (),
        weights: FloatArray | None = None,
    ) -> FitResult:
        """Restore the caller's asset order and cash, and wrap `form`, which this may invalidate.

        `label_layers` holds one array per iteration or level, with the assets on its last axis.
        They are stacked into `FitResult.labels`.
        """
        xp = self.backend.xp
        on_device = self.returns_on_device
        mean = self.data.mean
        estimates = AssetEstimates(
            self.data.volatility,
            self.data.treatment,
            self.data.n_days,
            is_floored,
            self.is_eligible,
            cash=np.zeros(len(mean), bool),
            delisted=np.zeros(len(mean), bool),
            last_price=np.full(len(mean), np.nan),
        )
        # If the only layer is the form's own array, take a view, which is reordered with the form.
        is_view = len(label_layers) == 1 and label_layers[0] is form.get_arrays().get("labels")
        labels: IntArray | None = None
        if label_layers:
            labels = label_layers[0][None] if is_view else xp.stack(label_layers)
        if self.asset_order is not None:
            host_order = np.argsort(self.asset_order)
            inverse_order = xp.asarray(host_order)
            mean = mean[inverse_order]
            estimates = estimates.select_assets(host_order)
            form = form.reorder_assets(inverse_order)
            if labels is not None and not is_view:
                labels = labels.take(inverse_order, axis=-1)
        if (is_cash := self.panel.is_cash) is not None:
            estimates = estimates.insert_cash(is_cash)
            form = form.insert_uncorrelated(is_cash)
            labels = None if labels is None else insert_entries(labels, is_cash, -1, axis=-1)
            cash_indices = np.flatnonzero(is_cash)
            cash_returns = self.panel.values[:, cash_indices]
            is_observed = ~xp.isnan(cash_returns)
            estimates.n_days[cash_indices] = n_days = is_observed.sum(axis=0)
            mean = insert_entries(mean, is_cash)
            total_returns = xp.where(is_observed, cash_returns, 0.0).sum(axis=0)
            mean[cash_indices] = total_returns / xp.maximum(n_days, 1)
        if self.panel.is_delisted is not None:
            estimates = replace(estimates, delisted=self.panel.is_delisted)
        metadata = {**metadata, **build_provenance(self.panel, self.backend)}
        return FitResult(
            RiskModel(self.panel.assets, estimates, form, metadata, on_device),
            transfer_array(mean, on_device),
            None if labels is None else transfer_array(labels, on_device),
            None if weights is None else transfer_array(weights, on_device),
        )


def prepare_fit_input(
    panel: Panel, backend: Backend, estimation: AssetNames | None = None
) -> FitInput:
    """Transfer `panel` to `backend`, sort its risky assets by name, and standardize them.

    `estimation` names the assets from which the factors may be estimated. None is all assets.
    """
    xp = backend.xp
    returns_on_device = is_on_device(panel.values)
    values = transfer_array(panel.values, backend.on_device)
    panel = replace(panel, values=values)
    asset_order = _order_risky_assets(panel)
    host_mask = _build_estimation_mask(panel.assets, estimation)
    if asset_order is not None:
        values = values.take(xp.asarray(asset_order), axis=1)
        host_mask = host_mask[asset_order]
    if not host_mask.any():
        raise ValueError("The estimation universe contains none of the assets in the returns.")
    all_eligible = bool(host_mask.all())
    is_eligible = xp.ones(len(host_mask), bool) if all_eligible else xp.asarray(host_mask)
    with backend.limit_blas_threads():
        data = standardize_returns(values, all_eligible or is_eligible)
    return FitInput(panel, returns_on_device, backend, asset_order, data, is_eligible)


def _order_risky_assets(panel: Panel) -> IntArray | None:
    """Return `FitInput.asset_order`."""
    if panel.is_cash is None:
        return get_name_order(panel.assets)
    risky_indices = np.flatnonzero(~panel.is_cash)
    order = get_name_order(panel.assets[risky_indices])
    return risky_indices if order is None else risky_indices[order]


def _build_estimation_mask(assets: pd.Index, estimation: AssetNames | None) -> BoolArray:
    """Return the (n_assets,) host mask of the estimation universe."""
    mask = np.full(len(assets), estimation is None)
    if estimation is not None:
        mask[get_asset_indices(assets, build_name_index(estimation))] = True
    return mask
