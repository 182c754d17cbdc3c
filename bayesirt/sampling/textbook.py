"""The textbook graph: explicit persons, an observed variable and no custom Op.

It is built for PyMC's own verbs. Each named quantity lies upstream of the responses, so that `pm.do` on it acts, and
each free variable is among a fit's draws, so that predictive sampling redraws nothing from the prior.
"""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.logprob.transforms import Transform

from bayesirt.data.labels import first_rows
from bayesirt.model import naming
from bayesirt.model.design import Design
from bayesirt.model.latent import RESIDUAL
from bayesirt.model.naming import Named
from bayesirt.model.predictors import Rows, abilities, discrimination_from, log_class_priors, trait_weights
from bayesirt.model.quantities import ItemValues, reported
from bayesirt.model.values import Values
from bayesirt.model.variables import Coefficients, EffectBlock, Effects, contrasted
from bayesirt.sampling.graphs import PYTENSOR, add_scales, partials_name, require_double_precision, sd_variable_name


def textbook_graph(design: Design) -> pm.Model:
    """A fresh model whose observed variable is `response`."""
    require_double_precision()
    with pm.Model(coords=naming.coordinates(design) | {"observation": range(len(design.data))}) as graph:
        values: dict[str, Any] = {}
        # The easiness intercept is reported at covariates of 0, so it needs the other coefficients first.
        for variable in sorted(design.coefficients, key=lambda variable: variable.name == naming.SHIFTED):
            values[variable.name] = _add_coefficients(design, variable, values)
        for block in design.effect_blocks:
            values |= _add_effects(design, block)
        if design.classes > 1:
            pm.Deterministic("class_share", naming.class_shares(design, values, PYTENSOR), dims=naming.CLASS)
        _add_responses(design, values)
    return graph


def _scaled_names(variable: Coefficients) -> list[str]:
    """The free variables behind some coefficients, one for each form of prior."""
    count = len(variable.prior_groups)
    return [f"{variable.name}_scaled" + f"_{number + 1}" * (count > 1) for number in range(count)]


def _free_name(design: Design, effects: Effects) -> str:
    """The free variable behind some effects. In a mixture it is not always the same as the effects."""
    is_direct = effects.classes != "contrast" and not (effects.personal and design.classes > 1)
    return effects.name if is_direct else f"{effects.prefix}_raw"


def free_draws(design: Design, values: Values, member: np.ndarray | None, rng: np.random.Generator) -> dict[str, Named]:
    """The graph's free variables that a fit does not report, from its values ``[chain, draw, class, element]``.

    In a mixture, `member` is a draw of each person's class. In the others, their residual follows its prior.
    """
    dims, sizes, found = (
        naming.variable_dims(design),
        {dim: len(at) for dim, at in naming.coordinates(design).items()},
        {},
    )

    def add(name: str, its_dims: tuple[str, ...], value: np.ndarray) -> None:
        found[name] = Named(its_dims, value.reshape(*value.shape[:2], *(sizes.get(dim, -1) for dim in its_dims)))

    for variable in design.coefficients:
        scaled, (*by_class, term) = variable.scaled(values[variable.name]), dims[variable.name]
        for name, group in zip(_scaled_names(variable), variable.prior_groups, strict=True):
            add(name, (*by_class, term if len(group.at) == variable.size else f"{name}_term"), scaled[..., group.at])
    for block in design.effect_blocks:
        if block.correlation is not None:
            add(partials_name(block), (block.pair_dim,), (block.partials(values) + 1) / 2)
        for effects in block.members:
            for column in np.flatnonzero(effects.estimated).tolist() if effects.width > 1 else ():
                add(sd_variable_name(effects, column), dims[effects.sd_name][:-1], values[effects.sd_name][..., column])
            if effects.name in values and (name := _free_name(design, effects)) != effects.name:
                raw = values[effects.name]
                if effects.personal and member is not None:
                    is_member = member[:, :, None, _owners(design, effects)] == np.arange(design.classes)[:, None]
                    standard = rng.normal(size=(*raw.shape[:-1], len(effects.levels), effects.width))
                    raw = np.where(is_member, raw, block.from_standard(values, standard)[effects.name])
                add(name, dims[effects.name], raw)
    return found


def _owners(design: Design, effects: Effects) -> np.ndarray:
    """The person of each element of some personal effects."""
    if effects.name == RESIDUAL:
        return np.arange(len(effects.levels)).repeat(effects.width)
    grouping = design.term_of(effects.name).grouping
    assert grouping is not None
    level = grouping.codes(design.data.rows(grouping.columns))
    return design.data.person[first_rows(level, len(effects.levels))].repeat(effects.width)


