"""Simulate a market with known industries and a known covariance."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import scipy.sparse

from mlrisk_kernels import FloatArray, IntArray

from .prices import Prices

INDUSTRIES_PER_SECTOR = 5


@dataclass(frozen=True)
class Market:
    """Simulated daily returns, with the factor model that generated them.

    Each return is the sum of a market, a sector, an industry and a specific component. The true
    covariance per day is ``loadings @ loadings.T + diag(specific_variance)``.

    Attributes
    ----------
    returns : DataFrame of shape (n_days, n_assets)
        Returns per day, as fractions.
    industries : ndarray of shape (n_assets,)
        The industry index of each asset. Its sector index is ``industries // 5``.
    loadings : scipy.sparse.csr_array of shape (n_assets, n_factors)
        Loadings on independent factors of unit variance: the market, the sectors, the industries.
    specific_variance : ndarray of shape (n_assets,)
        The variance per day of each specific component.
    """

    returns: pd.DataFrame
    industries: IntArray
    loadings: scipy.sparse.csr_array
    specific_variance: FloatArray

    def compute_volatility(self) -> FloatArray:
        """Compute the true volatility of each asset.

        Returns
        -------
        volatility : ndarray of shape (n_assets,)
            The standard deviation of the returns per day.
        """
        systematic_variance: FloatArray = self.loadings.power(2).sum(axis=1)
        return np.sqrt(systematic_variance + self.specific_variance)

    def matvec(self, columns: FloatArray) -> FloatArray:
        """Multiply `columns` by the true covariance.

        Parameters
        ----------
        columns : ndarray of shape (n_assets, n_columns)
            Vectors in the asset order of `returns`.

        Returns
        -------
        product : ndarray of shape (n_assets, n_columns)
            ``covariance @ columns``.
        """
        systematic: FloatArray = self.loadings @ (self.loadings.T @ columns)
        return systematic + self.specific_variance[:, None] * columns

    def solve(self, vector: FloatArray) -> FloatArray:
        """Multiply `vector` by the inverse of the true covariance, with the Woodbury identity.

        Parameters
        ----------
        vector : ndarray of shape (n_assets,)
            The right-hand side, in the asset order of `returns`.

        Returns
        -------
        solution : ndarray of shape (n_assets,)
            The solution of ``covariance @ solution = vector``.
        """
        scaled_loadings = self.loadings / self.specific_variance[:, None]
        n_factors = scaled_loadings.shape[1]
        capacitance = (self.loadings.T @ scaled_loadings).toarray() + np.eye(n_factors)
        coefficients = np.linalg.solve(capacitance, scaled_loadings.T @ vector)
        correction: FloatArray = scaled_loadings @ coefficients
        return vector / self.specific_variance - correction


def simulate_market(
    n_assets: int = 2000, n_days: int = 21, n_industries: int = 50, seed: int = 0
) -> Market:
    """Simulate Gaussian daily returns from a market, sector and industry factor model.

    The median volatility is 2% per day, and the average correlation is near 0.2.

    Parameters
    ----------
    n_assets : int, default=2000
        The number of assets. Their names are ``S`` followed by a zero-padded index.
    n_days : int, default=21
        The number of weekdays, starting on 2020-01-02.
    n_industries : int, default=50
        The number of industries, to which assets are assigned uniformly at random. Each sector
        consists of 5 industries.
    seed : int, default=0
        The seed of the random number generator.

    Returns
    -------
    market : Market
        ``market.returns`` is a DataFrame of shape (n_days, n_assets). The other members define
        the true covariance.

    See Also
    --------
    simulate_prices : Simulate prices and volumes for a backtest.

    Examples
    --------
    >>> from gpu_mlrisk import simulate_market
    >>> market = simulate_market(n_assets=4, n_days=10, n_industries=2)
    >>> market.returns.shape
    (10, 4)
    >>> market.returns.columns.tolist()
    ['S0', 'S1', 'S2', 'S3']
    """
    rng = np.random.default_rng(seed)
    industries = rng.integers(n_industries, size=n_assets)
    sectors = industries // INDUSTRIES_PER_SECTOR
    volatility = 0.02 * rng.lognormal(0, 0.4, n_assets)
    # The columns are the market, sector, industry and specific components.
    variance_fractions = rng.dirichlet([4, 2, 4, 10], n_assets)
    component_volatility = volatility[:, None] * np.sqrt(variance_fractions)
    specific_volatility = component_volatility[:, 3]

    factor_indices = np.column_stack(
        [np.zeros_like(sectors), 1 + sectors, 2 + sectors.max() + industries]
    )
    row_offsets = 3 * np.arange(n_assets + 1)
    loadings = scipy.sparse.csr_array(
        (component_volatility[:, :3].ravel(), factor_indices.ravel(), row_offsets)
    )
    values = rng.standard_normal((n_days, n_assets))
    values *= specific_volatility
    values += (loadings @ rng.standard_normal((loadings.shape[1], n_days))).T

    digit_count = len(str(n_assets))
    assets = [f"S{index:0{digit_count}}" for index in range(n_assets)]
    dates = pd.bdate_range("2020-01-02", periods=n_days, name="date")
    returns = pd.DataFrame(values, dates, assets, copy=False)
    return Market(returns, industries, loadings, specific_volatility**2)


def simulate_prices(
    n_assets: int = 500, n_days: int = 505, n_industries: int = 25, seed: int = 0
) -> tuple[Prices, pd.DataFrame]:
    """Simulate daily opens, closes and volumes from the factor model of `simulate_market`.

    Of the daily variance, 30% is overnight and 70% is intraday. Each open also has a pricing error
    with a standard deviation of 10% of the daily volatility, which reverts by the close.

    Parameters
    ----------
    n_assets : int, default=500
        The number of assets.
    n_days : int, default=505
        The number of weekdays, starting on 2020-01-02.
    n_industries : int, default=25
        The number of industries. Each sector consists of 5 industries.
    seed : int, default=0
        The seed of the random number generator.

    Returns
    -------
    prices : Prices
        Closes, opens and volumes, each of shape (n_days, n_assets). Prices start near 50.
    classification : DataFrame of shape (n_assets, 2)
        The integer ``sector`` and ``industry`` of each asset.

    Examples
    --------
    >>> from gpu_mlrisk import simulate_prices
    >>> prices, classification = simulate_prices(n_assets=20, n_days=30)
    >>> prices.close.shape
    (30, 20)
    >>> classification.columns.tolist()
    ['sector', 'industry']
    """
    # Each day consists of two periods: overnight, then intraday.
    market = simulate_market(n_assets, 2 * n_days, n_industries, seed)
    rng = np.random.default_rng((seed, 1))
    shape = n_days, n_assets
    period_scales = np.sqrt([[0.3], [0.7]])
    log_returns = market.returns.to_numpy().reshape(n_days, 2, n_assets) * period_scales
    fair_prices = 50 * np.exp(log_returns.reshape(-1, n_assets).cumsum(axis=0))
    opens = fair_prices[::2] * np.exp(
        0.1 * market.compute_volatility() * rng.standard_normal(shape)
    )
    volume = rng.lognormal(13, 1, n_assets) * rng.lognormal(0, 0.3, shape)

    dates = market.returns.index[:n_days]
    assets = market.returns.columns
    prices = Prices(
        close=pd.DataFrame(fair_prices[1::2], dates, assets),
        open=pd.DataFrame(opens, dates, assets),
        volume=pd.DataFrame(volume, dates, assets),
    )
    sectors = market.industries // INDUSTRIES_PER_SECTOR
    return prices, pd.DataFrame({"sector": sectors, "industry": market.industries}, assets)
