"""Summarize a walk-forward test that produces daily returns."""

from collections import defaultdict
from typing import Protocol

import numpy as np
import pandas as pd

from ..validation import format_names
from .comparison import Comparison
from .engine import BlockResult, WalkForwardResult

DAYS_PER_OUTLIER = 200
"""One day in this many, and at least one, is removed to test the sensitivity to outliers."""
CAPPED_RETURN_TOLERANCE = 0.05
"""The relative change in the score, without the capped returns, above which a caution is given."""
OUTLIER_TOLERANCE = 0.1
"""The relative change in the score, without the outliers, above which a caution is given."""


class ReturnsEvaluation(Protocol):
    """An evaluation whose daily rows have the columns "return" and "capped".

    "return" is the return on capital, and "capped" the part of it from clipped asset returns.
    """

    @property
    def title(self) -> str: ...

    @property
    def score_name(self) -> str:
        """The name of the metric that `score` computes, as it appears in a caution."""

    def compute_score(self, returns: pd.Series, /) -> float:
        """Compute the primary metric from daily `returns`."""

    def compute_metrics(
        self, daily: pd.DataFrame, block_results: list[BlockResult], /
    ) -> dict[str, float]:
        """Compute one model's row of `Comparison.summary`."""


def compute_sharpe_ratio(returns: pd.Series, periods_per_year: float) -> float:
    """Return the annualized Sharpe ratio of `returns`, or NaN if they are constant."""
    return float(periods_per_year**0.5 * returns.mean() / (returns.std() or np.nan))


def build_comparison(result: WalkForwardResult, evaluation: ReturnsEvaluation) -> Comparison:
    """Build the `Comparison` of `result`, with the metrics that `evaluation` defines."""
    metrics = {
        name: evaluation.compute_metrics(daily, result.block_results[name])
        for name, daily in result.daily.items()
    }
    return Comparison(
        title=evaluation.title,
        period=result.period,
        settings=result.settings,
        summary=pd.DataFrame.from_dict(metrics, "index").rename_axis("model"),
        events=result.events,
        cautions=_build_cautions(evaluation, result.daily),
        returns=pd.DataFrame({name: daily["return"] for name, daily in result.daily.items()}),
    )


def _build_cautions(
    evaluation: ReturnsEvaluation, daily_by_model: dict[str, pd.DataFrame]
) -> list[str]:
    """Report each score that is sensitive to the capped returns or to a few outlier days."""
    changes_by_exclusion = defaultdict(list)
    for name, daily in daily_by_model.items():
        returns = daily["return"]
        n_outliers = max(1, len(daily) // DAYS_PER_OUTLIER)
        outlier_dates = (returns - returns.median()).abs().nlargest(n_outliers).index
        outlier_label = f"the {n_outliers} most extreme day(s), led by {outlier_dates[0]:%Y-%m-%d}"
        full_score = evaluation.compute_score(returns)
        for exclusion, filtered_returns, tolerance in (
            ("the capped moves", returns - daily["capped"], CAPPED_RETURN_TOLERANCE),
            (outlier_label, returns.drop(outlier_dates), OUTLIER_TOLERANCE),
        ):
            filtered_score = evaluation.compute_score(filtered_returns)
            if abs(filtered_score - full_score) > tolerance * abs(full_score):
                change = f"from {full_score:.2f} to {filtered_score:.2f} for {name}"
                changes_by_exclusion[exclusion].append(change)
    return [
        f"Without {exclusion}, {evaluation.score_name} goes {format_names(changes)}."
        for exclusion, changes in changes_by_exclusion.items()
    ]
