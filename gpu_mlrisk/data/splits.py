"""Detect jumps that are a change of the price's scale: splits, unit changes and misscaled ticks.

A split is a simple ratio times an ordinary return, and ordinary returns follow it. News moves a
price by any ratio, and raises the volatility of the next days. A jump is a split if the first
explanation has the higher posterior probability. docs/cleaning.md has the measured error rates.
"""

from typing import NamedTuple

import numpy as np

from mlrisk_kernels import BoolArray, FloatArray, IntArray

from .periods import TRADING_DAYS_PER_YEAR

SPLIT_RATES = (
    dict.fromkeys([6, 7, 8, 12, 15, 20, 25, 30, 40, 50, 200], 3e-4)
    | dict.fromkeys([3, 4, 5, 10], 2e-3)
    | {1.5: 4e-3, 2: 8e-3}
)
"""The prior number of unadjusted splits per asset and year, by ratio."""
REVERSE_SPLIT_RATES = SPLIT_RATES | {1.5: 1e-5, 2: 2e-3}
"""Takeover bids are much more frequent than reverse splits at the smallest ratios."""
UNIT_RATIOS = (1e2, 1e3, 1e4, 1e6)
UNIT_TOLERANCE = 0.25
"""The log distance to a unit ratio within which a jump is a unit change, at any volatility."""
MIN_LOG_JUMP = 0.3
MIN_JUMP_SCORE = 4
"""The smallest split, in units of the asset's volatility and of that day's market move."""
MAX_RESIDUAL_SCORE = 4
"""The largest return that can remain after a split is removed, in units of the volatility."""
MIN_VOLATILITY = 0.003
CONTEXT_ROWS = 40
"""The rows before a jump from which the volatility is estimated."""
CONFIRMATION_ROWS = 10
"""The rows after a jump that are compared with that volatility, or that can reverse the jump."""
EARLY_ROWS = 4
"""If these first rows after a jump are volatile, calm later rows do not outweigh them."""
NEWS_DENSITY = 500
"""Real log jumps x have a yearly density of about this times s**3 / x**4, at daily volatility s."""
MIN_RATE_MULTIPLIER = 0.2
"""The factor on the prior rates in a table that is large enough to show that it is adjusted."""
NEWS_RESPONSES = np.array([[1.2, 0.03], [1.5, 0.1], [2.2, 0.1], [0.3, 0]])
"""Equally likely (a, b): k days after a real jump x, the variance is (a * s)**2 + (b * x)**2 / k.

s is the earlier volatility. The last row is a takeover bid, so it applies only for 0 < x < 1.
"""
NEWS_EVIDENCE_WEIGHT = 2.8
"""Volatile days after a log jump x count this / |x| times: 4 times after a halving.

Removing a real loss is worse than keeping a split, and the smaller losses are the more frequent.
"""
REVERSAL_LOG_ODDS = 3
"""The evidence for a fault from a second jump by the inverse ratio."""
DEGREES_OF_FREEDOM = 5

_FACTORS = np.array([1 / ratio for ratio in SPLIT_RATES] + list(REVERSE_SPLIT_RATES))
_RATES = np.array([*SPLIT_RATES.values(), *REVERSE_SPLIT_RATES.values()])
_UNIT_FACTORS = np.array([*UNIT_RATIOS, *(1 / ratio for ratio in UNIT_RATIOS)])


class ScaleChanges(NamedTuple):
    """Parallel arrays with one entry per change, sorted by column and then by row."""

    rows: IntArray
    columns: IntArray
    factors: FloatArray
    """The new scale of the price divided by the old: 0.5 for a two-for-one split."""
    is_reversed: BoolArray
    """Whether the next entry restores the old scale within `CONFIRMATION_ROWS`."""

    def remove_from(self, returns: FloatArray) -> None:
        """Divide the factors out of the simple `returns`, in place."""
        cells = self.rows, self.columns
        returns[cells] = (1 + returns[cells]) / self.factors - 1


_NO_CHANGES = ScaleChanges(np.empty(0, int), np.empty(0, int), np.empty(0), np.empty(0, bool))


