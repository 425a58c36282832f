"""Sixteen channels of a row as one value, for Numba kernels.

LLVM does not vectorise a short loop over channels whose length is unknown at compile time, and
compiling once per channel count would make users wait again and again. A `Lanes` value is an LLVM
vector instead: it stays in registers, and masked loads and stores let one compiled kernel serve any
channel count. It supports `+`, `-` and `*`, with another `Lanes` or with a scalar on the right.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, overload, register_model

WIDTH = 16

_INT = ir.IntType(32)
_FLAGS = ("reassoc", "contract")


class Lanes(types.Type):
    """The Numba type of `WIDTH` floats."""

    def __init__(self, dtype: types.Float) -> None:
        self.dtype = dtype
        super().__init__(f"Lanes({dtype})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        scalar = manager.lookup(lanes.dtype).get_value_type()
        super().__init__(manager, lanes, ir.VectorType(scalar, WIDTH))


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
        name = f"llvm.masked.store.v{WIDTH}f{matrix.dtype.bitwidth}.p0"
        _call(builder, name, ir.VoidType(), args[3], address, _INT(1), mask)

    fits = _is_matrix(matrix) and lanes == Lanes(matrix.dtype)
    return (types.none(matrix, row, column, lanes), generate) if fits else None


@intrinsic
def total(_: Any, lanes: Any) -> Any:
    """The sum of the lanes."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        scalar = args[0].type.element
        name = f"llvm.vector.reduce.fadd.v{WIDTH}f{lanes.dtype.bitwidth}"
        return _call(builder, name, scalar, scalar(-0.0), args[0], fastmath=_FLAGS)

    return lanes.dtype(lanes), generate


def _define_operator(function: Callable[[Any, Any], Any], instruction: str) -> None:
    @intrinsic
    def apply(_: Any, left: Any, right: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            other = args[1]
            if right != left:
                other = splat(builder, context.cast(builder, other, right, left.dtype))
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
