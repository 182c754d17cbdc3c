"""Compiled kernels as PyTensor Ops, with named inputs and outputs."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np
import pytensor.tensor as pt
from numba.types import ExternalFunction
from pytensor.gradient import DisconnectedType
from pytensor.graph import Apply, Op
from pytensor.link.numba.cache import compile_numba_function_src
from pytensor.link.numba.dispatch.basic import numba_njit, register_funcify_default_op_cache_key

from bayesirt.compiling import fingerprint
from bayesirt.marginal.fast import at_points, on_grid, own_nodes
from bayesirt.marginal.fast.boundary import DONE, SIGNATURE, Kernel
from bayesirt.marginal.fast.tables import Likelihood, Point
from bayesirt.marginal.rule import Rule

_LOG_LIKELIHOODS = {
    kernel.symbol: kernel
    for kernel in (*on_grid.LOG_LIKELIHOODS.values(), own_nodes.LOG_LIKELIHOOD, at_points.LOG_LIKELIHOOD)
}

type Runner = Callable[["KernelOp", Any], Any]


class KernelOp(Op):
    """A kernel whose outputs have these `sizes`. A subclass names the kernel."""

    __props__: tuple[str, ...] = ("sizes",)
    kernel: ClassVar[Kernel]

    def __init__(self, *sizes: int) -> None:
        self.sizes = sizes

    def on(self, inputs: Any) -> Any:
        """The kernel's named outputs for its named inputs, which are variables of a graph."""
        return self.kernel.outputs(*self(*inputs, return_list=True))

    def gradients(self, run: Runner, inputs: Any, outputs: Any, d_outputs: Any) -> Sequence[Any]:
        """The gradient by each input but the constants. `run` applies another Op, in PyTensor or in JAX."""
        raise NotImplementedError

    def make_node(self, *inputs: Any) -> Apply:
        *vectors, constants = inputs
        if constants.dtype != "int64":
            raise TypeError(f"Packed constants are int64, not {constants.dtype}.")
        checked = [*(pt.as_tensor(vector, ndim=1, dtype="float64") for vector in vectors), pt.as_tensor(constants)]
        return Apply(self, checked, [pt.vector(shape=(size,), dtype="float64") for size in self.sizes])

    def perform(self, node: Apply, inputs: Sequence[np.ndarray], storage: list[list[Any]]) -> None:
        for cell, output in zip(storage, self.kernel(self.kernel.inputs(*inputs), self.sizes), strict=True):
            cell[0] = output

    def infer_shape(self, node: Apply, shapes: Any) -> list[tuple[int]]:
        return [(size,) for size in self.sizes]

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[variable is not node.inputs[-1]] * len(self.sizes) for variable in node.inputs]

    def pullback(self, inputs: Sequence[Any], outputs: Sequence[Any], cotangents: Sequence[Any]) -> list[Any]:
        given = zip(cotangents, self.sizes, strict=True)
        d_outputs = (pt.zeros(size) if isinstance(d.type, DisconnectedType) else d for d, size in given)
        named = self.kernel.inputs(*inputs), self.kernel.outputs(*outputs), self.kernel.outputs(*d_outputs)
        return [*self.gradients(KernelOp.on, *named), DisconnectedType()()]


class LogLikelihood(KernelOp):
    """It gives its gradient along with its value. Only the value may be differentiated."""

    __props__ = ("sizes", "symbol")

    def __init__(self, kernel: Kernel, size: int) -> None:
        super().__init__(1, size)
        self.symbol = kernel.symbol  # since a compiled kernel cannot be pickled

    @property
    def kernel(self) -> Kernel:  # type: ignore[override]
        return _LOG_LIKELIHOODS[self.symbol]

    def gradients(self, run: Runner, inputs: Point, outputs: Likelihood, d_outputs: Likelihood) -> Sequence[Any]:
        return [d_outputs.value[0] * outputs.gradient]


def log_likelihood(rule: Rule, vector: Any, constants: Any) -> Any:
    """A rule's log-likelihood in a graph. `constants` is a variable that holds the rule's."""
    op = LogLikelihood(rule.kernel, rule.vector.size)
    return op.on(Point(pt.specify_shape(vector, rule.vector.size), constants)).value[0]


@register_funcify_default_op_cache_key(KernelOp)
def _in_numba(op: KernelOp, node: Apply, **_: Any) -> tuple[Any, int]:
    """A function that calls the kernel's C symbol. It is written out, since Numba wants its arguments by name."""
    kernel = op.kernel
    kernel.compiled  # noqa: B018  # which publishes the symbol
    inputs, outputs = kernel.inputs._fields, kernel.outputs._fields
    arrays = (*inputs, *outputs)
    lines = [
        *(f"{name} = np.ascontiguousarray({name})" for name in inputs),
        *(f"{name} = np.zeros({size})" for name, size in zip(outputs, op.sizes, strict=True)),
        f"call = np.empty({2 * len(arrays)}, np.int64)",
        *(f"call[{2 * at}], call[{2 * at + 1}] = {name}.ctypes.data, len({name})" for at, name in enumerate(arrays)),
        "status = kernel(call.ctypes)",
        # Using the arrays once more keeps Numba from freeing them before the call has read them.
        f"if status != {DONE} or {' + '.join(f'len({name})' for name in ('call', *inputs))} < 0:",
        f"    raise RuntimeError('The compiled function {kernel.symbol} failed.')",
        f"return {', '.join(outputs)}",
    ]
    source = "\n    ".join([f"def run({', '.join(inputs)}):", *lines])
    run = compile_numba_function_src(source, "run", {"np": np, "kernel": ExternalFunction(kernel.symbol, SIGNATURE)})
    # PyTensor adds the number to its own cache's key, which knows nothing of this source.
    return numba_njit(run, fastmath=False), int(fingerprint(type(op).__module__), 16)


def register_in_jax() -> None:
    """Let graphs with these Ops run on JAX, which then calls back to the same kernels."""
    import jax
    from pytensor.link.jax.dispatch import jax_funcify

    def run(op: KernelOp, inputs: Any) -> Any:
        shapes = op.kernel.outputs(*(jax.ShapeDtypeStruct((size,), np.float64) for size in op.sizes))
        return jax.pure_callback(lambda given: op.kernel(given, op.sizes), shapes, inputs, vmap_method="sequential")

    @jax_funcify.register(KernelOp)
    def in_jax(op: KernelOp, **_: Any) -> Any:
        @jax.custom_vjp
        def function(*inputs: Any) -> Any:
            return run(op, op.kernel.inputs(*inputs))

        def with_inputs(*inputs: Any) -> Any:
            outputs = function(*inputs)
            return outputs, (op.kernel.inputs(*inputs), outputs)

        def backward(saved: Any, d_outputs: Any) -> Any:
            inputs, outputs = saved
            return *op.gradients(run, inputs, outputs, d_outputs), None

        function.defvjp(with_inputs, backward)
        return function
