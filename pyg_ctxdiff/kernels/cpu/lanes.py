"""Sixteen channels of a row as one value, for Numba kernels.

LLVM does not vectorise a short loop over channels whose length is unknown at compile time, and
compiling once per channel count would make users wait again and again. A `Lanes` value is an LLVM
vector instead: it stays in registers, and masked loads and stores let one compiled kernel serve any
channel count. It supports arithmetic, with another `Lanes` or with a scalar on the right.

Wide lanes hold 64 channels, which must all lie inside the row. They spare loads of indices.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, overload, register_model

WIDTH, WIDE = 16, 64

_INT = ir.IntType(32)
_FLAGS = ("reassoc", "contract")


class Lanes(types.Type):
    """The Numba type of so many floats."""

    def __init__(self, dtype: types.Float, width: int = WIDTH) -> None:
        self.dtype, self.width = dtype, width
        super().__init__(f"Lanes({dtype}, {width})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        scalar = manager.lookup(lanes.dtype).get_value_type()
        super().__init__(manager, lanes, ir.VectorType(scalar, lanes.width))


def splat(builder: Any, scalar: Any, width: int = WIDTH) -> Any:
    blank = ir.Constant(ir.VectorType(scalar.type, width), ir.Undefined)
    first = builder.insert_element(blank, scalar, _INT(0))
    return builder.shuffle_vector(first, blank, ir.Constant(ir.VectorType(_INT, width), None))


def _call(builder: Any, name: str, result: Any, *args: Any, **options: Any) -> Any:
    signature = ir.FunctionType(result, [arg.type for arg in args])
    function = builder.module.globals.get(name) or ir.Function(builder.module, signature, name)
    return builder.call(function, args, **options)


def _locate(context: Any, builder: Any, signature: Any, args: Any) -> tuple[Any, Any]:
    """Return the address of `matrix[row, column]`, and a mask of the lanes inside that row."""
    matrix = context.make_array(signature.args[0])(context, builder, args[0])
    row, column = (context.cast(builder, args[k], signature.args[k], types.intp) for k in (1, 2))
    width = builder.extract_value(matrix.shape, 1)
    address = builder.gep(matrix.data, [builder.add(builder.mul(row, width), column)])
    remaining = splat(builder, builder.trunc(builder.sub(width, column), _INT))
    lane = ir.Constant(remaining.type, list(range(WIDTH)))
    return address, builder.icmp_signed("<", lane, remaining)


def _is_matrix(array: Any) -> bool:
    return isinstance(array, types.Array) and array.ndim == 2 and array.layout == "C"


@intrinsic
def zeros(_: Any, like: Any) -> Any:
    """Lanes of zeros, with the dtype of the array `like`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return ir.Constant(context.get_value_type(signature.return_type), None)

    return Lanes(like.dtype)(like), generate


