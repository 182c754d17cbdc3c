"""Several floats as one compiled value, which LLVM maps onto whatever vector registers a machine has.

A loop over a few dozen nodes is too short for the automatic vectoriser: its set-up and remainders cost more than the
arithmetic. `Lanes` are 8 doubles or 16 singles, and take ``+ - * /``, `min` and `max`, with their like or with a float.
Their loads and stores check their bounds only under ``NUMBA_BOUNDSCHECK=1``, as Numba's own do.
"""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from bayesirt.compiling import inner, jit

WIDTH, SINGLE_WIDTH = 8, 16
_INDEX = ir.IntType(32)


class Lanes(numba.types.Type):
    """Numba's type for such a value."""

    def __init__(self, element: Any, width: int) -> None:
        super().__init__(f"{width} lanes")
        self.element, self.width = element, width

    @property
    def vector(self) -> Any:
        return ir.VectorType(ir.DoubleType() if self.element == numba.float64 else ir.FloatType(), self.width)


DOUBLES, SINGLES = Lanes(numba.float64, WIDTH), Lanes(numba.float32, SINGLE_WIDTH)
register_model(Lanes)(lambda manager, kind: models.PrimitiveModel(manager, kind, kind.vector))


def spread(context: Any, builder: Any, value: Any, its_type: Any, kind: Lanes) -> Any:
    """Emit lanes of some kind, from a float or from such lanes."""
    if its_type == kind:
        return value
    first = builder.insert_element(kind.vector(None), context.cast(builder, value, its_type, kind.element), _INDEX(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_INDEX, kind.width)(None))


def _larger(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


def _smaller(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), a, b)


def _define(function: Any, emit: Callable[..., Any]) -> None:
    def result_type(a: Any, b: Any) -> Any:
        kinds = {its for its in (a, b) if not isinstance(its, numba.types.Float)}
        return kinds.pop() if kinds in ({DOUBLES}, {SINGLES}) else None

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        operands = zip(args, signature.args, strict=True)
        return emit(builder, *(spread(context, builder, *operand, signature.return_type) for operand in operands))

    type_callable(function)(lambda _: result_type)
    for pair in (Lanes, Lanes), (Lanes, numba.types.Float), (numba.types.Float, Lanes):
        lower_builtin(function, *pair)(lower)


_define(operator.add, ir.IRBuilder.fadd)
_define(operator.sub, ir.IRBuilder.fsub)
_define(operator.mul, ir.IRBuilder.fmul)
_define(operator.truediv, ir.IRBuilder.fdiv)
_define(max, _larger)
_define(min, _smaller)


def _kind_in(array: Any) -> Lanes | None:
    is_contiguous = isinstance(array, numba.types.Array) and array.layout == "C"
    return next((kind for kind in (DOUBLES, SINGLES) if is_contiguous and array.dtype == kind.element), None)


def _address(context: Any, builder: Any, signature: Any, args: Any, kind: Lanes) -> Any:
    array, at = context.make_array(signature.args[0])(context, builder, args[0]), args[1]
    if context.enable_boundscheck:
        for position in (at, builder.add(at, at.type(kind.width - 1))):
            cgutils.do_boundscheck(context, builder, position, array.nitems)
    return builder.bitcast(builder.gep(array.data, [at]), kind.vector.as_pointer())


@intrinsic
def load(_: Any, array: Any, at: Any) -> Any:
    """The floats from position `at` of a contiguous array, counted as if it were flat."""
    if (kind := _kind_in(array)) is None:
        return None
    return kind(array, numba.int64), lambda *call: call[1].load(_address(*call, kind), align=4)  # type: ignore[call-arg]


@intrinsic
def store(_: Any, array: Any, at: Any, value: Any) -> Any:
    """The reverse of `load`. A float is stored in every lane."""
    if (kind := _kind_in(array)) is None:
        return None

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        lanes = spread(context, builder, args[2], value, kind)
        builder.store(lanes, _address(context, builder, signature, args, kind), align=4)

    return numba.void(array, numba.int64, value), emit


@intrinsic
def width_in(_: Any, array: Any) -> Any:
    """How many floats `load` takes from this array."""
    kind = _kind_in(array)
    return kind and (numba.int64(array), lambda context, *_: context.get_constant(numba.int64, kind.width))


