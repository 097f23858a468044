"""Each primitive, on each back end, against a direct formula."""

import numpy as np
import pytest

from mlrisk_kernels import load_backend
from tests.helpers.oracle import assert_close

# Points, coordinates, clusters: not multiples of any vector, warp or tile size.
SHAPES = [(1, 3, 1), (5, 3, 7), (67, 21, 7), (150, 70, 2), (530, 33, 17)]
pytestmark = pytest.mark.parametrize("shape", SHAPES, ids=str)
N_RUNS = 3


class PrimitiveCase:
    """Random inputs of one shape, with their dense (M, K, N) membership `matrices`."""

    def __init__(self, backend_name, shape):
        self.n_points, self.n_coordinates, self.n_clusters = shape
        self.backend = load_backend(backend_name)
        self.rng = np.random.default_rng(self.n_points)
        self.to_backend = self.backend.xp.asarray
        self.to_host = self.backend.to_host
        self.rows = (
            self.rng.normal(size=(self.n_points, self.n_coordinates))
            + self.rng.normal(size=self.n_coordinates) / 2
        )
        self.labels = self.rng.integers(
            self.n_clusters, size=(N_RUNS, self.n_points), dtype=np.int32
        )
        self.labels[0] = self.n_clusters - 1  # leaves the other clusters empty
        self.weights = self.rng.normal(size=self.labels.shape)
        self.indicator = self.labels[:, None, :] == np.arange(self.n_clusters)[:, None]
        self.matrices = self.indicator * self.weights[:, None, :]
        self.points = self.backend.prepare_points(self.to_backend(self.rows))
        self.membership = self.backend.build_membership(
            self.to_backend(self.labels), self.n_clusters, self.to_backend(self.weights)
        )


@pytest.fixture
def case(backend, shape):
    return PrimitiveCase(backend, shape)


def test_select_seeds_follows_greedy_kmeans_plus_plus(case):
    draws = case.rng.random((N_RUNS, case.n_clusters, 3))
    seed_indices = case.to_host(case.points.select_seeds(case.to_backend(draws), case.n_points))
    squared_distances = ((case.rows[:, None] - case.rows) ** 2).sum(axis=2)
    assert ((seed_indices >= 0) & (seed_indices < case.n_points)).all()
    for run_seeds, run_draws in zip(seed_indices, draws, strict=True):
        assert run_seeds[0] == int(run_draws[0, 0] * case.n_points)
        for k in range(1, min(case.n_clusters, case.n_points)):
            min_distances = squared_distances[run_seeds[:k]].min(axis=0)
            trials = np.searchsorted(
                min_distances.cumsum(), run_draws[k] * min_distances.sum(), side="right"
            )
            potentials = np.minimum(squared_distances[trials], min_distances).sum(axis=1)
            assert run_seeds[k] in trials[potentials <= potentials.min() * (1 + 1e-5)]


def test_select_seeds_in_window_matches_sliced_points(case):
    draws = case.rng.random((N_RUNS, case.n_clusters, 3))
    window = min(case.n_points, 64)
    seed_indices = case.to_host(case.points.select_seeds(case.to_backend(draws), window))
    for run, start in enumerate(case.points.compute_window_starts(draws, window)):
        window_points = case.backend.prepare_points(
            case.to_backend(case.rows[start : start + window])
        )
        expected = case.to_host(
            window_points.select_seeds(case.to_backend(draws[run : run + 1]), window)
        )
        assert np.array_equal(seed_indices[run], start + expected[0])


def test_sum_by_cluster_pair_matches_dense_product(case):
    groups = case.rng.integers(4, size=case.n_points, dtype=np.int32)
    values = case.rows[:, 0].copy()
    table = case.backend.sum_by_cluster_pair(
        case.membership, case.to_backend(groups), 4, case.to_backend(values)
    )
    assert_close(case.to_host(table), case.matrices @ (np.eye(4)[groups] * values[:, None]), 1e-13)


