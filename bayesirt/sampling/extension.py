"""PyMC variables that a user adds to a model."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pymc as pm
import xarray as xr
from pytensor.graph.traversal import ancestors

from bayesirt.errors import ModelError, listing
from bayesirt.model.design import Design
from bayesirt.sampling.textbook import textbook_graph


@dataclass(frozen=True)
class Extension:
    """Functions that add to a graph. They run once for each graph that is built."""

    functions: tuple[Callable[[pm.Model], object], ...]
    depends_on: Literal["persons", "parameters"] = "persons"
    names: tuple[str, ...] = ()  # of what they add

    @classmethod
    def of(cls, design: Design, functions: tuple[Callable[[pm.Model], object], ...]) -> "Extension":
        """Try the functions on the textbook graph, to see what they read before anything compiles."""
        if not all(map(callable, functions)):
            raise ModelError("extend() takes a function, which is called with the PyMC model and adds variables to it.")
        if design.classes > 1:
            raise ModelError(
                "A mixture cannot be extended: its classes are summed out, and their labels are put in order only "
                "after sampling. Build on to_pymc(integrate=False) instead."
            )
        graph = textbook_graph(design)
        before = set(graph.named_vars)
        cls(functions).add_to(graph)
        added = [variable for name, variable in graph.named_vars.items() if name not in before]
        if not added:
            raise ModelError("The function given to extend() added no variable to the model that it was called with.")
        if discrete := [v.name for v in graph.free_RVs if v.name not in before and v.dtype.startswith(("int", "bool"))]:
            raise ModelError(f"NUTS cannot sample the discrete variables {listing(discrete)}. Sum them out.")
        read = set(ancestors(added))
        if graph["response"] in read:
            raise ModelError("Added variables cannot depend on graph['response']. Use the data, model.data, instead.")
        persons = (graph[name] for name in design.latent.variables)
        return cls(functions, "parameters" if read.isdisjoint(persons) else "persons", tuple(v.name for v in added))

    def add_to(self, graph: pm.Model) -> list[str]:
        """Returns the names of the added variables that have draws."""
        before = set(graph.named_vars)
        with graph:
            for function in self.functions:
                function(graph)
        return [variable.name for variable in (*graph.free_RVs, *graph.deterministics) if variable.name not in before]


def labelled_draws(graph: pm.Model, draws: Mapping[str, np.ndarray]) -> xr.Dataset:
    """Draws ``[chain, draw, ...]`` of a graph's variables, with the dimensions that it gives them."""
    variables = {}
    for name, array in draws.items():
        given = graph.named_vars_to_dims.get(name) or (None,) * (array.ndim - 2)
        variables[name] = ("chain", "draw", *(dim or f"{name}_dim_{at}" for at, dim in enumerate(given))), array
    found = xr.Dataset(variables)
    return found.assign_coords(
        {dim: list(graph.coords[dim]) for dim in found.dims if graph.coords.get(dim) is not None}
    )
