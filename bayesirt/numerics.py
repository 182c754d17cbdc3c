"""Compiled building blocks: exp and log in a form that the compiler can vectorise.

Numba's own call the C library once for each element, which takes several times as long.
"""

from functools import partial
from typing import Any

import numba
from llvmlite import ir
from numba.extending import intrinsic

jit = partial(numba.njit, cache=True, error_model="numpy", nogil=True)
# For loops over finite numbers only: these flags let the compiler assume that there is no NaN.
fast = partial(jit, fastmath={"nnan", "nsz", "arcp", "contract", "reassoc"})
# Without reassociation, which would undo the split of ln 2 into two parts.
_scalar = partial(jit, fastmath={"nnan", "nsz", "contract"}, forceinline=True)

_LN2_HIGH, _LN2_LOW = 0.6931471803691238, 1.9082149292705877e-10
_ROUND = 6755399441055744.0  # adding 1.5 * 2**52 leaves the nearest integer in the low bits


@intrinsic
def _bits(_: Any, value: Any) -> Any:
    return numba.int64(numba.float64), lambda _, builder, __, args: builder.bitcast(args[0], ir.IntType(64))


@intrinsic
def _from_bits(_: Any, value: Any) -> Any:
    return numba.float64(numba.int64), lambda _, builder, __, args: builder.bitcast(args[0], ir.DoubleType())


@_scalar
def exp(x: float) -> float:
    """e to a power of at most 700, with relative error below 1e-14. It stops falling at -300.

    That floor keeps products of two results clear of subnormal numbers, which are slow.
    """
    x = max(x, -300.0)
    shifted = x * 1.4426950408889634 + _ROUND
    k = shifted - _ROUND
    r = x - k * _LN2_HIGH - k * _LN2_LOW
    high = 1 / 720 + r * (1 / 5040 + r * (1 / 40320 + r * (1 / 362880 + r * (1 / 3628800 + r * (1 / 39916800)))))
    low = 1 + r * (1 + r * (1 / 2 + r * (1 / 6 + r * (1 / 24 + r * (1 / 120)))))
    cube = r * r * r
    return (low + cube * cube * high) * _from_bits((_bits(shifted) + 1023) << 52)


@_scalar
def log(x: float) -> float:
    """The natural logarithm of a positive, normal number, with error below 1e-14."""
    k = (_bits(x) - 0x3FE6A09E667F3BCD) >> 52  # so that the mantissa lies between sqrt(1/2) and sqrt(2)
    mantissa = _from_bits(_bits(x) - (k << 52))
    s = (mantissa - 1) / (mantissa + 1)
    z = s * s
    series = 1 / 3 + z * (1 / 5 + z * (1 / 7 + z * (1 / 9 + z * (1 / 11 + z * (1 / 13 + z * (1 / 15 + z / 17))))))
    return (_from_bits(_bits(_ROUND) + k) - _ROUND) * 0.6931471805599453 + 2 * s * (1 + z * series)


@_scalar
def logistic(x: float) -> tuple[float, float]:
    """The inverse logit, and its logarithm."""
    small = exp(-abs(x))
    return (1.0 if x > 0 else small) / (1 + small), min(x, 0.0) - log(1 + small)
