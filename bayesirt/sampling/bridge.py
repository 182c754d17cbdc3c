"""A tuned graph compiled for nutpie, once for all data of the same shape.

`nutpie.compile_pymc_model` spends 5 to 8 seconds on wrappers that Numba cannot cache, in every process.
This does the same job for the one kind of graph whose data are `GraphData`, in about a second.
"""

import threading
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numba
import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from numba.types import CPointer, float64, int64, uint64
from nutpie.compile_pymc import CompiledPyMCModel
from pymc.pytensorf import rewrite_pregrad
from pytensor.compile import SharedVariable, get_mode
from pytensor.graph import Apply, Constant, clone_replace
from pytensor.graph.rewriting.basic import in2out, node_rewriter
from pytensor.graph.traversal import graph_inputs, toposort
from pytensor.tensor.basic import Split

from bayesirt.errors import ignoring
from bayesirt.marginal.fast.boundary import pack, unpack
from bayesirt.sampling.keep_point import keep_point
from bayesirt.sampling.tuned import GraphData

POINT = "point"
UNFUSED = "Loop fusion failed"  # a warning of PyTensor's, though two loops do no harm
_MAX_KEPT = 64
_NUMBERS = CPointer(float64)
_DIVERGED = 4  # what nutpie counts as a divergence


def _callback(density: Any) -> Any:
    """The C function that nutpie calls. Its last argument is the packed `GraphData`."""

    @numba.cfunc(int64(uint64, _NUMBERS, _NUMBERS, _NUMBERS, CPointer(int64)), fastmath=False)
    def log_density(size: int, point: Any, gradient_out: Any, value_out: Any, packed: Any) -> int:
        data, where = unpack(packed, GraphData), numba.carray(point, size)
        value, gradient = density(where, data.whitening, data.curves, data.likelihood, data.prior_numbers)
        value_out[0] = total = value.item()
        for at in range(len(gradient)):
            gradient_out[at] = gradient[at]
            total += gradient[at]
        return _DIVERGED if not np.isfinite(total) else 0

    return log_density


def _data(graph: pm.Model) -> GraphData:
    return GraphData(*(graph[name].get_value(borrow=True) for name in GraphData._fields))


@dataclass(frozen=True)
class Compiled:
    """A graph's log density, and its variables as functions of the sampler's point."""

    density: Any
    variables: Callable[..., list[np.ndarray]]
    size: int

    def for_nutpie(self, graph: pm.Model, start: Callable[[int], np.ndarray]) -> CompiledPyMCModel:
        """With the data of `graph`. `start` gives a chain's first point from a seed."""
        return CompiledPyMCModel(
            dims={},
            compiled_logp_func=self.density,
            compiled_expand_func=keep_point,
            initial_point_func=start,
            shared_data={},
            shared_var_keys={},
            user_data=pack(_data(graph)),
            n_expanded=self.size,
            shape_info=([POINT], [slice(self.size)], [(self.size,)]),
            logp_func=None,
            expand_func=None,
            _n_dim=self.size,
            _shapes={POINT: (self.size,)},
            _coords={},
        )

    def expand(self, graph: pm.Model, points: np.ndarray) -> list[np.ndarray]:
        """The kept variables at points ``[chain, draw, coordinate]``."""
        data, flat = _data(graph), np.ascontiguousarray(points).reshape(-1, self.size)
        found = [np.empty((len(flat), *np.shape(value))) for value in self.variables(flat[0], *data)]
        for at, point in enumerate(flat):
            for store, value in zip(found, self.variables(point, *data), strict=True):
                store[at] = value
        return [store.reshape(*points.shape[:2], *store.shape[1:]) for store in found]


_compiled: dict[Hashable, Compiled] = {}
compiler_lock = threading.Lock()  # PyTensor's compiler is not safe in threads


def compile_graph(graph: pm.Model, keep: list[str], shapes: Mapping[str, tuple[int, ...]]) -> Compiled:
    """Compile a tuned graph, unless one like it has been in this process. `shapes` are its value variables'."""
    key = _structure(graph, keep), tuple(shapes.values())
    with compiler_lock:
        if key not in _compiled:
            if len(_compiled) >= _MAX_KEPT:
                del _compiled[next(iter(_compiled))]
            _compiled[key] = _compile(graph, keep, shapes)
        return _compiled[key]


