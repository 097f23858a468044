"""The inputs of one fit that are not parameters of the model."""

from dataclasses import dataclass

from .._typing import AssetNames, Client
from ..model.risk_model import RiskModel
from ..validation import build_name_index
from .batching import ProgressCallback, ignore_progress


@dataclass(frozen=True)
class FitContext:
    """The inputs of one fit that are not parameters of the model.

    Attributes
    ----------
    progress : callable
        Receives a stage name and the number of samplings that have just completed that stage.
    client : distributed.Client or None
        Distributes the samplings over its workers. None computes them in this process.
    previous : RiskModel or None
        An earlier model whose cluster labels warm-start the fit.
    estimation : iterable of asset names, or None
        The assets from which the factors are estimated. None is all assets.
    cash : iterable of asset names, or None
        The riskless assets. None is the cash assets of `previous` that the returns contain.
    keep_links : bool
        Whether the assets of `previous`, which must be the leading columns, keep their links.
    """

    progress: ProgressCallback = ignore_progress
    client: Client | None = None
    previous: RiskModel | None = None
    estimation: AssetNames | None = None
    cash: AssetNames | None = None
    keep_links: bool = False

    def __post_init__(self) -> None:
        # Each fold reads the names again, so an iterator must not be stored.
        for field_name in "estimation", "cash":
            if (names := getattr(self, field_name)) is not None:
                object.__setattr__(self, field_name, build_name_index(names))
