"""The options of a build that determine its models, as opposed to its data and its dates."""

from dataclasses import dataclass, field

from .._typing import JsonValue
from ..fitting.config import DEFAULT_HORIZON, AdaptiveConfig, FitConfig, HorizonLike


@dataclass(frozen=True)
class BuildSettings:
    """The options of a build that determine its models. Histories store these field names.

    Attributes
    ----------
    lookback : int
        The maximum number of rows of returns in a model.
    use_log_returns : bool
    config : FitConfig
        The adaptive model uses only its `backend` and `random_state`.
    is_adaptive : bool
        True for the adaptive model, and False for the paper's.
    horizon : int, "inf" or None
        That of the adaptive model.
    cash : tuple of str
        The sorted names of the riskless assets.
    periods_per_year : float or None
        None is inferred from the dates.
    universe, estimation_universe : str or None
        The number of most traded assets, or "file" for a membership table. None is all assets.
    is_independent : bool
        Whether each model of a history is fitted from a cold start.
    """

    lookback: int = 252
    use_log_returns: bool = False
    config: FitConfig = field(default_factory=FitConfig)
    is_adaptive: bool = True
    horizon: HorizonLike = DEFAULT_HORIZON
    cash: tuple[str, ...] = ()
    periods_per_year: float | None = None
    universe: str | None = None
    estimation_universe: str | None = None
    is_independent: bool = False

    @property
    def model_config(self) -> FitConfig | AdaptiveConfig:
        """The parameters of the selected model."""
        if not self.is_adaptive:
            return self.config
        return AdaptiveConfig(self.config.backend, self.config.random_state, self.horizon)

    def to_record(self) -> dict[str, JsonValue]:
        """Return the settings that differ from their defaults, as JSON values.

        The record of a command therefore stays the same if a release adds a setting or changes a
        default.
        """
        defaults = BuildSettings()._flatten_fields()
        return {
            name: value for name, value in self._flatten_fields().items() if value != defaults[name]
        }

    def _flatten_fields(self) -> dict[str, JsonValue]:
        fields = vars(self) | {"cash": list(self.cash)} | self.config.to_record()
        del fields["config"]
        return fields
