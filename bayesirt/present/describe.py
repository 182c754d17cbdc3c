"""A model and a fit in a few lines: the equation, the scale, the priors and how it was sampled."""

from itertools import groupby

import pandas as pd

from bayesirt.data.responses import describe
from bayesirt.design.design import OWN, Design
from bayesirt.design.priors import Prior
from bayesirt.errors import listing
from bayesirt.inference.diagnostics import Diagnosis
from bayesirt.kernels.likelihood import obstacle_to_integration
from bayesirt.posterior.posterior import Posterior

_NAMES = {
    "rasch": "Rasch model",
    "two_pl": "2PL model",
    "three_pl": "3PL model",
    "graded": "Graded response model",
    "partial_credit": "Partial credit model",
    "rating_scale": "Rating scale model",
}
_LINKS = {
    "discrimination": "log {}",
    "guessing": "logit {}",
    "spread": "log {}",
    "membership": "class logits",
}


def title(design: Design) -> str:
    data = design.data
    classes = f" with {design.classes} latent classes" if design.classes > 1 else ""
    sizes = f"{len(data.persons):,} persons, {len(data.items):,} items, {len(data):,} responses"
    return f"{_NAMES[design.spec.builder]}{classes}: {sizes}"


def equation(design: Design) -> str:
    """The response probability, then each formula."""
    spec = design.spec
    scaled = "discrimination * ability" if "discrimination" in spec.formulas else "ability"
    lines = [
        {
            "three_pl": f"P(y = 1) = guessing + (1 - guessing) * logistic({scaled} + easiness)",
            "graded": f"P(y >= k) = logistic({scaled} + easiness_k)",
            "partial_credit": f"P(y = k | y = k or k - 1) = logistic({scaled} + easiness_k)",
            "rating_scale": f"P(y = k | y = k or k - 1) = logistic({scaled} + easiness + step_k)",
        }.get(spec.builder, f"P(y = 1) = logistic({scaled} + easiness)")
    ]
    lines += [f"{_LINKS.get(name, '{}').format(name)} ~ {text}" for name, text in spec.formulas.items()]
    if spec.guessing is not None:
        lines.append("guessing is fixed" + ("" if isinstance(spec.guessing, pd.Series) else f" at {spec.guessing:g}"))
    return "\n".join(lines)


def scale(design: Design) -> str:
    """What 0 and 1 mean for ability."""
    anchored, slopes = design.predictors["easiness"].known, design.predictors["discrimination"]
    if anchored is not None:
        unit = "" if slopes.known is not None or not slopes else "; the unit is the residual person SD"
        if len(design.data.persons) == 1:
            unit += f"; the one person's prior is {design.ability_priors}"
        return f"that of the {len(anchored)} anchored items{unit}"
    coefficients = design.variables.get("ability_coef")
    has_mean = coefficients is not None and coefficients.constant.any()  # type: ignore[union-attr]
    zero = "an even chance on an item of easiness 0" if has_mean else "the average person"
    if design.classes > 1 and "class_mean" not in design.variables:
        zero += " of each class"
    unit = "the logit" if not slopes else "the residual person SD"
    if slopes and design.fixed_persons:
        unit = "set by a mean log discrimination of 0"
    return f"0 is {zero}; the unit is {unit}"


def model_facts(design: Design) -> dict[str, str]:
    data, facts = design.data, {"equation": equation(design), "scale": scale(design)}
    terms = [term for predictor in design.predictors.values() for term in predictor]
    names = sorted({name for term in terms for name in term.encoding.example} - {"item", "person"})
    as_labels = {name: levels for term in terms for name, levels in term.encoding.levels.items()}
    columns = data.rows(names, slice(1))
    covariates = [
        f"{name} ({len(as_labels[name])} levels)" if name in as_labels else describe(columns[name]) for name in names
    ]
    groups = dict.fromkeys(
        f"{e.group} ({len(e.levels):,} levels)" for e in design.effects if not (design.fixed_persons and e.name == OWN)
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


def planned_path(design: Design) -> str:
    obstacle = obstacle_to_integration(design)
    return f"explicit ({obstacle})" if obstacle else "integrated (each person is integrated out)"


def fit_facts(posterior: Posterior, diagnosis: Diagnosis) -> dict[str, str]:
    record, (chains, draws) = posterior.record, posterior.shape
    facts = {
        "diagnostics": "\n".join([diagnosis.verdict, *diagnosis.problems, *diagnosis.notes]),
        "equation": equation(posterior.design),
        "scale": scale(posterior.design),
        "path": f"{record.path} ({record.reason})",
    }
    sampling = f"{chains} chains of {draws:,} draws after {record.tune:,} to warm up, by {record.sampler}"
    return facts | {"sampling": f"{sampling} in {record.seconds:.1f} s; seed {record.seed}"}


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

    for variable in design.coefficients:
        on = _LINKS.get(variable.parameter, "{}").format(variable.parameter)
        if variable.name in design.extras:
            on = "log gap between steps" if design.spec.family == "graded" else "gap between steps"
        add(variable.name, list(map(str, variable.labels)), variable.priors, on)
    for effects in design.effects:
        on = _LINKS.get(effects.parameter, "{}").format(effects.parameter)
        if design.fixed_persons and effects.name == OWN and not effects.estimated[0]:
            rows.append((OWN, f"Normal(mu=0, sigma={effects.sds[0]:g})", "ability, about the persons' mean"))
            continue
        add(effects.sd_name, list(effects.labels), effects.sds, f"SD of {on} over {effects.group}")
        if effects.correlation is not None:
            rows.append((effects.cor_name, repr(effects.correlation), f"correlations over {effects.group}"))
    return pd.DataFrame(rows, columns=["parameter", "prior", "on"])
