"""Models derived from a user's, in which items are free to differ: from their anchors, or between groups."""

from dataclasses import replace

import numpy as np

from bayesirt.data.labels import is_nested
from bayesirt.errors import ModelError
from bayesirt.families.arrays import NUMPY
from bayesirt.families.base import LOGIT
from bayesirt.formula.expressions import quoted
from bayesirt.formula.syntax import RandomPart, parse
from bayesirt.model.build import build_design
from bayesirt.model.design import Design
from bayesirt.model.formula_terms import column_term
from bayesirt.model.priors import Prior
from bayesirt.model.spec import ITEMS, Spec

_PERSONS = RandomPart(True, (), ("person",), True)
# The SDs of an item's values in a group about its overall ones. They are fixed, and wide: an estimated one would be
# small wherever most items are sound, and would pool the one that is not away.
_GROUP_SDS = {"easiness": 1.0, "discrimination": 0.5}


def _on_own_scale(design: Design) -> Spec:
    """The model with no anchors, and with a population of persons whose mean is 0."""
    spec, names = design.spec, design.data.id_names
    if spec.anchors is None and not design.latent.has_fixed_persons:
        return spec
    ability, easiness = (parse(spec.formulas[name], name, names) for name in ("ability", "easiness"))
    if design.latent.has_fixed_persons:
        products = tuple(product for product in ability.products if product != column_term("person"))
        ability = replace(ability, products=products, random=(_PERSONS, *ability.random))
    easiness = easiness if easiness.products else replace(easiness, intercept=True)
    formulas = {**spec.formulas, "ability": replace(ability, intercept=None).text, "easiness": easiness.text}
    priors = {key: prior for key, prior in spec.priors.items() if not key.startswith("ability_person")}
    return replace(spec, formulas=formulas, priors=priors, anchors=None, freed=())


def recalibration(design: Design) -> Design:
    """An anchored model's items, calibrated on the new responses alone.

    Asymptotes stay as they are given, since they are too weakly known to drift and would blur the other parameters.
    """
    spec, data, fixed = _on_own_scale(design), design.data, {}
    formulas = {name: ITEMS if name in design.items.parameters else text for name, text in spec.formulas.items()}
    for name, parameter in design.items.parameters.items():
        if parameter.link is LOGIT and (known := design.predictors[name].known) is not None:
            fixed[name], formulas[name] = LOGIT.natural(NUMPY, known.reindex(design.items.having(name))), ITEMS
    if design.classes > 1:
        # Only the anchors are the same in all classes.
        data = data.subset(
            np.ones(len(data.persons), dtype=bool), ~design.predictors["easiness"].is_free(data.table("item"))
        )
        del formulas["membership"]
    priors = {key: prior for key, prior in spec.priors.items() if key.startswith(("ability", "spread"))}
    spec = replace(spec, formulas=formulas, fixed=fixed, priors=priors, classes=1, shared=())
    return build_design(spec, data, is_derived=True)


def with_items_by_group(design: Design, by: str) -> Design:
    """The model in which each group has its own mean, SD and items. It is `design` itself if that has them."""
    base = (
        design if (spec := _on_own_scale(design)) is design.spec else build_design(spec, design.data, is_derived=True)
    )
    formulas = dict(base.spec.formulas)
    if base.data.levels[by] != "person":
        formulas["ability"] = _with_ability_by_occasion(base, by)
    for name, term in [*_mean_terms(base, by), *_spread_terms(base, by), *_item_terms(base, by)]:
        formulas[name] = f"{formulas[name]} + {term}" if name in formulas else term
    if formulas != base.spec.formulas:
        base = build_design(replace(base.spec, formulas=formulas), base.data, is_derived=True)
    sds = {
        effects.sd_name: Prior("Constant", value=sd)
        for name, sd in _GROUP_SDS.items()
        for term in base.predictors[name]
        for effects in base.effects
        if effects.name == term.variable and term.columns == {"item", by} and effects.width == 1
    }
    priors = {key: prior for key, prior in base.spec.priors.items() if key.partition("[")[0] not in sds} | sds
    return base if priors == base.spec.priors else build_design(replace(base.spec, priors=priors), base.data)


def _as_labels(design: Design, by: str) -> str:
    return f"C({quoted(by)})" if design.data.column(by).dtype.kind in "iuf" else quoted(by)


def _with_ability_by_occasion(design: Design, by: str) -> str:
    """The ability formula with an ability for each person and occasion, if it has just one for each person."""
    if any(family.reads_ability for family in design.items.families):
        raise ModelError("DIF within persons cannot be found for nominal items, whose options need one SD of ability.")
    residual, text = design.latent.residual, design.spec.formulas["ability"]
    if residual is None or residual.labels != ("Intercept",):
        return text
    formula = parse(text, "ability", design.data.id_names)
    is_replaced = [
        set(part.group) <= design.person_columns | {by} and "person" in part.group for part in formula.random
    ]
    kept = tuple(part for part, replaced in zip(formula.random, is_replaced, strict=True) if not replaced)
    return " + ".join(filter(None, [replace(formula, random=kept).text, f"(0 + {_as_labels(design, by)}|person)"]))


def _mean_terms(design: Design, by: str) -> list[tuple[str, str]]:
    data, traits = design.data, design.latent.traits
    for term in (*design.predictors["ability"], *design.predictors["easiness"]):
        if term.variable in design.latent.variables or (term.grouping and "item" in term.grouping.columns):
            continue
        # Fixed effects of schools, say, already give each type of school its mean.
        factors = term.columns.intersection(term.encoding.levels) & design.person_columns
        if by in term.columns or any(is_nested(data.cells([name])[1], data.cells([by])[1]) for name in factors):
            return []
    by_trait = f":{quoted(traits.label)}" if traits is not None and traits.label != by else ""
    return [("ability", _as_labels(design, by) + by_trait)]


def _spread_terms(design: Design, by: str) -> list[tuple[str, str]]:
    """Where the persons' SD is the unit, a group's spread is a factor on all its slopes, and is put there."""
    slopes = design.predictors["discrimination"]
    if by in design.predictors["spread"].columns or any(by in t.columns and t.grouping is None for t in slopes):
        return []
    if design.sd_is_unit and not design.items.has_signed_slopes:
        return [("discrimination", _as_labels(design, by))]
    return [("spread", _as_labels(design, by))] * (design.data.levels[by] == "person")


def _item_terms(design: Design, by: str) -> list[tuple[str, str]]:
    terms = []
    for name in ["easiness", *["discrimination"] * design.has_item_slopes]:
        predictor = design.predictors[name]
        if not any(needs == {"item"} for term in predictor for needs in term.needs()):
            terms.append((name, "(1|item)"))
        # Effects such as (1 + gender|item) are pooled, and so do not count.
        unpooled = (term for term in predictor if term.grouping is None or set(term.grouping.columns) == {"item", by})
        if not any(needs == {"item", by} for term in unpooled for needs in term.needs()):
            terms.append((name, f"(1|item:{quoted(by)})"))
    return terms
