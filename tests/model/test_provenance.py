"""The metadata that identifies the input of a fit."""

import numpy as np

from gpu_mlrisk import MLRiskCovariance


def compute_input_hash(returns):
    return MLRiskCovariance(2, 1).fit(returns).risk_model_.metadata["input_hash"]


def test_input_hash_depends_on_values_names_and_dates(returns):
    perturbed, swapped = returns.copy(), returns.copy()
    perturbed.iloc[3, 4] = np.nextafter(perturbed.iloc[3, 4], 1)
    swapped.iloc[0, :2] = swapped.iloc[0, :2].to_numpy()[::-1]
    inputs = returns, perturbed, swapped, -returns, returns.add_prefix("x"), returns.shift(freq="D")
    assert len(set(map(compute_input_hash, inputs))) == len(inputs)
    assert compute_input_hash(returns.copy()) == compute_input_hash(returns)
