"""The one entry point from returns to a fitted model, under the estimators and the commands."""

from collections.abc import Callable
from dataclasses import dataclass

from mlrisk_kernels import Backend

from .._typing import ReturnsLike
from ..backends import choose_backend, is_on_device
from ..data.panel import Panel, build_fit_panel, build_panel
from . import adaptive, heterotic, machine_learning, memory, statistical
from .config import AdaptiveConfig, FitConfig, HeteroticConfig, ModelConfig, StatisticalConfig
from .context import FitContext
from .preparation import FitInput, FitResult, prepare_fit_input


@dataclass(frozen=True)
class ModelStages[Config: ModelConfig]:
    """The functions in which the models differ. Each receives a validated config.

    Attributes
    ----------
    estimate_work : callable
        Maps (config, n_days, n_assets) to the operation count that selects an "auto" back end.
    estimate_memory : callable
        Maps (config, backend, n_days, n_assets) to the peak memory of the fit.
    fit : callable
        Fits the model to the standardized returns.
    """

    estimate_work: Callable[[Config, int, int], int]
    estimate_memory: Callable[[Config, Backend, int, int], memory.MemoryEstimate]
    fit: Callable[[FitInput, Config, FitContext], FitResult]


ML_STAGES = ModelStages(
    machine_learning.estimate_work, memory.estimate_ml_memory, machine_learning.fit_ml_model
)
ADAPTIVE_STAGES = ModelStages(
    adaptive.estimate_work, adaptive.estimate_memory, adaptive.fit_adaptive_model
)
STATISTICAL_STAGES = ModelStages(
    statistical.estimate_work, statistical.estimate_memory, statistical.fit_statistical_model
)
HETEROTIC_STAGES = ModelStages(
    heterotic.estimate_work, heterotic.estimate_memory, heterotic.fit_heterotic_model
)


def fit_model(
    returns: ReturnsLike, config: ModelConfig, context: FitContext | None = None
) -> FitResult:
    """Fit the model that `config` describes.

    Parameters
    ----------
    returns : array-like or DataFrame of shape (n_days, n_assets)
        Returns per period. NaN is a missing value. Dated rows may be in any order.
    config : FitConfig, AdaptiveConfig, StatisticalConfig or HeteroticConfig
        Its type selects the model, and its fields are the model's parameters.
    context : FitContext, optional
        The progress callback, Dask client, previous model, estimation universe and cash assets.

    Returns
    -------
    FitResult
        The risk model, the mean returns, and the model's cluster labels and sampling weights.

    Raises
    ------
    ValueError
        If `returns` or `config` is invalid, or the model does not support a field of `context`.
    MemoryError
        If the estimated peak memory exceeds the back end's free memory.
    BackendUnavailableError
        If `config.backend` cannot run on this machine.
    """
    context = context or FitContext()
    panel = build_panel(returns)
    cash = context.cash
    if cash is None and context.previous is not None:
        cash = panel.assets[panel.assets.isin(context.previous.cash)]
    panel = build_fit_panel(panel, () if cash is None else cash)
    match config := config.validate_parameters(panel.assets):
        case FitConfig():
            return _run_stages(ML_STAGES, panel, config, context)
        case AdaptiveConfig():
            return _run_stages(ADAPTIVE_STAGES, panel, config, context)
        case StatisticalConfig():
            return _run_stages(STATISTICAL_STAGES, panel, config, context)
        case HeteroticConfig():
            return _run_stages(HETEROTIC_STAGES, panel, config, context)


def _run_stages[Config: ModelConfig](
    stages: ModelStages[Config], panel: Panel, config: Config, context: FitContext
) -> FitResult:
    """Select the back end, check its memory, standardize the returns, and fit."""
    _require_supported_context(config, context)
    n_days, n_assets = panel.values.shape
    returns_on_device = is_on_device(panel.values)
    work = stages.estimate_work(config, n_days, n_assets)
    backend = choose_backend(config.backend, work=work, on_device=returns_on_device)
    memory_estimate = stages.estimate_memory(config, backend, n_days, n_assets)
    memory.require_fit_memory(backend, n_assets, memory_estimate)

    return stages.fit(prepare_fit_input(panel, backend, context.estimation), config, context)


def _require_supported_context(config: ModelConfig, context: FitContext) -> None:
    """Reject `previous` and `estimation` unless an asset's loadings depend on its clusters only."""
    is_supported = (
        config.supports_warm_start
        if isinstance(config, FitConfig)
        else isinstance(config, AdaptiveConfig)
    )
    if not is_supported and (context.previous is not None or context.estimation is not None):
        raise ValueError(
            "previous and estimation need the adaptive model, or the ml model with n_iterations=1, "
            "no tail, clusterer=None, and weights that are 'equal', 'distance' or numbers."
        )
