"""A model and a fit in a few lines: the equation, the scale, the priors and how it was sampled."""

from itertools import groupby

import numpy as np
import pandas as pd

from bayesirt.data.responses import describe
from bayesirt.errors import listing
from bayesirt.marginal.rules import reason_to_sample
from bayesirt.model.anchor_errors import OWN_ERROR, SHARED_ERROR
from bayesirt.model.design import Design
from bayesirt.model.latent import RESIDUAL
from bayesirt.model.loadings import DIRECTION
from bayesirt.model.priors import Prior
from bayesirt.results.draws import Draws


def _linear_name(design: Design, predictor: str) -> str:
    """What a predictor is the value of."""
    if predictor in design.items.series:
        return design.items.series[predictor].description
    if predictor in design.items.parameters:
        return f"{design.items.parameters[predictor].link.name} {predictor}".strip()
    direction = (
        "slope on a further trait" if design.items.has_signed_slopes else "log of a further slope over the main one"
    )
    return {"spread": "log spread", "membership": "class logits", DIRECTION: direction}.get(predictor, predictor)


def title(design: Design) -> str:
    data, (family, *others) = design.data, design.items.families
    classes = f" with {design.classes} latent classes" if design.classes > 1 else ""
    sizes = f"{len(data.persons):,} persons, {len(data.items):,} items, {len(data):,} responses"
    return f"{'Mixed-format model' if others else family.title}{classes}: {sizes}"


def _counted(n_items: int) -> str:
    return f"{n_items:,} item" + "s" * (n_items != 1)


def equation(design: Design) -> str:
    """Each family's response probability, then each formula."""
    spec, lines = design.spec, []
    for family in design.items.families:
        scaled = "discrimination * ability" if family.parameters else "ability"
        if design.latent.loadings is not None:
            scaled = f"sum over the item's traits of {scaled.replace('discrimination', 'slope')}"
        n_items = sum(len(block.items) for block in design.items.blocks if block.family is family)
        which = f"{family.name}, {_counted(n_items)}: " * (len(design.items.families) > 1)
        lines.append(which + family.equation.format(logit=f"{scaled} + easiness"))
    lines += [f"{_linear_name(design, name)} ~ {text}" for name, text in spec.formulas.items()]
    lines += [
        f"{name} is fixed" + ("" if isinstance(value, pd.Series) else f" at {value:g}")
        for name, value in spec.fixed.items()
    ]
    if spec.traits is not None:
        sizes = listing((f"{name} ({_counted(len(items))})" for name, items in spec.traits.items()), 30)
        lines.append(f"{'correlated' if spec.correlated else 'independent'} traits: {sizes}")
    if shared := _under_one_slope(design):
        lines.append(
            f"an item's one discrimination multiplies all of {listing(shared, 10)}; for a slope on each, use traits="
        )
    return "\n".join(lines)


def _under_one_slope(design: Design) -> list[str]:
    """The persons' effects on ability, if some response has several. An occasion's together make up one ability."""
    effects = [its for its in design.latent.effects if its.parameter == "ability"]
    if not design.has_item_slopes or design.latent.loadings is not None:
        return []
    if len(effects) == 1 and (effects[0].width == 1 or design.latent.traits is not None):
        return []
    return [
        f"({' + '.join(its.labels) if its.width < 4 else '...'}|{its.group})".replace("Intercept", "1")
        for its in effects
    ]


def scale(design: Design) -> str:
    """What 0 and 1 mean for ability."""
    anchored, slopes = design.predictors["easiness"].known, design.predictors["discrimination"]
    if anchored is not None:
        unit = "" if slopes.known is not None or not slopes else "; the unit is the residual person SD"
        if len(design.data.persons) == 1:
            unit += f"; the one person's prior is {design.ability_priors}"
        has_errors = bool({OWN_ERROR, SHARED_ERROR}.intersection(design.anchor_errors))
        held = "with their error" if has_errors else "taken as exact"
        return f"that of the {len(anchored) - len(design.spec.freed)} anchored items, {held}{unit}"
    coefficients = design.variables.get("ability_coef")
    has_mean = coefficients is not None and coefficients.constant.any()  # type: ignore[union-attr]
    zero = "an even chance on an item of easiness 0" if has_mean else "the average person"
    if design.classes > 1 and "class_mean" not in design.variables:
        zero += " of each class"
    unit = "the logit" if not slopes else "the residual person SD"
    if slopes and (traits := design.latent.traits) is not None and design.latent.has_occasions:
        residual = design.latent.effects_named(RESIDUAL)
        if residual.width == len(traits.levels) and residual.labels[0] != "Intercept" and residual.estimated.any():
            unit += f" at {listing(np.array(residual.labels)[~residual.estimated])}"
    if slopes.known is not None:
        unit = "the logit of the items whose discrimination is 1"
    if slopes and slopes.known is None and design.latent.has_fixed_persons:
        unit = "set by a mean log discrimination of 0"
    way = "; each trait points the way of most of its items" * (design.spec.signed and slopes.known is None)
    return f"0 is {zero}; the unit is {unit}{way}"


