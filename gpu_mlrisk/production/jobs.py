"""Select the inputs of one date's model from a table of quotes, using no later data."""

import hashlib
import json
from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from .._typing import Client, DateLike
from ..data.panel import DELISTING_DAYS, build_panel, find_delisted
from ..data.periods import count_periods, infer_periods_per_year
from ..data.repairs import restore_price_units
from ..data.returns import Quotes
from ..fitting.batching import ProgressCallback, ignore_progress
from ..fitting.context import FitContext
from ..fitting.pipeline import fit_model
from ..model.risk_model import RiskModel
from ..validation import format_names
from .settings import BuildSettings
from .universe import Universe

WARMUP_ROWS = 30
"""The rows before the window that the detection of price faults and holidays also reads."""

type Repair = tuple[str, str, str, float]
"""The asset, date, kind and factor of an entry of ``read_returns(...).attrs["repairs"]``."""


@dataclass(frozen=True)
class Job:
    """All the inputs of one model except the previous model.

    Attributes
    ----------
    returns : DataFrame of shape (n_days, n_assets)
    estimation : Index or None
        The assets from which the factors are estimated. None is all assets.
    cash : Index
        The riskless assets.
    last_prices : Series of shape (n_assets,) or None
        None if the input was returns.
    settings : BuildSettings
    excluded : Index
        The members of the universe that have no recent price, and are not in `returns`.
    bad_ticks : list of (asset, date)
    repairs : list of (asset, date, kind, factor)
        The corrections that affect `returns`, as `read_returns` lists them.
    """

    returns: pd.DataFrame
    estimation: pd.Index | None
    cash: pd.Index
    last_prices: pd.Series | None
    settings: BuildSettings
    excluded: pd.Index
    bad_ticks: list[tuple[str, str]]
    repairs: list[Repair]

    @cached_property
    def _fingerprint(self) -> str:
        return build_panel(self.returns).compute_fingerprint()

    def compute_build_key(self, previous_key: str | None) -> str:
        """Return the SHA-256 of the returns, the model's parameters and the previous model's key.

        Saved histories store this key, so the order and the JSON encoding of its parts are fixed.
        """
        estimation_names = None if self.estimation is None else sorted(map(str, self.estimation))
        key_parts = [
            self._fingerprint,
            estimation_names,
            self.settings.config.to_record(),
            self.settings.is_adaptive,
            previous_key,
        ]
        return hashlib.sha256(json.dumps(key_parts).encode()).hexdigest()

    def fit(
        self,
        previous: RiskModel | None,
        progress: ProgressCallback = ignore_progress,
        client: Client | None = None,
    ) -> RiskModel:
        """Fit the model, warm-started from `previous` unless that is None."""
        context = FitContext(progress, client, previous, self.estimation, cash=self.cash)
        model = fit_model(self.returns, self.settings.model_config, context).risk_model
        if self.settings.periods_per_year is not None:
            model = model.with_periods_per_year(self.settings.periods_per_year)
        return model if self.last_prices is None else model.with_last_prices(self.last_prices)


@dataclass(frozen=True)
class JobFactory:
    """Creates the `Job` of any date.

    Attributes
    ----------
    quotes : Quotes
    settings : BuildSettings
    coverage_universe, estimation_universe : callable or None
        Map a date to the assets that the model covers, and to those from which its factors are
        estimated. None is all assets.
    """

    quotes: Quotes
    settings: BuildSettings
    coverage_universe: Universe | None
    estimation_universe: Universe | None

    def create_job(self, date: DateLike | None) -> Job:
        """Return the job for the window that ends on `date`, or on the last row if that is None."""
        lookback = self.settings.lookback
        quotes = self.quotes.truncate_to_date(date).select_latest_rows(lookback + WARMUP_ROWS)
        last_date = quotes.table.index[-1]
        returns = quotes.compute_returns(self.settings.use_log_returns)
        bad_ticks, repairs = returns.attrs.pop("bad_ticks"), returns.attrs.pop("repairs")
        window = returns.iloc[-lookback:]
        cash = pd.Index(self.settings.cash, dtype=window.columns.dtype)
        if len(unknown_cash := cash.difference(window.columns)):
            raise ValueError(f"--cash names {format_names(unknown_cash)}, which the data lacks.")
        members = window.columns
        if self.coverage_universe is not None:
            members = self.coverage_universe(last_date).union(cash).sort_values()
        is_risky = ~members.isin(cash)
        is_priced = members.isin(_find_priced_assets(window, quotes))
        risky_assets = members[is_risky & is_priced]
        if risky_assets.empty:
            raise ValueError(
                f"The universe has no member with a recent price on {last_date:%Y-%m-%d}, "
                f"among {is_risky.sum():,} that are not cash."
            )
        window = window[members[is_priced | ~is_risky]]

        estimation = None
        if self.estimation_universe is not None:
            estimation = self.estimation_universe(last_date)
            estimation = estimation[estimation.isin(window.columns)]
        if (last_prices := quotes.get_last_prices()) is not None:
            last_prices = restore_price_units(last_prices, repairs, returns.index)
        # The first return of the window also depends on the price of the day before.
        first_date = f"{returns.index[-lookback - 1]:%Y-%m-%d}" if len(returns) > lookback else ""
        return Job(
            window,
            estimation,
            cash,
            None if last_prices is None else last_prices[window.columns],
            self.settings,
            members[is_risky & ~is_priced],
            [tick for tick in bad_ticks if tick[0] in risky_assets and tick[1] >= first_date],
            [
                (asset, repair_date, kind, factor)
                for asset, repair_date, kind, factor in repairs
                if asset in risky_assets
                and (repair_date > first_date or (kind == "halt" and window[asset].isna().iloc[0]))
            ],
        )


def _find_priced_assets(window: pd.DataFrame, quotes: Quotes) -> pd.Index:
    """Return the assets of `window` that are not delisted, and those whose last price repeats."""
    delisted = find_delisted(window)
    if delisted.empty:
        return window.columns
    row_count = count_periods(DELISTING_DAYS, infer_periods_per_year(window.index))
    recent_quotes = quotes.table.iloc[-min(row_count, len(window)) - 1 :][delisted].to_numpy()
    is_halted = (recent_quotes[1:] == recent_quotes[:-1]).any(axis=0)
    return window.columns.drop(delisted[~is_halted])
