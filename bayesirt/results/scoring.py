"""Scoring persons: the fitted ones, or new ones with the items' uncertainty carried."""

import zlib
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bayesirt.data.labels import combine
from bayesirt.data.like_fitted import read_like
from bayesirt.data.names import spelling
from bayesirt.errors import DataError, ModelError, listing
from bayesirt.formula.encoding import require_columns
from bayesirt.formula.terms import Grouping, Predictor, Term, lookup_term
from bayesirt.marginal.integral import Population
from bayesirt.model.design import Design
from bayesirt.model.occasions import holding_for
from bayesirt.model.predictors import at_items, evaluate
from bayesirt.model.values import Values, count
from bayesirt.results.draws import Draws
from bayesirt.results.persons import (
    conditioned,
    group_covariance,
    integrated_table,
    integration_draws,
    is_quick_to_integrate,
    population,
    sampled_table,
)
from bayesirt.results.summaries import labelled


def require_population(design: Design, action: str) -> None:
    if not design.latent.has_population:
        raise ModelError(f"This model has no population of persons, for want of (1|person), so it cannot {action}.")


def anonymous(design: Design, values: Values) -> tuple[Design, dict[str, np.ndarray]]:
    """The model with all that is known of a person taken out. What differs by item is taken at its mean."""
    personal, values = design.person_columns, dict(values)
    predictors = {"spread": Predictor(), "membership": Predictor()}
    for name in ("ability", *design.items.predictors):
        whole, shared = design.predictors[name], design.without_persons(name)
        # The person's part of ability is put back as the population's mean and variance.
        shared = shared.only(lambda needs: not needs <= design.ability_columns) if name == "ability" else shared
        kept = shared.only(personal.isdisjoint).terms + tuple(t for t in whole if t.variable in design.latent.variables)
        averaged = shared.only(lambda needs: not personal.isdisjoint(needs))
        if averaged.terms:
            values[f"mean {name}"] = evaluate(at_items(averaged, design.data), values)
            kept += (lookup_term(f"mean {name}", design.data, Grouping.learn(("item",), design.data.table("item"))),)
        predictors[name] = replace(whole, terms=kept)
    return design.with_predictors(**predictors), values


def persons(draws: Draws, collateral: bool, ci_prob: float, at_most: int | None = None) -> pd.DataFrame:
    """The fitted persons' abilities and, in a mixture, class probabilities. They may be integrated at fewer draws."""
    values = integration_draws(draws, at_most)
    key = "persons", collateral, ci_prob, count(values)
    if key not in draws.cache:
        draws.cache[key] = conditioned(_persons(draws, values, collateral, ci_prob), draws, collateral)
    return draws.cache[key].copy()


def _persons(draws: Draws, values: Values, collateral: bool, ci_prob: float) -> pd.DataFrame:
    design = draws.design
    # The integral is more precise than the draws, wherever it is quick and is the whole story.
    is_sampled = draws.sampled_persons is not None and not is_quick_to_integrate(design)
    if collateral and (is_sampled or draws.record.extension == "persons"):
        return sampled_table(draws, ci_prob)
    if collateral:
        return integrated_table(design, values, ci_prob, None)
    return integrated_table(*anonymous(design, values), ci_prob, population(design, values))


def score(draws: Draws, new: Any, collateral: bool, ci_prob: float) -> pd.DataFrame:
    """The same table for new responses."""
    return conditioned(_score(draws, new, collateral, ci_prob), draws, collateral)


def _score(draws: Draws, new: Any, collateral: bool, ci_prob: float) -> pd.DataFrame:
    design, values = draws.design, integration_draws(draws)
    require_population(design, "score new persons")
    if collateral:
        draws.refuse_if_extended("score()", "Give collateral=False to score from the responses alone.")
    prior = None if collateral else population(design, values)
    design, values = (design, values) if collateral else anonymous(design, values)
    data = read_like(design.data, design.uses, new)
    data.warn_of_blanks("person", "Their scores come from the population alone.")
    design = _with_columns(replace(design, data=data), draws.design)
    if not collateral:
        return integrated_table(*_with_new_levels(design, values, draws, []), ci_prob, prior)

    # An unseen school's effect is known no better than the person's own, so the two are integrated together.
    table = design.data.table("person")
    unseen = {
        term: (term.grouping.codes(design.ability_rows) < 0).reshape(len(table), -1).all(axis=1)
        for term in design.without_persons("ability").within(design.ability_columns)
        if term.grouping is not None
    }
    # Persons who are alike in which schools are unseen, and in what scales those, have the same prior.
    columns = sorted(
        {name for term in unseen for name in term.encoding.example if name in table}
        | design.predictors["spread"].columns.intersection(table)
    )
    is_stranger = np.any([np.zeros(len(table), dtype=bool), *unseen.values()], axis=0)
    kind, examples = combine(
        [*unseen.values(), *(pd.factorize(table[name])[0] * is_stranger for name in columns)], len(table)
    )
    parts = []
    for number, example in enumerate(examples):
        part = replace(design, data=design.data.subset(kind == number, np.ones(len(data.items), dtype=bool)))
        folded = [term for term, is_unseen in unseen.items() if is_unseen[example]]
        prior = _with_unseen(part, values, folded) if folded else None
        part = part.with_predictors(spread=Predictor()) if folded else part
        parts.append(integrated_table(*_with_new_levels(part, values, draws, folded), ci_prob, prior))
    return labelled(pd.concat(parts).loc[data.persons], ci_prob)


