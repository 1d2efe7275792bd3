"""A Numba value of `WIDTH` floats, which LLVM spreads over the processor's vector registers.

Numba's cache notices edits only to the file of the function it stores. After changing this file
or `product.py`, delete this folder's `__pycache__`.
"""

# Numba's decorators carry no types.
# mypy: allow-untyped-decorators

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from fedgauge.engines.cpu.fused.target import FLOATS, I32

WIDTH = 16
_FLOATS = ir.VectorType(ir.FloatType(), WIDTH)

Vector = Any


class _VectorType(types.Type):  # type: ignore[misc]
    pass


_VECTOR = _VectorType("Vector")
register_model(_VectorType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _FLOATS))


def _place(builder: Any, pointer: Any, offset: Any) -> Any:
    return builder.bitcast(builder.gep(pointer, [offset]), _FLOATS.as_pointer())


@intrinsic
def load(_: Any, pointer: Any, offset: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_place(builder, *arguments), align=4)

    return _VECTOR(FLOATS, types.int64), generate


@intrinsic
def store(_: Any, pointer: Any, offset: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.store(arguments[2], _place(builder, *arguments[:2]), align=4)

    return types.void(FLOATS, types.int64, _VECTOR), generate


@intrinsic
def repeat(_: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        blank, first = _FLOATS(ir.Undefined), ir.VectorType(I32, WIDTH)([0] * WIDTH)
        single = builder.insert_element(blank, arguments[0], I32(0))
        return builder.shuffle_vector(single, blank, first)

    return _VECTOR(types.float32), generate


@intrinsic
def if_above(_: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
    """Lane by lane, `then` where `left` is above `right` or is NaN."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        left, right, then, otherwise = arguments
        is_above = builder.fcmp_ordered(">", left, right)
        is_nan = builder.fcmp_unordered("uno", left, left)
        return builder.select(builder.or_(is_above, is_nan), then, otherwise)

    return _VECTOR(*[_VECTOR] * 4), generate


@intrinsic
def if_equal(_: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.select(builder.fcmp_ordered("==", *arguments[:2]), *arguments[2:])

    return _VECTOR(*[_VECTOR] * 4), generate


def _define(operation: Any, instruction: str) -> None:
    def result_type(left: Any, right: Any) -> Any:
        return _VECTOR if left == right == _VECTOR else None

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return getattr(builder, instruction)(*arguments, flags=["contract"])

    type_callable(operation)(lambda _: result_type)
    lower_builtin(operation, _VECTOR, _VECTOR)(generate)


_define(operator.add, "fadd")
_define(operator.iadd, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
