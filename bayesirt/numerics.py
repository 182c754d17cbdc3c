"""Compiled building blocks: exp and log of a float, in a form that the compiler can vectorise, or of `Lanes`.

Numba's own call the C library once for each element, which takes several times as long.
"""

from functools import partial
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from bayesirt.compiling import jit

# Without reassociation, which would undo the split of ln 2 into two parts.
_scalar = partial(jit, fastmath={"nnan", "nsz", "contract"}, forceinline=True)

_LN2_HIGH, _LN2_LOW = 0.6931471803691238, 1.9082149292705877e-10
_ROUND = 6755399441055744.0  # adding 1.5 * 2**52 leaves the nearest integer in the low bits


def _integers(builder: Any, value: Any) -> tuple[Any, Any]:
    """The bits of a float or of lanes, and a maker of constants of the same type."""
    count = getattr(value.type, "count", None)
    kind = ir.VectorType(ir.IntType(64), count) if count else ir.IntType(64)
    return builder.bitcast(value, kind), lambda n: kind([ir.IntType(64)(n)] * count if count else n)


@intrinsic
def _power_of_two(_: Any, shifted: Any) -> Any:
    """2 to a whole number, to which `_ROUND` has been added."""

    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        bits, constant = _integers(builder, args[0])
        return builder.bitcast(builder.shl(builder.add(bits, constant(1023)), constant(52)), args[0].type)

    return shifted(shifted), emit


@intrinsic
def _split(_: Any, value: Any) -> Any:
    """A mantissa between sqrt(1/2) and sqrt(2), and its exponent plus `_ROUND`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        bits, constant = _integers(builder, args[0])
        k = builder.ashr(builder.sub(bits, constant(0x3FE6A09E667F3BCD)), constant(52))
        parts = builder.sub(bits, builder.shl(k, constant(52))), builder.add(k, constant(0x4338000000000000))
        return context.make_tuple(builder, signature.return_type, [builder.bitcast(p, args[0].type) for p in parts])

    return numba.types.UniTuple(value, 2)(value), emit


@jit
def aligned(rows: int, columns: int) -> np.ndarray:
    """An empty matrix that starts on a cache line, so that no set of lanes straddles two."""
    memory = np.empty(rows * columns + 8)
    skip = (64 - np.int64(memory.ctypes.data) % 64) // 8
    return memory[skip : skip + rows * columns].reshape((rows, columns))


@_scalar
def exp(x: Any) -> Any:
    """e to a power of at most 700, with relative error below 1e-14. It stops falling at -300.

    That floor keeps products of two results clear of subnormal numbers, which are slow.
    """
    x = max(x, -300.0)
    shifted = x * 1.4426950408889634 + _ROUND
    k = shifted - _ROUND
    r = x - k * _LN2_HIGH - k * _LN2_LOW
    high = 1 / 720 + r * (1 / 5040 + r * (1 / 40320 + r * (1 / 362880 + r * (1 / 3628800 + r * (1 / 39916800)))))
    low = 1.0 + r * (1.0 + r * (1 / 2 + r * (1 / 6 + r * (1 / 24 + r * (1 / 120)))))
    cube = r * r * r
    return (low + cube * cube * high) * _power_of_two(shifted)


@_scalar
def log(x: Any) -> Any:
    """The natural logarithm of a positive, normal number, with error below 1e-14."""
    mantissa, shifted = _split(x)
    s = (mantissa - 1.0) / (mantissa + 1.0)
    z = s * s
    series = 1 / 3 + z * (1 / 5 + z * (1 / 7 + z * (1 / 9 + z * (1 / 11 + z * (1 / 13 + z * (1 / 15 + z * (1 / 17)))))))
    return (shifted - _ROUND) * 0.6931471805599453 + 2.0 * s * (1.0 + z * series)


@_scalar
def logistic(x: float) -> tuple[float, float]:
    """The inverse logit, and its logarithm."""
    small = exp(-abs(x))
    return (1.0 if x > 0 else small) / (1 + small), min(x, 0.0) - log(1 + small)
