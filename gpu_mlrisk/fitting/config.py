"""One dataclass of parameters per model, and their validation.

Field names and their order are stored: in a model's `parameters` metadata, and in build keys.
"""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Literal, Protocol, Self, get_args

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from mlrisk_kernels import FloatArray, IntArray

from .._typing import BackendName, JsonValue, RandomStateLike
from ..backends import to_host
from ..validation import require_count


class Clusterer(Protocol):
    """A scikit-learn-style clusterer, which maps (n_assets, n_days) features to labels."""

    def fit_predict(self, features: FloatArray, /) -> ArrayLike: ...


type TailMethod = Literal["erank", "rebonato"]
type WeightRule = Literal["equal", "distance", "specific_variance", "correlation"]
type FactorCountRule = Literal["erank", "balance"]
type SamplingWeightsLike = WeightRule | Sequence[float] | FloatArray
type ClustererLike = Literal["cuml"] | Clusterer | pd.DataFrame | ArrayLike
"""A clusterer, its name, or fixed labels."""
type ClassificationLike = pd.DataFrame | pd.Series | Mapping[Hashable, Hashable] | ArrayLike
type HorizonLike = float | Literal["inf"] | None

TAIL_METHODS: tuple[TailMethod, ...] = get_args(TailMethod.__value__)
WEIGHT_RULES: tuple[WeightRule, ...] = get_args(WeightRule.__value__)
FACTOR_COUNT_RULES: tuple[FactorCountRule, ...] = get_args(FactorCountRule.__value__)
DEFAULT_HORIZON = 21
MAX_AUTO_CLUSTERS = 100
MAX_CLUSTERS = 32767
"""The kernels index a pair of clusters with 32 bits."""


@dataclass(frozen=True)
class FitConfig:
    """The parameters of `MLRiskCovariance`, which documents them."""

    estimator_name: ClassVar[str] = "MLRiskCovariance"

    n_clusters: int | Literal["auto"] = "auto"
    n_samplings: int = 100
    n_iterations: int = 1
    tail: TailMethod | None = None
    weights: SamplingWeightsLike = "equal"
    n_consensus: int = 1
    clusterer: ClustererLike | None = None
    backend: BackendName = "auto"
    random_state: RandomStateLike = 0

    @property
    def fixed_labels(self) -> IntArray | None:
        """The (n_iterations, n_samplings, n_assets) labels in a validated `clusterer`, if any."""
        return self.clusterer if isinstance(self.clusterer, np.ndarray) else None

    @property
    def supports_warm_start(self) -> bool:
        """Whether an asset's loadings depend only on its clusters, as a warm start requires."""
        weights_use_all_assets = isinstance(self.weights, str) and self.weights in (
            "specific_variance",
            "correlation",
        )
        return (
            self.n_iterations == 1
            and not self.tail
            and not weights_use_all_assets
            and self.clusterer is None
        )

    def validate_parameters(self, assets: pd.Index) -> Self:
        """Return a copy with an integer seed, and with fixed labels and weights as arrays."""
        require_count("n_samplings", self.n_samplings)
        require_count("n_iterations", self.n_iterations)
        require_count("n_consensus", self.n_consensus)
        if not (isinstance(self.n_clusters, str) and self.n_clusters == "auto"):
            require_count("n_clusters", self.n_clusters, alternatives="'auto' or ")
        if self.tail not in (None, *TAIL_METHODS):
            raise ValueError(f"tail must be None or one of {TAIL_METHODS}, not {self.tail!r}.")
        config = replace(self, random_state=resolve_seed(self.random_state))
        clusterer = self.clusterer
        if isinstance(clusterer, str):
            if clusterer != "cuml":
                raise ValueError(f"clusterer must be 'cuml' if it is a string, not {clusterer!r}.")
        elif clusterer is not None and not hasattr(clusterer, "fit_predict"):
            if self.n_consensus > 1:
                raise ValueError(
                    f"n_consensus must be 1 when clusterer is fixed labels, not {self.n_consensus}."
                )
            labels = _validate_fixed_labels(clusterer, assets, self.n_iterations)
            config = replace(
                config,
                clusterer=labels,
                n_samplings=labels.shape[1],
                n_clusters=int(labels.max()) + 1,
            )
        require_cluster_limit(config.resolve_cluster_count(len(assets)))
        return replace(config, weights=_validate_weights(self.weights, config.n_samplings))

    def resolve_cluster_count(self, n_assets: int) -> int:
        """Return `n_clusters`, at most `n_assets`. "auto" is sqrt(n_assets), from 2 to 100."""
        auto_count: int = min(MAX_AUTO_CLUSTERS, max(2, round(n_assets**0.5)))
        return min(auto_count if self.n_clusters == "auto" else int(self.n_clusters), n_assets)

    def to_record(self) -> dict[str, JsonValue]:
        """Return the parameters as JSON values, with a description in place of `clusterer`."""
        record = dict(vars(self))
        if self.fixed_labels is not None:
            record["clusterer"] = "fixed labels"
        elif hasattr(self.clusterer, "fit_predict"):
            record["clusterer"] = repr(self.clusterer)
        return {
            name: value.tolist() if hasattr(value, "tolist") else value
            for name, value in record.items()
        }


@dataclass(frozen=True)
class AdaptiveConfig:
    """The parameters of `AdaptiveCovariance`, which documents them."""

    estimator_name: ClassVar[str] = "AdaptiveCovariance"

    backend: BackendName = "auto"
    random_state: RandomStateLike = 0
    horizon: HorizonLike = DEFAULT_HORIZON

    def validate_parameters(self, assets: pd.Index) -> Self:
        """Return a copy with an integer seed, and with `horizon` as a JSON value."""
        horizon = validate_horizon(self.horizon)
        return replace(self, random_state=resolve_seed(self.random_state), horizon=horizon)

    def to_record(self) -> dict[str, JsonValue]:
        """Return the validated parameters as JSON values."""
        return dict(vars(self))


