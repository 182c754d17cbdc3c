"""Laying out a model's variables and predictors, formula by formula, and checking that it is identified."""

from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from bayesirt.data.labels import first_rows
from bayesirt.data.responses import Responses
from bayesirt.errors import ModelError, listing
from bayesirt.families.base import LOG
from bayesirt.formula import identification
from bayesirt.formula.encoding import require_columns
from bayesirt.formula.identification import Placed
from bayesirt.formula.syntax import Formula, RandomPart, columns_of, label, parse
from bayesirt.formula.terms import Grouping, Predictor, Term, lookup_term
from bayesirt.model import occasions, traits
from bayesirt.model.design import Design
from bayesirt.model.formula_terms import MAX_CORRELATED, Context, centred, column_term, fixed_term, random_term
from bayesirt.model.given import Given
from bayesirt.model.items import Items
from bayesirt.model.latent import RESIDUAL, Latent
from bayesirt.model.loadings import DIRECTION, DIRECTION_SD, MEAN_DIRECTION, SIGNED_DIRECTION
from bayesirt.model.priors import Prior, PriorBook
from bayesirt.model.spec import Spec
from bayesirt.model.variables import ClassRole, Coefficients, EffectBlock, Effects, Variable

_PERSON_PREDICTORS = ("ability", "residual", "spread", "membership")


def items_of(spec: Spec, data: Responses) -> Items:
    categories = [len(scale.labels) for scale in data.scales]
    return Items.of(data.items, spec.families_of(data.items), categories, spec.signed)


def build_design(spec: Spec, data: Responses, is_derived: bool = False) -> Design:
    """The model on data whose codebook is settled.

    One that `is_derived` from a user's may lack parameters that they gave priors for. Those priors are dropped.
    """
    items = items_of(spec, data)
    stated = traits.Stated.of(spec, data, items)
    data = stated.data
    builder = _Builder(spec, data, stated.applied(_formulas(spec, data)), items, Given.of(spec, items), stated)
    builder.add_ability()
    for parameter in items.parameters:
        builder.add_formula(parameter)
    builder.add_series()
    builder.add_directions()
    builder.add_spread()
    builder.add_classes()
    builder.add_anchor_errors()
    blocks = builder.effect_blocks()
    if not is_derived:
        builder.book.close()
    builder.check()

    personal = tuple(effects for block in blocks for effects in block.members if effects.personal)
    return Design(
        spec=replace(spec, priors=builder.book.matched),
        data=data,
        variables=builder.variables,
        effect_blocks=blocks,
        predictors={
            name: Predictor(
                tuple(builder.terms.get(name, ())), builder.given.values.get(name), builder.given.loadings(name, items)
            )
            for name in (*_PERSON_PREDICTORS, "easiness", "discrimination", *items.predictors, *builder.terms)
        },
        latent=Latent(
            effects=personal,
            traits=builder.abilities,
            scales=builder.scales(),
            of_occasions=occasions.OfOccasions.of(builder.formulas["ability"].columns, builder.abilities, data),
            loadings=stated.loadings,
            classes=spec.classes,
            has_fixed_persons=builder.has_fixed_persons,
        ),
        items=items,
        priors=builder.book.resolved,
    )


def _formulas(spec: Spec, data: Responses) -> dict[str, Formula]:
    formulas = {parameter: parse(text, parameter, data.id_names) for parameter, text in spec.formulas.items()}
    for parameter, formula in formulas.items():
        require_columns(data, formula.columns, parameter)
    return formulas


def _require_of_persons(parameter: str, columns: frozenset[str], data: Responses) -> None:
    if within := sorted(name for name in columns if data.levels[name] != "person"):
        raise ModelError(f"The {parameter} formula describes persons, but {listing(within)} varies within them.")


