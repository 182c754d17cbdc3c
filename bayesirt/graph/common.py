"""What both graphs share: array functions, the priors of SDs and correlations, and named results."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from scipy import sparse

from bayesirt import naming
from bayesirt.design.design import Design
from bayesirt.design.priors import Prior
from bayesirt.design.variables import Effects
from bayesirt.errors import ModelError
from bayesirt.predictors import Values


def _product(values: Any, matrix: sparse.csr_array) -> Any:
    """``values @ matrix.T``: a dot product for covariates, indexing for factors."""
    lengths = np.diff(matrix.indptr)
    width = max(lengths.max(initial=0), 1)
    if matrix.shape[1] <= 4 * width:
        return pt.dot(values, matrix.toarray().T)
    filled = np.arange(width) < lengths[:, None]
    columns, weights = np.zeros(filled.shape, dtype=np.int64), np.zeros(filled.shape)
    columns[filled], weights[filled] = matrix.indices, matrix.data
    if width == 1:
        return values[..., columns[:, 0]] if (weights == 1).all() else values[..., columns[:, 0]] * weights[:, 0]
    return (values[..., columns] * weights).sum(axis=-1)


PYTENSOR = SimpleNamespace(
    exp=pt.exp,
    where=pt.where,
    broadcast_to=pt.broadcast_to,
    softplus=pt.softplus,
    log1mexp=pt.log1mexp,
    log_softmax=pt.special.log_softmax,
    stack=lambda parts: pt.stack(pt.broadcast_arrays(*map(pt.as_tensor, parts)), axis=-1),
    product=_product,
)


def require_double_precision() -> None:
    """Refuse PyTensor's single precision, in which a log-likelihood of many responses is too coarse for NUTS."""
    if pytensor.config.floatX != "float64":
        raise ModelError(
            f"PyTensor's floatX is {pytensor.config.floatX}, and these models need float64. Remove that setting from "
            "PYTENSOR_FLAGS or .pytensorrc, or set pytensor.config.floatX = 'float64'."
        )


def sd_variable_name(effects: Effects, column: int) -> str:
    """The free variable behind one term's SD."""
    return effects.sd_name if effects.width == 1 else f"{effects.sd_name}_{column + 1}"


def add_scales(
    design: Design,
    effects: Effects,
    lkj: Callable[[str, int, float], Any],
    number: Callable[[float], Any] = float,
) -> tuple[Any, Any]:
    """Add an effect's SDs and correlations to the model in context.

    Returns the SDs, ``[term]`` or ``[class, term]``, and the correlations' Cholesky factor or None.
    `lkj` makes that factor from a name, a size and eta, and `number` says how a prior's parameter
    enters the graph.
    """
    dims, sds = naming.variable_dims(design), []
    for column, prior in enumerate(effects.sds):
        if isinstance(prior, Prior):
            parameters = {name: number(value) for name, value in prior.parameters.items()}
            by_class = (naming.CLASS,) if design.sd_copies(effects) > 1 else None
            sds.append(getattr(pm, prior.distribution)(sd_variable_name(effects, column), **parameters, dims=by_class))
        else:
            sds.append(pt.as_tensor(number(prior), dtype="float64"))
    sd = pt.stack(sds, axis=-1)
    if effects.width > 1 and effects.estimated.any():
        pm.Deterministic(effects.sd_name, sd, dims=dims[effects.sd_name])
    if effects.correlation is None:
        return sd, None
    factor = lkj(effects.cor_name, effects.width, effects.correlation.parameters["eta"])
    below = np.tril_indices(effects.width, -1)
    pm.Deterministic(effects.cor_name, (factor[below[0]] * factor[below[1]]).sum(axis=1), dims=dims[effects.cor_name])
    return sd, factor


def add_results(design: Design, values: Values) -> None:
    """Add coefficients, effects, item parameters and abilities under the names that a fit gives them."""
    for name, (dims, value) in naming.named(design, values, (), PYTENSOR).items():
        pm.Deterministic(name, value, dims=dims)
