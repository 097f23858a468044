"""Explicit SIMD vectors for Numba, and the decorators that compile the CPU kernels.

LLVM's auto-vectorizer does not keep a tile of accumulators in registers, and reorders
floating-point sums only under `fastmath`. Explicit vectors stay in registers and need no
reordering. LLVM splits a vector into as many registers as the CPU requires, so the same code runs
on AVX-512, AVX2 and NEON.

An `offset` counts elements from the start of a C-contiguous array, and is not bounds-checked.
Each intrinsic receives the Numba types of its arguments, and returns its signature and a function
that generates its LLVM IR.
"""

import operator
from collections.abc import Callable, Sequence

import numba
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.base import BaseContext
from numba.core.codegen import get_host_cpu_features
from numba.core.datamodel import DataModelManager
from numba.core.typing import Context, Signature
from numba.extending import intrinsic, models, overload, register_model

type _Arguments = Sequence[ir.Value]
type _Definition = tuple[
    Signature, Callable[[BaseContext, ir.IRBuilder, Signature, _Arguments], ir.Value | None]
]

if numba.config.DISABLE_JIT:  # Intrinsics have no interpreted form.
    raise ImportError("NUMBA_DISABLE_JIT is set")

_FEATURES = numba.config.CPU_FEATURES
_HAS_AVX512 = "+avx512f" in (get_host_cpu_features() if _FEATURES is None else _FEATURES)
FLOAT32_LANES = 32 if _HAS_AVX512 else 16
"""Two registers per vector, so that six accumulators fill the pipelines without spills."""
FLOAT64_LANES = 8

# Kernels allocate nothing, so they need no reference counts, which are atomic and slow.
_JIT_OPTIONS = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}


def compile_kernel[**P, Result](function: Callable[P, Result]) -> Callable[P, Result]:
    """Compile a function that Python calls. It releases the GIL, and is cached if possible."""
    compiled: Callable[P, Result]
    try:
        compiled = numba.njit(function, cache=True, nogil=True, **_JIT_OPTIONS)
    except RuntimeError:  # Numba found no writable cache directory.
        compiled = numba.njit(function, nogil=True, **_JIT_OPTIONS)
    return compiled


def compile_inline[**P, Result](function: Callable[P, Result]) -> Callable[P, Result]:
    """Compile a function that only kernels call, and inline it into each of them."""
    compiled: Callable[P, Result] = numba.njit(
        function, no_cpython_wrapper=True, forceinline=True, **_JIT_OPTIONS
    )
    return compiled


class Vector(types.Type):
    """The Numba type of a SIMD vector of float32 or float64 lanes."""

    def __init__(self, dtype: types.Float) -> None:
        self.dtype = dtype
        self.n_lanes = FLOAT32_LANES if dtype == types.float32 else FLOAT64_LANES
        super().__init__(f"Vector({dtype} x {self.n_lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: DataModelManager, vector: Vector) -> None:
        element_type = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element_type, vector.n_lanes))


def _emit_vector_pointer(
    context: BaseContext,
    builder: ir.IRBuilder,
    array_type: types.Array,
    array: ir.Value,
    offset: ir.Value,
) -> ir.Value:
    data = context.make_array(array_type)(context, builder, array).data
    vector_type = context.get_value_type(Vector(array_type.dtype))
    return builder.bitcast(builder.gep(data, [offset]), vector_type.as_pointer())


def _emit_shuffle(builder: ir.IRBuilder, vector: ir.Value, lanes: list[int]) -> ir.Value:
    mask = ir.Constant(ir.VectorType(ir.IntType(32), len(lanes)), lanes)
    return builder.shuffle_vector(vector, vector, mask)


def _emit_splat(
    context: BaseContext, builder: ir.IRBuilder, vector_type: Vector, value: ir.Value
) -> ir.Value:
    undefined = ir.Constant(context.get_value_type(vector_type), ir.Undefined)
    vector = builder.insert_element(undefined, value, ir.IntType(32)(0))
    return _emit_shuffle(builder, vector, [0] * vector_type.n_lanes)


@intrinsic
def load_vector(_: Context, array: types.Array, offset: types.Integer) -> _Definition:
    """Return the vector that starts at element `offset` of `array`."""

    def emit_ir(
        context: BaseContext, builder: ir.IRBuilder, _: Signature, args: _Arguments
    ) -> ir.Value:
        return builder.load(_emit_vector_pointer(context, builder, array, *args), align=1)

    return Vector(array.dtype)(array, types.intp), emit_ir


