"""The paper's model: the average of factor models on many k-means clusterings."""

from dataclasses import replace

from .._typing import JsonValue
from .averaging import floor_specific_variance
from .batching import BatchRunner
from .config import FitConfig
from .context import FitContext
from .preparation import FitInput, FitResult
from .samplings import SamplingFitter
from .tail import deform_tail
from .warm_start import prepare_warm_start


def count_progress_steps(config: FitConfig) -> int:
    """Return the sum of the counts that a fit passes to `progress`: two stages per sampling."""
    return 2 * config.n_samplings * config.n_iterations


def estimate_work(config: FitConfig, n_days: int, n_assets: int) -> int:
    """Return the multiply-adds of one k-means pass over all samplings."""
    return n_days * n_assets * config.resolve_cluster_count(n_assets) * config.n_samplings


def fit_ml_model(fit_input: FitInput, config: FitConfig, context: FitContext) -> FitResult:
    """Run the iterations, floor the specific variances, and deform the tail if there is one."""
    backend = fit_input.backend
    warm_start = prepare_warm_start(
        context.previous,
        fit_input,
        config.estimator_name,
        config.n_samplings,
        config.resolve_cluster_count(fit_input.n_members),
        is_auto_count=config.n_clusters == "auto",
        reassign=True,
    )
    if config.fixed_labels is not None:
        config = replace(config, clusterer=fit_input.sort_assets(config.fixed_labels))
    context.progress("prepare", 0)

    runner = BatchRunner(backend, config.n_samplings, context.progress, context.client)
    fitter = SamplingFitter(runner, fit_input.data, config)
    with backend.limit_blas_threads():
        ensemble, weights = fitter.average_first_iteration(fitter.fit_factor_models(warm_start))
        label_layers = [ensemble.labels]
        for iteration in range(1, config.n_iterations):
            ensemble, weights = fitter.fit_later_iteration(iteration, ensemble)
            label_layers.append(ensemble.labels)
        ensemble, is_floored = floor_specific_variance(ensemble)
        form = deform_tail(ensemble, config.tail) if config.tail else ensemble

    metadata: dict[str, JsonValue] = {
        "estimator": config.estimator_name,
        "parameters": config.to_record(),
        "n_clusters": ensemble.factors.shape[1],
        "age": warm_start.age if warm_start else 0,
    }
    return fit_input.build_result(form, is_floored, metadata, label_layers, weights)
