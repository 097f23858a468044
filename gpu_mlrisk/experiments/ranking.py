"""The ranking experiment: hide 20% of a sector's returns, and rank those assets by crash risk."""

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from mlrisk_kernels import BoolArray, FloatArray, IntArray

from .._typing import Client, DateLike
from ..backtesting.blocks import Block
from ..backtesting.comparison import Comparison
from ..backtesting.engine import BlockResult, run_walk_forward
from ..connectedness.training_data import CRASH_THRESHOLD
from ..data.prices import Prices
from .protocols import FittedRanker, Ranker
from .sectors import (
    MIN_SECTOR_ASSETS,
    SectorsLike,
    build_schedule,
    select_sector_labels,
    split_by_sector,
)

HIDDEN_FRACTION = 0.2
PRECISION_CUTOFF = 10
"""The number of highest scores over which the average precision is computed."""
N_BOOTSTRAP_SAMPLES = 1000


def rank_events(
    prices: Prices,
    sectors: SectorsLike,
    *,
    only: Sequence[str] | None = None,
    rankers: Mapping[str, Ranker] | None = None,
    lookback: int = 500,
    hold: int = 126,
    start: DateLike | None = None,
    n_splits: int = 100,
    split_year: int | None = None,
    client: Client | None = None,
    progress: bool = False,
) -> Comparison:
    """Compare crash rankers by mean average precision (MAP) in the top ten.

    On each day when at least two stocks of a sector have returns below -10%, a random 20% of the
    sector is hidden, and each ranker ranks those stocks from the other returns of that day.

    Parameters
    ----------
    prices : Prices
        Daily closes. Without ``prices.index``, the index return is the mean return of the assets.
    sectors : Series, DataFrame or dict
        The sector of each asset, by asset name. From a DataFrame, the column with the fewest
        distinct values is used. Sectors with fewer than 5 assets are skipped.
    only : sequence of str, optional
        The sectors to include. The default is all of them.
    rankers : mapping of str to Ranker, optional
        The models, by result label. ``ranker(past_returns, day_index, previous)`` receives the
        (lookback, n_assets + 1) simple returns of a sector with the index last, the day's index in
        its block, and its own previous result or None. It returns an object whose
        ``scores(observed_returns)`` maps the day's returns, with a row per split and NaN where
        hidden, to a dict of scores by rule name. The most probable crash has the highest score.
        The default is the paper's models and baselines.
    lookback : int, default=500
        The length of the rolling window, in trading days.
    hold : int, default=126
        The length of a block, in trading days. Each block reselects the assets and resets the
        rankers.
    start : str or date, optional
        The first day to evaluate. The default is the first day with a full lookback window.
    n_splits : int, default=100
        The number of random splits per sector and day. Splits that hide no crash are discarded.
        The splits are deterministic, and the same for every ranker.
    split_year : int, optional
        Also report separately the years up to and including `split_year`, and the later years.
    client : distributed.Client, optional
        A Dask client that runs the blocks in parallel.
    progress : bool, default=False
        Whether to show a progress bar.

    Returns
    -------
    comparison : Comparison
        ``summary`` has a row per ranker and rule. ``"MAP"`` is the mean over the sectors, from 0
        to 1, and ``"gap"`` is the first row's MAP minus this row's. Their ``low`` and ``high``
        columns are 95% bootstrap intervals over days. ``tables`` has ``"MAP by sector"`` and the
        summaries for `split_year`.

    Raises
    ------
    ValueError
        If `only` has an unknown sector, no sector has 5 assets, `prices` has too few days, or no
        sector has two crashes on one day.

    See Also
    --------
    hold_portfolios : The paper's portfolio experiment.

    Examples
    --------
    Two stocks crash on two days, and a ranker that uses the lowest past return identifies them.

    >>> from gpu_mlrisk import Prices, rank_events, simulate_market
    >>> class WorstDay:
    ...     def __init__(self, past_returns, day_index, previous):
    ...         self.worst_returns = past_returns.min(axis=0)
    ...     def scores(self, observed_returns):
    ...         return {"": -self.worst_returns}
    >>> returns = simulate_market(n_assets=10, n_days=61).returns / 2
    >>> returns.iloc[[30, 50], :2] = -0.15
    >>> prices = Prices((1 + returns).cumprod())
    >>> sectors = dict.fromkeys(returns.columns, "Energy")
    >>> comparison = rank_events(
    ...     prices, sectors, rankers={"worst day": WorstDay}, lookback=40, hold=20
    ... )
    >>> float(comparison.summary.loc["worst day", "MAP"])
    1.0
    """
    # Deferred, because the default rankers import scikit-learn.
    from .rankers import build_default_rankers

    schedule = build_schedule(prices, lookback, hold, start)
    evaluation = RankingEvaluation(n_splits, select_sector_labels(sectors, only, prices))
    result = run_walk_forward(
        schedule, rankers or build_default_rankers(), evaluation, client, progress
    )
    records = pd.concat(result.daily, names=["model"]).reset_index()
    if records.empty:
        raise ValueError(f"No sector has two returns below {CRASH_THRESHOLD:.0%} on the same day.")
    records["model"] += records["label_suffix"]

    tables = {"MAP by sector": _compute_map_by_sector(records).T}
    if split_year is not None:
        is_early = records["date"].dt.year <= split_year
        periods = {
            f"Up to {split_year}": records[is_early],
            f"After {split_year}": records[~is_early],
        }
        tables |= {name: _summarize_map(period) for name, period in periods.items() if len(period)}

    first_model_records = records[records["model"] == records["model"].iloc[0]]
    day_counts = first_model_records["sector"].value_counts()
    events = result.events | {
        f"days ranked in {sector_name}": int(n_days) for sector_name, n_days in day_counts.items()
    }
    summary = _summarize_map(records)
    return Comparison(
        evaluation.title, result.period, result.settings, summary, events, tables=tables
    )


