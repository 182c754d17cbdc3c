"""PyTensor Ops for the compiled kernels.

A graph calls a kernel through a C symbol rather than inlining it. Numba would otherwise optimise the
kernel again for every graph, and PyTensor's disk cache could keep running an old version of it.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any

import llvmlite.binding
import numba
import numpy as np
import pytensor.tensor as pt
from numba.types import CPointer, ExternalFunction, float64, int32, int64, void
from pytensor.gradient import DisconnectedType
from pytensor.graph import Apply, Op
from pytensor.link.numba.dispatch.basic import numba_njit, register_funcify_default_op_cache_key

from bayesirt.compiling import c_function, fingerprint, jit
from bayesirt.kernels import explicit, integrated, whitening

INTEGRATED, EXPLICIT, WHITEN, WHITEN_PULLBACK = range(4)
_SYMBOL = "bayesirt_kernel"
_SIGNATURE = void(int64, CPointer(float64), int64, CPointer(int32), int64, CPointer(float64), int64, CPointer(float64))


@jit
def _run(kernel: int, vector: np.ndarray, ints: np.ndarray, floats: np.ndarray) -> np.ndarray:
    if kernel == INTEGRATED:
        return integrated.log_likelihood(vector, ints, floats)
    if kernel == EXPLICIT:
        return explicit.log_likelihood(vector, ints, floats)
    if kernel == WHITEN:
        return whitening.forward(vector, ints, floats)
    return whitening.pullback(vector, ints, floats)


def _entry(kernel: int, vector: Any, n: int, ints: Any, n_ints: int, floats: Any, n_floats: int, out: Any) -> None:
    found = _run(kernel, numba.carray(vector, n), numba.carray(ints, n_ints), numba.carray(floats, n_floats))
    for at in range(len(found)):
        out[at] = found[at]


@cache
def _exported() -> Any:
    """Compile the entry point and publish its address. The cache keeps it alive."""
    function = c_function(_SIGNATURE, _entry)
    llvmlite.binding.add_symbol(_SYMBOL, function.address)
    return function


class Kernel(Op):
    """``kernel(vector, ints, floats)``, a vector of `size` numbers."""

    __props__ = ("kernel", "size")

    def __init__(self, kernel: int, size: int) -> None:
        self.kernel, self.size = kernel, size

    def make_node(self, vector: Any, ints: Any, floats: Any) -> Apply:
        return Apply(
            self,
            [pt.as_tensor(vector, dtype="float64"), ints, floats],
            [pt.vector(shape=(self.size,), dtype="float64")],
        )

    def perform(self, node: Apply, inputs: Sequence[np.ndarray], outputs: list[list[Any]]) -> None:
        outputs[0][0] = _run(self.kernel, *(np.array(value) for value in inputs))

    def infer_shape(self, node: Apply, shapes: Any) -> list[tuple[int]]:
        return [(self.size,)]

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[True], [False], [False]]


class LogLikelihood(Kernel):
    """A log-likelihood followed by its gradient. Only the first number may be used."""

    def pullback(self, inputs: Sequence[Any], outputs: Sequence[Any], cotangents: Sequence[Any]) -> list[Any]:
        return [cotangents[0][0] * outputs[0][1:], DisconnectedType()(), DisconnectedType()()]


class Whiten(Kernel):
    """`kernels.whitening.forward`. Only the log density and the parameters may be used."""

    def pullback(self, inputs: Sequence[Any], outputs: Sequence[Any], cotangents: Sequence[Any]) -> list[Any]:
        vector, ints, floats = inputs
        joined = pt.concatenate([outputs[0], cotangents[0], vector])
        by_vector = Kernel(WHITEN_PULLBACK, vector.type.shape[0])(joined, ints, floats)
        return [by_vector, DisconnectedType()(), DisconnectedType()()]


@register_funcify_default_op_cache_key(Kernel)
def _funcify(op: Kernel, node: Apply, **_: Any) -> tuple[Any, int]:
    _exported()
    kernel, size, call = op.kernel, op.size, ExternalFunction(_SYMBOL, _SIGNATURE)

    @numba_njit(fastmath=False)
    def run(vector: np.ndarray, ints: np.ndarray, floats: np.ndarray) -> np.ndarray:
        vector, ints, floats = (
            np.ascontiguousarray(vector),
            np.ascontiguousarray(ints),
            np.ascontiguousarray(floats),
        )
        out = np.empty(size)
        call(kernel, vector.ctypes, len(vector), ints.ctypes, len(ints), floats.ctypes, len(floats), out.ctypes)
        # Using the arrays once more keeps Numba from freeing a copy before the call has read it.
        return out if len(vector) + len(ints) + len(floats) else out[:0]

    # PyTensor adds the number to its own cache's key, which knows nothing of this source.
    return run, int(fingerprint(__name__), 16)
