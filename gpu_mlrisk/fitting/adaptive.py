"""The paper's samplings on rescaled returns, shrunk and blended as the held-out days favor.

docs/adaptive.md has the rules and the evidence.
"""

from dataclasses import asdict, dataclass, replace
from functools import cached_property

import numpy as np

from mlrisk_kernels import Backend, FloatArray, IntArray

from .._typing import JsonValue
from ..calibration.rescaling import rescale_with_term_structure
from ..data.panel import Panel
from ..data.standardization import NoVarianceError, Treatment
from ..model.risk_model import Fold
from ..model.term_structure import METADATA_KEY
from .averaging import FactorModels
from .batching import BatchRunner, ignore_progress, scale_progress
from .config import AdaptiveConfig, FitConfig
from .context import FitContext
from .linking.stage import link_assets
from .memory import MemoryEstimate, get_bytes_per_label
from .preparation import FitInput, FitResult, prepare_fit_input
from .rules import CandidateGrid, Rules, compute_cluster_count
from .sample_correlations import (
    blend_sample_correlations,
    compute_shrunk_loadings,
    compute_unshrunk_loadings,
)
from .samplings import SamplingFitter
from .selection import compute_candidate_returns
from .shrinkage import build_shrunk_ensemble
from .warm_start import WarmStart, compute_lifetime, prepare_warm_start

N_FOLDS = 4
SAMPLINGS_PER_FOLD_SAMPLING = 5
MIN_SELECTION_DAYS = 42
"""A shorter window uses the prior rules: its held-out days cannot rank the candidates."""
LARGE_WINDOW_SIZE = 400_000
"""From this many returns, the candidates differ enough for every other fold to rank them."""
FEATURE_RANK = 32
MIN_PROJECTION_ASSETS = 800
"""From this many members, fine clusterings use only `FEATURE_RANK` principal components."""
N_PROGRESS_STEPS = 200
"""The sum of the counts that a fit with all its folds passes to `progress`."""


def compute_sampling_count(n_days: int) -> int:
    """Return 100 up to 22 days, falling to 30 at 252: a longer window has less clustering noise."""
    return min(100, max(30, round(476 / n_days**0.5)))


def estimate_work(config: AdaptiveConfig, n_days: int, n_assets: int) -> int:
    """Return the multiply-adds of one k-means pass over the samplings of the main model."""
    n_clusters = compute_cluster_count(n_assets, n_days)
    return n_days * n_assets * n_clusters * compute_sampling_count(n_days)


def estimate_memory(
    config: AdaptiveConfig, backend: Backend, n_days: int, n_assets: int
) -> MemoryEstimate:
    """Estimate the peak memory of the main model and its folds."""
    n_samplings = compute_sampling_count(n_days) * (2 if n_days < MIN_SELECTION_DAYS else 3)
    factor_bytes = 8 * n_samplings * compute_cluster_count(n_assets, n_days) * min(n_days, n_assets)
    return MemoryEstimate(
        n_assets * (get_bytes_per_label(backend) * n_samplings + 140 * n_days) + factor_bytes
    )


@dataclass(frozen=True)
class _WindowFitter:
    """Fits the models of one window of rescaled returns: all days, or those of a fold."""

    fit_input: FitInput
    runner: BatchRunner
    config: AdaptiveConfig

    @cached_property
    def sample_loadings(self) -> FloatArray:
        return compute_shrunk_loadings(self.fit_input.data)

    def count_clusters(self, is_coarse: bool) -> int:
        n_days = len(self.fit_input.panel.values)
        return compute_cluster_count(self.fit_input.n_members, n_days, is_coarse)

    def fit_samplings(
        self, is_coarse: bool, warm_start: WarmStart | None = None, is_reported: bool = True
    ) -> FactorModels:
        runner = self.runner if is_reported else replace(self.runner, progress=ignore_progress)
        if warm_start is not None:
            runner = replace(runner, n_samplings=len(warm_start.previous_labels))
        config = FitConfig(
            self.count_clusters(is_coarse),
            runner.n_samplings,
            random_state=self.config.random_state,
        )
        # The coarse clusterings are for weak correlations, which the leading components miss.
        is_projected = not is_coarse and self.fit_input.n_members >= MIN_PROJECTION_ASSETS
        feature_rank = FEATURE_RANK if is_projected else None
        fitter = SamplingFitter(runner, self.fit_input.data, config, feature_rank)
        return fitter.fit_factor_models(warm_start)

    def build_result(self, models: FactorModels, rules: Rules, age: int = 0) -> FitResult:
        """Shrink, average and blend `models`, whose loadings this overwrites."""
        data = self.fit_input.data
        ensemble, volatility, is_floored = build_shrunk_ensemble(
            self.runner.backend, data, models, rules
        )
        if rules.sample_weight:
            loadings = (
                self.sample_loadings if rules.is_nonlinear else compute_unshrunk_loadings(data)
            )
            ensemble = blend_sample_correlations(ensemble, loadings, rules.sample_weight)
        metadata: dict[str, JsonValue] = {
            "estimator": self.config.estimator_name,
            "parameters": self.config.to_record(),
            "n_clusters": models.n_clusters,
            "age": age,
            "rules": asdict(rules),
        }
        fit_input = replace(self.fit_input, data=replace(data, volatility=volatility))
        return fit_input.build_result(ensemble, is_floored, metadata)


