"""The cleaning and the estimator fit that the adapters share."""

import pandas as pd
from sklearn.base import clone

from mlrisk_kernels import BoolArray

from ..data.panel import get_frame_values
from ..data.periods import convert_to_dates
from ..data.readers.raw import ReadOptions
from ..data.readers.reader import ValueType
from ..data.readers.sources import UNNAMED_FIELD, Source
from ..data.returns import Quotes
from ..estimators import AdaptiveCovariance
from ..estimators.base import BaseRiskCovariance
from ..model.risk_model import RiskModel


def clean_table(table: pd.DataFrame, values: ValueType, log: bool = False) -> pd.DataFrame:
    """Return the returns of a numeric (n_days, n_assets) `table`, cleaned as by `read_returns`.

    Unlike `read_returns`, this detects no layout and keeps the labels. Rows without unique dates
    are taken as consecutive weekdays. Returns below -100% are percentages or log returns, to which
    the rules do not apply, so such a table is unchanged.
    """
    array = get_frame_values(table)
    if values == "returns" and (array < -1).any():
        return table
    dates = convert_to_dates(table.index)
    if dates is None or not (dates := dates.tz_localize(None)).is_unique:
        dates = pd.bdate_range("1970-01-01", periods=len(table))
    dated_table = pd.DataFrame(array, dates, table.columns).sort_index()
    source = Source({UNNAMED_FIELD: lambda _: dated_table})
    returns = Quotes.from_source(source, values, ReadOptions()).compute_returns(log)
    return returns.set_axis(table.index[dates.get_indexer(returns.index)])


def fit_estimator(
    estimator: BaseRiskCovariance | None, returns: pd.DataFrame
) -> BaseRiskCovariance:
    """Fit a clone of `estimator`, or `AdaptiveCovariance()` if it is None, to `returns`."""
    unfitted_estimator = AdaptiveCovariance() if estimator is None else clone(estimator)
    fitted_estimator: BaseRiskCovariance = unfitted_estimator.fit(returns)
    return fitted_estimator


def find_untradable(risk_model: RiskModel, returns: pd.DataFrame) -> BoolArray:
    """Return the mask of the assets that are delisted, or have no nonzero value in `returns`.

    Forward-filled prices give only zeros for an asset that was delisted before the first row.
    """
    has_price_change = (returns.abs() > 0).any().to_numpy()
    is_untradable: BoolArray = risk_model.assets.isin(risk_model.delisted) | ~has_price_change
    return is_untradable
