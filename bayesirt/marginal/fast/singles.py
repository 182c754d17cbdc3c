"""Functions of single-precision lanes, and of runs of them. Each is accurate to about 2e-7."""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from bayesirt.compiling import inner
from bayesirt.marginal.fast.lanes import SINGLE_WIDTH, SINGLES, add_to, exact, load, singles, store

_INTEGERS = ir.VectorType(ir.IntType(32), SINGLE_WIDTH)
_ROUND = 12582912.0  # adding 1.5 * 2**23 leaves the nearest integer in the low bits
_MANTISSA_BITS = 23
_LOG2_E, LN2 = float(np.log2(np.e)), float(np.log(2))
# The polynomial nearest to 2**r for r from -1/2 to 1/2.
_P0, _P1, _P2, _P3, _P4, _P5 = (
    np.polynomial.Chebyshev.interpolate(np.exp2, 5, (-0.5, 0.5)).convert(kind=np.polynomial.Polynomial).coef.tolist()
)


def _integers(number: int) -> Any:
    return _INTEGERS([number] * SINGLE_WIDTH)


def _bits(number: float) -> Any:
    return _integers(int(np.float32(number).view(np.int32)))


@intrinsic
def _doubled(_: Any, value: Any, shifted: Any) -> Any:
    """A value times 2 to a whole number, to which `_ROUND` has been added."""

    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        bits, times = (builder.bitcast(lanes, _INTEGERS) for lanes in args)
        return builder.bitcast(builder.add(bits, builder.shl(times, _integers(_MANTISSA_BITS))), SINGLES.vector)

    return SINGLES(SINGLES, SINGLES), emit


@intrinsic
def split(_: Any, value: Any) -> Any:
    """A mantissa between sqrt(1/2) and sqrt(2), and its exponent."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        bits, shift = builder.bitcast(args[0], _INTEGERS), _integers(_MANTISSA_BITS)
        exponent = builder.ashr(builder.sub(bits, _bits(0.5**0.5)), shift)
        mantissa = builder.bitcast(builder.sub(bits, builder.shl(exponent, shift)), SINGLES.vector)
        return context.make_tuple(builder, signature.return_type, [mantissa, builder.sitofp(exponent, SINGLES.vector)])

    return numba.types.UniTuple(SINGLES, 2)(SINGLES), emit


def _from_llvm(name: str) -> Any:
    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        kind = ir.FunctionType(SINGLES.vector, [SINGLES.vector])
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v16f32"), args)

    return intrinsic(lambda _, value: (SINGLES(SINGLES), emit))


sqrt, magnitude = _from_llvm("sqrt"), _from_llvm("fabs")


@intrinsic
def if_positive(_: Any, test: Any, then: Any, otherwise: Any) -> Any:
    """A choice in each lane."""

    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        return builder.select(builder.icmp_signed("<", builder.bitcast(args[0], _INTEGERS), _integers(0)), *args[:0:-1])

    return SINGLES(SINGLES, SINGLES, SINGLES), emit


@exact
def exp_minus(x: Any) -> Any:
    """``exp(-x)`` for x of at least 0. It stops falling at 30, so that no product becomes subnormal, and slow."""
    power = min(x, 30.0) * -_LOG2_E
    shifted = power + _ROUND
    r = power - (shifted - _ROUND)
    square = r * r  # in pairs of terms, since each operation would else wait for the one before
    return _doubled(_P0 + r * _P1 + square * (_P2 + r * _P3 + square * (_P4 + r * _P5)), shifted)


@exact
def exp_both(x: Any) -> tuple[Any, Any]:
    """``exp(x)`` and ``exp(-x)``, for little more than the price of one. They mean nothing if either overflows."""
    power = x * _LOG2_E
    shifted = power + _ROUND
    r = power - (shifted - _ROUND)
    square = r * r
    even, odd = _P0 + square * (_P2 + square * _P4), r * (_P1 + square * (_P3 + square * _P5))
    return _doubled(even + odd, shifted), _doubled(even - odd, 2 * _ROUND - shifted)


@exact
def log(x: Any) -> Any:
    """The natural logarithm of positive, normal numbers."""
    mantissa, exponent = split(x)
    s = (mantissa - 1.0) / (mantissa + 1.0)
    z = s * s
    return exponent * LN2 + s * (2.0 + z * (2 / 3 + z * (2 / 5 + z * (2 / 7))))


def _shuffled(builder: Any, first: Any, second: Any, order: Any) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(ir.IntType(32), len(order))(list(order)))


def _transposed(builder: Any, rows: list[Any]) -> list[Any]:
    """Four sets of lanes, with each block of four by four transposed."""
    blocks = range(0, SINGLE_WIDTH, 4)
    zipped = [[start + half + at for start in blocks for at in (0, 16, 1, 17)] for half in (0, 2)]
    for _ in range(2):
        rows = [_shuffled(builder, rows[k], rows[k + 2], order) for k in (0, 1) for order in zipped]
    return rows


def _four_at(context: Any, builder: Any, signature: Any, args: Any, lane: int) -> Any:
    """The address of one lane's four floats."""
    table, starts = (context.make_array(signature.args[k])(context, builder, args[k]) for k in (0, 1))
    start = builder.load(builder.gep(starts.data, [builder.add(args[2], args[2].type(lane))]))
    at = builder.add(builder.zext(start, args[3].type), args[3])
    if context.enable_boundscheck:
        cgutils.do_boundscheck(context, builder, builder.add(at, at.type(3)), table.nitems)
    return builder.bitcast(builder.gep(table.data, [at]), ir.VectorType(table.data.type.pointee, 4).as_pointer())