class _FoldFit:
    """A fold's samplings, which are fitted before its rules are known."""

    def __init__(self, fitter: _WindowFitter, holdout_returns: FloatArray) -> None:
        self.fitter = fitter
        self.holdout_returns = holdout_returns
        self._samplings = {False: fitter.fit_samplings(is_coarse=False)}

    def get_samplings(self, is_coarse: bool) -> FactorModels:
        """Return the fine or the coarse samplings. The latter are fitted on first use."""
        if is_coarse not in self._samplings:
            self._samplings[is_coarse] = self.fitter.fit_samplings(is_coarse, is_reported=False)
        return self._samplings[is_coarse]

    def score_candidates(self, grid: CandidateGrid, member_indices: IntArray | None) -> FloatArray:
        """Return this fold's days of the argument of `CandidateGrid.compute_posterior`."""
        fit_input = self.fitter.fit_input
        candidates = []
        for rules in grid.ensemble_rules:
            models = self.get_samplings(rules.is_coarse)
            models = replace(models, loadings=models.loadings.copy())
            candidates.append(
                build_shrunk_ensemble(fit_input.backend, fit_input.data, models, rules)
            )
        return compute_candidate_returns(
            candidates,
            self.fitter.sample_loadings,
            grid.sample_weights,
            self.holdout_returns[:, fit_input.column_indices],
            member_indices,
        )

    def build_fold(self, rules: Rules) -> Fold:
        result = self.fitter.build_result(self.get_samplings(rules.is_coarse), rules)
        return Fold(result.risk_model, self.holdout_returns)


