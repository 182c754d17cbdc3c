"""Pointwise log-likelihoods, leave-one-out cross-validation, and the comparison of fits."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import arviz_stats as azs
import numpy as np
import pandas as pd
import xarray as xr

from bayesirt.data.labels import combine, is_nested
from bayesirt.design.design import Design
from bayesirt.design.syntax import label
from bayesirt.errors import DataError, ModelError, ignoring, warn
from bayesirt.posterior.draws import flattened, slices, with_progress
from bayesirt.posterior.integral import integrate_persons
from bayesirt.posterior.joint import Joint
from bayesirt.posterior.persons import integration_draws
from bayesirt.posterior.posterior import Posterior
from bayesirt.posterior.scoring import require_population
from bayesirt.posterior.simulate import in_own_class
from bayesirt.predictors import Rows

_MANY = 40_000_000  # responses times draws, beyond which the draws are thinned
_MIN_DRAWS = 400
# ArviZ would give these once for each chunk. They are reported here for the whole.
_ARVIZ_WARNINGS = "(?s).*(Pareto|point-wise|tail)"


def pointwise(posterior: Posterior, unit: str, thin: bool) -> Iterator[xr.DataArray]:
    """Log-likelihoods ``[chain, draw, unit]``, a chunk of units at a time.

    A person's has their ability and class integrated out; a response's is given the person's.
    """
    design, data, chains = posterior.design, posterior.design.data, posterior.shape[0]
    if unit not in ("person", "response"):
        raise ModelError(f"unit must be 'person' or 'response', not {unit!r}.")

    def labelled(values: np.ndarray, dim: str, labels: Any) -> xr.DataArray:
        shaped = values.reshape(chains, -1, values.shape[-1])
        coords = {"chain": np.arange(chains), "draw": np.arange(shaped.shape[1]), dim: np.asarray(labels)}
        return xr.DataArray(shaped, coords, name="response")

    if unit == "person":
        require_population(design, "leave one out. Use unit='response'")
        answered = data.counts("person") > 0
        for chunk in integrate_persons(design, integration_draws(posterior) if thin else flattened(posterior.values)):
            if (kept := answered[chunk.persons]).any():
                yield labelled(chunk.log_likelihood[:, kept], "person", data.persons[chunk.persons][kept])
        return
    joint = Joint.of(posterior, max(_MANY // len(data), _MIN_DRAWS) if thin else None)
    for part in with_progress(slices(len(data), len(joint) * design.classes * design.categories.max()), "Likelihoods"):
        rows = Rows.of_responses(replace(design, data=data.responses(part)))
        log_p = in_own_class(rows, rows.log_probabilities(joint.values), joint.member)
        yield labelled(log_p[:, np.arange(log_p.shape[1]), data.score[part]], "observation", np.arange(len(data))[part])


def loo(posterior: Posterior, unit: str) -> Any:
    """ArviZ's PSIS-LOO, a chunk at a time so that memory stays small."""
    # The draws of a passing fit are nearly independent, and ArviZ uses this only for the length of the tail.
    parts = []
    for chunk in pointwise(posterior, unit, thin=True):
        with ignoring(_ARVIZ_WARNINGS), np.errstate(all="ignore"):
            parts.append(
                azs.loo(xr.DataTree.from_dict({"log_likelihood": chunk.to_dataset()}), pointwise=True, reff=1.0)
            )
    elpd, k = (
        xr.concat([getattr(part, name) for part in parts], parts[0].elpd_i.dims[0]) for name in ("elpd_i", "pareto_k")
    )
    bad = int((k > parts[0].good_k).sum())
    if bad:
        warn(
            f"{bad} of {k.size:,} {unit}s have a Pareto k above {parts[0].good_k:.2f}, so LOO may flatter this model.",
            UserWarning,
        )
    totals = {
        "elpd": float(elpd.sum()),
        "se": float(np.sqrt(elpd.size * elpd.var(ddof=1))),
        "p": sum(part.p for part in parts),
    }
    return replace(parts[0], **totals, n_data_points=elpd.size, warning=bool(bad), elpd_i=elpd, pareto_k=k)


def _person_structure(design: Design, schools: list[tuple[str, ...]]) -> tuple[Any, ...]:
    """What a model says beyond its item and school predictors."""
    data, terms = design.data, set()
    table = data.table("person")
    groups = [combine([table[name] for name in columns], len(table))[0] for columns in schools]
    shared = {name for name, level in data.levels.items() if level == "item"}
    shared |= {name for name in table if any(is_nested(group, pd.factorize(table[name])[0]) for group in groups)}
    for name, predictor in design.predictors.items():
        for term in predictor:
            products = (term.encoding.products[at] for at in term.kept)
            terms |= {
                (name, label(p), needs) for p, needs in zip(products, term.needs(), strict=True) if not needs <= shared
            }
    spec = design.spec
    return (
        spec.builder,
        spec.classes,
        spec.shared,
        "item" in design.predictors["discrimination"].columns,
        frozenset(terms),
    )


def _alike(designs: Mapping[str, Design]) -> dict[str, list[str]]:
    """For each model, the others that differ from it only in item or school predictors."""
    schools = [
        term.grouping.columns
        for design in designs.values()
        for term in design.predictors["ability"]
        if term.grouping
        and "person" not in term.grouping.columns
        and design.person_columns.issuperset(term.grouping.columns)
    ]
    found = {
        name: _person_structure(design, [own for own in schools if design.person_columns.issuperset(own)])
        for name, design in designs.items()
    }
    return {
        name: [
            other
            for other in found
            if found[other] == found[name] and designs[other].spec.formulas != designs[name].spec.formulas
        ]
        for name in found
    }


def compare(
    posteriors: Mapping[str, Posterior], results: Mapping[str, Any], converged: Mapping[str, bool], unit: str
) -> pd.DataFrame:
    with ignoring(_ARVIZ_WARNINGS), np.errstate(all="ignore"):
        table = pd.DataFrame(azs.compare(dict(results), round_to="none"))
    table["max_pareto_k"] = pd.Series({name: float(result.pareto_k.max()) for name, result in results.items()})
    table["converged"] = pd.Series(converged)
    alike = _alike({name: posterior.design for name, posterior in posteriors.items()}) if unit == "person" else {}
    table["note"] = [
        f"differs from {', '.join(map(str, alike[name]))} only in item or school predictors" if alike.get(name) else ""
        for name in table.index
    ]
    if any(alike.values()):
        warn(
            "Some of these models differ only in item or school predictors, which leaving out a person hardly "
            "tests: the other persons still show each item and school. Look at the coefficients and variances.",
            UserWarning,
        )
    return table


def require_same_data(posteriors: Mapping[str, Posterior]) -> None:
    (first, one), *others = ((name, posterior.design.data) for name, posterior in posteriors.items())
    for name, other in others:
        same = one.persons.equals(other.persons) and one.items.equals(other.items)
        if not (
            same
            and all(np.array_equal(getattr(one, part), getattr(other, part)) for part in ("person", "item", "score"))
        ):
            raise DataError(f"{first!r} and {name!r} were fitted to different responses, so they cannot be compared.")
