"""The softmax of one vector of examples at a time."""

import math
from typing import Any

from numba import types
from numba.core import cgutils

from fedgauge.engines.cpu.ir import (
    FLOATS,
    LANES,
    SIZE,
    VECTOR,
    constant,
    instruction,
    lanes,
    multiply_add,
    vector_at,
)

# Smaller probabilities become zero: denormal numbers are very slow on many processors.
_LOWEST_LOGIT = -50
_DEGREE = 7
"""Of the Taylor series, whose error within ±ln(2)/2 is then below float32's rounding."""


def _exp(builder: Any, gap: Any) -> Any:
    """exp(gap) = 2ⁿ exp(gap − n ln 2), for gaps of at most 0. NaN stays NaN."""
    lowest = constant(_LOWEST_LOGIT)
    bounded = builder.select(builder.fcmp_ordered(">", gap, lowest), gap, lowest)
    bias, mantissa_bits = lanes([127] * LANES), lanes([23] * LANES)
    nearest = multiply_add(builder, bounded, constant(1 / math.log(2)), constant(-0.5))
    n = builder.fptosi(nearest, bias.type)
    rest = multiply_add(builder, builder.sitofp(n, VECTOR), constant(-math.log(2)), gap)
    series = constant(1 / math.factorial(_DEGREE))
    for power in reversed(range(_DEGREE)):
        series = multiply_add(builder, series, rest, constant(1 / math.factorial(power)))
    two_to_n = builder.bitcast(builder.shl(builder.add(n, bias), mantissa_bits), VECTOR)
    is_negligible = builder.fcmp_ordered("<", gap, lowest)
    return builder.select(is_negligible, constant(0), builder.fmul(series, two_to_n))


@instruction(types.void(FLOATS, SIZE, SIZE))
def softmax_vector(builder: Any, logits: Any, units: Any, stride: Any) -> None:
    """In place, across `units` vectors that lie `stride` apart."""

    def unit(loop: Any) -> tuple[Any, Any]:
        at = vector_at(builder, logits, builder.mul(loop.index, stride))
        return at, builder.load(at, align=4)

    top = cgutils.alloca_once_value(builder, constant(-math.inf))
    total = cgutils.alloca_once_value(builder, constant(0))
    with cgutils.for_range(builder, units) as loop:
        logit, so_far = unit(loop)[1], builder.load(top)
        builder.store(builder.select(builder.fcmp_ordered(">", logit, so_far), logit, so_far), top)
    with cgutils.for_range(builder, units) as loop:
        at, logit = unit(loop)
        odds = _exp(builder, builder.fsub(logit, builder.load(top)))
        builder.store(odds, at, align=4)
        builder.store(builder.fadd(builder.load(total), odds), total)
    with cgutils.for_range(builder, units) as loop:
        at, odds = unit(loop)
        builder.store(builder.fdiv(odds, builder.load(total)), at, align=4)
