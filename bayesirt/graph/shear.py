"""Straightening the 3PL's curved ridge between guessing and easiness.

The data pin down an item's chance of a wrong answer, whose negative log is about
``softplus(logit guessing) + softplus(kappa * easiness)``, where kappa depends on the discrimination.
Whitening is linear, so it can follow only that sum's tangent. The shear moves each item's easiness until
the sum itself takes the tangent's value. Its Jacobian is counted, so the posterior does not change.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pytensor.tensor as pt
from scipy import sparse, special

from bayesirt.design.variables import Effects, Variable
from bayesirt.graph.common import PYTENSOR
from bayesirt.graph.mode import Surface
from bayesirt.predictors import at_items

# Items must be free to move on their own: their prior SD at least this many times their conditional SD.
_MIN_FREEDOM = 3.0


def _kappa(log_slope: Any, exp: Callable[[Any], Any]) -> Any:
    """Averaging over standard normal ability flattens a logistic curve by about this factor."""
    return (1 + np.pi / 8 * exp(2 * log_slope)) ** -0.5


@dataclass(frozen=True, eq=False)
class Shear:
    """The shear for one fit."""

    variable: Variable
    index: np.ndarray  # of each item's own easiness in the sampler's vector
    matrix: sparse.csr_array  # from that vector to the items' easiness, log discrimination and logit guessing
    tangent: np.ndarray  # the sum's intercept, and its slopes by those three
    softness: np.ndarray  # the sum's standard error

    @classmethod
    def of(cls, surface: Surface) -> "Shear | None":
        """The shear about the mode, or None for a model that it would not help."""
        layout = surface.likelihood.layout
        design, data = layout.design, layout.design.data
        used = [design.predictors.get(name) for name in ("easiness", "discrimination", "guessing")]
        if not all(one and one.known is None for one in used) or design.classes > 1 or design.fixed_persons:
            return None
        linears = [at_items(predictor, data) for predictor in used]  # type: ignore[arg-type]
        own = max(linears[0].operators, key=lambda operator: operator.matrix.shape[1])
        variable, index = design.variables[own.variable], layout.places[own.variable][0]
        to_natural, to_tables, _ = layout.maps(dict(enumerate(linears)))
        matrix = sparse.csr_array(to_tables @ to_natural)[:, : layout.size]
        n_items = len(data.items)
        if len(index) != n_items or (matrix[:n_items][:, index] != sparse.eye_array(n_items)).nnz:
            return None
        if np.median(surface.prior_sd[index] / surface.scale[index]) < _MIN_FREEDOM:
            return None

        easiness, log_slope, guessing = (matrix @ surface.x[: layout.size]).reshape(3, -1)
        kappa = _kappa(log_slope, np.exp)
        known, guessed = np.logaddexp(0, kappa * easiness), np.logaddexp(0, guessing)
        softness = np.sqrt(np.expm1(known + guessed) / np.maximum(data.counts("item"), 1))
        passed = -np.expm1(-known / softness)
        by_easiness = special.expit(kappa * easiness) * kappa / passed
        slopes = np.stack([by_easiness, by_easiness * easiness * (kappa**2 - 1), special.expit(guessing)])
        at_mode = known + softness * np.log(passed) + guessed
        intercept = at_mode - (slopes * [easiness, log_slope, guessing]).sum(axis=0)
        return cls(variable, index, matrix, np.vstack([intercept, slopes]), softness)

    @property
    def key(self) -> tuple[bytes, ...]:
        """What a graph holds of it as constants."""
        return tuple(
            array.tobytes() for array in (self.index, self.matrix.indptr, self.matrix.indices, self.matrix.data)
        )

    def apply(self, x: Any, sds: dict[str, Any], vector: Callable[[np.ndarray], Any]) -> tuple[Any, Any]:
        """The sheared vector, and the change in log density. `vector` brings numbers into the graph."""
        n = len(self.index)
        items = PYTENSOR.product(x, self.matrix)
        easiness, log_slope, guessing = items[:n], items[n : 2 * n], items[2 * n :]
        intercept, by_easiness, by_slope, by_guessing, softness = map(vector, (*self.tangent, self.softness))
        wanted = intercept + by_easiness * easiness + by_slope * log_slope + by_guessing * guessing
        # What guessing leaves for knowing can be negative, so it is rounded off at zero.
        left = (wanted - pt.softplus(guessing)) / softness
        known, kappa = softness * pt.softplus(left), _kappa(log_slope, pt.exp)
        move = (known + pt.log1mexp(-known)) / kappa - easiness
        density = pt.log(by_easiness / kappa) - pt.softplus(-left) - pt.log1mexp(-known)
        if isinstance(self.variable, Effects):
            # Whitening has counted the effects' prior where they were.
            density -= move * (x[self.index] + move / 2) / sds[self.variable.name][0] ** 2
        return x[self.index].inc(move), density.sum()
