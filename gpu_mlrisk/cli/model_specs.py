"""Parse `--model` specifications, such as `ml:n_clusters=10,50:tail=erank`, into estimators."""

import ast
import itertools
import pkgutil
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

import pandas as pd

if TYPE_CHECKING:
    from sklearn.base import BaseEstimator

NAMED_MODELS: dict[str, tuple[str, dict[str, object]]] = {
    "adaptive": ("gpu_mlrisk.AdaptiveCovariance", {}),
    "ml": ("gpu_mlrisk.MLRiskCovariance", {}),
    "statistical": ("gpu_mlrisk.StatisticalCovariance", {}),
    "diagonal": ("gpu_mlrisk.StatisticalCovariance", {"n_factors": 0}),
    "heterotic": ("gpu_mlrisk.HeteroticCovariance", {}),
    "clustered": ("gpu_mlrisk.HeteroticCovariance", {}),
    "ewma": ("gpu_mlrisk.backtesting.ewma.EWMACovariance", {}),
    "ledoit-wolf": ("sklearn.covariance.LedoitWolf", {}),
}
"""The import path and the constructor arguments of each model name."""
PARAMETER_ABBREVIATIONS = {"K": "n_clusters", "M": "n_samplings"}


def build_estimators(
    specs: Iterable[str],
    classification: pd.DataFrame | None,
    shared_parameters: Mapping[str, object],
) -> dict[str, "BaseEstimator"]:
    """Return one estimator, by display name, per combination of the values in each of `specs`.

    Each of `shared_parameters` is set on those estimators of this package that accept it.
    """
    estimators = {}
    for spec in specs:
        model_name, *assignments = spec.split(":")
        template = _build_template(model_name, classification, shared_parameters)
        parameter_grid = [_parse_assignment(assignment, spec) for assignment in assignments]
        for combination in itertools.product(*parameter_grid):
            display_name = " ".join([model_name, *map("=".join, combination)])
            estimators[display_name] = _clone_with_parameters(template, combination)
    return estimators


def _parse_assignment(assignment: str, spec: str) -> list[tuple[str, str]]:
    """Split `PARAMETER=VALUE,...` into (parameter, value text) pairs."""
    parameter, _, values = assignment.partition("=")
    if not values:
        raise ValueError(f"In --model {spec}, write {assignment} as PARAMETER=VALUE.")
    return [(parameter, value) for value in values.split(",")]


def _build_template(
    model_name: str, classification: pd.DataFrame | None, shared_parameters: Mapping[str, object]
) -> "BaseEstimator":
    """Instantiate `model_name`, which is a key of `NAMED_MODELS` or an import path."""
    import_path, arguments = NAMED_MODELS.get(model_name, (model_name, {}))
    try:
        estimator = pkgutil.resolve_name(import_path)(**arguments)
        accepted_names = estimator.get_params()
    except (ImportError, AttributeError, TypeError, ValueError):
        raise ValueError(
            f"--model must start with one of {', '.join(NAMED_MODELS)}, or with an estimator's "
            f"import path such as sklearn.covariance.OAS, not {model_name!r}."
        ) from None
    if model_name == "heterotic":
        if classification is None:
            raise ValueError("The heterotic model needs --classification, a table of industries.")
        estimator.set_params(classification=classification)
    if import_path.startswith("gpu_mlrisk."):
        estimator.set_params(
            **{name: value for name, value in shared_parameters.items() if name in accepted_names}
        )
    return estimator


def _clone_with_parameters(
    template: "BaseEstimator", combination: Iterable[tuple[str, str]]
) -> "BaseEstimator":
    from sklearn.base import clone  # Deferred: most commands do not need scikit-learn.

    parameters = {
        PARAMETER_ABBREVIATIONS.get(name, name): _parse_value(text) for name, text in combination
    }
    return clone(template).set_params(**parameters)


def _parse_value(text: str) -> object:
    """Return the Python literal in `text`, or `text` itself if it is not one."""
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return text
