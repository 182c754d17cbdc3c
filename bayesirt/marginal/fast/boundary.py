"""How data reaches compiled code: as named tuples of arrays, which cross a C boundary as addresses and lengths.

A graph calls a kernel through a C symbol rather than inlining it, for Numba would else optimise the kernel again for
every graph. And a kernel's constants travel as one vector, so that a compiled graph serves other data too.
"""

import ctypes
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, get_args, get_origin

import llvmlite.binding
import numba
import numpy as np
from numba.core import cgutils
from numba.extending import intrinsic
from numba.np.arrayobj import populate_array

from bayesirt.compiling import c_function

# The fields that a named tuple may have here, beside `int`, `float`, other named tuples, and vectors of records.
Floats = Annotated[np.ndarray, np.dtype(np.float64)]
Singles = Annotated[np.ndarray, np.dtype(np.float32)]
Ints = Annotated[np.ndarray, np.dtype(np.int32)]
Packed = Annotated[np.ndarray, np.dtype(np.int64)]  # from `pack`

_WORD = 8
SIGNATURE = numba.int64(numba.types.CPointer(numba.int64))
DONE = 1  # what a kernel returns. If it raises, as when memory runs out, Numba returns 0 in its place.


def _dtype(kind: Any) -> np.dtype | None:
    """The type of a field's elements, or None if the field is a named tuple."""
    if get_origin(kind) is Annotated:
        return get_args(kind)[1]
    return {int: np.dtype(np.int64), float: np.dtype(np.float64)}.get(kind)


def _arrays(fields: Any) -> Iterator[np.ndarray]:
    for kind, value in zip(type(fields).__annotations__.values(), fields, strict=True):
        if (dtype := _dtype(kind)) is None:
            yield from _arrays(value)
        else:
            yield np.ascontiguousarray(value, dtype).ravel()


def pack(fields: Any) -> np.ndarray:
    """A named tuple as one vector: each array's offset in bytes and its length, and then the arrays."""
    arrays = list(_arrays(fields))
    starts = np.cumsum([2 * len(arrays), *(-(-array.nbytes // _WORD) for array in arrays)])
    packed = np.zeros(starts[-1], dtype=np.int64)
    for number, (array, start) in enumerate(zip(arrays, starts, strict=False)):
        packed[2 * number : 2 * number + 2] = _WORD * start, len(array)
        packed[start:].view(np.uint8)[: array.nbytes] = array.view(np.uint8)
    return packed


def _numba_type(kind: Any) -> Any:
    if (dtype := _dtype(kind)) is None:
        return numba.types.BaseTuple.from_types([_numba_type(field) for field in kind.__annotations__.values()], kind)
    return numba.from_dtype(dtype) if kind in (int, float) else numba.types.Array(numba.from_dtype(dtype), 1, "C")


def _read(context: Any, builder: Any, kind: Any, table: Any, origin: Any, numbers: Iterator[int]) -> Any:
    """Emit a value whose arrays are listed in `table`, each at an offset from `origin`. It borrows their memory."""
    if not isinstance(kind, numba.types.Array | numba.types.Number):
        return context.make_tuple(builder, kind, [_read(context, builder, f, table, origin, numbers) for f in kind])
    number = next(numbers)
    offset, length = (builder.load(builder.gep(table, [cgutils.intp_t(2 * number + at)])) for at in range(2))
    element = context.get_data_type(kind.dtype if isinstance(kind, numba.types.Array) else kind)
    data = builder.inttoptr(builder.add(origin, offset), element.as_pointer())
    if isinstance(kind, numba.types.Number):
        return builder.load(data)
    array, size = context.make_array(kind)(context, builder), cgutils.intp_t(context.get_abi_sizeof(element))
    return populate_array(array, data=data, shape=[length], strides=[size], itemsize=size, meminfo=None)._getvalue()


@intrinsic
def unpack(_: Any, packed: Any, fields: Any) -> Any:
    """The named tuple of the class `fields` that was packed, as a vector or at an address. That must outlive it."""
    kind = _numba_type(fields.instance_class)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        table = args[0]
        if isinstance(packed, numba.types.Array):
            table = context.make_array(packed)(context, builder, table).data
        return _read(context, builder, kind, table, builder.ptrtoint(table, cgutils.intp_t), iter(range(10**6)))

    return kind(packed, fields), emit


@intrinsic
def arguments(_: Any, call: Any, inputs: Any, outputs: Any) -> Any:
    """A kernel's inputs and outputs, as the named tuples of those classes."""
    kind = numba.types.Tuple([_numba_type(inputs.instance_class), _numba_type(outputs.instance_class)])

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _read(context, builder, kind, args[0], cgutils.intp_t(0), iter(range(10**6)))

    return kind(call, inputs, outputs), emit


@dataclass(frozen=True)
class Kernel:
    """A function ``(call) -> DONE``, which reads its `arguments` from `call`. It compiles on first use.

    Its inputs are vectors, the last being its packed constants. It fills its outputs, which arrive as zeros.
    """

    function: Callable[[Any], int]
    inputs: Any
    outputs: Any

    @property
    def symbol(self) -> str:
        return f"{self.function.__module__}.{self.function.__name__}".replace(".", "_")

    @cached_property
    def compiled(self) -> Any:
        """The C function, whose address is then published under `symbol`."""
        compiled = c_function(SIGNATURE, self.function)
        llvmlite.binding.add_symbol(self.symbol, compiled.address)
        return compiled

    @cached_property
    def _callable(self) -> Any:
        return ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p)(self.compiled.address)

    @cached_property
    def _input_types(self) -> list[np.dtype | None]:
        return [_dtype(kind) for kind in self.inputs.__annotations__.values()]

    def __call__(self, inputs: Any, sizes: tuple[int, ...]) -> Any:
        """The outputs, which have these sizes."""
        outputs = self.outputs(*map(np.zeros, sizes))
        kinds = zip(inputs, self._input_types, strict=True)
        arrays = [*(np.ascontiguousarray(vector, dtype) for vector, dtype in kinds), *outputs]
        call = np.array([(array.ctypes.data, array.size) for array in arrays], dtype=np.int64)
        if self._callable(call.ctypes.data) != DONE:
            raise RuntimeError(f"The compiled function {self.symbol} failed. It may have run out of memory.")
        return outputs
