"""A NumPy-backed device array, and functions checked against the real CuPy's."""

import collections
import contextlib
import functools
import inspect
import re
import types

import cupy as real_cupy
import numpy as np

# Keys: kernels, array_calls, synchronizations, uploads, bytes_up and bytes_down.
counts = collections.Counter()
_KERNEL_FREE_FUNCTIONS = {
    "empty",
    "empty_like",
    "reshape",
    "swapaxes",
    "transpose",
    "view",
    "broadcast_to",
}
_error_state = {"linalg": "ignore"}


@contextlib.contextmanager
def errstate(*, linalg):
    previous, _error_state["linalg"] = _error_state["linalg"], linalg
    try:
        yield
    finally:
        _error_state["linalg"] = previous


def _record_download(a):
    counts.update(synchronizations=1, bytes_down=a.nbytes)
    return a


class _DeviceScalar(np.ndarray):
    def __index__(self):
        raise TypeError("a device scalar is not a size or an axis: call int() on it")


def _unwrap_value(x, allow_host=False):
    if isinstance(x, ndarray):
        return x._data if x.ndim or allow_host else x._data.view(_DeviceScalar)
    if type(x) in (list, tuple):
        if not allow_host and len({isinstance(v, ndarray) for v in x}) > 1:
            raise TypeError("sequence mixes host and device values")
        return type(x)(_unwrap_value(v, allow_host) for v in x)
    if hasattr(x, "__array__") and not (allow_host or isinstance(x, np.generic | type)):
        raise TypeError(f"host {type(x).__name__} in a device operation")
    return x


def _wrap_value(x):
    if isinstance(x, tuple | list):  # CuPy returns plain tuples, never named ones
        return (tuple if isinstance(x, tuple) else list)(map(_wrap_value, x))
    return ndarray(np.asarray(x)) if isinstance(x, np.ndarray | np.generic) else x


def _unwrap_operand(x):
    if not (isinstance(x, ndarray) or np.isscalar(x)):
        raise TypeError(f"host {type(x).__name__} in a device operation")
    return _unwrap_value(x, allow_host=True)


def _is_passthrough(result, args, kwargs):
    """Return whether a call such as `ascontiguousarray` returned its argument without a copy."""
    are_device_arrays = args and isinstance(result, ndarray) and isinstance(args[0], ndarray)
    return are_device_arrays and result._data is args[0]._data and "out" not in kwargs


def wrap_function(function, reference, allow_host=False):
    """Wrap a NumPy `function` for device arrays, checking each call against CuPy's `reference`."""

    def call_function(*args, **kwargs):
        if isinstance(reference, types.FunctionType):
            bound_arguments = inspect.signature(reference).bind(*args, **kwargs).arguments
            operands = [
                bound_arguments[n]
                for n in "abxy"
                if bound_arguments.get(n) is not None and not allow_host
            ]
        else:  # compiled: the signature is the first line of the docstring
            is_ufunc = isinstance(function, np.ufunc)
            known_keywords = re.findall(r"\w+", (reference.__doc__ or "").partition("\n")[0])
            if is_ufunc:
                known_keywords = ["out", "dtype", "casting"]
            if unknown_keywords := set(kwargs) - set(known_keywords):
                raise TypeError(f"CuPy's {function.__name__} has no keyword {unknown_keywords}")
            operands = args if is_ufunc else ()
        for x in operands:
            _unwrap_operand(x)
        keywords = {k: _unwrap_value(v, allow_host) for k, v in kwargs.items()}
        with np.errstate(all="ignore"):  # a GPU emits no floating-point warnings
            result = _wrap_value(
                function(*[_unwrap_value(a, allow_host) for a in args], **keywords)
            )
        if allow_host and not isinstance(args[0], ndarray):
            counts.update(uploads=1, bytes_up=result.nbytes)
        elif reference.__name__ not in _KERNEL_FREE_FUNCTIONS and not _is_passthrough(
            result, args, kwargs
        ):
            counts["array_calls"] += 1
        return result if kwargs.get("out") is None else kwargs["out"]

    return call_function


