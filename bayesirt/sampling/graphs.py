"""What both graphs share: array functions, and the priors of SDs and correlations."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pytensor.gradient import zero_grad
from scipy import sparse

from bayesirt.errors import ModelError
from bayesirt.model import naming
from bayesirt.model.design import Design
from bayesirt.model.priors import Prior
from bayesirt.model.variables import EffectBlock, Effects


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


def _as_double(value: Any) -> Any:
    return pt.as_tensor(value, dtype="float64")  # PyTensor would make a plain 0.0 single


PYTENSOR = SimpleNamespace(
    exp=pt.exp,
    log=pt.log,
    softplus=pt.softplus,
    log1mexp=pt.log1mexp,
    larger=lambda first, second: zero_grad(pt.maximum(first, second)),
    where=pt.where,
    clip=pt.clip,
    broadcast_to=pt.broadcast_to,
    concatenate=pt.concatenate,
    stack=lambda parts: pt.stack(pt.broadcast_arrays(*map(_as_double, parts)), axis=-1),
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


def partials_name(block: EffectBlock) -> str:
    """The free variable behind a block's correlations: the partial ones, moved to lie from 0 to 1."""
    return f"{block.cor_name}_partial"


class Scales(NamedTuple):
    """A block's SDs, ``[term]`` or ``[class, term]``, and the Cholesky factor of its correlations if it has any."""

    sds: Any
    correlation_factor: Any

    @property
    def factor(self) -> Any:
        """The Cholesky factor of the covariance."""
        return self.sds[..., None] * self.correlation_factor


def add_scales(design: Design, block: EffectBlock, number: Callable[[float], Any] = float) -> Scales:
    """Add a block's SDs and correlations to the model in context. `number` brings a prior's numbers into the graph."""
    dims, by_member = naming.variable_dims(design), []
    for effects in block.members:
        terms, by_class = [], (naming.CLASS,) if design.sd_copies(effects) > 1 else None
        for column, prior in enumerate(effects.sds):
            if isinstance(prior, Prior):
                parameters = {name: number(value) for name, value in prior.parameters.items()}
                distribution = getattr(pm, prior.distribution)
                terms.append(distribution(sd_variable_name(effects, column), **parameters, dims=by_class))
            else:
                terms.append(_as_double(number(prior)))
        sds = pt.stack(pt.broadcast_arrays(*terms) if by_class else terms, axis=-1)
        is_named = effects.width > 1 and effects.estimated.any()
        by_member.append(pm.Deterministic(effects.sd_name, sds, dims=dims[effects.sd_name]) if is_named else sds)
    sds = pt.concatenate(by_member, axis=-1)
    if block.correlation is None:
        return Scales(sds, None)
    # This is the LKJ prior, and compiles several times faster than `pm.LKJCorr`.
    partials = pm.Beta(partials_name(block), block.partial_shapes, block.partial_shapes, dims=block.pair_dim)
    factor = block.factor_of_partials(PYTENSOR, 2 * partials - 1)
    pm.Deterministic(block.cor_name, block.correlations_of_factor(factor), dims=block.pair_dim)
    return Scales(sds, factor)