def test_sum_overlaps_matches_dense_product(case):
    weights = np.tanh(case.weights)
    values = case.rows[:, 0].copy()
    matrices = case.indicator * weights[:, None, :]
    expected = np.einsum("man,rbn,n->rmab", matrices, matrices[:2], values)
    expected[1, 0] = 0
    arguments = (
        case.to_backend(case.labels),
        case.n_clusters,
        case.to_backend(weights),
        case.to_backend(values),
        2,
    )
    assert_close(case.to_host(case.backend.sum_overlaps(*arguments)), expected, 1e-12)


def test_assign_labels_selects_nearest_center(case):
    centers = case.rng.normal(size=(N_RUNS, case.n_clusters, case.n_coordinates)).astype(np.float32)
    expected = ((case.rows[:, None] - centers[:, None]) ** 2).sum(axis=3).argmin(axis=2)
    assert np.array_equal(
        case.to_host(case.points.assign_labels(case.to_backend(centers))), expected
    )


def test_update_centers_averages_members_and_skips_empty_clusters(case):
    centers = case.to_backend(np.full((N_RUNS, case.n_clusters, case.n_coordinates), 7, np.float32))
    case.points.update_centers(centers, case.to_backend(case.labels))
    sizes = case.indicator.sum(axis=2, keepdims=True)
    expected = np.where(sizes, case.indicator @ case.rows / np.maximum(sizes, 1), 7)
    assert_close(case.to_host(centers), expected, 1e-6)


@pytest.mark.parametrize("n_columns", [1, 3, 37])
def test_sum_by_cluster_and_gather_to_points_match_dense_products(case, n_columns):
    values = case.rng.normal(size=(case.n_points, n_columns))
    table = case.matrices @ values
    assert_close(
        case.to_host(case.membership.sum_by_cluster(case.to_backend(values))), table, 1e-13
    )
    expected = np.einsum("mki,mkc->ic", case.matrices, table)
    assert_close(
        case.to_host(case.membership.gather_to_points(case.to_backend(table))), expected, 1e-13
    )


def test_multiply_blocks_matches_masked_product(case):
    matrix = case.rows @ case.rows.T
    same_cluster = case.labels[:, :, None] == case.labels[:, None, :]
    expected = np.einsum("mij,mj->mi", same_cluster * matrix, case.weights)
    assert_close(
        case.to_host(case.membership.multiply_blocks(case.to_backend(matrix))), expected, 1e-13
    )


def test_add_dense_matches_dense_product_and_is_symmetric(case):
    tables = case.rng.normal(size=(N_RUNS, case.n_clusters, case.n_clusters))
    tables += tables.swapaxes(1, 2)
    out = case.to_backend(np.ones((case.n_points, case.n_points)))
    case.membership.add_dense(out, case.to_backend(tables))
    out = case.to_host(out)
    assert_close(out, 1 + (case.matrices.swapaxes(1, 2) @ tables @ case.matrices).sum(0), 1e-13)
    assert np.array_equal(out, out.T)


def test_leading_vectors_and_projections_match_svd(case):
    rows, labels = case.to_backend(case.rows), case.to_backend(case.labels)
    vectors = case.backend.compute_leading_vectors(rows, labels, case.n_clusters)
    loadings = case.to_host(case.backend.project_rows(rows, labels, vectors))
    vectors = case.to_host(vectors)
    for run, k in np.ndindex(N_RUNS, case.n_clusters):
        block = case.rows[case.indicator[run, k]]
        vector = vectors[run, k]
        if len(block):
            expected = np.linalg.svd(block)[2][0]
            assert_close(vector * np.sign(vector @ expected), expected, 1e-10)
            assert_close(loadings[run, case.indicator[run, k]], block @ vector, 1e-13)
        else:
            assert not vector.any()


def test_cholesky_solves_inverts_and_rejects_indefinite_matrix(case):
    matrix = case.rows @ case.rows.T + np.eye(case.n_points)
    factor = case.backend.compute_cholesky(case.to_backend(matrix))
    solution = case.to_host(case.backend.solve_cholesky(factor, case.to_backend(case.rows)))
    assert_close(matrix @ solution, case.rows)
    inverse = case.to_host(case.backend.invert_cholesky(factor))
    assert_close(inverse @ matrix, np.eye(case.n_points))
    assert np.array_equal(inverse, inverse.T)
    with pytest.raises(np.linalg.LinAlgError):
        case.backend.compute_cholesky(case.to_backend(-matrix))
