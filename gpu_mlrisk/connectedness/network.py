"""A fitted connectedness model: its parameters, predictions and serialization."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
import pandas as pd

from mlrisk_kernels import FloatArray

from .._typing import PathLike
from ..model import storage
from ..model.alignment import get_asset_indices
from .links import DenseLinks, Links, LowRankLinks
from .objective import ParameterLayout, Parameters
from .probability import (
    IndexMove,
    compute_crash_probability,
    estimate_index_move,
    predict_residual_distribution,
)
from .training_data import MAX_ABS_RETURN

type RankingRule = Literal["probability", "return"]
type AssetReturns = pd.Series | Mapping[Hashable, float]
"""One day's simple returns by asset name."""

MODEL_FILE_FORM = "connectedness"
"""The `form` in the header of a model file."""
RANKING_RULES: tuple[RankingRule, ...] = ("probability", "return")


@dataclass(frozen=True, eq=False)
class Network:
    """The fitted state of `Connectedness`, on the host.

    Attributes
    ----------
    assets : pandas.Index of shape (n_assets,)
        The asset names.
    theta : ndarray of shape (n_assets + 1, n_columns)
        The parameters, with the index in the last row. `layout` defines the columns.
    scale : ndarray of shape (n_assets,)
        The next day's mean absolute prediction error of each asset, as a return.
    metadata : dict
        The estimator's parameters, the penalty, the losses and the provenance of the fit.
    """

    assets: pd.Index
    theta: FloatArray
    scale: FloatArray
    metadata: dict[str, Any]

    @property
    def layout(self) -> ParameterLayout:
        """The column layout of `theta`."""
        return ParameterLayout(self.metadata["parameters"]["form"], self.metadata["rank"])

    @property
    def parameters(self) -> Parameters:
        """The blocks of `theta`: active returns, betas and the factors of `links`."""
        return self.layout.split_parameters(self.theta)

    @cached_property
    def links(self) -> Links:
        """The coefficients of each asset's return on the other assets' residuals."""
        _, _, left_factor, right_factor = self.parameters
        if right_factor is None or left_factor.shape[1] >= len(left_factor):
            return DenseLinks(self.layout.compute_links(self.theta))
        return LowRankLinks(left_factor, right_factor)

    @cached_property
    def _stable_links(self) -> Links:
        return self.links.limit_spectral_radius()

    def predict_crashes(
        self, observed_returns: FloatArray, index: IndexMove
    ) -> dict[RankingRule, FloatArray]:
        """Predict the unobserved returns and their crash probabilities.

        Parameters
        ----------
        observed_returns : ndarray of shape (n_scenarios, n_assets)
            Simple returns, NaN where unobserved. Every row has the same number of NaN entries.
        index : IndexMove
            The index return and its uncertainty, which are common to the scenarios.

        Returns
        -------
        predictions : dict of str to ndarray of shape (n_scenarios, n_assets)
            The predicted ``"return"``, and the ``"probability"`` of a return below -10%, which is
            NaN for observed assets.
        """
        active_returns, betas, _, _ = self.parameters
        systematic_returns = active_returns + betas * index.mean
        residuals = np.clip(observed_returns, -MAX_ABS_RETURN, MAX_ABS_RETURN) - systematic_returns
        means, errors = predict_residual_distribution(self._stable_links, residuals, self.scale)
        return {
            "return": systematic_returns + self.links.predict_residuals(np.nan_to_num(residuals)),
            "probability": compute_crash_probability(
                systematic_returns + means, np.hypot(errors, betas * index.error)
            ),
        }

    def rank_crashes(
        self, moves: AssetReturns, index: float | None, by: RankingRule
    ) -> pd.DataFrame:
        """Rank the assets that are not in `moves`. See `Connectedness.rank_crashes`."""
        if by not in RANKING_RULES:
            raise ValueError(f"by must be one of {RANKING_RULES}, not {by!r}.")
        labeled_returns = pd.Series(moves, dtype=float).dropna()
        observed_returns = np.full(len(self.assets), np.nan)
        observed_returns[get_asset_indices(self.assets, labeled_returns.index)] = labeled_returns
        are_moves_valid = (np.isfinite(labeled_returns) & (labeled_returns >= -1)).all()
        is_index_valid = abs(index or 0) <= MAX_ABS_RETURN
        if not (are_moves_valid and is_index_valid):
            raise ValueError(
                "moves and index must be simple returns, as fractions: -0.12 for a fall of 12%."
            )
        index_move = self._estimate_index(observed_returns) if index is None else IndexMove(index)
        predictions = self.predict_crashes(observed_returns[None], index_move)
        table = pd.DataFrame({rule: predictions[rule][0] for rule in RANKING_RULES}, self.assets)
        table = table[np.isnan(observed_returns)]
        return table.sort_values(by, ascending=by == "return", kind="stable")

    def _estimate_index(self, observed_returns: FloatArray) -> IndexMove:
        active_returns, betas, _, _ = self.parameters
        returns = np.clip(observed_returns, -MAX_ABS_RETURN, MAX_ABS_RETURN) - active_returns
        index_scale = self.metadata["index_scale"]
        return estimate_index_move(self._stable_links, returns, betas, self.scale, index_scale)

    def save(self, path: PathLike) -> None:
        """Write the model file. See `Connectedness.save`."""
        arrays = {"theta": self.theta, "scale": self.scale}
        storage.write_model_file(
            path, storage.Contents(MODEL_FILE_FORM, self.assets, self.metadata, arrays)
        )

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Read and validate a model file. See `Connectedness.load`."""
        contents = storage.read_model_file(path, [MODEL_FILE_FORM])
        with storage.translate_decode_errors(path):
            network = cls(contents.assets, metadata=contents.metadata, **contents.arrays)
            network._validate_arrays()
        return network

    def _validate_arrays(self) -> None:
        n_assets = len(self.assets)
        shapes = self.theta.shape, self.scale.shape
        expected_shapes = (n_assets + 1, self.layout.count_columns(n_assets)), (n_assets,)
        if shapes != expected_shapes:
            raise ValueError(f"theta and scale must have shapes {expected_shapes}, not {shapes}")
        if not (np.isfinite(self.theta).all() and self.scale.min() > 0):
            raise ValueError("theta must be finite and scale must be positive")