@dataclass
class _Builder:
    """Collects the variables and terms."""

    spec: Spec
    data: Responses
    formulas: dict[str, Formula]
    items: Items
    given: Given
    stated: traits.Stated
    variables: dict[str, Variable] = field(default_factory=dict)
    terms: dict[str, list[Term]] = field(default_factory=dict)
    parts: dict[str, RandomPart] = field(default_factory=dict)  # what each variable of effects was written as
    abilities: Grouping | None = None  # which of a person's a response shows
    trait: str | None = None  # the column of `(0 + trait|person)`, against which other terms are coded

    def __post_init__(self) -> None:
        self.book = PriorBook(self.spec.priors, self.spec.defaults)
        self.has_fixed_persons = column_term("person") in self.formulas["ability"].products
        self.has_free_slopes = "discrimination" in self.items.parameters
        self.sd_is_unit = self.has_free_slopes and not self.given.sets_unit

    def class_role(self, parameter: str) -> ClassRole:
        if self.spec.classes > 1 and parameter == "membership":
            return "contrast"
        is_separate = self.spec.classes > 1 and parameter in self.items.parameters and parameter not in self.spec.shared
        return "separate" if is_separate else "shared"

    def context(self, parameter: str) -> Context:
        data, known = self.data, self.given.values.get(parameter)
        if parameter in ("ability", "spread"):
            data = self.stated.person_data
        if known is not None:
            data = data.subset(np.ones(len(data.persons), dtype=bool), ~data.items.isin(known.index))
        widths = self.spec.defaults.formulas.get(parameter) or self.items.parameters[parameter].widths
        role = self.class_role(parameter)
        return Context(parameter, data, self.book, widths, role, known is not None, self.given.sets_zero)

    def add(self, predictor: str, variable: Variable, term: Term) -> None:
        self.variables[variable.name] = variable
        self.terms.setdefault(predictor, []).append(term)

    def random_term(self, context: Context, part: RandomPart, sd_is_unit: bool = False) -> tuple[Effects, Term]:
        effects, term = random_term(context, part, set(self.variables), sd_is_unit)
        self.parts[effects.name] = part
        # A person has effects in each class, with that class's SDs.
        return replace(effects, classes="separate") if effects.personal and self.spec.classes > 1 else effects, term

    def add_ability(self) -> None:
        formula, context = self.formulas["ability"], self.context("ability")
        products, random = formula.products, formula.random
        if self.has_fixed_persons:
            products = tuple(product for product in products if product != column_term("person"))
            clashes = [label(p) for p in products if all(self.data.levels[c] == "person" for c in columns_of([p]))]
            clashes += [f"(1|{':'.join(part.group)})" for part in random if self.is_person_level(part)]
            if clashes:
                raise ModelError(f"The model is not identified: fixed persons leave nothing for {listing(clashes)}.")
            random = (RandomPart(True, (), ("person",), False), *random)
        for part in random:
            effects, term = self.random_term(context, part, self.sd_is_unit or self.has_fixed_persons)
            if effects.name == RESIDUAL:
                self.add("residual", self.as_residual(effects, term, context), term)
            else:
                self.add("ability", effects, term)

        has_mean = self.has_fixed_persons or self.given.sets_zero or formula.intercept is True
        trait, by = (column_term(self.trait), self.abilities) if self.trait else ((), None)
        if trait and trait in products and not has_mean:
            trait, by = (), None
        if made := fixed_term(context, trait, products, keep_base=has_mean):
            coefficients, term = made
            self.add("ability", coefficients, centred(context, term, coefficients.constant, by))

    def is_person_level(self, part: RandomPart) -> bool:
        return part.intercept and all(self.data.levels[name] == "person" for name in part.group)

    def as_residual(self, effects: Effects, term: Term, context: Context) -> Effects:
        """What is special about the persons' residuals: they may make up several abilities, or have a fixed prior."""
        self.abilities = occasions.abilities_of(term, context.data)
        if occasions.is_one_for_each_level(term):
            (factor, *others), (name, *_) = term.encoding.products[0], term.encoding.example
            if factor.is_column and not others:
                if self.data.levels[name] == "person":
                    raise ModelError(f"{name} does not vary within a person. For an SD by group use spread={name!r}.")
                self.trait, self.abilities = (
                    name,
                    Grouping.learn((name,), pd.DataFrame({name: term.encoding.levels[name]})),
                )
            effects = self.with_later_sds(effects, term, context) if self.sd_is_unit else effects
        if self.has_fixed_persons and self.has_free_slopes and RESIDUAL not in self.spec.priors:
            # A prior of the wrong width would be met by making one item absurdly steep and the rest flat.
            return replace(effects, sds=(self.book.choose_sd(effects.sd_name, context.default_sd(1)),))
        if self.has_fixed_persons:
            prior = self.book.choose(RESIDUAL, "effect", self.spec.defaults.fixed_person)
            if prior.parameters["mu"]:
                raise ModelError(f"The prior for {RESIDUAL} is about the persons' mean, so its mu must be 0.")
            return replace(effects, sds=(prior.parameters["sigma"],))
        return effects

    def with_later_sds(self, effects: Effects, term: Term, context: Context) -> Effects:
        """Common items put occasions on one scale, whose unit is the first one's SD, unless each has its slopes."""
        if not columns_of(self.formulas["discrimination"].products).isdisjoint(
            name for name in term.encoding.example if self.data.levels[name] == "response"
        ):
            return effects
        frame, cell = context.data.cells(term.encoding.example)
        first = occasions.first_on_same_scale(term.slopes(frame).argmax(axis=1)[cell], effects.width, context.data)
        default = self.spec.defaults.later_sd or context.default_sd(1)
        sds = (
            sd if first[at] == at else self.book.choose_sd(effects.sd_name, default, name)
            for at, (name, sd) in enumerate(zip(effects.labels, effects.sds, strict=True))
        )
        return replace(effects, sds=tuple(sds))

    def scales(self) -> np.ndarray:
        if self.abilities is None:
            return np.zeros(1, dtype=int)
        frame, cell = (data := self.stated.person_data).cells(self.abilities.columns)
        return occasions.first_on_same_scale(self.abilities.codes(frame)[cell], len(self.abilities.levels), data)

    def add_formula(self, parameter: str) -> None:
        """The formula of an item parameter or of membership, for the items whose value is not given."""
        known = self.given.values.get(parameter)
        if parameter not in self.formulas or (known is not None and len(known) == len(self.data.items)):
            return
        formula, context = self.formulas[parameter], self.context(parameter)
        # Fixed persons have no SD to set the scale, so the mean log discrimination does.
        has_mean_zero = parameter == "discrimination" and self.has_fixed_persons and known is None
        if has_mean_zero and self.items.parameters[parameter].link is not LOG:
            raise ModelError("Fixed persons need positive discriminations to set their scale. Use (1|person).")
        base = None if formula.intercept is False else ()
        if made := fixed_term(context, base, formula.products, keep_base=not has_mean_zero):
            self.add(parameter, made[0], centred(context, made[1]) if has_mean_zero else made[1])
        for part in formula.random:
            effects, term = self.random_term(context, part)
            self.add(parameter, effects, centred(context, term) if has_mean_zero else term)

    def add_plain(
        self, predictor: str, name: str, labels: pd.Index, prior: Prior, role: ClassRole, by: Grouping | None = None
    ) -> None:
        """Parameters that no formula names, one for each label."""
        variable = Coefficients.plain(name, labels, self.book.choose(name, "coef", prior), role)
        self.add(predictor, variable, lookup_term(name, self.data, by))

    def add_anchor_errors(self) -> None:
        for name, errors in self.given.errors.items():
            self.variables[name] = Coefficients.plain(name, errors.labels, Prior("Normal"))

    def add_series(self) -> None:
        for name, series in self.items.series.items():
            sizes = self.items.categories[self.items.having(name)]
            sizes = sizes.drop(self.given.values[name].index) if name in self.given.values else sizes
            if not len(sizes):
                continue
            slots, labels = np.arange(len(sizes)), sizes.index
            if series.is_common:
                slots, distinct = pd.factorize(sizes, sort=True)
                labels = pd.Index([f"{size} categories" for size in distinct])
            grouping = Grouping(("item",), labels, pd.DataFrame({"item": sizes.index}), slots)
            series = replace(series, **self.spec.defaults.series.get(series.description, {}))
            by_size = {}
            for size in sizes.unique():
                default = Prior("Normal", mu=series.prior_mean(size), sigma=series.prior_sd)
                by_size[size] = self.book.choose(name, "coef", default, f"{size} categories")
            priors = [by_size[size] for size in sizes.iloc[first_rows(slots, len(labels))]]
            variable = Coefficients.plain(name, labels, priors, self.class_role(series.follows))
            self.add(name, variable, lookup_term(name, self.data, grouping))

    def add_directions(self) -> None:
        loadings, role = self.stated.loadings, self.class_role("discrimination")
        if loadings is None or loadings.slope is None or self.abilities is None:
            return
        by_item, by_traits = (loadings.groupings(self.abilities.levels, is_by_item) for is_by_item in (True, False))
        if loadings.slope.link is not LOG:
            for name, grouping in zip(loadings.predictors, by_item, strict=True):
                self.add_plain(name, DIRECTION, grouping.levels, SIGNED_DIRECTION, role, grouping)
            return
        prefix = f"{DIRECTION}_item"
        effects = Effects(
            prefix=prefix,
            parameter=DIRECTION,
            group="item:trait",
            dim=f"{prefix}_level",
            levels=by_item[0].levels,
            labels=("Intercept",),
            sds=(self.book.choose_sd(f"{prefix}_sd", DIRECTION_SD),),
            units=np.ones(1),
            personal=False,
            classes=role,
        )
        self.parts[effects.name] = RandomPart(True, (), ("item",), False)
        for name, of_items, of_traits in zip(loadings.predictors, by_item, by_traits, strict=True):
            self.add_plain(name, DIRECTION, of_traits.levels, MEAN_DIRECTION, role, of_traits)
            self.add(name, effects, lookup_term(effects.name, self.data, of_items))

    def add_spread(self) -> None:
        if "spread" not in self.formulas:
            return
        formula, context = self.formulas["spread"], self.context("spread")
        if formula.random or RESIDUAL not in self.variables or self.has_fixed_persons:
            raise ModelError("spread= takes fixed terms, such as 'gender', and needs (1|person) in ability.")
        by = self.abilities if self.trait in formula.columns else None
        _require_of_persons("spread", formula.columns.difference(by.columns if by else ()), self.data)
        # Each trait has its own SD already, so terms by trait are coded against that.
        if made := fixed_term(context, column_term(by.label) if by else (), formula.products, keep_base=False):
            self.add("spread", made[0], centred(context, made[1], by=by))

    def add_classes(self) -> None:
        if self.spec.classes == 1:
            return
        _require_of_persons("membership", self.formulas["membership"].columns, self.data)
        self.add_formula("membership")
        if "easiness" in self.spec.shared or self.given.sets_zero:
            labels = pd.Index(["Intercept"]) if self.abilities is None else self.abilities.levels
            self.add_plain("ability", "class_mean", labels, self.spec.defaults.class_mean, "contrast", self.abilities)

    def effect_blocks(self) -> tuple[EffectBlock, ...]:
        """Terms that were written with one id, as in `(1|i|item)`, make up one block. Any other is its own."""
        members: dict[tuple[str, ...], list[Effects]] = {}
        for effects in (variable for variable in self.variables.values() if isinstance(variable, Effects)):
            block_id = self.parts[effects.name].block_id
            members.setdefault((block_id, effects.group) if block_id else (effects.name,), []).append(effects)
        return tuple(self.effect_block(together) for together in members.values())

    def effect_block(self, members: list[Effects]) -> EffectBlock:
        first, part = members[0], self.parts[members[0].name]
        written = f"The terms (...|{part.block_id}|{first.group})"
        prefix, width = first.prefix, sum(member.width for member in members)
        if part.block_id and len(members) == 1 and self.is_written_once(part):
            raise ModelError(f"{written} correlate across formulas, but only {first.parameter} has one.")
        if len(members) > 1:
            prefix = f"{first.prefix.removeprefix(f'{first.parameter}_')}_{part.block_id}"
            if first.personal:
                raise ModelError(f"{written} belong to persons, whose effects cannot correlate across formulas.")
            if not all(member.levels.equals(first.levels) for member in members):
                fewest = min(members, key=lambda member: len(member.levels)).parameter
                raise ModelError(f"{written} must describe the same levels, but some have no {fewest} to estimate.")
            if len({member.classes for member in members}) > 1:
                raise ModelError(f"{written} must all differ by latent class, or all be shared by the classes.")
            if width > MAX_CORRELATED:
                raise ModelError(f"{written} have {width} effects for each level; the limit is {MAX_CORRELATED}.")
        default = self.spec.defaults.correlation
        correlation = self.book.choose(f"{prefix}_cor", "cor", default) if part.correlated and width > 1 else None
        return EffectBlock(prefix, tuple(members), correlation)

    def is_written_once(self, part: RandomPart) -> bool:
        """Whether no other term has the same id and group. One that does may have been left out as all fixed."""
        parts = [other for formula in self.formulas.values() for other in formula.random]
        return sum((other.block_id, other.group) == (part.block_id, part.group) for other in parts) == 1

    def check(self) -> None:
        if self.spec.traits is not None and self.trait != self.stated.column:
            raise ModelError("traits= needs a plain (1|person) in the ability formula, which it gives to each trait.")
        if self.sd_is_unit and RESIDUAL not in self.variables:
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
            name: [Placed("ability" if name == "residual" else name, t) for t in terms if t.variable != "class_mean"]
            for name, terms in self.terms.items()
            if name not in self.items.series and not name.startswith(DIRECTION)
        }
        logit = [] if self.given.sets_zero else placed.pop("easiness", [])
        logit += placed.pop("ability", []) + placed.pop("residual", [])
        for together in (logit, *placed.values()):
            identification.check_groups(together, self.data)
        if self.given.sets_zero:
            self.check_anchored_traits()
        else:
            self.check_location()

    def check_location(self) -> None:
        coefficients = [self.variables.get(f"{name}_coef") for name in ("ability", "easiness")]
        if all(isinstance(variable, Coefficients) and variable.constant.any() for variable in coefficients):
            first = "person" if self.has_fixed_persons else "Intercept"
            raise ModelError(
                f"The model is not identified: it has two free intercepts, {first} in ability "
                f"({self.spec.formulas['ability']!r}) and the Intercept or fully coded term in easiness "
                f"({self.spec.formulas['easiness']!r}). With fixed persons write easiness='0 + (1|item)'; "
                "otherwise leave the 1 out of ability."
            )
        if all(coefficients) and self.stated.loadings is None:
            ability, easiness = (
                next(term for term in self.terms[name] if term.grouping is None) for name in ("ability", "easiness")
            )
            identification.check_logit_coefficients(ability, easiness, self.data)

    def check_anchored_traits(self) -> None:
        if self.trait is None or self.abilities is None:
            return
        frame, _ = self.data.cells([self.trait, "item"])
        anchored = self.abilities.codes(frame[frame["item"].isin(self.given.values["easiness"].index)])
        if len(loose := self.abilities.levels.delete(np.unique(anchored))):
            raise ModelError(f"The model is not identified: no anchor measures the traits {listing(loose)}.")
