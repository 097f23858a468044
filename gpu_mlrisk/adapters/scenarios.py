"""Return scenarios that have a risk model's covariance, for scenario-based optimizers."""

import numpy as np
import pandas as pd
from scipy.linalg import blas, cholesky
from scipy.special import chdtri

from mlrisk_kernels import FloatArray

from ..model.historical_scenarios import HistoricalScenarios
from ..model.loss_mixture import TAIL_INDICES
from ..model.risk_model import RiskModel

MIN_HISTORY_DAYS = 250
MIN_HISTORY_DAYS_PER_ASSET = 4
EXCESS_SCENARIOS = 1000
"""The scenarios beyond one per asset. With fewer, an optimizer overfits their tail."""
JITTER = 1e-4
"""The relative size of the noise on observed returns, which makes collinear columns full rank."""


def get_history(risk_model: RiskModel, returns: pd.DataFrame) -> FloatArray:
    """Return the rescaled days of the columns of `returns`, or `returns` if the model has none."""
    rescaled_returns = risk_model.rescaled_returns
    return (rescaled_returns[returns.columns] if len(rescaled_returns) else returns).to_numpy()


def count_scenarios(history: FloatArray) -> int:
    """Return n_days for an (n_days, n_assets) `history`, or more if an asset has few returns."""
    n_days, n_assets = history.shape
    min_observed_count = np.isfinite(history).sum(axis=0).min()
    if min_observed_count >= max(MIN_HISTORY_DAYS, MIN_HISTORY_DAYS_PER_ASSET * n_assets):
        return int(n_days)
    return int(max(n_days, n_assets + EXCESS_SCENARIOS))


def build_scenarios(risk_model: RiskModel, history: FloatArray, n_scenarios: int) -> FloatArray:
    """Return (n_scenarios, n_assets) returns with sample mean 0 and the model's exact covariance.

    The first rows derive from the (n_days, n_assets) `history`, and keep its tails and its order.
    A draw from the model, given the day's market, replaces each NaN. The other rows are draws from
    the Student t distribution of `RiskModel.loss_distribution`. `n_scenarios` must exceed n_assets.
    """
    n_days = len(history)
    samples = np.array(risk_model.scenarios(n_scenarios), order="C")
    draws = samples[:n_days]
    deviations = np.ma.masked_invalid(history).anom(axis=0).filled(np.nan)
    # Conditional simulation: a draw, plus the expected difference from it given the observed ones.
    differences = HistoricalScenarios.from_returns(deviations - draws, risk_model).returns
    # Independent of the model, whose own draws are collinear for an exact copy of an asset.
    noise = np.random.default_rng(1).normal(0, JITTER * draws.std(axis=0), draws.shape)
    samples[:n_days] = np.where(np.isnan(history), draws + differences, deviations) + noise
    samples[n_days:] *= _draw_student_scales(n_scenarios - n_days)[:, None]
    samples -= samples.mean(axis=0)
    # Transposes have Fortran order, so LAPACK and the triangular products work in place.
    sample_root = cholesky((samples.T @ samples).T, lower=True, overwrite_a=True)
    model_root = cholesky(risk_model.to_dense().T, lower=True, overwrite_a=True)
    whitened = blas.dtrsm((n_scenarios - 1) ** 0.5, sample_root, samples.T, lower=1, overwrite_b=1)
    scenarios: FloatArray = blas.dtrmm(1, model_root, whitened, lower=1, overwrite_b=1).T
    return scenarios


def _draw_student_scales(n_scenarios: int) -> FloatArray:
    """Return stratified factors that convert normal draws to Student t ones of equal variance."""
    degrees = 1 / TAIL_INDICES.mean()
    probabilities = (np.random.default_rng(0).permutation(n_scenarios) + 0.5) / n_scenarios
    scales: FloatArray = np.sqrt((degrees - 2) / chdtri(degrees, probabilities))
    return scales


def align_with_benchmark(
    risk_model: RiskModel, scenarios: FloatArray, history: FloatArray, benchmark: FloatArray
) -> FloatArray:
    """Shift (n_days, n_assets) `scenarios` so that they reproduce the (n_days,) `benchmark`.

    The portfolio that replicates `benchmark` over `history` gets its historical returns back, and
    each asset moves by its beta. A portfolio with a beta of 1 then differs from `benchmark` by the
    model's tracking error against that portfolio, plus the residual of the replication.
    """
    weights = np.linalg.lstsq(history - history.mean(axis=0), benchmark - benchmark.mean())[0]
    if not weights.any():  # a constant benchmark
        return scenarios
    betas = risk_model.betas(weights).to_numpy()
    aligned_scenarios: FloatArray = scenarios + np.outer((history - scenarios) @ weights, betas)
    return aligned_scenarios
