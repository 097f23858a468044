"""The fitted covariance, with one interface over every correlation form."""

import contextlib
import copy
from collections.abc import Callable, Collection, Hashable, Iterable
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mlrisk_kernels import BackendUnavailableError, FloatArray

from .._typing import BackendName, JsonValue, PathLike, ReturnsLike
from ..backends import choose_backend, require_memory, to_host, transfer_array
from ..data.panel import build_panel
from ..data.periods import TRADING_DAYS_PER_YEAR
from ..data.standardization import Treatment
from ..validation import format_names, match_names, require_unique
from ..version import __version__
from . import storage
from .alignment import LabeledVector, get_asset_indices
from .analytics import RiskAnalytics
from .compression import (
    N_OVERSAMPLES,
    Compressed,
    compress_form,
    estimate_compression_errors,
    get_source_form,
)
from .forms import CorrelationForm, Dense, insert_entries
from .link_table import build_link_table
from .linked import Linked, build_linked_form
from .links import LinkGraph
from .low_rank import LowRank
from .migration import migrate_contents
from .proxies import append_proxies, build_proxy_links
from .serialization import (
    FORMS,
    AssetEstimates,
    has_valid_arrays,
    pack_covariance,
    pack_model,
    unpack_model,
)

DEFAULT_N_FACTORS = 100
MIN_CHOLESKY_PIVOT = 1e-6
"""`from_covariance` treats a correlation matrix as singular unless every pivot exceeds this."""


class Fold(NamedTuple):
    """One cross-validation fold of a `RiskModel`.

    Attributes
    ----------
    model : RiskModel
        The model fitted without the held-out days.
    returns : ndarray of shape (n_held_out_days, n_assets)
        The returns of those days, on the model's back end, rescaled as the model's own days are.
        A missing value is -0.0, which is 0 in any calculation.
    """

    model: "RiskModel"
    returns: FloatArray