@intrinsic
def wide_zeros(_: Any, like: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return ir.Constant(context.get_value_type(signature.return_type), None)

    return Lanes(like.dtype, WIDE)(like), generate


@intrinsic
def load_wide(_: Any, matrix: Any, row: Any, column: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = context.get_value_type(signature.return_type)
        address = _locate(context, builder, signature, args)[0]
        return builder.load(builder.bitcast(address, vector.as_pointer()), align=1)

    return (
        (Lanes(matrix.dtype, WIDE)(matrix, row, column), generate) if _is_matrix(matrix) else None
    )


@intrinsic
def prefetch(_: Any, matrix: Any, row: Any, column: Any) -> Any:
    """Start to bring `matrix[row, column]` into the cache."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = builder.bitcast(
            _locate(context, builder, signature, args)[0], ir.IntType(8).as_pointer()
        )
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), address, _INT(0), _INT(3), _INT(1))

    return (types.none(matrix, row, column), generate) if _is_matrix(matrix) else None


@intrinsic
def load(_: Any, matrix: Any, row: Any, column: Any) -> Any:
    """`matrix[row, column : column + WIDTH]`, with zeros past the end of the row."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address, mask = _locate(context, builder, signature, args)
        vector = context.get_value_type(signature.return_type)
        name = f"llvm.masked.load.v{WIDTH}f{matrix.dtype.bitwidth}.p0"
        return _call(builder, name, vector, address, _INT(1), mask, ir.Constant(vector, None))

    return (Lanes(matrix.dtype)(matrix, row, column), generate) if _is_matrix(matrix) else None


@intrinsic
def store(_: Any, matrix: Any, row: Any, column: Any, lanes: Any) -> Any:
    """`matrix[row, column : column + WIDTH] = lanes`, up to the end of the row."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address, mask = _locate(context, builder, signature, args)
        whole = builder.bitcast(address, args[3].type.as_pointer())
        if lanes.width == WIDE:
            builder.store(args[3], whole, align=1)
            return
        # Some processors take dozens of cycles for a masked store.
        with builder.if_else(builder.extract_element(mask, _INT(WIDTH - 1))) as (full, partial):
            with full:
                builder.store(args[3], whole, align=1)
            with partial:
                name = f"llvm.masked.store.v{WIDTH}f{matrix.dtype.bitwidth}.p0"
                _call(builder, name, ir.VoidType(), args[3], address, _INT(1), mask)

    fits = _is_matrix(matrix) and isinstance(lanes, Lanes) and lanes.dtype == matrix.dtype
    return (types.none(matrix, row, column, lanes), generate) if fits else None


@intrinsic
def total(_: Any, lanes: Any) -> Any:
    """The sum of the lanes."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        scalar = args[0].type.element
        name = f"llvm.vector.reduce.fadd.v{lanes.width}f{lanes.dtype.bitwidth}"
        return _call(builder, name, scalar, scalar(-0.0), args[0], fastmath=_FLAGS)

    return lanes.dtype(lanes), generate


@intrinsic
def sqrt(_: Any, lanes: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _call(builder, f"llvm.sqrt.v{WIDTH}f{lanes.dtype.bitwidth}", args[0].type, args[0])

    return lanes(lanes), generate


@intrinsic
def exp(_: Any, lanes: Any) -> Any:
    """For values from −80 to 0. In float32 it is 2ⁿ times a polynomial, since LLVM's is scalar."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        (x,), whole = args, ir.VectorType(_INT, WIDTH)
        if lanes.dtype.bitwidth == 64:
            return _call(builder, f"llvm.exp.v{WIDTH}f64", x.type, x)

        def fma(a: Any, b: Any, c: Any) -> Any:
            a, b, c = (x.type([v] * WIDTH) if isinstance(v, float) else v for v in (a, b, c))
            return builder.fadd(builder.fmul(a, b, flags=("contract",)), c, flags=("contract",))

        n = builder.fptosi(fma(x, 1 / math.log(2), -0.5), whole)
        rounded = builder.sitofp(n, x.type)
        rest = fma(rounded, 0.693359375 - math.log(2), fma(rounded, -0.693359375, x))
        power: Any = 1 / math.factorial(7)
        for k in reversed(range(7)):
            power = fma(power, rest, 1 / math.factorial(k))
        bits = builder.shl(builder.add(n, whole([127] * WIDTH)), whole([23] * WIDTH))
        return builder.fmul(power, builder.bitcast(bits, x.type))

    return lanes(lanes), generate


def _as_lanes(context: Any, builder: Any, value: Any, kind: Any, like: Lanes) -> Any:
    if kind == like:
        return value
    return splat(builder, context.cast(builder, value, kind, like.dtype), like.width)


def _define_choice(comparison: str) -> Any:
    @intrinsic
    def choose(_: Any, a: Any, b: Any, yes: Any, no: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            first, second, *options = (
                _as_lanes(context, builder, *pair, a)
                for pair in zip(args, signature.args, strict=True)
            )
            return builder.select(builder.fcmp_ordered(comparison, first, second), *options)

        return a(a, b, yes, no), generate

    return choose


# `if_greater(a, b, yes, no)` chooses in each lane. Any but `a` may be a scalar, and NaN gives `no`.
if_greater, if_equal = _define_choice(">"), _define_choice("==")


def _define_operator(function: Callable[[Any, Any], Any], instruction: str) -> None:
    @intrinsic
    def apply(_: Any, left: Any, right: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            other = _as_lanes(context, builder, args[1], right, left)
            return getattr(builder, instruction)(args[0], other, flags=("contract",))

        return left(left, right), generate

    @overload(function, strict=False)
    def _overload(left: Any, right: Any) -> Any:
        if isinstance(left, Lanes) and (right == left or isinstance(right, types.Number)):
            return lambda left, right: apply(left, right)
        return None


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")
