"""Convert the parts of a model to and from a flat mapping of named host arrays."""

from collections.abc import Mapping
from dataclasses import dataclass, fields

import numpy as np

from mlrisk_kernels import Backend, BoolArray, FloatArray, IntArray

from ..backends import to_host, transfer_array
from ..data.standardization import Treatment
from .blend import Blend
from .compression import Compressed
from .ensemble import Ensemble
from .forms import CorrelationForm, Dense, insert_entries
from .linked import Linked
from .links import LinkGraph
from .low_rank import LowRank

FORMS: dict[str, type[CorrelationForm]] = {
    form.kind: form for form in (Ensemble, Blend, LowRank, Dense, Linked)
}

HOST_FIELDS = ("cash", "delisted", "last_price")
"""The fields of `AssetEstimates` that no kernel reads, and that stay on the host."""


@dataclass(frozen=True, eq=False)
class AssetEstimates:
    """The per-asset results of a fit. The fields are file entries.

    They are on the model's back end, except for `HOST_FIELDS`.

    Attributes
    ----------
    volatility : ndarray of shape (N,)
        The standard deviation per period. It is 0 for cash, and positive for any other asset.
    treatment : ndarray of shape (N,)
        The `Treatment` code.
    n_days : ndarray of shape (N,)
        The number of observed days.
    floored : ndarray of shape (N,)
        Whether the specific variance was raised to its lower bound.
    estimation : ndarray of shape (N,)
        Whether the asset is in the estimation universe.
    cash : ndarray of shape (N,)
        Whether the asset is declared riskless.
    delisted : ndarray of shape (N,)
        Whether the asset had no return over the last 21 trading days.
    last_price : ndarray of shape (N,)
        The latest price, or NaN if it is unknown.
    """

    volatility: FloatArray
    treatment: IntArray
    n_days: IntArray
    floored: BoolArray
    estimation: BoolArray
    cash: BoolArray
    delisted: BoolArray
    last_price: FloatArray

    def select_assets(self, indices: IntArray) -> "AssetEstimates":
        """Return the estimates of the assets at the host `indices`."""
        return AssetEstimates(*(array[indices] for array in vars(self).values()))

    def insert_cash(self, is_cash: BoolArray) -> "AssetEstimates":
        """Insert a riskless asset at each True entry of the host mask `is_cash`."""
        fill_values = {"treatment": int(Treatment.CASH), "cash": True, "last_price": np.nan}
        return AssetEstimates(
            **{
                name: insert_entries(array, is_cash, fill_values.get(name, 0))
                for name, array in vars(self).items()
            }
        )


def pack_model(
    estimates: AssetEstimates, form: CorrelationForm, prefix: str = ""
) -> dict[str, np.ndarray]:
    """Return the arrays of `estimates` and `form` on the host, keyed by `prefix` + field name."""
    arrays = vars(estimates) | _flatten_form(form)
    return {prefix + name: to_host(array) for name, array in arrays.items()}


def unpack_model(
    arrays: Mapping[str, np.ndarray], kind: str, backend: Backend, prefix: str = ""
) -> tuple[AssetEstimates, CorrelationForm]:
    """Invert `pack_model` for a form of `kind`, transferring the arrays to `backend`."""
    estimates = (
        transfer_array(
            arrays[prefix + field.name], backend.on_device and field.name not in HOST_FIELDS
        )
        for field in fields(AssetEstimates)
    )
    return AssetEstimates(*estimates), _unpack_form(arrays, kind, backend, prefix)


def _flatten_form(form: CorrelationForm) -> dict[str, np.ndarray]:
    """Return the arrays of `form`. Those of a form inside it have the prefix of its field."""

    def flatten_inner_form(field_name: str, inner: CorrelationForm) -> dict[str, np.ndarray]:
        arrays = {"form": np.frombuffer(inner.kind.encode(), np.uint8)} | _flatten_form(inner)
        return {f"{field_name}.{name}": array for name, array in arrays.items()}

    if isinstance(form, Linked):
        graph = {field.name: getattr(form.graph, field.name) for field in fields(LinkGraph)}
        return (
            graph | {"n_latent": np.array([form.n_latent])} | flatten_inner_form("base", form.base)
        )
    if isinstance(form, Compressed):
        arrays = {"loadings": form.loadings, "specific": form.specific}
        return arrays | flatten_inner_form("source", form.source)
    return form.get_arrays()


def _unpack_form(
    arrays: Mapping[str, np.ndarray], kind: str, backend: Backend, prefix: str
) -> CorrelationForm:
    """Invert `_flatten_form`."""

    def unpack_inner_form(field_name: str) -> CorrelationForm:
        inner_kind = arrays[f"{prefix}{field_name}.form"].tobytes().decode()
        return _unpack_form(arrays, inner_kind, backend, f"{prefix}{field_name}.")

    if kind == Linked.kind:
        graph = LinkGraph(*(arrays[prefix + field.name] for field in fields(LinkGraph)))
        return Linked(
            backend, unpack_inner_form("base"), graph, int(arrays[f"{prefix}n_latent"][0])
        )
    form_class = FORMS[kind]
    names = [prefix + field.name for field in fields(form_class)[1:]]
    form = form_class(backend, *(transfer_array(arrays[name], backend.on_device) for name in names))
    if isinstance(form, LowRank) and f"{prefix}source.form" in arrays:
        return Compressed(backend, form.loadings, form.specific, unpack_inner_form("source"))
    return form


def has_valid_arrays(estimates: AssetEstimates, form: CorrelationForm, n_assets: int) -> bool:
    """Validate a model from a file, on the host, before a kernel indexes with its arrays."""
    return bool(
        form.is_consistent()
        and form.n_assets == n_assets
        and all(array.shape == (n_assets,) for array in vars(estimates).values())
        and estimates.cash.dtype == estimates.delisted.dtype == bool
        and (np.sign(estimates.volatility) == ~estimates.cash).all()
        and not (np.isinf(estimates.last_price) | (estimates.last_price <= 0)).any()
        and np.isin(estimates.treatment, list(Treatment)).all()
    )


def pack_covariance(covariance: FloatArray) -> dict[str, np.ndarray]:
    """Return the arrays of a dense model, from an (N, N) `covariance` with a positive diagonal."""
    n_assets = len(covariance)
    volatility = np.sqrt(covariance.diagonal())
    correlation = covariance / np.outer(volatility, volatility)
    if np.abs(correlation - correlation.T).max() > 1e-6:
        raise ValueError(
            "covariance is not symmetric. Its rows and columns must be in the same order."
        )
    return {
        "treatment": np.zeros(n_assets, np.int8),
        "n_days": np.zeros(n_assets, np.int32),
        "floored": np.zeros(n_assets, bool),
        "estimation": np.ones(n_assets, bool),
        "cash": np.zeros(n_assets, bool),
        "delisted": np.zeros(n_assets, bool),
        "last_price": np.full(n_assets, np.nan),
        "volatility": volatility,
        "matrix": (correlation + correlation.T) / 2,
    }
