"""Scoring persons: the fitted ones, or new ones with the items' uncertainty carried."""

import zlib
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bayesirt.data.labels import combine
from bayesirt.data.like_fitted import read_like
from bayesirt.data.names import spelling
from bayesirt.design.design import Design
from bayesirt.design.encoding import require_columns
from bayesirt.design.terms import Grouping, Predictor, Term, lookup_term
from bayesirt.design.variables import Effects
from bayesirt.errors import DataError, ModelError, listing
from bayesirt.kernels.likelihood import obstacle_to_integration
from bayesirt.posterior.draws import count, effect_factor, from_standard, labelled, taken
from bayesirt.posterior.integral import Population
from bayesirt.posterior.persons import integrated_table, integration_draws, population, sampled_table
from bayesirt.posterior.posterior import Posterior
from bayesirt.predictors import Values, at_items, evaluate


def require_population(design: Design, action: str) -> None:
    if design.fixed_persons or design.own is None:
        raise ModelError(f"This model has no population of persons, for want of (1|person), so it cannot {action}.")


def anonymous(design: Design, values: Values) -> tuple[Design, dict[str, np.ndarray]]:
    """The model with all that is known of a person taken out. What differs by item is taken at its mean."""
    personal, own = {effects.name for effects in design.effects if effects.personal}, design.person_columns
    priors = own.union(design.traits.columns if design.traits else ())
    predictors, values = dict(design.predictors), dict(values)
    predictors["spread"] = predictors["membership"] = Predictor()
    for name in ("ability", "easiness", "discrimination", *design.extras):
        whole = design.predictors[name]
        shared = replace(whole, terms=tuple(term for term in whole if term.variable not in personal))
        shared = shared.only(lambda needs: not needs <= priors) if name == "ability" else shared
        kept = shared.only(own.isdisjoint).terms + tuple(term for term in whole if term.variable in personal)
        averaged = shared.only(lambda needs: not own.isdisjoint(needs))
        if averaged.terms:
            values[f"mean {name}"] = evaluate(at_items(averaged, design.data), values)
            kept += (lookup_term(f"mean {name}", design.data, Grouping.learn(("item",), design.data.table("item"))),)
        predictors[name] = replace(whole, terms=kept)
    return replace(design, predictors=predictors), values


def persons(posterior: Posterior, collateral: bool, ci_prob: float) -> pd.DataFrame:
    """The fitted persons' abilities and, in a mixture, class probabilities."""
    design = posterior.design
    if collateral and obstacle_to_integration(design):
        return sampled_table(posterior, ci_prob)
    values = integration_draws(posterior)
    if collateral:
        return integrated_table(design, values, ci_prob, None)
    return integrated_table(*anonymous(design, values), ci_prob, population(design, values))


def score(posterior: Posterior, new: Any, collateral: bool, ci_prob: float) -> pd.DataFrame:
    """The same table for new responses."""
    design, values = posterior.design, integration_draws(posterior)
    require_population(design, "score new persons")
    uses = design.uses if collateral else anonymous(design, taken(values, slice(1)))[0].uses
    data, prior = read_like(design.data, uses, new), None
    data.warn_of_blanks("person", "Their scores come from the population alone.")
    if not collateral:
        prior = population(design, values)
        design, values = anonymous(design, values)
    design = _with_columns(replace(design, data=data), posterior.design)
    if not collateral:
        return integrated_table(*_extended(design, values, posterior, ()), ci_prob, prior)

    # An unseen school's effect is known no better than the person's own, so the two are integrated together.
    table = design.data.table("person")
    schools = [term for term in design.person_level("ability") if term.grouping and not _effects(design, term).personal]
    unseen = [term.grouping.codes(table) < 0 for term in schools]  # type: ignore[union-attr]
    names = sorted(
        {name for term in schools for name in term.encoding.example if name in table}
        | design.predictors["spread"].columns
    )
    strangers = np.any(unseen, axis=0) if schools else np.zeros(len(table), dtype=bool)
    kind, examples = combine([*unseen, *(pd.factorize(table[name])[0] * strangers for name in names)], len(table))
    parts = []
    for number, example in enumerate(examples):
        part = replace(design, data=design.data.subset(kind == number, np.ones(len(data.items), dtype=bool)))
        missing = [term for term, own in zip(schools, unseen, strict=True) if own[example]]
        prior = _with_unseen(part, values, missing) if missing else None
        if missing:
            part = replace(part, predictors=part.predictors | {"spread": Predictor()})
        parts.append(integrated_table(*_extended(part, values, posterior, missing), ci_prob, prior))
    return labelled(pd.concat(parts).loc[data.persons], ci_prob)