def find_scale_changes(returns: FloatArray, periods_per_year: float) -> ScaleChanges:
    """Find the splits and unit changes in (n_days, n_assets) simple `returns`, with NaN allowed."""
    max_gain, max_loss = np.expm1([MIN_LOG_JUMP, -MIN_LOG_JUMP])
    is_jump = (returns > max_gain) | (returns < max_loss)
    jump_columns = np.flatnonzero(is_jump.any(axis=0))
    column_indices, rows = np.divmod(np.flatnonzero(is_jump[:, jump_columns].T), len(returns))
    columns = jump_columns[column_indices]
    if not len(rows):
        return _NO_CHANGES
    jumps = _convert_to_log(returns[rows, columns])
    jump_table = returns[:, jump_columns]
    offsets = np.arange(1, CONTEXT_ROWS + 1)
    volatility = _estimate_volatility(
        _gather_returns(jump_table, rows, column_indices, -offsets),
        _gather_returns(jump_table, rows, column_indices, offsets),
    )
    # A split occurs overnight, so in intraday data its row has about one day's volatility.
    days_per_row = TRADING_DAYS_PER_YEAR / periods_per_year
    jump_volatility = volatility / min(days_per_row, 1) ** 0.5

    factors, prior_rates = _match_factors(jumps, jump_volatility)
    residuals = jumps - np.log(factors)
    is_unit_change = np.isin(factors, _UNIT_FACTORS)
    is_near_ratio = is_unit_change | (np.abs(residuals) <= MAX_RESIDUAL_SCORE * jump_volatility)
    if not is_near_ratio.any():
        return _NO_CHANGES
    is_reversed = _find_reversals(
        rows,
        columns,
        np.where(is_near_ratio, factors, np.nan),
        max_distance=np.clip(CONFIRMATION_ROWS / days_per_row, 1, CONFIRMATION_ROWS),
    )
    first, second = np.flatnonzero(is_reversed), np.flatnonzero(is_reversed) + 1
    is_paired = is_reversed | np.roll(is_reversed, 1)
    jump_table[rows[is_paired], column_indices[is_paired]] = np.expm1(residuals[is_paired])
    before = _gather_returns(jump_table, rows, column_indices, -offsets[:3])
    after = _gather_returns(jump_table, rows, column_indices, offsets[:CONFIRMATION_ROWS])

    # The rebound from a recent jump is no split.
    recent_volatility = 0.3 * np.fmax.reduce(np.abs(before), axis=1, initial=0)
    day_volatility = np.maximum(jump_volatility, recent_volatility)
    news_rate = NEWS_DENSITY * day_volatility**3 / max(days_per_row, 1) / jumps**4
    log_odds = np.log(prior_rates / news_rate)
    log_odds += _compute_log_density(residuals, day_volatility)
    evidence = _compare_later_returns(after, jumps, volatility, days_per_row)
    is_likely_news = (evidence < 0) & ~is_paired
    evidence_weight = np.maximum(NEWS_EVIDENCE_WEIGHT / np.abs(jumps), 1)
    log_odds += np.where(is_likely_news, evidence_weight, 1) * evidence
    log_odds[~is_near_ratio | ~(np.abs(jumps) >= MIN_JUMP_SCORE * day_volatility)] = -np.inf
    log_odds[is_unit_change] = np.inf
    pair_log_odds = np.maximum(log_odds[first], log_odds[second]) + REVERSAL_LOG_ODDS
    asset_years = returns.size / periods_per_year
    log_odds += np.log(_estimate_rate_multiplier(log_odds[~is_paired], asset_years))
    log_odds[first] = log_odds[second] = pair_log_odds
    is_change = log_odds > 0
    # A move that the market shares is real, unless the whole table changes its unit.
    is_split = is_change & ~is_unit_change
    market_moves = _compute_market_moves(returns, rows[is_split], columns[is_split])
    is_change[is_split] = np.abs(jumps[is_split]) > MIN_JUMP_SCORE * market_moves
    is_change[first] = is_change[second] = is_change[first] & is_change[second]
    return ScaleChanges(
        rows[is_change], columns[is_change], factors[is_change], is_reversed[is_change]
    )


