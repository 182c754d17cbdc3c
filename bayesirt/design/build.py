"""From a `Spec` and data to a `Design`. Every check on a model happens here, before anything compiles."""

from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import pandas as pd
from scipy import sparse

from bayesirt.data import names, screening
from bayesirt.data.responses import Responses
from bayesirt.data.settling import ADVICE, settle_for_model
from bayesirt.design import identification, priors
from bayesirt.design.anchor_table import upper_labels
from bayesirt.design.anchors import known_values
from bayesirt.design.design import OWN, Design
from bayesirt.design.encoding import require_columns
from bayesirt.design.formula_terms import Context, centred, column_term, fixed_term, random_term
from bayesirt.design.identification import Placed
from bayesirt.design.spec import Spec
from bayesirt.design.syntax import Formula, RandomPart, columns_of, label, parse
from bayesirt.design.terms import Grouping, Predictor, Term, lookup_term
from bayesirt.design.variables import ClassRole, Coefficients, Effects, Variable
from bayesirt.errors import ModelError, listing, warn

_ITEM_PARAMETERS = ("easiness", "discrimination", "guessing")
_PREDICTORS = ("ability", "own", "spread", "membership", "easiness", "discrimination")


def checked_design(spec: Spec, data: Responses) -> Design:
    """Settle what the data's codes mean under this model, and build it."""
    if spec.family == "binary":
        data = data.settled(partial(settle_for_model, anchors={}, is_shared=False))
        screening.require_binary(data)
    else:
        anchors = {} if spec.anchors is None else upper_labels(spec.anchors[spec.anchors.index.isin(data.items)])
        settle = partial(settle_for_model, anchors=anchors, is_shared=spec.builder == "rating_scale")
        data = data.settled(settle, ("An anchored item has the anchors' categories. " if anchors else "") + ADVICE)
    return build_design(spec, data)


def build_design(spec: Spec, data: Responses) -> Design:
    """Check a model against data whose codebook is settled, and lay out its parameters."""
    categories = pd.Series([len(scale.labels) for scale in data.scales], data.items)
    builder = _Builder(spec, data, _formulas(spec, data), categories, known_values(spec, categories))
    builder.add_ability()
    for parameter in _ITEM_PARAMETERS:
        builder.add_item_formula(parameter)
    gaps = builder.add_gaps()
    builder.add_spread()
    builder.add_classes()
    builder.book.close()
    builder.check()

    extras = ("guessing",) if spec.builder == "three_pl" else gaps
    predictors = {
        name: Predictor(tuple(builder.terms.get(name, ())), builder.known.get(name)) for name in (*_PREDICTORS, *extras)
    }
    return Design(
        spec=spec,
        data=data,
        variables=builder.variables,
        predictors=predictors,
        extras=extras,
        categories=categories,
        traits=builder.traits,
        fixed_persons=builder.fixed_persons,
        priors=builder.book.resolved,
    )


def warn_of_weaknesses(design: Design) -> None:
    """Warn of what in the data would leave this model's estimates to its priors."""
    data = design.data
    if not data.is_answered:
        return
    estimated = design.predictors["easiness"].is_free(data.table("item"))
    screening.warn_of_oddities(data, estimated, design.scorers(), design.item_traits)
    for name in sorted(design.uses.labels - {"person", "item"}):
        names.warn_of_twins(data.column(name).unique().tolist(), f"levels of {name}")
    if len(data.persons) == 1:
        warn(
            "One person says nothing of the population, so their ability is that of the responses and of the "
            f"prior on the anchors' scale: {design.ability_priors}. To state your own, give priors=; to use an earlier "
            "cohort's distribution, use its fit's score()."
        )
    per_item = sum("item" in design.predictors[name].columns for name in ("discrimination", *design.extras[:1]))
    if len(data.items) <= 1 + per_item and estimated.all() and design.spec.family == "binary":
        warn(
            f"With {len(data.items)} items this model is only weakly identified: it has more item parameters "
            "than the answer patterns can determine, so the priors decide. Add items or use a simpler model."
        )


def _formulas(spec: Spec, data: Responses) -> dict[str, Formula]:
    formulas = {parameter: parse(text, parameter, data.id_names) for parameter, text in spec.formulas.items()}
    for parameter, formula in formulas.items():
        require_columns(data, formula.columns, parameter)
        within = sorted(name for name in formula.columns if data.levels[name] != "person")
        if parameter in ("spread", "membership") and within:
            raise ModelError(f"The {parameter} formula describes persons, but {listing(within)} varies within them.")
    return formulas