def _effects(design: Design, term: Term) -> Effects:
    effects = design.variables[term.variable]
    assert isinstance(effects, Effects)
    return effects


def _with_columns(design: Design, fitted: Design) -> Design:
    """Require the covariates. Where a person's group is absent or blank, they get a group of their own."""
    data, terms = design.data, [term for predictor in design.predictors.values() for term in predictor]
    covariates = {name for term in terms for name in term.columns.intersection(term.encoding.example)}
    groups = {name for term in terms if term.grouping for name in term.grouping.columns} - covariates
    table = data.person_table.copy()
    for name in sorted((groups & fitted.person_columns) - {"person"}):
        own = pd.Series([f"\0{person}" for person in data.persons], data.persons, dtype=object)
        table[name] = table[name].astype(object).fillna(own) if name in table else own
    data = replace(data, person_table=table)
    if absent := sorted((covariates | groups) - set(data.levels)):
        raise DataError(
            f"The new data lack the columns {listing(map(repr, absent))}, which the model uses. "
            "Add them, or give collateral=False to score from the responses alone."
        )
    require_columns(data, covariates, "model's")
    return replace(design, data=data)


def _with_unseen(design: Design, values: Values, terms: list[Term]) -> Population:
    """What unseen groups add to the prior of persons who are alike in those terms' covariates and in spread."""
    frame = design.ability_rows().iloc[: 1 if design.traits is None else len(design.traits.levels)]
    shape = (count(values), design.classes)
    covariance = np.zeros((*shape, len(frame), len(frame)))
    for term in terms:
        loadings = term.slopes(frame).toarray() @ effect_factor(_effects(design, term), values)
        same = np.equal.outer(*[combine([frame[name] for name in term.grouping.columns], len(frame))[0]] * 2)  # type: ignore[union-attr]
        covariance += loadings @ np.swapaxes(loadings, -1, -2) * same
    spread = np.exp(evaluate(design.predictors["spread"].at(frame.iloc[:1]), values))[..., 0]
    return Population(np.zeros(covariance.shape[:-1]), covariance, np.broadcast_to(spread, shape), np.zeros(shape))


def _extended(
    design: Design, values: Values, posterior: Posterior, folded: Any
) -> tuple[Design, dict[str, np.ndarray]]:
    """The model with the other unseen levels drawn from their population, each by a seed of its own."""
    predictors, values = {}, dict(values)
    for name, predictor in design.predictors.items():
        terms = []
        for term in predictor:
            effects = design.variables.get(term.variable)
            is_drawn = (
                isinstance(effects, Effects)
                and not effects.personal
                and all(term.variable != f.variable for f in folded)
            )
            if is_drawn and term.grouping is not None:
                assert isinstance(effects, Effects)
                rows = (
                    design.data.table("person")
                    if term.columns <= design.person_columns
                    else design.data.cells(term.columns | {"item"})[0]
                )
                grouping = term.grouping.extended(rows[predictor.is_free(rows)])
                shape = (count(values), design.copies(effects), 1, effects.width)
                drawn = [
                    from_standard(
                        effects,
                        values,
                        posterior.rng(term.variable, zlib.crc32(spelling(level).encode(errors="replace"))).normal(
                            size=shape
                        ),
                    )
                    for level in grouping.levels[len(effects.levels) :]
                ]
                values[term.variable] = np.concatenate([values[term.variable], *drawn], axis=-1)
                term = replace(term, grouping=grouping)
            terms.append(term)
        predictors[name] = replace(predictor, terms=tuple(terms))
    return replace(design, predictors=predictors), values