def fit_adaptive_model(
    fit_input: FitInput, config: AdaptiveConfig, context: FitContext
) -> FitResult:
    """Rescale the returns, select the rules on the folds, and fit the main model to all days."""
    backend = fit_input.backend
    n_days = len(fit_input.panel.values)
    n_samplings = compute_sampling_count(n_days)
    progress = scale_progress(context.progress, 2 * n_samplings, N_PROGRESS_STEPS // 2)
    runner = BatchRunner(backend, n_samplings, progress, context.client)
    previous_rules, warm_start = _prepare_previous(fit_input, config, context, n_samplings)
    context.progress("prepare", 0)
    with backend.limit_blas_threads():
        rescaled_input, metadata = _rescale_input(fit_input, config, context)
        folds, rules = _fit_folds(rescaled_input, config, context)
        if previous_rules is not None and warm_start is not None:
            fraction = min(1, warm_start.n_new_days / compute_lifetime(n_days))
            rules = previous_rules.move_toward(rules, fraction)
            if rules.is_coarse != previous_rules.is_coarse:
                warm_start = None
        # The provenance and the mean describe the caller's returns.
        data = replace(rescaled_input.data, mean=fit_input.data.mean)
        fitter = _WindowFitter(replace(fit_input, data=data), runner, config)
        models = fitter.fit_samplings(rules.is_coarse, warm_start)
        result = fitter.build_result(models, rules, warm_start.age if warm_start else 0)
    model = result.risk_model.copy_with_metadata(**metadata).with_folds(folds)
    return link_assets(replace(result, risk_model=model), fit_input, context)


def _prepare_previous(
    fit_input: FitInput, config: AdaptiveConfig, context: FitContext, n_samplings: int
) -> tuple[Rules | None, WarmStart | None]:
    """Return the rules and the labels of `context.previous`, each None if it is not to be used."""
    previous = context.previous
    if previous is None:
        return None, None
    metadata = previous.metadata
    rules = None
    # `prepare_warm_start` rejects the model of another estimator.
    if metadata["estimator"] == config.estimator_name:
        is_same_forecast = metadata["parameters"].get("horizon") == config.horizon
        rules = Rules.from_model(previous) if is_same_forecast else None
    n_days = len(fit_input.panel.values)
    is_coarse = rules is not None and rules.is_coarse
    warm_start = prepare_warm_start(
        previous,
        fit_input,
        config.estimator_name,
        None,
        compute_cluster_count(fit_input.n_members, n_days, is_coarse),
        is_auto_count=True,
        reassign=False,
    )
    if warm_start is not None and (rules is None or warm_start.n_new_days):
        warm_start = replace(warm_start, previous_labels=warm_start.previous_labels[:n_samplings])
    return rules, warm_start


def _rescale_input(
    fit_input: FitInput, config: AdaptiveConfig, context: FitContext
) -> tuple[FitInput, dict[str, JsonValue]]:
    """Return the input of the rescaled returns, and the metadata that describes the rescaling.

    Conservatively treated assets keep their own returns.
    """
    if config.horizon is None:
        return fit_input, {}
    panel, data, xp = fit_input.panel, fit_input.data, fit_input.backend.xp
    column_indices = fit_input.column_indices
    returns = xp.ascontiguousarray(panel.values[:, column_indices])
    is_member = xp.zeros(returns.shape[1], bool)
    is_member[slice(None) if data.member_indices is None else data.member_indices] = True
    rescaled, term_structure = rescale_with_term_structure(
        returns, is_member, panel.periods_per_year, float(config.horizon)
    )
    values = panel.values.copy()
    values[:, column_indices] = xp.where(data.treatment > int(Treatment.SPARSE), returns, rescaled)
    rescaled_input = _prepare_panel(replace(panel, values=values), fit_input, context)
    return rescaled_input, {METADATA_KEY: asdict(term_structure)}


def _prepare_panel(panel: Panel, fit_input: FitInput, context: FitContext) -> FitInput:
    """Prepare other returns of the assets of `fit_input`."""
    prepared = prepare_fit_input(panel, fit_input.backend, context.estimation)
    return replace(prepared, returns_on_device=fit_input.returns_on_device)


def _fit_folds(
    fit_input: FitInput, config: AdaptiveConfig, context: FitContext
) -> tuple[list[Fold], Rules]:
    """Return one fold per block of held-out days, and the rules that all of them favor.

    There is no fold if a block would have under 2 days. A fold's rules are selected on the other
    folds' held-out days, so that its own days remain an unbiased test. The folds ignore
    `context.previous`, whose clusters were fitted to the held-out days.
    """
    panel, backend = fit_input.panel, fit_input.backend
    n_days = len(panel.values)
    grid = CandidateGrid.from_shape(fit_input.n_members, n_days)
    if n_days < 2 * N_FOLDS:
        return [], grid.prior
    n_samplings = max(1, compute_sampling_count(n_days) // SAMPLINGS_PER_FOLD_SAMPLING)
    progress = scale_progress(context.progress, 2 * N_FOLDS * n_samplings, N_PROGRESS_STEPS // 2)
    runner = BatchRunner(backend, n_samplings, progress, context.client)
    fits = []
    for holdout_days in np.array_split(np.arange(n_days), N_FOLDS):
        training_days = np.delete(np.arange(n_days), holdout_days)
        training_panel = replace(panel, values=panel.values[training_days], dates=None)
        try:
            fold_input = _prepare_panel(training_panel, fit_input, context)
        except NoVarianceError:  # the returns vary only on the held-out days
            continue
        fitter = _WindowFitter(fold_input, runner, config)
        fits.append(_FoldFit(fitter, _select_holdout(panel, backend, holdout_days)))
    if n_days < MIN_SELECTION_DAYS or len(fits) < N_FOLDS:
        return [fit.build_fold(grid.prior) for fit in fits], grid.prior
    scored_fits = fits[1::2] if n_days * fit_input.n_members >= LARGE_WINDOW_SIZE else fits
    scores = {fit: fit.score_candidates(grid, fit_input.data.member_indices) for fit in scored_fits}

    def select_rules(excluded_fit: _FoldFit | None) -> Rules:
        returns = [score for fit, score in scores.items() if fit is not excluded_fit]
        return grid.compute_posterior(np.concatenate(returns))

    return [fit.build_fold(select_rules(fit)) for fit in fits], select_rules(None)


def _select_holdout(panel: Panel, backend: Backend, days: IntArray) -> FloatArray:
    """Return the rows `days` as `Fold.returns`."""
    returns = panel.values[days] + 0.0  # converts an observed -0.0 to 0.0
    if panel.is_cash is not None:
        returns[:, np.flatnonzero(panel.is_cash)] = 0.0
    filled: FloatArray = backend.xp.where(backend.xp.isnan(returns), -0.0, returns)
    return filled
