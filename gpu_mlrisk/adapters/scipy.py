"""The covariance matrix as a SciPy linear operator."""

import numpy as np
from scipy.sparse.linalg import LinearOperator

from ..model.risk_model import RiskModel


def linear_operator(risk: RiskModel, inverse: bool = False) -> LinearOperator:
    """Wrap a risk model as a symmetric operator for ``scipy.sparse.linalg``.

    Parameters
    ----------
    risk : RiskModel
        The risk model.
    inverse : bool, default=False
        Whether the operator applies the inverse of the covariance, with `RiskModel.solve`.

    Returns
    -------
    scipy.sparse.linalg.LinearOperator of shape (n_assets, n_assets)
        The covariance per period or its inverse, in the order of ``risk.assets``.

    Examples
    --------
    >>> import numpy as np
    >>> from gpu_mlrisk import RiskModel
    >>> from gpu_mlrisk.adapters.scipy import linear_operator
    >>> risk = RiskModel.from_covariance(np.array([[4.0, 1.0], [1.0, 1.0]]))
    >>> linear_operator(risk) @ np.ones(2)
    array([5., 2.])
    """
    multiply = risk.solve if inverse else risk.matvec
    n_assets = len(risk.assets)
    return LinearOperator(
        shape=(n_assets, n_assets),
        matvec=multiply,
        rmatvec=multiply,
        matmat=multiply,
        rmatmat=multiply,
        dtype=np.float64,
    )
