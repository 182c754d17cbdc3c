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

from bayesirt.families.base import LOG
from bayesirt.formula.terms import one_hot
from bayesirt.model.predictors import at_items
from bayesirt.model.variables import Effects, Variable
from bayesirt.sampling.graphs import PYTENSOR
from bayesirt.sampling.whitening.mode import Surface

# Items must be free to move on their own: their prior SD at least this many times their conditional SD.
_MIN_FREEDOM = 3.0


def _kappa(log_slope: Any, exp: Callable[[Any], Any]) -> Any:
    """Averaging over standard normal ability flattens a logistic curve by about this factor."""
    return (1 + np.pi / 8 * exp(2 * log_slope)) ** -0.5


@dataclass(frozen=True, eq=False)
class Shear:
    """The shear for one fit."""

    variable: Variable
    index: np.ndarray  # of each guessable item's easiness in the sampler's vector
    matrix: sparse.csr_array  # from that vector to the items' easiness, log discrimination and logit guessing
    tangent: np.ndarray  # the sum's intercept, and its slopes by those three
    softness: np.ndarray  # the sum's standard error

    @classmethod
    def of(cls, surface: Surface) -> "Shear | None":
        """The shear about the mode, or None for a model that it would not help."""
        vector, design, names = surface.rule.vector, surface.rule.design, ("easiness", "discrimination", "guessing")
        if "guessing" not in design.predictors or design.classes > 1 or design.latent.has_fixed_persons:
            return None
        items, predictors = design.data.table("item"), [design.predictors[name] for name in names]
        guessable = np.flatnonzero(design.predictors["guessing"].is_free(items) & predictors[1].is_free(items))
        if not (len(guessable) and all(predictor.terms for predictor in predictors) and predictors[0].known is None):
            return None
        to_guessable = one_hot(guessable, len(items))
        linears = [at_items(predictor, design.data).left_multiplied(to_guessable) for predictor in predictors]
        by_item = max(linears[0].operators, key=lambda operator: operator.matrix.shape[1])
        variable, places, group = (
            design.variables[by_item.variable],
            vector.places[by_item.variable][0],
            design.block_of(by_item.variable),
        )
        if (
            len(places) != len(items)
            or (group and group.correlation)
            or design.items.parameters[names[1]].link is not LOG
        ):
            return None
        to_natural, to_predictors, _ = vector.maps((0, linear) for linear in linears)
        matrix, index = sparse.csr_array(to_predictors @ to_natural)[:, : vector.n_parameters], places[guessable]
        if (matrix[:, index] != sparse.eye_array(3 * len(index), len(index))).nnz:
            return None  # moving these would not move just their items' easiness
        if np.median(surface.prior_sd[index] / surface.scale[index]) < _MIN_FREEDOM:
            return None

        easiness, log_slope, guessing = (matrix @ surface.x[: vector.n_parameters]).reshape(3, -1)
        kappa = _kappa(log_slope, np.exp)
        known, guessed = np.logaddexp(0, kappa * easiness), np.logaddexp(0, guessing)
        softness = np.sqrt(np.expm1(known + guessed) / np.maximum(design.data.counts("item")[guessable], 1))
        passed = -np.expm1(-known / softness)
        by_easiness = special.expit(kappa * easiness) * kappa / passed
        slopes = np.stack([by_easiness, by_easiness * easiness * (kappa**2 - 1), special.expit(guessing)])
        at_mode = known + softness * np.log(passed) + guessed
        intercept = at_mode - (slopes * [easiness, log_slope, guessing]).sum(axis=0)
        return cls(variable, index, matrix, np.vstack([intercept, slopes]), softness)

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
