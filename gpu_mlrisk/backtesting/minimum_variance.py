"""Hold each model's minimum-variance portfolio, and compare forecast with realized risk."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pandas as pd

from mlrisk_kernels import FloatArray

from .._typing import Client, DateLike
from ..data.prices import Prices
from ..model.risk_model import RiskModel
from ..optimization.portfolios import min_variance
from .blocks import MAX_LOG_RETURN, Block, RebalanceSchedule
from .breaches import compute_loss_ratios
from .comparison import Comparison
from .engine import BlockResult
from .evaluation import EstimatorsLike, RiskEvaluation

WARM_UP_DAYS = 252
"""Days skipped at the start, so that every lookback of up to a year is tested on the same days."""
ROLLING_BIAS_DAYS = 63
N_RANDOM_PORTFOLIOS = 100
RANDOM_PORTFOLIO_SIZE = 50
"""The number of assets on each side, long or short, of a random portfolio."""


def evaluate(
    prices: Prices,
    models: EstimatorsLike,
    *,
    lookback: int = 21,
    hold: int = 21,
    universe: int = 2000,
    start: DateLike | None = None,
    max_weight: float | None = None,
    long_only: bool = False,
    client: Client | None = None,
    progress: bool = False,
) -> Comparison:
    """Compare covariance estimators by their out-of-sample minimum-variance portfolios.

    Each estimator is fitted before each block, and its minimum-variance weights are held through
    the block. The test also measures the bias of the model's volatility forecasts.

    Parameters
    ----------
    prices : Prices
        Close prices and, optionally, volumes.
    models : estimator, list of estimators or dict of str to estimator
        scikit-learn-style covariance estimators. Each is cloned and fitted once per block. Unless
        they are in a dict, they are named by their ``repr``.
    lookback : int, default=21
        The number of days of log returns in each fit, at least 3.
    hold : int, default=21
        The number of days in a block. An incomplete last block is omitted.
    universe : int, default=2000
        The maximum number of assets in a block, selected by mean traded value over the preceding
        21 days. Ignored if `prices` has no volumes.
    start : str, date or None, default=None
        The first holding date. None selects the first date with ``max(lookback, 252)`` earlier
        returns or, if `prices` is too short for a block after 252, with `lookback` earlier returns.
    max_weight : float or None, default=None
        The upper bound on each absolute weight, as a fraction of the capital.
    long_only : bool, default=False
        Whether to forbid negative weights.
    client : distributed.Client or None, default=None
        A Dask client whose workers process the blocks. The results do not depend on it.
    progress : bool, default=False
        Whether to show a progress bar if stderr is a terminal.

    Returns
    -------
    Comparison
        Its ``returns`` are the weighted sums of the assets' daily log returns. Its ``summary`` has
        these columns:

        - "volatility %": the realized volatility, annualized by the frequency of the dates.
        - "bias, optimised", "bias, equal weight", "bias, random long" and
          "bias, random long-short": the standard deviation of the portfolio's daily return divided
          by its forecast volatility. 1 is unbiased, and more than 1 is an underestimate of risk.
        - "QLIKE": the mean of log(forecast) + realized / forecast on variances, less that of the
          lookback's sample variance. Lower is better. The equal-weight portfolio, the two kinds of
          random portfolio and single assets count equally.
        - "leverage": the mean sum of absolute weights.
        - "turnover": the mean sum of absolute trades per rebalance, from the weights to which the
          previous portfolio drifted. NaN for one block.

        Its ``breaches`` test the one-day 99% value at risk of each block's model, for one portfolio
        of each type:

        - "breaches %": the share of days with a greater loss. 1 is right.
        - "Kupiec p" and "Christoffersen p": the p-values of the hypotheses that this share is 1%,
          and that a breach is independent of one on the day before.
        - "loss / ES": the mean loss on those days over the expected shortfall. 1 is right.

    Raises
    ------
    TypeError
        If `prices` is not a `Prices`.
    ValueError
        If a parameter is invalid, if `prices` is too short for one block, or if a fit or an
        optimization fails. The last names the model and the block's first date.

    See Also
    --------
    backtest : Compare estimators in an intraday mean-reversion backtest.

    Examples
    --------
    >>> from gpu_mlrisk import StatisticalCovariance, evaluate, simulate_prices
    >>> prices, _ = simulate_prices(n_assets=30, n_days=64, n_industries=4)
    >>> models = {"pca": StatisticalCovariance(2), "diagonal": StatisticalCovariance(0)}
    >>> result = evaluate(prices, models, long_only=True)
    >>> result.summary["leverage"].round(6).to_dict()
    {'pca': 1.0, 'diagonal': 1.0}
    """
    schedule = RebalanceSchedule.from_prices(prices, lookback, hold, universe, start, WARM_UP_DAYS)
    evaluation = MinimumVarianceEvaluation(max_weight, long_only, schedule.periods_per_year)
    return evaluation.compare_estimators(schedule, models, client, progress)


@dataclass
class MinimumVarianceEvaluation(RiskEvaluation):
    """The evaluation that `evaluate` runs. The field names are keys of `Comparison.settings`.

    For each portfolio type, the daily rows have the "mean" and the mean "square" of the z-scores
    (return divided by forecast volatility) over the portfolios of that type.
    """

    max_weight: float | None
    long_only: bool
    periods_per_year: float
    title = "Minimum-variance test"
    score_name = "the volatility in %"

    def simulate_portfolio(self, risk_model: RiskModel, block: Block) -> BlockResult:
        bounds = None if self.max_weight is None else (-self.max_weight, self.max_weight)
        portfolio = min_variance(risk_model, bounds=bounds, long_only=self.long_only)
        assert isinstance(portfolio.weights, pd.Series), "min_variance solves a single problem"
        optimal_weights = portfolio.weights.to_numpy()
        log_returns = np.nan_to_num(block.log_returns)
        clipped_returns = np.clip(log_returns, -MAX_LOG_RETURN, MAX_LOG_RETURN)
        portfolio_returns = clipped_returns @ optimal_weights
        daily = {
            "return": portfolio_returns,
            "capped": (clipped_returns * (np.abs(log_returns) > MAX_LOG_RETURN)) @ optimal_weights,
        }

        z_scores_by_type = {"optimised": portfolio_returns[:, None] / portfolio.volatility}
        reference_portfolios = _build_reference_portfolios(
            len(risk_model.assets), seed=block.start_row
        )
        for portfolio_type, weights in reference_portfolios.items():
            forecast_volatility = np.sqrt(risk_model.variance(weights))
            z_scores_by_type[portfolio_type] = clipped_returns @ weights / forecast_volatility
        for portfolio_type, z_scores in z_scores_by_type.items():
            daily[f"mean {portfolio_type}"] = z_scores.mean(axis=1)
            daily[f"square {portfolio_type}"] = (z_scores**2).mean(axis=1)
        daily["QLIKE"] = _compute_qlike(
            risk_model, reference_portfolios, block.lookback_returns.to_numpy(), clipped_returns
        )
        daily |= compute_loss_ratios(risk_model, portfolio, reference_portfolios, clipped_returns)
        growth = np.exp(clipped_returns.sum(axis=0))
        final_weights = portfolio.weights * growth / (optimal_weights @ growth)
        return BlockResult(pd.DataFrame(daily, block.dates), portfolio.weights, final_weights)

    def compute_rolling_bias(self, daily: pd.DataFrame) -> dict[str, pd.Series]:
        window_length = min(ROLLING_BIAS_DAYS, len(daily))
        return {
            portfolio_type: daily[f"square {portfolio_type}"].rolling(window_length).mean() ** 0.5
            for portfolio_type in ("optimised", "equal weight")
        }

    def count_events(self, block: Block) -> dict[str, int]:
        log_returns = block.log_returns
        return {
            "asset-days with no return, counted as flat": int(np.isnan(log_returns).sum()),
            "asset-days with a split or a unit change removed": block.n_rescaled_returns,
            "asset-days with a capped move": int((np.abs(log_returns) > MAX_LOG_RETURN).sum()),
        }

    def compute_score(self, returns: pd.Series) -> float:
        """Return the annualized volatility of the daily `returns`, in percent."""
        return float(100 * self.periods_per_year**0.5 * returns.std())

    def compute_metrics(
        self, daily: pd.DataFrame, block_results: list[BlockResult]
    ) -> dict[str, float]:
        block_weights = [
            block_result.weights
            for block_result in block_results
            if block_result.weights is not None
        ]
        turnovers = [
            new.weights.sub(old.final_weights, fill_value=0).abs().sum()
            for old, new in pairwise(block_results)
            if new.weights is not None and old.final_weights is not None
        ]
        return {
            "volatility %": self.compute_score(daily["return"]),
            **_compute_bias_statistics(daily),
            "QLIKE": float(daily["QLIKE"].mean()),
            "leverage": float(np.mean([weights.abs().sum() for weights in block_weights])),
            "turnover": float(np.mean(turnovers)) if turnovers else np.nan,
        }


def _build_reference_portfolios(n_assets: int, seed: int) -> dict[str, FloatArray]:
    """Return model-independent weights of shape (n_assets, n_portfolios), by portfolio type."""
    rng = np.random.default_rng(seed)
    side_size = min(RANDOM_PORTFOLIO_SIZE, n_assets // 2)
    columns = range(N_RANDOM_PORTFOLIOS)
    asset_indices = np.array(
        [rng.choice(n_assets, 2 * side_size, replace=False) for _ in columns]
    ).T
    long_weights, short_weights = np.zeros((2, n_assets, N_RANDOM_PORTFOLIOS))
    long_weights[asset_indices[:side_size], columns] = 1 / side_size
    short_weights[asset_indices[side_size:], columns] = 1 / side_size
    return {
        "equal weight": np.full((n_assets, 1), 1 / n_assets),
        "random long": long_weights,
        "random long-short": long_weights - short_weights,
    }


def _compute_qlike(
    risk_model: RiskModel,
    portfolios: dict[str, FloatArray],
    lookback_returns: FloatArray,
    returns: FloatArray,
) -> FloatArray:
    """Return the (n_days,) QLIKE loss on `returns`, relative to the lookback's sample variance."""
    cases: list[tuple[float | FloatArray, FloatArray, FloatArray]] = [
        (risk_model.variance(weights), lookback_returns @ weights, returns @ weights)
        for weights in portfolios.values()
    ]
    cases.append((risk_model.volatility.to_numpy() ** 2, lookback_returns, returns))
    losses = []
    for forecast, past, realized in cases:
        sample = past.var(axis=0, ddof=1)
        # A long-short pair of identical assets has no sample variance, and no finite loss.
        sample = np.where(sample > 1e-12 * forecast, sample, forecast)
        loss = np.log(forecast / sample) + realized**2 * (1 / forecast - 1 / sample)
        losses.append(loss.mean(axis=1))
    mean_loss: FloatArray = np.mean(losses, axis=0)
    return mean_loss


def _compute_bias_statistics(daily: pd.DataFrame) -> dict[str, float]:
    """Return the standard deviation of the z-scores of each portfolio type, from their moments."""
    moments = daily.mean()
    statistics = {}
    for column in daily.columns:
        if column.startswith("mean "):
            portfolio_type = column.removeprefix("mean ")
            variance = moments[f"square {portfolio_type}"] - moments[column] ** 2
            statistics[f"bias, {portfolio_type}"] = variance**0.5
    return statistics