class RiskModel(RiskAnalytics):
    """An immutable covariance of returns per period (per day, for daily returns).

    Get one from an estimator's ``risk_model_``, from `load` or from `from_covariance`; the
    constructor is for this package's fitting code. A Series, DataFrame or dict argument is aligned
    by asset name and gives a labeled result. A CuPy array gives a CuPy array.

    Parameters
    ----------
    assets : pandas.Index of shape (n_assets,)
        The unique asset names.
    estimates : AssetEstimates
        The volatilities and the other per-asset results of the fit.
    correlation : CorrelationForm
        The correlation matrix, which also determines the back end.
    metadata : dict
        The JSON-serializable description of the fit.
    on_device : bool, default=False
        Whether `to_dense` and `to_precision` return CuPy arrays.
    folds : iterable of Fold, default=()
        The cross-validation folds.

    Attributes
    ----------
    folds : tuple of Fold
        Pairs of a model and the returns held out from its fit. The optimizers use them to
        calibrate their volatility forecasts. `AdaptiveCovariance` provides them.

    Examples
    --------
    >>> from gpu_mlrisk import MLRiskCovariance, simulate_market
    >>> returns = simulate_market(50, 21).returns
    >>> risk = MLRiskCovariance(n_samplings=5).fit(returns).risk_model_
    >>> risk.contributions({"S01": 0.6, "S02": 0.4}).columns.tolist()
    ['weight', 'contribution', 'share']
    >>> risk.subset(["S01", "S02"]).to_dense().shape
    (2, 2)
    """

    def __init__(
        self,
        assets: pd.Index,
        estimates: AssetEstimates,
        correlation: CorrelationForm,
        metadata: dict[str, Any],
        on_device: bool = False,
        folds: Iterable[Fold] = (),
    ) -> None:
        super().__init__(assets, estimates, correlation, on_device)
        self._metadata = metadata
        self.folds = tuple(folds)

    @classmethod
    def from_covariance(cls, covariance: ReturnsLike, backend: BackendName = "auto") -> Self:
        """Create a dense model from a positive definite covariance matrix.

        Parameters
        ----------
        covariance : DataFrame or array-like of shape (n_assets, n_assets)
            Covariances per period. The columns of a DataFrame name the assets.
        backend : {"auto", "cuda", "numba", "numpy"}, default="auto"
            The back end that the model computes on.

        Returns
        -------
        model : RiskModel
            A model whose `to_dense` equals `covariance` up to rounding.

        Raises
        ------
        ValueError
            If `covariance` is not square, finite, symmetric and positive definite.
        BackendUnavailableError
            If `backend` cannot run on this machine.

        Examples
        --------
        >>> from gpu_mlrisk import RiskModel
        >>> RiskModel.from_covariance([[4.0, 1.0], [1.0, 9.0]]).volatility.tolist()
        [2.0, 3.0]
        """
        panel = build_panel(covariance)
        matrix, assets = to_host(panel.values), panel.assets
        if matrix.shape != (len(assets),) * 2 or np.isnan(matrix).any():
            raise ValueError(
                f"covariance must be square and contain no NaN. Its shape is {matrix.shape}."
            )
        if (is_riskless := matrix.diagonal() <= 0).any():
            raise ValueError(
                f"covariance has no positive variance for {format_names(assets[is_riskless])}."
            )
        metadata = {
            "estimator": None,
            "n_days": 0,
            "periods_per_year": TRADING_DAYS_PER_YEAR,
            "package_version": __version__,
        }
        contents = storage.Contents(Dense.kind, assets, metadata, pack_covariance(matrix))
        model = cls._from_contents(contents, backend)
        with model._backend.limit_blas_threads(), contextlib.suppress(np.linalg.LinAlgError):
            if model.form.cholesky_factor.diagonal().min() > MIN_CHOLESKY_PIVOT:
                return model
        raise ValueError(
            "covariance is not positive definite. A sample covariance needs more days than assets."
        )

    def with_folds(self, folds: Iterable[Fold]) -> "RiskModel":
        """Return a model of the same covariance with other cross-validation folds.

        Parameters
        ----------
        folds : iterable of Fold
            The folds that calibrate the optimizers' forecasts. An empty iterable disables the
            calibration, and with it the extra optimization per fold.

        Returns
        -------
        model : RiskModel
            A new model that shares the arrays of this one.
        """
        return RiskModel(
            self.assets, self._estimates, self.form, self._metadata, self._on_device, folds
        )

    def with_links(self, graph: LinkGraph) -> "RiskModel":
        """Return the model with links added, for this package's fitting code.

        Parameters
        ----------
        graph : LinkGraph
            The links in return units. They replace the children's variances and covariances.

        Returns
        -------
        model : RiskModel
            A new model without folds.
        """
        form, volatility = build_linked_form(
            self.form, to_host(self._nonzero_volatility)[:, 0], graph
        )
        volatility = self._backend.xp.asarray(volatility * ~self._is_cash)
        estimates = replace(self._estimates, volatility=volatility)
        return RiskModel(self.assets, estimates, form, self._metadata, self._on_device)

    def copy_with_metadata(self, **entries: JsonValue) -> "RiskModel":
        """Return the same model with additional metadata.

        Parameters
        ----------
        **entries : JSON-serializable
            The entries to add or replace.

        Returns
        -------
        model : RiskModel
            A new model that shares the arrays of this one.
        """
        metadata = self._metadata | entries
        return RiskModel(
            self.assets, self._estimates, self.form, metadata, self._on_device, self.folds
        )

    def with_periods_per_year(self, periods_per_year: float) -> "RiskModel":
        """Return the same model with another sampling frequency.

        Parameters
        ----------
        periods_per_year : float
            The value that replaces the inferred one. The covariance per period does not change.

        Returns
        -------
        model : RiskModel
            A new model that shares the arrays of this one.

        Raises
        ------
        ValueError
            If `periods_per_year` is not positive and finite.
        """
        if not 0 < periods_per_year < np.inf:
            raise ValueError(
                f"periods_per_year must be positive and finite, not {periods_per_year!r}."
            )
        folds = (
            fold._replace(model=fold.model.with_periods_per_year(periods_per_year))
            for fold in self.folds
        )
        return self.copy_with_metadata(periods_per_year=float(periods_per_year)).with_folds(folds)

    def with_last_prices(self, prices: LabeledVector) -> "RiskModel":
        """Return the same model with the prices at which share counts are valued.

        Parameters
        ----------
        prices : Series or dict
            The latest price by asset name. Names that the model lacks are ignored. An omitted
            asset, or NaN, is an unknown price.

        Returns
        -------
        model : RiskModel
            A new model that shares the other arrays of this one.

        Raises
        ------
        ValueError
            If a name is duplicated, or the price of a model's asset is not positive and finite.
        """
        series = pd.Series(prices, dtype=float)
        require_unique(series.index, "prices")
        values = np.append(series.to_numpy(), np.nan)[match_names(series.index, self.assets)]
        if (is_invalid := np.isinf(values) | (values <= 0)).any():
            raise ValueError(
                "prices must be positive and finite, or NaN, but those of "
                f"{format_names(self.assets[is_invalid])} are not."
            )
        estimates = replace(self._estimates, last_price=values)
        return RiskModel(
            self.assets, estimates, self.form, self._metadata, self._on_device, self.folds
        )

    @property
    def periods_per_year(self) -> float:
        """The number of return periods in a year, which annualizes a variance.

        Returns
        -------
        periods_per_year : float
            Inferred from the dates of the fit: 252 for trading days, 365 for a seven-day week, 52
            for weeks, 12 for months, and a multiple of 252 or 365 for intraday returns. It is 252
            if the returns had no dates.
        """
        return float(self._metadata["periods_per_year"])

    @property
    def delisted(self) -> pd.Index:
        """The assets with no return over the last 21 trading days of the fit.

        Returns
        -------
        delisted : pandas.Index
            A subset of `assets`, which includes those in a halt of that length. For another
            sampling frequency, the window has the same duration, and at least one period.
        """
        return self.assets[self._estimates.delisted]

    @property
    def cash(self) -> pd.Index:
        """The assets that the fit declared riskless.

        Returns
        -------
        cash : pandas.Index
            A subset of `assets`. Their variances and covariances are exactly 0.
        """
        return self.assets[self._is_cash]

    @property
    def last_prices(self) -> pd.Series:
        """The latest price of each asset, from a build on prices or from `with_last_prices`.

        Returns
        -------
        last_prices : pandas.Series of shape (n_assets,)
            A copy, indexed by asset, with NaN for an unknown price.
        """
        return pd.Series(self._estimates.last_price.copy(), self.assets, name="last_price")

    @property
    def metadata(self) -> dict[str, Any]:
        """The description of the fit.

        Returns
        -------
        metadata : dict
            A deep copy. A fitted model has ``estimator``, ``parameters``, ``n_days``,
            ``first_date``, ``last_date``, ``periods_per_year``, ``backend``, ``package_version``
            and ``input_hash``, and entries specific to its estimator.
        """
        return copy.deepcopy(self._metadata)

    @property
    def rescaled_returns(self) -> pd.DataFrame:
        """The window's returns, rescaled to the forecast volatility, from the folds.

        They are the scenarios of a filtered historical simulation. Each asset keeps its mean
        return, except cash, whose returns are 0. A model that was fitted with ``horizon=None``, or
        saved in format version 1, has the returns as they were.

        Returns
        -------
        returns : pandas.DataFrame of shape (n_days, n_assets)
            Oldest first, indexed by row number, with NaN for a missing value. A model without folds
            has no rows.
        """
        blocks = [to_host(fold.returns) for fold in self.folds]
        returns = np.concatenate([np.empty((0, len(self.assets))), *blocks])
        returns[(returns == 0) & np.signbit(returns)] = np.nan
        return pd.DataFrame(returns, columns=self.assets)

    @property
    def treatment(self) -> pd.DataFrame:
        """How each asset was estimated.

        Returns
        -------
        treatment : pandas.DataFrame of shape (n_assets, 5)
            The columns are ``treatment``, a label such as ``"complete"`` or ``"stale"``;
            ``n_days``, the number of observed days; ``volatility`` per period; ``floored``,
            whether the specific variance was raised to its lower bound; and ``estimation``,
            whether the asset is in the estimation universe.
        """
        columns = {name: to_host(array) for name, array in vars(self._estimates).items()}
        treatment_names = np.array([treatment.name.lower() for treatment in Treatment], object)
        columns["treatment"] = treatment_names[columns["treatment"]]
        if isinstance(self.form, Linked):
            columns["treatment"][
                self.form.visible_graph.is_child & ~self.assets.isin(self.proxies)
            ] = "linked"
        return pd.DataFrame(columns, self.assets)[
            ["treatment", "n_days", "volatility", "floored", "estimation"]
        ]

    @property
    def links(self) -> pd.DataFrame:
        """The assets that are modeled as a combination of others plus a small residual.

        `AdaptiveCovariance` finds them, and `treatment` labels them ``"linked"``.

        Returns
        -------
        links : pandas.DataFrame of shape (n_entries, 4)
            One row per ``asset`` and ``parent``, by descending absolute ``coefficient``: the return
            of the asset per unit of the parent's return. ``residual_volatility`` is the asset's,
            per period. The parents that `subset` has left out share one row of missing values.
        """
        return build_link_table(self.form, self.volatility)

    @property
    def proxies(self) -> pd.Index:
        """The assets that `add_proxies` added.

        Returns
        -------
        proxies : pandas.Index
            A subset of `assets`.
        """
        return self.assets[np.flatnonzero(to_host(self._estimates.treatment) == Treatment.PROXY)]

    def add_proxies(self, weights: LabeledVector | pd.DataFrame) -> "RiskModel":
        """Return the model with a cautious proxy for each asset of `weights` that it lacks.

        A proxy has the 90th percentile of the variances that the market leaves, and the upper
        quartile of the betas. One that offsets the portfolio's beta has the lower quartile.

        Parameters
        ----------
        weights : Series, dict or DataFrame
            A portfolio by asset name, or one per column.

        Returns
        -------
        model : RiskModel
            The same covariances and factors, with `proxies` after the other assets.

        Raises
        ------
        ValueError
            If `weights` repeats a name, or every asset of the model is cash.

        Examples
        --------
        >>> from gpu_mlrisk import RiskModel
        >>> risk = RiskModel.from_covariance([[4.0, 1.0], [1.0, 9.0]])
        >>> risk.add_proxies({0: 0.9, "NEW": 0.1}).proxies.tolist()
        ['NEW']
        """
        table = weights if isinstance(weights, pd.DataFrame) else pd.Series(weights).to_frame()
        names, graph = build_proxy_links(self._default_factors, self.volatility.to_numpy(), table)
        if graph is None:
            return self
        assets = self.assets.to_flat_index().append(names.to_flat_index())
        is_added = np.arange(len(assets)) >= len(self.assets)

        def extend_model(model: RiskModel) -> RiskModel:
            estimates, form = append_proxies(model._estimates, model.form, graph)
            return RiskModel(assets, estimates, form, model._metadata, model._on_device)

        return extend_model(self).with_folds(
            Fold(extend_model(model), insert_entries(returns, is_added, -0.0, axis=1))
            for model, returns in self.folds
        )

    def subset(self, assets: pd.Index | NDArray[np.generic] | Collection[Hashable]) -> "RiskModel":
        """Return the model of a subset of the assets, with the same covariances.

        Parameters
        ----------
        assets : collection of hashable
            The asset names, in the order that the result will have.

        Returns
        -------
        model : RiskModel
            A new model, whose folds are restricted to `assets` too.

        Raises
        ------
        ValueError
            If `assets` is empty, or has an unknown or duplicate name.
        """
        if not len(assets):
            raise ValueError("assets must name at least one asset.")
        host_indices = get_asset_indices(self.assets, pd.Index(list(assets), tupleize_cols=False))
        indices = self._backend.xp.asarray(host_indices)
        estimates = self._estimates.select_assets(host_indices)
        form = self.form.select_assets(indices)
        folds = (Fold(model.subset(assets), returns[:, indices]) for model, returns in self.folds)
        names = self.assets[host_indices]
        return RiskModel(names, estimates, form, self._metadata, self._on_device, folds)

    def compress(self, n_factors: int | None = None) -> "RiskModel":
        """Approximate the covariance by uncorrelated factors plus a diagonal.

        The result keeps every variance, and is positive definite on the assets other than `cash`.
        It also keeps this model's correlations, so that `Portfolio.volatility` is the forecast of
        the optimized weights under this model. Its folds are compressed too.

        Parameters
        ----------
        n_factors : int, default=None
            The maximum number of factors. None keeps all factors of a model that already has this
            form, and means 100 for any other.

        Returns
        -------
        model : RiskModel
            Its ``metadata["compression"]`` has ``correlation_error``, an estimate of the root mean
            square error of the correlations, and ``excess_variance``, the relative increase in
            variance, under this model, from holding the result's minimum-variance portfolio.

        Raises
        ------
        ValueError
            If `n_factors` is not a positive integer.
        MemoryError
            If the scratch arrays do not fit in memory.

        Examples
        --------
        >>> from gpu_mlrisk import MLRiskCovariance, simulate_market
        >>> fit = MLRiskCovariance(n_samplings=5).fit(simulate_market(50, 21).returns)
        >>> sorted(fit.risk_model_.compress(10).metadata["compression"])
        ['correlation_error', 'excess_variance']
        """
        form, volatility = self._select_risky_part()
        compressed = self._build_low_rank_form(form, volatility, n_factors)
        with self._backend.limit_blas_threads():
            errors = estimate_compression_errors(form, compressed, volatility)
        metadata: dict[str, Any] = self._metadata | {"compression": errors}
        if compressed is form:
            return self.copy_with_metadata(**metadata)
        compressed = self._restore_cash(compressed)
        compressed = Compressed(
            self._backend, compressed.loadings, compressed.specific, get_source_form(self.form)
        )
        folds = [
            Fold(
                RiskModel(self.assets, model._estimates, model._compress_form(n_factors), metadata),
                returns,
            )
            for model, returns in self.folds
        ]
        return RiskModel(self.assets, self._estimates, compressed, metadata, self._on_device, folds)

    def factor_form(self, n_factors: int | None = None) -> tuple[pd.DataFrame, pd.Series]:
        """Return the loadings and the specific variances of ``compress(n_factors)``.

        The covariance of that model is ``loadings @ loadings.T + diag(specific)``.

        Parameters
        ----------
        n_factors : int, default=None
            The maximum number of factors, as in `compress`.

        Returns
        -------
        loadings : pandas.DataFrame of shape (n_assets, n_kept_factors)
            The loadings, in return units, on uncorrelated factors ``F1``, ``F2``, ... of unit
            variance.
        specific : pandas.Series of shape (n_assets,)
            The specific variances per period.

        Raises
        ------
        ValueError
            If `n_factors` is not a positive integer.
        MemoryError
            If the scratch arrays do not fit in memory.
        """
        compressed = self._compress_form(n_factors)
        loadings = pd.DataFrame(to_host(compressed.loadings * self._volatility_column), self.assets)
        loadings.columns = [f"F{number}" for number in range(1, loadings.shape[1] + 1)]
        specific = (self.volatility**2 * to_host(compressed.specific)).rename("specific")
        return loadings, specific

    def save(self, path: PathLike) -> None:
        """Write the model and its folds to a NumPy ``.npz`` archive that contains no pickle.

        The write is atomic: `path` has either its previous content or the complete model.

        Parameters
        ----------
        path : str or path-like
            The file to write. No suffix is appended.

        Raises
        ------
        OSError
            If `path` is not a regular file or cannot be written.
        TypeError
            If an asset name is not a string, a number or a tuple of these.
        """
        storage.write_model_file(path, self._build_contents())

    @classmethod
    def load(cls, path: PathLike, backend: BackendName = "auto") -> Self:
        """Read a model that `save` wrote.

        Parameters
        ----------
        path : str or path-like
            The file to read.
        backend : {"auto", "cuda", "numba", "numpy"}, default="auto"
            The back end that the model computes on, regardless of where it was fitted.

        Returns
        -------
        model : RiskModel
            The saved model, with its metadata and folds.

        Raises
        ------
        ModelFileError
            If the file is damaged, is not a covariance model, or comes from a later release.
        OSError
            If the file cannot be opened.
        BackendUnavailableError
            If `backend` cannot run on this machine.

        Examples
        --------
        >>> import tempfile
        >>> from gpu_mlrisk import RiskModel
        >>> with tempfile.TemporaryDirectory() as directory:
        ...     RiskModel.from_covariance([[4.0, 1.0], [1.0, 9.0]]).save(f"{directory}/model.npz")
        ...     RiskModel.load(f"{directory}/model.npz", backend="numpy")
        <RiskModel: 2 assets, 0 days, dense, on numpy>
        """
        contents = storage.read_model_file(path, FORMS)
        with storage.translate_decode_errors(path):
            host_model = cls._from_contents(contents, "numpy")
            n_assets = len(host_model.assets)
            models: list[RiskModel] = [host_model, *(fold.model for fold in host_model.folds)]
            if not (
                all(has_valid_arrays(model._estimates, model.form, n_assets) for model in models)
                and all(fold.returns.shape[1:] == (n_assets,) for fold in host_model.folds)
                and 0 < host_model.periods_per_year < np.inf
                and all(
                    np.isfinite(array.min() + array.max())
                    for name, array in contents.arrays.items()
                    if not name.endswith("last_price")
                )
            ):
                raise ValueError("its arrays have invalid dtypes, shapes or values")
        return cls._from_contents(contents, backend)

    def __reduce__(
        self,
    ) -> tuple[
        Callable[[storage.Contents, str, bool, int], "RiskModel"],
        tuple[storage.Contents, str, bool, int],
    ]:
        contents = self._build_contents()
        return _unpickle, (contents, self.backend, self._on_device, storage.FORMAT_VERSION)

    def __repr__(self) -> str:
        return (
            f"<RiskModel: {len(self.assets):,} assets, {self._metadata['n_days']} days, "
            f"{self.form.kind}, on {self.backend}>"
        )

    def _compress_form(self, n_factors: int | None) -> LowRank:
        return self._restore_cash(self._build_low_rank_form(*self._select_risky_part(), n_factors))

    def _select_risky_part(self) -> tuple[CorrelationForm, FloatArray]:
        """Return the form and the volatilities without cash, unless every asset is cash."""
        if self._is_cash.all() or not self._is_cash.any():
            return self.form, self._nonzero_volatility[:, 0]
        indices = self._backend.xp.asarray(np.flatnonzero(~self._is_cash))
        return self.form.select_assets(indices), self._estimates.volatility[indices]

    def _restore_cash(self, form: LowRank) -> LowRank:
        """Insert the assets that `_select_risky_part` removed."""
        is_complete = form.n_assets == len(self.assets)
        return form if is_complete else form.insert_uncorrelated(self._is_cash)

    def _build_low_rank_form(
        self, form: CorrelationForm, volatility: FloatArray, n_factors: int | None
    ) -> LowRank:
        """Return the compression of `form`, or `form` itself if it needs none."""
        if isinstance(form, LowRank) and n_factors is None:
            return form
        rank = DEFAULT_N_FACTORS if n_factors is None else n_factors
        if not isinstance(rank, int | np.integer) or rank < 1:
            raise ValueError(f"n_factors must be an integer of at least 1, not {n_factors!r}.")
        n_bytes = 80 * form.n_assets * min(rank + N_OVERSAMPLES, form.n_assets)
        purpose = f"Compressing to {rank:,} factors"
        require_memory(self._backend, n_bytes, purpose, "Reduce n_factors.")
        if isinstance(form, LowRank) and form.loadings.shape[1] <= rank:
            return form
        with self._backend.limit_blas_threads():
            return compress_form(form, volatility, int(rank))

    def _build_contents(self) -> storage.Contents:
        arrays = pack_model(self._estimates, self.form)
        for index, (model, returns) in enumerate(self.folds):
            arrays |= pack_model(model._estimates, model.form, f"fold{index}.")
            arrays[f"fold{index}.returns"] = to_host(returns)
        fold_kinds = [fold.model.form.kind for fold in self.folds]
        return storage.Contents(self.form.kind, self.assets, self._metadata, arrays, fold_kinds)

    @classmethod
    def _from_contents(
        cls, contents: storage.Contents, backend_name: str, on_device: bool = False
    ) -> Self:
        assets, arrays, metadata = contents.assets, contents.arrays, contents.metadata
        # A solve takes about as long as 100 passes over the arrays.
        work = 100 * sum(array.size for array in arrays.values())
        backend = choose_backend(backend_name, work=work)
        folds = []
        for index, kind in enumerate(contents.folds):
            estimates, form = unpack_model(arrays, kind, backend, f"fold{index}.")
            returns = transfer_array(arrays[f"fold{index}.returns"], backend.on_device)
            folds.append(Fold(cls(assets, estimates, form, metadata), returns))
        estimates, form = unpack_model(arrays, contents.form, backend)
        return cls(assets, estimates, form, metadata, on_device, folds)


def _unpickle(
    contents: storage.Contents, backend_name: str, on_device: bool, format_version: int = 1
) -> RiskModel:
    """Restore a pickled model, on another back end if its own is unavailable.

    Pickles refer to this function by module and name. Those of version 1 omit `format_version`.
    """
    migrate_contents(format_version, contents.metadata, contents.arrays)
    try:
        return RiskModel._from_contents(contents, backend_name, on_device)
    except BackendUnavailableError:
        return RiskModel._from_contents(contents, "auto")
