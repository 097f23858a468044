"""A risk model as labeled tables, in factor form or as a dense covariance."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from ..model.compression import estimate_compression_errors
from ..model.low_rank import LowRank
from ..model.named_factors import NamedFactors
from ..model.risk_model import RiskModel

RIDGE = 1e-10
"""Relative to the market's variance. It makes the covariance of collinear factors invertible."""
MIN_SPECIFIC_SHARE = 1e-6


@dataclass(frozen=True)
class FactorTables:
    """A factor model, whose covariance is ``X @ F @ X.T + diag(s**2)``.

    Attributes
    ----------
    exposures : DataFrame of shape (n_assets, n_factors)
        X.
    factor_covariance : DataFrame of shape (n_factors, n_factors)
        F.
    specific_risk : DataFrame of shape (n_assets, 1)
        The specific standard deviations s.
    correlation_error, excess_variance : float
        The approximation errors, as `RiskModel.compress` defines them.
    """

    exposures: pd.DataFrame
    factor_covariance: pd.DataFrame
    specific_risk: pd.DataFrame
    correlation_error: float
    excess_variance: float


def build_named_tables(model: RiskModel, factors: NamedFactors, periods: float = 1) -> FactorTables:
    """Tabulate `factors` with variances over `periods` periods, and measure what they omit."""
    covariance = factors.covariance + RIDGE * factors.market_variance * np.eye(len(factors.kinds))
    volatility = model.volatility.to_numpy()
    is_risky = volatility > 0
    risky_model, volatility = model.subset(model.assets[is_risky]), volatility[is_risky]
    loadings = factors.exposures.to_numpy()[is_risky] @ np.linalg.cholesky(covariance)
    specific_shares = factors.specific_variance.to_numpy()[is_risky] / volatility**2
    backend = model.form.backend
    approximation = LowRank(
        backend,
        backend.xp.asarray(loadings / volatility[:, None]),
        backend.xp.asarray(np.maximum(specific_shares, MIN_SPECIFIC_SHARE)),
    )
    with backend.limit_blas_threads():
        errors = estimate_compression_errors(
            risky_model.form, approximation, backend.xp.asarray(volatility)
        )
    return FactorTables(
        factors.exposures.rename_axis(columns=None),
        periods * covariance.rename_axis(columns=None),
        ((periods * factors.specific_variance) ** 0.5).to_frame("specific_risk"),
        **errors,
    )


def build_factor_tables(
    model: RiskModel, n_factors: int | None = None, periods: float = 1
) -> FactorTables:
    """Compress `model` to `n_factors`, and tabulate it with variances over `periods` periods.

    Each nonzero column of the exposures has a root mean square of 1, and F is diagonal.
    """
    compressed = model.with_folds(()).compress(n_factors)
    loadings, specific_variance = compressed.factor_form()
    # A factor with all-zero loadings gets a variance of 1, which avoids a division by 0.
    factor_variances = (loadings**2).mean().replace(0, 1)
    factor_covariance = pd.DataFrame(
        np.diag(periods * factor_variances), factor_variances.index, factor_variances.index
    )
    errors = compressed.metadata["compression"]
    return FactorTables(
        exposures=loadings / factor_variances**0.5,
        factor_covariance=factor_covariance.rename_axis("factor"),
        specific_risk=((periods * specific_variance) ** 0.5).to_frame("specific_risk"),
        correlation_error=errors["correlation_error"],
        excess_variance=errors["excess_variance"],
    )


def build_covariance_table(model: RiskModel, periods: float = 1) -> pd.DataFrame:
    """Return the exact (n_assets, n_assets) covariance over `periods` periods."""
    return pd.DataFrame(periods * model.to_dense(), model.assets, model.assets)
