"""A tuned graph compiled for nutpie, once for all data of the same shape.

`nutpie.compile_pymc_model` spends 5 to 8 seconds on wrappers that Numba cannot cache, in every process.
This does the same job for the one kind of graph whose data are five known vectors, in about a second.
"""

import threading
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numba
import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from numba.types import CPointer, float64, int64, uint64, voidptr
from nutpie.compile_pymc import CompiledPyMCModel
from pymc.pytensorf import rewrite_pregrad
from pytensor.graph import clone_replace

from bayesirt.compiling import c_function
from bayesirt.errors import ignoring

POINT = "point"
_DATA = ("whitening_ints", "likelihood_ints", "whitening_floats", "likelihood_floats", "prior_numbers")
_MAX_KEPT = 64
_NUMBERS = CPointer(float64)


@partial(c_function, int64(uint64, uint64, _NUMBERS, _NUMBERS, voidptr))
def _keep_point(size: int, _: int, point: Any, out: Any, __: Any) -> int:
    for at in range(size):
        out[at] = point[at]
    return 0


def _callback(function: Any) -> Any:
    """The C function that nutpie calls. Its last argument is the buffer from `_buffer`."""

    @numba.cfunc(int64(uint64, _NUMBERS, _NUMBERS, _NUMBERS, _NUMBERS), fastmath=False)
    def density(size: int, point: Any, gradient: Any, value: Any, buffer: Any) -> int:
        data = numba.carray(buffer, int(buffer[5]))
        a, b, c, d, e = int(buffer[0]), int(buffer[1]), int(buffer[2]), int(buffer[3]), int(buffer[4])
        ints, more = data[a:b].view(np.int32), data[b:c].view(np.int32)
        found, by_point = function(numba.carray(point, size), ints, more, data[c:d], data[d:e], data[e:])
        value[0] = total = found.item()
        for at in range(len(by_point)):
            gradient[at] = by_point[at]
            total += by_point[at]
        return 0 if np.isfinite(total) else 4  # which nutpie counts as a divergence

    return density


def _data(model: pm.Model) -> list[np.ndarray]:
    empty = (np.zeros(2, np.int32 if name.endswith("ints") else float) for name in _DATA)
    return [
        model[name].get_value(borrow=True) if name in model else none for name, none in zip(_DATA, empty, strict=True)
    ]


def _buffer(data: list[np.ndarray]) -> np.ndarray:
    """The five vectors in one, after the six bounds between them."""
    parts = [np.pad(part, (0, part.nbytes % 8 // 4)).view(float) for part in data]
    return np.concatenate([6.0 + np.cumsum([0, *map(len, parts)]), *parts])


@dataclass(frozen=True)
class Compiled:
    """A graph's log density, and its variables as functions of the sampler's point."""

    density: Any
    variables: Callable[..., list[np.ndarray]]
    places: dict[str, slice]  # of each free variable in the point

    @property
    def size(self) -> int:
        return max(place.stop for place in self.places.values())

    def for_nutpie(self, model: pm.Model, starts: dict[str, np.ndarray], rivals: list[np.ndarray]) -> CompiledPyMCModel:
        """With the data of `model`. Chains start at random about the SDs in `starts`, and a mode or its `rivals`."""
        centres, widths = np.zeros(self.size), np.full(self.size, 0.5)
        for name, place in self.places.items():
            centres[place] = np.log(starts.get(name, 1.0))
        whitened = self.places.get("whitened", slice(0))
        widths[whitened] = 2.0

        def start(seed: int) -> np.ndarray:
            rng = np.random.default_rng(seed)
            point = centres + rng.uniform(-widths, widths)
            point[whitened] += [0.0, *rivals][rng.integers(len(rivals) + 1)]
            return point

        return CompiledPyMCModel(
            dims={},
            compiled_logp_func=self.density,
            compiled_expand_func=_keep_point,
            initial_point_func=start,
            shared_data={},
            shared_var_keys={},
            user_data=_buffer(_data(model)),
            n_expanded=self.size,
            shape_info=([POINT], [slice(self.size)], [(self.size,)]),
            logp_func=None,
            expand_func=None,
            _n_dim=self.size,
            _shapes={POINT: (self.size,)},
            _coords={},
        )

    def expand(self, model: pm.Model, points: np.ndarray) -> list[np.ndarray]:
        """The kept variables at points ``[chain, draw, coordinate]``."""
        data, flat = _data(model), np.ascontiguousarray(points).reshape(-1, self.size)
        found = [np.empty((len(flat), *np.shape(value))) for value in self.variables(flat[0], *data)]
        for at, point in enumerate(flat):
            for store, value in zip(found, self.variables(point, *data), strict=True):
                store[at] = value
        return [store.reshape(*points.shape[:2], *store.shape[1:]) for store in found]


_compiled: dict[Hashable, Compiled] = {}
compiler_lock = threading.Lock()  # PyTensor's compiler is not safe in threads


def compile_graph(model: pm.Model, keep: list[str], key: Hashable) -> Compiled:
    """Compile a tuned graph, unless one with the same `key` has been compiled in this process."""
    with compiler_lock:
        if key not in _compiled:
            if len(_compiled) >= _MAX_KEPT:
                del _compiled[next(iter(_compiled))]
            _compiled[key] = _compile(model, keep)
        return _compiled[key]


def _compile(model: pm.Model, keep: list[str]) -> Compiled:
    point, places, swaps, start = pt.vector(POINT, dtype="float64"), {}, {}, 0
    for variable in model.free_RVs:
        # Every free variable of a tuned graph is a scalar or a vector.
        dims, value = model.named_vars_to_dims.get(variable.name), model.rvs_to_values[variable]
        size = len(model.coords[dims[0]]) if dims else 1
        places[variable.name] = slice(start, start + size)
        swaps[value] = value.type.filter_variable(point[start : start + size] if value.ndim else point[start])
        start += size
    data = [pt.vector(name, dtype=own.dtype) for name, own in zip(_DATA, _data(model), strict=True)]
    swaps |= {model[vector.name]: vector for vector in data if vector.name in model}

    value = rewrite_pregrad(model.logp())
    gradient = pt.concatenate([part.ravel() for part in pt.grad(value, model.value_vars)])
    kept = model.replace_rvs_by_values([model[name] for name in keep])

    def function(outputs: list[Any]) -> Any:
        with model:
            compiled = pm.compile([point, *data], clone_replace(outputs, swaps), mode="NUMBA", on_unused_input="ignore")
        return compiled.vm.jit_fn

    with pytensor.config.change_flags(cxx=""), ignoring(message="Loop fusion failed"):  # two loops do no harm
        return Compiled(_callback(function([value, gradient])), function(kept), places)
