"""Fits to the containers of other libraries."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from gpu_mlrisk import StatisticalCovariance
from tests.helpers.oracle import assert_close


class DLPackArray:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


class CudaInterfaceArray:
    def __init__(self, array):
        self.array = array
        if hasattr(array, "__cuda_array_interface__"):
            self.__cuda_array_interface__ = array.__cuda_array_interface__
        else:  # The emulator's device memory is host memory.
            self.__cuda_array_interface__ = array._data.__array_interface__
            self.__array_interface__ = array._data.__array_interface__


class DeviceFrame:
    """The members of a cuDF frame that a fit uses. It has no copy of its values on the host."""

    def __init__(self, frame, cupy):
        self.values = cupy.asarray(frame.to_numpy())
        self.columns, self.dtypes = frame.columns, frame.dtypes
        self.index = type("DeviceIndex", (), {"to_pandas": lambda _: frame.index})()

    def to_cupy(self, dtype, na_value):
        assert np.isnan(na_value)
        return self.values.astype(dtype)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("container", ["lazy", "arrow_date32", "arrow_text", "arrow_index"])
def test_table_with_a_date_column_equals_pandas_frame(returns, container):
    returns = returns.set_axis(pd.date_range("2020-01-03", periods=12, freq="W"))
    dates = returns.index.astype(str) if container == "arrow_text" else returns.index.date
    table = pa.table({"date": list(dates), **returns.to_dict("list")})
    if container == "lazy":
        table = pytest.importorskip("polars").from_arrow(table).lazy()
    elif container == "arrow_index":
        table = table.to_pandas(types_mapper=pd.ArrowDtype).set_index("date")
    estimator, expected = StatisticalCovariance(2).fit(table), StatisticalCovariance(2).fit(returns)
    assert estimator.risk_model_.metadata == expected.risk_model_.metadata
    assert estimator.risk_model_.periods_per_year == 52
    assert estimator.score(table) == expected.score(returns)


def test_dlpack_array_on_the_host_equals_numpy_array(returns):
    array = returns.to_numpy(copy=True)
    expected = StatisticalCovariance(2).fit(array).covariance_
    assert np.array_equal(StatisticalCovariance(2).fit(DLPackArray(array)).covariance_, expected)


def test_cuda_interface_array_stays_on_the_device(returns, cupy):
    array = CudaInterfaceArray(cupy.asarray(returns.to_numpy()))
    covariance = StatisticalCovariance(2).fit(array).covariance_
    assert isinstance(covariance, cupy.ndarray)
    assert_close(covariance.get(), StatisticalCovariance(2).fit(returns).covariance_)


def test_device_frame_keeps_its_labels_and_stays_on_the_device(returns, cupy):
    returns.iloc[2:, 3] = 0.0
    estimator = StatisticalCovariance(2).fit(DeviceFrame(returns[::-1], cupy), cash=["S05"])
    expected = StatisticalCovariance(2).fit(returns, cash=["S05"])
    assert isinstance(estimator.covariance_, cupy.ndarray)
    assert_close(estimator.covariance_.get(), expected.covariance_)
    assert estimator.risk_model_.assets.equals(returns.columns)
    assert estimator.risk_model_.metadata["last_date"] == "2020-01-17"
