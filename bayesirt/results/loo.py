"""Pointwise log-likelihoods, leave-one-out cross-validation, and the comparison of fits."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import arviz_stats as azs
import numpy as np
import pandas as pd
import xarray as xr

from bayesirt.data.labels import combine, is_nested
from bayesirt.errors import DataError, ModelError, ignoring, warn
from bayesirt.formula.syntax import label
from bayesirt.marginal.persons import integrate_persons
from bayesirt.model.design import Design
from bayesirt.model.predictors import Rows
from bayesirt.model.simulation import in_class
from bayesirt.model.values import slices
from bayesirt.progress import in_threads, with_progress
from bayesirt.results import psis
from bayesirt.results.draws import Draws
from bayesirt.results.joint import Joint
from bayesirt.results.persons import integration_draws
from bayesirt.results.scoring import require_population

_MANY = 40_000_000  # responses times draws, beyond which the draws are thinned
_MIN_DRAWS = 400
_NUMBERS_AT_ONCE = 100_000  # which stay in the cache
# What these say is reported here, in the model's own terms.
_ARVIZ_WARNINGS = "(?s).*(Pareto|point-wise|tail)"


def pointwise(draws: Draws, unit: str, thin: bool) -> Iterator[xr.DataArray]:
    """Log-likelihoods ``[chain, draw, unit]``, a chunk of units at a time.

    A person's has their ability and class integrated out; a response's is given the person's.
    """
    design, data, chains = draws.design, draws.design.data, draws.shape[0]
    if unit not in ("person", "response"):
        raise ModelError(f"unit must be 'person' or 'response', not {unit!r}.")

    def labelled(values: np.ndarray, dim: str, labels: Any) -> xr.DataArray:
        shaped = values.reshape(chains, -1, values.shape[-1])
        coords = {"chain": np.arange(chains), "draw": np.arange(shaped.shape[1]), dim: np.asarray(labels)}
        return xr.DataArray(shaped, coords, name="response")

    if unit == "person":
        require_population(design, "leave one out. Use unit='response'")
        draws.refuse_if_extended("leaving out a person", "Use unit='response'.")
        answered, values = data.counts("person") > 0, integration_draws(draws) if thin else draws.flat()
        for persons, integral in integrate_persons(design, values):
            if (kept := answered[persons]).any():
                yield labelled(integral.log_likelihood[:, kept], "person", data.persons[persons][kept])
        return
    joint = Joint.of(draws, max(_MANY // len(data), _MIN_DRAWS) if thin else None)
    width = design.classes * design.categories.max()
    for part in with_progress(slices(len(data), len(joint)), "Likelihoods"):
        rows = Rows.of_responses(replace(design, data=data.responses(part)))
        samples = slices(len(joint), (part.stop - part.start) * width, _NUMBERS_AT_ONCE)
        found = np.concatenate(in_threads(partial(_of_responses, rows, joint), samples))
        yield labelled(found, "observation", np.arange(len(data))[part])


def _of_responses(rows: Rows, joint: Joint, samples: slice) -> np.ndarray:
    """The log-probabilities of the scores that were observed, ``[sample, response]``."""
    log_p = in_class(rows.design, rows.log_probabilities(joint[samples].values), joint.member[samples])
    return log_p[:, np.arange(log_p.shape[1]), rows.design.data.score]


def _left_out(chunk: xr.DataArray) -> xr.Dataset:
    """`psis.left_out` under the labels that ArviZ gives."""
    by_unit, unit = chunk.transpose(..., "chain", "draw"), chunk.dims[-1]
    flat = np.ascontiguousarray(by_unit).reshape(len(by_unit), -1)
    if psis.tail_length(flat.shape[1]) < psis.MIN_TAIL:
        raise ModelError(f"LOO needs more than the {flat.shape[1]} draws of this fit.")
    parts = in_threads(lambda units: psis.left_out(flat[units]), slices(len(flat), flat.shape[1], _NUMBERS_AT_ONCE))
    found = dict(zip(psis.LeftOut._fields, map(np.concatenate, zip(*parts, strict=True)), strict=True))
    log_weights = by_unit.copy(data=found.pop("log_weights").reshape(by_unit.shape))
    return xr.Dataset({"log_weights": log_weights, **{name: (unit, values) for name, values in found.items()}})


def loo(draws: Draws, unit: str) -> Any:
    """PSIS-LOO as ArviZ's result, a chunk at a time so that memory stays small."""
    parts = [_left_out(chunk) for chunk in pointwise(draws, unit, thin=True)]
    (dim,) = parts[0]["elpd"].dims
    found = xr.concat(parts, dim)
    elpd, k, log_weights = (found[name].rename("response") for name in ("elpd", "pareto_k", "log_weights"))
    # ArviZ makes the result, for any one unit, since its class differs between versions.
    first = {"log_weights": log_weights[:1], "pareto_k": k[:1]}
    with ignoring(_ARVIZ_WARNINGS), np.errstate(all="ignore"):
        result = azs.loo(xr.DataTree.from_dict({"log_likelihood": log_weights[:1].to_dataset()}), reff=1.0, **first)
    if bad := int((k > result.good_k).sum()):
        warn(
            f"{bad} of {k.size:,} {unit}s have a Pareto k above {result.good_k:.2f}, so LOO may flatter this model.",
            UserWarning,
        )
    totals = {
        "elpd": float(elpd.sum()),
        "se": float(np.sqrt(elpd.size * elpd.var(ddof=1))),
        "p": float((found["in_sample"] - elpd).sum()),
    }
    return replace(
        result, **totals, n_data_points=elpd.size, warning=bool(bad), elpd_i=elpd, pareto_k=k, log_weights=log_weights
    )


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
        tuple(design.items.blocks[number].family for number in design.item_blocks),
        spec.classes,
        spec.shared,
        (spec.signed, spec.correlated, design.trait_pattern.tobytes()),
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
        name: _person_structure(design, [group for group in schools if design.person_columns.issuperset(group)])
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


def compare(fits: Mapping[str, Draws], unit: str) -> pd.DataFrame:
    _require_same_data(fits)
    results = {name: loo(draws, unit) for name, draws in fits.items()}
    with ignoring(_ARVIZ_WARNINGS), np.errstate(all="ignore"):
        table = pd.DataFrame(azs.compare(results, round_to="none"))
    table["max_pareto_k"] = pd.Series({name: float(result.pareto_k.max()) for name, result in results.items()})
    table["converged"] = pd.Series({name: draws.diagnosis.ok for name, draws in fits.items()})
    alike = _alike({name: draws.design for name, draws in fits.items()}) if unit == "person" else {}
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


def _require_same_data(fits: Mapping[str, Draws]) -> None:
    (first, one), *others = ((name, draws.design.data) for name, draws in fits.items())
    for name, other in others:
        same = one.persons.equals(other.persons) and one.items.equals(other.items)
        if not (
            same
            and all(np.array_equal(getattr(one, part), getattr(other, part)) for part in ("person", "item", "score"))
        ):
            raise DataError(f"{first!r} and {name!r} were fitted to different responses, so they cannot be compared.")
