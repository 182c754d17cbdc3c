"""Models derived from a user's: with a population, or with items free to differ from anchors or between groups."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from bayesirt.data.labels import is_nested
from bayesirt.errors import ModelError
from bayesirt.families.arrays import NUMPY
from bayesirt.families.base import LOGIT
from bayesirt.formula.expressions import quoted
from bayesirt.formula.syntax import Formula, RandomPart, parse
from bayesirt.formula.terms import Term
from bayesirt.model.build import build_design
from bayesirt.model.design import Design
from bayesirt.model.formula_terms import column_term
from bayesirt.model.priors import Prior
from bayesirt.model.spec import ITEMS, Spec

_GIVEN = "given discrimination"
_PERSONS = RandomPart(True, (), ("person",), True)
# The SDs of an item's values in a group about its overall ones. They are fixed, and wide: an estimated one would be
# small wherever most items are sound, and would pool the one that is not away.
_GROUP_SDS = {"easiness": 1.0, "discrimination": 1.0}
# Beside those, an estimated SD of the overall values can fall to 0. An item's asymptotes must be able to move its
# overall values, or the sampler stalls, so for such items these are fixed too.
_ITEM_SDS = {"easiness": 1.5, "discrimination": 0.4}
_SLOPE_DRIFT_SD = 0.5  # of an anchor's log slope about the given one


def _with_mean_zero(spec: Spec, design: Design) -> Spec:
    """The intercept moved from ability to easiness."""
    ability, easiness = (parse(spec.formulas[name], name, design.data.id_names) for name in ("ability", "easiness"))
    easiness = easiness if easiness.products else replace(easiness, intercept=True)
    formulas = {**spec.formulas, "ability": replace(ability, intercept=None).text, "easiness": easiness.text}
    return replace(spec, formulas=formulas)


def _with_random_persons(design: Design) -> Spec:
    spec = design.spec
    ability = parse(spec.formulas["ability"], "ability", design.data.id_names)
    products = tuple(product for product in ability.products if product != column_term("person"))
    formulas = {**spec.formulas, "ability": Formula(None, products, (_PERSONS, *ability.random)).text}
    priors = {key: prior for key, prior in spec.priors.items() if not key.startswith("ability_person")}
    spec = replace(spec, formulas=formulas, priors=priors)
    return _with_mean_zero(spec, design) if spec.anchors is None else spec


def with_population(design: Design) -> Design:
    """A model of fixed persons, with a normal population in their place."""
    return build_design(_with_random_persons(design), design.data, is_derived=True)


def _on_own_scale(design: Design) -> Spec:
    """The model with no anchors, and with a population of persons whose mean is 0."""
    spec = _with_random_persons(design) if design.latent.has_fixed_persons else design.spec
    return spec if spec.anchors is None else replace(_with_mean_zero(spec.as_stated(), design), anchors=None)


def recalibration(design: Design) -> Design:
    """An anchored model's items, calibrated on the new responses alone.

    Asymptotes stay as they are given, since they are too weakly known to drift and would blur the other parameters.
    """
    spec, data, fixed = _on_own_scale(design), design.data, {}
    formulas = {name: ITEMS if name in design.items.parameters else text for name, text in spec.formulas.items()}
    for name, parameter in design.items.parameters.items():
        if parameter.link is LOGIT and (known := design.predictors[name].known) is not None:
            fixed[name], formulas[name] = LOGIT.natural(NUMPY, known.reindex(design.items.having(name))), ITEMS
    priors = {key: prior for key, prior in spec.priors.items() if key.startswith(("ability", "spread"))}
    given = design.predictors["discrimination"].known
    given = None if given is None else given.reindex(design.items.having("discrimination")).dropna()
    if given is not None and given.nunique() > 1:
        # Slopes that the new responses hardly show should fall back on the given ones, and not on their mean.
        column = given.reindex(data.items).fillna(given.mean())
        data = replace(data, item_table=data.item_table.assign(**{_GIVEN: column}))
        formulas["discrimination"] = f"{quoted(_GIVEN)} + (1|item)"
        priors[f"discrimination_coef[{_GIVEN}]"] = Prior("Normal", mu=1, sigma=0.01)
        priors["discrimination_item_sd"] = Prior("Constant", value=_SLOPE_DRIFT_SD)
    if design.classes > 1:
        # Only the anchors are the same in all classes.
        data = data.subset(
            np.ones(len(data.persons), dtype=bool), ~design.predictors["easiness"].is_free(data.table("item"))
        )
        del formulas["membership"]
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
    sds = _fixed_sds(base, {"item", by}, _GROUP_SDS)
    if any(base.predictors[asymptote.name].terms for asymptote in base.items.asymptotes):
        sds |= _fixed_sds(base, {"item"}, _ITEM_SDS)
    priors = {key: prior for key, prior in base.spec.priors.items() if key.partition("[")[0] not in sds} | sds
    return base if priors == base.spec.priors else build_design(replace(base.spec, priors=priors), base.data)


def _fixed_sds(design: Design, columns: set[str], sds: dict[str, float]) -> dict[str, Prior]:
    """Priors that fix the SD of each formula's intercepts for a grouping."""
    return {
        effects.sd_name: Prior("Constant", value=sd)
        for name, sd in sds.items()
        for term in design.predictors[name]
        for effects in design.effects
        if effects.name == term.variable and term.columns == columns and effects.width == 1
    }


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


def for_each(design: Design, columns: Iterable[str]) -> str:
    """The term that gives each combination of some columns a value."""
    return ":".join(_as_labels(design, name) for name in dict.fromkeys(columns))


def _item_trait_columns(design: Design) -> list[str]:
    """Those that are no occasions. An item has the same slope on all of those, for a group too."""
    return [name for name in design.latent.trait_columns if design.data.levels[name] == "item"]


def _tells_groups_apart(design: Design, terms: Iterable[Term], by: str, within: Iterable[str]) -> bool:
    """Whether some of these terms give each group its own value, as fixed effects of schools do for types of school."""
    data = design.data
    for term in terms:
        if term.variable in design.latent.variables or (term.grouping and "item" in term.grouping.columns):
            continue
        if term.grouping is None and not term.columns.issuperset(within):
            continue
        columns = term.columns.intersection(term.encoding.example) & design.person_columns
        factors = (name for name in columns if name in term.encoding.levels or data.column(name).nunique() == 2)
        if by in term.columns or any(is_nested(data.cells([name])[1], data.cells([by])[1]) for name in factors):
            return True
    return False


def _mean_terms(design: Design, by: str) -> list[tuple[str, str]]:
    terms, traits = [*design.predictors["ability"], *design.predictors["easiness"]], design.latent.trait_columns
    return [] if _tells_groups_apart(design, terms, by, traits) else [("ability", for_each(design, [by, *traits]))]


def _spread_terms(design: Design, by: str) -> list[tuple[str, str]]:
    """Where the persons' SD is the unit, a group's spread is a factor on all its slopes, and is put there."""
    terms, traits = [*design.predictors["spread"], *design.predictors["discrimination"]], _item_trait_columns(design)
    if _tells_groups_apart(design, terms, by, traits):
        return []
    if design.sd_is_unit and not design.items.has_signed_slopes:
        return [("discrimination", for_each(design, [by, *traits]))]
    return [("spread", for_each(design, [by, *traits]))] * (design.data.levels[by] == "person")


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
