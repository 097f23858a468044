"""The portfolio experiment: daily rebalanced sector portfolios, with equal weight per sector."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from .._typing import Client, DateLike
from ..backtesting.blocks import Block
from ..backtesting.comparison import Comparison
from ..backtesting.engine import BlockResult, run_walk_forward
from ..backtesting.summary import build_comparison
from ..data.prices import Prices
from .protocols import Allocator, FittedAllocator
from .sectors import Sector, SectorsLike, build_schedule, select_sector_labels, split_by_sector

TRADABLE_WINDOW_DAYS = 5
"""An asset is tradable if it has a return in this number of most recent days."""


def hold_portfolios(
    prices: Prices,
    sectors: SectorsLike,
    *,
    only: Sequence[str] | None = None,
    allocators: Mapping[str, Allocator] | None = None,
    lookback: int = 500,
    hold: int = 126,
    start: DateLike | None = None,
    client: Client | None = None,
    progress: bool = False,
) -> Comparison:
    """Compare long-only portfolios by their tail losses, market-wide and by sector.

    Each day, each allocator builds a portfolio of each sector's stocks and the market index from
    the preceding returns. The sectors have equal weights, and there are no transaction costs.

    Parameters
    ----------
    prices : Prices
        Daily closes. Without ``prices.index``, the index return is the mean return of the assets.
    sectors : Series, DataFrame or dict
        The sector of each asset, by asset name. From a DataFrame, the column with the fewest
        distinct values is used. Sectors with fewer than 5 assets are skipped.
    only : sequence of str, optional
        The sectors to include. The default is all of them.
    allocators : mapping of str to Allocator, optional
        The models, by result label. ``allocator(past_returns, day_index, previous)`` receives the
        (lookback, n_assets + 1) simple returns of a sector with the index last, the day's index in
        its block, and its own previous result or None. It returns an object whose
        ``weights(is_tradable)`` maps a Boolean mask to weights, both of shape (n_assets + 1,). The
        default is the paper's models and baselines.
    lookback : int, default=500
        The length of the rolling window, in trading days.
    hold : int, default=126
        The length of a block, in trading days. Each block reselects the assets and resets the
        allocators.
    start : str or date, optional
        The first day to evaluate. The default is the first day with a full lookback window.
    client : distributed.Client, optional
        A Dask client that runs the blocks in parallel.
    progress : bool, default=False
        Whether to show a progress bar.

    Returns
    -------
    comparison : Comparison
        ``summary`` has a row per allocator, with the worst day, the mean of the worst 5% of days
        and the maximum drawdown in percent, and the cumulative return, the daily Sharpe ratio
        relative to the index and the daily turnover. ``tables`` has the same for each sector, and
        ``returns`` has the daily simple returns.

    Raises
    ------
    ValueError
        If `only` has an unknown sector, no sector has 5 assets, or `prices` has too few days.
    BackendUnavailableError
        If the default allocators are used without the ``experiments`` extra.

    See Also
    --------
    rank_events : The paper's ranking experiment.

    Examples
    --------
    >>> from gpu_mlrisk import hold_portfolios, simulate_prices
    >>> class EqualWeights:
    ...     def __init__(self, past_returns, day_index, previous):
    ...         pass
    ...     def weights(self, is_tradable):
    ...         return is_tradable / is_tradable.sum()
    >>> prices, _ = simulate_prices(n_assets=10, n_days=61)
    >>> sectors = dict.fromkeys(prices.close.columns, "Energy")
    >>> comparison = hold_portfolios(
    ...     prices, sectors, allocators={"equal": EqualWeights}, lookback=40, hold=20
    ... )
    >>> comparison.returns.shape
    (20, 1)
    >>> float(comparison.tables["Energy"].loc["equal", "daily turnover"])
    0.0
    """
    # Deferred, because the default allocators import scikit-learn.
    from .allocators import build_default_allocators

    schedule = build_schedule(prices, lookback, hold, start)
    evaluation = PortfolioEvaluation(select_sector_labels(sectors, only, prices))
    result = run_walk_forward(
        schedule, allocators or build_default_allocators(), evaluation, client, progress
    )
    first_model = next(iter(result.daily))
    tables = {
        sector_name: _summarize_sector(result.daily, sector_name)
        for sector_name in sorted(set(evaluation.sector_labels))
        if f"return: {sector_name}" in result.daily[first_model]
    }
    heat_map = result.block_results[first_model][-1].plot_data
    assert isinstance(heat_map, pd.DataFrame)  # set by PortfolioEvaluation.run
    return replace(build_comparison(result, evaluation), tables=tables, heat_map=heat_map)


def compute_performance_metrics(
    returns: pd.Series, index_returns: pd.Series, turnover: pd.Series
) -> dict[str, float]:
    """Return one summary row from daily simple returns and daily turnover."""
    wealth = (1 + returns).cumprod()
    active_returns = (returns - index_returns).dropna()
    tracking_error = active_returns.std()
    sharpe_ratio = active_returns.mean() / tracking_error if tracking_error > 1e-12 else np.nan
    return {
        "worst day %": 100 * returns.min(),
        "shortfall %": compute_expected_shortfall(returns),
        "drawdown %": 100 * (wealth / wealth.cummax().clip(lower=1) - 1).min(),
        "cumulative return": wealth.iloc[-1] - 1,
        "daily Sharpe ratio": sharpe_ratio,
        "daily turnover": turnover.mean(),
    }


def compute_expected_shortfall(returns: pd.Series) -> float:
    """Return the mean of the lowest 5% of `returns`, in percent."""
    return float(100 * returns.nsmallest(max(1, len(returns) // 20)).mean())


@dataclass
class PortfolioEvaluation:
    """The walk-forward evaluation of `hold_portfolios`."""

    sector_labels: pd.Series = field(repr=False)
    title = "Sector portfolios"
    score_name = "the shortfall in %"

    def evaluate_block(self, allocator: Allocator, block: Block) -> BlockResult:
        """Return the daily means over the sectors, and each sector's returns and turnover."""
        daily_by_sector = {}
        heat_map = pd.DataFrame()
        for sector in split_by_sector(block, self.sector_labels):
            daily_by_sector[sector.name], fitted = _backtest_sector(allocator, sector, block.dates)
            matrix = getattr(fitted, "matrix", None)
            if block.is_last and matrix is not None and len(sector.assets) > len(heat_map):
                heat_map = pd.DataFrame(matrix[:-1, :-1], sector.assets, sector.assets)
                heat_map = heat_map.rename_axis(sector.name)
        if not daily_by_sector:
            raise ValueError("No sector has enough assets with a full lookback window.")
        daily = pd.concat(daily_by_sector.values()).groupby(level=0).mean()
        sector_columns = {
            f"{column}: {sector_name}": sector_daily[column]
            for sector_name, sector_daily in daily_by_sector.items()
            for column in ("return", "turnover")
        }
        return BlockResult(daily.assign(**sector_columns), plot_data=heat_map)

    def count_events(self, block: Block) -> dict[str, int]:
        """Count the missing and the capped returns in `block`."""
        sectors = list(split_by_sector(block, self.sector_labels))
        n_missing = sum(int(np.isnan(sector.block_returns).sum()) for sector in sectors)
        n_capped = sum(int(sector.is_capped.sum()) for sector in sectors)
        return {
            "asset-days with no return, counted as flat": n_missing,
            "asset-days with a capped move": n_capped,
        }

    def compute_score(self, returns: pd.Series) -> float:
        return compute_expected_shortfall(returns)

    def compute_metrics(
        self, daily: pd.DataFrame, block_results: list[BlockResult]
    ) -> dict[str, float]:
        return compute_performance_metrics(daily["return"], daily["index"], daily["turnover"])


