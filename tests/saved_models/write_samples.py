"""Write a sample file of each form in the current format version, with its expected values.

Run ``python -m tests.saved_models.write_samples``. Never rewrite the files of a released version.
"""

import json

import numpy as np

from gpu_mlrisk import (
    AdaptiveCovariance,
    Connectedness,
    MLRiskCovariance,
    StatisticalCovariance,
    min_variance,
    simulate_market,
)
from gpu_mlrisk.model.storage import FORMAT_VERSION
from tests.helpers.linked_markets import simulate_linked_market
from tests.helpers.paths import TESTS


def write_sample(form, model, expected):
    path = TESTS / "saved_models" / f"v{FORMAT_VERSION}_{form}.npz"
    model.save(path)
    path.with_suffix(".json").write_text(json.dumps(expected) + "\n", "utf-8")


def write_covariance_samples():
    returns = simulate_market(8, 48, 2).returns
    returns = returns.set_axis(np.datetime64("2020-01-03") + 7 * np.arange(48))
    returns.iloc[[3, 9], 1] = returns.iloc[3:, 2] = returns.iloc[-6:, 3] = np.nan
    returns.insert(4, "CASH", 1e-4)
    for form, estimator in {
        "ensemble": MLRiskCovariance(3, 3),
        "dense": MLRiskCovariance(3, 3, tail="erank"),
        "low_rank": StatisticalCovariance(2),
        "blend": AdaptiveCovariance(),
    }.items():
        model = estimator.fit(returns, cash=["CASH"]).risk_model_
        model = model.with_last_prices({"S0": 12.5, "S1": 80.0, "CASH": 1.0})
        assert model.form.kind == form
        write_covariance_sample(form, model)


def write_linked_samples():
    returns = simulate_linked_market(12, 48)[0]
    model = AdaptiveCovariance().fit(returns).risk_model_
    model = model.subset(model.assets.drop("S03"))
    assert model.form.kind == "linked"
    write_covariance_sample("linked", model)
    write_covariance_sample("compressed", model.compress(2))


def write_covariance_sample(form, model):
    risky_model = model.subset(model.assets.drop([*model.cash, *model.delisted]))
    expected = {
        "metadata": model.metadata,
        "treatment": model.treatment.to_dict("split"),
        "covariance": model.to_dense().tolist(),
        "forecast": min_variance(risky_model).volatility,
        "cash": model.cash.tolist(),
        "delisted": model.delisted.tolist(),
        "last_prices": model.last_prices.dropna().to_dict(),
    }
    write_sample(form, model, expected)


def write_connectedness_sample():
    model = Connectedness(rank=3, penalty=1.0).fit(simulate_market(6, 40, 2).returns)
    expected = {
        "metadata": model.network_.metadata,
        "connectedness": model.connectedness_.to_numpy().tolist(),
    }
    write_sample("connectedness", model, expected)


if __name__ == "__main__":
    write_covariance_samples()
    write_linked_samples()
    write_connectedness_sample()
