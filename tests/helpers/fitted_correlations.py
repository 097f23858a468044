"""The correlation matrix of a fitted covariance estimator."""

import numpy as np


def compute_correlations(estimator):
    volatility = estimator.risk_model_.volatility.to_numpy()
    return estimator.covariance_ / np.outer(volatility, volatility)
