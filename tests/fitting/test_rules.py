"""The selection of the adaptive model's rules from held-out returns, and their daily smoothing."""

from dataclasses import replace

import numpy as np
import pytest

from gpu_mlrisk.fitting.rules import CandidateGrid, Rules

GRID = CandidateGrid.from_shape(n_assets=1000, n_days=252)


def simulate_holdout_returns(volatilities, n_days=5000):
    return np.random.default_rng(0).normal(size=(n_days, 1, 1)) * volatilities


def test_equal_candidates_leave_the_rules_near_their_prior():
    rules = GRID.compute_posterior(simulate_holdout_returns(np.ones((3, 3))))
    assert rules.loading_shrinkage == pytest.approx(GRID.prior.loading_shrinkage, abs=0.03)
    assert rules.sample_weight == pytest.approx(GRID.prior.sample_weight, abs=0.05)
    assert (rules.coarse_probability, rules.is_coarse) == (pytest.approx(1 / 3), False)


@pytest.mark.parametrize("ensemble_index", range(3))
@pytest.mark.parametrize("weight_index", range(3))
def test_strong_evidence_selects_the_least_volatile_candidate(ensemble_index, weight_index):
    volatilities = np.ones((3, 3))
    volatilities[ensemble_index, weight_index] = 0.7
    rules = GRID.compute_posterior(simulate_holdout_returns(volatilities))
    expected = GRID.ensemble_rules[ensemble_index]
    assert rules.is_coarse == expected.is_coarse
    assert rules.loading_shrinkage == pytest.approx(expected.loading_shrinkage, abs=1e-3)
    assert rules.sample_weight == pytest.approx(GRID.sample_weights[weight_index], abs=1e-3)


@pytest.mark.parametrize("is_coarse", [False, True])
def test_one_day_moves_the_rules_little_and_keeps_the_clusters(is_coarse):
    previous = Rules(0.2, 0.05, 0.4, coarse_probability=0.5, is_coarse=is_coarse)
    target = Rules(0.7, 0.15, 0.9, float(not is_coarse), not is_coarse)
    rules = previous.move_toward(target, 0.02)
    assert (rules.sample_weight, rules.is_coarse) == (pytest.approx(0.41), is_coarse)
    assert replace(previous, is_nonlinear=False).move_toward(target, 1) == target
