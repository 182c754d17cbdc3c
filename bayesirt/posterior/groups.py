"""The extra groups that some of ArviZ's functions need."""

import numpy as np
import xarray as xr
from scipy.sparse.linalg import splu

from bayesirt.design.priors import Prior
from bayesirt.errors import ModelError
from bayesirt.posterior.draws import effect_factor, slices, with_progress
from bayesirt.posterior.joint import Joint
from bayesirt.posterior.loo import pointwise
from bayesirt.posterior.posterior import Posterior
from bayesirt.posterior.simulate import draw_scores
from bayesirt.predictors import Rows

MAX_GROUP_BYTES = 1_500_000_000


def _require_room(posterior: Posterior, group: str, columns: int, bytes_each: int) -> None:
    size = posterior.shape[0] * posterior.shape[1] * columns * bytes_each
    if size > MAX_GROUP_BYTES or posterior.stride > 1:
        raise ModelError(
            f"The {group} group would take {size / 1e9:.1f} GB, or more persons' draws than are kept. "
            "Use loo() and the checks, which work in chunks, or fit fewer draws."
        )


def log_likelihood(posterior: Posterior, unit: str) -> xr.Dataset:
    data = posterior.design.data
    _require_room(posterior, "log_likelihood", len(data) if unit == "response" else len(data.persons), 8)
    parts = list(pointwise(posterior, unit, thin=False))
    return xr.concat(parts, parts[0].dims[-1]).to_dataset()


def log_prior(posterior: Posterior) -> xr.Dataset:
    """The priors that a user can set, one number for each variable and draw. LKJ lacks its constant."""
    design, values, found = posterior.design, posterior.values, {}
    for variable in design.coefficients:
        own = values[variable.name]
        centred = splu(variable.basis.tocsc()).solve(own.reshape(-1, variable.size).T).T.reshape(own.shape)
        parts = (
            prior.log_density(centred[..., [p == prior for p in variable.priors]])
            for prior in dict.fromkeys(variable.priors)
        )
        found[variable.name] = sum(part.sum(axis=(2, 3)) for part in parts)
    for effects in design.effects:
        if effects.estimated.any():
            sds = values[effects.sd_name]
            found[effects.sd_name] = sum(
                p.log_density(sds[..., j]).sum(axis=2) for j, p in enumerate(effects.sds) if isinstance(p, Prior)
            )
        if effects.correlation is not None:
            factor = effect_factor(effects, values)[:, :, 0]
            log_determinant = np.log(np.diagonal(factor, axis1=2, axis2=3) ** 2 / (factor**2).sum(axis=3)).sum(axis=2)
            found[effects.cor_name] = (effects.correlation.parameters["eta"] - 1) * log_determinant
    return xr.Dataset({name: (("chain", "draw"), value) for name, value in found.items()}, posterior.statistics.coords)


def predictive(posterior: Posterior) -> xr.Dataset:
    """New responses of the same persons to the same items."""
    design, n = posterior.design, len(posterior.design.data)
    _require_room(posterior, "posterior_predictive", n, 1)
    joint, rows, rng = Joint.of(posterior), Rows.of_responses(design), posterior.rng("predictive")
    scores = np.empty((len(joint), n), dtype=np.int8)
    for part in with_progress(slices(len(joint), n * design.classes * design.categories.max(), 400_000), "Replicating"):
        scores[part] = draw_scores(rows, joint[part].values, joint.member[part], rng)
    coords = {**posterior.statistics.coords, "observation": np.arange(n)}
    return xr.Dataset({"response": (("chain", "draw", "observation"), scores.reshape(*posterior.shape, n))}, coords)
