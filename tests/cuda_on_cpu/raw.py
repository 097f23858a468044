"""RawKernel and RawModule: NVRTC validates the source, g++ builds it against shim.h."""

import ctypes
import functools
import hashlib
import math
import os
import re
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from tests.cuda_on_cpu.arrays import counts, ndarray
from tests.cuda_on_cpu.nvrtc import measure_resources

order = 1  # of blocks, warps and lanes: "forward", "reverse" or a positive shuffle seed
last_blocks = 2**31  # run only this many blocks, from the end of the grid
traces = None  # or a list, to receive each launch's name and its accesses to the arguments
TRACE_COLUMNS = ["thread", "site", "array", "offset", "size"]

CACHE_DIRECTORY = Path(__file__).with_name("__pycache__")
SHIM_SOURCE = Path(__file__).with_name("shim.h").read_text()
COMPILE_COMMAND = """g++ -std=c++17 -O1 -shared -fPIC -fvisibility=hidden -fno-gnu-unique
    -fno-exceptions -fno-threadsafe-statics -fno-strict-aliasing -ffp-contract=off
    -Werror=stack-usage=50000
    -ftrivial-auto-var-init=pattern --param=asan-instrumentation-with-call-threshold=0
    -fsanitize=kernel-address,bounds,alignment,signed-integer-overflow,integer-divide-by-zero
    -nodefaultlibs -Wl,-z,defs -xc++ - -lm -lc -lgcc"""
DYNAMIC_SHARED = re.compile(r"extern\s+__shared__\s+(?:__align__\(.*?\)\s*)?(.+?)(\w+)\s*\[\s*\]")


@functools.cache
def _build_library(code, name, options):
    code = DYNAMIC_SHARED.sub(r"\1* const \2 = (\1*)emu::dynamic", code)
    source = f'{SHIM_SOURCE}\n#line 1 "kernel.cu"\n{code}\nEXPORT_KERNEL(&{name})\n'
    command = COMPILE_COMMAND.split() + [o for o in options if o.startswith("-D")]
    path = (
        CACHE_DIRECTORY / f"{hashlib.sha256(repr((command, source)).encode()).hexdigest()[:24]}.so"
    )
    if not path.exists():
        CACHE_DIRECTORY.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE_DIRECTORY) as build_directory:
            subprocess.run(
                [*command, "-o", f"{build_directory}/k.so"], input=source.encode(), check=True
            )
            os.replace(f"{build_directory}/k.so", path)
    library = ctypes.PyDLL(str(path))  # keeps the GIL: the shim is not re-entrant
    library.emu_launch.restype = ctypes.c_char_p
    library.emu_signature(signature := ctypes.create_string_buffer(2048))
    return library, signature.value.decode().split()


def _pack_argument(value, expected_type, description):
    """Return the bytes that CuPy would pass, or raise if they are not of `expected_type`."""
    if value is None and expected_type[0] == "*":
        return np.array(0, np.uintp)
    if isinstance(value, ndarray):
        if not value.flags.c_contiguous:
            raise ValueError(f"{description} is not C-contiguous")
        packed = np.array(value._data.ctypes.data, np.uintp)
        actual_type = "*V" if expected_type == "*V" else "*" + value.dtype.str[1:]
    elif type(value) in (bool, int, float) or isinstance(value, np.generic):
        packed = np.array(value)  # as in CuPy: int is 64-bit, float is double
        actual_type = packed.dtype.str[1:]
    else:
        raise TypeError(f"{description} is a host {type(value).__name__}")
    if actual_type != expected_type:
        raise TypeError(f"{description} is {actual_type} but the kernel takes {expected_type}")
    return packed


def _validate_dimensions(name, dims, limits):
    if type(dims) is not tuple or not all(isinstance(n, int | np.integer) for n in dims):
        raise TypeError(f"{name} must be a tuple of integers")
    if not 1 <= len(dims) <= 3 or not all(0 < n <= m for n, m in zip(dims, limits, strict=False)):
        raise ValueError(f"{name} {dims} is empty or exceeds {limits}")
    return (*dims, 1, 1)[:3]


class RawKernel:
    max_dynamic_shared_size_bytes = 0  # set it to opt in to more than 48 KiB

    def __init__(self, code, name, options=(), *, _expressions=()):
        if type(options) is not tuple:
            raise TypeError("options must be a tuple")
        self.code, self.name, self.options, self._expressions = code, name, options, _expressions

    def __call__(self, grid, block, args, *, shared_mem=0):
        usage = measure_resources(self.code, self.options, self._expressions).get(self.name)
        if usage is None:
            raise LookupError(f'{self.name} is neither extern "C" nor in name_expressions')
        dims = _validate_dimensions("grid", grid, (2**31 - 1, 65535, 65535))
        dims += _validate_dimensions("block", block, (1024, 1024, 64))
        if math.prod(block) > usage.max_threads:
            raise ValueError(f"block {block} exceeds this kernel's {usage.max_threads} threads")
        limit = self.max_dynamic_shared_size_bytes or 48 * 1024 - usage.shared_bytes
        if not 0 <= shared_mem <= limit <= 99 * 1024 - usage.shared_bytes:  # 99 KiB: sm_86
            raise ValueError(f"shared memory over the limit: {shared_mem} + {usage.shared_bytes}")
        library, signature = _build_library(self.code, self.name, self.options)
        if len(args) != len(signature):
            raise TypeError(f"{self.name} takes {len(signature)} arguments, not {len(args)}")
        packed = [
            _pack_argument(a, signature[i], f"{self.name}: argument {i}")
            for i, a in enumerate(args)
        ]
        arrays = [(a._data.ctypes.data, a.nbytes) for a in args if isinstance(a, ndarray)]
        counts["kernels"] += 1
        trace = np.empty((0 if traces is None else 2**21, len(TRACE_COLUMNS)), np.int64)
        probe = np.array([last_blocks, trace.ctypes.data, len(trace), 0], np.uint64)
        library.emu_probe(probe.ctypes)
        error = library.emu_launch(
            np.array(dims, np.uint32).ctypes,
            ctypes.c_size_t(shared_mem),
            ctypes.c_longlong({"forward": 0, "reverse": -1}.get(order, order)),
            np.array([p.ctypes.data for p in packed], np.uintp).ctypes,
            np.array(arrays, np.uintp).ctypes,
            len(arrays),
        )
        if error:
            raise RuntimeError(f"{self.name}: {error.decode()}")
        if traces is not None:
            traces.append((self.name, trace[: probe[-1]].copy()))


class RawModule:
    def __init__(self, *, code, options=(), name_expressions=None):
        self.code, self.options, self.name_expressions = code, options, name_expressions or ()

    def get_function(self, name):
        return RawKernel(self.code, name, self.options, _expressions=tuple(self.name_expressions))