@intrinsic
def gather_four(_: Any, table: Any, starts: Any, at: Any, offset: Any) -> Any:
    """Four sets of lanes. Each lane reads four neighbours in the table, from ``starts[at + lane] + offset``."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        parts = [builder.load(_four_at(context, builder, signature, args, lane), align=4) for lane in range(16)]
        pairs = [
            [_shuffled(builder, parts[k + half], parts[k + half + 4], range(8)) for half in (0, 8)] for k in range(4)
        ]
        rows = [_shuffled(builder, low, high, range(16)) for low, high in pairs]
        return context.make_tuple(builder, signature.return_type, _transposed(builder, rows))

    return numba.types.UniTuple(SINGLES, 4)(table, starts, numba.int64, numba.int64), emit


@intrinsic
def add_four(_: Any, table: Any, starts: Any, at: Any, offset: Any, four: Any) -> Any:
    """The pullback of `gather_four`, to a table of doubles."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        rows = _transposed(builder, cgutils.unpack_tuple(builder, args[4]))
        for lane in range(SINGLE_WIDTH):
            row, address = rows[lane % 4], _four_at(context, builder, signature, args, lane)
            part = _shuffled(builder, row, row, range(lane // 4 * 4, lane // 4 * 4 + 4))
            total = builder.fadd(builder.load(address, align=8), builder.fpext(part, address.type.pointee))
            builder.store(total, address, align=8)

    return numba.void(table, starts, numba.int64, numba.int64, four), emit


# A run is `n` floats from a position on, such as the weights of all the nodes of a tile's persons.


@inner(forceinline=True)
def fill(target: np.ndarray, at: int, value: Any, n: int) -> None:
    for q in range(0, n, SINGLE_WIDTH):
        store(target, at + q, value)


@inner(forceinline=True)
def add_multiple(target: np.ndarray, at: int, factor: Any, source: np.ndarray, start: int, n: int) -> None:
    for q in range(0, n, SINGLE_WIDTH):
        add_to(target, at + q, factor * load(source, start + q))


@inner(forceinline=True)
def dot(first: np.ndarray, at: int, second: np.ndarray, start: int, n: int) -> Any:
    """In each lane, the sum of two runs' products."""
    total = singles(0.0)
    for q in range(0, n, SINGLE_WIDTH):
        total = total + load(first, at + q) * load(second, start + q)
    return total
