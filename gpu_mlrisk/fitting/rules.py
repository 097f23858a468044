"""The strengths of the adaptive model's corrections: their priors, and their update by the data.

The constants were selected on the first half of each panel. docs/adaptive.md has the evidence.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from mlrisk_kernels import FloatArray

from ..model.risk_model import RiskModel

MAX_PRIOR_DAYS = 200
MAX_PRIOR_ASSETS = 2000
"""A cluster's mean loading weighs `MAX_PRIOR_DAYS` from this many assets, and less for fewer, where
an optimizer exploits less noise."""
SAMPLE_WEIGHT_PRIOR_STD = 0.3
COARSE_PRIOR_ODDS = 0.5
COARSE_CLUSTER_RATIO = 3
"""The coarse clusterings have this many times fewer clusters than the fine ones."""
SWITCH_PROBABILITY = 0.65
"""The posterior probability that a change between fine and coarse clusterings requires."""
N_INTERPOLATION_POINTS = 9
EVIDENCE_PER_DAY = 0.2
"""The log likelihood of a candidate is -this * n_days * log(its held-out variance)."""


@dataclass(frozen=True)
class Rules:
    """The strengths of the corrections. The fields are the keys of ``metadata["rules"]``.

    Attributes
    ----------
    loading_shrinkage, volatility_shrinkage : float
        The fraction of the way that a loading, or a log volatility, moves to its cluster's mean.
    sample_weight : float
        The weight of the sample correlations in the blend.
    coarse_probability : float
        The probability that coarse clusterings are better than fine ones.
    is_coarse : bool
        Whether the model uses the coarse clusterings.
    is_nonlinear : bool
        Whether the eigenvalues of the sample correlations are shrunk.
    """

    loading_shrinkage: float
    volatility_shrinkage: float
    sample_weight: float
    coarse_probability: float = 0.0
    is_coarse: bool = False
    is_nonlinear: bool = True

    @classmethod
    def from_model(cls, model: RiskModel) -> Self:
        """Return the rules that an adaptive `model` was fitted with."""
        metadata = model.metadata
        if "rules" in metadata:
            return cls(**metadata["rules"])
        # Format version 1 does not store its rules, which depend only on the shape.
        n_days = metadata["n_days"]
        scale = min(1, int(model.treatment["estimation"].sum()) / 2000)
        return cls(
            loading_shrinkage=75 * scale / (75 * scale + n_days),
            volatility_shrinkage=9 * scale / (9 * scale + n_days),
            sample_weight=max(0.0, (n_days - 21) / (n_days + 150)),
            is_nonlinear=False,
        )

    def move_toward(self, target: "Rules", fraction: float) -> "Rules":
        """Return the rules `fraction` of the way to `target`, which smooths daily models."""
        if not fraction:
            return self
        names = "loading_shrinkage", "volatility_shrinkage", "sample_weight", "coarse_probability"
        loading, volatility, weight, probability = (
            (1 - fraction) * getattr(self, name) + fraction * getattr(target, name)
            for name in names
        )
        threshold = 1 - SWITCH_PROBABILITY if self.is_coarse else SWITCH_PROBABILITY
        return Rules(loading, volatility, weight, probability, probability > threshold)


def compute_cluster_count(n_assets: int, n_days: int, is_coarse: bool = False) -> int:
    """Return sqrt(n_assets * n_days / 50), at most n_assets / 8 and 150, or a third if `is_coarse`.

    More days resolve more clusters, but a cluster needs enough members for a reliable mean.
    """
    n_clusters = min((n_assets * n_days / 50) ** 0.5, n_assets / 8, 150)
    return max(1, round(n_clusters / (COARSE_CLUSTER_RATIO if is_coarse else 1)))


def compute_prior_rules(n_assets: int, n_days: int) -> Rules:
    """Return the rules for a window of this shape, before any held-out day is seen."""
    prior_days = MAX_PRIOR_DAYS * min(1, n_assets / MAX_PRIOR_ASSETS) ** 1.5
    shrinkage = prior_days / (prior_days + n_days)
    extra_days = max(0, n_days - 21)
    sample_weight = 0.75 * extra_days / (extra_days + n_assets / 12)
    return _build_rules(shrinkage, sample_weight)


@dataclass(frozen=True)
class CandidateGrid:
    """The blends that the folds score: each of `ensemble_rules` with each of `sample_weights`.

    `ensemble_rules` has fine clusterings with the least and the most shrinkage, then coarse ones.
    """

    prior: Rules
    ensemble_rules: tuple[Rules, Rules, Rules]
    sample_weights: FloatArray

    @classmethod
    def from_shape(cls, n_assets: int, n_days: int) -> Self:
        """Return a grid around the prior rules."""
        prior = compute_prior_rules(n_assets, n_days)
        center = prior.loading_shrinkage
        ensemble_rules = (
            _build_rules(center**3),
            _build_rules(1 - (1 - center) ** 3),
            replace(_build_rules(center**2), is_coarse=True),
        )
        max_weight = max(0.9, n_days / (n_days + 2 * n_assets + 100))
        return cls(prior, ensemble_rules, np.linspace(0.05, max_weight, 3))

    def compute_posterior(self, holdout_returns: FloatArray) -> Rules:
        """Return the mean of the rules, weighted by their priors and their held-out variances.

        `holdout_returns` has shape (n_days, 3, 3), on the host: the returns of each blend's
        minimum-variance portfolio. Those of the blends in between are interpolated.
        """
        fractions = np.linspace(0, 1, N_INTERPOLATION_POINTS)
        least, most, coarse = (rules.loading_shrinkage for rules in self.ensemble_rules)
        shrinkages = np.append(least + fractions * (most - least), coarse)
        mixtures = np.array([*([1 - fraction, fraction, 0] for fraction in fractions), [0, 0, 1]])
        sample_weights = self.sample_weights[0] + fractions * np.ptp(self.sample_weights)
        parabolas = np.vander(sample_weights, 3) @ np.linalg.inv(np.vander(self.sample_weights))
        variances = ((mixtures @ holdout_returns @ parabolas.T) ** 2).mean(axis=0)

        log_weights = -EVIDENCE_PER_DAY * len(holdout_returns) * np.log(variances + 1e-300)
        deviations = (sample_weights - self.prior.sample_weight) / SAMPLE_WEIGHT_PRIOR_STD
        log_weights -= 0.5 * deviations**2
        deviations = 3 * (shrinkages[:-1] - self.prior.loading_shrinkage) / (most - least)
        densities = np.exp(-0.5 * deviations**2)
        log_weights += np.log(np.append(densities, COARSE_PRIOR_ODDS * densities.sum()))[:, None]
        weights = np.exp(log_weights - log_weights.max())
        coarse_probability = float(weights[-1].sum() / weights.sum())
        is_coarse = coarse_probability > SWITCH_PROBABILITY
        weights[slice(-1) if is_coarse else -1] = 0
        weights /= weights.sum()
        rules = _build_rules(weights.sum(axis=1) @ shrinkages, weights.sum(axis=0) @ sample_weights)
        return replace(rules, coarse_probability=coarse_probability, is_coarse=is_coarse)


def _build_rules(shrinkage: float, sample_weight: float = 0) -> Rules:
    shrinkage = float(shrinkage)
    # Volatilities are estimated more precisely than loadings, so they are shrunk less.
    return Rules(shrinkage, 0.25 * shrinkage * (1 - 0.3 * shrinkage), float(sample_weight))