def _add_coefficients(design: Design, variable: Coefficients, others: Values) -> Any:
    dims = naming.variable_dims(design)[variable.name]
    by_class = (design.classes,) * (len(dims) - 1)
    scaled = pt.zeros((*by_class, variable.size))
    for name, group in zip(_scaled_names(variable), variable.prior_groups, strict=True):
        *_, location, scale = group.form.parameters
        parameters = {**group.form.parameters, location: group.location, scale: group.scale}
        distribution = getattr(pm, group.form.distribution)
        if len(group.at) == variable.size:
            scaled = distribution(name, **parameters, dims=dims)
        else:
            scaled = scaled[..., group.at].set(distribution(name, **parameters, shape=(*by_class, len(group.at))))
    shift = naming.intercept_shift(design, others, PYTENSOR) if variable.name == naming.SHIFTED else 0.0
    value = contrasted(variable, PYTENSOR.product(scaled, variable.from_scaled))
    return pm.Deterministic(variable.name, value + shift, dims=dims) - shift


class _NonCentred(Transform):
    """Has the sampler move standard normals, while the variable is the effects themselves."""

    name = "standard"
    ndim_supp = 0

    def forward(self, value: Any, *inputs: Any) -> Any:
        *_, mean, sd = inputs
        return (value - mean) / sd

    def backward(self, value: Any, *inputs: Any) -> Any:
        *_, mean, sd = inputs
        return mean + sd * value

    def log_jac_det(self, value: Any, *inputs: Any) -> Any:
        return pt.log(inputs[-1]) + pt.zeros_like(value)


class _NonCentredJointly(Transform):
    """The same for correlated terms."""

    name = "standard"
    ndim_supp = 1

    @staticmethod
    def _factor(covariance: Any) -> Any:
        return pt.linalg.cholesky(covariance[..., 0, :, :])  # PyMC adds an axis for the levels

    def forward(self, value: Any, *inputs: Any) -> Any:
        *_, mean, covariance = inputs
        return (value - mean) @ pt.linalg.inv(self._factor(covariance)).mT

    def backward(self, value: Any, *inputs: Any) -> Any:
        *_, mean, covariance = inputs
        return mean + value @ self._factor(covariance).mT

    def log_jac_det(self, value: Any, *inputs: Any) -> Any:
        return pt.log(pt.diagonal(self._factor(inputs[-1]), axis1=-2, axis2=-1)).sum(
            axis=-1, keepdims=True
        ) + pt.zeros_like(value[..., 0])


def _add_effects(design: Design, block: EffectBlock) -> dict[str, Any]:
    """Each member of the block, given those before it."""
    scales, values = add_scales(design, block), {}
    standard: list[Any] = []
    for effects in block.members:
        terms, dims, name = (
            block.terms[effects.name],
            naming.variable_dims(design)[effects.name],
            _free_name(design, effects),
        )
        by_class = (design.classes,) * (naming.CLASS in dims)
        if block.correlation is None:
            sds = scales.sds[..., None, terms] if effects.width > 1 else scales.sds[..., terms]
            free = pm.Normal(name, 0.0, sds, dims=dims, default_transform=_NonCentred())
        elif scales.sds.ndim > 1:  # each class has its own
            factors, zeros = scales.factor[:, None], pt.zeros(effects.width)
            free = pm.MvNormal(name, zeros, chol=factors, dims=dims, default_transform=_NonCentredJointly())
        else:
            within, transform = (
                scales.factor[terms, terms],
                _NonCentred() if effects.width == 1 else _NonCentredJointly(),
            )
            mean = (
                pt.concatenate(standard, axis=-1) @ scales.factor[terms, : terms.start].T
                if standard
                else pt.zeros(effects.width)
            )
            if effects.width == 1:
                free = pm.Normal(name, mean[..., 0], within[0, 0], dims=dims, default_transform=transform)
            else:
                free = pm.MvNormal(name, mean, chol=within, dims=dims, default_transform=transform)
            by_term = free.reshape((*by_class, len(effects.levels), effects.width))
            standard.append((by_term - mean) @ pt.linalg.inv(within).T)
        value = free if name == effects.name else pm.Deterministic(effects.name, contrasted(effects, free), dims=dims)
        values[effects.name] = value.reshape((*by_class, effects.size))
    return values