def _match_factors(jumps: FloatArray, volatility: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the nearest unit or split factor of each log jump, and the split's prior rate."""
    split_indices = np.abs(jumps[:, None] - np.log(_FACTORS)).argmin(axis=1)
    unit_factors = _UNIT_FACTORS[np.abs(jumps[:, None] - np.log(_UNIT_FACTORS)).argmin(axis=1)]
    tolerance = np.fmax(UNIT_TOLERANCE, np.minimum(3 * volatility, 2 * UNIT_TOLERANCE))
    is_unit_change = np.abs(jumps - np.log(unit_factors)) <= tolerance
    return np.where(is_unit_change, unit_factors, _FACTORS[split_indices]), _RATES[split_indices]


def _find_reversals(
    rows: IntArray, columns: IntArray, factors: FloatArray, max_distance: float
) -> BoolArray:
    """Return the mask of the jumps that the next one reverses within `max_distance` rows."""
    is_reversed = np.zeros(len(rows), bool)
    is_reversed[:-1] = (np.diff(columns) == 0) & (np.diff(rows) <= max_distance)
    is_reversed[:-1] &= np.abs(factors[1:] * factors[:-1] - 1) < 1e-9
    for index in np.flatnonzero(is_reversed):  # Each jump is in at most one pair.
        is_reversed[index + 1] &= ~is_reversed[index]
    return is_reversed


def _estimate_rate_multiplier(log_odds: FloatArray, asset_years: float) -> float:
    """Return the ratio of the table's rate of splits to the prior rate, by the EM algorithm."""
    inverse_odds = np.exp(-log_odds.clip(-50, 50))
    expected_count = _RATES.sum() * asset_years
    multiplier = 1.0
    for _ in range(5):
        split_count = (multiplier / (multiplier + inverse_odds)).sum()
        multiplier = np.clip((split_count + 1) / (expected_count + 1), MIN_RATE_MULTIPLIER, 1)
    return multiplier


def _convert_to_log(returns: FloatArray) -> FloatArray:
    """Return log(1 + `returns`), with a finite value for a total loss."""
    log_returns: FloatArray = np.log(np.maximum(1 + returns, 1e-30))
    return log_returns


def _gather_returns(
    returns: FloatArray, rows: IntArray, columns: IntArray, offsets: IntArray
) -> FloatArray:
    """Return the (n_jumps, n_offsets) log returns near each jump, with NaN outside the table.

    Zeros become NaN too, so that the volatility of a tick-bound price is at least one tick.
    """
    window_rows = rows[:, None] + offsets
    values = returns[window_rows.clip(0, len(returns) - 1), columns[:, None]]
    is_valid = (window_rows >= 0) & (window_rows < len(returns)) & (values != 0)
    return np.where(is_valid, _convert_to_log(values), np.nan)


def _compute_lower_median(values: FloatArray) -> FloatArray:
    """Return the lower median of each row's values that are not NaN, or NaN if it has none."""
    counts = (~np.isnan(values)).sum(axis=1)
    medians: FloatArray = np.sort(values, axis=1)[np.arange(len(values)), (counts - 1) // 2]
    return medians


def _estimate_volatility(before: FloatArray, after: FloatArray) -> FloatArray:
    """Return a robust standard deviation of each row of `before`, or NaN from under 3 returns.

    `after` is included where `before` has fewer than 10 returns.
    """
    is_short = (~np.isnan(before)).sum(axis=1, keepdims=True) < 10
    magnitudes = np.abs(np.hstack([before, np.where(is_short, after, np.nan)]))
    counts = (~np.isnan(magnitudes)).sum(axis=1)
    winsorized = np.minimum(magnitudes, 4 * _compute_lower_median(magnitudes)[:, None])
    volatility = 1.3 * np.nansum(winsorized, axis=1) / np.where(counts >= 3, counts, np.nan)
    floored_volatility: FloatArray = np.maximum(volatility, MIN_VOLATILITY)
    return floored_volatility


def _compute_market_moves(returns: FloatArray, rows: IntArray, columns: IntArray) -> FloatArray:
    """Return the other assets' median absolute log return on each jump's row, or 0."""
    magnitudes = np.abs(_convert_to_log(returns[rows]))
    magnitudes[np.arange(len(rows)), columns] = np.nan
    return np.nan_to_num(_compute_lower_median(magnitudes))


def _compute_log_density(values: FloatArray, scale: FloatArray) -> FloatArray:
    """Return the log density of Student's t distribution with `DEGREES_OF_FREEDOM`."""
    log_kernel = np.log1p((values / scale) ** 2 / DEGREES_OF_FREEDOM)
    log_density: FloatArray = np.log(0.38 / scale) - (DEGREES_OF_FREEDOM + 1) / 2 * log_kernel
    return log_density


def _compare_later_returns(
    later_returns: FloatArray, jumps: FloatArray, volatility: FloatArray, days_per_row: float
) -> FloatArray:
    """Return the log likelihood ratio of a split to news, from (n_jumps, n_rows) log returns."""
    # The sum of 1 / k over the days k that each row covers.
    decay = np.diff(np.log(0.5 + days_per_row * np.arange(later_returns.shape[1] + 1)))
    multipliers, jump_fractions = NEWS_RESPONSES.T[:, :, None, None]
    news_volatility = np.hypot(
        multipliers * volatility[:, None],
        jump_fractions * np.minimum(np.abs(jumps), 1)[:, None] * decay**0.5,
    )
    log_ratios = np.nancumsum(
        _compute_log_density(later_returns, news_volatility)
        - _compute_log_density(later_returns, 0.9 * volatility[:, None]),
        axis=2,
    )[:, :, [EARLY_ROWS - 1, -1]]
    log_ratios[-1] = np.where(((jumps > 0) & (jumps < 1))[:, None], log_ratios[-1], log_ratios[1])
    early, overall = (np.log(len(log_ratios)) - np.logaddexp.reduce(log_ratios)).T
    evidence: FloatArray = np.where(early < 0, np.minimum(early, overall), overall)
    return evidence
