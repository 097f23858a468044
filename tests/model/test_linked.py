"""The linked form against its dense matrix, and each operation on a linked model."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpu_mlrisk import AdaptiveCovariance, ModelFileError, RiskModel, add_assets, simulate_market
from gpu_mlrisk.model import likelihood, linked
from gpu_mlrisk.model.links import Link, LinkGraph
from gpu_mlrisk.reporting.model_diff import compare_models
from tests.helpers.linked_markets import STOCK_LINKS, get_coefficients, simulate_linked_market
from tests.helpers.oracle import assert_close

RETURNS = simulate_linked_market()[0]


@pytest.fixture(scope="module")
def model():
    return AdaptiveCovariance().fit(RETURNS).risk_model_


def add_random_links(model, rng):
    """Return a model with random acyclic links, and its covariance by dense algebra."""
    n_assets = len(model.assets)
    order = rng.permutation(n_assets)
    sources, matrix, links = model.to_dense(), np.zeros((n_assets, n_assets)), []
    for rank in rng.choice(np.arange(1, n_assets), n_assets // 2, replace=False):
        child, parents = order[rank], rng.choice(order[:rank], min(rank, rng.integers(1, 4)), False)
        links.append(Link(child, parents, rng.normal(size=len(parents)), 10 ** rng.uniform(-8, -5)))
        matrix[child, parents] = links[-1].coefficients
        sources[child] = sources[:, child] = 0
        sources[child, child] = links[-1].residual_variance
    transfer = np.linalg.inv(np.eye(n_assets) - matrix)
    return model.with_links(LinkGraph.from_links(links, n_assets)), transfer @ sources @ transfer.T


def assert_matches_covariance(model, covariance):
    vectors = np.random.default_rng(0).normal(size=(len(covariance), 2))
    dense = model.to_dense()
    assert np.array_equal(dense, dense.T)
    assert_close(dense, covariance)
    assert_close(model.matvec(vectors), covariance @ vectors)
    assert_close(model.solve(vectors), np.linalg.solve(covariance, vectors), 1e-6)
    assert model.log_determinant() == pytest.approx(np.linalg.slogdet(covariance)[1])


@given(seed=st.integers(0, 2**32), n_assets=st.integers(2, 14), is_iterative=st.booleans())
def test_random_links_and_subsets_match_dense_algebra(seed, n_assets, is_iterative):
    rng = np.random.default_rng(seed)
    base = RiskModel.from_covariance(
        simulate_market(n_assets, 5, 2, seed).matvec(np.eye(n_assets)), "numpy"
    )
    model, covariance = add_random_links(base, rng)
    form = model.form
    for part in np.diag(form.specific_share), form.main_factors @ form.main_factors.T:
        assert np.linalg.eigvalsh(form.build_matrix() - part)[0] > -1e-9
    assert model.compress(int(rng.integers(1, 20))).form.specific.min() > 0
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(linked, "MAX_DENSE_ASSETS", 0 if is_iterative else 400)
        for _ in range(3):
            assert_matches_covariance(model, covariance)
            indices = rng.permutation(len(covariance))[: len(covariance) * 2 // 3 + 1]
            model, covariance = model.subset(model.assets[indices]), covariance[indices][:, indices]


def test_operations_match_on_each_backend(model, backend, tmp_path, monkeypatch):
    monkeypatch.setattr(linked, "MAX_DENSE_ASSETS", 0)
    model.save(tmp_path / "model.npz")
    loaded = RiskModel.load(tmp_path / "model.npz", backend).with_folds(())
    covariance = pd.DataFrame(model.to_dense(), model.assets, model.assets)
    for assets in model.assets, model.assets.drop(["S00", "S03", "X_FUND"]):
        subset = loaded.subset(assets)
        assert_matches_covariance(subset, covariance.loc[assets, assets].to_numpy())
        assert_close(
            subset.compress(20).to_dense(), model.subset(assets).compress(20).to_dense(), 1e-6
        )
        assert_close(subset.scenarios(3), model.subset(assets).scenarios(3))


def test_links_added_to_a_linked_subset_are_merged(model):
    subset = model.subset(model.assets.drop("S00"))
    child, parent = subset.assets.get_indexer(["S20", "X_CLASS"])
    link = Link(child, np.array([parent]), np.array([2.0]), 1e-6)
    merged = subset.with_links(LinkGraph.from_links([link], len(subset.assets)))
    assert set(merged.links["asset"]) == {*STOCK_LINKS, "S20"}
    assert merged.variance({"S20": 1, "X_CLASS": -2}) == pytest.approx(1e-6)
    others = subset.assets.drop("S20")
    assert_close(merged.subset(others).to_dense(), subset.subset(others).to_dense())


def test_scenarios_have_the_spread_volatility(model):
    scenarios = model.scenarios(4000)
    for weights in {"X_CLASS": 1, "S00": -1}, {"X_TRACKER": 1, "X_FUND": -1}, {"X_FUND": 1}:
        volatility = (scenarios[list(weights)] @ pd.Series(weights)).std()
        assert volatility == pytest.approx(model.portfolio_volatility(weights), rel=0.05)


def test_reports_use_the_links(model):
    assert model.neighbours("X_CLASS", 1).index.tolist() == ["S00"]
    spread = {"X_CLASS": 1, "S00": -1}
    assert model.decomposition(spread).loc["specific", "share"] > 0.99
    without_parents = model.subset(["X_FUND", "S02", "S10"])
    assert without_parents.links["parent"].fillna("").tolist() == ["S02", ""]
    assert len(without_parents.neighbours("S02")) == 2
    assert model.subset(["S00", "S01"]).links.empty


def test_compression_keeps_the_spreads_that_fit_its_factors(model):
    compressed = model.compress(16)
    assert compressed.factor_form()[0].shape[1] <= 16
    for name, coefficients in get_coefficients(model).items():
        spread = coefficients | {name: -1}
        floor = 2.1e-6 * model.volatility[name] ** 2
        expected = pytest.approx(model.variance(spread), rel=0.11, abs=floor)
        assert compressed.variance(spread) == expected
    assert np.linalg.eigvalsh(model.compress(1).to_dense())[0] > 0


def test_distances_with_missing_values_match_dense_blocks(model, monkeypatch):
    monkeypatch.setattr(likelihood, "MIN_ITERATIVE_ASSETS", 0)
    monkeypatch.setattr(likelihood, "_is_schur_complement_faster", lambda *_: False)
    days = RETURNS.iloc[:4].mask(np.random.default_rng(0).random((4, 34)) < 0.2).to_numpy()
    covariance = model.to_dense()
    expected = [
        day[seen] @ np.linalg.solve(covariance[seen][:, seen], day[seen])
        for day, seen in zip(days, ~np.isnan(days), strict=True)
    ]
    assert_close(likelihood.compute_distances(model, days), expected, 1e-6)


@pytest.mark.parametrize("n_factors", [None, 5])
def test_file_and_pickle_keep_links_of_a_subset(model, n_factors, tmp_path):
    model = model.subset(model.assets.drop("S03"))
    model = model.compress(n_factors) if n_factors else model
    model.save(tmp_path / "model.npz")
    for copy in (
        RiskModel.load(tmp_path / "model.npz", model.backend),
        pickle.loads(pickle.dumps(model)),
    ):
        assert np.array_equal(copy.to_dense(), model.to_dense())
        assert np.array_equal(copy.folds[1].model.to_dense(), model.folds[1].model.to_dense())
        pd.testing.assert_frame_equal(copy.links, model.links)


@pytest.mark.parametrize("damage", ["cycle", "range", "variance", "latent"])
def test_load_rejects_damaged_links(model, damage, tmp_path):
    path = tmp_path / "model.npz"
    model.save(path)
    entries = dict(np.load(path))
    name, values = {
        "cycle": ("parents", entries["children"]),
        "range": ("parents", entries["parents"] + 100),
        "variance": ("residual_variance", 0 * entries["residual_variance"]),
        "latent": ("n_latent", np.array([1])),
    }[damage]
    np.savez(path, **entries | {name: values})
    with pytest.raises(ModelFileError, match="damaged"):
        RiskModel.load(path)


def test_warm_start_keeps_the_links():
    previous = AdaptiveCovariance().fit(RETURNS[:-1]).risk_model_
    current = AdaptiveCovariance().fit(RETURNS[1:], previous=previous).risk_model_
    assert current.metadata["age"] == 1
    assert set(current.links["asset"]) == set(STOCK_LINKS)
    assert compare_models(previous, current).treatment.empty


@pytest.mark.parametrize("new_assets", [["X_CLASS", "X_TRACKER"], ["S00", "S04"]])
def test_add_assets_links_new_assets_and_keeps_the_others(new_assets):
    initial = AdaptiveCovariance().fit(RETURNS.drop(columns=new_assets)).risk_model_
    extended = add_assets(initial, RETURNS)
    assert_close(extended.subset(initial.assets).to_dense(), initial.to_dense(), 1e-8)
    assert extended.portfolio_volatility({"X_CLASS": 1, "S00": -1}) == pytest.approx(1e-3, rel=0.2)