@dataclass
class _Builder:
    """Collects the variables and terms, formula by formula."""

    spec: Spec
    data: Responses
    formulas: dict[str, Formula]
    categories: pd.Series
    known: dict[str, pd.Series]
    variables: dict[str, Variable] = field(default_factory=dict)
    terms: dict[str, list[Term]] = field(default_factory=dict)
    traits: Grouping | None = None

    def __post_init__(self) -> None:
        self.book = priors.PriorBook(self.spec.priors, self.spec.defaults)
        self.fixed_persons = column_term("person") in self.formulas["ability"].products
        self.is_anchored = "easiness" in self.known
        self.unit_sd = "discrimination" in self.formulas and "discrimination" not in self.known

    def context(self, parameter: str, data: Responses | None = None) -> Context:
        classes: ClassRole = "shared"
        if self.spec.classes > 1 and parameter == "membership":
            classes = "contrast"
        elif self.spec.classes > 1 and parameter in _ITEM_PARAMETERS and parameter not in self.spec.shared:
            classes = "own"
        return Context(
            parameter, self.data if data is None else data, self.book, classes, data is not None, self.is_anchored
        )

    def add(self, predictor: str, variable: Variable, term: Term) -> None:
        self.variables[variable.name] = variable
        self.terms.setdefault(predictor, []).append(term)

    def add_ability(self) -> None:
        formula, context = self.formulas["ability"], self.context("ability")
        products, random = formula.products, formula.random
        if self.fixed_persons:
            products = tuple(product for product in products if product != column_term("person"))
            clashes = [label(p) for p in products if all(self.data.levels[c] == "person" for c in columns_of([p]))]
            clashes += [f"(1|{':'.join(part.group)})" for part in random if self.is_person_level(part)]
            if clashes:
                raise ModelError(f"The model is not identified: fixed persons leave nothing for {listing(clashes)}.")
            random = (RandomPart(True, (), ("person",), False), *random)
        for part in random:
            effects, term = random_term(context, part, set(self.variables), self.unit_sd or self.fixed_persons)
            if effects.name == OWN:
                effects = self.as_own(effects, term)
            self.add("own" if effects.name == OWN else "ability", effects, term)

        has_mean = self.fixed_persons or self.is_anchored or formula.intercept is True
        trait = column_term(self.traits.columns[0]) if self.traits else ()
        by = self.traits
        if trait and trait in products and not has_mean:
            trait, by = (), None
        if made := fixed_term(context, trait, products, keep_base=has_mean):
            self.add("ability", made[0], centred(context, made[1], made[0].constant, by))

    def is_person_level(self, part: RandomPart) -> bool:
        return part.intercept and all(self.data.levels[name] == "person" for name in part.group)

    def as_own(self, effects: Effects, term: Term) -> Effects:
        """What is special about the persons' own effects: traits, a fixed prior, or an SD for each class."""
        (product, *others) = dict.fromkeys(term.encoding.products)
        if not others and len(product) == 1 and product[0].is_column and not term.encoding.numeric:
            name = str(product[0])
            if self.data.levels[name] == "person":
                raise ModelError(f"{name} does not vary within a person. For an SD by group use spread={name!r}.")
            self.traits = Grouping.learn((name,), pd.DataFrame({name: term.encoding.levels[name]}))
        if self.fixed_persons and "discrimination" in self.formulas and OWN not in self.spec.priors:
            # A prior of the wrong width would be met by making one item absurdly steep and the rest flat.
            return replace(effects, sds=(self.book.choose(effects.sd_name, "sd", self.spec.defaults.sd("ability", 1)),))
        if self.fixed_persons:
            prior = self.book.choose(OWN, "effect", self.spec.defaults.fixed_person)
            if prior.parameters["mu"]:
                raise ModelError(f"The prior for {OWN} is about the persons' mean, so its mu must be 0.")
            return replace(effects, sds=(prior.parameters["sigma"],))
        return replace(effects, classes="own") if self.spec.classes > 1 else effects

    def add_item_formula(self, parameter: str) -> None:
        known = self.known.get(parameter)
        if parameter not in self.formulas or (known is not None and len(known) == len(self.data.items)):
            return
        formula = self.formulas[parameter]
        everyone = np.ones(len(self.data.persons), dtype=bool)
        context = self.context(
            parameter, None if known is None else self.data.subset(everyone, ~self.data.items.isin(known.index))
        )
        # Fixed persons have no SD to set the scale, so the mean log discrimination does.
        mean_zero = parameter == "discrimination" and self.fixed_persons and known is None
        base = None if formula.intercept is False else ()
        parts: list[tuple[Variable, Term]] = []
        if made := fixed_term(context, base, formula.products, keep_base=not mean_zero):
            parts.append(made)
        for part in formula.random:
            taken = {*self.variables, *(variable.name for variable, _ in parts)}
            parts.append(random_term(context, part, taken, unit_sd=False))
        for variable, term in parts:
            self.add(parameter, variable, centred(context, term) if mean_zero else term)

    def add_coefficients(
        self,
        name: str,
        labels: pd.Index,
        prior: priors.Prior,
        classes: ClassRole,
        grouping: Grouping | None = None,
    ) -> Term:
        """Add plain parameters that no formula names, one for each label. Returns their term."""
        size = len(labels)
        chosen = (self.book.choose(name, "coef", prior),) * size
        basis = sparse.eye_array(size, format="csr")
        self.variables[name] = Coefficients(
            name, name, f"{name}_level", labels, chosen, basis, np.ones(size), np.zeros(size, bool), classes
        )
        return lookup_term(name, self.data, grouping)

    def add_gaps(self) -> tuple[str, ...]:
        """The distances between an ordinal item's steps. Easiness is the steps' mean."""
        gaps = tuple(f"gap_{k}" for k in range(1, self.categories.max() - 1))
        prior = self.spec.defaults.log_gap if self.spec.family == "graded" else self.spec.defaults.gap
        for k, name in enumerate(gaps, start=1):
            counts = self.categories[self.categories > k + 1]
            if self.spec.builder == "rating_scale" and name in self.known:
                # New items take the steps of the anchors with as many categories.
                steps = self.known[name].groupby(counts).mean()
                self.known[name] = self.known[name].reindex(counts.index).fillna(counts.map(steps)).dropna()
            counts = counts.drop(self.known[name].index) if name in self.known else counts
            if not len(counts):
                continue
            slots, labels = np.arange(len(counts)), counts.index
            if self.spec.builder == "rating_scale":
                slots, sizes = pd.factorize(counts, sort=True)
                labels = pd.Index([f"{size} categories" for size in sizes])
            grouping = Grouping(("item",), labels, pd.DataFrame({"item": counts.index}), slots)
            classes = self.context("easiness").classes
            self.terms[name] = [self.add_coefficients(name, labels, prior, classes, grouping=grouping)]
        return gaps

    def add_spread(self) -> None:
        if "spread" not in self.formulas:
            return
        formula, context = self.formulas["spread"], self.context("spread")
        if formula.random or OWN not in self.variables or self.fixed_persons:
            raise ModelError("spread= takes fixed terms, such as 'gender', and needs (1|person) in ability.")
        if made := fixed_term(context, (), formula.products, keep_base=False):
            self.add("spread", made[0], centred(context, made[1]))

    def add_classes(self) -> None:
        if self.spec.classes == 1:
            return
        self.add_item_formula("membership")
        if "easiness" in self.spec.shared or self.is_anchored:
            labels = pd.Index(["Intercept"])
            term = self.add_coefficients("class_mean", labels, self.spec.defaults.class_mean, "contrast")
            self.terms.setdefault("ability", []).append(term)

    def check(self) -> None:
        if self.unit_sd and OWN not in self.variables:
            raise ModelError(
                "The model is not identified: nothing fixes the scale of the discriminations. "
                "Put (1|person) or 0 + person in the ability formula."
            )
        if not self.variables:
            raise ModelError("The model has no parameters.")
        for parameter in ("easiness", "membership"):
            effects = self.variables.get(f"{parameter}_person_effect")
            if isinstance(effects, Effects) and "Intercept" in effects.labels:
                raise ModelError(f"(1|person) belongs in the ability formula only, not in {parameter}.")
        placed = {
            name: [Placed("ability" if name == "own" else name, t) for t in terms if t.variable != "class_mean"]
            for name, terms in self.terms.items()
            if not name.startswith("gap_")
        }
        logit = [] if self.is_anchored else placed.pop("easiness", [])
        logit += placed.pop("ability", []) + placed.pop("own", [])
        for together in (logit, *placed.values()):
            identification.check_groups(together, self.data)
        if self.is_anchored:
            self.check_anchored_traits()
        else:
            self.check_location()

    def check_location(self) -> None:
        coefficients = [self.variables.get(f"{name}_coef") for name in ("ability", "easiness")]
        if all(isinstance(c, Coefficients) and c.constant.any() for c in coefficients):
            first = "person" if self.fixed_persons else "Intercept"
            raise ModelError(
                f"The model is not identified: it has two free intercepts, {first} in ability "
                f"({self.spec.formulas['ability']!r}) and the Intercept or fully coded term in easiness "
                f"({self.spec.formulas['easiness']!r}). With fixed persons write easiness='0 + (1|item)'; "
                "otherwise leave the 1 out of ability."
            )
        if all(coefficients):
            ability, easiness = (
                next(term for term in self.terms[name] if term.grouping is None) for name in ("ability", "easiness")
            )
            identification.check_logit_coefficients(ability, easiness, self.data)

    def check_anchored_traits(self) -> None:
        if self.traits is None:
            return
        frame, _ = self.data.cells([*self.traits.columns, "item"])
        anchored = self.traits.codes(frame[frame["item"].isin(self.known["easiness"].index)])
        if len(loose := self.traits.levels.delete(np.unique(anchored))):
            raise ModelError(f"The model is not identified: no anchor measures the traits {listing(loose)}.")