def compute_average_precision(scores: FloatArray, is_crash: BoolArray) -> FloatArray:
    """Return the average precision of each row of two (n_splits, n_hidden) arrays.

    It is the sum of the precision at each crash in the top `PRECISION_CUTOFF`, divided by the
    row's total number of crashes.
    """
    top_indices = np.argsort(-scores, axis=1, kind="stable")[:, :PRECISION_CUTOFF]
    is_hit = np.take_along_axis(is_crash, top_indices, axis=1)
    precision = is_hit.cumsum(axis=1) / np.arange(1, is_hit.shape[1] + 1)
    average_precision: FloatArray = (is_hit * precision).sum(axis=1) / is_crash.sum(axis=1)
    return average_precision


@dataclass
class RankingEvaluation:
    """The walk-forward evaluation of `rank_events`. The name `n_splits` is a key of its output."""

    n_splits: int
    sector_labels: pd.Series = field(repr=False)
    title = "Ranking of crashes"

    def evaluate_block(self, ranker: Ranker, block: Block) -> BlockResult:
        """Return a record per sector, ranked day and rule, with the sum over that day's splits."""
        rows = []
        for sector in split_by_sector(block, self.sector_labels):
            fitted: FittedRanker | None = None
            for day_index, date in enumerate(block.dates):
                day_returns = sector.block_returns[day_index]
                seed = block.start_row + day_index, zlib.crc32(sector.name.encode())
                hidden_indices = self._draw_splits(day_returns[:-1], seed)
                n_splits = len(hidden_indices)
                if not n_splits:
                    continue
                fitted = ranker(sector.get_past_returns(day_index), day_index, fitted)
                observed_returns = np.tile(day_returns, (n_splits, 1))
                np.put_along_axis(observed_returns, hidden_indices, np.nan, axis=1)
                is_crash = day_returns[hidden_indices] < CRASH_THRESHOLD
                for rule, scores in fitted.scores(observed_returns).items():
                    hidden_scores = np.take_along_axis(
                        np.broadcast_to(scores, observed_returns.shape), hidden_indices, axis=1
                    )
                    precision_sum = compute_average_precision(hidden_scores, is_crash).sum()
                    label_suffix = f", by {rule}" if rule else ""
                    rows.append((date, sector.name, label_suffix, precision_sum, n_splits))
        records = pd.DataFrame(
            rows, columns=["date", "sector", "label_suffix", "precision_sum", "n_splits"]
        )
        return BlockResult(
            records.astype({"date": block.dates.dtype, "precision_sum": float, "n_splits": int})
        )

    def count_events(self, block: Block) -> dict[str, int]:
        """Return no counts: this evaluation replaces no missing return."""
        return {}

    def _draw_splits(self, asset_returns: FloatArray, seed: tuple[int, int]) -> IntArray:
        """Return the (n_kept, n_hidden) hidden asset indices of the splits that hide a crash.

        `seed` depends only on the day and the sector, so every ranker gets the same splits.
        """
        observed_indices = np.flatnonzero(~np.isnan(asset_returns))
        n_crashes = (asset_returns < CRASH_THRESHOLD).sum()
        if n_crashes < 2 or len(observed_indices) < MIN_SECTOR_ASSETS:
            return np.empty((0, 0), int)
        rng = np.random.default_rng(seed)
        permutations = rng.permuted(np.tile(observed_indices, (self.n_splits, 1)), axis=1)
        hidden_indices = permutations[:, : round(HIDDEN_FRACTION * len(observed_indices))]
        hides_crash = (asset_returns[hidden_indices] < CRASH_THRESHOLD).any(axis=1)
        return hidden_indices[hides_crash]


def _compute_map_by_sector(records: pd.DataFrame) -> pd.DataFrame:
    """Return the mean average precision, of shape (n_sectors, n_models)."""
    sums = records.groupby(["sector", "model"])[["precision_sum", "n_splits"]].sum()
    mean_precision = (sums["precision_sum"] / sums["n_splits"]).unstack()
    return mean_precision[list(records["model"].unique())]


def _summarize_map(records: pd.DataFrame) -> pd.DataFrame:
    """Return each model's MAP over sectors and its gap to the first model, with 95% intervals."""
    model_names = records["model"].unique()
    table = records.pivot(
        index="date", columns=["model", "sector"], values=["precision_sum", "n_splits"]
    ).fillna(0)
    n_days = len(table)
    rng = np.random.default_rng(0)
    day_weights = rng.multinomial(n_days, np.full(n_days, 1 / n_days), N_BOOTSTRAP_SAMPLES)
    day_weights = np.vstack([np.ones(n_days), day_weights])  # row 0 is the original sample

    map_by_model = {}
    for model_name in model_names:
        precision_sums = day_weights @ table["precision_sum"][model_name]
        split_counts = day_weights @ table["n_splits"][model_name]
        # A sector with no day in a bootstrap sample is NaN, which the pandas mean skips.
        map_by_model[model_name] = (precision_sums / split_counts).mean(axis=1)
    map_samples = pd.DataFrame(map_by_model)
    gap_samples = map_samples.rsub(map_samples[model_names[0]], axis=0)

    columns: dict[str, pd.Series | FloatArray] = {}
    for name, samples in ("MAP", map_samples), ("gap", gap_samples):
        low, high = samples[1:].quantile([0.025, 0.975]).to_numpy()
        columns |= {name: samples.iloc[0], f"{name} low": low, f"{name} high": high}
    return pd.DataFrame(columns).rename_axis("model")