def _with_columns(design: Design, fitted: Design) -> Design:
    """Require the covariates. Where a person's group is absent or blank, they get a group of their own."""
    data, covariates = design.data, design.covariates
    groups = {name for term in design.terms if term.grouping for name in term.grouping.columns} - covariates
    table = data.person_table.copy()
    for name in sorted((groups & fitted.person_columns) - {"person"}):
        alone = pd.Series([f"\0{spelling(person)}" for person in data.persons], data.persons, dtype=object)
        table[name] = table[name].astype(object).fillna(alone) if name in table else alone
    data = replace(data, person_table=table)
    if absent := sorted((covariates | groups) - set(data.levels)):
        raise DataError(
            f"The new data lack the columns {listing(map(repr, absent))}, which the model uses. "
            "Add them, or give collateral=False to score from the responses alone."
        )
    require_columns(data, covariates, "model's")
    if columns := design.occasion_columns:
        occasion = design.latent.of_occasions.occasion
        if varying := sorted(set(columns) - holding_for(occasion, columns, data)):
            raise DataError(
                f"{listing(varying)} must have one value for each person and {listing(occasion)}, as in the fit."
            )
    return replace(design, data=data)


def _with_unseen(design: Design, values: Values, terms: list[Term]) -> Population:
    """What unseen groups add to the prior of persons who are alike in those terms' covariates and in spread."""
    frame, shape = design.ability_rows.iloc[: design.latent.n_traits], (count(values), design.classes)
    for term in terms:
        block = design.block_of(term.variable)
        assert block is not None
        assert term.grouping is not None
        if len(block.members) > 1:
            raise ModelError(
                f"The effects of {term.grouping.label} on ability correlate with those in another formula, so a person "
                "of an unseen one cannot be scored. Give collateral=False to score from the responses alone."
            )
    covariance = group_covariance(design, values, terms)
    spread = np.exp(evaluate(design.predictors["spread"].at(frame), values))
    return Population(
        np.zeros(covariance.shape[:-1]), covariance, np.broadcast_to(spread, covariance.shape[:-1]), np.zeros(shape)
    )


def _with_new_levels(design: Design, values: Values, draws: Draws, folded: list[Term]) -> tuple[Design, Values]:
    """The model with unseen levels drawn from their population, but for the terms that are `folded` into the prior."""
    values, skipped = dict(values), design.latent.variables.union(term.variable for term in folded)

    def extended(predictor: Predictor, term: Term) -> Term:
        block = design.block_of(term.variable)
        if block is None or term.grouping is None or term.variable in skipped:
            return term
        is_personal = term.columns <= design.person_columns
        rows = design.data.table("person") if is_personal else design.data.cells(term.columns | {"item"})[0]
        grouping, first = term.grouping.extended(rows[predictor.is_free(rows)]), block.members[0]
        # Each level has a seed of its own, so that it is the same in any batch and in every formula of its block.
        seeds = (zlib.crc32(spelling(level).encode(errors="replace")) for level in grouping.levels[len(first.levels) :])
        normals = (
            draws.rng(first.name, seed).normal(size=(count(values), design.copies(first), 1, block.width))
            for seed in seeds
        )
        drawn = [block.from_standard(values, standard)[term.variable] for standard in normals]
        values[term.variable] = np.concatenate([values[term.variable], *drawn], axis=-1)
        return replace(term, grouping=grouping)

    predictors = {
        name: replace(predictor, terms=tuple(extended(predictor, term) for term in predictor))
        for name, predictor in design.predictors.items()
    }
    return design.with_predictors(**predictors), values
