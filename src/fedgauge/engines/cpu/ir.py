"""The processor's vector width, and shorthands for writing LLVM IR at that width."""

from collections.abc import Callable
from functools import wraps
from typing import Any

from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic


def _tile_for(features: str) -> tuple[int, int, int]:
    """Lanes in a vector, then rows and vectors in a tile that fits the vector registers."""
    enabled = set(features.split(","))
    if "+avx512f" in enabled:
        return 16, 8, 2
    if "+avx" in enabled:
        return 8, 6, 2
    return (4, 6, 4) if "+neon" in enabled else (4, 6, 2)


LANES, TILE_ROWS, TILE_VECTORS = _tile_for(
    get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
)

FLOATS, SIZE = types.CPointer(types.float32), types.int64
I32, I64 = ir.IntType(32), ir.IntType(64)
VECTOR = ir.VectorType(ir.FloatType(), LANES)


def instruction(signature: Any) -> Callable[[Callable[..., Any]], Any]:
    """Lets compiled code call a function that takes an IR builder, then its arguments as IR."""

    def define(emit: Callable[..., Any]) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return emit(builder, *arguments)

        return intrinsic(wraps(emit)(lambda *_, **__: (signature, generate)))

    return define


def vector_at(builder: Any, base: Any, offset: Any, width: int = LANES) -> Any:
    kind = ir.VectorType(ir.FloatType(), width)
    return builder.bitcast(builder.gep(base, [offset]), kind.as_pointer())


def lanes(numbers: list[int]) -> Any:
    return ir.Constant(ir.VectorType(I32, len(numbers)), numbers)


def splat(builder: Any, value: Any, width: int = LANES) -> Any:
    blank = ir.Constant(ir.VectorType(value.type, width), ir.Undefined)
    single = builder.insert_element(blank, value, I32(0))
    return builder.shuffle_vector(single, blank, lanes([0] * width))


def call(builder: Any, name: str, returns: Any, *arguments: Any) -> Any:
    signature = ir.FunctionType(returns, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def fetch(builder: Any, pointer: Any) -> None:
    """Start loading a cache line. Any address is allowed."""
    call(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, I32(0), I32(3), I32(1))


def constant(value: float) -> Any:
    return ir.Constant(VECTOR, [value] * LANES)


def multiply_add(builder: Any, left: Any, right: Any, addend: Any) -> Any:
    return call(builder, f"llvm.fmuladd.v{LANES}f32", VECTOR, left, right, addend)


def sum_lanes(builder: Any, vector: Any) -> Any:
    width = LANES
    while width := width // 2:
        low, high = (lanes(list(range(start, start + width))) for start in (0, width))
        halves = [builder.shuffle_vector(vector, vector, half) for half in (low, high)]
        vector = builder.fadd(*halves)
    return builder.extract_element(vector, I32(0))


def first_lanes(builder: Any, count: Any) -> Any:
    """A mask. `count` may lie outside the vector."""
    limit = splat(builder, builder.trunc(count, I32))
    return builder.icmp_signed("<", lanes(list(range(LANES))), limit)


def opaque(builder: Any, value: Any) -> Any:
    """The same integer or pointer, through empty assembly that LLVM cannot move work across."""
    signature = ir.FunctionType(value.type, [value.type])
    return builder.asm(signature, "", "=r,0", [value], side_effect=True)
