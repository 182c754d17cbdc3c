"""Eight floats as one compiled value, which LLVM maps onto whatever vector registers a machine has.

A loop over a few dozen nodes is too short for the automatic vectoriser: its set-up and remainders cost
more than the arithmetic. `Lanes` takes ``+ - * /``, `min` and `max`, with other lanes or with a float.
"""

import operator
from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

WIDTH = 8
_VECTOR = ir.VectorType(ir.DoubleType(), WIDTH)
_INDEX = ir.IntType(32)


class Lanes(numba.types.Type):
    """Numba's type for such a value."""


LANES = Lanes("lanes")
register_model(Lanes)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def _spread(builder: Any, value: Any) -> Any:
    if value.type == _VECTOR:
        return value
    first = builder.insert_element(_VECTOR(None), value, _INDEX(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_INDEX, WIDTH)(None))


def _larger(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


def _smaller(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), a, b)


def _define(function: Any, emit: Callable[..., Any]) -> None:
    pairs = (LANES, LANES), (LANES, numba.float64), (numba.float64, LANES)
    type_callable(function)(lambda _: lambda a, b: LANES if (a, b) in pairs else None)
    for pair in pairs:
        lower_builtin(function, *pair)(lambda _, builder, __, args: emit(builder, *(_spread(builder, a) for a in args)))


_define(operator.add, ir.IRBuilder.fadd)
_define(operator.sub, ir.IRBuilder.fsub)
_define(operator.mul, ir.IRBuilder.fmul)
_define(operator.truediv, ir.IRBuilder.fdiv)
_define(max, _larger)
_define(min, _smaller)


def _address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    return builder.bitcast(builder.gep(data, [args[1]]), _VECTOR.as_pointer())


@intrinsic
def load(_: Any, array: Any, at: Any) -> Any:
    """The floats from position `at` of a contiguous array, counted as if it were flat. Nothing checks the bounds."""
    return LANES(array, numba.int64), lambda *given: given[1].load(_address(*given), align=8)


@intrinsic
def store(_: Any, array: Any, at: Any, value: Any) -> Any:
    """The reverse of `load`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _address(context, builder, signature, args), align=8)

    return numba.void(array, numba.int64, LANES), emit


@intrinsic
def repeated(_: Any, value: Any) -> Any:
    """One float in every lane."""
    return LANES(numba.float64), lambda _, builder, __, args: _spread(builder, args[0])


def _reduction(emit: Callable[..., Any]) -> Any:
    def fold(_: Any, builder: Any, __: Any, args: Any) -> Any:
        (value,) = args
        for shift in (4, 2, 1):
            partners = ir.VectorType(_INDEX, WIDTH)([_INDEX(lane ^ shift) for lane in range(WIDTH)])
            value = emit(builder, value, builder.shuffle_vector(value, value, partners))
        return builder.extract_element(value, _INDEX(0))

    return intrinsic(lambda _, value: (numba.float64(LANES), fold))


sum_of, max_of = _reduction(ir.IRBuilder.fadd), _reduction(_larger)
