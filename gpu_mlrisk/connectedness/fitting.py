"""Fit a `Network` to returns, from a cold start or from a previous model."""

import numbers
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from mlrisk_kernels import Backend, FloatArray

from .._typing import BackendName, ReturnsLike
from ..backends import choose_backend, is_on_device, require_memory, to_host, transfer_array
from ..data.panel import Panel, validate_returns
from ..data.periods import convert_to_dates
from ..model.provenance import build_provenance
from ..validation import require_count
from .error_scale import estimate_recent_scale, forecast_error_scale
from .network import Network
from .objective import FORMS, LinkForm, Objective, ParameterLayout
from .training import cross_validate_penalties, optimize_parameters
from .training_data import IndexReturnsLike, TrainingData, Weighting, align_index_returns

type Rank = int | Literal["auto", "full"]
type Penalty = float | Literal["cv"]

MAX_FULL_RANK_ASSETS = 300
"""With ``rank="auto"``, the rank is full up to this number of assets, and `AUTO_RANK` beyond."""
AUTO_RANK = 40


@dataclass(frozen=True)
class NetworkConfig:
    """The parameters of `Connectedness`, which documents them. Model files store these names."""

    form: LinkForm
    weighting: Weighting
    rank: Rank
    penalty: Penalty
    max_iter: int
    backend: BackendName

    def build_layout(self, n_assets: int) -> ParameterLayout:
        """Validate `form` and `rank`, and resolve the rank for `n_assets`."""
        if self.form not in FORMS:
            raise ValueError(f"form must be one of {FORMS}, not {self.form!r}.")
        rank = self.rank
        if rank == "auto":
            rank = "full" if n_assets <= MAX_FULL_RANK_ASSETS else AUTO_RANK
        if rank == "full":
            return ParameterLayout(self.form, n_assets + 1 if self.form == "factored" else None)
        require_count("rank", rank, alternatives="'auto', 'full' or ")
        return ParameterLayout(self.form, min(int(rank), n_assets + 1))

    def to_metadata(self) -> dict[str, object]:
        """Return the fields as JSON values. A placeholder replaces a weighting function."""
        parameters = {
            name: value.item() if isinstance(value, np.generic) else value
            for name, value in vars(self).items()
        }
        if callable(self.weighting):
            parameters["weighting"] = "a function"
        return parameters


def fit_network(
    returns: ReturnsLike,
    index: IndexReturnsLike | None,
    config: NetworkConfig,
    previous: Network | None,
) -> Network:
    """Fit to (n_days, n_assets) `returns` and (n_days,) `index` returns.

    A `previous` model supplies the initial parameters of the assets that it contains, and the
    penalty if ``config.penalty`` is "cv".
    """
    panel, index = _sort_inputs(validate_returns(returns), index)
    require_count("max_iter", config.max_iter)
    _validate_penalty(config.penalty)
    layout = config.build_layout(len(panel.assets))
    backend = _select_backend(config.backend, panel, layout)
    raw_data = data = TrainingData.from_panel(panel, index, config.weighting, backend.on_device)

    validation_losses: dict[float, float] = {}
    with backend.limit_blas_threads():
        if config.weighting == "filtered":
            data = raw_data.filter_volatility(panel.periods_per_year)
        if config.penalty != "cv":
            penalty = float(config.penalty)
        elif previous is not None:
            penalty = float(previous.metadata["penalty"])
        else:
            validation_losses = cross_validate_penalties(layout, data)
            penalty = min(validation_losses, key=validation_losses.__getitem__)
        objective = Objective(layout, data, penalty)
        initial_theta = _build_initial_parameters(layout, data, panel.assets, previous)
        theta, losses = optimize_parameters(objective, initial_theta, config.max_iter)
        errors = to_host(Objective(layout, raw_data, penalty).compute_errors(theta))
        scale = forecast_error_scale(errors, to_host(data.observed_mask))
        index_column = to_host(raw_data.index_returns)[:, None]
        index_scale = float(estimate_recent_scale(index_column, np.ones(index_column.shape))[0])

    metadata = {
        "estimator": "Connectedness",
        "parameters": config.to_metadata(),
        "rank": layout.rank,
        "penalty": penalty,
        "cv_losses": [list(pair) for pair in validation_losses.items()],
        "losses": losses,
        "index_scale": index_scale,
        **build_provenance(panel, backend),
    }
    return Network(panel.assets, to_host(theta), scale, metadata)


def _sort_inputs(panel: Panel, index: IndexReturnsLike | None) -> tuple[Panel, FloatArray | None]:
    """Put the oldest day first. An unlabeled `index` is in the row order of `panel`."""
    index_returns = None if index is None else align_index_returns(index, panel)
    dates = convert_to_dates(panel.dates)
    if dates is None or dates.is_monotonic_increasing:
        return panel, index_returns
    order = dates.argsort(kind="stable")
    return panel.select_rows(order), None if index_returns is None else index_returns[order]


def _validate_penalty(penalty: object) -> None:
    if penalty != "cv" and not (isinstance(penalty, numbers.Real) and 0 <= float(penalty) < np.inf):
        raise ValueError(f"penalty must be 'cv' or a number of at least 0, not {penalty!r}.")


def _select_backend(name: BackendName, panel: Panel, layout: ParameterLayout) -> Backend:
    """Load the back end, and raise `MemoryError` if the fit would exceed its free memory."""
    n_assets = len(panel.assets)
    n_columns = layout.count_columns(n_assets)
    backend = choose_backend(
        name,
        work=panel.values.size * n_columns,
        on_device=is_on_device(panel.values),
        compiled=False,
    )
    required_bytes = 8 * (16 * panel.values.size + 32 * n_assets * n_columns)
    require_memory(backend, required_bytes, f"Fitting {n_assets:,} assets", "Use a lower rank.")
    return backend


def _build_initial_parameters(
    layout: ParameterLayout, data: TrainingData, assets: pd.Index, previous: Network | None
) -> FloatArray:
    """Return the initial `theta`, on the same device as `data`."""
    on_device = is_on_device(data.index_returns)
    if previous is not None and previous.layout == layout and previous.assets.equals(assets):
        return transfer_array(previous.theta, on_device)
    theta = to_host(layout.initialize_parameters(data))
    if previous is not None:
        _copy_previous_parameters(theta, layout, assets, previous)
    return transfer_array(theta, on_device)


def _copy_previous_parameters(
    theta: FloatArray, layout: ParameterLayout, assets: pd.Index, previous: Network
) -> None:
    """Overwrite `theta` for the assets that `previous` contains, if the layouts are compatible."""
    if previous.layout.form != layout.form or bool(previous.layout.rank) != bool(layout.rank):
        return
    indexer = previous.assets.get_indexer(assets)
    rows = np.flatnonzero(indexer >= 0)
    previous_rows = indexer[rows]
    if layout.rank is None:
        theta[rows, :2] = previous.theta[previous_rows, :2]
        theta[np.ix_(rows, 2 + rows)] = previous.theta[np.ix_(previous_rows, 2 + previous_rows)]
    elif layout.form == "factored" or layout == previous.layout:
        first_link_column = 2 if layout.form == "direct" else 1
        theta[:, first_link_column:] /= 100  # new assets start with links near 0
        n_columns = min(theta.shape[1], previous.theta.shape[1])
        rows = np.append(rows, -1)  # the last row belongs to the market index
        previous_rows = np.append(previous_rows, -1)
        theta[rows, :n_columns] = previous.theta[previous_rows, :n_columns]