def _add_ability(design: Design, values: Values, weights: Any) -> Any:
    """Add `ability`, and return what each response sees, which adds the terms that are not the person's alone."""
    data, latent, personal = design.data, design.latent, design.ability_columns
    by_class, shape = (
        (design.classes,) * (design.classes > 1),
        (len(data.persons), *(latent.n_traits,) * bool(latent.traits)),
    )
    ability = pt.broadcast_to(abilities(design, values, PYTENSOR), (*by_class, int(np.prod(shape))))
    ability = pm.Deterministic("ability", ability.reshape((*by_class, *shape)), dims=naming.ability_dims(design))
    if weights is not None:
        return (ability[..., data.person, :] * weights[..., data.item, :]).sum(axis=-1)
    row = data.person.astype(np.int64) * latent.n_traits + design.response_traits
    ability = ability.reshape((*by_class, int(np.prod(shape))))[..., row]
    rest = {name: design.predictors[name].only(lambda needs: not needs <= personal) for name in ("ability", "residual")}
    return (
        ability + Rows.of_responses(design.with_predictors(**rest)).ability(values, PYTENSOR)
        if any(rest.values())
        else ability
    )


def _add_items(design: Design, values: Values, rows: Rows) -> tuple[dict[str, Any], Any]:
    """Add the items' quantities, each computed from those before it.

    Returns the predictors at each response, and the items' weights if some are on several traits.
    """
    data, by_class = design.data, (design.classes,) * (design.classes > 1)
    before = after = ItemValues.of(design, values, PYTENSOR)
    for what in reported(design.items):
        value = pt.broadcast_to(after.get(what), (*by_class, len(data.items), *(what.width,) * bool(what.axis)))
        after = after.set(what, pm.Deterministic(what.name, value, dims=naming.item_dims(design, what)))
    found, weights = {}, design.latent.loadings and trait_weights(design, values, PYTENSOR)
    for name, dims in naming.trait_slope_dims(design).items():
        length = discrimination_from(design, after.linear("discrimination"), PYTENSOR)[..., None]
        slopes = pt.broadcast_to(length * weights, (*by_class, *design.trait_pattern.shape))
        weights = pm.Deterministic(name, slopes, dims=dims) / length
    for name in design.items.predictors:
        found[name] = after.linear(name, absent=0.0)[..., data.item]
        if not design.predictors[name].columns.issubset(data.table("item").columns):
            # What varies within an item is added to its mean.
            found[name] += (
                rows.predictors[name].value(values, PYTENSOR) - before.linear(name, absent=0.0)[..., data.item]
            )
    return found, weights


def _add_responses(design: Design, values: Values) -> None:
    data, rows = design.data, Rows.of_responses(design)
    predictors, weights = _add_items(design, values, rows)
    ability = _add_ability(design, values, weights)
    where = {"observed": data.score.astype(np.int64) if data.is_answered else None, "dims": "observation"}
    log_p = rows.blocks.log_probabilities(PYTENSOR, ability, predictors.__getitem__)
    if design.classes > 1:
        _add_mixed_responses(design, log_class_priors(design, values, PYTENSOR, data.table("person")), log_p, where)
    elif design.categories.max() > 2:
        pm.Categorical("response", logit_p=log_p, **where)
    elif len(rows.blocks.parts) == 1 and design.items.families[0].has_sufficient_score:
        pm.Bernoulli("response", logit_p=rows.blocks.split(PYTENSOR, predictors.__getitem__)[0].logit(ability), **where)
    else:
        pm.Bernoulli("response", logit_p=log_p[:, 1] - log_p[:, 0], **where)


def _add_mixed_responses(design: Design, log_shares: Any, log_p: Any, where: dict[str, Any]) -> None:
    """NUTS cannot sample a class, so all responses are one variable with the classes summed out."""
    person, each = design.data.person.astype(np.int64), np.arange(len(design.data))

    def logp(value: Any, log_p: Any, log_shares: Any) -> Any:
        joint = log_shares[:, person].inc(log_p[:, each, value.astype("int64")])
        return pt.logsumexp(joint, axis=0).sum()

    def random(log_p: np.ndarray, log_shares: np.ndarray, rng: np.random.Generator, size: Any) -> np.ndarray:
        member = np.argmax(log_shares + rng.gumbel(size=log_shares.shape), axis=0)
        in_class = log_p[member[person], each]
        return np.argmax(in_class + rng.gumbel(size=in_class.shape), axis=1)

    signature = "(k,n,c),(k,p)->(n)"
    pm.CustomDist("response", log_p, log_shares, logp=logp, random=random, signature=signature, dtype="int64", **where)