class ndarray(np.lib.mixins.NDArrayOperatorsMixin):
    __slots__ = ("_data",)

    def __init__(self, data):
        if data.dtype.kind not in "biufc":
            raise ValueError(f"unsupported dtype {data.dtype}")
        self._data = data

    def __array__(self, *args, **kwargs):
        raise TypeError("Implicit conversion to a NumPy array is not allowed")

    def __array_function__(self, function, *_):  # CuPy would forward many of these
        raise TypeError(f"numpy.{function.__name__} called on a device array")

    def __array_ufunc__(self, ufunc, method, *args, **kwargs):
        if method != "__call__":
            return NotImplemented
        if "out" in kwargs:
            (kwargs["out"],) = kwargs["out"]
        return wrap_function(ufunc, getattr(real_cupy, ufunc.__name__))(*args, **kwargs)

    def __getattr__(self, name):
        if name.startswith("_") or name in ("data", "device", "flat"):
            raise AttributeError(f"ndarray.{name} is not emulated")
        reference, value = getattr(real_cupy.ndarray, name), getattr(self._data, name)
        return wrap_function(value, reference) if callable(value) else _wrap_value(value)

    def __getitem__(self, index):  # indices may be on the host; an element is a 0-d view
        index = _unwrap_value(index if type(index) is tuple else (index,), allow_host=True)
        counts["array_calls"] += any(isinstance(i, np.ndarray) for i in index)
        return _wrap_value(self._data[index if any(i is ... for i in index) else (*index, ...)])

    def __setitem__(self, index, value):
        counts["array_calls"] += 1
        self._data[_unwrap_value(index, allow_host=True)] = _unwrap_operand(value)

    def __iter__(self):
        return (self[i] for i in range(len(self)))

    def get(self):
        return _record_download(self._data).copy()


for _name in "bool", "int", "float", "repr":
    _method = getattr(np.ndarray, f"__{_name}__")
    setattr(
        ndarray, f"__{_name}__", lambda self, method=_method: method(_record_download(self._data))
    )
ndarray.__len__ = lambda self: len(self._data)
ndarray.__format__ = lambda self, spec: format(self._data, spec)


def _allocate_poisoned(allocate, *args, **kwargs):
    a = allocate(*args, **kwargs)
    a[...] = np.iinfo(a.dtype).max if a.dtype.kind in "iu" else np.nan
    return a


def _call_linalg(function, *args, **kwargs):
    """Return Fortran order, as CuPy may, so that no kernel can assume C order."""
    try:
        result = function(*args, **kwargs)
    except np.linalg.LinAlgError as error:
        if _error_state["linalg"] == "raise":
            raise
        raise AssertionError(
            f"CuPy may return invalid values rather than raise: {error}"
        ) from error
    if isinstance(result, tuple):
        return tuple(np.asarray(r, order="F") for r in result)
    return np.asarray(result, order="F")


class Namespace(types.ModuleType):
    """The names that a CuPy module shares with its NumPy counterpart."""

    def __init__(self, reference, host):
        super().__init__(reference.__name__)
        self._reference, self._host, self.__spec__ = reference, host, reference.__spec__

    def __getattr__(self, name):
        reference, value = getattr(self._reference, name), getattr(self._host, name, self)
        if name == "__version__" or reference is value:  # dtypes, constants, finfo...
            return reference
        if value is self or not callable(value) or isinstance(value, type):
            raise AttributeError(f"{self.__name__}.{name} is not emulated")
        if name in ("empty", "empty_like"):
            value = functools.partial(_allocate_poisoned, value)
        elif self._host is np.linalg or name in ("einsum", "tensordot"):
            value = functools.partial(_call_linalg, value)
        function = wrap_function(value, reference, allow_host=name in ("array", "asarray"))
        if name == "asarray":  # an upload copies; a device array passes through
            upload = self.array
            return lambda a, *p, **k: (function if isinstance(a, ndarray) else upload)(a, *p, **k)
        return function
