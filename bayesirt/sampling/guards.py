"""Making PyMC's verbs say which graph to use, where on the tuned one they would give nonsense in silence.

The tuned graph's likelihood is one compiled number, and its named quantities are only computed alongside it. So it
has no responses to draw, no log-likelihood for each, and nothing that `pm.do` on those quantities could reach.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.continuous import FlatRV
from pymc.logprob.abstract import _logprob
from pymc.logprob.transforms import Transform
from pytensor.graph.traversal import ancestors
from pytensor.link.numba.dispatch.basic import numba_funcify
from pytensor.tensor.random.op import RandomVariable

from bayesirt.errors import ModelError

WHITENED = "whitened"
_USE_TEXTBOOK = "Use the textbook graph, model.to_pymc(integrate=False)"


def _refuse_drawing(*_: Any, **__: Any) -> NoReturn:
    raise ModelError(f"The tuned graph has no prior or responses to draw from. {_USE_TEXTBOOK}.")


class TunedGraph(pm.Model):
    """It explains the absence of what it has integrated out."""

    def __getitem__(self, name: str) -> Any:
        if name in ("ability", "ability_person_effect") and name not in self.named_vars:
            raise ModelError(f"The tuned graph has no {name}, since its persons are integrated out. {_USE_TEXTBOOK}.")
        return super().__getitem__(name)


@dataclass(frozen=True)  # so that all are equal, and a graph is known again when it has been compiled
class _Unchanged(Transform):
    """It changes nothing. But samplers keep transforms and `pm.compute_log_likelihood` does not, which shows."""

    name = "sampled"

    def forward(self, value: Any, *_: Any) -> Any:
        return value.copy()  # PyMC renames what it gets

    backward = forward

    def log_jac_det(self, value: Any, *_: Any) -> Any:
        return pt.zeros_like(value)


WHITENED_VALUE = f"{WHITENED}_{_Unchanged.name}__"


class _Whitened(FlatRV):
    rng_fn = classmethod(_refuse_drawing)


def add_whitened(size: int) -> Any:
    """Add the sampler's coordinates, which have no prior of their own, to the model in context."""
    graph = pm.modelcontext(None)
    return graph.register_rv(_Whitened()(size=(size,)), WHITENED, dims=("coordinate",), default_transform=_Unchanged())


class _Responses(RandomVariable):
    """Stands for the responses, with a density of 1. Its inputs are the named quantities, which it only watches."""

    name = "responses"
    dtype = "int64"
    _print_name = ("Responses", "\\operatorname{Responses}")
    rng_fn = classmethod(_refuse_drawing)


numba_funcify.register(_Whitened, _refuse_drawing)
numba_funcify.register(_Responses, _refuse_drawing)


def _is_sampled(variable: Any) -> bool:
    return any(ancestor.name == WHITENED_VALUE for ancestor in ancestors([variable]))


@_logprob.register(_Responses)
def _watch(op: _Responses, values: Sequence[Any], rng: Any, size: Any, *watched: Any, **_: Any) -> Any:
    if not all(map(_is_sampled, watched)):
        raise ModelError(
            "The tuned graph has no log-likelihood for each response, and pm.do or pm.observe on its named quantities "
            f"would not reach its likelihood. {_USE_TEXTBOOK}, or fit.to_arviz(log_likelihood=True)."
        )
    return pt.zeros_like(values[0], dtype="float64")


def add_responses(scores: np.ndarray, quantities: Sequence[Any]) -> None:
    """Add the observed variable `response` to the model in context."""
    graph = pm.modelcontext(None)
    watched = [
        quantity.sum() for quantity in quantities if WHITENED in graph and graph[WHITENED] in ancestors([quantity])
    ]
    responses = _Responses(signature=",".join(["()"] * len(watched)) + "->()")(*watched, size=(len(scores),))
    graph.register_rv(responses, "response", observed=scores.astype(np.int64), dims=("observation",))