def _is_frozen(variable: Any) -> bool:
    """Whether a variable is data other than `GraphData`, which is compiled in as a constant."""
    is_array = isinstance(variable, SharedVariable) and isinstance(variable.type, pt.TensorType)
    return is_array and variable.name not in GraphData._fields


def _structure(graph: pm.Model, keep: list[str]) -> Hashable:
    """Everything about a graph that its compiled form depends on: each operation, constant and transform."""
    observed = [graph.rvs_to_values[variable] for variable in graph.observed_RVs]
    groups = graph.free_RVs, graph.observed_RVs, observed, graph.potentials, [graph[name] for name in keep]
    numbers: dict[Any, int] = {}
    described: list[Hashable] = []

    def number(variable: Any) -> int:
        if variable not in numbers:
            numbers[variable] = len(numbers)
            if isinstance(variable, Constant) or _is_frozen(variable):
                value = variable.data if isinstance(variable, Constant) else variable.get_value()
                content = (value.shape, value.tobytes()) if isinstance(value, np.ndarray | np.generic) else repr(value)
                described.append((variable.type, content))
            else:
                described.append((variable.type, variable.name if variable.name in GraphData._fields else None))
        return numbers[variable]

    for node in toposort([variable for group in groups for variable in group]):
        described.append((node.op, tuple(map(number, node.inputs)), tuple(map(number, node.outputs))))
    roots = tuple(tuple(map(number, group)) for group in groups)
    return tuple(described), roots, tuple(graph.rvs_to_transforms[variable] for variable in graph.free_RVs)


@node_rewriter([Split])
def _split_as_slices(_: Any, node: Apply) -> list[Any] | None:
    """Joining vectors has this for its gradient. Numba takes seconds to compile it, mostly for its error messages."""
    whole, sizes = node.inputs[0], node.inputs[-1]
    if whole.ndim != 1 or not isinstance(sizes, Constant):
        return None
    return [whole[start:stop] for start, stop in pairwise([0, *np.cumsum(sizes.data).tolist()])]


_AFTER_SPECIALISING = 2.5  # a place in the order of PyTensor's rewrites
_MODE = get_mode("NUMBA").register((in2out(_split_as_slices), _AFTER_SPECIALISING))


def _compile(graph: pm.Model, keep: list[str], shapes: Mapping[str, tuple[int, ...]]) -> Compiled:
    size = sum(int(np.prod(shape)) for shape in shapes.values())
    point, swaps, start = pt.vector(POINT, shape=(size,), dtype="float64"), {}, 0
    for value in graph.value_vars:
        shape = shapes[value.name]
        part = point[start : (stop := start + int(np.prod(shape)))] if shape else point[(stop := start + 1) - 1]
        swaps[value], start = value.type.filter_variable(part.reshape(shape) if len(shape) > 1 else part), stop
    data = [pt.vector(name, dtype=graph[name].dtype) for name in GraphData._fields]
    swaps |= {graph[vector.name]: vector for vector in data}

    log_density = rewrite_pregrad(graph.logp())
    parts = pt.grad(log_density, graph.value_vars, disconnected_inputs="ignore")
    kept = graph.replace_rvs_by_values([graph[name] for name in keep])

    def function(outputs: list[Any]) -> Any:
        frozen = {v: v.type.filter_variable(pt.constant(v.get_value())) for v in graph_inputs(outputs) if _is_frozen(v)}
        with graph:
            compiled = pm.compile(
                [point, *data], clone_replace(outputs, swaps | frozen), mode=_MODE, on_unused_input="ignore"
            )
        return compiled.vm.jit_fn

    with pytensor.config.change_flags(cxx=""), ignoring(UNFUSED):
        density = function([log_density, pt.concatenate([part.ravel() for part in parts])])
        return Compiled(_callback(density), function(kept), size)