def _backtest_sector(
    allocator: Allocator, sector: Sector, dates: pd.Index
) -> tuple[pd.DataFrame, FittedAllocator | None]:
    """Rebalance on each of `dates`. Return the daily results and the allocator's last state."""
    fitted: FittedAllocator | None = None
    daily_weights = []
    for day_index in range(len(dates)):
        past_returns = sector.get_past_returns(day_index)
        fitted = allocator(past_returns, day_index, fitted)
        is_tradable = ~np.isnan(past_returns[-TRADABLE_WINDOW_DAYS:]).all(axis=0)
        daily_weights.append(fitted.weights(np.asarray(is_tradable)))
    contributions = np.array(daily_weights) * np.nan_to_num(sector.block_returns)
    columns = {
        "return": contributions.sum(axis=1),
        "capped": (contributions * sector.is_capped).sum(axis=1),
        "turnover": np.abs(np.diff(daily_weights, axis=0, prepend=np.nan)).sum(axis=1),
        "index": sector.block_returns[:, -1],
    }
    return pd.DataFrame(columns, dates), fitted


def _summarize_sector(daily_by_model: Mapping[str, pd.DataFrame], sector_name: str) -> pd.DataFrame:
    """Return one sector's performance metrics, with a row per model."""
    metrics = {
        model_name: compute_performance_metrics(
            daily[f"return: {sector_name}"].dropna(),
            daily["index"],
            daily[f"turnover: {sector_name}"],
        )
        for model_name, daily in daily_by_model.items()
    }
    return pd.DataFrame(metrics).T
