"""The textbook graph: explicit persons, non-centred effects, an observed variable and no custom Op."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bayesirt import naming
from bayesirt.design.design import Design
from bayesirt.design.variables import Coefficients, Effects
from bayesirt.graph.common import PYTENSOR, add_results, add_scales, require_double_precision
from bayesirt.predictors import Rows, log_class_priors


def textbook_graph(design: Design) -> pm.Model:
    """A fresh model whose observed variable is `response`."""
    require_double_precision()
    dims = naming.variable_dims(design)
    with pm.Model(coords=naming.coordinates(design) | {"observation": range(len(design.data))}) as model:
        values = {}
        for variable in design.variables.values():
            if isinstance(variable, Coefficients):
                value = _coefficients(design, variable, dims[variable.name])
            else:
                value = _effects(design, variable, dims[variable.name])
            values[variable.name] = value - value.mean(axis=0) if variable.classes == "contrast" else value
        add_results(design, values)
        _observe(design, values)
    return model


def _coefficients(design: Design, variable: Coefficients, dims: tuple[str, ...]) -> Any:
    forms, locations, scales = variable.standard_priors()
    lead = (design.classes,) * (len(dims) - 1)
    centred = pt.zeros((*lead, variable.size))
    for number, form in enumerate(dict.fromkeys(forms), start=1):
        at = np.flatnonzero([other == form for other in forms])
        *_, location, scale = form.parameters
        parameters = {**form.parameters, location: locations[at], scale: scales[at]}
        distribution = getattr(pm, form.distribution)
        if len(at) == variable.size:
            centred = distribution(f"{variable.name}_scaled", **parameters, dims=dims)
        else:
            part = distribution(f"{variable.name}_scaled_{number}", **parameters, shape=(*lead, len(at)))
            centred = centred[..., at].set(part)
    return PYTENSOR.product(centred * variable.units, variable.basis)


def _effects(design: Design, effects: Effects, dims: tuple[str, ...]) -> Any:
    sd, factor = add_scales(design, effects, lambda name, n, eta: pm.LKJCorr(f"{name}_cholesky", n=n, eta=eta))
    standard = pm.Normal(f"{effects.prefix}_z", dims=dims)
    if effects.width == 1:
        return standard * sd
    lead = (design.classes,) * (len(dims) - 2)
    return ((standard if factor is None else standard @ factor.T) * sd).reshape((*lead, effects.size))


def _observe(design: Design, values: dict[str, Any]) -> None:
    data, rows = design.data, Rows.of_responses(design)
    where = {"observed": data.score.astype(np.int64) if data.is_answered else None, "dims": "observation"}
    if design.classes > 1:
        _observe_mixture(design, values, rows, where)
    elif design.spec.family != "binary":
        pm.Categorical("response", logit_p=rows.log_probabilities(values, PYTENSOR), **where)
    elif design.extras:
        log_p = rows.log_probabilities(values, PYTENSOR)
        pm.Bernoulli("response", logit_p=log_p[:, 1] - log_p[:, 0], **where)
    else:
        pm.Bernoulli("response", logit_p=rows.logit(values, PYTENSOR), **where)


def _observe_mixture(design: Design, values: dict[str, Any], rows: Rows, where: dict[str, Any]) -> None:
    """NUTS cannot sample a class, so all responses are one variable with the classes summed out."""
    person, each = design.data.person.astype(np.int64), np.arange(len(design.data))

    def logp(value: Any, log_p: Any, log_shares: Any) -> Any:
        joint = log_shares[:, person].inc(log_p[:, each, value.astype("int64")])
        return pt.logsumexp(joint, axis=0).sum()

    def random(log_p: np.ndarray, log_shares: np.ndarray, rng: np.random.Generator, size: Any) -> np.ndarray:
        member = np.argmax(log_shares + rng.gumbel(size=log_shares.shape), axis=0)
        own = log_p[member[person], each]
        return np.argmax(own + rng.gumbel(size=own.shape), axis=1)

    log_shares = log_class_priors(design, values, PYTENSOR, design.data.table("person"))
    log_p = rows.log_probabilities(values, PYTENSOR)
    pm.CustomDist(
        "response",
        log_p,
        log_shares,
        logp=logp,
        random=random,
        signature="(k,n,c),(k,p)->(n)",
        dtype="int64",
        **where,
    )