@intrinsic
def repeated_as(_: Any, array: Any, value: Any) -> Any:
    """One float in every lane, of the kind that this array holds."""
    kind = _kind_in(array)
    return kind and (
        kind(array, value),
        lambda context, builder, _, args: spread(context, builder, args[1], value, kind),
    )


@intrinsic
def counting(_: Any, array: Any) -> Any:
    """0, 1, 2 and so on, in lanes of the kind that this array holds."""
    kind = _kind_in(array)
    return kind and (kind(array), lambda *_: kind.vector([float(lane) for lane in range(kind.width)]))


def _repeater(kind: Lanes) -> Any:
    return intrinsic(
        lambda _, value: (kind(value), lambda context, builder, _, args: spread(context, builder, args[0], value, kind))
    )


# One float in every lane.
repeated, singles = _repeater(DOUBLES), _repeater(SINGLES)


def _reduction(emit: Callable[..., Any]) -> Any:
    def fold(_: Any, builder: Any, signature: Any, args: Any) -> Any:
        (value,), width = args, signature.args[0].width
        for shift in (shift for shift in (8, 4, 2, 1) if shift < width):
            partners = ir.VectorType(_INDEX, width)([_INDEX(lane ^ shift) for lane in range(width)])
            value = emit(builder, value, builder.shuffle_vector(value, value, partners))
        return builder.extract_element(value, _INDEX(0))

    return intrinsic(lambda _, value: (value.element(value), fold))


sum_of, max_of = _reduction(ir.IRBuilder.fadd), _reduction(_larger)


@intrinsic
def all_below(_: Any, value: Any, bound: Any) -> Any:
    """Whether every lane is below a float. This costs far less than `max_of`."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        reached = builder.fcmp_ordered(">=", args[0], spread(context, builder, args[1], bound, value))
        return builder.icmp_unsigned("==", builder.bitcast(reached, mask := ir.IntType(value.width)), mask(0))

    return numba.boolean(value, bound), emit


@inner(forceinline=True)
def add_to(array: np.ndarray, at: int, value: Any) -> None:
    store(array, at, load(array, at) + value)


@inner
def copy(source: np.ndarray, target: np.ndarray, n: int) -> None:
    """The first floats, into any precision. Numba's own assignment takes seconds to compile."""
    for at in range(np.uint64(n)):
        target.flat[at] = source.flat[at]


@jit
def aligned_empty(rows: int, columns: int, dtype: Any) -> np.ndarray:
    """A matrix that starts on a cache line, so that no set of lanes straddles two."""
    memory = np.empty(rows * columns + SINGLE_WIDTH, dtype)
    skip = (64 - np.int64(memory.ctypes.data) % 64) // memory.itemsize
    return memory[skip : skip + rows * columns].reshape((rows, columns))


@jit
def aligned_zeros(rows: int, columns: int, dtype: Any) -> np.ndarray:
    matrix = aligned_empty(rows, columns, dtype)
    matrix.fill(0.0)
    return matrix


# exp and log, of a float or of lanes. Numba's own call the C library for each element, which takes several times as
# long. They go without reassociation, which would undo the split of ln 2 into two parts.
exact = partial(jit, fastmath={"nnan", "nsz", "contract"}, forceinline=True)
_LN2_HIGH, _LN2_LOW = 0.6931471803691238, 1.9082149292705877e-10
_ROUND = 6755399441055744.0  # adding 1.5 * 2**52 leaves the nearest integer in the low bits


def _bits(number: float) -> int:
    return int(np.float64(number).view(np.int64))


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
        k = builder.ashr(builder.sub(bits, constant(_bits(0.5**0.5))), constant(52))
        parts = builder.sub(bits, builder.shl(k, constant(52))), builder.add(k, constant(_bits(_ROUND)))
        return context.make_tuple(builder, signature.return_type, [builder.bitcast(p, args[0].type) for p in parts])

    return numba.types.UniTuple(value, 2)(value), emit


@exact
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


@exact
def log(x: Any) -> Any:
    """The natural logarithm of a positive, normal number, with error below 1e-14."""
    mantissa, shifted = _split(x)
    s = (mantissa - 1.0) / (mantissa + 1.0)
    z = s * s
    series = 1 / 3 + z * (1 / 5 + z * (1 / 7 + z * (1 / 9 + z * (1 / 11 + z * (1 / 13 + z * (1 / 15 + z * (1 / 17)))))))
    return (shifted - _ROUND) * 0.6931471805599453 + 2.0 * s * (1.0 + z * series)
