"""The public `backtest`: of the user's expected returns, or of the paper's intraday signal."""

from dataclasses import replace
from typing import Any

from .._typing import Client, DateLike
from ..data.prices import Prices
from ..validation import format_names, require_count
from .blocks import RebalanceSchedule
from .comparison import Comparison
from .dated_values import DatedValuesLike
from .evaluation import EstimatorsLike
from .intraday import backtest_intraday
from .signal_evaluation import SignalEvaluation
from .signal_schedule import SignalSchedule
from .strategy import Strategy, describe_option, validate_option_names

INTRADAY_LOOKBACK = 21
SIGNAL_LOOKBACK = 252


def backtest(
    prices: Prices,
    models: EstimatorsLike,
    *,
    expected_returns: DatedValuesLike | None = None,
    lookback: int | None = None,
    hold: int = 21,
    universe: int = 2000,
    start: DateLike | None = None,
    signal_lag: int = 0,
    on_signal_dates: bool = False,
    min_coverage: float = 1.0,
    investment: float = 2e7,
    max_share: float | None = 0.01,
    cost: float = 0.0,
    client: Client | None = None,
    progress: bool = False,
    **rebalance_options: Any,
) -> Comparison:
    """Backtest your own expected returns, or the paper's intraday signal, under each risk model.

    With `expected_returns`, an account starts from cash and calls `rebalance` at the close before
    each block. Its holdings drift with the returns, pay the costs, and carry to the next block.
    Assets that leave the universe are sold. On an infeasible date, a limit on the turnover, the
    gross exposure or a risk is relaxed; if that does not help, the date is skipped.

    Without `expected_returns`, this is the paper's intraday mean-reversion backtest.
    Each day, an asset's expected return is the negative of its overnight log return. `max_sharpe`
    builds a dollar-neutral portfolio, which is entered at the open and liquidated at the close.
    Trades execute at the same open price that defines the signal, so the result ranks risk models
    and does not describe a tradable strategy.

    Parameters
    ----------
    prices : Prices
        Close prices. The intraday test also needs opens, and volumes unless `max_share` is None.
    models : estimator, list of estimators or dict of str to estimator
        scikit-learn-style covariance estimators. Each is cloned and fitted once per block. Unless
        they are in a dict, they are named by their ``repr``.
    expected_returns : DataFrame of shape (n_dates, n_assets), Series or float, default=None
        The expected return per period. Each rebalance uses the latest row whose date is not after
        its close, with 0 for a missing value. A Series or a number applies to every date.
    lookback : int or None, default=None
        The number of days of log returns in each fit, at least 3. None means 252 with
        `expected_returns`, and 21 without.
    hold : int, default=21
        The number of days in a block. An incomplete last block is omitted.
    universe : int, default=2000
        The maximum number of assets in a block, selected by mean traded value over the preceding
        21 days. Ignored if `prices` has no volumes.
    start : str, date or None, default=None
        The first trading date. None selects the first date with `lookback` earlier returns.
    signal_lag : int, default=0
        The number of days after its date at whose close a row of `expected_returns` is known.
    on_signal_dates : bool, default=False
        Whether to rebalance when each row of `expected_returns` is known, and ignore `hold`.
    min_coverage : float, default=1.0
        With `expected_returns`, the fraction of its `lookback` returns that an asset needs to be in
        the universe. Below 1, the estimators must accept NaN.
    investment : float, default=2e7
        The intraday test's gross exposure (long plus short positions), in the currency of `prices`.
    max_share : float or None, default=0.01
        Its position limit, as a fraction of the asset's mean daily traded value. None removes it.
    cost : float, default=0.0
        Its cost of each purchase and each sale, in basis points. It does not affect the positions.
    client : distributed.Client or None, default=None
        A Dask client whose workers process the blocks. The results do not depend on it.
    progress : bool, default=False
        Whether to show a progress bar if stderr is a terminal.
    **rebalance_options
        With `expected_returns`, the keywords of `rebalance` for one account. Values by asset must
        be labeled. `benchmark`, the costs and each of `bounds` may also be dated tables.
        `benchmark` is scaled to sum to 1, and ``"equal"`` weights the universe equally.
        `holdings` are the initial weights. `max_turnover` does not limit a purchase from cash.

    Returns
    -------
    Comparison
        With `expected_returns`, its ``returns`` are net of costs. Its ``summary`` has the annual
        "net return %", "gross return %", "Sharpe ratio", "volatility %", "forecast volatility %",
        "trading cost %" and "borrow cost %", and the mean "turnover" per rebalance after the first
        purchase. A benchmark adds "active return %", "information ratio", "tracking error %" and
        "forecast tracking error %". ``daily``, ``rebalances`` and ``weights`` have the details.

        In the intraday test, its ``returns`` are the daily P&L divided by `investment`. Its
        ``summary`` has the columns "ROC %" (annualized return on capital), "Sharpe ratio"
        (annualized) and "cents per share" (P&L per share bought or sold).

    Raises
    ------
    TypeError
        If `prices` is not a `Prices`, or a keyword is unknown.
    ValueError
        If a parameter is invalid, if `prices` lacks a required table or is too short for one block,
        or if a fit or an optimization fails. The last names the model and the block's first date.
        With `expected_returns`, also if no date is feasible or the net asset value falls to 0.

    See Also
    --------
    evaluate : Compare estimators by their minimum-variance portfolios.

    Examples
    --------
    >>> from gpu_mlrisk import StatisticalCovariance, backtest, simulate_prices
    >>> prices, _ = simulate_prices(n_assets=30, n_days=64, n_industries=4)
    >>> result = backtest(prices, {"pca": StatisticalCovariance(2)}, investment=1e5, cost=1)
    >>> list(result.summary.columns)
    ['ROC %', 'Sharpe ratio', 'cents per share']
    >>> result.settings["blocks"]
    2
    >>> signal = -0.01 * prices.close.pct_change(5)
    >>> result = backtest(
    ...     prices, {"pca": StatisticalCovariance(2)}, expected_returns=signal, lookback=21,
    ...     benchmark="equal", long_only=True, linear_cost=5e-4, holding_periods=21,
    ... )
    >>> result.rebalances["pca"]["status"].tolist()
    ['optimal', 'optimal']
    """
    validate_option_names(rebalance_options)
    if lookback is None:
        lookback = INTRADAY_LOOKBACK if expected_returns is None else SIGNAL_LOOKBACK
    if expected_returns is None:
        is_set = {"signal_lag": signal_lag, "on_signal_dates": on_signal_dates}
        is_set |= {"min_coverage": min_coverage != 1} | dict.fromkeys(rebalance_options, True)
        if names := [name for name, value in is_set.items() if value]:
            raise ValueError(f"expected_returns (--expected) is required by {format_names(names)}.")
        schedule = RebalanceSchedule.from_prices(prices, lookback, hold, universe, start)
        return backtest_intraday(schedule, models, investment, max_share, cost, client, progress)

    if (investment, max_share, cost) != (2e7, 0.01, 0):
        raise ValueError(
            "investment, max_share and cost apply only to the intraday test. With "
            "expected_returns, use linear_cost (--linear-cost) and bounds (--max-weight)."
        )
    require_count("signal_lag", signal_lag, 0)
    if not 0 < min_coverage <= 1:
        raise ValueError(f"min_coverage must be above 0 and at most 1, not {min_coverage}.")
    base = RebalanceSchedule.from_prices(
        prices, lookback, 1 if on_signal_dates else hold, universe, start, coverage=min_coverage
    )
    close = base.prices.close
    strategy = Strategy.from_options(close, expected_returns, signal_lag, rebalance_options)
    first_row = strategy.first_row + 1
    schedule = SignalSchedule.from_signal(base, strategy.signal, first_row, on_signal_dates)
    evaluation = SignalEvaluation(schedule, strategy, schedule.periods_per_year)
    comparison = evaluation.compare_estimators(models, client, progress)
    options: dict[str, object] = {"signal_lag": signal_lag, "on_signal_dates": on_signal_dates}
    options |= {"min_coverage": min_coverage} | rebalance_options
    settings = {name: describe_option(value) for name, value in options.items()}
    return replace(comparison, settings=comparison.settings | settings)
