"""The links of a model, by asset name and in return units."""

import numpy as np
import pandas as pd

from .forms import CorrelationForm
from .linked import Linked

COLUMNS = ["asset", "parent", "coefficient", "residual_volatility"]


def build_link_table(form: CorrelationForm, volatility: pd.Series) -> pd.DataFrame:
    """Return `RiskModel.links`, given the `volatility` by asset name."""
    if not isinstance(form, Linked):
        return pd.DataFrame(columns=COLUMNS).astype(dict.fromkeys(COLUMNS[2:], float))
    n_assets = form.n_assets
    graph = form.graph.scale_assets(np.append(volatility, np.full(form.n_latent, np.nan)))
    graph = graph.select_entries(graph.children < n_assets)
    order = np.lexsort((-np.abs(graph.coefficients), graph.children))
    children, parents = graph.children[order], np.minimum(graph.parents[order], n_assets)
    names = pd.Series([*volatility.index, None], dtype=object).to_numpy()
    residual_volatility = np.sqrt(graph.residual_variance[children])
    columns = names[children], names[parents], graph.coefficients[order], residual_volatility
    table = pd.DataFrame(dict(zip(COLUMNS, columns, strict=True)))
    is_repeated = pd.Series(children * (n_assets + 1) + parents).duplicated().to_numpy()
    return table[~is_repeated].reset_index(drop=True)
