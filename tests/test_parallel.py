"""Jobs on a real cluster of worker processes give results bit-identical to a local run."""

import os

import numpy as np
import pytest
from sklearn.base import BaseEstimator
from sklearn.cluster import KMeans

from gpu_mlrisk import MLRiskCovariance, RiskModel, fit_many, simulate_market
from gpu_mlrisk.cli.main import main
from gpu_mlrisk.parallel import map_jobs
from tests.helpers.paths import TESTS


class CrashingClusterer(BaseEstimator):
    """k-means that terminates its process on the third call, counted across all processes."""

    def __init__(self, marker_directory, random_state=0):
        self.marker_directory = marker_directory
        self.random_state = random_state

    def fit_predict(self, features):
        for call_index in range(3):
            try:
                (self.marker_directory / str(call_index)).touch(exist_ok=False)
            except FileExistsError:
                continue
            if call_index == 2:
                os._exit(1)
            break
        return KMeans(4, random_state=self.random_state).fit_predict(features)


def assert_identical_fits(actual, expected):
    assert np.array_equal(actual.labels_, expected.labels_)
    assert np.array_equal(actual.covariance_, expected.covariance_)


@pytest.mark.parametrize("backend_name", ["numba", "numpy"])
@pytest.mark.parametrize("options", [{}, {"n_iterations": 2, "n_consensus": 2}], ids=str)
def test_distributed_samplings_match_local_fit(client, backend_name, options):
    returns = simulate_market(300, 15).returns
    returns.iloc[:9, 5] = np.nan
    estimator = MLRiskCovariance(n_samplings=7, backend=backend_name, **options)
    (local,) = fit_many([(estimator, returns)])
    assert_identical_fits(estimator.fit(returns, client=client), local)


def test_fit_many_on_workers_matches_local_fits(client):
    returns = simulate_market(60, 30).returns
    jobs = [(MLRiskCovariance(k, 5), returns[t : t + 10]) for k in (3, 6) for t in range(0, 20, 4)]
    for remote, local in zip(fit_many(jobs, client), fit_many(jobs), strict=True):
        assert_identical_fits(remote, local)
    assert not hasattr(jobs[0][0], "labels_")


def test_jobs_run_on_workers_and_propagate_errors(client, returns):
    assert os.getpid() not in set(map_jobs(lambda _: os.getpid(), range(4), client))
    with pytest.raises(ValueError, match="at least 3 days"):
        list(fit_many([(MLRiskCovariance(), returns[:2])], client))
    with pytest.raises(ValueError, match=r"distributed\.Client"):
        MLRiskCovariance().fit(returns, client="somewhere")


def test_fit_recovers_from_worker_crash(client, returns, tmp_path):
    initial_pids = set(client.run(os.getpid).values())
    remote = MLRiskCovariance(n_samplings=9, clusterer=CrashingClusterer(tmp_path))
    remote.fit(returns, client=client)
    client.wait_for_workers(2)
    assert len(initial_pids - set(client.run(os.getpid).values())) == 1
    assert_identical_fits(remote, MLRiskCovariance(n_samplings=9, clusterer=KMeans(4)).fit(returns))


def test_build_command_with_scheduler_matches_local_build(client, tmp_path):
    prices = TESTS / "inputs/clean_wide.csv"
    models = []
    for options in [], ["--scheduler", client.scheduler.address]:
        assert main(["build", str(prices), "-o", str(tmp_path / "m.npz"), *options]) == 0
        models.append(RiskModel.load(tmp_path / "m.npz").to_dense())
    assert np.array_equal(*models)