@dataclass(frozen=True)
class StatisticalConfig:
    """The parameters of `StatisticalCovariance`, which documents them."""

    estimator_name: ClassVar[str] = "StatisticalCovariance"

    n_factors: int | FactorCountRule = "erank"
    backend: BackendName = "auto"

    def validate_parameters(self, assets: pd.Index) -> Self:
        """Return a config whose `n_factors` is a rule's name or a built-in int."""
        if isinstance(self.n_factors, str) and self.n_factors in FACTOR_COUNT_RULES:
            return self
        require_count(
            "n_factors", self.n_factors, 0, alternatives=f"one of {FACTOR_COUNT_RULES} or "
        )
        return replace(self, n_factors=int(self.n_factors))

    def to_record(self) -> dict[str, JsonValue]:
        """Return the validated parameters as JSON values."""
        return dict(vars(self))


@dataclass(frozen=True)
class HeteroticConfig:
    """The parameters of `HeteroticCovariance`, which documents them."""

    estimator_name: ClassVar[str] = "HeteroticCovariance"

    classification: ClassificationLike | None = None
    market: bool = False
    n_clusters: Sequence[int] = (100, 30, 10)
    n_consensus: int = 100
    backend: BackendName = "auto"
    random_state: RandomStateLike = 0

    def validate_parameters(self, assets: pd.Index) -> Self:
        """Return a copy with an integer seed, and `n_clusters` unique and in descending order."""
        cluster_counts = np.atleast_1d(self.n_clusters).tolist()
        seed = resolve_seed(self.random_state)
        for cluster_count in cluster_counts or [self.n_clusters]:
            require_count("n_clusters", cluster_count, alternatives="a sequence, each ")
        require_count("n_consensus", self.n_consensus)
        return replace(
            self,
            market=bool(self.market),
            n_clusters=sorted(set(cluster_counts), reverse=True),
            n_consensus=int(self.n_consensus),
            random_state=seed,
        )

    def to_record(self) -> dict[str, JsonValue]:
        """Return the validated parameters as JSON values, without the classification's content."""
        return vars(self) | {"classification": None if self.classification is None else "a table"}


type ModelConfig = FitConfig | AdaptiveConfig | StatisticalConfig | HeteroticConfig


def resolve_seed(random_state: RandomStateLike) -> int:
    """Return an integer unchanged, or draw a seed from a generator or from system entropy."""
    if isinstance(random_state, np.random.RandomState | np.random.Generator):
        return int.from_bytes(random_state.bytes(7))
    if random_state is None:
        return resolve_seed(np.random.default_rng())
    require_count("random_state", random_state, 0, alternatives="None, a NumPy generator or ")
    return int(random_state)


def validate_horizon(horizon: HorizonLike) -> HorizonLike:
    """Return None, a built-in int, or "inf", because JSON has no number for infinity."""
    if horizon is None:
        return None
    if isinstance(horizon, str | float) and horizon in ("inf", np.inf):
        return "inf"
    if isinstance(horizon, float) and horizon.is_integer():
        horizon = int(horizon)
    require_count("horizon", horizon, alternatives="None, infinity or ")
    return int(horizon)


def require_cluster_limit(n_clusters: int) -> None:
    """Raise ValueError if `n_clusters` exceeds `MAX_CLUSTERS`."""
    if n_clusters > MAX_CLUSTERS:
        raise ValueError(f"n_clusters can be at most {MAX_CLUSTERS:,}, not {n_clusters:,}.")


def _validate_weights(weights: SamplingWeightsLike, n_samplings: int) -> WeightRule | FloatArray:
    """Return a rule's name, or positive float64 weights of shape (n_samplings,) on the host."""
    if isinstance(weights, str) and weights in WEIGHT_RULES:
        return weights
    array = to_host(weights)
    is_numeric_vector = array.shape == (n_samplings,) and array.dtype.kind in "fiu"
    if not (is_numeric_vector and np.isfinite(array).all() and (array > 0).all()):
        raise ValueError(
            f"weights must be one of {WEIGHT_RULES}, or {n_samplings} positive numbers, "
            f"one per sampling, not {weights!r}."
        )
    return array.astype(float)


def _validate_fixed_labels(
    clusterer: pd.DataFrame | ArrayLike, assets: pd.Index, n_iterations: int
) -> IntArray:
    """Return (n_iterations, n_samplings, n_assets) labels renumbered from 0, in sorted order."""
    if isinstance(clusterer, pd.DataFrame) and not isinstance(clusterer.columns, pd.RangeIndex):
        clusterer = clusterer.reindex(columns=assets)
    labels = to_host(clusterer)
    if labels.ndim not in (2, 3) or labels.shape[-1] != len(assets) or not labels.size:
        raise ValueError(
            "clusterer must be None, 'cuml', an object with fit_predict, or labels of shape "
            f"(n_samplings, {len(assets)}) or (n_iterations, n_samplings, {len(assets)}), "
            f"not {type(clusterer).__name__} of shape {labels.shape}."
        )
    labels = labels.reshape(-1, *labels.shape[-2:])[:n_iterations]
    if len(labels) < n_iterations:
        raise ValueError(
            f"n_iterations is {n_iterations}, but clusterer has labels for {len(labels)}. "
            "Pass labels of shape (n_iterations, n_samplings, n_assets)."
        )
    codes = pd.factorize(labels.ravel(), sort=True)[0].reshape(labels.shape)
    if (codes < 0).any():
        raise ValueError(f"clusterer has no label for {assets[np.argwhere(codes < 0)[0, 2]]}.")
    return codes.astype(np.int32)
