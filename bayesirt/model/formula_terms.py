"""One formula's variables and terms."""

import re
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import sparse

from bayesirt.data.labels import is_nested
from bayesirt.data.responses import Responses
from bayesirt.errors import ModelError
from bayesirt.families import FAMILIES
from bayesirt.families.base import Widths
from bayesirt.formula.encoding import Encoding, training_rows
from bayesirt.formula.expressions import Factor, alias
from bayesirt.formula.identification import require_independent, term_names
from bayesirt.formula.standardise import standardise
from bayesirt.formula.syntax import Product, RandomPart, label
from bayesirt.formula.terms import Grouping, Term, one_hot
from bayesirt.model.priors import Prior, PriorBook
from bayesirt.model.variables import ClassRole, Coefficients, Effects

MAX_CORRELATED = 30
# Names that results already use for a dimension or a variable.
_TAKEN = {"chain", "draw", "trait", "latent_class", "observation", "response", "coordinate", "ability"}
_TAKEN |= {name for family in FAMILIES.values() for q in family.quantities() for name in (q.name, q.axis) if name}


def column_term(name: str) -> Product:
    """The term that is just this column."""
    return (Factor(alias(name)),)


@dataclass(frozen=True)
class Context:
    """What the terms of one formula have in common."""

    parameter: str
    data: Responses  # without the items whose value is known
    book: PriorBook
    widths: Widths
    classes: ClassRole
    is_partial: bool  # some items' value is known
    is_anchored: bool

    def default_coefficient(self, is_level: bool, unit: float) -> Prior:
        """For an intercept or fully coded level, or for a slope whose natural size is `unit`."""
        if is_level:
            return Prior("Normal", mu=self.widths.level_mean, sigma=self.widths.level_sd)
        return Prior("Normal", sigma=self.widths.contrast_sd * unit)

    def default_sd(self, unit: float) -> Prior:
        return Prior("HalfNormal", sigma=self.widths.effect_scale * unit)

    @property
    def role(self) -> str:
        """Whom an average over this formula's rows counts once each."""
        return "person" if self.parameter in ("ability", "spread", "membership") else "item"


def fixed_term(
    context: Context, base: Product | None, products: tuple[Product, ...], keep_base: bool
) -> tuple[Coefficients, Term] | None:
    """The fixed part of a formula.

    `base` is the intercept (the empty product), or a factor that stands in for it. Where the formula
    has no level of its own, `base` still decides the coding, and is then left out.
    """
    others = sorted((product for product in products if product != base), key=len)
    if not others and not (keep_base and base is not None):
        return None
    encoding = Encoding.learn(others if base is None else [base, *others], context.data, context.role)
    frame, weights = training_rows(context.data, encoding.example, context.role)
    kept = np.flatnonzero([keep_base or product != base for product in encoding.products])
    name = f"{context.parameter}_coef"
    term = Term(name, encoding, kept, np.ones(len(kept), dtype=bool))
    if absent := [label(product) for product in others if product not in encoding.products]:
        raise ModelError(f"The model is not identified: {absent[0]} (in {context.parameter}) is constant.")
    standard = standardise(encoding, encoding.matrix(frame), weights)
    require_independent([standard.residuals], term_names(context.parameter, term), "Remove one of them.")

    priors = []
    for at in kept:
        default = context.default_coefficient(standard.constant[at], standard.units[at])
        priors.append(context.book.choose(name, "coef", default, encoding.labels[at], label(encoding.products[at])))
    labels = pd.Index([encoding.labels[at] for at in kept])
    basis, units, constant = standard.basis[kept][:, kept], standard.units[kept], standard.constant[kept]
    dim = f"{context.parameter}_term"
    return Coefficients(
        name, context.parameter, dim, labels, tuple(priors), basis, units, constant, context.classes
    ), term


def centred(context: Context, term: Term, skip: np.ndarray | None = None, by: Grouping | None = None) -> Term:
    """The term less its average, within each level of `by`. Columns marked in `skip` stay as they are."""
    frame, weights = training_rows(context.data, term.columns.union(by.columns if by else ()), context.role)
    which = np.zeros(len(frame), dtype=int) if by is None else by.codes(frame)
    shares = sparse.diags_array(weights / np.bincount(which, weights)[which]) @ one_hot(which, which.max() + 1)
    means = shares.T @ term.operator(frame).matrix
    if skip is not None:
        means = means @ sparse.diags_array(1.0 - skip)
    return replace(term, means=sparse.csr_array(means), means_by=by)


