"""The distinction between forward-filled halts and valid zero returns."""

import numpy as np
import pytest

from gpu_mlrisk import BadTickWarning, read_returns
from gpu_mlrisk.backends import to_host
from gpu_mlrisk.data.halts import find_halted_returns
from mlrisk_kernels import load_backend
from tests.helpers.paths import INPUTS


@pytest.mark.parametrize(
    ("start", "stop"), [(0, 30), (100, 105), (100, 200), (126, 252), (20, 252)]
)
def test_halt_and_next_return_are_found(backend, start, stop):
    returns = np.random.default_rng(0).normal(0, 0.02, (252, 3))
    returns[start:stop, 1] = 0
    returns[50:54, 2] = 0
    expected = np.zeros(returns.shape, bool)
    expected[start : stop + 1, 1] = True
    is_halted = find_halted_returns(load_backend(backend).xp.asarray(returns))
    np.testing.assert_array_equal(to_host(is_halted), expected)


def test_missing_return_does_not_interrupt_a_halt():
    returns = np.random.default_rng(0).normal(0, 0.02, (100, 1))
    returns[40:47] = 0
    returns[[43, 47]] = np.nan
    assert np.flatnonzero(find_halted_returns(returns)).tolist() == [40, 41, 42, 44, 45, 46, 48]


def test_tick_bound_constant_and_rarely_priced_assets_have_no_halt():
    rng = np.random.default_rng(0)
    returns = rng.normal(0, 0.02, (252, 42))
    returns[:, :40][rng.random((252, 40)) < np.linspace(0.05, 0.8, 40)] = 0
    returns[:, 40] = 0
    returns[np.arange(252) % 21 > 0, 41] = 0
    assert not find_halted_returns(returns).any()


def test_halt_in_a_file_is_missing_and_listed():
    with pytest.warns(BadTickWarning, match=r"QORV on 2031-05-30 \(halt\)"):
        returns = read_returns(INPUTS / "faults/halt_filled.csv")
    assert returns.attrs["repairs"] == [("QORV", "2031-05-30", "halt", 1)]
    assert returns.count().tolist() == [55, 100, 100, 100, 100]
    assert returns["QORV"].std() * 252**0.5 == pytest.approx(0.2297, rel=0.01)
