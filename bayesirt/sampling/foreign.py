"""The draws of a user's own run of PyMC on one of the two graphs."""

import hashlib
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesirt.data.names import spelling
from bayesirt.errors import DataError, ModelError, listing
from bayesirt.families import FAMILIES
from bayesirt.marginal.rules import obstacle_to_integration
from bayesirt.model import naming
from bayesirt.model.design import Design
from bayesirt.model.items import parameters_of
from bayesirt.sampling.accuracy import INACCURATE, accurate_rule, is_as_good
from bayesirt.sampling.diagnostics import diagnose
from bayesirt.sampling.extension import Extension
from bayesirt.sampling.guards import WHITENED
from bayesirt.sampling.record import Record, versions
from bayesirt.sampling.run import Sampled, ordered_values
from bayesirt.sampling.samplers import statistics_of
from bayesirt.sampling.textbook import textbook_graph
from bayesirt.sampling.tuned import PARAMETERS, Tuning

_NUTS_STATISTICS = ("diverging", "energy", "lp", "reached_max_treedepth")
MODEL_ID = "model_id"


def model_id(design: Design) -> float:
    """A number that changes with anything that the posterior depends on. A graph carries it into its traces."""
    data, known = design.data, (its.known for its in design.predictors.values() if its.known is not None)
    tables = [
        pd.DataFrame({"person": data.person, "item": data.item, "score": data.score}, dtype=np.int64),
        *(data.column(name) for name in sorted(design.uses.labels | design.uses.numbers)),
        *(values.round(9) for values in known),
        *(pd.Series(loadings.data).round(9) for its in design.predictors.values() for loadings in its.errors.values()),
    ]
    described = (
        [(block.family.name, block.categories) for block in design.items.blocks],
        design.item_blocks.tolist(),
        sorted((name, "".join(formula.split())) for name, formula in design.spec.formulas.items()),
        sorted((key, str(prior)) for key, prior in design.priors.items()),
        [(name, variable.classes) for name, variable in design.variables.items()],
    )
    pattern = design.spec.traits and design.trait_pattern.tolist()
    described += (design.spec.signed, design.spec.correlated, pattern)  # type: ignore[assignment]
    digest = hashlib.sha256(repr(described).encode())
    for table in tables:
        digest.update(pd.util.hash_pandas_object(table, index=False).to_numpy().tobytes())
    return float(int.from_bytes(digest.digest()[:6]))  # which a float holds exactly


def from_trace(design: Design, extension: Extension | None, tree: Any, seed: int) -> Sampled:
    """The same as a fit would give. Variables of the trace that the model lacks count as added ones."""
    if not (isinstance(tree, xr.DataTree) and {"posterior", "sample_stats"} <= set(tree.children)):
        raise ModelError("from_pymc() takes what pm.sample returns, with its groups posterior and sample_stats.")
    posterior, statistics = tree["posterior"].to_dataset().transpose("chain", "draw", ...), statistics_of(tree)
    if any(name not in statistics or statistics[name].ndim != 2 for name in _NUTS_STATISTICS):
        raise ModelError("The trace must come from NUTS alone, whose statistics the diagnostics read.")
    is_tuned = WHITENED in posterior or PARAMETERS in posterior or _holds(tree, "constant_data", "likelihood")
    persons = design.latent.variables
    is_integrated = is_tuned and not obstacle_to_integration(design) and not persons <= set(posterior)
    _require_same_model(design, tree, posterior, optional=persons if is_integrated else frozenset())

    draws = {str(name): array.to_numpy() for name, array in posterior.items()}
    lead = statistics["energy"].shape
    statistics = statistics.assign_coords(chain=np.arange(lead[0]), draw=np.arange(lead[1]))
    ours = {*textbook_graph(design).named_vars, WHITENED, PARAMETERS}
    added = [name for name in map(str, posterior) if name not in ours and not name.endswith("__")]
    extra = posterior[added].drop_vars(["chain", "draw"], errors="ignore").drop_attrs()
    observed = set(tree["observed_data"].data_vars) - {"response"} if "observed_data" in tree else set()
    if (added or observed) and design.classes > 1:
        raise ModelError(
            f"The added variables {listing([*added, *observed])} cannot follow a mixture's relabelled classes."
        )

    values = ordered_values(design, naming.unnamed(design, draws, lead), statistics, bool(added or observed))
    diagnosis = diagnose(design, values, statistics, extra)
    if is_integrated:
        tuning = Tuning.of(design, is_exported=True)
        assert tuning is not None
        rule = tuning.rule
        if rule.vector.n_parameters and PARAMETERS not in draws:
            raise ModelError(f"The trace lacks {PARAMETERS}, at which the integral over persons is checked.")
        if not is_as_good(rule, accurate_rule(rule, draws)):
            diagnosis = replace(diagnosis, problems=[INACCURATE, *diagnosis.problems])
    # What a user added by hand is not known, so it is taken to depend on the persons wherever it could.
    depends_on: Any = ("parameters" if is_integrated else "persons") if added or observed else None
    sampler = str(posterior.attrs.get("inference_library", "pymc"))
    record = Record(
        path="integrated" if is_integrated else "explicit" if is_tuned else "textbook",
        reason="from a run of your own",
        seed=seed,
        sampler=sampler,
        tune=int(posterior.attrs.get("tuning_steps", 0)),
        target_accept=0.0,  # which a trace does not record
        seconds=float(posterior.attrs.get("sampling_time", 0.0)),
        finished=True,
        notes=(),
        options={},
        versions=versions(sampler),
        extension=depends_on if extension is None or set(added) - set(extension.names) else extension.depends_on,
    )
    return Sampled(values, statistics, record, diagnosis, extra)


def _holds(tree: xr.DataTree, group: str, name: str) -> bool:
    return group in tree.children and name in tree[group].data_vars


def _require_same_model(design: Design, tree: xr.DataTree, posterior: xr.Dataset, optional: frozenset[str]) -> None:
    dims, coords = naming.variable_dims(design), naming.coordinates(design)
    if absent := [name for name in dims if name not in posterior and name not in optional]:
        raise ModelError(
            f"The trace lacks {listing(absent)}. It must come from this model's to_pymc(), with all its variables."
        )
    for name in (name for name in dims if name in posterior):
        found = [list(map(spelling, posterior.get_index(dim))) for dim in posterior[name].dims[2:]]
        if found != [list(map(spelling, coords[dim])) for dim in dims[name]]:
            raise ModelError(f"In the trace, {name} has other labels than in this model, so it is of another one.")
    # Another model's own variables would else pass for added ones.
    suffixes = ("_coef", "_effect")
    formulas = tuple(f"{name}_" for name in (*design.predictors, *parameters_of(FAMILIES.values())))
    if others := [n for n in map(str, posterior) if n.startswith(formulas) and n.endswith(suffixes) and n not in dims]:
        raise ModelError(f"The trace has {listing(others)}, which this model lacks, so it is of another one.")
    if _holds(tree, "observed_data", "response") and not np.array_equal(
        tree["observed_data"]["response"], design.data.score
    ):
        raise DataError("The trace was fitted to other responses than this model's.")
    if not _holds(tree, "constant_data", MODEL_ID):
        raise ModelError(
            f"The trace lacks constant_data.{MODEL_ID}, which shows that it is of this model. Keep that group."
        )
    if tree["constant_data"][MODEL_ID].item() != model_id(design):
        raise ModelError("The trace is of another model, with other families, covariates, priors or fixed values.")