def grouping_of(context: Context, columns: tuple[str, ...]) -> Grouping:
    """A grouping factor, under the name of one column where that alone gives the same levels."""
    data = context.data
    if len(columns) > 1:
        codes = data.cells(columns)[1]
        columns = next(((name,) for name in reversed(columns) if is_nested(data.cells([name])[1], codes)), columns)
    return Grouping.learn(columns, training_rows(data, columns, context.role)[0])


def random_term(context: Context, part: RandomPart, taken: set[str], sd_is_unit: bool) -> tuple[Effects, Term]:
    """One `(x|g)`. With `sd_is_unit`, the persons' residuals set the scale, and have SD 1."""
    data, parameter = context.data, context.parameter
    grouping = grouping_of(context, part.group)
    written = " + ".join(["1" if part.intercept else "0", *map(label, part.products)])
    written = f"({written}|{grouping.label}) in {parameter}"
    codes = data.cells(grouping.columns)[1]
    # Anchors set the scale, so one person can be placed on it, and one new item too.
    may_be_single = context.is_partial or (context.is_anchored and grouping.label == "person")
    if len(grouping.levels) < 2 and not may_be_single:
        raise ModelError(f"The term {written} has one level, so it has no SD to estimate. Remove it.")
    if len(grouping.levels) >= len(data) and grouping.label not in ("person", "item"):
        raise ModelError(f"The term {written} has a level for every response, so it is not identified.")

    encoding = Encoding.learn([()] * part.intercept + sorted(part.products, key=len), data, context.role)
    width = len(encoding.labels)
    if width > MAX_CORRELATED:
        raise ModelError(
            f"The term {written} has {width} effects for each level; the limit is {MAX_CORRELATED}. "
            "For a factor with many levels write (1|group:factor)."
        )
    frame, weights = training_rows(data, encoding.example, context.role)
    matrix = encoding.matrix(frame)
    standard = standardise(encoding, matrix, weights)
    term = Term("", encoding, np.arange(width), np.ones(width, dtype=bool), grouping)
    require_independent([standard.residuals], term_names(written, term), "Remove one of them.")
    for product in part.products:
        columns = [name for factor in product for name in factor.columns]
        is_factor = not encoding.numeric.intersection(product)
        if product not in encoding.products or (
            part.intercept and part.correlated and is_factor and is_nested(codes, data.cells(columns)[1])
        ):
            raise ModelError(
                f"The term {written} is not identified: {label(product)} does not vary within a level. "
                "To let the persons' SD differ by group, use spread=."
            )
    if part.intercept and part.correlated:
        # So that the intercept's SD does not hang on a covariate's origin. For a 0/1 covariate 0 is a group.
        dense = matrix.toarray()
        moved = ~np.isin(dense, (0, 1)).all(axis=0) & [len(product) == 1 for product in encoding.products]
        if (moved := moved & encoding.is_numeric()).any():
            term = replace(term, origin=(weights @ dense) * moved)

    stem = prefix = f"{parameter}_{re.sub(r'\W', '_', grouping.label)}"
    while f"{prefix}_effect" in taken:
        prefix = f"{stem}_{sum(name.startswith(stem) for name in taken) + 1}"
    sets_scale = standard.constant if standard.constant.any() else np.arange(width) == 0
    sets_scale = sets_scale & (sd_is_unit and prefix == "ability_person")
    sds = tuple(
        1.0 if fixed else context.book.choose_sd(f"{prefix}_sd", context.default_sd(unit), name)
        for name, unit, fixed in zip(encoding.labels, standard.units, sets_scale, strict=True)
    )
    has_private_dim = context.is_partial or grouping.label in _TAKEN or not grouping.label.isidentifier()
    effects = Effects(
        prefix=prefix,
        parameter=parameter,
        group=grouping.label,
        dim=f"{prefix}_level" if has_private_dim else grouping.label,
        levels=grouping.levels,
        labels=encoding.labels,
        sds=sds,
        units=standard.units,
        personal="person" in grouping.columns or (grouping.label != "item" and is_nested(codes, data.person)),
        classes=context.classes,
    )
    return effects, replace(term, variable=effects.name)