def model_facts(design: Design) -> dict[str, str]:
    data, facts = design.data, {"equation": equation(design), "scale": scale(design)}
    terms = design.terms
    names = sorted({name for term in terms for name in term.encoding.example} - {"item", "person"})
    as_labels = {name: levels for term in terms for name, levels in term.encoding.levels.items()}
    columns = data.rows(names, slice(1))
    covariates = [
        f"{name} ({len(as_labels[name])} levels)" if name in as_labels else describe(columns[name]) for name in names
    ]
    groups = dict.fromkeys(
        f"{e.group} ({len(e.levels):,} levels)"
        for e in design.effects
        if not (design.latent.has_fixed_persons and e.name == RESIDUAL)
    )
    centres = [
        f"{term.encoding.labels[at]} = {origin:.4g}"
        for term in terms
        if term.origin is not None
        for at, origin in enumerate(term.origin)
        if origin
    ]
    optional = {
        "covariates": covariates,
        "random": list(groups),
        "random intercepts at": centres,
        "shared by classes": design.spec.shared,
    }
    return facts | {name: listing(values, 20) for name, values in optional.items() if values}


def planned_path(design: Design, needs_persons: bool) -> str:
    obstacle = "the added variables depend on the persons" if needs_persons else reason_to_sample(design)
    sampled = "explicit" if design.latent.loadings is None else "textbook"
    return f"{sampled} ({obstacle})" if obstacle else "integrated (each person is integrated out)"


def fit_facts(draws: Draws) -> dict[str, str]:
    record, diagnosis, (chains, length) = draws.record, draws.diagnosis, draws.shape
    sampling = f"{chains} chains of {length:,} draws after {record.tune:,} to warm up, by {record.sampler}"
    return {
        "diagnostics": "\n".join([diagnosis.verdict, *diagnosis.problems, *diagnosis.notes]),
        "equation": equation(draws.design),
        **({"added": listing(draws.extra, 20) or "observed variables"} if record.extension else {}),
        "scale": scale(draws.design),
        "path": f"{record.path} ({record.reason})",
        "sampling": f"{sampling} in {record.seconds:.1f} s; seed {record.seed}",
    }


def priors(design: Design) -> pd.DataFrame:
    """Every prior in force, under the key that would replace it."""
    rows = []

    def add(name: str, labels: list[str], chosen: tuple[Prior | float, ...], on: str) -> None:
        runs = [
            (prior, [label for label, _ in run])
            for prior, run in groupby(zip(labels, chosen, strict=True), lambda pair: pair[1])
        ]
        if len(runs) == 1 and (len(labels) > 8 or not name.endswith("coef")):
            runs = [(chosen[0], [""])]
        for prior, run in runs:
            for label in run:
                shown = repr(prior) if isinstance(prior, Prior) else f"fixed at {prior:g}"
                rows.append((f"{name}[{label}]" if label else name, shown, on))

    for variable in (variable for variable in design.coefficients if variable.name not in design.anchor_errors):
        on = _linear_name(design, variable.parameter)
        add(variable.name, list(map(str, variable.labels)), variable.priors, on)
    for effects in design.effects:
        on = _linear_name(design, effects.parameter)
        if design.latent.has_fixed_persons and effects.name == RESIDUAL and not effects.estimated[0]:
            rows.append((RESIDUAL, f"Normal(mu=0, sigma={effects.sds[0]:g})", "ability, about the persons' mean"))
            continue
        add(effects.sd_name, list(effects.labels), effects.sds, f"SD of {on} over {effects.group}")
        if (block := design.block_of(effects.name)) and block.correlation and effects is block.members[-1]:
            rows.append((block.cor_name, repr(block.correlation), f"correlations over {effects.group}"))
    return pd.DataFrame(rows, columns=["parameter", "prior", "on"])