@intrinsic
def store_vector(
    _: Context, array: types.Array, offset: types.Integer, vector: Vector
) -> _Definition:
    """Write `vector` to `array`, starting at element `offset`."""

    def emit_ir(
        context: BaseContext, builder: ir.IRBuilder, _: Signature, args: _Arguments
    ) -> None:
        builder.store(args[2], _emit_vector_pointer(context, builder, array, *args[:2]), align=1)

    return types.void(array, types.intp, Vector(array.dtype)), emit_ir


@intrinsic
def prefetch_line(_: Context, array: types.Array, offset: types.Integer) -> _Definition:
    """Start loading the cache line that contains element `offset` of `array`."""

    def emit_ir(
        context: BaseContext, builder: ir.IRBuilder, _: Signature, args: _Arguments
    ) -> None:
        pointer = _emit_vector_pointer(context, builder, array, *args)
        address = builder.bitcast(pointer, cgutils.voidptr_t)
        # A read access, with moderate temporal locality, to the data cache.
        flags = [ir.IntType(32)(flag) for flag in (0, 2, 1)]
        function_type = ir.FunctionType(ir.VoidType(), [address.type, *[ir.IntType(32)] * 3])
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        builder.call(function, [address, *flags])

    return types.void(array, types.intp), emit_ir


@intrinsic
def splat(_: Context, value: types.Float) -> _Definition:
    """Broadcast the scalar `value` to every lane."""

    def emit_ir(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: _Arguments
    ) -> ir.Value:
        return _emit_splat(context, builder, signature.return_type, args[0])

    return Vector(value)(value), emit_ir


@intrinsic
def load_splat(_: Context, array: types.Array, offset: types.Integer) -> _Definition:
    """Broadcast element `offset` of `array` to every lane."""

    def emit_ir(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: _Arguments
    ) -> ir.Value:
        data = context.make_array(array)(context, builder, args[0]).data
        value = builder.load(builder.gep(data, [args[1]]))
        return _emit_splat(context, builder, signature.return_type, value)

    return Vector(array.dtype)(array, types.intp), emit_ir


@intrinsic
def fma(_: Context, a: Vector, b: Vector, c: Vector) -> _Definition:
    """Return `a * b + c`, as a fused multiply-add where the CPU has one."""

    def emit_ir(
        context: BaseContext, builder: ir.IRBuilder, _: Signature, args: _Arguments
    ) -> ir.Value:
        function_type = ir.FunctionType(args[0].type, [args[0].type] * 3)
        name = f"llvm.fmuladd.v{a.n_lanes}f{a.dtype.bitwidth}"
        function = cgutils.get_or_insert_function(builder.module, function_type, name)
        return builder.call(function, args)

    return a(a, a, a), emit_ir


@intrinsic
def select_if_less(
    _: Context, a: Vector, b: Vector, if_true: Vector, if_false: Vector
) -> _Definition:
    """Return, for each lane, `if_true if a < b else if_false`."""

    def emit_ir(
        context: BaseContext, builder: ir.IRBuilder, _: Signature, args: _Arguments
    ) -> ir.Value:
        return builder.select(builder.fcmp_ordered("<", *args[:2]), *args[2:])

    return a(a, a, a, a), emit_ir


@intrinsic
def sum_lanes(_: Context, vector: Vector) -> _Definition:
    """Return the sum of the lanes, by a pairwise reduction in a fixed order."""

    def emit_ir(
        context: BaseContext, builder: ir.IRBuilder, _: Signature, args: _Arguments
    ) -> ir.Value:
        value = args[0]
        lanes = list(range(vector.n_lanes))
        while half := len(lanes) // 2:
            low = _emit_shuffle(builder, value, lanes[:half])
            high = _emit_shuffle(builder, value, lanes[half:])
            value = builder.fadd(low, high)
            lanes = lanes[:half]
        return builder.extract_element(value, ir.IntType(32)(0))

    return vector.dtype(vector), emit_ir


def _register_operator(python_operator: Callable[..., object], instruction: str) -> None:
    """Implement a binary `python_operator` on two vectors of one type with an LLVM instruction."""

    @intrinsic
    def apply_instruction(_: Context, a: Vector, b: Vector) -> _Definition:
        return a(a, a), lambda context, builder, _, args: getattr(builder, instruction)(*args)

    # Numba requires the same signature as the lambda's, which cannot have annotations.
    @overload(python_operator, jit_options=_JIT_OPTIONS)
    def select_implementation(a, b):  # type: ignore[no-untyped-def]
        return (lambda a, b: apply_instruction(a, b)) if isinstance(a, Vector) and a == b else None


_register_operator(operator.add, "fadd")
_register_operator(operator.mul, "fmul")
