"""The extra groups that some of ArviZ's functions need."""

import numpy as np
import xarray as xr

from bayesirt.errors import ModelError, warn
from bayesirt.model.predictors import Rows
from bayesirt.model.priors import Prior
from bayesirt.model.simulation import draw_scores
from bayesirt.model.values import slices
from bayesirt.progress import in_threads
from bayesirt.results.draws import Draws
from bayesirt.results.joint import Joint
from bayesirt.results.loo import pointwise

MAX_GROUP_BYTES = 1_500_000_000


def _require_room(draws: Draws, group: str, columns: int, bytes_each: int) -> None:
    size = draws.shape[0] * draws.shape[1] * columns * bytes_each
    if size > MAX_GROUP_BYTES or draws.stride > 1:
        raise ModelError(
            f"The {group} group would take {size / 1e9:.1f} GB, or more persons' draws than are kept. "
            "Use loo() and the checks, which work in chunks, or fit fewer draws."
        )


def default_unit(draws: Draws, beside_predictions: bool) -> str:
    """Persons where they can be left out, unless ArviZ is to pair each log-likelihood with a predicted response."""
    fits = draws.shape[0] * draws.shape[1] * len(draws.design.data) * 8 <= MAX_GROUP_BYTES
    if not draws.design.latent.has_population or draws.record.extension == "persons" or (beside_predictions and fits):
        return "response"
    if beside_predictions:
        warn(
            "The responses' log-likelihoods are too many, so these are the persons', which az.loo_pit cannot use.",
            UserWarning,
        )
    return "person"


def log_likelihood(draws: Draws, unit: str) -> xr.Dataset:
    data = draws.design.data
    _require_room(draws, "log_likelihood", len(data) if unit == "response" else len(data.persons), 8)
    parts = list(pointwise(draws, unit, thin=False))
    group = xr.concat(parts, parts[0].dims[-1]).to_dataset()
    return group.assign_coords(draws.observations()) if unit == "response" else group


def log_prior(draws: Draws) -> xr.Dataset:
    """The priors that a user can set, one number for each variable and draw. LKJ lacks its constant."""
    design, values, found = draws.design, draws.values, {}
    for variable in (variable for variable in design.coefficients if variable.name not in design.anchor_errors):
        scaled, total = variable.scaled(values[variable.name]), 0.0
        for group in variable.prior_groups:
            log_density = group.form.log_density((scaled[..., group.at] - group.location) / group.scale)
            # In the covariates' own units, as the user gave them.
            total = total + (log_density - np.log(group.scale * variable.units[group.at])).sum(axis=(2, 3))
        found[variable.name] = total
    for effects in (effects for effects in design.effects if effects.estimated.any()):
        priors = ((j, prior) for j, prior in enumerate(effects.sds) if isinstance(prior, Prior))
        found[effects.sd_name] = sum(
            prior.log_density(values[effects.sd_name][..., j]).sum(axis=2) for j, prior in priors
        )
    for block in design.effect_blocks:
        if block.correlation is not None:
            log_determinant = 2 * np.log(np.diagonal(block.correlation_factor(values)[:, :, 0], 0, 2, 3)).sum(axis=2)
            found[block.cor_name] = (block.correlation.parameters["eta"] - 1) * log_determinant
    return xr.Dataset({name: (("chain", "draw"), value) for name, value in found.items()}, draws.statistics.coords)


def predictive(draws: Draws) -> xr.Dataset:
    """New responses of the same persons to the same items."""
    design, n = draws.design, len(draws.design.data)
    _require_room(draws, "posterior_predictive", n, 1)
    joint, rows = Joint.of(draws), Rows.of_responses(design)
    scores = np.empty((len(joint), n), dtype=np.int8)
    parts = slices(len(joint), n * design.classes * design.categories.max(), 400_000)

    def fill(part: slice) -> None:
        rng = draws.rng(f"predictive from {part.start}")
        scores[part] = draw_scores(rows, joint[part].values, joint.member[part], rng)

    in_threads(fill, parts, "Replicating")
    coords = draws.observations() | {dim: draws.statistics[dim] for dim in ("chain", "draw")}
    return xr.Dataset({"response": (("chain", "draw", "observation"), scores.reshape(*draws.shape, n))}, coords)
