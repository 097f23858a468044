"""The scikit-learn estimators: thin classes over the `fitting` and `connectedness` packages."""

from .adaptive import AdaptiveCovariance
from .connectedness import Connectedness
from .heterotic import HeteroticCovariance
from .machine_learning import MLRiskCovariance
from .statistical import StatisticalCovariance

__all__ = [
    "AdaptiveCovariance",
    "Connectedness",
    "HeteroticCovariance",
    "MLRiskCovariance",
    "StatisticalCovariance",
]
